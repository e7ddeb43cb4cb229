//! The one bare clone that a worker keeps of each repository.
//!
//! Git fails rather than waits when two commands change a repository's refs, so fetches take turns.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use laneway_shared::ids::to_id;
use laneway_shared::state_dir::{make_private, replace_file, try_lock};
use laneway_shared::time::Wall;

use super::git::{Git, said};
use super::saving::SAVED;
use crate::berth::remove_tree;

const DAY: Duration = Duration::from_secs(86_400);
/// How long a clone keeps work that only it has.
const SAVED_FOR: Duration = Duration::from_secs(30 * 86_400);
const NOBODY: &str = "[user]\nname = Laneway\nemail = laneway@localhost\n";

pub struct Clones {
    folder: PathBuf,
    known: Mutex<HashMap<String, Arc<CachedClone>>>,
}

pub struct CachedClone {
    pub path: PathBuf,
    url: String,
    /// When the last fetch that succeeded began.
    fetched: tokio::sync::Mutex<Option<Instant>>,
}

impl Clones {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, known: Mutex::default() }
    }

    /// It is made by its first fetch.
    pub fn of(&self, url: &str) -> Arc<CachedClone> {
        let name = to_id(url.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']).next().unwrap_or(""));
        let name = format!("{name:.40}-{:032x}.git", xxhash_rust::xxh3::xxh3_128(url.as_bytes()));
        let new = || CachedClone { path: self.folder.join(name), url: url.into(), fetched: None.into() }.into();
        self.known.lock().expect("no holder panics").entry(url.into()).or_insert_with(new).clone()
    }
}

/// The workers of several `run`s share their clones.
pub async fn lock(clone: &Path) -> Result<File> {
    make_private(clone.parent().unwrap_or(clone))?;
    loop {
        match try_lock(&clone.with_extension("lock")).context("cannot lock the clone")? {
            Some(lock) => return Ok(lock),
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

impl CachedClone {
    pub fn git(&self) -> Git {
        Git::new(&self.path, None)
    }

    /// Its URL has worked, so trouble with it is likely to pass.
    pub fn has_been_fetched(&self) -> bool {
        self.path.join("tidied").exists()
    }

    /// A fetch that begins after this call will do, so any number of lanes that start together cost two.
    pub async fn fetch(&self, remote: &Git) -> Result<()> {
        let (asked, mut fetched) = (Instant::now(), self.fetched.lock().await);
        if fetched.is_some_and(|began| began > asked) {
            return Ok(());
        }
        let (_lock, began) = (lock(&self.path).await?, Instant::now());
        if fetched.is_none() || !self.path.join("HEAD").exists() {
            self.set_up().await?;
        }
        let fetch =
            || remote.run(&["fetch", "--quiet", "--prune", "--force", "--tags", "--no-recurse-submodules", "origin"]);
        match fetch().await {
            // A push has such a file for a moment. One that stays was left by a git that was killed.
            Err(error) if said(&error, &[".lock'", "cannot lock ref"]) => {
                tokio::time::sleep(Duration::from_secs(2)).await;
                remove_old_locks(&self.path, true);
                fetch().await
            }
            other => other,
        }?;
        *fetched = Some(began);
        self.tidy(remote).await
    }

    /// Each step is harmless on a clone that has had it.
    async fn set_up(&self) -> Result<()> {
        fs::create_dir_all(&self.path).context("cannot make the clone's folder")?;
        let git = self.git();
        if git.run(&["config", "--includes", "--local", "laneway.ready"]).await.is_err() {
            remove_old_locks(&self.path, true);
            git.run(&["init", "--quiet", "--bare"]).await?;
            for file in ["common", "identity"] {
                git.run(&["config", "--local", "--replace-all", "include.path", file, file]).await?;
            }
            let settings = [
                ["remote.origin.url", &self.url],
                ["remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*"],
                ["gc.auto", "0"],
                ["maintenance.auto", "false"],
                ["laneway.ready", "true"],
            ];
            for [name, value] in settings {
                git.run(&["config", "--file", "common", name, value]).await?;
            }
        }
        // Commits are the user's if git knows who that is. This asks outside the clone.
        let outside = Git::new(&self.path, None).with("GIT_DIR", "/dev/null").set("user.useConfigOnly=true".into());
        let is_known = outside.run(&["var", "GIT_COMMITTER_IDENT"]).await.is_ok();
        Ok(replace_file(&self.path.join("identity"), if is_known { b"" } else { NOBODY.as_bytes() })?)
    }

    /// Once a day.
    async fn tidy(&self, remote: &Git) -> Result<()> {
        let (mark, git) = (self.path.join("tidied"), self.git());
        if age(&mark).is_some_and(|age| age < DAY) {
            return Ok(());
        }
        // An empty remote has no default branch.
        _ = remote.run(&["remote", "set-head", "origin", "--auto"]).await;
        let saved = git
            .run(&["for-each-ref", "--format=%(committerdate:unix) %(refname)", &format!("refs/heads/{SAVED}")])
            .await?;
        for (time, name) in saved.lines().filter_map(|line| line.split_once(' ')) {
            if time.parse().is_ok_and(|time: i64| Wall::now() - Wall(time.saturating_mul(1_000_000)) > SAVED_FOR) {
                git.run(&["update-ref", "-d", name]).await?;
            }
        }
        _ = git.set("gc.auto=6700".into()).set("gc.autoDetach=false".into()).run(&["gc", "--auto", "--quiet"]).await;
        Ok(fs::write(mark, "")?)
    }

    /// As of the last fetch.
    pub async fn tip(&self, branch: &str) -> Result<Option<String>> {
        self.git().find(&format!("refs/remotes/origin/{branch}")).await
    }

    /// A bare repository that was only pushed to may name a default branch that it does not have.
    pub async fn default_branch(&self) -> Result<Option<String>> {
        let named = self.git().ask(&["symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"]).await?;
        let named = named.as_deref().and_then(|name| name.strip_prefix("refs/remotes/origin/"));
        for branch in named.into_iter().chain(["main", "master"]) {
            if self.tip(branch).await?.is_some() {
                return Ok(Some(branch.into()));
            }
        }
        Ok(None)
    }

    /// With no files yet. Gives the folder in which git keeps the worktree's own state.
    ///
    /// It shares only the clone's objects. With `git worktree`, lanes would also share one stash, and their branches,
    /// settings and hooks.
    pub async fn add_worktree(&self, path: &Path, branch: &str, base: (&str, &str)) -> Result<PathBuf> {
        let clone = self.path.canonicalize()?;
        let admin =
            clone.join(format!("lanes/{:032x}", xxhash_rust::xxh3::xxh3_128(path.as_os_str().as_encoded_bytes())));
        for folder in [path, &admin] {
            remove_tree(folder).and_then(|()| fs::create_dir_all(folder))?;
        }
        let refs =
            self.git().run(&["for-each-ref", "--format=%(objectname) %(refname)", "refs/remotes", "refs/tags"]).await?;
        // With `preciousObjects`, a lane's `git gc` removes nothing that only other lanes can reach. It writes no
        // commit graph, since all lanes have one lock for that and git fails rather than waits.
        let config = "[core]\nrepositoryformatversion = 1\n[extensions]\npreciousObjects = true\n[gc]\nwriteCommitGraph = false\n[include]\npath = ../../common\npath = ../../identity\n";
        fs::create_dir_all(admin.join("refs"))?;
        std::os::unix::fs::symlink("../../objects", admin.join("objects"))?;
        fs::write(admin.join("config"), config)?;
        fs::write(admin.join("packed-refs"), format!("{} refs/heads/{}\n{refs}\n", base.1, base.0))?;
        fs::write(admin.join("HEAD"), format!("ref: refs/heads/{branch}\n"))?;
        fs::write(path.join(".git"), format!("gitdir: {}\n", admin.display()))?;
        Ok(admin)
    }
}

fn age(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}

fn remove_old_locks(folder: &Path, is_top: bool) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() && (!is_top || path.ends_with("refs")) {
            remove_old_locks(&path, false);
        } else if path.extension().is_some_and(|end| end == "lock") && age(&path) > Some(Duration::from_secs(2)) {
            _ = fs::remove_file(path);
        }
    }
}
