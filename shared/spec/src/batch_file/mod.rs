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

mod remote;
mod repo;
mod script;
mod template;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
pub(crate) use batch::BatchFields;
pub use batch::{CONTINUE, Deadline, parse_share, parse_span, parse_switch};
pub(crate) use fields::LaneFields;
pub use fields::parse_timeout;

pub(crate) use lane::resolve;

use laneway_model::ids::{check_id, to_id};
use laneway_model::text::did_you_mean;
use laneway_proto::{AddedLane, BatchSettings, Continue, LaneSpec};

pub use repo::LAND;
pub use script::shell_word;

use crate::yaml::{self, FileError};
use crate::{Checks, input};

/// What the command line changes in a file.
#[derive(Default)]
pub struct Overrides {
    /// These two apply to the lanes that set none themselves.
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub after_failure: Option<Continue>,
    /// The lanes to keep, with their dependencies. An empty list keeps all.
    pub only: Vec<String>,
    pub parallel: Option<u32>,
    /// Replaces `repo.ref`.
    pub pin: Option<String>,
    /// The branch that insights count the batch under.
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
    /// What is allowed, and most likely not meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = repo::edges_across_bases(&self.lanes, self.settings.repo.as_deref());
        warnings.extend(landing::unverified_merges(&self.lanes));
        warnings
    }
}

/// Reads the `lanes` of a result file, for the worker.
pub fn read_added(json: &str, parent: &LaneSpec, checks: &Checks) -> Result<Vec<AddedLane>, String> {
    let lanes = yaml::read(json, "", |root| expand::expand_added(root.entries("`lanes`", "id")?, parent, checks));
    lanes.map_err(|error| error.downcast_ref().map_or_else(|| error.to_string(), FileError::cause))
}

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(batch::BatchFields)
}

pub fn read(file: &Path, overrides: &Overrides, checks: &Checks) -> Result<BatchFile> {
    let text = input::read_text(file)?;
    let path = file.canonicalize().ok().filter(|path| file != Path::new("-") && path.is_file());
    // A link's own folder counts, not its target's.
    let folder = path.as_ref().and(file.parent()).filter(|folder| *folder != Path::new(""));
    let folder = folder.unwrap_or(Path::new(".")).canonicalize().context("cannot find the batch's folder")?;
    let stem = path.as_ref().and(file.file_stem()).map(|stem| to_id(&stem.to_string_lossy()));
    let name = stem.filter(|stem| check_id(stem).is_ok()).unwrap_or_else(|| "batch".into());
    let (mut settings, lanes) = parse(&text, &input::name(file), name, &folder, overrides, checks)?;
    settings.branch = overrides.branch.clone().or_else(|| branch::of(&folder)).unwrap_or_default();
    Ok(BatchFile { settings, lanes, path, folder })
}

pub(crate) fn parse(
    text: &str,
    file: &str,
    name: String,
    folder: &Path,
    overrides: &Overrides,
    checks: &Checks,
) -> Result<(BatchSettings, Vec<LaneSpec>)> {
    let (mut settings, (lanes, names)) = yaml::read(text, file, |root| {
        let mut batch = batch::BatchFields::read(root, folder, checks)?;
        let mut defaults = batch.defaults.take().unwrap_or_default();
        defaults.timeout = overrides.timeout.or(defaults.timeout);
        defaults.retries = overrides.retries.or(defaults.retries);
        Ok((batch.settings(name), expand::expand(&batch.lanes, &defaults, folder, batch.repo.as_ref(), checks)?))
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
