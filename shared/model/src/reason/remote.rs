//! Why a lane has no sandbox.

use std::fmt;
use std::time::Duration;

use super::{Code, Name};
use crate::text::count;
use crate::time::Wall;
use crate::units::show_duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoSandbox {
    /// The sandbox is being made. `note` is what the provider has to say, if anything.
    Starting {
        provider: Name,
        note: Name,
    },
    /// The fleet lacks the provider. `name` is empty if the batch names no provider.
    NoProvider {
        name: Name,
    },
    Untried {
        provider: Name,
    },
    Resting {
        provider: Name,
        cause: Name,
        until: Option<Wall>,
    },
    /// Nothing is asked of a provider that cannot say what it has.
    Unlisted {
        provider: Name,
        cause: Name,
    },
    NoLabel {
        provider: Name,
        label: Name,
    },
    /// The only accounts for the lane's agent are a worker's own login or key, which a sandbox
    /// lacks.
    NoKey {
        agent: Name,
    },
    BatchMax {
        batch: Name,
        limit: u32,
    },
    ProviderMax {
        provider: Name,
        limit: u32,
    },
    Minutes(Minutes),
}

/// The tightest cap on sandbox time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Minutes {
    /// The cap's name in the batch file or the fleet file.
    pub field: &'static str,
    /// The batch that has the cap. It is `None` for a day's cap.
    pub batch: Option<Name>,
    pub needs: Duration,
    pub left: Duration,
    /// True if too little would be left even if every reservation came back.
    pub is_spent: bool,
    /// The end of the day, if a new day helps.
    pub until: Option<Wall>,
}

impl NoSandbox {
    pub fn code(&self) -> Code {
        match self {
            Self::Starting { .. }
            | Self::NoProvider { .. }
            | Self::Untried { .. }
            | Self::Resting { .. }
            | Self::Unlisted { .. }
            | Self::NoLabel { .. } => Code::Provider,
            Self::NoKey { .. } => Code::NoAgent,
            Self::BatchMax { .. } | Self::ProviderMax { .. } => Code::RemoteMax,
            Self::Minutes(_) => Code::Budget,
        }
    }

    pub fn until(&self) -> Option<Wall> {
        match self {
            Self::Resting { until, .. } | Self::Minutes(Minutes { until, .. }) => *until,
            Self::Starting { .. }
            | Self::NoProvider { .. }
            | Self::Untried { .. }
            | Self::Unlisted { .. }
            | Self::NoLabel { .. }
            | Self::NoKey { .. }
            | Self::BatchMax { .. }
            | Self::ProviderMax { .. } => None,
        }
    }
}

impl fmt::Display for NoSandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting { provider, note } if note.is_empty() => {
                write!(f, "its sandbox is starting on `{provider}`")
            }
            Self::Starting { provider, note } => {
                write!(f, "its sandbox has not started on `{provider}`: {note}")
            }
            Self::NoProvider { name } if name.is_empty() => {
                write!(
                    f,
                    "the fleet does not have just one provider; `laneway apply` one, or `laneway set BATCH remote.provider=NAME`"
                )
            }
            Self::NoProvider { name } => {
                write!(
                    f,
                    "the fleet has no provider `{name}`; `laneway apply` a fleet file that has"
                )
            }
            Self::Unlisted { provider, cause } => {
                write!(f, "`{provider}` cannot list its sandboxes: {cause}")
            }
            Self::Untried { provider } => {
                write!(f, "`{provider}` is making its first sandbox")
            }
            Self::Resting {
                provider,
                cause,
                until,
            } => {
                write!(f, "`{provider}` gave no sandbox: {cause}; ")?;
                match until {
                    Some(until) => write!(f, "it is asked again at {}", until.to_the_second()),
                    None => write!(f, "it is being tried again"),
                }
            }
            Self::NoLabel { provider, label } => {
                write!(
                    f,
                    "the sandboxes of `{provider}` lack the label {label}; add it to their `labels`, and `laneway apply`"
                )
            }
            Self::NoKey { agent } => {
                write!(
                    f,
                    "a sandbox has no login for `{agent}`; `laneway apply` an account that has a `key`"
                )
            }
            Self::BatchMax { batch, limit } => write!(
                f,
                "{batch} already has {}, all that its `remote.max` allows; `laneway set {batch} remote.max={}` raises it",
                count(*limit, "sandbox"),
                limit.saturating_mul(2)
            ),
            Self::ProviderMax { provider, limit } => {
                write!(
                    f,
                    "`{provider}` already has {}, all that its `max` allows; `laneway apply` a higher one",
                    count(*limit, "sandbox")
                )
            }
            Self::Minutes(Minutes {
                field,
                batch,
                needs,
                left,
                until,
                ..
            }) => {
                let [needs, left] = [*needs, *left].map(show_duration);
                write!(f, "a sandbox needs {needs}, and `{field}` leaves {left}; ")?;
                if let Some(until) = until {
                    write!(f, "the next day starts at {}, or ", until.to_the_second())?;
                }
                match batch {
                    Some(batch) => write!(f, "`laneway set {batch} {field}=MORE` raises it"),
                    None => write!(f, "`laneway apply` a higher one"),
                }
            }
        }
    }
}
