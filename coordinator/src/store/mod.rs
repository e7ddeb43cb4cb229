//! The store that keeps the leader's state: one small trait, on etcd or on an embedded file.

pub mod embedded;
pub mod etcd;
pub mod fencing;
pub mod snapshot;

use std::sync::Arc;

use bytes::Bytes;
use laneway_core::Write;
use laneway_proto::{Candidate, Record};
use tonic::async_trait;

/// The most writes in one transaction, the commit counter among them.
pub const TXN_WRITES: usize = 1024;

/// What must hold for a transaction to land.
#[derive(Clone, Debug, PartialEq)]
pub enum Compare {
    /// The leader's key is still the one that this term made.
    StillLeader,
    /// The key has this value, or is absent.
    Value(String, Option<Bytes>),
}

#[derive(Clone, Debug, Default)]
pub struct Txn {
    pub compares: Vec<Compare>,
    pub writes: Vec<Write>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("it no longer leads")]
    Deposed,
    /// A compare failed, so nothing was written.
    #[error("the store has moved on")]
    Rejected,
    #[error("{0}")]
    Full(String),
    /// No answer came. A write may have landed, or may yet.
    #[error("{0}")]
    Unknown(String),
    /// Trying again cannot help.
    #[error("{0}")]
    Fatal(String),
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Waits until this coordinator leads. A caller that drops the future must still call
    /// [`Store::withdraw`].
    async fn campaign(&self) -> Result<Arc<dyn Term>, StoreError>;

    /// Leaves the election, which ends a term.
    async fn withdraw(&self);

    /// Returns the candidates in the election, as last seen. The leader is first, if it is known.
    fn candidates(&self) -> Vec<Candidate>;

    /// The `fleet` record, for a standby, which must know the owners' tokens to tell them who
    /// leads. It may be stale.
    async fn peek_fleet(&self) -> Option<Bytes>;

    /// Reads the peer check's record, for a coordinator that has not yet joined the election. Only
    /// a store that several hosts can share has this record.
    async fn peek_peers(&self) -> Result<Option<Bytes>, StoreError> {
        Ok(None)
    }
}

/// One coordinator's time as leader.
#[async_trait]
pub trait Term: Send + Sync {
    async fn read(&self, key: &str) -> Result<Option<Bytes>, StoreError>;

    /// Every record, as of one moment.
    async fn load(&self) -> Result<Vec<Record>, StoreError>;

    /// Commits a transaction, which is durable when this returns.
    async fn commit(&self, txn: Txn) -> Result<(), StoreError>;

    /// Shows that this term had not ended when the call was made.
    async fn confirm(&self) -> Result<(), StoreError>;

    /// Removes leftover records to which nothing can ever refer. The removal is not fenced, because
    /// a full etcd refuses all transactions.
    async fn discard(&self, prefix: &str) -> Result<(), StoreError>;

    /// Returns once the term is known to be over.
    async fn ended(&self);
}
