//! The guards that read files and messages: secrets, conflict markers, large files, and pointers to
//! missing content.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::Read;

use anyhow::Result;
use laneway_model::limits::{ARGUMENT_BYTES, MIB};

use super::secrets::{Certainty, Hit, Secrets};
use super::{Finding, Guards, MAX_FILE};
use crate::repo::commits::{Commit, read_objects};
use crate::repo::trees::{self, Delta, Entry};
use crate::repo::{Remote, WorkspaceError, lfs};

/// A file is read in pieces, which overlap by as much as the longest secret.
const PIECE_BYTES: usize = 8 * MIB;

#[derive(Default)]
struct Scan {
    size: u64,
    secrets: BTreeSet<Hit>,
    markers: usize,
    lacks_lfs_content: bool,
}

/// Counts the lines that open a conflict, or that close a conflict after its middle line.
fn count_markers(text: &[u8]) -> usize {
    if text.iter().take(8000).any(|byte| *byte == 0) {
        return 0;
    }
    let mut count = 0;
    let mut has_had_middle = false;
    for line in text
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii_end)
    {
        has_had_middle |= line == b"=======";
        count += usize::from(
            line.starts_with(b"<<<<<<< ") || (has_had_middle && line.starts_with(b">>>>>>> ")),
        );
    }
    count
}

/// Adds what a file has to `found`. If the file is a pointer, returns the id of its content in Git
/// LFS.
fn scan(secrets: &Secrets, file: &mut dyn Read, found: &mut Scan) -> Result<Option<String>> {
    let mut piece = Vec::new();
    loop {
        let is_last = file.take(PIECE_BYTES as u64).read_to_end(&mut piece)? < PIECE_BYTES;
        found.secrets.extend(secrets.find(&piece));
        found.markers += count_markers(&piece);
        if is_last {
            return Ok(lfs::pointer(&piece));
        }
        piece.drain(..piece.len() - ARGUMENT_BYTES);
    }
}

fn blob(entry: &Option<Entry>) -> Option<&String> {
    entry
        .as_ref()
        .filter(|entry| !entry.is_submodule())
        .map(|entry| &entry.id)
}

impl Guards {
    /// Returns the findings in what the change from `start` to `tree` adds.
    pub async fn read_change(
        &self,
        remote: &Remote,
        start: &str,
        tree: &str,
    ) -> Result<Vec<Finding>, WorkspaceError> {
        let deltas = trees::diff_with_renames(&remote.clone.git(), start, tree).await?;
        self.read(remote, start, &deltas).await
    }

    /// Returns the findings in what pushing these commits would add: their messages, and each
    /// version of a file that the remote lacks.
    pub async fn read_history(
        &self,
        remote: &Remote,
        start: &str,
        commits: &[Commit],
    ) -> Result<Vec<Finding>, WorkspaceError> {
        if commits.is_empty() {
            return Ok(Vec::new());
        }
        let git = remote.clone.git();
        let ids: String = commits
            .iter()
            .map(|commit| format!("{}\n", commit.id))
            .collect();
        let args = [
            "rev-list",
            "--objects",
            "--no-object-names",
            "--stdin",
            "--not",
            start,
            "--remotes=origin",
        ];
        let unpushed =
            String::from_utf8_lossy(&git.feed(&args, ids.as_bytes()).await?).into_owned();
        let unpushed: HashSet<&str> = unpushed.lines().collect();

        let mut findings = Vec::new();
        let mut deltas = Vec::new();
        for commit in commits {
            let parent = commit.parents.first().map_or(start, String::as_str);
            let mut edits = trees::diff_with_renames(&git, parent, &commit.tree).await?;
            // What a merge takes from the base is no news to the remote.
            edits.retain(|edit| {
                commit.parents.len() < 2
                    || blob(&edit.new).is_some_and(|id| unpushed.contains(&**id))
            });
            deltas.extend(edits);
            if let Some(hit) = self
                .first_real(remote, start, self.secrets.find(commit.message.as_bytes()))
                .await?
            {
                findings.push(Finding::Secret {
                    place: "the message of a commit".into(),
                    kind: hit.kind,
                });
            }
        }

        findings.extend(self.read(remote, start, &deltas).await?);
        Ok(findings)
    }

    async fn read(
        &self,
        remote: &Remote,
        start: &str,
        deltas: &[Delta],
    ) -> Result<Vec<Finding>, WorkspaceError> {
        let added: Vec<&Delta> = deltas
            .iter()
            .filter(|it| blob(&it.new).is_some() && blob(&it.new) != blob(&it.old))
            .collect();
        let mut scans = self
            .scan(remote, added.iter().filter_map(|delta| blob(&delta.new)))
            .await?;

        // What a file had before is not what the change adds.
        let is_suspect = |scan: &Scan| scan.markers > 0 || !scan.secrets.is_empty();
        let suspects = added
            .iter()
            .filter(|delta| blob(&delta.new).is_some_and(|id| is_suspect(&scans[id])));
        let olds: Vec<&String> = suspects.filter_map(|delta| blob(&delta.old)).collect();
        scans.append(&mut self.scan(remote, olds.into_iter()).await?);

        let mut findings = Vec::new();
        let nothing = Scan::default();
        let limit = self.settings.max_file.unwrap_or(MAX_FILE);
        for delta in added {
            let path = delta.name();
            let is_allowed = self.allows(&delta.path);
            let id = blob(&delta.new).expect("it was added");
            let new = &scans[id];
            let old = blob(&delta.old)
                .and_then(|id| scans.get(id))
                .unwrap_or(&nothing);

            let mut hits: BTreeSet<Hit> = new.secrets.difference(&old.secrets).cloned().collect();
            hits.retain(|hit| !is_allowed || hit.certainty != Certainty::ByForm);
            if let Some(hit) = self.first_real(remote, start, hits).await? {
                findings.push(Finding::Secret {
                    place: path.clone(),
                    kind: hit.kind,
                });
            }
            if is_allowed {
                continue;
            }
            if new.markers > old.markers {
                findings.push(Finding::ConflictMarkers(path.clone()));
            }
            if new.size > limit {
                findings.push(Finding::LargeFile {
                    path: path.clone(),
                    size: new.size,
                    limit,
                });
            }
            if new.lacks_lfs_content && !lfs::can_get(remote, start, id).await? {
                findings.push(Finding::LfsContentMissing(path));
            }
        }

        for delta in deltas.iter().filter(|delta| delta.new.is_some()) {
            if let Some(hit) = self
                .first_real(remote, start, self.secrets.find(&delta.path))
                .await?
            {
                let name = delta.name().replace(&trees::show(&hit.value), "***");
                findings.push(Finding::Secret {
                    place: format!("the name of {name}"),
                    kind: hit.kind,
                });
            }
        }
        Ok(findings)
    }

    async fn scan(
        &self,
        remote: &Remote,
        blobs: impl Iterator<Item = &String>,
    ) -> Result<BTreeMap<String, Scan>> {
        let ids: Vec<String> = blobs
            .cloned()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let secrets = self.secrets.clone();
        let clone = remote.clone.path.clone();
        let read = move |id: &str, size: u64, file: &mut dyn Read| {
            let mut found = Scan {
                size,
                ..Scan::default()
            };
            if let Some(content) = scan(&secrets, file, &mut found)? {
                match File::open(lfs::content(&clone, &content)) {
                    Ok(mut content) => _ = scan(&secrets, &mut content, &mut found)?,
                    Err(_) => found.lacks_lfs_content = true,
                }
            }
            Ok((id.to_owned(), found))
        };
        Ok(read_objects(&remote.clone.git(), &ids, read)
            .await?
            .into_iter()
            .collect())
    }

    /// Returns the first hit that counts. A hit that only may be a secret does not count if `start`
    /// has it already.
    async fn first_real(
        &self,
        remote: &Remote,
        start: &str,
        hits: BTreeSet<Hit>,
    ) -> Result<Option<Hit>> {
        for hit in hits {
            // The value goes on standard input, since others can read a command line. Each line of
            // it is a pattern of its own.
            let args = [
                "grep",
                "--quiet",
                "--text",
                "--fixed-strings",
                "--all-match",
                "-f",
                "-",
                start,
                "--",
            ];
            if hit.certainty == Certainty::Known
                || remote.clone.git().output(&args, &hit.value).await?.code != Some(0)
            {
                return Ok(Some(hit));
            }
        }
        Ok(None)
    }
}
