//! What the core asks its shell to do, once the writes before it are durable.

use std::sync::Arc;

use bytes::Bytes;
use laneway_model::ids::{BatchId, Fence};
use laneway_model::trace::PastSpan;
use laneway_proto::{BatchView, FleetSpec, SecretRef, WatchRequest, Webhook, to_worker};

use crate::codec::stored_batch::ArchiveName;
use crate::provider::ProviderRequest;

#[derive(Debug)]
pub enum Action {
    Reply(Reply),
    Send(SessionId, to_worker::Message),
    /// End a worker's stream, for this cause.
    Close(SessionId, String),
    /// End the stream, and tell the worker not to dial again.
    Refuse(SessionId, String),
    Provide(Box<ProviderRequest>),
    /// Find out whether the worker of a `run` still holds this file lock.
    ProbeLock {
        lock: String,
        worker: Arc<str>,
        incarnation: u64,
    },
    /// Put a finished batch in the blob store.
    Archive {
        batch: BatchId,
        uid: String,
        version: u64,
        archive: Bytes,
    },
    /// Remove all of a batch from the blob store.
    Purge {
        batch: BatchId,
        uid: String,
    },
    /// Ask the forge how a batch's pull requests and bases stand.
    Watch(Box<WatchRequest>),
    Source(Box<crate::source::SourceRequest>),
    /// Call a batch's webhook.
    Notify(Box<Notice>),
    /// The fleet file has changed, and with it perhaps the owners' tokens.
    NewFleet(Arc<FleetSpec>),
    Note(Note),
    Span(Box<PastSpan>),
}

/// Names one stream from a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub u64);

/// Who sends a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Asker {
    pub name: Arc<str>,
    /// True if the asker has that owner's token, and so sees only that owner's work. Otherwise the
    /// name is only the user's own word.
    pub is_owner: bool,
}

impl Asker {
    pub(crate) fn may_see(&self, owner: &str) -> bool {
        !self.is_owner || *self.name == *owner
    }
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    NotFound(String),
    /// The request makes no sense in the present state.
    Conflict(String),
    /// The request needs the admin token.
    Forbidden(String),
    StoreFull,
    /// The batch is in the blob store. The shell fetches it, passes it in, and asks again.
    Archived(ArchiveName),
}

/// Where the answer to a request goes.
pub struct Responder<T>(Box<dyn FnOnce(Result<T, Refusal>) + Send>);

impl<T: Send + 'static> Responder<T> {
    pub fn new(deliver: impl FnOnce(Result<T, Refusal>) + Send + 'static) -> Self {
        Self(Box::new(deliver))
    }

    pub fn reply(self, answer: Result<T, Refusal>) -> Action {
        Action::Reply(Reply(Box::new(move || self.0(answer))))
    }
}

/// An answer that is held back until the writes under it are durable.
pub struct Reply(Box<dyn FnOnce() + Send>);

impl Reply {
    pub fn deliver(self) {
        self.0();
    }
}

impl std::fmt::Debug for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an answer")
    }
}

/// A line for the log.
#[derive(Debug, Default)]
pub struct Note {
    pub is_warning: bool,
    pub text: String,
    pub batch: Option<Arc<str>>,
    pub lane: Option<Arc<str>>,
    pub fence: Option<Fence>,
    pub worker: Option<Arc<str>>,
}

impl Note {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub(crate) fn warning(self) -> Self {
        self.warning_if(true)
    }

    pub(crate) fn warning_if(self, is_warning: bool) -> Self {
        Self { is_warning, ..self }
    }

    pub(crate) fn of_worker(self, worker: &Arc<str>) -> Self {
        Self {
            worker: Some(worker.clone()),
            ..self
        }
    }
}

/// What a batch's webhook is told.
#[derive(Debug)]
pub struct Notice {
    /// The id stays the same when a successor sends the notice again.
    pub id: String,
    pub batch: BatchView,
    /// The ids of the first lanes that have come to need a person since the last notice.
    pub needs_human: Vec<String>,
    pub hook: Webhook,
    /// Where the URL is, if the settings name a secret that the owner may have.
    pub secret: Option<SecretRef>,
}
