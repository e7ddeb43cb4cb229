//! The merge queue: what it checks, what it lands, and whom it blames.

use std::time::Duration;

use laneway_proto::{
    BatchSettings, DemandRequest, EjectionKind, Ending, Fate, JobKind, JobReport, LaneSpec,
    LaneState, MergePolicy, QueuesRequest, Report, Rerun, Verb,
};

use super::fleet::{Fleet, lane, many, minutes};
use super::repository::{agent, fate, in_a_repo, merging, offers, pushed};

fn with_policy(merge: MergePolicy) -> BatchSettings {
    BatchSettings {
        merge: Some(merge),
        ..in_a_repo("b")
    }
}

#[test]
fn when_all_pass_one_round_lands_the_whole_queue() {
    let mut fleet = Fleet::with_git(100);
    fleet.queue(many(100, merging("")));

    assert_eq!(fleet.candidates().len(), 8);
    assert_eq!(fleet.run_checks(|_| true), 1);
    assert_eq!(fleet.states("b"), ["succeeded"; 100]);
    assert!(!fleet.store.keys().any(|key| key.starts_with("queues/")));
}

#[test]
fn a_change_that_breaks_only_beside_another_goes_back_to_its_agent() {
    let mut fleet = Fleet::with_git(8);
    fleet.queue(["a", "b", "c"].map(agent));
    fleet.run_checks(|candidate| !candidate.has_all(["a", "b"]));

    assert_eq!(fleet.merged(), ["a", "c"]);
    assert_eq!(fleet.grants(), ["b"]);

    let ejection = fleet
        .grant_of("b")
        .checkout
        .clone()
        .unwrap()
        .ejection
        .unwrap();
    assert_eq!(ejection.kind(), EjectionKind::Failed);
    assert_eq!(ejection.output, "1 test failed");
}

#[test]
fn a_command_that_is_ejected_needs_a_person_and_so_does_an_agent_after_its_turns() {
    let mut fleet = Fleet::with_git(8);
    let isolated = LaneSpec {
        isolate: laneway_proto::Isolate::Auto.into(),
        ..merging("command")
    };
    fleet.queue([isolated, agent("agent")]);

    for _ in 0..2 {
        fleet.run_checks(|candidate| candidate.0.is_empty());
        assert_eq!(fleet.states("b"), ["needs_human", "running"]);
        fleet.report("agent", pushed(0));
    }

    fleet.run_checks(|candidate| candidate.0.is_empty());
    assert_eq!(fleet.states("b"), ["needs_human", "needs_human"]);
    assert!(
        fleet.lanes("b")[1]
            .detail
            .contains("its agent has had 2 more turns")
    );
}

#[test]
fn a_culprit_among_sixty_costs_two_more_rounds_and_what_is_ahead_of_it_lands_at_once() {
    let mut fleet = Fleet::with_git(60);
    fleet.queue(many(60, merging("")));

    fleet.run_a_round(|candidate| !candidate.has("33"));
    assert_eq!(fleet.merged().len(), 25);

    assert_eq!(fleet.run_checks(|candidate| !candidate.has("33")), 2);
    assert_eq!(fleet.merged().len(), 59);
}

#[test]
fn a_flake_ejects_nobody_and_is_on_record() {
    let mut fleet = Fleet::with_git(8);
    fleet.queue(["a", "b"].map(merging));

    let mut has_flaked = false;
    fleet.run_checks(|it| !it.has("b") || std::mem::replace(&mut has_flaked, true));

    assert_eq!(fleet.states("b"), ["succeeded"; 2]);
    assert!(
        fleet.lanes("b")[1]
            .checks
            .iter()
            .any(|check| check.is_flaky)
    );
}

#[test]
fn a_red_base_ejects_nobody_and_the_change_that_mends_it_frees_the_rest() {
    let mut fleet = Fleet::with_git(8);
    fleet.queue(["a", "b", "c"].map(merging));
    fleet.run_checks(|candidate| candidate.has("mend"));
    assert_eq!(fleet.states("b"), ["red_base"; 3]);

    fleet.queue_in(in_a_repo("other"), [merging("mend")]);
    fleet.run_checks(|candidate| candidate.has("mend"));
    assert_eq!(fleet.merged(), ["a", "b", "c", "mend"]);
}

#[test]
fn a_base_that_has_passed_before_is_checked_again_before_anyone_is_blamed() {
    let mut fleet = Fleet::with_git(8);
    fleet.queue(["a", "b"].map(merging));

    // A service that the tests use goes down after `a` has passed.
    let mut rounds = [true, true].into_iter();
    fleet.run_checks(|candidate| rounds.next().is_some() && !candidate.has("b"));
    assert_eq!(fleet.states("b"), ["succeeded", "red_base"]);

    fleet.change(Verb::Resume, "b", "").unwrap();
    fleet.run_checks(|_| true);
    assert_eq!(fleet.merged(), ["a", "b"]);
}

#[test]
fn a_change_in_conflict_with_one_that_is_then_ejected_lands() {
    let mut fleet = Fleet::with_git(8);
    fleet.queue(["bad", "b"].map(merging));

    let check = fleet.jobs().remove(0);
    let behind = fate(&check.job.as_ref().unwrap().changes[1], Fate::Behind);
    let mut first_alone = check.clone();
    first_alone.job.as_mut().unwrap().changes.pop();

    let mut report = fleet.outcome_of(&first_alone, |_| false);
    report.fates.push(behind);
    fleet.end_job(&check, Ending::Succeeded, report);
    assert!(
        fleet
            .reason_of("b", 1)
            .contains("in conflict with a change ahead")
    );

    fleet.run_checks(|candidate| !candidate.has("bad"));
    assert_eq!(fleet.states("b"), ["needs_human", "succeeded"]);
}

#[test]
fn a_queued_lane_holds_no_slot_and_its_dependents_wait_for_the_merge() {
    let mut fleet = Fleet::with_git(2);
    let one_at_a_time = BatchSettings {
        parallel: 1,
        ..in_a_repo("b")
    };
    let after = LaneSpec {
        needs: vec![0],
        ..lane("after")
    };
    fleet.queue_in(one_at_a_time, [merging("a"), after, lane("other")]);

    assert_eq!(fleet.states("b"), ["merge_queue", "dependency", "running"]);
    assert!(
        fleet
            .reason_of("b", 0)
            .starts_with("is number 1 of 1 in the merge queue of `main`, and waits for check")
    );

    fleet.finish("other", Ending::Succeeded);
    fleet.run_checks(|_| true);
    assert_eq!(fleet.states("b"), ["succeeded", "running", "succeeded"]);
}

#[test]
fn a_check_gets_a_free_slot_before_a_new_lane_and_one_slot_checks_all_at_once() {
    let mut fleet = Fleet::with_git(20);
    fleet.submit_with(in_a_repo("b"), many(20, merging("")));
    fleet.submit(
        "later",
        many(40, lane("")).map(|it| LaneSpec {
            id: format!("x{}", it.id),
            ..it
        }),
    );
    fleet.grants();

    fleet.report("0", pushed(0));
    assert_eq!(
        (fleet.candidates(), fleet.grants().len()),
        (vec!["0".into()], 0)
    );

    let mut fleet = Fleet::with_git(1);
    fleet.submit_with(in_a_repo("b"), [merging("a")]);
    fleet.report("a", pushed(0));
    assert_eq!(fleet.candidates(), ["a"]);
}

#[test]
fn checks_that_lack_a_worker_count_as_demand() {
    let mut fleet = Fleet::with_git(30);
    fleet.queue(many(30, merging("")));
    fleet.silence(0);
    fleet.pass(minutes(2));

    let demand = fleet.ask(DemandRequest::default()).unwrap();
    assert_eq!((demand.running, demand.startable), (0, 4));
}

#[test]
fn a_successor_adopts_the_checks_and_what_they_have_found() {
    let mut fleet = Fleet::with_git(30);
    fleet.queue(many(24, merging("")));
    fleet.run_a_round(|candidate| !candidate.has("12"));

    let before = fleet.candidates();
    fleet.fail_over();
    assert_eq!(fleet.candidates(), before);

    assert_eq!(fleet.run_checks(|candidate| !candidate.has("12")), 2);
    assert_eq!(fleet.merged().len(), 23);
}

#[test]
fn a_check_that_errs_blames_nobody_and_one_that_keeps_erring_parks_the_changes() {
    let mut fleet = Fleet::with_git(8);
    fleet.queue([merging("a")]);

    for _ in 0..5 {
        assert_eq!(fleet.lanes("b")[0].state(), LaneState::Waiting);
        let check = fleet.jobs().remove(0);
        fleet.end_job(&check, Ending::Error, JobReport::default());
        assert!(fleet.jobs().is_empty());
        assert!(fleet.reason_of("b", 0).contains("no space"));
        fleet.pass(Duration::from_secs(20));
    }

    assert_eq!(fleet.lanes("b")[0].state(), LaneState::Parked);

    fleet.change(Verb::Resume, "b", "").unwrap();
    fleet.run_checks(|_| true);
    assert_eq!(fleet.merged(), ["a"]);
}

#[test]
fn a_cancelled_or_paused_change_leaves_the_queue_and_its_check_is_stopped() {
    let mut fleet = Fleet::with_git(8);
    fleet.queue(["a", "b"].map(merging));

    fleet.change(Verb::Cancel, "b", "a").unwrap();
    fleet.land();
    assert_eq!(fleet.candidates(), ["b"]);

    fleet.change(Verb::Pause, "b", "").unwrap();
    fleet.land();
    assert!(fleet.jobs().is_empty());

    fleet.change(Verb::Resume, "b", "").unwrap();
    fleet.run_checks(|_| true);
    assert_eq!(fleet.states("b"), ["cancelled", "succeeded"]);
}

#[test]
fn a_change_that_is_cancelled_while_it_lands_is_merged() {
    let mut fleet = Fleet::with_git(8);
    fleet.queue([merging("a")]);
    let check = fleet.jobs().remove(0);
    let passed = fleet.outcome_of(&check, |_| true);
    fleet.end_job(&check, Ending::Succeeded, passed);

    let landing = fleet.jobs().remove(0);
    let landed = fleet.outcome_of(&landing, |_| true);
    fleet.change(Verb::Cancel, "b", "a").unwrap();
    fleet.end_job(&landing, Ending::Stopped, landed);

    assert_eq!(fleet.states("b"), ["succeeded"]);
}

#[test]
fn a_lane_that_is_edited_while_its_change_waits_runs_again() {
    let mut fleet = Fleet::with_git(8);
    fleet.queue(["a", "b"].map(merging));

    let edited = LaneSpec {
        land: laneway_proto::Land::Branch.into(),
        ..merging("a")
    };
    fleet.file(in_a_repo("b"), Rerun::Update, [edited, merging("b")]);
    fleet.run_checks(|_| true);
    fleet.run_checks(|_| true);

    assert_eq!(
        (fleet.merged(), fleet.running()),
        (vec!["b"], vec!["a".into()])
    );
}

#[test]
fn batches_share_a_candidate_unless_their_secrets_or_owners_differ_and_then_take_turns() {
    let mut fleet = Fleet::with_git(8);
    let of_bob = BatchSettings {
        owner: "bob".into(),
        ..in_a_repo("bobs")
    };

    fleet.submit_with(in_a_repo("one"), [merging("a")]);
    fleet.submit_with(of_bob, [merging("x"), agent("isolated")]);
    fleet.submit_with(in_a_repo("two"), [merging("b")]);
    fleet.all_at_once(|fleet| {
        for id in ["a", "x", "isolated", "b"] {
            fleet.report(id, pushed(0));
        }
    });

    for candidate in ["a b", "x", "isolated"] {
        assert_eq!(fleet.candidates(), [candidate]);
        fleet.run_a_round(|_| true);
    }

    assert_eq!(fleet.merged().len(), 4);
}

#[test]
fn a_group_that_no_worker_can_check_blocks_nobody() {
    let mut fleet = Fleet::with_git(1).worker_with("other", 8, offers());
    fleet.label(0, "gpu");
    let on_a_gpu = LaneSpec {
        runs_on: vec!["gpu".into()],
        ..merging("gpu")
    };
    fleet.queue([on_a_gpu, merging("plain")]);

    fleet.silence(0);
    fleet.pass(minutes(1));
    fleet.running.retain(|(worker, _)| *worker != 0);
    fleet.run_checks(|_| true);

    assert_eq!(fleet.merged(), ["plain"]);
}

#[test]
fn a_check_runs_each_distinct_verify_once_and_takes_every_lock() {
    let mut fleet = Fleet::with_git(8);
    let other = LaneSpec {
        verify: vec!["lint".into()],
        locks: vec!["database".into()],
        ..merging("b")
    };
    fleet.queue([merging("a"), other, merging("c")]);

    let check = fleet.jobs().remove(0).job.unwrap();
    let judges = check
        .judges
        .iter()
        .map(|it| &it.spec.as_ref().unwrap().verify[0]);
    assert_eq!(Vec::from_iter(judges), ["test", "lint"]);

    let rival = LaneSpec {
        locks: vec!["database".into()],
        ..lane("rival")
    };
    fleet.submit("rival", [rival]);
    assert_eq!(fleet.states("rival"), ["lock"]);
}

fn outrun(fleet: &mut Fleet, push: &str) {
    for check in fleet.jobs() {
        let passed = fleet.outcome_of(&check, |_| true);
        fleet.end_job(&check, Ending::Succeeded, passed);
    }

    fleet.base.0.insert(push.into());
    fleet.land();
}

#[test]
fn on_a_busy_base_changes_wait_with_that_reason_and_then_land_together() {
    let mut fleet = Fleet::with_git(30);
    fleet.queue(many(20, merging("")));

    for push in ["x", "y", "z"] {
        outrun(&mut fleet, push);
    }

    assert_eq!(fleet.states("b"), ["busy_base"; 20]);
    assert_eq!(fleet.run_a_round(|_| true), 1);
    assert_eq!(fleet.states("b"), ["succeeded"; 20]);
}

#[test]
fn on_busy_base_land_applies_only_once_the_base_has_been_busy() {
    let mut fleet = Fleet::with_git(8);
    let lands = MergePolicy {
        lands_on_a_busy_base: true,
        ..MergePolicy::default()
    };
    fleet.queue_in(with_policy(lands), [merging("a")]);

    for (push, state) in [("x", "merge_queue"), ("y", "busy_base"), ("z", "succeeded")] {
        outrun(&mut fleet, push);
        assert_eq!(fleet.states("b"), [state]);
    }
}

#[test]
fn merge_parallel_limits_the_checks_and_changes_that_trickle_in_do_not_use_them_up() {
    let mut fleet = Fleet::with_git(60);
    let two = MergePolicy {
        parallel: 2,
        ..MergePolicy::default()
    };
    fleet.queue_in(with_policy(two), many(50, merging("")));
    assert_eq!(fleet.candidates().len(), 2);

    let mut fleet = Fleet::with_git(30);
    fleet.submit_with(in_a_repo("b"), many(6, merging("")));

    for id in fleet.grants() {
        let phases = [("verify".into(), 80_000_000)].into();
        fleet.report(
            &id,
            Report {
                phases,
                ..pushed(0)
            },
        );
    }

    assert_eq!(fleet.candidates(), ["0"]);
    fleet.pass(Duration::from_secs(10));
    assert_eq!(fleet.candidates(), ["0", "0 1 2 3 4 5"]);
}

#[test]
fn the_view_has_each_change_with_its_place_and_each_candidate() {
    let mut fleet = Fleet::with_git(8);
    fleet.queue(["a", "b"].map(merging));

    let queue = fleet
        .ask(QueuesRequest::default())
        .unwrap()
        .queues
        .remove(0);
    let places = queue.changes.iter().map(|it| (&*it.lane, it.place));

    assert_eq!((&*queue.base, queue.queued), ("main", 2));
    assert_eq!(Vec::from_iter(places), [("a", 1), ("b", 2)]);
    assert_eq!(
        (queue.candidates[0].kind(), queue.candidates[0].changes),
        (JobKind::Check, 2)
    );
}
