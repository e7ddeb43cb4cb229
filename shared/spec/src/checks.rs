//! The checks that the readers take from their caller.

use laneway_model::fleet_check::Flaw;
use laneway_model::lane::Lane;
use laneway_proto::FleetSpec;

/// Says what is wrong with a value, in words that follow that value in a sentence.
pub type CheckText = fn(&str) -> Result<(), String>;

/// The rules that belong to the worker or the coordinator, which this crate may not import.
///
/// The readers apply them, so that a refusal can point at its place in the file.
pub struct Checks {
    /// Refuses what the lane's agent cannot do, in words that follow the lane's name.
    pub agent: fn(&Lane) -> Result<(), String>,
    pub output_schema: CheckText,
    pub guard_pattern: CheckText,
    pub input_glob: CheckText,
    pub output_glob: CheckText,
    pub fleet: fn(&FleetSpec) -> Result<(), Flaw>,
}

impl Checks {
    /// Only the rules of the model, for tests of the readers themselves.
    #[cfg(test)]
    pub(crate) const OF_THE_MODEL: Self = Self {
        agent: |_| Ok(()),
        output_schema: |_| Ok(()),
        guard_pattern: |_| Ok(()),
        input_glob: |_| Ok(()),
        output_glob: |_| Ok(()),
        fleet: laneway_model::fleet_check::check,
    };
}
