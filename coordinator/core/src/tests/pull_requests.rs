//! Changes that wait for the forge: who looks, and what follows from what they see.

use std::time::Duration;

use laneway_proto::{
    BatchSettings, ChangeRecord, ChangeState, EjectionKind, Ending, Fate, Forge, JobReport,
    LaneSpec, LaneState, PullStatus, Readiness, Report, Verb, WatchReport, from_worker,
};

use super::fleet::{Fleet, minutes};
use super::repository::{agent, fate, in_a_repo, merging, pushed};

const GRACE: Duration = Duration::from_secs(20);

pub fn with_a_forge() -> BatchSettings {
    let mut settings = in_a_repo("b");

    settings.repo.as_mut().unwrap().forge = Some(Forge {
        repo: "acme/shop".into(),
        api_url: "https://forge.test".into(),
        token: "GH_TOKEN".into(),
        ..Forge::default()
    });
    settings
}

/// Each lane has a pull request, numbered from 1.
fn opened(lanes: impl IntoIterator<Item = LaneSpec>) -> Fleet {
    let mut fleet = Fleet::with_git(8);
    fleet.submit_with(with_a_forge(), lanes);

    for (number, id) in (1..).zip(fleet.grants()) {
        fleet.report(&id, pushed(number));
    }

    fleet
}

impl Fleet {
    /// For this long, the forge says so of each pull request, by its number.
    pub fn forge_says(&mut self, time: Duration, readiness: impl Fn(u64) -> Readiness) {
        for _ in 0..time.as_secs() {
            self.pass(Duration::from_secs(1));

            for (worker, request) in std::mem::take(&mut self.looks) {
                let status = |asked: laneway_proto::WatchedPull| PullStatus {
                    readiness: readiness(asked.number).into(),
                    checks_mark: match readiness(asked.number) {
                        Readiness::Ready | Readiness::Review => 1,
                        other => 2 + other as u64,
                    },
                    note: "waits for the check test".into(),
                    log: "the log".into(),
                    asked: Some(asked),
                    ..PullStatus::default()
                };

                let report = WatchReport {
                    id: request.id,
                    batch: request.batch,
                    pulls: request.pulls.into_iter().map(status).collect(),
                    ..WatchReport::default()
                };
                self.say(worker, from_worker::Message::Watched(report));
            }
        }
    }
}

#[test]
fn no_checks_yet_is_not_green_and_the_grace_starts_again_after_the_last_check() {
    let mut fleet = opened([merging("a")]);

    fleet.forge_says(GRACE / 2, |_| Readiness::Ready);
    fleet.forge_says(GRACE * 2, |_| Readiness::Pending);
    fleet.forge_says(GRACE, |_| Readiness::Ready);
    assert_eq!(
        (fleet.states("b"), fleet.running().len()),
        (vec!["checks".into()], 0)
    );

    fleet.forge_says(GRACE, |_| Readiness::Ready);
    assert_eq!(fleet.candidates(), ["a"]);
}

#[test]
fn a_review_parks_the_lane_and_a_request_for_changes_takes_it_out_of_the_queue_again() {
    let mut fleet = opened([merging("a")]);

    fleet.forge_says(GRACE * 2, |_| Readiness::Review);
    assert_eq!(fleet.lanes("b")[0].state(), LaneState::Parked);

    fleet.forge_says(GRACE, |_| Readiness::Ready);
    assert_eq!(fleet.states("b"), ["merge_queue"]);

    fleet.forge_says(GRACE, |_| Readiness::Review);
    assert_eq!(
        (fleet.states("b"), fleet.jobs().len()),
        (vec!["review".into()], 0)
    );
}

#[test]
fn a_red_check_goes_back_to_the_agent_with_its_log_unless_the_base_is_red_too() {
    let mut fleet = opened(["a", "b"].map(agent));
    fleet.forge_says(GRACE * 2, |number| {
        [Readiness::Red, Readiness::RedOnTheBase][number as usize - 1]
    });

    assert_eq!(fleet.states("b"), ["running", "red_base"]);

    let ejection = fleet
        .grant_of("a")
        .checkout
        .clone()
        .unwrap()
        .ejection
        .unwrap();
    assert_eq!(
        (ejection.kind(), &*ejection.output),
        (EjectionKind::RedCheck, "the log")
    );
}

#[test]
fn checks_that_never_end_leave_the_lane_to_a_person() {
    let mut fleet = opened([merging("a")]);
    fleet.forge_says(minutes(62), |_| Readiness::Pending);

    assert_eq!(
        fleet.lanes("b")[0].detail,
        "pull request 1 is not merged: after 1h it still waits for the check test"
    );
}

#[test]
fn a_pause_does_not_count_as_waiting_for_checks() {
    let mut fleet = opened([merging("a")]);
    fleet.forge_says(GRACE / 2, |_| Readiness::Pending);

    fleet.change(Verb::Pause, "b", "").unwrap();
    fleet.forge_says(minutes(90), |_| Readiness::Pending);
    fleet.change(Verb::Resume, "b", "").unwrap();

    fleet.forge_says(minutes(30), |_| Readiness::Pending);
    assert_eq!(fleet.states("b"), ["checks"]);
}

#[test]
fn a_forge_that_keeps_refusing_parks_the_change_until_resume() {
    let mut fleet = opened([merging("a")]);

    for _ in 0..62 {
        fleet.pass(minutes(1));

        for (worker, request) in std::mem::take(&mut fleet.looks) {
            let report = WatchReport {
                id: request.id,
                batch: request.batch,
                trouble: "Bad credentials".into(),
                ..WatchReport::default()
            };
            fleet.say(worker, from_worker::Message::Watched(report));
        }
    }

    let reason = fleet.lanes("b")[0].reason.clone().unwrap();
    assert_eq!(fleet.lanes("b")[0].state(), LaneState::Parked);
    assert!(reason.message.contains("Bad credentials"), "{reason:?}");

    fleet.change(Verb::Resume, "b", "").unwrap();
    assert_eq!(fleet.states("b"), ["checks"]);
}

#[test]
fn what_a_person_merges_or_closes_is_found_with_no_attempt_even_if_it_was_held() {
    let mut fleet = Fleet::with_git(8);
    fleet.submit_with(with_a_forge(), ["merged", "closed", "held"].map(merging));
    fleet.report("merged", pushed(1));
    fleet.report("closed", pushed(2));

    let change = ChangeRecord {
        state: ChangeState::Held.into(),
        ..ChangeRecord::default()
    };
    let held = Report {
        ending: Ending::NeedsHuman.into(),
        change: Some(change.into()),
        ..pushed(3)
    };
    fleet.report("held", held);
    fleet.grants();

    fleet.forge_says(GRACE, |number| {
        if number == 2 {
            Readiness::Closed
        } else {
            Readiness::Merged
        }
    });
    assert_eq!(fleet.states("b"), ["succeeded", "needs_human", "succeeded"]);
    assert_eq!(
        fleet.lanes("b")[1].change.as_ref().unwrap().state(),
        ChangeState::Closed
    );
    assert!(fleet.grants().is_empty());
}

#[test]
fn a_branch_that_must_be_up_to_date_lands_one_at_a_time() {
    let mut fleet = opened(["a", "b", "c"].map(merging));
    fleet.forge_says(GRACE * 2, |_| Readiness::Ready);

    let check = fleet.jobs().pop().unwrap();
    let changes = &check.job.as_ref().unwrap().changes;
    let report = JobReport {
        is_strict: true,
        fates: changes.iter().map(|it| fate(it, Fate::Stale)).collect(),
        ..JobReport::default()
    };
    fleet.end_job(&check, Ending::Succeeded, report);
    fleet.land();

    assert_eq!((fleet.grants(), fleet.jobs().len()), (vec!["a".into()], 0));
    assert!(fleet.reason_of("b", 1).ends_with("and so one at a time"));

    fleet.report("a", pushed(1));
    fleet.forge_says(GRACE * 2, |_| Readiness::Ready);
    assert_eq!(fleet.candidates(), ["a"]);

    fleet.run_a_round(|_| true);
    assert_eq!(fleet.candidates(), ["b"]);
}

#[test]
fn with_nobody_to_look_the_reason_says_so_and_a_worker_is_in_demand() {
    let mut fleet = opened([merging("a")]);
    fleet.silence(0);
    fleet.pass(minutes(1));

    assert!(
        fleet
            .reason_of("b", 0)
            .contains("the fleet has no secret `GH_TOKEN`")
    );
    assert_eq!(
        fleet
            .ask(laneway_proto::DemandRequest::default())
            .unwrap()
            .startable,
        1
    );

    fleet.change(Verb::Cancel, "b", "").unwrap();
    assert_eq!(
        fleet
            .ask(laneway_proto::DemandRequest::default())
            .unwrap()
            .startable,
        0
    );
}
