//! Converts a [`Lane`] to and from its message, in which an empty text or a zero stands for "not
//! set".
//!
//! Neither direction uses `..`, so that a field which is added on one side must be added on the
//! other.

use std::time::Duration;

use laneway_proto::amount::Of;
use laneway_proto::{AgentSpec, Files, Growth, LaneSpec, Names};
use prost::Message;

use super::{
    AgentTask, Amount, Evidence, Joined, Landing, Lane, Needs, Policy, Priority, Provenance, Task,
    Work, Workspace,
};
use crate::ids::LaneIndex;
use crate::if_set;
use crate::money::Usd;
use crate::time::{Wall, micros};

impl Lane {
    /// The lane's share of its cache key: all of its work, and its id, since the lane can read
    /// that.
    pub fn key_bytes(&self) -> Vec<u8> {
        let only_work = Self {
            id: self.id.clone(),
            work: self.work.clone(),
            ..Self::default()
        };
        LaneSpec::from(only_work).encode_to_vec()
    }

    /// The size of the lane's message, which the limits on lanes and batches count.
    pub fn encoded_len(&self) -> usize {
        LaneSpec::from(self.clone()).encoded_len()
    }
}

/// Takes a message that has passed [`super::check_spec`], or that a leader has made.
impl From<LaneSpec> for Lane {
    fn from(spec: LaneSpec) -> Self {
        let LaneSpec {
            id,
            title,
            argv,
            needs,
            env,
            dir,
            priority,
            estimate_us,
            cpus,
            memory,
            runs_on,
            timeout_us,
            idle_timeout_us,
            retries,
            on_lost,
            dropped,
            secrets,
            maintenance,
            pools,
            locks,
            accounts,
            cost_estimate,
            cost_max,
            prefix,
            done_if,
            setup,
            verify,
            after,
            shell,
            matrix,
            growth,
            agent,
            evidence,
            database,
            isolate,
            issue,
            worktree,
            land,
            base,
            unstacked,
            place,
            files,
            usual_us,
            usual_cost,
            keep,
            inherited,
            added_by_agent,
            expose,
            review,
            prove,
            escalate,
            network,
        } = spec;
        let Files {
            inputs,
            outputs,
            cache,
            pass_env,
        } = files.map(|files| *files).unwrap_or_default();
        let Growth {
            joined_at,
            joined_epoch,
            depth,
            needs: found_dependencies,
            part_of,
            issue: source_issue,
            root,
        } = growth.unwrap_or_default();
        let first_response_timeout = agent
            .as_ref()
            .and_then(|agent| duration(agent.first_response_timeout_us));

        Self {
            id,
            title,
            matrix: if_set(matrix),
            dependencies: needs.into_iter().map(LaneIndex).collect(),
            work: Work {
                task: agent.map_or(Task::Command(argv), |agent| {
                    Task::Agent(Box::new((*agent).into()))
                }),
                env,
                pass_env,
                secrets,
                database: if_set(database),
                evidence: evidence
                    .iter()
                    .filter_map(|text| Evidence::parse(text))
                    .collect(),
                done_if: if_set(done_if),
                setup: if_set(setup),
                verify: if_set(verify),
                inherited_checks: inherited,
                after: if_set(after),
                outputs,
            },
            needs: Needs {
                cpus: cpus.and_then(Amount::from_wire),
                memory: memory.and_then(Amount::from_wire),
                labels: runs_on,
                place: place.try_into().unwrap_or_default(),
                isolate: isolate.try_into().unwrap_or_default(),
                network: network.map(|hosts| hosts.names),
                accounts,
                pools,
                locks,
                prefix: if_set(prefix),
                cost_estimate: if_set(Usd(cost_estimate)),
                cost_max: cost_max.map(Usd),
                is_maintenance: maintenance,
            },
            policy: Policy {
                priority: priority
                    .map(|priority| Priority(priority as u8))
                    .unwrap_or_default(),
                estimate: duration(estimate_us),
                timeout: duration(timeout_us),
                idle_timeout: duration(idle_timeout_us),
                first_response_timeout,
                retries,
                escalate,
                on_lost: on_lost.try_into().unwrap_or_default(),
                cache,
                inputs,
                expose,
                shell: if_set(shell),
            },
            landing: Landing {
                workspace: match if_set(dir) {
                    Some(dir) => Workspace::Dir(dir),
                    None if worktree => Workspace::Worktree,
                    None => Workspace::Usual,
                },
                land: land.try_into().unwrap_or_default(),
                base: if_set(base),
                is_unstacked: unstacked,
                keep,
                issue: if_set(issue),
                reviewers: review,
                proves: prove,
            },
            provenance: Provenance {
                is_dropped: dropped,
                joined: if_set(Joined {
                    at: Wall(joined_at),
                    epoch: joined_epoch,
                }),
                depth,
                part_of: part_of.map(LaneIndex),
                issue: if_set(source_issue),
                root: root.map(LaneIndex),
                found_dependencies: found_dependencies.into_iter().map(LaneIndex).collect(),
                is_added_by_agent: added_by_agent,
                usual_time: duration(usual_us),
                usual_cost: if_set(Usd(usual_cost)),
            },
        }
    }
}

impl From<Lane> for LaneSpec {
    fn from(lane: Lane) -> Self {
        let Lane {
            id,
            title,
            matrix,
            dependencies,
            work,
            needs,
            policy,
            landing,
            provenance,
        } = lane;
        let Work {
            task,
            env,
            pass_env,
            secrets,
            database,
            evidence,
            done_if,
            setup,
            verify,
            inherited_checks,
            after,
            outputs,
        } = work;
        let Needs {
            cpus,
            memory,
            labels,
            place,
            isolate,
            network,
            accounts,
            pools,
            locks,
            prefix,
            cost_estimate,
            cost_max,
            is_maintenance,
        } = needs;
        let Policy {
            priority,
            estimate,
            timeout,
            idle_timeout,
            first_response_timeout,
            retries,
            escalate,
            on_lost,
            cache,
            inputs,
            expose,
            shell,
        } = policy;
        let Landing {
            workspace,
            land,
            base,
            is_unstacked,
            keep,
            issue,
            reviewers,
            proves,
        } = landing;
        let Provenance {
            is_dropped,
            joined,
            depth,
            part_of,
            issue: source_issue,
            root,
            found_dependencies,
            is_added_by_agent,
            usual_time,
            usual_cost,
        } = provenance;

        let (argv, agent) = match task {
            Task::Command(argv) => (argv, None),
            Task::Agent(agent) => (
                Vec::new(),
                Some(Box::new(agent.into_wire(first_response_timeout))),
            ),
        };
        let joined = joined.unwrap_or_default();
        let growth = Growth {
            joined_at: joined.at.0,
            joined_epoch: joined.epoch,
            depth,
            needs: found_dependencies.into_iter().map(|lane| lane.0).collect(),
            part_of: part_of.map(|lane| lane.0),
            issue: source_issue.unwrap_or_default(),
            root: root.map(|lane| lane.0),
        };

        Self {
            id,
            title,
            argv,
            needs: dependencies.into_iter().map(|lane| lane.0).collect(),
            env,
            worktree: workspace == Workspace::Worktree,
            dir: match workspace {
                Workspace::Dir(dir) => dir,
                Workspace::Usual | Workspace::Worktree => String::new(),
            },
            priority: if_set(priority).map(|priority| priority.0.into()),
            estimate_us: estimate.map_or(0, micros),
            cpus: cpus.map(Amount::into_wire),
            memory: memory.map(Amount::into_wire),
            runs_on: labels,
            timeout_us: timeout.map_or(0, micros),
            idle_timeout_us: idle_timeout.map_or(0, micros),
            retries,
            on_lost: on_lost.into(),
            dropped: is_dropped,
            secrets,
            maintenance: is_maintenance,
            pools,
            locks,
            accounts,
            cost_estimate: cost_estimate.unwrap_or_default().0,
            cost_max: cost_max.map(|max| max.0),
            prefix: prefix.unwrap_or_default(),
            done_if: done_if.unwrap_or_default(),
            setup: setup.unwrap_or_default(),
            verify: verify.unwrap_or_default(),
            after: after.unwrap_or_default(),
            shell: shell.unwrap_or_default(),
            matrix: matrix.unwrap_or_default(),
            growth: if_set(growth),
            agent,
            evidence: evidence.iter().map(Evidence::to_string).collect(),
            database: database.unwrap_or_default(),
            isolate: isolate.into(),
            issue: issue.unwrap_or_default(),
            land: land.into(),
            base: base.unwrap_or_default(),
            unstacked: is_unstacked,
            place: place.into(),
            files: if_set(Files {
                inputs,
                outputs,
                cache,
                pass_env,
            })
            .map(Box::new),
            usual_us: usual_time.map_or(0, micros),
            usual_cost: usual_cost.unwrap_or_default().0,
            keep,
            inherited: inherited_checks,
            added_by_agent: is_added_by_agent,
            expose,
            review: reviewers,
            prove: proves,
            escalate,
            network: network.map(|names| Names { names }),
        }
    }
}

impl From<AgentSpec> for AgentTask {
    fn from(spec: AgentSpec) -> Self {
        // The timeout is part of the lane's policy.
        let AgentSpec {
            name,
            prompt,
            model,
            effort,
            system_prompt,
            output_schema,
            tools,
            mcp,
            args,
            first_response_timeout_us: _,
        } = spec;

        Self {
            name,
            prompt,
            model: if_set(model),
            effort: if_set(effort),
            system_prompt: if_set(system_prompt),
            output_schema: if_set(output_schema),
            tools: tools.map(|tools| tools.names),
            mcp,
            args,
        }
    }
}

impl AgentTask {
    fn into_wire(self, first_response_timeout: Option<Duration>) -> AgentSpec {
        let Self {
            name,
            prompt,
            model,
            effort,
            system_prompt,
            output_schema,
            tools,
            mcp,
            args,
        } = self;
        AgentSpec {
            name,
            prompt,
            model: model.unwrap_or_default(),
            effort: effort.unwrap_or_default(),
            system_prompt: system_prompt.unwrap_or_default(),
            output_schema: output_schema.unwrap_or_default(),
            tools: tools.map(|names| Names { names }),
            mcp,
            args,
            first_response_timeout_us: first_response_timeout.map_or(0, micros),
        }
    }
}

impl Amount {
    fn from_wire(amount: laneway_proto::Amount) -> Option<Self> {
        Some(match amount.of? {
            Of::Exactly(amount) => Self::Exactly(amount),
            Of::Share(share) => Self::Share(share),
        })
    }

    pub fn into_wire(self) -> laneway_proto::Amount {
        let of = match self {
            Self::Exactly(amount) => Of::Exactly(amount),
            Self::Share(share) => Of::Share(share),
        };
        laneway_proto::Amount { of: Some(of) }
    }
}

fn duration(micros: u64) -> Option<Duration> {
    if_set(micros).map(Duration::from_micros)
}
