//! A lane's place in its batch's repository: a worktree of a cached clone, and the way from there to the remote.

mod clones;
mod drift;
mod forge;
mod git;
mod mark;
mod merging;
mod open;
mod publish;
mod saving;
mod tree;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clones::CachedClone;
pub use clones::Clones;
use forge::{Forge, Pull};
use git::Git;
pub use git::STEERING;
use laneway_proto::{Checkout, Land, Landed, LaneSpec, Repo};
use mark::Mark;
pub use merging::{Base, Verdict};
pub use open::{Earlier, Opening, open};
pub use saving::{keep_all_safe, keep_safe, rescue};
use tree::Worktree;

/// Why a worktree cannot be made, or its work not landed.
#[derive(Debug)]
pub enum Trouble {
    /// What the batch names is wrong.
    Failed(String),
    NeedsHuman(String),
    /// The remote or the forge is out of reach, perhaps for a known time.
    Later(String, Option<Duration>),
    /// A later attempt of the lane has pushed.
    Superseded,
    Machinery(anyhow::Error),
}

impl From<anyhow::Error> for Trouble {
    fn from(error: anyhow::Error) -> Self {
        Self::Machinery(error)
    }
}

pub struct Workspace<'a> {
    spec: &'a LaneSpec,
    batch: &'a str,
    checkout: &'a Checkout,
    repo: &'a Repo,
    clone: Arc<CachedClone>,
    /// With the credentials for the remote.
    remote: Git,
    /// Only for a lane that needs one.
    forge: Option<Forge>,
    pub tree: Worktree,
    mark: Mark,
    task: u32,
    pub base: String,
    /// What its pull request is against.
    target: String,
    /// The base's tip, when the work last caught up with it.
    base_tip: String,
    pull: Option<Pull>,
    pub landed: Option<Landed>,
}

const NETWORK: [&str; 9] = [
    "could not resolve host",
    "failed to connect",
    "timed out",
    "connection refused",
    "connection reset",
    "connection closed",
    "network is unreachable",
    "returned error: 5",
    "early eof",
];

/// For a `git` that talked to the remote.
fn is_passing(error: &anyhow::Error) -> bool {
    git::said(error, &NETWORK)
}

/// `a`, `a and b`, or the first few and a count.
pub fn listed(names: &[String]) -> String {
    let more = names.len().checked_sub(5).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    names[..names.len().min(5)].join(", ") + &more.unwrap_or_default()
}

impl Workspace<'_> {
    pub fn land(&self) -> Land {
        self.spec.land()
    }

    pub fn is_merged(&self) -> bool {
        self.landed.as_ref().is_some_and(|landed| landed.merged)
    }

    pub fn checkout(&self) -> &Checkout {
        self.checkout
    }

    fn title(&self) -> String {
        let prompt = self.spec.agent.as_ref().and_then(|agent| agent.prompt.trim().lines().next());
        let title = [self.spec.title.trim(), prompt.unwrap_or(""), &self.spec.id].into_iter().find(|it| !it.is_empty());
        laneway_shared::text::clip(&title.unwrap_or_default().replace(char::is_control, " "), 200).into_owned()
    }

    fn description(&self) -> String {
        let closes = if self.spec.issue > 0 { format!("Closes #{}\n\n", self.spec.issue) } else { String::new() };
        format!("{closes}Made by the lane `{}` of `{}`.", self.spec.id, self.batch)
    }

    /// Tells this lane's pull request from any other. It does not show.
    fn sign(&self) -> String {
        format!("<!-- laneway {} -->", self.mark.lane)
    }

    /// `is_all` is false if the work gave more than its files, so that a later attempt must not take these for the whole.
    pub async fn commit(&mut self, is_all: bool) -> Result<()> {
        self.mark.task = if is_all { self.task } else { 0 };
        self.tree.commit(&format!("{}\n\n{}", self.title(), self.description()), &self.mark).await
    }

    pub async fn has_changes(&self) -> Result<bool> {
        Ok(self.tree.tree_of("HEAD").await? != self.tree.tree_of(&self.tree.progress.start).await?)
    }

    async fn fetch(&self) -> Result<(), Trouble> {
        let was_reached = self.clone.has_been_fetched();
        self.clone.fetch(&self.remote).await.map_err(|error| {
            let words = format!("cannot fetch {}: {error:#}", self.repo.url);
            match error.is::<git::Failure>() && !git::said(&error, &["no space left", "read-only file system"]) {
                true if was_reached && is_passing(&error) => Trouble::Later(words, None),
                true => Trouble::Failed(words),
                false => error.context(format!("cannot fetch {}", self.repo.url)).into(),
            }
        })
    }

    async fn base_tip(&self) -> Result<String, Trouble> {
        let lacks = || Trouble::Failed(format!("its base `{}` is not a branch of {}", self.base, self.repo.url));
        self.clone.tip(&self.base).await?.ok_or_else(lacks)
    }

    /// This lane's latest commit in a range.
    async fn own_commit(&self, range: &[&str]) -> Result<Option<(String, Mark)>> {
        let grep = format!("--grep={}", self.mark.prefix());
        let found = self
            .clone
            .git()
            .run(&[&["log", "-1", "--topo-order", "-F", &grep, "--format=%H %B"], range, &["--"]].concat())
            .await?;
        let found = found.split_once(' ').and_then(|(commit, message)| Some((commit.to_owned(), Mark::read(message)?)));
        Ok(found.filter(|(_, mark)| mark.lane == self.mark.lane))
    }

    fn note_landed(&mut self, commit: String, merged: bool) {
        let pull = self.pull.as_ref();
        self.landed = Some(Landed {
            branch: self.checkout.branch.clone(),
            base: pull
                .map_or(&self.target, |pull| if pull.base.is_empty() { &self.target } else { &pull.base })
                .clone(),
            merged,
            pr: pull.map_or(0, |pull| pull.number),
            pr_url: pull.map(|pull| pull.url.clone()).unwrap_or_default(),
            commit_url: pull
                .map(|pull| pull.commit_url(&commit))
                .or_else(|| self.commit_url(&commit))
                .unwrap_or_default(),
            commit,
        });
    }

    fn commit_url(&self, commit: &str) -> Option<String> {
        let (host, name) = laneway_shared::repo::host_and_name(&self.repo.url)?;
        laneway_shared::repo::is_github(&host).then(|| format!("https://github.com/{name}/commit/{commit}"))
    }
}
