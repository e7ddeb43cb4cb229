//! `laneway schema` prints the JSON Schema of a file that Laneway reads, or of what a command prints.

use anyhow::{Result, ensure};
use laneway_model::text::did_you_mean;
use laneway_spec::{batch_file, fleet_file};
use serde_json::Value;

use crate::out::say;

/// Its `$defs` have an entry `laneway-COMMAND` for each command.
const OUTPUT: &str = include_str!("../show/output.schema.json");

#[derive(clap::Args)]
pub struct Args {
    /// That of a fleet file instead
    #[arg(long)]
    fleet: bool,
    /// That of what this command prints with --json, or of all commands
    #[arg(long, value_name = "COMMAND", num_args = 0..=1, default_missing_value = "", conflicts_with = "fleet")]
    output: Option<String>,
}

pub fn schema(Args { fleet, output }: Args) -> Result<()> {
    let schema = match output {
        Some(command) => of_output(&command)?,
        None if fleet => fleet_file::schema().as_value().clone(),
        None => batch_file::schema().as_value().clone(),
    };
    say!("{schema:#}");
    Ok(())
}

fn of_output(command: &str) -> Result<Value> {
    let mut schema: Value = serde_json::from_str(OUTPUT)?;
    let names = schema["$defs"]
        .as_object()
        .into_iter()
        .flat_map(|it| it.keys());
    let mut commands = Vec::from_iter(names.filter_map(|name| name.strip_prefix("laneway-")));

    if !command.is_empty() {
        ensure!(
            commands.contains(&command),
            "there is no schema for `{command}`{}",
            did_you_mean(command, commands)
        );
        commands = vec![command];
    }
    let shapes = commands
        .iter()
        .map(|command| format!("laneway-{command}"))
        .chain(["error".into()]);
    schema["anyOf"] = shapes
        .map(|name| serde_json::json!({ "$ref": format!("#/$defs/{name}") }))
        .collect();
    Ok(schema)
}
