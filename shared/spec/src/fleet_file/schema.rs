//! The shape of a fleet file, for its JSON Schema and for the names of its fields.
#![expect(dead_code, reason = "these types only describe the file")]

use std::borrow::Cow;
use std::collections::BTreeMap;

use laneway_model::settings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, json};

use crate::yaml::{Text, Words};

/// The accounts, owners, pools, secrets and budgets of a Laneway fleet.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, title = "Laneway fleet file")]
pub struct Fleet {
    /// Named quotas, by name. API accounts are used in this order.
    accounts: Option<BTreeMap<String, Account>>,
    /// By name: further agents that speak the Agent Client Protocol.
    agents: Option<BTreeMap<String, Agent>>,
    /// The cap on what the whole fleet spends in a day.
    budget: Option<FleetBudget>,
    /// By name. One that is not listed has weight 1 and no limits.
    owners: Option<BTreeMap<String, Option<Owner>>>,
    /// By name: things that one lane has at a time.
    pools: Option<BTreeMap<String, Vec<Item>>>,
    /// By the name of the variable that a lane gets.
    secrets: Option<BTreeMap<String, Reference>>,
    /// PostgreSQL databases, by name, which lanes reach through a broker.
    databases: Option<BTreeMap<String, Database>>,
    /// By name: where remote lanes get their sandboxes.
    providers: Option<BTreeMap<String, super::provider::Provider>>,
    /// By model, over the built-in table.
    prices: Option<BTreeMap<String, Price>>,
    /// The defaults of the rules.
    settings: Option<Settings>,
}

/// Its texts may have `${{ url }}`, `${{ key }}`, `${{ model }}` and `${{ home }}`.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Agent {
    /// The program and its arguments.
    command: Vec<Text>,
    /// How it calls its model.
    #[schemars(extend("enum" = ["anthropic", "responses", "chat", "gemini"]))]
    protocol: String,
    /// Its variables.
    env: Option<BTreeMap<String, Text>>,
    /// The texts of files, by their paths below its own folder.
    files: Option<BTreeMap<String, Text>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Account {
    /// An API account costs dollars. A subscription has usage windows.
    #[schemars(extend("enum" = ["api", "subscription"]))]
    kind: String,
    /// The agents that it is for. With none, it is a quota for commands.
    agent: Option<Words>,
    /// How its API is called. Default: as is usual for each agent.
    #[schemars(extend("enum" = ["anthropic", "responses", "chat", "gemini", null]))]
    protocol: Option<String>,
    /// Another endpoint for that agent's API.
    base_url: Option<String>,
    /// Withheld from lanes, unless they ask for the secret LANEWAY_ACCOUNT_KEY.
    key: Option<Reference>,
    /// A name, or several, that stands for this account and others.
    group: Option<Words>,
    /// The most lanes at once, over all batches. Default 128.
    #[schemars(range(min = 1))]
    concurrency: Option<u32>,
    /// For an API account.
    budget: Option<DayBudget>,
    /// For a subscription: how much of each window may be used, in percent. Default 85.
    max_used: Option<Text>,
    /// For a subscription: how much of a window one lane uses, in percent. Default: learned from readings.
    lane_share: Option<Text>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct DayBudget {
    day_usd: Option<Text>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct FleetBudget {
    day_usd: Option<Text>,
    /// The part of it that sandboxes may take.
    day_sandbox_usd: Option<Text>,
    /// The time of all sandboxes together.
    day_sandbox_minutes: Option<Text>,
    /// Where a day starts and ends, such as Europe/Berlin. Default UTC.
    timezone: Option<String>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Owner {
    /// Its part of the running lanes, against other owners. Default 1.
    weight: Option<f64>,
    /// Whoever has it may submit as this owner, and sees nothing else.
    token: Option<Reference>,
    /// The accounts and groups that it may use. Default: all.
    accounts: Option<Words>,
    /// The secrets that its lanes may have. Default: none if it has a token, else all.
    secrets: Option<Words>,
    /// The databases that its lanes may reach. Default: as for secrets.
    databases: Option<Words>,
    /// The most urgent priority that its lanes get. Default 0.
    #[schemars(range(max = 4))]
    top_priority: Option<u32>,
    budget: Option<DayBudget>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Database {
    url: Reference,
    /// Default false.
    write: Option<bool>,
    /// For one statement. Default 30s.
    timeout: Option<Text>,
    /// In one answer. Default 1000.
    max_rows: Option<u32>,
}

/// In dollars for a million tokens.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Price {
    input: Option<Text>,
    output: Option<Text>,
    cache_read: Option<Text>,
    cache_write: Option<Text>,
    cache_write_1h: Option<Text>,
    /// The most output tokens that a metered call may ask for. Default 32000.
    max_output: Option<u32>,
}

/// A URL or an id; or `id`, `url` and any other fields.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum Item {
    One(Text),
    Fields(BTreeMap<String, Text>),
}

/// Where the value is. The file never holds the value itself.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Reference {
    env: Option<String>,
    /// Relative to the fleet file.
    file: Option<String>,
}

pub struct Settings;

impl JsonSchema for Settings {
    fn schema_name() -> Cow<'static, str> {
        "Settings".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let property = |setting: &settings::Setting| {
            let about = json!({ "description": setting.about.trim(), "type": ["string", "number"], "default": setting.default });
            (setting.name.into(), about)
        };
        let properties: Map<_, _> = settings::ALL.iter().map(property).collect();
        json_schema!({ "type": "object", "properties": properties, "additionalProperties": false })
    }
}
