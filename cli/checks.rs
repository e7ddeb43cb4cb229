//! Hands the worker's and the coordinator's rules to the file readers.

use laneway_model::lane::Lane;
use laneway_proto::LaneSpec;
use laneway_spec::Checks;
use laneway_worker::{GlobKind, agents, check_glob};

pub const CHECKS: Checks = Checks {
    agent: check_agent,
    output_schema: laneway_worker::check_schema,
    guard_pattern: laneway_worker::repo::check_pattern,
    input_glob: |glob| check_glob(glob, GlobKind::Inputs),
    output_glob: |glob| check_glob(glob, GlobKind::Outputs),
    fleet: laneway_coordinator::check_fleet,
};

fn check_agent(lane: &Lane) -> Result<(), String> {
    let lane = &LaneSpec::from(lane.clone());
    let Some(spec) = &lane.agent else {
        return Ok(());
    };
    (agents::find_any(&spec.name).check)(lane, spec)
}
