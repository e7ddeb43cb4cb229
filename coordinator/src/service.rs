//! A coordinator's life: stand by, lead, step down, and again.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use laneway_proto::Candidate;
use laneway_runtime::clock;
use laneway_runtime::retry::Backoff;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::blobs::Blobs;
use crate::cache::Cache;
use crate::context::{LeaderHandle, Role, SharedContext};
use crate::leader::{Leader, Tenure};
use crate::leader_task::LeaderTask;
use crate::logs::Logs;
use crate::metrics::Metrics;
use crate::peer_check::PeerCheck;
use crate::providers::Providers;
use crate::rpc::{self, Listener, LocalDoor};
use crate::store::fencing::Fencing;
use crate::store::{Store, StoreError, Term};
use crate::web::Dashboard;
use laneway_core::{Config, Mode};

/// The length of the leader's event queue. When the queue is full, callers wait.
const EVENT_QUEUE: usize = 8192;

pub struct Options {
    pub store: Arc<dyn Store>,
    pub blobs: Blobs,
    /// The size limit of the fleet's cache, in bytes.
    pub cache_size: u64,
    pub config: Config,
    pub me: Candidate,
    /// The peer check, which is needed if coordinators on other hosts can share the store.
    pub peer_check: Option<PeerCheck>,
    pub socket: Socket,
    pub listener: Option<Listener>,
    /// Serves health checks and KEDA's scaler to callers that have no token.
    pub probe: Option<tokio::net::TcpListener>,
    pub dashboard: Option<Dashboard>,
}

/// When this coordinator serves a Unix socket.
pub enum Socket {
    Never,
    /// The socket is served while this coordinator leads, so the embedded store's lock guards it.
    WhileLeading(PathBuf),
    /// The socket is served whenever no other coordinator in this state folder has it.
    WhileFree(PathBuf),
}

pub struct Coordinator {
    context: Arc<SharedContext>,
    door: LocalDoor,
    config: Config,
    peer_check: Option<PeerCheck>,
    socket: Option<PathBuf>,
    stop: watch::Sender<bool>,
    _tasks: JoinSet<()>,
}

/// Why a term ended.
enum End {
    Stopped,
    SteppedDown,
}

impl Coordinator {
    /// Starts answering calls. The coordinator joins no election until [`Coordinator::run`].
    pub fn start(options: Options) -> Result<Self> {
        let Options {
            store,
            blobs,
            cache_size,
            config,
            me,
            peer_check,
            socket,
            listener,
            probe,
            dashboard,
        } = options;
        let config = Config {
            traced: laneway_runtime::telemetry::is_tracing(),
            ..config
        };
        let metrics = dashboard.as_ref().map(|_| Metrics::new()).transpose()?;
        let role = watch::Sender::new(Role::Standby(String::new()));
        let (logs, handover) = (Logs::new(blobs.clone()), Notify::new());
        let (passes, trust) = listener
            .as_ref()
            .map(|it| (it.tokens.passes(), it.trust.clone()))
            .unwrap_or_default();
        let providers = Providers::new(passes, trust);
        let cache = Cache::new(blobs.clone(), cache_size);
        let context = Arc::new(SharedContext {
            providers,
            metrics,
            cache,
            role,
            store,
            logs,
            blobs,
            me,
            handover,
            owners: Arc::default(),
        });
        let mut tasks = JoinSet::new();
        if listener.is_some() || dashboard.is_some() {
            let context = context.clone();
            tasks.spawn(async move { context.keep_reading_owners().await });
        }
        let door = rpc::serve(&context, (listener, probe, dashboard), &mut tasks)?;
        tasks.spawn({
            let context = context.clone();
            async move { context.logs.keep_flushing().await }
        });
        let socket = match socket {
            Socket::Never => None,
            Socket::WhileLeading(path) => Some(path),
            Socket::WhileFree(path) => {
                tasks.spawn(door.open_when_free(path)?);
                None
            }
        };
        Ok(Self {
            context,
            door,
            config,
            peer_check,
            socket,
            stop: watch::Sender::new(false),
            _tasks: tasks,
        })
    }

    /// Opens a connection to this coordinator from within the same process.
    pub fn pipe(&self) -> tokio::io::DuplexStream {
        self.door.pipe()
    }

    /// Makes [`Coordinator::run`] resign and return.
    pub fn stop(&self) {
        self.stop.send_replace(true);
    }

    /// Returns when told to stop, or when the store cannot be used at all.
    pub async fn run(&self) -> Result<()> {
        let mut backoff = Backoff::up_to(Duration::from_millis(500));
        loop {
            let campaign = async {
                match self.campaign().await {
                    Ok(term) => Ok(Some(term)),
                    Err(error) => self.put_up_with(error, &mut backoff).await.map(|()| None),
                }
            };
            let outcome = match self.unless_stopped(campaign).await {
                Some(Ok(None)) => continue,
                Some(Ok(Some(term))) => self.lead(term).await,
                Some(Err(error)) => Err(error),
                None => Ok(End::Stopped),
            };
            self.context.role.send_replace(Role::Standby(String::new()));
            self.context.store.withdraw().await;
            if let End::Stopped = outcome? {
                _ = timeout(Duration::from_secs(2), self.context.logs.flush()).await;
                return Ok(());
            }
            tracing::info!("standing by");
        }
    }

    async fn campaign(&self) -> Result<Arc<dyn Term>, StoreError> {
        let (context, store) = (&*self.context, &self.context.store);
        let Some(peer_check) = &self.peer_check else {
            return store.campaign().await;
        };
        let objection = match peer_check.objection(context).await? {
            Some(objection) => objection,
            None => tokio::select! {
                objection = peer_check.until_objection(context) => objection,
                term = store.campaign() => match (term?, peer_check.objection(context).await?) {
                    (term, None) => {
                        // A failure is ignored: a full store still needs a leader, and publishing
                        // is tried again later.
                        _ = peer_check.publish(context, &*term).await;
                        return Ok(term);
                    }
                    (_, Some(objection)) => objection,
                },
            },
        };
        store.withdraw().await;
        Err(StoreError::Unknown(objection))
    }

    async fn keep_peers_published(&self, term: &dyn Term) -> std::convert::Infallible {
        match &self.peer_check {
            Some(peer_check) => peer_check.keep_published(&self.context, term).await,
            None => std::future::pending().await,
        }
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut stop = self.stop.subscribe();
        tokio::select! {
            biased;
            _ = stop.wait_for(|stop| *stop) => None,
            done = work => Some(done),
        }
    }

    /// Logs the error once, keeps it for callers who ask, and waits a little. Returns the error if
    /// waiting cannot help.
    async fn put_up_with(&self, error: StoreError, backoff: &mut Backoff) -> Result<()> {
        let hopeless = match error {
            StoreError::Fatal(_) => true,
            // Outside a fleet, a person is waiting on the command and should see the error.
            StoreError::Full(_) => self.config.mode != Mode::Fleet,
            StoreError::Deposed | StoreError::Rejected | StoreError::Unknown(_) => false,
        };
        if hopeless {
            return Err(error.into());
        }
        let trouble = error.to_string();
        if !matches!(self.context.role.send_replace(Role::Standby(trouble.clone())), Role::Standby(told) if told == trouble)
        {
            tracing::warn!("{trouble}; trying again");
        }
        backoff.wait().await;
        Ok(())
    }

    async fn lead(&self, term: Arc<dyn Term>) -> Result<End> {
        self.context.role.send_replace(Role::Loading);
        let _socket = self
            .socket
            .as_deref()
            .map(|path| self.door.open(path))
            .transpose()?;
        let (mut tenure, mut backoff) = (
            Tenure::default(),
            Backoff::up_to(Duration::from_millis(500)),
        );
        let mut metrics = self.context.metrics.as_ref();
        loop {
            let (leader, full) = match self.unless_stopped(self.load(&mut tenure, &*term)).await {
                None => return Ok(End::Stopped),
                Some(Ok(loaded)) => loaded,
                Some(Err(StoreError::Deposed)) => return Ok(End::SteppedDown),
                Some(Err(error)) => {
                    self.put_up_with(error, &mut backoff).await?;
                    continue;
                }
            };
            match &full {
                Some(cause) => tracing::warn!(
                    "leading, but the store is full, so running lanes go on and nothing new starts: {cause}"
                ),
                None => tracing::info!("leading"),
            }
            metrics.take().into_iter().for_each(|metrics| {
                metrics
                    .failovers
                    .add(leader.has_a_predecessor().into(), &[])
            });
            self.context.owners.read(Some(leader.fleet()));
            let (events, inbox) = mpsc::channel(EVENT_QUEUE);
            let mut task = LeaderTask::new(leader, term.clone(), self.context.clone());
            let handover = self.context.handover.notified();
            self.context.role.send_replace(Role::Leading(LeaderHandle {
                events,
                term: term.clone(),
                full: full.clone(),
            }));
            let (end, grace) = tokio::select! {
                (wrote, error) = task.run(inbox) => {
                    tracing::warn!("loading the store again, after this: {error}");
                    tenure.failed(wrote, &error);
                    self.context.role.send_replace(Role::Loading);
                    continue;
                }
                () = room(&*term), if full.is_some() => {
                    self.context.role.send_replace(Role::Loading);
                    continue;
                }
                () = term.ended() => {
                    tracing::warn!("the leader's lease in etcd ran out");
                    return Ok(End::SteppedDown);
                }
                never = self.keep_peers_published(&*term) => match never {},
                () = handover => (End::SteppedDown, Duration::from_millis(100)),
                _ = self.unless_stopped(std::future::pending::<()>()) => (End::Stopped, self.grace()),
            };
            self.context.role.send_replace(Role::Standby(String::new()));
            _ = timeout(grace, task.wind_down()).await;
            tracing::info!("resigning");
            return Ok(end);
        }
    }

    /// Returns how long a leader may take to wind down. A fleet wants its next leader at once. A
    /// `run` may be too short to archive old batches unless it stays a moment.
    fn grace(&self) -> Duration {
        Duration::from_millis(if self.config.mode == Mode::Fleet {
            100
        } else {
            5000
        })
    }

    async fn load(
        &self,
        tenure: &mut Tenure,
        term: &dyn Term,
    ) -> Result<(Leader, Option<String>), StoreError> {
        let mut opened = tenure.open(term).await?;
        self.context
            .add_layers(&mut opened.records)
            .await
            .map_err(|error| {
                StoreError::Unknown(format!(
                    "cannot read a reopened batch from the blob store: {error:#}"
                ))
            })?;
        let (config, full) = (self.config.clone(), opened.full.clone());
        let built = tokio::task::spawn_blocking(|| Leader::new(opened, config, clock::now())).await;
        let mut leader = built
            .context("loading the store")
            .map_err(|error| StoreError::Fatal(format!("{error:#}")))??;
        for prefix in std::mem::take(&mut leader.litter) {
            // Records that cannot be discarded now are found again by the next load.
            _ = term.discard(&prefix).await;
        }
        Ok((leader, full))
    }
}

/// Returns once a full store takes a write again, or fails in another way.
async fn room(term: &dyn Term) {
    // This pause lets the client whose change was cut short send it again, and be told why it is
    // refused.
    sleep(Duration::from_secs(2)).await;
    while let Err(StoreError::Full(_)) =
        async { Fencing::read(term).await?.advance(term).await }.await
    {
        sleep(Duration::from_millis(500)).await;
    }
}
