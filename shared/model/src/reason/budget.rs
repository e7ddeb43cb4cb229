//! Why money cannot be reserved.

use std::fmt;

use super::Name;
use crate::money::Usd;
use crate::time::Wall;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cap {
    /// `local` is true if the batch belongs to a `run`.
    Lane {
        local: bool,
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
            Cap::Lane { local: true } => write!(
                f,
                "raise it in the batch file, and `laneway run` that again"
            ),
            Cap::Lane { local: false } => write!(
                f,
                "raise it in the batch file, and `laneway submit --update` that"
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
