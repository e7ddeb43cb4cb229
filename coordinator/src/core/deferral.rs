//! What a deferred attempt's code and times come to.

use std::time::Duration;

use laneway_model::limits::ID_BYTES;
use laneway_model::money::Usd;
use laneway_model::repo::OUTAGE_CODE;
use laneway_model::settings::Settings;
use laneway_model::text::clip;
use laneway_model::time::Wall;
use laneway_proto::{BatchRecord, LeaseRecord, Report, Said};

#[derive(Clone, Debug)]
pub enum Deferral {
    UsageLimit {
        until: Wall,
        counted: bool,
    },
    RateLimit {
        until: Wall,
    },
    HostBusy {
        until: Wall,
    },
    AccountOut,
    /// It was refused this much, and then gave up.
    Budget(Usd),
    /// An agent stopped at a budget of its own.
    OwnBudget,
    /// The pull request of the lane with this id must be merged first.
    ParentUnmerged(String),
    /// A remote or a forge is out of reach, though the batch has fetched from it before.
    Outage {
        delay: Option<Duration>,
    },
    Other {
        delay: Option<Duration>,
    },
}

/// However soon a lane asks to run again, it does not spin.
const LEAST: Duration = Duration::from_millis(100);

impl Deferral {
    pub fn of(
        report: &Report,
        said: &Said,
        (lease, batch): (&LeaseRecord, &BatchRecord),
        ended_at: Wall,
        settings: &Settings,
    ) -> Self {
        // A time that had passed before the attempt began tells nothing.
        let at = Some(Wall(said.retry_at)).filter(|at| *at > Wall(lease.started_at));
        let asked = at.map(|at| at - ended_at).or(said.retry_in_us.map(Duration::from_micros));
        let after = |usual: Duration| ended_at + asked.unwrap_or(usual).max(LEAST);
        let got_work_done = report.progressed || report.spent > 0 || said.cost > Some(0);
        match &*said.code {
            _ if report.own_budget => Self::OwnBudget,
            _ if !report.unmerged_parent.is_empty() => {
                Self::ParentUnmerged(clip(&report.unmerged_parent, ID_BYTES).into())
            }
            OUTAGE_CODE if batch.has_fetched || report.base_tip.is_some() => Self::Outage { delay: asked },
            "rate_limit" if asked.is_none_or(|asked| asked <= settings.rate_limit_max) => {
                Self::RateLimit { until: after(settings.rate_limit_delay) }
            }
            "usage_limit" | "rate_limit" => {
                Self::UsageLimit { until: after(settings.usage_limit_hold), counted: asked.is_none() && !got_work_done }
            }
            "host_busy" => Self::HostBusy { until: after(settings.host_busy_delay) },
            "out_of_credit" | "bad_credential" if !lease.account.is_empty() => Self::AccountOut,
            _ => Self::Other { delay: asked },
        }
    }
}
