//! The worker's second connection to the leader. Logs and checkpoints use it, so that they cannot
//! delay a heartbeat.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use laneway_runtime::client::{Connection, Fleet, is_transient};
use laneway_runtime::retry::Backoff;
use tokio::sync::watch;
use tonic::Status;

#[derive(Clone)]
pub struct Bulk {
    /// This holds `None` while there is no leader.
    pub leader: watch::Receiver<Option<Connection>>,
    /// What the leader last said of its blob store, while calls wait for that.
    pub outage: Arc<Mutex<Option<String>>>,
}

impl Bulk {
    /// Repeats the call for as long as it takes to reach a leader whose blob store works. It fails
    /// only if that leader refuses it.
    pub async fn call<T, F>(&mut self, call: impl Fn(Fleet) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut backoff = Backoff::up_to(Duration::from_secs(1));
        let mut waits = None;
        loop {
            let leader = self
                .leader
                .wait_for(Option::is_some)
                .await
                .map(|leader| leader.as_ref().map(Connection::fleet));
            let Ok(Some(leader)) = leader else {
                return Err(Status::cancelled("the worker is ending"));
            };
            let status = tokio::select! {
                answer = call(leader) => match answer {
                    Ok(answer) => return Ok(answer),
                    Err(status) => status,
                },
                _ = self.leader.changed() => continue,
            };
            if status.code() == tonic::Code::DataLoss {
                waits
                    .get_or_insert_with(|| OutageNotice(self.outage.clone()))
                    .tell(status.message());
            } else if !is_transient(&status) {
                return Err(status);
            }
            backoff.wait().await;
        }
    }

    /// Makes a call that is not worth waiting for a leader. It fails if there is no leader, or when
    /// the leader changes.
    pub async fn once<T, F>(&mut self, call: impl FnOnce(Fleet) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let gone = || Status::unavailable("there is no leader");
        let leader = self
            .leader
            .borrow_and_update()
            .as_ref()
            .map(Connection::fleet)
            .ok_or_else(gone)?;
        tokio::select! {
            answer = call(leader) => answer,
            _ = self.leader.changed() => Err(gone()),
        }
    }

    /// Returns when the leader that answered last may no longer be the leader.
    pub async fn changed(&mut self) {
        if self.leader.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// Shows an outage of the blob store while a call waits for it. Dropping this clears the notice,
/// and any call that still waits sets it again within a second.
struct OutageNotice(Arc<Mutex<Option<String>>>);

impl OutageNotice {
    fn tell(&self, cause: &str) {
        if self
            .0
            .lock()
            .expect("no holder panics")
            .replace(cause.into())
            .is_none()
        {
            tracing::warn!("results wait, since {cause}");
        }
    }
}

impl Drop for OutageNotice {
    fn drop(&mut self) {
        *self.0.lock().expect("no holder panics") = None;
    }
}
