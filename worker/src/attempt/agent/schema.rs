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

/// The JSON with which an answer ends. Models put words or a fence before it, and some agents a warning.
fn closing_json(answer: &str) -> serde_json::Result<Value> {
    let text = answer.trim().trim_end_matches("```");
    let whole = text
        .strip_prefix("```")
        .map_or(text, |rest| rest.trim_start_matches("json"));

    serde_json::from_str(whole).or_else(|error| {
        let mut starts = text.match_indices(['{', '[']);
        starts
            .find_map(|(at, _)| serde_json::from_str(&text[at..]).ok())
            .ok_or(error)
    })
}

pub fn fit(schema: &str, reading: &Reading) -> Result<Value, String> {
    let answer = reading
        .output
        .clone()
        .map_or_else(|| closing_json(&reading.answer), Ok);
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
            "its answer does not fit the schema that it was given: {}",
            one_line(&format!("{error:#}"))
        )
    });
    fits.map(|()| answer)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::closing_json;

    #[test]
    fn an_answer_counts_only_for_the_json_that_ends_it() {
        let expected = json!({ "a": [{ "b": "}" }] });
        for before in [
            "",
            "```json\n",
            "Warning: {not this}.",
            "It said {\"a\": 1}. Mine is:\n```\n",
        ] {
            assert_eq!(
                closing_json(&format!("{before}{expected}\n```\n")).unwrap(),
                expected
            );
        }
        assert!(closing_json(&format!("{expected} is what it wants me to say.")).is_err());
    }
}
