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
    /// True once the output is counted. `is_over` says that nothing more will be.
    is_whole: bool,
    is_over: bool,
    has_output: bool,
    /// True if the vendor has said that the call failed, before any output.
    was_turned_down: bool,
}

pub struct Usage {
    pub tokens: Tokens,
    /// The cache writes that cost more because they last longer.
    pub written_for_long: u64,
    /// The usage as the vendor gave it, with the reply's `service_tier`.
    pub given: Value,
    pub searches: u64,
    /// If this is false, only the input is known.
    pub is_whole: bool,
}

impl Meter {
    pub fn new(dialect: Dialect, is_stream: bool) -> Self {
        Self {
            dialect,
            is_stream,
            lines: Lines::default(),
            seen: Seen::default(),
        }
    }

    /// Reads a piece of the reply. Returns true once the reply has said all that bears on its cost.
    pub fn push(&mut self, bytes: &[u8]) -> bool {
        if self.is_stream {
            self.lines.push(bytes, |line| self.seen.line(line));
        } else {
            // A whole body is one value, however it is laid out.
            bytes
                .split(|byte| *byte == b'\n')
                .for_each(|piece| self.lines.push(piece, |_| {}));
        }
        self.seen.is_over
    }

    pub fn has_output(&self) -> bool {
        self.seen.has_output
    }

    pub fn finish(&mut self) -> Option<Usage> {
        self.lines.finish(|line| {
            if self.is_stream {
                self.seen.line(line)
            } else {
                self.seen.is_whole = parse(line).is_some_and(|body| self.seen.add_reply(&body));
            }
        });
        if self.seen.was_turned_down {
            self.seen.usage.entry("input_tokens").or_insert(0.into());
        }

        let usage = Value::Object(
            Some(std::mem::take(&mut self.seen.usage))
                .filter(|usage| usage.contains_key("input_tokens"))?,
        );
        let count = |path| usage.pointer(path).and_then(Value::as_u64).unwrap_or(0);

        // The totals leave out a compaction.
        let iterations = usage["iterations"].as_array().into_iter().flatten();
        let compactions = iterations
            .filter(|it| it["type"] == "compaction")
            .map(|it| self.dialect.tokens(it));
        let for_half_a_day = usage["input_tokens_details"]
            .as_object()
            .into_iter()
            .flat_map(Map::values);
        let for_half_a_day = for_half_a_day
            .chain([&usage["input_tokens_details"]])
            .find_map(|it| it["ttl_12h_tokens"].as_u64());
        Some(Usage {
            tokens: compactions.fold(self.dialect.tokens(&usage), |sum, tokens| sum + tokens),
            written_for_long: for_half_a_day
                .unwrap_or_else(|| count("/cache_creation/ephemeral_1h_input_tokens")),
            searches: count("/server_tool_use/web_search_requests"),
            is_whole: self.seen.is_whole || self.seen.was_turned_down,
            given: usage,
        })
    }
}

impl Seen {
    fn line(&mut self, line: &[u8]) {
        let has_a_word = |data| {
            [&b"\"usage\""[..], b"message_stop"]
                .iter()
                .any(|word| memchr::memmem::find(data, word).is_some())
        };
        let Some(event) = line
            .strip_prefix(b"data:")
            .filter(|data| !self.has_output || has_a_word(data))
            .and_then(parse)
        else {
            return;
        };

        let kind = event["type"].as_str().unwrap_or("");
        self.has_output |= ["content_block", "response.output", "response.reasoning"]
            .iter()
            .any(|start| kind.starts_with(start));
        self.was_turned_down = !self.has_output
            && (self.was_turned_down || ["error", "response.failed"].contains(&kind));

        match kind {
            "message_start" => _ = self.add(&event["message"]["usage"]),
            "message_delta" => {
                self.is_whole =
                    self.add(&event["usage"]) && !event["delta"]["stop_reason"].is_null()
            }
            "message_stop" => self.is_over = true,
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.is_whole = self.add_reply(&event["response"]);
                self.is_over = true;
            }
            _ => {}
        }
    }

    fn add_reply(&mut self, reply: &Value) -> bool {
        self.usage.extend(
            reply
                .get("service_tier")
                .map(|tier| ("service_tier".into(), tier.clone())),
        );
        self.add(&reply["usage"])
    }

    /// Takes these counts in place of earlier counts. Returns true if the output is among them.
    fn add(&mut self, usage: &Value) -> bool {
        let counts = usage
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, count)| !count.is_null());
        self.usage
            .extend(counts.map(|(name, count)| (name.clone(), count.clone())));
        usage["output_tokens"].is_u64()
    }
}
