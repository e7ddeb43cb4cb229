//! Finds the submodules of a worktree. Work in a submodule cannot land, since it belongs in another
//! repository.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Workspace;
use super::tree::{WorkState, Worktree};
use crate::attempt_dir::is_empty;
use crate::repo::guards::Finding;
use crate::repo::staging::as_path;
use crate::repo::trees::{self, Delta, GitPath};
use crate::repo::{Git, WorkspaceError, is_passing, object_format, records};

/// A submodule that is checked out, or in whose folder something was written all the same.
pub struct Submodule {
    pub path: GitPath,
    pub git: Git,
    pub head: Option<String>,
    /// The tree of the submodule's files. `edits` says how they differ from its `HEAD`.
    pub tree: String,
    pub edits: Vec<Delta>,
}

impl Worktree {
    /// Lists the submodules at any depth.
    pub(super) async fn submodules(&self) -> Result<Vec<Submodule>> {
        let mut open = vec![(GitPath::new(), self.repo.git())];
        let mut found = Vec::new();
        while let Some((prefix, parent)) = open.pop() {
            if !self
                .repo
                .path
                .join(as_path(&prefix))
                .join(".gitmodules")
                .exists()
            {
                continue;
            }
            let listed = parent.feed(&["ls-files", "-z", "--stage"], &[]).await?;
            let pointers: Vec<&[u8]> = records(&listed)
                .filter(|record| record.starts_with(b"160000 "))
                .collect();
            for record in pointers {
                let path = [
                    &prefix,
                    record
                        .splitn(2, |byte| *byte == b'\t')
                        .nth(1)
                        .unwrap_or_default(),
                ]
                .concat();
                let folder = self.repo.path.join(as_path(&path));
                let git = self.repo.git().in_worktree(&folder.join(".git"), &folder);
                let Ok(Some(head)) = git.find("HEAD").await else {
                    if folder.symlink_metadata().is_ok_and(|found| found.is_dir())
                        && !is_empty(&folder)
                    {
                        found.push(
                            plain_files(
                                path,
                                self.repo.git().in_worktree(&self.repo.admin, &folder),
                            )
                            .await?,
                        );
                    }
                    continue;
                };
                let tree = files(&git).await?;
                let edits = trees::diff(&git, &head, &tree).await?;
                open.push(([&path, &b"/"[..]].concat(), git.clone()));
                found.push(Submodule {
                    path,
                    git,
                    head: Some(head),
                    tree,
                    edits,
                });
            }
        }
        Ok(found)
    }

    /// True if the submodule has edits beyond those that `setup` made.
    pub(super) fn has_edits(&self, submodule: &Submodule) -> bool {
        let by_setup = self
            .submodule_edits
            .iter()
            .filter(|(path, _)| *path == submodule.path)
            .flat_map(|(_, edits)| edits);
        let by_setup: BTreeMap<_, _> = by_setup.map(|edit| (&edit.path, &edit.new)).collect();
        submodule
            .edits
            .iter()
            .any(|edit| by_setup.get(&edit.path) != Some(&&edit.new))
    }
}

/// Reads the files in the folder of a submodule that is not checked out. `git add` passes over them
/// in silence.
async fn plain_files(path: GitPath, git: Git) -> Result<Submodule> {
    let (staging, _index) = git.with_temp_index()?;
    let nothing = staging.run(&["write-tree"]).await?;
    staging
        .output(&["add", "--all", "--ignore-errors"], &[])
        .await?;
    let tree = staging.run(&["write-tree"]).await?;
    Ok(Submodule {
        edits: trees::diff(&git, &nothing, &tree).await?,
        path,
        git,
        head: None,
        tree,
    })
}

/// Returns a repository's files as a tree.
async fn files(git: &Git) -> Result<String> {
    if git
        .run(&[
            "status",
            "--porcelain",
            "--untracked-files=normal",
            "--ignore-submodules=dirty",
        ])
        .await?
        .is_empty()
    {
        return git.tree_of("HEAD").await;
    }
    let (git, _index) = git.with_temp_index()?;
    git.run(&["read-tree", "HEAD"]).await?;
    git.output(&["add", "--all", "--ignore-errors"], &[])
        .await?;
    git.run(&["write-tree"]).await
}

/// Resolves a URL from `.gitmodules`, which may be relative to the repository's own.
fn resolve(own: &str, url: &str) -> String {
    let mut base = own.trim_end_matches('/');
    let mut rest = url;
    let mut separator = "/";
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.into();
    }

    loop {
        if let Some(after) = rest.strip_prefix("../") {
            let at = base.rfind(['/', ':']).unwrap_or(0);
            separator = if base[at..].starts_with(':') {
                ":"
            } else {
                "/"
            };
            base = &base[..at];
            rest = after;
        } else if let Some(after) = rest.strip_prefix("./") {
            rest = after;
        } else {
            return format!("{base}{separator}{rest}");
        }
    }
}

impl Workspace<'_> {
    pub(super) async fn submodule_findings(
        &self,
        look: &WorkState,
    ) -> Result<Vec<Finding>, WorkspaceError> {
        let mut findings = Vec::new();
        for submodule in self.tree.submodules().await? {
            if self.tree.has_edits(&submodule) && !self.guards.allows(&submodule.path) {
                findings.push(Finding::SubmoduleEdits(trees::show(&submodule.path)));
            }
        }

        for delta in trees::diff_with_renames(&self.git(), &look.start, &look.tree).await? {
            if let Some(pointer) = delta.new_pointer()
                && delta.old != delta.new
                && !self.guards.allows(&delta.path)
                && !self
                    .can_fetch(&look.tree, &delta.name(), &pointer.id)
                    .await?
            {
                findings.push(Finding::SubmoduleCommit(delta.name()));
            }
        }
        Ok(findings)
    }

    /// True if a fresh clone of `tree` could get this commit for the submodule at `path`.
    async fn can_fetch(
        &self,
        tree: &str,
        path: &str,
        commit: &str,
    ) -> Result<bool, WorkspaceError> {
        let git = self.git();
        let blob = format!("{tree}:.gitmodules");
        let listed = git
            .output(&["config", "-z", "--blob", &blob, "--list"], &[])
            .await?
            .stdout;
        let listed = String::from_utf8_lossy(&listed);
        let settings = || {
            listed
                .split('\0')
                .filter_map(|record| record.split_once('\n'))
        };
        let name = settings()
            .filter(|(_, value)| *value == path)
            .find_map(|(key, _)| key.strip_suffix(".path"));
        let url = settings().find(|(key, _)| name.is_some() && key.strip_suffix(".url") == name);
        let Some(url) = url.map(|(_, url)| resolve(&self.repo.url, url)) else {
            return Ok(false);
        };

        // The work may have written that URL, so it gets only the protocols that `git submodule`
        // would allow.
        let folder = git.temp_dir()?;
        let probe = self
            .remote
            .git
            .clone()
            .with("GIT_DIR", folder.path())
            .with("GIT_PROTOCOL_FROM_USER", "0");
        probe
            .run(&[
                "init",
                "--quiet",
                "--bare",
                &format!("--object-format={}", object_format(commit)),
            ])
            .await?;
        let args = [
            "fetch",
            "--quiet",
            "--depth=1",
            "--no-tags",
            "--end-of-options",
            &url,
            commit,
        ];

        match self
            .remote
            .in_time("fetching a submodule of", probe.run(&args))
            .await?
        {
            Ok(_) => Ok(true),
            Err(error) if is_passing(&error) => Err(WorkspaceError::Later(
                format!("cannot fetch {url}: {error:#}"),
                None,
            )),
            Err(_) => Ok(false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::resolve;

    #[test]
    fn a_relative_url_starts_from_the_repositorys_own() {
        assert_eq!(
            resolve("https://host/acme/shop.git/", "../lib.git"),
            "https://host/acme/lib.git"
        );
        assert_eq!(
            resolve("git@host:acme/shop.git", "../../other/lib.git"),
            "git@host:other/lib.git"
        );
        assert_eq!(resolve("/srv/shop.git", "./lib"), "/srv/shop.git/lib");
        assert_eq!(
            resolve("/srv/shop.git", "https://host/lib"),
            "https://host/lib"
        );
    }
}
