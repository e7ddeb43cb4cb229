//! Picks the account for a lane.

use laneway_model::money::Usd;
use laneway_model::own_account;
use laneway_model::reason::{AccountBar, Bar, NoSandbox, Reason};
use laneway_model::time::Wall;
use laneway_proto::{AccountSpec, Offer};

use crate::rules::budget::{self, Miss};
use crate::rules::{account_room, programs};
use crate::state::{Batch, Fleet, Payer, ReadyLane, Shape, State};

/// Who pays for an attempt.
pub struct Funding {
    pub account: Option<String>,
    pub payer: Payer,
}

impl Funding {
    pub fn new(account: Option<&AccountSpec>, reserved: Usd) -> Self {
        let is_a_subscription = account.is_some_and(|account| account.subscription);
        Self {
            account: account.map(|account| account.name.clone()),
            payer: Payer::new(is_a_subscription, reserved, Usd::ZERO),
        }
    }
}

/// What a lane would get on an account that it can start on.
struct Fit {
    is_warm: bool,
    reserved: Usd,
}

/// The account for a lane, if it needs one, and the money that it would reserve.
pub fn pick<'a>(
    state: &'a State,
    ready: ReadyLane<'a>,
    now: Wall,
    in_a_sandbox: bool,
) -> Result<(Option<&'a AccountSpec>, Usd), Reason> {
    let ReadyLane { batch, shape, .. } = ready;
    if !shape.needs_an_account() {
        return fit(state, ready, None, now)
            .map(|fit| (None, fit.reserved))
            .map_err(|miss| miss.reason);
    }

    let mut fits = Vec::new();
    let mut barred = Vec::new();
    let mut misses = Vec::new();
    for account in usable(state, batch, shape) {
        if let Some(reason) = lack_of_credential(state, ready, account, in_a_sandbox) {
            misses.push(Miss {
                reason,
                needs_a_person: true,
            });
        } else if let Some(bar) =
            account_room::bar(state, account, now).or_else(|| billed_in_turn(state, ready, account))
        {
            barred.push((account, bar));
        } else {
            match fit(state, ready, Some(account), now) {
                Ok(fit) => fits.push((account, fit)),
                Err(miss) => misses.push(miss),
            }
        }
    }

    match fits
        .into_iter()
        .min_by_key(|(account, fit)| (!fit.is_warm, preference(state, account, now)))
    {
        Some((account, fit)) => Ok((Some(account), fit.reserved)),
        None => Err(nearest_hope(state, shape, barred, misses)),
    }
}

fn lack_of_credential(
    state: &State,
    ready: ReadyLane<'_>,
    account: &AccountSpec,
    in_a_sandbox: bool,
) -> Option<Reason> {
    match &ready.shape.agent {
        Some(agent) if in_a_sandbox => account.key.is_none().then(|| {
            NoSandbox::NoKey {
                agent: agent.name.clone(),
            }
            .into()
        }),
        Some(_) | None => programs::lack_everywhere(state, ready, account),
    }
}

/// An agent on a subscription that bills may spend all that is left under its caps, so such lanes
/// run one at a time.
fn billed_in_turn(state: &State, ready: ReadyLane<'_>, account: &AccountSpec) -> Option<Bar> {
    let must_wait = ready.shape.agent.is_some()
        && account_room::bills(state, account)
        && account_room::running(state, &account.name) > 0
        && budget::scopes(state, ready.batch, Some(&account.name))
            .next()
            .is_some();
    must_wait.then_some(Bar::Billed)
}

fn fit(
    state: &State,
    ready: ReadyLane<'_>,
    account: Option<&AccountSpec>,
    now: Wall,
) -> Result<Fit, Miss> {
    let reserved = budget::reserve(state, ready, account)?;
    let is_warm = state.is_warm(
        account.map(|account| &*account.name),
        ready.prefix().as_deref(),
        now,
    );
    Ok(Fit {
        is_warm: is_warm.map_err(|reason| Miss {
            reason,
            needs_a_person: false,
        })?,
        reserved,
    })
}

/// The subscription whose unused room expires soonest comes first. Among equals, and among API
/// accounts, the file's order decides.
fn preference(state: &State, account: &AccountSpec, now: Wall) -> (bool, Wall) {
    let resets = state
        .accounts()
        .record(&account.name)
        .windows
        .values()
        .map(|window| Wall(window.resets_at));
    let soonest = resets.filter(|at| *at > now && account.subscription).min();
    (!account.subscription, soonest.unwrap_or(Wall::NEVER))
}

/// The reason that is likely to end first. What needs a person comes last, since the lane starts
/// without one if any other account frees up.
fn nearest_hope(
    state: &State,
    shape: &Shape,
    barred: Vec<(&AccountSpec, Bar)>,
    misses: Vec<Miss>,
) -> Reason {
    let others = (barred.len() + misses.len()).saturating_sub(1) as u32;
    let is_out = |bar: &Bar| matches!(bar, Bar::Out { .. });
    let nearest_bar = barred
        .into_iter()
        .min_by_key(|(_, bar)| (is_out(bar), bar.until()))
        .map(|(account, bar)| {
            let needs_a_person = is_out(&bar);
            let running = account_room::running(state, &account.name);
            let bar = AccountBar {
                account: account.name.as_str().into(),
                running,
                bar,
                others,
            };
            Miss {
                reason: Reason::Account(bar.into()),
                needs_a_person,
            }
        });
    if let Some(miss) = misses
        .into_iter()
        .chain(nearest_bar)
        .min_by_key(|miss| (miss.needs_a_person, miss.reason.until()))
    {
        return miss.reason;
    }

    match &shape.agent {
        Some(agent) if shape.needs.accounts.is_empty() => Reason::NoAccount {
            names: [format!("agent: {}", agent.name)].into(),
        },
        Some(_) | None => Reason::NoAccount {
            names: shape.needs.accounts[..].into(),
        },
    }
}

/// True if every lane that names these accounts must wait, whatever else it needs.
pub fn are_all_barred(state: &State, ready: ReadyLane<'_>, now: Wall) -> bool {
    let is_barred = |account| account_room::bar(state, account, now).is_some();
    ready.shape.needs_an_account() && usable(state, ready.batch, ready.shape).all(is_barred)
}

/// The accounts that a lane of this shape may be placed on.
pub fn usable<'a>(
    state: &'a State,
    batch: &'a Batch,
    shape: &'a Shape,
) -> impl Iterator<Item = &'a AccountSpec> {
    let offers = state
        .workers()
        .all()
        .filter(|worker| worker.serves(batch))
        .flat_map(|worker| &worker.offers);
    usable_with(state.fleet(), batch.owner(), shape, offers)
}

/// The same, given what the workers offer. A lane that names no account gets only one of `login`
/// and `env`.
pub fn usable_with<'a>(
    fleet: &'a Fleet,
    owner: &'a str,
    shape: &'a Shape,
    offers: impl Iterator<Item = &'a Offer> + Clone,
) -> impl Iterator<Item = &'a AccountSpec> {
    let is_a_default = |account: &AccountSpec| {
        shape.needs.accounts.is_empty() && own_account::is_own(&account.name)
    };
    fleet.accounts_for(owner, shape).filter(move |account| {
        !is_a_default(account)
            || account.subscription != falls_to_env(offers.clone(), &account.agents[0])
    })
}

/// `env` costs money, so it stands in for `login` only where there is a key and no login, and never
/// because the login is held.
fn falls_to_env<'a>(offers: impl Iterator<Item = &'a Offer> + Clone, agent: &str) -> bool {
    let mut offers = offers.filter(|offer| offer.program == agent);
    offers.clone().any(|offer| offer.key) && !offers.any(|offer| offer.login)
}
