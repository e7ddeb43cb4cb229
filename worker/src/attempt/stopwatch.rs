//! Measures how long an attempt has been free to execute. Time spent frozen, or with the machine
//! asleep, counts toward no timeout.

use std::time::{Duration, Instant};

pub struct Stopwatch {
    before: Duration,
    since: Instant,
    /// When the attempt freezes. `None` stands for never.
    until: Option<Instant>,
}

impl Stopwatch {
    pub fn start(now: Instant, until: Option<Instant>) -> Self {
        Self {
            before: Duration::ZERO,
            since: now,
            until,
        }
    }

    pub fn renew(&mut self, now: Instant, until: Option<Instant>) {
        *self = Self {
            before: self.elapsed(now),
            since: now,
            until,
        };
    }

    pub fn elapsed(&self, now: Instant) -> Duration {
        self.before
            + self
                .until
                .map_or(now, |until| until.min(now))
                .saturating_duration_since(self.since)
    }

    /// Returns when the stopwatch will read `mark`, or `None` if the attempt freezes first.
    pub fn reaches(&self, mark: Duration) -> Option<Instant> {
        self.since
            .checked_add(mark.saturating_sub(self.before))
            .filter(|at| self.until.is_none_or(|until| *at <= until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frozen_time_is_not_counted() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut watch = Stopwatch::start(start, Some(at(30)));
        assert_eq!(watch.reaches(Duration::from_secs(40)), None);
        watch.renew(at(1000), Some(at(1030)));
        assert_eq!(watch.elapsed(at(1005)), Duration::from_secs(35));
        assert_eq!(watch.reaches(Duration::from_secs(40)), Some(at(1010)));
    }
}
