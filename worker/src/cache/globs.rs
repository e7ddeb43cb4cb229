//! The globs of `inputs` and `outputs`, and the files that they stand for.
//!
//! A glob is matched a name at a time, so that only the folders which can hold a match are read.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, FileType};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use anyhow::{Context, Result, anyhow};
use globset::{GlobBuilder, GlobMatcher};

/// No wildcard matches in this folder, and no output may lie in it.
pub const GIT: &str = ".git";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Inputs may lie above the workspace, or behind a link.
    Inputs,
    Outputs,
}

enum Part {
    Name(String),
    Wild(GlobMatcher),
    AnyDepth,
}

struct Glob {
    text: String,
    parts: Vec<Part>,
}

pub struct Globs {
    kind: Kind,
    wanted: Vec<Glob>,
    unwanted: Vec<Glob>,
}

#[derive(Default)]
pub struct Found {
    /// Files and links, relative to the root.
    pub paths: BTreeSet<PathBuf>,
    /// Empty folders are listed only for outputs.
    pub empty_folders: BTreeSet<PathBuf>,
    /// The globs that gave nothing.
    pub idle: Vec<String>,
}

/// Compiles a wildcard, or takes it from a cache. Compiling costs more than most walks, and a batch
/// has few different wildcards.
fn wildcard(name: &str) -> Result<GlobMatcher, String> {
    static KNOWN: LazyLock<Mutex<HashMap<String, GlobMatcher>>> = LazyLock::new(Mutex::default);
    let mut known = KNOWN.lock().expect("no holder panics");
    if let Some(matcher) = known.get(name) {
        return Ok(matcher.clone());
    }
    let glob = GlobBuilder::new(name)
        .backslash_escape(true)
        .empty_alternates(true)
        .build();
    let matcher = glob
        .map_err(|error| format!("is not a glob: {}", error.kind()))?
        .compile_matcher();
    if known.len() >= 256 {
        known.clear();
    }
    Ok(known.entry(name.into()).or_insert(matcher).clone())
}

impl Glob {
    fn parse(text: &str, kind: Kind) -> Result<Self, String> {
        if text.is_empty() || text.contains('\0') {
            return Err("is not a glob".into());
        }
        if text.starts_with('/') || text.starts_with("~/") {
            return Err("is not relative to the lane's workspace".into());
        }

        let mut parts = Vec::new();
        for name in text.split('/').filter(|name| !["", "."].contains(name)) {
            match name {
                ".." if kind == Kind::Outputs => return Err("leaves the lane's workspace".into()),
                GIT if kind == Kind::Outputs => return Err("is inside `.git`".into()),
                _ if name.matches('{').count() > name.matches('}').count()
                    && text.contains('}') =>
                {
                    return Err("has a `/` between braces; write a glob for each".into());
                }
                "**" if matches!(parts.last(), Some(Part::AnyDepth)) => {}
                "**" => parts.push(Part::AnyDepth),
                _ if name.contains(['*', '?', '[', '{', '}', '\\']) => {
                    parts.push(Part::Wild(wildcard(name)?))
                }
                _ => parts.push(Part::Name(name.into())),
            }
        }

        // A folder stands for all that it holds anyway.
        parts.pop_if(|last| matches!(last, Part::AnyDepth));
        Ok(Self {
            text: text.into(),
            parts,
        })
    }
}

/// True if the glob matches the path, or a folder above it.
fn covers(parts: &[Part], names: &[&OsStr]) -> bool {
    match (parts, names) {
        ([], _) => true,
        ([Part::AnyDepth, rest @ ..], _) => {
            (0..names.len()).any(|skipped| covers(rest, &names[skipped..]))
        }
        ([Part::Name(own), rest @ ..], [name, names @ ..]) => {
            OsStr::new(own) == *name && covers(rest, names)
        }
        ([Part::Wild(glob), rest @ ..], [name, names @ ..]) => {
            glob.is_match(name) && covers(rest, names)
        }
        (_, []) => false,
    }
}

fn any_covers(globs: &[Glob], path: &Path) -> bool {
    let names: Vec<&OsStr> = if globs.is_empty() {
        Vec::new()
    } else {
        path.iter().collect()
    };
    globs.iter().any(|glob| covers(&glob.parts, &names))
}

/// Says what is wrong with one glob, if anything.
pub fn check(text: &str, kind: Kind) -> Result<(), String> {
    Glob::parse(text.strip_prefix('!').unwrap_or(text), kind).map(drop)
}

impl Globs {
    pub fn new(texts: &[String], kind: Kind) -> Result<Self> {
        let mut globs = Self {
            kind,
            wanted: Vec::new(),
            unwanted: Vec::new(),
        };
        for text in texts {
            let list = if text.starts_with('!') {
                &mut globs.unwanted
            } else {
                &mut globs.wanted
            };
            let glob = Glob::parse(text.strip_prefix('!').unwrap_or(text), kind);
            list.push(glob.map_err(|cause| anyhow!("`{text}` {cause}"))?);
        }
        Ok(globs)
    }

    pub fn covers(&self, path: &Path) -> bool {
        any_covers(&self.wanted, path) && !any_covers(&self.unwanted, path)
    }

    /// Finds what the globs match below `root`. It leaves out the folder `hidden`, which is
    /// absolute.
    pub fn find(&self, root: &Path, hidden: &Path) -> Result<Found> {
        let mut found = Found::default();
        for glob in &self.wanted {
            let mut walk = Walk {
                globs: self,
                root,
                hidden,
                found: Found::default(),
                left_by_links: Vec::new(),
            };
            walk.enter(Path::new(""), &glob.parts)?;
            let Found {
                paths,
                empty_folders,
                ..
            } = walk.found;
            found
                .idle
                .extend((paths.is_empty() && empty_folders.is_empty()).then(|| glob.text.clone()));
            found.paths.extend(paths);
            found.empty_folders.extend(empty_folders);
        }
        Ok(found)
    }
}

struct Walk<'a> {
    globs: &'a Globs,
    root: &'a Path,
    hidden: &'a Path,
    found: Found,
    /// The real paths of the folders that hold the links on the way here.
    left_by_links: Vec<PathBuf>,
}

fn unless_absent<T>(outcome: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match outcome {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        outcome => outcome
            .map(Some)
            .with_context(|| format!("cannot read {}", path.display())),
    }
}

impl Walk<'_> {
    fn enter(&mut self, folder: &Path, parts: &[Part]) -> Result<()> {
        if let [Part::Name(name), rest @ ..] = parts {
            let path = folder.join(name);
            let whole = self.root.join(folder).join(name);
            let found = if self.globs.kind == Kind::Inputs {
                whole.metadata()
            } else {
                whole.symlink_metadata()
            };
            return unless_absent(found, &whole)?
                .map_or(Ok(()), |found| self.meet(path, found.file_type(), rest));
        }

        if let [Part::AnyDepth, rest @ ..] = parts {
            self.enter(folder, rest)?;
        }
        let whole = self.root.join(folder);

        for entry in unless_absent(fs::read_dir(&whole), &whole)?
            .into_iter()
            .flatten()
        {
            let entry = entry.with_context(|| format!("cannot read {}", whole.display()))?;
            let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else {
                continue;
            };
            match parts {
                _ if name == GIT || (kind.is_dir() && entry.path() == self.hidden) => {}
                [Part::Wild(glob), ..] if !glob.is_match(&name) => {}
                [Part::Wild(_), rest @ ..] => self.meet(folder.join(name), kind, rest)?,
                _ => self.meet(folder.join(name), kind, parts)?,
            }
        }
        Ok(())
    }

    fn meet(&mut self, path: PathBuf, kind: FileType, rest: &[Part]) -> Result<()> {
        if any_covers(&self.globs.unwanted, &path) {
            return Ok(());
        }
        if kind.is_dir() {
            let count = |found: &Found| found.paths.len() + found.empty_folders.len();
            let before = count(&self.found);
            self.enter(&path, rest)?;
            if self.globs.kind == Kind::Outputs && rest.is_empty() && count(&self.found) == before {
                self.found.empty_folders.insert(path);
            }
        } else if rest.is_empty() && (kind.is_file() || kind.is_symlink()) {
            self.found.paths.insert(path);
        } else if kind.is_symlink() && self.globs.kind == Kind::Inputs {
            self.follow(&path, rest)?;
        }
        Ok(())
    }

    /// Follows a link to a folder. `**` does not go back to a folder above the way that it came,
    /// which would never end.
    fn follow(&mut self, link: &Path, rest: &[Part]) -> Result<()> {
        let whole = self.root.join(link);
        let (Ok(target), Ok(here)) = (
            whole.canonicalize(),
            whole.with_file_name("").canonicalize(),
        ) else {
            return Ok(());
        };

        self.left_by_links.push(here);
        let is_a_loop = matches!(rest, [Part::AnyDepth, ..])
            && self
                .left_by_links
                .iter()
                .any(|left| left.starts_with(&target));
        if !is_a_loop && !target.starts_with(self.hidden) {
            self.enter(link, rest)?;
        }

        self.left_by_links.pop();
        Ok(())
    }
}
