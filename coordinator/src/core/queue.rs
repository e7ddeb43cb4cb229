//! A batch's ready lanes, in lines of equal wants, so that any number of lanes blocked for one reason are one check.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use laneway_model::money::Usd;
use laneway_model::time::{Boot, Wall};

use super::Plan;

/// The smaller goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub priority: u8,
    pub path: Reverse<u64>,
    pub lane: u32,
    pub line: u32,
}

/// A lane's place under a maintenance share. With none, all lanes are `Rest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Features declared priority 0 or 1.
    Urgent,
    /// Maintenance lanes that have never started.
    Maintenance,
    Rest,
}

/// All that admission looks at: a shape, and what a lane's earlier attempts add to it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wants {
    pub shape: u32,
    pub tier: Tier,
    /// Its estimate, which a smaller cap cuts down.
    pub reserve: Usd,
    /// What it was refused, which nothing cuts down.
    pub least: Usd,
    /// Workers to stay off, and until when. One to stay off for good is used if there is no other.
    pub avoid: Vec<(String, Wall)>,
}

/// Lines of one tier that name the same accounts. When those are held, a pass skips them all at once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub tier: Tier,
    accounts: u32,
}

pub struct Line {
    wants: Wants,
    group: Group,
    ranks: BTreeSet<Rank>,
    parked: bool,
    /// The code of the reason last logged for it.
    pub logged: &'static str,
    /// Since when its first lane has lacked only room.
    pub cramped_since: Option<Boot>,
}

#[derive(Default)]
pub struct Queue {
    /// One for each shape, in order, and then the special ones.
    lines: Vec<Line>,
    special: BTreeMap<Wants, u32>,
    /// The first lane of each line.
    heads: BTreeMap<Group, BTreeSet<Rank>>,
    parked: u32,
    /// By tier.
    unparked: [u32; 3],
}

impl Queue {
    pub fn new(plan: &Plan, has_share: bool) -> Self {
        let mut queue = Self::default();
        for (shape, of) in (0..).zip(&plan.shapes) {
            let tier = if has_share { of.tier } else { Tier::Rest };
            let reserve = of.max.map_or(of.estimate, |max| max.min(of.estimate));
            queue.add_line(Wants { shape, tier, reserve, least: Usd::ZERO, avoid: Vec::new() }, of.accounts_index);
        }
        queue
    }

    fn add_line(&mut self, wants: Wants, accounts: u32) -> u32 {
        let group = Group { tier: wants.tier, accounts };
        self.lines.push(Line { wants, group, ranks: BTreeSet::new(), parked: false, logged: "", cramped_since: None });
        self.lines.len() as u32 - 1
    }

    pub fn line_for(&mut self, wants: Wants) -> u32 {
        let plain = &self.lines[wants.shape as usize];
        if plain.wants == wants {
            return wants.shape;
        }
        let accounts = plain.group.accounts;
        self.special.get(&wants).copied().unwrap_or_else(|| {
            let line = self.add_line(wants.clone(), accounts);
            *self.special.entry(wants).or_insert(line)
        })
    }

    pub fn has_special_lines(&self) -> bool {
        !self.special.is_empty()
    }

    pub fn insert(&mut self, rank: Rank) {
        self.edit(rank.line, |ranks| ranks.insert(rank));
        *self.count_of(rank.line) += 1;
    }

    pub fn remove(&mut self, rank: Rank) {
        self.edit(rank.line, |ranks| ranks.remove(&rank));
        *self.count_of(rank.line) -= 1;
    }

    pub fn mark(&mut self, line: u32, parked: bool) {
        let lanes = self.len(line);
        *self.count_of(line) -= lanes;
        self.line(line).parked = parked;
        *self.count_of(line) += lanes;
    }

    pub fn is_parked(&self, line: u32) -> bool {
        self.lines[line as usize].parked
    }

    /// How many lanes are.
    pub fn parked(&self) -> u32 {
        self.parked
    }

    pub fn unparked(&self) -> u32 {
        self.unparked.iter().sum()
    }

    pub fn has_unparked_besides(&self, tier: Tier) -> bool {
        self.unparked() > self.unparked[tier as usize]
    }

    pub fn groups(&self) -> impl Iterator<Item = Group> {
        self.heads.iter().filter(|(_, heads)| !heads.is_empty()).map(|(group, _)| *group)
    }

    pub fn heads(&self) -> impl Iterator<Item = Rank> {
        self.heads.values().flatten().copied()
    }

    pub fn head_after(&self, group: Group, rank: Option<Rank>) -> Option<Rank> {
        let from = rank.map_or(Bound::Unbounded, Bound::Excluded);
        self.heads.get(&group)?.range((from, Bound::Unbounded)).next().copied()
    }

    pub fn len(&self, line: u32) -> u32 {
        self.lines[line as usize].ranks.len() as u32
    }

    pub fn wants(&self, line: u32) -> &Wants {
        &self.lines[line as usize].wants
    }

    pub fn line(&mut self, line: u32) -> &mut Line {
        &mut self.lines[line as usize]
    }

    fn count_of(&mut self, line: u32) -> &mut u32 {
        let line = &self.lines[line as usize];
        if line.parked { &mut self.parked } else { &mut self.unparked[line.group.tier as usize] }
    }

    fn edit(&mut self, line: u32, change: impl FnOnce(&mut BTreeSet<Rank>) -> bool) {
        let line = &mut self.lines[line as usize];
        let before = line.ranks.first().copied();
        assert!(change(&mut line.ranks), "the queue and the lanes' phases agree");
        let after = line.ranks.first().copied();
        if before != after {
            let heads = self.heads.entry(line.group).or_default();
            if let Some(before) = before {
                heads.remove(&before);
                line.cramped_since = None;
            }
            heads.extend(after);
        }
        // An empty line is never looked at, so its mark would go stale.
        line.parked &= before.is_some();
    }
}
