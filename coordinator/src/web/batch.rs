//! A batch's page. Its pictures take longer to make, so they are fetched apart.

use axum::extract::Query;
use axum::response::Response;
use laneway_model::plain::plain;
use laneway_model::states::{Counts, LANE_STATES, Word, is_failure};
use laneway_model::text::clip;
use laneway_model::units::show_duration;
use laneway_model::words;
use laneway_proto::{BatchState, BatchView, DrawRequest, LaneView, LanesRequest};
use maud::{Markup, html};
use serde::Deserialize;

use super::fleet::batch_badge;
use super::parts::{
    badge, button, moment, progress, prose, reasons, route, spaced, table, to_lane,
};
use super::pictures;
use super::visit::{Failure, Visitor};

const LANES: u32 = 50;

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Asked {
    batch: String,
    state: String,
    page: u64,
}

pub async fn page(visitor: Visitor, Query(asked): Query<Asked>) -> Result<Response, Failure> {
    let states = LANE_STATES
        .into_iter()
        .filter(|state| state.word() == asked.state)
        .map(Into::into)
        .collect();
    let request = LanesRequest {
        batch: asked.batch,
        page: asked.page,
        states,
        limit: LANES,
        ..LanesRequest::default()
    };
    let page = visitor
        .call(async |mut ops| ops.list_lanes(request).await)
        .await?;
    let batch = page.batch.unwrap_or_default();
    let (name, counts) = (&*batch.batch, Counts::from_wire(&batch.counts));
    let to = |state: &str, page: u64| {
        route(
            "#/batch",
            &[
                ("batch", name),
                ("state", state),
                (
                    "page",
                    &if page > 0 {
                        page.to_string()
                    } else {
                        String::new()
                    },
                ),
            ],
        )
    };
    let queues = super::queues::cards(&visitor, name).await?;

    visitor.page(html! {
        div.split { div.title { h1 { (name) } (batch_badge(&batch)) } div.buttons { @if visitor.may_change() { (buttons(&batch)) } } }
        p.faint {
            "Sent by " (batch.settings.as_ref().map_or("", |settings| &settings.owner)) ", " (moment(batch.submitted_at))
            " · " (show_duration(words::batch_time(&batch)))
            @for words in [words::time_left(&batch), words::batch_cost(&batch)].into_iter().flatten() { " · " (words) }
        }
        (progress(&batch))
        p { (spaced(&words::counts(&batch))) }
        @for line in words::standing_lines(&batch) { p { (prose(&line)) } }
        (queues)
        div #pictures data-view=(route("pictures", &[("batch", name)])) { section.card { p.faint { "Drawing…" } } }
        @if let Some(reasons) = reasons([&batch]) { section.card.columns #reasons { h2 { "Why lanes wait" } (reasons) } }
        section.card #lanes {
            div.split {
                h2 { "Lanes" }
                form.buttons data-go=(route("lane", &[("batch", name)])) {
                    input name="lane" aria-label="A lane's id" placeholder="A lane's id" required autocapitalize="off";
                    button { "Open" }
                }
            }
            nav.tabs aria-label="Lanes by state" {
                a #tab-all href=(to("", 0)) aria-current=[asked.state.is_empty().then_some("true")] { "all " (counts.total()) }
                @for state in LANE_STATES.into_iter().filter(|&state| counts[state] > 0 || state.word() == asked.state) {
                    a id={ "tab-" (state.word()) } href=(to(state.word(), 0)) aria-current=[(state.word() == asked.state).then_some("true")] {
                        (spaced(state.word())) " " (counts[state])
                    }
                }
            }
            (table("Lanes", &["Lane", "State", "~Time", "~Cost", "Note"], html! { @for it in &page.lanes { (lane(it, &batch)) } }))
            p.buttons {
                @if asked.page > 0 { a #first href=(to(&asked.state, 0)) { "First " (LANES) } }
                @if page.next > 0 { a #next href=(to(&asked.state, page.next)) { "Next " (LANES) } }
            }
        }
        p.faint { "Trace " code { (batch.trace_id) } }
    })
}

fn buttons(batch: &BatchView) -> Markup {
    let (it, counts) = ((&*batch.batch, ""), Counts::from_wire(&batch.counts));
    html! {
        @if counts.those(is_failure) > 0 { (button("retry", "Retry failed", it, None)) }
        @if batch.state() == BatchState::Running { (button("pause", "Pause", it, None)) }
        @if batch.waiting.iter().any(|group| group.parked) { (button("resume", "Resume", it, None)) }
        @if batch.state() != BatchState::Finished { (button("cancel", "Cancel", it, Some("Cancel the whole batch, and stop its lanes?"))) }
    }
}

fn lane(lane: &LaneView, batch: &BatchView) -> Markup {
    html! {
        tr id={ "lane-" (lane.id) } {
            td.long { a href=(to_lane(&batch.batch, &lane.id)) { (lane.id) } br; span.faint { (plain(&clip(&lane.title, 120))) } }
            td { (badge(lane.state().word())) }
            td.wide { @if !lane.attempts.is_empty() { (show_duration(words::lane_time(lane, batch.now))) } }
            td.wide { (words::cost(lane.cost).unwrap_or_default()) }
            td.long { (prose(&clip(words::lane_note(lane), 240))) }
        }
    }
}

pub async fn pictures(
    visitor: Visitor,
    Query(Asked { batch, .. }): Query<Asked>,
) -> Result<Response, Failure> {
    let request = DrawRequest {
        batch: batch.clone(),
    };
    let drawing = visitor
        .call(async |mut ops| ops.draw(request).await)
        .await?;
    let link = |lane: &str| Some(to_lane(&batch, lane));
    visitor.page(html! {
        section.card { h2 { "Graph" } (pictures::graph(&drawing.graph.unwrap_or_default(), &link)) }
        section.card { h2 { "Timeline" } (pictures::timeline(&drawing.timeline.unwrap_or_default(), &link)) }
    })
}
