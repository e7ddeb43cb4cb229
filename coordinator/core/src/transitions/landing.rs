//! Notes in a batch's header what an attempt has found in the repository: that work has landed,
//! that packages have drifted, or that a base is red.

use laneway_model::ids::LaneIndex;
use laneway_model::text::clip;
use laneway_model::time::Now;
use laneway_model::{limits, repo};
use laneway_proto::{BaseTip, Flag, RedBase};

use crate::effects::Effects;
use crate::state::{AttemptResult, Batch, MergePhase, Outcome, State, check_hash, parks_lanes};
use crate::transitions::merge_queue::change;

/// These are limits on the size of the header.
const KEPT_FLAGS: usize = 200;
const KEPT_BASES: usize = 32;

/// This is in the same commit as the result, so that it is known before the lane's dependents can
/// start.
pub fn note_result(batch: &mut Batch, now: Now, result: &AttemptResult, out: &mut Effects) {
    let is_first_landing = result.landed.is_some() && !batch.header().has_landed;
    let is_first_fetch = result.base_tip.is_some() && !batch.header().has_fetched;
    if is_first_landing || is_first_fetch {
        batch.edit_header(now, out, |header| {
            header.has_landed |= is_first_landing;
            header.has_fetched |= is_first_fetch;
        });
    }

    note_flags(batch, now, &result.flags, out);
}

pub fn note_flags(batch: &mut Batch, now: Now, flags: &[Flag], out: &mut Effects) {
    if flags.is_empty() {
        return;
    }

    let known_flags = batch.header().flags.len();
    batch.edit_header(now, out, |header| {
        flags
            .iter()
            .for_each(|flag| add_flag(&mut header.flags, flag));
    });

    for flag in &batch.header().flags[known_flags..] {
        out.note(
            batch
                .note(format!("drift in `{}`: {}", flag.package, flag.why))
                .warning(),
        );
    }
}

fn add_flag(known: &mut Vec<Flag>, flag: &Flag) {
    let [package, base] =
        [&flag.package, &flag.base].map(|name| clip(name, limits::ID_BYTES).into_owned());
    let why = clip(&flag.why, 500).into_owned();
    if let Some(old) = known
        .iter_mut()
        .find(|old| old.package == package && old.base == base)
    {
        old.why = why;
    } else if known.len() < KEPT_FLAGS {
        known.push(Flag {
            package,
            base,
            why,
            waived: false,
        });
    }
}

/// Forgets a red base that has moved, and counts a failure on a base that is red.
pub fn note_base_tip(
    batch: &mut Batch,
    now: Now,
    lane: LaneIndex,
    result: &AttemptResult,
    out: &mut Effects,
) {
    let is_sound = |tip: &&BaseTip| tip.branch.len().max(tip.commit.len()) <= limits::ID_BYTES;
    let Some(tip) = result.base_tip.as_deref().filter(is_sound) else {
        return;
    };

    let mut bases = batch.header().red_bases.clone();
    bases.retain(|red| !has_moved(red, &tip.branch, &tip.commit));
    if tip.is_red && matches!(result.outcome, Outcome::Failed) {
        count_failure(&mut bases, batch, lane, tip, out);
    }
    if bases != batch.header().red_bases {
        batch.edit_header(now, out, |header| header.red_bases = bases);
    }
}

fn has_moved(red: &RedBase, branch: &str, commit: &str) -> bool {
    red.tip
        .as_ref()
        .is_some_and(|seen| seen.branch == branch && seen.commit != commit)
}

/// Frees the lanes and the changes of every batch that wait behind another tip of this base.
pub fn base_is_at(
    state: &mut State,
    now: Now,
    (repo, base): (&str, &str),
    commit: &str,
    out: &mut Effects,
) {
    let has_red = |batch: &&Batch| {
        !batch.header().red_bases.is_empty()
            || batch.merging_in(MergePhase::RedBase).next().is_some()
    };
    let is_of_the_repo = |batch: &&Batch| {
        let own = batch.settings().repo.as_ref();
        batch.is_in_the_store() && own.is_some_and(|own| repo::identity(&own.url) == repo)
    };
    let batches = state
        .batches()
        .values()
        .filter(has_red)
        .filter(is_of_the_repo);

    for id in Vec::from_iter(batches.map(Batch::id)) {
        let batch = state.batch_mut(id);

        if batch
            .header()
            .red_bases
            .iter()
            .any(|red| has_moved(red, base, commit))
        {
            batch.edit_header(now, out, |header| {
                header.red_bases.retain(|red| !has_moved(red, base, commit))
            });
            out.end_transition();
        }

        let is_free = |&lane: &LaneIndex| {
            batch.merging_of(lane).is_some_and(|merging| {
                merging.base == base && !["", commit].contains(&&*merging.red_commit)
            })
        };

        for lane in Vec::from_iter(batch.merging_in(MergePhase::RedBase).filter(is_free)) {
            change::release(state, now, (id, lane), out);
        }
    }
}

fn count_failure(
    bases: &mut Vec<RedBase>,
    batch: &Batch,
    lane: LaneIndex,
    tip: &BaseTip,
    out: &mut Effects,
) {
    let spec = batch.plan().spec(lane);
    let hash = check_hash(&spec);
    let base = spec.landing.base.unwrap_or_default();

    if let Some(red) = bases
        .iter_mut()
        .find(|red| red.base == base && hash == *red.verify)
    {
        if !parks_lanes(red) && !red.lanes.contains(&lane.0) {
            red.lanes.push(lane.0);
            let text = format!(
                "`{}` is red at {:.12}, so lanes with the same `verify` wait",
                tip.branch, tip.commit
            );
            out.note(batch.lane_note(lane, text).warning());
        }
        return;
    }

    // Lanes that each have a `verify` of their own must not crowd out a base that parks others.
    if bases.len() >= KEPT_BASES
        && let Some(at) = bases.iter().position(|red| !parks_lanes(red))
    {
        bases.remove(at);
    }
    if bases.len() < KEPT_BASES {
        bases.push(RedBase {
            tip: Some(tip.clone()),
            base,
            verify: hash.as_bytes().to_vec().into(),
            lanes: vec![lane.0],
        });
    }
}
