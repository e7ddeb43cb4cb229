//! The outputs of a cached lane in a folder that outlasts it. They belong to the lane: they are
//! cleared before it runs, and are exact after a hit.
//!
//! Only what a run of the lane is known to have made is deleted. Any other file is moved to the
//! state folder.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use blake3::Hash;
use laneway_proto::{BundledFile, Manifest};
use laneway_runtime::state_dir::make_private;
use laneway_runtime::system::random_uid;
use prost::Message;

use super::bundle::{Bundle, describe, path_of, restore_mode};
use super::globs::{Found, GIT};
use super::inputs::Inputs;
use super::sources::Sources;
use crate::repo::staging::as_path;
use crate::repo::{STEERING, listed, records};

pub struct OwnedOutputs {
    files: Arc<Sources>,
    /// The file with a [`Manifest`] of what the lane last made here.
    record: PathBuf,
    /// The folder to which files go that the lane did not make.
    aside: PathBuf,
    /// The paths that the lane's dependencies have delivered.
    delivered: BTreeSet<PathBuf>,
    moved: Mutex<Vec<String>>,
}

/// The outputs that were there before a run, and are not the lane's to remove.
pub struct Spared(BTreeSet<PathBuf>);

type ByPath<'a> = BTreeMap<&'a Path, &'a BundledFile>;

fn by_path(manifest: &Manifest) -> ByPath<'_> {
    manifest
        .files
        .iter()
        .map(|file| (path_of(file), file))
        .collect()
}

impl OwnedOutputs {
    pub fn new(lane: &str, files: Arc<Sources>, delivered: BTreeSet<PathBuf>) -> Self {
        let name = blake3::hash(
            &[
                files.root.as_os_str().as_encoded_bytes(),
                b"\0",
                lane.as_bytes(),
            ]
            .concat(),
        );
        let state_dir = &files.state_dir;
        Self {
            record: state_dir.join("made").join(name.to_hex().as_str()),
            aside: state_dir
                .join("displaced")
                .join(format!("{lane}-{:.8}", random_uid())),
            delivered,
            moved: Mutex::default(),
            files,
        }
    }

    /// Clears the outputs before a run. A run that `resumes` from a checkpoint finds what the last
    /// run left, if that had the same key.
    pub fn clear(&self, inputs: &Inputs, key: &Hash, resumes: bool) -> Result<Spared> {
        let found = self.find()?;
        let last = self.last();
        let mut spared = BTreeSet::new();
        let tracked = self.tracked(&found.paths);
        let made = by_path(&last);
        let goes_on = resumes && *key == *last.key;

        for path in &found.paths {
            if self.is_given(inputs, path) || tracked.contains(path) {
                spared.insert(path.clone());
            } else if !goes_on {
                self.remove(path, &made)?;
            }
        }

        if !goes_on {
            self.remove_empty_folders(&found);
            self.write_record(key, Vec::new());
        }
        Ok(Spared(spared))
    }

    /// Records what a run has made, however it has ended. `files` are its outputs, if they have
    /// been read already.
    pub fn note_run(&self, key: &Hash, spared: &Spared, files: Option<Vec<BundledFile>>) {
        let read = || {
            Some(
                self.find()
                    .ok()?
                    .paths
                    .iter()
                    .filter_map(|path| describe(&self.files.root, path))
                    .collect(),
            )
        };
        let mut files = files.or_else(read).unwrap_or_default();
        files.retain(|file| !spared.0.contains(path_of(file)));
        self.write_record(key, files);
    }

    /// Makes the outputs exactly those of the bundle. If that would take an edit that only a run
    /// may make, nothing is changed.
    pub fn restore(&self, bundle: &Bundle, inputs: &Inputs, key: &Hash) -> Result<()> {
        let found = self.find()?;
        let wanted = by_path(&bundle.manifest);
        let (right, wrong): (BTreeSet<_>, BTreeSet<_>) = found
            .paths
            .iter()
            .cloned()
            .partition(|path| self.is_as_listed(path, &wanted));
        if wrong.is_empty()
            && right.len() == wanted.len()
            && found.empty_folders.iter().eq(bundle.empty_folders())
        {
            return self.restore_modes(bundle, inputs);
        }

        let tracked = self.tracked(&wrong);
        for path in &wrong {
            let is_given = self.is_given(inputs, path);
            if is_given && !wanted.contains_key(&**path) {
                bail!("it lacks the input {}", path.display());
            }
            if !is_given && tracked.contains(path) {
                bail!("it would change {}, which git tracks", path.display());
            }
        }

        let last = self.last();
        let made = by_path(&last);
        wrong
            .iter()
            .filter(|path| !self.is_given(inputs, path))
            .try_for_each(|path| self.remove(path, &made))?;
        self.remove_empty_folders(&found);
        bundle.unpack(&self.files.root, true)?;

        let is_own = |path: &Path| {
            !self.is_given(inputs, path) && (!right.contains(path) || made.contains_key(path))
        };
        self.write_record(
            key,
            bundle
                .manifest
                .files
                .iter()
                .filter(|file| is_own(path_of(file)))
                .cloned()
                .collect(),
        );
        self.restore_modes(bundle, inputs)
    }

    /// Gives the outputs that had the right content already the modes that a run would give them.
    fn restore_modes(&self, bundle: &Bundle, inputs: &Inputs) -> Result<()> {
        let root = &self.files.root;
        let folders = bundle
            .folder_modes()
            .into_iter()
            .filter(|(path, _)| self.files.outputs.covers(path));
        let files = bundle
            .manifest
            .files
            .iter()
            .filter(|file| !file.link && !self.is_given(inputs, path_of(file)));
        let mut modes: BTreeMap<&Path, u32> =
            folders.map(|(path, mode)| (path, mode | 0o700)).collect();
        modes.extend(files.map(|file| (path_of(file), file.mode)));
        modes.retain(|path, mode| {
            root.join(path)
                .symlink_metadata()
                .is_ok_and(|found| (found.permissions().mode() ^ *mode) & 0o777 != 0)
        });

        let tracked = self.tracked(&modes.keys().map(|path| path.to_path_buf()).collect());
        for (path, mode) in modes
            .into_iter()
            .filter(|(path, _)| !tracked.contains(*path))
        {
            restore_mode(root, path, mode)
                .with_context(|| format!("cannot set the mode of {}", path.display()))?;
        }
        Ok(())
    }

    /// Names the files that were moved since this was last asked.
    pub fn take_notice(&self) -> Option<String> {
        let moved = std::mem::take(&mut *self.moved.lock().expect("no holder panics"));
        let notice = || {
            format!(
                "it had not made {} among its outputs: moved to {}",
                listed(&moved),
                self.aside.display()
            )
        };
        (!moved.is_empty()).then(notice)
    }

    fn find(&self) -> Result<Found> {
        self.files
            .outputs
            .find(&self.files.root, &self.files.state_dir)
    }

    fn is_given(&self, inputs: &Inputs, path: &Path) -> bool {
        inputs.has(path) || self.delivered.contains(path)
    }

    fn is_as_listed(&self, path: &Path, list: &ByPath<'_>) -> bool {
        let is_same = |listed: &&BundledFile| {
            describe(&self.files.root, path).is_some_and(|found| {
                (&found.hash, found.link, found.mode & 0o100)
                    == (&listed.hash, listed.link, listed.mode & 0o100)
            })
        };
        list.get(path).is_some_and(is_same)
    }

    /// Returns the paths that git tracks. Each path is looked up in the nearest repository above
    /// it.
    fn tracked(&self, paths: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        let mut folders: BTreeSet<&Path> = paths
            .iter()
            .flat_map(|path| path.ancestors().skip(1))
            .collect();
        let has_git = |folder: &Path| folder.join(GIT).exists();
        folders.retain(|folder| match folder.parent() {
            Some(_) => has_git(&self.files.root.join(folder)),
            None => self
                .files
                .root
                .canonicalize()
                .is_ok_and(|root| root.ancestors().any(has_git)),
        });
        let mut tracked = BTreeSet::new();

        for folder in folders {
            let mut git = Command::new("git");
            git.args([
                "-c",
                "core.fsmonitor=false",
                "-c",
                "safe.directory=*",
                "ls-files",
                "-z",
            ]);
            STEERING
                .into_iter()
                .for_each(|name| _ = git.env_remove(name));
            let listed = git
                .current_dir(self.files.root.join(folder))
                .output()
                .map(|it| it.stdout)
                .unwrap_or_default();
            tracked.extend(
                records(&listed)
                    .map(|path| folder.join(as_path(path)))
                    .filter(|path| paths.contains(path)),
            );
        }
        tracked
    }

    fn remove(&self, path: &Path, made: &ByPath<'_>) -> Result<()> {
        let from = self.files.root.join(path);
        let to = self.aside.join(path);
        if self.is_as_listed(path, made) {
            return fs::remove_file(from)
                .with_context(|| format!("cannot clear the output {}", path.display()));
        }
        make_private(&self.aside)?;
        move_file(&from, &to)
            .with_context(|| format!("cannot move {} out of its outputs", path.display()))?;
        self.moved
            .lock()
            .expect("no holder panics")
            .push(path.display().to_string());
        Ok(())
    }

    /// Removes the folders that are now empty, since a script may well make its folder with a plain
    /// `mkdir`, or `cp -r`.
    fn remove_empty_folders(&self, found: &Found) {
        let above = found.paths.iter().flat_map(|path| path.ancestors().skip(1));
        let folders: BTreeSet<&Path> = above
            .chain(found.empty_folders.iter().flat_map(|it| it.ancestors()))
            .collect();
        for folder in folders
            .into_iter()
            .rev()
            .filter(|it| it.parent().is_some() && self.files.outputs.covers(it))
        {
            _ = fs::remove_dir(self.files.root.join(folder));
        }
    }

    fn last(&self) -> Manifest {
        fs::read(&self.record)
            .ok()
            .and_then(|bytes| Manifest::decode(&bytes[..]).ok())
            .unwrap_or_default()
    }

    /// Writes the record, and ignores a failure. Without the record, files are only moved that
    /// could have been deleted.
    fn write_record(&self, key: &Hash, files: Vec<BundledFile>) {
        let record = Manifest {
            key: key.as_bytes().to_vec().into(),
            files,
            ..Manifest::default()
        };
        _ = make_private(self.record.parent().expect("it is in the state folder"));
        _ = fs::write(&self.record, record.encode_to_vec());
    }
}

fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.parent().expect("it is in the state folder"))?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            match fs::read_link(from) {
                Ok(target) => std::os::unix::fs::symlink(target, to)?,
                Err(_) => fs::copy(from, to).and_then(|_| fs::File::open(to)?.sync_all())?,
            }
            fs::remove_file(from)
        }
        moved => moved,
    }
}
