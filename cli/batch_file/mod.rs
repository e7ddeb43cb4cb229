//! The command line's side of a batch file: its flags, and what must happen before it is sent.

mod cache_flags;
mod forge;
pub mod overlap;
mod pin;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
pub use cache_flags::CacheFlags;
pub use forge::find_kind;
use laneway_core::{Fleet, Plan};
use laneway_model::if_set;
use laneway_model::repo::check_branch;
use laneway_proto::{AddedLane, Continue, LaneSpec};
use laneway_runtime::system::user_name;
use laneway_spec::batch_file::{self, BatchFile, CONTINUE, Overrides, parse_timeout};
use laneway_spec::yaml::choose;

use crate::checks::CHECKS;

/// The file that `init` writes, and that other commands read unless they are given another.
pub const USUAL: &str = "laneway.yaml";

/// Flags that change what a file says.
#[derive(clap::Args, Default)]
pub struct OverrideFlags {
    /// Time limit for lanes that set none themselves, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    pub timeout: Option<Duration>,
    /// Retries for lanes that set none themselves
    #[arg(long, value_name = "N")]
    pub retries: Option<u32>,
    /// After a failure: deps-ok (skip its dependents), never (skip all that has not started) or
    /// always
    #[arg(long = "continue", value_name = "WHEN", value_parser = |word: &str| choose(word, &CONTINUE))]
    pub after_failure: Option<Continue>,
    /// Run only this lane, with what it needs; may be repeated
    #[arg(long, value_name = "LANE", value_delimiter = ',')]
    pub only: Vec<String>,
    /// The most lanes of this batch that run at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub parallel: Option<u32>,
    /// Start every lane from the commit that this branch, tag or commit stands for now
    #[arg(long = "ref", value_name = "REF", value_parser = |name: &str| check_branch(name).map(|()| name.to_owned()))]
    pub pin: Option<String>,
    /// The branch that insights count lanes with no base under [default: that of the checkout which
    /// has the file]
    #[arg(long, value_name = "NAME", value_parser = |name: &str| check_branch(name).map(|()| name.to_owned()))]
    pub branch: Option<String>,
}

pub fn read(file: &Path, flags: &OverrideFlags) -> Result<BatchFile> {
    anyhow::ensure!(
        file != Path::new(USUAL) || file.exists(),
        "there is no {USUAL} here; `laneway init` writes one, or name another file"
    );

    let overrides = Overrides {
        timeout: flags.timeout,
        retries: flags.retries,
        after_failure: flags.after_failure,
        only: flags.only.clone(),
        parallel: flags.parallel,
        pin: flags.pin.clone(),
        branch: flags.branch.clone(),
    };
    batch_file::read(file, &overrides, &CHECKS)
}

/// Reads the `lanes` of a result file, for the worker.
pub fn read_added(json: &str, parent: &LaneSpec) -> Result<Vec<AddedLane>, String> {
    batch_file::read_added(json, &parent.clone().into(), &CHECKS)
}

/// The batch's lanes as a coordinator would hold them.
pub fn plan(file: &BatchFile) -> Result<Plan> {
    let specs: Vec<LaneSpec> = file.lanes.iter().cloned().map(LaneSpec::from).collect();
    Plan::from_specs(&specs).map_err(anyhow::Error::msg)
}

/// Refuses a batch that names what the fleet lacks, or what its owner may not use.
pub fn check_against(file: &BatchFile, fleet: &Fleet, is_a_run: bool) -> Result<()> {
    let owner = if_set(file.settings.owner.clone()).unwrap_or_else(user_name);
    let plan = plan(file)?;
    laneway_core::check_batch(fleet, &owner, &file.settings, &plan, is_a_run)
        .map_err(anyhow::Error::msg)
}

/// Prints the file's warnings, finds its forge's kind and pins its `ref`, just before the batch is
/// sent to be run.
pub async fn prepare_to_send(file: &mut BatchFile) -> Result<()> {
    crate::out::warn(&file.warnings());

    let Some(repo) = file.settings.repo.as_deref_mut() else {
        return Ok(());
    };

    find_kind(repo).await;
    pin::pin(repo)
}
