//! Fair share among owners, and the maintenance share within a batch.

use laneway_proto::{
    BatchSettings, BatchState, Ending, FleetSpec, LaneSpec, Maintenance, OwnerSpec, Verb,
};

use super::fleet::{Fleet, lane, named};

fn lanes(letter: char, count: usize) -> impl Iterator<Item = LaneSpec> {
    (0..count).map(move |number| LaneSpec {
        maintenance: letter == 'M',
        ..lane(&format!("{letter}{number}"))
    })
}

fn owned(owner: &str) -> BatchSettings {
    BatchSettings {
        owner: owner.into(),
        ..named(owner)
    }
}

fn shared(when_idle: bool) -> BatchSettings {
    BatchSettings {
        maintenance: Some(Maintenance {
            share: 250_000,
            when_idle,
        }),
        ..named("b")
    }
}

fn letters(ids: &[String]) -> String {
    ids.iter().map(|id| &id[..1]).collect()
}

/// Ends each lane as it starts, with a failover after each.
fn run_all(fleet: &mut Fleet) -> String {
    while let Some(lane) = fleet.running().pop() {
        fleet.finish(&lane, Ending::Succeeded);
        fleet.fail_over();
    }
    letters(&fleet.grants())
}

#[test]
fn within_a_priority_the_owner_with_the_fewest_running_for_its_weight_goes_first() {
    let heavy = OwnerSpec {
        weight: Some(2000),
        ..OwnerSpec::default()
    };
    let mut fleet = Fleet::new().with(FleetSpec {
        owners: [("b".into(), heavy)].into(),
        ..FleetSpec::default()
    });
    fleet.submit_with(owned("a"), lanes('a', 20));
    fleet.submit_with(owned("b"), lanes('b', 20));
    fleet.submit_with(
        owned("c"),
        lanes('c', 20).map(|lane| LaneSpec {
            priority: Some(3),
            ..lane
        }),
    );
    let mut fleet = fleet.worker("w", 9, 1000);
    assert_eq!(letters(&fleet.grants()).replace('b', ""), "aaa");
    ["b0", "a0", "b1"]
        .iter()
        .for_each(|lane| fleet.finish(lane, Ending::Succeeded));
    assert_eq!(letters(&fleet.grants()), "bab");
}

#[test]
fn equal_owners_take_turns_at_a_single_slot() {
    let mut fleet = Fleet::new();
    ["a", "b"]
        .iter()
        .for_each(|owner| fleet.submit_with(owned(owner), lanes(owner.chars().next().unwrap(), 3)));
    let mut fleet = fleet.worker("w", 1, 1000);
    (0..4).for_each(|_| fleet.finish(&fleet.running()[0], Ending::Succeeded));
    assert_eq!(letters(&fleet.grants()), "ababa");
}

#[test]
fn an_owners_lanes_get_no_priority_above_its_top() {
    let modest = OwnerSpec {
        top_priority: 2,
        ..OwnerSpec::default()
    };
    let mut fleet = Fleet::new().with(FleetSpec {
        owners: [("a".into(), modest)].into(),
        ..FleetSpec::default()
    });
    fleet.submit_with(
        owned("a"),
        [LaneSpec {
            priority: Some(0),
            ..lane("pushy")
        }],
    );
    fleet.submit_with(
        owned("b"),
        [LaneSpec {
            priority: Some(1),
            ..lane("urgent")
        }],
    );
    assert_eq!(fleet.worker("w", 2, 1000).grants(), ["urgent", "pushy"]);
}

#[test]
fn a_share_of_a_quarter_gives_every_fourth_start_to_maintenance_across_failovers() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit_with(shared(true), lanes('M', 4).chain(lanes('F', 7)));
    assert_eq!(run_all(&mut fleet), "FFFMFFFMFMM");
}

#[test]
fn urgent_features_go_before_maintenance_that_is_due() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    let urgent = lanes('U', 5).map(|lane| LaneSpec {
        priority: Some(1),
        ..lane
    });
    fleet.submit_with(
        shared(true),
        lanes('M', 2).chain(lanes('F', 2)).chain(urgent),
    );
    assert_eq!(run_all(&mut fleet), "UUUUUMFMF");
}

#[test]
fn maintenance_that_is_never_admitted_is_parked_until_someone_resumes_it() {
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit_with(shared(false), lanes('M', 3).chain(lanes('F', 3)));
    assert_eq!(run_all(&mut fleet), "FFFM");
    assert_eq!(
        (fleet.batch("b").state(), &*fleet.states("b")[2]),
        (BatchState::Parked, "maintenance_share")
    );
    fleet.change(Verb::Resume, "b", "").unwrap();
    assert_eq!(run_all(&mut fleet), "MM");
}

#[test]
fn a_feature_that_needs_maintenance_does_not_wait_for_it_for_ever() {
    let mut fleet = Fleet::new().worker("w", 4, 1000);
    fleet.submit_with(
        shared(true),
        lanes('M', 1).chain(lanes('F', 1).map(|lane| LaneSpec {
            needs: vec![0],
            ..lane
        })),
    );
    assert_eq!(run_all(&mut fleet), "MF");
}
