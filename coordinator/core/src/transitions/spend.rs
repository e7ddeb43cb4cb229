//! Books what running lanes spend, and answers those that ask for more than they have reserved.

use laneway_model::ids::Fence;
use laneway_model::if_set;
use laneway_model::money::Usd;
use laneway_model::reason::Reason;
use laneway_model::time::Now;
use laneway_proto::{Allowance, Tally, to_worker};

use crate::action::SessionId;
use crate::effects::Effects;
use crate::rules::allowance::{self, SpendDecision};
use crate::state::{SpendRequest, State, Stop};
use crate::transitions::stop;

pub fn tally(state: &mut State, now: Now, session: SessionId, tally: Tally, out: &mut Effects) {
    let fence = Fence(tally.fence);
    let Some(lease) = state
        .leases()
        .get(fence)
        .filter(|lease| state.workers().session_of(lease) == Some(session))
    else {
        return;
    };
    let since = lease
        .ask
        .filter(|ask| ask.number == tally.ask)
        .map_or(now.boot, |ask| ask.since);

    if Usd(tally.spent) > lease.payer.spent() && state.is_writable() {
        state.book_spending(fence, Usd(tally.spent), out);
    }
    if tally.warm {
        state.note_first_response(fence);
    }
    state.set_ask(
        fence,
        if_set(Usd(tally.wants)).map(|wants| SpendRequest {
            number: tally.ask,
            wants,
            since,
        }),
    );
}

/// Answers the requests that can be answered, the oldest attempt's first.
pub fn serve(state: &mut State, now: Now, out: &mut Effects) {
    let mut waiting = Vec::new();
    for fence in state.leases().asking() {
        match allowance::decide(state, state.lease(fence)) {
            SpendDecision::Ignore => state.set_ask(fence, None),
            SpendDecision::Allow => allow(state, fence, out),
            SpendDecision::Refuse(reason) => answer(state, fence, Some(reason), out),
            SpendDecision::Wait => waiting.push(fence),
        }
        out.end_transition();
    }

    for fence in waiting {
        if let Some(other) = allowance::who_gives_way(state, state.lease(fence), now.boot) {
            give_way(state, other, out);
            out.end_transition();
        }
    }
}

fn allow(state: &mut State, fence: Fence, out: &mut Effects) {
    let lease = state.lease(fence);
    if lease.asked() > Usd::ZERO {
        let reserved = lease.payer.reserved() + lease.asked() + allowance::headroom(state, lease);
        state.begin_today(out);
        state.save_lease(fence, out, |lease| {
            lease.payer = lease.payer.with_reserved(reserved)
        });
    }
    answer(state, fence, None, out);
}

fn answer(state: &mut State, fence: Fence, refusal: Option<Reason>, out: &mut Effects) {
    let lease = state.lease(fence);
    if let Some(reason) = &refusal {
        out.note(
            state
                .batch(lease.batch)
                .lease_note(lease, format!("may not spend: {reason}")),
        );
    }
    if let Some(session) = state.workers().session_of(lease) {
        let allowance = Allowance {
            fence: fence.0,
            reserved: lease.payer.reserved().0,
            ask: lease.ask.map_or(0, |ask| ask.number),
            refusal: refusal.map(|reason| reason.to_string()).unwrap_or_default(),
        };
        out.send(session, to_worker::Message::Allowance(allowance));
    }
    state.set_ask(fence, None);
}

/// Stops an attempt, so that its reservation goes to others. Its lane starts again when it can
/// reserve what it was waiting for.
fn give_way(state: &mut State, fence: Fence, out: &mut Effects) {
    state.save_lease(fence, out, |lease| {
        lease.wanted = lease.ask.take().map_or(Usd::ZERO, |ask| ask.wants) - lease.payer.spent()
    });
    stop::stop(state, fence, Stop::Budget, out);
}
