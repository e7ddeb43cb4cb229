//! `--active` and `--heavy` permits, and the time that an attempt spends queued for them.
//!
//! Nobody waits for a heavy permit while holding an active permit, so the two cannot deadlock.

#[cfg(target_os = "linux")]
mod address;
#[cfg(any(test, not(target_os = "linux")))]
mod lock_file;
mod queue;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

#[cfg(target_os = "linux")]
use address::take;
use laneway_model::states::WORK_PHASE;
use laneway_model::time::micros;
use laneway_proto::Activity;
#[cfg(not(target_os = "linux"))]
use lock_file::take;
pub use queue::Queue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// Workers with the same value in this variable share their heavy permits.
const GROUP: &str = "LANEWAY_HEAVY_GROUP";
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct PermitCounts {
    pub active: u32,
    pub heavy: u32,
}

pub struct PermitPool {
    active: Arc<Semaphore>,
    heavy: Arc<Semaphore>,
    /// A name for each heavy permit of the machine. Every user sees that a permit is taken, and it
    /// is freed when its holder dies.
    shared: Vec<String>,
}

struct Heavy {
    _own: OwnedSemaphorePermit,
    _shared: Option<OwnedFd>,
}

impl PermitPool {
    pub fn new(PermitCounts { active, heavy }: PermitCounts) -> Self {
        let group = std::env::var(GROUP).unwrap_or_default();
        // A worker inside another's heavy step would otherwise wait for its own permit.
        let numbers = if std::env::var_os(crate::lane_socket::HEAVY).is_some() {
            0..0
        } else {
            0..heavy
        };
        let shared = numbers.map(|number| format!("laneway-heavy/{group}/{number}"));
        let [active, heavy] = [active, heavy].map(|count| Arc::new(Semaphore::new(count as usize)));
        Self {
            active,
            heavy,
            shared: shared.collect(),
        }
    }

    /// Takes one of the machine's permits, or returns `None` while all are taken. If the sharing
    /// fails, the worker's own bound holds alone.
    fn try_share(&self) -> Option<Option<OwnedFd>> {
        let mut tries = self.shared.iter().map(|name| take(name));
        let free = tries.find(|bound| {
            !bound
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
        });
        free.map(Result::ok)
            .or(self.shared.is_empty().then_some(None))
    }

    async fn heavy(&self) -> Heavy {
        let own = self
            .heavy
            .clone()
            .acquire_owned()
            .await
            .expect("it is never closed");
        loop {
            match self.try_share() {
                Some(shared) => {
                    return Heavy {
                        _own: own,
                        _shared: shared,
                    };
                }
                None => tokio::time::sleep(POLL).await,
            }
        }
    }
}

/// The permits that one attempt holds, with what it is doing and how long it has waited.
pub struct Permits {
    pool: Arc<PermitPool>,
    state: Mutex<State>,
    /// How many of the attempt's processes are in a queue.
    queued: watch::Sender<u32>,
}

#[derive(Default)]
struct State {
    active: Option<OwnedSemaphorePermit>,
    /// How many of the attempt's processes have given the active permit up.
    released: u32,
    /// There are fewer of these than `heavy_wanted` while the attempt waits for money.
    heavy: Vec<Heavy>,
    heavy_wanted: usize,
    is_cleaning_up: bool,
    activity: Activity,
    /// The queue that the attempt joined last.
    queue: Option<Queue>,
    time_queued: Duration,
    has_left: bool,
    phases: BTreeMap<&'static str, Duration>,
}

/// While this guard lives, its attempt needs no active permit.
pub struct Released<'a>(&'a Permits);

impl Drop for Released<'_> {
    fn drop(&mut self) {
        self.0.state().released -= 1;
    }
}

/// While this guard lives, its attempt has a further heavy permit.
pub struct HeavyGuard<'a>(&'a Permits);

impl Drop for HeavyGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        let wanted = state.heavy_wanted - 1;
        state.heavy_wanted = wanted;
        state.heavy.truncate(wanted);
    }
}

struct Queued<'a> {
    permits: &'a Permits,
    queue: Queue,
    since: Instant,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let waited = self.since.elapsed();
        self.permits.note(self.queue.phase(), waited);
        self.permits.state().time_queued += waited;
        self.permits.queued.send_modify(|queued| *queued -= 1);
    }
}

impl Permits {
    pub fn new(pool: Arc<PermitPool>) -> Arc<Self> {
        Arc::new(Self {
            pool,
            state: Mutex::default(),
            queued: watch::Sender::new(0),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn queued(&self) -> watch::Receiver<u32> {
        self.queued.subscribe()
    }

    pub fn note(&self, phase: &'static str, time: Duration) {
        *self.state().phases.entry(phase).or_default() += time;
    }

    /// Books the time of `work` under this phase, less what `work` books by itself.
    pub async fn timed<T>(&self, phase: &'static str, work: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let booked = self.time_booked();
        let done = work.await;
        self.note(
            phase,
            began.elapsed().saturating_sub(self.time_booked() - booked),
        );
        done
    }

    fn time_booked(&self) -> Duration {
        self.state().phases.values().sum()
    }

    pub fn time_queued(&self) -> Duration {
        self.state().time_queued
    }

    /// Stops the attempt's timeouts for as long as `wait` takes, and books that time under the
    /// queue's phase.
    pub async fn queue<T>(&self, queue: Queue, wait: impl Future<Output = T>) -> T {
        self.state().queue = Some(queue);
        self.queued.send_modify(|queued| *queued += 1);
        let _queued = Queued {
            permits: self,
            queue,
            since: Instant::now(),
        };
        wait.await
    }

    pub fn show(&self, change: impl FnOnce(&mut Activity)) {
        change(&mut self.state().activity);
    }

    pub fn activity(&self) -> Activity {
        let state = self.state();
        match state.queue {
            Some(queue) if *self.queued.borrow() > 0 => Activity {
                doing: format!("waits for {}", queue.awaited()),
                is_queued: true,
                ..state.activity.clone()
            },
            Some(_) | None => state.activity.clone(),
        }
    }

    pub fn release(&self) -> Released<'_> {
        let mut state = self.state();
        state.released += 1;
        state.active = None;
        Released(self)
    }

    /// Takes the active permit, unless the attempt has it or one of its processes still has it
    /// released.
    pub async fn acquire(&self) {
        let needs_it =
            |state: &State| state.active.is_none() && state.released == 0 && !state.has_left;
        if !needs_it(&self.state()) {
            return;
        }

        let permit = match self.pool.active.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => self
                .queue(Queue::Active, self.pool.active.clone().acquire_owned())
                .await
                .expect("it is never closed"),
        };

        let mut state = self.state();
        if needs_it(&state) {
            state.active = Some(permit);
        }
    }

    pub async fn take_heavy(&self) -> HeavyGuard<'_> {
        let heavy = self.wait_for_heavy().await;
        let mut state = self.state();
        state.heavy.push(heavy);
        state.heavy_wanted += 1;
        HeavyGuard(self)
    }

    /// Gives up the heavy permits during a long wait for money, since a lane in the queue for them
    /// may have reserved that money.
    pub fn release_heavy(&self) {
        self.state().heavy.clear();
    }

    pub async fn reacquire_heavy(&self) {
        let lacks_one = |state: &State| state.heavy.len() < state.heavy_wanted;
        while lacks_one(&self.state()) {
            let heavy = self.wait_for_heavy().await;
            let mut state = self.state();
            if lacks_one(&state) {
                state.heavy.push(heavy);
            }
        }
    }

    pub fn start_clean_up(&self) {
        self.state().is_cleaning_up = true;
    }

    pub fn is_cleaning_up(&self) -> bool {
        self.state().is_cleaning_up
    }

    async fn wait_for_heavy(&self) -> Heavy {
        let at_once = self.pool.heavy.clone().try_acquire_owned().ok();
        if let Some((own, shared)) = at_once.and_then(|own| Some((own, self.pool.try_share()?))) {
            return Heavy {
                _own: own,
                _shared: shared,
            };
        }
        let released = self.release();
        let heavy = self.queue(Queue::Heavy, self.pool.heavy()).await;
        drop(released);
        self.acquire().await;
        heavy
    }

    /// Gives up the active permit for good. Returns the attempt's time by phase, unless all of it
    /// was the work.
    pub fn leave(&self) -> BTreeMap<String, u64> {
        let mut state = self.state();
        state.has_left = true;
        state.active = None;
        if state.phases.keys().all(|phase| *phase == WORK_PHASE) {
            return BTreeMap::new();
        }
        state
            .phases
            .iter()
            .map(|(phase, time)| ((*phase).into(), micros(*time)))
            .collect()
    }
}
