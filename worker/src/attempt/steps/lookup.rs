//! Works out a lane's cache key, and looks for this machine's entry under it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use blake3::Hash;
use laneway_proto::{Lineage, Source};

use super::Steps;
use super::failure::StepFailure;
use super::outputs::off_thread;
use crate::attempt::environment::LOCALE;
use crate::attempt::process::Processes;
use crate::cache::{Bundle, GlobKind, Globs, OwnedOutputs, SourceHashes, Sources};
use crate::repo::trees;

/// A lane's files as they were found, and the key that they make.
pub struct Lookup {
    pub sources: Arc<Sources>,
    pub source_hashes: Arc<SourceHashes>,
    pub key: Hash,
    /// Only a cached lane with a `dir` has this, since any other workspace is new.
    pub owned_outputs: Option<OwnedOutputs>,
}

impl Lookup {
    /// Checks that the entry is this lane's, and then writes its files.
    pub fn restore(&self, file: std::fs::File) -> Result<Bundle> {
        let bundle = Bundle::open(file)?;
        ensure!(
            self.key == *bundle.manifest.key && bundle.manifest.origin.is_some(),
            "it belongs to another key"
        );
        if let Some(path) = bundle
            .paths()
            .chain(bundle.empty_folders())
            .find(|path| !self.sources.outputs.covers(path))
        {
            bail!(
                "it holds {}, which is no output of this lane",
                path.display()
            );
        }

        if let Some(links) = &bundle.manifest.behind_links {
            self.sources.check_links(links)?;
        }
        match &self.owned_outputs {
            Some(owned_outputs) => {
                owned_outputs.restore(&bundle, &self.source_hashes.inputs, &self.key)?
            }
            None => bundle.unpack(&self.sources.root, true)?,
        }
        Ok(bundle)
    }
}

impl Steps<'_> {
    /// Hashes the inputs and tries the local cache. That is one trip to another thread, which is
    /// all that a local hit takes.
    pub(super) async fn look_up(
        &mut self,
        lineage: &Lineage,
        may_read: bool,
    ) -> Result<(Arc<Lookup>, Option<Result<Bundle>>), StepFailure> {
        let context = self.processes.context;
        let lane = self.processes.lane;
        let dependency = |it: &Source| {
            Ok((
                self.place_for(&it.dir),
                Globs::new(&it.outputs, GlobKind::Outputs)?,
            ))
        };
        let sources = Arc::new(Sources {
            batch: self
                .grant
                .attempt
                .as_ref()
                .map_or(0, |attempt| attempt.batch),
            root: self.places.workspace.clone(),
            state_dir: context.state_dir.clone(),
            inputs: Globs::new(&lane.policy.inputs, GlobKind::Inputs)?,
            outputs: self.outputs()?,
            is_shared: self.grant.dir().is_some(),
            dependencies: lineage
                .sources
                .iter()
                .map(dependency)
                .collect::<Result<_>>()?,
        });

        let owned_outputs =
            (lane.policy.cache && self.grant.dir().is_some() && !lane.work.outputs.is_empty())
                .then(|| {
                    let delivered = self
                        .delivered
                        .iter()
                        .flat_map(|bundle| bundle.paths().map(Path::to_owned));
                    OwnedOutputs::new(&lane.id, sources.clone(), delivered.collect())
                });

        let local_cache = context.cache.clone();
        let variables = self.variables_in_key()?;
        let work = [&lineage.work[..], &self.submodules_in_key().await?].concat();
        let look_up = move || {
            let source_hashes = Arc::new(sources.read()?);
            let lookup = Lookup {
                key: source_hashes.key(&work, &variables),
                sources,
                source_hashes,
                owned_outputs,
            };
            let entry = may_read
                .then(|| local_cache.get(&lookup.key))
                .flatten()
                .map(|file| lookup.restore(file));
            Ok((Arc::new(lookup), entry))
        };

        match off_thread(look_up).await {
            Ok(found) => Ok(found),
            Err(error) => Err(self.fail(error).await),
        }
    }

    /// Returns the commits of the submodules. They stand for the submodules' files, which a new
    /// worktree lacks until `setup` has run.
    async fn submodules_in_key(&mut self) -> Result<Vec<u8>> {
        let lane = self.processes.lane;
        let has_any = lane.policy.cache
            && !lane.policy.inputs.is_empty()
            && self.places.workspace.join(".gitmodules").exists();
        if !has_any {
            return Ok(Vec::new());
        }
        let Some(workspace) = self.workspace.as_ref() else {
            return Ok(Vec::new());
        };
        let entries = trees::entries(&workspace.git(), &workspace.tree.progress.start).await?;
        Ok(entries
            .into_values()
            .filter(|entry| entry.is_submodule())
            .flat_map(|entry| entry.id.into_bytes())
            .collect())
    }

    /// Returns the values of the variables in the key. A lane that is not cached has a key only for
    /// its dependents' sake, so its locale and secrets do not count.
    fn variables_in_key(&self) -> Result<Vec<Option<String>>> {
        let Processes {
            environment,
            lane,
            context,
            ..
        } = &self.processes;
        let mut values: Vec<_> = lane
            .work
            .pass_env
            .iter()
            .map(|name| environment.get(name))
            .collect();
        if !lane.policy.cache {
            return Ok(values);
        }

        values.extend(LOCALE.map(|name| environment.get(name)));
        for secret in &self.grant.secrets {
            values.push(
                environment
                    .get(&secret.name)
                    .map(|value| context.cache.disguise(&value))
                    .transpose()?,
            );
        }
        Ok(values)
    }
}
