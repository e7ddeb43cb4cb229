//! The worker's end of the hatch.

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

use super::Call;
use crate::errands::{Errands, OVER};
use crate::permits::{Presence, Queue};

/// A lane that waits longer than this for money is not doing local work.
const BRIEF: Duration = Duration::from_secs(1);

/// The attempts that may call.
#[derive(Default)]
pub struct Guests(Mutex<HashMap<Fence, Arc<Presence>>>);

impl Guests {
    pub fn admit(&self, fence: Fence, presence: Arc<Presence>) {
        self.0.lock().expect("no holder panics").insert(fence, presence);
    }

    pub fn get(&self, fence: Fence) -> Option<Arc<Presence>> {
        self.0.lock().expect("no holder panics").get(&fence).cloned()
    }

    pub fn dismiss(&self, fence: Fence) {
        self.0.lock().expect("no holder panics").remove(&fence);
    }
}

pub struct Hatch {
    guests: Arc<Guests>,
    errands: Errands,
    /// The port on loopback, which the first isolated lane opens; and what the attempts' keys are made from.
    loopback: OnceCell<(u16, Seed)>,
}

type Seed = [u8; 32];

fn key_of(seed: &Seed, fence: u64) -> blake3::Hash {
    blake3::keyed_hash(seed, &fence.to_le_bytes())
}

impl Hatch {
    pub fn open(home: &Path, guests: Arc<Guests>, errands: Errands) -> Result<Self> {
        let path = super::socket(home);
        _ = std::fs::remove_file(&path);
        let listener = with_short_path(&path, |path| UnixListener::bind(path));
        let listener = listener.with_context(|| format!("cannot listen on {}", path.display()))?;
        let this = Self { guests, errands, loopback: OnceCell::new() };
        this.serve(UnixListenerStream::new(listener), None);
        Ok(this)
    }

    /// For an isolated lane's `LANEWAY_SOCKET`.
    pub async fn address(&self, fence: Fence) -> Result<String> {
        let listen = async || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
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
        let guests = self.guests.clone();
        let errands = self.errands.clone();
        tokio::spawn(async move {
            let mut visits = JoinSet::new();
            while let Some(accepted) = streams.next().await {
                match accepted {
                    Ok(stream) => {
                        let visit = Visit { stream: BufReader::new(stream), errands: errands.clone() };
                        visits.spawn(visit.serve(guests.clone(), seed));
                    }
                    // Out of file descriptors, most likely.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
                while visits.try_join_next().is_some() {}
            }
        });
    }
}

struct Visit<S> {
    stream: BufReader<S>,
    errands: Errands,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Visit<S> {
    async fn serve(mut self, guests: Arc<Guests>, seed: Option<Seed>) {
        let key = if seed.is_some() { blake3::Hash::from_hex(self.next_line().await.trim()).ok() } else { None };
        let Some((fence, call)) = Call::parse(&self.next_line().await) else {
            return self.answer(Err("its worker does not know this call".into())).await;
        };
        if seed.is_some_and(|seed| key != Some(key_of(&seed, fence))) {
            return self.answer(Err("its `LANEWAY_SOCKET` is not that of this attempt".into())).await;
        }
        let Some(presence) = guests.get(Fence(fence)) else { return self.answer(Err(OVER.into())).await };
        let mut answer = Ok(());
        match call {
            Call::Spend(amount) => answer = self.spend(Fence(fence), amount, &presence).await,
            Call::Warm => self.errands.warm(Fence(fence)),
            Call::Yield => self.lend(presence.step_out()).await,
            Call::Heavy => tokio::select! {
                permit = presence.take_heavy() => self.lend(permit).await,
                _ = self.next_line() => {}
            },
        }
        presence.pick_up_heavy().await;
        presence.step_in().await;
        self.answer(answer).await;
    }

    /// Keeps something until the caller's command has ended, or the caller has.
    async fn lend<T>(&mut self, _lent: T) {
        self.answer(Ok(())).await;
        self.next_line().await;
    }

    async fn spend(&mut self, fence: Fence, amount: Usd, presence: &Presence) -> Result<(), String> {
        let purpose = if presence.is_cleaning_up() { Purpose::CleanUp } else { Purpose::Work };
        let errands = self.errands.clone();
        let wait = async {
            let mut ask = std::pin::pin!(errands.spend(fence, amount, purpose));
            if let Ok(answer) = tokio::time::timeout(BRIEF, &mut ask).await {
                return answer;
            }
            let _away = presence.step_out();
            presence.put_down_heavy();
            ask.await
        };
        tokio::select! {
            answer = presence.queue(Queue::Budget, wait) => answer.map(drop),
            _ = self.next_line() => Err(OVER.into()),
        }
    }

    /// Empty once the caller has hung up.
    async fn next_line(&mut self) -> String {
        let mut line = String::new();
        _ = (&mut self.stream).take(200).read_line(&mut line).await;
        line
    }

    async fn answer(&mut self, answer: Result<(), String>) {
        let line = answer.map_or_else(|cause| format!("no {}\n", cause.replace('\n', " ")), |()| "ok\n".into());
        _ = self.stream.write_all(line.as_bytes()).await;
    }
}
