//! What forges answer, in one form for all of them.

use laneway_model::time::Wall;
use laneway_proto::MergeMethod;
use serde::Deserialize;

#[derive(Clone, Debug, Default)]
pub struct Pull {
    pub number: u64,
    pub url: String,
    pub branch: String,
    pub head: String,
    pub base: String,
    pub is_open: bool,
    pub is_draft: bool,
    /// The commit that the pull request became, once it is merged.
    pub merged_as: Option<String>,
    pub standing: Standing,
    /// Gitea says so of a conflict, of a draft, and while it has yet to find out.
    pub is_unmergeable: bool,
    pub title: String,
    pub body: String,
    pub author: String,
    pub updated_at: Option<Wall>,
}

/// What the forge itself says of merging a pull request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// It knows of nothing in the way, or does not say.
    #[default]
    Clear,
    /// It has yet to work that out.
    Unknown,
    InConflict,
    /// A rule wants the branch to have the base's tip.
    Behind,
    /// A rule is not met, which may be a check or a review.
    Blocked,
    /// A check that no rule asks for has not passed.
    Unstable,
}

pub struct NewPull<'a> {
    pub title: &'a str,
    pub body: &'a str,
    pub branch: &'a str,
    pub base: &'a str,
    pub is_draft: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The methods that both the repository and the branch allow.
    pub methods: Vec<MergeMethod>,
    pub approvals: u32,
    /// Names, in which `*` stands for any text.
    pub required_checks: Vec<String>,
    /// Only a branch that has the base's tip may merge.
    pub is_strict: bool,
    pub needs_signatures: bool,
    pub has_a_queue: bool,
    pub bars_the_token: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Checks {
    pub all: Vec<Check>,
    /// True if there may be others, which the token cannot read.
    pub are_hidden: bool,
}

#[derive(Clone, Debug)]
pub struct Check {
    pub name: String,
    pub state: CheckState,
    /// Where its log is in the API.
    pub log_path: Option<String>,
    /// What it says of itself.
    pub summary: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CheckState {
    Running,
    Passed,
    Failed,
    /// It does not start until a person allows that.
    NeedsApproval,
}

#[derive(Clone, Debug)]
pub struct Review {
    pub reviewer: String,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Approves,
    RequestsChanges,
    Dismissed,
}

/// What came of trying to merge.
#[derive(Debug, PartialEq, Eq)]
pub enum Merge {
    /// The change is now this commit of the base.
    Done(String),
    /// The forge is still working out whether it can merge, as it is after the merge before.
    NotYet,
    HeadMoved,
    MethodRefused,
    /// A rule wants the branch to have the base's tip.
    Behind,
}

/// A pull request as both forges write it.
#[derive(Deserialize)]
pub(crate) struct PullReply {
    number: u64,
    html_url: Option<String>,
    state: Option<String>,
    title: Option<String>,
    body: Option<String>,
    user: Option<User>,
    updated_at: Option<String>,
    mergeable: Option<bool>,
    draft: Option<bool>,
    merged: Option<bool>,
    merged_at: Option<String>,
    merge_commit_sha: Option<String>,
    /// Only GitHub has this, and only for a pull request that is asked for by its number.
    mergeable_state: Option<String>,
    head: Option<End>,
    base: Option<End>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct End {
    r#ref: String,
    sha: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct User {
    pub login: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Permissions {
    pub push: Option<bool>,
}

impl From<PullReply> for Pull {
    fn from(reply: PullReply) -> Self {
        let is_merged = reply.merged == Some(true) || reply.merged_at.is_some();
        let head = reply.head.unwrap_or_default();

        Self {
            number: reply.number,
            url: reply.html_url.unwrap_or_default(),
            branch: head.r#ref,
            head: head.sha,
            base: reply.base.unwrap_or_default().r#ref,
            is_open: reply.state.as_deref() != Some("closed") && !is_merged,
            is_draft: reply.draft == Some(true),
            merged_as: is_merged.then(|| reply.merge_commit_sha.unwrap_or_default()),
            standing: match reply.mergeable_state.as_deref() {
                Some("unknown") => Standing::Unknown,
                Some("dirty") => Standing::InConflict,
                Some("behind") => Standing::Behind,
                Some("blocked") => Standing::Blocked,
                Some("unstable") => Standing::Unstable,
                Some(_) | None => Standing::Clear,
            },
            is_unmergeable: reply.mergeable == Some(false),
            title: reply.title.unwrap_or_default(),
            body: reply.body.unwrap_or_default(),
            author: reply.user.unwrap_or_default().login,
            updated_at: reply.updated_at.as_deref().and_then(Wall::parse),
        }
    }
}

/// The methods whose flags are not turned off. The flags are for squash, merge and rebase.
pub(crate) fn allowed_methods(flags: [Option<bool>; 3]) -> Vec<MergeMethod> {
    let methods = [MergeMethod::Squash, MergeMethod::Merge, MergeMethod::Rebase];
    let allowed = methods.into_iter().zip(flags);

    allowed
        .filter(|(_, flag)| *flag != Some(false))
        .map(|(method, _)| method)
        .collect()
}

/// A merge commit's title, which names its pull request, and the rest of its message.
pub(crate) fn split_message(message: &str, number: u64) -> (String, &str) {
    let (title, text) = message.split_once("\n\n").unwrap_or((message, ""));
    (format!("{title} (#{number})"), text)
}

impl Pull {
    /// True if it is against another lane's branch.
    pub fn is_stacked(&self) -> bool {
        laneway_model::repo::is_a_lanes_branch(&self.base)
    }
}
