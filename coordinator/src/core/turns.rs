//! The order in which one pass looks at lanes: priority, then the owners' fair shares, then the longest path.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use laneway_model::ids::BatchId;

use super::batch::Batch;
use super::queue::{Group, Rank, Tier};
use super::{State, maintenance};
use crate::store::keys::Scope;

/// A batch's next lane. The smaller goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    priority: u8,
    path: Reverse<u64>,
    pub batch: BatchId,
    pub rank: Rank,
    group: Group,
}

pub struct Turns {
    /// For each batch, the groups that are still in this pass, with the last lane looked at.
    cursors: BTreeMap<BatchId, BTreeMap<Group, Option<Rank>>>,
    /// For each owner that has any, a turn of each of its batches.
    owners: BTreeMap<String, BinaryHeap<Reverse<Turn>>>,
}

impl Turns {
    pub fn new(state: &State) -> Self {
        let mut turns = Self { cursors: BTreeMap::new(), owners: BTreeMap::new() };
        for batch in state.batches.values().filter(|batch| batch.queue.unparked() > 0) {
            turns.cursors.insert(batch.id(), batch.queue.groups().map(|group| (group, None)).collect());
            turns.offer(batch);
        }
        turns
    }

    /// The batch has no further turn unless the caller goes on with it.
    pub fn next(&mut self, state: &State) -> Option<Turn> {
        let fronts = self.owners.iter_mut().filter(|(_, turns)| !turns.is_empty());
        let (_, turns) = fronts.min_by_key(|(owner, turns)| {
            let running = u64::from(state.leases.held.get(Scope::Owner(owner)).running);
            let weight = state.fleet.owner(owner).and_then(|owner| owner.weight).unwrap_or(1000).max(1);
            let front = turns.peek().map(|Reverse(turn)| (turn.priority, turn.batch));
            // Equals take turns, which is what shares a single slot.
            (front.map(|front| front.0), (running << 32) / u64::from(weight), state.last_served.get(*owner), front)
        })?;
        turns.pop().map(|Reverse(turn)| turn)
    }

    pub fn go_on(&mut self, state: &State, turn: &Turn) {
        self.cursors.entry(turn.batch).or_default().insert(turn.group, Some(turn.rank));
        self.offer(&state.batches[&turn.batch]);
    }

    pub fn skip_group(&mut self, state: &State, turn: &Turn) {
        self.cursors.entry(turn.batch).or_default().remove(&turn.group);
        self.offer(&state.batches[&turn.batch]);
    }

    fn offer(&mut self, batch: &Batch) {
        let goes_last = |tier: Tier| tier == Tier::Maintenance && !maintenance::is_due(batch);
        let groups = self.cursors[&batch.id()].iter();
        let heads = groups.filter_map(|(&group, &last)| Some((group, batch.queue.head_after(group, last)?)));
        if let Some((group, rank)) = heads.min_by_key(|(group, rank)| (goes_last(group.tier), group.tier, *rank)) {
            let turn = Turn { priority: rank.priority, path: rank.path, batch: batch.id(), rank, group };
            self.owners.entry(batch.owner().into()).or_default().push(Reverse(turn));
        }
    }
}
