//! A simulated provider. Its calls arrive late, are refused or lose their answers, and each sandbox
//! is one more worker.

use laneway_model::ids::Fence;
use laneway_model::time::Wall;
use laneway_proto::SandboxRecord;
use prost::Message;

use super::coordinator;
use super::worker::Worker;
use super::world::{self, MS, SECOND, World};
use laneway_core::keys::Key;
use laneway_core::provider::{
    CreatedSandbox, ListedSandbox, ProviderAnswer, ProviderCall, ProviderError, ProviderReply,
    ProviderRequest, SandboxOrder, SandboxPhase,
};

/// The fleet's `sandbox_doubt`. No call is on its way for as long.
pub const DOUBT: u64 = 2 * SECOND;

#[derive(Debug)]
pub enum Event {
    /// From this coordinator, with its generation and its count of loads.
    Call(usize, u64, u64, Box<ProviderRequest>),
    Boot(usize),
    Expire(usize),
}

struct Sandbox {
    name: String,
    fleet: String,
    fence: Fence,
    /// `None` if the store had given it up before it was made, which only a paused leader brings
    /// about.
    batch: Option<u64>,
    expires: Wall,
    /// Its worker, and since when that runs.
    worker: Option<(usize, u64)>,
    ended: Option<u64>,
    is_listed: bool,
}

pub struct Cloud {
    sandboxes: Vec<Sandbox>,
}

impl Cloud {
    /// With a sandbox of another fleet.
    pub fn new() -> Self {
        let (name, fleet) = ("laneway-other-1".into(), "other".into());
        let (batch, worker, ended) = Default::default();
        let foreign = Sandbox {
            name,
            fleet,
            fence: Fence(1),
            batch,
            expires: Wall::NEVER,
            worker,
            ended,
            is_listed: true,
        };
        Self {
            sandboxes: vec![foreign],
        }
    }

    pub fn left_over(&self) -> Option<String> {
        assert!(
            self.sandboxes[0].is_listed,
            "another fleet's sandbox was destroyed"
        );
        self.sandboxes[1..]
            .iter()
            .find(|sandbox| sandbox.is_listed)
            .map(|sandbox| format!("{} is left", sandbox.name))
    }

    pub fn within_caps(&self, caps: impl Iterator<Item = (u64, u64)>, time: u64) {
        for (batch, cap) in caps {
            let own = self
                .sandboxes
                .iter()
                .filter(|sandbox| sandbox.batch == Some(batch));
            let used: u64 = own
                .filter_map(|it| Some(it.ended.unwrap_or(time) - it.worker?.1))
                .sum();
            assert!(
                used <= cap,
                "promise 4: the sandboxes of batch {batch} have run for {used} of {cap}"
            );
        }
    }
}

fn fault(is_certain: bool) -> ProviderError {
    ProviderError {
        cause: "mishap".into(),
        is_certain,
        retry_in: None,
    }
}

impl World {
    pub fn call_cloud(&mut self, node: usize, request: Box<ProviderRequest>) {
        let slowest = if self.chance(self.weather.provider_mishap) {
            DOUBT / 2
        } else {
            20 * MS
        };
        let delay = self.rng.u64(..slowest);
        self.after(
            delay,
            world::Event::Cloud(Event::Call(
                node,
                self.coordinators[node].generation,
                self.coordinators[node].loads,
                request,
            )),
        );
    }

    pub fn at_cloud(&mut self, event: Event) {
        match event {
            Event::Call(node, generation, load, request) => {
                let answer = self.serve(&request);
                let outcome = coordinator::Event::Provided(
                    ProviderReply {
                        provider: request.provider,
                        answer,
                    }
                    .into(),
                    load,
                );
                let delay = self.rng.u64(..20 * MS);
                self.after(delay, world::Event::Coordinator(node, generation, outcome));
            }
            Event::Boot(at) if self.cloud.sandboxes[at].ended.is_none() => {
                let (sandbox, node) = (&mut self.cloud.sandboxes[at], self.workers.len());
                sandbox.worker = Some((node, self.time));
                self.workers.push(Worker::in_a_sandbox(
                    self.coordinators[0].clock,
                    sandbox.name.clone(),
                    sandbox.fence,
                ));
                self.start_worker(node);
                self.after(0, world::Event::Machine(node));
            }
            Event::Expire(at)
                if self.cloud.sandboxes[at].expires <= self.wall()
                    && self.cloud.sandboxes[at].is_listed =>
            {
                self.checker.saw("a sandbox expired");
                self.end_sandbox(at, false);
            }
            Event::Boot(_) | Event::Expire(_) => {}
        }
    }

    /// Its worker has exited or is killed. Some providers go on listing such a sandbox.
    pub fn end_sandbox_of(&mut self, node: usize) {
        let at = self
            .cloud
            .sandboxes
            .iter()
            .position(|sandbox| sandbox.worker.is_some_and(|(own, _)| own == node));
        let stays = self.rng.bool();
        at.into_iter().for_each(|at| self.end_sandbox(at, stays));
    }

    fn end_sandbox(&mut self, at: usize, stays_listed: bool) {
        let sandbox = &mut self.cloud.sandboxes[at];
        sandbox.is_listed &= stays_listed;
        if let (None, Some((node, _))) = (sandbox.ended, sandbox.worker) {
            self.workers[node].is_gone = true;
            self.crash_worker(node);
        }
        self.cloud.sandboxes[at].ended.get_or_insert(self.time);
    }

    fn wall(&self) -> Wall {
        self.coordinators[0].clock.read(self.time).wall
    }

    fn serve(&mut self, request: &ProviderRequest) -> ProviderAnswer {
        let (is_refused, is_lost) = (
            self.chance(self.weather.provider_mishap),
            self.chance(self.weather.provider_mishap),
        );
        fn reply<T>(
            is_refused: bool,
            is_lost: bool,
            effect: impl FnOnce() -> Option<T>,
        ) -> Result<T, ProviderError> {
            if is_refused {
                Err(fault(!is_lost))
            } else {
                effect().filter(|_| !is_lost).ok_or(fault(false))
            }
        }
        match &request.call {
            ProviderCall::Create(order) => {
                if is_lost && !is_refused {
                    self.checker.saw("the answer to a creation was lost");
                }
                ProviderAnswer::Created(
                    Fence(order.attempt.fence),
                    reply(is_refused, is_lost, || {
                        Some(self.create(&request.fleet, order))
                    }),
                )
            }
            ProviderCall::List { asked, .. } => ProviderAnswer::Listed(
                *asked,
                reply(is_refused, is_lost, || Some(self.list(&request.fleet))),
            ),
            ProviderCall::Extend {
                fence,
                handle,
                expires,
            } => ProviderAnswer::Extended(
                *fence,
                reply(is_refused, is_lost, || {
                    self.set_expiry(handle.parse().unwrap(), *expires)
                }),
            ),
            ProviderCall::Destroy { handle } => ProviderAnswer::Destroyed(
                handle.clone(),
                reply(is_refused, is_lost, || {
                    self.end_sandbox(handle.parse().unwrap(), false);
                    Some(())
                }),
            ),
        }
    }

    fn stored(&self, fence: Fence) -> Option<SandboxRecord> {
        self.disk
            .records
            .get(&Key::Sandbox(fence).to_string())
            .map(|value| Message::decode(&value[..]).unwrap())
    }

    fn create(&mut self, fleet: &str, order: &SandboxOrder) -> CreatedSandbox {
        let (fence, at) = (Fence(order.attempt.fence), self.cloud.sandboxes.len());
        assert!(
            self.cloud
                .sandboxes
                .iter()
                .all(|other| other.name != order.name),
            "{} is made twice",
            order.name
        );
        let batch = self
            .stored(fence)
            .filter(|record| !record.settled)
            .map(|record| record.batch);
        let (name, fleet) = (order.name.clone(), fleet.into());
        self.cloud.sandboxes.push(Sandbox {
            name,
            fleet,
            fence,
            batch,
            expires: Wall(0),
            worker: None,
            ended: None,
            is_listed: true,
        });
        self.set_expiry(at, order.expires);
        let boot = self.rng.u64(..500 * MS);
        self.after(boot, world::Event::Cloud(Event::Boot(at)));
        CreatedSandbox {
            handle: at.to_string(),
            expires: order.expires,
        }
    }

    /// So with every coordinator gone, it ends within what the store has reserved.
    fn set_expiry(&mut self, at: usize, expires: Wall) -> Option<Wall> {
        let reserved = self
            .stored(self.cloud.sandboxes[at].fence)
            .map(|record| Wall(record.until));
        assert!(
            reserved.is_none_or(|until| expires <= until),
            "promise 4: a sandbox may outlive its reservation"
        );
        let sandbox =
            Some(&mut self.cloud.sandboxes[at]).filter(|sandbox| sandbox.ended.is_none())?;
        if std::mem::replace(&mut sandbox.expires, expires) != Wall(0) {
            self.checker.saw("a sandbox was extended");
        }
        self.after(
            laneway_model::time::micros(expires - self.wall()),
            world::Event::Cloud(Event::Expire(at)),
        );
        Some(expires)
    }

    fn list(&self, fleet: &str) -> Vec<ListedSandbox> {
        let sighting = |(at, sandbox): (usize, &Sandbox)| {
            let phase = match (sandbox.ended, sandbox.worker) {
                (Some(_), _) => SandboxPhase::Ended,
                (None, Some(_)) => SandboxPhase::Running,
                (None, None) => SandboxPhase::Pending,
            };
            ListedSandbox {
                name: sandbox.name.clone(),
                handle: at.to_string(),
                phase,
                note: String::new(),
            }
        };
        self.cloud
            .sandboxes
            .iter()
            .enumerate()
            .filter(|(_, it)| it.is_listed && it.fleet == fleet)
            .map(sighting)
            .collect()
    }
}
