//! Holds a request to the stand-in, and its reply, against GitHub's own description of its API,
//! which `tests/run` installs from npm. That proves shapes, and not behaviour.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::{Map, Value, json};

use crate::support::http::{Reply, Request};

const FILE: &str = "target/openapi/node_modules/@octokit/openapi/generated/api.github.com.json";

/// Any operation may give these, and few say so.
const GENERAL_STATUSES: [u16; 4] = [304, 401, 403, 404];

static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    let text = std::fs::read(format!("{}/{FILE}", crate::support::ROOT));
    serde_json::from_slice(&text.expect("tests/run installs GitHub's description")).unwrap()
});

type Validator = (Schemas, SchemaIndex);

static VALIDATORS: LazyLock<Mutex<HashMap<String, Arc<Validator>>>> = LazyLock::new(Mutex::default);

fn follow(mut value: &'static Value) -> &'static Value {
    while let Some(target) = value["$ref"].as_str() {
        value = DESCRIPTION.pointer(&target[1..]).unwrap();
    }

    value
}

/// Turns an OpenAPI 3.0 schema into JSON Schema, in which an object has no field that is not
/// described. A reply may leave fields out, as GitHub's own examples do.
fn convert(schema: &'static Value, is_a_request: bool, is_closed: bool) -> Value {
    let schema = follow(schema);
    let mut converted = Map::new();

    for (key, value) in schema.as_object().unwrap() {
        let each = |is_closed| {
            let schemas = value.as_array().unwrap().iter();
            Value::from_iter(schemas.map(|it| convert(it, is_a_request, is_closed)))
        };

        match &**key {
            "type" | "enum" | "minItems" => _ = converted.insert(key.clone(), value.clone()),
            "required" if is_a_request => _ = converted.insert(key.clone(), value.clone()),
            "items" => _ = converted.insert(key.clone(), convert(value, is_a_request, true)),
            "oneOf" | "anyOf" => _ = converted.insert("anyOf".into(), each(true)),
            "allOf" => _ = converted.insert(key.clone(), each(false)),
            "properties" => {
                let fields = value.as_object().unwrap().iter();
                let fields =
                    fields.map(|(name, it)| (name.clone(), convert(it, is_a_request, true)));
                converted.insert(key.clone(), Value::from_iter(fields));

                if is_closed && value != &json!({}) && schema["additionalProperties"].is_null() {
                    converted.insert("additionalProperties".into(), false.into());
                }
            }
            _ => {}
        }
    }

    if schema["nullable"] == true {
        json!({ "anyOf": [converted, { "type": "null" }] })
    } else {
        converted.into()
    }
}

fn faults_in(name: String, holder: &'static Value, body: &[u8], is_a_request: bool) -> Vec<String> {
    let schema = &follow(holder)["content"]["application/json"]["schema"];
    if schema.is_null() {
        return Vec::new();
    }

    let make = || {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler
            .add_resource("test:///schema", convert(schema, is_a_request, true))
            .unwrap();
        let index = compiler.compile("test:///schema", &mut schemas).unwrap();
        Arc::new((schemas, index))
    };
    let validator = VALIDATORS
        .lock()
        .unwrap()
        .entry(name.clone())
        .or_insert_with(make)
        .clone();

    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let error = validator.0.validate(&body, validator.1).err();
    Vec::from_iter(error.map(|error| format!("{name}: {error:#}")))
}

/// A branch's name may take several parts of the path.
fn fits(template: &[&str], parts: &[&str]) -> bool {
    match (template, parts) {
        ([], []) => true,
        (["{branch}"], [_, ..]) => true,
        ([own, template @ ..], [part, parts @ ..]) => {
            (own == part || own.starts_with('{')) && fits(template, parts)
        }
        _ => false,
    }
}

pub fn faults(request: &Request, reply: &Reply) -> Vec<String> {
    let path = request.path.trim_start_matches("/api/v3");
    let method = request.method.to_lowercase();
    let parts = Vec::from_iter(path.split('/'));

    let paths = DESCRIPTION["paths"].as_object().unwrap().iter();
    let found = paths
        .filter(|(template, it)| {
            it[&method].is_object() && fits(&Vec::from_iter(template.split('/')), &parts)
        })
        .max_by_key(|(template, _)| {
            template
                .split('/')
                .filter(|it| !it.starts_with('{'))
                .count()
        });
    let Some((template, operations)) = found else {
        return vec![format!("GitHub has no {}", request.line())];
    };

    let operation = &operations[&method];
    let name = format!("{method} {template}");
    let mut faults = faults_in(name.clone(), &operation["requestBody"], &request.body, true);

    for (asked, _) in url::form_urlencoded::parse(request.query.as_bytes()) {
        let mut known = operation["parameters"].as_array().into_iter().flatten();

        if !known.any(|parameter| follow(parameter)["name"] == *asked) {
            faults.push(format!("{name} takes no `{asked}`"));
        }
    }

    match &operation["responses"][reply.status.to_string()] {
        Value::Null if GENERAL_STATUSES.contains(&reply.status) => {}
        Value::Null => faults.push(format!("{name} never answers {}", reply.status)),
        described => faults.extend(faults_in(
            format!("{name} {}", reply.status),
            described,
            &reply.body,
            false,
        )),
    }

    faults
}
