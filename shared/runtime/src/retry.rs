//! Delays between tries. The only place that names `backoff`, which is unmaintained
//! (RUSTSEC-2025-0012).

use std::time::Duration;

use backoff::backoff::Backoff as _;

/// Growing, jittered delays that never run out.
pub struct Backoff(backoff::ExponentialBackoff);

impl Backoff {
    /// Makes delays that are never longer than `longest`.
    pub fn up_to(longest: Duration) -> Self {
        // The jitter adds up to half of a delay.
        let longest = longest * 2 / 3;
        Self(
            backoff::ExponentialBackoffBuilder::new()
                .with_initial_interval(longest.min(Duration::from_millis(10)))
                .with_max_interval(longest)
                .with_max_elapsed_time(None)
                .build(),
        )
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(
            self.0
                .next_backoff()
                .expect("there is no limit on the time spent"),
        )
        .await;
    }
}
