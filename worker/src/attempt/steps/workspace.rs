//! The steps that make a lane's worktree, keep its work apart from what other steps leave, and save it at the end.

use std::time::{Duration, Instant};

use laneway_proto::{Ending, Land, Report};

use super::setback::{Remedy, Setback};
use super::{Doer, Steps};
use crate::attempt::outcome::{add_detail, report};
use crate::workspace::{self, Earlier, Opening, listed};

/// How long an attempt that was told to stop may go on pushing its saved work.
const LAST_PUSH: Duration = Duration::from_secs(5);

impl Steps<'_> {
    pub(super) async fn open_workspace(&mut self) -> Result<Earlier, Setback> {
        if self.grant.checkout.is_none() {
            return Ok(Earlier::Unfinished);
        }
        let (began, presence) = (Instant::now(), self.processes.presence);
        presence.show(|activity| activity.doing = "makes its worktree".into());
        let (clones, token) = (&self.processes.context.clones, self.services.forge_token.as_ref());
        let opening = Opening { clones, grant: self.grant, berth: &self.places.berth, token };
        let opened = self.processes.unless_ended(Box::pin(workspace::open(opening))).await;
        presence.note("workspace", began.elapsed());
        let (workspace, earlier, remarks) = match opened? {
            Ok(opened) => opened,
            Err(trouble) => return Err(self.tell(trouble.into()).await),
        };
        for remark in remarks {
            self.processes.remark(&remark).await;
        }
        for (name, value) in [("LANEWAY_BASE", &workspace.base), ("LANEWAY_BRANCH", &workspace.checkout().branch)] {
            self.processes.environment.variables.insert(name.into(), Some(value.as_bytes().into()));
        }
        self.workspace = Some(workspace);
        Ok(earlier)
    }

    /// Puts it in the log, with any secret in git's words masked.
    pub(super) async fn tell(&mut self, mut setback: Setback) -> Setback {
        setback.report.detail = self.processes.environment.mask.text(&setback.report.detail);
        self.processes.remark(&setback.report.detail).await;
        setback
    }

    /// A step whose files are no part of the work.
    pub(super) async fn side_step(&mut self, name: &'static str, doer: Doer<'_>) -> Result<Report, Setback> {
        let work = match &mut self.workspace {
            Some(workspace) => workspace.tree.seal().await?,
            None => Vec::new(),
        };
        let report = self.step(name, doer).await;
        if let Some(workspace) = &mut self.workspace {
            workspace.tree.unseal(&work).await?;
        }
        Ok(report)
    }

    fn conflict_in(&self, files: &[String]) -> Option<Setback> {
        let base = &self.workspace.as_ref().filter(|_| !files.is_empty())?.base;
        let way_out = if self.conversation.is_some() {
            ""
        } else {
            "; resolve that on its branch, or delete the branch so that it runs afresh"
        };
        let report =
            report(Ending::NeedsHuman, format!("it is in conflict with `{base}`, in {}{way_out}", listed(files)));
        Some(Setback { report: report.into(), output: files.join("\n"), remedy: Some(Remedy::Resolve) })
    }

    /// A merge that is waiting to be resolved.
    pub(super) fn open_conflict(&self) -> Option<Setback> {
        self.conflict_in(&self.workspace.as_ref()?.tree.progress.conflict.as_ref()?.files)
    }

    /// So that `verify` sees just what would land.
    pub(super) async fn commit(&mut self, is_all: bool) -> Result<(), Setback> {
        let Some(workspace) = &mut self.workspace else { return Ok(()) };
        let unresolved = workspace.tree.unresolved().await?;
        if unresolved.is_empty() && workspace.land() != Land::None {
            workspace.commit(is_all).await?;
        }
        match self.conflict_in(&unresolved) {
            Some(setback) => Err(self.tell(setback).await),
            None => Ok(()),
        }
    }

    /// What has landed is then not quite what passed.
    pub(super) async fn note_edits_left_out(&self, report: &mut Report) {
        if let Some(workspace) = self.workspace.as_ref().filter(|workspace| workspace.land() != Land::None)
            && let Ok(files @ [_, ..]) = workspace.tree.edits_left_out().await.as_deref()
        {
            add_detail(report, &format!("`setup` or `verify` changed {}, and that did not land", listed(files)));
        }
    }

    /// An agent keeps a half-resolved merge for its next attempt. A command has no use for one.
    pub(super) async fn give_up(&mut self, Setback { report, remedy, .. }: Setback, exit_code: Option<i32>) -> Report {
        if let Some(workspace) =
            self.workspace.as_mut().filter(|_| remedy == Some(Remedy::Resolve) && self.conversation.is_none())
        {
            _ = workspace.tree.abort_merge().await;
        }
        Report { exit_code: report.exit_code.or(exit_code), ..*report }
    }

    /// Before `after`, which may well clean up.
    pub(super) async fn save_the_rest(&mut self, report: &mut Report) {
        let Some(workspace) = &mut self.workspace else { return };
        let saved = workspace.tree.save().await;
        report.landed = workspace.landed.clone().map(Box::new);
        let main = saved.as_ref().filter(|saved| saved.branch == workspace.tree.saved_as);
        workspace.tree.sealed = Some(main.map(|saved| saved.branch.clone()));
        _ = workspace.tree.remember();
        let Some(mut saved) = saved else { return };
        // An attempt that is only interrupted leaves its work to the next one, and needs no branch on the remote.
        let goes_on = matches!(report.ending(), Ending::Deferred | Ending::Blocked | Ending::Lost);
        if workspace.land() != Land::None && !goes_on && !saved.branch.is_empty() {
            match self.processes.until_after_the_end(LAST_PUSH, workspace.push_saved(&saved)).await {
                Ok(Ok(())) => saved.place.clear(),
                Ok(Err(error)) => tracing::warn!("cannot push the saved work: {error:#}"),
                Err(_) => {}
            }
        }
        self.processes
            .remark(&format!("its unlanded work is {}", laneway_shared::repo::show_saved(&saved, "this worker")))
            .await;
        report.saved = Some(saved.into());
    }

    pub(super) fn close_workspace(&mut self) {
        if let Some(workspace) = self.workspace.take() {
            workspace.tree.release();
        }
    }
}
