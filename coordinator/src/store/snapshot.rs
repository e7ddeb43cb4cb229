//! A store that was read once and let go, for a query that found no coordinator. It holds no lock
//! and keeps nothing.

use std::sync::Arc;

use bytes::Bytes;
use laneway_proto::{Candidate, Record};
use tonic::async_trait;

use super::{Store, StoreError, Term, Txn};

#[derive(Clone)]
pub struct Snapshot(pub Arc<[Record]>);

#[async_trait]
impl Store for Snapshot {
    async fn campaign(&self) -> Result<Arc<dyn Term>, StoreError> {
        Ok(Arc::new(self.clone()))
    }

    async fn withdraw(&self) {}

    fn candidates(&self) -> Vec<Candidate> {
        Vec::new()
    }

    async fn peek_fleet(&self) -> Option<Bytes> {
        None
    }
}

#[async_trait]
impl Term for Snapshot {
    async fn read(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        Ok(self
            .0
            .iter()
            .find(|record| record.key == key)
            .map(|record| record.value.clone()))
    }

    async fn load(&self) -> Result<Vec<Record>, StoreError> {
        Ok(self.0.to_vec())
    }

    /// Does nothing. Only a leader's housekeeping calls this, never a request for a change.
    async fn commit(&self, _: Txn) -> Result<(), StoreError> {
        Ok(())
    }

    async fn confirm(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn discard(&self, _: &str) -> Result<(), StoreError> {
        Ok(())
    }

    async fn ended(&self) {
        std::future::pending().await
    }
}
