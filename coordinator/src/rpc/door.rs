//! The way in for callers on this machine: the Unix socket, and pipes within the process.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use laneway_runtime::state_dir::{make_private, try_lock, with_short_path};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnboundedReceiverStream;

trait Duplex: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

pub struct Caller(Pin<Box<dyn Duplex>>);

/// Hands local connections to the gRPC server. The limit on open files bounds its queue.
#[derive(Clone)]
pub struct LocalDoor(mpsc::UnboundedSender<Result<Caller, Infallible>>);

/// A Unix socket that is being served. Dropping this removes the socket.
pub struct OpenSocket(PathBuf, JoinHandle<()>);

impl Drop for OpenSocket {
    fn drop(&mut self) {
        self.1.abort();
        _ = std::fs::remove_file(&self.0);
    }
}

impl LocalDoor {
    pub fn new() -> (Self, UnboundedReceiverStream<Result<Caller, Infallible>>) {
        let (door, callers) = mpsc::unbounded_channel();
        (Self(door), callers.into())
    }

    pub fn pipe(&self) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        _ = self.0.send(Ok(Caller(Box::pin(ours))));
        theirs
    }

    /// Listens on a Unix socket. The caller must hold a lock that gives it sole use of the path.
    pub fn open(&self, path: &Path) -> Result<OpenSocket> {
        make_private(path.parent().context("a socket lies in a folder")?)?;
        _ = std::fs::remove_file(path);
        let listener = with_short_path(path, |path| UnixListener::bind(path));
        let listener = listener.with_context(|| format!("cannot listen on {}", path.display()))?;
        let door = self.0.clone();
        let accept = async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => _ = door.send(Ok(Caller(Box::pin(stream)))),
                    // The process has most likely run out of file descriptors.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        };
        Ok(OpenSocket(path.into(), tokio::spawn(accept)))
    }

    /// Opens the socket now if no other coordinator has it. The future keeps it open, or takes it
    /// over later.
    pub fn open_when_free(&self, path: PathBuf) -> Result<impl Future<Output = ()> + use<>> {
        make_private(path.parent().context("a socket lies in a folder")?)?;
        let door = self.clone();
        let try_open = move || -> Result<_> {
            try_lock(&path.with_extension("lock"))?
                .map(|lock| Ok((door.open(&path)?, lock)))
                .transpose()
        };
        let mut open = try_open()?;
        Ok(async move {
            while open.is_none() {
                tokio::time::sleep(Duration::from_millis(200)).await;
                open = try_open().ok().flatten();
            }
            std::future::pending().await
        })
    }
}

impl tonic::transport::server::Connected for Caller {
    type ConnectInfo = ();
    fn connect_info(&self) {}
}

impl AsyncRead for Caller {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<std::io::Result<()>> {
        self.0.as_mut().poll_read(cx, buf)
    }
}

impl AsyncWrite for Caller {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<std::io::Result<usize>> {
        self.0.as_mut().poll_write(cx, buf)
    }
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        self.0.as_mut().poll_flush(cx)
    }
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        self.0.as_mut().poll_shutdown(cx)
    }
}
