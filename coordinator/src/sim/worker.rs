//! A simulated worker: the product's [`Holder`] and spool format, over pretend processes and a
//! pretend watchdog.

use std::collections::BTreeMap;
use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::lease::{Command, Holder, Purpose, Ticket, Why, fence_of};
use laneway_model::money::Usd;
use laneway_model::time::Boot;
use laneway_proto::{Capacity, Ending, Grant, Hello, Offer, Report, from_worker, to_worker};

use super::invariants::LaneKey;
use super::local_run::LocalRun;
use super::merging::Built;
use super::network::Stream;
use super::open_batch;
use super::script::{self, Part};
use super::world::{self, Clock, MS, World};

/// How long after a lease's end the watchdog may take to freeze the lane.
const FREEZE_LAG: Duration = Duration::from_millis(50);
const BEAT: u64 = 100 * MS;

#[derive(Debug)]
pub enum Event {
    Tick,
    /// `None` when the stream has ended.
    Stream(usize, Option<to_worker::Message>),
    Spend(Fence, Ticket, Usd, Purpose),
    Settle(Box<Grant>, Call),
    Exited(Fence, Box<Report>),
    Shipped(Fence),
}

/// An agent's call to its model.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub worst: Usd,
    pub cost: Usd,
}

pub struct Process {
    pub lane: LaneKey,
    until: Boot,
    pub grant: Box<Grant>,
    /// What it still has to do.
    part: Part,
    /// It does nothing until this is answered.
    asking: Option<Ticket>,
    in_flight: Vec<Call>,
    /// The candidate of a job that has yet to verify or push it.
    built: Option<Built>,
    /// True for an issue's lane that has yet to push.
    is_to_push: bool,
}

pub struct Worker {
    clock: Clock,
    slots: u32,
    /// The name and fence of its sandbox, which has no second life.
    sandbox: Option<(String, Fence)>,
    pub run: Option<LocalRun>,
    pub is_gone: bool,
    pub cut: bool,
    generation: u64,
    holder: Option<Holder>,
    /// What has arrived while it is paused.
    backlog: Option<Vec<Event>>,
    stream: Option<usize>,
    spool: Vec<u8>,
    pub processes: BTreeMap<Fence, Process>,
    asks: BTreeMap<u64, (Box<Grant>, Usd)>,
}

fn ended(ending: Ending) -> Report {
    Report {
        ending: ending.into(),
        cost_unknown: ending == Ending::Lost,
        ..Report::default()
    }
}

pub fn name(node: usize) -> String {
    format!("w{node}")
}

pub fn offers() -> Vec<Offer> {
    let agent = Offer {
        program: script::AGENT.into(),
        login: true,
        key: true,
        isolates: true,
        ..Offer::default()
    };
    let git = Offer {
        program: "git".into(),
        queues: true,
        reviews: true,
        ..Offer::default()
    };
    vec![agent, git]
}

impl Worker {
    pub fn new(clock: Clock, slots: u32) -> Self {
        let (holder, backlog, stream, spool, processes, asks) = Default::default();
        Self {
            clock,
            slots,
            asks,
            sandbox: None,
            run: None,
            is_gone: false,
            cut: false,
            generation: 0,
            holder,
            backlog,
            stream,
            spool,
            processes,
        }
    }

    pub fn in_a_sandbox(clock: Clock, name: String, fence: Fence) -> Self {
        Self {
            sandbox: Some((name, fence)),
            ..Self::new(clock, 1)
        }
    }

    pub fn is_up(&self) -> bool {
        self.holder.is_some()
    }

    pub fn is_busy(&self) -> bool {
        let has_ended = self.is_gone || (self.run.is_some() && !self.is_up());
        !has_ended
            && self
                .holder
                .as_ref()
                .is_none_or(|holder| holder.spooled().next().is_some())
    }

    /// Whether a lease that runs to `until` on this worker's clock still lets a lane execute.
    pub fn allows(&self, until: Boot, time: u64) -> bool {
        !self.is_gone && self.clock.read(time).boot < until + FREEZE_LAG
    }

    pub fn executing(&self, time: u64) -> impl Iterator<Item = (Fence, &Process)> {
        self.processes
            .iter()
            .filter(move |(_, process)| self.allows(process.until, time))
            .map(|(fence, process)| (*fence, process))
    }
}

impl World {
    pub fn start_worker(&mut self, node: usize) {
        let worker = &mut self.workers[node];
        if worker.holder.is_none() {
            let capacity = Some(Capacity {
                commands: 0,
                heavy: 0,
                slots: worker.slots,
                cpus: 4000,
                memory: 1000,
            });
            let (known_as, sandbox) = worker.sandbox.clone().unwrap_or((name(node), Fence(0)));
            let mut identity = Hello {
                name: known_as,
                sandbox: sandbox.0,
                home: name(node),
                incarnation: worker.generation + 1,
                process: worker.generation + 1,
                capacity,
                offers: offers(),
                ..Hello::default()
            };
            if let Some(run) = &worker.run {
                identity.name = run.worker_name();
                identity.batch = run.batch.0;
                identity.lock = run.lock();
            }
            worker.holder = Some(Holder::new(
                identity,
                Duration::from_secs(3600),
                &worker.spool,
            ));
            self.tell(node, 0, Event::Tick);
            self.carry_out(node);
        }
    }

    /// The watchdog kills the lanes. The disk survives, perhaps with the start of a write that
    /// never ended.
    pub fn crash_worker(&mut self, node: usize) {
        self.hang_up(node);
        let worker = &mut self.workers[node];
        (worker.holder, worker.backlog) = (None, None);
        worker.generation += 1;
        worker.processes.clear();
        worker
            .spool
            .extend((0..self.rng.u32(..12)).map(|_| self.rng.u8(..)));
    }

    pub fn pause_worker(&mut self, node: usize, paused: bool) {
        let worker = &mut self.workers[node];
        if paused {
            worker.backlog.get_or_insert_default();
            return;
        }
        let (generation, backlog) = (worker.generation, worker.backlog.take());
        backlog
            .into_iter()
            .flatten()
            .for_each(|event| self.at_worker(node, generation, event));
    }

    pub fn run_lanes(&mut self, node: usize) {
        if self.workers[node].is_gone {
            return;
        }
        if self.workers[node].sandbox.is_some() && self.chance(self.weather.provider_mishap / 10) {
            return self.end_sandbox_of(node);
        }
        self.after(BEAT, world::Event::Machine(node));
        let executing: Vec<Fence> = self.workers[node]
            .executing(self.time)
            .map(|(fence, _)| fence)
            .collect();
        for fence in executing {
            self.land_a_call(node, fence);
            self.do_the_job(node, fence);
            let worker = &mut self.workers[node];
            let Some(process) = worker
                .processes
                .get_mut(&fence)
                .filter(|process| process.asking.is_none())
            else {
                continue;
            };
            process.part.work = process.part.work.saturating_sub(BEAT);
            if process.part.work == 0 {
                self.exit(node, fence);
            } else if process.part.step > Usd::ZERO && self.rng.u32(..4) == 0 {
                let (ticket, amount) = (Ticket(self.rng.u64(1..)), process.part.step);
                process.asking = Some(ticket);
                worker
                    .asks
                    .insert(ticket.0, (process.grant.clone(), amount));
                let purpose = if process.grant.briefing.is_some() {
                    Purpose::Call
                } else {
                    Purpose::Work
                };
                self.tell(node, 10, Event::Spend(fence, ticket, amount, purpose));
            }
        }
    }

    fn land_a_call(&mut self, node: usize, fence: Fence) {
        let process = self.workers[node]
            .processes
            .get_mut(&fence)
            .expect("it executes");
        if let Some(call) = process.in_flight.pop_if(|_| self.rng.u32(..3) == 0) {
            let settle = Event::Settle(process.grant.clone(), call);
            self.tell(node, 10, settle);
        }
    }

    /// A job or a push takes effect a beat before it ends.
    fn do_the_job(&mut self, node: usize, fence: Fence) {
        let process = self.workers[node]
            .processes
            .get_mut(&fence)
            .expect("it executes");
        let is_due = process.part.work <= 2 * BEAT;
        if is_due
            && std::mem::take(&mut process.is_to_push)
            && process.part.report.ending() == Ending::Succeeded
        {
            let (grant, mut report) = (process.grant.clone(), process.part.report.clone());
            self.push_for_an_issue(&grant, &mut report);
            self.workers[node]
                .processes
                .entry(fence)
                .and_modify(|process| process.part.report = report);
            return;
        }

        if let Some((built, job)) = process
            .built
            .take_if(|_| is_due)
            .zip(process.grant.job.clone())
        {
            let report = self.finish_job(&job, built);
            let process = self.workers[node]
                .processes
                .get_mut(&fence)
                .expect("it executes");
            process.part.report.job = Some(report.into());
        }
    }

    fn exit(&mut self, node: usize, fence: Fence) {
        if let Some(process) = self.workers[node].processes.remove(&fence) {
            self.tell(node, 100, Event::Exited(fence, process.part.report.into()));
        }
    }

    fn tell(&mut self, node: usize, delay: u64, event: Event) {
        self.after(
            delay,
            world::Event::Worker(node, self.workers[node].generation, event),
        );
    }

    pub fn at_worker(&mut self, node: usize, generation: u64, event: Event) {
        let worker = &mut self.workers[node];
        let Some(holder) = worker
            .holder
            .as_mut()
            .filter(|_| worker.generation == generation)
        else {
            return;
        };
        if let Some(backlog) = &mut worker.backlog {
            return backlog.push(event);
        }
        let now = worker.clock.read(self.time).boot;
        match event {
            Event::Tick => {
                holder.tick(now);
                self.tell(node, BEAT, Event::Tick);
                self.carry_out(node);
                self.dial(node);
            }
            Event::Stream(stream, _) if worker.stream != Some(stream) => {}
            Event::Stream(stream, Some(to_worker::Message::Watch(request))) => {
                let report = self.look(&request);
                self.send_up(stream, Some(from_worker::Message::Watched(report)));
            }
            Event::Stream(_, Some(message)) => holder.receive(now, message),
            Event::Stream(_, None) => self.hang_up(node),
            Event::Spend(fence, ticket, amount, purpose) => {
                holder.spend(now, fence, ticket, amount, purpose)
            }
            Event::Settle(grant, call) => {
                holder.settle(fence_of(&grant.attempt), call.worst, call.cost);
                self.checker.budget.settled(&grant, call);
                self.checker.saw("a call was settled below its worst case");
            }
            Event::Exited(fence, report) => {
                self.checker.finished(fence, &report);
                holder.finish(fence, *report);
            }
            Event::Shipped(fence) => holder.shipped(fence),
        }
        self.carry_out(node);
    }

    fn dial(&mut self, node: usize) {
        if self.workers[node].stream.is_some() || self.workers[node].cut {
            return;
        }
        let claimants: Vec<usize> = (0..self.coordinators.len())
            .filter(|&other| self.coordinators[other].claims_to_lead())
            .collect();
        let Some(leader) = self.rng.choice(claimants) else {
            return;
        };
        let (worker, coordinator, stream) = (
            &mut self.workers[node],
            &mut self.coordinators[leader],
            self.streams.len(),
        );
        self.streams.push(Stream {
            worker: (node, worker.generation),
            coordinator: (leader, coordinator.generation),
            last_arrival: [Some(0); 2],
        });
        coordinator.streams.insert(stream);
        worker.stream = Some(stream);
        worker
            .holder
            .as_mut()
            .expect("it runs")
            .connected(worker.clock.read(self.time).boot);
    }

    fn hang_up(&mut self, node: usize) {
        let worker = &mut self.workers[node];
        worker.holder.iter_mut().for_each(Holder::disconnected);
        if let Some(stream) = worker.stream.take() {
            self.send_up(stream, None);
        }
    }

    fn carry_out(&mut self, node: usize) {
        for command in self.workers[node]
            .holder
            .as_mut()
            .map(Holder::take_commands)
            .unwrap_or_default()
        {
            if self.scenario.trace {
                println!("           worker {node}: {:.1000}", format!("{command:?}"));
            }
            let worker = &mut self.workers[node];
            match command {
                Command::Spool(entry) => worker.spool.extend(entry),
                Command::Send(message) => worker
                    .stream
                    .into_iter()
                    .for_each(|stream| self.send_up(stream, Some(message.clone()))),
                Command::Start { grant, until, .. } => {
                    let lane = self
                        .checker
                        .started(&grant, node, until, &self.workers, self.time);
                    let now = self.workers[node].clock.read(self.time).wall.0;
                    let is_for_an_issue = open_batch::is_for_an_issue(&grant);
                    let (part, built) = if is_for_an_issue {
                        (self.part_on_an_issue(&grant), None)
                    } else {
                        self.part_in_the_repository(&grant)
                            .unwrap_or_else(|| (script::part(&grant, now), None))
                    };
                    let worker = &mut self.workers[node];
                    worker.processes.insert(
                        fence_of(&grant.attempt),
                        Process {
                            lane,
                            until,
                            grant,
                            part,
                            asking: None,
                            in_flight: Vec::new(),
                            built,
                            is_to_push: is_for_an_issue,
                        },
                    );
                }
                Command::Answer(ticket, answer) => {
                    let (grant, amount) = worker
                        .asks
                        .remove(&ticket.0)
                        .expect("it was asked, and is answered once");
                    let call = grant.briefing.as_ref().map(|_| Call {
                        worst: amount,
                        cost: Usd(self.rng.u64(..=amount.0)),
                    });
                    let call = call.filter(|_| answer.is_ok());
                    if worker.sandbox.is_some() && answer.is_ok() {
                        self.checker.budget.may_go_unreported(&grant, amount);
                    }
                    self.checker.answered(
                        &grant,
                        call.map_or(amount, |call| call.cost),
                        answer.is_ok(),
                    );
                    call.into_iter()
                        .for_each(|call| self.checker.budget.set_aside(&grant, call));
                    let asker = worker
                        .processes
                        .values_mut()
                        .find(|process| process.asking == Some(ticket));
                    if let Some(process) = asker {
                        process.asking = None;
                        process.in_flight.extend(call);
                        if answer.is_err() {
                            (process.part.work, process.part.step, process.part.report) =
                                (0, Usd::ZERO, ended(Ending::Failed));
                        }
                    }
                }
                Command::Renew { fence, until } => {
                    let was_frozen = worker
                        .processes
                        .get(&fence)
                        .is_some_and(|process| !worker.allows(process.until, self.time));
                    worker
                        .processes
                        .entry(fence)
                        .and_modify(|process| process.until = until);
                    self.checker.renewed(fence, until, was_frozen);
                }
                Command::End { fence, why } => self.end(node, fence, why),
                Command::Ship(spooled) => {
                    let delay = self.rng.u64(..100 * MS);
                    self.tell(
                        node,
                        delay,
                        Event::Shipped(fence_of(&spooled.accepted.attempt)),
                    );
                }
                Command::Redial => self.hang_up(node),
                Command::Exit if worker.sandbox.is_some() => return self.end_sandbox_of(node),
                Command::Exit if worker.run.is_some() => return self.end_run(node),
                Command::Exit => unreachable!("no simulated worker drains itself"),
            }
        }
    }

    fn end(&mut self, node: usize, fence: Fence, why: Why) {
        let Some(process) = self.workers[node].processes.get_mut(&fence) else {
            return;
        };
        process.part = Part {
            work: self.rng.u64(1..1500 * MS),
            step: Usd::ZERO,
            report: Report {
                job: process.part.report.job.take(),
                ..ended(why.ending().0)
            },
        };
        process.built = None;
        process.asking = None;
        if !why.is_graceful() {
            self.checker.saw("a stale attempt was killed");
            self.exit(node, fence);
        }
    }
}
