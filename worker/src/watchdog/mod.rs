//! The watchdog: one small process beside each worker, and the parent of all its lanes.
//!
//! Since it starts them, it knows each lane's processes before they execute. It freezes a lane
//! whose lease runs out, whatever state the worker is in, and kills them all if the worker dies.
//! This file is the worker's end.

mod cgroup;
mod guard;
mod oom;
mod processes;
mod sessions;
#[allow(unsafe_code)]
mod signals;
#[allow(unsafe_code)]
mod spawn;
#[allow(unsafe_code)]
#[cfg_attr(target_os = "linux", path = "system/linux.rs")]
#[cfg_attr(target_os = "macos", path = "system/macos.rs")]
mod system;
mod wake;
mod wire;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use guard::main;
use laneway_model::credentials::secret_variables;
use laneway_model::ids::Fence;
use laneway_model::time::Boot;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage};
use tokio::io::{AsyncReadExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use wire::{EXIT_BYTES, Order};
pub(crate) use wire::{Exit, Launch};

use crate::home::Home;

/// Each lane has its worker's home id in this variable, so that it can be found with neither worker
/// nor watchdog alive.
pub(crate) const MARKER: &str = "LANEWAY_WORKER_ID";

/// True if this process could make cgroups for its lanes.
pub fn has_cgroups() -> bool {
    let Some(place) = cgroup::place_for(&laneway_runtime::system::random_uid()) else {
        return false;
    };
    let works = std::fs::create_dir(&place).is_ok() && place.join("cgroup.kill").exists();
    _ = std::fs::remove_dir(place);
    works
}

enum Request {
    Start(Launch, OwnedFd, oneshot::Sender<Exit>),
    Order(Order),
    /// Kills the attempt's process, if it has any, and takes over the wait for it.
    Abandon(u64, oneshot::Sender<Exit>),
    Close,
}

/// The worker's handle on its watchdog. The queue is bounded by the attempts that the worker holds.
pub(crate) struct Watchdog(mpsc::UnboundedSender<Request>);

impl Watchdog {
    /// Kills what an earlier process of this worker left, then starts the watchdog.
    /// The future talks to it, replaces it if it dies, and ends after [`Watchdog::close`].
    pub fn spawn(
        home: &Home,
        unfinished: bool,
    ) -> Result<(Self, impl Future<Output = Result<()>> + use<>)> {
        if !system::tracks_by_sessions() {
            // If the watchdog is killed, its lanes become this process's children.
            system::adopt_orphans()?;
        }
        let supervisor = Supervisor {
            lock: home.lock.try_clone()?,
            home: home.path.clone(),
            id: home.id.clone(),
        };
        supervisor.kill_leftovers(unfinished)?;
        let (requests, queue) = mpsc::unbounded_channel();
        let first = supervisor.start()?;
        Ok((Self(requests), supervisor.keep(first, queue)))
    }

    pub fn start(&self, launch: Launch, output: OwnedFd) -> oneshot::Receiver<Exit> {
        let (tell, exit) = oneshot::channel();
        _ = self.0.send(Request::Start(launch, output, tell));
        exit
    }

    pub fn renew(&self, fence: Fence, until: Boot) {
        _ = self.0.send(Request::Order(Order::Renew {
            fence: fence.0,
            until: until.0,
        }));
    }

    pub fn terminate(&self, fence: Fence) {
        _ = self.0.send(Request::Order(Order::Terminate(fence.0)));
    }

    pub fn interrupt(&self, fence: Fence) {
        _ = self.0.send(Request::Order(Order::Interrupt(fence.0)));
    }

    pub fn kill(&self, fence: Fence) {
        _ = self.0.send(Request::Order(Order::Kill(fence.0)));
    }

    /// Returns once no process of the attempt is left.
    pub async fn abandon(&self, fence: Fence) {
        let (tell, exit) = oneshot::channel();
        _ = self.0.send(Request::Abandon(fence.0, tell));
        _ = exit.await;
    }

    pub fn close(&self) {
        _ = self.0.send(Request::Close);
    }
}

struct Supervisor {
    lock: File,
    home: PathBuf,
    id: String,
}

impl Supervisor {
    fn cgroup_note(&self) -> PathBuf {
        self.home.join("cgroup")
    }

    fn sessions_note(&self) -> PathBuf {
        self.home.join("sessions")
    }

    fn kill_leftovers(&self, search: bool) -> Result<()> {
        let noted = std::fs::read_to_string(self.cgroup_note()).unwrap_or_default();
        if noted.ends_with(&self.id) {
            cgroup::destroy(noted.as_ref());
        }

        let deadline = Instant::now() + Duration::from_secs(30);
        let mut lanes = sessions::noted(&self.sessions_note());
        while lanes
            .as_mut()
            .is_some_and(|lanes| processes::kill(|| lanes.members()))
            || (search && processes::kill_marked(format!("{MARKER}={}", self.id).as_bytes()))
        {
            ensure!(
                Instant::now() < deadline,
                "processes of this worker's earlier lanes do not die"
            );
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    fn start(&self) -> Result<(Child, UnixStream)> {
        let cgroup = cgroup::place_for(&self.id);
        let cgroup = cgroup.filter(|path| {
            std::fs::write(self.cgroup_note(), path.as_os_str().as_encoded_bytes()).is_ok()
        });
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;

        // After an upgrade in place, the file by this binary's name is another build.
        let binary = std::env::current_exe().ok().filter(|path| path.exists());
        let mut command = Command::new(binary.as_deref().unwrap_or(Path::new("/proc/self/exe")));
        secret_variables().for_each(|name| _ = command.env_remove(name));
        crate::agents::key_variables().for_each(|name| _ = command.env_remove(name));
        command
            .arg("watchdog")
            .args(cgroup)
            .stdin(OwnedFd::from(theirs))
            .stdout(self.lock.try_clone()?);
        if system::tracks_by_sessions() {
            command.arg("--sessions").arg(self.sessions_note());
        }

        let child = command
            .process_group(0)
            .spawn()
            .context("cannot start the watchdog")?;
        ours.set_nonblocking(true)?;
        Ok((child, UnixStream::from_std(ours)?))
    }

    async fn keep(
        self,
        (mut child, mut socket): (Child, UnixStream),
        mut queue: mpsc::UnboundedReceiver<Request>,
    ) -> Result<()> {
        loop {
            let started = Instant::now();
            let waiting = std::sync::Mutex::new(HashMap::new());
            let (reader, writer) = socket.split();
            let closed = tokio::select! {
                sent = send_orders(writer.as_ref(), &mut queue, &waiting) => sent.is_ok(),
                _ = read_exits(reader, &waiting) => false,
            };
            drop(socket);
            let status = tokio::task::spawn_blocking(move || child.wait()).await??;
            if closed {
                return Ok(());
            }
            tracing::error!("the watchdog has died ({status}); killing its lanes");
            if !system::tracks_by_sessions() {
                processes::kill_descendants();
            }
            self.kill_leftovers(system::tracks_by_sessions())?;
            // Dropping `waiting` tells each attempt. The pause keeps a watchdog that cannot live
            // from spinning.
            drop(waiting);
            tokio::time::sleep(Duration::from_secs(1).saturating_sub(started.elapsed())).await;
            (child, socket) = self.start()?;
        }
    }
}

type Waiting = std::sync::Mutex<HashMap<u64, oneshot::Sender<Exit>>>;

async fn send_orders(
    socket: &UnixStream,
    queue: &mut mpsc::UnboundedReceiver<Request>,
    waiting: &Waiting,
) -> io::Result<()> {
    loop {
        let (order, mut pipe) = match queue.recv().await {
            Some(Request::Start(launch, output, tell)) => {
                waiting
                    .lock()
                    .expect("no holder panics")
                    .insert(launch.fence, tell);
                (Order::Start(launch), Some(output))
            }
            Some(Request::Abandon(fence, tell)) => {
                waiting
                    .lock()
                    .expect("no holder panics")
                    .entry(fence)
                    .and_modify(|waiter| *waiter = tell);
                (Order::Kill(fence), None)
            }
            Some(Request::Order(order)) => (order, None),
            Some(Request::Close) | None => return Ok(()),
        };
        let bytes = order.encode();
        let mut sent = 0;
        while sent < bytes.len() {
            match socket
                .async_io(Interest::WRITABLE, || {
                    send(socket, &bytes[sent..], pipe.as_ref())
                })
                .await
            {
                // This is how macOS says that the socket has no room for a descriptor just now.
                Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) => {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                size => {
                    sent += size?;
                    pipe = None;
                }
            }
        }
    }
}

fn send(socket: &UnixStream, bytes: &[u8], pipe: Option<&OwnedFd>) -> io::Result<usize> {
    let pipe = pipe.map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if pipe.is_some() {
        control.push(SendAncillaryMessage::ScmRights(pipe.as_slice()));
    }
    Ok(rustix::net::sendmsg(
        socket,
        &[IoSlice::new(bytes)],
        &mut control,
        system::NO_SIGNAL,
    )?)
}

async fn read_exits(socket: tokio::net::unix::ReadHalf<'_>, waiting: &Waiting) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut bytes = [0; EXIT_BYTES];
        socket.read_exact(&mut bytes).await?;
        let (fence, exit) = Exit::decode(bytes);
        _ = waiting
            .lock()
            .expect("no holder panics")
            .remove(&fence)
            .map(|tell| tell.send(exit));
    }
}
