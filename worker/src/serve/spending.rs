//! Handles what lanes ask of the worker's loop: leave to spend, and to have what they spent booked.

use laneway_model::lease::{Purpose, Ticket};
use laneway_runtime::clock;

use super::Worker;
use crate::spend_requests::{PendingSpend, SpendRequest};

impl Worker {
    pub(super) fn handle_spend_request(&mut self, spend_request: SpendRequest) {
        match spend_request {
            SpendRequest::Spend(ticket, request) => {
                self.holder.spend(
                    clock::boot(),
                    request.fence,
                    ticket,
                    request.amount,
                    request.purpose,
                );
                self.pending_spends.insert(ticket, request);
            }
            SpendRequest::Withdraw(fence, ticket) => {
                self.pending_spends.remove(&ticket);
                self.holder.withdraw(fence, ticket);
            }
            SpendRequest::Settle { fence, worst, cost } => self.holder.settle(fence, worst, cost),
            SpendRequest::Warm(fence) => self.holder.warm(fence),
        }
        self.carry_out();
    }

    /// Tells a lane whether it may spend. After a power cut the spool is all that tells what was
    /// spent, so a yes waits for the disk. A call to a model need not wait: if its worker dies, its
    /// attempt is charged the whole reservation.
    pub(super) fn answer(&mut self, ticket: Ticket, answer: Result<(), String>) {
        let Some(PendingSpend {
            fence,
            amount,
            purpose,
            tell,
        }) = self.pending_spends.remove(&ticket)
        else {
            return;
        };
        if answer.is_err() || purpose == Purpose::Call {
            return drop(tell.send(
                answer.map(|()| Some(self.context.spend_requests.set_aside(fence, amount))),
            ));
        }
        let synced = self.spool.synced();
        tokio::spawn(async {
            tell.send(
                synced
                    .await
                    .then_some(None)
                    .ok_or("its worker cannot write to its disk".into()),
            )
            .is_ok()
        });
    }
}
