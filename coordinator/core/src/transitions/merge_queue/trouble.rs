//! Takes a job that has ended without a verdict.

use laneway_model::limits::DETAIL_BYTES;
use laneway_model::text::clip;
use laneway_model::time::Now;
use laneway_proto::MergeStage;

use crate::effects::Effects;
use crate::rules::next_step::doubled;
use crate::rules::queue_line::Front;
use crate::state::{AttemptResult, Outcome, State};
use crate::transitions::merge_queue::change;
use crate::transitions::merge_queue::finish_job::Ended;

/// After this many jobs in a row have ended in an error, the changes wait for a person.
const ERRORS: u32 = 5;

/// A job that errs or is lost blames nobody. The queue rests, for longer each time.
pub fn take_trouble(
    state: &mut State,
    now: Now,
    ended: &Ended,
    result: &AttemptResult,
    out: &mut Effects,
) {
    let settings = state.settings().clone();
    let record = state.merge_queue(ended.queue).record();
    let mut trouble = record.trouble.clone().unwrap_or_default();

    // Checks that ran side by side have met the same trouble, which counts once.
    if ended.lease.started_at.0 < trouble.until {
        return;
    }

    let rest = match &result.outcome {
        Outcome::Deferred(_) | Outcome::Lost | Outcome::Stopped => {
            trouble.outages += 1;

            let asked = match &result.outcome {
                Outcome::Deferred(deferral) => deferral.retry_in,
                _ => None,
            };
            let usual = doubled(
                settings.retry_delay,
                trouble.outages - 1,
                settings.defer_delay_max,
            );
            asked.unwrap_or(usual).min(settings.defer_delay_max)
        }
        _ => {
            trouble.errors += 1;
            doubled(
                settings.retry_delay,
                trouble.errors - 1,
                settings.retry_delay_max,
            )
        }
    };

    trouble.until = (now.wall + rest).0;
    trouble.cause = clip(&result.detail, DETAIL_BYTES).into_owned();
    trouble.worker = ended.lease.worker.to_string();

    if trouble.errors < ERRORS && trouble.outages < settings.outages {
        return state.edit_queue(ended.queue, out, |record| record.trouble = Some(trouble));
    }

    state.relist_changes();

    for entry in Front::of(state, state.merge_queue(ended.queue)).entries {
        change::move_to(state, now, entry.lane, MergeStage::Stuck, out, |merging| {
            merging.note.clone_from(&trouble.cause)
        });
    }

    state.edit_queue(ended.queue, out, |record| record.trouble = None);
}
