//! What each agent that has worked on a lane has made of it, for `insights agents`.

use laneway_model::lane::Role;
use laneway_model::money::Usd;
use laneway_model::review::blocking;
use laneway_proto::{Attempt, ChangeState, Cost, Ending, LaneRecord, LaneState};

use crate::state::AgentShape;

#[derive(Clone, Debug, Default)]
pub struct Author {
    pub agent: String,
    pub model: String,
    /// What its attempts and the reviews of its work have used.
    pub used: Usd,
    /// True if the lane's change is as this agent left it, and is past its reviewers.
    pub has_delivered: bool,
    pub is_merged: bool,
    /// True if no check and no reviewer has found its work wanting.
    pub is_faultless: bool,
    /// True if a person has closed its change, or sent it back.
    pub is_turned_down: bool,
}

pub fn used(cost: Cost) -> Usd {
    Usd::of(Cost { sandbox: 0, ..cost }) + Usd(cost.notional)
}

/// The agents in the order in which they came. `own` is the lane's own agent.
pub fn of(own: &AgentShape, record: &LaneRecord) -> Vec<Author> {
    let mut authors: Vec<Author> = Vec::new();
    for attempt in &record.attempts {
        if !Role::of(attempt).is_a_reviewer() {
            let model = attempt
                .run
                .as_ref()
                .map_or(own.model.as_deref().unwrap_or_default(), |run| &run.model);
            if authors
                .last()
                .is_none_or(|last| last.agent != attempt.agent || last.model != model)
            {
                // An agent that another has taken over from has failed.
                authors
                    .iter_mut()
                    .for_each(|earlier| earlier.is_faultless = false);
                authors.push(Author {
                    agent: attempt.agent.clone(),
                    model: model.into(),
                    is_faultless: true,
                    ..Author::default()
                });
            }
        }
        if let Some(author) = authors.last_mut() {
            count(author, attempt);
        }
    }

    let landed = record
        .attempts
        .iter()
        .rev()
        .find_map(|attempt| attempt.landed.as_ref());
    let change = record.change.as_deref();
    let state = change.map(|change| change.state());
    if let Some((last, landed)) = authors.last_mut().zip(landed) {
        let is_blocked = change
            .and_then(|it| it.review.as_deref())
            .is_some_and(|it| blocking(it).next().is_some());
        last.is_merged = landed.merged || state == Some(ChangeState::Merged);
        last.is_turned_down |= state == Some(ChangeState::Closed);
        last.has_delivered = last.is_merged
            || last.is_turned_down
            || record.outcome() == LaneState::Succeeded
            || (state == Some(ChangeState::Held) && !is_blocked);
        last.is_faultless &= !is_blocked;
    }
    authors.retain(|author| !author.agent.is_empty());
    authors
}

fn count(author: &mut Author, attempt: &Attempt) {
    author.used = author.used + used(attempt.cost.unwrap_or_default());
    if Role::of(attempt).is_a_reviewer() {
        return;
    }

    let run = attempt.run.as_deref();
    let has_failed = matches!(attempt.ending(), Ending::Failed | Ending::TimedOut);
    author.is_turned_down |= run.is_some_and(|run| run.answers);
    // What goes wrong with a person's later wishes is no part of the first try.
    if !author.is_turned_down {
        author.is_faultless &= !has_failed && run.is_none_or(|run| run.repairs == 0);
    }
}
