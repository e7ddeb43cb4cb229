//! A simulated coordinator: the product's [`Tenure`] and [`Leader`], with the shell's few duties
//! played by hand.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use laneway_model::ids::BatchId;
use laneway_proto::from_worker;

use super::client;
use super::disk::{Answer, Line};
use super::faults::{Fault, Moment};
use super::forge::PendingCall;
use super::world::{self, Clock, HEAL_AT, MS, SECOND, World};
use crate::blobs::archive_path;
use crate::leader::{Leader, Opened, Tenure};
use crate::store::{StoreError, Term};
use laneway_core::{Action, Input, Refusal, SessionId, StoredBatch};

#[derive(Debug)]
pub enum Event {
    Tick,
    DiskAnswered(Answer),
    /// `None` when the stream has ended.
    Stream(usize, Option<from_worker::Message>),
    Wish(usize),
    Archived(BatchId, u64),
    Purged(BatchId),
    PendingCall(u64),
    Watched(Box<laneway_proto::WatchReport>),
    /// With the worker's name and incarnation.
    LockFree(Arc<str>, u64),
    /// With the count of loads when it was asked for: the shell drops its chores with the state.
    Provided(Box<laneway_core::provider::ProviderReply>, u64),
}

enum Done {
    Opened(Tenure, Result<Opened, StoreError>),
    Job {
        wrote: bool,
        outcome: Result<(), StoreError>,
    },
    Discarded,
}

pub struct Coordinator {
    pub clock: Clock,
    pub generation: u64,
    pub ticket: u64,
    pub loads: u64,
    pub cut: bool,
    up: bool,
    /// What has arrived while it is paused.
    backlog: Option<Vec<Event>>,
    term: Option<(Arc<Line>, Tenure)>,
    /// The call to the store that it is waiting on.
    task: Option<Pin<Box<dyn Future<Output = Done>>>>,
    leader: Option<Leader>,
    pub streams: BTreeSet<usize>,
    pub calls: BTreeMap<u64, PendingCall>,
    /// Since when it has been serving a full store.
    read_only_since: Option<u64>,
    dies: Option<Moment>,
}

impl Coordinator {
    pub fn new(clock: Clock) -> Self {
        Self::down(clock, 0, false)
    }

    fn down(clock: Clock, generation: u64, cut: bool) -> Self {
        let (backlog, term, task, leader, streams, read_only_since, dies) = Default::default();
        Self {
            clock,
            generation,
            ticket: 0,
            loads: 0,
            cut,
            up: false,
            calls: BTreeMap::new(),
            backlog,
            term,
            task,
            leader,
            streams,
            read_only_since,
            dies,
        }
    }

    pub fn is_in_touch(&self) -> bool {
        self.up && !self.cut && self.backlog.is_none()
    }

    pub fn is_standby(&self) -> bool {
        self.term.is_none()
    }

    /// Whether it would tell a caller that it leads, rightly or not.
    pub fn claims_to_lead(&self) -> bool {
        self.leader.is_some() && self.backlog.is_none()
    }
}

impl World {
    pub fn start_coordinator(&mut self, node: usize) {
        if !std::mem::replace(&mut self.coordinators[node].up, true) {
            self.post(node, 0, Event::Tick);
        }
    }

    pub fn crash_coordinator(&mut self, node: usize) {
        self.checker.saw("coordinator crash");
        self.drop_leader(node);
        let old = &self.coordinators[node];
        self.coordinators[node] = Coordinator::down(old.clock, old.generation + 1, old.cut);
    }

    pub fn pause_coordinator(&mut self, node: usize, paused: bool) {
        let coordinator = &mut self.coordinators[node];
        if paused {
            coordinator.backlog.get_or_insert_default();
            return;
        }
        let (generation, backlog) = (coordinator.generation, coordinator.backlog.take());
        backlog
            .into_iter()
            .flatten()
            .for_each(|event| self.at_coordinator(node, generation, event));
    }

    pub fn take_the_lead(&mut self, node: usize) {
        let coordinator = &mut self.coordinators[node];
        coordinator.term = Some((Line::new(coordinator.ticket), Tenure::default()));
        self.open_store(node);
    }

    pub fn post(&mut self, node: usize, delay: u64, event: Event) {
        self.after(
            delay,
            world::Event::Coordinator(node, self.coordinators[node].generation, event),
        );
    }

    pub fn at_coordinator(&mut self, node: usize, generation: u64, event: Event) {
        let coordinator = &mut self.coordinators[node];
        if coordinator.generation != generation {
            return;
        }
        if let Some(backlog) = &mut coordinator.backlog {
            return backlog.push(event);
        }
        match event {
            Event::Tick => {
                let has_room_again = coordinator
                    .read_only_since
                    .is_some_and(|since| self.time - since > SECOND && !self.disk.full);
                if has_room_again && coordinator.task.is_none() {
                    self.open_store(node);
                }
                self.post(node, 100 * MS, Event::Tick);
                self.handle(node, Input::Tick);
            }
            Event::DiskAnswered(answer) => {
                *coordinator
                    .term
                    .as_ref()
                    .expect("it asked")
                    .0
                    .answer
                    .lock()
                    .unwrap() = Some(answer);
                self.poll(node);
            }
            Event::Stream(stream, _) if !coordinator.streams.contains(&stream) => {}
            Event::Stream(stream, Some(message)) => {
                self.handle(node, Input::FromWorker(SessionId(stream as u64), message))
            }
            Event::Stream(stream, None) => {
                coordinator.streams.remove(&stream);
                self.handle(node, Input::StreamEnded(SessionId(stream as u64)));
            }
            Event::PendingCall(key) => {
                if let Some(input) = self.go_on_with_call(node, key) {
                    self.handle(node, input)
                }
            }
            Event::Watched(report) => self.handle(node, Input::Watched(report)),
            Event::Purged(batch) => self.handle(node, Input::Purged(batch)),
            Event::LockFree(worker, incarnation) => self.handle(
                node,
                Input::LockFree {
                    worker,
                    incarnation,
                },
            ),
            Event::Wish(client) => {
                if self.could_outlive_its_key(&self.clients[client].request) {
                    self.end_wish(client)
                } else {
                    self.handle(node, Input::Request(self.pending(client)))
                }
            }
            Event::Provided(outcome, load) if load == coordinator.loads => {
                self.handle(node, Input::Provided(outcome))
            }
            Event::Provided(..) => {}
            Event::Archived(batch, version) => {
                self.handle(node, Input::Archived { batch, version })
            }
        }
        self.next_job(node);

        let coordinator = &self.coordinators[node];
        if let Some(leader) = &coordinator.leader {
            leader.state().check(coordinator.clock.read(self.time));
        }
    }

    fn handle(&mut self, node: usize, input: Input) {
        let coordinator = &mut self.coordinators[node];
        if let Some(leader) = &mut coordinator.leader {
            leader.handle(coordinator.clock.read(self.time), input);
        }
    }

    fn next_job(&mut self, node: usize) {
        let coordinator = &mut self.coordinators[node];
        let (Some(leader), Some((line, _)), None) = (
            &mut coordinator.leader,
            &coordinator.term,
            &coordinator.task,
        ) else {
            return;
        };
        let line = line.clone();
        if let Some(prefix) = leader.litter.pop() {
            self.checker.saw("half a batch was discarded");
            coordinator.task = Some(Box::pin(async move {
                line.discard(&prefix)
                    .await
                    .map_or(Done::Discarded, |()| Done::Discarded)
            }));
            return self.poll(node);
        }
        let now = coordinator.clock.read(self.time);
        let job = leader.next_job(now);
        assert_eq!(
            laneway_core::overlooked(leader.state(), now),
            None,
            "promise 5: a lane waits while there is room for it"
        );
        let Some(job) = job else { return };
        let wrote = job.writes();
        coordinator.task = Some(Box::pin(async move {
            Done::Job {
                wrote,
                outcome: job.run(&*line).await,
            }
        }));
        // The commit loop releases nothing at this point, and the checker is there to see to that.
        self.act(node, usize::MAX);
        self.coordinators[node].dies = if wrote { self.crash_for_commit() } else { None };
        if !self.dies_at(node, Moment::BeforeSending) {
            self.poll(node);
            self.dies_at(node, Moment::InFlight);
        }
    }

    fn dies_at(&mut self, node: usize, moment: Moment) -> bool {
        let dies = self.coordinators[node].dies == Some(moment);
        if dies {
            self.crash_coordinator(node);
            let down_for = self
                .rng
                .u64(..3 * SECOND)
                .min(HEAL_AT.saturating_sub(self.time));
            self.after(down_for, world::Event::Fault(Fault::StartCoordinator(node)));
        }
        dies
    }

    fn poll(&mut self, node: usize) {
        let coordinator = &mut self.coordinators[node];
        let (Some(task), Some((line, tenure))) = (&mut coordinator.task, &mut coordinator.term)
        else {
            return;
        };
        let Poll::Ready(done) = task.as_mut().poll(&mut Context::from_waker(Waker::noop())) else {
            let (ticket, ask) = (
                line.ticket,
                line.asked
                    .lock()
                    .unwrap()
                    .take()
                    .expect("it waits only on the store"),
            );
            return self.call_disk(node, ticket, ask);
        };
        coordinator.task = None;
        match done {
            Done::Discarded => {}
            Done::Opened(_, Err(StoreError::Deposed)) => coordinator.term = None,
            Done::Opened(_, Err(StoreError::Fatal(cause))) => panic!("{cause}"),
            Done::Opened(kept, Err(_)) => {
                *tenure = kept;
                self.open_store(node);
            }
            Done::Opened(kept, Ok(mut opened)) => {
                opened.records = self.disk.with_layers(opened.records);
                (*tenure, coordinator.read_only_since) =
                    (kept, opened.full.as_ref().map(|_| self.time));
                self.checker.saw(if opened.full.is_some() {
                    "a full store was served"
                } else {
                    "load"
                });
                let leader = Leader::new(
                    opened,
                    self.config.clone(),
                    coordinator.clock.read(self.time),
                );
                coordinator.leader = Some(leader.expect("what a leader wrote can be loaded"));
            }
            Done::Job {
                wrote,
                outcome: Err(error),
            } => {
                tenure.failed(wrote, &error);
                self.open_store(node);
            }
            Done::Job {
                outcome: Ok(()), ..
            } => {
                coordinator
                    .leader
                    .as_mut()
                    .expect("it had a job")
                    .job_succeeded();
                let most = if coordinator.dies == Some(Moment::WhileActing) {
                    self.rng.usize(1..4)
                } else {
                    usize::MAX
                };
                if !self.dies_at(node, Moment::BeforeActing) {
                    self.act(node, most);
                    self.dies_at(node, Moment::WhileActing);
                }
            }
        }
    }

    fn open_store(&mut self, node: usize) {
        self.drop_leader(node);
        let coordinator = &mut self.coordinators[node];
        let (line, tenure) = coordinator.term.as_mut().expect("it has a term");
        let (line, mut tenure) = (line.clone(), std::mem::take(tenure));
        coordinator.task = Some(Box::pin(async move {
            let opened = tenure.open(&*line).await;
            Done::Opened(tenure, opened)
        }));
        self.poll(node);
    }

    fn drop_leader(&mut self, node: usize) {
        let coordinator = &mut self.coordinators[node];
        (coordinator.leader, coordinator.read_only_since) = (None, None);
        coordinator.loads += 1;
        coordinator.calls.clear();
        std::mem::take(&mut coordinator.streams)
            .into_iter()
            .for_each(|stream| self.send_down(stream, None));
    }

    /// As the shell does, this fetches an archived batch and asks again.
    fn pass_on_reply(&mut self, node: usize) {
        let (client, answer) = self
            .replies
            .1
            .try_recv()
            .expect("a reply was just delivered");
        if self.is_archive_gone(&answer) {
            return self.answered(client, Err(Refusal::NotFound("it was purged".into())));
        }
        if let Err(Refusal::Archived(name)) = answer {
            self.checker.saw("a folded batch was recalled");
            let layers = self.disk.layers(&name).map(|layer| layer.value).collect();
            let batch = StoredBatch::from_archive(layers)
                .expect("it decodes")
                .into();
            self.handle(node, Input::ArchiveRead { name, batch });
            return self.post(node, MS, Event::Wish(client));
        }
        if let Ok(answer) = &answer {
            self.checker.was_told(answer);
        }
        if let (Ok(client::Answer::Lanes(page)), false) = (&answer, self.clients[client].answered)
            && page.batch.as_ref().is_some_and(|it| it.source.is_some())
        {
            self.end_wish(client);
            return self.saw_the_open_batch(page);
        }
        self.answered(client, answer);
    }

    fn act(&mut self, node: usize, most: usize) {
        let actions = self.coordinators[node]
            .leader
            .as_mut()
            .map(Leader::take_actions)
            .unwrap_or_default();
        for action in actions.into_iter().take(most) {
            if self.scenario.trace {
                println!(
                    "           coordinator {node}: {:.1000}",
                    format!("{action:?}")
                );
            }
            self.checker.acted(&action);
            let streams = &mut self.coordinators[node].streams;
            match action {
                Action::Send(SessionId(stream), message)
                    if streams.contains(&(stream as usize)) =>
                {
                    self.send_down(stream as usize, Some(message))
                }
                Action::Close(SessionId(stream), _) if streams.remove(&(stream as usize)) => {
                    self.send_down(stream as usize, None)
                }
                Action::Refuse(SessionId(stream), _) if streams.remove(&(stream as usize)) => {
                    self.end_sandbox_of(self.streams[stream as usize].worker.0)
                }
                Action::ProbeLock {
                    lock,
                    worker,
                    incarnation,
                } => self.probe_lock(node, &lock, worker, incarnation),
                Action::Purge { batch, uid } => self.purge(node, batch, &uid),
                Action::Source(request) => self.call_the_source(node, *request),
                Action::Watch(request) => {
                    let (report, delay) = (self.look(&request), self.rng.u64(..100 * MS));
                    self.post(node, delay, Event::Watched(report.into()));
                }
                Action::Provide(request) => self.call_cloud(node, request),
                Action::Reply(reply) => {
                    reply.deliver();
                    self.pass_on_reply(node);
                }
                Action::Archive {
                    batch,
                    uid,
                    version,
                    archive,
                } => {
                    self.disk.blobs.insert(archive_path(&uid, version), archive);
                    let delay = self.rng.u64(..SECOND);
                    self.post(node, delay, Event::Archived(batch, version));
                }
                Action::Send(..)
                | Action::Close(..)
                | Action::Refuse(..)
                | Action::NewFleet(_)
                | Action::Note(_) => {}
                Action::Notify(_) | Action::Span(_) => {
                    unreachable!("no webhook or collector is simulated")
                }
            }
        }
    }
}
