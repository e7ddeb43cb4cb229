//! Finds out which mechanisms work on this machine, by trying them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use laneway_model::text::clip;

use super::{Access, CONFINE, HIDDEN, Mechanism, Sandbox};
use crate::machine::find_program;

/// This word asks `confine` to try namespaces, in place of entering a sandbox.
pub const TRY_NAMESPACES: &str = "try-namespaces";
/// This variable holds Landlock to an older version than the kernel's. With 0, Landlock is not
/// used.
#[cfg(target_os = "linux")]
const NEWEST_LANDLOCK: &str = "LANEWAY_LANDLOCK_ABI";

pub struct Support {
    /// The path of `bwrap`, or why it cannot be used.
    pub bwrap: Result<PathBuf, String>,
    /// The version of Landlock, or why it cannot be used.
    pub landlock: Result<u8, String>,
    binary: PathBuf,
    namespaces: OnceLock<bool>,
    own_network: OnceLock<Result<(), String>>,
}

/// Returns what works on this machine. The first call takes some milliseconds.
pub fn support() -> &'static Support {
    static FOUND: OnceLock<Support> = OnceLock::new();
    FOUND.get_or_init(|| {
        let binary = std::env::current_exe().unwrap_or_default();
        let bwrap = find_program("bwrap").ok_or_else(|| "`bwrap` is not on the PATH".to_owned());
        Support {
            bwrap: bwrap.and_then(|path| {
                try_out(&binary, Mechanism::Bwrap, Some(&path), None).map(|()| path)
            }),
            landlock: landlock()
                .and_then(|it| try_out(&binary, Mechanism::Landlock(it), None, None).map(|()| it)),
            binary,
            namespaces: OnceLock::new(),
            own_network: OnceLock::new(),
        }
    })
}

impl Support {
    pub fn best(&self) -> Option<Mechanism> {
        match (&self.bwrap, &self.landlock) {
            (Ok(_), _) => Some(Mechanism::Bwrap),
            (Err(_), Ok(version)) => Some(Mechanism::Landlock(*version)),
            (Err(_), Err(_)) => None,
        }
    }

    /// The error says why a lane cannot be given a network of its own.
    pub fn own_network(&self) -> Result<(), String> {
        let try_it = || {
            let (bwrap, no_sockets) = (self.bwrap.clone()?, Path::new("/nonexistent"));
            try_out(
                &self.binary,
                Mechanism::Bwrap,
                Some(&bwrap),
                Some(no_sockets),
            )
        };
        self.own_network.get_or_init(try_it).clone()
    }

    /// True if a program that is not isolated can make a sandbox of its own, as Codex does.
    pub fn has_namespaces(&self) -> bool {
        let try_them = || {
            self.bwrap.is_ok()
                || run(Command::new(&self.binary).args([CONFINE, TRY_NAMESPACES])).is_ok()
        };
        !cfg!(target_os = "linux") || *self.namespaces.get_or_init(try_them)
    }
}

#[cfg(target_os = "linux")]
fn landlock() -> Result<u8, String> {
    let most = crate::agents::variable(NEWEST_LANDLOCK).and_then(|version| version.parse().ok());
    super::landlock::version(most.unwrap_or(u8::MAX)).ok_or_else(|| match most {
        Some(most) => format!("{NEWEST_LANDLOCK} is {most}"),
        None => {
            "the kernel has no Landlock of version 2 or later, or does not allow it here".into()
        }
    })
}

#[cfg(not(target_os = "linux"))]
fn landlock() -> Result<u8, String> {
    Err("only Linux has Landlock".into())
}

fn try_out(
    binary: &Path,
    mechanism: Mechanism,
    bwrap: Option<&Path>,
    network: Option<&Path>,
) -> Result<(), String> {
    let sandbox = Sandbox {
        mechanism,
        rules: HIDDEN
            .iter()
            .map(|path| (Access::Hidden, path.into()))
            .chain([(Access::Read, binary.into())])
            .collect(),
        home: "/usr".into(),
        keeps_home_variable: true,
        bwrap: bwrap.map(Path::to_owned),
        binary: binary.into(),
        network: network.map(Path::to_owned),
    };
    let words = sandbox.wrapper();
    run(Command::new(&words[0])
        .args(&words[1..])
        .args(["/bin/sh", "-c", ":"]))
}

fn run(command: &mut Command) -> Result<(), String> {
    let output = command
        .current_dir("/")
        .stdin(Stdio::null())
        .output()
        .map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(());
    }
    let words = String::from_utf8_lossy(&output.stderr);
    Err(words.lines().next().map_or_else(
        || output.status.to_string(),
        |line| clip(line, 300).into_owned(),
    ))
}
