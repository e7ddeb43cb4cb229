//! A worker's labels, and what a lane's `runs_on` asks of them.

/// `key=value` needs that very label. A bare key is met by any value of it.
pub fn meets(labels: &[String], wanted: &str) -> bool {
    labels.iter().any(|label| label == wanted || label.split_once('=').is_some_and(|(key, _)| key == wanted))
}
