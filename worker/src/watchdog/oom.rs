//! Makes the kernel take a lane before its worker or the watchdog when memory runs out.
//!
//! A child shares the watchdog's memory until it executes, and with that its score. So the watchdog
//! raises its own score while it starts lanes, and lowers it again once they have had time to
//! execute.

use std::time::Duration;

use laneway_model::time::Boot;
use laneway_runtime::clock;

const SCORE: &str = "/proc/self/oom_score_adj";
const FIRST_TO_GO: &str = "1000";
const TIME_TO_EXECUTE: Duration = Duration::from_millis(250);

pub struct Score {
    /// The watchdog's usual score. It is `None` on a system that has no such score.
    own: Option<String>,
    pub raised_until: Option<Boot>,
}

impl Score {
    pub fn new() -> Self {
        Self {
            own: std::fs::read_to_string(SCORE).ok(),
            raised_until: None,
        }
    }

    pub fn raise(&mut self) {
        if self.own.is_some()
            && self
                .raised_until
                .replace(clock::boot() + TIME_TO_EXECUTE)
                .is_none()
        {
            _ = std::fs::write(SCORE, FIRST_TO_GO);
        }
    }

    pub fn lower_if_due(&mut self) {
        if let Some((_, own)) = self
            .raised_until
            .take_if(|until| *until <= clock::boot())
            .zip(self.own.as_ref())
        {
            _ = std::fs::write(SCORE, own);
        }
    }
}
