//! Expands a batch's entries into lanes: its `defaults`, its matrices and its dependencies.

use std::path::Path;

use laneway_model::graph::{self, Edges};
use laneway_model::ids::LaneIndex;
use laneway_model::lane::{Lane, Source};
use laneway_model::limits::{BATCH_BYTES, BATCH_LANES, LANE_BYTES};
use laneway_proto::Repo;

use super::fields::LaneFields;
use super::lane::LaneBuilder;
use super::matrix::{self, LaneNames};
use super::repo::check_landing;
use crate::Checks;
use crate::yaml::{Fault, Node, Text, Value};

/// A lane's key in the file, and its fields.
type Entry = (Text, Node);

pub fn expand(
    entries: &[Entry],
    defaults: &LaneFields,
    folder: &Path,
    repo: Option<&Repo>,
    checks: &Checks,
) -> Result<(Vec<Lane>, LaneNames), Fault> {
    let names = name_lanes(entries, defaults)?;
    let source = Source::BatchFile {
        has_a_repo: repo.is_some(),
    };
    let mut lanes = Vec::with_capacity(names.ids.len());
    let mut batch_bytes = 0;

    for (entry, node) in entries {
        let own = read_fields(entry, node)?;
        let has_default_needs = own.needs.is_none();
        let fields = &own.or(defaults);

        for values in matrix::combinations(fields.matrix.as_deref().unwrap_or_default()) {
            let id = &names.ids[lanes.len()];
            let builder = LaneBuilder {
                id,
                entry,
                fields,
                values: &values,
                source,
                folder,
                checks,
            };
            let mut lane = builder.build()?;
            lane.dependencies = dependencies(&builder, &names, has_default_needs)?;

            check_landing(&lane, repo).map_err(|words| builder.fault(&words))?;
            add_size(&lane, &mut batch_bytes).map_err(|words| builder.fault(words))?;
            lanes.push(lane);
        }
    }

    check_for_cycle(&lanes, entries, &names)?;
    Ok((lanes, names))
}

fn read_fields(entry: &Text, node: &Node) -> Result<LaneFields, Fault> {
    LaneFields::read(node, &format!("lane `{entry}`"))
}

/// Names all the lanes before any is built, since a lane may need a lane that comes after it.
fn name_lanes(entries: &[Entry], defaults: &LaneFields) -> Result<LaneNames, Fault> {
    let axes_of = |entry: &Text, node: &Node| {
        let has_a_matrix = matches!(&node.value, Value::Map(fields) if fields.iter().any(|(key, _)| &**key == "matrix"));
        let axes = if has_a_matrix {
            read_fields(entry, node)?.matrix
        } else {
            defaults.matrix.clone()
        };
        Ok(axes.unwrap_or_default())
    };

    // The lanes are counted first, so that too many are refused at once.
    let mut count = 0usize;
    for (entry, node) in entries {
        count = count.saturating_add(matrix::count(&axes_of(entry, node)?));
        if count > BATCH_LANES {
            return Err(entry.span.fault(format!(
                "with `{entry}`, the batch is above the limit of 1,000,000 lanes"
            )));
        }
    }

    let mut names = LaneNames::with_capacity(count);
    for (entry, node) in entries {
        names.add(entry, &axes_of(entry, node)?)?;
    }
    Ok(names)
}

/// Looks up the lane's `needs`, and returns their positions in order, each once.
fn dependencies(
    lane: &LaneBuilder<'_>,
    names: &LaneNames,
    has_default_needs: bool,
) -> Result<Vec<LaneIndex>, Fault> {
    let mut ranges = Vec::new();
    for need in lane.fields.needs.iter().flatten() {
        let name = matrix::need_name(need, lane.values)?;
        // A lane that `defaults` makes every lane need is itself exempt from that list.
        if has_default_needs && name == **lane.entry {
            return Ok(Vec::new());
        }
        let range = names
            .positions
            .get(&name)
            .ok_or_else(|| unknown_need(lane.id, need, &name, names))?;
        ranges.push(range.clone());
    }

    ranges.sort_by_key(|range| range.start);
    let mut positions: Vec<LaneIndex> = Vec::new();
    for range in ranges {
        let first_new = positions.last().map_or(0, |last| last.0 + 1);
        positions.extend((range.start.max(first_new)..range.end).map(LaneIndex));
    }
    Ok(positions)
}

fn unknown_need(id: &str, need: &Text, name: &str, names: &LaneNames) -> Fault {
    let mut known: Vec<&str> = names
        .positions
        .keys()
        .map(String::as_str)
        .filter(|known| *known != id)
        .collect();
    known.sort_unstable();
    need.span
        .fault(format!(
            "lane `{id}` needs `{name}`, which is not in this batch"
        ))
        .suggest(name, known)
}

/// Counts the lane, with its dependencies, toward the size of the batch.
fn add_size(lane: &Lane, batch_bytes: &mut usize) -> Result<(), &'static str> {
    /// What a list of messages spends on the tag and the length of each.
    const FRAMING: usize = 4;

    let bytes = lane.encoded_len();
    if bytes > LANE_BYTES {
        return Err("is above the limit of 8 MiB for one lane");
    }

    *batch_bytes += bytes + FRAMING;
    if *batch_bytes > BATCH_BYTES {
        return Err(
            "takes the batch, with its defaults and matrices expanded, above the limit of 256 MiB",
        );
    }
    Ok(())
}

fn check_for_cycle(lanes: &[Lane], entries: &[Entry], names: &LaneNames) -> Result<(), Fault> {
    let mut needs = Edges::default();
    for lane in lanes {
        needs.push(lane.dependencies.iter().map(|dependency| dependency.0));
    }
    let Err(cycle) = graph::order(&needs, &needs.reversed()) else {
        return Ok(());
    };

    let holds_the_first = |(entry, _): &&Entry| names.positions[&**entry].contains(&cycle[0]);
    let (entry, _) = entries
        .iter()
        .find(holds_the_first)
        .expect("every lane comes from an entry");
    let shown = graph::show_cycle(&cycle, |lane| &lanes[lane as usize].id);
    let fault = entry.span.fault(format!(
        "these lanes form a cycle, each needing the next: {shown}"
    ));
    Err(fault.hint("none of them could ever start"))
}
