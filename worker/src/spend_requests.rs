//! What attempts ask of the lease logic, which the worker's main loop owns.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use laneway_model::ids::Fence;
use laneway_model::lease::{Purpose, Ticket};
use laneway_model::money::Usd;
use tokio::sync::{mpsc, oneshot};

pub const OVER: &str = "its attempt is over";

pub enum SpendRequest {
    Spend(Ticket, PendingSpend),
    Withdraw(Fence, Ticket),
    Settle { fence: Fence, worst: Usd, cost: Usd },
    Warm(Fence),
}

pub struct PendingSpend {
    pub fence: Fence,
    pub amount: Usd,
    pub purpose: Purpose,
    pub tell: oneshot::Sender<Result<Option<SetAside>, String>>,
}

/// Sends requests to the main loop. The queue is bounded by the limit on open files, since each
/// request comes from a connection.
#[derive(Clone)]
pub struct SpendRequests {
    queue: mpsc::UnboundedSender<SpendRequest>,
    tickets: Arc<AtomicU64>,
}

/// The money that is set aside for the worst case of one call. Dropping this books `cost` in its
/// place.
pub struct SetAside {
    spend_requests: SpendRequests,
    fence: Fence,
    worst: Usd,
    pub cost: Usd,
}

impl Drop for SetAside {
    fn drop(&mut self) {
        _ = self.spend_requests.queue.send(SpendRequest::Settle {
            fence: self.fence,
            worst: self.worst,
            cost: self.cost,
        });
    }
}

/// Withdraws its request if it is dropped before the answer has come.
struct Unanswered<'a> {
    spend_requests: &'a SpendRequests,
    fence: Fence,
    ticket: Option<Ticket>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            _ = self
                .spend_requests
                .queue
                .send(SpendRequest::Withdraw(self.fence, ticket));
        }
    }
}

impl SpendRequests {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<SpendRequest>) {
        let (queue, receiver) = mpsc::unbounded_channel();
        (
            Self {
                queue,
                tickets: Arc::new(AtomicU64::new(1)),
            },
            receiver,
        )
    }

    /// Asks for leave to spend. Only a call to a model has anything set aside. Cancelling this
    /// withdraws the request.
    pub async fn spend(
        &self,
        fence: Fence,
        amount: Usd,
        purpose: Purpose,
    ) -> Result<Option<SetAside>, String> {
        let ticket = Ticket(self.tickets.fetch_add(1, Ordering::Relaxed));
        let (tell, told) = oneshot::channel();
        _ = self.queue.send(SpendRequest::Spend(
            ticket,
            PendingSpend {
                fence,
                amount,
                purpose,
                tell,
            },
        ));
        let mut unanswered = Unanswered {
            spend_requests: self,
            fence,
            ticket: Some(ticket),
        };
        let answer = told.await;
        unanswered.ticket = None;
        answer.unwrap_or_else(|_| Err(OVER.into()))
    }

    pub fn set_aside(&self, fence: Fence, worst: Usd) -> SetAside {
        SetAside {
            spend_requests: self.clone(),
            fence,
            worst,
            cost: Usd::ZERO,
        }
    }

    pub fn warm(&self, fence: Fence) {
        _ = self.queue.send(SpendRequest::Warm(fence));
    }
}
