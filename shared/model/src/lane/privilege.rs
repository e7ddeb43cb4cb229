//! Which fields a result may set for the lanes that it adds.
//!
//! A lane must not get out of its isolation, past its `tools` or past review by way of a child.
//! The worker applies these rules as it reads the result, since only the result tells a field
//! that was set from a field that was copied. The leader then applies `inherit.rs` to the child.

use laneway_proto::{Land, Place};

use super::{AgentTask, Landing, Lane, Needs, Policy, Work};

/// How much a parent must be trusted with before it may set a field, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Privilege {
    /// The field starts no program and widens no access, so any parent may set it.
    Harmless,
    /// Isolation holds for all that the field can start, but a list of `tools` does not.
    WithinIsolation,
    /// Only a parent that is neither isolated nor limited by `tools` may set the field.
    Unconfined,
}

/// Gives each field of a part its privilege, and the keys of a batch file that set the field.
///
/// The part is taken apart without `..`, so that a new field does not compile until it is listed.
macro_rules! classify {
    ($part:ident { $($field:ident: $privilege:ident [$($key:literal),*],)* }) => {{
        const _: fn(&$part) = |$part { $($field: _),* }| ();
        &[$($(($key, Privilege::$privilege),)*)*]
    }};
}

const KEYS: [&[(&str, Privilege)]; 6] = [
    classify!(Lane {
        id: Harmless [],
        title: Harmless ["title"],
        matrix: Harmless ["matrix"],
        dependencies: Harmless ["needs"],
        work: Unconfined [],
        needs: Unconfined [],
        policy: Unconfined [],
        landing: Unconfined [],
        provenance: Unconfined [],
    }),
    classify!(Work {
        task: WithinIsolation ["run"],
        env: Unconfined ["env"],
        pass_env: Unconfined ["pass_env"],
        secrets: Unconfined ["secrets"],
        database: Unconfined ["database"],
        evidence: Unconfined ["evidence"],
        done_if: WithinIsolation ["done_if"],
        setup: WithinIsolation ["setup"],
        verify: WithinIsolation ["verify"],
        inherited_checks: Unconfined [],
        after: WithinIsolation ["after"],
        outputs: Unconfined ["outputs"],
    }),
    classify!(AgentTask {
        name: WithinIsolation["agent"],
        prompt: Harmless["prompt"],
        model: WithinIsolation["model"],
        effort: WithinIsolation["effort"],
        system_prompt: WithinIsolation["system_prompt"],
        output_schema: Unconfined["output_schema"],
        tools: WithinIsolation["tools"],
        mcp: Unconfined["mcp"],
        args: Unconfined["agent_args"],
    }),
    classify!(Needs {
        cpus: WithinIsolation["cpus"],
        memory: WithinIsolation["memory"],
        labels: Unconfined["runs_on"],
        place: Unconfined["place"],
        isolate: Unconfined["isolate"],
        network: Unconfined["network"],
        accounts: Unconfined["account"],
        pools: Unconfined["pools"],
        locks: WithinIsolation["locks"],
        prefix: WithinIsolation["prefix"],
        // The leader keeps the child's cap within the parent's.
        cost_estimate: WithinIsolation["cost"],
        cost_max: WithinIsolation["cost"],
        is_maintenance: Harmless["class"],
    }),
    classify!(Policy {
        priority: Harmless["priority"],
        estimate: Harmless["estimate"],
        timeout: Harmless["timeout"],
        idle_timeout: WithinIsolation["idle_timeout"],
        first_response_timeout: Unconfined["first_response_timeout"],
        retries: Harmless["retries"],
        escalate: Unconfined["escalate"],
        on_lost: WithinIsolation["on_lost"],
        cache: Unconfined["cache"],
        inputs: Unconfined["inputs"],
        expose: Unconfined["expose"],
        shell: WithinIsolation["shell"],
    }),
    classify!(Landing {
        workspace: Unconfined["dir"],
        land: WithinIsolation["land"],
        base: Unconfined["base"],
        is_unstacked: WithinIsolation["stack"],
        keep: Unconfined["keep"],
        issue: Unconfined["issue"],
        reviewers: Unconfined["review"],
        proves: WithinIsolation["prove"],
    }),
];

/// The values in a result that are limited for every parent, however far it is trusted.
#[derive(Default)]
pub struct ChildRequest {
    /// True if the prompt or the output schema is to be read from a file.
    pub names_a_file: bool,
    pub place: Option<Place>,
    pub land: Option<Land>,
    pub names_a_base: bool,
}

impl Lane {
    /// Whether this lane's result may set `key` for a child. An unlisted key needs the most trust.
    pub fn may_set_for_child(&self, key: &str) -> bool {
        let listed = KEYS
            .into_iter()
            .flatten()
            .filter(|(known, _)| *known == key);
        let needed = listed.map(|(_, privilege)| *privilege).max();
        needed.unwrap_or(Privilege::Unconfined) <= self.privilege()
    }

    /// Says which limit the request passes, in words that follow the child's name.
    pub fn check_child_request(&self, request: ChildRequest) -> Result<(), &'static str> {
        let ChildRequest {
            names_a_file,
            place,
            land,
            names_a_base,
        } = request;

        // The worker would read the file with its own rights, and not with the parent's.
        if names_a_file {
            return Err("names a file; give its text instead");
        }
        if place.is_some_and(|place| !self.may_place_child(place)) {
            return Err("sets a `place` that leaves this lane's sandbox");
        }
        if names_a_base || land.is_some_and(|land| !self.may_land_child(land)) {
            return Err("sets a `base`, or a `land` that goes further than this lane's");
        }
        Ok(())
    }

    fn privilege(&self) -> Privilege {
        if self.agent().is_some_and(|agent| agent.tools.is_some()) {
            Privilege::Harmless
        } else if self.is_isolated() {
            Privilege::WithinIsolation
        } else {
            Privilege::Unconfined
        }
    }

    /// A lane that may be in a sandbox cannot move its child closer to a standing worker.
    fn may_place_child(&self, place: Place) -> bool {
        self.needs.place == Place::Local || place == self.needs.place || place == Place::Remote
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lane::Task;

    fn agent(tools: Option<Vec<String>>) -> Lane {
        let mut lane = Lane::default();
        lane.work.task = Task::Agent(
            AgentTask {
                tools,
                ..AgentTask::default()
            }
            .into(),
        );
        lane
    }

    #[test]
    fn the_more_a_parent_is_confined_the_fewer_fields_it_may_set() {
        let allowed = |parent: Lane| {
            ["prompt", "run", "env", "prompt_file"].map(|key| parent.may_set_for_child(key))
        };

        assert_eq!(allowed(Lane::default()), [true; 4]);
        assert_eq!(allowed(agent(None)), [true, true, false, false]);
        assert_eq!(
            allowed(agent(Some(vec!["read".into()]))),
            [true, false, false, false]
        );
    }

    #[test]
    fn a_command_that_an_agent_added_is_confined_as_the_agent_is() {
        let mut parent = Lane::default();
        parent.provenance.is_added_by_agent = true;

        assert!(!parent.may_set_for_child("isolate"));
    }

    #[test]
    fn no_child_leaves_its_parents_sandbox() {
        let allowed = |parents: Place| {
            let mut parent = Lane::default();
            parent.needs.place = parents;
            let request = |place| ChildRequest {
                place: Some(place),
                ..ChildRequest::default()
            };
            [Place::Local, Place::Auto, Place::Remote]
                .map(|place| parent.check_child_request(request(place)).is_ok())
        };

        assert_eq!(allowed(Place::Local), [true, true, true]);
        assert_eq!(allowed(Place::Auto), [false, true, true]);
        assert_eq!(allowed(Place::Remote), [false, false, true]);
    }

    #[test]
    fn no_child_lands_further_or_elsewhere_or_reads_a_file() {
        let mut parent = Lane::default();
        parent.landing.land = Land::Pr;
        let is_allowed = |request| parent.check_child_request(request).is_ok();

        assert!(is_allowed(ChildRequest {
            land: Some(Land::Pr),
            ..ChildRequest::default()
        }));
        assert!(!is_allowed(ChildRequest {
            land: Some(Land::Merge),
            ..ChildRequest::default()
        }));
        assert!(!is_allowed(ChildRequest {
            names_a_base: true,
            ..ChildRequest::default()
        }));
        assert!(!is_allowed(ChildRequest {
            names_a_file: true,
            ..ChildRequest::default()
        }));
    }
}
