//! What a batch that grows writes to the store and to the blob store.

use laneway_proto::{BatchState, Ending, LaneSpec, LaneState, ListRequest, Verb};

use super::fleet::{Fleet, lane, minutes, sized};
use super::growth::adding;
use crate::Refusal;

fn lanes(count: usize) -> impl Iterator<Item = LaneSpec> {
    (0..count).map(|number| lane(&format!("l{number}")))
}

fn finish_all(fleet: &mut Fleet) {
    while let Some(lane) = fleet.running().pop() {
        fleet.finish(&lane, Ending::Succeeded);
    }
}

/// The bytes that `change` writes to the store.
fn written_by(fleet: &mut Fleet, change: impl FnOnce(&mut Fleet)) -> usize {
    let before = fleet.written;
    change(fleet);
    fleet.written - before
}

/// The batch `b` has run these lanes, and is in the blob store.
fn archived(count: usize) -> Fleet {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit("b", lanes(count));
    finish_all(&mut fleet);
    fleet.archive();
    fleet
}

#[test]
fn a_follow_up_and_an_update_write_no_more_in_a_large_batch_than_in_a_small_one() {
    let [small, large] = [3, 3000].map(|count| {
        let mut fleet = Fleet::new().worker("w", 1, 1000);
        fleet.submit("b", lanes(count));
        let written = written_by(&mut fleet, |fleet| {
            fleet.report("l0", adding(Ending::Succeeded, &["more"]));
            fleet.update("b", lanes(count).chain([lane("new")]));
        });

        let before = fleet.batch("b").counts;
        fleet.fail_over();
        assert_eq!(fleet.batch("b").counts, before);
        assert_eq!(before.iter().sum::<u32>() as usize, count + 2);
        written
    });
    assert!(large < small + 50, "{large} bytes against {small}");
}

#[test]
fn an_archived_batch_takes_an_update_without_coming_back_to_the_store() {
    let [small, large] = [3, 1000].map(|count| {
        let mut fleet = archived(count);
        let written = written_by(&mut fleet, |fleet| {
            fleet.update("b", lanes(count).chain([lane("new")]))
        });
        fleet.fail_over();
        assert_eq!(fleet.running(), ["new"]);
        finish_all(&mut fleet);
        fleet.archive();

        assert_eq!(fleet.layers.len(), 2);
        assert!(
            !fleet
                .store
                .keys()
                .any(|key| key.starts_with("specs/") || key.starts_with("lanes/"))
        );
        let succeeded = fleet.batch("b").counts[LaneState::Succeeded as usize];
        assert_eq!(succeeded as usize, count + 1);
        assert_eq!(fleet.states("b")[0], "succeeded");
        written + fleet.layers.last_key_value().unwrap().1.len()
    });
    assert!(large < small + 50, "{large} bytes against {small}");
}

#[test]
fn a_later_layer_replaces_what_an_earlier_one_has_of_a_lane() {
    let mut fleet = Fleet::new().worker("w", 2, 1000);
    fleet.submit("b", [lane("good"), lane("flaky")]);
    fleet.finish("good", Ending::Succeeded);
    for ending in [Ending::Failed, Ending::Failed] {
        fleet.finish("flaky", ending);
        fleet.archive();
        fleet.change(Verb::Retry, "b", "flaky").unwrap();
    }
    fleet.finish("flaky", Ending::Succeeded);
    fleet.archive();

    assert_eq!(fleet.layers.len(), 3);
    assert_eq!(fleet.states("b"), ["succeeded", "succeeded"]);
}

#[test]
fn a_batch_whose_layer_is_lost_is_set_aside_whole_and_stops_no_other() {
    let mut fleet = archived(2);
    let waiting = LaneSpec {
        runs_on: vec!["nobody".into()],
        ..lane("new")
    };
    fleet.update("b", lanes(2).chain([waiting]));
    let of_batches = |fleet: &Fleet| {
        let mut records = fleet.store.clone();
        records.retain(|key, _| {
            ["batches/", "specs/", "lanes/"]
                .iter()
                .any(|kind| key.starts_with(kind))
        });
        records
    };
    let (records, layers) = (of_batches(&fleet), std::mem::take(&mut fleet.layers));

    fleet.config.retention = minutes(1);
    fleet.fail_over();
    fleet.pass(minutes(5));
    let refusal = fleet.change(Verb::Cancel, "b", "").unwrap_err();
    assert!(
        matches!(&refusal, Refusal::Conflict(why) if why.contains("b@1 is set aside")),
        "{refusal:?}"
    );
    assert_eq!(of_batches(&fleet), records);
    let listed = fleet.ask(ListRequest::default()).unwrap().batches;
    assert_eq!(listed[0].state(), BatchState::Parked);
    assert!(!fleet.notes.contains(&"purge".into()));
    fleet.submit("other", [lane("free")]);
    assert_eq!(fleet.states("other"), ["running"]);

    fleet.layers = layers;
    fleet.fail_over();
    assert_eq!(fleet.states("b")[..2], ["succeeded", "succeeded"]);
}

#[test]
#[should_panic(expected = "the blob store lacks it")]
fn no_leader_serves_without_the_layers_of_a_batch_whose_lanes_run() {
    let mut fleet = archived(2);
    fleet.update("b", lanes(2).chain([lane("new")]));
    assert_eq!(fleet.running(), ["new"]);

    fleet.layers.clear();
    fleet.fail_over();
}

#[test]
fn a_batch_that_keeps_growing_does_not_starve_its_large_lane() {
    let mut fleet = Fleet::new().worker("w", 4, 1000);
    fleet.submit("hog", [sized("hog", 300)]);
    let small = |round: usize| (0..=round).map(|number| sized(&format!("s{number}"), 300));

    fleet.submit("b", [sized("large", 900)].into_iter().chain(small(0)));
    for round in 1..60 {
        fleet.pass(minutes(1));
        fleet.update("b", [sized("large", 900)].into_iter().chain(small(round)));
        let oldest = fleet.running().remove(0);
        fleet.finish(&oldest, Ending::Succeeded);
        if fleet.running().contains(&"large".into()) {
            return;
        }
    }
    panic!("the large lane never started");
}
