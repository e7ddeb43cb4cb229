//! Tells a lane's processes where there are no cgroups and no process can adopt orphans, as on
//! macOS.
//!
//! A lane starts in a session of its own. It has all that is in its sessions, their descendants,
//! the sessions that those start, and the orphans that have its marks in their environment. A scan
//! each second finds new sessions while their parents live. What it finds is noted in a file, for
//! the worker, in case the watchdog is killed.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use laneway_model::time::Boot;
use laneway_runtime::clock;
use rustix::process::Pid;

use super::processes::{self, Process};
use super::wire::Launch;
use super::{MARKER, system};
use crate::lane_socket::FENCE;
use crate::machine::loopback_id;

const SCAN_EVERY: Duration = Duration::from_secs(1);

fn everyone() -> Vec<Process> {
    system::all().filter_map(system::describe).collect()
}

#[derive(Default)]
pub struct Sessions {
    /// The ids of the lane's processes and of its sessions. A session has the id of the process
    /// that started it.
    ids: BTreeSet<i32>,
    /// The lane's processes, as of the last search.
    known: Vec<Process>,
    marks: Vec<Vec<u8>>,
    birth: u64,
}

impl Sessions {
    pub fn new(leader: Pid, launch: &Launch) -> Self {
        let mark = |name| {
            launch
                .env
                .iter()
                .find(|entry| entry.starts_with(format!("{name}=").as_bytes()))
                .cloned()
        };
        // The first process may not have left the watchdog's session yet.
        let first = system::describe(leader).map(|process| Process {
            session: leader.as_raw_pid(),
            ..process
        });
        Self {
            ids: [leader.as_raw_pid()].into(),
            known: first.into_iter().collect(),
            marks: [MARKER, FENCE]
                .into_iter()
                .map(mark)
                .collect::<Option<_>>()
                .unwrap_or_default(),
            birth: first.map_or(0, |process| process.birth),
        }
    }

    /// Returns the lane's processes, each before its children.
    pub fn members(&mut self) -> Vec<Pid> {
        self.find_among(&everyone());
        self.known.iter().map(|process| process.pid).collect()
    }

    fn find_among(&mut self, everyone: &[Process]) {
        let young: Vec<&Process> = everyone
            .iter()
            .filter(|process| process.birth >= self.birth)
            .collect();
        // Reading an environment is slow, and only an orphan can be lost without it.
        let is_marked_orphan = |process: &Process| {
            !self.marks.is_empty()
                && !young
                    .iter()
                    .any(|other| other.pid.as_raw_pid() == process.parent)
                && processes::is_marked(process.pid, &self.marks)
        };

        let is_known = |process: &Process| self.known.iter().any(|known| known.is(process));
        let (mut found, mut others): (Vec<Process>, Vec<Process>) = everyone
            .iter()
            .partition(|it| is_known(it) || (it.birth >= self.birth && is_marked_orphan(it)));
        loop {
            let before = found.len();
            self.ids
                .extend(found.iter().map(|process| process.pid.as_raw_pid()));
            found.extend(others.extract_if(.., |it| {
                self.ids.contains(&it.session) || self.ids.contains(&it.parent)
            }));
            if found.len() == before {
                break;
            }
        }

        // An id that nothing has any more may be given to a stranger.
        self.ids.retain(|&id| {
            found
                .iter()
                .any(|it| it.session == id || it.pid.as_raw_pid() == id)
        });
        found.sort_by_key(|process| (process.birth, process.pid.as_raw_pid()));
        self.known = found;
    }

    /// Writes a line for each process: its id, its birth, and its session if that is the lane's.
    fn lines(&self) -> impl Iterator<Item = String> {
        self.known.iter().map(|process| {
            let session = if self.ids.contains(&process.session) {
                process.session
            } else {
                process.pid.as_raw_pid()
            };
            format!("{} {} {session}\n", process.pid.as_raw_pid(), process.birth)
        })
    }
}

pub struct SessionScanner {
    note: PathBuf,
    /// The note's first line, since ids and births mean nothing after a restart of the machine.
    boot: String,
    noted: String,
    pub due: Boot,
}

impl SessionScanner {
    pub fn new(note: PathBuf) -> Self {
        Self {
            note,
            boot: loopback_id() + "\n",
            noted: String::new(),
            due: Boot::NEVER,
        }
    }

    /// Scans all processes if that is due, and notes what has changed.
    pub fn update(&mut self, mut lanes: Vec<&mut Sessions>) {
        let now = clock::boot();
        if self.due <= now {
            let everyone = everyone();
            lanes.iter_mut().for_each(|lane| lane.find_among(&everyone));
            self.due = Boot::NEVER;
        }

        self.due = if lanes.is_empty() {
            Boot::NEVER
        } else {
            self.due.min(now + SCAN_EVERY)
        };
        let lines: String = lanes.iter().flat_map(|lane| lane.lines()).collect();
        let draft = self.note.with_added_extension("new");
        let write = || {
            fs::write(&draft, self.boot.clone() + &lines)
                .and_then(|()| fs::rename(&draft, &self.note))
        };
        if lines != self.noted && write().is_ok() {
            self.noted = lines;
        }
    }
}

/// Returns all the lanes in a dead watchdog's note as one set. A session counts only while a noted
/// process vouches for it.
pub fn noted(note: &Path) -> Option<Sessions> {
    let text = fs::read_to_string(note).ok()?;
    let survivor = |line: &str| {
        let mut words = line.split(' ');
        let process = system::describe(processes::parse(words.next()?)?)?;
        let (birth, session): (u64, Pid) = (
            words.next()?.parse().ok()?,
            processes::parse(words.next()?)?,
        );
        (process.birth == birth).then_some((process, session.as_raw_pid()))
    };
    let survivors: Vec<_> = text
        .strip_prefix(&(loopback_id() + "\n"))?
        .lines()
        .filter_map(survivor)
        .collect();
    let ids = survivors
        .iter()
        .filter(|(process, session)| process.session == *session)
        .map(|(_, session)| *session);
    Some(Sessions {
        ids: ids.collect(),
        known: survivors.iter().map(|(it, _)| *it).collect(),
        ..Sessions::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_names_no_later_process_with_the_same_id_and_none_of_another_boot() {
        let mut child = std::process::Command::new("cat")
            .stdin(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        let note = tempfile::NamedTempFile::new().unwrap();
        let pid = Pid::from_child(&child);
        let members = |boot: &str, birth: u64| {
            fs::write(&note, format!("{boot}\n{0} {birth} {0}\n", child.id())).unwrap();
            noted(note.path()).map_or(Vec::new(), |mut lanes| lanes.members())
        };

        let birth = system::describe(pid).unwrap().birth;
        assert_eq!(members(&loopback_id(), birth), [pid]);
        assert_eq!(members(&loopback_id(), birth - 1), []);
        assert_eq!(members("another boot", birth), []);
        child.wait().unwrap();
    }
}
