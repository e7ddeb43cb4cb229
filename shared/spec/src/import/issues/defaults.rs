//! Reads the `--defaults` file, which has fields for every lane, for the batch, or both.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use laneway_model::ids::to_id;
use laneway_model::repo;
use serde_json::{Map, Value, json};

use super::Origin;
use super::{Options, lane};
use crate::batch_file::{self, BatchFields, LAND, LaneFields, Overrides};
use crate::yaml::{self, Fault, Field, FileError, Node, Text};
use crate::{Checks, input};

#[derive(Default)]
pub struct Defaults {
    batch: Map<String, Value>,
    lane: Map<String, Value>,
    /// The text that goes before the issue in each lane's prompt.
    pub preamble: String,
    folder: PathBuf,
}

/// Converts as [`Node::json`] does, but a number that JSON would write differently stays text.
fn json(node: &Node) -> Result<Value, Fault> {
    Ok(match &node.value {
        yaml::Value::Text(text) => {
            let value = node.json("")?;
            let is_written_alike = *value.to_string() == **text;
            if is_written_alike {
                value
            } else {
                (**text).into()
            }
        }
        yaml::Value::Null => Value::Null,
        yaml::Value::List(items) => items.iter().map(json).collect::<Result<_, _>>()?,
        yaml::Value::Map(_) => fields(node.entries("the defaults", "field")?)?.into(),
    })
}

fn fields(entries: &[(Text, Node)]) -> Result<Map<String, Value>, Fault> {
    entries
        .iter()
        .map(|(key, node)| Ok((key.text.to_string(), json(node)?)))
        .collect()
}

impl Defaults {
    pub fn read(file: &Path, checks: &Checks) -> Result<Self> {
        let folder = std::path::absolute(file)?
            .parent()
            .map(Path::to_owned)
            .unwrap_or_default();
        let (mut batch, mut lane) =
            yaml::read(&input::read_text(file)?, &input::name(file), |root| {
                let mut of_batch = Vec::new();
                let mut of_lane = Vec::new();
                for (key, node) in root.entries("the defaults", "field")? {
                    match &**key {
                        "lanes" => {
                            return Err(key.span.fault(
                                "the defaults cannot have `lanes`, which come from the issues",
                            ));
                        }
                        "defaults" => {
                            of_lane.extend_from_slice(node.entries("`defaults`", "field")?)
                        }
                        // `repo` is not checked here, since the issues may yet give it a `url`.
                        "repo" => of_batch.push((key.clone(), node.clone())),
                        _ if BatchFields::default().read_field(
                            Field { key, node },
                            &folder,
                            checks,
                        )? =>
                        {
                            of_batch.push((key.clone(), node.clone()))
                        }
                        _ => of_lane.push((key.clone(), node.clone())),
                    }
                }
                LaneFields::read(
                    &Node {
                        value: yaml::Value::Map(of_lane.clone().into()),
                        ..root.clone()
                    },
                    "the defaults",
                )?;
                Ok((fields(&of_batch)?, fields(&of_lane)?))
            })?;

        // The repository's path is made absolute, since the batch file may be saved anywhere.
        if let Some(url) = batch.get_mut("repo").and_then(|repo| {
            if repo.is_object() {
                repo.get_mut("url")
            } else {
                Some(repo)
            }
        }) && let Some(path) = url.as_str().filter(|url| repo::is_path(url))
        {
            *url = batch_file::resolve(&folder, path.as_ref()).into();
        }

        let mut text = |name| {
            lane.shift_remove(name)
                .and_then(|value| value.as_str().map(String::from))
        };
        let preamble = match (text("prompt"), text("prompt_file")) {
            (_, Some(file)) => lane::literal(
                &input::read_text(batch_file::resolve(&folder, file.as_ref()).as_ref())?
                    .replace("\r\n", "\n"),
            ),
            (prompt, None) => prompt.unwrap_or_default(),
        };

        let preamble = if preamble.trim().is_empty() {
            String::new()
        } else {
            format!("{}\n\n", preamble.trim_end())
        };
        Ok(Self {
            batch,
            lane,
            preamble,
            folder,
        })
    }

    pub fn api_url(&self) -> Option<String> {
        self.batch.get("repo")?["forge"]["api_url"]
            .as_str()
            .map(String::from)
    }

    pub fn runs_a_command(&self) -> bool {
        self.lane.get("run").is_some_and(|run| !run.is_null())
    }

    /// The fields of the batch that come before its lanes.
    pub(super) fn head(&self, options: &Options, origin: Option<&Origin>) -> Map<String, Value> {
        let name = origin
            .and_then(|origin| origin.name.split('/').nth(1))
            .map_or("backlog".into(), to_id);
        let mut head: Map<String, Value> = [("name".into(), name.into())].into_iter().collect();
        head.extend(
            self.batch
                .clone()
                .into_iter()
                .filter(|(_, value)| !value.is_null()),
        );
        if let Some(origin) = origin {
            let repo = head.entry("repo").or_insert(json!({}));
            if repo.is_string() {
                *repo = json!({ "url": repo.take() });
            }
            if let Some(repo) = repo
                .as_object_mut()
                .filter(|repo| !repo.contains_key("url"))
            {
                repo.shift_insert(0, "url".into(), (*origin.git_url).into());
                if origin.api_url != laneway_model::repo::GITHUB_API_URL
                    || !origin.git_url.starts_with("https://github.com/")
                {
                    repo.entry("forge")
                        .or_insert(json!({ "repo": origin.name, "api_url": origin.api_url }));
                }
            }
        }

        let mut lane = self.lane.clone();
        if !self.runs_a_command() && !lane.contains_key("agent") {
            lane.shift_insert(0, "agent".into(), "claude".into());
        }

        lane.extend(
            options
                .land
                .map(|land| ("land".into(), LAND[land as usize].0.into())),
        );
        lane.extend(
            options
                .verify
                .as_ref()
                .map(|verify| ("verify".into(), lane::literal(verify).into())),
        );
        head.insert("defaults".into(), lane.into());
        head
    }

    /// Makes sure that the batch would pass `check`. Its lanes differ only in fields that cannot be
    /// wrong, so the first lane stands for all.
    pub(super) fn check(
        &self,
        head: &Map<String, Value>,
        first: Option<(&String, &Value)>,
        checks: &Checks,
    ) -> Result<()> {
        let Some((id, lane)) = first else {
            return Ok(());
        };
        if self.lane.contains_key("needs") {
            return Ok(());
        }

        let mut batch = Value::from(head.clone());
        batch["lanes"] = json!({ id: lane });
        batch["lanes"][id]["needs"] = json!([]);
        let parsed = batch_file::parse(
            &batch.to_string(),
            "",
            "backlog".into(),
            &self.folder,
            &Overrides::default(),
            checks,
        );
        parsed.map(drop).map_err(|error| {
            anyhow!(
                "the batch would not be valid: {}",
                error
                    .downcast_ref()
                    .map_or_else(|| error.to_string(), FileError::cause)
            )
        })
    }
}
