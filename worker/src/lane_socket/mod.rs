//! The socket through which `laneway lane …` reaches the worker from inside a lane.
//!
//! An isolated lane may have no Unix sockets. Its address is `tcp:PORT:KEY`, on loopback, and it
//! first sends that key, which is good for its own attempt alone.
//!
//! A call is one line, `FENCE VERB [MICRODOLLARS]`, and its answer is `ok` or `no CAUSE`. After
//! `heavy` or `yield` the caller runs its command and sends `done`, which is answered too. Hanging
//! up undoes a call.

mod server;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use laneway_model::money::Usd;
use laneway_runtime::state_dir::connect_socket;
pub(crate) use server::{LaneSocket, RunningAttempts};

pub(crate) const SOCKET: &str = "LANEWAY_SOCKET";
pub(crate) const FENCE: &str = "LANEWAY_FENCE";
/// This variable is set for a command that runs under a heavy permit, so that it takes no second
/// permit.
pub const HEAVY: &str = "LANEWAY_HEAVY_HELD";

pub(crate) fn socket(home: &Path) -> PathBuf {
    home.join("lanes.sock")
}

/// The port in an address for an isolated lane, which is `tcp:PORT:KEY`.
pub(crate) fn port_of(address: &str) -> Option<u16> {
    address
        .strip_prefix("tcp:")?
        .split_once(':')?
        .0
        .parse()
        .ok()
}

#[derive(Clone, Copy)]
pub enum LaneRequest {
    Spend(Usd),
    Warm,
    Heavy,
    Yield,
}

impl LaneRequest {
    fn line(self, fence: &str) -> String {
        match self {
            Self::Spend(amount) => format!("{fence} spend {}\n", amount.0),
            Self::Warm => format!("{fence} warm\n"),
            Self::Heavy => format!("{fence} heavy\n"),
            Self::Yield => format!("{fence} yield\n"),
        }
    }

    fn parse(line: &str) -> Option<(u64, Self)> {
        let (fence, call) = line.trim_end().split_once(' ')?;
        let call = match call {
            "warm" => Self::Warm,
            "heavy" => Self::Heavy,
            "yield" => Self::Yield,
            _ => Self::Spend(
                Some(Usd(call.strip_prefix("spend ")?.parse().ok()?))
                    .filter(|usd| *usd <= Usd::ABSURD)?,
            ),
        };
        Some((fence.parse().ok()?, call))
    }
}

/// The lane's end of the socket.
pub struct Caller {
    socket: PathBuf,
    fence: String,
}

/// A request that the worker has answered with yes.
pub struct Granted(BufReader<File>);

impl Caller {
    /// Returns `None` outside a lane.
    pub fn from_env() -> Option<Self> {
        Some(Self {
            socket: std::env::var_os(SOCKET)?.into(),
            fence: std::env::var(FENCE).ok()?,
        })
    }

    pub fn call(&self, call: LaneRequest) -> Result<Granted, String> {
        let stream = self
            .connect()
            .map_err(|error| format!("its worker cannot be reached: {error}"))?;
        let mut granted = Granted(BufReader::new(stream.into()));
        granted.exchange(&call.line(&self.fence)).map(|()| granted)
    }

    fn connect(&self) -> io::Result<OwnedFd> {
        let on_loopback = self
            .socket
            .to_str()
            .and_then(|address| address.strip_prefix("tcp:")?.split_once(':'));
        let Some((port, key)) = on_loopback else {
            return connect_socket(&self.socket).map(OwnedFd::from);
        };
        let mut stream =
            TcpStream::connect((Ipv4Addr::LOCALHOST, port.parse().map_err(io::Error::other)?))?;
        stream.set_nodelay(true)?;
        writeln!(stream, "{key}")?;
        Ok(stream.into())
    }
}

impl Granted {
    /// Returns once the lane may do local work again.
    pub fn finish(mut self) -> Result<(), String> {
        self.exchange("done\n")
    }

    fn exchange(&mut self, line: &str) -> Result<(), String> {
        let mut answer = String::new();
        _ = self
            .0
            .get_mut()
            .write_all(line.as_bytes())
            .and_then(|()| self.0.read_line(&mut answer));
        match answer.trim_end() {
            "ok" => Ok(()),
            other => Err(other
                .strip_prefix("no ")
                .unwrap_or("its worker did not answer")
                .into()),
        }
    }
}
