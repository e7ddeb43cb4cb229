//! A batch's changes that wait to be merged, and where each belongs in a merge queue.

use std::collections::BTreeSet;

use laneway_model::ids::LaneIndex;
use laneway_model::lane::Lane;
use laneway_model::repo;
use laneway_proto::{Merging, Place};
use prost::Message;

use crate::state::{Batch, Entry, GroupId, JudgeId, MergePhase, Phase, QueueId, Ticket};

/// Where a change is listed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listing {
    pub queue: QueueId,
    pub spot: Spot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spot {
    InLine(GroupId, Entry),
    Aside(GroupId, Ticket),
    Outside,
}

/// Ids are stored, so the same parts must give the same id in every release.
fn id_of<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        let part = part.as_ref();
        hasher
            .update(&(part.len() as u64).to_le_bytes())
            .update(part);
    }

    let bytes = hasher.finalize();
    u64::from_le_bytes(*bytes.as_bytes().first_chunk().expect("a hash is longer"))
}

impl Batch {
    /// The lanes whose changes wait to be merged.
    pub fn merging(&self) -> impl Iterator<Item = LaneIndex> {
        self.by_phase.merging.values().flatten().copied()
    }

    pub fn merging_in(&self, phase: MergePhase) -> impl Iterator<Item = LaneIndex> {
        let lanes = self.by_phase.merging.get(&phase);
        lanes.into_iter().flatten().copied()
    }

    /// How the lane's change stands, if it waits to be merged.
    pub fn merging_of(&self, lane: LaneIndex) -> Option<&Merging> {
        let is_merging = matches!(self.lane(lane).phase, Phase::Merging(_));
        self.facts(lane)?.merging.as_deref().filter(|_| is_merging)
    }

    /// The number of the lane's pull request.
    pub fn pull_of(&self, lane: LaneIndex) -> Option<u64> {
        laneway_model::if_set(self.lane(lane).landed()?.pr)
    }

    pub(in crate::state) fn has_merge_news(&self) -> bool {
        !self.merge_news.is_empty()
    }

    pub(in crate::state) fn take_merge_news(&mut self) -> BTreeSet<LaneIndex> {
        std::mem::take(&mut self.merge_news)
    }

    pub(in crate::state) fn listing_of(&self, lane: LaneIndex) -> Option<Listing> {
        let merging = self.merging_of(lane)?;
        let url = &self.settings().repo.as_ref()?.url;

        let spot = match self.lane(lane).phase {
            Phase::Merging(MergePhase::Queued) => {
                let spec = self.plan.spec(lane);
                let entry = Entry {
                    ticket: merging.ticket,
                    lane: (self.id(), lane),
                    judge: self.judge_of(lane, &spec),
                };
                Spot::InLine(self.group_of(&spec), entry)
            }
            Phase::Merging(MergePhase::Aside) => {
                Spot::Aside(self.group_of(&self.plan.spec(lane)), merging.ticket)
            }
            _ => Spot::Outside,
        };

        Some(Listing {
            queue: id_of([&repo::identity(url), &merging.base]),
            spot,
        })
    }

    /// One job runs the code of all its changes, so none may get there what it lacks in its own
    /// lane.
    fn group_of(&self, lane: &Lane) -> GroupId {
        let settings = self.settings();
        let repo = settings.repo.as_deref().cloned().unwrap_or_default();

        // Only its own worker serves a `run`, and a sandbox is paid for by one batch and may read
        // only that batch's outputs.
        let is_apart = self.is_local() || lane.needs.place != Place::Local;

        let sorted = |names: &[String]| {
            let names = Vec::from_iter(BTreeSet::from_iter(names.iter().cloned()));
            names.join("\0").into_bytes()
        };

        let network = lane.needs.network.as_deref().map(sorted);
        let parts = [
            self.owner().into(),
            repo.url.into_bytes(),
            repo.forge.unwrap_or_default().encode_to_vec(),
            if is_apart { &*self.header.uid } else { "" }.into(),
            vec![
                lane.isolation() as u8,
                lane.needs.place as u8,
                settings
                    .merge
                    .unwrap_or_default()
                    .lands_on_a_busy_base
                    .into(),
            ],
            sorted(&lane.work.secrets),
            sorted(&lane.work.pass_env),
            sorted(&lane.policy.expose),
            sorted(&lane.needs.labels),
            lane.work.database.clone().unwrap_or_default().into_bytes(),
        ];
        id_of(parts.into_iter().chain(network))
    }

    /// Lanes have the same judge if verifying for one is verifying for the other.
    pub fn judge_of(&self, at: LaneIndex, lane: &Lane) -> JudgeId {
        let checks = lane.checks();
        let mut parts: Vec<Vec<u8>> = checks.iter().map(Message::encode_to_vec).collect();

        let scripts: String = checks
            .iter()
            .flat_map(|check| check.setup.iter().chain(&check.verify))
            .map(String::as_str)
            .collect();
        let variables = [
            ("LANEWAY_BATCH", self.name.to_string()),
            ("LANEWAY_LANE", lane.id.clone()),
            ("LANEWAY_ISSUE", lane.landing.issue.unwrap_or(0).to_string()),
        ];
        let named = variables
            .into_iter()
            .filter(|(name, _)| scripts.contains(name));
        parts.extend(named.map(|(_, value)| value.into_bytes()));

        if !checks.is_empty() && self.plan.has_files() {
            let gives_files = |&need: &LaneIndex| {
                !self.plan.spec(need).work.outputs.is_empty()
                    || matches!(self.lane(need).phase, Phase::Split(_))
            };
            let givers = self.plan.dependencies(at).filter(gives_files);
            parts.extend(givers.map(|need| format!("{} {}", self.header.uid, need.0).into()));
        }

        id_of(parts)
    }
}
