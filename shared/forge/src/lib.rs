//! Forges and issue trackers, behind traits with typed answers. Gitea covers Forgejo.

pub mod api;
mod etags;
mod gitea;
mod github;
pub mod issues;
pub mod pulls;
pub mod readiness;
mod repo_api;
mod types;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use laneway_proto::{ForgeKind, MergeMethod, PullRequestPolicy};
use laneway_runtime::token::Secret;

pub use api::{Api, Error};
pub use gitea::is_at as is_gitea_at;
pub use types::{
    Check, CheckState, Checks, Merge, NewPull, Pull, Review, Rules, Standing, Verdict,
};

/// The variables that may hold GitHub's token. The first is also the default secret's name.
pub const GITHUB_TOKENS: [&str; 2] = ["GH_TOKEN", "GITHUB_TOKEN"];
pub const GITEA_TOKEN: &str = "GITEA_TOKEN";

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// One repository on a forge.
#[async_trait]
pub trait Forge: Send + Sync {
    /// What the token lacks to push and to open pull requests, in words that follow its name.
    async fn lacking_right(&self) -> Result<Option<String>>;

    /// As many of the branch's rules as the token may read.
    async fn rules(&self, branch: &str) -> Result<Rules>;

    async fn tip(&self, branch: &str) -> Result<String>;

    async fn pull(&self, number: u64) -> Result<Pull>;

    /// The pull requests from a branch: at least all that are open, and those into these bases.
    async fn pulls_from(&self, branch: &str, bases: &[&str]) -> Result<Vec<Pull>>;

    async fn open_pulls_into(&self, branch: &str) -> Result<Vec<Pull>>;

    async fn create_pull(&self, new: &NewPull<'_>) -> Result<Pull>;

    /// Gives the pull request the policy's labels, and asks for its reviewers.
    async fn decorate(&self, number: u64, policy: &PullRequestPolicy) -> Result<()>;

    async fn edit_pull(&self, number: u64, base: &str, body: Option<&str>) -> Result<Pull>;

    /// The newest run of each of the commit's checks.
    async fn checks(&self, commit: &str) -> Result<Checks>;

    /// The check's log, or else whatever it says of itself.
    async fn log(&self, check: &Check) -> String;

    /// The reviews that count, oldest first.
    async fn reviews(&self, number: u64) -> Result<Vec<Review>>;

    /// Merges the pull request, but only while `head` is its tip. `message` is that of the commit
    /// which the merge makes.
    async fn merge(
        &self,
        number: u64,
        head: &str,
        method: MergeMethod,
        message: &str,
    ) -> Result<Merge>;

    /// Puts the pull request in the forge's own merge queue.
    async fn enqueue(&self, number: u64, head: &str) -> Result<()>;

    /// Each time that the pull request has joined (true) or left that queue, oldest first.
    async fn queue_events(&self, number: u64) -> Result<Vec<bool>>;
}

/// `max_wait` is the longest rate limit that is waited out.
pub fn connect(
    spec: &laneway_proto::Forge,
    token: &Secret,
    max_wait: Duration,
) -> anyhow::Result<Arc<dyn Forge>> {
    let api = Api::new(&spec.api_url, Some(token), max_wait, |_| {})?;
    let name = spec.repo.clone();
    let repo = repo_api::RepoApi { api, name };

    Ok(match spec.kind() {
        ForgeKind::Github | ForgeKind::Unknown => Arc::new(github::GitHub::new(repo, token)),
        ForgeKind::Gitea => Arc::new(gitea::Gitea::new(repo)),
    })
}
