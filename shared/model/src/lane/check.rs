//! What a coordinator refuses in a lane that a client or a worker sends.

use laneway_proto::{Isolate, Land, LaneSpec, Place};
use prost::Message;

use super::{Evidence, Priority};
use crate::ids::check_id;
use crate::network::HostRule;
use crate::{limits, repo};

/// A message that passes loses nothing when it becomes a [`super::Lane`].
pub fn check_spec(lane: &LaneSpec) -> Result<(), String> {
    let id = &lane.id;
    let agent = lane.agent.as_deref();
    let lists = [&lane.accounts, &lane.pools, &lane.locks, &lane.secrets];
    let further = || lane.review.iter().chain(&lane.escalate);
    let hosts = lane.network.as_ref().map_or(&[][..], |hosts| &hosts.names);
    let mut names = lists
        .into_iter()
        .flatten()
        .chain([&lane.prefix, &lane.database])
        .chain(agent.map(|agent| &agent.model))
        .chain(further().flat_map(|it| it.accounts.iter().chain([&it.model, &it.effort])));
    check_id(id).map_err(|cause| format!("the lane id `{id}` {cause}"))?;

    let faults = [
        (
            agent.is_none() && lane.argv.first().is_none_or(String::is_empty),
            "has no command",
        ),
        (
            agent.is_some() && !lane.argv.is_empty(),
            "has both a command and an agent",
        ),
        (
            agent.is_some_and(|agent| check_id(&agent.name).is_err()),
            "has an agent with no proper name",
        ),
        (
            agent.is_some_and(|agent| agent.prompt.is_empty()),
            "has an agent and no prompt",
        ),
        (
            agent.is_some_and(|agent| agent.prompt.len() > limits::PROMPT_BYTES),
            "has a prompt above the limit of 4 MiB",
        ),
        (
            Isolate::try_from(lane.isolate).is_err(),
            "has an `isolate` that this release does not know",
        ),
        (
            Land::try_from(lane.land).is_err(),
            "has a `land` that this release does not know",
        ),
        (
            lane.land != 0 && !lane.worktree,
            "has `land`, and no worktree",
        ),
        (
            lane.worktree && !lane.dir.is_empty(),
            "has both a worktree and a `dir`",
        ),
        (
            !lane.base.is_empty() && repo::check_branch(&lane.base).is_err(),
            "has a `base` that git does not allow",
        ),
        (
            Place::try_from(lane.place).is_err(),
            "has a `place` that this release does not know",
        ),
        (
            lane.priority() > Priority::LAST.0.into(),
            "has a priority above 4",
        ),
        (
            lane.title.len() > limits::TITLE_BYTES,
            "has a title above the limit of 4 KiB",
        ),
        (
            lane.encoded_len() > limits::LANE_BYTES,
            "is above the limit of 8 MiB for one lane",
        ),
        (
            lists.iter().any(|list| list.len() > limits::NAMES),
            "has more than 64 accounts, pools, locks or secrets",
        ),
        (
            names.any(|name| name.len() > limits::ID_BYTES),
            "has a name or prefix above the limit of 200 bytes",
        ),
        (
            lane.land != 0 && lane.files.as_ref().is_some_and(|files| files.cache),
            "has both `cache` and `land`",
        ),
        (
            lane.evidence
                .iter()
                .any(|text| Evidence::parse(text).is_none()),
            "has an `evidence` that this release does not know",
        ),
        (
            lane.review.len().max(lane.escalate.len()) > limits::FURTHER_AGENTS,
            "has more than 5 reviewers, or agents to escalate to",
        ),
        (
            further().any(|it| check_id(&it.agent).is_err() || it.accounts.len() > limits::NAMES),
            "has a reviewer or an agent to escalate to with no proper name, or with more than 64 accounts",
        ),
        (
            lane.land == 0 && (lane.prove || !lane.review.is_empty()),
            "has `review` or `prove`, and lands nothing",
        ),
        (
            agent.is_none() && !lane.escalate.is_empty(),
            "has `escalate`, and runs no agent",
        ),
        (
            hosts.len() > limits::NAMES || hosts.iter().any(|it| HostRule::parse(it).is_err()),
            "has a `network` with more than 64 entries, or with one that is no host",
        ),
        (
            lane.growth.is_some(),
            "has a `growth`, which only the leader sets",
        ),
        (
            !lane.inherited.is_empty() || lane.added_by_agent,
            "has an inheritance, which only the leader sets",
        ),
        (
            lane.usual_us > 0 || lane.usual_cost > 0,
            "has a usual time or cost, which only the leader sets",
        ),
    ];
    faults
        .iter()
        .find(|(found, _)| *found)
        .map_or(Ok(()), |(_, fault)| Err(format!("lane `{id}` {fault}")))
}
