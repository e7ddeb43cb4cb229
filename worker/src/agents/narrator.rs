//! Turns an agent lane's log into an account of what the agent said and did. Lines that are not
//! events stay as they are.

use laneway_model::text::{clip, count};

use super::{AgentEvent, Lines, Reader, Reading, parse};

/// How many lines of a tool's result are shown.
const LINES_SHOWN: usize = 10;
const WIDTH: usize = 2000;

pub struct Narrator {
    lines: Lines,
    reader: Box<dyn Reader>,
}

impl Narrator {
    /// Returns `None` for no name, as the attempt of a command has.
    pub fn of(agent: &str) -> Option<Self> {
        (!agent.is_empty()).then(|| Self {
            lines: Lines::default(),
            reader: (super::find_any(agent).reader)(),
        })
    }

    pub fn push(&mut self, bytes: &[u8]) -> String {
        let mut account = String::new();
        self.lines
            .push(bytes, |line| narrate(&mut *self.reader, line, &mut account));
        account
    }

    pub fn finish(&mut self) -> String {
        let mut account = String::new();
        self.lines
            .finish(|line| narrate(&mut *self.reader, line, &mut account));
        account
    }
}

fn narrate(reader: &mut dyn Reader, line: &[u8], account: &mut String) {
    let Some(event) = parse(line).filter(|event| event["type"].is_string()) else {
        return account.extend([&clip(&String::from_utf8_lossy(line), WIDTH), "\n"]);
    };
    for agent_event in reader.event(&event, &mut Reading::default()) {
        match agent_event {
            AgentEvent::Said(text) => account.extend([text.trim_end(), "\n"]),
            AgentEvent::Called { tool, with } => {
                *account += &format!(
                    "> {tool} {}\n",
                    clip(&with, WIDTH).trim_end().replace('\n', "\n  ")
                )
            }
            AgentEvent::Note(text) => *account += &format!("[{}]\n", clip(text.trim_end(), WIDTH)),
            AgentEvent::Got { text, failed } => {
                let mark = if failed { "  ! " } else { "  | " };
                text.lines()
                    .take(LINES_SHOWN)
                    .for_each(|line| account.extend([mark, &clip(line, WIDTH), "\n"]));
                if let more @ 1.. = text.lines().count().saturating_sub(LINES_SHOWN) {
                    *account += &format!("{mark}… {}\n", count(more, "more line"));
                }
            }
        }
    }
}
