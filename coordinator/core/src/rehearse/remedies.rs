//! Finds the one change that would help most, by rehearsing each change that the waits suggest.

use laneway_model::if_set;
use laneway_model::limits::{MERGE_PARALLEL, MERGE_PARALLEL_DEFAULT};
use laneway_model::money::Usd;
use laneway_model::reason::{Cap, Reason};
use laneway_model::states::{Counts, is_satisfied};
use laneway_model::time::micros;
use laneway_proto::{AccountSpec, PoolItem, Remedy, WorkerView};

use super::simulation::{Forecast, Simulation};
use super::{Script, Setup};

/// The most remedies that are tried, since each costs a whole rehearsal.
const TRIED: usize = 12;
/// The name of an imagined worker, item or account. No name in a fleet file has a space.
const EXTRA: &str = "one more";

/// Reasons with the same subject suggest the same change.
pub fn subject(reason: &Reason) -> String {
    match reason {
        Reason::Account(account) => format!("account {}", account.account),
        Reason::Pool { pool, .. } => format!("pool {pool}"),
        Reason::Budget(short) if matches!(short.cap, Cap::Batch { .. }) => "budget".into(),
        Reason::Budget(short) => format!("budget {:?}", short.cap),
        other => other.code().word().into(),
    }
}

pub fn try_all(script: &Script, setup: &Setup, plain: &Forecast) -> Vec<Remedy> {
    let satisfied =
        |forecast: &Forecast| Counts::from_wire(&forecast.batch.counts).those(is_satisfied);
    let mut remedies = Vec::new();
    for reason in plain.reasons.iter().take(TRIED) {
        let mut changed = setup.clone();
        let Some((kind, mut change)) = suggest(reason, &mut changed) else {
            continue;
        };
        let Ok(forecast) = Simulation::new(script, &changed).map(Simulation::play) else {
            continue;
        };
        if let Reason::Budget(short) = reason {
            let cost = Usd::of(forecast.batch.cost.unwrap_or_default());
            let others = if let Cap::Batch { .. } = short.cap {
                Usd::ZERO
            } else {
                short.spent - Usd::of(plain.batch.cost.unwrap_or_default())
            };
            change = format!(
                "{change} of {} in place of {}",
                (cost + others).max(short.of + short.wants),
                short.of
            );
        }
        // A gain within the rehearsal's own error is none.
        let is_sooner =
            satisfied(&forecast) == satisfied(plain) && forecast.took < plain.took.mul_f64(0.995);
        if is_sooner || satisfied(&forecast) > satisfied(plain) {
            remedies.push(Remedy {
                kind: kind.into(),
                change,
                took_us: micros(forecast.took),
                satisfied: satisfied(&forecast),
            });
        }
    }
    remedies.sort_by_key(|remedy| (std::cmp::Reverse(remedy.satisfied), remedy.took_us));
    remedies.dedup_by(|a, b| a.change == b.change);
    remedies
}

/// Makes the change, and gives its kind and the words for it.
fn suggest(reason: &Reason, setup: &mut Setup) -> Option<(&'static str, String)> {
    let Setup {
        fleet,
        workers,
        settings,
    } = setup;
    Some(match reason {
        Reason::Slots { .. } => {
            let capacity = workers.first_mut()?.capacity.as_mut()?;
            capacity.slots += 1;
            capacity.commands += u32::from(capacity.commands > 0);
            ("slot", "one more slot".into())
        }
        Reason::Cpus { worker, .. }
        | Reason::Memory { worker, .. }
        | Reason::Oversized { worker, .. } => {
            let like = workers
                .iter()
                .find(|other| *other.name == **worker)?
                .clone();
            workers.push(WorkerView {
                name: EXTRA.into(),
                host: EXTRA.into(),
                ..like
            });
            ("worker", format!("one more worker like `{worker}`"))
        }
        Reason::NoLabels { labels } => {
            let like = workers.first()?.clone();
            workers.push(WorkerView {
                name: EXTRA.into(),
                host: EXTRA.into(),
                labels: labels.to_vec(),
                ..like
            });
            ("worker", format!("a worker with {}", labels.join(" and ")))
        }
        Reason::Parallel { limit, .. } => {
            settings.parallel = limit + 1;
            ("parallel", format!("`parallel: {}`", limit + 1))
        }
        Reason::Merge(_) => {
            let parallel = &mut settings.merge.get_or_insert_default().parallel;
            *parallel =
                (if_set(*parallel).unwrap_or(MERGE_PARALLEL_DEFAULT) * 4).min(MERGE_PARALLEL);
            ("merge_parallel", format!("`merge.parallel: {parallel}`"))
        }
        Reason::Pool { pool, .. } => {
            fleet.pools.get_mut(&**pool)?.items.push(PoolItem {
                id: EXTRA.into(),
                ..PoolItem::default()
            });
            ("pool", format!("one more item in the pool `{pool}`"))
        }
        Reason::Account(barred) => {
            let like = fleet
                .accounts
                .iter()
                .find(|account| *account.name == *barred.account)?
                .clone();
            // In a group of the other's name, it is there for whoever names or may use the other.
            let groups = like.groups.iter().chain([&like.name]).cloned().collect();
            fleet.accounts.push(AccountSpec {
                name: EXTRA.into(),
                groups,
                ..like
            });
            (
                "account",
                format!("one more account like `{}`", barred.account),
            )
        }
        Reason::Budget(short) => {
            let (cap, words) = match &short.cap {
                Cap::Lane { .. } => return None,
                Cap::Batch { .. } => (&mut settings.budget, "a `budget.usd`".into()),
                Cap::BatchDay(_) => (&mut settings.day_budget, "a `budget.day_usd`".into()),
                Cap::Day => (&mut fleet.day_usd, "for the fleet, a `day_usd`".into()),
                Cap::Owner(owner) => (
                    &mut fleet.owners.get_mut(&**owner)?.day_usd,
                    format!("for `{owner}`, a `day_usd`"),
                ),
                Cap::Account(name) => {
                    let account = fleet
                        .accounts
                        .iter_mut()
                        .find(|account| *account.name == **name)?;
                    (&mut account.day_usd, format!("for `{name}`, a `day_usd`"))
                }
            };
            *cap = None;
            ("cap", words)
        }
        _ => return None,
    })
}
