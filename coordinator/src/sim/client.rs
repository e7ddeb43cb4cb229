//! Simulated clients. Each has one wish, and sends it again and again, with one key, until it is
//! answered.

use std::sync::Arc;

use laneway_core::Asker;
use laneway_core::requests::{self, Apply, PendingRequest, Submit};
use laneway_proto::{
    BatchSettings, ChangeRequest, DrainRequest, HoldRequest, Lanes, LanesRequest, PauseRequest,
    Submitted, Verb,
};

use super::files::{BatchFile, Draft};
use super::world::{Event, HEAL_AT, LEASE_TTL, MS, SECOND, Scenario, World};
use super::{coordinator, owners, script, worker};
use laneway_core::{Fleet, Refusal};

#[derive(Clone)]
pub enum Request {
    Submit(Arc<BatchFile>, Submit),
    Apply(Apply),
    Change(ChangeRequest),
    Drain(DrainRequest),
    Hold(HoldRequest),
    Lanes(LanesRequest),
    Pause(PauseRequest),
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
    asker: Asker,
    pub request: Request,
    /// True if the request is for a batch that the asker's token may not see.
    is_trespassing: bool,
    has_sent: bool,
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
    PauseOwner,
    Trespass,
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
        lifted
            .owners
            .values_mut()
            .for_each(|owner| owner.day_usd = None);
        let fleet = Arc::new(Fleet::new(laneway_proto::FleetSpec {
            day_usd: None,
            ..lifted
        }));
        self.wish(
            HEAL_AT + 5 * SECOND,
            Asker::default(),
            Request::Apply(Apply {
                fleet,
                dry_run: false,
                key: "lift".into(),
            }),
        );
        let seed = self.scenario.seed;
        let most = if Scenario::has_a_repository(seed) || Scenario::has_issues(seed) {
            1
        } else {
            4
        };

        for batch in 0..self.rng.usize(1..=most) {
            let name = format!("b{batch}");
            let owner = self.rng.choice(owners::ALL).unwrap();
            let asker = owners::asker(owner);
            let at = self.rng.u64(..HEAL_AT / 2);
            let draft = Draft::new(&mut self.rng, &name, owner, self.scenario.has_sandboxes());
            let lanes = draft.first_lanes;
            self.plan_submits(&draft, at);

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
                    Wish::PauseOwner,
                    Wish::Trespass,
                    Wish::Drain,
                ];
                match wishes[self
                    .rng
                    .usize(..wishes.len() - usize::from(!self.weather.troubles_workers))]
                {
                    Wish::Look => self.wish(
                        when,
                        asker.clone(),
                        Request::Lanes(LanesRequest {
                            batch: name.clone(),
                            ..Default::default()
                        }),
                    ),
                    Wish::Cancel => self.wish(when, asker.clone(), change(Verb::Cancel)),
                    Wish::Retry => self.wish(when, asker.clone(), change(Verb::Retry)),
                    Wish::Budget => {
                        let settings = Some(BatchSettings {
                            budget: script::cap(&mut self.rng),
                            ..Default::default()
                        });
                        self.wish(
                            when,
                            asker.clone(),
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
                            Asker::default(),
                            Request::Hold(HoldRequest {
                                account: "api".into(),
                                for_us,
                                windows: false,
                                key,
                            }),
                        );
                    }
                    Wish::Pause => {
                        self.wish(when, asker.clone(), Request::Change(whole(Verb::Pause)));
                        self.wish(
                            when + 3 * SECOND,
                            asker.clone(),
                            Request::Change(whole(Verb::Resume)),
                        );
                    }
                    Wish::PauseOwner => {
                        for (delay, resume) in [(0, false), (3 * SECOND, true)] {
                            let request = PauseRequest {
                                owner: owner.into(),
                                resume,
                                key: format!("{key}{resume}"),
                            };
                            self.wish(when + delay, asker.clone(), Request::Pause(request));
                        }
                    }
                    Wish::Trespass if asker.is_owner => {}
                    Wish::Trespass => {
                        let stranger = owners::asker(owners::WITH_A_TOKEN);
                        self.wish(when, stranger, change(Verb::Cancel));
                        self.clients.last_mut().unwrap().is_trespassing = true;
                    }
                    // The first worker always stays in use.
                    Wish::Drain => {
                        let worker = worker::name(self.rng.usize(1..3));
                        let timeout_us = self.rng.bool().then_some(SECOND);
                        self.wish(
                            when,
                            Asker::default(),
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

    /// The file is submitted at this time, and perhaps again after edits.
    fn plan_submits(&mut self, draft: &Draft, at: u64) {
        let first = draft.first_version();
        let name = first.settings.name.clone();
        self.submit(at, first);

        for version in 0..self.rng.choice([0, 0, 1, 2, 3]).unwrap() {
            let file = draft.edited_version(&mut self.rng, format!("{name}v{version}"));
            let when = self.rng.u64(at..HEAL_AT + 5 * SECOND);
            self.submit(when, file);
        }
    }

    pub fn submit(&mut self, at: u64, file: BatchFile) {
        let asker = owners::asker(&file.settings.owner);
        let submit = file.to_submit();
        self.wish(at, asker, Request::Submit(Arc::new(file), submit));
    }

    pub fn wish(&mut self, delay: u64, asker: Asker, request: Request) {
        self.after(delay, Event::Client(self.clients.len()));
        self.clients.push(Client {
            asker,
            request,
            is_trespassing: false,
            has_sent: false,
            answered: false,
        });
    }

    /// The client's request, whose answer will come out of [`World::replies`].
    pub fn pending(&self, client: usize) -> PendingRequest {
        match self.clients[client].request.clone() {
            Request::Submit(_, request) => self.wrap(client, request, Answer::Submitted),
            Request::Lanes(request) => {
                self.wrap(client, request, |page| Answer::Lanes(page.lanes.into()))
            }
            Request::Apply(request) => self.wrap(client, request, |_| Answer::Other),
            Request::Change(request) => self.wrap(client, request, |_| Answer::Other),
            Request::Drain(request) => self.wrap(client, request, |_| Answer::Other),
            Request::Pause(request) => self.wrap(client, request, |_| Answer::Other),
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
        PendingRequest::new(self.clients[client].asker.clone(), request, move |answer| {
            replies.send((client, answer.map(keep))).unwrap()
        })
    }

    pub fn send_wish(&mut self, client: usize) {
        if self.clients[client].answered {
            return;
        }
        if !std::mem::replace(&mut self.clients[client].has_sent, true) {
            return self.begin_wish(client);
        }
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

    fn begin_wish(&mut self, client: usize) {
        let request = self.clients[client].request.clone();
        // The checker is not told of a trespass, so it excuses nothing that follows from it.
        if !self.clients[client].is_trespassing {
            self.checker.asked(&request);
        }

        let mut delay = 0;
        if let Request::Submit(file, _) = &request
            && file.is_local
            && self.weather.troubles_workers
        {
            self.kill_run(file);
            delay = self.rng.u64(..2 * LEASE_TTL);
        }
        self.after(delay, Event::Client(client));
    }

    pub fn answered(&mut self, client: usize, answer: Result<Answer, Refusal>) {
        if self.clients[client].is_trespassing {
            assert!(
                matches!(answer, Err(Refusal::NotFound(_))),
                "an owner's token has reached another owner's batch"
            );
            self.checker.saw("another owner's batch was hidden");
        }
        if let (Request::Submit(file, _), Err(refusal)) = (&self.clients[client].request, &answer) {
            assert!(
                file.settings.repo.is_none() || matches!(refusal, Refusal::StoreFull),
                "{refusal:?}"
            );
        }
        // The reply may be lost on its way, though the change was made.
        if !matches!(answer, Err(Refusal::StoreFull)) && !self.chance(self.weather.repeated_message)
        {
            self.end_wish(client);
        }
    }

    pub fn end_wish(&mut self, client: usize) {
        self.clients[client].answered = true;
        if let Request::Submit(file, _) = self.clients[client].request.clone() {
            self.restart_run(&file);
        }
    }
}
