//! The task that owns the core, from one load of the store until a job fails or the coordinator
//! steps down.

use std::borrow::Cow;
use std::collections::HashMap;
use std::future::{poll_fn, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use laneway_model::ids::BatchId;
use laneway_proto::ToWorker;
use laneway_runtime::clock;
use laneway_runtime::state_dir::is_locked;
use laneway_runtime::telemetry::in_one_write;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use tonic::Status;

use crate::blobs::archive_path;
use crate::context::{Event, SharedContext};
use crate::leader::Leader;
use crate::store::{StoreError, Term};
use laneway_core::{Action, Input, Mode, Note, SessionId};

const TICK: Duration = Duration::from_millis(100);
/// The most events that are taken in one go, so that a flood cannot hold back a commit.
const EVENTS_AT_ONCE: usize = 4096;

/// A failed job, and whether it was a write.
pub type Failure = (bool, StoreError);
type InFlight = Pin<Box<dyn Future<Output = Result<(), Failure>> + Send>>;

/// Drives the [`Leader`]. Dropping this closes every stream and fails every open request, and their
/// senders try again.
pub struct LeaderTask {
    leader: Leader,
    term: Arc<dyn Term>,
    context: Arc<SharedContext>,
    job: Option<InFlight>,
    sessions: HashMap<u64, mpsc::Sender<Result<ToWorker, Status>>>,
    /// Work on the blob store and with providers, which the core hears of when it is done.
    background: JoinSet<Option<Input>>,
}

impl LeaderTask {
    pub fn new(leader: Leader, term: Arc<dyn Term>, context: Arc<SharedContext>) -> Self {
        Self {
            leader,
            term,
            context,
            job: None,
            sessions: HashMap::new(),
            background: JoinSet::new(),
        }
    }

    /// Handles events until a job fails. The future may be dropped at any point and followed by
    /// [`LeaderTask::wind_down`].
    pub async fn run(&mut self, mut events: mpsc::Receiver<Event>) -> Failure {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.start_job();
            tokio::select! {
                biased;
                done = finish(&mut self.job) => match done {
                    Ok(()) => self.act().await,
                    Err(failure) => return failure,
                },
                _ = ticks.tick() => self.leader.handle(clock::now(), Input::Tick),
                Some(done) = self.background.join_next() => self.background_done(done.ok().flatten()),
                Some(event) = events.recv() => self.take(event),
            }
            for event in std::iter::from_fn(|| events.try_recv().ok()).take(EVENTS_AT_ONCE) {
                self.take(event);
            }
        }
    }

    /// Finishes the work that was begun, and takes no new events. Correctness does not depend on
    /// this, but it saves the successor some work.
    pub async fn wind_down(&mut self) {
        loop {
            self.start_job();
            if self.job.is_some() {
                let Ok(()) = finish(&mut self.job).await else {
                    return;
                };
                self.act().await;
            } else {
                let Some(done) = self.background.join_next().await else {
                    return;
                };
                self.background_done(done.ok().flatten());
            }
        }
    }

    fn start_job(&mut self) {
        if let Some(job) = self.leader.next_job(clock::now()) {
            let (term, context, wrote, began) = (
                self.term.clone(),
                self.context.clone(),
                job.writes(),
                Instant::now(),
            );
            self.job = Some(Box::pin(async move {
                let done = job.run(&*term).await;
                context
                    .metrics
                    .iter()
                    .filter(|_| wrote)
                    .for_each(|metrics| metrics.commit_ended(began.elapsed(), done.is_ok()));
                done.map_err(|error| (wrote, error))
            }));
        }
    }

    fn background_done(&mut self, input: Option<Input>) {
        if let Some(input) = input {
            self.leader.handle(clock::now(), input);
        }
    }

    fn take(&mut self, event: Event) {
        let input = match event {
            Event::Open(session, stream) => return drop(self.sessions.insert(session.0, stream)),
            Event::Input(input) => input,
        };
        if let Input::StreamEnded(session) = &input {
            self.sessions.remove(&session.0);
        }
        self.leader.handle(clock::now(), input);
    }

    /// Carries out the actions of the job that has succeeded, without waiting. The next commit is
    /// started first, so that the store is at work meanwhile.
    async fn act(&mut self) {
        self.leader.job_succeeded();
        if self.leader.has_a_backlog() {
            self.start_job();
        }
        if let Some(job) = &mut self.job
            && let Poll::Ready(done) =
                poll_fn(|context| Poll::Ready(job.as_mut().poll(context))).await
        {
            *job = Box::pin(ready(done));
        }
        in_one_write(|| {
            self.leader
                .take_actions()
                .into_iter()
                .for_each(|action| self.carry_out(action))
        });
    }

    fn carry_out(&mut self, action: Action) {
        let context = &self.context;
        match action {
            Action::Reply(reply) => reply.deliver(),
            Action::Send(session, message) => self.send(
                session,
                ToWorker {
                    message: Some(message),
                },
            ),
            Action::Close(session, cause) => self.close(session, Status::aborted(cause)),
            Action::Refuse(session, cause) => self.close(session, Status::permission_denied(cause)),
            Action::Provide(request) => {
                let (context, withheld) = (context.clone(), self.leader.withheld());
                self.background.spawn(async move {
                    Some(Input::Provided(
                        context
                            .providers
                            .carry_out(*request, context.addresses(), withheld)
                            .await
                            .into(),
                    ))
                });
            }
            Action::ProbeLock {
                lock,
                worker,
                incarnation,
            } => {
                self.background.spawn_blocking(move || {
                    (!is_locked(lock.as_ref())).then_some(Input::LockFree {
                        worker,
                        incarnation,
                    })
                });
            }
            Action::Archive {
                batch,
                uid,
                version,
                archive,
            } => {
                let context = context.clone();
                self.background
                    .spawn(chore("fold a finished batch", async move {
                        context
                            .blobs
                            .put(&archive_path(&uid, version), archive)
                            .await?;
                        Ok(Some(Input::Archived { batch, version }))
                    }));
            }
            Action::Purge { batch, uid } => {
                let blobs = context.blobs.clone();
                self.background
                    .spawn(chore("remove an old batch", async move {
                        blobs.delete_batch(&uid).await?;
                        Ok(Some(Input::Purged(batch)))
                    }));
            }
            Action::Notify(notice) => {
                // Outside a fleet the process is about to exit, so it cannot retry for long.
                let patience = Duration::from_secs(if self.leader.mode() == Mode::Fleet {
                    600
                } else {
                    3
                });
                self.background.spawn(async move {
                    crate::webhook::call(&notice, patience).await;
                    Some(Input::Notified(BatchId(notice.batch.id), notice.id))
                });
            }
            Action::Watch(request) => {
                self.background.spawn(async move {
                    Some(Input::Watched(crate::watch::look(&request).await.into()))
                });
            }
            Action::Source(request) => {
                let blobs = context.blobs.clone();
                self.background.spawn(async move {
                    Some(Input::Sourced(
                        crate::sources::carry_out(*request, &blobs).await.into(),
                    ))
                });
            }
            Action::NewFleet(fleet) => context.owners.read(Some(fleet)),
            Action::Note(note) => log(&note),
            Action::Span(span) => laneway_runtime::telemetry::send_span(*span),
        }
    }

    fn close(&mut self, session: SessionId, status: Status) {
        _ = self
            .sessions
            .remove(&session.0)
            .map(|stream| stream.try_send(Err(status)).is_ok());
    }

    /// Queues a message for a worker. A worker whose queue is full loses its stream, and catches up
    /// with its next Hello.
    fn send(&mut self, session: SessionId, message: ToWorker) {
        if self
            .sessions
            .get(&session.0)
            .is_some_and(|stream| stream.try_send(Ok(message)).is_err())
        {
            self.take(Event::Input(Input::StreamEnded(session)));
        }
    }
}

async fn finish(job: &mut Option<InFlight>) -> Result<(), Failure> {
    let Some(running) = job else {
        return std::future::pending().await;
    };
    let done = running.await;
    *job = None;
    done
}

async fn chore(
    what: &str,
    work: impl Future<Output = object_store::Result<Option<Input>>>,
) -> Option<Input> {
    work.await
        .inspect_err(|error| tracing::warn!("cannot {what}, and will try again: {error}"))
        .ok()
        .flatten()
}

fn log(note: &Note) {
    let (batch, lane, worker) = (
        note.batch.as_deref(),
        note.lane.as_deref(),
        note.worker.as_deref(),
    );
    let fence = note.fence.map(|fence| fence.0);
    // An attempt's detail is text from the lane, so it may hold control characters.
    let text = || match note.text.contains(char::is_control) {
        true => Cow::Owned(note.text.replace(char::is_control, " ")),
        false => Cow::Borrowed(&note.text),
    };
    match note.is_warning {
        true => tracing::warn!(batch, lane, fence, worker, "{}", text()),
        false => tracing::info!(batch, lane, fence, worker, "{}", text()),
    }
}
