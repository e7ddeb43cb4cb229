//! Compares and edits trees, with no files.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::git::{Git, records};

pub type GitPath = Vec<u8>;

const SUBMODULE: &str = "160000";
const LINK: &str = "120000";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub mode: String,
    pub id: String,
}

/// One path that differs between two trees.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delta {
    pub path: GitPath,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

/// The lines that a path gains and loses.
pub struct LineCount {
    pub path: GitPath,
    pub additions: u64,
    pub deletions: u64,
}

impl Entry {
    /// True for a pointer to a commit of another repository.
    pub fn is_submodule(&self) -> bool {
        self.mode == SUBMODULE
    }

    pub fn is_file(&self) -> bool {
        !self.is_submodule() && self.mode != LINK
    }
}

impl Delta {
    pub fn name(&self) -> String {
        show(&self.path)
    }

    /// Returns the commit that a submodule now points at, if the path is a submodule.
    pub fn new_pointer(&self) -> Option<&Entry> {
        self.new.as_ref().filter(|entry| entry.is_submodule())
    }
}

pub fn show(path: &[u8]) -> String {
    String::from_utf8_lossy(path).into_owned()
}

pub async fn diff(git: &Git, from: &str, to: &str) -> Result<Vec<Delta>> {
    compare(git, from, to, "--no-renames").await
}

/// Compares two trees. A file that was moved is one delta, whose `old` is from its former path.
pub async fn diff_with_renames(git: &Git, from: &str, to: &str) -> Result<Vec<Delta>> {
    compare(git, from, to, "--find-renames").await
}

async fn compare(git: &Git, from: &str, to: &str, renames: &str) -> Result<Vec<Delta>> {
    let args = [
        "diff-tree",
        "-r",
        "-z",
        "--raw",
        "--no-abbrev",
        "--ignore-submodules=none",
        renames,
        from,
        to,
    ];
    let listed = git.feed(&args, &[]).await?;
    let mut records = records(&listed);
    let mut deltas = Vec::new();

    while let Some(header) = records.next() {
        let header = show(header);
        let [old_mode, new_mode, old, new, status] = header
            .trim_start_matches(':')
            .split(' ')
            .collect::<Vec<_>>()[..]
        else {
            anyhow::bail!("cannot read git's comparison: {header}");
        };
        let path = records
            .nth(usize::from(status.starts_with('R')))
            .context("git's comparison is cut short")?;
        let entry = |mode: &str, id: &str| {
            (mode != "000000").then(|| Entry {
                mode: mode.into(),
                id: id.into(),
            })
        };
        deltas.push(Delta {
            path: path.into(),
            old: entry(old_mode, old),
            new: entry(new_mode, new),
        });
    }
    Ok(deltas)
}

/// Counts the lines that each path gains and loses. A binary file has none, and neither has a file
/// that was only moved.
pub async fn count_lines(git: &Git, from: &str, to: &str) -> Result<Vec<LineCount>> {
    let args = [
        "diff-tree",
        "-r",
        "-z",
        "--numstat",
        "--ignore-submodules=none",
        "--find-renames",
        from,
        to,
    ];
    let listed = git.feed(&args, &[]).await?;
    let mut records = records(&listed);
    let mut counts = Vec::new();

    while let Some(record) = records.next() {
        let mut fields = record.splitn(3, |byte| *byte == b'\t');
        let mut number = || {
            fields
                .next()
                .and_then(|field| show(field).parse().ok())
                .unwrap_or(0)
        };
        let additions = number();
        let deletions = number();
        // A move has its two paths in records of their own.
        let path = fields
            .next()
            .filter(|path| !path.is_empty())
            .or_else(|| records.nth(1));
        counts.push(LineCount {
            path: path.unwrap_or_default().into(),
            additions,
            deletions,
        });
    }
    Ok(counts)
}

/// Splits a record of `ls-tree` or `ls-files --stage` into its three words and its path.
pub(super) fn split_record(record: &[u8]) -> Option<([&str; 3], &[u8])> {
    let tab = record.iter().position(|byte| *byte == b'\t')?;
    let words: Vec<&str> = str::from_utf8(&record[..tab]).ok()?.split(' ').collect();
    Some((words.try_into().ok()?, &record[tab + 1..]))
}

pub async fn entries(git: &Git, tree: &str) -> Result<BTreeMap<GitPath, Entry>> {
    let listed = git
        .feed(&["ls-tree", "-r", "-z", "--full-tree", tree], &[])
        .await?;
    let entry = |([mode, _, id], path): ([&str; 3], &[u8])| {
        (
            path.into(),
            Entry {
                mode: mode.into(),
                id: id.into(),
            },
        )
    };
    Ok(records(&listed)
        .filter_map(split_record)
        .map(entry)
        .collect())
}

/// Sets these paths in the index that `git` uses. `like` is any object's name, for its length.
pub(super) async fn put_in_index(
    git: &Git,
    edits: &[(GitPath, Option<Entry>)],
    like: &str,
) -> Result<()> {
    let nothing = Entry {
        mode: "0".into(),
        id: "0".repeat(like.len()),
    };
    // Removals go first, since a file may take the place of a folder.
    let (removals, others): (Vec<_>, Vec<_>) = edits.iter().partition(|(_, entry)| entry.is_none());
    let mut input = Vec::new();
    for (path, entry) in removals.into_iter().chain(others) {
        let Entry { mode, id } = entry.as_ref().unwrap_or(&nothing);
        input.extend([format!("{mode} {id}\t").as_bytes(), path, b"\0"].concat());
    }
    git.feed(&["update-index", "-z", "--index-info"], &input)
        .await
        .map(drop)
}

/// Returns the tree with these paths set or removed.
pub async fn edit(git: &Git, tree: &str, edits: &[(GitPath, Option<Entry>)]) -> Result<String> {
    if edits.is_empty() {
        return Ok(tree.into());
    }
    let (git, _index) = git.with_temp_index()?;
    git.run(&["read-tree", tree]).await?;
    put_in_index(&git, edits, tree).await?;
    git.run(&["write-tree"]).await
}

/// Takes back these edits, as far as the tree still has them. Content and mode count apart: a file
/// that was given another mode is the same file, and a file that was edited since does not keep a
/// mode that is to be taken back.
pub async fn revert(git: &Git, tree: &str, unwanted: &[Delta]) -> Result<String> {
    if unwanted.is_empty() {
        return Ok(tree.into());
    }
    let present = entries(git, tree).await?;
    let mut edits = Vec::new();

    for Delta { path, old, new } in unwanted {
        let now = present.get(path);
        let wanted = match (old, new, now) {
            (_, None, None) => old.clone(),
            (None, Some(new), Some(now)) if now.id == new.id => None,
            (Some(old), Some(new), Some(now))
                if [old, new, now].iter().all(|entry| entry.is_file()) =>
            {
                Some(Entry {
                    mode: if now.mode == new.mode {
                        &old.mode
                    } else {
                        &now.mode
                    }
                    .clone(),
                    id: if now.id == new.id { &old.id } else { &now.id }.clone(),
                })
            }
            (Some(old), Some(new), Some(now)) if now.id == new.id => Some(old.clone()),
            _ => continue,
        };
        if wanted.as_ref() != now {
            edits.push((path.clone(), wanted));
        }
    }
    edit(git, tree, &edits).await
}

/// Plumbing, so that no setting of the user's changes the diff.
pub const PATCH: [&str; 4] = ["diff-tree", "-r", "--patch", "--no-ext-diff"];

/// Returns the first `limit` bytes of a change's unified diff, and a file that goes on from there.
pub async fn read_patch(
    git: &Git,
    change: &super::apply::Change,
    limit: usize,
) -> Result<(Vec<u8>, std::fs::File)> {
    let args = [&PATCH[..], &["-M", &change.start, &change.head]].concat();
    let mut file = git
        .clone()
        .set("core.quotePath=false")
        .spool(&args, b"")
        .await?;
    let mut start = Vec::new();
    (&mut file).take(limit as u64).read_to_end(&mut start)?;
    Ok((start, file))
}
