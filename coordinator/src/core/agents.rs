//! What is particular to agent lanes: which workers can run them, who pays, and what their worker is told.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::ids::Fence;
use laneway_model::isolation::Isolation;
use laneway_model::limits::DOING_BYTES;
use laneway_model::reason::Reason;
use laneway_model::text::clip;
use laneway_model::{own_account, prices};
use laneway_proto::{AccountSpec, Activity, BatchSettings, Briefing, GrantedSecret, Offer};

use super::batch::Batch;
use super::leases::Lease;
use super::shape::Shape;
use super::workers::Worker;
use super::{Plan, SessionId, State, accounts, ledger};

/// An account with no key of its own stands for the worker's.
fn is_at_hand(account: &AccountSpec, offer: Option<&Offer>) -> bool {
    account.key.is_some() || offer.is_some_and(|offer| if account.subscription { offer.login } else { offer.key })
}

/// What the lane needs and the worker lacks. With no account yet, only programs count.
pub fn lack(worker: &Worker, shape: &Shape, account: Option<&AccountSpec>) -> Option<Reason> {
    let offer = |program: &str| worker.offers.iter().find(|offer| offer.program == program);
    if !shape.isolation.is_met_by(&worker.offers) {
        return Some(if shape.isolation == Isolation::Bwrap { Reason::NoBwrap } else { Reason::NoIsolation });
    }
    if shape.in_a_repo && offer("git").is_none_or(|git| !git.seals) {
        return Some(Reason::NoGit);
    }
    let agent = &shape.agent.as_ref()?.name;
    let Some(offer) = offer(agent) else { return Some(Reason::NoAgent { agent: agent.clone() }) };
    let account = account.filter(|account| !is_at_hand(account, Some(offer)))?;
    let name = own_account::short(&account.name).into();
    Some(Reason::NoCredential { agent: agent.clone(), account: name, login: account.subscription })
}

/// Why no connected worker can run the lane on this account, if there is any worker to ask.
pub fn lack_everywhere(state: &State, batch: &Batch, shape: &Shape, account: &AccountSpec) -> Option<Reason> {
    shape.agent.as_ref()?;
    let suited =
        |worker: &&Worker| worker.session.is_some() && worker.serves(batch) && worker.has_labels(&shape.labels);
    let lacks: Option<Vec<_>> =
        state.workers.by_name.values().filter(suited).map(|it| lack(it, shape, Some(account))).collect();
    lacks?.into_iter().max_by_key(|lack| matches!(lack, Reason::NoCredential { .. }))
}

/// `env` costs money, so it stands in for `login` only where there is a key and no login, and never while that is held.
fn falls_to_env<'a>(offers: impl Iterator<Item = &'a Offer> + Clone, agent: &str) -> bool {
    let mut offers = offers.filter(|offer| offer.program == agent);
    offers.clone().any(|offer| offer.key) && !offers.any(|offer| offer.login)
}

fn narrowed<'a>(
    accounts: impl Iterator<Item = &'a AccountSpec>,
    shape: &'a Shape,
    offers: impl Iterator<Item = &'a Offer> + Clone,
) -> impl Iterator<Item = &'a AccountSpec> {
    let is_a_default = |account: &AccountSpec| shape.accounts.is_empty() && own_account::is_own(&account.name);
    accounts.filter(move |it| !is_a_default(it) || it.subscription != falls_to_env(offers.clone(), &it.agent))
}

/// The accounts that a lane of this shape may be placed on.
pub fn accounts<'a>(state: &'a State, batch: &'a Batch, shape: &'a Shape) -> impl Iterator<Item = &'a AccountSpec> {
    let offers = state.workers.by_name.values().filter(|worker| worker.serves(batch)).flat_map(|worker| &worker.offers);
    narrowed(state.fleet.accounts_for(batch.owner(), shape), shape, offers)
}

/// Says who would pay for each agent's lanes, or why they could never run. `own_worker` is what the worker of a `run` has.
pub fn payers(
    state: &State,
    settings: &BatchSettings,
    plan: &Plan,
    own_worker: Option<&[Offer]>,
) -> Result<Vec<String>, String> {
    let standing =
        state.workers.by_name.values().filter(|worker| worker.is_standing()).flat_map(|worker| &worker.offers);
    let offers: Vec<&Offer> = own_worker.map_or_else(|| standing.collect(), |offers| offers.iter().collect());
    let mut by_agent: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    let mut unbound = BTreeSet::new();
    for (shape, agent) in plan.shapes.iter().filter_map(|shape| Some((shape, shape.agent.as_ref()?))) {
        let (id, name, model) = (&plan.lane(shape.first).id, &agent.name, &agent.model);
        let accounts: Vec<_> =
            narrowed(state.fleet.accounts_for(&settings.owner, shape), shape, offers.iter().copied()).collect();
        let offer = offers.iter().find(|offer| offer.program == **name);
        if own_worker.is_some() && !accounts.iter().any(|account| is_at_hand(account, offer.copied())) {
            return Err(format!(
                "lane `{id}` runs `{name}`, which has no login or key here for it; `laneway doctor` says how to get one"
            ));
        }
        let is_metered = |account: &&AccountSpec| !account.subscription && is_capped(state, settings, shape, account);
        if !prices::may_be_known(&state.fleet.spec.prices, model) && accounts.iter().all(is_metered) {
            return Err(format!("lane `{id}` is under a cap, and {}", prices::unknown(model)));
        }
        by_agent.entry(name).or_default().extend(accounts.iter().map(|it| payer(state, it, offer.is_some())));
        let is_unbound = |account: &&&AccountSpec| account.subscription && is_capped(state, settings, shape, account);
        unbound.extend(accounts.iter().filter(is_unbound).map(|account| cap_notice(state, account)));
    }
    let line = |(agent, payers): (&str, BTreeSet<String>)| {
        format!("{agent} lanes are paid for by {}", Vec::from_iter(payers).join(", or "))
    };
    Ok(by_agent.into_iter().map(line).chain(unbound).collect())
}

fn cap_notice(state: &State, account: &AccountSpec) -> String {
    let name = own_account::short(&account.name);
    let by_word = "stops it by the agent's own count, and may be passed by a call";
    match accounts::bills(state, account) {
        true => format!("the cap cannot bind `{name}` exactly, since its calls pass no meter: it {by_word}"),
        false => format!(
            "the cap cannot bind `{name}`, whose use costs quota and no dollars; if it bills a key or paid overage, the cap {by_word}"
        ),
    }
}

fn payer(state: &State, account: &AccountSpec, is_known: bool) -> String {
    let what = match (own_account::is_own(&account.name), account.subscription) {
        _ if accounts::bills(state, account) => "when last used, it billed a key or paid overage, in dollars",
        (true, true) if is_known => "the agent's own login: its quota, and no dollars",
        (true, true) => "the agent's own login; where workers have none, `env`, the API key in their environment",
        (true, false) => "the API key in the environment, in dollars",
        (false, true) => "a subscription",
        (false, false) => "an API key, in dollars",
    };
    format!("`{}` ({what})", own_account::short(&account.name))
}

fn is_capped(state: &State, settings: &BatchSettings, shape: &Shape, account: &AccountSpec) -> bool {
    let owner = state.fleet.owner(&settings.owner).and_then(|owner| owner.day_usd);
    shape.max.is_some() || settings.budget.or(owner).or(account.day_usd).or(state.fleet.spec.day_usd).is_some()
}

/// `None` for a command. It fails closed if the account has been removed since the lease was granted.
pub fn briefing(state: &State, batch: &Batch, lease: &Lease) -> Option<Briefing> {
    let (lane, shape) = (batch.lane(lease.record.lane), batch.plan.shape(lease.record.lane));
    shape.agent.as_ref()?;
    let account = state.fleet.account(&lease.record.account);
    let key = |from| GrantedSecret { name: lease.record.account.clone(), from, value: String::new() };
    Some(Briefing {
        subscription: lease.record.notional,
        base_url: account.as_ref().map(|account| account.base_url.clone()).unwrap_or_default(),
        key: account.as_ref().map_or(Some(key(None)), |account| account.key.clone().map(Some).map(key)),
        prices: state.fleet.spec.prices.clone(),
        capped: !lease.record.notional
            && (shape.max.is_some() || ledger::purses(state, batch, &lease.record.account).count() > 0),
        reply: lane.reply().cloned(),
        verify_turns: state.fleet.settings.verify_turns,
        limit: account.as_deref().filter(|_| lease.record.notional).and_then(|it| limit(state, batch, lease, it)),
        bills: state.accounts.record(&lease.record.account).bills,
    })
}

/// What is left under the caps. Until the account is known to bill, several lanes run on it, and each gets a share.
fn limit(state: &State, batch: &Batch, lease: &Lease, account: &AccountSpec) -> Option<u64> {
    let sharers = if accounts::bills(state, account) { 1 } else { accounts::concurrency(state, account).max(1) };
    let purses = ledger::purses(state, batch, &account.name);
    let shared = purses.map(|purse| (purse.cap - purse.spent - purse.held.open).0 / u64::from(sharers));
    let own = batch.plan.shape(lease.record.lane).max.map(|max| (max - batch.lane(lease.record.lane).spent()).0);
    shared.chain(own).min()
}

pub fn note_activity(state: &mut State, session: SessionId, mut activity: Activity) {
    let fence = Fence(activity.fence);
    let holder = state.leases.get(fence).and_then(|lease| state.workers.session_of(&lease.worker, &lease.record.home));
    if let Some(lease) = state.leases.get_mut(fence).filter(|_| holder == Some(session)) {
        activity.doing = clip(&activity.doing, DOING_BYTES).into_owned();
        lease.activity = Some(activity.into());
    }
}
