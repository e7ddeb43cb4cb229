//! Reviewers, escalation and `network`.

use laneway_model::states::WORK_PHASE;
use laneway_proto::{
    AccountSpec, AgentChoice, ChangeRequest, ChangeState, Ending, LaneSpec, Names, Offer, Report,
    Review, ReviewFinding, ReviewRecord, ReviewStanding, ReviewVerdict, Verb,
};

use super::fleet::{Fleet, api, cents, minutes};
use super::repository::{agent, in_a_repo, offers, pushed};

fn choice(model: &str) -> AgentChoice {
    AgentChoice {
        agent: "claude".into(),
        model: model.into(),
        ..AgentChoice::default()
    }
}

fn with(review: &[&str], escalate: &[&str]) -> LaneSpec {
    LaneSpec {
        review: review.iter().copied().map(choice).collect(),
        escalate: escalate.iter().copied().map(choice).collect(),
        ..agent("a")
    }
}

fn running(lane: LaneSpec) -> Fleet {
    let mut fleet = Fleet::with_git(4);
    fleet.submit_with(in_a_repo("b"), [lane]);
    fleet
}

impl Fleet {
    fn asks_for_review(&mut self, fingerprint: &str) {
        let mut report = pushed(0);
        let change = report.change.as_mut().unwrap();
        change.set_state(ChangeState::InReview);
        change.review = Some(Box::new(ReviewRecord {
            fingerprint: fingerprint.into(),
            ..ReviewRecord::default()
        }));
        self.report("a", report);
    }

    fn reviews(&mut self, verdict: ReviewVerdict) {
        assert!(self.grant_of("a").review.is_some(), "no reviewer runs");
        let finding = ReviewFinding {
            blocks: verdict == ReviewVerdict::Blocked,
            ..ReviewFinding::default()
        };
        let review = Review {
            verdict: verdict.into(),
            findings: vec![finding],
            ..Review::default()
        };
        self.report(
            "a",
            Report {
                ending: Ending::Succeeded.into(),
                review: Some(review.into()),
                ..Report::default()
            },
        );
    }

    fn holds_it(&mut self) {
        assert_eq!(self.standing(), ReviewStanding::Held);
        let mut report = pushed(0);
        report.set_ending(Ending::NeedsHuman);
        report.change.as_mut().unwrap().set_state(ChangeState::Held);
        self.report("a", report);
    }

    fn fails_its_check(&mut self) {
        let failure = Report {
            ending: Ending::Failed.into(),
            detail: "`verify`: exit code 1".into(),
            failed_output: "1 test failed".into(),
            phases: [(WORK_PHASE.into(), 1)].into(),
            ..Report::default()
        };
        self.report("a", failure);
    }

    fn model(&self) -> &str {
        &self
            .grant_of("a")
            .spec
            .as_ref()
            .unwrap()
            .agent
            .as_ref()
            .unwrap()
            .model
    }

    fn standing(&self) -> ReviewStanding {
        assert!(self.grant_of("a").review.is_none(), "a reviewer runs");
        self.grant_of("a").checkout.as_ref().unwrap().review()
    }
}

#[test]
fn each_reviewer_reads_a_change_once_though_the_leader_dies_and_its_dependents_wait() {
    let mut fleet = Fleet::with_git(4);
    fleet.submit_with(
        in_a_repo("b"),
        [
            with(&["one", "two"], &[]),
            LaneSpec {
                needs: vec![0],
                ..agent("next")
            },
        ],
    );

    fleet.asks_for_review("first");
    assert_eq!(fleet.model(), "one");
    fleet.fail_over();
    fleet.reviews(ReviewVerdict::Approved);
    fleet.fail_over();
    assert_eq!(fleet.model(), "two");
    fleet.reviews(ReviewVerdict::Approved);

    assert_eq!(fleet.standing(), ReviewStanding::Passed);
    assert_eq!(fleet.running(), ["a"]);
    assert_eq!(fleet.lanes("b")[0].attempts.len(), 4);
}

#[test]
fn blocking_findings_go_back_twice_and_only_a_new_version_is_read_again() {
    let mut fleet = running(with(&["one"], &[]));
    fleet.asks_for_review("first");
    fleet.reviews(ReviewVerdict::Blocked);

    assert_eq!(fleet.standing(), ReviewStanding::SentBack);
    fleet.asks_for_review("first");
    assert_eq!(fleet.standing(), ReviewStanding::SentBack);
    fleet.asks_for_review("second");
    fleet.reviews(ReviewVerdict::Blocked);
    fleet.holds_it();
    assert_eq!(fleet.states("b"), ["needs_human"]);

    fleet.change(Verb::Approve, "b", "a").unwrap();
    assert_eq!(fleet.standing(), ReviewStanding::Passed);
}

#[test]
fn a_reviewer_that_gives_no_verdict_holds_the_change_and_a_retry_asks_only_that_one_again() {
    for ending in [
        Ending::Failed,
        Ending::TimedOut,
        Ending::Succeeded,
        Ending::NotNeeded,
        Ending::Split,
        Ending::Error,
    ] {
        let mut fleet = running(with(&["one", "two"], &[]));
        fleet.asks_for_review("first");
        fleet.reviews(ReviewVerdict::Approved);
        while fleet.grant_of("a").review.is_some() {
            fleet.finish("a", ending);
        }
        fleet.holds_it();

        fleet.change(Verb::Retry, "b", "a").unwrap();
        assert_eq!(fleet.standing(), ReviewStanding::Due);
        fleet.asks_for_review("first");
        assert_eq!(fleet.model(), "two", "{ending:?}");
    }
}

#[test]
fn a_reviewer_has_an_account_of_its_own_and_the_lanes_cap_and_none_of_its_claims() {
    let accounts = ["writing", "reading"].map(|name| AccountSpec {
        agents: vec!["claude".into()],
        ..api(name)
    });
    let mut lane = with(&[""], &[]);
    (lane.accounts, lane.review[0].accounts) = (vec!["writing".into()], vec!["reading".into()]);
    (lane.locks, lane.cost_max) = (vec!["database".into()], Some(cents(50)));
    let mut fleet = Fleet::with_git(4).accounts(accounts);
    fleet.submit_with(in_a_repo("b"), [lane]);

    fleet.asks_for_review("first");
    let grant = fleet.grant_of("a");
    let spec = grant.spec.as_ref().unwrap();
    assert_eq!((&*grant.account, grant.reserved), ("reading", cents(50)));
    assert!(spec.locks.is_empty() && spec.verify.is_empty() && spec.land == 0);
    assert_eq!(
        grant
            .checkout
            .as_ref()
            .unwrap()
            .repo
            .as_ref()
            .unwrap()
            .pinned,
        "head"
    );

    fleet.report(
        "a",
        Report {
            ending: Ending::Stopped.into(),
            spent: cents(50),
            ..Report::default()
        },
    );
    assert_eq!(fleet.states("b"), ["budget"]);
}

#[test]
fn a_persons_message_is_heard_before_any_review_is_paid_for_and_by_no_reviewer() {
    let mut fleet = running(with(&["one"], &[]));
    fleet.asks_for_review("first");
    fleet.change(Verb::Cancel, "b", "a").unwrap();
    fleet.finish("a", Ending::Stopped);

    let retry = ChangeRequest {
        batch: "b".into(),
        lane: "a".into(),
        verb: Verb::Retry.into(),
        message: "Use tabs.".into(),
        ..ChangeRequest::default()
    };
    fleet.ask(retry).unwrap();
    let reply = |fleet: &Fleet| {
        fleet
            .grant_of("a")
            .briefing
            .as_ref()
            .unwrap()
            .reply
            .is_some()
    };
    assert!(fleet.standing() == ReviewStanding::Due && reply(&fleet));

    fleet.asks_for_review("second");
    assert!(fleet.model() == "one" && !reply(&fleet));
}

#[test]
fn the_next_agent_gets_what_failed_once_the_last_has_had_its_retries() {
    let mut fleet = running(LaneSpec {
        retries: 1,
        ..with(&[], &["strong"])
    });
    for model in ["", "", "strong", "strong"] {
        fleet.pass(minutes(1));
        assert_eq!(fleet.model(), model);
        let handover = fleet
            .grant_of("a")
            .briefing
            .as_ref()
            .unwrap()
            .handover
            .clone();
        assert_eq!(
            handover.map(|it| it.output),
            (model == "strong").then(|| "1 test failed".into())
        );
        fleet.fails_its_check();
        fleet.fail_over();
    }
    assert_eq!(fleet.states("b"), ["failed"]);

    fleet.change(Verb::Retry, "b", "a").unwrap();
    assert_eq!(fleet.model(), "strong");
}

#[test]
fn a_failure_before_the_agent_has_worked_is_not_escalated() {
    let mut fleet = running(with(&[], &["strong"]));
    fleet.finish("a", Ending::Failed);
    assert_eq!(fleet.states("b"), ["failed"]);
}

#[test]
fn findings_and_queue_failures_that_an_agent_has_had_its_turns_for_go_to_the_next() {
    let mut fleet = running(with(&["one"], &["strong"]));
    for version in ["first", "second", "third"] {
        assert_eq!(fleet.model(), "");
        fleet.asks_for_review(version);
        fleet.reviews(ReviewVerdict::Blocked);
    }
    assert_eq!(
        (fleet.model(), fleet.standing()),
        ("strong", ReviewStanding::SentBack)
    );

    let mut fleet = running(with(&[], &["strong"]));
    for _ in 0..3 {
        assert_eq!(fleet.model(), "");
        fleet.report("a", pushed(0));
        fleet.run_checks(|tree| !tree.has("a"));
    }
    assert!(
        fleet.model() == "strong"
            && fleet
                .grant_of("a")
                .checkout
                .as_ref()
                .unwrap()
                .ejection
                .is_some()
    );
}

#[test]
fn a_worker_that_would_skip_the_review_or_leave_the_network_open_does_not_get_the_lane() {
    let old = offers().into_iter().map(|offer| Offer {
        reviews: false,
        ..offer
    });
    let mut fleet = Fleet::new().worker_with("old", 4, old.collect());
    let closed = LaneSpec {
        network: Some(Names::default()),
        ..agent("closed")
    };
    fleet.submit_with(
        in_a_repo("b"),
        [with(&["one"], &[]), closed, agent("plain")],
    );

    assert_eq!(fleet.running(), ["plain"]);
    assert!(fleet.reason_of("b", 0).contains("is up to date"));
    assert!(fleet.reason_of("b", 1).contains("hold it to its `network`"));
}

#[test]
fn a_retry_of_the_batch_leaves_a_change_in_review_its_answer_and_its_turns() {
    let mut fleet = Fleet::with_git(4);
    fleet.submit_with(in_a_repo("b"), [with(&["one"], &[]), agent("other")]);
    let mut report = pushed(0);
    report
        .change
        .as_mut()
        .unwrap()
        .set_state(ChangeState::InReview);
    report.said.get_or_insert_default().output = "7".into();
    fleet.report("a", report);
    fleet.finish("other", Ending::Failed);

    fleet.change(Verb::Retry, "b", "").unwrap();
    fleet.change(Verb::Cancel, "b", "a").unwrap();
    fleet.finish("a", Ending::Stopped);
    fleet.change(Verb::Retry, "b", "a").unwrap();
    assert_eq!(fleet.lanes("b")[0].output, "7");
}
