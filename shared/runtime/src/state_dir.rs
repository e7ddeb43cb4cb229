//! The state folder: where each thing lives in it, and the file locks and sockets there.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use laneway_model::credentials::Role;

#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl StateDir {
    /// Uses the given folder, else `$XDG_STATE_HOME/laneway`, else `~/.local/state/laneway`.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let var = |name| {
            std::env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let default =
            || var("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let path = given
            .map(Path::to_owned)
            .or_else(|| Some(default()?.join("laneway")));
        let path = path.context("there is no home folder to keep state in; give --state-dir")?;
        Ok(Self(
            std::path::absolute(path).context("the state folder has no absolute path")?,
        ))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    pub fn blobs(&self) -> PathBuf {
        self.0.join("blobs")
    }

    /// Returns the socket that the leader of the embedded store serves.
    pub fn socket(&self) -> PathBuf {
        self.0.join("sockets/local.sock")
    }

    /// Returns the socket that a coordinator on etcd serves.
    pub fn fleet_socket(&self) -> PathBuf {
        self.0.join("sockets/fleet.sock")
    }

    /// Returns a file that is present if a coordinator on etcd was the last to use this folder.
    pub fn fleet_mark(&self) -> PathBuf {
        self.0.join("sockets/fleet.last")
    }

    /// True if clients in this folder talk to a fleet on etcd, and not to the embedded store.
    pub fn belongs_to_fleet(&self) -> bool {
        self.fleet_mark().exists()
    }

    /// Turns clients back to the embedded store. While a coordinator on etcd is live here, it
    /// changes nothing and returns false.
    pub fn claim_for_embedded(&self) -> bool {
        !self.belongs_to_fleet()
            || (connect_socket(&self.fleet_socket()).is_err()
                && fs::remove_file(self.fleet_mark()).is_ok())
    }

    /// Returns the folder in which a coordinator keeps the tokens and the certificate that it made
    /// itself.
    pub fn secrets(&self) -> PathBuf {
        self.0.join("secrets")
    }

    pub fn token(&self, role: Role) -> PathBuf {
        self.secrets().join(format!("{}.token", role.word()))
    }

    /// Returns the paths of the certificate and of its key.
    pub fn self_signed(&self) -> (PathBuf, PathBuf) {
        (
            self.secrets().join("tls.crt"),
            self.secrets().join("tls.key"),
        )
    }

    pub fn worker(&self, name: &str) -> PathBuf {
        // The prefix keeps a worker named `..` inside the folder.
        self.0.join("workers").join(format!("w-{name}"))
    }

    /// Returns the folder of the worker that `run` starts for this batch.
    pub fn run_worker(&self, batch: u64) -> PathBuf {
        self.runs().join(batch.to_string())
    }

    pub fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }
}

/// Makes a folder that only this user can enter. That mode is all that guards the Unix socket.
pub fn make_private(path: &Path) -> Result<()> {
    let context = || format!("cannot use the folder {}", path.display());
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(context)?;
    let found = fs::metadata(path).with_context(context)?;
    ensure!(
        found.uid() == rustix::process::geteuid().as_raw(),
        "{} belongs to another user",
        path.display()
    );
    if found.mode() & 0o077 != 0 {
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).with_context(context)?;
    }
    Ok(())
}

/// Replaces a file, so that a crash leaves either the old content or the new.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&draft)?;
    file.write_all(content)?;
    file.sync_data()?;
    fs::rename(&draft, path)?;
    sync_parent(path)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(
        path.parent()
            .filter(|parent| *parent != Path::new(""))
            .unwrap_or(Path::new(".")),
    )?
    .sync_all()
}

/// Locks the file, making it if need be. Returns `None` if another process holds the lock. Closing
/// the file frees the lock.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// True if a process holds the lock. When that cannot be told, true is the safe answer.
pub fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_err(),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// Calls `bind` or `connect` with a path that fits a socket address, however deep the state folder
/// lies.
pub fn with_short_path<T>(
    socket: &Path,
    call: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    match (socket.parent(), socket.file_name()) {
        (Some(parent), Some(name)) if socket.as_os_str().len() > 100 => {
            let folder = File::open(parent)?;
            let alias = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
            if alias.exists() {
                call(&alias.join(name))
            } else {
                through_link(parent, |link| call(&link.join(name)))
            }
        }
        _ => call(socket),
    }
}

/// Shortens the path by a link, for a system with no `/proc`, such as macOS. The link is in `/tmp`,
/// since `$TMPDIR` may itself be too long.
fn through_link<T>(folder: &Path, call: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let link = Path::new("/tmp").join(format!("laneway-{}", crate::system::random_uid()));
    std::os::unix::fs::symlink(std::path::absolute(folder)?, &link)?;
    let result = call(&link);
    _ = fs::remove_file(link);
    result
}

pub fn connect_socket(socket: &Path) -> io::Result<std::os::unix::net::UnixStream> {
    with_short_path(socket, |path| std::os::unix::net::UnixStream::connect(path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn a_link_reaches_a_socket_in_a_deep_folder_and_is_gone_afterwards() {
        let folder = std::env::temp_dir().join(crate::system::random_uid().repeat(4));
        fs::create_dir(&folder).unwrap();
        let _listener = through_link(&folder, |link| UnixListener::bind(link.join("s"))).unwrap();
        let connect = |link: &Path| UnixStream::connect(link.join("s")).map(|_| link.to_owned());
        assert!(!through_link(&folder, connect).unwrap().is_symlink());
        assert!(connect(&folder).is_err() && connect_socket(&folder.join("s")).is_ok());
        fs::remove_dir_all(folder).unwrap();
    }
}
