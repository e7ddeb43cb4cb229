//! Commits, one after the other, in a file whose size never changes, so that a sync has only their
//! own bytes to write.
//!
//! An entry is the epoch, the length of its body, a checksum, and the body. Those of an earlier
//! epoch are written over.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use laneway_runtime::state_dir::sync_parent;
use laneway_runtime::system::random_number;
use prost::Message;

const BYTES: usize = 512 << 10;
const HEAD: usize = 20;

#[derive(Clone, PartialEq, Message)]
pub struct Change {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(bytes = "bytes", optional, tag = 2)]
    pub value: Option<Bytes>,
}

pub struct Journal {
    file: File,
    epoch: u64,
    end: usize,
    /// The file's first eight bytes, which hold the epoch of the last writer. They tell this
    /// journal from a blank file or that of another store.
    pub mark: u64,
}

fn head(epoch: u64, at: usize, body: &[u8]) -> Vec<u8> {
    let checksum = blake3::Hasher::new()
        .update(&(at as u64).to_le_bytes())
        .update(body)
        .finalize();
    [
        &epoch.to_le_bytes()[..],
        &(body.len() as u32).to_le_bytes(),
        &checksum.as_bytes()[..8],
    ]
    .concat()
}

fn body_at(content: &[u8], epoch: u64, at: usize) -> Option<&[u8]> {
    let (length, _) = content
        .get(at..)?
        .strip_prefix(&epoch.to_le_bytes())?
        .split_first_chunk()?;
    let body = content
        .get(at + HEAD..)?
        .get(..u32::from_le_bytes(*length) as usize)?;
    (content[at..at + HEAD] == head(epoch, at, body)).then_some(body)
}

impl Journal {
    /// Creates the file. The journal takes entries only after [`Journal::begin`].
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create(path)?;
        // The file is written a page at a time. Written in one go, it would be cached in large
        // pages, and each sync would write a whole large page.
        (0..BYTES / 4096).try_for_each(|_| file.write_all(&[0; 4096]))?;
        let mark = random_number() | 1;
        file.write_all_at(&mark.to_le_bytes(), 0)?;
        file.sync_all()?;
        sync_parent(path).map(|()| Self {
            file,
            epoch: 0,
            end: BYTES,
            mark,
        })
    }

    /// Opens the journal and returns its changes. Only the last entry can be torn, and that entry
    /// was never acknowledged. A fault before it is damage. `mark` is the file's mark from when the
    /// epoch began.
    pub fn open(path: &Path, epoch: u64, mark: u64) -> Result<(Self, Vec<Change>), redb::Error> {
        let damaged = |what: &str| {
            redb::Error::Corrupted(format!(
                "{}, which has its latest commits, {what}",
                path.display()
            ))
        };
        let (mut file, mut content) = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(damaged("is missing"));
            }
            file => (file?, Vec::new()),
        };
        file.read_to_end(&mut content)?;
        let (mut changes, mut end) = (Vec::new(), 0);
        while let Some(mut body) = body_at(&content, epoch, end) {
            end += HEAD + body.len();
            while !body.is_empty() {
                changes.push(
                    Change::decode_length_delimited(&mut body)
                        .map_err(|_| damaged("cannot be read"))?,
                );
            }
        }
        if content.len() != BYTES || (end..BYTES).any(|at| body_at(&content, epoch, at).is_some()) {
            return Err(damaged("has lost some"));
        }
        let mark = [epoch, mark]
            .into_iter()
            .find(|mark| content.starts_with(&mark.to_le_bytes()));
        let mark = mark.ok_or_else(|| damaged("is blank or from another store"))?;
        // A process that was killed may not have synced its last entry, which is now going to be
        // acted on.
        file.sync_data()?;
        Ok((
            Self {
                file,
                epoch,
                end,
                mark,
            },
            changes,
        ))
    }

    pub fn begin(&mut self, epoch: u64) {
        (self.epoch, self.end) = (epoch, 0);
    }

    /// Appends the changes, which are durable when this returns. Returns false if there is no room.
    pub fn append(&mut self, changes: &[Change]) -> io::Result<bool> {
        if self.end
            + HEAD
            + changes
                .iter()
                .map(|change| change.encoded_len() + 4)
                .sum::<usize>()
            > BYTES
        {
            return Ok(false);
        }
        let body: Vec<u8> = changes
            .iter()
            .flat_map(Change::encode_length_delimited_to_vec)
            .collect();
        self.file.write_all_at(
            &[&head(self.epoch, self.end, &body)[..], &body].concat(),
            self.end as u64,
        )?;
        self.file.sync_data()?;
        (self.end, self.mark) = (self.end + HEAD + body.len(), self.epoch);
        Ok(true)
    }
}
