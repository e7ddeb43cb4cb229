//! Sandbox time and its price: reserved ahead of use under every cap, and booked when the sandbox has ended.

use std::time::Duration;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::money::Usd;
use laneway_model::reason::Minutes;
use laneway_model::time::{Now, Wall, micros};
use laneway_proto::{Cost, SandboxRecord};

use super::Stage;
use crate::core::batch::Batch;
use crate::core::scoped::scopes;
use crate::core::{Effects, Note, State, ledger};
use crate::store::keys::{Key, Scope};

const MINUTE: u128 = 60_000_000;
/// A sandbox is not worth starting for less, unless a cap is so small that this is more than a quarter of it.
const LEAST: Duration = Duration::from_secs(30);

pub fn price(time: Duration, usd_per_minute: u64) -> Cost {
    let sandbox = (time.as_micros() * u128::from(usd_per_minute)).div_ceil(MINUTE);
    Cost { sandbox: sandbox.try_into().unwrap_or(u64::MAX), sandbox_us: micros(time), ..Cost::default() }
}

fn time_for(money: u64, usd_per_minute: u64) -> Duration {
    Duration::from_micros((u128::from(money) * MINUTE / u128::from(usd_per_minute)).min(1 << 60) as u64)
}

/// One cap, as the time that it stands for at this provider's price.
struct Limit {
    field: &'static str,
    is_the_batch_s: bool,
    whole: Duration,
    unspent: Duration,
    free: Duration,
}

fn limits<'a>(state: &'a State, batch: &'a Batch, usd_per_minute: u64) -> impl Iterator<Item = Limit> + 'a {
    let limit = move |field, scope: Scope<'_>, [cap, spent, reserved]: [u64; 3], is_money: bool| {
        let time = |amount: u64| match is_money {
            true => time_for(amount, usd_per_minute),
            false => Duration::from_micros(amount),
        };
        let unspent = cap.saturating_sub(spent);
        let is_the_batch_s = matches!(scope, Scope::Batch(_));
        Limit {
            field,
            is_the_batch_s,
            whole: time(cap),
            unspent: time(unspent),
            free: time(unspent.saturating_sub(reserved)),
        }
    };
    let (settings, fleet, own) = (batch.settings(), &state.fleet.spec, Scope::Batch(batch.id()));
    let today = state.ledger.spent_today(Scope::Fleet);
    let of_sandboxes = [
        ("budget.sandbox_minutes", own, settings.sandbox_budget_us, batch.cost, false),
        ("budget.sandbox_usd", own, settings.sandbox_budget, batch.cost, true),
        ("budget.day_sandbox_minutes", Scope::Fleet, fleet.day_sandbox_us, today, false),
        ("budget.day_sandbox_usd", Scope::Fleet, fleet.day_sandbox_usd, today, true),
    ];
    let of_sandboxes = of_sandboxes.into_iter().filter_map(move |(field, scope, cap, spent, is_money)| {
        let part = |cost: Cost| if is_money { cost.sandbox } else { cost.sandbox_us };
        let cap = cap.filter(|_| !is_money || usd_per_minute > 0)?;
        Some(limit(field, scope, [cap, part(spent), part(state.leases.held.get(scope).for_sandboxes)], is_money))
    });
    let of_all_money = ledger::purses(state, batch, "").filter(move |_| usd_per_minute > 0).map(move |purse| {
        let field = if let Scope::Batch(_) = purse.scope { "budget.usd" } else { "budget.day_usd" };
        limit(field, purse.scope, [purse.cap.0, purse.spent.0, purse.held.open.0], true)
    });
    of_sandboxes.chain(of_all_money)
}

/// The time that a new sandbox would reserve, if `places` more may want as much beside it.
pub fn to_start(state: &State, batch: &Batch, usd_per_minute: u64, places: u32) -> Result<Duration, Minutes> {
    let slice = state.fleet.settings.sandbox_slice;
    let needs = |limit: &Limit| LEAST.min(slice).min(limit.whole / 4).max(Duration::from_secs(1));
    let short = limits(state, batch, usd_per_minute).filter(|limit| limit.free < needs(limit));
    let lack = short.map(|limit| {
        let (needs, is_spent) = (needs(&limit), limit.unspent < needs(&limit));
        let until = (is_spent && !limit.is_the_batch_s && needs <= limit.whole).then_some(state.ledger.ends);
        Minutes {
            field: limit.field,
            batch: limit.is_the_batch_s.then(|| batch.name.clone()),
            needs,
            left: limit.free,
            is_spent,
            until,
        }
    });
    let share = |limit: Limit| (limit.free / (2 * places.clamp(1, 16))).max(needs(&limit));
    match lack.max_by_key(|lack| (lack.is_spent, lack.until.is_none())) {
        Some(lack) => Err(lack),
        None => Ok(limits(state, batch, usd_per_minute).map(share).fold(slice, Duration::min)),
    }
}

/// The further time that a running sandbox gets. It leaves some for others while there is enough.
pub fn to_extend(state: &State, batch: &Batch, record: &SandboxRecord) -> Option<Duration> {
    let others = state.leases.held.get(Scope::Batch(batch.id())).sandboxes;
    let margin = Duration::from_micros(record.margin_us);
    let share = |limit: Limit| (limit.free / (2 * others.max(1))).max(margin.min(limit.free));
    let more = limits(state, batch, record.usd_per_minute)
        .map(share)
        .fold(state.fleet.settings.sandbox_slice / 2, Duration::min);
    (more >= margin.min(state.fleet.settings.sandbox_slice) / 4).then_some(more)
}

/// Counts a sandbox's reservation in or out.
pub fn count(state: &mut State, record: &SandboxRecord, reserved: Cost, added: bool) {
    let id = BatchId(record.batch);
    scopes(id, &record.owner, "").for_each(|scope| state.leases.count_sandbox(scope, reserved, added));
    if let Some(batch) = state.batches.get_mut(&id) {
        (batch.sandboxes, batch.unsettled) = (state.leases.held.get(Scope::Batch(id)).sandboxes, true);
    }
}

/// Books the time until now, once. One that never began to run costs nothing.
pub fn settle(state: &mut State, now: Now, fence: Fence, out: &mut Effects) {
    let sandbox = state.sandboxes.all.get_mut(&fence).expect("the caller found it");
    if std::mem::replace(&mut sandbox.record.settled, true) {
        return;
    }
    // One whose creation is in doubt may have run and expired while nobody looked.
    let may_have_run = !sandbox.record.handle.is_empty() || now.wall >= sandbox.expires();
    let has_run = sandbox.has_joined() || sandbox.seen.map_or(may_have_run, |stage| stage != Stage::Pending);
    let (record, reserved) = (sandbox.record.clone(), sandbox.reserved());
    let cost = sandbox.cost_until(if has_run { now.wall } else { Wall(record.created_at) });
    out.put(Key::Sandbox(fence), &record);
    count(state, &record, reserved, false);
    state.worth_a_pass = true;
    state.ledger.amend(state.ledger.today, (&record.owner, ""), Cost::default(), cost, out);
    let Some(batch) = state.batches.get_mut(&BatchId(record.batch)).filter(|_| has_run) else { return };
    let mut lane = batch.lane(record.lane).draft(&batch.header);
    let attempt = lane.attempts.iter_mut().find(|attempt| attempt.fence == fence.0).map(|attempt| &mut attempt.cost);
    attempt.into_iter().chain([&mut lane.cost]).for_each(|sum| *sum = (sum.unwrap_or_default() + cost).if_any());
    batch.save_lane(record.lane, lane, now, out);
    batch.refresh(record.lane, now.wall);
    note_the_cap(state, now, &record, out);
}

/// Once for a batch.
fn note_the_cap(state: &mut State, now: Now, record: &SandboxRecord, out: &mut Effects) {
    let batch = &state.batches[&BatchId(record.batch)];
    let lack = to_start(state, batch, record.usd_per_minute, 1).err().filter(|lack| lack.is_spent);
    if let Some(Minutes { field, .. }) = lack.filter(|_| batch.header.sandbox_cap.is_empty()) {
        let batch = state.batch_mut(batch.id());
        batch.header.sandbox_cap =
            format!("its sandboxes came to the end of `{field}` at {}", now.wall.to_the_second());
        batch.put_header(now, out);
        out.note(Note { warning: true, ..batch.note(None, batch.header.sandbox_cap.clone()) });
    }
}

/// Divides the free money between a new sandbox and its lane. The lane's wish comes first, once the sandbox has its least.
pub fn divide(state: &State, batch: &Batch, usd_per_minute: u64, length: Duration, wanted: Usd) -> (Duration, Usd) {
    let free = ledger::purses(state, batch, "").map(|purse| purse.cap - purse.spent - purse.held.open).min();
    let Some(free) = free.filter(|_| usd_per_minute > 0) else { return (length, wanted) };
    let length = time_for((free - wanted).0, usd_per_minute).max(LEAST).min(length);
    (length, wanted.min(free - Usd(price(length, usd_per_minute).sandbox)))
}
