//! Isolation: a lane's commands see the machine read-only, less the homes and what else holds
//! credentials, and write only their own folders. The network stays open, unless the lane has
//! `network`.
//!
//! The worker describes a [`Sandbox`]. Each command starts as `laneway confine`, which enforces it
//! and then becomes the command.

#[cfg(target_os = "linux")]
mod bwrap;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod confine;
#[cfg(target_os = "linux")]
mod forward;
mod git_folder;
mod home;
#[cfg(target_os = "linux")]
mod landlock;
mod probe;
mod rules;
#[cfg(target_os = "linux")]
mod seccomp;
mod toolchains;
mod variables;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
pub use confine::main as confine;
pub(crate) use git_folder::{GitFolder, GitFolders};
pub(crate) use home::make_home;
pub use probe::{Support, support};
pub(crate) use rules::Access;
use serde::{Deserialize, Serialize};
pub(crate) use toolchains::toolchains;
pub(crate) use variables::{is_withheld, private_paths};

/// The hidden subcommand.
pub const CONFINE: &str = "confine";
/// These are hidden besides the user's own home. They hold other people's homes, other programs'
/// sockets and files, and other disks.
pub(crate) const HIDDEN: [&str; 7] = [
    "/home", "/root", "/tmp", "/var/tmp", "/run", "/mnt", "/media",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mechanism {
    Bwrap,
    /// The number is the newest version of Landlock that may be used.
    Landlock(u8),
}

/// A worktree's stored note has this, so fields are only ever added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sandbox {
    pub mechanism: Mechanism,
    /// The rule with the longest path decides. Of two rules for one path, the later rule does.
    pub rules: Vec<(Access, PathBuf)>,
    /// The folder that becomes `HOME`.
    pub home: PathBuf,
    /// True if the lane sets `HOME` itself.
    pub keeps_home_variable: bool,
    /// The full path of `bwrap`, since the lane's `PATH` must not choose the program.
    pub bwrap: Option<PathBuf>,
    pub binary: PathBuf,
    /// Set if the commands have a network of their own, with only loopback. Each socket in this
    /// folder is named for the port of that loopback which leads to it.
    pub network: Option<PathBuf>,
}

impl Sandbox {
    pub fn add(&mut self, access: Access, paths: impl IntoIterator<Item = impl Into<PathBuf>>) {
        self.rules
            .extend(paths.into_iter().map(|path| (access, path.into())));
    }

    pub fn with(mut self, access: Access, path: &Path) -> Self {
        self.add(access, [path]);
        self
    }

    /// Returns the words that go before a command.
    pub fn wrapper(&self) -> Vec<String> {
        let mut plain = self.clone();
        plain.rules.retain(|(_, path)| path.to_str().is_some());
        let described = serde_json::to_string(&plain).unwrap_or_default();
        vec![
            self.binary.to_string_lossy().into_owned(),
            CONFINE.into(),
            described,
        ]
    }

    /// Refuses rules that the mechanism cannot enforce.
    pub fn check(&self) -> Result<()> {
        serde_json::to_string(self)
            .context("a path that it needs is not UTF-8, so it cannot be isolated")?;
        if let Mechanism::Landlock(_) = self.mechanism
            && let Some((hidden, folder)) =
                rules::View::resolve(&self.rules).hidden_within_writable()
        {
            bail!(
                "{} holds a credential, and Landlock cannot hide it within {}; move it out, or install bubblewrap",
                hidden.display(),
                folder.display()
            );
        }
        Ok(())
    }
}

/// Returns the homes of this user: that in the environment, and that which programs such as `ssh`
/// look up.
pub(crate) fn homes() -> Vec<PathBuf> {
    let uid = rustix::process::getuid().as_raw().to_string();
    let users = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let listed = users
        .lines()
        .map(|line| line.split(':').collect::<Vec<_>>())
        .find_map(|fields| match fields[..] {
            [_, _, id, _, _, home, ..] if id == uid => Some(PathBuf::from(home)),
            _ => None,
        });
    // A service's user may have `/`, `/bin` or `/usr/sbin` there.
    let is_a_home = |home: &PathBuf| {
        home.parent().is_some() && !home.ends_with("bin") && !home.ends_with("sbin")
    };
    std::env::home_dir()
        .into_iter()
        .chain(listed)
        .filter(is_a_home)
        .filter_map(|it| it.canonicalize().ok())
        .collect()
}

/// Refuses a workspace that would give an isolated lane the home or the state folder.
pub fn check_workspace(workspace: &Path, state_dir: &Path) -> Result<()> {
    let Ok(workspace) = workspace.canonicalize() else {
        return Ok(());
    };
    let state = state_dir
        .canonicalize()
        .unwrap_or_else(|_| state_dir.into());
    let guarded = homes()
        .into_iter()
        .map(|home| ("home", home))
        .chain([("state", state)]);
    for (what, folder) in guarded {
        if folder.starts_with(&workspace) {
            bail!(
                "it is isolated, and its workspace {} contains the {what} folder; give it another `dir`, or `isolate: none`",
                workspace.display()
            );
        }
    }
    Ok(())
}
