//! Whether a worker has the programs and the credentials that a lane needs.

use laneway_model::isolation::Isolation;
use laneway_model::reason::Reason;
use laneway_model::{agents, own_account};
use laneway_proto::{AccountSpec, Offer};

use crate::state::{ReadyLane, Shape, State, Worker};

/// True if the lane can use this account on a worker with this offer. An account with no key of its
/// own stands for the worker's login or key.
pub fn has_credential(account: &AccountSpec, offer: Option<&Offer>) -> bool {
    account.key.is_some()
        || offer.is_some_and(|offer| {
            if account.subscription {
                offer.login
            } else {
                offer.key
            }
        })
}

/// What the lane needs and the worker lacks. With no account, only programs count.
pub fn lack(worker: &Worker, shape: &Shape, account: Option<&AccountSpec>) -> Option<Reason> {
    let offer_of = |program: &str| worker.offers.iter().find(|offer| offer.program == program);
    if !shape.isolation.is_met_by(&worker.offers) {
        return Some(match shape.isolation {
            Isolation::Network => Reason::NoNetworkLimit,
            Isolation::Bwrap => Reason::NoBwrap,
            Isolation::Any | Isolation::None => Reason::NoIsolation,
        });
    }
    let is_too_old = |git: &Offer| !git.queues || (shape.is_examined && !git.reviews);
    if shape.is_in_a_repo && offer_of("git").is_none_or(is_too_old) {
        return Some(Reason::NoGit);
    }

    let agent = &shape.agent.as_ref()?.name;
    let program = if agents::is_built_in(agent) {
        &**agent
    } else {
        agents::ANY_ACP_AGENT
    };
    let Some(offer) = offer_of(program) else {
        return Some(Reason::NoAgent {
            agent: agent.clone(),
        });
    };
    let account = account.filter(|account| !has_credential(account, Some(offer)))?;
    Some(Reason::NoCredential {
        agent: agent.clone(),
        account: own_account::short(&account.name).into(),
        login: account.subscription,
    })
}

/// Why no connected worker can run this agent's lane on this account. It is `None` if there is no
/// worker to ask.
pub fn lack_everywhere(
    state: &State,
    ready: ReadyLane<'_>,
    account: &AccountSpec,
) -> Option<Reason> {
    let ReadyLane { batch, shape, .. } = ready;
    shape.agent.as_ref()?;

    let suited = state
        .workers()
        .connected()
        .filter(|worker| worker.serves(batch) && worker.has_labels(&shape.needs.labels));
    let lacks: Option<Vec<Reason>> = suited
        .map(|worker| lack(worker, shape, Some(account)))
        .collect();
    lacks?
        .into_iter()
        .max_by_key(|lack| matches!(lack, Reason::NoCredential { .. }))
}
