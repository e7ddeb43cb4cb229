//! Carries people's messages from the worker's main loop to a running agent.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use laneway_proto::Message;

#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<BTreeMap<u64, String>>>);

impl Mailbox {
    /// By their ids.
    pub(super) fn messages(&self) -> MutexGuard<'_, BTreeMap<u64, String>> {
        self.0.lock().expect("no holder panics")
    }

    /// A message that is there already stays one message.
    pub fn put(&self, messages: &[Message]) {
        self.messages()
            .extend(messages.iter().map(|it| (it.id, it.text.clone())));
    }

    /// The id of the latest message, or 0.
    pub(super) fn last(&self) -> u64 {
        self.messages().keys().last().copied().unwrap_or(0)
    }
}
