//! Tells a submitter who will pay for each agent's lanes, or refuses lanes that nobody could pay
//! for.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::{own_account, prices};
use laneway_proto::{AccountSpec, BatchSettings, Offer};

use crate::rules::{account_choice, account_room, programs};
use crate::state::{Plan, Shape, State};

/// `own_worker` is what the worker of a `run` will offer. The result is a line for each agent, and
/// one for each account that a cap cannot bind.
pub fn describe(
    state: &State,
    settings: &BatchSettings,
    plan: &Plan,
    own_worker: Option<&[Offer]>,
) -> Result<Vec<String>, String> {
    let standing = state
        .workers()
        .all()
        .filter(|worker| worker.is_standing())
        .flat_map(|worker| &worker.offers);
    let offers: Vec<&Offer> =
        own_worker.map_or_else(|| standing.collect(), |offers| offers.iter().collect());
    let mut by_agent: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    let mut unbound = BTreeSet::new();

    for shape in plan.shapes() {
        let Some(agent) = &shape.agent else { continue };
        let id = &plan.lane(shape.first).id;
        let name = &*agent.name;
        let model = agent.model.as_deref().unwrap_or_default();
        let accounts: Vec<_> = account_choice::usable_with(
            state.fleet(),
            &settings.owner,
            shape,
            offers.iter().copied(),
        )
        .collect();
        let offer = offers.iter().copied().find(|offer| offer.program == name);
        let is_capped = |account| is_capped(state, settings, shape, account);

        if own_worker.is_some()
            && !accounts
                .iter()
                .any(|account| programs::has_credential(account, offer))
        {
            return Err(format!(
                "lane `{id}` runs `{name}`, which has no login or key here for it; `laneway doctor` says how to get one"
            ));
        }
        let needs_a_price = accounts
            .iter()
            .all(|account| !account.subscription && is_capped(account));
        if needs_a_price && !prices::may_be_known(&state.fleet().spec().prices, model) {
            return Err(format!(
                "lane `{id}` is under a cap, and {}",
                prices::unknown(model)
            ));
        }

        by_agent.entry(name).or_default().extend(
            accounts
                .iter()
                .map(|account| payer(state, account, offer.is_some())),
        );
        let subscriptions = accounts
            .iter()
            .filter(|account| account.subscription && is_capped(account));
        unbound.extend(subscriptions.map(|account| cap_notice(state, account)));
    }

    let lines = by_agent.into_iter().map(|(agent, payers)| {
        format!(
            "{agent} lanes are paid for by {}",
            Vec::from_iter(payers).join(", or ")
        )
    });
    Ok(lines.chain(unbound).collect())
}

fn cap_notice(state: &State, account: &AccountSpec) -> String {
    let name = own_account::short(&account.name);
    let by_word = "stops it by the agent's own count, and may be passed by a call";
    if account_room::bills(state, account) {
        format!("the cap cannot bind `{name}` exactly, since its calls pass no meter: it {by_word}")
    } else {
        format!(
            "the cap cannot bind `{name}`, whose use costs quota and no dollars; if it bills a key or paid overage, the cap {by_word}"
        )
    }
}

fn payer(state: &State, account: &AccountSpec, is_offered: bool) -> String {
    let what = match (own_account::is_own(&account.name), account.subscription) {
        _ if account_room::bills(state, account) => {
            "when last used, it billed a key or paid overage, in dollars"
        }
        (true, true) if is_offered => "the agent's own login: its quota, and no dollars",
        (true, true) => {
            "the agent's own login; where workers have none, `env`, the API key in their environment"
        }
        (true, false) => "the API key in the environment, in dollars",
        (false, true) => "a subscription",
        (false, false) => "an API key, in dollars",
    };
    format!("`{}` ({what})", own_account::short(&account.name))
}

fn is_capped(
    state: &State,
    settings: &BatchSettings,
    shape: &Shape,
    account: &AccountSpec,
) -> bool {
    let of_owner = state
        .fleet()
        .owner(&settings.owner)
        .and_then(|owner| owner.day_usd);
    shape.needs.cost_max.is_some()
        || settings
            .budget
            .or(of_owner)
            .or(account.day_usd)
            .or(state.fleet().spec().day_usd)
            .is_some()
}
