//! Finds secrets in bytes: values that the worker knows or guesses, private keys, and well-known
//! kinds of token.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use anyhow::Result;
use regex::bytes::{Regex, RegexBuilder};

/// A guess that is shorter could be any word.
const SHORTEST_GUESS: usize = 12;
/// A known value that is shorter counts only as a whole word.
const SHORT: usize = 8;
/// One line of a longer secret counts from this length. Shorter lines are its punctuation and field
/// names.
const SHORTEST_LINE: usize = 24;

/// The patterns of well-known secrets, each with what a finding calls it. A key counts only with
/// its body, so code that names its header is no key.
const KINDS: [(&str, &str); 14] = [
    (
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:[\s\x22'`+,#*/>]|\\[nr]|[A-Za-z-]+: [^\n\\]*){0,200}(?<value>[A-Za-z0-9+/]{40,80})",
        "a private key",
    ),
    (
        r"Private-Lines: \d+\s+(?<value>[A-Za-z0-9+/]{40,80})",
        "a private key",
    ),
    (r"\bAGE-SECRET-KEY-1[A-Z0-9]{58}", "a private key"),
    (
        r"\b(?:gh[pousr]_[A-Za-z0-9]{36,255}|github_pat_\w{50,255})",
        "a GitHub token",
    ),
    (r"\bglpat-[\w-]{20,255}", "a GitLab token"),
    (r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b", "an AWS key"),
    (r"\bsk-ant-[a-z]+\d\d-[\w-]{32,255}", "an Anthropic key"),
    (
        r"\bsk-(?:(?:proj|svcacct|admin)-[\w-]{40,255}|[A-Za-z0-9]{20}T3BlbkFJ[A-Za-z0-9]{20})",
        "an OpenAI key",
    ),
    (
        r"\bxox[abeprs]-\d{8,}-[A-Za-z0-9-]{20,255}",
        "a Slack token",
    ),
    (r"\bnpm_[A-Za-z0-9]{36}\b", "an npm token"),
    (r"\bpypi-AgE[\w-]{50,255}", "a PyPI token"),
    (r"\b[rs]k_live_[A-Za-z0-9]{24,255}", "a Stripe key"),
    (r"\bAIza[\w-]{35}\b", "a Google API key"),
    (r"\bhf_[A-Za-z]{34}\b", "a Hugging Face token"),
];

static FINDERS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let build = |(pattern, _): &(&str, &str)| {
        RegexBuilder::new(pattern)
            .unicode(false)
            .build()
            .expect("it is valid")
    };
    KINDS.iter().map(build).collect()
});
/// Every kind of secret has one of these texts, so most files need no regular expression.
static STARTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let starts = "PRIVATE KEY|Private-Lines|AGE-SECRET|ghp_|gho_|ghu_|ghs_|ghr_|github_pat_|glpat-|AKIA|ASIA|sk-|xox|npm_|pypi-|k_live_|AIza|hf_";
    AhoCorasick::new(starts.split('|')).expect("they are few")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// The worker was told that the value is a secret.
    Known,
    /// A variable gives the value away as a credential, or it is a short secret, or a part of a
    /// known secret.
    Guessed,
    /// The value only has the form of a secret, so `guard.allow` can exempt it.
    ByForm,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub certainty: Certainty,
    pub kind: &'static str,
    pub value: Vec<u8>,
}

#[derive(Clone)]
pub struct Secrets {
    values: Vec<Hit>,
    finder: AhoCorasick,
}

impl Secrets {
    pub fn new<'a>(
        known: impl IntoIterator<Item = &'a str>,
        guessed: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self> {
        let mut values = Vec::new();
        let mut add = |certainty, kind, value: &str| {
            values.push(Hit {
                certainty,
                kind,
                value: value.into(),
            })
        };
        for secret in known
            .into_iter()
            .map(str::trim)
            .filter(|secret| !secret.is_empty())
        {
            let certainty = if secret.len() < SHORT {
                Certainty::Guessed
            } else {
                Certainty::Known
            };
            let quoted = serde_json::to_string(secret)?;
            add(certainty, "the value of a secret", secret);
            add(
                certainty,
                "the value of a secret",
                &quoted[1..quoted.len() - 1],
            );
            for line in secret
                .lines()
                .map(str::trim)
                .filter(|line| line.len() >= SHORTEST_LINE && *line != secret)
            {
                // The first and last lines of a key are the same in all keys.
                if !line.starts_with("-----") {
                    add(Certainty::Guessed, "a part of a secret", line);
                }
            }
        }

        for guess in guessed
            .into_iter()
            .map(str::trim)
            .filter(|guess| guess.chars().count() >= SHORTEST_GUESS)
        {
            add(
                Certainty::Guessed,
                "the value of a variable that is named like a credential",
                guess,
            );
        }

        values.sort_by(|a, b| (&a.value, a.certainty).cmp(&(&b.value, b.certainty)));
        values.dedup_by(|later, first| later.value == first.value);
        Ok(Self {
            finder: AhoCorasick::new(values.iter().map(|hit| &hit.value))?,
            values,
        })
    }

    pub fn find(&self, bytes: &[u8]) -> BTreeSet<Hit> {
        let mut hits = BTreeSet::new();
        for found in self.finder.find_overlapping_iter(bytes) {
            let neighbours = [bytes[..found.start()].last(), bytes.get(found.end())];
            if found.len() >= SHORT
                || !neighbours
                    .into_iter()
                    .flatten()
                    .any(u8::is_ascii_alphanumeric)
            {
                hits.insert(self.values[found.pattern()].clone());
            }
        }

        if !STARTS.is_match(bytes) {
            return hits;
        }

        for (finder, (_, kind)) in FINDERS.iter().zip(KINDS) {
            for found in finder.captures_iter(bytes) {
                let value = found.name("value").unwrap_or(found.get_match());
                // Keys of one type start alike, so it takes more than the first line to tell one
                // from another.
                let end = if found.name("value").is_some() {
                    key_end(bytes, value.end())
                } else {
                    value.end()
                };
                let value = &bytes[value.start()..end];
                if !is_a_placeholder(value) {
                    hits.insert(Hit {
                        certainty: Certainty::ByForm,
                        kind,
                        value: value.into(),
                    });
                }
            }
        }
        hits
    }
}

/// Returns the parts of a text that have the form of a well-known kind of token or key.
pub fn well_known_tokens(text: &str) -> Vec<String> {
    static BY_FORM: LazyLock<Secrets> =
        LazyLock::new(|| Secrets::new([], []).expect("there is nothing to compile"));
    BY_FORM
        .find(text.as_bytes())
        .into_iter()
        .map(|hit| String::from_utf8_lossy(&hit.value).into_owned())
        .collect()
}

fn key_end(bytes: &[u8], from: usize) -> usize {
    let rest = &bytes[from..bytes.len().min(from + 512)];
    from + rest
        .iter()
        .position(|byte| *byte == b'-')
        .unwrap_or(rest.len())
}

fn is_a_placeholder(value: &[u8]) -> bool {
    ["EXAMPLE", "xxxxxxxxxxxx", "XXXXXXXXXXXX"]
        .iter()
        .any(|mark| memchr::memmem::find(value, mark.as_bytes()).is_some())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn kinds(secrets: &Secrets, text: &str) -> Vec<&'static str> {
        secrets
            .find(text.as_bytes())
            .into_iter()
            .map(|hit| hit.kind)
            .collect()
    }

    #[test]
    fn a_key_counts_with_its_body_however_it_is_quoted_and_a_placeholder_does_not() {
        let none = Secrets::new([], []).unwrap();
        let body = "MIIEvQIBADANBgkqhkiG9w0B".repeat(2);
        let header = ["-----BEGIN RSA", "PRIVATE KEY-----"].join(" ");
        for between in [
            "\n",
            "\r\n",
            "\\n",
            "\n    ",
            "\\n\" +\n  \"",
            "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES,1\n\n",
        ] {
            assert_eq!(
                kinds(&none, &format!("{header}{between}{body}")),
                ["a private key"],
                "{between:?}"
            );
        }

        assert_eq!(
            kinds(&none, &format!("token = ghp_{}", "a1B2".repeat(9))),
            ["a GitHub token"]
        );
        for harmless in [
            format!("if line == \"{header}\" {{"),
            format!("ghp_{}", "x".repeat(36)),
            "AKIAIOSFODNN7EXAMPLE".into(),
        ] {
            assert_eq!(kinds(&none, &harmless), [""; 0], "{harmless}");
        }
    }

    #[test]
    fn a_short_secret_counts_only_as_a_word_and_a_short_guess_never() {
        let secrets = Secrets::new(["hunter2"], ["short-guess", "a-longer-guess"]).unwrap();
        let found = [
            "pw=hunter2\n",
            "hunter20",
            "short-guess",
            "xa-longer-guessx",
        ]
        .map(|text| kinds(&secrets, text).len());
        assert_eq!(found, [1, 0, 0, 1]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_known_secret_is_found_among_any_bytes(secret in "[!-~]{8,40}", before: Vec<u8>, after: Vec<u8>) {
            let hits = Secrets::new([&*secret], []).unwrap().find(&[&before, secret.as_bytes(), &after].concat());
            prop_assert!(hits.iter().any(|hit| hit.certainty == Certainty::Known));
        }
    }
}
