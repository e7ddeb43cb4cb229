//! Lanes that are blocked, split, or leave follow-ups.

use laneway_proto::{AddedLane, Ending, LaneResult, LaneSpec, Report, Verb};

use super::fleet::{Fleet, lane, on, saying};

pub fn adding(ending: Ending, ids: &[&str]) -> Report {
    let lanes = ids
        .iter()
        .map(|id| AddedLane {
            spec: Some(lane(id)),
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

fn blocked_on(id: &str) -> Report {
    saying(
        Ending::Blocked,
        LaneResult {
            needs: vec![id.into()],
            ..LaneResult::default()
        },
    )
}

/// `x` runs, and `after` needs it.
fn pair() -> Fleet {
    let mut fleet = Fleet::new().worker("w", 9, 1000);
    fleet.submit(
        "b",
        [
            lane("x"),
            LaneSpec {
                needs: vec![0],
                ..lane("after")
            },
        ],
    );
    fleet
}

#[test]
fn the_dependents_of_a_split_lane_wait_for_all_its_parts() {
    let mut fleet = pair();
    fleet.report("x", adding(Ending::Split, &["p", "q"]));
    fleet.report("q", adding(Ending::Split, &["r"]));
    fleet.finish("p", Ending::Succeeded);
    fleet.fail_over();
    assert_eq!(
        fleet.lanes("b")[1].reason.as_ref().unwrap().message,
        "needs `r`, which is running"
    );
    fleet.finish("r", Ending::Failed);
    assert_eq!(fleet.lanes("b")[1].detail, "needs `r`, which failed");
    fleet.change(Verb::Retry, "b", "").unwrap();
    fleet.finish("r", Ending::Succeeded);
    assert_eq!(
        fleet.states("b"),
        ["split", "running", "succeeded", "split", "succeeded"]
    );
}

#[test]
fn follow_ups_hold_up_no_dependent() {
    let mut fleet = pair();
    fleet.report("x", adding(Ending::Succeeded, &["more"]));
    assert_eq!(fleet.states("b"), ["succeeded", "running", "running"]);
}

#[test]
fn a_lane_is_blocked_at_most_twice() {
    let mut fleet = pair();
    for id in ["p", "q"] {
        fleet.report("x", adding(Ending::Blocked, &[id]));
        fleet.fail_over();
        assert_eq!(fleet.running(), [id]);
        fleet.finish(id, Ending::Succeeded);
    }
    fleet.report("x", blocked_on("p"));
    assert_eq!(fleet.states("b")[..2], ["failed", "skipped"]);
}

#[test]
fn lanes_are_added_three_levels_deep() {
    let mut fleet = pair();
    [("x", "1"), ("1", "2"), ("2", "3"), ("3", "4")]
        .iter()
        .for_each(|(lane, part)| fleet.report(lane, adding(Ending::Split, &[part])));
    assert_eq!(
        fleet.lanes("b").pop().unwrap().detail,
        "it adds lanes 4 levels deep, and the limit is 3"
    );
}

#[test]
fn a_wrong_change_to_the_graph_fails_the_lane_by_name_and_adds_nothing() {
    let foreign = LaneResult {
        lanes: vec![AddedLane {
            spec: Some(on("theirs", "p")),
            needs: Vec::new(),
        }],
        ..LaneResult::default()
    };
    let cases = [
        (
            blocked_on("aftr"),
            "`aftr`, which is not in this batch; did you mean `after`?",
        ),
        (blocked_on("after"), "x → after → x"),
        (
            adding(
                Ending::Split,
                &["1", "2", "3", "4", "5", "6", "7", "8", "9"],
            ),
            "9 lanes, and the limit is 8",
        ),
        (
            adding(Ending::Succeeded, &["after"]),
            "`after`, and the batch already has one",
        ),
        (saying(Ending::Split, foreign), "the account `theirs`"),
    ];
    for (report, words) in cases {
        let mut fleet = pair();
        fleet.report("x", report);
        assert!(
            fleet.lanes("b")[0].detail.contains(words),
            "{:?}",
            fleet.lanes("b")[0]
        );
        assert_eq!(fleet.states("b"), ["failed", "skipped"]);
    }
}
