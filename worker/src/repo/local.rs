//! A repository with files, for a lane's work or for a check. It is a plain clone, except that it
//! borrows the cached clone's objects.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::clones::object_format;
use super::commits::Committer;
use super::git::{Confinement, Git};
use super::index::FileTime;
use super::user_config::{self, setting};
use super::{Remote, WorkspaceError, is_passing, lfs};

/// This is part of a stored note, so fields are only ever added.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LocalRepo {
    pub clone: PathBuf,
    /// The repository's `.git`.
    pub admin: PathBuf,
    pub path: PathBuf,
    pub confinement: Confinement,
    /// The folder for the temporary files of the worker's own git. The lane's processes do not get
    /// it.
    #[serde(skip)]
    pub scratch: PathBuf,
    /// No file whose `ctime` is earlier has changed since git wrote it. The time is zero if that is
    /// not known.
    #[serde(skip)]
    pub checked_out: FileTime,
}

/// The branches that a new repository has.
#[derive(Clone)]
pub struct Layout {
    /// The branch that is checked out.
    pub branch: String,
    pub commit: String,
    pub base: String,
    pub base_tip: String,
}

fn append(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(File::options()
        .append(true)
        .create(true)
        .open(path)?
        .write_all(bytes)?)
}

impl LocalRepo {
    /// Makes the two folders, and no repository yet.
    pub fn new(clone: &Path, path: &Path, scratch: &Path) -> Result<Self> {
        let made = |folder: &Path| fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
        let path = made(path).context("cannot make the checkout's folder")?;
        Ok(Self {
            clone: clone.canonicalize().context("the clone is gone")?,
            admin: path.join(".git"),
            path,
            confinement: Confinement::default(),
            scratch: made(scratch).context("cannot make a temporary folder")?,
            checked_out: FileTime::default(),
        })
    }

    /// Returns a git in this repository, within the lane's isolation.
    pub fn git(&self) -> Git {
        let borrowed = format!("{:?}", self.clone.join("objects"));
        self.unconfined()
            .confined(&self.confinement, &self.scratch)
            .with("GIT_ALTERNATE_OBJECT_DIRECTORIES", borrowed)
    }

    /// Returns a git outside isolation. Use it only before anything has run here, or for a command
    /// that reads settings and no more.
    pub fn unconfined(&self) -> Git {
        self.shared().in_worktree(&self.admin, &self.path)
    }

    /// Returns a git in the worker's clone.
    pub fn shared(&self) -> Git {
        Git::bare(&self.clone)
    }

    /// Makes `.git`, which must be absent, and no files.
    pub async fn init(&self, url: &str, layout: &Layout, committer: &Committer) -> Result<()> {
        let Layout {
            branch,
            commit,
            base,
            base_tip,
        } = layout;
        let shared = self.shared();
        let format = format!("--object-format={}", object_format(commit));
        let init = ["init", "--quiet", &format];
        let list = "--format=%(objectname) %(refname)";
        let git = self.unconfined();
        let listed = ["for-each-ref", list, "refs/remotes", "refs/tags"];
        let (_, refs) = tokio::try_join!(git.run(&init), shared.run(&listed))?;

        let mut config = setting("remote.origin.url", url);
        config += &setting("remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*");
        config += &setting(&format!("branch.{base}.remote"), "origin");
        config += &setting(
            &format!("branch.{base}.merge"),
            &format!("refs/heads/{base}"),
        );
        let is_isolated = !self.confinement.wrapper.is_empty();
        if is_isolated || !committer.knows_the_user() {
            config += &user_config::identity(committer);
        }

        if is_isolated {
            config += &user_config::for_isolation(&shared).await?;
            append(
                &self.admin.join("info/exclude"),
                &user_config::ignore_rules(&shared).await?,
            )?;
        }

        append(&self.admin.join("config"), config.as_bytes())?;

        let refs = refs
            .lines()
            .filter(|line| !line.ends_with(" refs/remotes/origin/HEAD"));
        let refs: String = refs.flat_map(|line| [line, "\n"]).collect();
        fs::write(
            self.admin.join("packed-refs"),
            format!("{base_tip} refs/heads/{base}\n{refs}"),
        )?;
        append(
            &self.admin.join("refs/heads").join(branch),
            format!("{commit}\n").as_bytes(),
        )?;
        append(
            &self.admin.join("refs/remotes/origin/HEAD"),
            format!("ref: refs/remotes/origin/{base}\n").as_bytes(),
        )?;
        fs::write(
            self.admin.join("HEAD"),
            format!("ref: refs/heads/{branch}\n"),
        )?;
        let borrowed = [self.clone.join("objects").as_os_str().as_bytes(), b"\n"].concat();
        append(&self.admin.join("objects/info/alternates"), &borrowed)
    }

    /// Writes the files of a tree, right after [`LocalRepo::init`]. Git LFS downloads into the
    /// clone, once for all.
    pub async fn check_out(&mut self, remote: &Remote, tree: &str) -> Result<(), WorkspaceError> {
        let git = remote
            .git
            .clone()
            .in_worktree(&self.admin, &self.path)
            .set("checkout.workers=0");
        // `lfs.storage` would also apply to a remote that is a folder.
        let store = self.clone.join("lfs");
        let link = self.admin.join("lfs");
        fs::create_dir_all(&store)
            .and_then(|()| std::os::unix::fs::symlink(store, &link))
            .context("cannot make a link")?;
        let written = git.run(&["read-tree", "-u", "--reset", tree]).await;
        fs::remove_file(link).context("cannot remove a link")?;

        match written {
            Ok(_) => {
                let index = fs::metadata(self.admin.join("index"));
                self.checked_out = index
                    .map(|index| (index.mtime(), index.mtime_nsec()))
                    .unwrap_or_default();
                Ok(())
            }
            Err(error) if is_passing(&error) || lfs::has_failed(&error) => {
                Err(remote.cannot("check out", error))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Copies to the clone what it lacks of these commits and trees. The clone has all of `known`.
    pub async fn export(&self, git: &Git, objects: &[&str], known: &[&str]) -> Result<()> {
        let known = known.iter().map(|object| format!("^{object}\n"));
        let list: String = objects
            .iter()
            .map(|object| format!("{object}\n"))
            .chain(known)
            .collect();
        let args = [
            "pack-objects",
            "--quiet",
            "--revs",
            "--local",
            "--stdout",
            "--window=0",
            "--compression=0",
        ];
        let pack = git.spool(&args, list.as_bytes()).await?;
        self.shared()
            .feed_file(&["unpack-objects", "-q"], pack)
            .await?;
        let (root, admin) = self.admin_within()?;
        lfs::take_in(&self.clone, root, &admin.join("lfs/objects")).await
    }

    /// Returns `.git` as a name within a folder, so that it can be opened without following a link
    /// in its place.
    pub(super) fn admin_within(&self) -> Result<(&Path, &Path)> {
        self.admin
            .parent()
            .zip(self.admin.file_name().map(Path::new))
            .context("the repository has no name")
    }
}
