//! A lane's page: why it waits, its change, its attempts, its log, and what a person can do about it.

use axum::extract::Query;
use axum::response::Response;
use laneway_model::inbox::{self, Action};
use laneway_model::lane::Role;
use laneway_model::plain::plain;
use laneway_model::states::{Word, is_failure, is_final, is_satisfied};
use laneway_model::text::clip;
use laneway_model::units::show_duration;
use laneway_model::{own_account, reason, repo, words};
use laneway_proto::{Attempt, LaneState, LaneView, LanesRequest};
use maud::{Markup, html};
use serde::Deserialize;
use tonic::Code;

use super::act::{self, Subject, button};
use super::change;
use super::parts::{badge, moment, paragraph, prose, route, spaced, table, to_batch, to_lane};
use super::visit::{Failure, Visitor};

#[derive(Deserialize)]
pub struct Asked {
    batch: String,
    lane: String,
    /// The attempt whose log is shown. The default is the latest attempt.
    attempt: Option<u32>,
}

pub async fn page(
    visitor: Visitor,
    Query(Asked {
        batch,
        lane,
        attempt,
    }): Query<Asked>,
) -> Result<Response, Failure> {
    let request = LanesRequest {
        batch,
        lane: lane.trim().into(),
        limit: 1,
        ..LanesRequest::default()
    };
    let mut page = match visitor
        .call(async |mut ops| ops.list_lanes(request.clone()).await)
        .await
    {
        Err(status) if status.code() == Code::NotFound => {
            return visitor.page(missing(&request, status.message()));
        }
        page => page?,
    };
    let (batch, lane) = (
        page.batch.unwrap_or_default(),
        page.lanes.pop().unwrap_or_default(),
    );
    let (it, state, note) = (
        (&*batch.batch, &*lane.id),
        lane.state(),
        words::lane_note(&lane),
    );
    let shown = attempt.or(lane.attempts.last().map(|last| last.number));
    let with_attempt = |page, number: u32| {
        route(
            page,
            &[
                ("batch", it.0),
                ("lane", it.1),
                ("attempt", &number.to_string()),
            ],
        )
    };
    let has_a_repo = batch.settings.as_ref().is_some_and(|it| it.repo.is_some());
    visitor.page(html! {
        p.crumbs { a href=(to_batch(it.0)) { (it.0) } }
        div.split {
            div.title { h1 { (lane.id) } (badge(state.word())) }
            div.buttons { @if visitor.may_change() { (buttons(it, &lane)) } }
        }
        @if !lane.title.is_empty() { p #title { (plain(&lane.title)) } }
        @if !note.is_empty() {
            p #why class={ "callout is-" (state.word()) } {
                @if let Some(reason) = &lane.reason { b { (if state == LaneState::Parked { "Parked" } else { "Waits" }) " (" (spaced(&reason.code)) "): " } }
                (paragraph(note))
            }
        }
        @for message in &lane.pending_messages { p.callout.is-running.told { b { "It was told: " } (paragraph(message)) } }
        @if visitor.may_change() && lane.can_be_told { section.card #answer { (message_box(it, &lane)) } }
        (facts(it.0, &lane))
        (change::findings(&lane))
        @if has_a_repo && shown.is_some() { section.card #diff { h2 { "Diff" } (change::diff_part(it, false)) } }
        @if let Some(shown) = shown {
            section.card #attempts {
                h2 { "Attempts" }
                (table("Attempts", &["Log", "Ending", "Worker", "~Account", "~Started", "Time", "~Cost", "~Note"], html! {
                    @for one in &lane.attempts {
                        tr {
                            td { a href=(with_attempt("#/lane", one.number)) aria-current=[(one.number == shown).then_some("true")] { "Attempt " (one.number) } }
                            (cells(one, batch.now))
                        }
                    }
                }))
            }
            section.card #log {
                h2 { "Log of attempt " (shown) }
                pre.log data-log=(with_attempt("log", shown)) tabindex="0" role="log" aria-live="off" aria-label="Log" {}
            }
        }
    })
}

fn missing(asked: &LanesRequest, cause: &str) -> Markup {
    html! {
        p.crumbs { a href=(to_batch(&asked.batch)) { (plain(&asked.batch)) } }
        h1 { "No such lane" }
        p.callout.is-failed { (prose(cause)) }
        p { a href=(route("#/batch", &[("batch", &asked.batch), ("find", &asked.lane)])) { "Look for lanes with that in their ids" } }
    }
}

/// Only those that would work.
fn buttons(it: Subject<'_>, lane: &LaneView) -> Markup {
    let state = lane.state();
    let reason = lane.reason.as_ref();
    let is_overdue = reason.and_then(reason::Code::of) == Some(reason::Code::WorkerLost);

    html! {
        @if words::is_held(lane) { (act::form(Action::Approve, it)) }
        @if !lane.skipped_for.is_empty() {
            (button("retry", &format!("Retry {}, which it needs", lane.skipped_for), (it.0, &lane.skipped_for), None))
        } @else if is_overdue || (is_final(state) && !is_satisfied(state)) {
            (act::form(Action::Retry, it))
        }
        @if let Some(action) = reason.and_then(inbox::way_out) { (act::form(action, it)) }
        @if is_failure(state) && !words::is_held(lane) && !lane.is_dismissed { (act::form(Action::Dismiss, it)) }
        @if !is_final(state) || state == LaneState::NeedsHuman { (button("cancel", "Cancel", it, Some("Cancel this lane?"))) }
    }
}

fn message_box(it: Subject<'_>, lane: &LaneView) -> Markup {
    let label = if lane.state() == LaneState::NeedsHuman && !words::is_held(lane) {
        "Answer"
    } else {
        "Tell"
    };
    let hint = match lane.state() {
        _ if !lane.is_an_agent => "The command gets this in LANEWAY_MESSAGE, at its next start.",
        LaneState::Running => "The agent gets this within seconds, and keeps its work.",
        state if is_final(state) => "The agent goes on in the same conversation and branch.",
        _ => "The agent gets this when it next starts.",
    };
    act::message_box(it, label, hint)
}

fn facts(batch: &str, lane: &LaneView) -> Markup {
    html! {
        dl #facts {
            @if !lane.needs.is_empty() { dt { "Needs" } dd { @for need in &lane.needs { a href=(to_lane(batch, need)) { (need) } " " } } }
            @if lane.issue > 0 { dt { "Issue" } dd { "#" (lane.issue) } }
            @if let Some(landed) = words::landed(lane) {
                dt { "Work" }
                dd {
                    @let told = plain(&repo::show_landed(landed)).into_owned();
                    @match words::link(landed) { "" => (told), url => a href=(url) rel="noreferrer" { (told) } }
                }
            } @else if let Some(pr) = words::pr(lane) { dt { "Pull request" } dd { "#" (pr) } }
            @if let Some(saved) = words::saved(lane) { dt { "Not landed" } dd { (plain(&saved)) } }
            @if let Some(cost) = words::cost(lane.cost) { dt { "Cost" } dd { (cost) } }
            @if !lane.output.is_empty() { dt { "Output" } dd { code { (plain(&clip(&lane.output, 4000))) } } }
        }
    }
}

fn cells(attempt: &Attempt, now: i64) -> Markup {
    let note = [&*attempt.code, &attempt.detail].join(": ");
    html! {
        td { (badge(if attempt.origin().is_some() { "cached" } else { attempt.ending().word() })) @if Role::of(attempt).is_a_reviewer() { " review" } }
        td { (attempt.worker) }
        td.wide { (own_account::short(&attempt.account)) }
        td.wide { (moment(attempt.started_at)) }
        td { (show_duration(words::attempt_time(attempt, now))) }
        td.wide { (words::cost(attempt.cost).unwrap_or_default()) }
        td.wide.long { (prose(&clip(note.trim_matches([':', ' ']), 400))) }
    }
}
