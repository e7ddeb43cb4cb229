//! The defaults of the rules, which the fleet file's `settings` change by name.

use std::collections::BTreeMap;
use std::time::Duration;

use laneway_proto::Maintenance;

use crate::time::micros;
use crate::units::{Percent, WHOLE, parse_duration};

/// What `maintenance: {}` stands for.
pub const MAINTENANCE: Maintenance = Maintenance {
    share: WHOLE / 4,
    when_idle: true,
};

/// A kind of value, which is stored as one number.
trait Kind {
    fn parse(text: &str) -> Result<u64, String>;
    fn from_stored(number: u64) -> Self;
}

impl Kind for Duration {
    fn parse(text: &str) -> Result<u64, String> {
        parse_duration(text).map(micros)
    }
    fn from_stored(number: u64) -> Self {
        Self::from_micros(number)
    }
}

impl Kind for u32 {
    fn parse(text: &str) -> Result<u64, String> {
        let number = text.trim().parse().ok().filter(|number| *number <= 1000);
        number.ok_or_else(|| "is not a whole number from 0 to 1000".into())
    }
    fn from_stored(number: u64) -> Self {
        number.min(1000) as Self
    }
}

impl Kind for Percent {
    fn parse(text: &str) -> Result<u64, String> {
        Self::parse(text).map(|percent| percent.0.into())
    }
    fn from_stored(number: u64) -> Self {
        Self(number.min(Self::WHOLE.0.into()) as u32)
    }
}

pub struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    pub about: &'static str,
    pub may_be_zero: bool,
    pub parse: fn(&str) -> Result<u64, String>,
}

macro_rules! settings {
    ($(#[doc = $about:literal] $name:ident: $kind:ty = $default:literal, may_be_zero: $zero:literal;)*) => {
        #[derive(Clone, Debug)]
        pub struct Settings {
            $(#[doc = $about] pub $name: $kind,)*
        }

        pub const ALL: &[Setting] = &[$(Setting {
            name: stringify!($name),
            default: $default,
            about: $about,
            may_be_zero: $zero,
            parse: <$kind as Kind>::parse,
        },)*];

        impl Settings {
            pub fn new(stored: &BTreeMap<String, u64>) -> Self {
                Self {
                    $($name: Kind::from_stored(stored.get(stringify!($name)).copied().unwrap_or_else(|| {
                        <$kind as Kind>::parse($default).expect("each default is valid")
                    })),)*
                }
            }
        }
    };
}

settings! {
    /// A ready lane gains a step of priority in this time.
    ageing: Duration = "30m", may_be_zero: false;
    /// A lane that has lacked only room for this long gets a worker kept clear.
    starved_after: Duration = "5m", may_be_zero: true;
    /// The concurrency of an account that sets none.
    concurrency: u32 = "128", may_be_zero: false;
    /// The `max_used` of a subscription that sets none.
    max_used: Percent = "85", may_be_zero: false;
    /// The lane share from which learning starts.
    lane_share: Percent = "10", may_be_zero: false;
    /// The hold after a usage limit that names no time.
    usage_limit_hold: Duration = "15m", may_be_zero: false;
    /// The delay after a rate limit that names no time.
    rate_limit_delay: Duration = "5s", may_be_zero: false;
    /// A rate limit that asks for longer is a usage limit.
    rate_limit_max: Duration = "60s", may_be_zero: true;
    /// The longest that lanes wait for the first with their prefix.
    warm_up: Duration = "2m", may_be_zero: true;
    /// How long a prefix stays warm after its last use.
    warm_for: Duration = "5m", may_be_zero: true;
    /// The first delay after a failure, which then doubles.
    retry_delay: Duration = "1s", may_be_zero: true;
    /// The longest delay after a failure.
    retry_delay_max: Duration = "1m", may_be_zero: true;
    /// How often a lane runs again after an `error`.
    relaunches: u32 = "1", may_be_zero: true;
    /// How often a lost lane runs again.
    resumes: u32 = "3", may_be_zero: true;
    /// How long a lane stays off a worker that it found busy.
    host_busy_delay: Duration = "60s", may_be_zero: false;
    /// The first delay after any other deferral, which then doubles.
    defer_delay: Duration = "120s", may_be_zero: true;
    /// The longest such delay.
    defer_delay_max: Duration = "30m", may_be_zero: true;
    /// A lane fails with this many counted deferrals.
    deferrals: u32 = "3", may_be_zero: false;
    /// The same, for a remote or forge that is out of reach after its batch has fetched from it.
    outages: u32 = "20", may_be_zero: false;
    /// How often a lane may be `blocked`.
    blocks: u32 = "2", may_be_zero: true;
    /// The most lanes that one result adds.
    split_lanes: u32 = "8", may_be_zero: true;
    /// How many generations of lanes may be added.
    split_depth: u32 = "3", may_be_zero: true;
    /// The errors that trip a batch's breaker.
    breaker_errors: u32 = "3", may_be_zero: false;
    /// The time within which they must fall.
    breaker_within: Duration = "30m", may_be_zero: false;
    /// The different lanes whose errors make a worker sick.
    sick_errors: u32 = "3", may_be_zero: false;
    /// The time within which they must fall.
    sick_within: Duration = "30s", may_be_zero: true;
    /// How long a sick worker rests before it is tried with one lane. It doubles, up to 16 times as long.
    sick_rest: Duration = "1m", may_be_zero: true;
    /// How many further turns an agent gets after `verify`, a guard or a hook refuses its work, or its answer does not fit.
    verify_turns: u32 = "2", may_be_zero: true;
    /// How often a change goes back to its agent for a conflict, a failure in the merge queue or a red check.
    conflict_turns: u32 = "2", may_be_zero: true;
    /// How often a change goes back to its agent for its reviewers' blocking findings.
    review_turns: u32 = "2", may_be_zero: true;
    /// How long a merge waits for a pull request's checks to finish.
    checks_wait: Duration = "1h", may_be_zero: true;
    /// How long a pull request waits for further checks, after each push and after the last check has ended.
    checks_grace: Duration = "20s", may_be_zero: true;
    /// The most time that a sandbox reserves at once, and so the longest that it outlives every coordinator.
    sandbox_slice: Duration = "20m", may_be_zero: false;
    /// How long a sandbox may take until its worker has joined.
    sandbox_start: Duration = "10m", may_be_zero: false;
    /// How long a sandbox may yet appear when the answer to its creation was lost.
    sandbox_doubt: Duration = "20s", may_be_zero: true;
    /// The longest rest of a provider that refuses or fails. The first is a sixtieth of it, and each further one doubles.
    provider_rest: Duration = "1m", may_be_zero: false;
    /// The concurrency of the account `login`.
    login_concurrency: u32 = "3", may_be_zero: false;
    /// A running lane that has waited this long for money gives its reservation up.
    budget_wait: Duration = "30m", may_be_zero: false;
}
