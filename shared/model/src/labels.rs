//! A worker's labels, and what a lane's `runs_on` asks of them.

/// What a lane's `runs_on` must name for a simulated worker to be given it.
pub const SIMULATED: &str = "simulated";
/// The one label of such a worker.
pub const SIMULATED_BY_LOAD: &str = "simulated=laneway-load";

pub fn asks_for_simulation(wanted: &[String]) -> bool {
    wanted.iter().any(|label| label == SIMULATED || label == SIMULATED_BY_LOAD)
}

/// `key=value` needs that very label. A bare key is met by any value of it.
pub fn meets(labels: &[String], wanted: &str) -> bool {
    labels.iter().any(|label| label == wanted || label.split_once('=').is_some_and(|(key, _)| key == wanted))
}
