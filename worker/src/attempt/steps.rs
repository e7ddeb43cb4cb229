//! The steps of an attempt: `done_if`, `setup`, the work, `verify` and `after`.

use std::time::Instant;

use laneway_proto::{Ending, Report, Said};
use laneway_shared::states::Word;

use super::ended_for;
use super::outcome::{add_detail, of_exit, report, was_killed};
use super::process::{Processes, Ran};
use super::result_file::{self, Reader, Wrong};
use crate::berth::Berth;
use crate::hatch;

const WORK: &str = "work";

struct Steps<'a> {
    processes: Processes<'a>,
    berth: &'a Berth,
    /// The sum of what the steps have said of cost, windows and pull requests.
    totals: Said,
    cost_unknown: bool,
    started: bool,
}

pub async fn run(processes: Processes<'_>, berth: &Berth) -> Report {
    let mut steps = Steps { processes, berth, totals: Said::default(), cost_unknown: false, started: false };
    let mut report = match steps.is_done_already().await {
        Some(report) => report,
        None => {
            let mut report = steps.do_the_work().await;
            steps.clean_up(&mut report).await;
            report
        }
    };
    let Said { cost, windows, pr, .. } = steps.totals;
    let said = Said { cost, windows, pr, ..*report.said.take().unwrap_or_default() };
    report.said = (said != Said::default()).then(|| said.into());
    Report { cost_unknown: steps.cost_unknown, unstarted: !steps.started, ..report }
}

impl Steps<'_> {
    /// Exit 0 makes the lane `not_needed`. Anything else, a crash too, lets it run.
    async fn is_done_already(&mut self) -> Option<Report> {
        let argv = Some(&self.processes.spec.done_if).filter(|argv| !argv.is_empty())?;
        let probe = self.step("done_if", argv, "").await;
        self.processes.restart_timeout();
        self.cost_unknown = false;
        (probe.exit_code == Some(0) && !matches!(probe.ending(), Ending::TimedOut | Ending::Stopped | Ending::Lost))
            .then(|| Report { exit_code: Some(0), ..report(Ending::NotNeeded, "`done_if` found it done") })
    }

    async fn do_the_work(&mut self) -> Report {
        let spec = self.processes.spec;
        if !spec.setup.is_empty() {
            let setup = self.step("setup", &spec.setup, "").await;
            if setup.ending() != Ending::Succeeded {
                return setup;
            }
        }
        let work = self.step(WORK, &spec.argv, "").await;
        if work.ending() != Ending::Succeeded || spec.verify.is_empty() {
            return work;
        }
        let presence = self.processes.presence;
        let _permit = match self.processes.unless_ended(presence.take_heavy()).await {
            Ok(permit) => permit,
            Err(why) => return ended_for(why),
        };
        Some(self.step("verify", &spec.verify, &format!("{}=1", hatch::HEAVY)).await)
            .filter(|verify| verify.ending() != Ending::Succeeded)
            .unwrap_or(work)
    }

    /// Its failure is reported, and never changes the outcome.
    async fn clean_up(&mut self, report: &mut Report) {
        let argv = &self.processes.spec.after;
        if argv.is_empty() || !self.started {
            return;
        }
        self.processes.restart_timeout();
        self.processes.is_clean_up = true;
        self.processes.presence.start_clean_up();
        let cost_unknown = self.cost_unknown;
        let after = self.step("after", argv, &format!("LANEWAY_OUTCOME={}", report.ending().word())).await;
        self.cost_unknown = cost_unknown;
        if after.ending() != Ending::Succeeded && after.ending() != Ending::Lost {
            add_detail(report, &after.detail);
        }
    }

    async fn step(&mut self, name: &'static str, argv: &[String], extra: &str) -> Report {
        let presence = self.processes.presence;
        // If the attempt is ended meanwhile, running the command says so.
        _ = self.processes.unless_ended(presence.step_in()).await;
        let (began, queued_before) = (Instant::now(), presence.time_queued());
        let mut report = match self.processes.run(argv, extra).await {
            Ok(Ran::Never(report)) => return report,
            Ok(Ran::CutShort(report)) => self.conclude(report, true),
            Ok(Ran::Exited(exit)) => {
                let program = argv.first().map_or("", |program| program);
                self.conclude(of_exit(exit, program, &self.processes.environment.dir), false)
            }
            Err(error) => report(Ending::Error, format!("{error:#}")),
        };
        self.started = true;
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

    /// Of a command that was cut short, the result file counts only for its cost and its readings.
    fn conclude(&mut self, by_exit: Report, cut_short: bool) -> Report {
        let (context, spec, mask) = (self.processes.context, self.processes.spec, &self.processes.environment.mask);
        let result =
            result_file::take(&self.berth.result(), &Reader { lane: spec, mask, read_lanes: context.read_lanes });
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
