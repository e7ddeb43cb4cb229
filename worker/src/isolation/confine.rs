//! `laneway confine SANDBOX COMMAND...`: enters a sandbox, and becomes the command.

#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::probe::TRY_NAMESPACES;
use super::rules::View;
use super::{CONFINE, Mechanism, Sandbox, bwrap, forward, landlock};

/// This word stands in place of a sandbox once bubblewrap has made it, and only the command is left
/// to start.
const INSIDE: &str = "inside";
/// This word goes before that, in a sandbox that has a network of its own.
const FORWARD: &str = "forward";
/// `env` and `docker run` also exit with this code when they fail themselves.
const FAILED: u8 = 125;

/// Takes the arguments after `confine`. The process must have no other thread.
pub fn main(args: &[OsString]) -> ExitCode {
    let outcome = match args {
        [word] if word == TRY_NAMESPACES => try_namespaces().map(|()| ExitCode::SUCCESS),
        [word, program, args @ ..] if word == INSIDE => {
            set_stop_signals(libc::SIG_DFL);
            Ok(become_command(Command::new(program).args(args)))
        }
        [word, program, args @ ..] if word == FORWARD => {
            forward::while_it_runs(bwrap::NETWORK.as_ref(), Command::new(program).args(args))
        }
        [sandbox, program, args @ ..] => enter(sandbox, program, args),
        _ => Err(anyhow::anyhow!("`{CONFINE}` is for a worker's own use")),
    };

    outcome.unwrap_or_else(|error| {
        eprintln!("laneway: cannot isolate the command: {error:#}");
        FAILED.into()
    })
}

fn enter(sandbox: &OsStr, program: &OsStr, args: &[OsString]) -> Result<ExitCode> {
    let sandbox: Sandbox = serde_json::from_slice(sandbox.as_encoded_bytes())?;
    let view = View::resolve(&sandbox.rules);
    match sandbox.mechanism {
        Mechanism::Landlock(version) => {
            landlock::restrict(&view, &sandbox.home, version)?;
            let mut command = Command::new(program);
            set_home(&mut command, &sandbox, &sandbox.home);
            Ok(become_command(command.args(args)))
        }
        Mechanism::Bwrap => {
            landlock::shut_out_abstract_sockets()?;
            let mut command = Command::new(
                sandbox
                    .bwrap
                    .as_ref()
                    .context("its worker no longer has `bwrap`")?,
            );
            command
                .args(bwrap::arguments(
                    view,
                    &sandbox.home,
                    sandbox.network.as_deref(),
                ))
                .arg(&sandbox.binary);
            if sandbox.network.is_some() {
                command.args([CONFINE, FORWARD]).arg(&sandbox.binary);
            }
            command.args([CONFINE, INSIDE]).arg(program).args(args);
            set_home(&mut command, &sandbox, bwrap::HOME.as_ref());
            // Every process of a lane gets the signals to stop. If bubblewrap died of them, the
            // command would have no time to clean up.
            set_stop_signals(libc::SIG_IGN);
            Err(command.exec()).context("cannot run bwrap")
        }
    }
}

fn set_home(command: &mut Command, sandbox: &Sandbox, home: &Path) {
    if sandbox.keeps_home_variable {
        return;
    }
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    for installed in [".local/bin", ".cargo/bin", "go/bin"] {
        path.push(":");
        path.push(home.join(installed));
    }
    command.env("HOME", home).env("PATH", path);
}

/// Executes the command. It returns only if that fails, with the exit code that a shell would give.
fn become_command(command: &mut Command) -> ExitCode {
    let error = command.exec();
    let program = command.get_program().display();
    if error.kind() == ErrorKind::NotFound {
        eprintln!(
            "laneway: command not found: {program}; if isolation hides it, list it under `expose`"
        );
        return 127.into();
    }
    eprintln!(
        "laneway: cannot run {program}: {}; if isolation hides it, list it under `expose`",
        error.kind()
    );
    126.into()
}

fn set_stop_signals(disposition: libc::sighandler_t) {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the disposition is one of the kernel's own, so no handler runs.
        unsafe { libc::signal(signal, disposition) };
    }
}

/// Tries to make and use namespaces. Ubuntu lets a namespace be made, and refuses what is done in
/// it.
fn try_namespaces() -> Result<()> {
    // SAFETY: the table of file descriptors is not among these.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWNET) }?;
    Ok(mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?)
}
