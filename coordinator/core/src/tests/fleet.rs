//! A core with a store that is a map, and workers that do as the test says.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use laneway_model::states::Word;
use laneway_model::time::{Now, Wall};
use laneway_proto::amount::Of;
use laneway_proto::{
    AccountSpec, Allowance, Amount, BatchSettings, BatchView, Capacity, ChangeRequest, Changed,
    Ending, FleetSpec, FleetView, Grant, Heartbeat, Held, Hello, LaneResult, LaneSpec, LaneView,
    LanesRequest, Pulse, Record, Report, Rerun, SubmitHeader, Tally, Verb, WatchRequest,
    from_worker, to_worker,
};

use super::repository::Tree;
use crate::keys::Key;
use crate::requests::{Apply, PendingRequest, Request, Submit, Survey};
use crate::source::SourceRequest;
use crate::{
    Action, Asker, Config, Effects, Input, Plan, Refusal, SessionId, State, StoredBatch, Write,
};

pub const MB: u64 = 1 << 20;

pub fn minutes(minutes: u64) -> Duration {
    Duration::from_secs(minutes * 60)
}

pub fn cents(cents: u64) -> u64 {
    cents * 10_000
}

pub fn named(name: &str) -> BatchSettings {
    BatchSettings {
        name: name.into(),
        ..BatchSettings::default()
    }
}

pub fn api(name: &str) -> AccountSpec {
    AccountSpec {
        name: name.into(),
        groups: vec!["all".into()],
        ..AccountSpec::default()
    }
}

pub fn subscription(name: &str, lane_share: Option<u32>) -> AccountSpec {
    AccountSpec {
        subscription: true,
        lane_share: lane_share.map(|percent| percent * 1000),
        ..api(name)
    }
}

/// Lanes named 0, 1 and so on.
pub fn many(count: usize, like: LaneSpec) -> impl Iterator<Item = LaneSpec> {
    (0..count).map(move |number| LaneSpec {
        id: number.to_string(),
        ..like.clone()
    })
}

pub fn on(account: &str, id: &str) -> LaneSpec {
    LaneSpec {
        accounts: vec![account.into()],
        ..lane(id)
    }
}

pub fn saying(ending: Ending, said: LaneResult) -> Report {
    Report {
        ending: ending.into(),
        said: Some(said.into()),
        ..Report::default()
    }
}

pub fn deferred(code: &str, retry_in: Option<Duration>) -> Report {
    saying(
        Ending::Deferred,
        LaneResult {
            code: code.into(),
            retry_in_us: retry_in.map(|time| time.as_micros() as u64),
            ..LaneResult::default()
        },
    )
}

pub fn lane(id: &str) -> LaneSpec {
    LaneSpec {
        id: id.into(),
        argv: vec!["true".into()],
        ..LaneSpec::default()
    }
}

pub fn sized(id: &str, megabytes: u64) -> LaneSpec {
    LaneSpec {
        memory: Some(Amount {
            of: Some(Of::Exactly(megabytes * MB)),
        }),
        ..lane(id)
    }
}

pub struct Fleet {
    state: State,
    now: Now,
    pub store: BTreeMap<String, Bytes>,
    /// The layers of archives, by version.
    pub layers: BTreeMap<u64, Bytes>,
    /// The uploads that have yet to be confirmed.
    uploads: Vec<Input>,
    /// The bytes of all values that were ever written to the store.
    pub written: usize,
    /// A worker's position is its session. A silent one sends no heartbeats.
    workers: Vec<(Hello, bool)>,
    pub running: Vec<(usize, Grant)>,
    unseen: Vec<String>,
    pub notes: Vec<String>,
    pub allowances: Vec<Allowance>,
    /// The fences that the leader has asked to stop.
    pub stops: Vec<u64>,
    /// The texts that running attempts have been sent, each time all of them.
    pub told: Vec<Vec<String>>,
    /// What workers have been asked to look at.
    pub looks: Vec<(usize, WatchRequest)>,
    /// What the shell has been asked to do for open batches.
    pub calls: Vec<SourceRequest>,
    pub base: Tree,
    /// True while inputs pile up before one pass, as they do during a commit.
    is_gathering: bool,
    pub config: Config,
    /// A check costs the size of the state, so it stops once a large batch is submitted.
    checks_the_state: bool,
}

impl Fleet {
    pub fn new() -> Self {
        let (now, store, workers, running, unseen, notes) = Default::default();
        let mut fleet = Self {
            state: crate::load(config(), 0, true, Vec::new(), now)
                .unwrap()
                .state,
            now,
            store,
            workers,
            running,
            unseen,
            notes,
            allowances: Vec::new(),
            stops: Vec::new(),
            told: Vec::new(),
            looks: Vec::new(),
            calls: Vec::new(),
            base: Tree::default(),
            is_gathering: false,
            config: config(),
            checks_the_state: true,
            layers: BTreeMap::new(),
            uploads: Vec::new(),
            written: 0,
        };
        fleet.pass(Duration::from_secs(5));
        fleet
    }

    pub fn worker(mut self, name: &str, slots: u32, megabytes: u64) -> Self {
        let capacity = Some(Capacity {
            commands: 0,
            heavy: 0,
            slots,
            cpus: 4000,
            memory: megabytes * MB,
        });
        self.workers.push((
            Hello {
                name: name.into(),
                home: name.into(),
                process: 1,
                capacity,
                ..Hello::default()
            },
            false,
        ));
        self.hello(self.workers.len() - 1);
        self
    }

    pub fn worker_with(self, name: &str, slots: u32, offers: Vec<laneway_proto::Offer>) -> Self {
        let mut fleet = self.worker(name, slots, 1000);
        fleet.workers.last_mut().unwrap().0.offers = offers;
        fleet.fail_over();
        fleet
    }

    pub fn accounts(self, accounts: impl Into<Vec<AccountSpec>>) -> Self {
        self.with(FleetSpec {
            accounts: accounts.into(),
            ..FleetSpec::default()
        })
    }

    pub fn with(mut self, spec: FleetSpec) -> Self {
        let fleet = Arc::new(crate::Fleet::new(spec));
        self.ask(Apply {
            fleet,
            dry_run: false,
            key: String::new(),
        })
        .unwrap();
        self
    }

    /// Keeps all but this many of the first worker's slots for agents.
    pub fn limit_commands(&mut self, commands: u32) {
        self.workers[0].0.capacity.as_mut().unwrap().commands = commands;
        self.fail_over();
    }

    /// Puts a worker that has been added on the host of this name.
    pub fn on_host(mut self, worker: usize, host: &str) -> Self {
        self.workers[worker].0.host = host.into();
        self.fail_over();
        self
    }

    pub fn now(&self) -> Wall {
        self.now.wall
    }

    pub fn survey(&mut self) -> FleetView {
        self.ask(Survey).unwrap()
    }

    pub fn batch(&mut self, batch: &str) -> BatchView {
        self.ask(LanesRequest {
            batch: batch.into(),
            limit: 1,
            ..Default::default()
        })
        .unwrap()
        .lanes
        .batch
        .unwrap()
    }

    pub fn set(&mut self, field: &str, settings: BatchSettings) {
        let (batch, fields, verb) = (settings.name.clone(), vec![field.into()], Verb::Set.into());
        self.ask(ChangeRequest {
            batch,
            verb,
            fields,
            settings: Some(settings),
            ..Default::default()
        })
        .unwrap();
    }

    pub fn grant_of(&self, lane: &str) -> &Grant {
        &self
            .running
            .iter()
            .rfind(|(_, grant)| grant.job.is_none() && id_of(grant) == lane)
            .expect("it runs")
            .1
    }

    pub fn fence_of(&self, lane: &str) -> u64 {
        self.grant_of(lane).attempt.as_ref().unwrap().fence
    }

    pub fn tally(&mut self, lane: &str, tally: Tally) {
        let worker = self
            .running
            .iter()
            .rfind(|(_, grant)| grant.job.is_none() && id_of(grant) == lane)
            .expect("it runs")
            .0;
        self.say(
            worker,
            from_worker::Message::Tally(Tally {
                fence: self.fence_of(lane),
                ask: 1,
                ..tally
            }),
        );
    }

    pub fn hello(&mut self, worker: usize) {
        let held = self.running.iter().filter(|(on, _)| *on == worker);
        let held = held
            .map(|(_, grant)| Held {
                attempt: grant.attempt.clone(),
                ttl_us: grant.ttl_us,
                finished: false,
            })
            .collect();
        self.workers[worker].1 = false;
        self.say(
            worker,
            from_worker::Message::Hello(
                Hello {
                    held,
                    dial: self.now.boot.0,
                    ..self.workers[worker].0.clone()
                }
                .into(),
            ),
        );
    }

    /// Another process with the same folder, as on a cloned machine. It has no attempt.
    pub fn clone_worker(&mut self, worker: usize) {
        self.workers.push((
            Hello {
                process: 2,
                ..self.workers[worker].0.clone()
            },
            false,
        ));
        self.hello(self.workers.len() - 1);
    }

    pub fn label(&mut self, worker: usize, label: &str) {
        self.workers[worker].0.labels.push(label.into());
        self.fail_over();
    }

    /// All that happens in `inputs` comes before the next pass.
    pub fn all_at_once(&mut self, inputs: impl FnOnce(&mut Self)) {
        self.is_gathering = true;
        inputs(self);
        self.is_gathering = false;
        self.input(Input::Tick);
    }

    pub fn silence(&mut self, worker: usize) {
        self.workers[worker].1 = true;
    }

    pub fn submit(&mut self, name: &str, lanes: impl IntoIterator<Item = LaneSpec>) {
        self.submit_with(named(name), lanes);
    }

    pub fn submit_with(
        &mut self,
        settings: BatchSettings,
        lanes: impl IntoIterator<Item = LaneSpec>,
    ) {
        self.file(settings, Rerun::default(), lanes);
    }

    pub fn update(&mut self, name: &str, lanes: impl IntoIterator<Item = LaneSpec>) {
        self.file(named(name), Rerun::Update, lanes);
    }

    pub fn file(
        &mut self,
        settings: BatchSettings,
        rerun: Rerun,
        lanes: impl IntoIterator<Item = LaneSpec>,
    ) {
        let mut encoded = Vec::new();
        lanes
            .into_iter()
            .for_each(|lane| Plan::append(&mut encoded, &lane).unwrap());
        let (uid, plan) = (
            settings.name.clone(),
            Arc::new(Plan::from_client(encoded).unwrap()),
        );
        self.checks_the_state &= plan.lane_count() <= 100;
        self.ask(Submit {
            header: SubmitHeader {
                settings: Some(settings),
                rerun: rerun.into(),
                ..Default::default()
            },
            plan,
            uid,
        })
        .unwrap();
    }

    /// Types `laneway run` for a file of these lanes. The first call also starts the run's worker,
    /// which has one slot.
    pub fn run(&mut self, name: &str, rerun: Rerun, lanes: &[LaneSpec]) {
        self.run_with_slots(1, name, rerun, lanes);
    }

    pub fn run_with_slots(&mut self, slots: u32, name: &str, rerun: Rerun, lanes: &[LaneSpec]) {
        let header = SubmitHeader {
            settings: Some(named(name)),
            origin: name.into(),
            rerun: rerun.into(),
            ..SubmitHeader::default()
        };
        let plan = Arc::new(Plan::from_specs(lanes).unwrap());
        let uid = name.into();
        let submitted = self.ask(Submit { header, plan, uid }).unwrap();
        if submitted.existing {
            return;
        }

        let hello = Hello {
            name: name.into(),
            home: name.into(),
            process: 1,
            capacity: Some(Capacity {
                commands: 0,
                heavy: 0,
                slots,
                cpus: 4000,
                memory: 1000 * MB,
            }),
            batch: submitted.id,
            lock: name.into(),
            ..Hello::default()
        };
        self.workers.push((hello, false));
        self.hello(self.workers.len() - 1);
    }

    /// The leader finds that the worker of a `run` is dead. Its results are still in its spool.
    pub fn free_the_lock_of(&mut self, worker: usize) {
        self.silence(worker);
        self.input(Input::StreamEnded(SessionId(worker as u64)));
        self.input(Input::LockFree {
            worker: self.workers[worker].0.name.as_str().into(),
            incarnation: 0,
        });
    }

    pub fn change(&mut self, verb: Verb, batch: &str, lane: &str) -> Result<Changed, Refusal> {
        self.ask(ChangeRequest {
            batch: batch.into(),
            lane: lane.into(),
            verb: verb.into(),
            ..Default::default()
        })
    }

    /// The lanes granted since the last call.
    pub fn grants(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unseen)
    }

    pub fn running(&self) -> Vec<String> {
        let attempts = self.running.iter().filter(|(_, grant)| grant.job.is_none());
        attempts.map(|(_, grant)| id_of(grant)).collect()
    }

    pub fn finish(&mut self, lane: &str, ending: Ending) {
        self.report(
            lane,
            Report {
                ending: ending.into(),
                ..Report::default()
            },
        );
    }

    pub fn report(&mut self, lane: &str, report: Report) {
        let mut grants = self.running.iter().map(|(_, grant)| grant);
        let grant = grants.find(|grant| grant.job.is_none() && id_of(grant) == lane);
        self.report_on(
            grant.expect("it runs").attempt.as_ref().unwrap().fence,
            report,
        );
    }

    pub fn report_on(&mut self, fence: u64, report: Report) {
        let is_it = |(_, grant): &(usize, Grant)| grant.attempt.as_ref().unwrap().fence == fence;
        let at = self.running.iter().position(is_it).expect("it runs");
        let (worker, grant) = self.running.remove(at);

        self.say(
            worker,
            from_worker::Message::Report(
                Report {
                    attempt: grant.attempt,
                    ..report
                }
                .into(),
            ),
        );
    }

    pub fn lanes(&mut self, batch: &str) -> Vec<LaneView> {
        self.ask(LanesRequest {
            batch: batch.into(),
            ..Default::default()
        })
        .unwrap()
        .lanes
        .lanes
    }

    /// Each lane's reason code if it has one, else its state.
    pub fn states(&mut self, batch: &str) -> Vec<String> {
        self.lanes(batch)
            .iter()
            .map(|lane| {
                lane.reason
                    .clone()
                    .map_or(lane.state().word().into(), |reason| reason.code)
            })
            .collect()
    }

    pub fn pass(&mut self, time: Duration) {
        self.pass_in_steps(time, Duration::from_millis(500));
    }

    /// At once. The leader takes it for a stall of its own, so no lease runs out.
    pub fn jump(&mut self, time: Duration) {
        self.pass_in_steps(time, time);
    }

    fn pass_in_steps(&mut self, time: Duration, step: Duration) {
        for _ in 0..time.as_millis() / step.as_millis() {
            self.now = Now {
                boot: self.now.boot + step,
                wall: self.now.wall + step,
            };
            for worker in (0..self.workers.len())
                .filter(|&worker| !self.workers[worker].1)
                .collect::<Vec<_>>()
            {
                let fences = self
                    .running
                    .iter()
                    .map(|(_, grant)| grant.attempt.as_ref().unwrap().fence)
                    .collect();
                self.say(
                    worker,
                    from_worker::Message::Heartbeat(Heartbeat {
                        pulse: Some(Pulse::default()),
                        fences,
                        offers: self.workers[worker].0.offers.clone(),
                    }),
                );
            }
            self.input(Input::Tick);
        }
    }

    /// Moves the wall clock alone.
    pub fn set_clock(&mut self, by_seconds: i64) {
        self.now.wall.0 += by_seconds * 1_000_000;
    }

    pub fn spec(&self) -> Arc<FleetSpec> {
        self.state.fleet().spec().clone()
    }

    pub fn fail_over(&mut self) {
        self.load();
        (0..self.workers.len()).for_each(|worker| self.hello(worker));
    }

    /// The first to reach the new leader has the worker's name, and another folder.
    pub fn fail_over_to_a_twin_of(&mut self, worker: usize) -> usize {
        self.load();
        self.workers.push((
            Hello {
                home: "twin".into(),
                process: 2,
                ..self.workers[worker].0.clone()
            },
            false,
        ));
        self.hello(self.workers.len() - 1);
        self.workers.len() - 1
    }

    /// Lets every finished batch move to the blob store.
    pub fn archive(&mut self) {
        if !std::mem::take(&mut self.config.archive_after).is_zero() {
            self.fail_over();
        }
        self.pass(minutes(1));
        assert!(!self.uploads.is_empty(), "some batch is finished");
        std::mem::take(&mut self.uploads)
            .into_iter()
            .for_each(|upload| self.input(upload));
    }

    fn load(&mut self) {
        let layers = self
            .layers
            .iter()
            .map(|(version, layer)| (Key::Layer(*version).to_string(), layer.clone()));
        let records = self
            .store
            .clone()
            .into_iter()
            .chain(layers)
            .map(|(key, value)| Record { key, value })
            .collect();
        let loaded = crate::load(self.config.clone(), 1, true, records, self.now).unwrap();
        self.state = loaded.state;
        self.carry_out(loaded.effects);
    }

    pub fn say(&mut self, worker: usize, message: from_worker::Message) {
        self.input(Input::FromWorker(SessionId(worker as u64), message));
    }

    pub fn ask<R: Request>(&mut self, request: R) -> Result<R::Answer, Refusal> {
        let (reply, answer) = std::sync::mpsc::channel();
        self.input(Input::Request(PendingRequest::new(
            Asker::default(),
            request.clone(),
            move |answer| _ = reply.send(answer),
        )));
        match answer.try_recv().expect("it is answered at once") {
            Err(Refusal::Archived(name)) => {
                let layers = name
                    .layers
                    .iter()
                    .map(|version| self.layers[version].clone());
                let batch = StoredBatch::from_archive(layers.collect()).unwrap().into();
                self.input(Input::ArchiveRead { name, batch });
                self.ask(request)
            }
            answer => answer,
        }
    }

    pub fn input(&mut self, input: Input) {
        let mut effects = Effects::default();
        crate::handle(&mut self.state, self.now, input, &mut effects);

        if !self.is_gathering {
            crate::schedule(&mut self.state, self.now, &mut effects);
        }

        if self.checks_the_state {
            self.state.check(self.now);
        }
        self.carry_out(effects);
    }

    fn carry_out(&mut self, effects: Effects) {
        for step in effects.steps {
            for write in step.writes {
                match write {
                    Write::Put(key, value) => {
                        self.written += value.len();
                        self.store.insert(key, value);
                    }
                    Write::Delete(key) => _ = self.store.remove(&key),
                    Write::DeletePrefix(prefix) => {
                        self.store.retain(|key, _| !key.starts_with(&prefix))
                    }
                }
            }
            for action in step.actions {
                match action {
                    Action::Reply(reply) => reply.deliver(),
                    Action::Archive {
                        batch,
                        version,
                        archive,
                        ..
                    } => {
                        self.notes.push("archive".into());
                        self.layers.insert(version, archive);
                        self.uploads.push(Input::Archived { batch, version });
                    }
                    Action::Source(request) => self.calls.push(*request),
                    Action::Purge { .. } => self.notes.push("purge".into()),
                    Action::Note(note) => self.notes.push(note.text),
                    Action::Send(session, to_worker::Message::Grant(grant)) => {
                        self.unseen
                            .extend(grant.job.is_none().then(|| id_of(&grant)));
                        self.running.push((session.0 as usize, *grant));
                    }
                    Action::Send(_, to_worker::Message::Allowance(allowance)) => {
                        self.allowances.push(allowance)
                    }
                    Action::Send(session, to_worker::Message::Watch(request)) => {
                        self.looks.push((session.0 as usize, *request))
                    }
                    Action::Send(_, to_worker::Message::Messages(told)) => self
                        .told
                        .push(told.messages.into_iter().map(|it| it.text).collect()),
                    Action::Send(_, to_worker::Message::Stop(fence)) => self.stops.push(fence),
                    _ => {}
                }
            }
        }
    }
}

fn config() -> Config {
    Config {
        archive_after: Duration::MAX,
        ..Config::default()
    }
}

fn id_of(grant: &Grant) -> String {
    grant.spec.as_ref().unwrap().id.clone()
}
