//! Why an account takes no further lane.

use std::fmt;

use super::{Code, Name};
use crate::text::count;
use crate::time::Wall;
use crate::units::Percent;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bar {
    Concurrency {
        limit: u32,
        configured: u32,
    },
    /// `window` is empty when there has been no reading.
    Room {
        window: Name,
        used: Percent,
        share: Percent,
        max_used: Percent,
        resets_at: Option<Wall>,
    },
    Hold {
        until: Wall,
        manual: bool,
    },
    Out {
        cause: Name,
    },
    /// The account is a subscription that costs dollars, so a lane under a cap has it to itself.
    Billed,
}

impl Bar {
    pub fn code(&self) -> Code {
        match self {
            Self::Concurrency { .. } | Self::Billed => Code::AccountConcurrency,
            Self::Room { .. } => Code::AccountRoom,
            Self::Hold { .. } => Code::AccountHold,
            Self::Out { .. } => Code::AccountOut,
        }
    }

    pub fn until(&self) -> Option<Wall> {
        match self {
            Self::Room { resets_at, .. } => *resets_at,
            Self::Hold { until, .. } => Some(*until),
            Self::Concurrency { .. } | Self::Out { .. } | Self::Billed => None,
        }
    }
}

/// What bars the account that is likely to have room first, of those that a lane may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccountBar {
    pub account: Name,
    pub running: u32,
    pub bar: Bar,
    /// How many further accounts the lane may use. None of them has room.
    pub others: u32,
}

impl fmt::Display for AccountBar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            account,
            running,
            bar,
            others,
        } = self;
        if *others > 0 {
            write!(f, "none of its {} accounts has room: ", others + 1)?;
        }

        let lanes = count(*running, "lane");
        match bar {
            Bar::Concurrency { limit, configured } if limit < configured => write!(
                f,
                "`{account}` runs {lanes}, and rate limits have cut its concurrency from {configured} to {limit}; \
                 each success gives one back, `laneway holds clear {account}` all"
            ),
            Bar::Concurrency { limit, .. } => write!(
                f,
                "`{account}` runs {lanes}, and its `concurrency` is {limit}; \
                 raise it in the fleet file, and `laneway apply` that"
            ),
            Bar::Room {
                window,
                used,
                share,
                max_used,
                resets_at,
            } => {
                let window = if window.is_empty() {
                    String::new()
                } else {
                    format!(" of `{window}`")
                };
                write!(
                    f,
                    "`{account}` has used {used}{window} and runs {lanes} at {share} each, "
                )?;
                write!(f, "so one more would pass its `max_used` of {max_used}; ")?;
                if let Some(at) = resets_at {
                    write!(f, "the window resets at {}, or ", at.to_the_second())?;
                }
                write!(f, "`laneway apply` a higher `max_used`")
            }
            Bar::Hold { until, manual } => write!(
                f,
                "`{account}` is held until {}, {}; `laneway holds clear {account}` lifts the hold",
                until.to_the_second(),
                if *manual {
                    "by hand"
                } else {
                    "after a usage limit"
                }
            ),
            Bar::Billed => write!(
                f,
                "`{account}` bills a key or paid overage with no meter, so under a cap it runs one lane at a time; \
                 an account with that key is metered, and runs more"
            ),
            Bar::Out { cause } => {
                write!(
                    f,
                    "`{account}` is out of use ({cause}); mend that, then `laneway holds clear {account}`"
                )
            }
        }
    }
}
