//! Simulated clients. Each has one wish, and sends it again and again, with one key, until it is answered.

use std::sync::Arc;

use laneway_proto::amount::Of;
use laneway_proto::{Amount, BatchSettings, ChangeRequest, DrainRequest, LaneSpec, LanesRequest, SubmitHeader, Verb};

use super::world::{Event, HEAL_AT, MS, SECOND, World};
use super::{coordinator, worker};
use crate::core::{Answer, Plan, Refusal, Request};

pub struct Client {
    pub request: Request,
    pub answered: bool,
}

#[derive(Clone, Copy)]
pub enum Wish {
    Look,
    Cancel,
    Retry,
    Drain,
}

impl World {
    pub fn plan_wishes(&mut self) {
        for batch in 0..self.rng.usize(1..=4) {
            let (name, lanes, at) = (format!("b{batch}"), self.rng.u32(1..=10), self.rng.u64(..HEAL_AT / 2));
            let request = self.submission(&name, lanes);
            self.wish(at, request);
            for _ in 0..self.rng.u32(..4) {
                let lane = if self.rng.bool() { format!("l{}", self.rng.u32(..lanes)) } else { String::new() };
                let change = |verb: Verb, key: usize| {
                    Request::Change(ChangeRequest {
                        batch: name.clone(),
                        lane,
                        verb: verb.into(),
                        key: key.to_string(),
                    })
                };
                let when = self.rng.u64(at..HEAL_AT);
                let wishes = [Wish::Look, Wish::Cancel, Wish::Retry, Wish::Retry, Wish::Drain];
                match wishes[self.rng.usize(..wishes.len() - usize::from(!self.weather.troubles_workers))] {
                    Wish::Look => {
                        self.wish(when, Request::Lanes(LanesRequest { batch: name.clone(), ..Default::default() }))
                    }
                    Wish::Cancel => self.wish(when, change(Verb::Cancel, self.clients.len())),
                    Wish::Retry => self.wish(when, change(Verb::Retry, self.clients.len())),
                    // The first worker always stays in use.
                    Wish::Drain => {
                        let worker = worker::name(self.rng.usize(1..3));
                        let timeout_us = self.rng.bool().then_some(SECOND);
                        self.wish(when, Request::Drain(DrainRequest { worker, undo: false, timeout_us }));
                    }
                }
            }
        }
    }

    fn submission(&mut self, name: &str, lanes: u32) -> Request {
        let (rng, mut encoded) = (&mut self.rng, Vec::new());
        // Such a batch takes several transactions, so a crash can leave a part of it.
        let bulk = if rng.u32(..40) == 0 { "x".repeat(1_200_000) } else { String::new() };
        for lane in 0..lanes {
            let longest = rng.choice([200 * MS, 3 * SECOND, 12 * SECOND]).unwrap();
            let spec = LaneSpec {
                id: format!("l{lane}"),
                argv: vec![
                    "work".into(),
                    rng.u64(1..longest).to_string(),
                    rng.choice([0, 0, 0, 0, 1, 2]).unwrap().to_string(),
                ],
                needs: (0..lane).filter(|_| rng.u32(..5) == 0).collect(),
                priority: Some(rng.u32(..=4)),
                memory: (rng.u32(..4) == 0).then(|| Amount { of: Some(Of::Exactly(rng.u64(..1200))) }),
                dir: if lane == 0 { bulk.clone() } else { String::new() },
                retries: rng.u32(..2),
                on_lost: rng.choice([0, 0, 0, 0, 1, 2]).unwrap(),
                ..LaneSpec::default()
            };
            Plan::append(&mut encoded, &spec).unwrap();
        }
        let settings = BatchSettings {
            name: name.into(),
            parallel: rng.u32(..5),
            after_failure: rng.i32(0..3),
            dir: String::new(),
        };
        let plan = Arc::new(Plan::from_client(encoded).unwrap());
        self.judge.planned(name, plan.clone(), settings.after_failure());
        let header = SubmitHeader { settings: Some(settings), key: name.into(), lanes, ..Default::default() };
        Request::Submit { header, plan, uid: name.into() }
    }

    fn wish(&mut self, at: u64, request: Request) {
        self.after(at, Event::Client(self.clients.len()));
        self.clients.push(Client { request, answered: false });
    }

    pub fn send_wish(&mut self, client: usize) {
        if self.clients[client].answered {
            return;
        }
        self.judge.asked(&self.clients[client].request);
        for node in 0..self.coordinators.len() {
            if self.coordinators[node].claims_to_lead() {
                let slowest = if self.chance(self.weather.slow_message) { 4 * SECOND } else { 3 * MS };
                let delay = self.rng.u64(..slowest);
                self.post(node, delay, coordinator::Event::Wish(client));
            }
        }
        self.after(300 * MS, Event::Client(client));
    }

    pub fn answered(&mut self, client: usize, answer: Result<Answer, Refusal>) {
        // The reply may be lost on its way, though the change was made.
        if !matches!(answer, Err(Refusal::StoreFull)) && !self.chance(self.weather.repeated_message) {
            self.clients[client].answered = true;
        }
    }
}
