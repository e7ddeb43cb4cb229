//! An agent's part in an attempt: one conversation, of one or more turns.

mod brief;
mod conversation_store;
mod launch;
mod login;
mod monitor;
mod schema;
mod usage_tracker;
mod verdict;

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use brief::Occasion;
pub use brief::{Feedback, Remedy};
use conversation_store::ConversationStore;
use laneway_model::ids::Fence;
use laneway_model::lease::fence_of;
use laneway_model::limits::REPLY_BYTES;
use laneway_model::money::Usd;
use laneway_model::states::Word;
use laneway_proto::{Briefing, Ending, Report};
use laneway_runtime::clock;
use launch::Launcher;
pub use monitor::AgentMonitor;
pub use schema::check_schema;
use tokio::sync::OwnedMutexGuard;
use usage_tracker::UsageTracker;

use super::environment::Environment;
use super::outcome::of_exit;
use super::places::Places;
use super::process::{Processes, Ran};
use super::services::{self, Services};
use super::{Context, Mailbox, ended_for};
use crate::agents::{AgentPhase, Class, Login, Reading, required_servers};
use crate::attempt::LaneGrant;
use crate::permits::Queue;
use crate::watchdog::Exit;

const STDERR_BYTES: u64 = 64 * 1024;

pub struct Conversation<'a> {
    launcher: Launcher<'a>,
    briefing: &'a Briefing,
    occasion: Occasion<'a>,
    fence: Fence,
    /// The files for the prompt and for the agent's standard error.
    files: [PathBuf; 2],
    result: &'a Path,
    conversation_store: ConversationStore,
    usage_tracker: UsageTracker<'a>,
    /// What is known of the last turn.
    reading: Reading,
    has_run: bool,
    /// True if the worker stopped the last turn for the sake of a cap.
    was_stopped: bool,
    mailbox: &'a Mailbox,
    /// The id of the last message that a prompt has had.
    prompted: u64,
    /// True if the worker stopped the last turn for a later message.
    was_interrupted: bool,
}

impl<'a> Conversation<'a> {
    /// Returns `None` for a lane that runs a command.
    pub fn open(
        context: &Context,
        grant: &'a LaneGrant,
        (places, services): (&'a Places, &'a Services),
        environment: &Environment,
    ) -> Result<Option<Self>> {
        let (Some((agent, briefing)), Some(own)) = (services::agent_of(grant)?, &places.agent)
        else {
            return Ok(None);
        };
        let launcher = Launcher::new(context, agent, grant, (places, services), environment)?;
        let conversation_store = ConversationStore::load(&own.memory, &launcher, briefing.step)
            .context("cannot restore the conversation")?;
        grant.mailbox.put(&briefing.messages);
        Ok(Some(Self {
            launcher,
            briefing,
            occasion: briefing
                .handover
                .as_ref()
                .map_or(Occasion::Task, Occasion::Handover),
            fence: fence_of(&grant.attempt),
            files: ["prompt", "stderr"].map(|name| own.files.join(name)),
            result: &places.result,
            conversation_store,
            usage_tracker: UsageTracker::new(
                services.relay.as_ref().map(|(relay, _)| &**relay),
                briefing,
            ),
            reading: Reading::default(),
            has_run: false,
            was_stopped: false,
            mailbox: &grant.mailbox,
            prompted: 0,
            was_interrupted: false,
        }))
    }

    pub fn further_turns(&self) -> u32 {
        self.briefing.verify_turns
    }

    /// True if another agent has failed at the work, and this one has yet to look at it.
    pub fn takes_over(&self) -> bool {
        matches!(self.occasion, Occasion::Handover(_))
            && self.conversation_store.session().is_none()
    }

    /// False for the first turn of a later agent of `escalate`.
    pub fn has_worked(&self) -> bool {
        self.briefing.step == 0 || self.has_run || self.conversation_store.session().is_some()
    }

    /// True if a person has said something that the agent has yet to get.
    pub fn has_news(&self) -> bool {
        self.mailbox.last() > self.prompted.max(self.conversation_store.last_heard())
    }

    /// All that people have said to the lane, or the end of it.
    pub fn wishes(&self) -> String {
        let all = Vec::from_iter(self.conversation_store.all_that_was_said()).join("\n\n");
        all[all.ceil_char_boundary(all.len().saturating_sub(REPLY_BYTES))..].into()
    }

    /// Makes this the conversation of a reviewer, about this task and change.
    pub fn begin_review(&mut self, change: String) {
        self.occasion = Occasion::Review(change);
    }

    /// Runs the agent until it stops. If the conversation cannot be carried on, it starts afresh on
    /// the work so far.
    pub async fn turn(
        &mut self,
        processes: &mut Processes<'_>,
        mut feedback: Option<&Feedback>,
    ) -> Result<Ran> {
        loop {
            if self.usage_tracker.left() == Some(Usd::ZERO) && self.has_run {
                return Ok(Ran::Judged(verdict::at_the_cap()));
            }
            let was_resumed = self.conversation_store.session().is_some();
            let limit = self.usage_tracker.left();
            let (ran, class, words) = self.launch(processes, feedback).await?;
            self.has_run = true;
            let exit = match ran {
                Ran::Exited(exit @ (Exit::Code(_) | Exit::Signal(_))) => exit,
                Ran::Exited(exit) => {
                    return Ok(Ran::Judged(of_exit(
                        exit,
                        self.launcher.agent.name,
                        &processes.environment.dir,
                    )));
                }
                other => return Ok(other),
            };
            if self.was_interrupted || (class == Class::Success && self.has_news()) {
                processes.remark("the agent gets a person's message").await;
                // What it has reported so far, it has reported without that message.
                _ = std::fs::remove_file(self.result);
                feedback = feedback.filter(|_| self.conversation_store.session().is_none());
                continue;
            }
            // The agent runs again with the limit that it lacked, or without a limit that it turned
            // out not to need. If it has no money left, the next round ends the turn.
            let is_at_our_limit = class == Class::BudgetStop
                && limit.is_some_and(|limit| self.reading.cost.is_some_and(|cost| cost >= limit));
            if is_at_our_limit || (self.was_stopped && class == Class::Killed) {
                if self
                    .usage_tracker
                    .left()
                    .is_none_or(|left| left > Usd::ZERO)
                {
                    processes
                        .remark(
                            "who pays for its calls has changed, so the agent goes on under that",
                        )
                        .await;
                }
                continue;
            }
            // A conversation that has failed would fail again, and a conversation that has claimed
            // success would only claim it again.
            if matches!(
                class,
                Class::ResumeFailed | Class::TaskFailure | Class::FalseSuccess
            ) && self.usage_tracker.lacked().is_none()
            {
                self.conversation_store.forget();
            }
            if class == Class::ResumeFailed && was_resumed {
                processes
                    .remark("the conversation cannot be carried on, so the agent starts afresh")
                    .await;
                continue;
            }
            self.take_result_from_answer();
            let words = processes.environment.mask.text(&words);
            return Ok(Ran::Judged(verdict::judge(
                class,
                &words,
                exit,
                self.usage_tracker.totals(),
            )));
        }
    }

    async fn launch(
        &mut self,
        processes: &mut Processes<'_>,
        feedback: Option<&Feedback>,
    ) -> Result<(Ran, Class, String)> {
        // An attempt that only lands leaves these to the next, so they are not noted before now.
        self.conversation_store
            .add_reply(self.briefing.reply.as_ref());
        self.prompted = self.mailbox.last();
        self.conversation_store
            .add_messages(self.mailbox.messages().clone());

        let prompt = brief::prompt(
            &self.launcher,
            &self.conversation_store,
            &self.occasion,
            feedback,
            self.has_run,
        );
        std::fs::write(&self.files[0], prompt).context("cannot write the prompt")?;
        let limit = self.usage_tracker.left().map(|left| left.max(Usd(1)));
        let (argv, variables) = self
            .launcher
            .command(self.conversation_store.session(), limit, !self.has_run)
            .context("cannot prepare the agent")?;
        let calls_before = self.usage_tracker.totals().map_or(0, |totals| totals.calls);
        let refreshing = self.wait_for_login(processes).await;
        let context = processes.context;
        let permits = processes.permits;
        if let Err(why) = processes.unless_ended(permits.acquire()).await {
            return Ok((Ran::Never(ended_for(why)), Class::Killed, String::new()));
        }

        let on_response = {
            let spend_requests = context.spend_requests.clone();
            let fence = self.fence;
            move || {
                spend_requests.warm(fence);
                drop(refreshing);
            }
        };

        let mut monitor = AgentMonitor::new(
            &self.launcher,
            self.files.clone(),
            (&mut self.conversation_store, &self.usage_tracker),
            permits,
            Box::new(on_response),
            (self.mailbox, self.prompted),
        );
        processes.end_line().await;

        let lanes_sandbox = std::mem::replace(
            &mut processes.environment.sandbox,
            self.launcher.sandbox.clone(),
        );
        let ran = processes.run(&argv, &variables, Some(&mut monitor)).await;
        processes.environment.sandbox = lanes_sandbox;
        let ran = ran?;
        self.was_stopped = monitor.was_stopped;
        self.was_interrupted = monitor.was_interrupted;
        let stderr = read_end(&self.files[1]);
        let (reader, reading) = monitor.finish(&processes.environment.mask);
        processes.end_line().await;
        processes.write(stderr.as_bytes()).await;
        processes.flush().await;
        if reading.phase == AgentPhase::Done
            && matches!(ran, Ran::Exited(Exit::Signal(libc::SIGKILL)))
        {
            processes
                .remark("the agent stayed after its result, and was killed")
                .await;
        }

        let exit = match ran {
            Ran::Exited(Exit::Code(code)) => code,
            Ran::Exited(Exit::Signal(signal)) => 128 + signal,
            Ran::Exited(_) | Ran::CutShort(_) | Ran::Never(_) | Ran::Judged(_) => 137,
        };

        let (class, words) = reader.conclude(&reading, exit, &stderr, clock::wall());
        let was_killed = match &ran {
            Ran::Exited(Exit::Code(_) | Exit::Signal(_)) => class == Class::Killed,
            Ran::Exited(exit) => *exit == Exit::Unguarded,
            Ran::CutShort(report) => report.ending() != Ending::Stopped,
            Ran::Never(_) | Ran::Judged(_) => false,
        };

        self.usage_tracker.add(&reading, was_killed).await;
        self.reading = reading;

        // A reviewer is meant to be denied all but reading, so that does not undo its verdict.
        let has_a_verdict =
            matches!(self.occasion, Occasion::Review(_)) && self.reading.output.is_some();
        let class = if class == Class::FalseSuccess && has_a_verdict {
            Class::Success
        } else {
            class
        };

        let totals = self.usage_tracker.totals().unwrap_or_default();
        let by_the_relay = verdict::by_the_relay(class, &totals, calls_before)
            .filter(|_| self.launcher.agent.speaks_acp() || self.was_stopped && totals.is_asleep());
        let (class, words) = by_the_relay.unwrap_or((class, words));
        Ok((ran, class, words))
    }

    /// Waits for the turn to refresh a stale login. A token can be refreshed only once, so each
    /// lane starts only after the lane before it has had a response.
    async fn wait_for_login(&self, processes: &mut Processes<'_>) -> Option<OwnedMutexGuard<()>> {
        let is_stale = || {
            self.launcher.is_direct()
                && matches!(
                    self.launcher.agent.login(),
                    Some(Login::Subscription {
                        needs_refresh: true
                    })
                )
        };

        let permits = processes.permits;
        let lock = processes.context.login_refresh.clone();
        if !is_stale() {
            return None;
        }

        let _released = permits.release();
        let turn = processes
            .unless_ended(permits.queue(Queue::Login, lock.lock_owned()))
            .await
            .ok()?;
        is_stale().then_some(turn)
    }

    /// Writes the result file for an agent that cannot write files, and so ends its answer with its
    /// result.
    fn take_result_from_answer(&self) {
        let answer = if brief::can_write(self.launcher.task) {
            ""
        } else {
            &self.reading.answer
        };
        let after_marks = answer
            .rmatch_indices(brief::RESULT_MARK)
            .map(|(at, mark)| &answer[at + mark.len()..]);
        if let Some(rest) = after_marks
            .map(|rest| rest.trim_start_matches([' ', '\n', '`', '*']))
            .find(|rest| rest.starts_with('{'))
        {
            // A result that is not JSON is passed on as it is, so that it is refused with the usual
            // words.
            let result = serde_json::Deserializer::from_str(rest)
                .into_iter::<serde_json::Value>()
                .next()
                .and_then(Result::ok);
            let result = result.map_or_else(|| rest.into(), |result| result.to_string());
            _ = std::fs::File::create_new(self.result)
                .and_then(|mut file| file.write_all(result.as_bytes()));
        }
    }

    /// True if this conversation has had a statement answered, in this attempt or an earlier
    /// attempt.
    pub fn has_had_sql(&mut self, in_this_attempt: bool) -> bool {
        self.conversation_store.has_had_sql(in_this_attempt)
    }

    pub fn start_afresh_next_time(&mut self) {
        self.conversation_store.forget();
    }

    /// Returns an MCP server that the lane must have reached, and did not.
    pub fn unreached_server(&self) -> Option<&str> {
        let named = required_servers(self.launcher.lane);
        let connected = self.reading.servers.as_ref()?;
        self.launcher
            .server_names()
            .chain(named)
            .find(|name| !connected.contains(*name))
    }

    /// Returns the agent's answer as JSON, if the lane has a schema.
    pub fn output(&self) -> Result<Option<serde_json::Value>, String> {
        let schema = self.launcher.task.output_schema.as_ref();
        schema
            .map(|schema| schema::fit(schema, &self.reading))
            .transpose()
    }

    /// The agent's closing words in this attempt, and what the attempt has cost so far.
    pub fn account(&self) -> (&str, Usd) {
        let answer = self.reading.answer.split(brief::RESULT_MARK).next();
        (answer.unwrap_or_default(), self.usage_tracker.cost())
    }

    /// Adds what the agent used to the report, and remembers how the attempt ended.
    pub fn close(mut self, report: &mut Report) {
        self.usage_tracker.enter(report);
        report.heard = self.conversation_store.last_heard().max(self.prompted);
        self.conversation_store
            .end(format!("{}: {}", report.ending().word(), report.detail).trim_end_matches(": "));
    }
}

fn read_end(path: &Path) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut file) = std::fs::File::open(path) {
        _ = file.seek(SeekFrom::End(-(STDERR_BYTES as i64)));
        _ = file.take(STDERR_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
