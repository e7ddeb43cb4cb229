//! Reads a provider of sandboxes. `fleet_check` knows which fields each kind needs.

use std::collections::BTreeMap;

use laneway_model::fleet_check::PROVIDER_KINDS;
use laneway_model::text::shell_quoted;
use laneway_model::units::{parse_cpus, parse_size};
use laneway_proto::{Names, ProviderSpec};
use schemars::JsonSchema;
use serde_json::Value;

use super::{FleetReader, each, schema, strings};
use crate::batch_file;
use crate::yaml::{Fault, Field, Text, Words, choose, or_empty, unknown};

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "it only describes the schema")]
pub struct Provider {
    #[schemars(extend("enum" = PROVIDER_KINDS))]
    kind: String,
    /// It must have `laneway`, and whatever lanes run. For `e2b`, a template.
    image: Option<String>,
    /// The most sandboxes at once, over all batches. Default 10.
    #[schemars(range(min = 1))]
    max: Option<u32>,
    /// The price of one sandbox. Default 0.
    usd_per_minute: Option<Text>,
    /// For `e2b`, `daytona` and `command`. Only coordinators read it.
    key: Option<schema::Reference>,
    /// Another address for the API, or the Docker engine's.
    url: Option<String>,
    /// For lanes that give none.
    cpus: Option<Text>,
    memory: Option<Text>,
    /// For lanes' `runs_on`.
    labels: Option<Words>,
    /// Variables of the worker, and so of its lane.
    env: Option<BTreeMap<String, Text>>,
    /// Where `laneway` is in a sandbox. Default: on the PATH.
    program: Option<String>,
    /// How a sandbox reaches the coordinators. Default: the addresses that they advertise.
    coordinator: Option<Words>,
    /// For `kubernetes`. Default: the coordinator's own.
    namespace: Option<String>,
    /// For `kubernetes`: a pod template. The worker runs in its container `lane`.
    pod: Option<BTreeMap<String, Value>>,
    /// For `docker`.
    network: Option<String>,
    /// For `command`: each a script, or a program and its arguments.
    create: Option<Words>,
    list: Option<Words>,
    extend: Option<Words>,
    destroy: Option<Words>,
}

impl FleetReader<'_> {
    pub(super) fn provider(&self, entry: Field<'_>) -> Result<ProviderSpec, Fault> {
        let mut provider = ProviderSpec::default();
        let text = |field: Field<'_>| Ok(or_empty(field.text()?));
        for field in entry.fields()? {
            match &**field.key {
                "kind" => {
                    provider.kind = field
                        .parse(|word| choose(word, &PROVIDER_KINDS.map(|kind| (kind, kind))))?
                        .unwrap_or_default()
                        .into()
                }
                "image" => provider.image = text(field)?,
                "max" => provider.max = field.whole_number(1, 100_000)?.unwrap_or(0),
                "usd_per_minute" => {
                    provider.usd_per_minute = field.dollars()?.unwrap_or_default().0
                }
                "key" => provider.key = Some(self.reference(field)?),
                "url" => provider.url = text(field)?,
                "cpus" => provider.cpus = field.parse(parse_cpus)?.unwrap_or(0),
                "memory" => provider.memory = field.parse(parse_size)?.unwrap_or(0),
                "labels" => provider.labels = strings(field)?,
                "env" => provider.env = each(field, text)?,
                "program" => provider.program = text(field)?,
                "coordinator" => provider.coordinators = strings(field)?,
                "namespace" => provider.namespace = text(field)?,
                "pod" if field.node.is_null() => {}
                "pod" => {
                    provider.pod =
                        with_quantities_as_text(field.node.json("`pod`")?, false).to_string()
                }
                "network" => provider.network = text(field)?,
                verb @ ("create" | "list" | "extend" | "destroy") => provider.commands.extend(
                    self.command(field)?
                        .map(|names| (verb.into(), Names { names })),
                ),
                _ => {
                    return Err(unknown::<Provider>(
                        field.key,
                        &format!("the provider `{}`", entry.key),
                    ));
                }
            }
        }
        Ok(provider)
    }

    /// Reads one of a provider's commands. A relative path to its program starts from the fleet
    /// file's folder.
    fn command(&self, field: Field<'_>) -> Result<Option<Vec<String>>, Fault> {
        let is_relative = |word: &str| word.starts_with("./") || word.starts_with("../");
        Ok(match field.words()? {
            Some(Words::One(script)) => {
                let folder = if is_relative(&script) {
                    format!("{}/", shell_quoted(&self.folder.to_string_lossy()))
                } else {
                    String::new()
                };
                Some(vec![
                    "/bin/sh".into(),
                    "-ec".into(),
                    format!("{folder}{}", script.text),
                ])
            }
            Some(Words::List(_)) => {
                let mut argv = strings(field)?;
                if let Some(program) = argv.first_mut()
                    && is_relative(program)
                {
                    *program = batch_file::resolve(self.folder, program.as_ref());
                }
                Some(argv)
            }
            None => None,
        })
    }
}

/// Turns the numbers under `requests` and `limits` into text, since `kubectl` takes `cpu: 2` and
/// the API's types do not.
fn with_quantities_as_text(value: Value, is_a_quantity: bool) -> Value {
    match value {
        Value::Number(number) if is_a_quantity => number.to_string().into(),
        Value::Array(items) => items
            .into_iter()
            .map(|item| with_quantities_as_text(item, false))
            .collect(),
        Value::Object(fields) => {
            let field = |(name, value): (String, Value)| {
                let value = with_quantities_as_text(
                    value,
                    is_a_quantity || ["requests", "limits"].contains(&&*name),
                );
                (name, value)
            };
            fields.into_iter().map(field).collect()
        }
        other => other,
    }
}
