//! What an open batch has yet to say on its issues and its pull requests.

use laneway_model::ids::LaneIndex;
use laneway_model::issue::{show_id, version_of};
use laneway_model::markdown::quote;
use laneway_model::states::Word;
use laneway_proto::{Attempt, ChangeState, Ending, LaneRecord, LaneState, Post, PostKind};

use crate::rules::{explain, replies};
use crate::state::{Batch, MergePhase, Phase, Standing};

/// The most lanes of one issue that its status lists.
const LISTED: usize = 30;

/// Oldest first, and the status last.
pub fn owed(batch: &Batch, lane: LaneIndex) -> Vec<Post> {
    let outbox = batch
        .lane(lane)
        .thread()
        .into_iter()
        .flat_map(|thread| &thread.outbox);
    outbox
        .cloned()
        .chain(closing(batch, lane))
        .chain(status(batch, lane))
        .collect()
}

/// True if all that the lane owes is to say that it waits for its turn. A forge limits how much is
/// written in an hour, so that gives way to all else.
pub fn is_a_greeting(batch: &Batch, lane: LaneIndex) -> bool {
    let status = batch.lane(lane);
    let has_posted = status
        .thread()
        .and_then(|it| it.issue)
        .is_some_and(|it| it.posted != 0);
    !status.has_started() && !has_posted
}

/// True if the lane will never start unless someone changes its issue or another.
pub fn asks_for_a_person(batch: &Batch, lane: LaneIndex) -> bool {
    matches!(batch.lane(lane).phase(), Phase::Awaiting | Phase::Skipped)
}

fn closing(batch: &Batch, lane: LaneIndex) -> Option<Post> {
    let status = batch.lane(lane);
    let is_given_up = status.is_gone() && status.phase() == Phase::Ended(LaneState::Cancelled);
    let known = batch.pull_of(lane).filter(|_| status.has_an_open_pull());
    let number = known
        .or(batch.intake().strays.get(&lane).copied())
        .filter(|_| is_given_up)?;

    Some(Post {
        kind: PostKind::Close.into(),
        on: number.to_string(),
        key: key(batch, lane, 0),
        text: format!(
            "Laneway closes this pull request, since {}. Its branch stays.",
            status.thread()?.gone
        ),
        line: None,
    })
}

fn key(batch: &Batch, lane: LaneIndex, attempt: u32) -> String {
    format!("{}/{}/{attempt}", batch.header().uid, batch.lane_id(lane))
}

/// An issue has one status, which tells of its latest lane and of all that this has added.
pub fn status(batch: &Batch, root: LaneIndex) -> Option<Post> {
    let issue = batch
        .plan()
        .issue_of(root)
        .filter(|id| batch.latest_take(id) == Some(root))?;
    let mut text = format!(
        "**Laneway**, lane `{}` of `{}`: {}",
        batch.lane_id(root),
        batch.name(),
        standing(batch, root)
    );
    for lane in batch
        .plan()
        .family(root)
        .filter(|lane| *lane != root)
        .take(LISTED)
    {
        text += &format!(
            "\n\nLane `{}`: {}",
            batch.lane_id(lane),
            standing(batch, lane)
        );
    }

    let posted = batch.lane(root).thread()?.issue?.posted;
    (version_of(&text) != posted).then(|| Post {
        kind: PostKind::Status.into(),
        on: issue.into(),
        key: batch.settings().name.clone(),
        text,
        line: None,
    })
}

/// It names no reason that comes and goes, since each change of it is a write to the forge.
fn standing(batch: &Batch, lane: LaneIndex) -> String {
    let status = batch.lane(lane);
    let last = status.attempts().last();
    let detail = quote(last.map_or("", |last| &last.detail));
    let work = match status.landed() {
        Some(landed) if landed.pr > 0 => landed.pr_url.clone(),
        Some(landed) => format!("the branch `{}`", landed.branch),
        None => String::new(),
    };
    let retry = "`/laneway retry` runs it again";

    match status.phase() {
        Phase::Absent
        | Phase::Ready { .. }
        | Phase::Delayed(_)
        | Phase::Starting
        | Phase::Running
        | Phase::Overdue
            if status.has_started() =>
        {
            "at work.".into()
        }
        Phase::Absent
        | Phase::Ready { .. }
        | Phase::Delayed(_)
        | Phase::Starting
        | Phase::Running
        | Phase::Overdue => "waits for its turn.".into(),
        Phase::Blocked => format!("waits for {}.", open_dependencies(batch, lane)),
        Phase::Awaiting => format!("{}.", status.thread().map_or("", |thread| &thread.awaits)),
        Phase::Parked | Phase::Capped | Phase::Drifted | Phase::BehindRedBase => {
            format!(
                "parked; `laneway why {} {}` says what frees it.",
                batch.name(),
                batch.lane_id(lane)
            )
        }
        Phase::Held => {
            let head = status.change().map_or("", |change| &change.head);
            format!(
                "{work} is held at {head:.12} until a person writes `/laneway approve`.\n\n{detail}"
            )
        }
        Phase::Merging(MergePhase::Review) => {
            format!("{work} waits for review, and is then merged.")
        }
        Phase::Merging(phase) if phase.is_parked() => {
            format!(
                "{work} cannot be merged for now; `laneway why {} {}` says why.",
                batch.name(),
                batch.lane_id(lane)
            )
        }
        Phase::Merging(_) => format!("{work} is on its way to being merged."),
        Phase::Split(_) => "split into smaller lanes.".into(),
        Phase::Skipped => format!("skipped, since it {}.", explain::skip_cause(batch, lane)),
        Phase::Withdrawn => "cancelled with its batch.".into(),
        Phase::Ended(LaneState::Succeeded)
            if status
                .change()
                .is_some_and(|it| it.state() == ChangeState::Merged) =>
        {
            let rest = if replies::untried(status).is_some_and(|it| !it.is_quiet) {
                " What was said since has not reached its agent, so open a new issue for that."
            } else {
                ""
            };
            match status.landed().filter(|landed| !landed.merged) {
                Some(landed) => format!(
                    "{work} is merged into `{}`, and reaches the base only with that branch.{rest}",
                    landed.base
                ),
                None => format!("{work} is merged.{rest}"),
            }
        }
        Phase::Ended(LaneState::Succeeded) if work.is_empty() => "done.".into(),
        Phase::Ended(LaneState::Succeeded) if replies::untried(status).is_some() => format!(
            "{work} waits for review. Its agent gets the latest words at its next turn, which `/laneway retry` starts."
        ),
        Phase::Ended(LaneState::Succeeded) => format!("{work} waits for review."),
        Phase::Ended(LaneState::NotNeeded) => "found that no change is needed.".into(),
        Phase::Ended(LaneState::NeedsHuman) if status.awaits_an_answer() => {
            "has asked a question, and waits for a reply.".into()
        }
        Phase::Ended(LaneState::NeedsHuman) => {
            format!("needs a person; a comment or {retry}.\n\n{detail}")
        }
        Phase::Ended(LaneState::Cancelled) => {
            match (&*batch.draft(lane).cancelled_for, status.is_gone()) {
                ("", _) => format!("cancelled; {retry}."),
                (cause, true) => format!("cancelled, since {cause}."),
                (cause, false) => format!("cancelled, since {cause}; {retry}."),
            }
        }
        Phase::Ended(state) => format!("{}; a comment or {retry}.\n\n{detail}", state.word()),
    }
}

fn open_dependencies(batch: &Batch, lane: LaneIndex) -> String {
    let open = batch
        .plan()
        .dependencies(lane)
        .filter(|&it| batch.standing_of(it) == Standing::Open);
    let name = |it| {
        batch
            .plan()
            .issue_of(it)
            .map_or_else(|| format!("`{}`", batch.lane_id(it)), show_id)
    };
    Vec::from_iter(open.take(LISTED).map(name)).join(", ")
}

/// What is to be said of the attempt that has just ended, which is the last in `record`.
pub fn after_attempt(
    batch: &Batch,
    lane: LaneIndex,
    record: &LaneRecord,
    attempt: &Attempt,
) -> Vec<Post> {
    let post = |kind: PostKind, on: String, text: String| Post {
        kind: kind.into(),
        on,
        key: key(batch, lane, attempt.number),
        text,
        line: None,
    };
    let detail = quote(&attempt.detail);
    let issue = batch
        .plan()
        .root_of(lane)
        .and_then(|root| batch.plan().issue_of(root));
    let name = batch.lane_id(lane);

    let on_the_issue = issue.and_then(|issue| match attempt.ending() {
        Ending::NeedsHuman if attempt.asks => {
            let text = format!("Lane `{name}` asks:\n\n{detail}\n\nA reply here lets it go on.");
            Some(post(PostKind::Question, issue.into(), text))
        }
        Ending::NotNeeded => {
            let text = format!("Lane `{name}` found that no change is needed:\n\n{detail}\n\nClose the issue if you agree, or say what it has missed.");
            Some(post(PostKind::NotNeeded, issue.into(), text))
        }
        _ => None,
    });

    let due = record
        .thread
        .as_ref()
        .and_then(|thread| thread.answer.as_ref());
    // The agent's answer is in this record, and no longer in the one that comes after a review.
    let state = record.change.as_ref().map(|it| it.state());
    let is_in_review =
        state == Some(ChangeState::InReview) && attempt.ending() == Ending::Succeeded;
    let is_at_rest =
        record.outcome() != LaneState::Waiting || record.merging.is_some() || is_in_review;
    let due = due.filter(|due| due.attempt <= attempt.number && is_at_rest);
    let answer = due.zip(batch.pull_of(lane)).map(|(due, number)| {
        let words = quote(record.change.as_ref().map_or("", |change| &change.answer));
        let text = match (attempt.ending(), attempt.landed.as_deref()) {
            (Ending::Succeeded, Some(landed))
                if landed.merged || state == Some(ChangeState::Merged) =>
            {
                format!(
                    "This was merged before its lane had acted on the latest comments.\n\n{detail}"
                )
            }
            (Ending::Succeeded, Some(landed))
                if batch
                    .lane(lane)
                    .thread()
                    .is_some_and(|it| it.pull_head == landed.commit) =>
            {
                format!(
                    "{words}\n\n**Nothing was changed.** The branch is still at {:.12}.",
                    landed.commit
                )
            }
            (Ending::Succeeded, Some(landed)) => {
                format!("{words}\n\nThe branch is now at {:.12}.", landed.commit)
            }
            (_, _) if attempt.asks => format!("Lane `{name}` asks:\n\n{detail}"),
            (ending, _) => format!(
                "Lane `{name}` has ended as `{}`:\n\n{detail}",
                ending.word()
            ),
        };
        Post {
            line: due.line.clone(),
            ..post(
                PostKind::Answer,
                number.to_string(),
                text.trim_start().into(),
            )
        }
    });

    on_the_issue.into_iter().chain(answer).collect()
}
