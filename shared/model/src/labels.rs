//! A worker's labels, and what a lane's `runs_on` asks of them.

/// What a lane's `runs_on` must name for a simulated worker to be given it.
pub const SIMULATED: &str = "simulated";
/// The only label that a simulated worker has.
pub const SIMULATED_BY_LOAD: &str = "simulated=laneway-load";

pub fn asks_for_simulation(wanted: &[String]) -> bool {
    wanted
        .iter()
        .any(|label| label == SIMULATED || label == SIMULATED_BY_LOAD)
}

/// Whether a worker's labels meet `wanted`. `key=value` needs that very label, and a bare key is
/// met by any value.
pub fn meets(labels: &[String], wanted: &str) -> bool {
    labels
        .iter()
        .any(|label| label == wanted || label.split_once('=').is_some_and(|(key, _)| key == wanted))
}
