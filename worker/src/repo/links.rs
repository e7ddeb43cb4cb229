//! The symbolic links of a tree, by which one file has several paths.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::commits::read_objects;
use super::git::Git;
use super::staging::as_path;
use super::trees::{Entry, GitPath};

/// A link to a link to a link is followed, and no longer chain.
const DEPTH: usize = 3;

/// The links of a tree, by the path that they lead to.
pub struct Links(BTreeMap<PathBuf, Vec<PathBuf>>);

/// Another path of a file.
pub struct Alias {
    pub path: GitPath,
    /// The same path, from the link's own name on.
    pub from_link: GitPath,
}

/// Returns where a link leads, relative to the root, or `None` if that is outside.
pub fn resolve(link: &Path, target: &Path) -> Option<PathBuf> {
    let mut resolved = link.parent()?.to_owned();
    for step in target.components() {
        match step {
            Component::Normal(name) => resolved.push(name),
            Component::CurDir => {}
            Component::ParentDir if resolved.pop() => {}
            Component::ParentDir | Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(resolved)
}

impl Links {
    pub async fn of(git: &Git, entries: &BTreeMap<GitPath, Entry>) -> Result<Self> {
        let links = entries
            .iter()
            .filter(|(_, entry)| !entry.is_file() && !entry.is_submodule());
        let (paths, ids): (Vec<_>, Vec<_>) = links
            .map(|(path, entry)| (as_path(path), entry.id.clone()))
            .unzip();
        let read = |_: &str, _: u64, blob: &mut dyn Read| {
            let mut target = Vec::new();
            blob.read_to_end(&mut target)
                .map(|_| target)
                .map_err(Into::into)
        };

        let mut by_target: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (path, target) in paths.into_iter().zip(read_objects(git, &ids, read).await?) {
            // A link that leads back to a folder above it would give its name to all that is there.
            if let Some(target) =
                resolve(path, as_path(&target)).filter(|target| !path.starts_with(target))
            {
                by_target.entry(target).or_default().push(path.to_owned());
            }
        }
        Ok(Self(by_target))
    }

    pub fn aliases(&self, path: &[u8]) -> Vec<Alias> {
        let mut found = Vec::new();
        let mut open = vec![(as_path(path).to_owned(), 0)];
        while let Some((path, depth)) = open.pop() {
            if depth >= DEPTH {
                continue;
            }
            for target in path.ancestors() {
                let rest = path.strip_prefix(target).expect("it is an ancestor");
                for link in self.0.get(target).into_iter().flatten() {
                    let alias: PathBuf = link.iter().chain(rest).collect();
                    let from_link: PathBuf = link.file_name().into_iter().chain(rest).collect();
                    let [path, from_link] =
                        [&alias, &from_link].map(|it| it.as_os_str().as_bytes().to_vec());
                    found.push(Alias { path, from_link });
                    open.push((alias, depth + 1));
                }
            }
        }
        found
    }
}
