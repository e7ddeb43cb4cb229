//! Gitea, and Forgejo, which has the same API.

use std::time::Duration;

use async_trait::async_trait;
use laneway_model::states::Word;
use laneway_proto::{MergeMethod, PullRequestPolicy};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Method, segment, segments, unless_hidden};
use crate::repo_api::RepoApi;
use crate::types::{Permissions, PullReply, User, allowed_methods, split_message};
use crate::{
    Api, Check, CheckState, Checks, Error, Forge, Merge, NewPull, Pull, Result, Review, Rules,
    Verdict,
};

pub struct Gitea {
    repo: RepoApi,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Repository {
    permissions: Permissions,
    has_pull_requests: Option<bool>,
    allow_squash_merge: Option<bool>,
    allow_merge_commits: Option<bool>,
    allow_rebase: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Branch {
    commit: Commit,
    protected: bool,
    required_approvals: u32,
    enable_status_check: bool,
    status_check_contexts: Option<Vec<String>>,
    user_can_merge: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Commit {
    id: String,
}

#[derive(Deserialize)]
struct Status {
    context: String,
    status: String,
    description: Option<String>,
    target_url: Option<String>,
}

#[derive(Deserialize)]
struct ReviewReply {
    user: Option<User>,
    state: String,
    official: bool,
    dismissed: bool,
}

#[derive(Deserialize)]
struct Label {
    name: String,
}

#[derive(Deserialize)]
struct Version {
    version: String,
}

/// True if a Gitea answers at this address of an API. It is asked with no token.
pub async fn is_at(api_url: &str) -> bool {
    let Ok(api) = Api::new(api_url, None, Duration::ZERO, |_| {}) else {
        return false;
    };

    match tokio::time::timeout(Duration::from_secs(10), api.get("/version")).await {
        Ok(Ok(Version { version })) => !version.is_empty(),
        // A server that shows nothing to strangers refuses in words of its own.
        Ok(Err(error)) => error.says(&["only signed in user"]),
        Err(_) => false,
    }
}

impl Gitea {
    pub fn new(repo: RepoApi) -> Self {
        Self { repo }
    }

    async fn branch(&self, name: &str) -> Result<Branch> {
        let path = self.repo.path(&format!("/branches/{}", segments(name)));
        self.repo.api.get(&path).await
    }

    async fn open_pulls(&self, query: &[(&str, &str)]) -> Result<Vec<Pull>> {
        let query = [&[("state", "open")], query].concat();
        self.repo.pulls(&query).await
    }
}

#[async_trait]
impl Forge for Gitea {
    async fn lacking_right(&self) -> Result<Option<String>> {
        let repo = &self.repo.name;

        Ok(
            match self.repo.api.get::<Repository>(&self.repo.path("")).await {
                Err(error @ Error::Refused { .. }) => Some(format!("cannot read {repo} ({error})")),
                Err(error) => return Err(error),
                Ok(found) if found.permissions.push == Some(false) => {
                    Some(format!("has no permission to push to {repo}"))
                }
                Ok(found) if found.has_pull_requests == Some(false) => Some(format!(
                    "cannot open pull requests in {repo}, which has them turned off"
                )),
                Ok(_) => None,
            },
        )
    }

    /// Whether a branch must be up to date shows only to an administrator, or in a refusal.
    async fn rules(&self, branch: &str) -> Result<Rules> {
        let repository: Repository = self.repo.api.get(&self.repo.path("")).await?;
        let branch = self.branch(branch).await?;
        let required = branch.status_check_contexts.unwrap_or_default();

        Ok(Rules {
            methods: allowed_methods([
                repository.allow_squash_merge,
                repository.allow_merge_commits,
                repository.allow_rebase,
            ]),
            approvals: branch.required_approvals,
            required_checks: match (branch.enable_status_check, required.is_empty()) {
                (false, _) => Vec::new(),
                (true, true) => vec!["*".into()],
                (true, false) => required,
            },
            bars_the_token: branch.protected && branch.user_can_merge == Some(false),
            ..Rules::default()
        })
    }

    async fn tip(&self, branch: &str) -> Result<String> {
        Ok(self.branch(branch).await?.commit.id)
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        self.repo.pull(number).await
    }

    /// Gitea gives one pull request for a base and a branch, which may be an old one that hides
    /// another.
    async fn pulls_from(&self, branch: &str, bases: &[&str]) -> Result<Vec<Pull>> {
        let mut found = Vec::new();

        for base in bases {
            let path = self
                .repo
                .path(&format!("/pulls/{}/{}", segment(base), segments(branch)));
            let reply: Option<PullReply> = unless_hidden(self.repo.api.get(&path).await)?;
            found.extend(reply.map(Pull::from));
        }

        if found.iter().any(|pull| !pull.is_open) {
            let open = self.open_pulls(&[]).await?.into_iter();
            found.extend(open.filter(|pull| pull.branch == branch));
        }

        Ok(found)
    }

    async fn open_pulls_into(&self, branch: &str) -> Result<Vec<Pull>> {
        self.open_pulls(&[("base_branch", branch)]).await
    }

    async fn create_pull(&self, new: &NewPull<'_>) -> Result<Pull> {
        let title = format!("{}{}", if new.is_draft { "WIP: " } else { "" }, new.title);
        let wanted =
            json!({ "title": title, "head": new.branch, "base": new.base, "body": new.body });

        self.repo.create_pull(wanted).await
    }

    async fn decorate(&self, number: u64, policy: &PullRequestPolicy) -> Result<()> {
        if !policy.labels.is_empty() {
            // Gitea passes over a label that it lacks, where GitHub makes it.
            let given: Vec<Label> = self.repo.add_labels(number, &policy.labels).await?;
            let is_lacking = |name: &&String| given.iter().all(|label| label.name != **name);
            let lacking: Vec<String> = policy.labels.iter().filter(is_lacking).cloned().collect();

            for name in &lacking {
                let wanted = json!({ "name": name, "color": "#ededed" });
                let path = self.repo.path("/labels");
                self.repo
                    .api
                    .change::<Value>(Method::POST, &path, wanted)
                    .await?;
            }

            if !lacking.is_empty() {
                self.repo.add_labels::<Vec<Label>>(number, &lacking).await?;
            }
        }

        self.repo.ask_for_reviews(number, &policy.reviewers).await
    }

    async fn edit_pull(&self, number: u64, base: &str, body: Option<&str>) -> Result<Pull> {
        self.repo.edit_pull(number, base, body).await
    }

    async fn checks(&self, commit: &str) -> Result<Checks> {
        let path = self.repo.path(&format!("/commits/{commit}/status"));
        let statuses: Vec<Status> = self.repo.api.list(&path, &[], Some("statuses")).await?;

        let check = |status: Status| {
            let texts = [status.description, status.target_url]
                .into_iter()
                .flatten();

            Check {
                name: status.context,
                state: match &*status.status {
                    "success" | "warning" | "skipped" => CheckState::Passed,
                    "pending" => CheckState::Running,
                    _ => CheckState::Failed,
                },
                log_path: None,
                summary: Vec::from_iter(texts).join("\n").trim().into(),
            }
        };

        Ok(Checks {
            all: statuses.into_iter().map(check).collect(),
            are_hidden: false,
        })
    }

    async fn log(&self, check: &Check) -> String {
        self.repo.api.log_of(check).await
    }

    async fn reviews(&self, number: u64) -> Result<Vec<Review>> {
        let path = self.repo.path(&format!("/pulls/{number}/reviews"));
        let listed: Vec<ReviewReply> = self.repo.api.list(&path, &[], None).await?;

        // Anyone who may read can approve, and only an official approval counts.
        let review = |reply: ReviewReply| {
            Some(Review {
                reviewer: reply.user?.login,
                verdict: match &*reply.state {
                    "APPROVED" | "REQUEST_CHANGES" if reply.dismissed => Verdict::Dismissed,
                    "APPROVED" if reply.official => Verdict::Approves,
                    "APPROVED" => Verdict::Dismissed,
                    "REQUEST_CHANGES" => Verdict::RequestsChanges,
                    _ => return None,
                },
            })
        };

        Ok(listed.into_iter().filter_map(review).collect())
    }

    async fn merge(
        &self,
        number: u64,
        head: &str,
        method: MergeMethod,
        message: &str,
    ) -> Result<Merge> {
        let (title, text) = split_message(message, number);
        let wanted = json!({
            "Do": method.word(), "head_commit_id": head, "MergeTitleField": title, "MergeMessageField": text,
        });

        let path = self.repo.path(&format!("/pulls/{number}/merge"));
        let merged = self
            .repo
            .api
            .change::<Value>(Method::POST, &path, wanted)
            .await;
        let pull = self.pull(number).await?;

        match (pull.merged_as, merged) {
            (Some(commit), _) => Ok(Merge::Done(commit)),
            (None, Ok(_)) => Ok(Merge::NotYet),
            (None, Err(_)) if pull.head != head => Ok(Merge::HeadMoved),
            (None, Err(error)) if error.says(&["try again later", "push out of date"]) => {
                Ok(Merge::NotYet)
            }
            (None, Err(error)) if error.says(&["behind the base"]) => Ok(Merge::Behind),
            (None, Err(error)) if error.says(&["merge style"]) => Ok(Merge::MethodRefused),
            (None, Err(error)) => Err(error),
        }
    }

    async fn enqueue(&self, _number: u64, _head: &str) -> Result<()> {
        Err(Error::refusal("Gitea has no merge queue".into()))
    }

    async fn queue_events(&self, _number: u64) -> Result<Vec<bool>> {
        Ok(Vec::new())
    }
}
