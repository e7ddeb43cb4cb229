//! The fleet's page: batches, why lanes wait, accounts, money and workers.

use axum::extract::Query;
use axum::response::Response;
use laneway_model::money::Usd;
use laneway_model::plain::plain;
use laneway_model::states::{Counts, Word};
use laneway_model::text::count;
use laneway_model::time::Wall;
use laneway_model::units::{Percent, show_duration};
use laneway_model::words;
use laneway_proto::{
    AccountView, BatchState, BatchView, BudgetView, FleetView, InboxRequest, LaneState,
    ListRequest, WorkerView,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::parts::{badge, gauge, progress, reasons, spaced, table, to_batch};
use super::visit::{Failure, Visitor};
use crate::rpc::Caller;

#[derive(Deserialize)]
pub struct Asked {
    /// How many finished batches are listed. The other lists show twice as many rows.
    rows: Option<u16>,
}

pub async fn page(
    visitor: Visitor,
    Query(Asked { rows }): Query<Asked>,
) -> Result<Response, Failure> {
    let rows = usize::from(rows.unwrap_or(8).max(1));
    let list = ListRequest {
        page: 0,
        latest: rows as u32 + 1,
    };
    let (inbox, mut fleet, batches, workers, queues) = tokio::try_join!(
        visitor.call(async |mut ops| ops.list_inbox(InboxRequest::default()).await),
        visitor.call(async |mut ops| ops.survey(list).await),
        batches(&visitor, list),
        visitor.call(async |mut ops| ops.list_workers(list).await),
        super::queues::cards(&visitor, ""),
    )?;
    fleet
        .budgets
        .sort_by_key(|budget| (budget.scope != "day", budget.cap.is_none()));
    let mut workers = workers.workers;
    workers.sort_by_key(|worker| worker.state == "ready");
    let (open, finished): (Vec<_>, Vec<_>) = batches
        .iter()
        .rev()
        .partition(|batch| batch.state() != BatchState::Finished);
    let more = |shown: usize, of: usize| html! { @if of > shown { p { a href={ "#/fleet?rows=" ((rows * 4).min(60_000)) } { "Show more" } } } };
    visitor.page(html! {
        h1 { "Fleet" }
        @if fleet.all_paused { p.callout.is-parked { "The whole fleet is paused. " code { "laneway resume --all" } " lifts that." } }
        @for owner in &fleet.paused_owners { p.callout.is-parked { "The batches of " b { (owner) } " are paused." } }
        (tiles(spent_today(&fleet, &visitor.caller), inbox.total, &open, &workers))
        section.card {
            h2 { "Batches" }
            @if batches.is_empty() { p.faint { "There is none yet. " code { "laneway submit FILE" } " sends one." } }
            @else {
                (table("Batches", &["Batch", "State", "Lanes", "~Owner", "~Time", "~Cost"], html! {
                    @for it in open.iter().take(rows * 4).chain(finished.iter().take(rows)) { (batch(it)) }
                }))
            }
            (more(rows, finished.len().max(open.len().div_ceil(4))))
        }
        (queues)
        div.cards {
            section.card { h2 { "Why lanes wait" } (reasons(open.iter().copied()).unwrap_or(html! { p.faint { "No lane waits." } })) }
            section.card {
                h2 { "Accounts" }
                @if fleet.accounts.is_empty() { p.faint { "There is none. A fleet file names them." } }
                ul.rows { @for it in fleet.accounts.iter().take(rows * 2) { (account(it, &fleet)) } }
                (more(rows * 2, fleet.accounts.len()))
            }
            section.card {
                h2 { "Money" }
                ul.rows { @for it in fleet.budgets.iter().take(rows * 2) { (budget(it)) } }
                (more(rows * 2, fleet.budgets.len()))
            }
            section.card {
                h2 { "Workers" }
                @if workers.is_empty() { p.faint { "None is connected. " code { "laneway worker" } " starts one." } }
                ul.rows { @for it in workers.iter().take(rows * 2) { (worker(it)) } }
                (more(rows * 2, workers.len()))
            }
        }
    })
}

async fn batches(
    visitor: &Visitor,
    mut list: ListRequest,
) -> Result<Vec<BatchView>, tonic::Status> {
    let mut all = Vec::new();
    loop {
        let page = visitor
            .call(async move |mut ops| ops.list_batches(list).await)
            .await?;
        all.extend(page.batches);
        if page.next == 0 {
            return Ok(all);
        }
        list.page = page.next;
    }
}

/// An owner's figure is that owner's own.
fn spent_today(fleet: &FleetView, caller: &Caller) -> Usd {
    let scope = if matches!(caller, Caller::Owner(_)) {
        "owner"
    } else {
        "day"
    };
    let budget = fleet.budgets.iter().find(|budget| budget.scope == scope);
    budget.and_then(|day| day.spent).map_or(Usd::ZERO, Usd::of)
}

fn tiles(spent: Usd, inbox: u64, open: &[&BatchView], workers: &[WorkerView]) -> Markup {
    let lanes = |wanted: fn(LaneState) -> bool| {
        open.iter()
            .map(|batch| Counts::from_wire(&batch.counts).those(wanted))
            .sum::<u32>()
            .to_string()
    };
    let ready = workers
        .iter()
        .filter(|worker| worker.state == "ready")
        .count();
    let tiles = [
        (lanes(|state| state == LaneState::Running), "running".into()),
        (lanes(|state| state == LaneState::Waiting), "waiting".into()),
        (
            ready.to_string(),
            format!("of {} ready", count(workers.len(), "worker")),
        ),
        (format!("${:.2}", spent.dollars()), "spent today".into()),
    ];
    html! { ul.tiles { li.card #for-a-person { a href="#/inbox" { b { (inbox) } " for a person" } } @for (figure, words) in tiles { li.card { b { (figure) } " " span.faint { (words) } } } } }
}

pub fn batch_badge(batch: &BatchView) -> Markup {
    let is_short =
        batch.state() == BatchState::Finished && !Counts::from_wire(&batch.counts).all_satisfied();
    if is_short {
        html! { span.badge.is-failed { "finished" } }
    } else if batch.is_paused && batch.state() != BatchState::Finished {
        html! { span.badge.is-parked { "paused" } }
    } else {
        badge(batch.state().word())
    }
}

fn batch(batch: &BatchView) -> Markup {
    html! {
        tr id={ "batch-" (batch.id) } {
            td.long { a href=(to_batch(&batch.batch)) { (batch.batch) } }
            td { (batch_badge(batch)) }
            td.grows { (progress(batch)) span.faint { (spaced(&words::counts(batch))) } }
            td.wide { (batch.settings.as_ref().map_or("", |settings| &settings.owner)) }
            td.wide { (show_duration(words::batch_time(batch))) @if let Some(left) = words::time_left(batch) { br; span.faint { (left) } } }
            td.wide { (words::batch_cost(batch).unwrap_or_default()) }
        }
    }
}

fn account(account: &AccountView, fleet: &FleetView) -> Markup {
    let part = |percent: u32| Percent(percent).number() / 100.0;
    html! {
        li {
            div.split {
                span { b { (account.name) } " " (badge(&account.state)) }
                span.faint { (if account.subscription { "subscription" } else { "API" }) ", " (account.running) " running" }
            }
            @for window in &account.windows {
                @let words = format!("{} used, of the {} allowed", Percent(window.used), Percent(account.max_used));
                (gauge([(if window.used >= account.max_used { "is-parked" } else { "is-running" }, part(window.used))], Some(part(account.max_used)), &words))
                p.faint {
                    (spaced(&plain(&window.name))) ": " (words)
                    @if window.resets_at > 0 { "; resets in " (show_duration(Wall(window.resets_at) - Wall(fleet.now))) }
                }
            }
            @for hold in fleet.holds.iter().filter(|hold| hold.account == account.name) {
                p { "Hold (" (spaced(&hold.source)) ") until " (words::hold_end(hold, fleet.now)) }
            }
        }
    }
}

fn budget(budget: &BudgetView) -> Markup {
    let cost = budget.spent.unwrap_or_default();
    let (spent, reserved) = (Usd::of(cost), Usd(budget.reserved));
    let parts = [
        (budget.reserved, "reserved"),
        (cost.unmetered, "unmetered"),
        (cost.presumed, "presumed"),
        (cost.notional, "notional"),
    ];
    let parts = parts
        .into_iter()
        .filter(|(part, _)| *part > 0)
        .map(|(part, word)| format!("{} {word}", Usd(part)));
    let parts: Vec<_> = parts
        .chain(words::sandbox_use(budget.spent).map(|used| format!("sandboxes {used}")))
        .collect();
    html! {
        li {
            div.split {
                @if budget.scope == "day" { b { "The whole fleet" } } @else { b { (budget.name) } }
                span { (spent) @if let Some(cap) = budget.cap { " of " (Usd(cap)) } }
            }
            @if let Some(cap) = budget.cap {
                @let shares = [("is-running", spent), ("is-reserved", reserved)].map(|(class, part)| (class, part.0 as f64 / cap as f64));
                (gauge(shares, None, &format!("{spent} spent and {reserved} reserved, of {}", Usd(cap))))
            }
            p.faint { (match &*budget.scope { "day" => "today".into(), "batch" => "batch, in all".into(), "batch_day" => "batch, today".into(), scope => format!("{scope}, today") }) @for part in parts { " · " (part) } }
        }
    }
}

fn worker(worker: &WorkerView) -> Markup {
    let [used, slots] = [worker.used, worker.capacity].map(|room| room.unwrap_or_default().slots);
    let words = format!("{used} of {}", count(slots, "slot"));
    html! {
        li {
            div.split { span { b { (worker.name) } " " (badge(&worker.state)) } span { (words) } }
            (gauge([("is-running", f64::from(used) / f64::from(slots))], None, &words))
            @if !worker.labels.is_empty() { p.faint { (plain(&worker.labels.join(", "))) } }
        }
    }
}
