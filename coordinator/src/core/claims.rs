//! Locks and pool items, each of which one lease holds at a time.

use std::collections::BTreeMap;

use laneway_model::reason::Reason;

use super::State;
use super::batch::Batch;
use super::shape::Shape;

#[derive(Default)]
pub struct Claims {
    pub held: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

fn lock_claim(lock: &str) -> String {
    format!("lock {lock}")
}

pub fn locks_are_free(state: &State, batch: &Batch, shape: &Shape) -> Result<(), Reason> {
    let taken = shape.locks.iter().find_map(|lock| Some((lock, state.leases.holder_of(&lock_claim(lock))?)));
    let Some((lock, lease)) = taken else { return Ok(()) };
    let theirs = Some(&state.batches[&lease.batch()]).filter(|theirs| theirs.owner() == batch.owner());
    let holder = theirs.map(|theirs| (theirs.name.clone(), theirs.plan.lane(lease.record.lane).id.clone()));
    Err(Reason::Lock { lock: lock.as_str().into(), holder })
}

/// An item that each host has its own of counts as many, since every new worker brings one.
pub fn free_items(state: &State, pool: &str) -> usize {
    let items = state.fleet.pools.get(pool).into_iter().flatten();
    let free = items.filter(|item| state.leases.holder_of(&item.claim("")).is_none());
    free.map(|item| if item.claim("") == item.claim("another") { 1 } else { u32::MAX as usize }).sum()
}

/// All that a lane of this shape would hold on this host, if an item of each of its pools is free there.
pub fn on_host(state: &State, shape: &Shape, host: &str) -> Result<Claims, Reason> {
    let mut claims = Claims { held: shape.locks.iter().map(|lock| lock_claim(lock)).collect(), ..Claims::default() };
    for pool in shape.pools.iter() {
        let items = state.fleet.pools.get(pool).map_or(&[][..], Vec::as_slice);
        let free = items.iter().map(|item| (item, item.claim(host)));
        let mut free = free.filter(|(_, claim)| state.leases.holder_of(claim).is_none());
        // Two pools may share an item. The lane gets two things if there are two.
        let best = free.clone().find(|(_, claim)| !claims.held.contains(claim)).or_else(|| free.next());
        let (item, claim) =
            best.ok_or_else(|| Reason::Pool { pool: pool.as_str().into(), items: items.len() as u32 })?;
        claims.variables.extend(item.variables.clone());
        claims.held.push(claim);
    }
    Ok(claims)
}
