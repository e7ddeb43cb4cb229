//! Spans as the core describes them, for the shell to send.

use crate::time::Wall;

/// A span that the leader knows of only once it is over.
#[derive(Debug, Default)]
pub struct PastSpan {
    pub name: &'static str,
    pub batch_uid: String,
    pub is_the_root: bool,
    /// `attempt` is the fence of the attempt that this span is, and `within` the fence of the
    /// attempt that holds it. With neither, the span lies within the root.
    pub attempt: Option<u64>,
    pub within: Option<u64>,
    pub times: [Wall; 2],
    pub failed: bool,
    pub facts: Vec<(&'static str, String)>,
}
