//! Runs within a sandbox that has a network of its own, and joins ports of its loopback to the worker's
//! sockets for as long as the command runs.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::thread;

use anyhow::{Context, Result};

/// Ends as the command does. As under bubblewrap, a signal becomes an exit code above 128.
pub fn while_it_runs(sockets: &Path, command: &mut Command) -> Result<ExitCode> {
    for socket in std::fs::read_dir(sockets).into_iter().flatten() {
        let socket = socket?;
        let port: u16 = socket.file_name().to_string_lossy().parse()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on port {port} of its network"))?;

        // Some programs try only one of the addresses of `localhost`, and some machines lack the other.
        for listener in TcpListener::bind((Ipv6Addr::LOCALHOST, port))
            .into_iter()
            .chain([listener])
        {
            let socket = socket.path();
            thread::spawn(move || serve(&listener, socket));
        }
    }

    let status = command.status().context("cannot start it")?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

fn serve(listener: &TcpListener, socket: PathBuf) {
    for inner in listener.incoming().flatten() {
        let socket = socket.clone();
        // With no room for a thread, the connection is closed, and its maker finds out.
        _ = thread::Builder::new().spawn(move || join(&inner, &socket));
    }
}

fn join(mut inner: &TcpStream, socket: &Path) -> io::Result<()> {
    let mut outer = &UnixStream::connect(socket)?;
    inner.set_nodelay(true)?;

    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            _ = io::copy(&mut inner, &mut outer);
            outer.shutdown(Shutdown::Write)
        })?;
        let copied = io::copy(&mut outer, &mut inner);
        inner.shutdown(if copied.is_ok() {
            Shutdown::Write
        } else {
            Shutdown::Both
        })
    })
}
