//! The `.git` in a person's own folder. Its settings and hooks name programs that the person's git
//! would run, so an isolated lane may not change them.
//!
//! Bubblewrap mounts them read-only. Landlock cannot take a right away within the workspace, so
//! what a lane has changed is put back when its attempt ends.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::{Result, bail};

use super::variables::is_a_url_with_a_login;
use super::{Access, Mechanism, Sandbox};
use crate::credentials;

/// With `commondir`, git takes the settings and hooks of another folder.
const GUARDED: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];
/// The lane's version of what was put back goes to a folder of this name in `.git`.
const UNDONE: &str = "laneway-undone";

/// Lanes that share a folder share its record, or a lane would take another lane's change for the
/// original.
#[derive(Default)]
pub struct GitFolders(Mutex<HashMap<PathBuf, Weak<GitFolder>>>);

pub struct GitFolder {
    /// `.git`, and the folders of its submodules.
    folders: Vec<PathBuf>,
    /// What was there, for each path that no mount protects.
    originals: BTreeMap<PathBuf, Entry>,
}

#[derive(PartialEq)]
enum Entry {
    Absent,
    File(Vec<u8>, u32),
    Link(PathBuf),
    Folder(BTreeMap<PathBuf, Entry>),
}

impl GitFolders {
    /// Records a workspace's git settings and hooks. Returns `None` if it has no `.git`.
    pub fn guard(&self, workspace: &Path, mechanism: Mechanism) -> Result<Option<Arc<GitFolder>>> {
        let Ok(git) = workspace.join(".git").canonicalize() else {
            return Ok(None);
        };
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|_, folder| folder.strong_count() > 0);
        if let Some(folder) = known.get(&git).and_then(Weak::upgrade) {
            return Ok(Some(folder));
        }

        let mut folder = GitFolder {
            folders: Vec::new(),
            originals: BTreeMap::new(),
        };
        find_repositories(&git, &mut folder.folders);
        for path in folder.guarded(&git) {
            if mechanism != Mechanism::Bwrap || !path.exists() || path.is_symlink() {
                folder.originals.insert(path.clone(), Entry::read(&path)?);
            }
        }

        refuse_credentials(&git.join("config"))?;
        let folder = Arc::new(folder);
        known.insert(git, Arc::downgrade(&folder));
        Ok(Some(folder))
    }
}

fn find_repositories(folder: &Path, found: &mut Vec<PathBuf>) {
    let is_one = folder.join("HEAD").is_file();
    found.extend(is_one.then(|| folder.to_owned()));
    let below = if is_one {
        folder.join("modules")
    } else {
        folder.to_owned()
    };
    for entry in fs::read_dir(below).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            find_repositories(&entry.path(), found);
        }
    }
}

/// Refuses settings that hold a credential, with which the lane could push.
fn refuse_credentials(config: &Path) -> Result<()> {
    let text = String::from_utf8_lossy(&fs::read(config).unwrap_or_default()).to_lowercase();
    // Many remotes have the user's name in their URL, which is far shorter than a token.
    let is_secret = |word: &str| {
        let is_more_than_a_name =
            |url: url::Url| url.password().is_some() || url.username().len() >= 32;
        is_a_url_with_a_login(word) && url::Url::parse(word).is_ok_and(is_more_than_a_name)
    };

    let has_one_in_a_url =
        |word: &str| word.contains("://") && !credentials::in_text(word).is_empty();
    if text.contains("authorization:")
        || text.split_whitespace().any(has_one_in_a_url)
        || text.split([' ', '\t', '\r', '\n', '=', '"']).any(is_secret)
    {
        bail!(
            "it is isolated, and {} holds a credential; move that to a credential helper, or use `repo`, or `isolate: none`",
            config.display()
        );
    }
    Ok(())
}

impl GitFolder {
    /// Returns the paths that the lane may not change. A linked worktree has a file in place of the
    /// folder.
    fn guarded(&self, git: &Path) -> Vec<PathBuf> {
        let within = self
            .folders
            .iter()
            .flat_map(|folder| GUARDED.map(|name| folder.join(name)));
        within
            .chain(git.is_file().then(|| git.to_owned()))
            .collect()
    }

    pub fn protect(&self, workspace: &Path, sandbox: &mut Sandbox) {
        let inside = |folder: &&PathBuf| {
            workspace
                .canonicalize()
                .is_ok_and(|workspace| folder.starts_with(workspace))
        };
        // A mount point cannot be renamed, to put another folder in its place.
        sandbox.add(Access::Write, self.folders.iter().filter(inside));
        sandbox.add(
            Access::ReadOnly,
            self.guarded(&workspace.join(".git"))
                .iter()
                .filter(|path| !path.is_symlink()),
        );
    }

    /// Puts the originals back, and returns the paths that had changed. What was found in their
    /// place is kept in `.git/laneway-undone`.
    pub fn put_back(&self) -> io::Result<Vec<&Path>> {
        let mut changed = Vec::new();
        for (path, original) in &self.originals {
            if Entry::read(path).is_ok_and(|now| now == *original) {
                continue;
            }
            let Some((folder, name)) = path.parent().zip(path.file_name()) else {
                continue;
            };
            // The lane may have put a link on the way, which this process must not follow.
            if folder.canonicalize().ok().as_deref() != Some(folder) {
                return Err(io::Error::other(format!(
                    "{} has been replaced",
                    folder.display()
                )));
            }
            if path.symlink_metadata().is_ok() {
                let aside = tempfile::Builder::new()
                    .prefix(&format!("{UNDONE}-"))
                    .tempdir_in(folder)?
                    .keep();
                fs::rename(path, aside.join(name))?;
            }
            original.write(path)?;
            changed.push(path.as_path());
        }
        Ok(changed)
    }
}

impl Entry {
    fn read(path: &Path) -> io::Result<Self> {
        let Ok(found) = path.symlink_metadata() else {
            return Ok(Self::Absent);
        };
        if found.is_symlink() {
            return fs::read_link(path).map(Self::Link);
        }

        if found.is_file() {
            return Ok(Self::File(fs::read(path)?, found.permissions().mode()));
        }
        let named = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().into(), Self::read(&entry.path())?))
        };
        fs::read_dir(path)?
            .map(named)
            .collect::<io::Result<_>>()
            .map(Self::Folder)
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Absent => Ok(()),
            Self::Link(target) => std::os::unix::fs::symlink(target, path),
            Self::File(bytes, mode) => {
                let mut file = fs::File::create_new(path)?;
                io::Write::write_all(&mut file, bytes)?;
                file.set_permissions(fs::Permissions::from_mode(*mode))
            }
            Self::Folder(entries) => {
                fs::create_dir(path)?;
                entries
                    .iter()
                    .try_for_each(|(name, entry)| entry.write(&path.join(name)))
            }
        }
    }
}
