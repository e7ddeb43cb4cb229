//! The worker's main loop: it feeds the lease logic, and carries out what that decides.

mod condition;
mod spending;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use condition::offers;
use laneway_model::ids::Fence;
use laneway_model::lease::spool::{self, Spooled};
use laneway_model::lease::{Command, Holder, Ticket, fence_of};
use laneway_model::states::Word;
use laneway_model::text::count;
use laneway_model::time::Boot;
use laneway_proto::{
    Activity, Amount, Capacity, Ending, Expiry, Grant, Hello, Report, Unfit, WatchReport,
    WatchRequest, from_worker, to_worker,
};
use laneway_runtime::client::{Coordinators, NoLeader};
use laneway_runtime::clock;
use laneway_runtime::system::random_number;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{Instrument, Span};

use crate::attempt::{self, Context, Control, Mailbox, PendingUploads, ReadLanes};
use crate::cache::LocalCache;
use crate::disk::DiskWatch;
use crate::home::Home;
use crate::kept::Kept;
use crate::link::{Event, Link};
use crate::permits::{PermitCounts, PermitPool};
use crate::repo::Clones;
use crate::spend_requests::{PendingSpend, SpendRequests};
use crate::spool_file::SpoolFile;
use crate::watchdog::Watchdog;
use crate::{agents, lane_socket, machine};

pub struct Options {
    pub name: String,
    /// The state folder, which is hidden from isolated lanes.
    pub state_dir: PathBuf,
    pub capacity: Capacity,
    pub labels: Vec<String>,
    /// With less than this free, the machine counts as short of memory.
    pub min_free_memory: u64,
    pub orphan_after: Duration,
    /// The one batch that the worker of a `run` serves.
    pub batch: Option<u64>,
    /// When the worker of a sandbox ends, unless the leader gives a later time.
    pub expires: Option<Boot>,
    pub permits: PermitCounts,
    /// `--before-admit`, and how little free disk calls for it.
    pub before_admit: (Option<String>, Amount),
    pub cache_size: u64,
    pub read_lanes: ReadLanes,
}

enum Done {
    Ran(Fence, Box<Report>, Box<PendingUploads>),
    Shipped(Fence, Box<Report>),
    MadeRoom,
    Looked(WatchReport),
}

struct Attempt {
    control: watch::Sender<Control>,
    span: Span,
    pending_uploads: Option<Box<PendingUploads>>,
    /// The activity that this leader was last told of.
    shown: Activity,
}

struct Worker {
    options: Options,
    context: Arc<Context>,
    holder: Holder,
    /// The lease time, as of the last tick.
    ttl: Duration,
    link: Link,
    spool: SpoolFile,
    attempts: HashMap<Fence, Attempt>,
    /// A message may come before its attempt has started.
    mailboxes: HashMap<Fence, Mailbox>,
    /// The lanes that wait to hear whether they may spend.
    pending_spends: HashMap<Ticket, PendingSpend>,
    tasks: JoinSet<Done>,
    dismissed: bool,
    last_contact: Boot,
    last_look: Boot,
    evicted_at: Option<Boot>,
    unfit: Unfit,
    is_making_room: bool,
    has_told_of_outage: bool,
}

/// Works until the leader dismisses the worker. The first SIGTERM or SIGINT drains the worker, and
/// the second stops its lanes.
pub async fn serve(home: Home, coordinators: Coordinators, options: Options) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (sender, mut spend_requests) = SpendRequests::new();
    let (mut worker, guard) = Worker::new(&home, coordinators, options, sender)?;
    let mut guard = std::pin::pin!(guard);
    let mut next_tick = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
    worker.look_at_memory(clock::boot());
    worker.look_at_disk(clock::boot());

    let mut is_due = true;
    let outcome = loop {
        if std::mem::replace(&mut is_due, true) {
            worker.carry_out();
        }
        if worker.dismissed {
            break Ok(());
        }
        let ttl = worker.ttl;
        tokio::select! {
            event = worker.link.next(ttl) => match event {
                Event::Connected => {
                    worker.attempts.values_mut().for_each(|attempt| attempt.shown = Activity::default());
                    worker.holder.connected(clock::boot());
                }
                Event::Message(to_worker::Message::Expiry(Expiry { since, after_us })) => {
                    worker.options.expires = worker.options.expires.map(|_| Boot(since) + Duration::from_micros(after_us));
                }
                Event::Message(to_worker::Message::Watch(request)) => worker.look(*request),
                Event::Message(to_worker::Message::Messages(told)) => {
                    if worker.holder.spooled().any(|it| fence_of(&it.accepted.attempt).0 == told.fence && it.report.is_none()) {
                        worker.mailboxes.entry(Fence(told.fence)).or_default().put(&told.messages);
                    }
                }
                Event::Message(message) => {
                    // The next grant tends to follow an acknowledgement, and the two can share a
                    // write to the spool.
                    let may_wait = matches!(message, to_worker::Message::Acknowledge(_));
                    worker.holder.receive(clock::boot(), message);
                    if may_wait {
                        is_due = false;
                    }
                }
                Event::Disconnected => worker.holder.disconnected(),
                Event::Refused(cause) => break Err(NoLeader::TokenRefused(cause).into()),
            },
            Some(done) = worker.tasks.join_next() => {
                // The attempt's last calls must be booked before its result is.
                std::iter::from_fn(|| spend_requests.try_recv().ok()).for_each(|spend_request| worker.handle_spend_request(spend_request));
                worker.done(done.context("an attempt's task failed")?);
            }
            Some(spend_request) = spend_requests.recv() => worker.handle_spend_request(spend_request),
            () = &mut next_tick => {
                if worker.options.expires.is_some_and(|expires| expires <= clock::boot()) {
                    break Err(anyhow::anyhow!("its sandbox has expired"));
                }
                if worker.tick(clock::boot()) {
                    break Ok(());
                }
                next_tick.as_mut().reset(tokio::time::Instant::now() + (worker.ttl / 20).min(Duration::from_millis(250)));
            }
            _ = terminate.recv() => worker.signalled(),
            _ = interrupt.recv() => worker.signalled(),
            failed = &mut guard => return failed,
        }
    };

    worker.context.watchdog.close();
    guard.await?;
    if worker.dismissed && worker.options.batch.is_some() {
        home.remove().await?;
    }
    outcome
}

impl Worker {
    /// Makes the worker. Also returns the future that keeps the watchdog going.
    fn new(
        home: &Home,
        coordinators: Coordinators,
        options: Options,
        spend_requests: SpendRequests,
    ) -> Result<(Self, impl Future<Output = Result<()>> + use<>)> {
        let (spool, spooled) = SpoolFile::open(home)?;
        let unfinished = spool::replay(&spooled)
            .values()
            .any(|attempt| attempt.report.is_none());
        let (watchdog, guard) = Watchdog::spawn(home, unfinished)?;
        let identity = Hello {
            name: options.name.clone(),
            home: home.id.clone(),
            incarnation: home.incarnation,
            process: random_number() | 1,
            capacity: Some(Capacity {
                heavy: options.permits.heavy,
                ..options.capacity
            }),
            labels: options.labels.clone(),
            offers: offers(&options),
            host: machine::loopback_id(),
            batch: options.batch.unwrap_or(0),
            lock: options
                .batch
                .map(|_| Home::lock_file(&home.path).to_string_lossy().into_owned())
                .unwrap_or_default(),
            nested: options.batch.is_some() && lane_socket::Caller::from_env().is_some(),
            ..Hello::default()
        };

        let holder = Holder::new(identity, options.orphan_after, &spooled);
        let longest_pause = Duration::from_millis(if options.batch.is_some() { 100 } else { 1000 });
        let link = Link::new(coordinators, longest_pause, holder.ttl());
        let running_attempts = Arc::<lane_socket::RunningAttempts>::default();
        let lane_socket = lane_socket::LaneSocket::open(
            &home.path,
            running_attempts.clone(),
            spend_requests.clone(),
        )?;
        let context = Context {
            name: options.name.clone(),
            home: home.path.clone(),
            home_id: home.id.clone(),
            binary: std::env::current_exe()?,
            state_dir: options.state_dir.clone(),
            own_keys: agents::key_variables()
                .filter_map(agents::variable)
                .filter(|key| key.len() >= 8)
                .collect(),
            spend_requests,
            gateway: Arc::default(),
            login_refresh: Arc::default(),
            watchdog,
            bulk: link.bulk(),
            is_local: options.batch.is_some(),
            is_a_sandbox: options.expires.is_some(),
            permit_pool: Arc::new(PermitPool::new(options.permits)),
            running_attempts,
            lane_socket,
            git_folders: Default::default(),
            disk: DiskWatch::new(
                home.path.clone(),
                options.before_admit.0.clone(),
                options.before_admit.1,
            ),
            // The folder of a `run`'s worker goes with its batch.
            clones: Clones::new(
                if options.batch.is_some() {
                    &options.state_dir
                } else {
                    &home.path
                }
                .canonicalize()?
                .join("repos"),
            ),
            cache: Arc::new(LocalCache::in_state_dir(
                &options.state_dir,
                options.cache_size,
            )),
            read_lanes: options.read_lanes,
            cleared: Default::default(),
            kept: Kept::new(&home.path, &options.state_dir),
        };

        let worker = Self {
            options,
            context: Arc::new(context),
            ttl: holder.ttl(),
            holder,
            link,
            spool,
            attempts: HashMap::new(),
            mailboxes: HashMap::new(),
            pending_spends: HashMap::new(),
            tasks: JoinSet::new(),
            dismissed: false,
            last_contact: clock::boot(),
            last_look: clock::boot(),
            evicted_at: None,
            unfit: Unfit::No,
            is_making_room: false,
            has_told_of_outage: false,
        };
        Ok((worker, guard))
    }

    fn carry_out(&mut self) {
        let mut commands = self.holder.take_commands().into_iter().peekable();
        while let Some(command) = commands.next() {
            match command {
                Command::Spool(mut entries) => {
                    while let Some(Command::Spool(next)) =
                        commands.next_if(|next| matches!(next, Command::Spool(_)))
                    {
                        entries.extend(next);
                    }
                    self.spool.append(&entries);
                }
                Command::Send(message) => {
                    if !self.link.send(message) && self.holder.is_connected() {
                        self.holder.disconnected();
                        self.link
                            .redial("the leader takes no more messages", self.ttl);
                    }
                }
                Command::Start {
                    grant,
                    dir_number,
                    until,
                } => self.start(*grant, dir_number, until),
                Command::Renew { fence, until } => self.steer(fence, |control| {
                    if std::mem::replace(&mut control.until, until) <= clock::boot() {
                        tracing::info!("thawed: its lease is renewed");
                    }
                }),
                Command::End { fence, why } => self.steer(fence, |control| control.end = Some(why)),
                Command::Ship(spooled) => self.ship(*spooled),
                Command::Answer(ticket, answer) => self.answer(ticket, answer),
                Command::Redial => self.link.redial("the leader has gone silent", self.ttl),
                Command::Exit => self.dismissed = true,
            }
        }
    }

    /// Tells the leader of each attempt whose activity has changed.
    fn show_activities(&mut self) {
        if !self.holder.is_connected() {
            return;
        }
        for (fence, attempt) in &mut self.attempts {
            let now = self
                .context
                .running_attempts
                .get(*fence)
                .map(|permits| permits.activity());
            if let Some(now) = now.filter(|now| *now != attempt.shown)
                && self.link.send(from_worker::Message::Activity(Activity {
                    fence: fence.0,
                    ..now.clone()
                }))
            {
                attempt.shown = now;
            }
        }
    }

    fn look(&mut self, request: WatchRequest) {
        let context = self.context.clone();
        self.tasks.spawn(async move {
            Done::Looked(crate::queue::watch::look(&context, &request).await)
        });
    }

    fn start(&mut self, grant: Grant, dir_number: u32, until: Boot) {
        let fence = fence_of(&grant.attempt);
        let lane = grant.spec.as_ref().map(|spec| spec.id.as_str());
        let span = tracing::warn_span!("attempt", batch = grant.batch_name, lane, fence = fence.0);
        span.in_scope(|| tracing::info!("starting attempt {}", grant.number));
        let (control, controlled) = watch::channel(Control { until, end: None });
        let mailbox = self.mailboxes.entry(fence).or_default().clone();
        let context = self.context.clone();
        let run = async move {
            let (report, pending_uploads) =
                attempt::run(&context, grant, dir_number, (controlled, mailbox)).await;
            tracing::info!("{}", report.ending().word());
            Done::Ran(fence, Box::new(report), Box::new(pending_uploads))
        };

        self.tasks.spawn(Box::pin(run).instrument(span.clone()));
        self.attempts.insert(
            fence,
            Attempt {
                control,
                span,
                pending_uploads: None,
                shown: Activity::default(),
            },
        );
    }

    fn steer(&self, fence: Fence, change: impl FnOnce(&mut Control)) {
        if let Some(attempt) = self.attempts.get(&fence) {
            attempt
                .span
                .in_scope(|| attempt.control.send_modify(change));
        }
    }

    fn ship(
        &mut self,
        Spooled {
            accepted, report, ..
        }: Spooled,
    ) {
        let fence = fence_of(&accepted.attempt);
        self.mailboxes.remove(&fence);
        let (pending_uploads, span) = match self.attempts.remove(&fence) {
            Some(Attempt {
                pending_uploads: Some(pending_uploads),
                span,
                ..
            }) => (*pending_uploads, span),
            Some(_) | None => {
                let span = tracing::warn_span!("attempt", fence = fence.0);
                let attempt = accepted.attempt.unwrap_or_default();
                (
                    span.in_scope(|| {
                        PendingUploads::salvage(&self.context, attempt, accepted.dir_number)
                    }),
                    span,
                )
            }
        };
        let report = report.unwrap_or_default();
        let context = self.context.clone();
        let ship = async move {
            let shipped = attempt::caught(pending_uploads.ship(report.clone(), &context)).await;
            Done::Shipped(fence, shipped.unwrap_or(report).into())
        };
        self.tasks.spawn(ship.instrument(span));
    }

    fn done(&mut self, done: Done) {
        match done {
            Done::Ran(fence, report, pending_uploads) => {
                self.attempts
                    .entry(fence)
                    .and_modify(|attempt| attempt.pending_uploads = Some(pending_uploads));
                self.holder.finish(fence, *report);
            }
            Done::Shipped(fence, report) => {
                // The leader must hear of a full disk before it fills the slot.
                if report.ending() != Ending::Succeeded {
                    self.look_at_disk(clock::boot());
                }
                self.holder.amend(fence, *report);
                self.holder.shipped(fence);
            }
            // The leader asks again if this is lost.
            Done::Looked(report) => {
                if self.holder.is_connected() {
                    self.link.send(from_worker::Message::Watched(report));
                }
            }
            Done::MadeRoom => self.is_making_room = false,
        }
    }

    /// Does the periodic work. Returns true when the worker should leave though no leader has
    /// dismissed it.
    fn tick(&mut self, now: Boot) -> bool {
        self.holder.tick(now);
        self.carry_out();
        self.ttl = self.holder.ttl();
        self.show_activities();
        self.link.look_around(now);
        self.spool.tend(self.holder.spooled());
        if now - self.last_look >= Duration::from_secs(1) {
            if now.0 / 5_000_000 != self.last_look.0 / 5_000_000 {
                self.holder.set_offers(now, offers(&self.options));
            }
            self.look_at_memory(now);
            self.look_at_disk(now);
            self.tell_of_outage();
        }

        if self.holder.is_connected() {
            self.last_contact = now;
        }
        let alone = now - self.last_contact;
        let holds = self.holder.spooled().count();
        let may_leave = self.holder.is_draining() || self.options.batch.is_some();
        let waited_enough = match self.evicted_at {
            Some(since) => now - since > Duration::from_secs(10) || alone > Duration::from_secs(2),
            None => {
                may_leave
                    && alone
                        > if holds == 0 {
                            Duration::from_secs(2)
                        } else {
                            self.options.orphan_after
                        }
            }
        };

        let leaves = waited_enough && self.holder.running() == 0;
        if leaves && holds > 0 {
            tracing::warn!(
                "leaving {} in the spool, for this worker's next start",
                count(holds, "result")
            );
        }
        leaves
    }

    fn signalled(&mut self) {
        let now = clock::boot();
        let running = count(self.holder.running(), "lane");
        // A sandbox is about to be killed, so its lane must be saved now.
        if self.holder.is_draining() || self.options.expires.is_some() {
            tracing::info!("stopping {running}");
            self.evicted_at.get_or_insert(now);
            self.holder.evict(now);
        } else {
            tracing::info!("draining: waiting for {running}; a second signal stops them");
            self.holder.drain(now);
        }
    }
}
