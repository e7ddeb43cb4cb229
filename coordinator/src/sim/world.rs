//! Virtual time: one queue of events, and the loop that takes them in order.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fastrand::Rng;
use laneway_model::time::{Boot, Now, Wall};

use super::client::{Client, Reply};
use super::cloud::{self, Cloud};
use super::coordinator::{self, Coordinator};
use super::disk::{Call, Disk};
use super::faults::{Fault, Moment, Weather};
use super::forge::Forge;
use super::invariants::InvariantChecker;
use super::network::Stream;
use super::open_batch::OpenBatch;
use super::people::{People, UserAction};
use super::repository::Repository;
use super::reviews::Reviews;
use super::worker::{self, Worker};
use laneway_core::{Config, Fleet};

pub const MS: u64 = 1000;
pub const SECOND: u64 = 1000 * MS;
pub const LEASE_TTL: u64 = 2 * SECOND;
/// Faults and clients' wishes fall before this. Then everything is mended.
pub const HEAL_AT: u64 = 20 * SECOND;
const GIVE_UP_AT: u64 = 900 * SECOND;
pub const MIDNIGHT: i64 = 20_834 * 86_400 * SECOND as i64;

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub seed: u64,
    /// One crash, at this commit, and no other fault.
    pub crash_at: Option<(u64, Moment)>,
    pub trace: bool,
}

impl Scenario {
    /// These seeds have sandboxes, troubled workers, and workers with no trouble.
    pub fn has_a_repository(seed: u64) -> bool {
        matches!(seed % 8, 2 | 4 | 5)
    }

    /// These have troubled workers, and workers with no trouble.
    pub fn has_issues(seed: u64) -> bool {
        matches!(seed % 8, 0 | 3)
    }

    pub fn has_sandboxes(self) -> bool {
        self.crash_at.is_none() && self.seed % 4 == 1
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    pub steps: u64,
    pub seen: BTreeMap<&'static str, u64>,
}

impl Summary {
    pub fn plus(mut self, other: Self) -> Self {
        self.steps += other.steps;
        other
            .seen
            .into_iter()
            .for_each(|(case, times)| *self.seen.entry(case).or_default() += times);
        self
    }
}

#[derive(Debug)]
pub enum Event {
    /// For the process with this generation; a later one on the same machine never sees it.
    Coordinator(usize, u64, coordinator::Event),
    Worker(usize, u64, worker::Event),
    /// A worker's machine gets on with its lanes, whatever state the worker's process is in.
    Machine(usize),
    Disk(Call),
    Cloud(cloud::Event),
    Election,
    Client(usize),
    Fault(Fault),
    UserAction(UserAction),
}

/// A machine's clocks, which are off by a little and run up to 5% fast or slow.
#[derive(Clone, Copy)]
pub struct Clock {
    offset: u64,
    per_mille: u64,
    wall_at_zero: i64,
}

impl Clock {
    pub fn new(rng: &mut Rng, wall_at_zero: i64) -> Self {
        Self {
            offset: rng.u64(SECOND..3 * SECOND),
            per_mille: rng
                .choice([950, 1000, 1050, 950 + rng.clone().u64(..100)])
                .unwrap(),
            wall_at_zero,
        }
    }

    pub fn read(self, time: u64) -> Now {
        let own = self.offset + time * self.per_mille / 1000;
        Now {
            boot: Boot(own),
            wall: Wall(self.wall_at_zero + own as i64),
        }
    }
}

pub struct World {
    pub scenario: Scenario,
    pub rng: Rng,
    pub time: u64,
    queue: BTreeMap<(u64, u64), Event>,
    posted: u64,
    pub config: Config,
    pub weather: Weather,
    pub disk: Disk,
    pub cloud: Cloud,
    pub repository: Repository,
    pub reviews: Reviews,
    pub forge: Forge,
    pub people: People,
    pub open_batch: OpenBatch,
    pub coordinators: Vec<Coordinator>,
    pub workers: Vec<Worker>,
    pub streams: Vec<Stream>,
    pub clients: Vec<Client>,
    pub replies: (mpsc::Sender<Reply>, mpsc::Receiver<Reply>),
    pub checker: InvariantChecker,
}

impl World {
    pub fn new(scenario: Scenario) -> Self {
        let mut rng = Rng::with_seed(scenario.seed);
        let archive_after = Duration::from_millis(rng.u64(..4000));
        let weather = Weather::new(&scenario, &mut rng);
        let (fleet, mut checker) = (
            super::script::fleet(&mut rng, scenario.has_sandboxes()),
            InvariantChecker::new(!weather.troubles_workers),
        );
        // In one run of four, a day ends among the faults.
        let midnight = rng.u32(..4) == 0;
        let wall = if midnight {
            MIDNIGHT - rng.u64(3 * SECOND..HEAL_AT) as i64
        } else {
            MIDNIGHT
        };
        (checker.budget.fleet, checker.budget.days) = (fleet.clone(), 1 + u64::from(midnight));
        // In one run of five, batches are kept for so short a time that they are purged.
        let is_purging = scenario.crash_at.is_none() && rng.u32(..5) == 0;
        checker.retention = is_purging.then(|| Duration::from_millis(rng.u64(2000..10_000)));
        let (fleet, never) = (Arc::new(Fleet::new(fleet)), Default::default());
        let given_fleet = Some(laneway_core::GivenFleet {
            fleet,
            read_at: never,
            modified_at: never,
        });
        let mut world = Self {
            scenario,
            time: 0,
            queue: BTreeMap::new(),
            posted: 0,
            config: Config {
                lease_ttl: Duration::from_micros(LEASE_TTL),
                archive_after,
                retention: checker.retention.unwrap_or(Config::default().retention),
                given_fleet,
                ..Config::default()
            },
            checker,
            weather,
            disk: Disk::default(),
            cloud: Cloud::new(),
            repository: Repository::default(),
            reviews: Reviews::default(),
            forge: Forge::default(),
            people: People::default(),
            open_batch: OpenBatch::default(),
            coordinators: (0..rng.usize(1..=3))
                .map(|_| Coordinator::new(Clock::new(&mut rng, wall)))
                .collect(),
            workers: (0..rng.usize(1..=4))
                .map(|_| Worker::new(Clock::new(&mut rng, wall), rng.u32(1..=4)))
                .collect(),
            streams: Vec::new(),
            clients: Vec::new(),
            replies: mpsc::channel(),
            rng,
        };
        if scenario.has_sandboxes() {
            // Minutes are counted by the wall clock, so the coordinators and the provider must
            // agree on it.
            let clock = Clock {
                per_mille: 1000,
                ..world.coordinators[0].clock
            };
            world
                .coordinators
                .iter_mut()
                .for_each(|coordinator| coordinator.clock = clock);
        }
        (0..world.coordinators.len()).for_each(|node| world.start_coordinator(node));
        for node in 0..world.workers.len() {
            world.start_worker(node);
            world.after(0, Event::Machine(node));
        }
        world.after(0, Event::Election);
        world.plan_wishes();
        world.plan_faults();

        if Scenario::has_a_repository(scenario.seed) {
            world.plan_merges();
        }
        if Scenario::has_issues(scenario.seed) {
            world.plan_open_batch();
            world.ask_for_the_open_batch();
        }

        world
    }

    pub fn after(&mut self, delay: u64, event: Event) {
        self.posted += 1;
        self.queue.insert((self.time + delay, self.posted), event);
    }

    /// The checker looks on at each step. At the end, all work must have finished.
    pub fn run(mut self) -> Summary {
        let mut steps = 0;
        while let Some(((time, _), event)) = self.queue.pop_first() {
            assert!(
                time < GIVE_UP_AT,
                "work is left long after the faults have stopped: {}",
                self.work_left().unwrap_or_default()
            );
            (self.time, steps) = (time, steps + 1);
            if self.scenario.trace {
                println!(
                    "{:>10.6} {:.1000}",
                    time as f64 / SECOND as f64,
                    format!("{event:?}")
                );
            }
            let look = matches!(event, Event::Election) && time > HEAL_AT;
            self.forge.records().time = time;
            self.step(event);
            self.check_changes();
            self.checker.no_overlap(&self.workers, time);
            self.cloud.within_caps(self.checker.sandbox_caps(), time);
            if look && self.work_left().is_none() {
                break;
            }
        }
        Summary {
            steps,
            seen: self.checker.seen,
        }
    }

    fn step(&mut self, event: Event) {
        match event {
            Event::Coordinator(node, generation, event) => {
                self.at_coordinator(node, generation, event)
            }
            Event::Worker(node, generation, event) => self.at_worker(node, generation, event),
            Event::Machine(node) => self.run_lanes(node),
            Event::Disk(call) => {
                self.at_disk(call);
                self.start_new_runs();
                self.answer_questions();
            }
            Event::Cloud(event) => self.at_cloud(event),
            Event::Election => self.hold_election(),
            Event::Client(client) => self.send_wish(client),
            Event::Fault(fault) => self.inflict(fault),
            Event::UserAction(action) => self.act_as_a_user(action),
        }
    }

    fn work_left(&self) -> Option<String> {
        let unanswered = self
            .clients
            .iter()
            .position(|client| !client.answered)
            .map(|client| format!("client {client} has no answer"));
        let holding = || {
            self.workers
                .iter()
                .position(Worker::is_busy)
                .map(|worker| format!("worker {worker} holds an attempt"))
        };
        let is_open = Scenario::has_issues(self.scenario.seed) && !self.open_batch.is_over;
        is_open
            .then(|| self.open_batch.last_seen.clone())
            .or(unanswered)
            .or_else(holding)
            .or_else(|| self.cloud.left_over())
            .or_else(|| self.unmerged())
            .or_else(|| {
                self.disk
                    .records
                    .keys()
                    .find(|key| key.starts_with("sandboxes/"))
                    .cloned()
            })
            .or_else(|| {
                self.checker
                    .unfinished(&self.disk, self.coordinators[0].clock.read(self.time))
            })
    }
}
