//! Follows one run of an agent's program as it prints.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use laneway_model::limits::DOING_BYTES;
use laneway_model::text::clip;

use super::conversation_store::ConversationStore;
use super::launch::Launcher;
use super::login::LinkedLogin;
use super::usage_tracker::UsageTracker;
use crate::agents::{AgentEvent, AgentPhase, Lines, Reader, Reading, parse};
use crate::attempt::Mailbox;
use crate::mask::Mask;
use crate::permits::Permits;

/// How often the transcript is copied.
const POLL_EVERY: Duration = Duration::from_millis(500);
/// How long a message waits for the model to finish an answer, which would be paid for in vain.
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

pub struct AgentMonitor<'a> {
    /// The files for the agent's standard input and its standard error.
    pub files: [PathBuf; 2],
    pub reading: Reading,
    /// The stopwatch's reading when the agent gave its result, or when it later ended its last task
    /// in the background.
    pub done_since: Option<Duration>,
    pub next_poll: Instant,
    pub was_stopped: bool,
    pub was_interrupted: bool,
    mailbox: &'a Mailbox,
    /// The id of the last message in the prompt, and since when a later one has waited.
    prompted: u64,
    told_at: Option<Instant>,
    takes_a_limit: bool,
    speaks_acp: bool,
    reader: Box<dyn Reader>,
    /// The buffers for the agent's output and for its transcript.
    lines: [Lines; 2],
    login: Option<&'a LinkedLogin>,
    conversation_store: &'a mut ConversationStore,
    usage_tracker: &'a UsageTracker<'a>,
    permits: &'a Permits,
    on_response: Option<Box<dyn FnOnce() + Send>>,
    responses_before: u32,
    tool: String,
}

impl<'a> AgentMonitor<'a> {
    pub fn new(
        launcher: &'a Launcher<'a>,
        files: [PathBuf; 2],
        (conversation_store, usage_tracker): (&'a mut ConversationStore, &'a UsageTracker<'a>),
        permits: &'a Permits,
        on_response: Box<dyn FnOnce() + Send>,
        (mailbox, prompted): (&'a Mailbox, u64),
    ) -> Self {
        permits.show(|activity| activity.doing = format!("starts {}", launcher.task.name));
        Self {
            files,
            reading: Reading::default(),
            done_since: None,
            was_stopped: false,
            was_interrupted: false,
            mailbox,
            prompted,
            told_at: None,
            speaks_acp: launcher.agent.speaks_acp(),
            takes_a_limit: launcher.agent.takes_a_limit,
            next_poll: Instant::now() + POLL_EVERY,
            reader: (launcher.agent.reader)(),
            login: launcher.login.as_ref(),
            lines: Default::default(),
            conversation_store,
            usage_tracker,
            permits,
            on_response: Some(on_response),
            responses_before: usage_tracker.responses(),
            tool: String::new(),
        }
    }

    pub fn read_output(&mut self, bytes: &[u8], elapsed: Duration, mask: &Mask) {
        let mut lines = std::mem::take(&mut self.lines[0]);
        let had_background = self.reading.has_background;
        lines.push(bytes, |line| self.line(line, mask));
        self.lines[0] = lines;
        if self.reading.phase != AgentPhase::Done {
            self.done_since = None;
        } else if self.done_since.is_none() || had_background != self.reading.has_background {
            self.done_since = Some(elapsed);
        }
        self.show();
    }

    fn line(&mut self, line: &[u8], mask: &Mask) {
        for agent_event in parse(line)
            .map(|event| self.reader.event(&event, &mut self.reading))
            .unwrap_or_default()
        {
            self.reading.has_used_a_tool |= matches!(agent_event, AgentEvent::Got { .. });
            if let AgentEvent::Called { tool, with } = agent_event {
                let words = mask.text(&format!("{tool} {with}"));
                self.tool = clip(&words, DOING_BYTES)
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" ");
            }
        }
        self.note_response();
    }

    fn note_response(&mut self) {
        if self.reading.responded
            && let Some(on_response) = self.on_response.take()
        {
            on_response();
            if let Some(session) = &self.reading.session {
                self.conversation_store.keep(session);
            }
        }
    }

    pub fn poll(&mut self, mask: &Mask) {
        self.next_poll = Instant::now() + POLL_EVERY;
        if let Some(Err(error)) = self.login.map(LinkedLogin::take_back) {
            tracing::warn!("cannot save the agent's refreshed login: {error}");
        }

        // The agent prints nothing until a whole block has come, but the relay sees the block
        // begin.
        self.reading.responded |= self.usage_tracker.responses() > self.responses_before
            && self.reading.session.is_some();
        self.note_response();
        let Some(session) = self.reading.session.clone() else {
            return;
        };
        let wanted = self.reader.wants_transcript();
        let mut record = |line: &[u8]| {
            if let Some(record) = parse(line) {
                self.reader.record(&record, &mut self.reading);
            }
        };

        let copied = self.conversation_store.catch_up(&session, mask, |bytes| {
            self.lines[1].push(if wanted { bytes } else { &[] }, &mut record)
        });
        if let Err(error) = copied {
            tracing::warn!("cannot copy the transcript: {error}");
            self.next_poll += 120 * POLL_EVERY;
        }
        self.show();
    }

    fn show(&self) {
        let (tokens, estimate) = self.usage_tracker.so_far(&self.reading);
        self.permits.show(|activity| {
            activity.tokens = Some(tokens);
            activity.estimate = estimate.0;
            match self.reading.phase {
                AgentPhase::Starting => {}
                AgentPhase::Asking => activity.doing = "thinks".into(),
                AgentPhase::UsingTools => activity.doing = format!("uses {}", self.tool),
                AgentPhase::Done if self.reading.has_background => {
                    activity.doing = "has tasks in the background".into()
                }
                AgentPhase::Done => activity.doing = "has answered".into(),
            }
        });
    }

    /// True if the agent must be interrupted for the sake of a cap, or since its calls fail. It is true only once.
    pub fn must_stop(&mut self) -> bool {
        let is_halted =
            self.reading.phase != AgentPhase::Done && self.usage_tracker.is_halted(self.speaks_acp);
        let must = !self.was_stopped
            && (is_halted
                || self
                    .usage_tracker
                    .must_stop(&self.reading, self.takes_a_limit));
        self.was_stopped |= must;
        must
    }

    /// True if the agent must be interrupted, so that it gets a message. Before its first response it has no
    /// conversation to go on with.
    pub fn must_hear(&mut self) -> bool {
        if self.mailbox.last() <= self.prompted || self.on_response.is_some() {
            return false;
        }
        let waited = self.told_at.get_or_insert_with(Instant::now).elapsed();
        self.was_interrupted = match self.reading.phase {
            AgentPhase::UsingTools => true,
            AgentPhase::Starting | AgentPhase::Asking => waited >= ANSWER_PATIENCE,
            AgentPhase::Done => self.reading.has_background,
        };
        self.was_interrupted
    }

    pub fn finish(mut self, mask: &Mask) -> (Box<dyn Reader>, Reading) {
        std::mem::take(&mut self.lines[0]).finish(|line| self.line(line, mask));
        self.poll(mask);
        (self.reader, self.reading)
    }
}
