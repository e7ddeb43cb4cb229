//! Reads the lanes that a result file adds.

use std::path::Path;

use laneway_model::lane::{ChildRequest, Lane, Source, Workspace};
use laneway_model::limits::LANE_BYTES;
use laneway_proto::AddedLane;
use prost::Message;

use super::fields::LaneFields;
use super::lane::LaneBuilder;
use super::matrix::{self, LaneNames};
use crate::Checks;
use crate::yaml::{self, Fault, FileError, Node, Text};

/// This only bounds the work of reading. The leader applies the fleet's lower `split_lanes`.
const MOST_LANES: usize = 1000;

/// Reads the `lanes` of `parent`'s result into the messages that the worker sends.
///
/// Dependencies stay names, since only the leader can look them up.
pub fn read_added(json: &str, parent: &Lane, checks: &Checks) -> Result<Vec<AddedLane>, String> {
    let lanes = yaml::read(json, "", |root| {
        expand(root.entries("`lanes`", "id")?, parent, checks)
    });
    lanes.map_err(|error| {
        error
            .downcast_ref()
            .map_or_else(|| error.to_string(), FileError::cause)
    })
}

fn expand(
    entries: &[(Text, Node)],
    parent: &Lane,
    checks: &Checks,
) -> Result<Vec<AddedLane>, Fault> {
    let mut names = LaneNames::default();
    let mut lanes = Vec::new();
    let mut bytes = 0;

    for (entry, node) in entries {
        let fields = &LaneFields::read(node, &format!("lane `{entry}`"))?;
        check_privileges(entry, node, fields, parent)?;
        let folder = folder_for(entry, fields, parent)?;

        let axes = fields.matrix.as_deref().unwrap_or_default();
        if matrix::count(axes) > MOST_LANES - lanes.len() {
            return Err(entry
                .span
                .fault(format!("there are more than {MOST_LANES} lanes")));
        }
        names.add(entry, axes)?;

        for values in matrix::combinations(axes) {
            let values = &values;
            let needs = fields
                .needs
                .iter()
                .flatten()
                .map(|need| matrix::need_name(need, values));
            let needs = needs.collect::<Result<_, _>>()?;
            let id = &names.ids[lanes.len()];
            let builder = LaneBuilder {
                id,
                entry,
                fields,
                values,
                source: Source::Parent(parent),
                folder,
                checks,
            };
            let lane = AddedLane {
                spec: Some(builder.build()?.into()),
                needs,
            };

            bytes += lane.encoded_len();
            if bytes > LANE_BYTES {
                return Err(entry
                    .span
                    .fault("with what they inherit, the lanes are above the limit of 8 MiB"));
            }
            lanes.push(lane);
        }
    }
    Ok(lanes)
}

/// Asks the model whether the parent may set these fields.
fn check_privileges(
    entry: &Text,
    node: &Node,
    fields: &LaneFields,
    parent: &Lane,
) -> Result<(), Fault> {
    for (key, _) in node.entries("", "")? {
        if !parent.may_set_for_child(key) {
            return Err(key.span.fault(format!(
                "lane `{entry}` sets `{key}`, which a lane that is isolated or has `tools` may not"
            )));
        }
    }

    let request = ChildRequest {
        names_a_file: fields.agent.names_a_file(),
        place: fields.place,
        land: fields.land,
        names_a_base: fields.base.is_some(),
    };
    parent
        .check_child_request(request)
        .map_err(|words| entry.span.fault(format!("lane `{entry}` {words}")))
}

/// The folder that the child's relative paths start from, which is its parent's `dir`.
fn folder_for<'a>(entry: &Text, fields: &LaneFields, parent: &'a Lane) -> Result<&'a Path, Fault> {
    if let Workspace::Dir(dir) = &parent.landing.workspace {
        return Ok(Path::new(dir));
    }

    match &fields.dir {
        Some(dir) if !dir.starts_with(['/', '~']) => Err(dir.span.fault(format!(
            "lane `{entry}` has a relative `dir`, and this lane has no folder of its own"
        ))),
        Some(_) | None => Ok(Path::new("")),
    }
}
