//! `--before-admit`: the operator's command for making room when the worker's disk is nearly full.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use laneway_proto::Amount;
use laneway_shared::token::secret_variables;
use laneway_shared::units::amount_of;
use tokio::process::Command;
use tokio::sync::Mutex;

const PATIENCE: Duration = Duration::from_secs(300);

pub struct DiskWatch {
    command: Option<String>,
    min_free: Amount,
    turn: Mutex<()>,
}

impl DiskWatch {
    pub fn new(command: Option<String>, min_free: Amount) -> Self {
        Self { command, min_free, turn: Mutex::new(()) }
    }

    /// Before each attempt. Those that have ended have cleared their own folders. A failure here stops nothing.
    pub(crate) async fn make_room(&self, home: &Path, withheld: &[String]) {
        let Some(script) = &self.command else { return };
        let _turn = self.turn.lock().await;
        let Ok(disk) = rustix::fs::statvfs(home) else { return };
        if disk.f_bavail * disk.f_frsize >= amount_of(Some(self.min_free), disk.f_blocks * disk.f_frsize) {
            return;
        }
        tracing::info!("the disk is nearly full; running --before-admit");
        crate::workspace::keep_all_safe(home).await;
        let mut command = Command::new("/bin/sh");
        secret_variables()
            .chain(withheld.iter().cloned())
            .chain(crate::agents::key_variables().map(String::from))
            .for_each(|name| _ = command.env_remove(name));
        command.args(["-c", script]).stdin(Stdio::null()).stdout(std::io::stderr()).kill_on_drop(true);
        match tokio::time::timeout(PATIENCE, command.status()).await {
            Ok(Ok(status)) if status.success() => {}
            Ok(Ok(status)) => tracing::warn!("--before-admit failed: {status}"),
            Ok(Err(error)) => tracing::warn!("--before-admit cannot be run: {error}"),
            Err(_) => tracing::warn!("--before-admit was killed after 5 minutes"),
        }
    }
}
