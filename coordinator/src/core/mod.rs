//! The coordinator's decisions, as a pure state machine: no I/O, no clock, no randomness and no hash order.
//!
//! [`handle`] takes one input and [`schedule`] starts what can start. Both leave writes and actions in an
//! [`Effects`]; the caller makes the writes durable before it carries out the actions.

mod accounts;
mod adopt;
mod agents;
mod apply;
mod batch;
mod breaker;
pub mod census;
mod change;
mod checkout;
mod claims;
mod clock;
mod controls;
mod deferral;
mod demand;
mod directory;
mod drain;
mod drift;
mod effects;
mod ending;
mod expire;
mod fleet;
mod follow;
mod given_fleet;
mod grant;
mod grow;
mod health;
mod history;
mod holds;
mod inherit;
mod landing;
mod lane;
mod late;
mod leases;
mod ledger;
mod lineage;
mod load;
mod maintenance;
mod notify;
mod park;
mod place;
mod plan;
mod prefixes;
mod query;
mod queue;
mod red_base;
mod rehearse;
pub mod runs;
pub mod sandboxes;
mod schedule;
mod scoped;
mod set;
mod settle;
mod shape;
pub mod sketch;
mod spend;
mod state;
mod submit;
mod survey;
#[cfg(test)]
mod tests;
mod trace;
mod turns;
mod update;
mod view;
mod waits;
mod windows;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub use directory::full_name;
pub use effects::{Effects, Note, Step};
pub use fleet::Fleet;
pub use given_fleet::GivenFleet;
pub use history::Recalled;
use laneway_model::ids::BatchId;
use laneway_model::time::Now;
use laneway_proto as wire;
use laneway_proto::{from_worker, to_worker};
pub use load::{Damage, Loaded, load};
pub use notify::Notice;
pub use plan::Plan;
pub use rehearse::{Script, rehearse};
#[cfg(test)]
pub use schedule::overlooked;
pub use schedule::schedule;
pub use state::State;

#[derive(Clone)]
pub struct Config {
    pub lease_ttl: Duration,
    /// How long a finished batch is kept.
    pub retention: Duration,
    /// How long a finished batch stays in the store before it moves to the blob store.
    pub fold_after: Duration,
    pub duty: Duty,
    /// From `--fleet`.
    pub seed: Option<GivenFleet>,
    /// Spans go to a collector.
    pub traced: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            lease_ttl: Duration::from_secs(30),
            retention: Duration::from_secs(30 * 86_400),
            fold_after: Duration::from_secs(60),
            duty: Duty::Fleet,
            seed: None,
            traced: false,
        }
    }
}

/// How much of a coordinator's work this one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Fleet,
    /// Inside `laneway run`. Workers on other hosts cannot reach it, so their silence means nothing.
    OneMachine,
    /// Inside a command that found no coordinator: it answers, and starts nothing.
    Errand,
}

/// One stream from a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(pub u64);

/// Who sends a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Asker {
    pub name: Arc<str>,
    /// It has that owner's token, and sees nothing else. If not, the name is only the user's own word.
    pub is_owner: bool,
}

impl Asker {
    fn may_see(&self, owner: &str) -> bool {
        !self.is_owner || *self.name == *owner
    }
}

pub enum Input {
    Request(RequestId, Asker, Box<Request>),
    FromWorker(SessionId, from_worker::Message),
    StreamEnded(SessionId),
    /// Time has passed. It is due about every 100 ms.
    Tick,
    /// Answers [`Action::ProbeLock`]: the worker that held these leases is dead.
    LockFree {
        worker: Arc<str>,
        incarnation: u64,
    },
    /// Answers [`Action::Archive`].
    Archived {
        batch: BatchId,
        version: u64,
    },
    /// Answers [`Refusal::Archived`].
    Recalled {
        version: u64,
        archive: Box<Recalled>,
    },
    /// Answers [`Action::Purge`].
    Purged(BatchId),
    /// Answers [`Action::Notify`], with the id of the notice.
    Notified(BatchId, String),
    /// Answers [`Action::Provide`].
    Provided(Box<sandboxes::Outcome>),
}

#[derive(Clone)]
pub enum Request {
    Submit { header: wire::SubmitHeader, plan: Arc<Plan>, uid: String },
    Change(wire::ChangeRequest),
    Drain(wire::DrainRequest),
    Batches(wire::ListRequest),
    Lanes(wire::LanesRequest),
    Follow(wire::FollowRequest),
    Workers,
    Leases { page: u64 },
    Apply { fleet: Arc<Fleet>, dry_run: bool, key: String },
    Hold(wire::HoldRequest),
    Pause(wire::PauseRequest),
    Survey,
    Turn(wire::TurnRequest),
    StartCheck(wire::StartCheckRequest),
    Sandboxes { page: u64 },
    Demand(wire::DemandRequest),
    Runs(runs::Wanted),
    Recent { owner: String, name: String },
    Sketch { batch: String, first: u32 },
    Census,
}

#[derive(Debug)]
pub enum Answer {
    Submitted(wire::Submitted),
    Changed(wire::Changed),
    Worker(wire::WorkerView),
    Batches(wire::Batches),
    /// With the batch's folder in the blob store.
    Lanes(Box<wire::Lanes>, String),
    Progress(Box<wire::Progress>),
    Workers(wire::Workers),
    Leases(wire::Leases),
    Applied(wire::Applied),
    Holds(wire::Holds),
    Survey(wire::FleetView),
    Turn(wire::Turn),
    StartCheck(wire::StartCheck),
    Sandboxes(wire::Sandboxes),
    Demand(wire::Demand),
    Runs(runs::Page),
    Recent(Option<BatchId>),
    Sketch(Box<sketch::Sketch>),
    Census(Box<census::Census>),
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    NotFound(String),
    /// The request makes no sense in the present state.
    Conflict(String),
    /// It needs the admin token.
    Forbidden(String),
    StoreFull,
    /// The batch is in the blob store: fetch it, pass it in as [`Input::Recalled`], and ask again.
    Archived {
        uid: String,
        version: u64,
    },
}

#[derive(Debug)]
pub enum Action {
    Reply(RequestId, Result<Answer, Refusal>),
    Send(SessionId, to_worker::Message),
    /// End the stream, for this cause.
    Close(SessionId, String),
    /// The same, and the worker need not dial again.
    Refuse(SessionId, String),
    Provide(Box<sandboxes::Errand>),
    ProbeLock {
        lock: String,
        worker: Arc<str>,
        incarnation: u64,
    },
    /// Put a finished batch in the blob store.
    Archive {
        batch: BatchId,
        uid: String,
        version: u64,
        archive: Bytes,
    },
    /// Remove all of a batch from the blob store.
    Purge {
        batch: BatchId,
        uid: String,
    },
    /// Call a batch's webhook.
    Notify(Box<Notice>),
    /// The owners' tokens may have changed.
    NewFleet(Arc<wire::FleetSpec>),
    Note(Note),
    Span(Box<laneway_model::trace::PastSpan>),
}

pub fn handle(state: &mut State, now: Now, input: Input, out: &mut Effects) {
    state.turn_the_day(now);
    match input {
        Input::Request(id, asker, request) => {
            park::update(state, now);
            if let Some(answer) = answer(state, now, id, &asker, *request, out).transpose() {
                out.act(Action::Reply(id, answer));
            }
        }
        Input::FromWorker(session, message) => match message {
            from_worker::Message::Hello(hello) => adopt::hello(state, now, session, *hello, out),
            from_worker::Message::Heartbeat(heartbeat) => adopt::heartbeat(state, now, session, heartbeat, out),
            from_worker::Message::Report(report) => settle::report(state, now, session, *report, out),
            from_worker::Message::Activity(activity) => agents::note_activity(state, session, activity),
            from_worker::Message::Tally(tally) => spend::tally(state, now, session, tally, out),
        },
        Input::StreamEnded(session) => adopt::hang_up(state, session, "its stream ended", out),
        Input::Tick => tick(state, now, out),
        Input::LockFree { worker, incarnation } => expire::lock_free(state, now, &worker, incarnation, out),
        Input::Archived { batch, version } => history::archived(state, batch, version, out),
        Input::Recalled { version, archive } => history::recall(state, now, version, *archive),
        Input::Purged(batch) => history::purged(state, batch, out),
        Input::Provided(outcome) => sandboxes::answered(state, now, *outcome, out),
        Input::Notified(batch, id) => notify::sent(state, now, batch, id, out),
    }
    out.end_transition();
}

/// `None` when the answer comes later.
fn answer(
    state: &mut State,
    now: Now,
    id: RequestId,
    asker: &Asker,
    request: Request,
    out: &mut Effects,
) -> Result<Option<Answer>, Refusal> {
    Ok(Some(match request {
        Request::Submit { header, plan, uid } => {
            Answer::Submitted(submit::submit(state, now, asker, (header, plan, uid), out)?)
        }
        Request::Change(request) => Answer::Changed(change::change(state, now, asker, &request, out)?),
        Request::Drain(request) => Answer::Worker(drain::drain(state, now, &request, out)?),
        Request::Batches(request) => Answer::Batches(query::batches(state, now, asker, request)),
        Request::Lanes(request) => query::lanes(state, now, asker, &request)?,
        Request::Follow(request) => return follow::follow(state, now, id, asker, &request),
        Request::Workers => Answer::Workers(query::workers(state)),
        Request::Leases { page } => Answer::Leases(query::leases(state, now, asker, page)),
        Request::Apply { fleet, dry_run, key } => {
            Answer::Applied(apply::apply(state, now, fleet, (dry_run, &key), out)?)
        }
        Request::Hold(request) => Answer::Holds(holds::change(state, now, &request, out)?),
        Request::Pause(request) => Answer::Changed(controls::pause(state, now, asker, &request, out)?),
        Request::Survey => Answer::Survey(survey::survey(state, now, asker)),
        Request::Sandboxes { page } => Answer::Sandboxes(query::sandboxes(state, now, asker, page)),
        Request::Runs(wanted) => Answer::Runs(runs::page(state, asker, wanted)),
        Request::Recent { owner, name } => Answer::Recent(runs::recent(state, &owner, &name)),
        Request::Sketch { batch, first } => Answer::Sketch(sketch::page(state, now, asker, &batch, first)?.into()),
        Request::Census => Answer::Census(census::take(state, now).into()),
        Request::Demand(request) => Answer::Demand(demand::measure(state, now, &request)),
        Request::StartCheck(request) => Answer::StartCheck(red_base::check_start(state, &request)),
        Request::Turn(request) => Answer::Turn(landing::take_turn(state, now, &request, out)?),
    }))
}

fn tick(state: &mut State, now: Now, out: &mut Effects) {
    expire::tick(state, now, out);
    clock::tick(state, now, out);
    for batch in state.batches.values_mut() {
        state.worth_a_pass |= batch.wake(now.wall);
    }
    if state.writable {
        drain::stop_overdue(state, now, out);
    }
    schedule::review(state, now, out);
    waits::sample(state, now);
    // Before a batch that has just finished can fold.
    waits::save(state, now, out);
    history::tidy(state, now, out);
}
