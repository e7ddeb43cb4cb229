//! Simulated clients. Each has one wish, and sends it again and again, with one key, until it is
//! answered.

use std::sync::Arc;

use laneway_core::Asker;
use laneway_core::requests::{self, Apply, PendingRequest, Submit};
use laneway_proto::{
    BatchSettings, ChangeRequest, DrainRequest, HoldRequest, LaneSpec, Lanes, LanesRequest,
    Maintenance, Remote, SubmitHeader, Submitted, Verb,
};

use super::world::{Event, HEAL_AT, MS, SECOND, World};
use super::{coordinator, script, worker};
use laneway_core::{Fleet, Plan, Refusal};

#[derive(Clone)]
pub enum Request {
    Submit(Submit),
    Apply(Apply),
    Change(ChangeRequest),
    Drain(DrainRequest),
    Hold(HoldRequest),
    Lanes(LanesRequest),
}

/// The answers that the checker looks into.
pub enum Answer {
    Submitted(Submitted),
    Lanes(Box<Lanes>),
    Other,
}

/// A client, and what it was told.
pub type Reply = (usize, Result<Answer, Refusal>);

pub struct Client {
    pub request: Request,
    pub answered: bool,
}

#[derive(Clone, Copy)]
pub enum Wish {
    Look,
    Cancel,
    Retry,
    Budget,
    Hold,
    Pause,
    Drain,
}

impl World {
    pub fn plan_wishes(&mut self) {
        // No run lasts until the day's caps would lift by themselves.
        let mut lifted = self.checker.budget.fleet.clone();
        lifted
            .accounts
            .iter_mut()
            .for_each(|account| account.day_usd = None);
        let fleet = Arc::new(Fleet::new(laneway_proto::FleetSpec {
            day_usd: None,
            ..lifted
        }));
        self.wish(
            HEAL_AT + 5 * SECOND,
            Request::Apply(Apply {
                fleet,
                dry_run: false,
                key: "lift".into(),
            }),
        );
        for batch in 0..self.rng.usize(1..=4) {
            let (name, lanes, at) = (
                format!("b{batch}"),
                self.rng.u32(1..=10),
                self.rng.u64(..HEAL_AT / 2),
            );
            let request = self.submission(&name, lanes);
            self.wish(at, request);
            for _ in 0..self.rng.u32(..6) {
                let lane = if self.rng.bool() {
                    format!("l{}", self.rng.u32(..lanes))
                } else {
                    String::new()
                };
                let key = self.clients.len().to_string();
                let whole = |verb: Verb| ChangeRequest {
                    batch: name.clone(),
                    verb: verb.into(),
                    key: format!("{key}{verb:?}"),
                    ..Default::default()
                };
                let change = |verb: Verb| {
                    Request::Change(ChangeRequest {
                        lane,
                        ..whole(verb)
                    })
                };
                let when = self.rng.u64(at..HEAL_AT);
                let wishes = [
                    Wish::Look,
                    Wish::Look,
                    Wish::Cancel,
                    Wish::Retry,
                    Wish::Retry,
                    Wish::Budget,
                    Wish::Hold,
                    Wish::Pause,
                    Wish::Drain,
                ];
                match wishes[self
                    .rng
                    .usize(..wishes.len() - usize::from(!self.weather.troubles_workers))]
                {
                    Wish::Look => self.wish(
                        when,
                        Request::Lanes(LanesRequest {
                            batch: name.clone(),
                            ..Default::default()
                        }),
                    ),
                    Wish::Cancel => self.wish(when, change(Verb::Cancel)),
                    Wish::Retry => self.wish(when, change(Verb::Retry)),
                    Wish::Budget => {
                        let settings = Some(BatchSettings {
                            budget: script::cap(&mut self.rng),
                            ..Default::default()
                        });
                        self.wish(
                            when,
                            Request::Change(ChangeRequest {
                                fields: vec!["budget.usd".into()],
                                settings,
                                ..whole(Verb::Set)
                            }),
                        );
                    }
                    Wish::Hold => {
                        let for_us = Some(self.rng.u64(1..5 * SECOND));
                        self.wish(
                            when,
                            Request::Hold(HoldRequest {
                                account: "api".into(),
                                for_us,
                                windows: false,
                                key,
                            }),
                        );
                    }
                    Wish::Pause => {
                        self.wish(when, Request::Change(whole(Verb::Pause)));
                        self.wish(when + 3 * SECOND, Request::Change(whole(Verb::Resume)));
                    }
                    // The first worker always stays in use.
                    Wish::Drain => {
                        let worker = worker::name(self.rng.usize(1..3));
                        let timeout_us = self.rng.bool().then_some(SECOND);
                        self.wish(
                            when,
                            Request::Drain(DrainRequest {
                                worker,
                                undo: false,
                                timeout_us,
                            }),
                        );
                    }
                }
            }
        }
    }

    fn submission(&mut self, name: &str, lanes: u32) -> Request {
        let (rng, mut encoded) = (&mut self.rng, Vec::new());
        let has_sandboxes = self.scenario.has_sandboxes();
        // Such a batch takes several transactions, so a crash can leave a part of it.
        let bulk = if rng.u32(..40) == 0 {
            "x".repeat(1_200_000)
        } else {
            String::new()
        };
        for lane in 0..lanes {
            let spec = LaneSpec {
                dir: if lane == 0 {
                    bulk.clone()
                } else {
                    String::new()
                },
                ..script::lane(rng, lane)
            };
            let spec = if has_sandboxes {
                script::placed(rng, spec)
            } else {
                spec
            };
            Plan::append(&mut encoded, &spec).unwrap();
        }
        let settings = BatchSettings {
            name: name.into(),
            parallel: rng.u32(..5),
            after_failure: rng.i32(0..3),
            budget: script::cap(rng),
            maintenance: (rng.u32(..3) == 0).then(|| Maintenance {
                share: rng.u32(..1_000_000),
                when_idle: rng.bool(),
            }),
            remote: has_sandboxes.then(|| {
                let [fallback_local, local_on_budget] = [(); 2].map(|()| rng.u32(..4) == 0);
                Remote {
                    max: rng.u32(..4),
                    fallback_local,
                    local_on_budget,
                    ..Remote::default()
                }
                .into()
            }),
            sandbox_budget_us: (has_sandboxes && rng.bool()).then(|| rng.u64(..60 * SECOND)),
            ..BatchSettings::default()
        };
        let plan = Arc::new(Plan::from_client(encoded).unwrap());
        self.checker.planned(name, plan.clone(), &settings);
        let header = SubmitHeader {
            settings: Some(settings),
            key: name.into(),
            lanes,
            ..Default::default()
        };
        Request::Submit(Submit {
            header,
            plan,
            uid: name.into(),
        })
    }

    fn wish(&mut self, at: u64, request: Request) {
        self.after(at, Event::Client(self.clients.len()));
        self.clients.push(Client {
            request,
            answered: false,
        });
    }

    /// The client's request, whose answer will come out of [`World::replies`].
    pub fn pending(&self, client: usize) -> PendingRequest {
        match self.clients[client].request.clone() {
            Request::Submit(request) => self.wrap(client, request, Answer::Submitted),
            Request::Lanes(request) => {
                self.wrap(client, request, |page| Answer::Lanes(page.lanes.into()))
            }
            Request::Apply(request) => self.wrap(client, request, |_| Answer::Other),
            Request::Change(request) => self.wrap(client, request, |_| Answer::Other),
            Request::Drain(request) => self.wrap(client, request, |_| Answer::Other),
            Request::Hold(request) => self.wrap(client, request, |_| Answer::Other),
        }
    }

    fn wrap<R: requests::Request>(
        &self,
        client: usize,
        request: R,
        keep: fn(R::Answer) -> Answer,
    ) -> PendingRequest {
        let replies = self.replies.0.clone();
        PendingRequest::new(Asker::default(), request, move |answer| {
            replies.send((client, answer.map(keep))).unwrap()
        })
    }

    pub fn send_wish(&mut self, client: usize) {
        if self.clients[client].answered {
            return;
        }
        self.checker.asked(&self.clients[client].request);
        for node in 0..self.coordinators.len() {
            if self.coordinators[node].claims_to_lead() {
                let slowest = if self.chance(self.weather.slow_message) {
                    4 * SECOND
                } else {
                    3 * MS
                };
                let delay = self.rng.u64(..slowest);
                self.post(node, delay, coordinator::Event::Wish(client));
            }
        }
        self.after(300 * MS, Event::Client(client));
    }

    pub fn answered(&mut self, client: usize, answer: Result<Answer, Refusal>) {
        // The reply may be lost on its way, though the change was made.
        if !matches!(answer, Err(Refusal::StoreFull)) && !self.chance(self.weather.repeated_message)
        {
            self.clients[client].answered = true;
        }
    }
}
