//! Tells the work in one attempt's worktree from what else has written there, and changes the
//! worktree's files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::work::{Conflict, Squashed, Work};
use crate::attempt_dir::{AttemptDir, open_within};
use crate::repo::apply::{absorb_copies, advance_start, apply};
use crate::repo::commits::Commit;
use crate::repo::staging::{as_path, list};
use crate::repo::trees::{self, Delta, GitPath};
use crate::repo::{Git, LocalRepo, records};

/// This much of an ignored file, and its size, tell whether it is still what `setup` left.
const SAMPLE_BYTES: u64 = 64 * 1024;

/// A copy of this lies in the attempt's folder, for whoever has to save the work when the attempt
/// cannot. So fields are only ever added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Worktree {
    #[serde(flatten)]
    pub repo: LocalRepo,
    pub note: PathBuf,
    pub base: String,
    pub branch: String,
    /// The branch for work that does not land. For an agent, `bundle` is its copy in the
    /// checkpoint.
    pub saved_as: String,
    pub bundle: Option<PathBuf>,
    /// A commit that the remote has.
    pub floor: String,
    pub progress: Progress,
    /// This is set while something other than the work changes the files. It holds the snapshot
    /// from before that, if there was work.
    #[serde(rename = "sealed")]
    pub frozen: Option<Option<String>>,
    /// Every edit that was no part of the work, such as those of `setup`. An edit stays listed once
    /// the files have lost it, since a stash or a commit may still hold it.
    pub(super) left_out: Vec<Delta>,
    /// The commits of the stashes and branches that `setup` made.
    pub(super) sides_of_setup: Vec<String>,
    /// Every start that the work has had. Side work stays on the start that it was made on.
    pub(super) past_starts: BTreeSet<String>,
    /// The commits of the side work that came from the last attempt.
    #[serde(skip)]
    pub(super) restored_sides: Vec<String>,
    /// For each submodule, the edits that `setup` made in it.
    pub submodule_edits: Vec<(GitPath, Vec<Delta>)>,
    /// The ignored files that were there before the work, each with a hash. They can be many, so
    /// they are stored once in a file of their own.
    #[serde(skip)]
    ignored_before: BTreeMap<GitPath, u64>,
    /// The state that was last read, which holds until the work runs again.
    #[serde(skip)]
    known: Option<WorkState>,
}

/// How far the work has got. This goes with the work to the next attempt.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The commit that the work is a change to.
    pub start: String,
    /// The tip of the lane's branch on the remote, as last seen. `pushed_tree` is the tree of the
    /// work that it stands for.
    pub pushed: Option<String>,
    pub pushed_tree: Option<String>,
    pub conflict: Option<Conflict>,
    #[serde(rename = "folded")]
    pub squashed: Squashed,
    /// The number of the attempt.
    pub number: u32,
    /// The checksum of the task, if the work is finished and has only to land.
    pub done: Option<u32>,
    /// The tip of a saved branch that is part of this work.
    pub took_in: Option<String>,
    /// By saved branch, the last of a person's commits that is part of this work.
    pub by_hand: BTreeMap<String, String>,
    /// The checksum of the task that the work was begun for.
    pub task: Option<u32>,
}

/// The work, as objects of the clone.
#[derive(Clone)]
pub struct WorkState {
    /// This is later than the start in [`Progress`] if the work has taken in more of the base.
    pub start: String,
    /// `HEAD`, and what is being merged into it.
    pub heads: Vec<String>,
    pub tree: String,
    pub unmerged: Vec<String>,
    left_out: Vec<Delta>,
}

pub(super) fn as_strs(items: &[String]) -> Vec<&str> {
    items.iter().map(String::as_str).collect()
}

fn sample(root: &Path, path: &[u8]) -> u64 {
    let read = |file: fs::File| {
        let mut bytes = file.metadata()?.len().to_le_bytes().to_vec();
        file.take(SAMPLE_BYTES).read_to_end(&mut bytes)?;
        Ok(xxhash_rust::xxh3::xxh3_64(&bytes))
    };
    open_within(root, as_path(path)).and_then(read).unwrap_or(0)
}

impl Worktree {
    pub fn of(attempt_dir: &AttemptDir) -> Option<Self> {
        let mut this: Self =
            serde_json::from_slice(&fs::read(attempt_dir.worktree_note()).ok()?).ok()?;
        _ = fs::create_dir_all(attempt_dir.git_scratch());
        this.repo.scratch = attempt_dir
            .git_scratch()
            .canonicalize()
            .unwrap_or_else(|_| attempt_dir.git_scratch());
        let stored = fs::read(this.ignored_note()).unwrap_or_default();
        let parse = |record: &[u8]| {
            let (hash, path) = record.split_at_checked(16)?;
            Some((
                path.into(),
                u64::from_str_radix(str::from_utf8(hash).ok()?, 16).ok()?,
            ))
        };
        this.ignored_before = records(&stored).filter_map(parse).collect();
        Some(this)
    }

    /// The file that lists `ignored_before`: for each file 16 hex digits, its path and a null.
    fn ignored_note(&self) -> PathBuf {
        self.note.with_extension("ignored")
    }

    /// Returns the present start and all earlier ones.
    pub(super) fn starts(&self) -> Vec<String> {
        let mut starts = self.past_starts.clone();
        starts.insert(self.progress.start.clone());
        starts.into_iter().collect()
    }

    /// Returns the tips of the base that the lane has fetched. A force-push may have removed some.
    pub(super) async fn fetched_base_tips(&self) -> Vec<String> {
        let base = format!("refs/remotes/origin/{}", self.base);
        self.repo
            .git()
            .lines(&["rev-list", "--walk-reflogs", "--max-count=20", &base, "--"])
            .await
            .unwrap_or_default()
    }

    pub fn remember(&self) -> Result<()> {
        let draft = self.note.with_extension("new");
        fs::write(&draft, serde_json::to_vec(self)?)
            .and_then(|()| fs::rename(draft, &self.note))
            .context("cannot note the worktree")
    }

    /// Returns the arguments of `rev-list` for the remote's branches and tags, less this lane's
    /// branch and all saved work.
    pub fn other_branches(&self) -> [String; 4] {
        [
            format!("--exclude=refs/remotes/origin/{}", self.branch),
            "--exclude=refs/remotes/origin/laneway*/saved/*".into(),
            "--glob=refs/remotes/origin/*".into(),
            "--tags".into(),
        ]
    }

    /// Returns the commits of the work that no push has carried, parents first.
    pub async fn own_commits(&self, start: &str, heads: &[String]) -> Result<Vec<Commit>> {
        if heads == [start] {
            return Ok(Vec::new());
        }
        let others = self.other_branches();
        let pushed = self.progress.pushed.as_slice();
        let range = [
            as_strs(heads),
            vec!["--not", start],
            as_strs(pushed),
            as_strs(&others),
        ]
        .concat();
        Commit::read_range(&self.repo.shared(), &range).await
    }

    /// Records `work`, from which the files have just been made.
    pub async fn begin(&mut self, work: Work) -> Result<()> {
        if let Some(conflict) = work
            .conflict
            .as_ref()
            .filter(|conflict| !conflict.stages.is_empty())
        {
            let zeros = "0".repeat(work.tree.len());
            let removals = conflict
                .files
                .iter()
                .map(|path| format!("0 {zeros}\t{path}\0"));
            let input = [removals.collect::<String>().as_bytes(), &conflict.stages].concat();
            self.repo
                .git()
                .feed(&["update-index", "-z", "--index-info"], &input)
                .await?;
        }

        let Work {
            start,
            head,
            tree,
            squashed,
            conflict,
        } = work;
        let unmerged = conflict
            .iter()
            .filter(|it| !it.stages.is_empty())
            .flat_map(|it| it.files.clone())
            .collect();
        self.known = Some(WorkState {
            start: start.clone(),
            heads: vec![head],
            tree,
            unmerged,
            left_out: self.left_out.clone(),
        });
        self.past_starts.insert(start.clone());
        self.progress = Progress {
            start,
            squashed,
            conflict,
            ..self.progress.clone()
        };
        self.frozen = None;
        self.remember()
    }

    pub fn left_out_of(&self, path: &[u8]) -> Option<&Delta> {
        self.left_out.iter().find(|delta| delta.path == path)
    }

    /// Forgets the known state of the files. Call it before the work runs.
    pub fn forget_look(&mut self) {
        self.known = None;
    }

    /// Returns `HEAD` and what is being merged into it, as they are, with the start that they make.
    pub(super) async fn position(&self) -> Result<(Vec<String>, String)> {
        let git = self.repo.git();
        let start = &self.progress.start;
        let (head, merging) = tokio::try_join!(git.find("HEAD"), git.find("MERGE_HEAD"))?;
        let heads: Vec<String> = [head.unwrap_or_else(|| start.clone())]
            .into_iter()
            .chain(merging)
            .collect();
        if heads == [start.as_str()] {
            return Ok((heads, start.clone()));
        }

        let base = format!("refs/remotes/origin/{}", self.base);
        let mut base_tips = self.fetched_base_tips().await;
        self.repo
            .export(
                &git,
                &[as_strs(&heads), as_strs(&base_tips)].concat(),
                &[start],
            )
            .await?;
        let shared = self.repo.shared();
        base_tips.extend(shared.find(&base).await?);
        base_tips.dedup();
        let start = advance_start(&shared, start, &heads, &base_tips).await?;
        let start = absorb_copies(&shared, start, &heads, &base_tips).await?;
        Ok((heads, start))
    }

    /// Reads the state of the work. The lane may be running meanwhile.
    pub async fn look(&self) -> Result<WorkState> {
        if let Some(known) = &self.known {
            return Ok(known.clone());
        }
        let git = self.repo.git();
        let ((heads, start), staged) =
            tokio::try_join!(self.position(), self.repo.stage(&self.progress.start))?;

        let mut left_out = self.left_out.clone();
        if start != self.progress.start {
            follow_start(
                &mut left_out,
                trees::diff(&git, &self.progress.start, &start).await?,
                false,
            );
        }

        let known: HashSet<GitPath> = left_out.iter().map(|delta| delta.path.clone()).collect();
        let mut deltas = trees::diff(&git, &start, &staged.tree).await?;
        deltas.retain(|delta| !known.contains(&delta.path));

        // An ignored file is staged once the work forces it, or changes the rules.
        let was_there = |delta: &&Delta| {
            let before = self.ignored_before.get(&delta.path);
            delta.old.is_none()
                && before.is_some_and(|before| *before == sample(&self.repo.path, &delta.path))
        };

        left_out.extend(deltas.iter().filter(was_there).cloned());
        left_out.extend(self.repo.noise(&deltas).await?);

        let tree = trees::revert(&git, &staged.tree, &left_out).await?;
        self.repo
            .export(&git, &[&tree], &[&start, &format!("{start}^{{tree}}")])
            .await?;
        let heads = self
            .clean_history(&left_out, &start, heads, Some(&tree))
            .await?;
        Ok(WorkState {
            start,
            heads,
            tree,
            unmerged: staged.unmerged,
            left_out,
        })
    }

    /// Returns `tree` without the `left_out` edits, and without the ignored files that were there
    /// before the work. Such a file stays only if the `finished` tree has the same version of it.
    pub(super) async fn clean_tree(
        &self,
        git: &Git,
        left_out: &[Delta],
        start: &str,
        tree: &str,
        finished: Option<&str>,
    ) -> Result<String> {
        let tree = trees::revert(git, tree, left_out).await?;
        if self.ignored_before.is_empty() {
            return Ok(tree);
        }

        let mut forced = trees::diff(git, start, &tree).await?;
        forced.retain(|delta| delta.old.is_none() && self.ignored_before.contains_key(&delta.path));
        if let Some(finished) = finished
            && !forced.is_empty()
        {
            let kept = trees::entries(git, finished).await?;
            forced.retain(|delta| kept.get(&delta.path) != delta.new.as_ref());
        }
        trees::revert(git, &tree, &forced).await
    }

    /// Applies [`Worktree::clean_tree`] to each of the work's own commits, and returns the new
    /// heads. A commit that had nothing else is dropped.
    pub(super) async fn clean_history(
        &self,
        left_out: &[Delta],
        start: &str,
        heads: Vec<String>,
        finished: Option<&str>,
    ) -> Result<Vec<String>> {
        if left_out.is_empty() && self.ignored_before.is_empty() {
            return Ok(heads);
        }
        let git = self.repo.shared();
        let mut replaced = HashMap::new();

        for mut commit in self.own_commits(start, &heads).await? {
            let tree = self
                .clean_tree(&git, left_out, start, &commit.tree, finished)
                .await?;
            if !commit.follow(&replaced) && tree == commit.tree {
                continue;
            }
            let new = match &commit.parents[..] {
                [parent] if git.tree_of(parent).await? == tree => parent.clone(),
                _ => {
                    Commit {
                        tree,
                        ..commit.clone()
                    }
                    .write(&git)
                    .await?
                }
            };
            replaced.insert(commit.id, new);
        }
        Ok(heads
            .into_iter()
            .map(|head| replaced.get(&head).cloned().unwrap_or(head))
            .collect())
    }

    /// Reads the state of the work, and goes by that from now on. No process of the lane may be
    /// running.
    pub async fn settle(&mut self) -> Result<WorkState> {
        let look = self.look().await?;
        self.progress.start.clone_from(&look.start);
        self.left_out.clone_from(&look.left_out);
        self.known = Some(look.clone());
        Ok(look)
    }

    /// Records the work before something else changes the files. Returns the work, for
    /// [`Worktree::thaw`].
    pub async fn freeze(&mut self) -> Result<WorkState> {
        let work = self.settle().await?;
        // A step can take long, and the checkpoint gets no side work until the step is over.
        if self.bundle.is_some()
            && let Err(error) = self.save_side_work().await
        {
            tracing::warn!("cannot save the stashes and side branches: {error:#}");
        }
        self.frozen = Some(self.snapshot().await?);
        self.remember()?;
        Ok(work)
    }

    /// Notes that whatever the files now have beyond `work` is no part of the work.
    pub async fn thaw(&mut self, mut work: WorkState) -> Result<()> {
        let git = self.repo.git();
        let ((heads, start), staged) =
            tokio::try_join!(self.position(), self.repo.stage(&work.start))?;
        // A `git pull` in `setup` has brought the base's own changes.
        if start != work.start {
            work.tree = apply(&self.repo.shared(), &work.start, &work.tree, &start)
                .await?
                .tree;
            follow_start(
                &mut self.left_out,
                trees::diff(&git, &work.start, &start).await?,
                true,
            );
            work.heads = heads;
            self.progress.start.clone_from(&start);
            work.start = start;
        }

        let mut left_out = trees::diff(&git, &work.tree, &staged.tree).await?;
        let present: HashSet<_> = left_out
            .iter()
            .map(|delta| (delta.path.clone(), delta.new.clone()))
            .collect();
        let has_content = |delta: &Delta| {
            delta
                .new
                .as_ref()
                .is_some_and(|entry| !entry.is_submodule())
        };
        self.left_out.retain(|old| {
            has_content(old) && !present.contains(&(old.path.clone(), old.new.clone()))
        });
        left_out.append(&mut self.left_out);
        self.left_out = left_out;
        work.left_out.clone_from(&self.left_out);
        self.known = Some(work);
        self.frozen = None;
        self.remember()
    }

    /// Copies the tree of the index that `git` uses to the clone, less what is left out, and
    /// returns its id.
    pub async fn export_work(&self, git: &Git) -> Result<String> {
        let tree = trees::revert(git, &git.run(&["write-tree"]).await?, &self.left_out).await?;
        let start = &self.progress.start;
        self.repo
            .export(git, &[&tree], &[start, &format!("{start}^{{tree}}")])
            .await
            .map(|()| tree)
    }

    /// Takes the paths for which `is_unwanted` holds out of the work.
    pub async fn disown(&mut self, is_unwanted: impl Fn(&Path) -> bool) -> Result<()> {
        let git = self.repo.shared();
        let mut work = self.settle().await?;
        let mut deltas = trees::diff(&git, &work.heads[0], &work.tree).await?;
        deltas.retain(|delta| is_unwanted(as_path(&delta.path)));
        work.tree = trees::revert(&git, &work.tree, &deltas).await?;
        self.thaw(work).await
    }

    /// Notes the ignored files, side work and submodule edits that `setup` has left. Call it before
    /// the work runs.
    pub async fn note_prepared(&mut self) -> Result<()> {
        let root = self.repo.path.clone();
        let paths = ignored(&self.repo.git(), &[]).await?;
        let hash = move || {
            paths
                .into_iter()
                .map(|path| (sample(&root, &path), path))
                .map(|(hash, path)| (path, hash))
                .collect()
        };

        self.ignored_before = tokio::task::spawn_blocking(hash).await?;
        let record = |(path, hash): (&GitPath, &u64)| {
            [format!("{hash:016x}").as_bytes(), path, b"\0"].concat()
        };
        let stored: Vec<u8> = self.ignored_before.iter().flat_map(record).collect();
        fs::write(self.ignored_note(), stored).context("cannot note the ignored files")?;

        self.sides_of_setup = self
            .list_side_work()
            .await?
            .into_iter()
            .map(|side| side.commit)
            .collect();
        self.sides_of_setup
            .retain(|commit| !self.restored_sides.contains(commit));

        let submodules = self.submodules().await?.into_iter();
        self.submodule_edits = submodules
            .map(|submodule| (submodule.path, submodule.edits))
            .collect();
        self.remember()
    }

    /// Returns the ignored files that the work made. A folder with many of them stands for them,
    /// and comes after the rest.
    pub async fn new_ignored_files(&self) -> Result<Vec<String>> {
        let git = self.repo.git();
        let (mut files, tops) =
            tokio::try_join!(ignored(&git, &[]), ignored(&git, &["--directory"]))?;
        files.retain(|path| !self.ignored_before.contains_key(path));

        let tops: HashSet<GitPath> = tops.into_iter().collect();
        let mut groups: BTreeMap<&[u8], Vec<&GitPath>> = BTreeMap::new();
        for path in &files {
            let mut folders = (0..path.len())
                .filter(|at| path[*at] == b'/')
                .map(|at| &path[..=at]);
            groups
                .entry(
                    folders
                        .rfind(|folder| tops.contains(*folder))
                        .unwrap_or(path),
                )
                .or_default()
                .push(path);
        }

        let is_a_cache = |top: &[u8]| trees::show(top).contains("cache");
        let (few, many): (Vec<_>, Vec<_>) = groups
            .into_iter()
            .partition(|(top, files)| files.len() <= 3 && !is_a_cache(top));
        let few = few
            .into_iter()
            .flat_map(|(_, files)| files)
            .map(|path| trees::show(path));
        Ok(few
            .chain(many.into_iter().map(|(top, _)| trees::show(top)))
            .collect())
    }

    /// Changes the files, and the index, from the work as it is to this tree. What is left out
    /// stays where it can.
    async fn write_files(&mut self, from: &str, to: &str) -> Result<()> {
        // Nothing of the lane runs now, so a lock was left by a git that was killed.
        _ = fs::remove_file(self.repo.admin.join("index.lock"));
        let git = self.repo.git();
        git.run(&["read-tree", "--reset", from]).await?;
        git.run(&["read-tree", "--reset", "-u", from, to]).await?;
        follow_start(&mut self.left_out, trees::diff(&git, from, to).await?, true);
        Ok(())
    }

    /// Makes the work's files this tree, with no commit.
    pub async fn set_files(&mut self, tree: &str) -> Result<()> {
        let work = self.settle().await?;
        self.write_files(&work.tree, tree).await?;
        self.known = Some(WorkState {
            tree: tree.into(),
            unmerged: Vec::new(),
            left_out: self.left_out.clone(),
            ..work
        });
        self.remember()
    }

    /// Replaces the work's commits and files by `work`.
    pub async fn move_to(&mut self, work: Work, base_tip: &str) -> Result<()> {
        let git = self.repo.git();
        let before = self.freeze().await?;
        self.write_files(&before.tree, &work.tree).await?;
        git.run(&[
            "symbolic-ref",
            "HEAD",
            &format!("refs/heads/{}", self.branch),
        ])
        .await?;
        git.run(&["update-ref", "HEAD", &work.head]).await?;
        git.run(&["merge", "--quit"]).await?;

        for place in ["heads", "remotes/origin"] {
            // The lane may have made a branch of its own that is in the way.
            _ = git
                .run(&[
                    "update-ref",
                    &format!("refs/{place}/{}", self.base),
                    base_tip,
                ])
                .await;
        }

        self.past_starts.insert(before.start);
        self.begin(work).await
    }
}

async fn ignored(git: &Git, flags: &[&str]) -> Result<Vec<GitPath>> {
    Ok(list(
        git,
        &[&["--others", "--ignored", "--exclude-standard"], flags].concat(),
    )
    .await?
    .into_iter()
    .collect())
}

/// Brings what is left out up to date with edits that came from the base. A submodule stays at the
/// commit that it had, so its pointer is stale from now on. `were_written` says that the files were
/// overwritten.
fn follow_start(left_out: &mut Vec<Delta>, edits: Vec<Delta>, were_written: bool) {
    let mut by_path: BTreeMap<GitPath, Vec<Delta>> = BTreeMap::new();
    for delta in left_out.drain(..) {
        by_path.entry(delta.path.clone()).or_default().push(delta);
    }

    for edit in edits {
        let is_a_bump =
            edit.new_pointer().is_some() && edit.old.as_ref().is_some_and(|old| old.is_submodule());
        let unwanted = by_path.entry(edit.path.clone()).or_default();
        if is_a_bump && unwanted.is_empty() {
            unwanted.push(Delta {
                path: edit.path,
                old: None,
                new: edit.old,
            });
        } else if were_written && !is_a_bump {
            // A file that was deleted is there again, so a further deletion is the work's own.
            unwanted.retain(|delta| delta.new.is_some());
        }
        for delta in unwanted {
            delta.old.clone_from(&edit.new);
        }
    }
    left_out.extend(by_path.into_values().flatten());
}
