//! The events that the client prints, and what they come to.

use std::collections::BTreeSet;

use laneway_model::time::Wall;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agents::{AgentEvent, AgentPhase, Class, Reader, Reading};

/// Logs and checkpoints hold these as JSON, so kinds and fields are only ever added.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Session {
        id: String,
        agent: String,
    },
    /// Only the transcript has this.
    Prompt {
        text: String,
    },
    /// A sign of life while the model writes.
    Thinking,
    /// A long message comes in several of these.
    Text {
        text: String,
    },
    Tool {
        id: String,
        name: String,
        input: String,
    },
    ToolResult {
        id: String,
        text: String,
        failed: bool,
    },
    Note {
        text: String,
    },
    /// With the protocol's stop reason.
    End {
        reason: String,
    },
    /// `has_begun` is true if the agent had taken the prompt.
    Error {
        message: String,
        has_begun: bool,
    },
}

/// Of a longer answer only the end is kept, since its result or its JSON stands there.
const ANSWER_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Stream {
    open_tools: BTreeSet<String>,
    ending: Option<(Class, String)>,
}

impl Reader for Stream {
    fn event(&mut self, event: &Value, reading: &mut Reading) -> Vec<AgentEvent> {
        let told = match Event::deserialize(event) {
            Ok(Event::Session { id, agent }) => {
                reading.set_session(&id.into());
                AgentEvent::Note(agent)
            }
            Ok(Event::Text { text }) => {
                let answer = &mut reading.answer;
                let excess = (answer.len() + text.len()).saturating_sub(ANSWER_BYTES);
                answer.drain(..answer.ceil_char_boundary(excess));
                *answer += &text;
                AgentEvent::Said(text)
            }
            Ok(Event::Tool { id, name, input }) => {
                reading.answer.clear();
                self.open_tools
                    .extend((self.open_tools.len() < 1000).then_some(id));
                AgentEvent::Called {
                    tool: name,
                    with: input,
                }
            }
            Ok(Event::ToolResult { id, text, failed }) => {
                self.open_tools.remove(&id);
                AgentEvent::Got { text, failed }
            }
            Ok(Event::Note { text }) => AgentEvent::Note(text),
            Ok(Event::End { reason }) => {
                let class = if reason == "end_turn" {
                    Class::Success
                } else {
                    Class::TaskFailure
                };
                self.ending = Some((class, format!("the agent stopped for `{reason}`")));
                AgentEvent::Note(format!("ended: {reason}"))
            }
            Ok(Event::Error { message, has_begun }) => {
                let class = if has_begun {
                    Class::TaskFailure
                } else {
                    Class::LaunchError
                };
                self.ending = Some((class, message.clone()));
                AgentEvent::Note(format!("ended: {message}"))
            }
            Ok(Event::Prompt { .. } | Event::Thinking) | Err(_) => return Vec::new(),
        };

        reading.phase = match (&self.ending, self.open_tools.is_empty()) {
            (Some(_), _) => AgentPhase::Done,
            (None, true) => AgentPhase::Asking,
            (None, false) => AgentPhase::UsingTools,
        };
        vec![told]
    }

    fn conclude(&self, _: &Reading, exit: i32, stderr: &str, _: Wall) -> (Class, String) {
        match self.ending.clone() {
            Some((Class::Success, _)) => (Class::Success, String::new()),
            Some((Class::LaunchError, words)) => {
                let last = stderr.lines().rfind(|line| !line.trim().is_empty());
                (
                    Class::LaunchError,
                    last.map_or(words.clone(), |last| format!("{words}: {last}")),
                )
            }
            Some(ending) => ending,
            None if exit > 128 => (Class::Killed, String::new()),
            None => (Class::LaunchError, stderr.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_answer_keeps_its_end() {
        let (mut stream, mut reading) = (Stream::default(), Reading::default());
        let pieces = std::iter::repeat_n("€".repeat(20_000), 40);
        for text in pieces.chain(["the result".into()]) {
            stream.event(&json!({ "type": "text", "text": text }), &mut reading);
        }

        assert!(reading.answer.ends_with("€the result"));
        assert!(reading.answer.len() <= ANSWER_BYTES);
    }
}
