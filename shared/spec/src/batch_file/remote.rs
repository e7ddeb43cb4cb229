//! Reads `remote`, which says how a batch uses sandboxes.

use laneway_proto::{Place, Remote};
use schemars::JsonSchema;

use super::batch::parse_switch;
use crate::yaml::{Fault, Field, Text, choose, or_empty, unknown};

pub const PLACES: [(&str, Place); 3] = [
    ("local", Place::Local),
    ("remote", Place::Remote),
    ("auto", Place::Auto),
];
const ON_BUDGET: [(&str, bool); 2] = [("stop", false), ("local", true)];

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Remote")]
#[expect(dead_code, reason = "it only describes the schema")]
pub struct RemoteFields {
    /// A provider of the fleet file. Default: its only one.
    provider: Option<Text>,
    /// The most sandboxes at once. Default: no limit but the provider's.
    #[schemars(range(min = 1))]
    max: Option<u32>,
    /// Use standing workers when the most sandboxes are in use, or the budget refuses one. Default false.
    fallback_local: Option<bool>,
    /// At a cap on sandboxes, park the remote lanes (`stop`, the default), or run them on standing workers (`local`).
    #[schemars(extend("enum" = ON_BUDGET.map(|(word, _)| word)))]
    on_budget: Option<String>,
}

pub fn read(whole: Field<'_>) -> Result<Remote, Fault> {
    let mut remote = Remote::default();
    for field in whole
        .fields()
        .map_err(|fault| fault.hint("write `{ provider: NAME, max: 20 }`"))?
    {
        match &**field.key {
            "provider" => remote.provider = or_empty(field.id()?),
            "max" => remote.max = field.whole_number(1, u32::MAX)?.unwrap_or(0),
            "fallback_local" => {
                remote.fallback_local = field.parse(parse_switch)?.unwrap_or_default()
            }
            "on_budget" => {
                remote.local_on_budget = field
                    .parse(|word| choose(word, &ON_BUDGET))?
                    .unwrap_or_default()
            }
            _ => return Err(unknown::<RemoteFields>(field.key, "`remote`")),
        }
    }
    Ok(remote)
}
