//! Promise 7, judged by the forge's own records once the people have stopped and the batch is idle.

use std::collections::BTreeSet;

use laneway_core::Asker;
use laneway_forge::issues::posting::Mark;
use laneway_forge::issues::{CommentKind, State};
use laneway_proto::{ChangeRequest, ChangeState, LaneState, LaneView, Lanes, LanesRequest, Verb};

use super::client::Request;
use super::forge::{OWNER, Records, WRITER};
use super::open_batch::{OPEN, issue_of};
use super::repository::Flaw;
use super::world::{HEAL_AT, SECOND, World};

/// By then, the last action has been polled.
const PEOPLE_STOP: u64 = HEAL_AT + 14 * SECOND;

fn is_a_part(lane: &LaneView) -> bool {
    lane.id.contains('-')
}

impl World {
    pub fn ask_for_the_open_batch(&mut self) {
        let request = LanesRequest {
            batch: OPEN.into(),
            ..LanesRequest::default()
        };
        let delay = PEOPLE_STOP.saturating_sub(self.time).max(SECOND);
        self.wish(delay, Asker::default(), Request::Lanes(request));
    }

    /// Once it is idle, it is judged and cancelled.
    pub fn saw_the_open_batch(&mut self, page: &Lanes) {
        let source = page.batch.as_ref().and_then(|batch| batch.source.as_ref());
        let Some(source) = source.filter(|_| !self.open_batch.is_over) else {
            return;
        };
        // The bot may have had the last word just now.
        let handle = self.forge.clone();
        let forge = &*handle.records();
        let times = forge.issues.values().map(|it| it.issue.updated_at);
        let last_change = times
            .chain(forge.pulls.values().map(|it| it.updated_at))
            .flatten()
            .max();
        if !source.is_idle || last_change.is_some_and(|at| (forge.now() - at).as_secs() < 4) {
            self.open_batch.last_seen = format!("{page:#?}");
            return self.ask_for_the_open_batch();
        }

        judge_comments(forge);
        for &issue in forge.issues.keys() {
            let lanes = page.lanes.iter().filter(|lane| issue_of(&lane.id) == issue);
            self.judge_issue(forge, issue, &Vec::from_iter(lanes));
        }
        for lane in &page.lanes {
            self.judge_pull(forge, lane);
        }

        self.open_batch.is_over = true;
        let cancel = ChangeRequest {
            batch: OPEN.into(),
            verb: Verb::Cancel.into(),
            key: "the end".into(),
            ..ChangeRequest::default()
        };
        self.wish(0, Asker::default(), Request::Change(cancel));
    }

    /// The issue is read again before a merge.
    pub fn judge_landing(&mut self, lane: &str, pushed_at: u64) {
        let issue = issue_of(lane);
        let closed_at = self.people.closed_at.get(&issue);
        assert!(
            closed_at.is_none_or(|at| *at > pushed_at),
            "promise 7: `{lane}` is merged, though its issue is closed"
        );

        let pull = self.open_batch.pulls[lane];
        let texts = &self.open_batch.conversations[lane].texts;
        for (text, said) in self
            .people
            .said
            .iter()
            .filter(|(_, said)| said.at < pushed_at)
        {
            let is_for_it = said.on == pull || (said.on == issue && !lane.contains('-'));
            assert!(
                !is_for_it || texts.contains(text),
                "promise 7: `{lane}` is merged, and has not heard ~{text}~"
            );
        }
        self.checker
            .saw("an issue's change was merged by the queue");
    }

    fn judge_issue(&mut self, forge: &Records, number: u64, lanes: &[&LaneView]) {
        let issue = &forge.issues[&number].issue;
        let is_wanted = issue.state == State::Open && !issue.labels.is_empty();
        let take = |lane: &&&LaneView| {
            lane.id
                .split_once('.')
                .map_or(1, |(_, take)| take.parse().unwrap())
        };
        let Some(latest) = lanes
            .iter()
            .filter(|lane| !is_a_part(lane))
            .max_by_key(take)
        else {
            let is_trusted = [OWNER, WRITER].contains(&&*issue.author.login);
            return assert!(
                !(is_wanted && is_trusted),
                "promise 7: issue {number} has no lane"
            );
        };
        if take(&latest) > 1 {
            // Its first lane may have been pulled in.
            let was_pulled_in = self.open_batch.named.contains(&number);
            assert!(
                take(&latest) <= self.people.arrivals[&number] + u32::from(was_pulled_in),
                "promise 7: {latest:?} is for an issue that never came back"
            );
            self.checker.saw("an issue was taken again");
        }

        let own = format!("{}-", latest.id);
        let (current, earlier): (Vec<&LaneView>, Vec<_>) = lanes
            .iter()
            .partition(|lane| lane.id == latest.id || lane.id.starts_with(&own));
        let ended = earlier
            .iter()
            .chain(current.iter().filter(|_| issue.state != State::Open));
        for lane in ended {
            let pull = self
                .open_batch
                .pulls
                .get(&lane.id)
                .map(|pull| &forge.pulls[pull]);
            assert!(
                pull.is_none_or(|pull| !pull.is_open),
                "promise 7: the pull request of {lane:?} is left open"
            );
            let is_over = [
                LaneState::Cancelled,
                LaneState::Succeeded,
                LaneState::NotNeeded,
                LaneState::Split,
            ];
            assert!(
                is_over.contains(&lane.state()),
                "promise 7: {lane:?} has outlived its issue"
            );
            if lane.state() == LaneState::Cancelled && pull.is_some() {
                self.checker.saw("a pull request was closed with its issue");
            }
        }

        let marks = forge
            .comments_on(number)
            .filter_map(|it| Some((Mark::of(it)?.name, &it.body)));
        let marks = Vec::from_iter(marks);
        let status = marks.iter().find(|(name, _)| name.starts_with("status"));
        let (_, status) =
            status.unwrap_or_else(|| panic!("promise 7: issue {number} has no status"));
        assert!(
            status.contains(&format!("lane `{}`", latest.id)) && !status.contains("at work"),
            "promise 7: {latest:?} has the status {status}"
        );
        for lane in lanes
            .iter()
            .filter(|lane| lane.state() == LaneState::NeedsHuman)
        {
            if let Some(attempt) = lane.attempts.last().filter(|attempt| attempt.asks) {
                let name = format!("question {OPEN}/{}/{}", lane.id, attempt.number);
                assert!(
                    marks.iter().any(|(it, _)| *it == name),
                    "promise 7: a question of {lane:?} was never posted"
                );
                self.checker.saw("a question was posted");
            }
        }

        let is_left_out = status.contains("cancelled");
        if is_wanted && !is_left_out && current.iter().all(|lane| self.listens(forge, lane)) {
            self.judge_words(number, &current);
        }
    }

    /// True if the lane has no cause to leave a word unheard.
    fn listens(&self, forge: &Records, lane: &LaneView) -> bool {
        let pull = self
            .open_batch
            .pulls
            .get(&lane.id)
            .map(|pull| &forge.pulls[pull]);
        let is_at_rest = [
            LaneState::Succeeded,
            LaneState::NotNeeded,
            LaneState::NeedsHuman,
            LaneState::Failed,
            LaneState::Split,
        ];
        let has_run = lane.attempts.last().is_some_and(|last| !last.unreported);

        is_at_rest.contains(&lane.state()) && has_run && pull.is_none_or(|pull| pull.is_open)
    }

    fn judge_words(&self, on: u64, lanes: &[&LaneView]) {
        let conversations = lanes
            .iter()
            .filter_map(|lane| self.open_batch.conversations.get(&lane.id));
        let heard = BTreeSet::from_iter(conversations.flat_map(|it| &it.texts));
        for (text, _) in self.people.said.iter().filter(|(_, said)| said.on == on) {
            assert!(
                heard.contains(text),
                "promise 7: ~{text}~ has not reached {lanes:#?}"
            );
        }
    }

    fn judge_pull(&self, forge: &Records, lane: &LaneView) {
        let Some(pull) = self
            .open_batch
            .pulls
            .get(&lane.id)
            .map(|pull| &forge.pulls[pull])
        else {
            return;
        };
        let state = lane.change.as_ref().map(|change| change.state());
        if lane.state() == LaneState::Succeeded {
            let is_red =
                self.repository.edits[pull.head.parse::<usize>().unwrap()].flaw == Flaw::RedCheck;
            let is_true = match state {
                Some(ChangeState::Open) => pull.is_open && !is_red && !pull.is_unmergeable,
                Some(ChangeState::Merged) => pull.merged_as.is_some(),
                _ => false,
            };
            assert!(is_true, "promise 7: {lane:#?} has {pull:#?}");
        }
        if pull.is_open && state.is_some() && self.listens(forge, lane) {
            self.judge_words(pull.number, &[lane]);
        }
    }
}

/// A forge has no way to make a comment on a line only once, so a leader that is deposed in the middle
/// of that can repeat it.
fn judge_comments(forge: &Records) {
    let mut names = BTreeSet::new();
    for (on, comment) in forge
        .comments
        .iter()
        .filter(|(_, it)| it.kind == CommentKind::Plain)
    {
        let is_new = Mark::of(comment).is_none_or(|mark| names.insert((on, mark.name)));
        assert!(is_new, "promise 7: {comment:?} is doubled");
    }
}
