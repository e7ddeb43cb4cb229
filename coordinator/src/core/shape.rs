//! Shapes: lanes that ask the same of the fleet share one, and so wait in one line.

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_model::isolation::Isolation;
use laneway_model::money::Usd;
use laneway_model::own_account;
use laneway_proto::amount::Of;
use laneway_proto::{AccountSpec, Amount, LaneSpec, Place};

use super::queue::Tier;

/// What an agent lane with no `cost.estimate` and no history reserves.
const AGENT_ESTIMATE: Usd = Usd(1_000_000);

/// What a lane asks of the fleet. Lanes of one shape fit, or do not fit, alike.
#[derive(Clone, Debug)]
pub struct Shape {
    pub cpus: Option<Amount>,
    pub memory: Option<Amount>,
    pub labels: Arc<[String]>,
    pub accounts: Arc<[String]>,
    /// The same for shapes that may use the same accounts.
    pub accounts_index: u32,
    pub pools: Box<[String]>,
    pub locks: Box<[String]>,
    pub prefix: Arc<str>,
    pub estimate: Usd,
    pub max: Option<Usd>,
    pub tier: Tier,
    pub agent: Option<Box<AgentShape>>,
    pub isolation: Isolation,
    pub in_a_repo: bool,
    pub place: Place,
    /// A lane that has it, for messages.
    pub first: u32,
}

#[derive(Clone, Debug)]
pub struct AgentShape {
    pub name: Arc<str>,
    pub model: String,
    /// Its `login` and `env`.
    pub own_accounts: [AccountSpec; 2],
}

impl Shape {
    pub fn needs_an_account(&self) -> bool {
        self.agent.is_some() || !self.accounts.is_empty()
    }
}

/// Gives each shape a number.
#[derive(Default)]
pub struct Shapes {
    pub all: Vec<Shape>,
    known: BTreeMap<ShapeKey, u32>,
    account_lists: BTreeMap<(Arc<[String]>, String), u32>,
}

type ShapeKey = ([(u64, u32); 2], [Vec<String>; 4], [String; 3], u64, Option<u64>, Tier, (Isolation, bool, i32));

impl Shapes {
    pub fn of(&mut self, spec: LaneSpec, lane: u32) -> u32 {
        let tier = match (spec.maintenance, spec.priority.unwrap_or(2)) {
            (true, _) => Tier::Maintenance,
            (false, ..=1) => Tier::Urgent,
            (false, _) => Tier::Rest,
        };
        let isolation = Isolation::of(&spec);
        let lists = [spec.runs_on, spec.accounts, spec.pools, spec.locks];
        let (agent, model) = spec.agent.map(|agent| (agent.name, agent.model)).unwrap_or_default();
        let known = [spec.cost_estimate, spec.usual_cost].into_iter().find(|estimate| *estimate > 0).map(Usd);
        let estimate = known.unwrap_or(if agent.is_empty() { Usd::ZERO } else { AGENT_ESTIMATE });
        let (room, words) = ([spec.cpus, spec.memory].map(sortable), [spec.prefix, agent, model]);
        let in_a_repo = spec.worktree || spec.land != 0 || !spec.base.is_empty();
        let key = (room, lists, words, estimate.0, spec.cost_max, tier, (isolation, in_a_repo, spec.place));
        *self.known.entry(key).or_insert_with_key(
            |(_, [labels, accounts, pools, locks], [prefix, agent, model], ..)| {
                let (accounts, next): (Arc<[String]>, _) = (accounts[..].into(), self.account_lists.len() as u32);
                self.all.push(Shape {
                    cpus: spec.cpus,
                    memory: spec.memory,
                    labels: labels[..].into(),
                    accounts_index: *self.account_lists.entry((accounts.clone(), agent.clone())).or_insert(next),
                    accounts,
                    pools: pools[..].into(),
                    locks: locks[..].into(),
                    prefix: prefix.as_str().into(),
                    estimate,
                    agent: (!agent.is_empty()).then(|| {
                        let own_accounts = own_account::both(agent);
                        AgentShape { name: agent.as_str().into(), model: model.clone(), own_accounts }.into()
                    }),
                    isolation,
                    in_a_repo,
                    place: spec.place.try_into().unwrap_or_default(),
                    max: spec.cost_max.map(Usd),
                    tier,
                    first: lane,
                });
                self.all.len() as u32 - 1
            },
        )
    }
}

fn sortable(amount: Option<Amount>) -> (u64, u32) {
    match amount.and_then(|amount| amount.of) {
        None => (0, 0),
        Some(Of::Exactly(exactly)) => (exactly, 0),
        Some(Of::Share(share)) => (0, share),
    }
}
