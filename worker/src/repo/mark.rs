//! The trailer on each commit that an attempt pushes. It is how a later attempt knows whose work
//! the remote has.

use std::fmt;

use anyhow::Result;

use super::git::{Git, records};
use super::message::with_trailers;

const KEY: &str = "Laneway-Attempt: ";

/// Remotes keep marks for ever, so fields are only ever added, at the end.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    /// The batch's uid, a slash, and the lane's id.
    pub lane: String,
    pub fence: u64,
    pub number: u32,
    /// A checksum of the prompt or command. It is 0 if the work gave more than this commit, such as
    /// follow-up lanes.
    pub task: u32,
    /// The start of the change that this commit is the head of.
    pub start: Option<String>,
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{KEY}{} {} {} {:08x}",
            self.lane, self.fence, self.number, self.task
        )?;
        if let Some(start) = &self.start {
            write!(f, " {start}")?;
        }
        Ok(())
    }
}

impl Mark {
    /// Reads a mark from a line. The line may be indented, since a squash by hand indents the
    /// messages that it quotes.
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.trim().strip_prefix(KEY)?.split(' ');
        Some(Self {
            lane: words.next()?.into(),
            fence: words.next()?.parse().ok()?,
            number: words.next()?.parse().ok()?,
            task: u32::from_str_radix(words.next()?, 16).ok()?,
            start: words
                .next()
                .filter(|start| start.bytes().all(|byte| byte.is_ascii_hexdigit()))
                .map(String::from),
        })
    }

    /// Returns every mark in a message. A commit that takes other lanes' work to the base has their
    /// marks too.
    pub fn all(message: &str) -> Vec<Self> {
        message.lines().filter_map(Self::parse).collect()
    }

    /// Returns the marks in a range of commits whose lanes start with `prefix`. The newest comes
    /// first, and each has its commit.
    pub async fn search(git: &Git, prefix: &str, range: &[&str]) -> Result<Vec<(String, Self)>> {
        let grep = format!("--grep={KEY}{prefix}");
        let args = [
            &["log", "-z", "--topo-order", "-F", &grep, "--format=%H%n%B"],
            range,
            &["--"],
        ]
        .concat();
        let mut found = Vec::new();
        for record in records(&git.feed(&args, &[]).await?).map(String::from_utf8_lossy) {
            let (commit, message) = record.split_once('\n').unwrap_or_default();
            found.extend(
                Self::all(message)
                    .into_iter()
                    .map(|mark| (commit.to_owned(), mark)),
            );
        }
        Ok(found)
    }

    pub fn strip(message: &str) -> String {
        message
            .lines()
            .filter(|line| !line.trim().starts_with(KEY.trim_end()))
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// Returns the message with these marks in place of any that it has.
    pub fn put_on(marks: &[Self], message: &str) -> String {
        with_trailers(&Self::strip(message), marks.iter().map(Self::to_string))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_message_hides_or_forges_the_mark(
            message in "(a| |\n|\r|Laneway-Attempt: x/y 9 9 9){0,8}",
            start in prop::option::of("[0-9a-f]{40}"),
            fence: u64,
            task: u32,
        ) {
            let marks = [Mark { lane: "uid/api".into(), fence, number: 2, task, start }];
            prop_assert_eq!(Mark::all(&Mark::put_on(&marks, &message)), marks);
        }
    }
}
