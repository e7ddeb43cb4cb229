//! An agent's `--active` permit: given up while it waits on the model, and taken again when it turns to a tool.
//! The agent does not wait for that by itself, so it is frozen until it has one.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::agents::Stage;
use crate::permits::{Away, Presence};

pub struct Pace<'a> {
    presence: &'a Presence,
    away: Option<Away<'a>>,
    queued: Option<BoxFuture<'a, ()>>,
}

impl<'a> Pace<'a> {
    pub fn new(presence: &'a Presence) -> Self {
        Self { presence, away: None, queued: None }
    }

    pub fn follow(&mut self, stage: Stage) {
        match stage {
            Stage::Asking | Stage::Done => {
                self.queued = None;
                self.away.get_or_insert_with(|| self.presence.step_out());
            }
            Stage::UsingTools if self.away.take().is_some() => {
                let mut step_in = self.presence.step_in().boxed();
                self.queued = (&mut step_in).now_or_never().is_none().then_some(step_in);
            }
            Stage::Starting | Stage::UsingTools => {}
        }
    }

    pub fn is_held_back(&self) -> bool {
        self.queued.is_some()
    }

    /// Returns when it gets the permit that it is held back for.
    pub async fn admitted(&mut self) {
        match &mut self.queued {
            Some(step_in) => step_in.await,
            None => std::future::pending().await,
        }
        self.queued = None;
    }
}
