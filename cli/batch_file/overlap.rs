//! A cached lane clears all that its outputs match, and a hit puts all of that back. So no other lane's outputs may lie there.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use laneway_proto::{Files, LaneSpec};
use laneway_worker::{GlobKind, Globs};

/// Each glob as a path. One glob overlaps another if it matches that path.
fn places<'a>(lane: &'a LaneSpec, files: &'a Files) -> impl Iterator<Item = (&'a String, PathBuf)> {
    let wanted = files.outputs.iter().filter(|glob| !glob.starts_with('!'));
    wanted.map(|glob| (glob, Path::new(&lane.dir).join(".").join(glob).components().collect()))
}

pub fn refuse_overlap(lanes: &[LaneSpec], is_a_run: bool) -> Result<()> {
    let in_a_folder = lanes.iter().filter(|lane| !lane.dir.is_empty() || (is_a_run && !lane.worktree));
    let all = in_a_folder.filter_map(|lane| Some((lane, lane.files.as_deref()?)));
    let cached = all.clone().filter(|(_, files)| files.cache);
    let owners = cached.map(|(lane, files)| Ok((lane, files, Globs::new(&files.outputs, GlobKind::Outputs)?)));
    let owners: Vec<_> = owners.collect::<Result<_>>()?;

    // By the text before a glob's first wildcard, so that few pairs are compared.
    let mut by_start: HashMap<String, Vec<_>> = HashMap::new();
    for (owner, files, globs) in &owners {
        for (_, place) in places(owner, files) {
            let text = place.to_string_lossy();
            let start = text.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default().trim_end_matches('/');
            by_start.entry(start.into()).or_default().push((owner, globs));
        }
    }

    for (lane, files) in all {
        for (glob, place) in places(lane, files) {
            let text = place.to_string_lossy();
            let starts = (0..=text.len()).filter_map(|end| by_start.get(text.get(..end)?));
            for (owner, globs) in starts.flatten().filter(|(owner, _)| owner.id != lane.id) {
                if place.strip_prefix(Path::new(&owner.dir).join(".")).is_ok_and(|within| globs.covers(within)) {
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
