//! The guards, which read what a change adds before anything is pushed. Some keep it from landing,
//! and others hold an agent's change for a person.

mod content;
mod holds;
mod judges;
mod secrets;

use std::fmt;

use anyhow::Result;
use laneway_model::limits::MIB;
use laneway_model::units::show_size;
use laneway_proto::Guard;
pub use secrets::{Secrets, well_known_tokens};

use super::listed;
use super::patterns::Patterns;

const MAX_FILE: u64 = 10 * MIB as u64;
const MAX_LINES: u64 = 3000;

pub struct Guards {
    settings: Guard,
    allow: Patterns,
    secrets: std::sync::Arc<Secrets>,
}

/// Something that a guard has found. It names files, and never a secret's value.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// `place` is a file, or a commit's message.
    Secret {
        place: String,
        kind: &'static str,
    },
    ConflictMarkers(String),
    Unmerged(String),
    /// An operation of git, such as `rebase`, was left halfway.
    LeftHalfway(&'static str),
    SubmoduleEdits(String),
    SubmoduleCommit(String),
    LargeFile {
        path: String,
        size: u64,
        limit: u64,
    },
    LfsContentMissing(String),
    Protected(Vec<String>),
    Judges(Vec<String>),
    TooManyLines {
        lines: u64,
        limit: u64,
    },
}

impl Guards {
    pub fn new(settings: Guard, secrets: Secrets) -> Result<Self> {
        Ok(Self {
            allow: Patterns::new(&settings.allow)?,
            settings,
            secrets: secrets.into(),
        })
    }

    pub fn allows(&self, path: &[u8]) -> bool {
        self.allow.matches(path)
    }

    pub fn finds_a_secret_in(&self, text: &str) -> bool {
        !self.secrets.find(text.as_bytes()).is_empty()
    }
}

impl Finding {
    pub fn is_a_secret(&self) -> bool {
        matches!(self, Self::Secret { .. })
    }

    /// True if the work may not be pushed at all, not even as saved work.
    pub fn forbids_any_push(&self) -> bool {
        self.is_a_secret() || matches!(self, Self::LargeFile { .. })
    }

    pub fn join(findings: &[impl ToString]) -> String {
        let texts: Vec<String> = findings.iter().map(ToString::to_string).collect();
        let more = texts
            .len()
            .checked_sub(10)
            .filter(|more| *more > 0)
            .map(|more| format!("; and {more} more"));
        texts[..texts.len().min(10)].join("; ") + &more.unwrap_or_default()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Secret { place, kind } => write!(f, "{place} has {kind}"),
            Self::ConflictMarkers(path) => write!(f, "{path} has conflict markers"),
            Self::Unmerged(path) => write!(f, "{path} is unmerged"),
            Self::LeftHalfway(what) => write!(f, "a {what} is left halfway"),
            Self::SubmoduleEdits(path) => {
                write!(
                    f,
                    "the submodule {path} has edits, which belong in its own repository"
                )
            }
            Self::SubmoduleCommit(path) => write!(
                f,
                "the submodule {path} is at a commit that its remote lacks"
            ),
            Self::LargeFile { path, size, limit } => {
                let [size, limit] = [*size, *limit].map(show_size);
                write!(
                    f,
                    "{path} is {size} and not in Git LFS (`guard.max_file` is {limit})"
                )
            }
            Self::LfsContentMissing(path) => {
                write!(f, "{path} points at content in Git LFS that is nowhere")
            }
            Self::Protected(paths) => write!(
                f,
                "it changes {}, which `guard.protect` covers",
                listed(paths)
            ),
            Self::Judges(paths) => {
                write!(
                    f,
                    "it changes {}, and `verify` fails with that put back as the base has it",
                    listed(paths)
                )
            }
            Self::TooManyLines { lines, limit } => {
                write!(f, "it changes {lines} lines (`guard.max_lines` is {limit})")
            }
        }
    }
}
