//! The peer check, which decides whether this coordinator may succeed the last leader. With another
//! blob store it would lose logs, outputs and checkpoints, and with other tokens it would shut the
//! workers out.

use std::sync::Mutex;
use std::time::Duration;

use laneway_proto::PeersRecord;
use laneway_runtime::system::random_uid;
use prost::Message;
use tokio::time::sleep;

use crate::Tokens;
use crate::context::{Role, SharedContext};
use crate::store::{Compare, StoreError, Term, Txn};
use laneway_core::Write;
use laneway_core::keys::Key;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How often the marker blob is written again, so that a bucket's expiry rule does not remove it.
const RENEW_EVERY: Duration = Duration::from_secs(3600);

pub struct PeerCheck {
    tokens: Tokens,
    known: Mutex<Known>,
}

struct Known {
    /// `--take-over` holds until this coordinator has led once.
    takes_over: bool,
    /// The path of the fleet's marker blob, once it has been seen. After that, an outage of the
    /// blob store does not keep this coordinator from leading.
    blob: Option<String>,
}

impl PeerCheck {
    pub fn new(tokens: Tokens, takes_over: bool) -> Self {
        Self {
            tokens,
            known: Mutex::new(Known {
                takes_over,
                blob: None,
            }),
        }
    }

    fn known(&self) -> std::sync::MutexGuard<'_, Known> {
        self.known.lock().expect("no holder panics")
    }

    /// Returns the reason, if any, why this coordinator may not stand for election.
    pub async fn objection(&self, context: &SharedContext) -> Result<Option<String>, StoreError> {
        let Some(stored) = context.store.peek_peers().await? else {
            return Ok(None);
        };
        let record = PeersRecord::decode(stored).unwrap_or_default();
        if self.known().blob.as_ref() != Some(&record.blob) {
            let found = context.blobs.get(&record.blob).await;
            let found = found
                .map_err(|error| StoreError::Unknown(format!("the blob store failed: {error}")))?;
            self.known().blob = found.map(|_| record.blob.clone());
        }

        let known = self.known();
        let (cause, remedy) = match self.tokens.unaccepted(&record.tokens) {
            _ if known.takes_over => return Ok(None),
            Some(role) => {
                let name = role.variable();
                let remedy = format!(
                    "give it that {name}; to rotate the token, give the old one as {name}_PREVIOUS"
                );
                (
                    format!("it lacks the {} token of the fleet's leader", role.word()),
                    remedy,
                )
            }
            None if known.blob.is_none() => (
                "it has another blob store than the fleet's leader".into(),
                "give it the same --blobs".into(),
            ),
            None => return Ok(None),
        };
        Ok(Some(format!(
            "it does not stand for election, since {cause}; {remedy}. If that is gone for good, add --take-over"
        )))
    }

    /// Returns a reason once this coordinator may no longer stand for election, as when the leader
    /// has rotated a token.
    pub async fn until_objection(&self, context: &SharedContext) -> String {
        let mut is_new = true;
        loop {
            sleep(LOOK_EVERY).await;
            let stands_by =
                matches!(&*context.role.borrow(), Role::Standby(trouble) if trouble.is_empty());
            if stands_by && context.store.candidates().len() > 1 && std::mem::take(&mut is_new) {
                tracing::info!("another coordinator leads, so this one stands by");
            }
            if let Ok(Some(objection)) = self.objection(context).await {
                return objection;
            }
        }
    }

    /// Records this leader's marker blob and the hashes of its tokens, for its peers to check.
    pub async fn publish(
        &self,
        context: &SharedContext,
        term: &dyn Term,
    ) -> Result<(), StoreError> {
        let known = self.known().blob.clone();
        let blob = known
            .clone()
            .unwrap_or_else(|| format!("company/{}", random_uid()));
        if known.is_none() {
            let put = context.blobs.put(&blob, Default::default()).await;
            put.map_err(|error| StoreError::Unknown(format!("the blob store failed: {error}")))?;
        }
        let record = PeersRecord {
            blob: blob.clone(),
            tokens: self.tokens.marks(),
        }
        .encode_to_vec();
        let key = Key::Peers.to_string();
        if term.read(&key).await?.as_deref() != Some(&record[..]) {
            let txn = Txn {
                compares: vec![Compare::StillLeader],
                writes: vec![Write::Put(key, record.into())],
            };
            term.commit(txn).await?;
        }
        *self.known() = Known {
            takes_over: false,
            blob: Some(blob),
        };
        Ok(())
    }

    /// Keeps the record and the marker blob published for as long as this coordinator leads.
    pub async fn keep_published(
        &self,
        context: &SharedContext,
        term: &dyn Term,
    ) -> std::convert::Infallible {
        loop {
            if self.publish(context, term).await.is_err() {
                sleep(LOOK_EVERY).await;
                continue;
            }
            let blob = self.known().blob.clone().unwrap_or_default();
            _ = context.blobs.put(&blob, Default::default()).await;
            sleep(RENEW_EVERY).await;
        }
    }
}
