//! `laneway import`.

mod wfformat;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::global::Global;
use crate::out::{self, say};

#[derive(clap::Subcommand)]
pub enum Format {
    /// A WfCommons workflow (WfFormat 1.5): each task becomes a lane that sleeps for the task's run time
    Wfformat {
        /// The JSON file, gzipped or not, or - for standard input
        file: PathBuf,
        /// Multiplies every run time
        #[arg(long, value_name = "X", default_value = "1", value_parser = parse_scale)]
        time_scale: f64,
    },
}

fn parse_scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale: &f64| scale.is_finite() && *scale >= 0.0).ok_or("is not a number of 0 or more")
}

struct Imported {
    name: String,
    lanes: Map<String, Value>,
}

pub fn import(format: Format, global: &Global) -> Result<()> {
    let Imported { name, lanes } = match format {
        Format::Wfformat { file, time_scale } => wfformat::read(&file, time_scale)?,
    };
    if global.json {
        out::json(&json!({ "name": name, "lanes": lanes }));
        return Ok(());
    }
    // JSON is YAML, so quoting by its rules is always right.
    let mut text = format!("name: {}\nlanes:", json!(name));
    for (id, fields) in lanes {
        text += &format!("\n  {}:", json!(id));
        fields.as_object().into_iter().flatten().for_each(|(field, value)| text += &format!("\n    {field}: {value}"));
    }
    say!("{text}");
    Ok(())
}
