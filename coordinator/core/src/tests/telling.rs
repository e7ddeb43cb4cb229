//! Messages to agents that run, and the slots that agents have beyond those of commands.

use laneway_proto::{ChangeRequest, Changed, Ending, Land, LaneSpec, Report, Verb};

use super::fleet::{Fleet, lane, many};
use super::repository::{agent, in_a_repo, pushed};
use crate::Refusal;

fn at_work(lanes: impl IntoIterator<Item = LaneSpec>) -> Fleet {
    let mut fleet = Fleet::with_git(4);
    fleet.submit_with(in_a_repo("b"), lanes);
    fleet
}

impl Fleet {
    fn tell(&mut self, lane: &str, message: &str) -> Result<Changed, Refusal> {
        self.ask(ChangeRequest {
            batch: "b".into(),
            lane: lane.into(),
            verb: Verb::Tell.into(),
            message: message.into(),
            key: message.into(),
            ..ChangeRequest::default()
        })
    }

    /// The ids of the messages in the lane's grant, and its reply if that is news.
    fn briefed(&self, lane: &str) -> (Vec<u64>, String) {
        let briefing = self.grant_of(lane).briefing.clone().unwrap();
        let reply = briefing
            .reply
            .filter(|reply| !reply.is_heard)
            .unwrap_or_default();
        (
            briefing.messages.iter().map(|it| it.id).collect(),
            reply.text,
        )
    }
}

#[test]
fn a_message_is_sent_at_once_again_by_a_successor_and_with_the_next_grant_after_a_loss() {
    let mut fleet = at_work([agent("a")]);
    fleet.tell("a", "one").unwrap();
    fleet.tell("a", "one").unwrap();
    fleet.fail_over();
    assert_eq!(fleet.told, [["one"], ["one"]]);

    fleet.finish("a", Ending::Lost);
    let (ids, reply) = fleet.briefed("a");
    assert_eq!((ids.len(), &*reply), (1, ""));
    fleet.report(
        "a",
        Report {
            heard: ids[0],
            ..pushed(0)
        },
    );
    assert_eq!(fleet.states("b"), ["merge_queue"]);
}

#[test]
fn a_change_is_not_merged_before_its_agent_has_had_a_message_that_came_too_late() {
    let mut fleet = at_work([agent("a")]);
    fleet.tell("a", "heard").unwrap();
    fleet.finish("a", Ending::Lost);
    let heard = fleet.briefed("a").0[0];
    fleet.tell("a", "late").unwrap();

    fleet.report("a", Report { heard, ..pushed(0) });
    assert_eq!(fleet.briefed("a"), (vec![], "late".into()));
    assert_eq!(
        fleet.grant_of("a").checkout.as_ref().unwrap().replied_for,
        3
    );
    assert_eq!(fleet.running.len(), 1, "no check has begun");
    fleet.report("a", pushed(0));
    assert_eq!(fleet.states("b"), ["merge_queue"]);
}

#[test]
fn a_lane_that_waits_or_has_failed_gets_it_when_it_starts_and_a_running_command_cannot() {
    let later = LaneSpec {
        needs: vec![0],
        ..agent("later")
    };
    let first = LaneSpec {
        land: Land::None.into(),
        ..lane("first")
    };
    let mut fleet = at_work([first, later]);
    assert!(
        matches!(fleet.tell("first", "x"), Err(Refusal::Conflict(it)) if it.contains("runs a command"))
    );
    assert!(fleet.tell("later", " ").is_err());
    fleet.tell("later", "before").unwrap();

    fleet.finish("first", Ending::Failed);
    fleet.tell("first", "again").unwrap();
    assert_eq!(
        fleet.grant_of("first").variables["LANEWAY_MESSAGE"],
        "again"
    );
    fleet.finish("first", Ending::Succeeded);
    assert_eq!(fleet.briefed("later").1, "before");
    assert!(fleet.tell("first", "too late").is_err() && fleet.told.is_empty());
}

#[test]
fn agents_take_the_slots_that_commands_may_not() {
    let mut fleet = Fleet::with_git(4);
    fleet.limit_commands(1);
    fleet.submit_with(
        in_a_repo("b"),
        many(3, lane("")).chain([agent("a"), agent("b")]),
    );
    fleet.fail_over();
    assert_eq!(fleet.running(), ["0", "a", "b"]);

    fleet.finish("a", Ending::Failed);
    assert_eq!(fleet.running(), ["0", "b"]);
    fleet.finish("0", Ending::Succeeded);
    assert_eq!(fleet.running(), ["b", "1"]);
}
