//! A model of one batch's lanes and their dependencies, by id. It is built from the files that were
//! submitted and the results that lanes gave, and never from the plan that the core keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use laneway_model::ids::Fence;
use laneway_proto::{Continue, Ending, LaneResult, LaneSpec};

use super::files::BatchFile;
use super::script;

/// A version of the file that the store has taken.
struct Version {
    file: Arc<BatchFile>,
    /// Attempts with a later fence were granted under this version, or under a newer one.
    newest_fence: Fence,
    /// The positions of the lanes that were running, for which the version came too late.
    running: BTreeSet<u32>,
}

pub struct Graph {
    /// In the order in which they were stored.
    versions: Vec<Version>,
    /// The position of each lane that has started.
    positions: BTreeMap<String, u32>,
    satisfied: BTreeSet<u32>,
    /// The lanes that any attempt has asked to add, whether or not its result counted.
    proposed: BTreeSet<String>,
    /// The lanes that stored results have added, each with the lanes that it needs.
    added: BTreeMap<String, Vec<String>>,
    /// The parts of each split lane, by its position.
    parts: BTreeMap<u32, Vec<String>>,
    /// What each lane was blocked on, by its position and the attempt that said so.
    blockers: BTreeMap<(u32, Fence), Vec<String>>,
}

fn added_ids(result: &LaneResult) -> impl Iterator<Item = String> {
    let specs = result.lanes.iter().flat_map(|added| &added.spec);
    specs.map(|spec| spec.id.clone())
}

impl Graph {
    pub fn new(file: Arc<BatchFile>) -> Self {
        Self {
            versions: vec![Version {
                file,
                newest_fence: Fence(0),
                running: BTreeSet::new(),
            }],
            positions: BTreeMap::new(),
            satisfied: BTreeSet::new(),
            proposed: BTreeSet::new(),
            added: BTreeMap::new(),
            parts: BTreeMap::new(),
            blockers: BTreeMap::new(),
        }
    }

    pub fn first_file(&self) -> &BatchFile {
        &self.versions[0].file
    }

    fn has_taken(&self, file: &BatchFile) -> bool {
        let is_it = |version: &Version| version.file.key == file.key;
        self.versions.iter().any(is_it)
    }

    /// Returns the ways in which the file differs from the version before it.
    pub fn file_stored(
        &mut self,
        file: Arc<BatchFile>,
        newest_fence: Fence,
        running: BTreeSet<u32>,
    ) -> Vec<&'static str> {
        let old = &self.versions.last().expect("there is a first").file;
        let is_edited = |lane: &LaneSpec| {
            old.lane(&lane.id)
                .is_some_and(|old| script::text(old) != script::text(lane))
        };
        let is_new = |lane: &LaneSpec| old.lane(&lane.id).is_none();
        let is_left_out = |lane: &LaneSpec| file.lane(&lane.id).is_none();

        let mut cases = Vec::new();
        if file.lanes.iter().any(is_edited) {
            cases.push("a newer file edited a lane");
        }
        if file.lanes.iter().any(is_new) {
            cases.push("a newer file added a lane");
        }
        if old.lanes.iter().any(is_left_out) {
            cases.push(if file.is_local {
                "a newer file dropped a lane"
            } else {
                "an update left a lane out"
            });
        }

        self.versions.push(Version {
            file,
            newest_fence,
            running,
        });
        cases
    }

    pub fn result_given(&mut self, result: &LaneResult) {
        self.proposed.extend(added_ids(result));
    }

    /// The store has taken this attempt's result, with all that it does to the graph.
    pub fn result_stored(&mut self, lane: u32, fence: Fence, ending: Ending, result: &LaneResult) {
        let needs = result.lanes.iter().map(|added| added.needs.clone());
        self.added.extend(added_ids(result).zip(needs));

        if ending == Ending::Blocked {
            let blockers = added_ids(result).chain(result.needs.iter().cloned());
            self.blockers.insert((lane, fence), blockers.collect());
            return;
        }
        self.satisfied.insert(lane);
        if ending == Ending::Split {
            self.parts.insert(lane, added_ids(result).collect());
        }
    }

    pub fn is_satisfied(&self, id: &str) -> bool {
        let position = self.positions.get(id);
        position.is_some_and(|position| self.satisfied.contains(position))
    }

    /// True if the dependents of this lane may start.
    fn is_met(&self, id: &str) -> bool {
        if self.first_file().settings.after_failure() == Continue::Always {
            return true;
        }
        self.positions.get(id).is_some_and(|position| {
            let mut parts = self.parts.get(position).into_iter().flatten();
            self.satisfied.contains(position) && parts.all(|part| self.is_met(part))
        })
    }

    /// Panics unless the lane may start in this form. `submitted` has every version of the file
    /// that anybody has sent.
    pub fn check_start(
        &mut self,
        spec: &LaneSpec,
        position: u32,
        fence: Fence,
        submitted: &[&BatchFile],
    ) {
        let id = &spec.id;
        let known_at = *self.positions.entry(id.clone()).or_insert(position);
        assert_eq!(known_at, position, "`{id}` has changed its position");

        let may_be_dropped = |id: &str| {
            submitted
                .iter()
                .any(|file| file.is_local && file.lane(id).is_none())
        };
        let earlier_attempts = (position, Fence(0))..(position, fence);
        for blocker in self.blockers.range(earlier_attempts).flat_map(|(_, on)| on) {
            let is_excused = !self.proposed.contains(blocker) && may_be_dropped(blocker);
            assert!(
                is_excused || self.is_met(blocker),
                "`{id}` starts while it is blocked on `{blocker}`"
            );
        }

        if self.proposed.contains(id) {
            let mut needs = self.added.get(id).into_iter().flatten();
            assert!(
                needs.all(|need| self.is_met(need)),
                "the added lane `{id}` starts before what it needs"
            );
            return;
        }

        let forms: Vec<(&BatchFile, &LaneSpec)> = self
            .files_in_question(id, position, fence, submitted)
            .filter_map(|file| Some((file, file.lane(id)?)))
            .collect();
        assert!(!forms.is_empty(), "`{id}` starts, and is not in the file");
        assert!(
            forms
                .iter()
                .any(|(_, lane)| script::text(lane) == script::text(spec)),
            "promise 1: `{id}` starts in a form that a newer file has replaced"
        );
        assert!(
            forms
                .iter()
                .any(|(file, lane)| file.needs_of(lane).iter().all(|need| self.is_met(need))),
            "`{id}` starts before what it needs"
        );
    }

    /// The versions that an attempt may follow: the last that had its say on the lane before the
    /// attempt was granted, any that was stored later, and any that may be half stored.
    fn files_in_question<'a>(
        &'a self,
        id: &str,
        position: u32,
        fence: Fence,
        submitted: &'a [&'a BatchFile],
    ) -> impl Iterator<Item = &'a BatchFile> {
        let binds = |version: &Version| {
            let file = &version.file;
            version.newest_fence < fence
                && (file.is_local
                    || (file.lane(id).is_some() && !version.running.contains(&position)))
        };
        let oldest = self.versions.iter().rposition(binds).unwrap_or(0);

        let stored = self.versions[oldest..].iter().map(|version| &*version.file);
        let on_their_way = submitted.iter().copied();
        stored.chain(on_their_way.filter(|file| !self.has_taken(file)))
    }

    /// Panics if the batch has lost a lane that it was given, or has one that nobody gave it.
    pub fn check_size(&self, lanes: u32, submitted: &[&BatchFile]) {
        let ids = |file: &BatchFile| Vec::from_iter(file.lanes.iter().map(|lane| lane.id.clone()));

        // The file of a `run` is the whole batch, while an update only adds.
        let first_that_counts = if self.first_file().is_local {
            self.versions.len() - 1
        } else {
            0
        };
        let stored = &self.versions[first_that_counts..];
        let mut least: BTreeSet<String> = self.added.keys().cloned().collect();
        least.extend(stored.iter().flat_map(|version| ids(&version.file)));
        for (id, position) in &self.positions {
            if self.satisfied.contains(position) {
                least.insert(id.clone());
            }
        }

        let mut most = &least | &self.proposed;
        let on_their_way = submitted.iter().filter(|file| !self.has_taken(file));
        most.extend(on_their_way.flat_map(|file| ids(file)));
        assert!(
            (least.len()..=most.len()).contains(&(lanes as usize)),
            "promise 1: the batch has {lanes} lanes, and was given {least:?}"
        );
    }
}
