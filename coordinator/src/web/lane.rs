//! A lane's page: why it waits, its attempts, its log, and what a person can do about it.

use axum::extract::Query;
use axum::response::Response;
use laneway_model::plain::{plain, plain_output};
use laneway_model::states::{Word, is_failure, is_final, is_satisfied};
use laneway_model::text::clip;
use laneway_model::units::show_duration;
use laneway_model::{own_account, repo, words};
use laneway_proto::{Attempt, LaneState, LaneView, LanesRequest};
use maud::{Markup, html};
use serde::Deserialize;

use super::parts::{badge, button, moment, prose, route, spaced, table, to_batch, to_lane};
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
    let mut page = visitor
        .call(async |mut ops| ops.list_lanes(request).await)
        .await?;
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
    let is_overdue = lane
        .reason
        .as_ref()
        .is_some_and(|reason| reason.code == "worker_lost");
    visitor.page(html! {
        p.crumbs { a href=(to_batch(it.0)) { (it.0) } }
        div.split {
            div.title { h1 { (lane.id) } (badge(state.word())) }
            div.buttons {
                @if visitor.may_change() && (is_overdue || is_final(state) && !is_satisfied(state)) { (button("retry", "Retry", it, None)) }
                @if visitor.may_change() && !is_final(state) { (button("cancel", "Cancel", it, Some("Cancel this lane?"))) }
            }
        }
        @if !lane.title.is_empty() { p #title { (plain(&lane.title)) } }
        @if !note.is_empty() {
            p #why class={ "callout is-" (state.word()) } {
                @if let Some(reason) = &lane.reason { b { (if state == LaneState::Parked { "Parked" } else { "Waits" }) " (" (spaced(&reason.code)) "): " } }
                @for line in plain_output(note).lines() { (prose(line)) br; }
            }
        }
        @if visitor.may_change() && lane.is_an_agent && is_failure(state) {
            form.card #answer data-act=(route("", &[("verb", "retry"), ("batch", it.0), ("lane", it.1)])) {
                label for="message" { h2 { "Answer the agent" } }
                textarea #message name="message" rows="3" required placeholder="It goes on in the same conversation and branch." {}
                button { "Answer" }
            }
        }
        (facts(it.0, &lane))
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
        td { (badge(if attempt.origin().is_some() { "cached" } else { attempt.ending().word() })) }
        td { (attempt.worker) }
        td.wide { (own_account::short(&attempt.account)) }
        td.wide { (moment(attempt.started_at)) }
        td { (show_duration(words::attempt_time(attempt, now))) }
        td.wide { (words::cost(attempt.cost).unwrap_or_default()) }
        td.wide.long { (prose(&clip(note.trim_matches([':', ' ']), 400))) }
    }
}
