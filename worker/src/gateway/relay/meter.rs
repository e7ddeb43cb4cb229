//! Reads the usage from a model's reply as it passes, streamed or not.

use laneway_proto::Tokens;
use serde_json::{Map, Value};

use super::Dialect;
use crate::agents::{Lines, parse};

pub struct Meter {
    dialect: Dialect,
    is_stream: bool,
    lines: Lines,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    usage: Map<String, Value>,
    /// The output is counted; and nothing more will be.
    is_whole: bool,
    is_over: bool,
    has_output: bool,
    /// The vendor has said that the call failed, before any output.
    was_turned_down: bool,
}

pub struct Usage {
    pub tokens: Tokens,
    pub written_for_an_hour: u64,
    pub searches: u64,
    /// If not, only the input is known.
    pub is_whole: bool,
}

impl Meter {
    pub fn new(dialect: Dialect, is_stream: bool) -> Self {
        Self { dialect, is_stream, lines: Lines::default(), seen: Seen::default() }
    }

    /// True once the reply has said all that bears on its cost.
    pub fn push(&mut self, bytes: &[u8]) -> bool {
        if self.is_stream {
            self.lines.push(bytes, |line| self.seen.line(line));
        } else {
            // A whole body is one value, however it is laid out.
            bytes.split(|byte| *byte == b'\n').for_each(|piece| self.lines.push(piece, |_| {}));
        }
        self.seen.is_over
    }

    pub fn has_output(&self) -> bool {
        self.seen.has_output
    }

    pub fn finish(&mut self) -> Option<Usage> {
        self.lines.finish(|line| match self.is_stream {
            true => self.seen.line(line),
            false => self.seen.is_whole = parse(line).is_some_and(|body| self.seen.add(&body["usage"])),
        });
        if self.seen.was_turned_down {
            self.seen.usage.entry("input_tokens").or_insert(0.into());
        }
        let usage = Value::Object(
            Some(std::mem::take(&mut self.seen.usage)).filter(|usage| usage.contains_key("input_tokens"))?,
        );
        let count = |path| usage.pointer(path).and_then(Value::as_u64).unwrap_or(0);
        Some(Usage {
            tokens: self.dialect.tokens(&usage),
            written_for_an_hour: count("/cache_creation/ephemeral_1h_input_tokens"),
            searches: count("/server_tool_use/web_search_requests"),
            is_whole: self.seen.is_whole || self.seen.was_turned_down,
        })
    }
}

impl Seen {
    fn line(&mut self, line: &[u8]) {
        let has_a_word =
            |data| [&b"\"usage\""[..], b"message_stop"].iter().any(|word| memchr::memmem::find(data, word).is_some());
        let Some(event) =
            line.strip_prefix(b"data:").filter(|data| !self.has_output || has_a_word(data)).and_then(parse)
        else {
            return;
        };
        let kind = event["type"].as_str().unwrap_or("");
        self.has_output |=
            ["content_block", "response.output", "response.reasoning"].iter().any(|start| kind.starts_with(start));
        self.was_turned_down =
            !self.has_output && (self.was_turned_down || ["error", "response.failed"].contains(&kind));
        match kind {
            "message_start" => _ = self.add(&event["message"]["usage"]),
            "message_delta" => self.is_whole = self.add(&event["usage"]) && !event["delta"]["stop_reason"].is_null(),
            "message_stop" => self.is_over = true,
            "response.completed" | "response.incomplete" | "response.failed" => {
                (self.is_whole, self.is_over) = (self.add(&event["response"]["usage"]), true);
            }
            _ => {}
        }
    }

    /// Later counts replace earlier ones. True if it has one for the output.
    fn add(&mut self, usage: &Value) -> bool {
        let counts = usage.as_object().into_iter().flatten().filter(|(_, count)| !count.is_null());
        self.usage.extend(counts.map(|(name, count)| (name.clone(), count.clone())));
        usage["output_tokens"].is_u64()
    }
}
