//! Replaces secrets in a lane's output, wherever its lines and chunks happen to end.

use std::borrow::Cow;
use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;
use anyhow::Result;
use serde_json::Value;

const STARS: &[u8] = b"***";
/// A shorter line of a secret, such as a brace, would be masked all over the log.
const SHORTEST_LINE: usize = 4;

#[derive(Clone)]
pub struct Mask {
    patterns: Vec<Vec<u8>>,
    finder: Option<AhoCorasick>,
    /// The output that may be the start of a secret. Its first `covered` bytes belong to a secret
    /// that is masked already.
    held: Vec<u8>,
    covered: usize,
}

impl Mask {
    /// Masks each secret whole and in the form that JSON gives it. Each of its lines is masked too,
    /// since programs indent them or change their ends.
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut patterns = BTreeSet::new();
        for secret in secrets
            .into_iter()
            .map(str::trim)
            .filter(|secret| !secret.is_empty())
        {
            let quoted = serde_json::to_string(secret)?;
            let lines = secret
                .lines()
                .map(str::trim)
                .filter(|line| line.len() >= SHORTEST_LINE);
            patterns.extend(
                lines
                    .chain([secret, &quoted[1..quoted.len() - 1]])
                    .map(|text| text.as_bytes().to_vec()),
            );
        }
        let finder = (!patterns.is_empty())
            .then(|| AhoCorasick::new(&patterns))
            .transpose()?;
        Ok(Self {
            patterns: patterns.into_iter().collect(),
            finder,
            held: Vec::new(),
            covered: 0,
        })
    }

    /// Takes more output, and returns what can be written so far.
    pub fn push<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.finder.is_none() {
            return bytes.into();
        }
        self.held.extend_from_slice(bytes);
        self.release(self.held.len() - self.open_end()).into()
    }

    /// Returns the rest of the output, once no more can come.
    pub fn flush(&mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.replace(text.as_bytes(), 0, text.len()).0).into_owned()
    }

    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|value| self.json(value));
                *fields = std::mem::take(fields)
                    .into_iter()
                    .map(|(key, value)| (self.text(&key), value))
                    .collect();
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    /// Masks one line of a JSON Lines file, so that it stays JSON. A line with no secret is left as
    /// it is.
    pub fn json_line<'a>(&self, line: &'a [u8]) -> Cow<'a, [u8]> {
        // A secret may be there with other escapes than those that are looked for.
        let may_have_one = self
            .finder
            .as_ref()
            .is_some_and(|finder| finder.is_match(line) || line.contains(&b'\\'));
        if !may_have_one {
            return line.into();
        }
        let Ok(mut value) = serde_json::from_slice::<Value>(line) else {
            return self.replace(line, 0, line.len()).0.into();
        };
        let original = value.clone();
        self.json(&mut value);
        if value == original {
            line.into()
        } else {
            format!("{value}\n").into_bytes().into()
        }
    }

    fn release(&mut self, end: usize) -> Vec<u8> {
        let (masked, reached) = self.replace(&self.held, self.covered, end);
        self.held.drain(..end);
        self.covered = reached - end;
        masked
    }

    /// Masks `bytes[from..end]`. Also returns how far that reaches, which is past `end` if a secret
    /// lies across it.
    fn replace(&self, bytes: &[u8], mut from: usize, end: usize) -> (Vec<u8>, usize) {
        let found = self
            .finder
            .iter()
            .flat_map(|finder| finder.find_overlapping_iter(bytes));
        let found: BTreeSet<_> = found
            .map(|found| (found.start(), found.end()))
            .filter(|(start, _)| *start < end)
            .collect();
        let mut masked = Vec::new();

        for (start, stop) in found {
            if start >= from {
                masked.extend([&bytes[from..start], STARS].concat());
            }
            from = from.max(stop);
        }

        masked.extend(&bytes[from.min(end)..end]);
        (masked, from.max(end))
    }

    /// Returns the length of the longest end of the held bytes that could be the start of a secret.
    fn open_end(&self) -> usize {
        let longest = |pattern: &Vec<u8>| {
            (1..pattern.len().min(self.held.len() + 1))
                .rev()
                .find(|&length| {
                    let end = &self.held[self.held.len() - length..];
                    end[0] == pattern[0] && pattern.starts_with(end)
                })
        };
        self.patterns.iter().filter_map(longest).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_secret_of_several_lines_is_masked_whole_line_by_line_and_as_json() {
        let mask = Mask::new(["first line\n{\nlast line"]).unwrap();
        assert_eq!(mask.text("a first line\n{\nlast line b"), "a *** b");
        assert_eq!(
            mask.text("  first line\r\n  {\r\n  last line\r\n"),
            "  ***\r\n  {\r\n  ***\r\n"
        );
        assert_eq!(
            mask.text(r#"{"key":"first line\n{\nlast line"}"#),
            r#"{"key":"***"}"#
        );
    }

    #[test]
    fn a_line_of_json_stays_json_whatever_the_escapes() {
        let mask = Mask::new(["n-secret/1", "12345678"]).unwrap();
        let masked = mask.json_line(br#"{"a": "\n-secret/1 n-secret\/1", "b": 12345678}"#);
        assert_eq!(
            String::from_utf8_lossy(&masked),
            "{\"a\":\"\\n-secret/1 ***\",\"b\":12345678}\n"
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Config::default() })]

        #[test]
        fn chunk_borders_change_nothing_and_no_secret_is_left(secrets in vec("[ab]{2,5}", 1..3), chunks in vec("[abc]{0,4}", 0..12)) {
            let mut mask = Mask::new(secrets.iter().map(String::as_str)).unwrap();
            let mut out: Vec<u8> = chunks.iter().flat_map(|chunk| mask.push(chunk.as_bytes()).into_owned()).collect();
            out.extend(mask.flush());
            let out = String::from_utf8(out).unwrap();
            prop_assert_eq!(&out, &mask.text(&chunks.concat()));
            prop_assert!(secrets.iter().all(|secret| !out.contains(secret)));
        }
    }
}
