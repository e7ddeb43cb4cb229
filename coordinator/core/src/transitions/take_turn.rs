//! Gives one attempt at a time the turn to merge into a base. The turn is one of the lease's
//! claims, so it survives a failover and ends with the lease.

use laneway_model::repo;
use laneway_model::time::Now;
use laneway_proto::{Turn, TurnRequest};

use crate::action::Refusal;
use crate::effects::Effects;
use crate::rules::checkout;
use crate::state::State;

pub fn take_turn(
    state: &mut State,
    now: Now,
    request: &TurnRequest,
    out: &mut Effects,
) -> Result<Turn, Refusal> {
    let Some(lease) = state.lease_of(request.attempt.as_ref()) else {
        return Ok(Turn::default());
    };
    let batch = state.batch(lease.batch);
    let Some(repo) = &batch.settings().repo else {
        return Ok(Turn::default());
    };
    repo::check_branch(&request.base)
        .map_err(|cause| Refusal::Conflict(format!("the base {cause}")))?;

    let fence = lease.fence;
    let closing = checkout::closing(batch, lease.lane);
    let claim = format!("merge {} {}", repo::identity(&repo.url), request.base);
    let holder = state.leases().holder_of(&claim).map(|lease| lease.fence);

    if request.give_back {
        if holder == Some(fence) && state.is_writable() {
            state.save_lease(fence, out, |lease| {
                lease.claims.held.retain(|held| *held != claim)
            });
        }
        return Ok(Turn {
            is_yours: false,
            closing,
        });
    }
    if holder == Some(fence) {
        return Ok(Turn {
            is_yours: true,
            closing,
        });
    }

    let is_first = state.merge_lines_mut().stand_in(&claim, fence, now.boot);
    let is_yours = is_first && holder.is_none() && state.is_writable();
    if is_yours {
        state.merge_lines_mut().leave(&claim, fence);
        state.save_lease(fence, out, |lease| lease.claims.held.push(claim));
    }
    Ok(Turn { is_yours, closing })
}
