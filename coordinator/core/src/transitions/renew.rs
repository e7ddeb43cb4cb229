//! Takes what a worker says while its attempts run: heartbeats, which renew leases, and what each
//! attempt is doing.

use laneway_model::ids::Fence;
use laneway_model::limits;
use laneway_model::text::clip;
use laneway_model::time::Now;
use laneway_proto::{Activity, Heartbeat, Renewal, to_worker};

use crate::action::{Action, SessionId};
use crate::effects::Effects;
use crate::state::State;

pub fn heartbeat(
    state: &mut State,
    now: Now,
    session: SessionId,
    heartbeat: Heartbeat,
    out: &mut Effects,
) {
    let Some(worker) = state.workers().on(session) else {
        return;
    };
    let Heartbeat {
        pulse,
        mut fences,
        offers,
    } = heartbeat;
    let pulse = pulse.unwrap_or_default();
    fences.retain(|&fence| {
        state
            .leases()
            .get(Fence(fence))
            .is_some_and(|lease| lease.is_held_from(&worker.identity.home))
    });

    state.hear(&worker.name.clone(), pulse, offers, now.boot);
    for &fence in &fences {
        state.renew_lease(Fence(fence), now);
    }
    out.renewals.push(Action::Send(
        session,
        to_worker::Message::Renewal(Renewal {
            sent: pulse.sent,
            fences,
        }),
    ));
}

pub fn activity(state: &mut State, session: SessionId, mut activity: Activity) {
    let fence = Fence(activity.fence);
    if state
        .leases()
        .get(fence)
        .and_then(|lease| state.workers().session_of(lease))
        == Some(session)
    {
        activity.doing = clip(&activity.doing, limits::DOING_BYTES).into_owned();
        state.set_activity(fence, activity);
    }
}
