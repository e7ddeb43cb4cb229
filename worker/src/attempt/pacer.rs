//! Gives up an agent's `--active` permit while it waits on the model, and takes it again when the
//! agent turns to a tool. The agent does not wait for that by itself, so it is frozen until it has
//! the permit.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::agents::AgentPhase;
use crate::permits::{Permits, Released};

pub struct PermitPacer<'a> {
    permits: &'a Permits,
    released: Option<Released<'a>>,
    queued: Option<BoxFuture<'a, ()>>,
}

impl<'a> PermitPacer<'a> {
    pub fn new(permits: &'a Permits) -> Self {
        Self {
            permits,
            released: None,
            queued: None,
        }
    }

    pub fn follow(&mut self, phase: AgentPhase) {
        match phase {
            AgentPhase::Asking | AgentPhase::Done => {
                self.queued = None;
                self.released.get_or_insert_with(|| self.permits.release());
            }
            AgentPhase::UsingTools if self.released.take().is_some() => {
                let mut acquire = self.permits.acquire().boxed();
                self.queued = (&mut acquire).now_or_never().is_none().then_some(acquire);
            }
            AgentPhase::Starting | AgentPhase::UsingTools => {}
        }
    }

    pub fn is_held_back(&self) -> bool {
        self.queued.is_some()
    }

    /// Returns once the agent has the permit that it is held back for.
    pub async fn admitted(&mut self) {
        match &mut self.queued {
            Some(acquire) => acquire.await,
            None => std::future::pending().await,
        }
        self.queued = None;
    }
}
