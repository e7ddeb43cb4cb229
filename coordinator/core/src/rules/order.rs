//! The order in which one pass looks at lanes: by priority, then by the owners' fair shares, then
//! by the longest path.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use laneway_model::ids::BatchId;
use laneway_model::lane::Priority;

use crate::rules::maintenance;
use crate::state::{Batch, Group, Rank, Scope, State, Tier};

/// A batch's next lane. The smaller goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct NextLane {
    priority: Priority,
    path: Reverse<u64>,
    pub batch: BatchId,
    pub rank: Rank,
    group: Group,
}

pub struct PassOrder {
    /// For each batch, the groups that are still in this pass, each with the last lane that was
    /// looked at.
    cursors: BTreeMap<BatchId, BTreeMap<Group, Option<Rank>>>,
    /// For each owner, the next lane of each of its batches.
    owners: BTreeMap<String, BinaryHeap<Reverse<NextLane>>>,
}

impl PassOrder {
    pub fn new(state: &State) -> Self {
        let mut order = Self {
            cursors: BTreeMap::new(),
            owners: BTreeMap::new(),
        };
        for batch in state
            .batches()
            .values()
            .filter(|batch| batch.queue().unparked() > 0)
        {
            order.cursors.insert(
                batch.id(),
                batch.queue().groups().map(|group| (group, None)).collect(),
            );
            order.offer(batch);
        }
        order
    }

    /// The lane's batch does not come up again, unless the caller goes on with it.
    pub fn next(&mut self, state: &State) -> Option<NextLane> {
        let waiting = self
            .owners
            .iter_mut()
            .filter(|(_, lanes)| !lanes.is_empty());
        let (_, lanes) = waiting.min_by_key(|(owner, lanes)| {
            let running = u64::from(state.leases().held_in(Scope::Owner(owner)).running);
            let weight = state
                .fleet()
                .owner(owner)
                .and_then(|owner| owner.weight)
                .unwrap_or(1000)
                .max(1);
            let share_in_use = (running << 32) / u64::from(weight);
            let front = lanes.peek().map(|Reverse(next)| next);
            // Equals take turns, which is what shares a single slot.
            (
                front.map(|next| next.priority),
                share_in_use,
                state.scheduling().last_served(owner),
                front.map(|next| next.batch),
            )
        })?;
        lanes.pop().map(|Reverse(next)| next)
    }

    /// Goes on with the lanes of this batch that come after this lane.
    pub fn go_on(&mut self, state: &State, after: &NextLane) {
        self.cursors
            .entry(after.batch)
            .or_default()
            .insert(after.group, Some(after.rank));
        self.offer(state.batch(after.batch));
    }

    /// Goes on with this batch, but without the lane's group.
    pub fn skip_group(&mut self, state: &State, of: &NextLane) {
        self.cursors.entry(of.batch).or_default().remove(&of.group);
        self.offer(state.batch(of.batch));
    }

    fn offer(&mut self, batch: &Batch) {
        let goes_last = |tier: Tier| tier == Tier::Maintenance && !maintenance::is_due(batch);
        let groups = self.cursors[&batch.id()].iter();
        let heads = groups
            .filter_map(|(&group, &last)| Some((group, batch.queue().head_after(group, last)?)));
        if let Some((group, rank)) =
            heads.min_by_key(|(group, rank)| (goes_last(group.tier), group.tier, *rank))
        {
            let next = NextLane {
                priority: rank.priority,
                path: rank.path,
                batch: batch.id(),
                rank,
                group,
            };
            self.owners
                .entry(batch.owner().into())
                .or_default()
                .push(Reverse(next));
        }
    }
}
