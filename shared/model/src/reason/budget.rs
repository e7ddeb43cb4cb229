//! Why money cannot be reserved.

use std::fmt;

use laneway_proto::WayOut;

use super::Name;
use crate::money::Usd;
use crate::time::Wall;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cap {
    Lane {
        batch: Name,
    },
    /// `enough` would cover all that is left of the batch, by its estimates.
    Batch {
        batch: Name,
        enough: Usd,
    },
    /// The batch's own `day_usd`.
    BatchDay(Name),
    Owner(Name),
    Account(Name),
    Day,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub cap: Cap,
    pub of: Usd,
    pub spent: Usd,
    /// What running lanes have reserved, with what they are still asking for.
    pub reserved: Usd,
    pub wants: Usd,
    /// The end of the day, if a new day helps.
    pub until: Option<Wall>,
}

impl Shortfall {
    /// The setting that raises the cap, with an amount to offer.
    pub(super) fn way_out(&self) -> (WayOut, Usd) {
        let doubled = (self.of + self.of)
            .max(self.spent + self.wants)
            .max(Usd(10_000));
        match self.cap {
            Cap::Lane { .. } => (WayOut::CostMax, doubled),
            Cap::Batch { enough, .. } => (WayOut::Budget, enough),
            Cap::BatchDay(_) => (WayOut::DayBudget, doubled),
            Cap::Owner(_) | Cap::Account(_) | Cap::Day => (WayOut::None, Usd::ZERO),
        }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            cap,
            of,
            spent,
            reserved,
            wants,
            until,
        } = self;
        if *wants > Usd::ZERO {
            write!(f, "needs {wants}, and ")?;
        }

        match cap {
            Cap::Lane { .. } => write!(f, "its `cost.max`"),
            Cap::Batch { batch, .. } => write!(f, "the budget of {batch}"),
            Cap::BatchDay(batch) => write!(f, "today's budget of {batch}"),
            Cap::Owner(owner) => write!(f, "today's budget of the owner `{owner}`"),
            Cap::Account(account) => write!(f, "today's budget of the account `{account}`"),
            Cap::Day => write!(f, "today's budget of the fleet"),
        }?;

        write!(
            f,
            " has {} of {of} left ({spent} spent",
            *of - *spent - *reserved
        )?;
        if *reserved > Usd::ZERO {
            write!(f, ", {reserved} reserved")?;
        }

        write!(f, "); ")?;
        if let Some(until) = until {
            write!(f, "the next day starts at {}, or ", until.to_the_second())?;
        }

        match cap {
            Cap::Lane { batch } => write!(
                f,
                "raise it in the batch file, or with `laneway set {batch} cost.max={}`",
                self.way_out().1.number()
            ),
            Cap::Batch { batch, enough } => write!(
                f,
                "`laneway set {batch} budget.usd={}` raises it",
                enough.number()
            ),
            Cap::BatchDay(batch) => write!(f, "`laneway set {batch} budget.day_usd=…` raises it"),
            Cap::Owner(_) | Cap::Account(_) | Cap::Day => {
                write!(f, "`laneway apply` a higher `day_usd`")
            }
        }
    }
}
