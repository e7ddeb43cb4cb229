//! The steps of an attempt: `done_if`, the workspace, the cache, `setup`, the work, its evidence, `verify`, landing, its
//! outputs and `after`.

mod checks;
mod landing;
mod outputs;
mod reuse;
mod setback;
mod workspace;

use std::time::Instant;

use anyhow::Result;
use laneway_proto::{Ending, Grant, Report, Reuse, Said};
use laneway_shared::states::Word;
use laneway_shared::telemetry::TRACED;
use setback::{Remedy, Setback};

use super::agent::{Complaint, Conversation};
use super::environment::Variables;
use super::outcome::{add_detail, mark, of_exit, report, was_killed};
use super::places::Places;
use super::process::{Processes, Ran};
use super::result_file::{self, Reader, Wrong};
use super::services::Services;
use crate::hatch;
use crate::workspace::{Earlier, Workspace};

const WORK: &str = "work";

struct Steps<'a> {
    processes: Processes<'a>,
    places: &'a Places,
    services: &'a Services,
    grant: &'a Grant,
    conversation: Option<Conversation<'a>>,
    workspace: Option<Workspace<'a>>,
    /// Where it runs under `--check-cache inputs`.
    stage: Option<&'a Places>,
    reuse: Reuse,
    /// The sum of what the steps have said of cost, windows and pull requests.
    totals: Said,
    cost_unknown: bool,
    started: bool,
}

enum Doer<'a> {
    /// With one more variable, if any.
    Command(&'a [String], Option<(&'a str, &'a str)>),
    Agent(Option<&'a Complaint>),
}

pub async fn run<'a>(
    processes: Processes<'a>,
    (grant, places, services): (&'a Grant, &'a Places, &'a Services),
    conversation: Option<Conversation<'a>>,
    stage: Option<&'a Places>,
) -> Report {
    let mut steps = Steps {
        processes,
        places,
        services,
        grant,
        conversation,
        workspace: None,
        stage,
        reuse: Reuse::default(),
        totals: Said::default(),
        cost_unknown: false,
        started: false,
    };
    let mut report = match steps.is_done_already().await {
        Some(report) => report,
        None => {
            let mut report = steps.get_it_done().await.unwrap_or_else(|setback| *setback.report);
            steps.save_the_rest(&mut report).await;
            steps.clean_up(&mut report).await;
            steps.close_workspace();
            report
        }
    };
    // The conversation remembers it, since the next attempt may have nothing left to ask.
    steps.has_had_sql();
    let Said { cost, windows, pr, .. } = steps.totals;
    let said = Said { cost, windows, pr, ..*report.said.take().unwrap_or_default() };
    report.said = (said != Said::default()).then(|| said.into());
    report.reuse = (steps.reuse != Reuse::default()).then(|| steps.reuse.into());
    (report.cost_unknown, report.unstarted) = (steps.cost_unknown, !steps.started);
    steps.conversation.into_iter().for_each(|conversation| conversation.close(&mut report));
    report
}

impl Steps<'_> {
    /// Exit 0 makes the lane `not_needed`. Anything else, a crash too, lets it run.
    async fn is_done_already(&mut self) -> Option<Report> {
        let argv = Some(&self.processes.spec.done_if).filter(|argv| !argv.is_empty())?;
        let probe = self.step("done_if", Doer::Command(argv, None)).await;
        self.processes.restart_timeout();
        self.cost_unknown = false;
        (probe.exit_code == Some(0) && !matches!(probe.ending(), Ending::TimedOut | Ending::Stopped | Ending::Lost))
            .then(|| Report { exit_code: Some(0), ..report(Ending::NotNeeded, "`done_if` found it done") })
    }

    async fn get_it_done(&mut self) -> Result<Report, Setback> {
        let span = self.processes.spec.worktree.then(|| self.span("workspace"));
        let earlier = self.open_workspace().await?;
        drop(span);
        if earlier == Earlier::Merged {
            return Ok(self.note_drift(report(Ending::Succeeded, "")).await);
        }
        match &self.grant.lineage {
            Some(lineage) => Box::pin(self.reuse_or_work(lineage, earlier)).await,
            None => self.set_up_and_work(earlier).await,
        }
    }

    async fn set_up_and_work(&mut self, earlier: Earlier) -> Result<Report, Setback> {
        let argv = &self.processes.spec.setup;
        if !argv.is_empty() {
            let setup = self.side_step("setup", Doer::Command(argv, None)).await?;
            if setup.ending() != Ending::Succeeded {
                return Err(setup.into());
            }
        }
        Ok(self.do_the_work(earlier).await)
    }

    /// An agent whose work is found wanting gets further turns.
    async fn do_the_work(&mut self, mut earlier: Earlier) -> Report {
        let (mut complaint, mut follow_ups) = (None, Vec::new());
        let mut turns_left = self.further_turns();
        loop {
            let mut work = match self.open_conflict().filter(|_| complaint.is_none()) {
                Some(setback) if self.conversation.is_none() => return self.give_up(setback, None).await,
                _ if earlier != Earlier::Unfinished => report(Ending::Succeeded, ""),
                conflict => self.work(complaint.take().or(conflict.map(Setback::complaint))).await,
            };
            if work.ending() != Ending::Succeeded {
                return work;
            }
            let said = work.said.get_or_insert_default();
            if said.lanes.is_empty() {
                said.lanes = follow_ups;
            }
            let Err(setback) = self.finish(said, std::mem::replace(&mut earlier, Earlier::Unfinished)).await else {
                self.note_edits_left_out(&mut work).await;
                return self.note_drift(work).await;
            };
            match setback.remedy.map(|remedy| &mut turns_left[remedy as usize]) {
                Some(left @ 1..) => *left -= 1,
                Some(0) | None => return self.give_up(setback, work.exit_code).await,
            }
            (complaint, follow_ups) = (Some(setback.complaint()), std::mem::take(&mut said.lanes));
            self.processes.remark("the agent gets another turn").await;
        }
    }

    /// By [`Remedy`].
    fn further_turns(&self) -> [u32; 2] {
        let conflicts = self.workspace.as_ref().map_or(0, |workspace| workspace.checkout().conflict_turns);
        self.conversation.as_ref().map_or([0; 2], |conversation| [conversation.further_turns(), conflicts])
    }

    async fn work(&mut self, complaint: Option<Complaint>) -> Report {
        let doer = match self.conversation {
            Some(_) => Doer::Agent(complaint.as_ref()),
            None => Doer::Command(&self.processes.spec.argv, None),
        };
        let work = self.step(WORK, doer).await;
        let claims_an_answer = matches!(work.ending(), Ending::Succeeded | Ending::NotNeeded);
        match claims_an_answer.then(|| self.missing_evidence()).flatten() {
            Some(lack) => {
                let detail = format!("it reported `{}`, but {lack}", work.ending().word());
                Report { exit_code: work.exit_code, ..report(Ending::Error, detail) }
            }
            None => work,
        }
    }

    /// All that lies between finished work and success.
    async fn finish(&mut self, said: &mut Said, earlier: Earlier) -> Result<(), Setback> {
        if earlier == Earlier::Unfinished {
            self.take_output(said).await?;
            self.commit(said.lanes.is_empty() && said.output.is_empty()).await?;
        }
        self.verify().await?;
        let _span = (self.processes.spec.land != 0).then(|| self.span("land"));
        self.land().await
    }

    async fn take_output(&mut self, said: &mut Said) -> Result<(), Setback> {
        match self.conversation.as_ref().map_or(Ok(None), Conversation::output) {
            Ok(Some(mut output)) => {
                self.processes.environment.mask.json(&mut output);
                said.output = output.to_string();
            }
            Ok(None) => {}
            Err(cause) => {
                let fault = report(Ending::Failed, self.processes.environment.mask.text(&cause));
                self.processes.remark(&fault.detail).await;
                return Err(Setback { remedy: Some(Remedy::Mend), ..fault.into() });
            }
        }
        Ok(())
    }

    async fn verify(&mut self) -> Result<(), Setback> {
        let (argv, presence) = (&self.processes.spec.verify, self.processes.presence);
        if argv.is_empty() {
            return Ok(());
        }
        let _permit = self.processes.unless_ended(presence.take_heavy()).await?;
        let verify = self.side_step("verify", Doer::Command(argv, Some((hatch::HEAVY, "1")))).await?;
        match verify.ending() {
            Ending::Succeeded => Ok(()),
            Ending::Failed => {
                let output = String::from_utf8_lossy(&self.processes.tail).into_owned();
                Err(Setback { report: verify.into(), output, remedy: Some(Remedy::Mend) })
            }
            _ => Err(verify.into()),
        }
    }

    fn has_had_sql(&mut self) -> bool {
        let here = self.services.broker.as_ref().is_some_and(|(broker, _)| broker.has_answered());
        self.conversation.as_mut().map_or(here, |conversation| conversation.has_had_sql(here))
    }

    fn missing_evidence(&mut self) -> Option<String> {
        let wants_sql = self.processes.spec.evidence.iter().any(|evidence| evidence == "sql");
        let no_sql = (wants_sql && !self.has_had_sql()).then(|| "no SQL statement was answered".into());
        let server = self.conversation.as_ref().and_then(Conversation::unreached_server);
        let lack = server.map(|name| format!("the MCP server `{name}` never connected")).or(no_sql)?;
        self.conversation.iter_mut().for_each(Conversation::start_afresh_next_time);
        Some(lack)
    }

    /// Its failure is reported, and never changes the outcome.
    async fn clean_up(&mut self, report: &mut Report) {
        let argv = &self.processes.spec.after;
        if argv.is_empty() || !self.started || self.reuse.origin.is_some() {
            return;
        }
        self.processes.restart_timeout();
        self.processes.is_clean_up = true;
        self.processes.presence.start_clean_up();
        let cost_unknown = self.cost_unknown;
        let after = self.step("after", Doer::Command(argv, Some(("LANEWAY_OUTCOME", report.ending().word())))).await;
        self.cost_unknown = cost_unknown;
        if after.ending() != Ending::Succeeded && after.ending() != Ending::Lost {
            add_detail(report, &after.detail);
        }
    }

    async fn start(&mut self, name: &str, doer: &Doer<'_>) -> Result<Ran> {
        let presence = self.processes.presence;
        match (doer, &mut self.conversation) {
            (Doer::Command(argv, variable), _) => {
                presence.show(|activity| {
                    activity.doing = if name == WORK { String::new() } else { format!("runs `{name}`") }
                });
                // If the attempt is ended meanwhile, running the command says so.
                _ = self.processes.unless_ended(presence.step_in()).await;
                let own: Variables =
                    variable.iter().map(|(name, value)| ((*name).into(), Some(value.as_bytes().into()))).collect();
                self.processes.run(argv, &own, None).await
            }
            (Doer::Agent(complaint), conversation) => {
                conversation.as_mut().expect("the caller found it").turn(&mut self.processes, *complaint).await
            }
        }
    }

    fn span(&self, name: &'static str) -> tracing::Span {
        let (parent, empty) = (&self.services.span, tracing::field::Empty);
        tracing::info_span!(target: TRACED, parent: parent, "step", otel.name = name, laneway.ending = empty, otel.status_code = empty)
    }

    async fn step(&mut self, name: &'static str, doer: Doer<'_>) -> Report {
        let span = self.span(name);
        let presence = self.processes.presence;
        let (began, queued_before) = (Instant::now(), presence.time_queued());
        let mut report = match self.start(name, &doer).await {
            Ok(Ran::Never(report)) => return report,
            Ok(Ran::CutShort(report)) => self.conclude(report, true),
            Ok(Ran::Judged(verdict)) => self.weigh(verdict),
            Ok(Ran::Exited(exit)) => {
                let program = if let Doer::Command([program, ..], _) = doer { program } else { "" };
                self.conclude(of_exit(exit, program, &self.processes.environment.dir), false)
            }
            Err(error) => report(Ending::Error, format!("{error:#}")),
        };
        self.started = true;
        mark(&span, report.ending());
        let adds_lanes = report.said.as_ref().is_some_and(|said| !said.lanes.is_empty());
        if name != WORK && report.ending() == Ending::Succeeded && adds_lanes {
            report = super::report(Ending::Error, "its result has follow-up `lanes`, which only the work may add");
        }
        presence.note(name, began.elapsed().saturating_sub(presence.time_queued() - queued_before));
        if name != WORK && report.ending() != Ending::Succeeded && name != "done_if" {
            let detail = std::mem::replace(&mut report.detail, format!("`{name}`"));
            report.detail +=
                &if detail.is_empty() { format!(" said {}", report.ending().word()) } else { format!(": {detail}") };
            self.processes.remark(&report.detail).await;
        }
        report
    }

    /// An agent's result file counts like any other, except that it cannot satisfy a lane whose run went wrong.
    fn weigh(&mut self, verdict: Report) -> Report {
        let told = self.conclude(Report { exit_code: verdict.exit_code, ..report(Ending::Succeeded, "") }, false);
        let says_little = matches!(told.ending(), Ending::Succeeded | Ending::Error)
            || (told.ending() == Ending::NotNeeded && verdict.ending() == Ending::Error);
        if verdict.ending() != Ending::Succeeded && says_little { verdict } else { told }
    }

    /// Of a command that was cut short, the result file counts only for its cost and its readings.
    fn conclude(&mut self, by_exit: Report, cut_short: bool) -> Report {
        let (context, spec, mask) = (self.processes.context, self.processes.spec, &self.processes.environment.mask);
        let result =
            result_file::take(&self.places.result, &Reader { lane: spec, mask, read_lanes: context.read_lanes });
        let told = result.as_ref().map_or_else(|wrong| wrong.cost, |result| result.as_ref()?.said.cost);
        self.cost_unknown |= (was_killed(&by_exit) || result.is_err()) && told.is_none();
        self.totals.cost = told.map(|told| told + self.totals.cost.unwrap_or(0)).or(self.totals.cost);
        let result = match result {
            Ok(Some(result)) => result,
            Err(Wrong { cause, .. }) if !cut_short => {
                let error = report(Ending::Error, format!("the file at LANEWAY_RESULT {cause}"));
                return Report { exit_code: by_exit.exit_code, ..error };
            }
            Ok(None) | Err(_) => return by_exit,
        };
        self.totals.windows.extend(result.said.windows.clone());
        self.totals.pr = if result.said.pr > 0 { result.said.pr } else { self.totals.pr };
        if cut_short {
            return by_exit;
        }
        let ending = result.ending.unwrap_or(by_exit.ending());
        let detail = result.detail.unwrap_or(if ending == Ending::Failed { by_exit.detail } else { String::new() });
        Report { exit_code: by_exit.exit_code, said: Some(result.said.into()), ..report(ending, detail) }
    }
}
