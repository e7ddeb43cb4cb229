//! The changes that can be made to a batch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use laneway_model::ids::LaneIndex;
use laneway_model::reason::Code;
use laneway_model::states::is_satisfied;
use laneway_model::time::{Boot, Now, Wall};
use laneway_proto::{BatchRecord, Continue, LaneRecord, PlanAmendment, RedBase, Spell};

use super::drift::blocking_packages;
use crate::codec::keys::Key;
use crate::effects::Effects;
use crate::state::{
    ArchiveState, Batch, FleetPolicy, LaneStatus, LineIndex, Phase, Reporting, Sign, Tenancy,
    Watch, parks_lanes, settings_of,
};

/// All in a batch's header that bears on its lanes' phases, apart from what parks the whole batch.
#[derive(PartialEq)]
struct PhaseInputs {
    /// These two decide how lanes are counted and queued.
    after_failure: Continue,
    has_a_share: bool,
    epochs: [u32; 2],
    resume_generation: u32,
    blocking_packages: Vec<(usize, String)>,
    parking_bases: Vec<RedBase>,
}

impl PhaseInputs {
    fn of(header: &BatchRecord) -> Self {
        Self {
            after_failure: settings_of(header).after_failure(),
            has_a_share: settings_of(header).maintenance.is_some(),
            epochs: [header.cancelled_epoch, header.retried_epoch],
            resume_generation: header.resume_generation,
            blocking_packages: blocking_packages(header),
            parking_bases: header
                .red_bases
                .iter()
                .filter(|base| parks_lanes(base))
                .cloned()
                .collect(),
        }
    }
}

impl Batch {
    /// Changes the header and stores it, for the leader's own bookkeeping.
    pub fn edit_header(
        &mut self,
        now: Now,
        out: &mut Effects,
        edit: impl FnOnce(&mut BatchRecord),
    ) {
        let before = PhaseInputs::of(&self.header);
        edit(&mut self.header);
        self.touch(now);
        out.put(Key::Batch(self.id()), &self.header);

        let after = PhaseInputs::of(&self.header);
        if (after.after_failure, after.has_a_share) != (before.after_failure, before.has_a_share) {
            return self.rebuild(now.wall);
        }
        if after.blocking_packages != before.blocking_packages {
            self.find_flagged_lanes();
        }
        // The settings that decide a change's queue and group change only with the generation.
        if after.resume_generation != before.resume_generation {
            self.merge_news.extend(Vec::from_iter(self.merging()));
            self.hurry_the_watch(now);
        }

        if after != before {
            self.refresh_all(now.wall);
        }
        self.reconsider_parking(now.wall);
    }

    /// Changes the header and stores it, at a person's word. That may raise a limit, so a pass
    /// follows.
    pub fn change_header(
        &mut self,
        now: Now,
        out: &mut Effects,
        edit: impl FnOnce(&mut BatchRecord),
    ) {
        self.edit_header(now, out, edit);
        self.wants_a_pass = true;
    }

    /// Adds to the sums of waiting time in the header. They are stored with its next change.
    pub fn edit_waits(&mut self, edit: impl FnOnce(&mut BTreeMap<String, u64>, &mut Vec<Spell>)) {
        edit(&mut self.header.waited_us, &mut self.header.spells);
    }

    pub fn save_lane(
        &mut self,
        lane: LaneIndex,
        mut record: LaneRecord,
        now: Now,
        out: &mut Effects,
    ) {
        let has_a_delay = record.not_before != 0 || !record.busy.is_empty();
        let is_new =
            |old: &LaneRecord| old.not_before != record.not_before || old.busy != record.busy;
        if has_a_delay && self.lane(lane).record().is_none_or(is_new) {
            record.delayed_at = now.wall.0;
        }

        self.touch(now);
        out.put(Key::Lane(self.id(), lane), &record);
        self.mark_unarchived(lane);
        if let Some(last) = record.attempts.last() {
            self.last_ending = self
                .last_ending
                .max(Wall(last.ended_at.max(record.left_queue_at)));
        }

        let old = self.lane(lane).record();
        let has_left_the_queue = record.left_queue_at > old.map_or(0, |old| old.left_queue_at);

        if record.merging.as_ref() != old.and_then(|old| old.merging.as_ref()) {
            self.merge_news.insert(lane);
            self.hurry_the_watch(now);
        }

        if has_left_the_queue {
            self.news.push(lane);
        }
        self.edit_lane(lane, now.wall, |status| {
            status.record = Some(Box::new(record))
        });
    }

    pub(in crate::state) fn set_tenancy(
        &mut self,
        lane: LaneIndex,
        tenancy: Option<Tenancy>,
        now: Wall,
    ) {
        self.news.push(lane);
        self.edit_lane(lane, now, |status| status.tenancy = tenancy);
    }

    fn edit_lane(&mut self, lane: LaneIndex, now: Wall, edit: impl FnOnce(&mut LaneStatus)) {
        let status = &mut self.lanes[lane.as_usize()];
        let tier = self.plan.shape_of(lane).tier;
        self.by_facts.count(lane, status, tier, Sign::Minus);
        edit(status);
        self.by_facts.count(lane, status, tier, Sign::Plus);

        self.is_parking_in_doubt = true;
        self.note_for_the_source(lane);
        self.refresh(lane, now);
    }

    /// Takes an amendment into the plan, and derives again the lanes on which it bears. The lane
    /// `finishing` is about to succeed.
    pub(super) fn take_amendment(
        &mut self,
        amendment: &PlanAmendment,
        finishing: Option<LaneIndex>,
        now: Wall,
    ) {
        let has_succeeded = |status: &LaneStatus| matches!(status.phase, Phase::Ended(state) if is_satisfied(state));
        let is_done = |lane: LaneIndex| {
            Some(lane) == finishing || self.lanes.get(lane.as_usize()).is_some_and(has_succeeded)
        };
        let touched = Arc::make_mut(&mut self.plan).amend(amendment, is_done);
        self.lanes
            .resize_with(self.plan.lane_count(), || LaneStatus::new(None));
        self.queue
            .add_shapes(&self.plan, self.settings().maintenance.is_some());

        // Every sum must follow the new plan before any phase changes.
        for (&lane, before) in &touched {
            if let Some(before) = before {
                self.recount(lane, before);
            }
            self.count_dependencies(lane);
            self.find_flag_of(lane);

            if self.merging_of(lane).is_some() {
                self.merge_news.insert(lane);
            }
        }
        for &lane in touched.keys() {
            self.refresh(lane, now);
        }
        self.wants_a_pass = true;
    }

    pub(in crate::state) fn set_policy(&mut self, policy: FleetPolicy, now: Wall) {
        self.is_parking_in_doubt = true;
        if std::mem::replace(&mut self.policy, policy) != policy {
            self.refresh_all(now);
        }
    }

    pub(in crate::state) fn set_unpaid_sandboxes(&mut self, count: u32) {
        self.unpaid_sandboxes = count;
        self.is_parking_in_doubt = true;
    }

    pub(in crate::state) fn begin_pass(&mut self) {
        self.wants_a_pass = false;
    }

    /// Something outside the batch has changed that may park or free lines of its queue.
    pub(in crate::state) fn doubt_parking(&mut self) {
        self.is_parking_in_doubt = true;
    }

    /// True if the lines' marks may be out of date. The caller then sets them anew.
    pub fn begin_marking(&mut self, now: Wall) -> bool {
        self.reconsider_parking(now);
        std::mem::take(&mut self.is_parking_in_doubt)
    }

    pub fn mark_line(&mut self, line: LineIndex, is_parked: bool) {
        self.queue.set_parked(line, is_parked);
    }

    pub fn set_logged(&mut self, line: LineIndex, code: Code) {
        self.queue.set_logged(line, code);
    }

    pub fn set_cramped_since(&mut self, line: LineIndex, since: Option<Boot>) {
        self.queue.set_cramped_since(line, since);
    }

    pub(in crate::state) fn count_job(&mut self, sign: Sign) {
        sign.apply(&mut self.jobs, 1);
    }

    pub fn watch_mut(&mut self) -> &mut Watch {
        &mut self.watch
    }

    /// Something has happened that the forge will soon answer. A rate limit's rest is kept.
    pub fn hurry_the_watch(&mut self, now: Now) {
        self.watch.last_news = now.boot;

        if self.watch.asked.is_none() && self.watch.trouble.is_none() {
            self.watch.next_at = self.watch.next_at.min(now.boot + Duration::from_secs(1));
        }
    }

    pub fn reporting_mut(&mut self) -> &mut Reporting {
        &mut self.reporting
    }

    pub(super) fn touch(&mut self, now: Now) {
        assert!(
            self.archive_state != ArchiveState::Archived,
            "a batch is reopened before it changes"
        );
        self.archive_state = ArchiveState::Stored;
        self.last_touched = now.boot;
        self.is_parking_in_doubt = true;
    }
}
