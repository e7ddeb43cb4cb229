//! The one bare clone that a worker keeps of each repository.
//!
//! Git fails rather than waits when two commands change a repository's refs, so fetches take turns.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use laneway_model::ids::to_id;
use laneway_model::time::Wall;
use laneway_runtime::clock;
use laneway_runtime::state_dir::{make_private, try_lock};

use super::Mark;
use super::apply::MergeCommit;
use super::git::{Git, said};
use crate::attempt_dir::remove_tree;

/// The start of the names of branches for work that has not landed.
pub const SAVED: &str = "laneway/saved/";
/// What git says if a branch is deleted, or replaced, between the remote listing it and sending it.
pub(super) const BRANCH_GONE: [&str; 3] = [
    "not our ref",
    "unknown ref",
    "did not send all necessary objects",
];
const FETCH_TRIES: u32 = 4;
const KEPT_SEARCHES: usize = 64;
const DAY: Duration = Duration::from_secs(86_400);
/// How long a clone keeps work that only it has.
const SAVED_FOR: Duration = Duration::from_secs(30 * 86_400);
/// How long a checkout with `keep` folders stays unused.
const CHECKOUT_FOR: Duration = Duration::from_secs(7 * 86_400);

pub struct Clones {
    folder: PathBuf,
    known: Mutex<HashMap<String, Arc<CachedClone>>>,
}

pub struct CachedClone {
    pub path: PathBuf,
    pub url: String,
    /// When the last fetch that succeeded began.
    fetched: tokio::sync::Mutex<Option<Instant>>,
    /// What the remote said of itself to the latest batches, by their uids.
    pub(super) infos: tokio::sync::Mutex<VecDeque<(String, RemoteInfo)>>,
    /// The latest searches for merged lanes, so that the next search reads only the commits that
    /// are new.
    searches: Mutex<VecDeque<Search>>,
    /// The commits that merge queues' jobs have made here, by all that went into each. They are on
    /// no branch, so they are forgotten before git may collect them.
    pub(crate) merges: tokio::sync::Mutex<HashMap<u128, MergeCommit>>,
}

/// For each lane of a batch whose mark is in the history of `tip`, the commit that has it.
#[derive(Clone)]
struct Search {
    batch_and_base: (String, String),
    tip: String,
    merged: BTreeMap<String, String>,
}

/// What a remote says of itself.
#[derive(Clone)]
pub struct RemoteInfo {
    pub default_branch: Option<String>,
    /// `sha1` or `sha256`.
    pub object_format: &'static str,
}

impl Clones {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            known: Mutex::default(),
        }
    }

    /// Returns the clone of this URL. Its folder is made by its first fetch.
    pub fn of(&self, url: &str) -> Arc<CachedClone> {
        let name = to_id(
            url.trim_end_matches('/')
                .trim_end_matches(".git")
                .rsplit(['/', ':'])
                .next()
                .unwrap_or(""),
        );
        let path = self.folder.join(format!(
            "{name:.40}-{:032x}.git",
            xxhash_rust::xxh3::xxh3_128(url.as_bytes())
        ));
        let (fetched, infos, searches, merges) = Default::default();
        let new = || {
            CachedClone {
                path,
                url: url.into(),
                fetched,
                infos,
                searches,
                merges,
            }
            .into()
        };
        self.known
            .lock()
            .expect("no holder panics")
            .entry(url.into())
            .or_insert_with(new)
            .clone()
    }
}

/// Locks a clone against other processes, since the workers of several `run`s share their clones.
pub async fn lock(clone: &Path) -> Result<File> {
    make_private(clone.parent().unwrap_or(clone))?;
    loop {
        match try_lock(&clone.with_extension("lock")).context("cannot lock the clone")? {
            Some(lock) => return Ok(lock),
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

/// Tells the object format by the length of an object's name.
pub fn object_format(object: &str) -> &'static str {
    if object.len() == 64 { "sha256" } else { "sha1" }
}

impl CachedClone {
    pub fn git(&self) -> Git {
        Git::bare(&self.path)
    }

    /// Returns the folder of the clean checkouts that have `keep` folders.
    pub fn kept_checkouts(&self) -> PathBuf {
        self.path.with_extension("checks")
    }

    /// Fetches, and returns git's warnings. Any fetch that begins after this call will do, so any
    /// number of lanes that start together cost two fetches.
    pub(super) async fn fetch(&self, remote: &Git, object_format: &str) -> Result<String> {
        let asked = Instant::now();
        let mut fetched = self.fetched.lock().await;
        if fetched.is_some_and(|began| began > asked) {
            return Ok(String::new());
        }

        let _lock = lock(&self.path).await?;
        let began = Instant::now();
        if fetched.is_none() || !self.path.join("HEAD").exists() {
            self.forget_merges();
            self.set_up(object_format).await?;
        }

        let args = [
            "fetch",
            "--quiet",
            "--prune",
            "--prune-tags",
            "--force",
            "--no-recurse-submodules",
            "origin",
        ];
        let mut tries_left = FETCH_TRIES;
        let output = loop {
            tries_left -= 1;
            match remote.output(&args, &[]).await?.checked("fetch") {
                // A push has a lock file for a moment. A lock file that stays was left by a git
                // that was killed.
                Err(error) if tries_left > 0 && said(&error, &[".lock'", "cannot lock ref"]) => {
                    tokio::time::sleep(Duration::from_secs(2)).await;
                    remove_old_locks(&self.path, true);
                }
                Err(error) if tries_left > 0 && said(&error, &BRANCH_GONE) => {}
                fetched => break fetched?,
            }
        };

        // A fetch with a warning is not shared, since each caller must hear the warning for itself.
        if output.stderr.is_empty() {
            *fetched = Some(began);
        }

        self.tidy().await?;
        Ok(output.stderr)
    }

    /// A job that holds the lock may be waiting for a fetch, and its commits are new.
    fn forget_merges(&self) {
        if let Ok(mut merges) = self.merges.try_lock() {
            merges.clear();
        }
    }

    /// Makes the clone. Each step is harmless on a clone that has had it.
    async fn set_up(&self, object_format: &str) -> Result<()> {
        let git = self.git();
        let found = git.run(&["rev-parse", "--show-object-format"]).await;
        if found.is_ok_and(|found| found != object_format) {
            remove_tree(&self.path)?;
        }

        fs::create_dir_all(&self.path).context("cannot make the clone's folder")?;
        // In a clone of format 1, this file may give an identity that overrules the user's.
        _ = fs::remove_file(self.path.join("identity"));
        if git
            .run(&["config", "--includes", "--local", "laneway.ready"])
            .await
            .is_ok()
        {
            return Ok(());
        }

        remove_old_locks(&self.path, true);
        git.run(&[
            "init",
            "--quiet",
            "--bare",
            &format!("--object-format={object_format}"),
        ])
        .await?;
        let settings = [
            ["remote.origin.url", &self.url],
            ["remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*"],
            ["gc.auto", "0"],
            ["maintenance.auto", "false"],
            ["laneway.ready", "true"],
        ];
        for [name, value] in settings {
            git.run(&["config", "--local", name, value]).await?;
        }
        Ok(())
    }

    /// Once a day, removes old saved branches and unused checkouts, and lets git collect its
    /// garbage.
    async fn tidy(&self) -> Result<()> {
        let mark = self.path.join("tidied");
        let git = self.git();
        if age(&mark).is_some_and(|age| age < DAY) {
            return Ok(());
        }

        self.forget_merges();

        let list = [
            "for-each-ref",
            "--format=%(committerdate:unix) %(refname)",
            &format!("refs/heads/{SAVED}"),
        ];
        for (time, name) in git
            .run(&list)
            .await?
            .lines()
            .filter_map(|line| line.split_once(' '))
        {
            if time.parse().is_ok_and(|time: i64| {
                clock::wall() - Wall(time.saturating_mul(1_000_000)) > SAVED_FOR
            }) {
                git.run(&["update-ref", "-d", name]).await?;
            }
        }

        for checkout in fs::read_dir(self.kept_checkouts())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            if checkout.is_dir()
                && age(&checkout) > Some(CHECKOUT_FOR)
                && let Ok(Some(_lock)) = try_lock(&checkout.with_extension("lock"))
            {
                _ = tokio::task::spawn_blocking(move || remove_tree(&checkout)).await;
            }
        }

        _ = git
            .set("gc.auto=6700")
            .set("gc.autoDetach=false")
            .run(&["gc", "--auto", "--quiet"])
            .await;
        Ok(fs::write(mark, "")?)
    }

    /// Returns the tip of a branch of the remote, as of the last fetch.
    pub async fn tip(&self, branch: &str) -> Result<Option<String>> {
        self.git()
            .find(&format!("refs/remotes/origin/{branch}"))
            .await
    }

    /// Returns the lanes of a batch whose work a base has. Each id maps to the commit that brought
    /// the work.
    pub async fn merged_lanes(
        &self,
        batch_uid: &str,
        base: &str,
        tip: &str,
    ) -> Result<BTreeMap<String, String>> {
        let git = self.git();
        let batch_and_base = (batch_uid.to_owned(), base.to_owned());
        let searches = || self.searches.lock().expect("no holder panics");
        let last = searches()
            .iter()
            .find(|search| search.batch_and_base == batch_and_base)
            .cloned();
        let mut range = vec![tip];
        let mut merged = BTreeMap::new();
        if let Some(last) = &last
            && git.contains(tip, &last.tip).await.unwrap_or(false)
        {
            range.extend(["--not", &last.tip]);
            merged.clone_from(&last.merged);
        }

        let prefix = format!("{batch_uid}/");
        for (commit, mark) in Mark::search(&git, &prefix, &range).await? {
            if let Some(id) = mark.lane.strip_prefix(&prefix) {
                merged.entry(id.into()).or_insert(commit);
            }
        }

        let mut searches = searches();
        searches.retain(|search| search.batch_and_base != batch_and_base);
        searches.push_front(Search {
            batch_and_base,
            tip: tip.into(),
            merged: merged.clone(),
        });
        searches.truncate(KEPT_SEARCHES);
        Ok(merged)
    }

    /// Returns the tips of the remote's branches whose names start with `laneway`, as of the last
    /// fetch.
    pub async fn lane_branches(&self) -> Result<BTreeMap<String, String>> {
        let names = [
            "refs/remotes/origin/laneway*",
            "refs/remotes/origin/laneway*/**",
        ];
        let listed = self
            .git()
            .run(&[
                "for-each-ref",
                "--format=%(refname:strip=3) %(objectname)",
                names[0],
                names[1],
            ])
            .await?;
        Ok(listed
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(name, tip)| (name.into(), tip.into()))
            .collect())
    }
}

fn age(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}

fn remove_old_locks(folder: &Path, is_top: bool) {
    for path in fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        if path.is_dir() && (!is_top || path.ends_with("refs")) {
            remove_old_locks(&path, false);
        } else if path.extension().is_some_and(|end| end == "lock")
            && age(&path) > Some(Duration::from_secs(2))
        {
            _ = fs::remove_file(path);
        }
    }
}
