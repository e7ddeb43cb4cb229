//! The flags that say how a batch uses the cache.

use anyhow::{Result, ensure};
use laneway_model::lane::Lane;
use laneway_model::text::did_you_mean;
use laneway_proto::{CacheCheck, CachePolicy, CacheTier};
use laneway_spec::yaml::choose;

use super::overlap::refuse_overlap;

const CHECK_MODES: [(&str, CacheCheck); 3] = [
    ("determinism", CacheCheck::Determinism),
    ("inputs", CacheCheck::Inputs),
    ("fingerprint", CacheCheck::Fingerprint),
];
const BOTH_WAYS: CacheTier = CacheTier {
    read: true,
    write: true,
};

#[derive(clap::Args)]
pub struct CacheFlags {
    /// Which caches are read and written, such as local:rw,fleet:r; or off [default: local:rw, and
    /// for `submit` fleet:rw too]
    #[arg(long, value_name = "WHICH", value_parser = parse_tiers)]
    cache: Option<[CacheTier; 2]>,
    /// Run the cached lanes and check them: determinism (twice), inputs (with no other files) or
    /// fingerprint (record a hash)
    #[arg(long, value_name = "MODE", value_parser = |word: &str| choose(word, &CHECK_MODES))]
    check_cache: Option<CacheCheck>,
    /// Exempt this lane from the check; may be repeated
    #[arg(
        long,
        value_name = "LANE",
        value_delimiter = ',',
        requires = "check_cache"
    )]
    check_cache_allow: Vec<String>,
}

/// Reads the rights on the local cache and on the fleet's, in that order. A cache that is not named
/// is not used.
fn parse_tiers(text: &str) -> Result<[CacheTier; 2], String> {
    let mut tiers = [CacheTier::default(); 2];
    if text == "off" {
        return Ok(tiers);
    }

    for part in text.split(',').map(str::trim) {
        let (name, rights) = part.split_once(':').unwrap_or((part, "rw"));
        let which = choose(name, &[("local", 0), ("fleet", 1)])
            .map_err(|cause| format!("`{name}` {cause}"))?;
        if !["r", "w", "rw", "", "off"].contains(&rights) {
            return Err(format!("`{rights}` is none of r, w, rw and off"));
        }
        tiers[which] = CacheTier {
            read: rights.contains('r'),
            write: rights.contains('w'),
        };
    }
    Ok(tiers)
}

impl CacheFlags {
    /// The flags that ask for this check again, each after a space.
    pub fn for_check(policy: &CachePolicy) -> String {
        let check = CHECK_MODES
            .iter()
            .filter(|(_, check)| *check == policy.check());
        let allowed = policy
            .allowed
            .iter()
            .map(|lane| format!(" --check-cache-allow {lane}"));
        check
            .map(|(mode, _)| format!(" --check-cache {mode}"))
            .chain(allowed)
            .collect()
    }

    /// The batch's cache policy. For a `run` the fleet's cache is on the same disk as the local
    /// cache, so it is used only when asked for.
    pub fn policy(&self, lanes: &[Lane], is_a_run: bool) -> Result<Option<Box<CachePolicy>>> {
        for name in &self.check_cache_allow {
            let is_known = lanes
                .iter()
                .any(|lane| lane.id == *name || lane.matrix.as_ref() == Some(name));
            let hint = || did_you_mean(name, lanes.iter().map(|lane| &*lane.id));
            ensure!(
                is_known,
                "--check-cache-allow: the batch has no lane `{name}`{}",
                hint()
            );
        }

        if !lanes.iter().any(|lane| lane.policy.cache) {
            ensure!(
                self.check_cache.is_none(),
                "--check-cache checks the lanes with `cache: true`, and the batch has none"
            );
            if self.cache.is_none() {
                return Ok(None);
            }
        }

        refuse_overlap(lanes, is_a_run)?;
        let [local, fleet] = self
            .cache
            .unwrap_or([
                BOTH_WAYS,
                if is_a_run {
                    CacheTier::default()
                } else {
                    BOTH_WAYS
                },
            ])
            .map(Some);
        let check = self.check_cache.unwrap_or_default().into();
        let allowed = self.check_cache_allow.clone();
        Ok(Some(
            CachePolicy {
                local,
                fleet,
                check,
                allowed,
            }
            .into(),
        ))
    }
}
