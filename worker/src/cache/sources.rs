//! All the files that a cached result rests on: the lane's inputs, the outputs of the lanes that it
//! needs, and what the links among its own outputs lead to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use laneway_model::time::Wall;
use laneway_proto::BehindLinks;

use super::bundle::to_wire;
use super::globs::Globs;
use super::inputs::Inputs;
use crate::repo::links::resolve;
use crate::repo::listed;
use crate::repo::staging::as_path;

pub struct Sources {
    pub batch: u64,
    pub root: PathBuf,
    /// No glob matches in the state folder.
    pub state_dir: PathBuf,
    pub inputs: Globs,
    pub outputs: Globs,
    /// True if others may write in the workspace too. In a workspace of its own, whatever comes or
    /// is put back is the lane's doing.
    pub is_shared: bool,
    /// Where each dependency's outputs are.
    pub dependencies: Vec<(PathBuf, Globs)>,
}

/// The hashes of the sources as they were at one moment.
pub struct SourceHashes {
    pub inputs: Inputs,
    dependencies: Vec<Inputs>,
}

impl Sources {
    pub fn read(&self) -> Result<SourceHashes> {
        let found = self.inputs.find(&self.root, &self.state_dir)?;
        if let [idle, ..] = &found.idle[..] {
            bail!(
                "the input `{idle}` matches nothing in {}",
                self.root.display()
            );
        }
        let dependencies = self
            .dependencies
            .iter()
            .map(|it| self.read_dependency(it))
            .collect::<Result<_>>()?;
        Ok(SourceHashes {
            inputs: Inputs::read(self.batch, &self.root, found.paths)?,
            dependencies,
        })
    }

    /// Fails if a file that the lane is not meant to change has come, gone or changed. Returns the
    /// files that were written since the lane `began`, and yet are as they were. Someone may have
    /// put those back, or the lane may write them each time.
    pub fn check_undisturbed(&self, before: &SourceHashes, began: Wall) -> Result<Vec<String>> {
        let mut found = self.inputs.find(&self.root, &self.state_dir)?.paths;
        found.retain(|path| {
            !self.outputs.covers(path) && (self.is_shared || before.inputs.has(path))
        });
        let now = Inputs::read(self.batch, &self.root, found)?;
        let name = |path: &Path| path.display().to_string();
        let changed = before
            .inputs
            .changed_in(&now)
            .filter(|path| !self.outputs.covers(path));
        let changed: Vec<_> = changed
            .chain(before.inputs.added_in(&now))
            .map(name)
            .collect();
        ensure!(
            changed.is_empty(),
            "its input {} changed while it ran",
            listed(&changed)
        );

        let mut written: Vec<_> = before.inputs.written_in(&now, began).map(name).collect();
        // What a lane adds among its dependencies' outputs, such as `__pycache__`, is no output of
        // theirs.
        for (before, source) in before.dependencies.iter().zip(&self.dependencies) {
            let now = self.read_dependency(source)?;
            if let Some(path) = before.changed_in(&now).next() {
                bail!(
                    "{}, which a lane that it needs has made, changed while it ran",
                    path.display()
                );
            }
            written.extend(before.written_in(&now, began).map(name));
        }
        Ok(if self.is_shared { written } else { Vec::new() })
    }

    fn read_dependency(&self, (place, globs): &(PathBuf, Globs)) -> Result<Inputs> {
        let given = globs.find(place, &self.state_dir)?.paths.into_iter();
        Inputs::read(
            self.batch,
            place,
            given.filter(|path| *place != self.root || !self.outputs.covers(path)),
        )
    }

    /// Hashes the files that links among the `outputs` lead to. `root` is where the lane has run.
    pub fn behind_links(
        &self,
        root: &Path,
        outputs: &BTreeSet<PathBuf>,
    ) -> Result<Option<BehindLinks>> {
        let targets = outputs
            .iter()
            .filter_map(|path| resolve(path, &root.join(path).read_link().ok()?));
        let beyond: BTreeSet<_> = targets
            .filter(|target| !self.outputs.covers(target))
            .collect();
        let paths: Vec<_> = beyond.iter().map(|path| to_wire(path)).collect();
        Ok(if paths.is_empty() {
            None
        } else {
            Some(BehindLinks {
                hash: self.hash(root, &paths)?,
                paths,
            })
        })
    }

    pub fn check_links(&self, BehindLinks { paths, hash }: &BehindLinks) -> Result<()> {
        let names: Vec<_> = paths
            .iter()
            .map(|path| as_path(path).display().to_string())
            .collect();
        ensure!(
            self.hash(&self.root, paths)? == hash,
            "its links lead to {}, which has changed since",
            listed(&names)
        );
        Ok(())
    }

    fn hash(&self, root: &Path, paths: &[Bytes]) -> Result<Bytes> {
        let present = paths
            .iter()
            .map(|path| as_path(path).to_owned())
            .filter(|path| root.join(path).exists());
        Ok(Inputs::read(self.batch, root, present)?
            .key(&[], &[])
            .as_bytes()
            .to_vec()
            .into())
    }
}

impl SourceHashes {
    /// Returns the cache key. `variables` has only values, since their names are either fixed or
    /// part of `work`.
    pub fn key(&self, work: &[u8], variables: &[Option<String>]) -> blake3::Hash {
        let given = self
            .dependencies
            .iter()
            .flat_map(|files| *files.key(&[], &[]).as_bytes());
        self.inputs.key(
            &work.iter().copied().chain(given).collect::<Vec<_>>(),
            variables,
        )
    }
}
