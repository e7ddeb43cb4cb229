//! The steps of an attempt: the workspace, `done_if`, the cache, `setup`, the work, its evidence,
//! `verify`, landing, its outputs and `after`.

mod checks;
mod ejection;
mod failure;
mod hooks;
mod landing;
mod lookup;
mod outputs;
mod proof;
mod queue_job;
mod reuse;
mod review;
mod step;
mod verify;
mod workspace;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use failure::StepFailure;
use laneway_model::lane::{Evidence, Task};
use laneway_model::states::Word;
use laneway_proto::{Ending, Land, LaneResult, Proof, Report, Reuse, ReviewStanding};
use laneway_runtime::telemetry::TRACED;
use step::Step;

use super::agent::{Conversation, Feedback, Remedy};
use super::diffs::Diffs;
use super::environment::Variables;
use super::outcome::{add_detail, mark, of_exit, report, was_killed};
use super::places::Places;
use super::process::{Processes, Ran};
use super::result_file::{self, InvalidResult, ResultReader};
use super::services::Services;
use crate::attempt::LaneGrant;
use crate::cache::Bundle;
use crate::watchdog::Exit;
use crate::workspace::{Earlier, Workspace};

struct Steps<'a> {
    processes: Processes<'a>,
    places: &'a Places,
    services: &'a Services,
    grant: &'a LaneGrant,
    diffs: &'a Diffs,
    conversation: Option<Conversation<'a>>,
    workspace: Option<Workspace<'a>>,
    /// The places in which the lane runs under `--check-cache inputs`.
    inputs_only: Option<&'a Places>,
    reuse: Reuse,
    /// The outputs of the lanes that this lane needs. Its clean checkouts get them, and the cache
    /// leaves them alone.
    delivered: Vec<Arc<Bundle>>,
    hooks: hooks::Hooks,
    /// The trees that have passed `verify` in this attempt.
    passed_trees: Vec<String>,
    /// Says which edits of `setup` or `verify` are no part of the change.
    left_out: Option<String>,
    has_heard_of_holds: bool,
    /// The last proof that was made in this attempt.
    proof: Option<Proof>,
    /// How many turns the agent has had for work that was found wanting.
    repairs: u32,
    /// Why the agent finds that a review needs no change.
    refusal: Option<String>,
    /// The sum of what the steps have said of cost, windows and pull requests.
    totals: LaneResult,
    cost_unknown: bool,
    started: bool,
}

/// How a step's process came to its end.
#[derive(Clone, Copy)]
enum StepEnd {
    Exited(Exit),
    /// This worker ended it.
    CutShort,
    /// It was an agent, whose cost is counted apart from its result file.
    Answered,
}

enum StepRunner<'a> {
    /// A command, perhaps with one more variable.
    Command(&'a [String], Option<(&'a str, &'a str)>),
    Agent(Option<&'a Feedback>),
}

pub async fn run<'a>(
    processes: Processes<'a>,
    (grant, places, services): (&'a LaneGrant, &'a Places, &'a Services),
    conversation: Option<Conversation<'a>>,
    inputs_only: Option<&'a Places>,
    diffs: &'a Diffs,
) -> Report {
    let mut steps = Steps {
        processes,
        places,
        services,
        grant,
        diffs,
        conversation,
        workspace: None,
        inputs_only,
        reuse: Reuse::default(),
        delivered: Vec::new(),
        hooks: hooks::Hooks::default(),
        passed_trees: Vec::new(),
        left_out: None,
        has_heard_of_holds: false,
        proof: None,
        repairs: 0,
        refusal: None,
        totals: LaneResult::default(),
        cost_unknown: false,
        started: false,
    };

    if let Some(job) = &grant.job {
        return Box::pin(steps.run_job(job)).await;
    }

    let (mut report, has_worked) = match steps.begin().await {
        Ok(Some(_)) if grant.review.is_some() => (Box::pin(steps.review()).await, false),
        Ok(Some(earlier)) => match steps.get_it_done(earlier).await {
            Ok(report) => (report, true),
            Err(failure) => (*steps.log_failure(failure).await.report, true),
        },
        Ok(None) => (
            Report {
                exit_code: Some(0),
                ..report(Ending::NotNeeded, "`done_if` found it done")
            },
            false,
        ),
        Err(failure) => (*steps.log_failure(failure).await.report, false),
    };

    if steps.workspace.is_some() && grant.review.is_none() {
        Box::pin(steps.close_work(&mut report)).await;
    }
    if has_worked {
        steps.clean_up(&mut report).await;
    }

    steps.close_workspace();
    // The conversation must remember an answered statement, since the next attempt may have nothing
    // left to ask.
    steps.has_had_sql();
    let LaneResult {
        cost, windows, pr, ..
    } = steps.totals;
    let said = LaneResult {
        cost,
        windows,
        pr,
        ..*report.said.take().unwrap_or_default()
    };
    report.said = (said != LaneResult::default()).then(|| said.into());
    report.reuse = (steps.reuse != Reuse::default()).then(|| steps.reuse.into());
    report.cost_unknown = steps.cost_unknown;
    report.unstarted = !steps.started;
    report.repairs = steps.repairs;
    report.refused_hosts = steps.processes.refused_hosts;
    if let Some(conversation) = steps.conversation {
        conversation.close(&mut report);
    }
    report
}

impl Steps<'_> {
    /// Opens the workspace and runs `done_if`. Returns `None` if that finds nothing to do.
    async fn begin(&mut self) -> Result<Option<Earlier>, StepFailure> {
        let earlier = self.open_workspace().await?;
        let (Some(argv), Earlier::Unfinished) = (&self.processes.lane.work.done_if, earlier) else {
            return Ok(Some(earlier));
        };

        // Anything but exit 0, a crash too, lets the lane run.
        let probe = self.side_step(Step::DoneIf, argv).await?;
        let was_cut_short = matches!(
            probe.ending(),
            Ending::TimedOut | Ending::Stopped | Ending::Lost
        );
        let mut is_done = probe.exit_code == Some(0) && !was_cut_short;

        // An agent may have written this `done_if`, so it is not taken at its word.
        if is_done && self.processes.lane.provenance.is_added_by_agent {
            is_done = Box::pin(self.judge_not_needed()).await.is_ok();
        }

        self.processes.restart_timeout();
        self.cost_unknown = false;
        Ok((!is_done).then_some(earlier))
    }

    async fn get_it_done(&mut self, earlier: Earlier) -> Result<Report, StepFailure> {
        if earlier == Earlier::Merged {
            let checkout = self.grant.checkout.as_ref();
            let too_late = checkout.filter(|it| it.replied_for > 0).map(|it| {
                let saved = it.saved.as_ref().filter(|saved| !saved.branch.is_empty());
                let place = saved.map(|saved| {
                    format!("; its unfinished work is in the branch {}", saved.branch)
                });
                format!(
                    "it was merged before it had acted on the latest message{}",
                    place.unwrap_or_default()
                )
            });
            let detail = too_late.unwrap_or_default();
            return Ok(Box::pin(self.after_merge(report(Ending::Succeeded, detail))).await);
        }
        match &self.grant.lineage {
            Some(lineage) => Box::pin(self.reuse_or_work(lineage, earlier)).await,
            None => self.set_up_and_work(earlier).await,
        }
    }

    async fn set_up_and_work(&mut self, earlier: Earlier) -> Result<Report, StepFailure> {
        if let Some(argv) = &self.processes.lane.work.setup {
            let setup = self.side_step(Step::Setup, argv).await?;
            // A conflict in a file that `setup` reads is for the agent to resolve.
            let is_excused = setup.ending() == Ending::Failed && self.open_conflict().is_some();
            if setup.ending() != Ending::Succeeded && !is_excused {
                return Err(StepFailure::of_step(setup));
            }
        }
        self.note_prepared().await?;
        Ok(self.do_the_work(earlier).await)
    }

    /// Does the work and finishes it. An agent whose work is found wanting gets further turns.
    async fn do_the_work(&mut self, mut earlier: Earlier) -> Report {
        let mut feedback = Box::pin(self.feedback_on_ejection()).await;
        if feedback.is_none() {
            feedback = Box::pin(self.feedback_on_review()).await;
        }
        let is_handed_over = self
            .conversation
            .as_ref()
            .is_some_and(Conversation::takes_over);
        if feedback.is_some() || is_handed_over {
            earlier = Earlier::Unfinished;
        }

        let mut follow_ups = Vec::new();
        let mut turns_left = self.further_turns();
        loop {
            let conflict = if feedback.is_none() {
                self.open_conflict()
            } else {
                None
            };
            let mut work = match conflict {
                Some(failure) if self.conversation.is_none() => {
                    return *self.log_failure(failure).await.report;
                }
                None if earlier != Earlier::Unfinished => report(Ending::Succeeded, ""),
                conflict => {
                    earlier = Earlier::Unfinished;
                    self.work(feedback.take().or(conflict.map(StepFailure::feedback)))
                        .await
                }
            };
            // To find that a review needs no change is an answer, and the change that it is about stays.
            let is_answering = self.lands()
                && self.workspace.as_ref().is_some_and(|it| {
                    it.is_answering() || it.checkout().review() == ReviewStanding::SentBack
                });
            if work.ending() == Ending::NotNeeded && is_answering {
                self.refusal = Some(work.detail.clone()).filter(|reasons| !reasons.is_empty());
                work.set_ending(Ending::Succeeded);
            }

            let ending = work.ending();
            let said = work.said.get_or_insert_default();
            if said.lanes.is_empty() && ending == Ending::Succeeded {
                said.lanes = follow_ups;
            }
            let finished = match ending {
                Ending::Succeeded => {
                    self.finish(said, std::mem::replace(&mut earlier, Earlier::Unfinished))
                        .await
                }
                Ending::NotNeeded if self.processes.lane.is_by_agent() => {
                    Box::pin(self.judge_not_needed()).await
                }
                Ending::NeedsHuman => return Report { asks: true, ..work },
                Ending::None
                | Ending::Failed
                | Ending::Error
                | Ending::TimedOut
                | Ending::Lost
                | Ending::Stopped
                | Ending::NotNeeded
                | Ending::Deferred
                | Ending::Blocked
                | Ending::Split => return work,
            };
            let has_news = self
                .conversation
                .as_ref()
                .is_some_and(Conversation::has_news);
            if finished.is_ok() && has_news && !self.lands() {
                follow_ups = std::mem::take(&mut said.lanes);
                continue;
            }
            let Err(failure) = finished else {
                return if self.lands() {
                    Box::pin(self.after_merge(work)).await
                } else {
                    work
                };
            };

            let failure = self.log_failure(failure).await;
            if let Some(workspace) = self.workspace.as_mut()
                && failure.remedy.is_some()
                && self.conversation.is_some()
            {
                workspace.set_done(false);
            }
            match failure
                .remedy
                .map(|remedy| &mut turns_left[remedy as usize])
            {
                Some(left @ 1..) => *left -= 1,
                Some(0) | None => {
                    return Report {
                        exit_code: failure.report.exit_code.or(work.exit_code),
                        failed_output: self.output_for_the_next_agent(&failure.output),
                        ..*failure.report
                    };
                }
            }
            feedback = Some(failure.feedback());
            follow_ups = std::mem::take(&mut said.lanes);
            self.processes.remark("the agent gets another turn").await;
        }
    }

    fn output_for_the_next_agent(&self, output: &str) -> String {
        if self.processes.lane.policy.escalate.is_empty() {
            return String::new();
        }
        self.processes.environment.mask.text(output)
    }

    /// Returns how many further turns an agent gets for each [`Remedy`], in the order of its
    /// variants.
    fn further_turns(&self) -> [u32; 5] {
        let conflicts = self
            .workspace
            .as_ref()
            .map_or(0, |workspace| workspace.checkout().conflict_turns);
        self.conversation.as_ref().map_or([0; 5], |conversation| {
            [conversation.further_turns(), conflicts, 1, 1, 0]
        })
    }

    async fn work(&mut self, feedback: Option<Feedback>) -> Report {
        // What an agent takes over was another's fault.
        let is_its_own = self
            .conversation
            .as_ref()
            .is_some_and(Conversation::has_worked);
        self.repairs +=
            u32::from(is_its_own && feedback.as_ref().is_some_and(|it| it.remedy.is_a_repair()));
        let runner = match &self.processes.lane.work.task {
            Task::Agent(_) => StepRunner::Agent(feedback.as_ref()),
            Task::Command(argv) => StepRunner::Command(argv, None),
        };

        if let Some(workspace) = &mut self.workspace {
            workspace.resume_work();
        }
        let work = self.step(Step::Work, runner).await;
        let claims_an_answer = matches!(work.ending(), Ending::Succeeded | Ending::NotNeeded);

        match claims_an_answer.then(|| self.missing_evidence()).flatten() {
            Some(lack) => {
                let detail = format!("it reported `{}`, but {lack}", work.ending().word());
                Report {
                    exit_code: work.exit_code,
                    ..report(Ending::Error, detail)
                }
            }
            None => work,
        }
    }

    /// Does all that lies between finished work and success.
    async fn finish(&mut self, said: &mut LaneResult, earlier: Earlier) -> Result<(), StepFailure> {
        if earlier == Earlier::Unfinished {
            self.take_output(said).await?;
            let is_all = said.lanes.is_empty() && said.output.is_empty();
            if let Some(workspace) = &mut self.workspace
                && workspace.land() != Land::None
            {
                workspace.set_done(is_all);
            }
        }

        if self.lands() {
            return Box::pin(self.land()).await;
        }
        let work = &self.processes.lane.work;
        if work.verify.is_none() && work.inherited_checks.is_empty() {
            Ok(())
        } else {
            Box::pin(self.verify_in_place()).await
        }
    }

    async fn take_output(&mut self, said: &mut LaneResult) -> Result<(), StepFailure> {
        match self
            .conversation
            .as_ref()
            .map_or(Ok(None), Conversation::output)
        {
            Ok(Some(mut output)) => {
                self.processes.environment.mask.json(&mut output);
                said.output = output.to_string();
            }
            Ok(None) => {}
            Err(cause) => {
                return Err(StepFailure::from(report(Ending::Failed, cause)).with(Remedy::Mend));
            }
        }
        Ok(())
    }

    fn has_had_sql(&mut self) -> bool {
        let here = self
            .services
            .broker
            .as_ref()
            .is_some_and(|(broker, _)| broker.has_answered());
        self.conversation
            .as_mut()
            .map_or(here, |conversation| conversation.has_had_sql(here))
    }

    fn missing_evidence(&mut self) -> Option<String> {
        let wants_sql = self.processes.lane.work.evidence.contains(&Evidence::Sql);
        let no_sql =
            (wants_sql && !self.has_had_sql()).then(|| "no SQL statement was answered".into());
        let broker = self.services.broker.as_ref();
        let unreached = self.conversation.is_some()
            && broker.is_some_and(|(broker, _)| broker.was_never_reached());
        let no_sql = unreached
            .then(|| "none of its SQL statements reached the database".into())
            .or(no_sql);
        let server = self
            .conversation
            .as_ref()
            .and_then(Conversation::unreached_server);
        let lack = server
            .map(|name| format!("the MCP server `{name}` never connected"))
            .or(no_sql)?;
        if let Some(conversation) = &mut self.conversation {
            conversation.start_afresh_next_time();
        }
        Some(lack)
    }

    /// Runs `after`. A failure of that step is reported, and never changes the outcome.
    async fn clean_up(&mut self, report: &mut Report) {
        let Some(argv) = &self.processes.lane.work.after else {
            return;
        };
        if !self.started || self.reuse.origin.is_some() {
            return;
        }

        self.processes.restart_timeout();
        self.processes.is_clean_up = true;
        self.processes.permits.start_clean_up();
        let cost_unknown = self.cost_unknown;
        let after = self
            .step(
                Step::After,
                StepRunner::Command(argv, Some(("LANEWAY_OUTCOME", report.ending().word()))),
            )
            .await;
        self.cost_unknown = cost_unknown;
        if after.ending() != Ending::Succeeded && after.ending() != Ending::Lost {
            add_detail(report, &after.detail);
        }
    }

    async fn start(&mut self, step: Step, runner: &StepRunner<'_>) -> Result<Ran> {
        let permits = self.processes.permits;
        match (runner, &mut self.conversation) {
            (StepRunner::Command(argv, variable), _) => {
                permits.show(|activity| {
                    activity.doing = if step == Step::Work {
                        String::new()
                    } else {
                        format!("runs `{}`", step.name())
                    }
                });
                // If the attempt is ended meanwhile, running the command says so.
                _ = self.processes.unless_ended(permits.acquire()).await;
                let own: Variables = variable
                    .iter()
                    .map(|(name, value)| ((*name).into(), Some(value.as_bytes().into())))
                    .collect();
                self.processes.run(argv, &own, None).await
            }
            (StepRunner::Agent(feedback), conversation) => {
                conversation
                    .as_mut()
                    .expect("the caller found it")
                    .turn(&mut self.processes, *feedback)
                    .await
            }
        }
    }

    fn span(&self, name: &'static str) -> tracing::Span {
        let parent = &self.services.span;
        let empty = tracing::field::Empty;
        tracing::info_span!(target: TRACED, parent: parent, "step", otel.name = name, laneway.ending = empty, otel.status_code = empty)
    }

    async fn step(&mut self, step: Step, runner: StepRunner<'_>) -> Report {
        let name = step.name();
        let span = self.span(name);
        let permits = self.processes.permits;
        let began = Instant::now();
        let queued_before = permits.time_queued();
        let mut report = match self.start(step, &runner).await {
            Ok(Ran::Never(report)) => return report,
            Ok(Ran::CutShort(report)) => self.conclude(report, StepEnd::CutShort),
            Ok(Ran::Judged(verdict)) => self.weigh(verdict),
            Ok(Ran::Exited(exit)) => {
                let program = if let StepRunner::Command([program, ..], _) = runner {
                    program
                } else {
                    ""
                };
                self.conclude(
                    of_exit(exit, program, &self.processes.environment.dir),
                    StepEnd::Exited(exit),
                )
            }
            Err(error) => report(Ending::Error, format!("{error:#}")),
        };

        self.started = true;
        self.processes.note_refused_hosts().await;
        mark(&span, report.ending());
        let adds_lanes = report
            .said
            .as_ref()
            .is_some_and(|said| !said.lanes.is_empty());
        if step != Step::Work && report.ending() == Ending::Succeeded && adds_lanes {
            report = super::report(
                Ending::Error,
                "its result has follow-up `lanes`, which only the work may add",
            );
        }

        permits.note(
            name,
            began
                .elapsed()
                .saturating_sub(permits.time_queued() - queued_before),
        );
        if step != Step::Work && report.ending() != Ending::Succeeded && step != Step::DoneIf {
            let detail = std::mem::replace(&mut report.detail, format!("`{name}`"));
            report.detail += &if detail.is_empty() {
                format!(" said {}", report.ending().word())
            } else {
                format!(": {detail}")
            };
            self.processes.remark(&report.detail).await;
        }
        report
    }

    /// Combines an agent's verdict with its result file. The file counts like any other, except
    /// that it cannot satisfy a lane whose run went wrong.
    fn weigh(&mut self, verdict: Report) -> Report {
        let reported = self.conclude(
            Report {
                exit_code: verdict.exit_code,
                ..report(Ending::Succeeded, "")
            },
            StepEnd::Answered,
        );
        let says_little = matches!(reported.ending(), Ending::Succeeded | Ending::Error)
            || (reported.ending() == Ending::NotNeeded && verdict.ending() == Ending::Error);
        if verdict.ending() != Ending::Succeeded && says_little {
            verdict
        } else {
            reported
        }
    }

    /// Combines how a step ended with its result file. For a command that was cut short, the file
    /// counts only for its cost and its readings.
    fn conclude(&mut self, by_exit: Report, end: StepEnd) -> Report {
        let cut_short = matches!(end, StepEnd::CutShort);
        let is_killed = match end {
            StepEnd::Exited(exit) => was_killed(exit),
            // A lane that a person stopped is not held to have spent anything.
            StepEnd::CutShort => by_exit.ending() != Ending::Stopped,
            StepEnd::Answered => false,
        };

        let context = self.processes.context;
        let lane = self.processes.lane;
        let mask = &self.processes.environment.mask;
        let result = result_file::take(
            &self.places.result,
            &ResultReader {
                lane,
                mask,
                read_lanes: context.read_lanes,
            },
        );
        let reported = result
            .as_ref()
            .map_or_else(|wrong| wrong.cost, |result| result.as_ref()?.said.cost);
        self.cost_unknown |= (is_killed || result.is_err()) && reported.is_none();
        self.totals.cost = reported
            .map(|reported| reported + self.totals.cost.unwrap_or(0))
            .or(self.totals.cost);

        let result = match result {
            Ok(Some(result)) => result,
            Err(InvalidResult { cause, .. }) if !cut_short => {
                let error = report(Ending::Error, format!("the file at LANEWAY_RESULT {cause}"));
                return Report {
                    exit_code: by_exit.exit_code,
                    ..error
                };
            }
            Ok(None) | Err(_) => return by_exit,
        };

        self.totals.windows.extend(result.said.windows.clone());
        self.totals.pr = if result.said.pr > 0 {
            result.said.pr
        } else {
            self.totals.pr
        };
        if cut_short {
            return by_exit;
        }

        let ending = result.ending.unwrap_or(by_exit.ending());
        let detail = result.detail.unwrap_or(if ending == Ending::Failed {
            by_exit.detail
        } else {
            String::new()
        });
        Report {
            exit_code: by_exit.exit_code,
            said: Some(result.said.into()),
            ..report(ending, detail)
        }
    }
}
