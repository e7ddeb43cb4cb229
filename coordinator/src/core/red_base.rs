//! Bases that fail `verify` on their own: finding that out once for the fleet, and parking the lanes that would only
//! fail on them.

use std::collections::VecDeque;

use laneway_model::ids::{BatchId, Fence};
use laneway_model::limits::ID_BYTES;
use laneway_model::reason::Reason;
use laneway_model::repo;
use laneway_model::time::Now;
use laneway_proto::{BaseTip, Ending, Health, LaneSpec, RedBase, Report, StartCheck, StartCheckRequest};
use prost::Message;

use super::batch::Batch;
use super::{Effects, Note, State, landing};

/// How many lanes fail on a red base before the rest wait.
const FAILURES: usize = 2;
/// They are part of the batch's header.
const KEPT_BASES: usize = 32;
const KEPT_CHECKS: usize = 1024;

/// The latest checks of start commits, oldest first. They are not stored, so a failover may repeat one.
#[derive(Default)]
pub struct StartChecks(VecDeque<(blake3::Hash, Progress)>);

#[derive(Clone, Copy)]
enum Progress {
    Running(Fence),
    Found(Health),
}

impl StartChecks {
    /// A person may have mended something that is in no commit, such as a service that the tests use.
    pub fn forget_results(&mut self) {
        self.0.retain(|(_, progress)| matches!(progress, Progress::Running(_)));
    }
}

/// The same for lanes whose `setup` and `verify` are the same, as are the variables that those name.
fn verify_hash(lane: &LaneSpec) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for mut verifier in repo::verifiers(lane) {
        let script = [verifier.setup.concat(), verifier.verify.concat()].concat();
        verifier.env.insert("LANEWAY_LANE".into(), lane.id.clone());
        verifier.env.insert("LANEWAY_ISSUE".into(), lane.issue.to_string());
        verifier.env.retain(|name, _| script.contains(name));
        hasher.update(&verifier.encode_length_delimited_to_vec());
    }
    hasher.finalize()
}

/// Answers an attempt whose work has failed `verify`, and that wants to know whether its start commit does too.
pub fn check_start(state: &mut State, request: &StartCheckRequest) -> StartCheck {
    let Some((batch, lease)) = landing::asker(state, &request.attempt) else { return StartCheck::default() };
    let fence = lease.fence();
    let key = blake3::Hasher::new()
        .update(verify_hash(&batch.plan.spec(lease.record.lane)).as_bytes())
        .update(format!("{} {}", batch.owner(), request.commit).as_bytes())
        .finalize();

    let checks = &mut state.start_checks.0;
    let known = checks.iter().position(|(other, _)| *other == key).and_then(|at| checks.remove(at));
    let progress = match (request.found.map(|_| request.found()), known.map(|(_, progress)| progress)) {
        (Some(Health::Unknown), _) => return StartCheck::default(),
        (Some(health), _) | (None, Some(Progress::Found(health))) => Progress::Found(health),
        (None, Some(Progress::Running(other))) if state.leases.get(other).is_some() => Progress::Running(other),
        (None, Some(Progress::Running(_)) | None) => Progress::Running(fence),
    };
    checks.push_back((key, progress));
    if checks.len() > KEPT_CHECKS {
        checks.pop_front();
    }

    match progress {
        Progress::Found(health) => StartCheck { health: health.into(), is_yours: false },
        Progress::Running(holder) => StartCheck { is_yours: holder == fence, ..StartCheck::default() },
    }
}

/// Learns from an attempt that has ended: its base has moved, or it has failed on a red one.
pub fn observe(state: &mut State, now: Now, (id, lane): (BatchId, u32), report: &Report, out: &mut Effects) {
    let is_sound = |tip: &&BaseTip| tip.branch.len().max(tip.commit.len()) <= ID_BYTES;
    let Some(tip) = report.base_tip.as_deref().filter(is_sound) else { return };
    let batch = state.batch_mut(id);
    let before = batch.header.red_bases.clone();

    let has_moved = |seen: &BaseTip| seen.branch == tip.branch && seen.commit != tip.commit;
    batch.header.red_bases.retain(|red| !red.tip.as_ref().is_some_and(has_moved));
    if tip.is_red && report.ending() == Ending::Failed {
        count_failure(batch, lane, tip, out);
    }

    if batch.header.red_bases != before {
        batch.put_header(now, out);
        if before.iter().chain(&batch.header.red_bases).any(parks_lanes) {
            batch.refresh_all(now.wall);
        }
    }
}

fn count_failure(batch: &mut Batch, lane: u32, tip: &BaseTip, out: &mut Effects) {
    let spec = batch.plan.spec(lane);
    let (verify, bases) = (verify_hash(&spec), &mut batch.header.red_bases);
    let Some(red) = bases.iter_mut().find(|red| red.base == spec.base && verify == *red.verify) else {
        // Lanes that each have a `verify` of their own must not crowd out a base that parks others.
        if let Some(at) = bases.iter().position(|red| !parks_lanes(red)).filter(|_| bases.len() >= KEPT_BASES) {
            bases.remove(at);
        }
        if bases.len() < KEPT_BASES {
            let verify = verify.as_bytes().to_vec().into();
            bases.push(RedBase { tip: Some(tip.clone()), base: spec.base, verify, lanes: vec![lane] });
        }
        return;
    };
    if !parks_lanes(red) && !red.lanes.contains(&lane) {
        red.lanes.push(lane);
        let text = format!("`{}` is red at {:.12}, so lanes with the same `verify` wait", tip.branch, tip.commit);
        out.note(Note { warning: true, ..batch.note(Some(lane), text) });
    }
}

fn parks_lanes(red: &RedBase) -> bool {
    red.lanes.len() >= FAILURES
}

/// Why a ready lane is parked, if it is behind a red base.
pub fn reason(batch: &Batch, lane: u32) -> Option<Reason> {
    let mut parking = batch.header.red_bases.iter().filter(|red| parks_lanes(red)).peekable();
    parking.peek()?;
    let was_retried = batch.lane(lane).facts(&batch.header).is_some_and(|facts| facts.revived);
    let spec = batch.plan.spec(lane);
    if was_retried || spec.priority == Some(0) || spec.land == 0 {
        return None;
    }

    let verify = verify_hash(&spec);
    let tip = parking.find(|red| red.base == spec.base && verify == *red.verify)?.tip.as_ref()?;
    Some(Reason::RedBase {
        batch: batch.name.clone(),
        base: tip.branch.as_str().into(),
        commit: tip.commit.as_str().into(),
    })
}
