//! A lane's pull request on GitHub, and what the forge has to say about merging it.

use std::time::Duration;

use laneway_shared::github::{Error, GitHub, Method};
use laneway_shared::text::clip;
use laneway_shared::token::Secret;
use serde_json::{Value, json};

use super::Trouble;

/// For these, the `permissions` of a repository do not tell what the token may do: an app's, and a fine-grained one.
const OPAQUE_TOKENS: [&str; 2] = ["ghs_", "github_pat_"];

pub struct Forge {
    api: GitHub,
    spec: laneway_proto::Forge,
    is_opaque: bool,
    merge_method: &'static str,
}

#[derive(Clone)]
pub struct Pull {
    pub number: u64,
    pub url: String,
    pub head: String,
    pub base: String,
    pub is_open: bool,
    /// The commit that it became.
    pub merged_as: Option<String>,
    /// GitHub's `mergeable_state`.
    pub standing: String,
    body: String,
}

pub struct NewPull<'a> {
    pub title: &'a str,
    pub body: &'a str,
    pub branch: &'a str,
    pub base: &'a str,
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
    fn read(pull: &Value) -> Result<Self, Trouble> {
        let is_merged = pull["merged"] == true || pull["merged_at"].is_string();
        let number =
            pull["number"].as_u64().ok_or_else(|| anyhow::anyhow!("the forge gave a pull request no number"))?;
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
        self.url.rsplit_once("/pull/").map(|(repo, _)| format!("{repo}/commit/{commit}")).unwrap_or_default()
    }
}

impl Forge {
    pub fn new(spec: &laneway_proto::Forge, token: &Secret) -> anyhow::Result<Self> {
        Ok(Self {
            api: GitHub::new(&spec.api_url, Some(token), Duration::from_secs(90), |_| {})?,
            spec: spec.clone(),
            is_opaque: OPAQUE_TOKENS.iter().any(|start| token.expose().starts_with(start)),
            merge_method: "merge",
        })
    }

    fn path(&self, rest: &str) -> String {
        format!("/repos/{}{rest}", self.spec.repo)
    }

    fn trouble(&self, doing: &str, error: Error) -> Trouble {
        let words = format!("the forge at {} did not {doing}: {error}", self.spec.api_url);
        match error {
            Error::Refused { .. } => Trouble::NeedsHuman(words),
            Error::RateLimited(wait) => Trouble::Later(words, Some(wait)),
            Error::Unavailable(_) => Trouble::Later(words, None),
        }
    }

    /// Finds out, before any work is done, whether the token can land it.
    pub async fn check_rights(&mut self, is_known_to_work: bool) -> Result<(), Trouble> {
        let laneway_proto::Forge { repo, token, .. } = &self.spec;
        let lacks = |what: &str| {
            Trouble::Failed(format!(
                "the forge's token `{token}` {what}; it needs write access to contents and pull requests"
            ))
        };
        let found = self.api.get(&self.path("")).await.map_err(|error| match error {
            Error::Refused { .. } => lacks(&format!("cannot read {repo} ({error})")),
            Error::Unavailable(cause) if !is_known_to_work => {
                Trouble::Failed(format!("the forge at {} does not work: {cause}", self.spec.api_url))
            }
            error => self.trouble("answer", error),
        })?;
        if self.is_opaque {
            // A request that could never open one is refused for want of rights before it is for its content.
            let probe = self.api.change(Method::POST, &self.path("/pulls"), json!({})).await;
            if let Some(error) = probe.err().filter(|error| matches!(error.status(), Some(401 | 403 | 404))) {
                return Err(lacks(&format!("may not open pull requests in {repo} ({error})")));
            }
        } else if found["permissions"]["push"] == false {
            return Err(lacks(&format!("has no permission to push to {repo}")));
        }
        let methods =
            [("merge", "allow_merge_commit"), ("squash", "allow_squash_merge"), ("rebase", "allow_rebase_merge")];
        self.merge_method = methods.iter().find(|(_, flag)| found[flag] != false).map_or("merge", |(method, _)| method);
        Ok(())
    }

    /// The branch's open pull request, else one whose text has `sign`. An earlier batch may have used the branch's name.
    pub async fn find(&self, branch: &str, sign: &str) -> Result<Option<Pull>, Trouble> {
        let head = format!("{}:{branch}", self.spec.repo.split('/').next().unwrap_or_default());
        let listed = self.api.list(&self.path("/pulls"), &[("head", &head), ("state", "all")], None).await;
        let listed = listed.map_err(|error| self.trouble("list pull requests", error))?;
        let of_branch = listed.iter().filter(|pull| pull["head"]["ref"].as_str().is_none_or(|name| name == branch));
        let pulls = of_branch.map(Pull::read).collect::<Result<Vec<_>, _>>()?;
        let rank = |pull: &Pull| (pull.merged_as.is_some(), pull.is_open, pull.number);
        Ok(pulls.into_iter().filter(|pull| pull.is_open || pull.body.contains(sign)).max_by_key(rank))
    }

    pub async fn get(&self, number: u64) -> Result<Pull, Trouble> {
        let pull = self.api.get(&self.path(&format!("/pulls/{number}"))).await;
        Pull::read(&pull.map_err(|error| self.trouble(&format!("show pull request {number}"), error))?)
    }

    /// Opens it, unless it is there already.
    pub async fn open(&self, new: NewPull<'_>, sign: &str) -> Result<Pull, Trouble> {
        let body = format!("{}\n\n{sign}", new.body);
        if let Some(found) = self.find(new.branch, sign).await? {
            let is_right = found.is_open && found.body.contains(sign) && [new.base, ""].contains(&&*found.base);
            if is_right || found.merged_as.is_some() {
                return Ok(found);
            }
            if !found.is_open {
                let number = found.number;
                return Err(Trouble::NeedsHuman(format!(
                    "someone has closed its pull request, {number}; reopen that to go on"
                )));
            }
            let body = if found.body.contains(sign) { found.body.clone() } else { format!("{}\n\n{sign}", found.body) };
            let (path, wanted) =
                (self.path(&format!("/pulls/{}", found.number)), json!({ "base": new.base, "body": body }));
            return match self.api.change(Method::PATCH, &path, wanted).await {
                Ok(pull) => Pull::read(&pull),
                Err(_) if found.base == new.base => Ok(found),
                Err(error) => Err(self.trouble(&format!("update pull request {}", found.number), error)),
            };
        }
        let wanted = json!({ "title": clip(new.title, 250), "head": new.branch, "base": new.base, "body": body });
        let mut tries_left = 3;
        loop {
            let error = match self.api.change(Method::POST, &self.path("/pulls"), wanted.clone()).await {
                Ok(pull) => return Pull::read(&pull),
                Err(error) => error,
            };
            // Only the reply may have been lost, or an earlier attempt's request may have come first.
            match self.find(new.branch, sign).await? {
                Some(pull) => return Ok(pull),
                None if tries_left > 0 && matches!(error, Error::Unavailable(_)) => tries_left -= 1,
                None => return Err(self.trouble("open a pull request", error)),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Those that the token may not read count as none. The pull request's standing still tells of them.
    pub async fn checks(&self, commit: &str) -> Result<Checks, Trouble> {
        let mut checks = Checks::default();
        for (rest, key) in [("check-runs", "check_runs"), ("status", "statuses")] {
            let listed = match self.api.list(&self.path(&format!("/commits/{commit}/{rest}")), &[], Some(key)).await {
                Err(Error::Refused { .. }) => continue,
                listed => listed.map_err(|error| self.trouble("list the checks", error))?,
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

    /// Only while `head` is its tip. `None` if it was not merged, and a second look may mend that.
    pub async fn merge(&self, pull: &Pull, head: &str) -> Result<Option<String>, Trouble> {
        let path = self.path(&format!("/pulls/{}/merge", pull.number));
        let error = match self
            .api
            .change(Method::PUT, &path, json!({ "sha": head, "merge_method": self.merge_method }))
            .await
        {
            Ok(merged) => return Ok(Some(text(&merged["sha"]))),
            Err(error) => error,
        };
        let has_moved = error.status() == Some(409) || error.to_string().contains("branch was modified");
        match self.get(pull.number).await?.merged_as {
            None if !has_moved => Err(self.trouble(&format!("merge pull request {}", pull.number), error)),
            merged => Ok(merged),
        }
    }
}
