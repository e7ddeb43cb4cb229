//! What the core asks of a provider, and what it hears back.

use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::time::{Boot, Wall};
use laneway_proto::{AttemptRef, ProviderSpec};

#[derive(Debug)]
pub struct Errand {
    pub provider: String,
    pub spec: ProviderSpec,
    /// The label of this fleet's sandboxes.
    pub fleet: String,
    pub call: Call,
}

#[derive(Debug)]
pub enum Call {
    Create(Order),
    /// `known` has the handles that the fleet thinks it has, for a provider whose list lags.
    List {
        asked: Boot,
        known: Vec<String>,
    },
    Extend {
        fence: Fence,
        handle: String,
        expires: Wall,
    },
    Destroy {
        handle: String,
    },
}

#[derive(Debug)]
pub struct Order {
    pub name: String,
    /// All that its token is good for.
    pub attempt: AttemptRef,
    /// 0 leaves it to the provider.
    pub cpus: u64,
    pub memory: u64,
    pub expires: Wall,
}

#[derive(Debug)]
pub struct Outcome {
    pub provider: String,
    pub answer: Answer,
}

#[derive(Debug)]
pub enum Answer {
    Created(Fence, Result<Made, Fault>),
    Listed(Boot, Result<Vec<Sighting>, Fault>),
    /// With the expiry that it now has, which may be sooner than was asked for.
    Extended(Fence, Result<Wall, Fault>),
    /// With the handle.
    Destroyed(String, Result<(), Fault>),
}

#[derive(Debug)]
pub struct Made {
    pub handle: String,
    pub expires: Wall,
}

#[derive(Debug)]
pub struct Fault {
    pub cause: String,
    /// The provider said no, or was never reached, so nothing was done.
    pub is_certain: bool,
    pub retry_in: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Sighting {
    pub name: String,
    pub handle: String,
    pub stage: Stage,
    /// Why it has not started, or how it ended.
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Nothing of it runs yet.
    Pending,
    Running,
    /// Every process of it is known to be dead.
    Ended,
    OutOfMemory,
}
