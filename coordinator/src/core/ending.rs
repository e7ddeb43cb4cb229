//! What becomes of a lane after each kind of ending.

use std::time::Duration;

use laneway_model::settings::Settings;
use laneway_model::time::Wall;
use laneway_proto::{Ending, LaneRecord, LaneState, LeaseRecord, OnLost};

use super::deferral::Deferral;

pub struct Ended<'a> {
    pub ending: Ending,
    pub deferral: Option<&'a Deferral>,
    pub lease: &'a LeaseRecord,
    pub retries: u32,
    /// The batch's.
    pub nudges: u32,
    pub now: Wall,
}

fn doubled(first: Duration, times: u32, most: Duration) -> Duration {
    first.saturating_mul(1 << times.min(20)).min(most)
}

/// The lane's final state. With `None` it goes back into the queue, as its record now says.
pub fn next_step(record: &mut LaneRecord, ended: &Ended<'_>, settings: &Settings) -> Option<LaneState> {
    record.wants = ended.lease.wants;
    record.unmerged_parent.clear();
    record.busy.retain(|_, until| Wall(*until) > ended.now);
    match ended.ending {
        Ending::Succeeded => Some(LaneState::Succeeded),
        Ending::NotNeeded => Some(LaneState::NotNeeded),
        Ending::NeedsHuman => Some(LaneState::NeedsHuman),
        Ending::Split => Some(LaneState::Split),
        Ending::Failed | Ending::TimedOut => {
            record.not_before =
                (ended.now + doubled(settings.retry_delay, record.failures, settings.retry_delay_max)).0;
            record.failures += 1;
            (record.failures > ended.retries).then_some(LaneState::Failed)
        }
        Ending::Error => {
            record.errors += 1;
            (record.errors > settings.relaunches).then_some(LaneState::Failed)
        }
        Ending::Lost => {
            record.losses += 1;
            match ended.lease.on_lost() {
                OnLost::Retry => (record.losses > settings.resumes).then_some(LaneState::Failed),
                OnLost::Fail => Some(LaneState::Failed),
                // There is no worker left to wait for, and only a person may repeat this lane's effects.
                OnLost::Wait => Some(LaneState::NeedsHuman),
            }
        }
        Ending::Blocked => {
            record.blocks += 1;
            None
        }
        Ending::Deferred => {
            record.deferrals += u32::from(defer(record, ended, settings));
            (record.deferrals >= settings.deferrals || record.outages >= settings.outages).then_some(LaneState::Failed)
        }
        Ending::Stopped | Ending::None => None,
    }
}

/// True if the deferral counts.
fn defer(record: &mut LaneRecord, ended: &Ended<'_>, settings: &Settings) -> bool {
    let after = |delay: Option<Duration>, times: u32| {
        let usual = doubled(settings.defer_delay, times, settings.defer_delay_max);
        (ended.now + delay.unwrap_or(usual).min(settings.defer_delay_max)).0
    };
    match *ended.deferral.unwrap_or(&Deferral::Other { delay: None }) {
        // The hold gates the retry, so with another account free the lane starts at once.
        Deferral::UsageLimit { counted, .. } if !ended.lease.account.is_empty() => return counted,
        Deferral::UsageLimit { until, counted } => {
            record.not_before = until.0;
            return counted;
        }
        Deferral::Other { delay } => {
            record.not_before = after(delay, record.deferrals);
            return true;
        }
        Deferral::Outage { delay } => {
            record.not_before = after(delay, record.outages);
            record.outages += 1;
        }
        Deferral::ParentUnmerged(ref parent) => {
            record.stalled = Some(ended.nudges);
            record.unmerged_parent.clone_from(parent);
        }
        Deferral::RateLimit { until } => record.not_before = until.0,
        Deferral::HostBusy { until } => _ = record.busy.insert(ended.lease.worker.clone(), until.0),
        Deferral::Budget(wants) => record.wants = wants.0,
        Deferral::OwnBudget => record.stalled = Some(ended.nudges),
        Deferral::AccountOut => {}
    }
    false
}
