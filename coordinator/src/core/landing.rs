//! What lanes in a repository have landed, and whose turn it is to merge.

use std::collections::VecDeque;
use std::time::Duration;

use laneway_model::ids::Fence;
use laneway_model::lease::fence_of;
use laneway_model::repo;
use laneway_model::text::clip;
use laneway_model::time::{Boot, Now};
use laneway_proto::{AttemptRef, BatchSettings, ChangeRecord, Landed, Report, Saved, Turn, TurnRequest};

use super::batch::Batch;
use super::leases::Lease;
use super::{Effects, Plan, Refusal, State, checkout, drift};
use crate::store::keys::Key;

/// Of each list in a change's record.
const KEPT_FINDINGS: usize = 20;
/// An attempt that has not asked for this long loses its place in the line.
const ASKS_EVERY: Duration = Duration::from_secs(2);

/// Those that wait to merge into one base, each with the time at which it last asked. It is not stored.
pub type Line = VecDeque<(Fence, Boot)>;

/// Refuses lanes that ask for more than the batch's `repo` gives.
pub fn check(settings: &BatchSettings, plan: &Plan) -> Result<(), String> {
    settings.repo.as_deref().map_or(Ok(()), repo::check)?;
    let lacks_it = plan.shapes.iter().find(|shape| shape.in_a_repo && settings.repo.is_none());
    lacks_it.map_or(Ok(()), |shape| {
        Err(format!("lane `{}` needs a `repo`, and the batch has none", plan.lane(shape.first).id))
    })
}

/// Cut down, since a lane's record keeps many attempts in one value.
pub fn kept(report: &Report) -> (Option<Box<Landed>>, Option<Box<Saved>>) {
    let (mut landed, mut saved) = (report.landed.clone(), report.saved.clone());
    let of_landed = landed
        .iter_mut()
        .flat_map(|it| [&mut it.branch, &mut it.base, &mut it.commit, &mut it.pr_url, &mut it.commit_url]);
    let texts = of_landed.chain(saved.iter_mut().flat_map(|it| [&mut it.branch, &mut it.place, &mut it.commit]));
    texts.for_each(|text| *text = clip(text, 512).into_owned());
    (landed, saved)
}

/// Cut down in the same way.
pub fn kept_change(report: &Report) -> Option<Box<ChangeRecord>> {
    let mut change = report.change.clone()?;
    change.held_for.truncate(KEPT_FINDINGS);
    change.findings.truncate(KEPT_FINDINGS);
    let commits = [&mut change.start, &mut change.head, &mut change.verified];
    let texts = commits.into_iter().chain(&mut change.held_for).chain(&mut change.findings);
    texts.for_each(|text| *text = clip(text, 512).into_owned());
    Some(change)
}

pub fn has_merged(report: &Report) -> bool {
    report.landed.as_ref().is_some_and(|landed| landed.merged)
}

/// Before the lane's dependents can start, and in the same commit as its result.
pub fn note(batch: &mut Batch, now: Now, report: &Report, out: &mut Effects) {
    let is_first_landing = report.landed.is_some() && !std::mem::replace(&mut batch.header.has_landed, true);
    let is_first_fetch = report.base_tip.is_some() && !std::mem::replace(&mut batch.header.has_fetched, true);
    if drift::flag(batch, now, &report.flags, out) || is_first_landing || is_first_fetch {
        batch.put_header(now, out);
    }
}

/// The running attempt that a worker's request names. One that was written off hears so on its worker's stream.
pub fn asker<'a>(state: &'a State, attempt: &Option<AttemptRef>) -> Option<(&'a Batch, &'a Lease)> {
    let lease = state.leases.get(fence_of(attempt))?;
    let batch = &state.batches[&lease.batch()];
    (batch.header.uid == attempt.as_ref()?.batch_uid).then_some((batch, lease))
}

/// The turn is one of the lease's claims, so it survives a failover and ends with the lease.
pub fn take_turn(state: &mut State, now: Now, request: &TurnRequest, out: &mut Effects) -> Result<Turn, Refusal> {
    let Some((batch, lease)) = asker(state, &request.attempt) else { return Ok(Turn::default()) };
    let Some(repo) = &batch.settings().repo else { return Ok(Turn::default()) };
    let (fence, closing) = (lease.fence(), checkout::closing(batch, lease.record.lane));
    repo::check_branch(&request.base).map_err(|cause| Refusal::Conflict(format!("the base {cause}")))?;
    let claim = format!("merge {} {}", repo::identity(&repo.url), request.base);
    let holder = state.leases.holder_of(&claim).map(|lease| lease.fence());
    let is_next = !request.give_back && holder != Some(fence) && stand_in_line(state, now, &claim, fence);
    let changes = state.writable && if request.give_back { holder == Some(fence) } else { holder.is_none() && is_next };
    if changes {
        state.merge_lines.entry(claim.clone()).or_default().retain(|(other, _)| *other != fence);
        let mut lease = state.leases.remove(fence);
        lease.record.claims.retain(|held| *held != claim);
        lease.record.claims.extend((!request.give_back).then_some(claim));
        out.put(Key::Lease(fence), &lease.record);
        state.leases.insert(lease);
    }
    state.merge_lines.retain(|_, line| line.iter().any(|(_, asked)| now.boot - *asked < ASKS_EVERY));
    Ok(Turn { is_yours: !request.give_back && (changes || holder == Some(fence)), closing })
}

/// True if it is first.
fn stand_in_line(state: &mut State, now: Now, claim: &str, fence: Fence) -> bool {
    let line = state.merge_lines.entry(claim.into()).or_default();
    match line.iter_mut().find(|(other, _)| *other == fence) {
        Some((_, asked)) => *asked = now.boot,
        None => line.push_back((fence, now.boot)),
    }
    line.retain(|(_, asked)| now.boot - *asked < ASKS_EVERY);
    line[0].0 == fence
}
