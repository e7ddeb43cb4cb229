//! Open batches: the limits on turns and on posts, and how finished lanes leave. The simulator has
//! people who act at any moment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use laneway_model::issue::Brief;
use laneway_proto::{
    BatchSettings, ChangeState, Ending, Land, LaneSpec, PostKind, Readiness, Report, SourceSpec,
};

use super::fleet::{Fleet, lane, minutes};
use super::pull_requests::with_a_forge;
use super::repository::{agent, pushed};
use crate::Input;
use crate::source::{
    Findings, Mark, Order, Poll, PullState, SeenIssue, SeenPull, SourceAnswer, SourceReply,
    SourceTask, Word, lane_id,
};

const SECOND: Duration = Duration::from_secs(1);

/// An open batch, and a tracker on which no mark ever changes unless the test says so.
struct Tracked {
    fleet: Fleet,
    /// The open issues, each with what it needs.
    open: BTreeMap<u32, Vec<String>>,
    /// What has been said on the pull request 1.
    words: Vec<Word>,
    pull_mark: u64,
    statuses: BTreeSet<String>,
    retired: BTreeSet<String>,
}

impl Tracked {
    fn new(template: LaneSpec) -> Self {
        let source = SourceSpec {
            label: "laneway".into(),
            poll_us: 1_000_000,
            trust: vec!["writers".into()],
            max_open: 10,
            rounds: 3,
            template: Some(template),
            ..SourceSpec::default()
        };
        let mut fleet = Fleet::with_git(64);
        fleet.submit_with(
            BatchSettings {
                source: Some(source.into()),
                ..with_a_forge()
            },
            [],
        );

        let (open, words, statuses, retired) = Default::default();
        Self {
            fleet,
            open,
            words,
            pull_mark: 1,
            statuses,
            retired,
        }
    }

    /// The lane of the issue 1 has the pull request 1.
    fn with_a_pull() -> Self {
        let mut tracked = Self::new(LaneSpec {
            land: Land::Pr.into(),
            ..agent("template")
        });
        tracked.open.insert(1, Vec::new());
        tracked.pass(2);
        assert_eq!(tracked.turns(), 1);
        tracked
    }

    fn findings(&self, asked: &Poll, now: laneway_model::time::Wall) -> Findings {
        let seen = |(number, needs): (&u32, &Vec<String>)| {
            let id = number.to_string();
            let is_retired = |take: &u32| self.retired.contains(&lane_id(&id, *take));
            SeenIssue {
                number: Some((*number).into()),
                mark: Mark {
                    value: 1,
                    is_old: true,
                },
                updated_at: now,
                left_at: None,
                retired_takes: (1..).take_while(is_retired).count() as u32,
                brief: Ok(Brief {
                    id: id.clone(),
                    ..Brief::default()
                }),
                is_claimed: None,
                is_pulled_in: false,
                needs: needs.clone(),
                parts: Vec::new(),
                words: Vec::new(),
                status: None,
                id,
            }
        };
        let pull = |(&number, _)| SeenPull {
            number,
            mark: Mark {
                value: self.pull_mark,
                is_old: false,
            },
            head: String::new(),
            base: "main".into(),
            state: PullState::Open,
            words: self.words.clone(),
        };
        let gone = asked
            .known
            .keys()
            .filter(|id| !self.open.contains_key(&id.parse().unwrap()));

        Findings {
            issues: self
                .open
                .iter()
                .map(seen)
                .filter(|it| !asked.known.contains_key(&it.id))
                .collect(),
            gone: gone
                .map(|id| (id.clone(), "its issue was closed".into()))
                .collect(),
            pulls: asked
                .pulls
                .iter()
                .filter(|(_, mark)| **mark != self.pull_mark)
                .map(pull)
                .collect(),
            ..Findings::default()
        }
    }

    fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.fleet.pass(SECOND);
            while let Some(request) = self.fleet.calls.pop() {
                let answer = match request.task {
                    SourceTask::Poll(asked) => {
                        SourceAnswer::Polled(Ok(self.findings(&asked, self.fleet.now())))
                    }
                    SourceTask::Post(posts) => {
                        let statuses = posts.iter().filter(|it| it.post.kind() == PostKind::Status);
                        self.statuses.extend(statuses.map(|it| it.post.on.clone()));
                        SourceAnswer::Posted(posts.into_iter().map(|it| (it, Ok(()))).collect())
                    }
                    SourceTask::Retire(retirement) => {
                        self.retired
                            .extend(retirement.lanes.into_iter().map(|(id, _)| id));
                        SourceAnswer::Retired(true)
                    }
                };
                let reply = SourceReply {
                    batch: request.batch,
                    id: request.id,
                    answer,
                };
                self.fleet.input(Input::Sourced(reply.into()));
            }
        }
    }

    fn write(&mut self, word: Word) {
        self.words.push(Word {
            key: self.words.len() as u64 + 1,
            version: self.words.len() as u64 + 1000,
            ..word
        });
    }

    /// Returns how many turns that causes.
    fn say(&mut self, word: Word) -> usize {
        self.write(word);
        self.pull_mark += 1;
        self.pass(2);
        self.turns()
    }

    /// Each lane that has started pushes.
    fn turns(&mut self) -> usize {
        let started = self.fleet.grants();
        for id in &started {
            let mut report: Report = pushed(1);
            report.change.as_mut().unwrap().set_state(ChangeState::Open);
            let grant = self.fleet.grant_of(id);
            if grant.checkout.as_ref().unwrap().replied_for == grant.number {
                report.phases.insert("work".into(), 1);
            }
            self.fleet.report(id, report);
        }
        started.len()
    }
}

fn comment(is_by_a_bot: bool) -> Word {
    Word {
        text: "Look again.".into(),
        is_by_a_bot,
        ..Word::default()
    }
}

#[test]
fn a_bot_causes_only_the_rounds_until_a_person_speaks() {
    let mut tracked = Tracked::with_a_pull();
    for _ in 0..2 {
        assert_eq!(
            [(); 5].map(|()| tracked.say(comment(true))),
            [1, 1, 1, 0, 0]
        );
        tracked.fleet.fail_over();
        assert_eq!(tracked.say(comment(true)), 0);
        assert_eq!(tracked.say(comment(false)), 1);
    }
}

#[test]
fn a_bot_that_passes_for_a_person_gets_twenty_turns_until_someone_says_retry() {
    let mut tracked = Tracked::with_a_pull();
    assert_eq!(
        (0..25).map(|_| tracked.say(comment(false))).sum::<usize>(),
        20
    );

    assert_eq!(
        tracked.say(Word {
            order: Some(Order::Retry),
            ..Word::default()
        }),
        1
    );
    assert_eq!(tracked.say(comment(false)), 1);
}

#[test]
fn a_check_that_stays_red_gets_the_rounds_and_then_a_person() {
    let mut tracked = Tracked::with_a_pull();
    let turns = [(); 5].map(|()| {
        tracked.fleet.forge_says(minutes(3), |_| Readiness::Red);
        tracked.turns()
    });

    assert_eq!(turns, [1, 1, 1, 0, 0]);
    assert_eq!(tracked.fleet.states("b"), ["needs_human"]);
    assert_eq!(tracked.say(comment(false)), 1);
}

#[test]
fn an_approval_causes_no_turn_when_the_branch_is_brought_up_to_date_and_is_told_at_the_next() {
    let mut tracked = Tracked::with_a_pull();
    assert_eq!(
        tracked.say(Word {
            text: "Fine.".into(),
            is_quiet: true,
            ..Word::default()
        }),
        0
    );
    tracked
        .fleet
        .forge_says(minutes(3), |_| Readiness::Conflict);
    assert_eq!(
        tracked
            .fleet
            .grant_of("1")
            .checkout
            .as_ref()
            .unwrap()
            .replied_for,
        0
    );
    tracked.turns();

    tracked.write(comment(false));
    tracked.pull_mark += 1;
    tracked.pass(2);
    let reply = tracked
        .fleet
        .grant_of("1")
        .briefing
        .as_ref()
        .unwrap()
        .reply
        .as_ref();
    assert_eq!(reply.unwrap().text, "Fine.\n\nLook again.");
}

#[test]
fn a_bot_that_fills_the_room_for_words_does_not_shut_a_person_out() {
    let mut tracked = Tracked::with_a_pull();
    let long = |is_by_a_bot| Word {
        text: "x".repeat(40_000),
        ..comment(is_by_a_bot)
    };
    assert_eq!((0..8).map(|_| tracked.say(long(true))).sum::<usize>(), 3);

    assert_eq!(tracked.say(long(false)), 1);
}

#[test]
fn a_comment_in_the_same_second_as_the_last_is_heard_though_the_mark_stays() {
    let mut tracked = Tracked::with_a_pull();
    tracked.pass(5);
    tracked.write(Word {
        is_quiet: true,
        ..comment(false)
    });
    tracked.pull_mark += 1;
    tracked.pass(1);

    tracked.write(comment(false));
    tracked.pass(3);
    assert_eq!(tracked.turns(), 1);
}

#[test]
fn a_large_backlog_is_not_flooded_with_comments_and_a_later_issue_is_greeted() {
    let mut tracked = Tracked::new(LaneSpec {
        land: Land::Pr.into(),
        ..agent("template")
    });
    tracked
        .open
        .extend((1..=90).map(|number| (number, Vec::new())));
    tracked.pass(20);
    assert_eq!(
        (tracked.fleet.running().len(), tracked.statuses.len()),
        (10, 30)
    );

    tracked.pass(60);
    tracked.open.insert(91, Vec::new());
    tracked.pass(2);
    assert!(tracked.statuses.len() == 31 && tracked.statuses.contains("91"));
}

#[test]
fn finished_lanes_leave_through_failovers_and_no_id_is_used_twice() {
    let mut tracked = Tracked::new(lane("template"));
    let (mut ran, mut sizes) = (BTreeSet::new(), Vec::new());

    // The issue 1 waits all along for one that is never done, and the issue 2 is reopened in the end.
    tracked.open.insert(1, vec!["0".into()]);
    for round in 0..24 {
        let new = (0..50).map(|at| 2 + round * 50 + at);
        tracked.open.extend(new.map(|number| (number, Vec::new())));
        tracked.pass(2);
        for id in tracked.fleet.grants() {
            tracked.fleet.finish(&id, Ending::Succeeded);
            assert!(ran.insert(id));
        }

        tracked.open.retain(|number, _| *number == 1);
        if round % 3 == 0 {
            tracked.fleet.fail_over();
        }
        tracked.pass(5);
        let records = tracked.fleet.store.iter();
        sizes.push(
            records
                .map(|(key, value)| key.len() + value.len())
                .sum::<usize>(),
        );
    }

    assert!(sizes[23] < sizes[5] * 5 / 4, "{sizes:?}");
    let batch = tracked.fleet.batch("b");
    let retired: u32 = batch.retired.unwrap().counts.iter().sum();
    assert_eq!(
        (ran.len(), batch.counts.iter().sum::<u32>() + retired),
        (1200, 1201)
    );

    tracked.open.insert(2, Vec::new());
    tracked.pass(2);
    assert_eq!(tracked.fleet.grants(), ["2.2"]);
}
