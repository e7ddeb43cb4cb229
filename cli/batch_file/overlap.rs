//! Refuses a batch in which one lane's outputs lie among a cached lane's.
//!
//! A cached lane clears all that its outputs match, so it would remove the other lane's files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use laneway_model::lane::{Lane, Workspace};
use laneway_worker::{GlobKind, Globs};

/// The folder that the lane shares with others. An empty path stands for the batch's own folder.
fn shared_folder(lane: &Lane, is_a_run: bool) -> Option<&Path> {
    match &lane.landing.workspace {
        Workspace::Dir(dir) => Some(Path::new(dir)),
        Workspace::Usual if is_a_run => Some(Path::new("")),
        Workspace::Usual | Workspace::Worktree => None,
    }
}

/// Each output glob as a path. One glob overlaps another if it matches that path.
fn places<'a>(lane: &'a Lane, folder: &'a Path) -> impl Iterator<Item = (&'a String, PathBuf)> {
    let wanted = lane
        .work
        .outputs
        .iter()
        .filter(|glob| !glob.starts_with('!'));
    wanted.map(|glob| (glob, folder.join(".").join(glob).components().collect()))
}

pub fn refuse_overlap(lanes: &[Lane], is_a_run: bool) -> Result<()> {
    let all = lanes
        .iter()
        .filter_map(|lane| Some((lane, shared_folder(lane, is_a_run)?)));
    let mut owners = Vec::new();
    for (lane, folder) in all.clone().filter(|(lane, _)| lane.policy.cache) {
        owners.push((
            lane,
            folder,
            Globs::new(&lane.work.outputs, GlobKind::Outputs)?,
        ));
    }

    // The globs are indexed by the text before their first wildcard, so that few pairs are
    // compared.
    let mut by_start: HashMap<String, Vec<_>> = HashMap::new();
    for (owner, folder, globs) in &owners {
        for (_, place) in places(owner, folder) {
            let text = place.to_string_lossy();
            let start = text
                .split(['*', '?', '[', '{', '\\'])
                .next()
                .unwrap_or_default()
                .trim_end_matches('/');
            by_start
                .entry(start.into())
                .or_default()
                .push((owner, folder, globs));
        }
    }

    for (lane, folder) in all {
        for (glob, place) in places(lane, folder) {
            let text = place.to_string_lossy();
            let starts = (0..=text.len()).filter_map(|end| by_start.get(text.get(..end)?));
            for (owner, owners_folder, globs) in
                starts.flatten().filter(|(owner, ..)| owner.id != lane.id)
            {
                if place
                    .strip_prefix(owners_folder.join("."))
                    .is_ok_and(|within| globs.covers(within))
                {
                    bail!(
                        "the output `{glob}` of `{}` is among those of `{}`, which is cached and so would clear it; \
                         give each lane outputs of its own, or take it away with `!`",
                        lane.id,
                        owner.id
                    );
                }
            }
        }
    }
    Ok(())
}
