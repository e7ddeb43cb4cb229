//! A machine's permit as an abstract socket address, which needs no file. Only Linux has those.

use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Fails with `AddrInUse` while another process has the permit.
pub fn take(name: &str) -> io::Result<OwnedFd> {
    Ok(UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?.into())
}
