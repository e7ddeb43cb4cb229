//! The two clocks: boot time for leases, and wall time for people.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Microseconds on a clock that never steps and counts a suspend. Comparable only on one machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Boot(pub u64);

/// Microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wall(pub i64);

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub boot: Boot,
    pub wall: Wall,
}

pub fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

impl Boot {
    pub const NEVER: Self = Self(u64::MAX);
}

impl Wall {
    pub const NEVER: Self = Self(i64::MAX);

    /// Reads a time in the form of RFC 3339.
    pub fn parse(text: &str) -> Option<Self> {
        text.trim()
            .parse::<jiff::Timestamp>()
            .ok()
            .map(|at| Self(at.as_microsecond()))
    }

    /// The time as jiff's timestamp. A time outside jiff's range becomes its latest.
    pub fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_microsecond(self.0).unwrap_or(jiff::Timestamp::MAX)
    }

    /// The time as a sentence gives it, as in `2026-12-25T03:00:00Z`.
    pub fn to_the_second(self) -> String {
        format!("{:.0}", self.timestamp())
    }
}

/// Shows the time to the millisecond, as in `2026-12-25T03:00:00.120Z`.
impl std::fmt::Display for Wall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.3}", self.timestamp())
    }
}

impl Add<Duration> for Boot {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl Add<Duration> for Wall {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add_unsigned(micros(duration)))
    }
}

/// The difference is zero if `earlier` is in fact later.
impl Sub for Boot {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// The difference is zero if `earlier` is in fact later.
impl Sub for Wall {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

/// A date in the budget's time zone, as in 20261225.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(pub u32);
