//! Makes lanes of new issues, brings others up to date, and ends those whose issues have gone.

use std::collections::BTreeMap;

use laneway_model::ids::{BatchId, LaneIndex};
use laneway_model::issue::{Brief, enclose, show_id, version_of};
use laneway_model::lane::{Joined, Lane};
use laneway_model::limits::REPLY_BYTES;
use laneway_model::states::is_satisfied;
use laneway_model::text::clip;
use laneway_model::time::{Boot, Now};
use laneway_proto::{ChangeState, IssueRecord, LaneRecord, Thread};

use super::{hear, link};
use crate::effects::Effects;
use crate::rules::{replies, steering};
use crate::source::{Findings, Order, SeenIssue, Word, lane_id};
use crate::state::{Amendment, Batch, LaneKey, Phase, State, Subject};
use crate::transitions::cancel;

/// The most new lanes whose records go in one transaction with their batch's header.
const AT_ONCE: usize = 100;

pub fn issues(
    state: &mut State,
    now: Now,
    id: BatchId,
    poll_began: Boot,
    found: &Findings,
    out: &mut Effects,
) {
    for (issue, cause) in &found.gone {
        state.batch_mut(id).intake_mut().left_out.remove(issue);
        if let Some(root) = state.batch(id).current_take(issue) {
            withdraw(state, now, (id, root), cause, out);
        }
    }

    let mut new = Vec::new();
    for seen in &found.issues {
        let subject = Subject::Issue(seen.id.clone());
        let mark = state
            .batch_mut(id)
            .intake_mut()
            .settle(subject, seen.mark, poll_began, now.boot);

        let batch = state.batch(id);
        let was_away = |root: &LaneIndex| {
            seen.left_at
                .is_some_and(|at| at.0 > issue_record(batch, *root).taken_at)
        };
        if let Some(root) = batch.current_take(&seen.id).filter(was_away) {
            withdraw(
                state,
                now,
                (id, root),
                "its issue was closed or lost its label, and has come back",
                out,
            );
            if state.batch(id).current_take(&seen.id).is_some() {
                continue;
            }
        }

        match (
            state.batch(id).current_take(&seen.id),
            &seen.brief,
            &seen.is_claimed,
        ) {
            (Some(root), ..) => update(state, now, (id, root), seen, mark, out),
            (None, Ok(brief), None) => new.push((seen, brief, mark)),
            (None, Err(cause), _) | (None, Ok(_), Some(cause)) => {
                leave_out(state.batch_mut(id), seen, mark, cause, out)
            }
        }
    }

    for some in new.chunks(AT_ONCE) {
        add(state, now, id, some, out);
    }
}

fn issue_record(batch: &Batch, root: LaneIndex) -> IssueRecord {
    batch
        .lane(root)
        .thread()
        .and_then(|thread| thread.issue)
        .unwrap_or_default()
}

fn leave_out(batch: &mut Batch, seen: &SeenIssue, mark: u64, cause: &str, out: &mut Effects) {
    let before = batch
        .intake_mut()
        .left_out
        .insert(seen.id.clone(), (mark, cause.into()));
    if before.is_none_or(|(_, before)| before != cause) {
        out.note(batch.note(format!("{} is left out: {cause}", show_id(&seen.id))));
    }
}

/// The lane for the issue as it now is, with all that has been said on it.
fn lane_of(batch: &Batch, id: String, seen: &SeenIssue, brief: &Brief) -> Lane {
    let template = batch.source().and_then(|source| source.template.clone());
    let texts = seen.words.iter().map(|word| word.text.clone());
    let brief = Brief {
        comments: texts.filter(|text| !text.is_empty()).collect(),
        ..brief.clone()
    };

    let mut lane = brief.lane(id, &template.unwrap_or_default().into());
    lane.landing.issue = seen.number;
    lane.provenance.issue = Some(seen.id.clone());
    lane
}

fn add(
    state: &mut State,
    now: Now,
    id: BatchId,
    new: &[(&SeenIssue, &Brief, u64)],
    out: &mut Effects,
) {
    let batch = state.batch(id);
    let mut lanes: BTreeMap<LaneIndex, Lane> = BTreeMap::new();
    let (mut threads, mut cancelled) = (Vec::new(), Vec::new());

    for (at, &(seen, brief, mark)) in batch.plan().free_positions().zip(new) {
        let latest = batch
            .latest_take(&seen.id)
            .map_or(0, |root| batch.take_of(root));
        let is_free = |name: &String| {
            batch.plan().position(name).is_none() && lanes.values().all(|it| it.id != *name)
        };
        let mut takes =
            (latest.max(seen.retired_takes) + 1..).map(|take| (take, lane_id(&seen.id, take)));
        let (take, name) = takes
            .find(|(_, name)| is_free(name))
            .expect("there is no end to them");

        let mut lane = lane_of(batch, name, seen, brief);
        lane.provenance.joined = Some(Joined {
            at: now.wall,
            epoch: batch.epoch(),
        });
        lanes.insert(at, lane);

        // Orders from before the issue was taken were meant for its earlier lane, if it has had one.
        let last_order = seen.words.iter().rev().find_map(|word| word.order);
        cancelled.extend((take == 1 && last_order == Some(Order::Cancel)).then_some(at));
        let mut thread = Thread {
            issue: Some(IssueRecord {
                take,
                mark,
                text_mark: version_of(&brief.text()),
                taken_at: seen.updated_at.max(seen.left_at.unwrap_or_default()).0,
                is_pulled_in: seen.is_pulled_in,
                posted: 0,
            }),
            heard: seen.words.iter().flat_map(Word::keys).collect(),
            ..Thread::default()
        };
        link::set_needs(&mut thread, seen);
        threads.push((at, seen, thread));
    }

    if let Err(cause) = amend(state, now, id, lanes, out) {
        return threads
            .iter()
            .for_each(|(_, seen, _)| leave_out(state.batch_mut(id), seen, 0, &cause, out));
    }
    let batch = state.batch_mut(id);
    for (at, seen, thread) in threads {
        // An earlier lane of the issue no longer owes its status.
        let takes = Vec::from_iter(batch.plan().takes_of(&seen.id));
        batch.intake_mut().news.extend(takes);
        batch.intake_mut().left_out.remove(&seen.id);
        let record = LaneRecord {
            thread: Some(thread.into()),
            ..batch.lane(at).fresh_record(batch.epoch())
        };
        batch.save_lane(at, record, now, out);
        out.note(batch.lane_note(at, format!("takes {}", show_id(&seen.id))));
    }
    for at in cancelled {
        hear::obey(state, now, (id, at), Order::Cancel, out);
    }
    out.end_transition();
}

/// What the caller writes next lands with the amendment.
pub fn amend(
    state: &mut State,
    now: Now,
    id: BatchId,
    lanes: BTreeMap<LaneIndex, Lane>,
    out: &mut Effects,
) -> Result<(), String> {
    let amendment = state
        .batch(id)
        .plan()
        .prepare(Amendment { lanes, found: None })?;

    out.end_transition();
    let revision = state.take_number(out);
    state
        .batch_mut(id)
        .amend(amendment, revision, None, now, out);
    Ok(())
}

fn update(
    state: &mut State,
    now: Now,
    key: LaneKey,
    seen: &SeenIssue,
    mark: u64,
    out: &mut Effects,
) {
    let (id, root) = key;
    let is_told = match &seen.brief {
        Ok(brief) if !state.batch(id).lane(root).has_started() => {
            rewrite(state, now, key, seen, brief, out)
        }
        Ok(brief) => tell_of_an_edit(state.batch_mut(id), now, root, brief, out),
        Err(_) => true,
    };
    let is_heard = hear::on_the_issue(state, now, key, &seen.words, out);

    state.batch_mut(id).edit_thread(root, now, out, |thread| {
        let issue = thread.issue.get_or_insert_default();
        issue.mark = if is_told && is_heard { mark } else { 0 };
        issue.is_pulled_in &= seen.is_pulled_in;
        // A leader that was deposed may have had the last word.
        if seen.status.is_some_and(|version| version != issue.posted) {
            issue.posted = 0;
        }
    });
    out.end_transition();
}

/// A lane that has not started takes the issue as it now is. Returns false if it cannot.
fn rewrite(
    state: &mut State,
    now: Now,
    (id, root): LaneKey,
    seen: &SeenIssue,
    brief: &Brief,
    out: &mut Effects,
) -> bool {
    let batch = state.batch(id);
    let old = batch.plan().spec(root);
    let new = Lane {
        dependencies: old.dependencies.clone(),
        provenance: old.provenance.clone(),
        ..lane_of(batch, old.id.clone(), seen, brief)
    };
    if new != old && amend(state, now, id, [(root, new)].into(), out).is_err() {
        return false;
    }

    let batch = state.batch_mut(id);
    let mut record = batch.draft(root);
    let thread = record.thread.get_or_insert_default();
    // The prompt now has every comment, those too that were on their way as a reply.
    let unheard = Vec::from_iter(
        seen.words
            .iter()
            .filter(|word| !thread.heard.contains(&word.version)),
    );
    let orders: Vec<Order> = unheard
        .iter()
        .filter(|word| !thread.heard.contains(&word.key))
        .filter_map(|word| word.order)
        .collect();
    thread
        .heard
        .extend(unheard.iter().flat_map(|word| word.keys()));
    thread.issue.get_or_insert_default().text_mark = version_of(&brief.text());
    link::set_needs(thread, seen);
    if !record.revived {
        record.reply = None;
    }

    if batch.facts(root) != Some(&record) {
        batch.save_lane(root, record, now, out);
    }
    for order in orders {
        hear::obey(state, now, (id, root), order, out);
    }
    true
}

/// Returns false if the lane has no room for the new text yet.
fn tell_of_an_edit(
    batch: &mut Batch,
    now: Now,
    root: LaneIndex,
    brief: &Brief,
    out: &mut Effects,
) -> bool {
    let version = version_of(&brief.text());
    if issue_record(batch, root).text_mark == version {
        return true;
    }
    let text = format!(
        "The issue has been edited, and now reads:\n\n{}",
        enclose(&clip(&brief.text(), REPLY_BYTES - 1024))
    );
    let mut record = batch.draft(root);
    if !replies::has_room(&record, &text) {
        return false;
    }

    let status = batch.lane(root);
    replies::add(&mut record, status, &text, true);
    let thread = record.thread.get_or_insert_default();
    thread.issue.get_or_insert_default().text_mark = version;
    thread.is_edited |= status.phase().is_open() || status.phase() == Phase::Held;
    batch.save_lane(root, record, now, out);
    true
}

/// Cancels what is left of an issue's work. The issue's own lane goes last, since the next poll asks
/// again while that one stands.
fn withdraw(state: &mut State, now: Now, (id, root): LaneKey, cause: &str, out: &mut Effects) {
    let batch = state.batch(id);
    let family = Vec::from_iter(batch.plan().family(root));
    // A landing reports on its own changes, and it may be what has closed the issue.
    if family
        .iter()
        .any(|&lane| steering::is_landing(state, (id, lane)))
    {
        return state.batch_mut(id).intake_mut().hasten(now.boot);
    }

    let is_done = |lane: LaneIndex| {
        let status = batch.lane(lane);
        status
            .change()
            .is_some_and(|change| change.state() == ChangeState::Merged)
            || (batch.state_of(lane).is_some_and(is_satisfied) && !status.has_an_open_pull())
    };
    // The follow-ups of an issue that is resolved are work of their own.
    let is_resolved = is_done(root) && !matches!(batch.lane(root).phase(), Phase::Split(_));
    let ended = family
        .into_iter()
        .filter(|&lane| lane == root || !is_resolved);

    for (lane, is_done) in Vec::from_iter(ended.map(|lane| (lane, is_done(lane)))) {
        if !is_done {
            out.note(
                state
                    .batch(id)
                    .lane_note(lane, format!("is cancelled, since {cause}")),
            );
            cancel::end_lane(state, now, (id, lane), cause, out);
        }
        state
            .batch_mut(id)
            .edit_thread(lane, now, out, |thread| thread.gone = cause.into());
        out.end_transition();
    }
}
