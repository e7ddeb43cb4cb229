//! The worker's end of the socket behind `laneway lane`.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use laneway_model::ids::Fence;
use laneway_model::lease::Purpose;
use laneway_model::money::Usd;
use laneway_runtime::state_dir::with_short_path;
use laneway_runtime::system::random_uid;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio_stream::wrappers::{TcpListenerStream, UnixListenerStream};
use tokio_stream::{Stream, StreamExt};

use super::LaneRequest;
use crate::permits::{Permits, Queue};
use crate::spend_requests::{OVER, SpendRequests};

/// A lane that waits longer than this for money is not doing local work.
const BRIEF: Duration = Duration::from_secs(1);

/// The attempts that are running, and so may use the socket.
#[derive(Default)]
pub struct RunningAttempts(Mutex<HashMap<Fence, Arc<Permits>>>);

impl RunningAttempts {
    pub fn insert(&self, fence: Fence, permits: Arc<Permits>) {
        self.0
            .lock()
            .expect("no holder panics")
            .insert(fence, permits);
    }

    pub fn get(&self, fence: Fence) -> Option<Arc<Permits>> {
        self.0
            .lock()
            .expect("no holder panics")
            .get(&fence)
            .cloned()
    }

    pub fn remove(&self, fence: Fence) {
        self.0.lock().expect("no holder panics").remove(&fence);
    }
}

pub struct LaneSocket {
    running_attempts: Arc<RunningAttempts>,
    spend_requests: SpendRequests,
    /// The port on loopback, which the first isolated lane opens, and the seed of the attempts'
    /// keys.
    loopback: OnceCell<(u16, Seed)>,
}

type Seed = [u8; 32];

fn key_of(seed: &Seed, fence: u64) -> blake3::Hash {
    blake3::keyed_hash(seed, &fence.to_le_bytes())
}

impl LaneSocket {
    pub fn open(
        home: &Path,
        running_attempts: Arc<RunningAttempts>,
        spend_requests: SpendRequests,
    ) -> Result<Self> {
        let path = super::socket(home);
        _ = std::fs::remove_file(&path);
        let listener = with_short_path(&path, |path| UnixListener::bind(path));
        let listener = listener.with_context(|| format!("cannot listen on {}", path.display()))?;
        let this = Self {
            running_attempts,
            spend_requests,
            loopback: OnceCell::new(),
        };
        this.serve(UnixListenerStream::new(listener), None);
        Ok(this)
    }

    /// Returns the value of an isolated lane's `LANEWAY_SOCKET`.
    pub async fn address(&self, fence: Fence) -> Result<String> {
        let listen = async || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
                .await
                .context("cannot listen on loopback")?;
            let port = listener.local_addr()?.port();
            let seed = *blake3::hash(random_uid().as_bytes()).as_bytes();
            self.serve(TcpListenerStream::new(listener), Some(seed));
            anyhow::Ok((port, seed))
        };
        let (port, seed) = self.loopback.get_or_try_init(listen).await?;
        Ok(format!("tcp:{port}:{}", key_of(seed, fence.0)))
    }

    fn serve<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        mut streams: impl Stream<Item = std::io::Result<S>> + Unpin + Send + 'static,
        seed: Option<Seed>,
    ) {
        let running_attempts = self.running_attempts.clone();
        let spend_requests = self.spend_requests.clone();
        tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Some(accepted) = streams.next().await {
                match accepted {
                    Ok(stream) => {
                        let connection = LaneConnection {
                            stream: BufReader::new(stream),
                            spend_requests: spend_requests.clone(),
                        };
                        connections.spawn(connection.serve(running_attempts.clone(), seed));
                    }
                    // The process is most likely out of file descriptors, so pause.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
                while connections.try_join_next().is_some() {}
            }
        });
    }
}

struct LaneConnection<S> {
    stream: BufReader<S>,
    spend_requests: SpendRequests,
}

impl<S: AsyncRead + AsyncWrite + Unpin> LaneConnection<S> {
    async fn serve(mut self, running_attempts: Arc<RunningAttempts>, seed: Option<Seed>) {
        let key = if seed.is_some() {
            blake3::Hash::from_hex(self.next_line().await.trim()).ok()
        } else {
            None
        };
        let Some((fence, call)) = LaneRequest::parse(&self.next_line().await) else {
            return self
                .answer(Err("its worker does not know this call".into()))
                .await;
        };

        if seed.is_some_and(|seed| key != Some(key_of(&seed, fence))) {
            return self
                .answer(Err(
                    "its `LANEWAY_SOCKET` is not that of this attempt".into()
                ))
                .await;
        }
        let Some(permits) = running_attempts.get(Fence(fence)) else {
            return self.answer(Err(OVER.into())).await;
        };
        let mut answer = Ok(());

        match call {
            LaneRequest::Spend(amount) => answer = self.spend(Fence(fence), amount, &permits).await,
            LaneRequest::Warm => self.spend_requests.warm(Fence(fence)),
            LaneRequest::Yield => self.lend(permits.release()).await,
            LaneRequest::Heavy => tokio::select! {
                permit = permits.take_heavy() => self.lend(permit).await,
                _ = self.next_line() => {}
            },
        }

        permits.reacquire_heavy().await;
        permits.acquire().await;
        self.answer(answer).await;
    }

    /// Answers yes, and keeps a guard until the caller's command has ended, or the caller has.
    async fn lend<T>(&mut self, _lent: T) {
        self.answer(Ok(())).await;
        self.next_line().await;
    }

    async fn spend(&mut self, fence: Fence, amount: Usd, permits: &Permits) -> Result<(), String> {
        let purpose = if permits.is_cleaning_up() {
            Purpose::CleanUp
        } else {
            Purpose::Work
        };
        let spend_requests = self.spend_requests.clone();
        let wait = async {
            let mut ask = std::pin::pin!(spend_requests.spend(fence, amount, purpose));
            if let Ok(answer) = tokio::time::timeout(BRIEF, &mut ask).await {
                return answer;
            }
            let _released = permits.release();
            permits.release_heavy();
            ask.await
        };

        tokio::select! {
            answer = permits.queue(Queue::Budget, wait) => answer.map(drop),
            _ = self.next_line() => Err(OVER.into()),
        }
    }

    /// Returns an empty line once the caller has hung up.
    async fn next_line(&mut self) -> String {
        let mut line = String::new();
        _ = (&mut self.stream).take(200).read_line(&mut line).await;
        line
    }

    async fn answer(&mut self, answer: Result<(), String>) {
        let line = answer.map_or_else(
            |cause| format!("no {}\n", cause.replace('\n', " ")),
            |()| "ok\n".into(),
        );
        _ = self.stream.write_all(line.as_bytes()).await;
    }
}
