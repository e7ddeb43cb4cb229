//! Reads a batch file into lanes. A wrong file is refused whole, with its line and the cause.

mod added;
mod agent;
mod batch;
mod branch;
mod expand;
mod fields;
mod files;
mod landing;
mod lane;
mod matrix;
mod mcp;
mod notify;

mod remote;
mod repo;
mod review;
mod script;
mod source;
mod template;
#[cfg(test)]
mod tests;
mod validate;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use added::read_added;
use anyhow::{Context, Result};
pub(crate) use batch::BatchFields;
pub use batch::{CONTINUE, Deadline, parse_nonzero_duration, parse_share, parse_switch};
pub(crate) use fields::LaneFields;
pub use fields::parse_timeout;
use laneway_model::ids::LaneIndex;
use laneway_model::issue::check_standing_batch;
use laneway_model::lane::Lane;

pub(crate) use lane::resolve;

use laneway_model::ids::{check_id, to_id};
use laneway_model::text::did_you_mean;
use laneway_proto::{BatchSettings, Continue};

pub use repo::{LAND, complete_forge};
pub use script::shell_word;

use crate::{Checks, input, yaml};

/// What the command line changes in a file.
#[derive(Default)]
pub struct Overrides {
    /// `timeout` and `retries` apply to the lanes that set none themselves.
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
    pub lanes: Vec<Lane>,
    /// The file's absolute path. It is `None` for standard input or a pipe.
    pub path: Option<PathBuf>,
    pub folder: PathBuf,
}

impl BatchFile {
    /// The lane that each issue of its source starts from.
    pub fn template(&self) -> Option<Lane> {
        Some(self.settings.source.as_ref()?.template.clone()?.into())
    }

    /// Warns of what is allowed and most likely not meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = repo::edges_across_bases(&self.lanes, self.settings.repo.as_deref());
        warnings.extend(landing::unverified_merges(&self.lanes));
        warnings.extend(landing::unverified_merges(self.template().as_slice()));
        warnings
    }
}

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(batch::BatchFields)
}

pub fn read(file: &Path, overrides: &Overrides, checks: &Checks) -> Result<BatchFile> {
    let text = input::read_text(file)?;
    let path = file
        .canonicalize()
        .ok()
        .filter(|path| file != Path::new("-") && path.is_file());

    // If the file is a link, paths start from the link's folder and not from its target's.
    let folder = path
        .as_ref()
        .and(file.parent())
        .filter(|folder| *folder != Path::new(""));
    let folder = folder
        .unwrap_or(Path::new("."))
        .canonicalize()
        .context("cannot find the batch's folder")?;
    let stem = path
        .as_ref()
        .and(file.file_stem())
        .map(|stem| to_id(&stem.to_string_lossy()));
    let name = stem
        .filter(|stem| check_id(stem).is_ok())
        .unwrap_or_else(|| "batch".into());
    let (mut settings, lanes) = parse(&text, &input::name(file), name, &folder, overrides, checks)?;
    settings.branch = overrides
        .branch
        .clone()
        .or_else(|| branch::of(&folder))
        .unwrap_or_default();
    Ok(BatchFile {
        settings,
        lanes,
        path,
        folder,
    })
}

pub(crate) fn parse(
    text: &str,
    file: &str,
    name: String,
    folder: &Path,
    overrides: &Overrides,
    checks: &Checks,
) -> Result<(BatchSettings, Vec<Lane>)> {
    let (mut settings, (lanes, names)) = yaml::read(text, file, |root| {
        let mut batch = batch::BatchFields::read(root, folder, checks)?;
        let mut defaults = batch.defaults.take().unwrap_or_default();
        defaults.timeout = overrides.timeout.or(defaults.timeout);
        defaults.retries = overrides.retries.or(defaults.retries);
        let mut settings = batch.settings(name);
        if let Some(((key, _), source)) = batch.source.as_ref().zip(settings.source.as_mut()) {
            source.template =
                Some(source::template(key, &defaults, folder, batch.repo.as_ref(), checks)?.into());
        }
        if let Some(key) = batch
            .source
            .as_ref()
            .map(|(key, _)| key)
            .or(batch.schedule.as_ref())
        {
            check_standing_batch(&settings).map_err(|words| key.span.fault(words))?;
        }

        Ok((
            settings,
            expand::expand(&batch.lanes, &defaults, folder, batch.repo.as_ref(), checks)?,
        ))
    })?;

    if let Some(name) = &overrides.pin {
        settings
            .repo
            .as_mut()
            .context("--ref needs a `repo`, and the batch has none")?
            .r#ref
            .clone_from(name);
    }

    settings.parallel = overrides.parallel.unwrap_or(settings.parallel);
    settings.after_failure = overrides
        .after_failure
        .map_or(settings.after_failure, Into::into);
    Ok((
        settings,
        if overrides.only.is_empty() {
            lanes
        } else {
            keep_only(lanes, &names, &overrides.only)?
        },
    ))
}

/// Keeps the lanes that `only` names and all that they depend on, and renumbers the dependencies.
fn keep_only(lanes: Vec<Lane>, names: &matrix::LaneNames, only: &[String]) -> Result<Vec<Lane>> {
    let mut wanted = Vec::new();
    for name in only {
        let hint = || did_you_mean(name, names.positions.keys().map(String::as_str));
        let positions = names
            .positions
            .get(name)
            .with_context(|| format!("--only: the batch has no lane `{name}`{}", hint()))?;
        wanted.extend(positions.clone().map(LaneIndex));
    }

    let mut is_kept = vec![false; lanes.len()];
    while let Some(lane) = wanted.pop() {
        if !std::mem::replace(&mut is_kept[lane.as_usize()], true) {
            wanted.extend(&lanes[lane.as_usize()].dependencies);
        }
    }

    let mut kept = Vec::new();
    let mut new_positions = Vec::with_capacity(lanes.len());
    for (lane, is_kept) in lanes.into_iter().zip(is_kept) {
        new_positions.push(LaneIndex(kept.len() as u32));
        if is_kept {
            kept.push(lane);
        }
    }

    for dependency in kept.iter_mut().flat_map(|lane| &mut lane.dependencies) {
        *dependency = new_positions[dependency.as_usize()];
    }
    Ok(kept)
}
