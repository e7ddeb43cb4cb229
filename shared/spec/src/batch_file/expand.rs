//! From fields to lanes: defaults, matrices and dependencies, all within the limits.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use laneway_model::graph::{self, Edges};
use laneway_model::ids::{check_id, to_id};
use laneway_model::isolation::is_isolated;
use laneway_model::limits::{BATCH_BYTES, BATCH_LANES, LANE_BYTES};
use laneway_proto::{AddedLane, LaneSpec, Place, Repo};
use prost::Message;

use super::fields::LaneFields;
use super::lane::Maker;
use super::template::{Values, fill};
use crate::Checks;
use crate::yaml::{Fault, Node, Span, Text, Value};

/// Lane ids and matrix names, each with the positions that it stands for.
pub type Names = HashMap<String, Range<u32>>;

type Axes = [(Text, Vec<Text>)];

pub fn expand(
    entries: &[(Text, Node)],
    defaults: &LaneFields,
    folder: &Path,
    repo: Option<&Repo>,
    checks: &Checks,
) -> Result<(Vec<LaneSpec>, Names), Fault> {
    let read = |(id, node): &(Text, Node)| LaneFields::read(node, &format!("lane `{id}`"));
    let matrix_of = |entry: &(Text, Node)| match &entry.1.value {
        Value::Map(fields) if fields.iter().any(|(key, _)| &**key == "matrix") => {
            Ok(read(entry)?.matrix.unwrap_or_default())
        }
        _ => Ok(defaults.matrix.clone().unwrap_or_default()),
    };
    // The lanes are counted before any is made, so that too many are refused at once.
    let mut count = 0usize;
    for entry in entries {
        count = count.saturating_add(combinations(&matrix_of(entry)?));
        if count > BATCH_LANES {
            return Err(entry
                .0
                .span
                .fault(format!("with `{}`, the batch is above the limit of 1,000,000 lanes", entry.0)));
        }
    }
    let (mut names, mut ids) = (Names::with_capacity(count), Vec::with_capacity(count));
    for entry in entries {
        name_lanes(&entry.0, &matrix_of(entry)?, &mut names, &mut ids)?;
    }
    let (mut lanes, mut bytes, base) =
        (Vec::with_capacity(count), 0, LaneSpec { worktree: repo.is_some(), ..LaneSpec::default() });
    for entry in entries {
        let own = read(entry)?;
        let (inherits_needs, fields) = (own.needs.is_none(), &own.or(defaults));
        let maker = Maker { entry: &entry.0, fields, base: &base, folder, checks };
        let axes = fields.matrix.as_deref().unwrap_or_default();
        for number in 0..combinations(axes) {
            let values = combination(axes, number);
            let mut lane = maker.make(std::mem::take(&mut ids[lanes.len()]), &values)?;
            lane.needs = needs(&maker, &lane.id, &values, &names, inherits_needs)?;
            super::repo::check(&lane, repo)
                .map_err(|words| entry.0.span.fault(format!("lane `{}` {words}", lane.id)))?;
            bytes += lane.encoded_len() + 4;
            check_size(&lane, bytes, entry.0.span)?;
            lanes.push(lane);
        }
    }
    check_for_cycle(&lanes, entries, &names)?;
    Ok((lanes, names))
}

fn combinations(axes: &Axes) -> usize {
    axes.iter().fold(1, |count, (_, values)| count.saturating_mul(values.len()))
}

/// The last axis changes fastest.
fn combination(axes: &Axes, mut number: usize) -> Vec<(&Text, &Text)> {
    let mut values = Vec::with_capacity(axes.len());
    for (name, choices) in axes.iter().rev() {
        values.push((name, &choices[number % choices.len()]));
        number /= choices.len();
    }
    values.reverse();
    values
}

fn name_lanes(entry: &Text, axes: &Axes, names: &mut Names, ids: &mut Vec<String>) -> Result<(), Fault> {
    let mut claim = |id: &str, lanes: Range<usize>, span: Span| {
        check_id(id).map_err(|cause| span.fault(format!("the id `{}` {cause}", laneway_model::text::clip(id, 120))))?;
        match names.insert(id.into(), lanes.start as u32..lanes.end as u32) {
            Some(_) => Err(span
                .fault(format!("duplicate id `{id}`"))
                .hint("a matrix names its lanes ID-VALUE, with `_` for other characters")),
            None => Ok(()),
        }
    };
    claim(entry, ids.len()..ids.len() + combinations(axes), entry.span)?;
    for number in 0..combinations(axes) {
        let values = combination(axes, number);
        let id = values.iter().fold(entry.text.to_string(), |id, (_, value)| id + "-" + &to_id(value));
        if let Some((_, last)) = values.last() {
            claim(&id, ids.len()..ids.len() + 1, last.span)?;
        }
        ids.push(id);
    }
    Ok(())
}

/// The lanes of a result file. What they need stays as names, which only the leader can look up.
pub fn expand_added(entries: &[(Text, Node)], parent: &LaneSpec, checks: &Checks) -> Result<Vec<AddedLane>, Fault> {
    /// Far above any fleet's `split_lanes`, which the leader applies.
    const MOST: usize = 1000;
    let (mut names, mut ids, mut lanes, mut bytes) = (Names::new(), Vec::new(), Vec::new(), 0);
    for (entry, node) in entries {
        let fields = &LaneFields::read(node, &format!("lane `{entry}`"))?;
        check_reach(entry, node, fields, parent)?;
        if let Some(dir) = fields.dir.as_ref().filter(|dir| parent.dir.is_empty() && !dir.starts_with(['/', '~'])) {
            return Err(dir
                .span
                .fault(format!("lane `{entry}` has a relative `dir`, and this lane has no folder of its own")));
        }
        let (maker, axes) = (
            Maker { entry, fields, base: parent, folder: parent.dir.as_ref(), checks },
            fields.matrix.as_deref().unwrap_or_default(),
        );
        if combinations(axes) > MOST - lanes.len() {
            return Err(entry.span.fault(format!("there are more than {MOST} lanes")));
        }
        name_lanes(entry, axes, &mut names, &mut ids)?;
        for values in (0..combinations(axes)).map(|number| combination(axes, number)) {
            let needs = fields.needs.iter().flatten().map(|need| need_name(need, &values)).collect::<Result<_, _>>()?;
            let lane = AddedLane { spec: Some(maker.make(std::mem::take(&mut ids[lanes.len()]), &values)?), needs };
            bytes += lane.encoded_len();
            if bytes > LANE_BYTES {
                return Err(entry.span.fault("with what they inherit, the lanes are above the limit of 8 MiB"));
            }
            lanes.push(lane);
        }
    }
    Ok(lanes)
}

/// A lane must not get out of its sandbox, past its `tools`, or past review, by way of the lanes that it adds.
fn check_reach(entry: &Text, node: &Node, fields: &LaneFields, parent: &LaneSpec) -> Result<(), Fault> {
    const HARMLESS: [&str; 9] =
        ["prompt", "title", "needs", "matrix", "priority", "estimate", "class", "retries", "timeout"];
    /// Isolation holds for all that these can start, and the leader keeps `cost` and `land` within the parent's.
    const WITHIN_ISOLATION: [&str; 20] = [
        "run",
        "shell",
        "done_if",
        "setup",
        "verify",
        "after",
        "agent",
        "model",
        "effort",
        "system_prompt",
        "tools",
        "prefix",
        "cost",
        "land",
        "stack",
        "locks",
        "cpus",
        "memory",
        "idle_timeout",
        "on_lost",
    ];
    let has_few_tools = parent.agent.as_ref().is_some_and(|agent| agent.tools.is_some());
    let is_allowed = |key: &str| {
        HARMLESS.contains(&key) || (!has_few_tools && (!is_isolated(parent) || WITHIN_ISOLATION.contains(&key)))
    };
    match node.entries("", "")?.iter().find(|(key, _)| !is_allowed(key)) {
        Some((key, _)) => Err(key
            .span
            .fault(format!("lane `{entry}` sets `{key}`, which a lane that is isolated or has `tools` may not"))),
        None if fields.agent.names_a_file() => {
            Err(entry.span.fault(format!("lane `{entry}` names a file; give its text instead")))
        }
        None if parent.place() != Place::Local
            && fields.place.is_some_and(|place| place != parent.place() && place != Place::Remote) =>
        {
            Err(entry.span.fault(format!("lane `{entry}` sets a `place` that leaves this lane's sandbox")))
        }
        None if fields.land > Some(parent.land()) || fields.base.is_some() => Err(entry
            .span
            .fault(format!("lane `{entry}` sets a `base`, or a `land` that goes further than this lane's"))),
        None => Ok(()),
    }
}

fn need_name(need: &Text, values: &Values<'_>) -> Result<String, Fault> {
    fill(need, values).map(|name| if *name == **need { name } else { to_id(&name) })
}

fn needs(maker: &Maker<'_>, id: &str, values: &Values<'_>, names: &Names, inherited: bool) -> Result<Vec<u32>, Fault> {
    let mut ranges = Vec::new();
    for need in maker.fields.needs.iter().flatten() {
        let name = need_name(need, values)?;
        // What `defaults` makes every lane need does not need itself.
        if inherited && name == **maker.entry {
            return Ok(Vec::new());
        }
        ranges.push(names.get(&name).cloned().ok_or_else(|| {
            let mut known: Vec<&str> = names.keys().map(String::as_str).filter(|known| *known != id).collect();
            known.sort_unstable();
            need.span.fault(format!("lane `{id}` needs `{name}`, which is not in this batch")).suggest(&name, known)
        })?);
    }
    ranges.sort_by_key(|range| range.start);
    let mut needs: Vec<u32> = Vec::new();
    for range in ranges {
        needs.extend(range.start.max(needs.last().map_or(0, |last| last + 1))..range.end);
    }
    Ok(needs)
}

fn check_size(lane: &LaneSpec, batch_bytes: usize, span: Span) -> Result<(), Fault> {
    let fault = match (lane.encoded_len() > LANE_BYTES, batch_bytes > BATCH_BYTES) {
        (true, _) => "is above the limit of 8 MiB for one lane",
        (_, true) => "takes the batch, with its defaults and matrices expanded, above the limit of 256 MiB",
        (false, false) => return Ok(()),
    };
    Err(span.fault(format!("lane `{}` {fault}", lane.id)))
}

fn check_for_cycle(lanes: &[LaneSpec], entries: &[(Text, Node)], names: &Names) -> Result<(), Fault> {
    let mut needs = Edges::default();
    lanes.iter().for_each(|lane| needs.push(lane.needs.iter().copied()));
    let Err(cycle) = graph::order(&needs, &needs.reversed()) else { return Ok(()) };
    let first =
        entries.iter().find(|(id, _)| names[&**id].contains(&cycle[0])).expect("every lane comes from an entry");
    let shown = graph::show_cycle(&cycle, |lane| &lanes[lane as usize].id);
    Err(first
        .0
        .span
        .fault(format!("these lanes form a cycle, each needing the next: {shown}"))
        .hint("none of them could ever start"))
}
