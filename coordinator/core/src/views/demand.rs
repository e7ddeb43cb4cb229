//! How many lanes standing workers would run if there were room for all, which is what a scaler
//! goes by.
//!
//! Admission says whether a line's next lane lacks only room. This also counts what each such lane
//! would take from those behind it, so that a thousand lanes on an account that allows three ask
//! for three.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::labels;
use laneway_model::money::Usd;
use laneway_model::reason::Reason;
use laneway_model::time::{Now, Wall};
use laneway_proto::{AccountSpec, Demand, DemandRequest};

use crate::rules::budget::{self, BudgetScope};
use crate::rules::placement::Site;
use crate::rules::{account_choice, account_room, admit, claims};
use crate::state::{Blocked, MergePhase, ReadyLane, Scoped, State};

/// Lanes that share anything are counted one by one, and no further than this.
const MOST: u32 = 20_000;

/// What the lanes counted so far would have taken.
#[derive(Default)]
struct Taken<'a> {
    accounts: BTreeMap<&'a str, u32>,
    money: Scoped<Usd>,
    pools: BTreeMap<&'a str, usize>,
    locks: BTreeSet<&'a str>,
    /// The prefixes that a lane would be warming, each with its account.
    warming: BTreeSet<(Option<&'a str>, &'a str)>,
}

pub fn measure(state: &State, now: Now, request: &DemandRequest) -> Demand {
    let scaled = state
        .workers()
        .all()
        .filter(|worker| worker.is_standing() && worker.has_labels(&request.labels));
    // The leases of a worker that has yet to dial a new leader count too.
    let unknown = state.leases().workers().filter(|name| {
        state.workers().get(name).is_none() && state.sandboxes().named(name).is_none()
    });
    let running = scaled
        .map(|worker| &worker.name)
        .chain(unknown)
        .map(|name| state.leases().usage(name).slots())
        .sum();

    let mut taken = Taken::default();
    let mut startable = 0;
    for batch in state.batches().values().filter(|batch| !batch.is_local()) {
        let mut room = batch.parallel_room().unwrap_or(u32::MAX);
        for ready in batch.heads() {
            let lanes = batch
                .queue()
                .line(ready.line)
                .lane_count()
                .min(room)
                .min(MOST - startable);
            if lanes > 0 && would_use_a_worker(state, ready.cheapest_in_line(), request, now) {
                let more = taken.take_line(state, ready, lanes, now.wall);
                startable += more;
                room -= more;
            }
        }
    }
    Demand {
        running,
        startable: startable + for_merge_queues(state, request),
    }
}

/// The jobs that lack only room, and one slot's worth if a pull request has nobody to look at it.
fn for_merge_queues(state: &State, request: &DemandRequest) -> u32 {
    let would_use_a_worker = |blocked: &&Blocked| {
        let mut labels = blocked.shape.needs.labels.iter();

        !state.batch(blocked.lane.0).is_local()
            && (blocked.reason.is_lack_of_room() || blocked.reason == Reason::Queued)
            && labels.all(|label| labels::meets(&request.labels, label))
    };
    let queues = state.merge_queues().all().values();
    let blocked = queues.filter_map(|queue| queue.schedule.blocked.as_ref());
    let jobs: u32 = blocked.filter(would_use_a_worker).map(|it| it.jobs).sum();

    let needs_a_looker = state.batches().values().any(|batch| {
        let has_its_own = batch.is_local() || batch.watch().is_by_the_leader;
        !has_its_own
            && batch.by_phase().merging.keys().any(|&phase| {
                matches!(
                    phase,
                    MergePhase::Checks | MergePhase::HandedOver | MergePhase::Review
                )
            })
    });

    jobs.max(needs_a_looker.into())
}

fn would_use_a_worker(
    state: &State,
    ready: ReadyLane<'_>,
    request: &DemandRequest,
    now: Now,
) -> bool {
    if !ready
        .shape
        .needs
        .labels
        .iter()
        .all(|label| labels::meets(&request.labels, label))
    {
        return false;
    }
    match admit::admit(state, ready, now) {
        Ok(placement) => matches!(placement.site, Site::Worker(_)),
        Err(reason) => reason.is_lack_of_room() || reason == Reason::Queued,
    }
}

impl<'a> Taken<'a> {
    /// How many lanes of this head's line could start, up to `most`.
    fn take_line(&mut self, state: &'a State, head: ReadyLane<'a>, most: u32, now: Wall) -> u32 {
        let least = head.cheapest_in_line().estimate();
        let (mut count, mut too_much) = (0, Usd(u64::MAX));
        for ready in head.whole_line() {
            if count == most || too_much == least {
                break;
            } else if ready.estimate() >= too_much {
                continue;
            } else if self.take(state, ready, now) {
                count += 1;
            } else {
                too_much = ready.estimate();
            }
        }
        count
    }

    /// False if one more lane like this could not start.
    fn take(&mut self, state: &'a State, ready: ReadyLane<'a>, now: Wall) -> bool {
        let needs = &ready.shape.needs;
        let has_an_item = |pool: &String| {
            claims::free_items(state, pool) > self.pools.get(&**pool).copied().unwrap_or(0)
        };
        if needs.locks.iter().any(|lock| self.locks.contains(&**lock))
            || !needs.pools.iter().all(has_an_item)
        {
            return false;
        }

        let is_funded = if ready.shape.needs_an_account() {
            account_choice::usable(state, ready.batch, ready.shape)
                .any(|account| self.take_on(state, ready, Some(account), now))
        } else {
            self.take_on(state, ready, None, now)
        };
        if is_funded {
            self.locks.extend(needs.locks.iter().map(String::as_str));
            for pool in &needs.pools {
                *self.pools.entry(pool).or_default() += 1;
            }
        }
        is_funded
    }

    fn take_on(
        &mut self,
        state: &'a State,
        ready: ReadyLane<'a>,
        account: Option<&'a AccountSpec>,
        now: Wall,
    ) -> bool {
        let name = account.map(|account| &*account.name);
        let prefix = ready.shape.needs.prefix.as_deref();
        let (Ok(need), Ok(is_warm)) = (
            budget::reserve(state, ready, account),
            state.is_warm(name, prefix, now),
        ) else {
            return false;
        };

        if let Some(account) = account {
            let running = account_room::running(state, &account.name)
                + self.accounts.get(&*account.name).unwrap_or(&0);
            if account_room::bar_with(state, account, running, now).is_some() {
                return false;
            }
        }
        let scopes = budget::scopes(state, ready.batch, name);
        if need > Usd::ZERO
            && !scopes
                .clone()
                .all(|scope| scope.could_fit(scope.held.open + self.money.get(scope.scope) + need))
        {
            return false;
        }
        if !is_warm && prefix.is_some_and(|prefix| !self.warming.insert((name, prefix))) {
            return false;
        }

        for BudgetScope { scope, .. } in scopes {
            self.money.set(scope, self.money.get(scope) + need);
        }
        if let Some(name) = name {
            *self.accounts.entry(name).or_default() += 1;
        }
        true
    }
}
