//! Makes an attempt's worktree: checks that its work could land, and finds what it starts from.

use anyhow::{Context, Result};
use laneway_model::lane::Task;
use laneway_model::money::Usd;
use laneway_model::repo::lane_path;
use laneway_proto::{AttemptRef, Checkout, Land, Repo};
use laneway_runtime::token::Secret;

use super::Workspace;
use super::tree::Worktree;
use crate::attempt::LaneGrant;
use crate::attempt_dir::{AttemptDir, remove_tree};
use crate::repo::commits::Committer;
use crate::repo::guards::{Guards, Secrets};
use crate::repo::{Clones, Confinement, LocalRepo, Mark, Remote, SAVED, WorkspaceError, listed};

pub struct Opening<'a> {
    pub clones: &'a Clones,
    pub grant: &'a LaneGrant,
    pub attempt_dir: &'a AttemptDir,
    pub token: Option<&'a Secret>,
    pub secrets: Secrets,
    /// The lane's isolation, which also allows the attempt's folder for git.
    pub confinement: Confinement,
}

/// How far earlier attempts got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Earlier {
    /// There is work to do, from the start or from where they stopped.
    Unfinished,
    /// The work has only to land. A person or `verify` may have changed it since.
    Finished,
    Merged,
}

/// Makes the worktree. Also returns how far earlier attempts got, and lines for the log.
pub async fn open(
    opening: Opening<'_>,
) -> Result<(Workspace<'_>, Earlier, Vec<String>), WorkspaceError> {
    let token = opening.token;
    let mut workspace = Workspace::new(opening).await?;
    workspace.connect_to_forge(token).await?;
    workspace.pinned = workspace.pin().await?;
    workspace.read_base().await?;
    workspace.check_rules().await?;
    if workspace.land() != Land::None {
        workspace
            .remote
            .check_push(&workspace.base_tip, &workspace.tree.saved_as)
            .await?;
    }

    workspace.choose_branch().await?;

    let mut remarks = workspace.notes.clone();
    let earlier = workspace.prepare(&mut remarks).await?;
    Ok((workspace, earlier, remarks))
}

pub fn parts_of(grant: &LaneGrant) -> Result<(&AttemptRef, &Checkout, &Repo)> {
    let parts = || {
        let checkout = grant.checkout.as_deref()?;
        Some((grant.attempt.as_ref()?, checkout, checkout.repo.as_ref()?))
    };
    parts().context("the grant is not whole")
}

impl<'a> Workspace<'a> {
    async fn new(
        Opening {
            clones,
            grant,
            attempt_dir,
            token,
            secrets,
            confinement,
        }: Opening<'a>,
    ) -> Result<Self, WorkspaceError> {
        let (attempt, _, repo) = parts_of(grant)?;
        let lane = &grant.lane;
        let uid = &attempt.batch_uid;
        let remote = Remote::open(clones.of(&repo.url), uid, token, lane.policy.timeout).await?;

        let lacks = || {
            WorkspaceError::Failed(format!(
                "{} has no default branch; give `repo.base`",
                repo.url
            ))
        };
        let named = lane
            .landing
            .base
            .iter()
            .chain([&repo.base])
            .find(|base| !base.is_empty());
        let base = named
            .or(remote.default_branch.as_ref())
            .ok_or_else(lacks)?
            .clone();
        let mut tree = Worktree::default();
        tree.repo = LocalRepo {
            confinement,
            ..LocalRepo::new(
                &remote.clone.path,
                &attempt_dir.scratch(),
                &attempt_dir.git_scratch(),
            )?
        };
        tree.note = attempt_dir.worktree_note();
        tree.base.clone_from(&base);
        // Another fleet may have a batch of the same name and number.
        tree.saved_as = format!(
            "{SAVED}{}-{}-{uid:.6}",
            lane_path(&grant.batch_name, &lane.id),
            grant.number
        );
        tree.bundle = lane
            .agent()
            .filter(|_| grant.review.is_none())
            .map(|_| attempt_dir.checkpoint().join("work.bundle"));
        tree.progress.number = grant.number;

        let committer = Committer::new(remote.clone.git()).await?;

        Ok(Self {
            tree,
            ..Self::without_a_worktree(grant, (remote, committer), base, secrets)?
        })
    }

    pub(super) fn without_a_worktree(
        grant: &'a LaneGrant,
        (remote, committer): (Remote, Committer),
        base: String,
        secrets: Secrets,
    ) -> Result<Self> {
        let (attempt, checkout, repo) = parts_of(grant)?;
        let lane = &grant.lane;
        let uid = &attempt.batch_uid;

        // Commits and checkpoints hold the checksum of this text, so its form must not change.
        let task = match &lane.work.task {
            Task::Command(argv) => serde_json::json!([argv, lane.work.env]).to_string(),
            Task::Agent(agent) => agent.prompt.clone(),
        };

        Ok(Self {
            lane,
            batch: &grant.batch_name,
            batch_uid: uid,
            checkout,
            repo,
            committer,
            remote,
            forge: None,
            guards: Guards::new(checkout.guard.clone().unwrap_or_default(), secrets)?,
            tree: Worktree::default(),
            mark: Mark {
                lane: format!("{uid}/{}", lane.id),
                fence: attempt.fence,
                number: grant.number,
                task: 0,
                start: None,
            },
            task: crc32fast::hash(task.as_bytes()).max(1),
            base,
            pinned: None,
            base_tip: String::new(),
            merged_lanes: Default::default(),
            stack: Default::default(),
            sealed: None,
            record: None,
            findings: Vec::new(),
            closing: checkout.closing.clone(),
            ejection: None,
            summary: checkout.change.iter().map(|it| &*it.summary).collect(),
            answer: String::new(),
            cost: Usd::ZERO,
            pull: None,
            landed: None,
            is_base_red: false,
            notes: Vec::new(),
        })
    }

    pub(super) async fn pin(&self) -> Result<Option<String>, WorkspaceError> {
        let git = self.git();
        let Repo {
            pinned, r#ref, url, ..
        } = self.repo;
        let Some(name) = [pinned, r#ref].into_iter().find(|name| !name.is_empty()) else {
            return Ok(None);
        };
        // A commit that is on no branch, such as a pull request's, has to be asked for.
        if git.find(name).await?.is_none() {
            self.remote.try_to_fetch(name).await?;
        }
        let lacks = || WorkspaceError::Failed(format!("its `ref` {ref} is not a commit of {url}"));
        git.find(name).await?.ok_or_else(lacks).map(Some)
    }

    async fn prepare(&mut self, remarks: &mut Vec<String>) -> Result<Earlier, WorkspaceError> {
        self.tree.floor = self.floor().into();
        let (work, earlier) = if self.land() != Land::None && self.find_merge().await? {
            let tip = self.base_tip.clone();
            (
                self.work_of(crate::repo::apply::Change {
                    start: tip.clone(),
                    head: tip,
                })
                .await?,
                Earlier::Merged,
            )
        } else {
            self.refuse_closed_parts()?;
            let start = self.start_on(self.floor()).await?;
            let branches: Vec<String> = self
                .stack
                .parts
                .iter()
                .map(|part| part.branch.clone())
                .collect();
            let with = if branches.is_empty() {
                String::new()
            } else {
                format!(", with {}", listed(&branches))
            };
            let from = if self.pinned.is_some() {
                &self.repo.r#ref
            } else {
                &self.base
            };
            remarks.push(format!(
                "the worktree starts from {from} at {:.12}{with}",
                self.floor()
            ));
            self.carry_over(&start, remarks).await?
        };

        self.set_done(earlier == Earlier::Finished);

        let layout = self.layout(&work.head);
        let repo = &mut self.tree.repo;
        remove_tree(&repo.path)
            .and_then(|()| std::fs::create_dir(&repo.path))
            .context("cannot make the worktree")?;
        repo.init(&self.repo.url, &layout, &self.committer).await?;
        repo.check_out(&self.remote, &work.tree).await?;
        if earlier != Earlier::Merged {
            match self.tree.restore_side_work(&self.remote).await {
                Ok(true) => {
                    remarks.push("the last attempt's stashes and side branches are restored".into())
                }
                Ok(false) => {}
                Err(WorkspaceError::Internal(error)) => {
                    remarks.push(format!(
                        "the last attempt's stashes and side branches cannot be restored: {error:#}"
                    ));
                }
                Err(error) => return Err(error),
            }
        }

        self.tree.begin(work).await?;
        Ok(earlier)
    }
}
