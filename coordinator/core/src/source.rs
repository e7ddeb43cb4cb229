//! What the core and its shell tell each other about an open batch's source.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::issue::Brief;
use laneway_model::time::Wall;
use laneway_proto::{ChangeState, CodeLine, Forge, LaneState, Post, SecretRef, SourceSpec};

/// Something that the shell is to do for an open batch. It always answers, with the same `id`.
#[derive(Debug)]
pub struct SourceRequest {
    pub batch: BatchId,
    pub id: u64,
    pub access: Access,
    pub task: SourceTask,
}

#[derive(Debug)]
pub enum SourceTask {
    Poll(Poll),
    /// They are made in order.
    Post(Vec<OwedPost>),
    Retire(Retirement),
}

/// The way to the batch's tracker and its forge.
#[derive(Debug)]
pub struct Access {
    pub uid: String,
    /// As in `nightly@3`, and then without the run.
    pub batch_name: String,
    pub name: String,
    pub source: SourceSpec,
    pub forge: Option<Forge>,
    /// `None` stands for the leader's own environment.
    pub token: Option<SecretRef>,
}

impl Access {
    /// The forge, if the issues are on it. Those of a `command` are not.
    pub fn tracker(&self) -> Option<&Forge> {
        self.forge
            .as_ref()
            .filter(|_| self.source.command.is_empty())
    }
}

#[derive(Debug)]
pub struct SourceReply {
    pub batch: BatchId,
    pub id: u64,
    pub answer: SourceAnswer,
}

#[derive(Debug)]
pub enum SourceAnswer {
    Polled(Result<Findings, SourceError>),
    /// It ends at the first trouble that concerns all posts.
    Posted(Vec<(OwedPost, Result<(), SourceError>)>),
    /// True if the blob store has the lanes.
    Retired(bool),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceError {
    pub cause: String,
    /// True for a refusal, which no waiting ends.
    pub needs_a_person: bool,
    /// How long the source asks to be left alone.
    pub wait: Duration,
}

#[derive(Debug, Default)]
pub struct Poll {
    /// By id: the issues that have a lane, and those that were left out.
    pub known: BTreeMap<String, Known>,
    /// The issues that agents are blocked on, which need no label.
    pub pulled_in: BTreeSet<String>,
    /// The issues that lanes need, and that have no lane.
    pub awaited: BTreeSet<String>,
    /// By number: the batch's open pull requests, with their marks.
    pub pulls: BTreeMap<u64, u64>,
    pub sweep: Sweep,
}

impl Poll {
    pub fn about(&self, issue: &str) -> Known {
        self.known.get(issue).copied().unwrap_or_default()
    }
}

/// An edit of a comment changes no mark, so each poll reads a few issues and pull requests in turn,
/// whatever their marks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sweep {
    pub start: usize,
    pub count: usize,
}

impl Sweep {
    pub fn pick<T: Ord>(self, all: impl IntoIterator<Item = T>) -> BTreeSet<T> {
        let mut all = Vec::from_iter(all);
        let start = self.start.checked_rem(all.len()).unwrap_or_default();
        all.rotate_left(start);
        all.into_iter().take(self.count).collect()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Known {
    /// The issue is read again unless it still has this mark.
    pub mark: u64,
    pub has_a_lane: bool,
    /// It was read a moment ago, so others go first.
    pub is_unsettled: bool,
}

#[derive(Debug, Default)]
pub struct Findings {
    /// The issues that are new or have changed.
    pub issues: Vec<SeenIssue>,
    /// The known issues that are no longer wanted, with the cause.
    pub gone: BTreeMap<String, String>,
    /// How the issues stand that are awaited or gone, or that `issues` need.
    pub blockers: BTreeMap<String, Blocker>,
    /// The pull requests that have changed. Each was read after all issues, so a merge is never seen
    /// later than the issue that it has closed.
    pub pulls: Vec<SeenPull>,
    /// The batch's open pull requests that it did not ask about, with the ids of their lanes.
    pub strays: Vec<(u64, String)>,
    /// True if further issues are to be read, and if some of those have lanes.
    pub has_more: bool,
    pub has_unread_lanes: bool,
    /// True if it has left some changed issue unread, if only one that was read a moment ago.
    pub is_partial: bool,
}

/// It changes whenever an issue or a pull request does, unless that is in the second of the change
/// before, or is the edit of a comment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    pub value: u64,
    /// True if the last change is so old that no further one can hide in its second.
    pub is_old: bool,
}

#[derive(Debug)]
pub struct SeenIssue {
    pub id: String,
    /// Its number on the batch's forge.
    pub number: Option<u64>,
    pub mark: Mark,
    /// These two are by the tracker's clock. The second is when it was last closed or unlabelled.
    pub updated_at: Wall,
    pub left_at: Option<Wall>,
    /// How many of its lanes have been retired.
    pub retired_takes: u32,
    /// Its text, with no comments; or why that must not reach an agent.
    pub brief: Result<Brief, String>,
    /// Why it is someone else's work.
    pub is_claimed: Option<String>,
    /// True if it is wanted only since an agent is blocked on it.
    pub is_pulled_in: bool,
    pub needs: Vec<String>,
    /// Those of `needs` that count only while they are open.
    pub parts: Vec<String>,
    /// All that trusted people have said on it, oldest first.
    pub words: Vec<Word>,
    /// The version of its status comment.
    pub status: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    Met,
    /// Each has words that follow "which". What is dropped holds up all but the issue that it is a
    /// part of.
    Dropped(&'static str),
    Open(&'static str),
}

#[derive(Debug)]
pub struct SeenPull {
    pub number: u64,
    pub mark: Mark,
    pub head: String,
    pub base: String,
    pub state: PullState,
    pub words: Vec<Word>,
}

#[derive(Debug, PartialEq)]
pub enum PullState {
    Open,
    Merged { commit: String, url: String },
    Closed,
}

/// One trusted comment or review.
#[derive(Clone, Debug, Default)]
pub struct Word {
    pub key: u64,
    /// It is like `key`, and changes when the comment is edited.
    pub version: u64,
    pub is_by_a_bot: bool,
    pub order: Option<Order>,
    /// For the agent, with its author's name. It is empty for a bare order.
    pub text: String,
    /// It is an approval's text, which asks for nothing.
    pub is_quiet: bool,
    pub line: Option<CodeLine>,
}

impl Word {
    pub fn keys(&self) -> [u64; 2] {
        [self.key, self.version]
    }

    /// An order is obeyed once, and a bot may edit its comment all day.
    pub fn as_edited(&self) -> Self {
        Self {
            order: None,
            text: if self.text.is_empty() {
                String::new()
            } else {
                format!("An earlier comment has been edited. {}", self.text)
            },
            is_quiet: self.is_quiet || self.is_by_a_bot,
            ..self.clone()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Retry,
    Approve,
    Cancel,
}

#[derive(Clone, Debug)]
pub struct OwedPost {
    pub lane: LaneIndex,
    pub post: Post,
    /// How the lane stands, for a source's `report`.
    pub lane_id: String,
    pub state: LaneState,
    pub change: Option<ChangeState>,
    pub pull_url: Option<String>,
}

/// Finished lanes on their way to the blob store.
#[derive(Debug)]
pub struct Retirement {
    /// When they were retired, and a number that no other retirement has.
    pub at: Wall,
    pub version: u64,
    /// The lanes, as the archive of a batch that has only them.
    pub archive: Bytes,
    /// Their ids, and the positions that other lanes will take over.
    pub lanes: Vec<(String, LaneIndex)>,
    /// What was retired before this is past the retention time.
    pub kept_since: Wall,
}

/// The id of an issue's first lane, or of a later one.
pub fn lane_id(issue: &str, take: u32) -> String {
    match take {
        ..=1 => issue.into(),
        _ => format!("{issue}.{take}"),
    }
}
