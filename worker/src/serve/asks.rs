//! What lanes ask of the worker's loop: leave to spend, and to have what they spent booked.

use laneway_model::lease::{Purpose, Ticket};
use laneway_runtime::clock;

use super::Worker;
use crate::errands::{Errand, Request};

impl Worker {
    pub(super) fn run_errand(&mut self, errand: Errand) {
        match errand {
            Errand::Spend(ticket, request) => {
                self.holder.spend(clock::boot(), request.fence, ticket, request.amount, request.purpose);
                self.askers.insert(ticket, request);
            }
            Errand::Withdraw(fence, ticket) => {
                self.askers.remove(&ticket);
                self.holder.withdraw(fence, ticket);
            }
            Errand::Settle { fence, worst, cost } => self.holder.settle(fence, worst, cost),
            Errand::Warm(fence) => self.holder.warm(fence),
        }
        self.carry_out();
    }

    /// After a power cut the spool is all that tells what was spent, so a yes waits for the disk.
    /// A call need not: if its worker dies, its attempt is charged the whole reservation.
    pub(super) fn answer(&mut self, ticket: Ticket, answer: Result<(), String>) {
        let Some(Request { fence, amount, purpose, tell }) = self.askers.remove(&ticket) else { return };
        if answer.is_err() || purpose == Purpose::Call {
            return drop(tell.send(answer.map(|()| Some(self.context.errands.set_aside(fence, amount)))));
        }
        let synced = self.spool.synced();
        tokio::spawn(async {
            tell.send(synced.await.then_some(None).ok_or("its worker cannot write to its disk".into())).is_ok()
        });
    }
}
