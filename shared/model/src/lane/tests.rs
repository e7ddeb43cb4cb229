//! The lane's split, and its conversions.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

type Edit = fn(&mut Lane, String);

const OF_WORK: [Edit; 9] = [
    |lane, text| lane.work.task = Task::Command(vec![text]),
    |lane, text| {
        let agent = AgentTask {
            name: "claude".into(),
            model: Some(text),
            tools: Some(vec![]),
            ..Default::default()
        };
        lane.work.task = Task::Agent(agent.into());
    },
    |lane, text| _ = lane.work.env.insert(text, String::new()),
    |lane, text| lane.work.pass_env.push(text),
    |lane, text| lane.work.database = Some(text),
    |lane, text| {
        lane.work
            .evidence
            .extend([Evidence::Sql, Evidence::Mcp(text)])
    },
    |lane, text| lane.work.done_if = Some(vec![text]),
    |lane, text| lane.work.verify = Some(vec![text]),
    |lane, text| lane.work.outputs.push(text),
];

const OF_THE_REST: [Edit; 10] = [
    |lane, text| lane.title = text,
    |lane, text| lane.needs.prefix = Some(text),
    |lane, _| lane.needs.cpus = Some(Amount::Share(0)),
    |lane, _| lane.needs.cost_max = Some(Usd::ZERO),
    |lane, _| lane.policy.priority = Priority::FIRST,
    |lane, _| lane.policy.cache = true,
    |lane, text| lane.policy.inputs.push(text),
    |lane, text| lane.landing.base = Some(text),
    |lane, _| lane.provenance.part_of = Some(LaneIndex(0)),
    |lane, _| {
        lane.provenance.joined = Some(Joined {
            at: Wall(0),
            epoch: 1,
        })
    },
];

fn any_lane() -> impl Strategy<Value = Lane> {
    vec(option::of("[a-c]"), OF_WORK.len() + OF_THE_REST.len()).prop_map(|texts| {
        let mut lane = Lane::default();
        for (edit, text) in OF_WORK.iter().chain(&OF_THE_REST).zip(texts) {
            if let Some(text) = text {
                edit(&mut lane, text);
            }
        }
        lane
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_lane_comes_back_from_its_message_as_it_was(lane in any_lane()) {
        prop_assert_eq!(Lane::from(laneway_proto::LaneSpec::from(lane.clone())), lane);
    }

    #[test]
    fn an_edit_changes_the_key_and_counts_as_a_change_just_if_it_is_to_the_work(lane in any_lane()) {
        for (edits, is_work) in [(&OF_WORK[..], true), (&OF_THE_REST[..], false)] {
            for edit in edits {
                let mut edited = lane.clone();
                edit(&mut edited, "other".into());
                prop_assert_eq!(edited.key_bytes() != lane.key_bytes(), is_work);
                prop_assert_eq!(edited.differs_from(&lane), is_work);
            }
        }
    }
}

#[test]
fn another_folder_is_a_change_but_shares_the_cache() {
    let here = Lane::default();
    let mut there = here.clone();
    there.landing.workspace = Workspace::Dir("/srv/other".into());

    assert!(there.differs_from(&here));
    assert_eq!(there.key_bytes(), here.key_bytes());
}
