//! What goes wrong, and when. Each seed draws its own mix, so that rare combinations come up.

use fastrand::Rng;

use super::repository::Push;
use super::world::{Event, HEAL_AT, LEASE_TTL, MS, SECOND, Scenario, World};

/// Where, around a commit, a coordinator dies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    BeforeSending,
    InFlight,
    BeforeActing,
    WhileActing,
}

impl Moment {
    pub const ALL: [Self; 4] = [
        Self::BeforeSending,
        Self::InFlight,
        Self::BeforeActing,
        Self::WhileActing,
    ];
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    CrashCoordinator(usize),
    StartCoordinator(usize),
    PauseCoordinator(usize, bool),
    /// From the store.
    CutCoordinator(usize, bool),
    /// Every coordinator's lease in the store ends at once.
    ExpireElection,
    StallStore(bool),
    FillStore(bool),
    CrashWorker(usize),
    StartWorker(usize),
    PauseWorker(usize, bool),
    CutWorker(usize, bool),
    CutForge(bool),
    /// Someone outside the fleet pushes to the base.
    Push(Push),
    Heal,
}

/// The chance of each small mishap, in thousandths.
#[derive(Clone, Copy, Default)]
pub struct Weather {
    /// If not, only coordinators and the store fail, and then no attempt may ever be lost.
    pub troubles_workers: bool,
    pub slow_message: u32,
    pub lost_message: u32,
    pub repeated_message: u32,
    pub unknown_fate: u32,
    pub crash_at_commit: u32,
    pub provider_mishap: u32,
    pub job_mishap: u32,
    pub flake: u32,
}

impl Weather {
    pub fn new(scenario: &Scenario, rng: &mut Rng) -> Self {
        if scenario.crash_at.is_some() {
            return Self::default();
        }
        let troubles_workers = !scenario.seed.is_multiple_of(4);
        let mut chance = |most: u32| if rng.bool() { rng.u32(..=most) } else { 0 };
        Self {
            troubles_workers,
            slow_message: chance(60) * u32::from(troubles_workers),
            lost_message: chance(40) * u32::from(troubles_workers),
            repeated_message: chance(200),
            unknown_fate: chance(150),
            crash_at_commit: chance(80),
            provider_mishap: chance(300),
            job_mishap: chance(200),
            flake: chance(300),
        }
    }
}

impl World {
    pub fn chance(&mut self, per_mille: u32) -> bool {
        per_mille > 0 && self.rng.u32(..1000) < per_mille
    }

    pub fn plan_faults(&mut self) {
        self.after(HEAL_AT, Event::Fault(Fault::Heal));
        for _ in 0..if self.scenario.crash_at.is_some() {
            0
        } else {
            self.rng.u32(..20)
        } {
            let (c, w) = (
                self.rng.usize(..self.coordinators.len()),
                self.rng.usize(..self.workers.len()),
            );
            let (begin, end) = match self
                .rng
                .u32(..if self.weather.troubles_workers { 16 } else { 7 })
            {
                0 | 1 => (Fault::CrashCoordinator(c), Fault::StartCoordinator(c)),
                2 => (
                    Fault::PauseCoordinator(c, true),
                    Fault::PauseCoordinator(c, false),
                ),
                3 => (
                    Fault::CutCoordinator(c, true),
                    Fault::CutCoordinator(c, false),
                ),
                4 => (Fault::ExpireElection, Fault::ExpireElection),
                5 => (Fault::StallStore(true), Fault::StallStore(false)),
                6 => (Fault::FillStore(true), Fault::FillStore(false)),
                7 | 8 => (Fault::CrashWorker(w), Fault::StartWorker(w)),
                9 => (Fault::PauseWorker(w, true), Fault::PauseWorker(w, false)),
                _ => (Fault::CutWorker(w, true), Fault::CutWorker(w, false)),
            };
            let longest = self
                .rng
                .choice([200 * MS, LEASE_TTL * 2, 6 * SECOND, 10 * SECOND])
                .unwrap();
            let (at, length) = (self.rng.u64(..HEAL_AT), self.rng.u64(1..longest));
            self.after(at, Event::Fault(begin));
            self.after((at + length).min(HEAL_AT), Event::Fault(end));
        }
    }

    /// Whether, and where, the coordinator dies at the commit that it is about to send.
    pub fn crash_for_commit(&mut self) -> Option<Moment> {
        let number = self.checker.saw("commit");
        match self.scenario.crash_at {
            Some((commit, moment)) => (commit == number).then_some(moment),
            None => self
                .chance(self.weather.crash_at_commit)
                .then(|| self.rng.choice(Moment::ALL).unwrap()),
        }
    }

    pub fn inflict(&mut self, fault: Fault) {
        match fault {
            Fault::CrashCoordinator(node) => self.crash_coordinator(node),
            Fault::StartCoordinator(node) => self.start_coordinator(node),
            Fault::PauseCoordinator(node, paused) => self.pause_coordinator(node, paused),
            Fault::CutCoordinator(node, cut) => self.coordinators[node].cut = cut,
            Fault::ExpireElection => self.disk.election.clear(),
            Fault::StallStore(stalled) => self.disk.stalled = stalled,
            Fault::FillStore(full) => self.disk.full = full,
            Fault::CrashWorker(node) => self.crash_worker(node),
            Fault::StartWorker(node) => self.start_worker(node),
            Fault::PauseWorker(node, paused) => self.pause_worker(node, paused),
            Fault::CutWorker(node, cut) => self.workers[node].cut = cut,
            Fault::CutForge(is_down) => self.forge.records().is_down = is_down,
            Fault::Push(push) => self.repository.push_from_outside(push),
            // Every other fault has been given its end already.
            Fault::Heal => {
                self.weather = Weather::default();
                self.forge.records().mishap = 0;
            }
        }
    }
}
