//! A lane's inputs, and the key that they make together with its work.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use blake3::{Hash, Hasher};

use super::bundle::copy;

/// Each file, in order, with its hash.
pub struct Inputs(Vec<(PathBuf, Hash)>);

/// A link to a file counts as that file, and any other as its text.
fn hash(path: &Path) -> io::Result<Hash> {
    let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
    let opened = rustix::fs::open(path, flags, rustix::fs::Mode::empty()).map(File::from).map_err(io::Error::from);
    match opened.and_then(|file| Ok((file.metadata()?, file))) {
        Ok((found, file)) if found.is_file() => {
            let executes = u8::from(found.permissions().mode() & 0o100 != 0);
            Ok(Hasher::new().update(&[executes]).update(copy(file, io::sink())?.1.as_bytes()).finalize())
        }
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error),
        Ok(_) | Err(_) => Ok(Hasher::new().update(&[2]).update(fs::read_link(path)?.as_os_str().as_bytes()).finalize()),
    }
}

impl Inputs {
    pub fn read(root: &Path, paths: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let read = |path: PathBuf| {
            let hash = hash(&root.join(&path)).with_context(|| format!("cannot read the input {}", path.display()))?;
            Ok((path, hash))
        };
        paths.into_iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// `passed` has the values of `pass_env`, whose names are part of `work`.
    pub fn key(&self, work: &[u8], passed: &[Option<String>]) -> Hash {
        let mut hasher = Hasher::new_derive_key("laneway cache key 1");
        let mut add = |part: &[u8]| _ = hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        [work, std::env::consts::OS.as_bytes(), std::env::consts::ARCH.as_bytes()].into_iter().for_each(&mut add);
        passed.iter().for_each(|value| add(value.as_ref().map_or(b"\0", String::as_bytes)));
        for (path, hash) in &self.0 {
            add(path.as_os_str().as_bytes());
            add(hash.as_bytes());
        }
        hasher.finalize()
    }

    /// One that is no longer what it was.
    pub fn changed(&self, root: &Path) -> Option<&Path> {
        self.0.iter().find(|(path, was)| hash(&root.join(path)).ok() != Some(*was)).map(|(path, _)| &**path)
    }

    /// Puts them at the same places relative to `stage`, all of which lie below `top`.
    pub fn copy(&self, root: &Path, stage: &Path, top: &Path) -> Result<()> {
        for (path, _) in &self.0 {
            let mut to = stage.to_owned();
            path.iter().for_each(|name| if name == ".." { _ = to != top && to.pop() } else { to.push(name) });
            let from = root.join(path);
            let copied = fs::create_dir_all(to.parent().unwrap_or(top)).and_then(|()| match from.is_file() {
                true => fs::copy(&from, &to).map(drop),
                false => std::os::unix::fs::symlink(from.canonicalize().unwrap_or(from), &to),
            });
            copied.with_context(|| format!("cannot copy the input {}", path.display()))?;
        }
        Ok(())
    }
}
