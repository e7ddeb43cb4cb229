//! What one attempt may spend, and its requests that wait for the leader.

use std::collections::VecDeque;

use laneway_proto::Tally;

use crate::ids::Fence;
use crate::money::Usd;
use crate::time::Boot;

/// Names one request to spend. A ticket is never 0, and a worker's process never uses it twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Work,
    /// The attempt is cleaning up, so a refusal has no bearing on how it ends.
    CleanUp,
    /// The amount is the worst case of a call to a model. It is set aside, and not spent, until the
    /// call is settled.
    Call,
}

pub struct QueuedSpend {
    pub ticket: Ticket,
    pub amount: Usd,
    pub purpose: Purpose,
    pub since: Boot,
}

/// How much an attempt may spend without asking the leader.
/// The variants are in rising order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    /// A running total, like what is spent.
    Reserved(Usd),
    /// A subscription pays, so the attempt's cost is only counted.
    Unlimited,
}

impl Limit {
    /// Reads the `reserved` of a grant or an allowance, whose largest value stands for no limit.
    pub fn from_wire(reserved: u64) -> Self {
        if reserved == u64::MAX {
            Self::Unlimited
        } else {
            Self::Reserved(Usd(reserved))
        }
    }

    fn covers(self, total: Usd) -> bool {
        match self {
            Self::Reserved(reserved) => total <= reserved,
            Self::Unlimited => true,
        }
    }
}

impl Default for Limit {
    fn default() -> Self {
        Self::Reserved(Usd::ZERO)
    }
}

#[derive(Default)]
pub struct Reservation {
    pub limit: Limit,
    /// The sum of the worst cases of the attempt's calls in flight.
    pub in_flight: Usd,
    /// Requests are served in order. Each comes from a waiting process of the lane, which bounds
    /// their number.
    pub requests: VecDeque<QueuedSpend>,
    /// The last amount that was refused.
    pub refused: Usd,
    pub warm: bool,
}

impl Reservation {
    /// Takes the first request, if the reservation covers it.
    pub fn take_covered(&mut self, spent: Usd) -> Option<QueuedSpend> {
        self.requests
            .pop_front_if(|ask| self.limit.covers(spent + self.in_flight + ask.amount))
    }

    /// Refuses the first request, if `is_meant` holds for it.
    pub fn refuse(&mut self, is_meant: impl FnOnce(&QueuedSpend) -> bool) -> Option<Ticket> {
        let ask = self.requests.pop_front_if(|ask| is_meant(ask))?;
        if ask.purpose == Purpose::Work {
            self.refused = ask.amount;
        }
        Some(ask.ticket)
    }

    pub fn tally(&self, fence: Fence, spent: Usd) -> Tally {
        let (wants, ask) = self.requests.front().map_or((0, 0), |ask| {
            ((spent + self.in_flight + ask.amount).0, ask.ticket.0)
        });
        Tally {
            fence: fence.0,
            spent: spent.0,
            wants,
            ask,
            warm: self.warm,
        }
    }
}
