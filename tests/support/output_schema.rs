//! Checks what a command prints with `--json` against `laneway schema --output`. Here, unlike for users, a
//! field that the schema lacks is a fault.

use std::collections::HashMap;
use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

static SCHEMAS: LazyLock<(Schemas, HashMap<String, SchemaIndex>)> = LazyLock::new(|| {
    let mut schema: Value =
        serde_json::from_str(include_str!("../../cli/show/output.schema.json")).unwrap();
    close(&mut schema);
    let names = Vec::from_iter(schema["$defs"].as_object().unwrap().keys().cloned());

    let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
    compiler
        .add_resource("file:///output.json", schema)
        .unwrap();
    let compile = |name: String| {
        let place = format!("file:///output.json#/$defs/{name}");
        (name, compiler.compile(&place, &mut schemas).unwrap())
    };
    let indices = names.into_iter().map(compile).collect();
    (schemas, indices)
});

fn close(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.values_mut().for_each(close);
            if fields.contains_key("required") {
                fields.insert("additionalProperties".into(), false.into());
            }
        }
        Value::Array(items) => items.iter_mut().for_each(close),
        _ => {}
    }
}

/// `words` are those of the command line, which has the command first or after a flag.
#[track_caller]
pub fn check(words: &str, output: &Value) {
    let (schemas, indices) = &*SCHEMAS;
    let index = words
        .split_whitespace()
        .find_map(|word| indices.get(&format!("laneway-{word}")));
    if let Err(error) = schemas.validate(output, *index.unwrap()) {
        panic!("`{words}` prints what its schema does not describe: {error:#}");
    }
}
