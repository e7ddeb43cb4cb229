//! The last line of each commit that an attempt pushes. It is how a later attempt knows whose work the remote has.

use std::fmt;

const KEY: &str = "Laneway-Attempt: ";

/// Remotes keep it, so fields are only ever added, at the end.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    /// The batch's uid, a slash, and the lane's id.
    pub lane: String,
    pub fence: u64,
    pub number: u32,
    /// A checksum of the prompt or command. 0 if the work gave more than this commit, such as follow-up lanes.
    pub task: u32,
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{KEY}{} {} {} {:08x}", self.lane, self.fence, self.number, self.task)
    }
}

impl Mark {
    pub fn read(message: &str) -> Option<Self> {
        let mut words = message.lines().rev().find_map(|line| line.strip_prefix(KEY))?.split(' ');
        Some(Self {
            lane: words.next()?.into(),
            fence: words.next()?.parse().ok()?,
            number: words.next()?.parse().ok()?,
            task: u32::from_str_radix(words.next()?, 16).ok()?,
        })
    }

    /// What the marks of all this lane's attempts start with.
    pub fn prefix(&self) -> String {
        format!("{KEY}{} ", self.lane)
    }

    /// In place of any that the message has.
    pub fn put_on(&self, message: &str) -> String {
        let kept: Vec<&str> = message.lines().filter(|line| !line.starts_with(KEY)).collect();
        format!("{}\n\n{self}\n", kept.join("\n").trim_end())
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
        fn no_message_hides_or_forges_the_mark(message in "(a| |\n|\r|Laneway-Attempt: x/y 9 9 9){0,8}", fence: u64, task: u32) {
            let mark = Mark { lane: "uid/api".into(), fence, number: 2, task };
            prop_assert_eq!(Mark::read(&mark.put_on(&message)), Some(mark));
        }
    }
}
