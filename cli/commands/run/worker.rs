//! Starts the worker of a `run`. It is detached, so it and its lanes outlive a `run` that is
//! killed.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use laneway_model::credentials::secret_variables;
use laneway_proto::Submitted;
use laneway_runtime::state_dir::{StateDir, is_locked, make_private, try_lock};
use laneway_worker::Home;
use tokio::process::{Child, Command};

const POLL: Duration = Duration::from_millis(200);

pub struct LocalWorker {
    home: PathBuf,
    command: Command,
    child: Option<Child>,
    flags: String,
    attending: Option<File>,
}

/// Two files in the worker's folder. A live `run` locks the first, and the second has the flags
/// that the worker was started with.
const ATTENDED: &str = "attended";
const FLAGS: &str = "flags";

pub fn is_attended(home: &Path) -> bool {
    is_locked(&home.join(ATTENDED))
}

impl LocalWorker {
    pub fn new(state: &StateDir, batch: &Submitted, flags: Vec<String>) -> Self {
        let mut command =
            Command::new(std::env::current_exe().unwrap_or_else(|_| "/proc/self/exe".into()));
        command
            .args(["worker", "--batch", &batch.id.to_string()])
            .args(&flags)
            .arg("--state-dir")
            .arg(state.path());
        for name in secret_variables() {
            command.env_remove(name);
        }
        command.stdin(Stdio::null()).stdout(Stdio::null());
        Self {
            home: state.run_worker(batch.id),
            command,
            child: None,
            flags: flags.join("\n"),
            attending: None,
        }
    }

    fn log(&self) -> PathBuf {
        self.home.join("worker.log")
    }

    fn is_present(&self) -> bool {
        is_locked(&Home::lock_file(&self.home))
    }

    pub fn has_the_flags_asked_for(&self) -> bool {
        std::fs::read_to_string(self.home.join(FLAGS)).is_ok_and(|flags| flags == self.flags)
    }

    fn attend(&mut self) {
        self.attending = self
            .attending
            .take()
            .or_else(|| try_lock(&self.home.join(ATTENDED)).ok().flatten());
    }

    /// Starts the worker, or returns false if the worker of an earlier `run` is still there.
    pub fn start_if_absent(&mut self) -> Result<bool> {
        if self.is_present() {
            self.attend();
            return Ok(false);
        }

        make_private(&self.home)?;
        self.attend();
        _ = std::fs::write(self.home.join(FLAGS), &self.flags);
        let log = File::options().append(true).create(true).open(self.log());
        let log = log.with_context(|| format!("cannot write {}", self.log().display()))?;
        self.child = Some(
            self.command
                .stderr(log)
                .spawn()
                .context("cannot start the worker")?,
        );
        Ok(true)
    }

    /// Starts the worker again whenever it is gone. Returns only if it cannot be kept going.
    pub async fn keep_alive(&mut self) -> anyhow::Error {
        let mut failures = 0;
        loop {
            if let Some(child) = &mut self.child {
                let refused = child
                    .wait()
                    .await
                    .is_ok_and(|status| status.code().is_some_and(|code| code != 0));
                failures = if refused { failures + 1 } else { 0 };
                self.child = None;
            }

            if failures == 3 {
                let log = std::fs::read_to_string(self.log()).unwrap_or_default();
                return anyhow!(
                    "the worker keeps failing: {}",
                    log.lines().last().unwrap_or("it gave no cause")
                );
            }

            tokio::time::sleep(POLL).await;
            if let Err(error) = self.start_if_absent() {
                return error;
            }
        }
    }

    /// Waits for the worker to exit, so that no process stays behind. The leader dismisses it when
    /// the batch ends.
    pub async fn wait_for_exit(mut self) {
        let deadline = Instant::now() + Duration::from_secs(10);
        if let Some(child) = &mut self.child {
            _ = tokio::time::timeout_at(deadline.into(), child.wait()).await;
        }

        while self.is_present() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }

        // A worker that died leaves its folder, and with the batch over nothing in it is needed.
        if self.home.exists()
            && let Ok(Some(home)) = Home::try_take(&self.home)
        {
            _ = home.remove().await;
        }
    }
}
