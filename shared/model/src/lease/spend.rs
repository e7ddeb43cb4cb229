//! Spending within a lease: a lane gets only what is reserved, and its worker asks the leader for
//! more.

use laneway_proto::spool_entry::Entry;
use laneway_proto::{Allowance, Tally, from_worker};

use super::reservation::{Limit, Purpose, QueuedSpend, Ticket};
use super::{AttemptPhase, Command, Holder, spool};
use crate::ids::Fence;
use crate::money::Usd;
use crate::time::Boot;

impl Holder {
    /// Asks to spend `amount`. A [`Command::Answer`] follows, now or later, unless the attempt ends
    /// first.
    pub fn spend(
        &mut self,
        now: Boot,
        fence: Fence,
        ticket: Ticket,
        amount: Usd,
        purpose: Purpose,
    ) {
        match self
            .attempts
            .get_mut(&fence)
            .filter(|attempt| matches!(attempt.phase, AttemptPhase::Started { .. }))
        {
            Some(attempt) => attempt.reservation.requests.push_back(QueuedSpend {
                ticket,
                amount,
                purpose,
                since: now,
            }),
            None => {
                return self
                    .commands
                    .push(Command::Answer(ticket, Err("its attempt is over".into())));
            }
        }
        self.serve_requests(fence, purpose != Purpose::Call);
    }

    /// Books the true `cost` of a call in place of the `worst` case that was set aside for it.
    pub fn settle(&mut self, fence: Fence, worst: Usd, cost: Usd) {
        let running =
            |attempt: &&mut super::Attempt| matches!(attempt.phase, AttemptPhase::Started { .. });
        let Some(attempt) = self.attempts.get_mut(&fence).filter(running) else {
            return;
        };
        attempt.reservation.in_flight = attempt.reservation.in_flight - worst;
        attempt.spooled.spent = attempt.spooled.spent + cost;
        self.commands
            .push(spool_spent(fence, attempt.spooled.spent));
        self.serve(fence);
    }

    /// Drops a request whose answer nobody waits for any more.
    pub fn withdraw(&mut self, fence: Fence, ticket: Ticket) {
        if let Some(attempt) = self.attempts.get_mut(&fence) {
            attempt
                .reservation
                .requests
                .retain(|ask| ask.ticket != ticket);
            self.serve(fence);
        }
    }

    /// Notes that the attempt has had its first response, so that lanes with the same prefix may
    /// start.
    pub fn warm(&mut self, fence: Fence) {
        if self
            .attempts
            .get_mut(&fence)
            .is_some_and(|attempt| !std::mem::replace(&mut attempt.reservation.warm, true))
        {
            self.serve(fence);
        }
    }

    pub(super) fn allow(&mut self, allowance: Allowance) {
        let fence = Fence(allowance.fence);
        let Some(attempt) = self.attempts.get_mut(&fence) else {
            return;
        };
        let limit = Limit::from_wire(allowance.reserved);
        let grew = limit > attempt.reservation.limit;
        attempt.reservation.limit = attempt.reservation.limit.max(limit);
        let refused = attempt
            .reservation
            .refuse(|ask| !allowance.refusal.is_empty() && ask.ticket.0 == allowance.ask);
        self.commands
            .extend(refused.map(|ticket| Command::Answer(ticket, Err(allowance.refusal))));
        if grew || refused.is_some() {
            self.serve(fence);
        }
    }

    /// Tells a new leader what its predecessor may not have stored.
    pub(super) fn tally_again(&mut self) {
        let has_news = |attempt: &super::Attempt| {
            attempt.spooled.spent > Usd::ZERO
                || attempt.reservation.warm
                || !attempt.reservation.requests.is_empty()
        };
        self.fences(has_news)
            .into_iter()
            .for_each(|fence| self.serve(fence));
    }

    /// Refuses the requests that no leader has answered within a lease time. That applies only to
    /// attempts that are never frozen, since any other is frozen while it waits.
    pub(super) fn refuse_unanswered(&mut self, now: Boot) {
        let ttl = self.ttl;
        let alone_since = self.connected_at;
        for fence in self.fences(|attempt| {
            attempt.until == Boot::NEVER && !attempt.reservation.requests.is_empty()
        }) {
            let reservation = &mut self
                .attempts
                .get_mut(&fence)
                .expect("it was just found")
                .reservation;
            if let Some(ticket) = reservation.refuse(|ask| now - ask.since.max(alone_since) > ttl) {
                let cause = "no coordinator can be reached, so the budget cannot be checked";
                self.commands
                    .push(Command::Answer(ticket, Err(cause.into())));
                self.serve(fence);
            }
        }
    }

    fn serve(&mut self, fence: Fence) {
        self.serve_requests(fence, true);
    }

    /// Answers the requests that the reservation covers. The leader gets a tally if `is_news`, or
    /// if a request needs more.
    fn serve_requests(&mut self, fence: Fence, is_news: bool) {
        let running =
            |attempt: &&mut super::Attempt| matches!(attempt.phase, AttemptPhase::Started { .. });
        let Some(attempt) = self.attempts.get_mut(&fence).filter(running) else {
            return;
        };
        let spent = &mut attempt.spooled.spent;
        while let Some(ask) = attempt.reservation.take_covered(*spent) {
            if ask.purpose == Purpose::Call {
                attempt.reservation.in_flight = attempt.reservation.in_flight + ask.amount;
            } else {
                *spent = *spent + ask.amount;
                self.commands.push(spool_spent(fence, *spent));
            }
            self.commands.push(Command::Answer(ask.ticket, Ok(())));
        }

        let tally = attempt.reservation.tally(fence, *spent);
        if is_news || tally.wants > 0 {
            self.send(from_worker::Message::Tally(tally));
        }
    }
}

fn spool_spent(fence: Fence, spent: Usd) -> Command {
    Command::Spool(spool::encode(Entry::Spent(Tally {
        fence: fence.0,
        spent: spent.0,
        ..Tally::default()
    })))
}
