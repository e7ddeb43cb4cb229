//! Turns GitHub issues into a batch file.

mod defaults;
mod graph;
mod issue;
mod lane;
mod mentions;

use anyhow::Result;
pub use defaults::Defaults;
pub use graph::Graph;
pub use issue::{Backlog, Origin};
use laneway_proto::Land;
use serde_json::Map;

use super::Imported;
use crate::Checks;

/// Which issues become lanes, and what those lanes get.
pub struct Options {
    /// An issue must have all of these labels.
    pub labels: Vec<String>,
    /// The title or the number of the milestone that an issue must be in.
    pub milestone: Option<String>,
    pub include_closed: bool,
    /// True to keep an issue that depends on an issue outside the import.
    pub ignore_missing_deps: bool,
    /// True to give an issue with a milestone the base `milestone/SLUG`.
    pub milestone_branches: bool,
    pub land: Option<Land>,
    pub verify: Option<String>,
}

/// Makes a lane of each issue in the graph, and fails if the batch would not be valid.
pub fn to_batch(
    backlog: &Backlog,
    graph: &Graph,
    defaults: &Defaults,
    options: &Options,
    checks: &Checks,
) -> Result<Imported> {
    let head = defaults.head(options, backlog.origin.as_ref());
    let mut lanes = Map::new();
    for (number, needs) in &graph.lanes {
        lanes.insert(
            number.to_string(),
            lane::make(&backlog.issues[number], needs, defaults, options),
        );
    }

    defaults.check(&head, lanes.iter().next(), checks)?;
    Ok(Imported { head, lanes })
}
