//! A lane as each of its attempts runs it: by its own agent, by a later one of `escalate`, or by a
//! reviewer of its change.

use std::collections::BTreeMap;

use laneway_proto::{AgentChoice, Land};
use prost::Message;

use super::{AgentTask, Lane, Needs, Source, Task};
use crate::if_set;

/// What an attempt is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Step 0 is the lane's own agent or command, and each further step an entry of `escalate`.
    Author { step: usize },
    /// An index into `review`.
    Reviewer(usize),
}

/// What a reviewer is to look for, if its lane does not say.
const USUAL_REVIEW: &str = "Review the change.";

/// The JSON Schema of a reviewer's answer. Some vendors take a schema only if it requires all its
/// fields.
const REVIEW_SCHEMA: &str = include_str!("review.schema.json");

impl Default for Role {
    fn default() -> Self {
        Self::Author { step: 0 }
    }
}

impl Role {
    pub fn is_a_reviewer(self) -> bool {
        matches!(self, Self::Reviewer(_))
    }

    pub fn from_wire(role: Option<laneway_proto::Role>) -> Self {
        let role = role.unwrap_or_default();
        match role.reviewer.checked_sub(1) {
            Some(index) => Self::Reviewer(index as usize),
            None => Self::Author {
                step: role.step as usize,
            },
        }
    }

    pub fn to_wire(self) -> Option<laneway_proto::Role> {
        let (step, reviewer) = match self {
            Self::Author { step } => (step as u32, 0),
            Self::Reviewer(index) => (0, index as u32 + 1),
        };
        if_set(laneway_proto::Role { step, reviewer })
    }

    pub fn of(attempt: &laneway_proto::Attempt) -> Self {
        Self::from_wire(attempt.run.as_ref().and_then(|run| run.role))
    }
}

impl Lane {
    /// All its roles, its own first.
    pub fn roles(&self) -> impl Iterator<Item = Role> + use<> {
        let authors = (0..=self.policy.escalate.len()).map(|step| Role::Author { step });
        authors.chain((0..self.landing.reviewers.len()).map(Role::Reviewer))
    }

    /// A checksum of each reviewer, by which its review is known again. It is stored.
    pub fn reviewer_keys(&self) -> Vec<u32> {
        let key = |(index, reviewer): (usize, &AgentChoice)| {
            let whoever_pays = AgentChoice {
                accounts: Vec::new(),
                ..reviewer.clone()
            };
            crc32fast::hash(&[&[index as u8], &whoever_pays.encode_to_vec()[..]].concat())
        };
        self.landing.reviewers.iter().enumerate().map(key).collect()
    }

    /// An edit may have shortened a list since the role was given. The last entry then stands in.
    pub fn in_role(self, role: Role) -> Self {
        let nth = |list: &[AgentChoice], index: usize| list.get(index).or(list.last()).cloned();

        match role {
            Role::Author { step: 0 } => self,
            Role::Author { step } => match nth(&self.policy.escalate, step - 1) {
                Some(choice) => self.escalated_to(choice),
                None => self,
            },
            Role::Reviewer(index) => {
                let choice = nth(&self.landing.reviewers, index).unwrap_or_default();
                self.reviewed_by(choice)
            }
        }
    }

    fn escalated_to(mut self, choice: AgentChoice) -> Self {
        if let Task::Agent(task) = &mut self.work.task {
            // One program's arguments mean nothing to another.
            if task.name != choice.agent {
                task.args.clear();
            }
            task.name = choice.agent;
            task.model = if_set(choice.model);
            task.effort = if_set(choice.effort);
            self.needs.accounts = choice.accounts;
        }
        self
    }

    /// A reviewer runs where its lane does, and under its cap. It gets none of the lane's secrets,
    /// claims or steps.
    fn reviewed_by(self, choice: AgentChoice) -> Self {
        let mut reviewer =
            Source::BatchFile { has_a_repo: true }.defaults(Some(&choice.agent), None);

        reviewer.work.task = Task::Agent(Box::new(AgentTask {
            name: choice.agent,
            prompt: if_set(choice.prompt).unwrap_or(USUAL_REVIEW.into()),
            model: if_set(choice.model),
            effort: if_set(choice.effort),
            system_prompt: None,
            output_schema: Some(REVIEW_SCHEMA.into()),
            tools: Some(vec!["read".into()]),
            mcp: BTreeMap::new(),
            args: Vec::new(),
        }));
        reviewer.work.env = self.work.env;
        reviewer.needs = Needs {
            accounts: choice.accounts,
            cpus: None,
            memory: None,
            pools: Vec::new(),
            locks: Vec::new(),
            prefix: None,
            ..self.needs
        };
        reviewer.policy.priority = self.policy.priority;
        reviewer.policy.expose = self.policy.expose;
        reviewer.landing.land = Land::None;
        reviewer.landing.base = self.landing.base;
        reviewer.landing.is_unstacked = true;

        Self {
            id: self.id,
            title: self.title,
            ..reviewer
        }
    }
}
