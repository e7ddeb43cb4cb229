//! A batch's page. Its pictures take longer to make, so they are fetched apart.

use axum::extract::Query;
use axum::response::Response;
use laneway_model::inbox::{self, Action};
use laneway_model::states::Counts;
use laneway_model::text::count;
use laneway_model::units::show_duration;
use laneway_model::words;
use laneway_proto::{BatchState, BatchView, DrawRequest, LaneState};
use maud::{Markup, html};

use super::act::{self, button};
use super::fleet::batch_badge;
use super::lane_list::{Asked, LaneList};
use super::parts::{moment, progress, prose, reasons, route, spaced, to_lane};
use super::pictures;
use super::visit::{Failure, Visitor};

pub async fn page(visitor: Visitor, Query(asked): Query<Asked>) -> Result<Response, Failure> {
    let list = LaneList::fetch(&visitor, asked).await?;
    let batch = &list.batch;
    let name = &*batch.batch;
    let queues = super::queues::cards(&visitor, name).await?;

    visitor.page(html! {
        div.split { div.title { h1 { (name) } (batch_badge(batch)) } div.buttons { @if visitor.may_change() { (buttons(batch)) } } }
        p.faint {
            "Sent by " (batch.settings.as_ref().map_or("", |settings| &settings.owner)) ", " (moment(batch.submitted_at))
            " · " (show_duration(words::batch_time(batch)))
            @for words in [words::time_left(batch), words::batch_cost(batch)].into_iter().flatten() { " · " (words) }
        }
        (progress(batch))
        p { (spaced(&words::counts(batch))) }
        @if batch.is_paused && batch.state() != BatchState::Finished { p.callout.is-parked #paused { "It is paused: nothing new starts, and lanes that run may finish." } }
        @if batch.inbox > 0 { p { a href=(route("#/inbox", &[("batch", name)])) { (count(batch.inbox, "item")) " for a person" } } }
        @for line in words::standing_lines(batch) { p { (prose(&line)) } }
        (queues)
        div #pictures data-view=(route("pictures", &[("batch", name)])) { section.card { p.faint { "Drawing…" } } }
        @if let Some(reasons) = reasons([batch]) { section.card.columns #reasons { h2 { "Why lanes wait" } (reasons) } }
        (list.render())
        p.faint { "Trace " code { (batch.trace_id) } }
    })
}

/// Only those that would work.
fn buttons(batch: &BatchView) -> Markup {
    let it = (&*batch.batch, "");
    let is_unfinished = batch.state() != BatchState::Finished;

    let reasons = batch
        .waiting
        .iter()
        .filter(|group| group.parked)
        .flat_map(|group| &group.reason);
    let mut ways_out = Vec::from_iter((batch.is_paused && is_unfinished).then_some(Action::Resume));
    for action in reasons.filter_map(inbox::way_out) {
        if !ways_out.contains(&action) {
            ways_out.push(action);
        }
    }

    html! {
        @if Counts::from_wire(&batch.counts)[LaneState::Failed] > 0 { (button("retry", "Retry failed", it, None)) }
        @if batch.state() == BatchState::Running && !batch.is_paused { (button("pause", "Pause", it, None)) }
        @for action in ways_out { (act::form(action, it)) }
        @if is_unfinished { (button("cancel", "Cancel", it, Some("Cancel the whole batch, and stop its lanes?"))) }
    }
}

pub async fn pictures(
    visitor: Visitor,
    Query(Asked { batch, .. }): Query<Asked>,
) -> Result<Response, Failure> {
    let request = DrawRequest {
        batch: batch.clone(),
        ..DrawRequest::default()
    };
    let drawing = visitor
        .call(async |mut ops| ops.draw(request).await)
        .await?;
    let link = |lane: &str, is_a_group: bool| {
        Some(if is_a_group {
            route("#/batch", &[("batch", &batch), ("group", lane)])
        } else {
            to_lane(&batch, lane)
        })
    };
    visitor.page(html! {
        section.card { h2 { "Graph" } (pictures::graph(&drawing.graph.unwrap_or_default(), &link)) }
        section.card { h2 { "Timeline" } (pictures::timeline(&drawing.timeline.unwrap_or_default(), &link)) }
    })
}
