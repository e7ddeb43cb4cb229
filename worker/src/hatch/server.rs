//! The worker's end of the hatch.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use laneway_shared::ids::Fence;
use laneway_shared::lease::Purpose;
use laneway_shared::money::Usd;
use laneway_shared::state_dir::with_short_path;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::Call;
use crate::errands::{Errands, OVER};
use crate::permits::Presence;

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

pub fn open(home: &Path, guests: Arc<Guests>, errands: Errands) -> Result<()> {
    let path = super::socket(home);
    _ = std::fs::remove_file(&path);
    let listener = with_short_path(&path, |path| UnixListener::bind(path));
    let listener = listener.with_context(|| format!("cannot listen on {}", path.display()))?;
    tokio::spawn(async move {
        let mut visits = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let visit = Visit { stream: BufReader::new(stream), errands: errands.clone() };
                    visits.spawn(visit.serve(guests.clone()));
                }
                // Out of file descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
            while visits.try_join_next().is_some() {}
        }
    });
    Ok(())
}

struct Visit {
    stream: BufReader<UnixStream>,
    errands: Errands,
}

impl Visit {
    async fn serve(mut self, guests: Arc<Guests>) {
        let Some((fence, call)) = Call::parse(&self.next_line().await) else {
            return self.answer(Err("its worker does not know this call".into())).await;
        };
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
            answer = presence.queue("budget_wait", wait) => answer.map(drop),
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
