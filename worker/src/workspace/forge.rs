//! A lane's pull request on GitHub, and what the forge has to say about merging it.

use std::time::Duration;

use laneway_forge::github::{Error, GitHub, Method};
use laneway_model::states::Word;
use laneway_model::text::clip;
use laneway_proto::MergeMethod;
use laneway_runtime::token::Secret;
use serde_json::{Value, json};

use crate::repo::WorkspaceError;

/// Tokens of an app, and fine-grained tokens, start so. For them the `permissions` of a repository
/// do not tell what the token may do.
const OPAQUE_TOKENS: [&str; 2] = ["ghs_", "github_pat_"];

/// The start of the hidden text that tells a lane's pull request from any other.
pub const SIGN: &str = "<!-- laneway ";

pub struct Forge {
    api: GitHub,
    spec: laneway_proto::Forge,
    is_opaque: bool,
    /// The methods that the repository's settings allow. A branch's rules may allow fewer.
    pub methods: Vec<MergeMethod>,
}

#[derive(Clone)]
pub struct Pull {
    pub number: u64,
    pub url: String,
    pub head: String,
    pub base: String,
    pub is_open: bool,
    /// The commit that the pull request became, once it is merged.
    pub merged_as: Option<String>,
    /// GitHub's `mergeable_state`.
    pub standing: String,
    pub body: String,
}

pub struct NewPull<'a> {
    pub title: &'a str,
    pub body: &'a str,
    pub branch: &'a str,
    pub base: &'a str,
}

/// What came of trying to merge.
pub enum Merge {
    /// The change is now this commit of the base.
    Done(String),
    /// The base or the branch has changed meanwhile.
    Raced,
    /// The base's rules forbid that method.
    MethodRefused,
}

#[derive(Default)]
pub struct Checks {
    pub count: usize,
    pub failed: Vec<String>,
    pub pending: Vec<String>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl Pull {
    fn read(pull: &Value) -> Result<Self, WorkspaceError> {
        let is_merged = pull["merged"] == true || pull["merged_at"].is_string();
        let number = pull["number"]
            .as_u64()
            .ok_or_else(|| anyhow::anyhow!("the forge gave a pull request no number"))?;
        Ok(Self {
            number,
            url: text(&pull["html_url"]),
            head: text(&pull["head"]["sha"]),
            base: text(&pull["base"]["ref"]),
            is_open: pull["state"] != "closed" && !is_merged,
            merged_as: is_merged.then(|| text(&pull["merge_commit_sha"])),
            standing: text(&pull["mergeable_state"]),
            body: text(&pull["body"]),
        })
    }

    pub fn commit_url(&self, commit: &str) -> String {
        self.url
            .rsplit_once("/pull/")
            .map(|(repo, _)| format!("{repo}/commit/{commit}"))
            .unwrap_or_default()
    }
}

impl Forge {
    pub fn new(spec: &laneway_proto::Forge, token: &Secret) -> anyhow::Result<Self> {
        Ok(Self {
            api: GitHub::new(&spec.api_url, Some(token), Duration::from_secs(90), |_| {})?,
            spec: spec.clone(),
            is_opaque: OPAQUE_TOKENS
                .iter()
                .any(|start| token.expose().starts_with(start)),
            methods: Vec::new(),
        })
    }

    fn path(&self, rest: &str) -> String {
        format!("/repos/{}{rest}", self.spec.repo)
    }

    fn to_error(&self, doing: &str, error: Error) -> WorkspaceError {
        let words = format!(
            "the forge at {} did not {doing}: {error}",
            self.spec.api_url
        );
        match error {
            Error::Refused { .. } => WorkspaceError::NeedsHuman(words),
            Error::RateLimited(wait) => WorkspaceError::Later(words, Some(wait)),
            Error::Unavailable(_) => WorkspaceError::Later(words, None),
        }
    }

    /// Finds out, before any work is done, whether the token can land it.
    pub async fn check_rights(&mut self) -> Result<(), WorkspaceError> {
        let laneway_proto::Forge { repo, token, .. } = &self.spec;
        let lacks = |what: &str| {
            WorkspaceError::Failed(format!(
                "the forge's token `{token}` {what}; it needs write access to contents and pull requests"
            ))
        };

        let found = self
            .api
            .get(&self.path(""))
            .await
            .map_err(|error| match error {
                Error::Refused { .. } => lacks(&format!("cannot read {repo} ({error})")),
                error => self.to_error("answer", error),
            })?;
        if self.is_opaque {
            // This request could never open a pull request. The forge refuses it for want of rights
            // before it looks at its content.
            let probe = self
                .api
                .change(Method::POST, &self.path("/pulls"), json!({}))
                .await;
            if let Some(error) = probe
                .err()
                .filter(|error| matches!(error.status(), Some(401 | 403 | 404)))
            {
                return Err(lacks(&format!(
                    "may not open pull requests in {repo} ({error})"
                )));
            }
        } else if found["permissions"]["push"] == false {
            return Err(lacks(&format!("has no permission to push to {repo}")));
        }

        let methods = [
            (MergeMethod::Squash, "allow_squash_merge"),
            (MergeMethod::Merge, "allow_merge_commit"),
            (MergeMethod::Rebase, "allow_rebase_merge"),
        ];
        self.methods = methods
            .into_iter()
            .filter(|(_, flag)| found[flag] != false)
            .map(|(method, _)| method)
            .collect();
        Ok(())
    }

    /// Finds the branch's pull request whose text has `sign`, or an open pull request that a person
    /// made. An earlier batch may have used the branch's name.
    pub async fn find(&self, branch: &str, sign: &str) -> Result<Option<Pull>, WorkspaceError> {
        let head = format!(
            "{}:{branch}",
            self.spec.repo.split('/').next().unwrap_or_default()
        );
        let listed = self
            .api
            .list(
                &self.path("/pulls"),
                &[("head", &head), ("state", "all")],
                None,
            )
            .await;
        let listed = listed.map_err(|error| self.to_error("list pull requests", error))?;
        let of_branch = listed.iter().filter(|pull| {
            pull["head"]["ref"]
                .as_str()
                .is_none_or(|name| name == branch)
        });
        let pulls = of_branch.map(Pull::read).collect::<Result<Vec<_>, _>>()?;
        let rank = |pull: &Pull| (pull.merged_as.is_some(), pull.is_open, pull.number);
        let is_ours =
            |pull: &Pull| pull.body.contains(sign) || (pull.is_open && !pull.body.contains(SIGN));
        Ok(pulls.into_iter().filter(is_ours).max_by_key(rank))
    }

    pub async fn get(&self, number: u64) -> Result<Pull, WorkspaceError> {
        let pull = self.api.get(&self.path(&format!("/pulls/{number}"))).await;
        Pull::read(
            &pull.map_err(|error| self.to_error(&format!("show pull request {number}"), error))?,
        )
    }

    /// Opens the pull request, or brings it up to date. Laneway's text ends with `sign`, and what
    /// people write after that stays.
    pub async fn open(&self, new: NewPull<'_>, sign: &str) -> Result<Pull, WorkspaceError> {
        let body = format!("{}\n\n{sign}", new.body);
        if let Some(found) = self.find(new.branch, sign).await? {
            let is_right = found.is_open
                && found.body.starts_with(&body)
                && [new.base, ""].contains(&&*found.base);
            if is_right || found.merged_as.is_some() {
                return Ok(found);
            }
            if !found.is_open {
                let number = found.number;
                return Err(WorkspaceError::NeedsHuman(format!(
                    "someone has closed its pull request, {number}; reopen that to go on"
                )));
            }
            let rest = found
                .body
                .split_once(sign)
                .map_or(format!("\n\n{}", found.body), |(_, rest)| rest.into());
            let body = body + rest.trim_end();
            let path = self.path(&format!("/pulls/{}", found.number));
            let wanted = json!({ "base": new.base, "body": body });
            return match self.api.change(Method::PATCH, &path, wanted).await {
                Ok(pull) => Pull::read(&pull),
                Err(_) if found.base == new.base => Ok(found),
                Err(error) => {
                    Err(self.to_error(&format!("update pull request {}", found.number), error))
                }
            };
        }

        let wanted = json!({ "title": clip(new.title, 250), "head": new.branch, "base": new.base, "body": body });
        let mut tries_left = 3;
        loop {
            let error = match self
                .api
                .change(Method::POST, &self.path("/pulls"), wanted.clone())
                .await
            {
                Ok(pull) => return Pull::read(&pull),
                Err(error) => error,
            };
            // Only the reply may have been lost, or an earlier attempt's request may have come
            // first.
            match self.find(new.branch, sign).await? {
                Some(pull) => return Ok(pull),
                None if tries_left > 0 && matches!(error, Error::Unavailable(_)) => tries_left -= 1,
                None => return Err(self.to_error("open a pull request", error)),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Returns a commit's checks. Checks that the token may not read count as none, but the pull
    /// request's standing still tells of them.
    pub async fn checks(&self, commit: &str) -> Result<Checks, WorkspaceError> {
        let mut checks = Checks::default();
        for (rest, key) in [("check-runs", "check_runs"), ("status", "statuses")] {
            let listed = match self
                .api
                .list(
                    &self.path(&format!("/commits/{commit}/{rest}")),
                    &[],
                    Some(key),
                )
                .await
            {
                Err(Error::Refused { .. }) => continue,
                listed => listed.map_err(|error| self.to_error("list the checks", error))?,
            };
            for check in listed {
                let name = text(check.get("name").unwrap_or(&check["context"]));
                checks.count += 1;
                match check["conclusion"].as_str().or(check["state"].as_str()) {
                    Some("success" | "neutral" | "skipped") => {}
                    Some("pending") | None => checks.pending.push(name),
                    Some(_) => checks.failed.push(name),
                }
            }
        }
        Ok(checks)
    }

    /// Merges the pull request, but only while `head` is its tip. `message` is that of the commit
    /// which the merge makes.
    pub async fn merge(
        &self,
        pull: &Pull,
        head: &str,
        method: MergeMethod,
        message: &str,
    ) -> Result<Merge, WorkspaceError> {
        let number = pull.number;
        let (title, text) = message.split_once("\n\n").unwrap_or((message, ""));
        let title = format!("{title} (#{number})");
        let wanted = json!({ "sha": head, "merge_method": method.word(), "commit_title": title, "commit_message": text });
        let error = match self
            .api
            .change(
                Method::PUT,
                &self.path(&format!("/pulls/{number}/merge")),
                wanted,
            )
            .await
        {
            Ok(merged) => return Ok(Merge::Done(self::text(&merged["sha"]))),
            Err(error) => error,
        };

        let says = |any: &[&str]| {
            any.iter()
                .any(|words| error.to_string().to_lowercase().contains(words))
        };
        match self.get(number).await?.merged_as {
            Some(commit) => Ok(Merge::Done(commit)),
            None if error.status() == Some(409) || says(&["branch was modified"]) => {
                Ok(Merge::Raced)
            }
            None if says(&[
                "are not allowed",
                "merge commits",
                "merge method",
                "can't be rebased",
            ]) =>
            {
                Ok(Merge::MethodRefused)
            }
            None => Err(self.to_error(&format!("merge pull request {number}"), error)),
        }
    }

    /// Points the open pull requests that are against one branch at another.
    pub async fn retarget(&self, from: &str, to: &str) -> Result<(), WorkspaceError> {
        let listed = self
            .api
            .list(
                &self.path("/pulls"),
                &[("base", from), ("state", "open")],
                None,
            )
            .await;
        for pull in listed.map_err(|error| self.to_error("list pull requests", error))? {
            let Pull { number, base, .. } = Pull::read(&pull)?;
            if base == from {
                let changed = self
                    .api
                    .change(
                        Method::PATCH,
                        &self.path(&format!("/pulls/{number}")),
                        json!({ "base": to }),
                    )
                    .await;
                changed.map_err(|error| {
                    self.to_error(&format!("update pull request {number}"), error)
                })?;
            }
        }
        Ok(())
    }
}
