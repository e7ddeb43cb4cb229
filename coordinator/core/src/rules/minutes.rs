//! How much time a sandbox may reserve under every cap.

use std::time::Duration;

use laneway_model::money::Usd;
use laneway_model::reason::Minutes;
use laneway_proto::Cost;

use crate::rules::budget::{self, BudgetScope};
use crate::state::{Batch, Sandbox, Scope, State, price_of_time, time_for_money};

/// A sandbox is not worth starting for less, unless a cap is so small that this is more than a
/// quarter of it.
const LEAST: Duration = Duration::from_secs(30);

/// One cap, as the time that it stands for at this provider's price.
struct TimeCap {
    /// The setting that it comes from.
    field: &'static str,
    is_daily: bool,
    whole: Duration,
    unspent: Duration,
    free: Duration,
}

#[derive(Clone, Copy)]
enum Unit {
    Time,
    Money,
}

fn time_caps<'a>(
    state: &'a State,
    batch: &'a Batch,
    usd_per_minute: u64,
) -> impl Iterator<Item = TimeCap> + 'a {
    let as_time = move |field, scope: Scope<'_>, unit, [cap, spent, reserved]: [u64; 3]| {
        let time = |amount: u64| match unit {
            Unit::Money => time_for_money(Usd(amount), usd_per_minute),
            Unit::Time => Duration::from_micros(amount),
        };
        let unspent = cap.saturating_sub(spent);
        let applies = matches!(unit, Unit::Time) || usd_per_minute > 0;
        applies.then(|| TimeCap {
            field,
            is_daily: scope.is_daily(),
            whole: time(cap),
            unspent: time(unspent),
            free: time(unspent.saturating_sub(reserved)),
        })
    };

    let (settings, fleet) = (batch.settings(), state.fleet().spec());
    let own = Scope::Batch(batch.id());
    let today = state.ledger().spent_today(Scope::Fleet);
    let of_sandboxes = [
        (
            "budget.sandbox_minutes",
            own,
            Unit::Time,
            settings.sandbox_budget_us,
            batch.cost(),
        ),
        (
            "budget.sandbox_usd",
            own,
            Unit::Money,
            settings.sandbox_budget,
            batch.cost(),
        ),
        (
            "budget.day_sandbox_minutes",
            Scope::Fleet,
            Unit::Time,
            fleet.day_sandbox_us,
            today,
        ),
        (
            "budget.day_sandbox_usd",
            Scope::Fleet,
            Unit::Money,
            fleet.day_sandbox_usd,
            today,
        ),
    ];
    let of_sandboxes =
        of_sandboxes
            .into_iter()
            .filter_map(move |(field, scope, unit, cap, spent)| {
                let part = |cost: Cost| match unit {
                    Unit::Money => cost.sandbox,
                    Unit::Time => cost.sandbox_us,
                };
                as_time(
                    field,
                    scope,
                    unit,
                    [
                        cap?,
                        part(spent),
                        part(state.leases().held_in(scope).for_sandboxes),
                    ],
                )
            });

    let of_all_money = budget::scopes(state, batch, None).filter_map(
        move |BudgetScope {
                  scope,
                  cap,
                  spent,
                  held,
              }| {
            let field = if scope.is_daily() {
                "budget.day_usd"
            } else {
                "budget.usd"
            };
            as_time(field, scope, Unit::Money, [cap.0, spent.0, held.open.0])
        },
    );
    of_sandboxes.chain(of_all_money)
}

/// The time that a new sandbox would reserve, if as many as `places` may want as much beside it.
pub fn to_start(
    state: &State,
    batch: &Batch,
    usd_per_minute: u64,
    places: u32,
) -> Result<Duration, Minutes> {
    let slice = state.settings().sandbox_slice;
    let least_under = |cap: &TimeCap| {
        LEAST
            .min(slice)
            .min(cap.whole / 4)
            .max(Duration::from_secs(1))
    };

    let short = time_caps(state, batch, usd_per_minute).filter(|cap| cap.free < least_under(cap));
    let lacks = short.map(|cap| {
        let needs = least_under(&cap);
        let is_spent = cap.unspent < needs;
        let until = (is_spent && cap.is_daily && needs <= cap.whole)
            .then_some(state.ledger().end_of_today());
        Minutes {
            field: cap.field,
            batch: (!cap.is_daily).then(|| batch.name().clone()),
            needs,
            left: cap.free,
            is_spent,
            until,
        }
    });
    if let Some(lack) = lacks.max_by_key(|lack| (lack.is_spent, lack.until.is_none())) {
        return Err(lack);
    }

    let share = |cap: TimeCap| (cap.free / (2 * places.clamp(1, 16))).max(least_under(&cap));
    Ok(time_caps(state, batch, usd_per_minute)
        .map(share)
        .fold(slice, Duration::min))
}

/// The further time that a running sandbox gets. It leaves some for the others while there is
/// enough.
pub fn to_extend(state: &State, sandbox: &Sandbox) -> Option<Duration> {
    let batch = state.batch(sandbox.batch());
    let slice = state.settings().sandbox_slice;
    let share = |cap: TimeCap| {
        (cap.free / (2 * batch.unpaid_sandboxes().max(1))).max(sandbox.margin().min(cap.free))
    };
    let more = time_caps(state, batch, sandbox.record.usd_per_minute)
        .map(share)
        .fold(slice / 2, Duration::min);
    (more >= sandbox.margin().min(slice) / 4).then_some(more)
}

/// Divides the free money between a new sandbox and its lane. The lane's wish comes first, once the
/// sandbox has its least.
pub fn divide(
    state: &State,
    batch: &Batch,
    usd_per_minute: u64,
    length: Duration,
    wanted: Usd,
) -> (Duration, Usd) {
    match budget::scopes(state, batch, None)
        .map(|scope| scope.free())
        .min()
    {
        Some(free) if usd_per_minute > 0 => {
            let length = time_for_money(free - wanted, usd_per_minute)
                .max(LEAST)
                .min(length);
            (
                length,
                wanted.min(free - Usd(price_of_time(length, usd_per_minute).sandbox)),
            )
        }
        Some(_) | None => (length, wanted),
    }
}
