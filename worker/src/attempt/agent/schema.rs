//! Checks an agent's answer against the lane's `output_schema`.

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use laneway_model::limits::OUTPUT_BYTES;
use serde_json::Value;

use crate::agents::Reading;

const PLACE: &str = "laneway:///output_schema";

fn compile(schema: &str) -> Result<(Schemas, SchemaIndex), String> {
    let mut compiler = Compiler::new();
    let mut schemas = Schemas::new();
    // With no loader, a `$ref` reads no file.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    let schema = serde_json::from_str(schema).map_err(|error| format!("is not JSON: {error}"))?;
    let wrong = |error| format!("is not a JSON Schema: {}", one_line(&format!("{error:#}")));
    compiler.add_resource(PLACE, schema).map_err(wrong)?;
    let index = compiler.compile(PLACE, &mut schemas).map_err(wrong)?;
    Ok((schemas, index))
}

fn one_line(text: &str) -> String {
    let mut lines: Vec<&str> = text
        .lines()
        .map(|line| line.trim_start_matches([' ', '-']))
        .collect();
    lines.drain(..usize::from(lines.len() > 1));
    lines.join("; ")
}

pub fn check_schema(schema: &str) -> Result<(), String> {
    compile(schema).map(drop)
}

pub fn fit(schema: &str, reading: &Reading) -> Result<Value, String> {
    let text = reading.answer.trim();
    let unfenced = text
        .strip_prefix("```")
        .and_then(|rest| rest.trim_start_matches("json").strip_suffix("```"))
        .unwrap_or(text);
    let answer = reading
        .output
        .clone()
        .map_or_else(|| serde_json::from_str(unfenced), Ok);
    let answer: Value = answer.map_err(|error| {
        format!("its answer is not the JSON that `output_schema` asks for ({error})")
    })?;
    if answer.to_string().len() > OUTPUT_BYTES {
        return Err("its answer is above the limit of 256 KiB".into());
    }

    let (schemas, index) =
        compile(schema).map_err(|cause| format!("its `output_schema` {cause}"))?;
    let fits = schemas.validate(&answer, index).map_err(|error| {
        format!(
            "its answer does not fit `output_schema`: {}",
            one_line(&format!("{error:#}"))
        )
    });
    fits.map(|()| answer)
}
