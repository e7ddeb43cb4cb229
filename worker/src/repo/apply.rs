//! Applies a change to a base by a three-way merge. The ancestor is the change's own start, never a
//! commit that git guesses. No files are needed.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use laneway_proto::MergeMethod;
use regex::Regex;

use super::WorkspaceError;
use super::commits::{Commit, Committer};
use super::git::{Git, records};
use super::trees::{self, GitPath, split_record};

/// The difference between two commits.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub start: String,
    pub head: String,
}

/// What the base becomes with one more change.
#[derive(Clone)]
pub struct MergeCommit {
    pub commit: String,
    pub tree: String,
    pub method: MergeMethod,
    pub message: String,
    /// The ids of the lanes whose work it brings: the dependencies that go with it, and its own.
    pub lanes: Vec<String>,
}

pub struct Applied {
    /// The merged tree, which has conflict markers if there is a conflict.
    pub tree: String,
    /// The paths that are in conflict.
    pub conflicts: Vec<GitPath>,
    /// The versions of those paths, as `update-index -z --index-info` takes them.
    pub stages: Vec<u8>,
}

impl Applied {
    fn clean(tree: String) -> Self {
        Self {
            tree,
            conflicts: Vec::new(),
            stages: Vec::new(),
        }
    }

    pub fn if_clean(self) -> Option<String> {
        self.conflicts.is_empty().then_some(self.tree)
    }

    pub fn conflict_names(&self) -> Vec<String> {
        self.conflicts
            .iter()
            .map(|path| ASIDE.replace(&trees::show(path), "").into_owned())
            .collect()
    }
}

/// What git adds to the name of a file that is in a folder's way.
static ASIDE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("~[0-9a-f]{40,64}$").expect("it is valid"));

/// Applies the change from `start` to `head` on `onto`. Each of the three is a commit or a tree.
pub async fn apply(git: &Git, start: &str, head: &str, onto: &str) -> Result<Applied> {
    let names = [start, head, onto].map(|name| format!("{name}^{{tree}}"));
    let [start, head, onto] = &git
        .lines(&["rev-parse", &names[0], &names[1], &names[2]])
        .await?[..]
    else {
        anyhow::bail!("cannot find the trees of {start}, {head} and {onto}");
    };

    if start == onto || start == head {
        return Ok(Applied::clean(
            if start == onto { head } else { onto }.clone(),
        ));
    }

    // These three commits have no other history, so git can find no other ancestor.
    let ancestor = Commit::scratch(start, &[]).write(git).await?;
    let ours = Commit::scratch(onto, &[&ancestor]).write(git).await?;
    let theirs = Commit::scratch(head, &[&ancestor]).write(git).await?;
    merge(git, &ours, &theirs).await
}

/// Returns what git, or a forge, makes of two commits by itself.
pub async fn merge(git: &Git, ours: &str, theirs: &str) -> Result<Applied> {
    // Git reads `merge=union` and the like only from files.
    let (git, folder) = git.with_temp_index()?;
    let files = folder.path().join("files");
    std::fs::create_dir(&files)?;
    let git = git.with_files(&files);
    git.output(
        &[
            "restore",
            "--source",
            ours,
            "--worktree",
            "--",
            ":(glob)**/.gitattributes",
        ],
        &[],
    )
    .await?;

    let args = [
        "merge-tree",
        "--write-tree",
        "-z",
        "--no-messages",
        "--allow-unrelated-histories",
        ours,
        theirs,
    ];
    let mut output = git.output(&args, &[]).await?;
    let is_clean = output.code == Some(0);
    if output.code != Some(1) || output.stdout.is_empty() {
        output = output.checked("merge-tree")?;
    }

    let mut records = records(&output.stdout);
    let mut applied = Applied::clean(trees::show(
        records.next().context("git gave no merged tree")?,
    ));
    for (record, (_, path)) in records.filter_map(|record| Some((record, split_record(record)?))) {
        applied.stages.extend([record, b"\0"].concat());
        if applied.conflicts.last().is_none_or(|last| last != path) {
            applied.conflicts.push(path.into());
        }
    }

    // Some conflicts between renamed folders belong to no one file.
    if !is_clean && applied.conflicts.is_empty() {
        applied.conflicts.push("(a renamed folder)".into());
    }
    Ok(applied)
}

/// Copies the change's commits onto another commit, in order, and leaves out those that then change
/// nothing. Returns `None` if the change has a merge, or if a commit is in conflict.
pub async fn replay(
    committer: &Committer,
    change: &Change,
    onto: &str,
) -> Result<Option<String>, WorkspaceError> {
    let git = &committer.git;
    let commits = Commit::read_range(git, &[&change.head, "--not", &change.start]).await?;
    let parents = [&change.start]
        .into_iter()
        .chain(commits.iter().map(|commit| &commit.id));
    let is_a_line = commits
        .iter()
        .zip(parents)
        .all(|(commit, parent)| commit.parents == std::slice::from_ref(parent));
    if !is_a_line || (commits.is_empty() && change.head != change.start) {
        return Ok(None);
    }

    if change.start == onto {
        return Ok(Some(change.head.clone()));
    }

    let mut tip = onto.to_owned();
    let mut tip_tree = git.tree_of(onto).await?;
    for commit in commits {
        let Some(tree) = apply(git, &commit.parents[0], &commit.tree, &tip_tree)
            .await?
            .if_clean()
        else {
            return Ok(None);
        };
        if tree != tip_tree {
            tip = committer
                .recommit(Commit {
                    tree: tree.clone(),
                    parents: vec![tip],
                    ..commit
                })
                .await?;
            tip_tree = tree;
        }
    }
    Ok(Some(tip))
}

/// Returns where a change starts once its work has merged, or rebased onto, later commits of the
/// base. `base_tips` are commits that the base has been at.
pub async fn advance_start(
    git: &Git,
    start: &str,
    heads: &[String],
    base_tips: &[String],
) -> Result<String> {
    let mut start = start.to_owned();
    for head in heads {
        for base_tip in base_tips {
            // A tip that the lane fetched with a depth may lack its history, and then it was not
            // merged either.
            let Ok(Some(shared)) = git.ask(&["merge-base", head, base_tip]).await else {
                continue;
            };
            if !git.contains(&start, &shared).await? {
                start = if git.contains(&shared, &start).await? {
                    shared
                } else {
                    both(git, &start, &shared).await?
                };
            }
        }
    }
    Ok(start)
}

/// A rebase onto a base that was force-pushed copies the commits that were removed, as if they were
/// the work's. This returns a start that has the copies too, so they are no part of the change. The
/// last of `base_tips` is the present tip.
pub async fn absorb_copies(
    git: &Git,
    start: String,
    heads: &[String],
    base_tips: &[String],
) -> Result<String> {
    let Some((present, earlier)) = base_tips
        .split_last()
        .filter(|(_, earlier)| !earlier.is_empty())
    else {
        return Ok(start);
    };
    let since_start = async |tips: &[String]| {
        let range: Vec<&str> = tips
            .iter()
            .map(String::as_str)
            .chain(["--no-merges", "--not", &start, present])
            .collect();
        // As above, a tip may lack its history.
        Commit::read_range(git, &range).await.unwrap_or_default()
    };

    let removed = since_start(earlier).await;
    if removed.is_empty() {
        return Ok(start);
    }

    let paths = async |commit: &Commit| -> Result<Vec<GitPath>> {
        let Some(parent) = commit.parents.first() else {
            return Ok(Vec::new());
        };
        Ok(trees::diff(git, parent, &commit.tree)
            .await?
            .into_iter()
            .map(|delta| delta.path)
            .collect())
    };

    let before = git.tree_of(&start).await?;
    let mut tree = before.clone();
    for own in since_start(heads)
        .await
        .iter()
        .filter(|own| !own.parents.is_empty())
    {
        for original in removed
            .iter()
            .filter(|it| it.author == own.author && it.message.trim() == own.message.trim())
        {
            if paths(original).await? == paths(own).await? {
                tree = apply(git, &own.parents[0], &own.tree, &tree)
                    .await?
                    .if_clean()
                    .unwrap_or(tree);
                break;
            }
        }
    }
    if tree == before {
        Ok(start)
    } else {
        Commit::scratch(&tree, &[&start]).write(git).await
    }
}

/// Makes a start for work that has all of two commits, such as its dependencies' work and a later
/// base. How the work has settled a conflict between them is its own change. The commit on top is
/// in no base, so this start is never pushed.
async fn both(git: &Git, start: &str, base: &str) -> Result<String> {
    let merged = merge(git, base, start).await?;
    let mut in_base = trees::entries(git, base).await?;
    let settled: Vec<_> = merged
        .conflicts
        .iter()
        .map(|path| (path.clone(), in_base.remove(path)))
        .collect();
    let tree = trees::edit(git, &merged.tree, &settled).await?;
    let joined = Commit::scratch(&tree, &[base, start]).write(git).await?;
    Commit::scratch(&tree, &[&joined]).write(git).await
}

/// True if all the history of `start` is in these commits, but for merges that only join them. If
/// not, a force-push or a squash has replaced some of it, and pushing `start` would bring that
/// back.
pub async fn rests_on(git: &Git, start: &str, commits: &[&str]) -> Result<bool> {
    let args = [
        &["rev-list", "-1", "--no-merges", start, "--not"],
        commits,
        &["--"],
    ]
    .concat();
    Ok(commits.contains(&start) || git.run(&args).await?.is_empty())
}
