//! The inbox, and what clears it or removes a batch.

use std::time::Duration;

use laneway_model::inbox;
use laneway_proto::{
    ChangeRequest, DeleteRequest, Ending, InboxRequest, LaneResult, LaneSpec, ListRequest, Report,
    Verb,
};

use super::fleet::{Fleet, cents, lane, many, minutes, saying};
use crate::requests::TakeCensus;
use crate::{Refusal, StoredBatch};

impl Fleet {
    /// The subjects of the items, oldest first. Every count of them must agree.
    fn inbox(&mut self, limit: u32) -> Vec<String> {
        let page = self
            .ask(InboxRequest {
                limit,
                batch: String::new(),
            })
            .unwrap();
        let mut items = page.items;
        for name in page.archives {
            let layers = name
                .layers
                .iter()
                .map(|version| self.layers[version].clone());
            let stored = StoredBatch::from_archive(layers.collect()).unwrap();
            items.extend(crate::inbox::of_archive(
                stored,
                page.limit,
                Default::default(),
            ));
        }
        items.sort_by_key(|item| item.since);

        let batches = self.ask(ListRequest::default()).unwrap().batches;
        assert_eq!(
            batches.iter().map(|it| u64::from(it.inbox)).sum::<u64>(),
            page.total
        );
        assert_eq!(self.ask(TakeCensus).unwrap().inbox, page.total);
        items.truncate(page.limit);
        assert_eq!(items.len() as u64, page.total.min(limit.into()));
        items
            .iter()
            .map(|item| format!("{} {}", item.batch, inbox::subject(item)))
            .collect()
    }

    fn fails(&mut self, lane: &str) {
        self.pass(Duration::from_secs(1));
        self.finish(lane, Ending::Failed);
    }
}

#[test]
fn the_oldest_item_comes_first_whether_its_batch_runs_or_is_archived() {
    let mut fleet = Fleet::new().worker("w", 9, 1000);
    fleet.submit("long", [lane("x"), lane("asks"), lane("runs")]);
    fleet.submit("slow", [lane("s")]);
    fleet.submit("short", [lane("a"), lane("b")]);
    ["b", "x", "a", "s"]
        .into_iter()
        .for_each(|lane| fleet.fails(lane));
    fleet.pass(Duration::from_secs(1));
    fleet.report(
        "asks",
        Report {
            asks: true,
            ..saying(Ending::NeedsHuman, LaneResult::default())
        },
    );
    let all = [
        "short@1 b failed",
        "long@1 x failed",
        "short@1 a failed",
        "slow@1 s failed",
        "long@1 asks asks",
    ];
    assert_eq!(fleet.inbox(9), all);

    fleet.archive();
    fleet.fail_over();
    assert_eq!(fleet.inbox(9), all);
    assert_eq!(fleet.inbox(1), all[..1]);
}

#[test]
fn a_dismissed_lane_stays_out_until_it_fails_again_and_its_batch_keeps_its_end() {
    let mut fleet = Fleet::new().worker("w", 9, 1000);
    fleet.submit("b", [lane("a"), lane("b"), lane("fine")]);
    fleet.finish("fine", Ending::Succeeded);
    ["a", "b"].into_iter().for_each(|lane| fleet.fails(lane));
    let end = fleet.batch("b").finished_at;
    fleet.archive();

    assert!(matches!(
        fleet.change(Verb::Dismiss, "b", "fine"),
        Err(Refusal::Conflict(_))
    ));
    fleet.change(Verb::Dismiss, "b", "a").unwrap();
    fleet.archive();
    fleet.fail_over();
    assert_eq!(fleet.inbox(9), ["b@1 b failed"]);
    assert_eq!(fleet.change(Verb::Dismiss, "b", "").unwrap().lanes, 1);
    assert_eq!(
        (fleet.inbox(9).len(), fleet.batch("b").finished_at),
        (0, end)
    );

    fleet.change(Verb::Retry, "b", "").unwrap();
    fleet.fails("a");
    assert_eq!(fleet.inbox(9), ["b@1 a failed"]);
}

#[test]
fn a_raised_cap_frees_its_lane_and_outlasts_an_update() {
    let capped = || LaneSpec {
        cost_max: Some(cents(100)),
        ..lane("a")
    };
    let raise = |to| ChangeRequest {
        batch: "b".into(),
        verb: Verb::Set.into(),
        cost_max: Some(cents(to)),
        ..ChangeRequest::default()
    };
    let mut fleet = Fleet::new().worker("w", 1, 1000);
    fleet.submit("b", [capped()]);
    assert!(fleet.ask(raise(200)).is_err());
    fleet.report(
        "a",
        Report {
            ending: Ending::Failed.into(),
            spent: cents(100),
            refused: cents(10),
            ..Report::default()
        },
    );
    assert_eq!(fleet.inbox(9), ["b@1 1 lane parked (budget)"]);

    fleet.change(Verb::Pause, "b", "").unwrap();
    fleet.change(Verb::Resume, "b", "").unwrap();
    assert!(fleet.ask(raise(50)).is_err());
    assert_eq!(fleet.ask(raise(200)).unwrap().lanes, 1);
    fleet.finish("a", Ending::Lost);
    fleet.update("b", [capped()]);
    fleet.fail_over();
    assert_eq!(
        (fleet.running(), fleet.inbox(9)),
        (vec!["a".into()], vec![])
    );
}

#[test]
fn a_deleted_batch_stays_gone_and_a_successor_removes_the_rest() {
    let delete = |batch: &str| DeleteRequest {
        batch: batch.into(),
        key: batch.into(),
    };
    let mut fleet = Fleet::new().worker("w", 9, 1000);
    fleet.submit("old", [lane("a")]);
    fleet.fails("a");
    fleet.archive();
    fleet.config.archive_after = Duration::MAX;
    fleet.fail_over();
    fleet.submit("new", many(2, lane("")));
    fleet.fails("0");
    assert!(
        matches!(fleet.ask(delete("new@1")), Err(Refusal::Conflict(it)) if it.contains("not finished"))
    );
    fleet.fails("1");
    assert!(
        matches!(fleet.ask(delete("new")), Err(Refusal::Conflict(it)) if it.contains("`new@1`"))
    );

    for name in ["old", "new"] {
        assert_eq!(
            fleet.ask(delete(&format!("{name}@1"))),
            Ok(Some(name.into()))
        );
    }
    fleet.notes.clear();
    fleet.fail_over();
    assert_eq!(fleet.ask(delete("new@1")), Ok(None));
    assert!(fleet.inbox(9).is_empty() && fleet.change(Verb::Retry, "new", "").is_err());
    fleet.pass(minutes(1));
    assert!(fleet.notes.iter().filter(|note| *note == "purge").count() >= 2);
    assert!(
        fleet
            .store
            .keys()
            .all(|key| !key.starts_with("lanes/") && !key.starts_with("specs/"))
    );
}
