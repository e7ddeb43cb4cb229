//! The step that lands verified work: its branch, its pull request, and its turn to merge.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use laneway_proto::{Ending, Land, Report, TurnRequest};
use laneway_shared::client::Fleet;
use laneway_shared::retry::Backoff;

use super::Steps;
use super::setback::Setback;
use crate::attempt::outcome::{add_detail, report};
use crate::attempt::process::Processes;
use crate::workspace::{Base, Trouble, Verdict, Workspace};

/// How often a merge starts over because someone outside the fleet has moved the base.
const ROUNDS: u32 = 8;
/// A change that is on its way to the remote gets this long after its attempt is told to stop, so that it is reported.
const IN_FLIGHT: Duration = Duration::from_secs(10);

/// For what others will see. Like a command, it starts only under a live lease.
async fn act<T>(processes: &mut Processes<'_>, act: impl Future<Output = Result<T, Trouble>>) -> Result<T, Setback> {
    processes.may_act().await?;
    Ok(processes.until_after_the_end(IN_FLIGHT, act).await??)
}

async fn must_have_changes(workspace: &Workspace<'_>) -> Result<(), Setback> {
    let detail = match workspace.landed {
        _ if workspace.has_changes().await? => return Ok(()),
        None => "it made no change, so there is nothing to land".into(),
        Some(_) => format!("once merged with `{}` it makes no change, so there is nothing to land", workspace.base),
    };
    Err(report(Ending::NeedsHuman, detail).into())
}

impl<'a> Steps<'a> {
    fn parts(&mut self) -> (&mut Processes<'a>, &mut Workspace<'a>) {
        (&mut self.processes, self.workspace.as_mut().expect("only a lane with a worktree lands"))
    }

    pub(super) async fn land(&mut self) -> Result<(), Setback> {
        if self.workspace.as_ref().is_none_or(|workspace| workspace.land() == Land::None) {
            return Ok(());
        }
        let presence = self.processes.presence;
        let (began, booked) = (Instant::now(), presence.time_booked());
        let landed = Box::pin(self.publish_and_merge()).await;
        presence.note("land", began.elapsed().saturating_sub(presence.time_booked() - booked));
        let (processes, workspace) = self.parts();
        match (landed, workspace.landed.as_ref().map(laneway_shared::repo::show_landed)) {
            (Ok(()), words) => processes.remark(&words.unwrap_or_default()).await,
            // A step has put its own failure in the log.
            (Err(setback), _) if setback.report.detail.starts_with("`verify`") => return Err(setback),
            (Err(setback), _) => return Err(self.tell(setback).await),
        }
        Ok(())
    }

    async fn publish_and_merge(&mut self) -> Result<(), Setback> {
        let (processes, workspace) = self.parts();
        must_have_changes(workspace).await?;
        processes.presence.show(|activity| activity.doing = "lands its work".into());
        act(processes, workspace.push()).await?;
        act(processes, workspace.open_pull()).await?;
        if workspace.land() != Land::Merge || workspace.is_merged() {
            return Ok(());
        }
        self.take_turn().await?;
        let merged = self.merge().await;
        // If this is not heard, the turn ends with the lease.
        _ = self.ask_for_turn(true).await;
        merged
    }

    async fn ask_for_turn(&mut self, give_back: bool) -> Result<bool, Setback> {
        let request = TurnRequest { attempt: self.grant.attempt.clone(), base: self.parts().1.base.clone(), give_back };
        let (request, mut bulk) = (&request, self.processes.context.bulk.clone());
        let ask = bulk.call(|mut leader: Fleet| async move { leader.take_turn(request.clone()).await });
        let turn = self.processes.unless_ended(ask).await?;
        Ok(turn.map_err(|status| anyhow!("cannot get a turn to merge: {}", status.message()))?.into_inner().is_yours)
    }

    async fn take_turn(&mut self) -> Result<(), Setback> {
        if self.ask_for_turn(false).await? {
            return Ok(());
        }
        let (presence, mut backoff) = (self.processes.presence, Backoff::up_to(Duration::from_millis(250)));
        let _away = presence.step_out();
        let wait = async {
            while !self.ask_for_turn(false).await? {
                backoff.wait().await;
            }
            Ok(())
        };
        presence.queue("merge_wait", wait).await
    }

    /// What is merged has been verified on the very commit that it is merged into.
    async fn merge(&mut self) -> Result<(), Setback> {
        for _ in 0..ROUNDS {
            let (processes, workspace) = self.parts();
            match processes.unless_ended(workspace.catch_up()).await?? {
                Base::Merged => return Ok(()),
                Base::InConflict => return Err(self.open_conflict().expect("the merge has left one")),
                Base::Unmoved => {}
                Base::TakenIn => {
                    processes.remark(&format!("`{}` has moved, and is merged into the work", workspace.base)).await;
                    must_have_changes(workspace).await?;
                    self.verify().await?;
                    let (processes, workspace) = self.parts();
                    act(processes, workspace.push()).await?;
                }
            }
            let is_ready = self.wait_for_the_forge().await?;
            let (processes, workspace) = self.parts();
            if is_ready && act(processes, workspace.merge()).await? {
                return Ok(());
            }
        }
        let base = &self.parts().1.base;
        Err(report(
            Ending::NeedsHuman,
            format!("it could not merge in {ROUNDS} tries, since `{base}` or its own branch kept changing"),
        )
        .into())
    }

    /// False if the base has moved meanwhile.
    async fn wait_for_the_forge(&mut self) -> Result<bool, Setback> {
        let ((processes, workspace), began) = (self.parts(), Instant::now());
        let (presence, mut told, mut last_check) = (processes.presence, String::new(), began);
        let _away = presence.step_out();
        loop {
            let what = match processes
                .unless_ended(workspace.ask_the_forge(began.elapsed(), last_check.elapsed()))
                .await??
            {
                Verdict::Ready => {
                    return Ok(!workspace.has_a_pull() || !processes.unless_ended(workspace.base_has_moved()).await??);
                }
                Verdict::Stale => return Ok(false),
                Verdict::Waiting => "the forge".into(),
                Verdict::Checking(names) => {
                    last_check = Instant::now();
                    format!("the check {names}")
                }
            };
            if std::mem::replace(&mut told, what.clone()) != what {
                processes.remark(&format!("it waits for {what}")).await;
            }
            let pause = (began.elapsed() / 4).clamp(Duration::from_millis(250), Duration::from_secs(10));
            processes.unless_ended(presence.queue("checks_wait", tokio::time::sleep(pause))).await?;
        }
    }

    /// Trouble in measuring it does not undo the merge.
    pub(super) async fn note_drift(&mut self, mut report: Report) -> Report {
        if let Some(workspace) = self.workspace.as_ref().filter(|workspace| workspace.is_merged()) {
            match self.processes.unless_ended(workspace.drift()).await {
                Ok(Ok(flags)) => report.flags = flags,
                Ok(Err(trouble)) => add_detail(
                    &mut report,
                    &format!("drift was not measured: {}", Setback::from(trouble).report.detail),
                ),
                Err(_) => {}
            }
        }
        report
    }
}
