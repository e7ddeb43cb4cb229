//! Carries a conversation from one attempt to the next: its transcript, and a note about it, both
//! in the checkpoint.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use laneway_proto::Reply;
use serde::{Deserialize, Serialize};

use super::launch::Launcher;
use crate::attempt_dir::open_within;
use crate::mask::Mask;

/// Checkpoints hold this as JSON, so fields are only ever added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Note {
    agent: String,
    /// A lane whose prompt has changed starts afresh.
    prompt_crc: u32,
    /// So does each step of `escalate`.
    step: u32,
    session: Option<String>,
    /// The transcript's path below the agent's own folder.
    transcript: Option<PathBuf>,
    workspace: PathBuf,
    /// All that people have replied, by attempt. `reply` is the last of those that the agent has
    /// had.
    replies: BTreeMap<u32, String>,
    reply: u32,
    /// The same for what they have said while it ran, by id.
    messages: BTreeMap<u64, String>,
    message: u64,
    last_ending: Option<String>,
    had_sql: bool,
}

pub struct ConversationStore {
    folder: PathBuf,
    home: PathBuf,
    transcripts: &'static str,
    workspace: PathBuf,
    note: Note,
    /// The inode of the agent's transcript, and how much of it has been copied.
    copied: (u64, u64),
}

/// A longer line is masked in pieces.
const LINE_BYTES: u64 = 64 << 20;
const INTERRUPTED: &str = "lost: its worker was lost";

impl ConversationStore {
    /// Reads the note, and puts the transcript where the agent looks for it.
    pub fn load(folder: &Path, launcher: &Launcher<'_>, step: u32) -> io::Result<Self> {
        let note: Note = fs::read(folder.join("note.json"))
            .ok()
            .and_then(|note| serde_json::from_slice(&note).ok())
            .unwrap_or_default();
        let home = launcher.home.clone();
        let workspace = launcher.places.workspace.clone();
        let transcripts = launcher.agent.transcripts;
        let mut this = Self {
            folder: folder.into(),
            home,
            transcripts,
            workspace,
            note,
            copied: (0, 0),
        };

        let prompt_crc = crc32fast::hash(launcher.task.prompt.as_bytes());
        let is_the_same = this.note.agent == launcher.task.name
            && this.note.prompt_crc == prompt_crc
            && this.note.step == step;
        let is_inside = |path: &PathBuf| {
            path.starts_with(transcripts)
                && path
                    .components()
                    .all(|part| matches!(part, Component::Normal(_)))
        };

        match this
            .note
            .transcript
            .clone()
            .filter(|path| is_the_same && is_inside(path) && this.copy().exists())
        {
            Some(path) => this.restore(&this.home.join(path))?,
            None => this.forget(),
        }

        this.note.agent = launcher.task.name.clone();
        this.note.prompt_crc = prompt_crc;
        this.note.step = step;
        Ok(this)
    }

    fn copy(&self) -> PathBuf {
        self.folder.join("transcript.jsonl")
    }

    /// Writes the transcript's whole lines to `to`. The copy may have been taken in the middle of a
    /// line.
    fn restore(&mut self, to: &Path) -> io::Result<()> {
        let mut lines = fs::read(self.copy())?;
        lines.truncate(memchr::memrchr(b'\n', &lines).map_or(0, |end| end + 1));
        File::options()
            .write(true)
            .open(self.copy())?
            .set_len(lines.len() as u64)?;
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(to, &lines)?;
        self.copied = (fs::metadata(to)?.ino(), lines.len() as u64);
        Ok(())
    }

    pub fn session(&self) -> Option<&str> {
        self.note.session.as_deref()
    }

    pub fn last_ending(&self) -> Option<&str> {
        self.note.last_ending.as_deref()
    }

    pub fn has_moved(&self) -> bool {
        self.note.workspace != self.workspace
    }

    /// Returns the replies that the agent has yet to get. A new conversation has had none.
    pub fn unheard_replies(&self) -> impl Iterator<Item = &str> {
        self.note
            .replies
            .range(self.session().map_or(0, |_| self.note.reply + 1)..)
            .map(|(_, text)| &**text)
    }

    pub fn unheard_messages(&self) -> impl Iterator<Item = &str> {
        let unheard = self
            .note
            .messages
            .range(self.session().map_or(0, |_| self.note.message + 1)..);
        unheard.map(|(_, text)| &**text)
    }

    pub fn all_that_was_said(&self) -> impl Iterator<Item = &str> {
        self.note
            .replies
            .values()
            .chain(self.note.messages.values())
            .map(String::as_str)
    }

    /// The id of the last message that the agent has had.
    pub fn last_heard(&self) -> u64 {
        self.note.message
    }

    pub fn add_messages(&mut self, messages: BTreeMap<u64, String>) {
        self.note.messages.extend(messages);
    }

    pub fn has_had_sql(&mut self, now: bool) -> bool {
        self.note.had_sql |= now && self.note.session.is_some();
        self.note.had_sql || now
    }

    pub fn add_reply(&mut self, reply: Option<&Reply>) {
        let all = reply
            .into_iter()
            .flat_map(|reply| reply.earlier.iter().chain([reply]));
        self.note
            .replies
            .extend(all.map(|reply| (reply.attempt, reply.text.clone())));
    }

    /// Call this once the model has answered, since from then on the conversation is worth going on
    /// with.
    pub fn keep(&mut self, session: &str) {
        if self.session() != Some(session) {
            self.note.transcript = self
                .note
                .transcript
                .take()
                .filter(|path| is_of(path, session));
        }
        self.note.session = Some(session.into());
        self.note.reply = self.note.replies.keys().last().copied().unwrap_or(0);
        self.note.message = self.note.messages.keys().last().copied().unwrap_or(0);
        self.note.workspace = self.workspace.clone();
        self.note.last_ending = Some(INTERRUPTED.into());
        self.save();
    }

    pub fn forget(&mut self) {
        self.note.session = None;
        self.note.transcript = None;
        self.copied = (0, 0);
        self.note.had_sql = false;
        _ = fs::remove_file(self.copy());
    }

    pub fn end(&mut self, ending: &str) {
        if self.note.last_ending.is_some() {
            self.note.last_ending = Some(ending.into());
        }
        self.save();
    }

    fn save(&self) {
        let draft = self.folder.join("draft");
        let note = serde_json::to_vec(&self.note).unwrap_or_default();
        if let Err(error) =
            fs::write(&draft, note).and_then(|()| fs::rename(draft, self.folder.join("note.json")))
        {
            tracing::warn!("cannot save the conversation: {error}");
        }
    }

    /// Copies the new lines of the session's transcript with their secrets masked, and shows them
    /// to `read`.
    pub fn catch_up(
        &mut self,
        session: &str,
        mask: &Mask,
        mut read: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        if !self
            .note
            .transcript
            .as_ref()
            .is_some_and(|path| is_of(path, session))
        {
            let Some(path) = find(&self.home, self.transcripts.into(), session, 4) else {
                return Ok(());
            };
            self.note.transcript = Some(path);
            self.copied = (0, 0);
            self.save();
        }

        let mut source = open_within(
            &self.home,
            self.note.transcript.as_deref().unwrap_or(Path::new("")),
        )?;
        let found = source.metadata()?;
        let mut copy = File::options()
            .append(true)
            .create(true)
            .open(self.copy())?;
        if found.ino() != self.copied.0 || found.len() < self.copied.1 {
            copy.set_len(0)?;
            self.copied = (found.ino(), 0);
        }

        source.seek(SeekFrom::Start(self.copied.1))?;
        let mut source = BufReader::new(source.take(found.len() - self.copied.1));
        let mut line = Vec::new();
        loop {
            line.clear();
            let size = (&mut source)
                .take(LINE_BYTES)
                .read_until(b'\n', &mut line)? as u64;
            if !line.ends_with(b"\n") && size < LINE_BYTES {
                break;
            }
            copy.write_all(&mask.json_line(&line))?;
            self.copied.1 += size;
            read(&line);
        }
        Ok(())
    }
}

fn is_of(path: &Path, session: &str) -> bool {
    path.to_str()
        .and_then(|path| path.strip_suffix(".jsonl"))
        .is_some_and(|stem| stem.ends_with(session))
}

/// Searches for a session's transcript. Later names go first, since folders may be named by date.
fn find(home: &Path, folder: PathBuf, session: &str, depth: u32) -> Option<PathBuf> {
    let mut entries: Vec<_> = fs::read_dir(home.join(&folder)).ok()?.flatten().collect();
    entries.sort_by_cached_key(|entry| std::cmp::Reverse(entry.file_name()));
    entries
        .into_iter()
        .find_map(|entry| match folder.join(entry.file_name()) {
            path if entry.file_type().is_ok_and(|kind| kind.is_dir()) => {
                find(home, path, session, depth.checked_sub(1)?)
            }
            path => Some(path).filter(|path| is_of(path, session)),
        })
}
