//! Lanes that the file of a `run` drops, and later has again.

use std::time::Duration;

use laneway_proto::{Ending, LaneResult, Report, Rerun, Verb};

use super::fleet::{Fleet, lane, saying};

/// `x` runs, and `y` waits for the one slot.
fn pair() -> Fleet {
    let mut fleet = Fleet::new();
    fleet.run("b", Rerun::IfUnfinished, &[lane("x"), lane("y")]);
    assert_eq!(fleet.grants(), ["x"]);
    fleet
}

/// The file drops `x`, then `x` reports a success from the spool, and then the file has `x` again.
fn report_late(fleet: &mut Fleet) {
    fleet.run("b", Rerun::IfUnfinished, &[lane("y")]);
    fleet.pass(Duration::from_secs(1));
    fleet.hello(0);
    fleet.finish("x", Ending::Succeeded);
    fleet.run("b", Rerun::IfUnfinished, &[lane("x"), lane("y")]);
}

#[test]
fn a_late_success_counts_though_its_lane_was_dropped_meanwhile() {
    let mut fleet = pair();
    fleet.free_the_lock_of(0);
    report_late(&mut fleet);
    assert_eq!(fleet.states("b"), ["succeeded", "running"]);
}

#[test]
fn a_late_success_does_not_undo_the_cancel_of_a_dropped_lane() {
    let mut fleet = pair();
    fleet.free_the_lock_of(0);
    fleet.change(Verb::Cancel, "b", "x").unwrap();
    report_late(&mut fleet);
    assert_eq!(fleet.states("b"), ["cancelled", "running"]);
}

#[test]
fn a_question_stays_open_when_a_resume_brings_its_lane_back() {
    let mut fleet = pair();
    let question = Report {
        ending: Ending::NeedsHuman.into(),
        asks: true,
        ..Report::default()
    };
    fleet.report("x", question);

    fleet.run("b", Rerun::IfUnfinished, &[lane("y")]);
    fleet.run("b", Rerun::Resume, &[lane("x"), lane("y")]);
    assert_eq!(fleet.states("b"), ["needs_human", "running"]);
}

#[test]
fn no_lane_can_be_blocked_on_a_dropped_lane_that_still_runs() {
    let mut fleet = Fleet::new();
    fleet.run_with_slots(2, "b", Rerun::IfUnfinished, &[lane("x"), lane("y")]);
    fleet.run("b", Rerun::IfUnfinished, &[lane("y")]);

    let result = LaneResult {
        needs: vec!["x".into()],
        ..LaneResult::default()
    };
    fleet.report("y", saying(Ending::Blocked, result));
    fleet.finish("x", Ending::Failed);
    assert_eq!(fleet.states("b"), ["failed"]);
}
