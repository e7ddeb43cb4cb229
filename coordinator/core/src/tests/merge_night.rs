//! A simulated night in the merge queue, beside two other rules on the same changes: 32 lengths of
//! `verify`, 8 checks at once, and a queue that never empties.
//!
//! `cargo test -p laneway-core merge_night -- --nocapture` prints the figures.

use std::collections::VecDeque;

use super::fleet::{Fleet, many};
use super::repository::merging;

const LENGTHS: usize = 32;
const CHECKS: usize = 8;
const CHANGES: usize = 1500;
const SEEDS: u64 = 10;

/// Whether each change is bad.
fn changes(seed: u64, percent: u8) -> Vec<bool> {
    let is_bad = |change: usize| {
        let hash = blake3::hash(format!("{seed} {change}").as_bytes());
        u32::from_le_bytes(*hash.as_bytes().first_chunk().unwrap()) % 100 < percent.into()
    };

    (0..CHANGES).map(is_bad).collect()
}

fn laneway(is_bad: &[bool]) -> usize {
    let mut fleet = Fleet::with_git(CHANGES as u32);
    fleet.queue(many(CHANGES, merging("")));

    for _ in 0..LENGTHS {
        let checks =
            fleet.run_a_round(|tree| !tree.0.iter().any(|id| is_bad[id.parse::<usize>().unwrap()]));
        assert!((1..=CHECKS).contains(&checks));
    }

    fleet.merged().len()
}

/// Zuul's rule: each change is tested on those ahead of it, in a check of its own.
fn zuul(is_bad: &[bool]) -> usize {
    let (mut next, mut merged) = (0, 0);

    for _ in 0..LENGTHS {
        let good = is_bad[next..next + CHECKS]
            .iter()
            .take_while(|it| !**it)
            .count();
        merged += good;
        next += CHECKS.min(good + 1);
    }

    merged
}

/// The rule of bors: one batch at a time, which is halved when it fails. A batch of one that fails
/// is ejected.
fn bors(is_bad: &[bool], size: usize) -> usize {
    let mut batches: VecDeque<&[bool]> = is_bad.chunks(size).collect();
    let mut merged = 0;

    for _ in 0..LENGTHS {
        let batch = batches.pop_front().unwrap();

        if !batch.contains(&true) {
            merged += batch.len();
        } else if batch.len() > 1 {
            let (first, second) = batch.split_at(batch.len() / 2);
            batches.push_front(second);
            batches.push_front(first);
        }
    }

    merged
}

#[test]
fn a_night_lands_more_than_under_either_other_rule() {
    for (percent, target) in [(2, 400), (5, 230)] {
        let nights = Vec::from_iter((0..SEEDS).map(|seed| changes(seed, percent)));
        let mean = |rule: &dyn Fn(&[bool]) -> usize| {
            nights.iter().map(|night| rule(night)).sum::<usize>() / nights.len()
        };

        let ours = mean(&laneway);
        let zuul = mean(&zuul);
        let sizes = [4, 8, 16, 32].map(|size| (mean(&|night| bors(night, size)), size));
        let (bors, size) = sizes.into_iter().max().unwrap();

        println!("{percent}% bad: Laneway {ours}, Zuul {zuul}, bors {bors} (in batches of {size})");
        assert!(ours >= target && ours > zuul.max(bors));
    }
}
