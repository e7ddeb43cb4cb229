//! Runs a coordinator on the embedded store inside this process, for `run` and for offline
//! commands.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use laneway_coordinator::blobs::Blobs;
use laneway_coordinator::store::Store;
use laneway_coordinator::store::embedded::Embedded;
use laneway_coordinator::web::Dashboard;
use laneway_coordinator::{Coordinator, Options, Socket};
use laneway_core::{Config, Mode};
use laneway_proto::{Candidate, LocateRequest};
use laneway_runtime::client::Connection;
use laneway_runtime::state_dir::StateDir;
use tokio::task::JoinSet;

/// A coordinator in this process. Dropping it ends the coordinator at once, which is as safe as a
/// kill.
pub struct InProcess {
    coordinator: Arc<Coordinator>,
    task: JoinSet<Result<()>>,
}

fn options(store: Arc<dyn Store>, blobs: Blobs, config: Config) -> Options {
    Options {
        store,
        blobs,
        cache_size: u64::MAX,
        config,
        me: Candidate::default(),
        socket: Socket::Never,
        listener: None,
        peer_check: None,
        probe: None,
        dashboard: None,
    }
}

impl InProcess {
    /// Leads the folder's store and serves its socket, or stands by while another process does.
    pub fn lead_or_stand_by(
        state: &StateDir,
        config: Config,
        cache_size: u64,
        dashboard: Option<(Dashboard, String)>,
    ) -> Result<Self> {
        let what = if config.mode == Mode::Offline {
            "command"
        } else {
            "run"
        };
        let (dashboard, url) = dashboard.unzip();
        let me = Candidate {
            address: format!("{what} (process {})", std::process::id()),
            dashboard: url.unwrap_or_default(),
        };
        Self::start(Options {
            socket: Socket::WhileLeading(state.socket()),
            cache_size,
            dashboard: dashboard.map(|it| Dashboard {
                leaders_socket: Some(state.socket()),
                ..it
            }),
            me: me.clone(),
            ..options(
                Arc::new(Embedded::open(&state.store(), &me)?),
                Blobs::beside(state, None)?,
                config,
            )
        })
    }

    /// Starts a coordinator on a copy of the store. Returns `None` while another coordinator holds
    /// the store itself.
    pub async fn read_only(state: &StateDir) -> Result<Option<(Self, Connection)>> {
        let Some(snapshot) = Embedded::snapshot(&state.store()).await? else {
            return Ok(None);
        };
        // A question about a folder that was never used leaves no trace in it.
        let blobs = if snapshot.0.is_empty() {
            Blobs::in_memory()
        } else {
            Blobs::beside(state, None)?
        };
        let config = Config {
            mode: Mode::Offline,
            ..Config::default()
        };
        let mut this = Self::start(options(Arc::new(snapshot), blobs, config))?;
        let connection = Connection::over(this.coordinator.pipe()).await?;
        let ready = async {
            let wait = || LocateRequest {
                known: vec![String::new()],
            };
            while !connection.ops().locate(wait()).await?.into_inner().leading {}
            anyhow::Ok(())
        };

        tokio::select! {
            ready = ready => ready?,
            failure = this.failure() => return Err(failure),
        }

        Ok(Some((this, connection)))
    }

    fn start(options: Options) -> Result<Self> {
        let coordinator = Arc::new(Coordinator::start(options)?);
        let mut task = JoinSet::new();
        let running = coordinator.clone();
        task.spawn(async move { running.run().await });
        Ok(Self { coordinator, task })
    }

    /// Returns only if the coordinator gives up.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.task.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => panic.into(),
            Some(Ok(Ok(()))) | None => anyhow!("the coordinator has stopped"),
        }
    }

    /// Resigns and closes the store.
    pub async fn stop(mut self) {
        self.coordinator.stop();
        self.task.join_next().await;
    }
}
