//! Changes: holding and approving them, red bases, and what the lanes that a result adds must
//! inherit.

use std::time::Duration;

use laneway_proto::{
    AddedLane, BaseTip, BatchSettings, ChangeRecord, ChangeState, Ending, Health, Isolate, Land,
    Landed, LaneResult, LaneSpec, Offer, Repo, Report, StartCheckRequest, Verb,
};

use super::fleet::{Fleet, deferred, lane, minutes, named, saying};
use super::repository::{in_a_repo, merging};

fn fleet(slots: u32, lanes: impl IntoIterator<Item = LaneSpec>) -> Fleet {
    let mut fleet = Fleet::with_git(slots);
    fleet.submit_with(in_a_repo("b"), lanes);
    fleet
}

fn ending(ending: Ending) -> Report {
    Report {
        ending: ending.into(),
        ..Report::default()
    }
}

fn held() -> Report {
    let change = ChangeRecord {
        state: ChangeState::Held.into(),
        head: "abc".into(),
        ..ChangeRecord::default()
    };
    Report {
        change: Some(change.into()),
        ..ending(Ending::NeedsHuman)
    }
}

fn merged() -> Report {
    Report {
        landed: Some(
            Landed {
                merged: true,
                ..Landed::default()
            }
            .into(),
        ),
        ..ending(Ending::Succeeded)
    }
}

fn failed_on(commit: &str, is_red: bool) -> Report {
    let tip = BaseTip {
        branch: "main".into(),
        commit: commit.into(),
        is_red,
    };
    Report {
        base_tip: Some(tip.into()),
        ..ending(Ending::Failed)
    }
}

fn adding(ending: Ending, lanes: impl IntoIterator<Item = LaneSpec>) -> Report {
    let lanes = lanes
        .into_iter()
        .map(|spec| AddedLane {
            spec: Some(spec),
            needs: Vec::new(),
        })
        .collect();
    saying(
        ending,
        LaneResult {
            lanes,
            ..LaneResult::default()
        },
    )
}

#[test]
fn the_dependents_of_a_held_change_wait_and_an_approval_outlasts_a_failover_and_a_retry() {
    let mut fleet = fleet(
        9,
        [
            merging("a"),
            LaneSpec {
                needs: vec![0],
                ..merging("after")
            },
        ],
    );
    assert!(fleet.change(Verb::Approve, "b", "a").is_err());
    fleet.report("a", held());
    assert_eq!(fleet.states("b"), ["needs_human", "parent_unmerged"]);

    fleet.change(Verb::Pause, "b", "").unwrap();
    fleet.change(Verb::Approve, "b", "a").unwrap();
    fleet.change(Verb::Resume, "b", "").unwrap();
    fleet.finish("a", Ending::Failed);
    fleet.fail_over();
    fleet.change(Verb::Retry, "b", "").unwrap();
    let change = fleet
        .grant_of("a")
        .checkout
        .clone()
        .unwrap()
        .change
        .unwrap();
    assert_eq!((&*change.head, change.approved), ("abc", true));
}

#[test]
fn a_lane_that_was_held_and_then_asks_a_question_is_held_no_longer() {
    let mut fleet = fleet(
        9,
        [
            merging("a"),
            LaneSpec {
                needs: vec![0],
                ..merging("after")
            },
        ],
    );
    fleet.report("a", held());
    fleet.change(Verb::Retry, "b", "a").unwrap();
    fleet.finish("a", Ending::NeedsHuman);
    assert_eq!(fleet.states("b"), ["needs_human", "skipped"]);
    assert!(fleet.change(Verb::Approve, "b", "a").is_err());
}

#[test]
fn two_failures_on_a_red_base_park_the_lanes_with_that_verify_until_it_moves_or_someone_resumes() {
    let other = LaneSpec {
        verify: vec!["other".into()],
        priority: Some(4),
        ..merging("other")
    };
    let urgent = LaneSpec {
        priority: Some(0),
        needs: vec![3],
        ..merging("urgent")
    };
    let mut fleet = fleet(1, [merging("a"), merging("b"), merging("c"), other, urgent]);
    fleet.report("a", failed_on("1", true));
    fleet.report("b", failed_on("1", true));
    fleet.fail_over();
    assert_eq!(
        fleet.states("b"),
        ["failed", "failed", "red_base", "running", "dependency"]
    );

    fleet.finish("other", Ending::Succeeded);
    fleet.report("urgent", failed_on("1", true));
    fleet.change(Verb::Retry, "b", "a").unwrap();
    assert_eq!(
        fleet.states("b"),
        ["running", "failed", "red_base", "succeeded", "failed"]
    );
    fleet.report("a", failed_on("2", true));
    assert_eq!(fleet.running(), ["c"]);

    let mut fleet = self::fleet(1, ["a", "b", "c", "d"].map(merging));
    fleet.report("a", failed_on("1", true));
    fleet.report("b", failed_on("1", false));
    fleet.report("c", failed_on("1", true));
    assert_eq!(fleet.states("b")[3], "red_base");
    fleet.change(Verb::Resume, "b", "").unwrap();
    assert_eq!(fleet.running(), ["d"]);
}

#[test]
fn one_attempt_checks_a_start_for_all_and_another_takes_over_if_it_ends() {
    let mut fleet = fleet(9, ["a", "b", "c"].map(merging));
    let ask = |fleet: &mut Fleet, lane: &str, found: Option<Health>| {
        let attempt = fleet.grant_of(lane).attempt.clone();
        match fleet.ask(StartCheckRequest {
            attempt,
            commit: "1".into(),
            found: found.map(Into::into),
        }) {
            Ok(check) => (check.is_yours, check.health()),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(
        ["a", "b"].map(|lane| ask(&mut fleet, lane, None).0),
        [true, false]
    );
    fleet.finish("a", Ending::Stopped);
    assert_eq!(
        ["b", "c"].map(|lane| ask(&mut fleet, lane, None).0),
        [true, false]
    );
    ask(&mut fleet, "b", Some(Health::Red));
    assert_eq!(ask(&mut fleet, "c", None), (false, Health::Red));
}

#[test]
fn an_added_lane_is_bound_by_its_parents_verify_and_limits_whatever_the_worker_says() {
    let parent = LaneSpec {
        isolate: Isolate::Bwrap.into(),
        base: "dev".into(),
        cost_max: Some(5),
        ..merging("a")
    };
    let mut fleet = fleet(9, [parent.clone()]);
    let loose = |id: &str| LaneSpec {
        verify: vec![id.into()],
        base: "main".into(),
        cost_max: Some(99),
        ..merging(id)
    };
    fleet.report(
        "a",
        adding(
            Ending::Split,
            [
                loose("child"),
                LaneSpec {
                    id: "same".into(),
                    ..parent
                },
            ],
        ),
    );
    fleet.report("child", adding(Ending::Succeeded, [loose("grandchild")]));

    let spec = fleet.grant_of("grandchild").spec.clone().unwrap();
    assert_eq!(
        spec.inherited
            .iter()
            .map(|it| it.verify.concat())
            .collect::<Vec<_>>(),
        ["test", "child"]
    );
    assert_eq!(
        (spec.isolate(), &*spec.base, spec.cost_max),
        (Isolate::Bwrap, "dev", Some(5))
    );
    assert_eq!(fleet.grant_of("same").spec.as_ref().unwrap().inherited, []);
}

#[test]
fn an_added_lane_that_asks_for_more_land_or_secrets_fails_its_parent() {
    let branch = |id| LaneSpec {
        land: Land::Branch.into(),
        ..merging(id)
    };
    let mut fleet = fleet(9, [branch("a"), branch("b"), branch("c")]);
    fleet.report("a", adding(Ending::Split, [merging("x")]));
    fleet.report(
        "b",
        adding(
            Ending::Split,
            [LaneSpec {
                secrets: vec!["KEY".into()],
                ..branch("y")
            }],
        ),
    );
    fleet.report(
        "c",
        adding(
            Ending::Split,
            [LaneSpec {
                added_by_agent: true,
                ..branch("z")
            }],
        ),
    );
    let details: Vec<String> = fleet
        .lanes("b")
        .into_iter()
        .map(|lane| lane.detail)
        .collect();
    let causes = [
        "a `land` that goes further",
        "the secret `KEY`, which it does not have itself",
        "only the leader sets",
    ];
    assert!(
        details.len() == 3
            && details
                .iter()
                .zip(causes)
                .all(|(detail, cause)| detail.contains(cause)),
        "{details:?}"
    );
}

#[test]
fn a_part_closes_the_issue_only_once_every_other_part_is_merged() {
    let mut fleet = fleet(
        1,
        [LaneSpec {
            issue: 7,
            ..merging("a")
        }],
    );
    let last = |id| LaneSpec {
        priority: Some(4),
        ..merging(id)
    };
    let open_parts = |fleet: &Fleet, lane| {
        fleet
            .grant_of(lane)
            .checkout
            .clone()
            .unwrap()
            .closing
            .map(|it| it.open_parts.join(" "))
    };
    fleet.report("a", adding(Ending::Split, [merging("x"), merging("y")]));
    fleet.report(
        "x",
        adding(
            Ending::Split,
            [LaneSpec {
                priority: Some(3),
                ..merging("deep")
            }],
        ),
    );
    assert_eq!(open_parts(&fleet, "y"), Some("deep".into()));
    fleet.report(
        "y",
        Report {
            said: adding(Ending::Succeeded, [last("follow-up")]).said,
            ..merged()
        },
    );
    assert_eq!(open_parts(&fleet, "deep"), Some("".into()));
    fleet.report("deep", merged());
    assert_eq!(open_parts(&fleet, "follow-up"), None);
}

#[test]
fn a_merge_counts_though_its_lane_was_cancelled_even_if_it_is_reported_late() {
    let mut fleet = fleet(9, ["a", "b", "late"].map(merging));
    fleet.change(Verb::Cancel, "b", "").unwrap();
    fleet.report("a", merged());
    fleet.finish("b", Ending::Succeeded);
    fleet.silence(0);
    fleet.pass(minutes(2));
    assert_eq!(fleet.states("b"), ["succeeded", "cancelled", "cancelled"]);
    fleet.hello(0);
    fleet.report("late", merged());
    assert_eq!(fleet.states("b")[2], "succeeded");
}

#[test]
fn an_outage_has_a_limit_of_its_own_once_the_batch_has_reached_its_remote() {
    for (has_fetched, deferrals) in [(false, 3), (true, 20)] {
        let (mut fleet, mut count) = (fleet(9, [merging("a")]), 0);
        while fleet.states("b") == ["running"] {
            let base_tip = failed_on("1", false)
                .base_tip
                .filter(|_| has_fetched && count == 0);
            fleet.report(
                "a",
                Report {
                    base_tip,
                    ..deferred("remote", Some(Duration::from_secs(1)))
                },
            );
            fleet.pass(Duration::from_secs(2));
            count += 1;
        }
        assert_eq!(
            (fleet.states("b"), count),
            (vec!["failed".into()], deferrals)
        );
    }
}

#[test]
fn a_worker_that_does_not_seal_changes_gets_no_lane_in_a_repository() {
    let mut fleet = Fleet::new().worker_with(
        "old",
        9,
        vec![Offer {
            program: "git".into(),
            ..Offer::default()
        }],
    );
    let repo = Some(
        Repo {
            url: "/r.git".into(),
            ..Repo::default()
        }
        .into(),
    );
    fleet.submit_with(
        BatchSettings { repo, ..named("b") },
        [merging("a"), lane("plain")],
    );
    assert_eq!(fleet.states("b"), ["no_worker", "running"]);
}
