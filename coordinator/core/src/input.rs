//! The core's two entry points, and the transition that each input leads to.

use std::sync::Arc;

use laneway_model::ids::BatchId;
use laneway_model::time::Now;
use laneway_proto::{WatchReport, from_worker};

use crate::action::SessionId;
use crate::codec::stored_batch::{ArchiveName, StoredBatch};
use crate::config::Mode;
use crate::effects::Effects;
use crate::provider::ProviderReply;
use crate::requests::PendingRequest;
use crate::state::{AttemptResult, State, Timer};
use crate::transitions::merge_queue::{advance, look, observe};
use crate::transitions::sandboxes::{reconcile, tend};
use crate::transitions::{
    adopt, archive, disconnect, drain, expire, follow, notify, park, pass, purge, renew, review,
    schedule_run, settle, source, spend, trace, waits, wake,
};

pub enum Input {
    Request(PendingRequest),
    FromWorker(SessionId, from_worker::Message),
    StreamEnded(SessionId),
    /// Time has passed. A tick is due about every 100 ms.
    Tick,
    /// Answers [`crate::Action::ProbeLock`]: the worker that held the lock is dead.
    LockFree {
        worker: Arc<str>,
        incarnation: u64,
    },
    /// Answers [`crate::Action::Archive`].
    Archived {
        batch: BatchId,
        version: u64,
    },
    /// Answers [`crate::Refusal::Archived`].
    ArchiveRead {
        name: ArchiveName,
        batch: Box<StoredBatch>,
    },
    /// Answers [`crate::Action::Purge`].
    Purged(BatchId),
    /// Answers [`crate::Action::Notify`], with the id of the notice.
    Notified(BatchId, String),
    /// Answers [`crate::Action::Provide`].
    Provided(Box<ProviderReply>),
    /// Answers [`crate::Action::Watch`].
    Watched(Box<WatchReport>),
    /// Answers [`crate::Action::Source`].
    Sourced(Box<crate::source::SourceReply>),
}

pub fn handle(state: &mut State, now: Now, input: Input, out: &mut Effects) {
    state.turn_the_day(now);
    match input {
        Input::Request(request) => {
            park::update(state, now);
            state.relist_changes();
            request.run(state, now, out);
        }
        Input::FromWorker(session, message) => from_worker(state, now, session, message, out),
        Input::StreamEnded(session) => {
            disconnect::disconnect(state, session, "its stream ended", out)
        }
        Input::Tick => tick(state, now, out),
        Input::LockFree {
            worker,
            incarnation,
        } => expire::lock_is_free(state, now, &worker, incarnation, out),
        Input::Archived { batch, version } => archive::archived(state, batch, version, out),
        Input::ArchiveRead { name, batch } => archive::load_archived(state, now, name, *batch),
        Input::Purged(batch) => purge::purged(state, batch, out),
        Input::Provided(reply) => reconcile::answered(state, now, *reply, out),
        Input::Watched(report) => observe::observe(state, now, None, &report, out),
        Input::Sourced(reply) => source::answered(state, now, *reply, out),
        Input::Notified(batch, id) => notify::sent(state, now, batch, id, out),
    }
    out.end_transition();
}

fn from_worker(
    state: &mut State,
    now: Now,
    session: SessionId,
    message: from_worker::Message,
    out: &mut Effects,
) {
    match message {
        from_worker::Message::Hello(hello) => adopt::hello(state, now, session, *hello, out),
        from_worker::Message::Heartbeat(heartbeat) => {
            renew::heartbeat(state, now, session, heartbeat, out)
        }
        from_worker::Message::Report(mut report) => {
            let attempt = report.attempt.take().unwrap_or_default();
            settle::report(
                state,
                now,
                session,
                &attempt,
                AttemptResult::from(*report),
                out,
            );
        }
        from_worker::Message::Activity(activity) => renew::activity(state, session, activity),
        from_worker::Message::Watched(report) => {
            observe::observe(state, now, Some(session), &report, out)
        }
        from_worker::Message::Tally(tally) => spend::tally(state, now, session, tally, out),
    }
}

fn tick(state: &mut State, now: Now, out: &mut Effects) {
    state.begin_tick(now.boot);
    for (timer, deadline) in state.timers().due(now.boot) {
        state.restart_timer(&timer, now.boot);
        match timer {
            Timer::Worker(name) => expire::worker_is_silent(state, &name, out),
            Timer::Lease(fence) => expire::lease_has_run_out(state, now, fence, out),
            Timer::WallClock => wake::wake(state, now, out),
            Timer::Review => review::review(state, now, out),
            Timer::Watch => look::send_due(state, now, out),
            Timer::SampleWaits => waits::sample(state, now, now.boot - deadline),
            Timer::SaveWaits => waits::save(state, now, out),
            Timer::Tidy => tidy(state, now, out),
        }
    }
}

fn tidy(state: &mut State, now: Now, out: &mut Effects) {
    state.forget_what_is_stale(now);
    if state.is_writable() && state.config().mode != Mode::Offline {
        schedule_run::start_due(state, now, out);
        purge::oldest_day(state, now, out);
        purge::expired_batches(state, now, out);
        archive::finished_batches(state, now, out);
    }
}

/// Starts what can start, and answers those who waited for that.
pub fn schedule(state: &mut State, now: Now, out: &mut Effects) {
    state.turn_the_day(now);
    if state.is_pass_due() {
        spend::serve(state, now, out);
    }
    tend::tend(state, now, out);
    source::follow_up(state, now, out);
    park::update(state, now);

    state.relist_changes();

    if state.begin_pass() {
        if state.config().mode != Mode::Offline {
            advance::all(state, now, out);
            pass::pass(state, now, out);
            park::update(state, now);
        }
        drain::dismiss_idle(state, out);
    }

    source::send_due(state, now, out);
    waits::save(state, now, out);
    notify::send_due(state, now, out);
    trace::close_roots(state, now, out);
    follow::answer_due(state, now, out);
    out.end_transition();
}
