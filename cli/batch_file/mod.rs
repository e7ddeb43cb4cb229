//! Reads a batch file into lanes. A wrong file is refused whole, with its line and the cause.

mod agent;
mod batch;
mod branch;
mod expand;
mod fields;
mod files;
mod landing;
mod lane;
mod mcp;
mod notify;
pub mod overlap;
mod remote;
mod repo;
mod script;
mod template;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
pub use batch::{BatchFields, Deadline, parse_share, parse_span, parse_switch};
pub use fields::LaneFields;
pub use files::CacheFlags;
pub use lane::resolve;
use laneway_coordinator::core::{Fleet, Plan, sandboxes};
use laneway_model::ids::{check_id, to_id};
use laneway_model::repo::check_branch;
use laneway_model::text::did_you_mean;
use laneway_proto::{AddedLane, BatchSettings, Continue, LaneSpec};
use laneway_runtime::system::user_name;
pub use repo::LAND;
pub use script::shell_word;

use crate::input;
use crate::yaml::{self, FileError};

/// Flags that change what a file says.
#[derive(clap::Args, Default)]
pub struct Overrides {
    /// Time limit for lanes that set none themselves, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = fields::parse_timeout)]
    pub timeout: Option<Duration>,
    /// Retries for lanes that set none themselves
    #[arg(long, value_name = "N")]
    pub retries: Option<u32>,
    /// After a failure: deps-ok (skip its dependents), never (skip all that has not started) or always
    #[arg(long = "continue", value_name = "WHEN", value_parser = |word: &str| yaml::choose(word, &batch::CONTINUE))]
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
    /// The branch that insights count lanes with no base under [default: that of the checkout which has the file]
    #[arg(long, value_name = "NAME", value_parser = |name: &str| check_branch(name).map(|()| name.to_owned()))]
    pub branch: Option<String>,
}

pub struct BatchFile {
    pub settings: BatchSettings,
    pub lanes: Vec<LaneSpec>,
    /// Absolute. `None` for standard input, or a pipe.
    pub path: Option<PathBuf>,
    pub folder: PathBuf,
}

impl BatchFile {
    /// As a coordinator would have it.
    pub fn plan(&self) -> Result<Plan> {
        Plan::from_specs(&self.lanes).map_err(anyhow::Error::msg)
    }

    pub fn check_against(&self, fleet: &Fleet, is_a_run: bool) -> Result<()> {
        let owner = Some(self.settings.owner.clone()).filter(|owner| !owner.is_empty()).unwrap_or_else(user_name);
        let plan = self.plan()?;
        fleet
            .check_use(&owner, &plan)
            .and(fleet.check_settings(&owner, &self.settings))
            .and(sandboxes::check(fleet, &self.settings, &plan, is_a_run))
            .map_err(anyhow::Error::msg)
    }

    /// What is allowed, and most likely not meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = repo::edges_across_bases(&self.lanes, self.settings.repo.as_deref());
        warnings.extend(landing::unverified_merges(&self.lanes));
        warnings
    }

    /// Just before it is sent to be run.
    pub fn make_ready(&mut self) -> Result<()> {
        crate::out::warn(&self.warnings());
        self.settings.repo.as_deref_mut().map_or(Ok(()), repo::pin)
    }
}

/// Reads the `lanes` of a result file, for the worker.
pub fn read_added(json: &str, parent: &LaneSpec) -> Result<Vec<AddedLane>, String> {
    let lanes = yaml::read(json, "", |root| expand::expand_added(root.entries("`lanes`", "id")?, parent));
    lanes.map_err(|error| error.downcast_ref().map_or_else(|| error.to_string(), FileError::cause))
}

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(batch::BatchFields)
}

pub fn read(file: &Path, overrides: &Overrides) -> Result<BatchFile> {
    let text = input::read_text(file)?;
    let path = file.canonicalize().ok().filter(|path| file != Path::new("-") && path.is_file());
    // A link's own folder counts, not its target's.
    let folder = path.as_ref().and(file.parent()).filter(|folder| *folder != Path::new(""));
    let folder = folder.unwrap_or(Path::new(".")).canonicalize().context("cannot find the batch's folder")?;
    let stem = path.as_ref().and(file.file_stem()).map(|stem| to_id(&stem.to_string_lossy()));
    let name = stem.filter(|stem| check_id(stem).is_ok()).unwrap_or_else(|| "batch".into());
    let (mut settings, lanes) = parse(&text, &input::name(file), name, &folder, overrides)?;
    settings.branch = overrides.branch.clone().or_else(|| branch::of(&folder)).unwrap_or_default();
    Ok(BatchFile { settings, lanes, path, folder })
}

pub fn parse(
    text: &str,
    file: &str,
    name: String,
    folder: &Path,
    overrides: &Overrides,
) -> Result<(BatchSettings, Vec<LaneSpec>)> {
    let (mut settings, (lanes, names)) = yaml::read(text, file, |root| {
        let mut batch = batch::BatchFields::read(root, folder)?;
        let mut defaults = batch.defaults.take().unwrap_or_default();
        defaults.timeout = overrides.timeout.or(defaults.timeout);
        defaults.retries = overrides.retries.or(defaults.retries);
        Ok((batch.settings(name), expand::expand(&batch.lanes, &defaults, folder, batch.repo.as_ref())?))
    })?;
    if let Some(name) = &overrides.pin {
        settings.repo.as_mut().context("--ref needs a `repo`, and the batch has none")?.r#ref.clone_from(name);
    }
    settings.parallel = overrides.parallel.unwrap_or(settings.parallel);
    settings.after_failure = overrides.after_failure.map_or(settings.after_failure, Into::into);
    Ok((settings, if overrides.only.is_empty() { lanes } else { keep_only(lanes, &names, &overrides.only)? }))
}

fn keep_only(lanes: Vec<LaneSpec>, names: &expand::Names, only: &[String]) -> Result<Vec<LaneSpec>> {
    let mut wanted = Vec::new();
    for name in only {
        let hint = || did_you_mean(name, names.keys().map(String::as_str));
        wanted.extend(
            names.get(name).cloned().with_context(|| format!("--only: the batch has no lane `{name}`{}", hint()))?,
        );
    }
    let mut kept = vec![false; lanes.len()];
    while let Some(lane) = wanted.pop() {
        if !std::mem::replace(&mut kept[lane as usize], true) {
            wanted.extend(&lanes[lane as usize].needs);
        }
    }
    let places: Vec<u32> =
        kept.iter().scan(0, |next, &kept| Some(std::mem::replace(next, *next + u32::from(kept)))).collect();
    let renumber = |mut lane: LaneSpec| {
        lane.needs.iter_mut().for_each(|need| *need = places[*need as usize]);
        lane
    };
    Ok(lanes.into_iter().zip(kept).filter(|(_, kept)| *kept).map(|(lane, _)| renumber(lane)).collect())
}
