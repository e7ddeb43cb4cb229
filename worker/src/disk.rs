//! Watches the disk of the worker's folder, and runs `--before-admit` to make room on it.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use laneway_model::credentials::secret_variables;
use laneway_model::lane::Amount;
use laneway_proto::Unfit;
use laneway_proto::amount::Of;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::attempt_dir::ATTEMPT_DIRS;

const PATIENCE: Duration = Duration::from_secs(300);
/// A disk counts as full with less than this free. On a small disk the limit is a fiftieth of its
/// size.
const LEAST_BYTES: u64 = 64 << 20;
const LEAST_FILES: u64 = 1000;

pub struct DiskWatch {
    home: PathBuf,
    command: Option<String>,
    min_free: Amount,
    /// The variables that the fleet kept from the last lane. The lock also makes runs of the
    /// command take turns.
    turn: Mutex<Vec<String>>,
    /// True if an attempt's folders could not be made, and no folder has been made since.
    lacks_folders: AtomicBool,
}

impl DiskWatch {
    pub fn new(home: PathBuf, command: Option<String>, min_free: laneway_proto::Amount) -> Self {
        let min_free = match min_free.of {
            Some(Of::Exactly(bytes)) => Amount::Exactly(bytes),
            Some(Of::Share(share)) => Amount::Share(share),
            None => Amount::Exactly(0),
        };
        Self {
            home,
            command,
            min_free,
            turn: Mutex::default(),
            lacks_folders: false.into(),
        }
    }

    pub fn is_full(&self) -> bool {
        let Ok(disk) = rustix::fs::statvfs(&self.home) else {
            return false;
        };
        let lacks_bytes =
            disk.f_bavail * disk.f_frsize < LEAST_BYTES.min(disk.f_blocks * disk.f_frsize / 50);
        lacks_bytes || disk.f_favail < LEAST_FILES.min(disk.f_files / 50)
    }

    /// Notes that folders could not be made. Returns true if that is the disk's fault, so that no
    /// lane should start here for now.
    pub fn blame_for_folders(&self) -> bool {
        self.lacks_folders.store(true, Ordering::Relaxed);
        self.fitness() != Unfit::No
    }

    pub fn fitness(&self) -> Unfit {
        if self.is_full() {
            return Unfit::DiskFull;
        }
        let attempt_dirs = self.home.join(ATTEMPT_DIRS);
        let try_one = || {
            std::fs::create_dir_all(&attempt_dirs)
                .and_then(|()| tempfile::tempdir_in(&attempt_dirs))
        };
        if self.lacks_folders.load(Ordering::Relaxed) && try_one().is_err() {
            return Unfit::Folders;
        }
        self.lacks_folders.store(false, Ordering::Relaxed);
        Unfit::No
    }

    /// Runs `--before-admit` if the disk is nearly full. It is called before each attempt, and
    /// while the disk is full. A failure here stops nothing.
    pub(crate) async fn make_room(&self, withheld: Option<&[String]>) {
        let Some(script) = &self.command else { return };
        let mut known = self.turn.lock().await;
        if let Some(withheld) = withheld {
            withheld.clone_into(&mut known);
        }

        let Ok(disk) = rustix::fs::statvfs(&self.home) else {
            return;
        };
        let wanted = self.min_free.of(disk.f_blocks * disk.f_frsize);
        if disk.f_bavail * disk.f_frsize >= wanted && !self.is_full() {
            return;
        }

        tracing::info!("the disk is nearly full; running --before-admit");
        crate::workspace::keep_all_safe(&self.home).await;
        let mut command = Command::new("/bin/sh");
        secret_variables()
            .chain(known.iter().cloned())
            .chain(crate::agents::key_variables().map(String::from))
            .for_each(|name| _ = command.env_remove(name));
        command
            .args(["-c", script])
            .stdin(Stdio::null())
            .stdout(std::io::stderr())
            .kill_on_drop(true);

        match tokio::time::timeout(PATIENCE, command.status()).await {
            Ok(Ok(status)) if status.success() => {}
            Ok(Ok(status)) => tracing::warn!("--before-admit failed: {status}"),
            Ok(Err(error)) => tracing::warn!("--before-admit cannot be run: {error}"),
            Err(_) => tracing::warn!("--before-admit was killed after 5 minutes"),
        }
    }
}
