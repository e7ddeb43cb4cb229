//! A lane's inputs, and the key that they make together with its work.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use blake3::{Hash, Hasher};
use laneway_model::time::Wall;
use laneway_runtime::clock;

use super::bundle::copy;
use super::globs::GIT;

pub struct Inputs {
    /// The files are sorted by path.
    files: Vec<Input>,
}

struct Input {
    path: PathBuf,
    hash: Hash,
    /// The last time that the file, or a file behind it, was written or replaced.
    written: Wall,
}

/// A file that was changed more lately could be changed again with no new time to show for it.
const SETTLED: Duration = Duration::from_secs(3);
const KNOWN_FILES: usize = 50_000;

type Stamp = ([u64; 4], [i64; 4]);

/// Identifies a version of a file. A write through a memory map may change no time, so each batch
/// reads its files for itself.
fn stamp(batch: u64, found: &fs::Metadata) -> Stamp {
    (
        [batch, found.dev(), found.ino(), found.len()],
        [
            found.ctime(),
            found.ctime_nsec(),
            found.mtime(),
            found.mtime_nsec(),
        ],
    )
}

/// Returns the hashes of the files that were read before, since lanes tend to share their inputs.
/// No program can set a file's `ctime` back.
fn known() -> MutexGuard<'static, HashMap<Stamp, Hash>> {
    static KNOWN: LazyLock<Mutex<HashMap<Stamp, Hash>>> = LazyLock::new(Mutex::default);
    KNOWN.lock().expect("no holder panics")
}

/// Returns when a file was last written. A new hard link, as a build may make to its input, changes
/// the `ctime` too, so for such a file the `mtime` counts.
fn written(found: &fs::Metadata) -> Wall {
    let (seconds, nanos) = if found.nlink() > 1 {
        (found.mtime(), found.mtime_nsec())
    } else {
        (found.ctime(), found.ctime_nsec())
    };
    Wall(
        seconds
            .saturating_mul(1_000_000)
            .saturating_add(nanos / 1000),
    )
}

/// Hashes a file or a folder. A link counts as what it leads to, or as its own text if it leads
/// nowhere. `within` has the folders on the way here.
fn hash(
    batch: u64,
    path: &Path,
    within: &mut Vec<(u64, u64)>,
    latest: &mut Wall,
) -> io::Result<Hash> {
    let own = path.symlink_metadata().ok();
    let found = own
        .clone()
        .filter(|own| !own.is_symlink())
        .or_else(|| path.metadata().ok());
    *latest = own
        .iter()
        .chain(&found)
        .filter(|it| !it.is_dir())
        .map(written)
        .fold(*latest, Wall::max);
    if let Some(known) = found.and_then(|found| known().get(&stamp(batch, &found)).copied()) {
        return Ok(known);
    }

    let flags =
        rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
    let opened = rustix::fs::open(path, flags, rustix::fs::Mode::empty())
        .map(File::from)
        .map_err(io::Error::from);
    match opened.and_then(|file| Ok((file.metadata()?, file))) {
        Ok((found, file)) if found.is_file() => {
            let executes = u8::from(found.permissions().mode() & 0o100 != 0);
            let is_settled =
                clock::wall() - Wall(found.ctime().saturating_mul(1_000_000)) > SETTLED;
            let hash = Hasher::new()
                .update(&[executes])
                .update(copy(file, io::sink())?.1.as_bytes())
                .finalize();
            let mut known = known();
            if known.len() >= KNOWN_FILES {
                known.clear();
            }
            known.extend(is_settled.then(|| (stamp(batch, &found), hash)));
            Ok(hash)
        }
        Ok((found, _)) if found.is_dir() && within.contains(&(found.dev(), found.ino())) => {
            Ok(blake3::hash(&[4]))
        }
        Ok((found, _)) if found.is_dir() => {
            let mut names = fs::read_dir(path)?
                .map(|entry| Ok(entry?.file_name()))
                .collect::<io::Result<Vec<_>>>()?;
            names.sort();
            within.push((found.dev(), found.ino()));
            let mut hasher = Hasher::new();
            for name in names.iter().filter(|name| *name != GIT) {
                hasher
                    .update(&[3])
                    .update(blake3::hash(name.as_bytes()).as_bytes())
                    .update(hash(batch, &path.join(name), within, latest)?.as_bytes());
            }
            within.pop();
            Ok(hasher.finalize())
        }
        Err(error) if !path.is_symlink() || error.kind() == io::ErrorKind::PermissionDenied => {
            Err(error)
        }
        Ok(_) | Err(_) => Ok(Hasher::new()
            .update(&[2])
            .update(
                fs::read_link(path)
                    .unwrap_or_default()
                    .as_os_str()
                    .as_bytes(),
            )
            .finalize()),
    }
}

impl Inputs {
    pub fn read(batch: u64, root: &Path, paths: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let read = |path: PathBuf| {
            let mut written = Wall(0);
            let hash = hash(batch, &root.join(&path), &mut Vec::new(), &mut written)
                .with_context(|| format!("cannot read the input {}", path.display()))?;
            Ok(Input {
                path,
                hash,
                written,
            })
        };
        paths
            .into_iter()
            .map(read)
            .collect::<Result<_>>()
            .map(|files| Self { files })
    }

    pub fn key(&self, work: &[u8], passed: &[Option<String>]) -> Hash {
        let mut hasher = Hasher::new_derive_key("laneway cache key 3");
        let mut add = |part: &[u8]| {
            _ = hasher
                .update(&(part.len() as u64).to_le_bytes())
                .update(part)
        };
        [
            work,
            std::env::consts::OS.as_bytes(),
            std::env::consts::ARCH.as_bytes(),
        ]
        .into_iter()
        .for_each(&mut add);
        passed
            .iter()
            .for_each(|value| add(value.as_ref().map_or(b"\0", String::as_bytes)));
        for Input { path, hash, .. } in &self.files {
            add(path.as_os_str().as_bytes());
            add(hash.as_bytes());
        }
        hasher.finalize()
    }

    fn get(&self, path: &Path) -> Option<&Input> {
        self.files
            .binary_search_by(|own| own.path.as_path().cmp(path))
            .ok()
            .map(|at| &self.files[at])
    }

    pub fn has(&self, path: &Path) -> bool {
        self.get(path).is_some()
    }

    /// Returns the inputs that are gone or have other content `now`.
    pub fn changed_in<'a>(&'a self, now: &'a Self) -> impl Iterator<Item = &'a Path> {
        self.files
            .iter()
            .filter(|was| now.get(&was.path).is_none_or(|is| is.hash != was.hash))
            .map(|it| &*it.path)
    }

    pub fn added_in<'a>(&'a self, now: &'a Self) -> impl Iterator<Item = &'a Path> {
        now.files
            .iter()
            .map(|is| &*is.path)
            .filter(|path| !self.has(path))
    }

    /// Returns the inputs that were written after `since`, whatever they hold now.
    pub fn written_in<'a>(&'a self, now: &'a Self, since: Wall) -> impl Iterator<Item = &'a Path> {
        let is_written = move |was: &&Input| {
            now.get(&was.path)
                .is_some_and(|is| is.written > since && is.written != was.written)
        };
        self.files.iter().filter(is_written).map(|it| &*it.path)
    }

    /// Copies the inputs to the same places relative to `stage`, all of which lie below `top`.
    pub fn copy(&self, root: &Path, stage: &Path, top: &Path) -> Result<()> {
        for Input { path, .. } in &self.files {
            let mut to = stage.to_owned();
            for name in path {
                if name != ".." {
                    to.push(name);
                } else if to != top {
                    to.pop();
                }
            }
            let from = root.join(path);
            let copied = fs::create_dir_all(to.parent().unwrap_or(top)).and_then(|()| {
                if from.is_file() {
                    fs::copy(&from, &to).map(drop)
                } else {
                    std::os::unix::fs::symlink(from.canonicalize().unwrap_or(from), &to)
                }
            });
            copied.with_context(|| format!("cannot copy the input {}", path.display()))?;
        }
        Ok(())
    }
}
