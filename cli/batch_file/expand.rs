//! From fields to lanes: defaults, matrices and dependencies, all within the limits.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;

use laneway_proto::LaneSpec;
use laneway_shared::graph::{self, Edges};
use laneway_shared::ids::{check_id, to_id};
use laneway_shared::limits::{ARGUMENT_BYTES, BATCH_BYTES, BATCH_LANES, LANE_BYTES, TITLE_BYTES};
use laneway_shared::time::micros;
use prost::Message;

use super::fault::{Fault, Span};
use super::fields::{LaneFields, Words};
use super::script;
use super::template::{Values, fill};
use super::tree::{Node, Text, Value};

/// Lane ids and matrix names, each with the positions that it stands for.
pub type Names = HashMap<String, Range<u32>>;

type Axes = [(Text, Vec<Text>)];

pub fn expand(entries: &[(Text, Node)], defaults: &LaneFields, folder: &Path) -> Result<(Vec<LaneSpec>, Names), Fault> {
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
    let (mut lanes, mut bytes) = (Vec::with_capacity(count), 0);
    for entry in entries {
        let own = read(entry)?;
        let maker = Maker {
            entry: &entry.0,
            inherits_needs: own.needs.is_none(),
            fields: own.or(defaults),
            names: &names,
            folder,
        };
        let axes = maker.fields.matrix.as_deref().unwrap_or_default();
        for number in 0..combinations(axes) {
            let lane = maker.make(std::mem::take(&mut ids[lanes.len()]), &combination(axes, number))?;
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
        check_id(id)
            .map_err(|cause| span.fault(format!("the id `{}` {cause}", laneway_shared::text::clip(id, 120))))?;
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

struct Maker<'a> {
    entry: &'a Text,
    fields: LaneFields,
    inherits_needs: bool,
    names: &'a Names,
    folder: &'a Path,
}

impl Maker<'_> {
    fn make(&self, id: String, values: &Values<'_>) -> Result<LaneSpec, Fault> {
        let fields = &self.fields;
        let filled = |text: &Option<Text>| text.as_ref().map(|text| fill(text, values)).transpose();
        let variables =
            fields.env.iter().flatten().map(|(name, value)| Ok((name.text.to_string(), fill(value, values)?)));
        let mut env: BTreeMap<_, _> = variables.collect::<Result<_, Fault>>()?;
        let argv = script::argv(
            fields.run.as_ref().unwrap_or(&Words::List(Vec::new())),
            fields.shell.as_ref(),
            values,
            &mut env,
        )?;
        if argv.first().is_none_or(String::is_empty) {
            return Err(self
                .entry
                .span
                .fault(format!("lane `{}` has nothing to run", self.entry))
                .hint("give it a `run`"));
        }
        let mut runs_on: Vec<String> =
            fields.runs_on.iter().flatten().map(|label| fill(label, values)).collect::<Result<_, _>>()?;
        runs_on.sort();
        runs_on.dedup();
        Ok(LaneSpec {
            needs: self.needs(&id, values)?,
            id,
            title: filled(&fields.title)?.unwrap_or_default(),
            argv,
            env,
            dir: filled(&fields.dir)?.map(|dir| resolve(self.folder, dir.as_ref())).unwrap_or_default(),
            priority: fields.priority,
            estimate_us: fields.estimate.map_or(0, |estimate| micros(estimate).max(1)),
            cpus: fields.cpus,
            memory: fields.memory,
            runs_on,
            timeout_us: fields.timeout.map_or(0, micros),
            idle_timeout_us: fields.idle_timeout.map_or(0, micros),
            retries: fields.retries.unwrap_or(0),
            on_lost: fields.on_lost.unwrap_or_default().into(),
            dropped: false,
        })
    }

    fn needs(&self, id: &str, values: &Values<'_>) -> Result<Vec<u32>, Fault> {
        let mut ranges = Vec::new();
        for need in self.fields.needs.iter().flatten() {
            let name = fill(need, values)?;
            let name = if *name == **need { name } else { to_id(&name) };
            // What `defaults` makes every lane need does not need itself.
            if self.inherits_needs && name == **self.entry {
                return Ok(Vec::new());
            }
            ranges.push(self.names.get(&name).cloned().ok_or_else(|| {
                let mut known: Vec<&str> = self.names.keys().map(String::as_str).filter(|known| *known != id).collect();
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
}

fn resolve(folder: &Path, dir: &Path) -> String {
    let at_home = dir.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = at_home.unwrap_or_else(|| folder.join(dir));
    path.components().collect::<std::path::PathBuf>().to_string_lossy().into_owned()
}

fn check_size(lane: &LaneSpec, batch_bytes: usize, span: Span) -> Result<(), Fault> {
    let arguments =
        lane.argv.iter().map(String::len).chain(lane.env.iter().map(|(name, value)| name.len() + 1 + value.len()));
    let faults = [
        (
            arguments.max() > Some(ARGUMENT_BYTES),
            "has a script, argument or variable above the system's limit of 128 KiB; put it in a file",
        ),
        (lane.title.len() > TITLE_BYTES, "has a title above the limit of 4 KiB"),
        (lane.encoded_len() > LANE_BYTES, "is above the limit of 8 MiB for one lane"),
        (
            batch_bytes > BATCH_BYTES,
            "takes the batch, with its defaults and matrices expanded, above the limit of 256 MiB",
        ),
    ];
    faults
        .iter()
        .find(|(found, _)| *found)
        .map_or(Ok(()), |(_, fault)| Err(span.fault(format!("lane `{}` {fault}", lane.id))))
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
