//! What transitions leave behind: writes, and the actions that must wait for them.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use laneway_model::ids::Fence;
use laneway_proto::to_worker;

use super::{Action, SessionId};
use crate::store::Write;
use crate::store::keys::Key;

/// One transition. Its writes land together or not at all.
#[derive(Default)]
pub struct Step {
    pub writes: Vec<Write>,
    pub actions: Vec<Action>,
}

#[derive(Default)]
pub struct Effects {
    open: Step,
    pub steps: VecDeque<Step>,
    /// These rest on no write, only on still leading, so they need not queue behind a large submit.
    pub renewals: Vec<Action>,
}

/// A line for the log.
#[derive(Debug, Default)]
pub struct Note {
    pub warning: bool,
    pub text: String,
    pub batch: Option<Arc<str>>,
    pub lane: Option<Arc<str>>,
    pub fence: Option<Fence>,
    pub worker: Option<Arc<str>>,
}

impl Effects {
    pub(super) fn put(&mut self, key: Key<'_>, record: &impl prost::Message) {
        self.write(Write::Put(key.to_string(), Bytes::from(record.encode_to_vec())));
    }

    pub(super) fn delete(&mut self, key: Key<'_>) {
        self.write(Write::Delete(key.to_string()));
    }

    pub(super) fn write(&mut self, write: Write) {
        self.open.writes.push(write);
    }

    pub(super) fn act(&mut self, action: Action) {
        self.open.actions.push(action);
    }

    pub(super) fn send(&mut self, session: SessionId, message: to_worker::Message) {
        self.act(Action::Send(session, message));
    }

    pub(super) fn note(&mut self, note: Note) {
        self.act(Action::Note(note));
    }

    /// A transaction may end here. The store must make sense with only the writes so far.
    pub(super) fn end_transition(&mut self) {
        if !self.open.writes.is_empty() || !self.open.actions.is_empty() {
            self.steps.push_back(std::mem::take(&mut self.open));
        }
    }
}
