//! The worker's second connection to the leader. Logs and checkpoints use it, so that they cannot delay a heartbeat.

use std::time::{Duration, Instant};

use laneway_shared::client::{Connection, Fleet, is_transient};
use laneway_shared::retry::Backoff;
use tokio::sync::watch;
use tonic::Status;

/// How long calls are repeated while the leader answers that its blob store fails.
const BLOB_PATIENCE: Duration = Duration::from_secs(15);

/// `None` while there is no leader.
#[derive(Clone)]
pub struct Bulk(pub watch::Receiver<Option<Connection>>);

impl Bulk {
    /// Repeats the call for as long as it takes to reach a leader. It fails only if a leader keeps refusing it.
    pub async fn call<T, F>(&mut self, call: impl Fn(Fleet) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let (mut backoff, mut failing_since) = (Backoff::up_to(Duration::from_secs(1)), None);
        loop {
            let leader = self.0.wait_for(Option::is_some).await.map(|leader| leader.as_ref().map(Connection::fleet));
            let Ok(Some(leader)) = leader else { return Err(Status::cancelled("the worker is ending")) };
            let status = tokio::select! {
                answer = call(leader) => match answer {
                    Ok(answer) => return Ok(answer),
                    Err(status) => status,
                },
                _ = self.0.changed() => continue,
            };
            let blobs_fail = status.code() == tonic::Code::DataLoss;
            if !(is_transient(&status)
                || blobs_fail && failing_since.get_or_insert_with(Instant::now).elapsed() < BLOB_PATIENCE)
            {
                return Err(status);
            }
            backoff.wait().await;
        }
    }

    /// For a call that is not worth waiting for a leader. It fails when the leader changes.
    pub async fn once<T, F>(&mut self, call: impl FnOnce(Fleet) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let gone = || Status::unavailable("there is no leader");
        let leader = self.0.borrow_and_update().as_ref().map(Connection::fleet).ok_or_else(gone)?;
        tokio::select! {
            answer = call(leader) => answer,
            _ = self.0.changed() => Err(gone()),
        }
    }

    /// Returns when the leader that answered last may no longer be the leader.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
