//! Turns issues into a batch file. Sources share its rules for trust, text and dependencies.

mod backlog;
mod defaults;
mod export;
mod graph;
mod lane;
mod mentions;
mod needs;
mod origin;
mod trust;
mod visible;

use anyhow::Result;

pub use backlog::Backlog;
pub use defaults::Defaults;
pub use export::Export;
pub use graph::Graph;
use laneway_forge::issues::Selection;
use laneway_proto::Land;
pub use needs::{Need, Needs};
pub use origin::Origin;
use serde_json::Map;
pub use trust::{TrustPolicy, WRITERS, brief_of, words_of};
pub use visible::visible;

use super::Imported;
use crate::Checks;

/// Which issues become lanes, and what those lanes get.
pub struct Options {
    pub selection: Selection,
    /// Whose words count, as in a source's `trust`.
    pub trust: Vec<String>,
    /// True to keep an issue that nobody trusted has vouched for.
    pub trusts_all: bool,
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
            lane::make(&backlog.entries[number], needs, defaults, options),
        );
    }

    defaults.check(&head, lanes.iter().next(), checks)?;
    Ok(Imported { head, lanes })
}
