//! What the core asks of a sandbox provider, and what it hears back.

use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::time::{Boot, Wall};
use laneway_proto::{AttemptRef, ProviderSpec};

#[derive(Debug)]
pub struct ProviderRequest {
    pub provider: String,
    pub spec: ProviderSpec,
    /// The label of this fleet's sandboxes.
    pub fleet: String,
    pub call: ProviderCall,
}

#[derive(Debug)]
pub enum ProviderCall {
    Create(SandboxOrder),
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
pub struct SandboxOrder {
    pub name: String,
    /// The one attempt that the sandbox's token is good for.
    pub attempt: AttemptRef,
    /// A size of 0 is left to the provider.
    pub cpus: u64,
    pub memory: u64,
    pub expires: Wall,
}

#[derive(Debug)]
pub struct ProviderReply {
    pub provider: String,
    pub answer: ProviderAnswer,
}

#[derive(Debug)]
pub enum ProviderAnswer {
    Created(Fence, Result<CreatedSandbox, ProviderError>),
    /// The list, with the time at which it was asked for.
    Listed(Boot, Result<Vec<ListedSandbox>, ProviderError>),
    /// The sandbox's new expiry, which may be sooner than was asked for.
    Extended(Fence, Result<Wall, ProviderError>),
    /// The sandbox is named by its handle.
    Destroyed(String, Result<(), ProviderError>),
}

#[derive(Debug)]
pub struct CreatedSandbox {
    pub handle: String,
    pub expires: Wall,
}

#[derive(Debug)]
pub struct ProviderError {
    pub cause: String,
    /// True if the provider said no, or was never reached, so that nothing was done.
    pub is_certain: bool,
    pub retry_in: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct ListedSandbox {
    pub name: String,
    pub handle: String,
    pub phase: SandboxPhase,
    /// Why the sandbox has not started, or how it ended.
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SandboxPhase {
    /// Nothing in the sandbox runs yet.
    Pending,
    Running,
    /// Every process in the sandbox is known to be dead.
    Ended,
    OutOfMemory,
}

impl ProviderError {
    /// Nothing was done.
    pub fn certain(cause: impl ToString) -> Self {
        Self {
            cause: cause.to_string(),
            is_certain: true,
            retry_in: None,
        }
    }

    /// The call may have had its effect all the same.
    pub fn doubtful(cause: impl ToString) -> Self {
        Self {
            is_certain: false,
            ..Self::certain(cause)
        }
    }

    /// The same error, from a step that follows a step which has had an effect.
    pub fn midway(self) -> Self {
        Self {
            is_certain: false,
            ..self
        }
    }
}
