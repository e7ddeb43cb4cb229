//! Writes a sandbox as bubblewrap's arguments.

use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::rules::{Access, View};

/// The home has the same path in every attempt, since build tools take another path for another
/// source.
pub const HOME: &str = "/run/home";
/// Where a sandbox with a network of its own has the sockets that lead out of it.
pub const NETWORK: &str = "/run/network";
const BASICS: &str = "--unshare-user --unshare-pid --unshare-ipc --unshare-cgroup-try --cap-drop ALL \
                      --ro-bind / / --dev /dev --proc /proc --ro-bind /proc/sys /proc/sys";

pub fn arguments(mut view: View, home: &Path, network: Option<&Path>) -> Vec<OsString> {
    // A read-only mount does not keep a socket from being used.
    for socket in listening_sockets() {
        if view.access(&socket) == Access::Read {
            view.paths.insert(socket, Access::Hidden);
        }
    }

    let mut words: Vec<OsString> = BASICS.split_whitespace().map(OsString::from).collect();
    let mut add = |flag: &str, paths: &[&Path]| {
        words.push(flag.into());
        words.extend(paths.iter().map(OsString::from));
    };

    for (path, access) in &view.paths {
        match access {
            Access::Hidden if path.is_dir() => add("--tmpfs", &[path]),
            Access::Hidden => add("--ro-bind", &["/dev/null".as_ref(), path]),
            Access::Exposed if path.starts_with("/dev") => add("--dev-bind", &[path, path]),
            Access::Read | Access::Exposed | Access::ReadOnly => add("--ro-bind", &[path, path]),
            Access::Write => add("--bind", &[path, path]),
        }
    }

    for (link, target) in view
        .links
        .iter()
        .filter(|(link, _)| view.access(link) == Access::Hidden)
    {
        add("--symlink", &[target, link]);
    }
    add("--bind", &[home, HOME.as_ref()]);
    if let Some(sockets) = network {
        add("--unshare-net", &[]);
        // The folder is gone if the worker is only saving what a lost attempt has left.
        add("--ro-bind-try", &[sockets, NETWORK.as_ref()]);
    }
    add("--", &[]);
    words
}

fn listening_sockets() -> Vec<PathBuf> {
    let table = std::fs::read_to_string("/proc/net/unix").unwrap_or_default();
    let named: std::collections::BTreeSet<&str> = table
        .lines()
        .filter_map(|line| Some(&line[line.find(" /")? + 1..]))
        .collect();
    let real = named
        .into_iter()
        .filter_map(|path| Path::new(path).canonicalize().ok());
    let is_a_socket = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|found| found.file_type().is_socket())
    };
    real.filter(|path| !path.starts_with("/dev"))
        .filter(is_a_socket)
        .collect()
}
