//! A lane's place in its batch's repository: its worktree, and the way from there to the base.
//!
//! Finished work is *sealed*: it becomes a change between two commits in the worker's clone. All
//! that follows, from the guards to the merge, works on that change and never on the worktree.

mod branch;
mod carry;
mod check_edits;
mod drift;
mod forge;
mod holds;
mod merging;
mod open;
mod proof;
mod publish;
mod pull_text;
pub mod queued;
mod review;
mod saved_branch;
mod saving;
mod seal;
mod side_work;
mod snapshot;
mod stack;
mod submodules;
mod text;
mod tree;
mod work;

use std::collections::BTreeMap;

use anyhow::Result;
pub use forge::RepoForge;
use laneway_forge::Pull;
use laneway_model::lane::Lane;
use laneway_model::money::Usd;
use laneway_proto::{
    BaseTip, ChangeRecord, ChangeState, Checkout, Closing, Ejection, Land, Landed, Repo,
};
pub use merging::{Applied, delete_branches};
pub use open::{Earlier, Opening, open, parts_of};
pub use saving::{keep_all_safe, keep_safe, look_at, rescue};
pub use seal::{Draft, Refusal};
use stack::Stack;
pub use tree::WorkState;
use tree::Worktree;

use crate::repo::apply::Change;
use crate::repo::commits::Committer;
use crate::repo::guards::{Finding, Guards};
use crate::repo::{Git, Layout, Mark, Remote, WorkspaceError, trees};

pub struct Workspace<'a> {
    lane: &'a Lane,
    batch: &'a str,
    batch_uid: &'a str,
    checkout: &'a Checkout,
    repo: &'a Repo,
    remote: Remote,
    /// Only a lane that needs the forge has this.
    forge: Option<RepoForge>,
    committer: Committer,
    guards: Guards,
    pub tree: Worktree,
    /// This attempt's mark, with no start.
    mark: Mark,
    /// The checksum of the lane's prompt or command.
    task: u32,
    pub base: String,
    /// The commit that `ref` stands for, if the batch has one.
    pinned: Option<String>,

    /// This field and the next two are as of the last fetch.
    base_tip: String,
    merged_lanes: BTreeMap<String, String>,
    stack: Stack,

    /// The change, once the work is sealed.
    sealed: Option<Change>,
    pub record: Option<ChangeRecord>,
    /// What the guards have found in this attempt.
    findings: Vec<Finding>,
    pub closing: Option<Closing>,
    /// Why the change on the lane's branch has come back, if it has.
    pub ejection: Option<&'a Ejection>,
    /// The closing words of the lane's agent, and what this attempt has cost.
    summary: String,
    cost: Usd,
    /// Its closing words in this attempt, if they only answer people on a change that was pushed before.
    answer: String,
    pull: Option<Pull>,
    pub landed: Option<Landed>,
    /// True if the base's tip fails `verify`, as the work did.
    pub is_base_red: bool,
    /// Remarks for the report.
    pub notes: Vec<String>,
}

impl Workspace<'_> {
    pub fn land(&self) -> Land {
        self.lane.landing.land
    }

    pub fn is_merged(&self) -> bool {
        let pull = self.pull.as_ref();
        self.is_in_its_base() || pull.is_some_and(|pull| pull.merged_as.is_some())
    }

    /// A person may also merge a stacked pull request, into the branch below it.
    pub fn is_in_its_base(&self) -> bool {
        self.landed.as_ref().is_some_and(|landed| landed.merged)
    }

    pub fn checkout(&self) -> &Checkout {
        self.checkout
    }

    pub fn branch(&self) -> &str {
        &self.tree.branch
    }

    pub fn base_tip(&self) -> &str {
        &self.base_tip
    }

    pub fn sealed(&self) -> &Change {
        self.sealed.as_ref().expect("the work is sealed first")
    }

    /// Returns a git in the worker's clone.
    pub fn git(&self) -> Git {
        self.remote.clone.git()
    }

    pub fn clone_and_committer(&self) -> (&Remote, &Committer) {
        (&self.remote, &self.committer)
    }

    pub fn has_a_pull(&self) -> bool {
        self.pull.is_some()
    }

    /// True if the sealed change has passed `verify`.
    pub fn is_verified(&self) -> bool {
        self.record
            .as_ref()
            .is_some_and(|it| it.verified == it.head)
    }

    pub fn set_state(&mut self, state: ChangeState) {
        if let Some(record) = &mut self.record {
            record.set_state(state);
        }
    }

    /// The subjects of the base's latest commits since the start of the change that has come back.
    /// With `files`, only of those that touch them.
    pub async fn landed_meanwhile(&self, files: &[String]) -> Result<String> {
        let start = self.checkout.change.as_ref().map_or("", |it| &it.start);
        let range = format!("{start}..{}", self.base_tip);
        let paths: Vec<String> = files
            .iter()
            .map(|file| format!(":(literal){file}"))
            .collect();

        let mut args = vec![
            "log",
            "--max-count=20",
            "--format=%h %<(100,trunc)%s",
            &range,
            "--",
        ];
        args.extend(paths.iter().map(String::as_str));

        let lines = self.git().lines(&args).await?;
        Ok(Vec::from_iter(lines.iter().map(|line| line.trim_end())).join("\n"))
    }

    pub fn layout(&self, commit: &str) -> Layout {
        let branch = self.branch().into();
        let base = self.base.clone();
        let base_tip = self.base_tip.clone();
        Layout {
            branch,
            commit: commit.into(),
            base,
            base_tip,
        }
    }

    /// Fetches, and finds out how the base and the lane's dependencies stand.
    async fn refresh(&mut self) -> Result<(), WorkspaceError> {
        self.remote.fetch().await?;
        self.read_base().await
    }

    async fn read_base(&mut self) -> Result<(), WorkspaceError> {
        let lacks = || {
            WorkspaceError::Failed(format!(
                "its base `{}` is not a branch of {}",
                self.base, self.repo.url
            ))
        };
        self.base_tip = self.remote.clone.tip(&self.base).await?.ok_or_else(lacks)?;
        if self.land() != Land::None || !self.checkout.needs.is_empty() {
            self.merged_lanes = self
                .remote
                .clone
                .merged_lanes(self.batch_uid, &self.base, &self.base_tip)
                .await?;
        }
        self.stack = self.read_stack().await?;
        Ok(())
    }

    /// Returns this lane's latest commit in a range, with its mark.
    async fn own_commit(&self, range: &[&str]) -> Result<Option<(String, Mark)>> {
        let found = Mark::search(&self.git(), &format!("{} ", self.mark.lane), range).await?;
        Ok(found
            .into_iter()
            .find(|(_, mark)| mark.lane == self.mark.lane))
    }

    /// Makes the record of a change that is not verified yet.
    async fn measure(&self, change: &Change) -> Result<ChangeRecord> {
        let counts = trees::count_lines(&self.git(), &change.start, &change.head).await?;
        Ok(ChangeRecord {
            start: change.start.clone(),
            head: change.head.clone(),
            files: counts.len() as u64,
            additions: counts.iter().map(|count| count.additions).sum(),
            deletions: counts.iter().map(|count| count.deletions).sum(),
            ..ChangeRecord::default()
        })
    }

    fn note_findings(&mut self, findings: &[Finding]) {
        for finding in findings {
            if !self.findings.contains(finding) {
                self.findings.push(finding.clone());
            }
        }
    }

    /// Returns the change's record as the coordinator is to store it.
    pub fn final_record(&self) -> Option<ChangeRecord> {
        let mut record = self.record.clone()?;
        record.summary.clone_from(&self.summary);
        record.answer.clone_from(&self.answer);
        for finding in self.findings.iter().map(Finding::to_string) {
            if !record.findings.contains(&finding) {
                record.findings.push(finding);
            }
        }

        if self.is_merged() {
            record.set_state(ChangeState::Merged);
        } else if self.pull.as_ref().is_some_and(|pull| !pull.is_open) {
            record.set_state(ChangeState::Closed);
        }
        Some(record)
    }

    pub fn seen_base(&self) -> BaseTip {
        let merged = self
            .landed
            .as_ref()
            .filter(|landed| landed.merged)
            .map(|landed| &landed.commit);
        BaseTip {
            branch: self.base.clone(),
            commit: merged.unwrap_or(&self.base_tip).clone(),
            is_red: self.is_base_red,
        }
    }

    fn note_landed(&mut self, commit: String, merged: bool) {
        let pull = self.pull.as_ref();
        let base = match pull.filter(|pull| !pull.base.is_empty()) {
            Some(pull) => &pull.base,
            None if merged => &self.base,
            None => self.target(),
        };

        let pr_url = pull.map(|pull| pull.url.clone()).unwrap_or_default();
        let commit_url = laneway_model::repo::commit_url(&self.repo.url, &pr_url, &commit);
        self.landed = Some(Landed {
            branch: self.branch().into(),
            base: base.into(),
            merged: merged && (base == self.base || !laneway_model::repo::is_a_lanes_branch(base)),
            pr: pull.map_or(0, |pull| pull.number),
            pr_url,
            commit_url,
            commit,
        });
    }
}
