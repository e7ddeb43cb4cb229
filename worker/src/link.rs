//! The worker's stream to the leader.

use std::pin::Pin;
use std::time::Duration;

use laneway_model::time::Boot;
use laneway_proto::{FromWorker, ToWorker, from_worker, to_worker};
use laneway_runtime::client::{Connection, Coordinators, NoLeader, is_token_refusal};
use laneway_runtime::clock;
use laneway_runtime::retry::Backoff;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::bulk::Bulk;

/// The most messages on their way to the leader. When the queue is full the stream is given up, and
/// the next Hello makes good what was lost.
const STREAM_QUEUE: usize = 1 << 16;
const LOOK_AROUND: Duration = Duration::from_secs(5);

pub enum Event {
    Connected,
    Message(to_worker::Message),
    Disconnected,
    /// The leader refused the token of a worker that has never been let in, or of a sandbox that
    /// has ended.
    Refused(String),
}

struct Open {
    outgoing: mpsc::Sender<FromWorker>,
    incoming: Streaming<ToWorker>,
    bulk: Connection,
}

type Dialling = Pin<Box<dyn Future<Output = (Backoff, Result<Open, NoLeader>)>>>;

enum State {
    Dialling(Dialling),
    Open(Box<Open>),
}

pub struct Link {
    coordinators: Coordinators,
    state: State,
    /// The backoff is kept until a stream is welcomed, so that a leader that keeps turning the
    /// worker away is not hammered.
    backoff: Option<Backoff>,
    bulk: watch::Sender<Option<Connection>>,
    longest_pause: Duration,
    was_let_in: bool,
    last_error: String,
    looked: Boot,
}

impl Link {
    pub fn new(coordinators: Coordinators, longest_pause: Duration, ttl: Duration) -> Self {
        let state = State::Dialling(dial(coordinators.clone(), None, longest_pause, ttl));
        let bulk = watch::Sender::new(None);
        Self {
            coordinators,
            state,
            backoff: None,
            bulk,
            longest_pause,
            was_let_in: false,
            last_error: String::new(),
            looked: clock::boot(),
        }
    }

    pub fn bulk(&self) -> Bulk {
        Bulk {
            leader: self.bulk.subscribe(),
            outage: Default::default(),
        }
    }

    /// Waits for the next event, and dials as needed. Safe to cancel.
    pub async fn next(&mut self, ttl: Duration) -> Event {
        loop {
            match &mut self.state {
                State::Dialling(dialling) => match dialling.await {
                    (backoff, Ok(open)) => {
                        self.backoff = Some(backoff);
                        self.state = State::Open(Box::new(open));
                        return Event::Connected;
                    }
                    (_, Err(NoLeader::TokenRefused(cause))) if !self.was_let_in => {
                        return Event::Refused(cause);
                    }
                    (backoff, Err(error)) => {
                        // A standby holds the call until it leads, which is pause enough.
                        let held = matches!(error, NoLeader::Standby(_));
                        self.backoff = Some(if held {
                            Backoff::up_to(self.longest_pause.min(ttl / 10))
                        } else {
                            backoff
                        });
                        if !self.was_let_in {
                            self.coordinators.reconsider();
                        }
                        self.redial(&error.to_string(), ttl);
                    }
                },
                State::Open(open) => match open.incoming.message().await {
                    Ok(Some(ToWorker { message: None })) => {}
                    Ok(Some(ToWorker {
                        message: Some(message),
                    })) => {
                        if let to_worker::Message::Welcome(_) = message {
                            tracing::info!("connected to {}", open.bulk.address);
                            self.bulk.send_replace(Some(open.bulk.clone()));
                            self.backoff = None;
                            self.was_let_in = true;
                            self.last_error.clear();
                        }
                        return Event::Message(message);
                    }
                    Err(status) if is_token_refusal(&status) => {
                        return Event::Refused(status.message().into());
                    }
                    ended => {
                        let cause = ended
                            .err()
                            .map_or("the leader ended the stream".into(), |status| {
                                status.message().to_owned()
                            });
                        self.redial(&cause, ttl);
                        return Event::Disconnected;
                    }
                },
            }
        }
    }

    /// Returns false if the stream cannot take the message.
    pub fn send(&self, message: from_worker::Message) -> bool {
        match &self.state {
            State::Open(open) => open
                .outgoing
                .try_send(FromWorker {
                    message: Some(message),
                })
                .is_ok(),
            State::Dialling(_) => false,
        }
    }

    /// Closes the stream, if there is any, and dials again.
    pub fn redial(&mut self, cause: &str, ttl: Duration) {
        if self.last_error != cause {
            tracing::warn!("{cause}; dialling again");
            self.last_error = cause.into();
        }
        self.bulk.send_if_modified(|bulk| bulk.take().is_some());
        self.state = State::Dialling(dial(
            self.coordinators.clone(),
            self.backoff.take(),
            self.longest_pause,
            ttl,
        ));
    }

    /// Learns of coordinators that have joined, in the background, if that is due.
    pub fn look_around(&mut self, now: Boot) {
        if let Some(leader) = self.bulk.borrow().clone()
            && now - self.looked >= LOOK_AROUND
        {
            self.looked = now;
            let coordinators = self.coordinators.clone();
            tokio::spawn(async move { coordinators.refresh(&leader).await });
        }
    }
}

/// Starts one try to reach the leader. A worker dials at least five times in each lease time, and
/// never gives up.
fn dial(
    coordinators: Coordinators,
    backoff: Option<Backoff>,
    longest_pause: Duration,
    ttl: Duration,
) -> Dialling {
    Box::pin(async move {
        let pause = backoff.is_some();
        let mut backoff = backoff.unwrap_or_else(|| Backoff::up_to(longest_pause.min(ttl / 10)));
        if pause {
            backoff.wait().await;
        }
        let patience = (ttl / 10).clamp(Duration::from_secs(1), Duration::from_secs(5));
        (backoff, open(&coordinators, patience).await)
    })
}

async fn open(coordinators: &Coordinators, patience: Duration) -> Result<Open, NoLeader> {
    let leader = coordinators.find_leader(patience).await?;
    let start = async {
        let (outgoing, queue) = mpsc::channel(STREAM_QUEUE);
        let incoming = leader
            .fleet()
            .work(ReceiverStream::new(queue))
            .await?
            .into_inner();
        Ok(Open {
            outgoing,
            incoming,
            bulk: coordinators.connect(&leader.address).await?,
        })
    };
    let started = tokio::time::timeout(patience, start).await;
    started
        .unwrap_or_else(|_| Err(Status::unavailable("it does not answer")))
        .map_err(|status| {
            let cause = format!("{}: {}", leader.address, status.message());
            if is_token_refusal(&status) {
                NoLeader::TokenRefused(cause)
            } else {
                NoLeader::Unreachable(cause)
            }
        })
}
