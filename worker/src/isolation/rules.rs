//! A sandbox's rules, resolved against the file system as it is now.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Hidden,
    /// The path can at least be read. This takes nothing from a writable folder around it.
    Read,
    /// The path can be read, and a socket there may be used.
    Exposed,
    /// The path can at most be read, even within a writable folder. Only bubblewrap can enforce
    /// that.
    ReadOnly,
    Write,
}

/// The file system as a sandbox shows it. All that no rule covers can be read.
pub struct View {
    /// The rules by real path, so each folder comes before what it holds.
    pub paths: BTreeMap<PathBuf, Access>,
    /// The links by which the rules named what is shown, each with its target.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub links: BTreeMap<PathBuf, PathBuf>,
}

impl View {
    pub fn resolve(rules: &[(Access, PathBuf)]) -> Self {
        let mut named = BTreeMap::new();
        let mut links = BTreeMap::new();
        for (access, path) in rules {
            let Ok(real) = path.canonicalize() else {
                continue;
            };
            if *access != Access::Hidden && real != *path {
                note_links(path, &mut links);
            }
            named.insert(real, *access);
        }

        let mut view = Self {
            paths: BTreeMap::new(),
            links,
        };
        for (path, access) in named {
            let adds_nothing = match (access, view.access(&path)) {
                (Access::Hidden, around) => around == Access::Hidden,
                (Access::Read, around) => around != Access::Hidden,
                (Access::Exposed, around) => around == Access::Write,
                (Access::ReadOnly | Access::Write, _) => false,
            };
            if !adds_nothing {
                view.paths.insert(path, access);
            }
        }
        view
    }

    /// Returns the access to a path that has no link in it.
    pub fn access(&self, path: &Path) -> Access {
        path.ancestors()
            .find_map(|folder| self.paths.get(folder))
            .copied()
            .unwrap_or(Access::Read)
    }

    pub fn hidden(&self) -> impl Iterator<Item = &Path> {
        self.paths
            .iter()
            .filter(|(_, access)| **access == Access::Hidden)
            .map(|(path, _)| path.as_path())
    }

    /// Returns a hidden path that lies within a writable folder, with that folder.
    pub fn hidden_within_writable(&self) -> Option<(&Path, &Path)> {
        self.hidden().find_map(|path| {
            Some((
                path,
                path.ancestors()
                    .find(|folder| self.paths.get(*folder) == Some(&Access::Write))?,
            ))
        })
    }
}

/// Adds each link that is followed on the way to `path`, which must exist.
fn note_links(path: &Path, links: &mut BTreeMap<PathBuf, PathBuf>) {
    for step in path.ancestors() {
        let Ok(target) = std::fs::read_link(step) else {
            continue;
        };
        let folder = step.parent().and_then(|folder| folder.canonicalize().ok());
        let Some((folder, name)) = folder.zip(step.file_name()) else {
            continue;
        };
        if links.insert(folder.join(name), target.clone()).is_none() {
            note_links(&folder.join(target), links);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_rule_decides_and_a_readable_path_stays_writable_in_a_workspace() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["work/bin", "work/key", "tools/v1/bin"] {
            std::fs::create_dir_all(root.join(name)).unwrap();
        }

        std::os::unix::fs::symlink("v1", root.join("tools/current")).unwrap();
        let rules = [
            (Access::Read, "work/bin"),
            (Access::Read, "tools/current/bin"),
            (Access::Read, "absent"),
            (Access::Hidden, ""),
            (Access::Write, "work"),
            (Access::Hidden, "work/key"),
        ];

        let view = View::resolve(&rules.map(|(access, name)| (access, root.join(name))));

        let seen =
            ["work/bin", "work/key/a", "tools/v1/bin/a", "tools/v1", ".."].map(|name| match name {
                ".." => view.access(root.parent().unwrap()),
                name => view.access(&root.join(name)),
            });
        assert_eq!(
            seen,
            [
                Access::Write,
                Access::Hidden,
                Access::Read,
                Access::Hidden,
                Access::Read
            ]
        );
        assert_eq!(view.links[&root.join("tools/current")], Path::new("v1"));
        assert_eq!(
            view.hidden_within_writable(),
            Some((&*root.join("work/key"), &*root.join("work")))
        );
    }
}
