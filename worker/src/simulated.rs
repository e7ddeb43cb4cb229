//! A simulated worker: the real lease logic on the real link, with no processes, spool or logs.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::labels::SIMULATED_BY_LOAD;
use laneway_model::lease::{Command, Holder, Why, fence_of};
use laneway_model::time::{Boot, micros};
use laneway_proto::{Capacity, Ending, Grant, Hello, Report};
use laneway_runtime::client::{Coordinators, NoLeader};
use laneway_runtime::clock;
use laneway_runtime::system::{random_number, random_uid};
use tokio::time::{Instant, sleep};

use crate::link::{Event, Link};

/// The counts of all the simulated workers of one process.
#[derive(Default)]
pub struct Tally {
    pub finished: Cell<u64>,
    /// Leases that ran out or were taken away.
    pub lost: Cell<u64>,
    /// Always 0, since a coordinator gives a simulated worker no real lane.
    pub handed_back: Cell<u64>,
}

struct Worker<'a> {
    holder: Holder,
    link: Link,
    lane_time: Duration,
    /// The lanes in the order in which they end, each with the end of its lease.
    running: VecDeque<(Fence, Instant, Boot)>,
    tally: &'a Tally,
}

/// Runs one simulated worker until it is dismissed.
pub async fn work(
    name: String,
    coordinators: Coordinators,
    slots: u32,
    lane_time: Duration,
    tally: &Tally,
) -> Result<(), NoLeader> {
    let capacity = Some(Capacity {
        commands: 0,
        heavy: 0,
        slots,
        cpus: 1000 * u64::from(slots),
        memory: u64::from(slots) << 30,
    });
    let labels = vec![SIMULATED_BY_LOAD.into()];
    let hello = Hello {
        name,
        home: random_uid(),
        incarnation: 1,
        process: random_number() | 1,
        capacity,
        labels,
        ..Hello::default()
    };

    let holder = Holder::new(hello, Duration::MAX, &[]);
    let link = Link::new(coordinators, Duration::from_secs(1), holder.ttl());
    let mut worker = Worker {
        holder,
        link,
        lane_time,
        running: VecDeque::new(),
        tally,
    };
    let mut tick = std::pin::pin!(sleep(Duration::from_millis(random_number() % 1000)));
    let mut ttl = worker.holder.ttl();

    while worker.carry_out(ttl) {
        let next_end = worker.running.front().map(|(_, at, _)| *at);
        tokio::select! {
            event = worker.link.next(ttl) => match event {
                Event::Connected => worker.holder.connected(clock::boot()),
                Event::Message(message) => worker.holder.receive(clock::boot(), message),
                Event::Disconnected => worker.holder.disconnected(),
                Event::Refused(cause) => return Err(NoLeader::TokenRefused(cause)),
            },
            () = async { tokio::time::sleep_until(next_end.unwrap_or_else(Instant::now)).await }, if next_end.is_some() => {
                if let Some((fence, ..)) = worker.running.pop_front() {
                    worker.succeed(fence);
                }
            }
            () = &mut tick => {
                worker.tick(clock::boot());
                ttl = worker.holder.ttl();
                tick.as_mut().reset(Instant::now() + (ttl / 20).min(Duration::from_secs(1)));
            }
        }
    }
    Ok(())
}

impl Worker<'_> {
    fn tick(&mut self, now: Boot) {
        self.holder.tick(now);
        self.link.look_around(now);
        // A real worker would freeze these lanes.
        for (.., until) in self.running.iter_mut().filter(|(.., until)| *until <= now) {
            *until = Boot::NEVER;
            self.tally.lost.update(|lost| lost + 1);
        }
    }

    /// Carries out what the lease logic has decided. Returns false once the worker is dismissed.
    fn carry_out(&mut self, ttl: Duration) -> bool {
        let mut commands = VecDeque::from(self.holder.take_commands());
        while let Some(command) = commands.pop_front() {
            match command {
                Command::Send(message) => _ = self.link.send(message),
                Command::Start { grant, until, .. } => self.start(&grant, until),
                Command::Renew { fence, until } => self
                    .running
                    .iter_mut()
                    .filter(|(its, ..)| *its == fence)
                    .for_each(|it| it.2 = until),
                Command::End { fence, why } => {
                    self.running.retain(|(its, ..)| *its != fence);
                    self.tally
                        .lost
                        .update(|lost| lost + u64::from(why == Why::Disowned));
                    self.holder.finish(
                        fence,
                        Report {
                            ending: why.ending().0.into(),
                            ..Report::default()
                        },
                    );
                }
                Command::Ship(spooled) => self.holder.shipped(fence_of(&spooled.accepted.attempt)),
                Command::Redial => self.link.redial("the leader has gone silent", ttl),
                Command::Spool(_) | Command::Answer(..) => {}
                Command::Exit => return false,
            }
            commands.extend(self.holder.take_commands());
        }
        true
    }

    fn start(&mut self, grant: &Grant, until: Boot) {
        let fence = fence_of(&grant.attempt);
        if self.lane_time.is_zero() {
            self.succeed(fence);
        } else {
            self.running
                .push_back((fence, Instant::now() + self.lane_time, until));
        }
    }

    fn succeed(&mut self, fence: Fence) {
        self.tally.finished.update(|lanes| lanes + 1);
        let ending = Ending::Succeeded.into();
        let took_us = micros(self.lane_time).max(1);
        self.holder.finish(
            fence,
            Report {
                ending,
                took_us,
                log_bytes: Some(0),
                ..Report::default()
            },
        );
    }
}
