//! The worker's side of the lease protocol, with no I/O: the real worker and the simulator both run
//! this.
//!
//! A [`Holder`] is told what happened and answers with [`Command`]s, which must be carried out in
//! order.

mod command;
mod reservation;
mod spend;
pub mod spool;

use std::collections::BTreeMap;
use std::time::Duration;

pub use command::{Command, Why};
use laneway_proto::spool_entry::Entry;
use laneway_proto::{
    Accepted, AttemptRef, Ending, Grant, Heartbeat, Held, Hello, Offer, Pulse, Renewal, Report,
    Unfit, from_worker, to_worker,
};
use reservation::{Limit, Reservation};
pub use reservation::{Purpose, Ticket};
use spool::Spooled;

use crate::ids::Fence;
use crate::money::Usd;
use crate::time::Boot;

pub fn fence_of(attempt: &Option<AttemptRef>) -> Fence {
    Fence(attempt.as_ref().map_or(0, |attempt| attempt.fence))
}

enum AttemptPhase {
    /// The attempt was granted under a renewal that had already run out, and waits for the next.
    Unstarted(Box<Grant>),
    Started {
        ending: Option<Why>,
    },
    Shipping,
    Reporting,
}

struct Attempt {
    spooled: Spooled,
    phase: AttemptPhase,
    until: Boot,
    reservation: Reservation,
}

struct Stream {
    welcomed: bool,
    heard: Boot,
    beat: Boot,
    /// Grants come in rising order on a stream, so a grant at or below this fence is a repeat.
    last_grant: Fence,
}

pub struct Holder {
    identity: Hello,
    orphan_after: Duration,
    attempts: BTreeMap<Fence, Attempt>,
    stream: Option<Stream>,
    /// The time of the last tick at which there was a leader.
    connected_at: Boot,
    /// The leader's lease time, as last heard.
    ttl: Duration,
    pulse: Pulse,
    evicting: bool,
    commands: Vec<Command>,
}

impl Holder {
    /// Takes over from an earlier process of the worker. The caller has made sure that its lanes
    /// are dead.
    pub fn new(identity: Hello, orphan_after: Duration, spool: &[u8]) -> Self {
        let mut holder = Self {
            identity,
            orphan_after,
            attempts: BTreeMap::new(),
            stream: None,
            connected_at: Boot(0),
            ttl: Duration::from_secs(5),
            pulse: Pulse::default(),
            evicting: false,
            commands: Vec::new(),
        };

        for (fence, spooled) in spool::replay(spool) {
            let report = spooled.report.clone();
            let attempt = Attempt {
                spooled,
                phase: AttemptPhase::Shipping,
                until: Boot(0),
                reservation: Reservation::default(),
            };
            holder.attempts.insert(fence, attempt);
            let died = || Report {
                cost_unknown: true,
                unstarted: false,
                ..unrun(Ending::Lost, "its worker died")
            };
            holder.finish(fence, report.unwrap_or_else(died));
        }
        holder
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    /// Returns the shortest lease time that applies to this worker.
    pub fn ttl(&self) -> Duration {
        let held = self
            .attempts
            .values()
            .map(|attempt| Duration::from_micros(attempt.spooled.accepted.ttl_us));
        held.fold(self.ttl, Duration::min)
    }

    pub fn is_connected(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.welcomed)
    }

    pub fn is_draining(&self) -> bool {
        self.pulse.draining
    }

    pub fn running(&self) -> usize {
        self.attempts
            .values()
            .filter(|attempt| matches!(attempt.phase, AttemptPhase::Started { .. }))
            .count()
    }

    pub fn spooled(&self) -> impl Iterator<Item = &Spooled> {
        self.attempts.values().map(|attempt| &attempt.spooled)
    }

    /// Call this once a new stream is open and the old stream is closed.
    pub fn connected(&mut self, now: Boot) {
        self.stream = Some(Stream {
            welcomed: false,
            heard: now,
            beat: now,
            last_grant: Fence(0),
        });
        self.identity.dial += 1;
        let held = self.spooled().map(|spooled| Held {
            attempt: spooled.accepted.attempt.clone(),
            ttl_us: spooled.accepted.ttl_us,
            finished: spooled.report.is_some(),
        });
        let hello = Hello {
            held: held.collect(),
            pulse: Some(Pulse {
                sent: now.0,
                ..self.pulse
            }),
            ..self.identity.clone()
        };
        self.commands
            .push(Command::Send(from_worker::Message::Hello(hello.into())));
    }

    pub fn disconnected(&mut self) {
        self.stream = None;
    }

    pub fn receive(&mut self, now: Boot, message: to_worker::Message) {
        let Some(stream) = &mut self.stream else {
            return;
        };
        stream.heard = now;
        match message {
            to_worker::Message::Welcome(_) if stream.welcomed => {}
            to_worker::Message::Welcome(welcome) => {
                stream.welcomed = true;
                self.ttl = Duration::from_micros(welcome.ttl_us);
                self.welcome(now, welcome.renewal.unwrap_or_default());
            }
            to_worker::Message::Renewal(renewal) => self.renew(now, &renewal),
            to_worker::Message::Grant(grant) if fence_of(&grant.attempt) <= stream.last_grant => {}
            to_worker::Message::Grant(grant) => {
                stream.last_grant = fence_of(&grant.attempt);
                self.accept(now, grant);
            }
            to_worker::Message::Stop(fence) if self.attempts.contains_key(&Fence(fence)) => {
                self.end(Fence(fence), Why::Stopped);
            }
            // The grant never came. The leader frees the lane only on a word from a stream that is
            // known to be live.
            to_worker::Message::Stop(fence) => {
                let attempt = Some(AttemptRef {
                    fence,
                    ..Default::default()
                });
                let report = Report {
                    attempt,
                    ..unrun(Ending::Stopped, "never started")
                };
                self.send(from_worker::Message::Report(report.into()));
            }
            to_worker::Message::Allowance(allowance) => self.allow(allowance),
            to_worker::Message::Acknowledge(fence) => self.forget(Fence(fence)),
            // These do not bear on a lease, and the worker's main loop handles them.
            to_worker::Message::Expiry(_)
            | to_worker::Message::Watch(_)
            | to_worker::Message::Messages(_) => {}
            to_worker::Message::Dismiss(_) => self.commands.push(Command::Exit),
        }
    }

    /// Records an attempt's result. Every process of the attempt must be dead by now.
    pub fn finish(&mut self, fence: Fence, report: Report) {
        let Some(attempt) = self.attempts.get_mut(&fence) else {
            return;
        };
        let spent = attempt.spooled.spent;
        let reservation = std::mem::take(&mut attempt.reservation);
        let report = Report {
            attempt: attempt.spooled.accepted.attempt.clone(),
            // A call that was never settled counts at its worst case. A report from the spool
            // includes that already.
            spent: report.spent.max((spent + reservation.in_flight).0),
            refused: report.refused.max(reservation.refused.0),
            // A lane that asks before it spends has said what it cost. Only a live relay knows what
            // its calls did.
            cost_unknown: report.cost_unknown
                && (attempt.spooled.accepted.relayed || spent + reservation.refused == Usd::ZERO),
            progressed: report.progressed || reservation.warm,
            ..report
        };

        attempt.spooled.report = Some(report.clone());
        attempt.phase = AttemptPhase::Shipping;
        self.commands
            .push(Command::Spool(spool::encode(Entry::Finished(
                report.into(),
            ))));
        self.commands
            .push(Command::Ship(attempt.spooled.clone().into()));
    }

    /// Replaces a result that has not been sent yet, once it is known where the attempt's work was
    /// saved.
    pub fn amend(&mut self, fence: Fence, report: Report) {
        let Some(attempt) = self.attempts.get_mut(&fence) else {
            return;
        };
        if attempt
            .spooled
            .report
            .as_ref()
            .is_some_and(|old| *old != report)
        {
            attempt.spooled.report = Some(report.clone());
            self.commands
                .push(Command::Spool(spool::encode(Entry::Finished(
                    report.into(),
                ))));
        }
    }

    /// Sends the result now that the log is uploaded, so that whoever sees the result can read the
    /// log.
    pub fn shipped(&mut self, fence: Fence) {
        let Some(attempt) = self.attempts.get_mut(&fence) else {
            return;
        };
        attempt.phase = AttemptPhase::Reporting;
        if let Some(report) = attempt.spooled.report.clone() {
            self.send(from_worker::Message::Report(report.into()));
        }
    }

    /// Sends heartbeats and notices timeouts. Call it at least twenty times in each lease time.
    pub fn tick(&mut self, now: Boot) {
        let orphaned = |attempt: &Attempt| now - attempt.until > self.orphan_after;
        for fence in self.fences(orphaned) {
            self.end(fence, Why::Orphaned);
        }

        if self.is_connected() {
            self.connected_at = now;
        }
        self.refuse_unanswered(now);
        let ttl = self.ttl();

        match &self.stream {
            Some(stream) if now - stream.heard > ttl * 3 / 5 => {
                self.stream = None;
                self.commands.push(Command::Redial);
            }
            Some(stream) if now - stream.beat >= ttl / 5 => self.beat(now),
            Some(_) | None => {}
        }
    }

    /// Asks for no more work. The leader dismisses the worker once it holds nothing.
    pub fn drain(&mut self, now: Boot) {
        self.pulse.draining = true;
        self.beat(now);
    }

    /// Drains the worker, and ends every attempt now.
    pub fn evict(&mut self, now: Boot) {
        self.drain(now);
        self.evicting = true;
        for fence in self.fences(|_| true) {
            self.end(fence, Why::Evicted);
        }
    }

    pub fn set_memory(&mut self, now: Boot, short_of_memory: bool, low_on_memory: bool) {
        let pulse = Pulse {
            short_of_memory,
            low_on_memory,
            ..self.pulse
        };
        if std::mem::replace(&mut self.pulse, pulse) != pulse {
            self.beat(now);
        }
    }

    pub fn set_fitness(&mut self, now: Boot, unfit: Unfit) {
        if std::mem::replace(&mut self.pulse.unfit, unfit.into()) != i32::from(unfit) {
            self.beat(now);
        }
    }

    pub fn set_offers(&mut self, now: Boot, offers: Vec<Offer>) {
        if self.identity.offers != offers {
            self.identity.offers = offers;
            self.beat(now);
        }
    }

    fn welcome(&mut self, now: Boot, renewal: Renewal) {
        for fence in self.fences(|_| true) {
            if !renewal.fences.contains(&fence.0) {
                self.end(fence, Why::Disowned);
            }
        }
        self.renew(now, &renewal);
        self.tally_again();
        for fence in self.fences(|attempt| matches!(attempt.phase, AttemptPhase::Reporting)) {
            self.shipped(fence);
        }
    }

    fn renew(&mut self, now: Boot, renewal: &Renewal) {
        for fence in renewal.fences.iter().map(|&fence| Fence(fence)) {
            let Some(attempt) = self.attempts.get_mut(&fence) else {
                continue;
            };
            // The lease counts from when the heartbeat was sent. So it ends here before it can end
            // at the leader, however slow the reply is.
            let until = Boot(renewal.sent) + Duration::from_micros(attempt.spooled.accepted.ttl_us);
            if until <= attempt.until.max(now) {
                continue;
            }
            attempt.until = until;
            match attempt.phase {
                AttemptPhase::Unstarted(_) => self.start(fence),
                AttemptPhase::Started { ending } if ending.is_none_or(Why::is_graceful) => {
                    self.commands.push(Command::Renew { fence, until });
                }
                AttemptPhase::Started { .. } | AttemptPhase::Shipping | AttemptPhase::Reporting => {
                }
            }
        }
    }

    fn accept(&mut self, now: Boot, grant: Box<Grant>) {
        let fence = fence_of(&grant.attempt);
        if self.attempts.contains_key(&fence) {
            return;
        }

        let mut taken: Vec<u32> = self
            .spooled()
            .map(|spooled| spooled.accepted.dir_number)
            .collect();
        taken.sort_unstable();
        let dir_number = taken
            .iter()
            .zip(0..)
            .find(|(taken, free)| *taken != free)
            .map_or(taken.len() as u32, |gap| gap.1);
        let relayed = grant
            .briefing
            .as_ref()
            .is_some_and(|briefing| !briefing.subscription);
        let accepted = Accepted {
            attempt: grant.attempt.clone(),
            ttl_us: grant.ttl_us,
            dir_number,
            relayed,
        };
        self.commands
            .push(Command::Spool(spool::encode(Entry::Accepted(
                accepted.clone(),
            ))));
        let until = if grant.unfrozen {
            Boot::NEVER
        } else {
            Boot(grant.since) + Duration::from_micros(grant.ttl_us)
        };

        let spooled = Spooled {
            accepted,
            spent: Usd::ZERO,
            report: None,
        };
        let reservation = Reservation {
            limit: Limit::from_wire(grant.reserved),
            ..Reservation::default()
        };
        self.attempts.insert(
            fence,
            Attempt {
                spooled,
                phase: AttemptPhase::Unstarted(grant),
                until,
                reservation,
            },
        );
        if self.evicting {
            self.end(fence, Why::Evicted);
        } else if until > now {
            self.start(fence);
        }
    }

    fn start(&mut self, fence: Fence) {
        let attempt = self.attempts.get_mut(&fence).expect("the caller found it");
        if let AttemptPhase::Unstarted(grant) =
            std::mem::replace(&mut attempt.phase, AttemptPhase::Started { ending: None })
        {
            self.commands.push(Command::Start {
                grant,
                dir_number: attempt.spooled.accepted.dir_number,
                until: attempt.until,
            });
        }
    }

    fn end(&mut self, fence: Fence, why: Why) {
        let Some(attempt) = self.attempts.get_mut(&fence) else {
            return;
        };
        match &mut attempt.phase {
            AttemptPhase::Unstarted(_) => self.finish(fence, unrun(why.ending().0, why.ending().1)),
            AttemptPhase::Started { ending }
                if ending.is_none_or(|before| before.is_graceful() && !why.is_graceful()) =>
            {
                *ending = Some(why);
                self.commands.push(Command::End { fence, why });
            }
            AttemptPhase::Started { .. } | AttemptPhase::Shipping | AttemptPhase::Reporting => {}
        }
    }

    fn forget(&mut self, fence: Fence) {
        if self
            .attempts
            .get(&fence)
            .is_some_and(|attempt| matches!(attempt.phase, AttemptPhase::Reporting))
        {
            self.attempts.remove(&fence);
            self.commands
                .push(Command::Spool(spool::encode(Entry::Forgotten(fence.0))));
        }
    }

    fn beat(&mut self, now: Boot) {
        let Some(stream) = &mut self.stream else {
            return;
        };
        stream.beat = now;
        let fences = self.attempts.keys().map(|fence| fence.0).collect();
        let heartbeat = Heartbeat {
            pulse: Some(Pulse {
                sent: now.0,
                ..self.pulse
            }),
            fences,
            offers: self.identity.offers.clone(),
        };
        self.send(from_worker::Message::Heartbeat(heartbeat));
    }

    /// Drops the message if there is no leader. What matters is sent again after the next Welcome.
    fn send(&mut self, message: from_worker::Message) {
        if self.is_connected() {
            self.commands.push(Command::Send(message));
        }
    }

    fn fences(&self, wanted: impl Fn(&Attempt) -> bool) -> Vec<Fence> {
        self.attempts
            .iter()
            .filter(|(_, attempt)| wanted(attempt))
            .map(|(fence, _)| *fence)
            .collect()
    }
}

/// Makes the report of an attempt that never had a process.
fn unrun(ending: Ending, detail: &str) -> Report {
    Report {
        ending: ending.into(),
        detail: detail.into(),
        unstarted: true,
        ..Default::default()
    }
}
