//! What transitions leave behind: writes, and the actions that must wait for them.

use std::collections::VecDeque;

use bytes::Bytes;
use laneway_proto::to_worker;

use crate::action::{Action, Note, SessionId};
use crate::codec::keys::Key;

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Put(String, Bytes),
    Delete(String),
    DeletePrefix(String),
}

/// The effects of one transition. Its writes land together or not at all.
#[derive(Default)]
pub struct Step {
    pub writes: Vec<Write>,
    pub actions: Vec<Action>,
}

#[derive(Default)]
pub struct Effects {
    open: Step,
    pub steps: VecDeque<Step>,
    /// Lease renewals rest on no write, only on still leading, so they need not queue behind a
    /// large submit.
    pub renewals: Vec<Action>,
}

impl Effects {
    pub(crate) fn put(&mut self, key: Key<'_>, record: &impl prost::Message) {
        self.write(Write::Put(
            key.to_string(),
            Bytes::from(record.encode_to_vec()),
        ));
    }

    pub(crate) fn delete(&mut self, key: Key<'_>) {
        self.write(Write::Delete(key.to_string()));
    }

    pub(crate) fn write(&mut self, write: Write) {
        self.open.writes.push(write);
    }

    pub(crate) fn act(&mut self, action: Action) {
        self.open.actions.push(action);
    }

    pub(crate) fn send(&mut self, session: SessionId, message: to_worker::Message) {
        self.act(Action::Send(session, message));
    }

    pub(crate) fn note(&mut self, note: Note) {
        self.act(Action::Note(note));
    }

    /// Marks a place where a transaction may end. The store must make sense with only the writes so
    /// far.
    pub(crate) fn end_transition(&mut self) {
        if !self.open.writes.is_empty() || !self.open.actions.is_empty() {
            self.steps.push_back(std::mem::take(&mut self.open));
        }
    }
}
