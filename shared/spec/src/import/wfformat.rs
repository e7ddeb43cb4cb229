//! Turns a WfFormat 1.5 workflow into a batch file.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use laneway_model::graph::{self, Edges};
use laneway_model::ids::{check_id, to_id};
use laneway_model::units::parse_duration;
use serde::Deserialize;
use serde_json::json;

use super::Imported;
use crate::input;
use crate::yaml::FileError;

#[derive(Deserialize)]
#[serde(expecting = "a workflow")]
struct Instance {
    name: Option<String>,
    workflow: Workflow,
}

#[derive(Deserialize)]
struct Workflow {
    specification: Tasks<Task>,
    execution: Tasks<Execution>,
}

#[derive(Deserialize)]
struct Tasks<T> {
    tasks: Vec<T>,
}

#[derive(Deserialize)]
struct Task {
    id: String,
    parents: Option<Vec<String>>,
    children: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Execution {
    id: String,
    #[serde(rename = "runtimeInSeconds")]
    seconds: f64,
}

pub fn read(file: &Path, scale: f64) -> Result<Imported> {
    let name = input::name(file);
    let text = input::read_text(file)?;

    // Each value takes some ten times the memory of its shortest text.
    ensure!(
        text.bytes().filter(|byte| *byte == b',').count() < 6_000_000,
        "{name} is above the limit of 6 million values"
    );

    let instance = serde_json::from_str(&text).map_err(|error| {
        FileError::of_json(&name, "this is not a WfFormat 1.5 workflow", &error)
    })?;
    convert(instance, scale).context(name)
}

fn convert(Instance { name, workflow }: Instance, scale: f64) -> Result<Imported> {
    let tasks = &workflow.specification.tasks;
    ensure!(!tasks.is_empty(), "the workflow has no tasks");
    let ids = lane_ids(tasks)?;
    let needs = edges(tasks)?;

    if let Err(cycle) = graph::order(&needs, &needs.reversed()) {
        bail!(
            "these tasks form a cycle, each needing the next: {}",
            graph::show_cycle(&cycle, |task| &tasks[task as usize].id)
        );
    }

    let times: HashMap<&str, f64> = workflow
        .execution
        .tasks
        .iter()
        .map(|run| (&*run.id, run.seconds))
        .collect();
    let mut lanes = serde_json::Map::new();
    for (position, task) in (0..).zip(tasks) {
        let time = times
            .get(&*task.id)
            .with_context(|| format!("task `{}` has no run time under `execution`", task.id))?;
        let seconds = format!("{:.6}", time * scale)
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned();
        ensure!(
            *time >= 0.0 && parse_duration(&seconds).is_ok(),
            "task `{}` would run for {seconds} seconds",
            task.id
        );
        let mut lane = json!({ "run": ["sleep", seconds], "estimate": seconds.parse::<f64>()? });
        if !needs.of(position).is_empty() {
            lane["needs"] = needs
                .of(position)
                .iter()
                .map(|&need| ids[need as usize].as_str())
                .collect();
        }
        lanes.insert(ids[position as usize].clone(), lane);
    }

    let name = name
        .map(|name| to_id(&name))
        .filter(|name| check_id(name).is_ok());
    Ok(Imported {
        head: [("name".into(), name.as_deref().unwrap_or("workflow").into())]
            .into_iter()
            .collect(),
        lanes,
    })
}

fn lane_ids(tasks: &[Task]) -> Result<Vec<String>> {
    let mut taken = HashMap::new();
    let lane_id = |task: &Task| {
        let id = to_id(&task.id);
        check_id(&id).map_err(|cause| anyhow!("the id of task `{}` {cause}", task.id))?;
        match taken.insert(id.clone(), task.id.clone()) {
            Some(other) => bail!(
                "the tasks `{other}` and `{}` would both be the lane `{id}`",
                task.id
            ),
            None => Ok(id),
        }
    };
    tasks.iter().map(lane_id).collect()
}

/// Collects each task's parents. An edge may be stated at either end, or at both.
fn edges(tasks: &[Task]) -> Result<Edges> {
    let positions: HashMap<&str, u32> = tasks.iter().map(|task| &*task.id).zip(0..).collect();
    let mut parents = vec![BTreeSet::new(); tasks.len()];
    for (task, position) in tasks.iter().zip(0..) {
        let find = |other: &String| {
            positions
                .get(&**other)
                .copied()
                .with_context(|| format!("task `{}` names `{other}`, which is not a task", task.id))
        };

        for parent in task.parents.iter().flatten() {
            parents[position as usize].insert(find(parent)?);
        }

        for child in task.children.iter().flatten() {
            parents[find(child)? as usize].insert(position);
        }
    }

    let mut needs = Edges::default();
    for parents in parents {
        needs.push(parents);
    }
    Ok(needs)
}
