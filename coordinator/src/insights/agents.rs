//! Sums up what each agent and model has delivered.

use std::collections::BTreeMap;

use laneway_core::runs::Run;
use laneway_proto::AgentInsight;

/// Those with enough runs come first, the cheapest merge before the others.
pub fn sum<'a>(runs: impl Iterator<Item = &'a Run>, min_runs: u64) -> Vec<AgentInsight> {
    let mut agents: BTreeMap<(&str, &str), AgentInsight> = BTreeMap::new();
    for author in runs.flat_map(|run| &run.authors) {
        let sums = agents.entry((&author.agent, &author.model)).or_default();
        sums.runs += 1;
        sums.delivered += u64::from(author.has_delivered);
        sums.merged += u64::from(author.is_merged);
        sums.first_try += u64::from(author.has_delivered && author.is_faultless);
        sums.turned_down += u64::from(author.has_delivered && author.is_turned_down);
        sums.used = sums.used.saturating_add(author.used.0);
    }

    let named = agents
        .into_iter()
        .map(|((agent, model), sums)| AgentInsight {
            agent: agent.into(),
            model: model.into(),
            ..sums
        });
    let mut agents = Vec::from_iter(named);
    agents.sort_by_key(|it| {
        (
            it.runs < min_runs,
            it.used.checked_div(it.merged).unwrap_or(u64::MAX),
        )
    });
    agents
}
