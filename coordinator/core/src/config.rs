//! What a coordinator was started with.

use std::sync::Arc;
use std::time::Duration;

use laneway_model::time::Wall;

use crate::state::Fleet;

#[derive(Clone)]
pub struct Config {
    pub lease_ttl: Duration,
    /// How long a finished batch is kept.
    pub retention: Duration,
    /// How long a finished batch stays in the store before it moves to the blob store.
    pub archive_after: Duration,
    pub mode: Mode,
    pub given_fleet: Option<GivenFleet>,
    /// True if spans go to a collector.
    pub traced: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            lease_ttl: Duration::from_secs(30),
            retention: Duration::from_secs(30 * 86_400),
            archive_after: Duration::from_secs(60),
            mode: Mode::Fleet,
            given_fleet: None,
            traced: false,
        }
    }
}

/// How much of a coordinator's work this process does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Fleet,
    /// Inside `laneway run`. Workers on other hosts cannot reach it, so their silence means
    /// nothing.
    OneMachine,
    /// Inside a command that found no coordinator. It answers requests, and starts nothing.
    Offline,
}

/// The file of `--fleet`.
#[derive(Clone)]
pub struct GivenFleet {
    pub fleet: Arc<Fleet>,
    pub read_at: Wall,
    pub modified_at: Wall,
}
