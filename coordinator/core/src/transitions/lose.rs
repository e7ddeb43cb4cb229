//! Writes off an attempt whose worker will not report it. It is charged its whole reservation until
//! its worker tells otherwise.

use laneway_model::ids::Fence;
use laneway_model::time::Now;

use crate::effects::Effects;
use crate::rules::verdict::Witness;
use crate::state::{AttemptResult, Outcome, Spending, State, Stop};
use crate::transitions::settle;

/// Why an attempt ends with no report.
#[derive(Clone, Copy)]
pub enum Loss {
    Dead,
    Expired,
    /// A person ran `retry` on a lane that waited for its worker.
    GivenUp,
    /// The lease comes from a backup, and the attempt has ended since.
    BeforeRestore,
}

pub fn lose(state: &mut State, now: Now, fence: Fence, loss: Loss, out: &mut Effects) {
    if state.is_writable() {
        within_a_transition(state, now, fence, loss, out);
        out.end_transition();
    }
}

/// As [`lose`], for a caller whose own writes must land with these.
pub fn within_a_transition(
    state: &mut State,
    now: Now,
    fence: Fence,
    loss: Loss,
    out: &mut Effects,
) {
    let cause = match loss {
        Loss::Dead => "its worker died",
        Loss::Expired => "its worker was out of touch until the lease ran out",
        Loss::GivenUp => "its worker was out of touch, and it was retried",
        Loss::BeforeRestore => "it ended after the backup was taken, so its result is unknown",
    };
    let was_to_stop = matches!(
        state.stop_cause(state.lease(fence)),
        Some(Stop::Cancelled | Stop::Paused)
    );
    let outcome = if was_to_stop {
        Outcome::Stopped
    } else {
        Outcome::Lost
    };
    let detail = format!("{cause}{}", state.sandboxes().remark(fence));

    let result = AttemptResult::presumed(
        outcome,
        detail,
        Spending {
            is_unknown: true,
            ..Spending::default()
        },
    );
    settle::settle(state, now, fence, result, Witness::Presumed, out);
}
