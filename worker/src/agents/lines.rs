//! Cuts a stream into lines of JSON, in bounded memory, and reads what can be read of each.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// The middle of a longer string is left out, so that an event of any size still gives its other
/// fields.
const STRING_BYTES: usize = 512 * 1024;
const KEPT_END: usize = 4096;
/// The bytes of a line beyond this length are dropped.
const LINE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Lines {
    line: Vec<u8>,
    /// How much of the line has been searched for strings. The search starts only once the line is
    /// long.
    scanned: usize,
    /// The offset at which the open string starts.
    string: Option<usize>,
    escape: u8,
    borders: Vec<usize>,
}

impl Lines {
    pub fn push(&mut self, mut bytes: &[u8], mut each: impl FnMut(&[u8])) {
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            if self.line.is_empty() && end <= STRING_BYTES {
                each(&bytes[..end]);
            } else {
                self.extend(&bytes[..end]);
                self.finish(&mut each);
            }
            bytes = &bytes[end + 1..];
        }
        self.extend(bytes);
    }

    /// Passes on a last line that has no newline.
    pub fn finish(&mut self, mut each: impl FnMut(&[u8])) {
        let Self { line, .. } = std::mem::take(self);
        if !line.is_empty() {
            each(&line);
        }
    }

    fn extend(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(KEPT_END) {
            if self.line.len() < LINE_BYTES {
                self.line.extend_from_slice(piece);
            }
            if self.line.len() > STRING_BYTES {
                self.scan();
                self.shorten();
            }
        }
    }

    fn scan(&mut self) {
        while self.scanned < self.line.len() {
            let rest = &self.line[self.scanned..];
            self.scanned += match (self.escape, rest[0]) {
                (0, b'"') => {
                    self.string = self.string.xor(Some(self.scanned));
                    self.borders.clear();
                    1
                }
                (0, b'\\') => {
                    self.escape = 5;
                    1
                }
                (0, _) => memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len()),
                (escape, byte) => {
                    self.escape = if escape == 5 && byte != b'u' {
                        0
                    } else {
                        escape - 1
                    };
                    1
                }
            };
            let is_due = self
                .borders
                .last()
                .is_none_or(|last| self.scanned - last >= KEPT_END);
            if is_due
                && self.escape == 0
                && self
                    .string
                    .is_some_and(|start| self.scanned - start > STRING_BYTES)
            {
                self.borders.push(self.scanned);
            }
        }
    }

    fn shorten(&mut self) {
        if let [first, .., from, _] = self.borders[..] {
            self.line.drain(first..from);
            self.scanned -= from - first;
            self.borders = vec![first, self.borders[self.borders.len() - 1] - (from - first)];
        }
    }
}

/// Reads a line as an object, even if it has bytes that are not UTF-8 or half a surrogate pair, or
/// follows a line that was cut off.
pub fn parse(line: &[u8]) -> Option<Value> {
    static SURROGATE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\\\\)|\\u[dD][89a-fA-F][0-9a-fA-F]{2}").expect("it is valid")
    });
    if !line.trim_ascii_end().ends_with(b"}") {
        return None;
    }
    let mended = || {
        let text = String::from_utf8_lossy(line);
        let text = SURROGATE.replace_all(&text, "$1");
        text.match_indices("{\"")
            .take(256)
            .find_map(|(at, _)| serde_json::from_str(&text[at..]).ok())
    };
    serde_json::from_slice(line)
        .ok()
        .or_else(mended)
        .filter(Value::is_object)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    fn read(stream: &[u8], chunk: usize) -> Vec<Value> {
        let mut lines = Lines::default();
        let mut events = Vec::new();
        for piece in stream.chunks(chunk) {
            lines.push(piece, |line| events.extend(parse(line)));
            assert!(lines.line.len() < 2 * STRING_BYTES);
        }
        lines.finish(|line| events.extend(parse(line)));
        events
    }

    #[test]
    fn damaged_lines_give_what_can_be_read() {
        let stream = b"{\"a\":\"\xff\"}\r\n{\"cut\":{\"b\":\"of{\"c\":1}\nplain\n[1]\n{\"d\":\"x\\ud83d\\\\ud83d\"}";
        assert_eq!(
            read(stream, 3),
            [
                json!({ "a": "\u{fffd}" }),
                json!({ "c": 1 }),
                json!({ "d": "x\\ud83d" })
            ]
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 12, ..Config::default() })]

        #[test]
        fn a_huge_string_keeps_its_ends_and_the_fields_around_it(
            unit in vec(select(&["a", "\"", "\\", "\u{1}", "é", "\n"][..]), 1..5),
            chunk in 1..100_000usize,
        ) {
            let text = format!("start{}end", unit.concat().repeat(3 * STRING_BYTES / unit.len()));
            let events = read(format!("{}\n{{}}", json!({ "before": 1, "text": text, "after": 2 })).as_bytes(), chunk);
            let kept = events[0]["text"].as_str().unwrap();
            prop_assert!(kept.starts_with("start") && kept.ends_with("end"));
            prop_assert_eq!((&events[0]["before"], &events[0]["after"], events.len()), (&json!(1), &json!(2), 2));
        }
    }
}
