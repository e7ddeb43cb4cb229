//! Whatever has happened, what a leader worked out step by step is what its successor derives from
//! the store.

use std::time::Duration;

use laneway_proto::{BatchSettings, Ending, LaneSpec, Verb};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::fleet::{Fleet, lane};

const LANES: usize = 8;

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_failover_changes_no_lane_and_all_work_ends(
        edges in vec(0u32..256, LANES),
        after_failure in 0..3,
        steps in vec((0..12, 0..LANES, any::<bool>()), 0..40),
    ) {
        let mut fleet = Fleet::new().worker("w", 2, 1000);
        let spec = |(n, edges): (u32, &u32)| {
            LaneSpec { needs: (0..n).filter(|need| edges >> need & 1 == 1).collect(), retries: n % 2, ..lane(&n.to_string()) }
        };
        fleet.submit_with(BatchSettings { name: "b".into(), after_failure, ..Default::default() }, (0..).zip(&edges).map(spec));
        for (what, which, check) in steps {
            let running = fleet.running();
            match (what, running.get(which % 2)) {
                (0..3, Some(lane)) => fleet.finish(lane, Ending::Succeeded),
                (3..5, Some(lane)) => fleet.finish(lane, Ending::Failed),
                (5, Some(lane)) => fleet.finish(lane, Ending::Lost),
                (6, _) => _ = fleet.change(Verb::Cancel, "b", &which.to_string()),
                (7, _) => _ = fleet.change(Verb::Cancel, "b", ""),
                (8 | 9, _) => _ = fleet.change(Verb::Retry, "b", &which.to_string()),
                (10, _) if which % 2 == 0 => _ = fleet.change(Verb::RetryFailed, "b", ""),
                (10, _) => _ = fleet.change(Verb::Retry, "b", ""),
                _ => fleet.pass(Duration::from_secs(1)),
            }
            if check {
                let before = fleet.lanes("b");
                fleet.fail_over();
                prop_assert_eq!(before, fleet.lanes("b"));
            }
        }
        fleet.pass(Duration::from_secs(2));
        while let Some(lane) = fleet.running().pop() {
            fleet.finish(&lane, Ending::Succeeded);
        }
        let states = fleet.states("b");
        prop_assert!(states.iter().all(|state| ["succeeded", "failed", "skipped", "cancelled"].contains(&&**state)), "{states:?}");
    }
}
