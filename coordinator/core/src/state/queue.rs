//! A batch's ready lanes, in lines of equal wants, so that any number of lanes that wait for one
//! reason are one check.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use laneway_model::ids::LaneIndex;
use laneway_model::lane::Priority;
use laneway_model::money::Usd;
use laneway_model::reason::Code;
use laneway_model::time::{Boot, Wall};

use crate::state::{AccountListIndex, Plan, ShapeIndex, Sign, Tier};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineIndex(u32);

/// A ready lane's place in the queue. The smaller rank goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub priority: Priority,
    pub path: Reverse<u64>,
    pub lane: LaneIndex,
    pub line: LineIndex,
}

/// All that admission looks at, apart from a lane's usual cost: a shape, and what the lane's
/// earlier attempts add to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wants {
    pub shape: ShapeIndex,
    pub tier: Tier,
    /// True if a source has made the lane, and it has yet to start.
    pub is_a_new_issue: bool,
    /// What is left of the lane's own cap. It cuts a larger estimate down.
    pub most: Option<Usd>,
    /// What the lane was refused. It starts again only when it can reserve as much.
    pub least: Usd,
    /// The workers that it found busy, each with the time until which it stays off that worker.
    pub busy: Vec<(String, Wall)>,
    /// The worker on which its last attempt ended in an error. That worker is used only if there is
    /// no other.
    pub erred_on: Option<String>,
}

/// The lines of one tier that name the same accounts. When those accounts are held, a pass skips
/// all these lines at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub tier: Tier,
    accounts: AccountListIndex,
}

pub struct Line {
    wants: Wants,
    group: Group,
    ranks: BTreeSet<Rank>,
    /// The same lanes, by their estimated cost.
    by_cost: BTreeSet<(Usd, LaneIndex)>,
    /// True if only a person can let these lanes start.
    is_parked: bool,
    /// The code of the reason that was last logged for the line.
    logged: Option<Code>,
    /// Since when the line's first lane has lacked only room.
    cramped_since: Option<Boot>,
}

impl Line {
    pub fn wants(&self) -> &Wants {
        &self.wants
    }

    pub fn lane_count(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// The lanes, in the order in which they go.
    pub fn lanes(&self) -> impl Iterator<Item = LaneIndex> {
        self.ranks.iter().map(|rank| rank.lane)
    }

    pub fn cheapest(&self) -> Option<LaneIndex> {
        self.by_cost.first().map(|(_, lane)| *lane)
    }

    pub fn is_parked(&self) -> bool {
        self.is_parked
    }

    pub fn logged(&self) -> Option<Code> {
        self.logged
    }

    pub fn cramped_since(&self) -> Option<Boot> {
        self.cramped_since
    }
}

#[derive(Default)]
pub struct Queue {
    lines: Vec<Line>,
    /// By shape, the line of the lanes that have no past.
    plain_lines: Vec<LineIndex>,
    special_lines: BTreeMap<Wants, LineIndex>,
    /// The first lane of each line.
    heads: BTreeMap<Group, BTreeSet<Rank>>,
    parked: u32,
    /// The other lanes, by tier.
    unparked: [u32; 3],
}

impl Queue {
    pub fn line(&self, line: LineIndex) -> &Line {
        &self.lines[line.0 as usize]
    }

    pub fn plain_line(&self, shape: ShapeIndex) -> LineIndex {
        self.plain_lines[shape.as_usize()]
    }

    pub fn has_special_lines(&self) -> bool {
        !self.special_lines.is_empty()
    }

    /// How many lanes are in parked lines.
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
        self.heads
            .iter()
            .filter(|(_, heads)| !heads.is_empty())
            .map(|(group, _)| *group)
    }

    pub fn heads(&self) -> impl Iterator<Item = Rank> {
        self.heads.values().flatten().copied()
    }

    /// The next head in this group after `rank`, or the first if `rank` is `None`.
    pub fn head_after(&self, group: Group, rank: Option<Rank>) -> Option<Rank> {
        let from = rank.map_or(Bound::Unbounded, Bound::Excluded);
        self.heads
            .get(&group)?
            .range((from, Bound::Unbounded))
            .next()
            .copied()
    }

    /// Adds a line for each shape that has none yet. With no maintenance share, all lanes are in
    /// one tier.
    pub(super) fn add_shapes(&mut self, plan: &Plan, has_share: bool) {
        for (index, shape) in plan.shapes_from(self.plain_lines.len()) {
            let wants = Wants {
                is_a_new_issue: false,
                shape: index,
                tier: if has_share { shape.tier } else { Tier::Rest },
                most: shape.needs.cost_max,
                least: Usd::ZERO,
                busy: Vec::new(),
                erred_on: None,
            };
            let line = self.add_line(wants, shape.account_list);
            self.plain_lines.push(line);
        }
    }

    /// Finds the line with these wants, or adds it.
    pub(super) fn line_for(&mut self, wants: Wants) -> LineIndex {
        let plain = self.plain_line(wants.shape);
        if self.line(plain).wants == wants {
            return plain;
        }
        if let Some(line) = self.special_lines.get(&wants) {
            return *line;
        }
        let line = self.add_line(wants.clone(), self.line(plain).group.accounts);
        self.special_lines.insert(wants, line);
        line
    }

    fn add_line(&mut self, wants: Wants, accounts: AccountListIndex) -> LineIndex {
        let group = Group {
            tier: wants.tier,
            accounts,
        };
        self.lines.push(Line {
            wants,
            group,
            ranks: BTreeSet::new(),
            by_cost: BTreeSet::new(),
            is_parked: false,
            logged: None,
            cramped_since: None,
        });
        LineIndex(self.lines.len() as u32 - 1)
    }

    /// Adds a lane to its line, or takes it out.
    pub(super) fn count(&mut self, rank: Rank, cost: Usd, sign: Sign) {
        let line = &mut self.lines[rank.line.0 as usize];
        let old_head = line.ranks.first().copied();
        let has_changed = match sign {
            Sign::Plus => line.ranks.insert(rank),
            Sign::Minus => line.ranks.remove(&rank),
        };
        assert!(has_changed, "the queue and the lanes' phases agree");
        sign.apply_to_set(&mut line.by_cost, (cost, rank.lane));

        let new_head = line.ranks.first().copied();
        if old_head != new_head {
            let heads = self.heads.entry(line.group).or_default();
            if let Some(old_head) = old_head {
                heads.remove(&old_head);
            }
            heads.extend(new_head);
        }

        // An empty line is never looked at, so its mark may be stale.
        line.is_parked &= old_head.is_some();
        sign.apply(self.counter_of(rank.line), 1);
    }

    /// Stops the line's clock if this lane, which is about to leave the line, is its first. A lane
    /// that only changes its place stops no clock.
    pub(super) fn note_departure(&mut self, rank: Rank) {
        let line = &mut self.lines[rank.line.0 as usize];
        if line.ranks.first() == Some(&rank) {
            line.cramped_since = None;
        }
    }

    /// Empties the queue. Its lines are never used again, but their indexes stay valid.
    pub(super) fn clear(&mut self) {
        let mut lines = std::mem::take(&mut self.lines);
        for line in &mut lines {
            line.ranks.clear();
            line.by_cost.clear();
        }
        *self = Self {
            lines,
            ..Self::default()
        };
    }

    pub(super) fn set_parked(&mut self, line: LineIndex, is_parked: bool) {
        let lanes = self.line(line).lane_count();
        *self.counter_of(line) -= lanes;
        self.lines[line.0 as usize].is_parked = is_parked;
        *self.counter_of(line) += lanes;
    }

    pub(super) fn set_logged(&mut self, line: LineIndex, code: Code) {
        self.lines[line.0 as usize].logged = Some(code);
    }

    pub(super) fn set_cramped_since(&mut self, line: LineIndex, since: Option<Boot>) {
        self.lines[line.0 as usize].cramped_since = since;
    }

    fn counter_of(&mut self, line: LineIndex) -> &mut u32 {
        let line = &self.lines[line.0 as usize];
        if line.is_parked {
            &mut self.parked
        } else {
            &mut self.unparked[line.group.tier as usize]
        }
    }

    /// Panics unless the queue holds just these lanes, with true heads and counts.
    pub(super) fn check(&self, ready: BTreeSet<Rank>) {
        let queued = self
            .lines
            .iter()
            .flat_map(|line| line.ranks.iter().copied());
        assert_eq!(ready, queued.collect(), "the lanes in the queue");
        for line in &self.lines {
            let by_cost = BTreeSet::from_iter(line.by_cost.iter().map(|(_, lane)| *lane));
            assert_eq!(
                by_cost,
                line.lanes().collect(),
                "the lanes of a line, by cost"
            );
            assert_eq!(line.by_cost.len(), line.ranks.len(), "a lane has one cost");
        }

        let heads = self
            .lines
            .iter()
            .filter_map(|line| Some((line.group, *line.ranks.first()?)));
        let kept = self
            .heads
            .iter()
            .flat_map(|(group, heads)| heads.iter().map(|head| (*group, *head)));
        assert_eq!(
            BTreeSet::from_iter(heads),
            kept.collect(),
            "the heads of the lines"
        );

        let count = |is_counted: &dyn Fn(&Line) -> bool| {
            self.lines
                .iter()
                .filter(|line| is_counted(line))
                .map(Line::lane_count)
                .sum::<u32>()
        };
        assert_eq!(
            self.parked,
            count(&|line| line.is_parked),
            "the parked lanes"
        );
        for tier in [Tier::Urgent, Tier::Maintenance, Tier::Rest] {
            let unparked = count(&|line| !line.is_parked && line.group.tier == tier);
            assert_eq!(
                self.unparked[tier as usize], unparked,
                "the lanes of the tier {tier:?}"
            );
        }
    }
}
