//! Lanes whose usual costs differ wait in one line, and each reserves its own.

use laneway_proto::{BatchSettings, Ending, LaneSpec};

use super::fleet::{Fleet, cents, lane, named};

fn costing(id: &str, usual: u64) -> LaneSpec {
    LaneSpec {
        usual_cost: cents(usual),
        ..lane(id)
    }
}

fn under_a_cap(cap: u64, lanes: impl IntoIterator<Item = LaneSpec>) -> Fleet {
    let mut fleet = Fleet::new().worker("w", 9, 1000);
    fleet.submit_with(
        BatchSettings {
            budget: Some(cents(cap)),
            ..named("b")
        },
        lanes,
    );
    fleet
}

#[test]
fn lanes_that_differ_only_in_their_usual_cost_wait_as_one() {
    let mut fleet = under_a_cap(
        100,
        (0..50).map(|number| costing(&format!("l{number}"), 60 + number)),
    );
    fleet.pass(std::time::Duration::from_secs(10));
    assert_eq!(fleet.running(), ["l0"]);
    assert_eq!(
        fleet
            .notes
            .iter()
            .filter(|note| note.starts_with("waits"))
            .count(),
        1
    );
}

#[test]
fn the_first_lanes_that_fit_go_past_one_for_which_money_is_short() {
    let costs = [
        ("a", 50),
        ("large", 60),
        ("b", 30),
        ("c", 25),
        ("d", 5),
        ("e", 10),
    ];
    let mut fleet = under_a_cap(100, costs.map(|(id, usual)| costing(id, usual)));
    assert_eq!(fleet.grants(), ["a", "b", "d", "e"]);

    fleet.finish("a", Ending::Succeeded);
    assert_eq!(fleet.grants(), ["c"]);
    fleet.finish("b", Ending::Succeeded);
    assert_eq!(fleet.grants(), ["large"]);
}
