//! A batch's ready lanes, queued by shape, so that any number of lanes blocked for one reason are one check.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound;

use laneway_shared::time::Boot;

/// The smaller goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub priority: u8,
    pub path: Reverse<u64>,
    pub lane: u32,
}

#[derive(Default)]
pub struct Line {
    ranks: BTreeSet<Rank>,
    /// The code of the reason last logged for this shape.
    pub logged: &'static str,
    /// Since when its first lane has lacked only room.
    pub cramped_since: Option<Boot>,
}

pub struct Queue {
    lines: Vec<Line>,
    /// The first lane of each line.
    heads: BTreeSet<Rank>,
}

impl Queue {
    pub fn new(shapes: usize) -> Self {
        Self { lines: std::iter::repeat_with(Line::default).take(shapes).collect(), heads: BTreeSet::new() }
    }

    pub fn insert(&mut self, shape: u32, rank: Rank) {
        self.edit(shape, |ranks| ranks.insert(rank));
    }

    pub fn remove(&mut self, shape: u32, rank: Rank) {
        self.edit(shape, |ranks| ranks.remove(&rank));
    }

    pub fn heads(&self) -> impl Iterator<Item = Rank> {
        self.heads.iter().copied()
    }

    pub fn head_after(&self, rank: Rank) -> Option<Rank> {
        self.heads.range((Bound::Excluded(rank), Bound::Unbounded)).next().copied()
    }

    pub fn len(&self, shape: u32) -> u32 {
        self.lines[shape as usize].ranks.len() as u32
    }

    pub fn line(&mut self, shape: u32) -> &mut Line {
        &mut self.lines[shape as usize]
    }

    fn edit(&mut self, shape: u32, change: impl FnOnce(&mut BTreeSet<Rank>) -> bool) {
        let line = &mut self.lines[shape as usize];
        let before = line.ranks.first().copied();
        assert!(change(&mut line.ranks), "the queue and the lanes' phases agree");
        let after = line.ranks.first().copied();
        if before != after {
            if let Some(before) = before {
                self.heads.remove(&before);
                line.cramped_since = None;
            }
            self.heads.extend(after);
        }
    }
}
