//! Shapes: lanes that ask the same of the fleet share one shape, and so wait in one line.

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_model::ids::LaneIndex;
use laneway_model::isolation::Isolation;
use laneway_model::lane::{Lane, Needs, Priority, Role};
use laneway_model::own_account;
use laneway_proto::{AccountSpec, Land};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShapeIndex(u32);

impl ShapeIndex {
    pub fn as_usize(self) -> usize {
        self.0 as usize
    }
}

/// Shapes that may use the same accounts have the same index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountListIndex(u32);

/// A lane's place under a maintenance share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Features with priority 0 or 1.
    Urgent,
    /// Maintenance lanes that have never started.
    Maintenance,
    Rest,
}

/// All of a lane's needs, and the little that its other parts add to them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ShapeKey {
    needs: Needs,
    /// The agent's name and model.
    agent: Option<(String, Option<String>)>,
    isolation: Isolation,
    is_in_a_repo: bool,
    is_examined: bool,
    role: Role,
    tier: Tier,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub needs: Needs,
    pub agent: Option<Box<AgentShape>>,
    pub isolation: Isolation,
    pub is_in_a_repo: bool,
    /// True if the lane has `review` or `prove`, or is a reviewer.
    pub is_examined: bool,
    pub role: Role,
    pub tier: Tier,
    pub account_list: AccountListIndex,
    /// A lane that has this shape, for messages.
    pub first: LaneIndex,
    lanes: u32,
}

#[derive(Clone, Debug)]
pub struct AgentShape {
    pub name: Arc<str>,
    pub model: Option<String>,
    /// The agent's `login` and `env`.
    pub own_accounts: [AccountSpec; 2],
}

impl Shape {
    pub fn needs_an_account(&self) -> bool {
        self.agent.is_some() || !self.needs.accounts.is_empty()
    }
}

impl ShapeKey {
    fn of(lane: Lane, role: Role) -> Self {
        let is_examined = lane.landing.proves || !lane.landing.reviewers.is_empty();
        let lane = lane.in_role(role);

        let tier = if lane.needs.is_maintenance {
            Tier::Maintenance
        } else if lane.policy.priority <= Priority::URGENT {
            Tier::Urgent
        } else {
            Tier::Rest
        };
        let agent = lane
            .agent()
            .map(|agent| (agent.name.clone(), agent.model.clone()));
        let isolation = lane.isolation();
        let is_in_a_repo =
            lane.has_a_worktree() || lane.landing.land != Land::None || lane.landing.base.is_some();

        let needs = lane.needs;
        Self {
            needs,
            agent,
            isolation,
            is_in_a_repo,
            is_examined,
            role,
            tier,
        }
    }
}

#[derive(Clone, Default)]
pub struct Shapes {
    all: Vec<Shape>,
    known: BTreeMap<ShapeKey, ShapeIndex>,
    /// By the accounts that a shape names, and its agent.
    account_lists: BTreeMap<(Vec<String>, Option<String>), AccountListIndex>,
}

impl Shapes {
    pub fn get(&self, shape: ShapeIndex) -> &Shape {
        &self.all[shape.as_usize()]
    }

    pub fn in_use(&self) -> impl Iterator<Item = &Shape> + Clone {
        self.all.iter().filter(|shape| shape.lanes > 0)
    }

    pub fn from(&self, first: usize) -> impl Iterator<Item = (ShapeIndex, &Shape)> {
        (first as u32..).map(ShapeIndex).zip(&self.all[first..])
    }

    /// Finds or adds the shape of the lane at this position, and counts the lane among those that
    /// have it.
    pub fn acquire(&mut self, lane: Lane, role: Role, at: LaneIndex) -> ShapeIndex {
        let key = ShapeKey::of(lane, role);
        let index = self
            .known
            .get(&key)
            .copied()
            .unwrap_or_else(|| self.add(key, at));
        let shape = &mut self.all[index.as_usize()];
        if shape.lanes == 0 {
            shape.first = at;
        }
        shape.lanes += 1;
        index
    }

    pub fn release(&mut self, shape: ShapeIndex) {
        self.all[shape.as_usize()].lanes -= 1;
    }

    fn add(&mut self, key: ShapeKey, first: LaneIndex) -> ShapeIndex {
        let index = ShapeIndex(self.all.len() as u32);
        self.known.insert(key.clone(), index);

        let ShapeKey {
            needs,
            agent,
            isolation,
            is_in_a_repo,
            is_examined,
            role,
            tier,
        } = key;
        let list = (
            needs.accounts.clone(),
            agent.as_ref().map(|(name, _)| name.clone()),
        );
        let next_list = AccountListIndex(self.account_lists.len() as u32);
        let account_list = *self.account_lists.entry(list).or_insert(next_list);
        let agent = agent.map(|(name, model)| {
            Box::new(AgentShape {
                own_accounts: own_account::both(&name),
                name: name.into(),
                model,
            })
        });

        self.all.push(Shape {
            needs,
            agent,
            isolation,
            is_in_a_repo,
            is_examined,
            role,
            tier,
            account_list,
            first,
            lanes: 0,
        });
        index
    }
}

/// The shapes of a lane's further agents.
#[derive(Clone, Default)]
pub struct RoleShapes {
    pub escalation: Vec<ShapeIndex>,
    /// Each with the reviewer's key.
    pub reviewers: Vec<(u32, ShapeIndex)>,
}

impl RoleShapes {
    /// It is `None` for a lane with no further agent.
    pub fn acquire(shapes: &mut Shapes, lane: &Lane, at: LaneIndex) -> Option<Self> {
        let (mut this, keys) = (Self::default(), lane.reviewer_keys());
        for role in lane.roles().skip(1) {
            let shape = shapes.acquire(lane.clone(), role, at);
            match role {
                Role::Author { .. } => this.escalation.push(shape),
                Role::Reviewer(index) => this.reviewers.push((keys[index], shape)),
            }
        }
        lane.roles().nth(1).map(|_| this)
    }

    pub fn release(self, shapes: &mut Shapes) {
        let reviewers = self.reviewers.into_iter().map(|(_, shape)| shape);
        reviewers
            .chain(self.escalation)
            .for_each(|shape| shapes.release(shape));
    }

    /// It is `None` for the lane's own agent, and for a role that an edit has taken away.
    pub fn get(&self, role: Role) -> Option<ShapeIndex> {
        match role {
            Role::Author { step } => self.escalation.get(step.checked_sub(1)?).copied(),
            Role::Reviewer(index) => self.reviewers.get(index).map(|(_, shape)| *shape),
        }
    }
}
