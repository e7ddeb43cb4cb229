//! An open batch's lanes, as its source sees them, and how finished ones leave it.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use laneway_model::ids::LaneIndex;
use laneway_model::lane::Lane;
use laneway_model::states::Counts;
use laneway_model::time::Now;
use laneway_proto::{
    Archive, BatchRecord, LaneRecord, LaneSpec, LaneState, Record, SourceSpec, Thread,
};
use prost::Message;

use super::sums::FactSums;
use crate::codec::keys::Key;
use crate::effects::{Effects, Write};
use crate::state::{Batch, Intake, LaneStatus, Phase, Plan, vacancy};

/// How much news an open batch keeps for those who follow it.
const KEPT_NEWS: usize = 4096;

impl Batch {
    pub fn source(&self) -> Option<&SourceSpec> {
        self.settings().source.as_deref()
    }

    /// True if it takes new issues, and so does not finish.
    pub fn is_open(&self) -> bool {
        self.source().is_some() && !self.header.is_closed
    }

    pub fn intake(&self) -> &Intake {
        &self.intake
    }

    pub fn intake_mut(&mut self) -> &mut Intake {
        &mut self.intake
    }

    /// What the source has found may let a lane or a landing start.
    pub fn ask_for_a_pass(&mut self) {
        self.wants_a_pass = true;
    }

    pub(super) fn note_for_the_source(&mut self, lane: LaneIndex) {
        if self.source().is_some() {
            self.intake.news.insert(lane);
        }
    }

    /// The lane of the last time that the issue was taken.
    pub fn latest_take(&self, issue: &str) -> Option<LaneIndex> {
        self.plan
            .takes_of(issue)
            .max_by_key(|&lane| self.take_of(lane))
    }

    pub fn take_of(&self, root: LaneIndex) -> u32 {
        let issue = self.lane(root).thread().and_then(|thread| thread.issue);
        issue.unwrap_or_default().take
    }

    /// The issue's lane, unless the issue has gone since.
    pub fn current_take(&self, issue: &str) -> Option<LaneIndex> {
        self.latest_take(issue)
            .filter(|&lane| !self.lane(lane).is_gone())
    }

    /// True if the lane's work is done, and its pull request waits for people.
    pub fn is_followed(&self, lane: LaneIndex) -> bool {
        let status = self.lane(lane);
        self.is_open()
            && status.phase() == Phase::Ended(LaneState::Succeeded)
            && status.has_an_open_pull()
    }

    /// Changes the lane's thread, and stores its record if that makes a difference.
    pub fn edit_thread(
        &mut self,
        lane: LaneIndex,
        now: Now,
        out: &mut Effects,
        edit: impl FnOnce(&mut Thread),
    ) {
        let mut thread = self.lane(lane).thread().cloned().unwrap_or_default();
        edit(&mut thread);

        if self.lane(lane).thread() != Some(&thread) {
            let record = LaneRecord {
                thread: Some(thread.into()),
                ..self.draft(lane)
            };
            self.save_lane(lane, record, now, out);
        }
    }

    /// These lanes, which have ended, as the archive of a batch that has no others.
    pub fn archive_of(&self, lanes: &[LaneIndex]) -> Bytes {
        let record = |key: Key<'_>, value: Vec<u8>| Record {
            key: key.to_string(),
            value: value.into(),
        };
        let mut settings = self.settings().clone();
        settings.source = None;
        let header = BatchRecord {
            id: self.header.id,
            uid: self.header.uid.clone(),
            run: self.header.run,
            settings: Some(settings),
            chunks: 1,
            ..BatchRecord::default()
        };

        let mut specs = Vec::new();
        let mut records = vec![record(Key::Batch(self.id()), header.encode_to_vec())];
        for (at, &lane) in (0..).map(LaneIndex).zip(lanes) {
            let alone = Lane {
                dependencies: Vec::new(),
                provenance: Default::default(),
                ..self.plan.spec(lane)
            };
            specs.extend(LaneSpec::from(alone).encode_length_delimited_to_vec());

            let outcome = self.state_of(lane).unwrap_or(LaneState::Cancelled).into();
            let ended = LaneRecord {
                outcome,
                thread: None,
                ..self.draft(lane)
            };
            records.push(record(Key::Lane(self.id(), at), ended.encode_to_vec()));
        }
        records.push(record(Key::Spec(self.id(), 0, 0), specs));
        Archive { records }.encode_to_vec().into()
    }

    /// Takes lanes out of the batch, and stores the plan anew without them and without its
    /// amendments. The caller must have written nothing yet. The lanes' records go in one
    /// transaction, so there must be few.
    pub fn retire(
        &mut self,
        lanes: &BTreeSet<LaneIndex>,
        revision: u64,
        now: Now,
        out: &mut Effects,
    ) {
        let remaining = |at: LaneIndex| {
            let mut lane = if lanes.contains(&at) {
                vacancy()
            } else {
                self.plan.spec(at)
            };
            lane.dependencies.retain(|it| !lanes.contains(it));
            lane.provenance
                .found_dependencies
                .retain(|it| !lanes.contains(it));
            LaneSpec::from(lane)
        };
        let mut specs = Vec::from_iter(self.plan.all().map(remaining));
        specs.truncate(
            specs
                .iter()
                .rposition(|spec| !spec.id.is_empty())
                .map_or(0, |last| last + 1),
        );
        let plan = Plan::from_specs(&specs).expect("it is a part of a sound plan");

        let old_chunks = std::mem::take(&mut self.unarchived.chunks);
        let stored = self
            .unarchived
            .write(self.id(), revision, plan.submitted(), out);

        let mut retired = self.header.retired.clone().unwrap_or_default();
        let mut counts = Counts::from_wire(&retired.counts);
        for &lane in lanes {
            counts[self.state_of(lane).unwrap_or(LaneState::Cancelled)] += 1;
            retired.cost = (retired.cost.unwrap_or_default() + self.lane(lane).cost()).if_any();
        }
        retired.counts = counts.to_wire();
        for &lane in lanes {
            self.lanes[lane.as_usize()] = LaneStatus::new(None);
            out.delete(Key::Lane(self.id(), lane));
        }

        self.plan = Arc::new(plan);
        self.lanes.truncate(self.plan.lane_count());
        self.by_facts = FactSums::of(&self.plan, &self.lanes);
        self.forget_positions(lanes);
        self.rebuild(now.wall);
        self.edit_header(now, out, |header| {
            header.revision = stored.number;
            header.chunks = stored.chunks;
            header.last_amendment = None;
            header.retired = Some(retired);
        });
        out.end_transition();

        // If this is cut short, the next leader discards what no header names.
        for Record { key, .. } in old_chunks {
            out.write(Write::Delete(key));
            out.end_transition();
        }
    }

    fn forget_positions(&mut self, lanes: &BTreeSet<LaneIndex>) {
        let stays = |lane: &LaneIndex| !lanes.contains(lane);
        self.intake.news.retain(stays);
        self.intake.at_rest.retain(stays);
        self.intake.strays.retain(|lane, _| stays(lane));
        self.merge_news.retain(stays);
        self.reporting
            .notified_lanes
            .retain(|(lane, _)| stays(lane));
        self.watch.cursor = LaneIndex(0);

        let open = self.by_facts.open_pulls.iter();
        let numbers = BTreeSet::from_iter(open.filter_map(|&lane| self.pull_of(lane)));
        self.watch
            .marks
            .retain(|number, _| numbers.contains(number));

        let old = self.news.len().saturating_sub(KEPT_NEWS);
        self.news.drain(..old);
        self.old_news += old;
    }
}
