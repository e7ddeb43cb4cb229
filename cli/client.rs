//! Calls the leader, and sends each call again until it is answered, so a failover is only a delay.

use std::time::{Duration, Instant};

use anyhow::Result;
use laneway_core::{Config, Mode};
use laneway_model::credentials::Role;
use laneway_proto::{
    BatchView, ChangeRequest, Changed, FleetView, LaneView, LanesRequest, ListRequest, LogRequest,
    LogText, Verb,
};
use laneway_runtime::client::{Connection, NoLeader, Ops, is_transient};
use laneway_runtime::retry::Backoff;
use laneway_runtime::system::random_uid;
use tonic::{Response, Status};

use crate::global::{Global, Target};
use crate::in_process::InProcess;
use crate::out::{note, plain};

/// How long to try when nothing answers.
const PATIENCE_WITH_NO_ANSWER: Duration = Duration::from_secs(3);
/// How long to try when a leader is about to appear, as when only standbys answer.
const PATIENCE_WITH_AN_ELECTION: Duration = Duration::from_secs(15);
/// How long to try once a leader has answered, since a fleet that was there will be back.
const PATIENCE_WITH_AN_OUTAGE: Duration = Duration::from_secs(15 * 60);
/// When to tell the user that the client is still trying. No ordinary failover takes this long.
const WARN_AFTER: Duration = Duration::from_secs(10);
const REFRESH_EVERY: Duration = Duration::from_secs(3);

/// What a command does about the embedded store when no coordinator has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The command waits for a coordinator.
    Live,
    /// The command answers from a copy of the store.
    Read,
    /// The command leads the store for as long as it takes, and starts no lane.
    Write,
}

pub struct Client {
    target: Target,
    access: Access,
    pub patience: Option<Duration>,
    connection: Option<Connection>,
    reached: Option<Instant>,
    in_process: Option<InProcess>,
    /// True if no coordinator was named, and the state folder pointed to a fleet on etcd.
    is_the_folders_fleet: bool,
}

impl Client {
    pub fn new(global: &Global, access: Access) -> Result<Self> {
        let target = global.target(&[Role::Admin, Role::Viewer])?;
        let is_the_folders_fleet = target.embedded.is_none() && !global.names_a_coordinator();
        Ok(Self {
            is_the_folders_fleet,
            ..Self::to(target, access, global.patience)
        })
    }

    pub fn to(target: Target, access: Access, patience: Option<Duration>) -> Self {
        Self {
            target,
            access,
            patience,
            connection: None,
            reached: None,
            in_process: None,
            is_the_folders_fleet: false,
        }
    }

    /// Whether the answers come from this command's own look at the store.
    pub fn is_offline(&self) -> bool {
        self.in_process.is_some()
    }

    /// Drops the connection, so that the next call looks for the leader afresh.
    pub fn disconnect(&mut self) {
        self.connection = None;
        if self.access == Access::Read {
            self.in_process = None;
        }
    }

    /// Runs `work`, which changes something, and leads the embedded store meanwhile if no
    /// coordinator does.
    pub async fn write<T>(
        global: &Global,
        work: impl AsyncFnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut client = Self::new(global, Access::Write)?;
        let outcome = work(&mut client).await;
        if let Some(in_process) = client.in_process {
            in_process.stop().await;
        }
        outcome
    }

    /// Calls the leader until it answers or the patience runs out. The request must be safe to send
    /// twice.
    pub async fn call<T>(
        &mut self,
        call: impl AsyncFn(Ops) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let mut backoff = Backoff::up_to(Duration::from_millis(500));
        let mut failing_since = None;
        let mut has_warned = false;
        loop {
            let began = Instant::now();
            let no_leader = match self.connect().await? {
                Ok(leader) => match call(leader.ops()).await {
                    Ok(answer) => return Ok(answer.into_inner()),
                    Err(status) if is_transient(&status) => {
                        NoLeader::Unreachable(format!("{}: {}", leader.address, status.message()))
                    }
                    Err(status) => return Err(status.into()),
                },
                Err(no_leader) => no_leader,
            };

            self.disconnect();
            let patience = match no_leader {
                NoLeader::TokenRefused(_) => return Err(no_leader.into()),
                NoLeader::Standby(_) | NoLeader::Unreachable(_) if self.reached.is_some() => {
                    PATIENCE_WITH_AN_OUTAGE
                }
                NoLeader::Standby(_) => PATIENCE_WITH_AN_ELECTION,
                // The folder's store is locked, so its coordinator is about to answer.
                NoLeader::Unreachable(_)
                    if self.target.embedded.is_some() && self.access != Access::Live =>
                {
                    PATIENCE_WITH_AN_ELECTION
                }
                NoLeader::Unreachable(_) => PATIENCE_WITH_NO_ANSWER,
            };

            let waited = failing_since.get_or_insert(began).elapsed();
            if waited >= self.patience.unwrap_or(patience) {
                return Err(self.explain(no_leader).into());
            }
            if waited >= WARN_AFTER && !std::mem::replace(&mut has_warned, true) {
                let hint = if self.target.embedded.is_some() {
                    " (is a `laneway run` suspended?)"
                } else {
                    ""
                };
                note!("still trying: {}{hint}", plain(&no_leader.to_string()));
            }
            // A standby holds the call until it leads, which is pause enough.
            if matches!(no_leader, NoLeader::Standby(_)) {
                backoff = Backoff::up_to(Duration::from_millis(500));
            }
            backoff.wait().await;
        }
    }

    fn explain(&self, no_leader: NoLeader) -> NoLeader {
        match (&self.target.embedded, no_leader) {
            (Some(state), NoLeader::Unreachable(_)) if self.access == Access::Live => {
                NoLeader::Unreachable(format!(
                    "none runs in {}. Start `laneway coordinator`, name one with --coordinator, or use `laneway run`",
                    state.path().display()
                ))
            }
            (None, NoLeader::Unreachable(cause)) if self.is_the_folders_fleet => {
                NoLeader::Unreachable(format!(
                    "{cause}. This state folder last had a coordinator on etcd: start it again, name one with --coordinator, \
                 or add `--coordinator local` for the batches of `laneway run`"
                ))
            }
            (_, no_leader) => no_leader,
        }
    }

    async fn connect(&mut self) -> Result<Result<Connection, NoLeader>> {
        if let Some(leader) = &self.connection {
            if self.reached.is_some_and(|at| at.elapsed() > REFRESH_EVERY) {
                self.reached = Some(Instant::now());
                self.target.coordinators.refresh(leader).await;
            }
            return Ok(Ok(leader.clone()));
        }

        if self.reached.is_none()
            && self.in_process.is_none()
            && self.target.coordinators.reconsider()
        {
            self.target.embedded = None;
        }

        let find = self.target.coordinators.find_leader(Duration::from_secs(5));
        let mut found = match &mut self.in_process {
            None => find.await,
            Some(in_process) => tokio::select! {
                biased;
                failure = in_process.failure() => return Err(failure),
                found = find => found,
            },
        };

        if let (Some(state), Err(NoLeader::Unreachable(_))) = (&self.target.embedded, &found) {
            match self.access {
                Access::Read => {
                    if let Some((in_process, connection)) = InProcess::read_only(state).await? {
                        self.in_process = Some(in_process);
                        found = Ok(connection);
                    }
                }
                Access::Write if self.in_process.is_none() => {
                    self.in_process = Some(InProcess::lead_or_stand_by(
                        state,
                        Config {
                            mode: Mode::Offline,
                            ..Config::default()
                        },
                        u64::MAX,
                        None,
                    )?);
                }
                Access::Write | Access::Live => {}
            }
        }

        if let Ok(leader) = &found {
            self.connection = Some(leader.clone());
            self.reached = Some(Instant::now());
        }
        Ok(found)
    }

    pub async fn batches(&mut self) -> Result<Vec<BatchView>> {
        self.pages(async |mut ops, page| {
            Ok(ops
                .list_batches(page)
                .await?
                .map(|reply| (reply.batches, reply.next)))
        })
        .await
    }

    pub async fn survey(&mut self) -> Result<FleetView> {
        self.call(async |mut ops| ops.survey(ListRequest::default()).await)
            .await
    }

    pub async fn pages<T>(
        &mut self,
        call: impl AsyncFn(Ops, ListRequest) -> Result<Response<(Vec<T>, u64)>, Status>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let mut page = 0;
        loop {
            let (items, next) = self
                .call(async |ops| call(ops, ListRequest { page, latest: 0 }).await)
                .await?;
            all.extend(items);
            if next == 0 {
                return Ok(all);
            }
            page = next;
        }
    }

    /// The batch, and its lanes that the request asks for: all of them, or as many as its `limit`.
    pub async fn lanes(&mut self, mut request: LanesRequest) -> Result<(BatchView, Vec<LaneView>)> {
        let mut batch = None;
        let mut lanes = Vec::new();
        loop {
            let page = self
                .call(async |mut ops| ops.list_lanes(request.clone()).await)
                .await?;
            lanes.extend(page.lanes);
            let first: &BatchView = batch.get_or_insert(page.batch.unwrap_or_default());
            if page.next == 0 || (1..=lanes.len()).contains(&(request.limit as usize)) {
                return Ok((first.clone(), lanes));
            }
            // `nightly` may mean another run by the time of the next page.
            request.batch = first.batch.clone();
            request.page = page.next;
        }
    }

    pub async fn lane(&mut self, batch: &str, lane: &str) -> Result<(BatchView, LaneView)> {
        anyhow::ensure!(!lane.is_empty(), "the lane's id is empty");
        let request = LanesRequest {
            batch: batch.into(),
            lane: lane.into(),
            ..Default::default()
        };
        let (batch, mut lanes) = self.lanes(request).await?;
        Ok((batch, lanes.pop().unwrap_or_default()))
    }

    pub async fn summary(&mut self, batch: &str) -> Result<BatchView> {
        Ok(self
            .lanes(LanesRequest {
                batch: batch.into(),
                limit: 1,
                ..Default::default()
            })
            .await?
            .0)
    }

    pub async fn log(&mut self, request: &LogRequest) -> Result<LogText> {
        self.call(async |mut ops| ops.read_log(request.clone()).await)
            .await
    }

    pub async fn change(&mut self, verb: Verb, batch: &str, lane: Option<&str>) -> Result<Changed> {
        self.change_with(verb, batch, lane, None).await
    }

    pub async fn change_with(
        &mut self,
        verb: Verb,
        batch: &str,
        lane: Option<&str>,
        message: Option<&str>,
    ) -> Result<Changed> {
        anyhow::ensure!(lane != Some(""), "the lane's id is empty");
        let request = ChangeRequest {
            batch: batch.into(),
            lane: lane.unwrap_or("").into(),
            verb: verb.into(),
            message: message.unwrap_or("").into(),
            key: random_uid(),
            ..ChangeRequest::default()
        };
        self.call(async |mut ops| ops.change(request.clone()).await)
            .await
    }
}
