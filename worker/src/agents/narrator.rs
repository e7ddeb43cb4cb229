//! An agent lane's log, as an account of what the agent said and did. Lines that are no events stay as they are.

use laneway_model::text::{clip, count};

use super::{Deed, Lines, Reader, Reading, parse};

/// Of what a tool returns.
const LINES_SHOWN: usize = 10;
const WIDTH: usize = 2000;

pub struct Narrator {
    lines: Lines,
    reader: Box<dyn Reader>,
}

impl Narrator {
    /// `None` for an agent that this release does not know.
    pub fn of(agent: &str) -> Option<Self> {
        Some(Self { lines: Lines::default(), reader: (super::find(agent)?.reader)() })
    }

    pub fn push(&mut self, bytes: &[u8]) -> String {
        let mut told = String::new();
        self.lines.push(bytes, |line| tell(&mut *self.reader, line, &mut told));
        told
    }

    pub fn finish(&mut self) -> String {
        let mut told = String::new();
        self.lines.finish(|line| tell(&mut *self.reader, line, &mut told));
        told
    }
}

fn tell(reader: &mut dyn Reader, line: &[u8], told: &mut String) {
    let Some(event) = parse(line).filter(|event| event["type"].is_string()) else {
        return told.extend([&clip(&String::from_utf8_lossy(line), WIDTH), "\n"]);
    };
    for deed in reader.event(&event, &mut Reading::default()) {
        match deed {
            Deed::Said(text) => told.extend([text.trim_end(), "\n"]),
            Deed::Called { tool, with } => {
                *told += &format!("> {tool} {}\n", clip(&with, WIDTH).trim_end().replace('\n', "\n  "))
            }
            Deed::Note(text) => *told += &format!("[{}]\n", clip(text.trim_end(), WIDTH)),
            Deed::Got { text, failed } => {
                let mark = if failed { "  ! " } else { "  | " };
                text.lines().take(LINES_SHOWN).for_each(|line| told.extend([mark, &clip(line, WIDTH), "\n"]));
                if let more @ 1.. = text.lines().count().saturating_sub(LINES_SHOWN) {
                    *told += &format!("{mark}… {}\n", count(more, "more line"));
                }
            }
        }
    }
}
