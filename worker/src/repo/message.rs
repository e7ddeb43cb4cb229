//! Commit messages: their trailers, joining several into one, and the words in them that a forge
//! would obey.

use std::collections::HashSet;
use std::sync::LazyLock;

use laneway_model::text::clip;
use regex::Regex;

use super::Mark;

/// The most text that a joined message quotes.
const QUOTED_BYTES: usize = 32 * 1024;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is valid")
}

static TRAILER: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^([A-Za-z0-9-]+: |\(cherry picked from commit )"));
/// The words that switch CI off, each with its harmless replacement.
static SKIPS: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
    [
        (
            regex(
                r"(?i)\[\s*((?:skip|no)[\s_-]*(?:ci|actions|azp|azurepipelines|netlify)|(?:ci|actions|azp|azurepipelines)[\s_-]*skip)\s*\]",
            ),
            "($1)",
        ),
        (regex(r"(?i)\*\*\*(NO_CI)\*\*\*"), "($1)"),
        (regex(r"(?i)(skip-checks)\s*:"), "($1)"),
    ]
});
/// A closing keyword of GitHub, Gitea or GitLab, and the issue that it names.
static CLOSES: LazyLock<Regex> = LazyLock::new(|| {
    let keyword = r"clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?|reopen(?:s|ed)?";
    let issue = r"(?:[\w.-]+/[\w./-]+)?[#!]\d+|GH-\d+|https?://\S+/(?:issues|pulls?)/\d+";
    regex(&format!(
        r"(?i)\b((?:{keyword})\s*:?\s*(?:issues?\s+)?)({issue})"
    ))
});

/// Returns the text with nothing in it that skips CI or closes an issue.
pub fn defuse(text: &str) -> String {
    let text = CLOSES.replace_all(text, "${1}(see $2)").into_owned();
    SKIPS.iter().fold(text, |text, (skip, plain)| {
        skip.replace_all(&text, *plain).into_owned()
    })
}

/// Splits a message into its text and its trailers. A trailer that goes on in further lines is one
/// item.
pub fn split(message: &str) -> (&str, Vec<String>) {
    let message = message.trim_end();
    let Some((text, last)) = message.rsplit_once("\n\n") else {
        return (message, Vec::new());
    };
    let mut trailers: Vec<String> = Vec::new();
    for line in last.lines() {
        match trailers.last_mut() {
            Some(trailer) if line.starts_with([' ', '\t']) => trailer.extend(["\n", line]),
            _ if TRAILER.is_match(line) => trailers.push(line.into()),
            _ => return (message, Vec::new()),
        }
    }
    (text.trim_end(), trailers)
}

/// Adds trailers to the message's own, so that git takes all of them for trailers.
pub fn with_trailers(message: &str, more: impl IntoIterator<Item = String>) -> String {
    let (text, mut trailers) = split(message);
    let mut seen = HashSet::new();
    trailers.extend(more);
    trailers.retain(|trailer| seen.insert(trailer.clone()));
    // A first paragraph is never taken for trailers.
    let text = if text.trim().is_empty() {
        "(no message)"
    } else {
        text
    };
    format!("{text}\n\n{}", trailers.join("\n"))
        .trim_end()
        .into()
}

/// Writes the message of one commit that stands for several: `own`, then what the `others` add to
/// that, then their trailers.
pub fn join(own: &str, others: &[String]) -> String {
    let mut seen: HashSet<String> = own.split("\n\n").map(String::from).collect();
    let mut quoted = String::new();
    let mut trailers = Vec::new();
    for other in others {
        let other = Mark::strip(other);
        let (text, more) = split(&other);
        for paragraph in text
            .split("\n\n")
            .map(|it| it.trim_matches('\n'))
            .filter(|it| !it.trim().is_empty())
        {
            if seen.insert(paragraph.into()) {
                quoted.extend(["\n\n", paragraph]);
            }
        }
        trailers.extend(more);
    }
    with_trailers(&format!("{own}{}", clip(&quoted, QUOTED_BYTES)), trailers)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn words_that_a_forge_would_obey_become_plain_text() {
        let cases = [
            (
                "Explain [CI Skip] and [no ci]",
                "Explain (CI Skip) and (no ci)",
            ),
            (
                "This fixes #12, Closes: acme/shop#3",
                "This fixes (see #12), Closes: (see acme/shop#3)",
            ),
            (
                "resolved https://github.com/a/b/issues/4",
                "resolved (see https://github.com/a/b/issues/4)",
            ),
            ("skip-checks: true", "(skip-checks) true"),
            (
                "Fix the prefix #12 of [ci] jobs",
                "Fix the prefix #12 of [ci] jobs",
            ),
        ];
        for (text, plain) in cases {
            assert_eq!(defuse(text), plain);
        }
    }

    #[test]
    fn a_joined_message_says_each_thing_once_and_ends_with_all_trailers() {
        let first =
            "Add a\n\nWhy.\n\nSigned-off-by: A <a@b>\nLaneway-Attempt: u/a 1 1 0".to_owned();
        let second = "Title\n\nSigned-off-by: A <a@b>\nCo-authored-by: B\n <b@b>".to_owned();
        assert_eq!(
            join("Title\n\nMade so.", &[first, second]),
            "Title\n\nMade so.\n\nAdd a\n\nWhy.\n\nSigned-off-by: A <a@b>\nCo-authored-by: B\n <b@b>"
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn nothing_is_left_to_defuse(text in "(\\[|\\]|skip ci|ci skip|fixes|closes:| |\n|#1|a/b|\\*\\*\\*|NO_CI){0,12}") {
            let plain = defuse(&text);
            prop_assert_eq!(defuse(&plain), plain);
        }
    }
}
