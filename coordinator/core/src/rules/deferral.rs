//! What a deferred attempt's cause and times come to.

use std::time::Duration;

use laneway_model::money::Usd;
use laneway_model::settings::Settings;
use laneway_model::time::Wall;

use crate::rules::verdict::Verdict;
use crate::state::{Deferral, DeferralCause};

/// However soon a lane asks to run again, it does not spin.
const LEAST: Duration = Duration::from_millis(100);

/// What a deferred lane waits for.
pub enum Wait<'a> {
    /// The account is held. `is_counted` is true if the attempt named no time and got no work done.
    UsageLimit {
        until: Wall,
        is_counted: bool,
    },
    RateLimit {
        until: Wall,
    },
    /// The lane stays off this worker.
    HostBusy {
        until: Wall,
    },
    /// The account is out of use until a person clears it.
    AccountOut,
    /// The lane starts again when it can reserve this much.
    Money(Usd),
    /// The lane is parked until a person resumes the batch. With an id, that lane's pull request
    /// must be merged first.
    Resume {
        unmerged_parent: Option<&'a str>,
    },
    Outage {
        delay: Option<Duration>,
    },
    Other {
        delay: Option<Duration>,
    },
}

pub fn wait_for<'a>(deferral: &'a Deferral, verdict: &Verdict, settings: &Settings) -> Wait<'a> {
    let Verdict { lease, result, .. } = verdict;
    // A time that had passed before the attempt began tells nothing.
    let retry_at = deferral.retry_at.filter(|at| *at > lease.started_at);
    let asked = retry_at
        .map(|at| at - verdict.ended_at())
        .or(deferral.retry_in);
    let after = |usual: Duration| verdict.ended_at() + asked.unwrap_or(usual).max(LEAST);
    let got_work_done = result.has_progressed
        || result.spending.spent > Usd::ZERO
        || result.spending.told > Some(Usd::ZERO);

    match &deferral.cause {
        DeferralCause::Budget(refused) => Wait::Money(*refused),
        DeferralCause::OwnBudget => Wait::Resume {
            unmerged_parent: None,
        },
        DeferralCause::ParentUnmerged(parent) => Wait::Resume {
            unmerged_parent: Some(parent),
        },
        DeferralCause::RateLimit if asked.is_none_or(|asked| asked <= settings.rate_limit_max) => {
            Wait::RateLimit {
                until: after(settings.rate_limit_delay),
            }
        }
        DeferralCause::UsageLimit | DeferralCause::RateLimit => Wait::UsageLimit {
            until: after(settings.usage_limit_hold),
            is_counted: asked.is_none() && !got_work_done,
        },
        DeferralCause::HostBusy => Wait::HostBusy {
            until: after(settings.host_busy_delay),
        },
        DeferralCause::AccountOut if lease.account.is_some() => Wait::AccountOut,
        DeferralCause::Outage if verdict.has_fetched => Wait::Outage { delay: asked },
        DeferralCause::AccountOut | DeferralCause::Outage | DeferralCause::Other => {
            Wait::Other { delay: asked }
        }
    }
}
