//! Reads the usage from a model's reply as it passes, streamed or not.

use laneway_proto::Tokens;
use serde_json::{Map, Value};

use super::protocol::Protocol;
use crate::agents::{Lines, parse};

pub struct Meter {
    protocol: &'static dyn Protocol,
    is_stream: bool,
    lines: Lines,
    seen: Seen,
    broke_off: bool,
}

#[derive(Default)]
pub struct Seen {
    usage: Map<String, Value>,
    pub tier: Value,
    /// True once the model has stopped; once the output is counted; and once nothing more will be.
    pub has_finished: bool,
    pub is_whole: bool,
    pub is_over: bool,
    pub has_output: bool,
    /// True if the vendor has said that the call failed.
    pub has_failed: bool,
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
    pub fn new(protocol: &'static dyn Protocol, is_stream: bool) -> Self {
        Self {
            protocol,
            is_stream,
            lines: Lines::default(),
            seen: Seen::default(),
            broke_off: false,
        }
    }

    /// Reads a piece of the reply. Returns true once the reply has said all that bears on its cost.
    pub fn push(&mut self, bytes: &[u8]) -> bool {
        if self.is_stream {
            self.lines
                .push(bytes, |line| self.seen.line(self.protocol, line));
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

    pub fn has_failed(&self) -> bool {
        self.seen.has_failed || self.broke_off
    }

    /// The vendor has ended the reply, or the connection is lost.
    pub fn end(&mut self, is_lost: bool) {
        let is_unfinished = !self.seen.has_finished && !self.seen.is_whole;
        self.broke_off = is_unfinished && (is_lost || self.is_stream);
    }

    pub fn finish(&mut self) -> Option<Usage> {
        self.lines.finish(|line| {
            if self.is_stream {
                self.seen.line(self.protocol, line)
            } else {
                parse(line)
                    .into_iter()
                    .for_each(|body| self.protocol.read_reply(&body, &mut self.seen));
            }
        });
        let was_turned_down = self.seen.has_failed && !self.seen.has_output;
        let mut usage = Value::Object(std::mem::take(&mut self.seen.usage));
        if self.protocol.tokens(&usage).all_input() == 0 && !was_turned_down && !self.seen.is_whole
        {
            return None;
        }
        usage["service_tier"] = self.seen.tier.take();

        let count = |path| usage.pointer(path).and_then(Value::as_u64).unwrap_or(0);

        // The totals leave out a compaction.
        let iterations = usage["iterations"].as_array().into_iter().flatten();
        let compactions = iterations
            .filter(|it| it["type"] == "compaction")
            .map(|it| self.protocol.tokens(it));
        let for_half_a_day = usage["input_tokens_details"]
            .as_object()
            .into_iter()
            .flat_map(Map::values);
        let for_half_a_day = for_half_a_day
            .chain([&usage["input_tokens_details"]])
            .find_map(|it| it["ttl_12h_tokens"].as_u64());
        Some(Usage {
            tokens: compactions.fold(self.protocol.tokens(&usage), |sum, tokens| sum + tokens),
            written_for_long: for_half_a_day
                .unwrap_or_else(|| count("/cache_creation/ephemeral_1h_input_tokens")),
            searches: count("/server_tool_use/web_search_requests"),
            is_whole: self.seen.is_whole || was_turned_down,
            given: usage,
        })
    }
}

impl Seen {
    fn line(&mut self, protocol: &dyn Protocol, line: &[u8]) {
        let Some(data) = line.strip_prefix(b"data:") else {
            return;
        };
        let has = |word: &&str| memchr::memmem::find(data, word.as_bytes()).is_some();

        self.is_over |= data.trim_ascii() == b"[DONE]";
        if let Some(event) = (!self.has_output || protocol.words_of_cost().iter().any(has))
            .then(|| parse(data))
            .flatten()
        {
            protocol.read_event(&event, self);
        }
    }

    /// Takes these counts in place of earlier counts.
    pub fn add(&mut self, usage: &Value) {
        let counts = usage
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, count)| !count.is_null());
        self.usage
            .extend(counts.map(|(name, count)| (name.clone(), count.clone())));
    }
}

#[cfg(test)]
mod tests {
    use laneway_proto::Protocol::{Chat, Gemini};
    use proptest::prelude::*;

    use super::*;
    use crate::gateway::protocol;

    const CHAT: &str = r#"data: {"choices":[{"delta":{"content":"a"}}],"usage":{"prompt_tokens":50,"completion_tokens":1}}

data: {"choices":[{"delta":{},"finish_reason":"stop"}]}

data: {"choices":[],"usage":{"prompt_tokens":50,"completion_tokens":7}}
"#;
    const GEMINI: &str = r#"data: {"candidates":[{}],"usageMetadata":{"promptTokenCount":50,"candidatesTokenCount":1}}

data: {"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":50,"candidatesTokenCount":4,"thoughtsTokenCount":3}}
"#;

    /// The output of a reply whose usage is whole. Any other is booked at its worst case.
    fn whole_output(protocol: laneway_proto::Protocol, stream: &str, piece: usize) -> Option<u64> {
        let mut meter = Meter::new(protocol::of(protocol), true);
        stream
            .as_bytes()
            .chunks(piece)
            .for_each(|bytes| _ = meter.push(bytes));
        meter.end(false);
        meter
            .finish()
            .filter(|usage| usage.is_whole)
            .map(|usage| usage.tokens.output)
    }

    #[test]
    fn a_stream_that_breaks_off_anywhere_is_never_taken_for_whole() {
        for (protocol, stream) in [(Chat, CHAT), (Gemini, GEMINI)] {
            for end in 0..stream.trim_end().len() {
                assert_eq!(
                    whole_output(protocol, &stream[..end], 64),
                    None,
                    "{}",
                    &stream[..end]
                );
            }
        }
    }

    proptest! {
        #[test]
        fn a_whole_stream_has_its_last_count_however_it_is_cut(piece in 1..200_usize, end in "\r?\n") {
            for (protocol, stream) in [(Chat, CHAT), (Gemini, GEMINI)] {
                prop_assert_eq!(whole_output(protocol, &stream.replace('\n', &end), piece), Some(7));
            }
        }
    }
}
