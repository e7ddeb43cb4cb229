//! What is particular to lanes in a repository: what their worker is told, what they have landed, and whose turn it is
//! to merge.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use laneway_proto::{BatchSettings, Checkout, GrantedSecret, Land, Landed, LaneSpec, Report, Saved, Turn, TurnRequest};
use laneway_shared::ids::Fence;
use laneway_shared::lease::fence_of;
use laneway_shared::repo;
use laneway_shared::states::is_satisfied;
use laneway_shared::text::clip;
use laneway_shared::time::{Boot, Now, micros};

use super::batch::Batch;
use super::{Effects, Plan, Refusal, State, drift};
use crate::store::keys::Key;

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

/// `None` for a lane with no worktree.
pub fn checkout(state: &State, batch: &Batch, lane: u32, spec: &LaneSpec) -> Option<Checkout> {
    let (repo, settings) = (batch.settings().repo.as_deref().filter(|_| spec.worktree)?, &state.fleet.settings);
    let token = repo.forge.as_ref().map(|forge| {
        let from = state.fleet.secret(batch.owner(), "", &forge.token).cloned();
        GrantedSecret { name: forge.token.clone(), from, value: String::new() }
    });
    Some(Checkout {
        repo: Some(repo.clone()),
        branch: format!("laneway/{}", repo::lane_path(&batch.name, &spec.id)),
        needs: if batch.header.has_landed && !spec.unstacked { landed_below(batch, lane) } else { Vec::new() },
        token,
        drift: batch.settings().drift.filter(|_| spec.land() == Land::Merge),
        conflict_turns: settings.conflict_turns,
        checks_wait_us: micros(settings.checks_wait),
        checks_grace_us: micros(settings.checks_grace),
    })
}

/// A dependency that landed nothing stands for those that it needs.
fn landed_below(batch: &Batch, lane: u32) -> Vec<Landed> {
    let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
    let mut open: VecDeque<u32> = batch.plan.needs.of(lane).iter().copied().collect();
    while let Some(need) = open.pop_front() {
        if seen.insert(need) {
            match batch.lane(need).landed().filter(|_| batch.state_of(need).is_some_and(is_satisfied)) {
                Some(landed) => found.push(landed.clone()),
                None => open.extend(batch.plan.needs.of(need)),
            }
        }
    }
    found
}

/// Cut down, since a lane's record keeps many attempts in one value.
pub fn kept(report: &Report) -> (Option<Box<Landed>>, Option<Box<Saved>>) {
    let (mut landed, mut saved) = (report.landed.clone(), report.saved.clone());
    let of_landed = landed
        .iter_mut()
        .flat_map(|it| [&mut it.branch, &mut it.base, &mut it.commit, &mut it.pr_url, &mut it.commit_url]);
    let texts = of_landed.chain(saved.iter_mut().flat_map(|it| [&mut it.branch, &mut it.place]));
    texts.for_each(|text| *text = clip(text, 512).into_owned());
    (landed, saved)
}

/// Before the lane's dependents can start, and in the same commit as its result.
pub fn note(batch: &mut Batch, now: Now, report: &Report, out: &mut Effects) {
    let is_first = report.landed.is_some() && !std::mem::replace(&mut batch.header.has_landed, true);
    if drift::flag(batch, now, &report.flags, out) || is_first {
        batch.put_header(now, out);
    }
}

/// The turn is one of the lease's claims, so it survives a failover and ends with the lease.
pub fn take_turn(state: &mut State, now: Now, request: &TurnRequest, out: &mut Effects) -> Result<Turn, Refusal> {
    let (fence, uid) = (fence_of(&request.attempt), request.attempt.as_ref().map_or("", |attempt| &attempt.batch_uid));
    let batch =
        state.leases.get(fence).map(|lease| &state.batches[&lease.batch()]).filter(|batch| batch.header.uid == uid);
    // An attempt that was written off hears so on its worker's stream.
    let Some(repo) = batch.and_then(|batch| batch.settings().repo.as_ref()) else { return Ok(Turn::default()) };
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
    Ok(Turn { is_yours: !request.give_back && (changes || holder == Some(fence)) })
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
