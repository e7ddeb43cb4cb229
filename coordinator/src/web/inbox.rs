//! The first page: all that needs a person, oldest first.

use axum::extract::Query;
use axum::response::Response;
use laneway_model::inbox::{self, Action};
use laneway_model::limits::INBOX_ITEMS;
use laneway_model::plain::plain;
use laneway_model::states::Word;
use laneway_model::text::count;
use laneway_proto::{InboxItem, InboxRequest, ItemKind};
use maud::{Markup, html};
use serde::Deserialize;

use super::parts::{badge, moment, paragraph, route, to_batch, to_lane};
use super::visit::{Failure, Visitor};
use super::{act, change};

const ITEMS: u32 = 25;

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Asked {
    batch: String,
    items: Option<u32>,
}

pub async fn page(
    visitor: Visitor,
    Query(Asked { batch, items }): Query<Asked>,
) -> Result<Response, Failure> {
    let limit = items.unwrap_or(ITEMS);
    let request = InboxRequest {
        limit,
        batch: batch.clone(),
    };
    let found = visitor
        .call(async |mut ops| ops.list_inbox(request).await)
        .await?;
    let more = limit.saturating_mul(4).min(INBOX_ITEMS);

    visitor.page(html! {
        h1 { "Inbox" }
        p.faint #total {
            @if found.total > 0 { (count(found.total, "item")) " for a person, oldest first." }
            @if !batch.is_empty() { " Only " (plain(&batch)) " is shown. " a href="#/inbox" { "Show all batches" } }
        }
        @if found.total == 0 {
            section.card.empty { h2 { "Nothing needs a person." } p { "The " a href="#/fleet" { "fleet's page" } " shows what runs." } }
        }
        @for it in &found.items { (item(it, visitor.may_change())) }
        @if found.total > found.items.len() as u64 {
            p {
                "These are the oldest " (found.items.len()) ". "
                @if more > limit { a href=(route("#/inbox", &[("batch", &batch), ("items", &more.to_string())])) { "Show more" } }
            }
        }
    })
}

fn item(item: &InboxItem, may_change: bool) -> Markup {
    let subject = (&*item.batch, &*item.lane);
    let code = item.reason.as_ref().map_or("", |reason| &reason.code);
    let page = if item.lane.is_empty() {
        to_batch(&item.batch)
    } else {
        to_lane(&item.batch, &item.lane)
    };
    let actions = inbox::actions(item).into_iter().filter(|_| may_change);
    let (answers, buttons): (Vec<_>, Vec<_>) =
        actions.partition(|action| *action == Action::Answer);

    // The id keeps what has been typed into an item with that item, when others come and go.
    let id = route(
        "item",
        &[
            ("batch", subject.0),
            ("lane", subject.1),
            ("kind", item.kind().word()),
            ("code", code),
            ("package", &item.package),
        ],
    );
    html! {
        article id=(id) class={ "card item is-" (item.kind().word()) } {
            div.split {
                div.title { (badge(item.kind().word())) h2 { a href=(page) { (plain(&inbox::subject(item))) } } }
                span.faint { a href=(to_batch(&item.batch)) { (item.batch) } " · " (moment(item.since)) }
            }
            @if !item.cause.is_empty() { p { (paragraph(&item.cause)) } }
            @if !item.link.is_empty() { p { a href=(item.link) rel="noreferrer" { (item.link) } } }
            @if item.kind() == ItemKind::Held { (change::diff_part(subject, true)) }
            @for action in answers { (act::form(action, subject)) }
            div.buttons { @for action in buttons { (act::form(action, subject)) } }
        }
    }
}
