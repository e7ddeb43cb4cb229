//! A bundle: a lane's outputs in one file, with a hash for each. `cache.proto` has the format.
//!
//! A bundle may come from anywhere. Nothing is unpacked until all of it is checked, and nothing is
//! written through a link.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use blake3::{Hash, Hasher};
use laneway_model::limits::{CHECKPOINT_BYTES, HASH_BYTES};
use laneway_proto::{BundledFile, BundledFolder, Manifest};
use laneway_runtime::system::random_uid;
use prost::Message;
use rustix::fs::{
    AtFlags, Mode, OFlags, mkdirat, openat, readlinkat, renameat, symlinkat, unlinkat,
};
use rustix::io::Errno;

use super::globs::{Found, GIT};
use crate::attempt_dir::open_within;
use crate::repo::staging::as_path;

const TRAILER: u64 = 4 + HASH_BYTES as u64;
const LINK_BYTES: u64 = 4096;
const NO_LINK: OFlags = OFlags::NOFOLLOW
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK);

pub struct Bundle {
    pub file: File,
    pub manifest: Manifest,
}

pub fn path_of(file: &BundledFile) -> &Path {
    as_path(&file.path)
}

pub fn to_wire(path: &Path) -> bytes::Bytes {
    path.as_os_str().as_bytes().to_vec().into()
}

/// Describes a file as a bundle would list it.
pub fn describe(root: &Path, path: &Path) -> Option<BundledFile> {
    pack_one(root, path, u64::MAX, io::sink()).ok()
}

/// Copies all of `from`, and returns the size and the hash of what it has copied.
pub fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<(u64, Hash)> {
    let mut hasher = Hasher::new();
    let mut buffer = [0; 1 << 14];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok((hasher.count(), hasher.finalize())),
            Ok(size) => {
                hasher.update(&buffer[..size]);
                to.write_all(&buffer[..size])?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// True if a link's target stays within the workspace. `..` may come only first, since after the
/// name of another link it could lead anywhere.
fn stays_within(link: &Path, target: &Path) -> bool {
    let mut steps = target
        .components()
        .filter(|step| *step != Component::CurDir)
        .peekable();
    let ups = std::iter::from_fn(|| steps.next_if_eq(&Component::ParentDir)).count();
    ups < link.iter().count() && steps.all(|step| matches!(step, Component::Normal(_)))
}

fn is_plain(path: &Path) -> bool {
    let is_a_name = |name: &[u8]| {
        ![&b""[..], b".", b".."].contains(&name) && !name.eq_ignore_ascii_case(GIT.as_bytes())
    };
    path.as_os_str()
        .as_bytes()
        .split(|byte| *byte == b'/')
        .all(is_a_name)
}

impl Bundle {
    /// Packs what was `found` into `file`, which is empty. `manifest` lists no files yet.
    pub fn pack(root: &Path, found: &Found, mut manifest: Manifest, file: File) -> Result<Self> {
        let mut out = BufWriter::new(&file);
        let mut left = CHECKPOINT_BYTES;
        manifest.empty_folders = found
            .empty_folders
            .iter()
            .map(|folder| to_wire(folder))
            .collect();
        manifest.folders = list_folders(root, found).context("cannot keep the outputs' folders")?;

        for path in &found.paths {
            let packed = pack_one(root, path, left, &mut out);
            let packed =
                packed.with_context(|| format!("cannot keep the output {}", path.display()))?;
            left = left.saturating_sub(packed.size + packed.encoded_len() as u64 + 8);
            ensure!(left > 1 << 20, "its outputs are above the limit of 4 GiB");
            manifest.files.push(packed);
        }

        let encoded = manifest.encode_to_vec();
        let length = (encoded.len() as u32).to_le_bytes();
        let hash = blake3::hash(&encoded);
        let trailer = [&encoded[..], &length, hash.as_bytes()];
        trailer
            .into_iter()
            .try_for_each(|part| out.write_all(part))
            .and(out.flush())
            .context("cannot keep the outputs")?;
        drop(out);
        Ok(Self { file, manifest })
    }

    /// Reads and checks the whole bundle. An error says what is wrong with it.
    pub fn open(file: File) -> Result<Self> {
        let end = file
            .metadata()?
            .len()
            .checked_sub(TRAILER)
            .context("it is cut short")?;
        let mut trailer = [0; TRAILER as usize];
        file.read_exact_at(&mut trailer, end)?;
        let (length, hash) = trailer.split_first_chunk().expect("a trailer is longer");
        let start = end
            .checked_sub(u32::from_le_bytes(*length).into())
            .context("it is cut short")?;
        let mut encoded = vec![0; (end - start) as usize];
        file.read_exact_at(&mut encoded, start)?;
        ensure!(
            blake3::hash(&encoded) == *hash,
            "its list of files does not fit its hash"
        );

        let bundle = Self {
            file,
            manifest: Manifest::decode(&encoded[..])?,
        };
        let mut offset = 0;
        for listed in &bundle.manifest.files {
            let path = path_of(listed);
            let mut target = Vec::new();
            ensure!(
                is_plain(path) && (!listed.link || listed.size < LINK_BYTES),
                "it names {}",
                path.display()
            );
            let content = bundle.content(offset, listed)?;
            let (size, hash) = if listed.link {
                copy(content, &mut target)?
            } else {
                copy(content, io::sink())?
            };
            ensure!(
                size == listed.size && hash == *listed.hash,
                "{} does not fit its hash",
                path.display()
            );
            ensure!(
                stays_within(path, OsStr::from_bytes(&target).as_ref()),
                "{} leads outside",
                path.display()
            );
            offset += size;
        }

        ensure!(offset == start, "it holds more than it lists");
        let mut folders = bundle
            .empty_folders()
            .chain(bundle.folder_modes().into_keys());
        ensure!(folders.all(is_plain), "it names a folder outside");
        drop(folders);
        Ok(bundle)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.manifest.files.iter().map(path_of)
    }

    pub fn empty_folders(&self) -> impl Iterator<Item = &Path> {
        self.manifest
            .empty_folders
            .iter()
            .map(|folder| as_path(folder))
    }

    pub fn folder_modes(&self) -> BTreeMap<&Path, u32> {
        self.manifest
            .folders
            .iter()
            .map(|folder| (as_path(&folder.path), folder.mode))
            .collect()
    }

    /// Hashes the files' names, contents and rights to execute.
    pub fn fingerprint(&self) -> Hash {
        let files = self.manifest.files.iter().map(|file| BundledFile {
            mode: file.mode & 0o100,
            ..file.clone()
        });
        blake3::hash(
            &Manifest {
                files: files.collect(),
                ..Manifest::default()
            }
            .encode_to_vec(),
        )
    }

    /// Returns the files that only one of the two bundles has, or that differ between them.
    pub fn differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a Path> {
        let all = |bundle: &'a Self| -> BTreeSet<_> {
            bundle
                .manifest
                .files
                .iter()
                .map(|file| (path_of(file), &file.hash, file.mode & 0o100, file.link))
                .collect()
        };
        all(self)
            .symmetric_difference(&all(other))
            .map(|(path, ..)| *path)
            .collect()
    }

    fn content(&self, offset: u64, listed: &BundledFile) -> io::Result<impl Read> {
        (&self.file).seek(SeekFrom::Start(offset))?;
        Ok((&self.file).take(listed.size))
    }

    /// Writes the files below `root`. A file that has the right content already is not touched, and
    /// each other file appears whole.
    pub fn unpack(&self, root: &Path, overwrite: bool) -> Result<()> {
        let (mut offset, mut last): (_, Option<(&Path, File)>) = (0, None);
        let modes = self.folder_modes();
        for listed in &self.manifest.files {
            let path = path_of(listed);
            let (parent, name) = path
                .parent()
                .zip(path.file_name())
                .expect("the path is plain");
            let context = || format!("cannot write the output {}", root.join(path).display());
            let folder = match last.take().filter(|(known, _)| *known == parent) {
                Some((_, folder)) => folder,
                None => make_folder(root, parent, &modes).with_context(context)?,
            };
            if !is_there(&folder, name, listed).is_some_and(|same| same || !overwrite) {
                write(&folder, name, listed, self.content(offset, listed)?)
                    .with_context(context)?;
            }
            offset += listed.size;
            last = Some((parent, folder));
        }

        for path in self.empty_folders() {
            make_folder(root, path, &modes)
                .with_context(|| format!("cannot make the output {}", root.join(path).display()))?;
        }
        Ok(())
    }
}

fn pack_one(root: &Path, path: &Path, most: u64, out: impl Write) -> Result<BundledFile> {
    let (mode, link, (size, hash)) = match fs::read_link(root.join(path)) {
        Ok(target) => {
            ensure!(
                stays_within(path, &target),
                "it is a link to {}, which may leave the workspace",
                target.display()
            );
            (0, true, copy(target.as_os_str().as_bytes(), out)?)
        }
        Err(_) => {
            let file = open_within(root, path)?;
            (
                file.metadata()?.permissions().mode() & 0o777,
                false,
                copy(file.take(most), out)?,
            )
        }
    };
    Ok(BundledFile {
        path: to_wire(path),
        mode,
        size,
        hash: hash.as_bytes().to_vec().into(),
        link,
    })
}

fn list_folders(root: &Path, found: &Found) -> io::Result<Vec<BundledFolder>> {
    let above_files = found.paths.iter().flat_map(|path| path.ancestors().skip(1));
    let mut folders: BTreeSet<&Path> = above_files.collect();
    folders.extend(
        found
            .empty_folders
            .iter()
            .flat_map(|folder| folder.ancestors()),
    );
    folders.remove(Path::new(""));

    let describe = |path: &Path| {
        let mode = root.join(path).symlink_metadata()?.permissions().mode() & 0o777;
        Ok(BundledFolder {
            path: to_wire(path),
            mode,
        })
    };
    folders.into_iter().map(describe).collect()
}

/// Opens a folder, and makes each missing folder on the way with its mode from `modes`. The owner
/// gets all rights whatever that mode is, since files have yet to be written there.
fn make_folder(root: &Path, relative: &Path, modes: &BTreeMap<&Path, u32>) -> Result<File> {
    let mut folder = File::open(root)?;
    let mut path = PathBuf::new();
    for name in relative {
        path.push(name);
        let mode = modes.get(&*path).map(|mode| (mode & 0o777) | 0o700);
        let open = || openat(&folder, name, NO_LINK | OFlags::DIRECTORY, Mode::empty());

        let mut opened = open();
        let mut is_new = false;
        if matches!(opened, Err(Errno::NOENT)) {
            // Another lane may make the same folder meanwhile.
            is_new = mkdirat(
                &folder,
                name,
                Mode::from_raw_mode(mode.unwrap_or(0o777) as _),
            )
            .is_ok();
            opened = open();
        }
        ensure!(
            !matches!(opened, Err(Errno::LOOP | Errno::NOTDIR)),
            "`{}` is a link or a file",
            name.display()
        );

        folder = opened?.into();
        if is_new && let Some(mode) = mode {
            set_mode(&folder, mode);
        }
    }
    Ok(folder)
}

/// Sets the rights whatever the umask is, and keeps a set-group-id bit that a folder has inherited.
/// A file system that has no modes refuses this, which is no reason to fail.
fn set_mode(file: &File, mode: u32) {
    if let Ok(found) = file.metadata().map(|found| found.permissions().mode())
        && (found ^ mode) & 0o777 != 0
    {
        _ = file.set_permissions(fs::Permissions::from_mode(
            (found & 0o7000) | (mode & 0o777),
        ));
    }
}

/// Gives a file or folder that is there already its mode, without following a link.
pub fn restore_mode(root: &Path, path: &Path, mode: u32) -> io::Result<()> {
    let step = |folder: File, name| openat(folder, name, NO_LINK, Mode::empty()).map(File::from);
    set_mode(&path.iter().try_fold(File::open(root)?, step)?, mode);
    Ok(())
}

/// Returns `None` if nothing has that name, and otherwise whether the file is as listed.
fn is_there(folder: &File, name: &OsStr, listed: &BundledFile) -> Option<bool> {
    let mut file = match openat(folder, name, NO_LINK, Mode::empty()) {
        Ok(file) => File::from(file),
        Err(Errno::NOENT) => return None,
        Err(_) => {
            let target = readlinkat(folder, name, Vec::new());
            return Some(
                listed.link
                    && target.is_ok_and(|target| blake3::hash(target.as_bytes()) == *listed.hash),
            );
        }
    };

    let is_alike = |found: fs::Metadata| {
        found.is_file()
            && found.len() == listed.size
            && (found.permissions().mode() ^ listed.mode) & 0o100 == 0
    };
    let is_alike = !listed.link && file.metadata().is_ok_and(is_alike);
    Some(is_alike && copy(&mut file, io::sink()).is_ok_and(|(_, hash)| hash == *listed.hash))
}

fn write(
    folder: &File,
    name: &OsStr,
    listed: &BundledFile,
    mut content: impl Read,
) -> io::Result<()> {
    let draft = format!(".laneway-{}", random_uid());
    let mut write = || {
        if listed.link {
            let mut target = Vec::new();
            content.read_to_end(&mut target)?;
            symlinkat(OsStr::from_bytes(&target), folder, &draft)?;
        } else {
            let flags = NO_LINK | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let mode = Mode::from_raw_mode((listed.mode & 0o777) as _);
            let mut file = File::from(openat(folder, &draft, flags, mode)?);
            io::copy(&mut content, &mut file)?;
            set_mode(&file, listed.mode);
        }
        Ok(renameat(folder, &draft, folder, name)?)
    };
    write().inspect_err(|_| _ = unlinkat(folder, &draft, AtFlags::empty()))
}
