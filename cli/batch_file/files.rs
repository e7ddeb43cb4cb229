//! A lane's `inputs`, `outputs`, `cache` and `pass_env`, and the flags that say how a batch uses the cache.

use anyhow::{Result, ensure};
use laneway_model::limits::GLOBS;
use laneway_model::text::did_you_mean;
use laneway_proto::{CacheCheck, CachePolicy, CacheTier, Files, LaneSpec};
use laneway_worker::{GlobKind, check_glob};
use schemars::JsonSchema;

use super::batch::parse_switch;
use super::overlap::refuse_overlap;
use super::template::{Values, fill};
use crate::yaml::{Fault, Field, Text, Words, choose};

#[derive(Clone, Default, JsonSchema)]
pub struct FileFields {
    /// The files that it reads: globs relative to its workspace. One that starts with `!` takes away.
    #[schemars(with = "Option<Words>")]
    inputs: Option<Vec<Text>>,
    /// The files that it makes, likewise. They reach the lanes that need it, on any worker.
    #[schemars(with = "Option<Words>")]
    outputs: Option<Vec<Text>>,
    /// With `true`, an earlier success with the same work, inputs and dependencies is used again. It needs `inputs`.
    cache: Option<bool>,
    /// The worker's variables that a cached lane inherits besides PATH, HOME, TMPDIR, TZ and the locale. Their values are in its key.
    /// An isolated lane names here the credentials that it inherits, and any lane the forge's token of a standing worker.
    #[schemars(with = "Option<Words>")]
    pass_env: Option<Vec<Text>>,
}

impl FileFields {
    /// False if it is none of these.
    pub fn read(&mut self, field: Field<'_>) -> Result<bool, Fault> {
        let list = || (!field.node.is_null()).then(|| field.list()).transpose();
        match &**field.key {
            "inputs" => self.inputs = list()?,
            "outputs" => self.outputs = list()?,
            "cache" => self.cache = field.parse(parse_switch)?,
            "pass_env" => self.pass_env = list()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn or(self, defaults: &Self) -> Self {
        Self {
            inputs: self.inputs.or_else(|| defaults.inputs.clone()),
            outputs: self.outputs.or_else(|| defaults.outputs.clone()),
            cache: self.cache.or(defaults.cache),
            pass_env: self.pass_env.or_else(|| defaults.pass_env.clone()),
        }
    }

    pub fn make(&self, entry: &Text, values: &Values<'_>) -> Result<Option<Box<Files>>, Fault> {
        let list = |name: &str, texts: &Option<Vec<Text>>, check: &dyn Fn(&str) -> Result<(), String>| {
            if let Some(extra) = texts.iter().flatten().nth(GLOBS) {
                return Err(extra.span.fault(format!("`{name}` is above the limit of 10,000 entries")));
            }
            let checked = |text: &Text| {
                let filled = fill(text, values)?;
                check(&filled).map_err(|cause| text.span.fault(format!("in `{name}`, `{filled}` {cause}")))?;
                Ok(filled)
            };
            let all: std::collections::BTreeSet<_> =
                texts.iter().flatten().map(checked).collect::<Result<_, Fault>>()?;
            Ok(Vec::from_iter(all))
        };
        let variable = |name: &str| match name.is_empty() || name.contains(['=', '\0', '*']) {
            true => Err("is not the name of a variable".into()),
            false => Ok(()),
        };
        let files = Files {
            inputs: list("inputs", &self.inputs, &|glob| check_glob(glob, GlobKind::Inputs))?,
            outputs: list("outputs", &self.outputs, &|glob| check_glob(glob, GlobKind::Outputs))?,
            pass_env: list("pass_env", &self.pass_env, &variable)?,
            cache: self.cache.unwrap_or(false),
        };
        if files.cache && self.inputs.is_none() {
            let fault = entry.span.fault(format!("lane `{entry}` has `cache`, and no `inputs`"));
            return Err(fault.hint("name the files that it reads, or write `inputs: []`"));
        }
        Ok((files != Files::default()).then(|| files.into()))
    }
}

const CHECKS: [(&str, CacheCheck); 3] = [
    ("determinism", CacheCheck::Determinism),
    ("inputs", CacheCheck::Inputs),
    ("fingerprint", CacheCheck::Fingerprint),
];
const BOTH_WAYS: CacheTier = CacheTier { read: true, write: true };

#[derive(clap::Args)]
pub struct CacheFlags {
    /// Which caches are read and written, such as local:rw,fleet:r; or off [default: local:rw, and for `submit` fleet:rw too]
    #[arg(long, value_name = "WHICH", value_parser = parse_tiers)]
    cache: Option<[CacheTier; 2]>,
    /// Run the cached lanes and check them: determinism (twice), inputs (with no other files) or fingerprint (record a hash)
    #[arg(long, value_name = "MODE", value_parser = |word: &str| choose(word, &CHECKS))]
    check_cache: Option<CacheCheck>,
    /// Exempt this lane from the check; may be repeated
    #[arg(long, value_name = "LANE", value_delimiter = ',', requires = "check_cache")]
    check_cache_allow: Vec<String>,
}

/// Local, then the fleet's. One that is not named is not used.
fn parse_tiers(text: &str) -> Result<[CacheTier; 2], String> {
    let mut tiers = [CacheTier::default(); 2];
    for part in text.split(',').map(str::trim).filter(|_| text != "off") {
        let (name, rights) = part.split_once(':').unwrap_or((part, "rw"));
        let which = choose(name, &[("local", 0), ("fleet", 1)]).map_err(|cause| format!("`{name}` {cause}"))?;
        if !["r", "w", "rw", "", "off"].contains(&rights) {
            return Err(format!("`{rights}` is none of r, w, rw and off"));
        }
        tiers[which] = CacheTier { read: rights.contains('r'), write: rights.contains('w') };
    }
    Ok(tiers)
}

impl CacheFlags {
    /// The flags that ask for this check again, each after a space.
    pub fn for_check(policy: &CachePolicy) -> String {
        let check = CHECKS.iter().filter(|(_, check)| *check == policy.check());
        let allowed = policy.allowed.iter().map(|lane| format!(" --check-cache-allow {lane}"));
        check.map(|(mode, _)| format!(" --check-cache {mode}")).chain(allowed).collect()
    }

    /// The fleet's cache of a `run` is on the same disk, so it is used only when it is asked for.
    pub fn policy(&self, lanes: &[LaneSpec], is_a_run: bool) -> Result<Option<Box<CachePolicy>>> {
        for name in &self.check_cache_allow {
            let is_known = lanes.iter().any(|lane| lane.id == *name || (lane.matrix == *name && !name.is_empty()));
            let hint = || did_you_mean(name, lanes.iter().map(|lane| &*lane.id));
            ensure!(is_known, "--check-cache-allow: the batch has no lane `{name}`{}", hint());
        }
        if !lanes.iter().any(|lane| lane.files.as_ref().is_some_and(|files| files.cache)) {
            ensure!(
                self.check_cache.is_none(),
                "--check-cache checks the lanes with `cache: true`, and the batch has none"
            );
            if self.cache.is_none() {
                return Ok(None);
            }
        }
        refuse_overlap(lanes, is_a_run)?;
        let [local, fleet] =
            self.cache.unwrap_or([BOTH_WAYS, if is_a_run { CacheTier::default() } else { BOTH_WAYS }]).map(Some);
        let (check, allowed) = (self.check_cache.unwrap_or_default().into(), self.check_cache_allow.clone());
        Ok(Some(CachePolicy { local, fleet, check, allowed }.into()))
    }
}
