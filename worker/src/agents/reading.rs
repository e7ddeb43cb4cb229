//! What an agent's stream comes to, in words that all agents share.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::money::Usd;
use laneway_model::text::clip;
use laneway_model::time::Wall;
use laneway_model::units::Percent;
use laneway_proto::Tokens;
use serde_json::Value;

use super::wording::Limit;

/// Reads one agent's stream. Unknown events and fields are passed over. A wording counts only in an
/// error field, never in what the agent says or sees.
pub trait Reader: Send {
    /// Reads one line of the agent's standard output.
    fn event(&mut self, event: &Value, reading: &mut Reading) -> Vec<AgentEvent>;
    /// True if the agent's transcript tells what its output does not.
    fn wants_transcript(&self) -> bool {
        false
    }
    /// Reads one line of the transcript.
    fn record(&mut self, _record: &Value, _reading: &mut Reading) {}
    /// Classifies the finished run, and gives words that say more. `exit` is the code as a shell
    /// would give it.
    fn conclude(&self, reading: &Reading, exit: i32, stderr: &str, now: Wall) -> (Class, String);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Success,
    /// The agent reports success, but it lacked a tool.
    FalseSuccess,
    TaskFailure,
    UsageLimit(Limit),
    Transient {
        rate_limited: bool,
    },
    OutOfCredits,
    BadCredential,
    BudgetStop,
    Killed,
    ResumeFailed,
    LaunchError,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AgentPhase {
    #[default]
    Starting,
    /// The agent waits on the model.
    Asking,
    UsingTools,
    /// The agent has given its result, and should exit.
    Done,
}

/// What is known so far about one run of the agent's program.
#[derive(Default)]
pub struct Reading {
    pub phase: AgentPhase,
    /// True while the agent has commands or sub-agents in the background, and so may go on after a
    /// result.
    pub has_background: bool,
    pub session: Option<String>,
    /// True once the model itself has answered.
    pub responded: bool,
    /// True once a tool has given its result, so that the run has more than one call.
    pub has_used_a_tool: bool,
    /// The tokens for each model, as far as can be told yet.
    pub usage: BTreeMap<String, Tokens>,
    /// The program's own totals, once it gives them.
    pub tokens: Option<Tokens>,
    pub cost: Option<Usd>,
    /// True if the agent says that a key or paid overage covers its calls, and not a subscription.
    pub is_billed: bool,
    pub windows: BTreeMap<String, laneway_proto::Reading>,
    /// The MCP servers that are connected, if the program says.
    pub servers: Option<BTreeSet<String>>,
    pub answer: String,
    /// The answer as data, if the program has parsed it.
    pub output: Option<Value>,
}

impl Reading {
    /// Takes only a plain id, since it becomes an argument and a part of a file's name.
    pub fn set_session(&mut self, id: &Value) {
        let is_plain =
            |id: &&str| laneway_model::ids::check_id(id).is_ok() && !id.starts_with(['-', '.']);
        self.session = id
            .as_str()
            .filter(is_plain)
            .map(String::from)
            .or(self.session.take());
    }

    pub fn add_usage(&mut self, model: &str, tokens: Tokens) {
        let total = self
            .usage
            .entry(if self.usage.len() < 64 {
                clip(model, 200).into()
            } else {
                String::new()
            })
            .or_default();
        *total = *total + tokens;
    }

    pub fn set_window(&mut self, name: &str, percent: Option<f64>, resets_at: &Value) {
        if let Some((used, at)) = percent
            .filter(|used| used.is_finite())
            .zip(epoch(resets_at))
        {
            let reading = laneway_proto::Reading {
                used: Percent::of(used.clamp(0.0, 200.0)).0,
                resets_at: at.0,
            };
            self.windows.insert(name.into(), reading);
        }
    }

    pub fn tokens_so_far(&self) -> Tokens {
        self.usage
            .values()
            .fold(Tokens::default(), |sum, tokens| sum + *tokens)
    }
}

/// Something that the agent said or did, which a person would want to read.
#[derive(Debug, PartialEq)]
pub enum AgentEvent {
    Said(String),
    Called { tool: String, with: String },
    Got { text: String, failed: bool },
    Note(String),
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Reads a time in seconds since 1970, up to the year 2200.
pub fn epoch(seconds: &Value) -> Option<Wall> {
    seconds
        .as_f64()
        .filter(|seconds| (1.0..7.3e9).contains(seconds))
        .map(|seconds| Wall((seconds * 1e6) as i64))
}

/// Returns the text of a tool's result, which is a string or a list of blocks.
pub fn content(value: &Value) -> String {
    let block = |block: &Value| {
        block["text"]
            .as_str()
            .map_or_else(|| format!("[{}]", text(&block["type"])), String::from)
    };
    value.as_str().map_or_else(
        || {
            items(value)
                .iter()
                .map(block)
                .collect::<Vec<_>>()
                .join("\n")
        },
        String::from,
    )
}
