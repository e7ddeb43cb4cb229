//! Locks and pool items, each of which one lease holds at a time.

use laneway_model::reason::Reason;

use crate::state::{Claims, ReadyLane, Shape, State};

fn lock_claim(lock: &str) -> String {
    format!("lock {lock}")
}

pub fn locks_are_free(state: &State, ready: ReadyLane<'_>) -> Result<(), Reason> {
    for lock in &ready.shape.needs.locks {
        if let Some(lease) = state.leases().holder_of(&lock_claim(lock)) {
            // An owner is not told the names of another's lanes.
            let theirs = state.batch(lease.batch);
            let holder = (theirs.owner() == ready.batch.owner())
                .then(|| (theirs.name().clone(), theirs.lane_id(lease.lane).clone()));
            return Err(Reason::Lock {
                lock: lock.as_str().into(),
                holder,
            });
        }
    }
    Ok(())
}

/// How many of the pool's items are free. An item that each host has its own of counts as many,
/// since every new worker brings one.
pub fn free_items(state: &State, pool: &str) -> usize {
    let free = state
        .fleet()
        .pool(pool)
        .iter()
        .filter(|item| state.leases().holder_of(&item.claim("")).is_none());
    free.map(|item| {
        if item.is_per_host {
            u32::MAX as usize
        } else {
            1
        }
    })
    .sum()
}

/// All that a lane of this shape would hold on this host, if an item of each of its pools is free
/// there.
pub fn on_host(state: &State, shape: &Shape, host: &str) -> Result<Claims, Reason> {
    let mut claims = Claims {
        held: shape
            .needs
            .locks
            .iter()
            .map(|lock| lock_claim(lock))
            .collect(),
        ..Claims::default()
    };
    for pool in &shape.needs.pools {
        let items = state.fleet().pool(pool);
        let mut free = items
            .iter()
            .map(|item| (item, item.claim(host)))
            .filter(|(_, claim)| state.leases().holder_of(claim).is_none());

        // Two pools may share an item. The lane gets two items if there are two.
        let best = free
            .clone()
            .find(|(_, claim)| !claims.held.contains(claim))
            .or_else(|| free.next());
        let (item, claim) = best.ok_or_else(|| Reason::Pool {
            pool: pool.as_str().into(),
            items: items.len() as u32,
        })?;
        claims.variables.extend(item.variables.clone());
        claims.held.push(claim);
    }
    Ok(claims)
}
