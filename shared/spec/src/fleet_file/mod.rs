//! Reads a fleet file. A wrong file is refused whole, with its line and the cause.

mod price;
mod provider;
mod schema;

use std::path::Path;

use anyhow::{Context, Result};
use laneway_model::agents;
use laneway_model::fleet_check::Flaw;
use laneway_model::settings;
use laneway_model::time::micros;
use laneway_model::units::Percent;
use laneway_proto::secret_ref::Place;
use laneway_proto::{
    AccountSpec, AcpAgent, DatabaseSpec, FleetSpec, Names, OwnerSpec, PoolItem, PoolSpec, SecretRef,
};

use crate::yaml::{self, Fault, Field, Node, Value, choose, or_empty, unknown};
use crate::{Checks, batch_file, input};

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(schema::Fleet)
}

pub fn read(file: &Path, checks: &Checks) -> Result<FleetSpec> {
    let text = input::read_text(file)?;
    let folder = std::path::absolute(file).context("cannot find the fleet file's folder")?;
    parse(
        &text,
        &input::name(file),
        folder.parent().unwrap_or(&folder),
        checks,
    )
}

fn parse(text: &str, file: &str, folder: &Path, checks: &Checks) -> Result<FleetSpec> {
    let fleet = yaml::read(text, file, |root| {
        let spec = FleetReader { folder }.fleet(root)?;
        (checks.fleet)(&spec).map_err(|flaw| place(flaw, root))?;
        Ok(spec)
    });

    // The line is named and not shown, since a secret may have been written where its reference
    // belongs.
    fleet.map_err(|error| {
        error
            .downcast::<yaml::FileError>()
            .map_or_else(|other| other, |error| error.without_excerpt().into())
    })
}

fn place(flaw: Flaw, root: &Node) -> Fault {
    let mut node = root;
    let mut span = root.span;
    for step in &flaw.path {
        let Some((key, inner)) = node
            .entries("", "")
            .unwrap_or_default()
            .iter()
            .find(|(key, _)| **key == **step)
        else {
            break;
        };
        node = inner;
        span = key.span;
    }

    span.fault(flaw.message)
}

struct FleetReader<'a> {
    folder: &'a Path,
}

fn strings(field: Field<'_>) -> Result<Vec<String>, Fault> {
    Ok(field
        .list()?
        .iter()
        .map(|text| text.text.to_string())
        .collect())
}

/// Reads each entry of a section, and collects them by name.
fn each<T, All: FromIterator<(String, T)>>(
    section: Field<'_>,
    read: impl Fn(Field<'_>) -> Result<T, Fault>,
) -> Result<All, Fault> {
    section
        .fields()?
        .map(|entry| Ok((entry.key.text.to_string(), read(entry)?)))
        .collect()
}

fn protocol(field: Field<'_>) -> Result<i32, Fault> {
    Ok(field
        .parse(|word| choose(word, &agents::PROTOCOLS))?
        .unwrap_or_default()
        .into())
}

fn agent(entry: Field<'_>) -> Result<AcpAgent, Fault> {
    let mut agent = AcpAgent::default();
    let text = |entry: Field<'_>| Ok(or_empty(entry.text()?));
    for field in entry.fields()? {
        match &**field.key {
            "command" if matches!(field.node.value, yaml::Value::Text(_)) => {
                return Err(field
                    .key
                    .span
                    .fault("`command` is a list of the program and its arguments"));
            }
            "command" => agent.argv = strings(field)?,
            "protocol" => agent.protocol = protocol(field)?,
            "env" => agent.env = each(field, text)?,
            "files" => agent.files = each(field, text)?,
            _ => {
                return Err(unknown::<schema::Agent>(
                    field.key,
                    &format!("the agent `{}`", entry.key),
                ));
            }
        }
    }
    Ok(agent)
}

impl FleetReader<'_> {
    fn fleet(&self, root: &Node) -> Result<FleetSpec, Fault> {
        if root.is_null() {
            return Err(root
                .span
                .fault("the file is empty")
                .hint("`{}` is a fleet with no accounts or limits"));
        }

        let mut fleet = FleetSpec::default();
        for (key, node) in root.entries("the fleet file", "field")? {
            let field = Field { key, node };
            match &**key {
                "accounts" => {
                    fleet.accounts = field
                        .fields()?
                        .map(|entry| self.account(entry))
                        .collect::<Result<_, _>>()?
                }
                "agents" => fleet.agents = each(field, agent)?,
                "budget" => budget(field, &mut fleet)?,
                "owners" => fleet.owners = each(field, |entry| self.owner(entry))?,
                "pools" => fleet.pools = each(field, pool)?,
                "secrets" => fleet.secrets = each(field, |entry| self.reference(entry))?,
                "databases" => fleet.databases = each(field, |entry| self.database(entry))?,
                "providers" => fleet.providers = each(field, |entry| self.provider(entry))?,
                "prices" => fleet.prices = each(field, price::price)?,
                "settings" => fleet.settings = each(field, setting)?,
                _ => return Err(unknown::<schema::Fleet>(key, "the fleet file")),
            }
        }
        Ok(fleet)
    }

    fn account(&self, entry: Field<'_>) -> Result<AccountSpec, Fault> {
        let mut account = AccountSpec {
            name: entry.key.text.to_string(),
            ..AccountSpec::default()
        };
        let mut kind = None;
        let percent = |field: Field<'_>| Ok(field.parse(Percent::parse)?.map(|percent| percent.0));
        for field in entry.fields()? {
            match &**field.key {
                "kind" => {
                    kind = field
                        .parse(|word| choose(word, &[("api", false), ("subscription", true)]))?
                }
                "key" => account.key = Some(self.reference(field)?),
                "agent" => {
                    for name in field.list()? {
                        agents::check_name(&name)
                            .map_err(|cause| name.span.fault(format!("`agent: {name}` {cause}")))?;
                    }
                    account.agents = strings(field)?;
                }
                "protocol" => account.protocol = protocol(field)?,
                "base_url" => account.base_url = or_empty(field.text()?),
                "group" => account.groups = strings(field)?,
                "concurrency" => account.concurrency = field.whole_number(1, u32::MAX)?,
                "budget" => account.day_usd = day_budget(field)?,
                "max_used" => account.max_used = percent(field)?,
                "lane_share" => account.lane_share = percent(field)?,
                _ => {
                    return Err(unknown::<schema::Account>(
                        field.key,
                        &format!("the account `{}`", entry.key),
                    ));
                }
            }
        }

        let no_kind = || {
            entry
                .key
                .span
                .fault(format!("the account `{}` has no `kind`", entry.key))
        };
        account.subscription =
            kind.ok_or_else(|| no_kind().hint("write `kind: api` or `kind: subscription`"))?;
        Ok(account)
    }

    fn owner(&self, entry: Field<'_>) -> Result<OwnerSpec, Fault> {
        let mut owner = OwnerSpec::default();
        for field in entry.fields()? {
            match &**field.key {
                "weight" => owner.weight = field.parse(parse_weight)?,
                "token" => owner.token = Some(self.reference(field)?),
                "accounts" => {
                    owner.accounts = Some(Names {
                        names: strings(field)?,
                    })
                }
                "secrets" => {
                    owner.secrets = Some(Names {
                        names: strings(field)?,
                    })
                }
                "databases" => {
                    owner.databases = Some(Names {
                        names: strings(field)?,
                    })
                }
                "top_priority" => owner.top_priority = field.whole_number(0, 4)?.unwrap_or(0),
                "budget" => owner.day_usd = day_budget(field)?,
                _ => {
                    return Err(unknown::<schema::Owner>(
                        field.key,
                        &format!("the owner `{}`", entry.key),
                    ));
                }
            }
        }
        Ok(owner)
    }

    fn database(&self, entry: Field<'_>) -> Result<DatabaseSpec, Fault> {
        let mut database = DatabaseSpec::default();
        for field in entry.fields()? {
            match &**field.key {
                "url" => database.url = Some(self.reference(field)?),
                "write" => database.write = field.parse(batch_file::parse_switch)?.unwrap_or(false),
                "timeout" => {
                    database.timeout_us = field
                        .parse(batch_file::parse_nonzero_duration)?
                        .map_or(0, micros)
                }
                "max_rows" => database.max_rows = field.whole_number(1, 1_000_000)?.unwrap_or(0),
                _ => {
                    return Err(unknown::<schema::Database>(
                        field.key,
                        &format!("the database `{}`", entry.key),
                    ));
                }
            }
        }
        Ok(database)
    }

    fn reference(&self, entry: Field<'_>) -> Result<SecretRef, Fault> {
        let wrong = || {
            entry.key.span.fault(format!(
                "`{}` must be `{{ env: NAME }}` or `{{ file: PATH }}`",
                entry.key
            ))
        };
        let fields: Vec<Field<'_>> = entry
            .fields()
            .map_err(|_| wrong().hint("the file never holds a secret itself"))?
            .collect();
        let [field] = fields[..] else {
            return Err(wrong());
        };
        let text = field.text()?.ok_or_else(wrong)?;
        let place = match &**field.key {
            "env" => Place::Env(text.text.to_string()),
            "file" => Place::File(batch_file::resolve(self.folder, Path::new(&*text))),
            _ => {
                return Err(unknown::<schema::Reference>(
                    field.key,
                    &format!("`{}`", entry.key),
                ));
            }
        };
        Ok(SecretRef { place: Some(place) })
    }
}

fn parse_weight(text: &str) -> Result<u32, String> {
    let weight = text
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|weight| (0.001..=1e6).contains(weight));
    weight
        .map(|weight| (weight * 1000.0).round() as u32)
        .ok_or_else(|| "is not a number from 0.001 to 1000000".into())
}

fn budget(budget: Field<'_>, fleet: &mut FleetSpec) -> Result<(), Fault> {
    for field in budget
        .fields()
        .map_err(|fault| fault.hint("write `{ day_usd: 100 }`"))?
    {
        match &**field.key {
            "day_usd" => fleet.day_usd = field.dollars()?.map(|usd| usd.0),
            "day_sandbox_usd" => fleet.day_sandbox_usd = field.dollars()?.map(|usd| usd.0),
            "day_sandbox_minutes" => fleet.day_sandbox_us = field.minutes()?,
            "timezone" => fleet.timezone = or_empty(field.text()?),
            _ => return Err(unknown::<schema::FleetBudget>(field.key, "`budget`")),
        }
    }
    Ok(())
}

fn day_budget(budget: Field<'_>) -> Result<Option<u64>, Fault> {
    let mut cap = None;
    for field in budget
        .fields()
        .map_err(|fault| fault.hint("write `{ day_usd: 100 }`"))?
    {
        if &**field.key != "day_usd" {
            return Err(unknown::<schema::DayBudget>(field.key, "`budget`"));
        }
        cap = field.dollars()?;
    }
    Ok(cap.map(|usd| usd.0))
}

fn pool(entry: Field<'_>) -> Result<PoolSpec, Fault> {
    let Value::List(items) = &entry.node.value else {
        return Err(entry
            .key
            .span
            .fault(format!("the pool `{}` must be a list of items", entry.key)));
    };
    let item = |node: &Node| {
        let mut fields: std::collections::BTreeMap<String, String> = match &node.value {
            Value::Text(text) => [(
                if text.contains("://") { "url" } else { "id" }.into(),
                text.to_string(),
            )]
            .into(),
            Value::Null | Value::List(_) | Value::Map(_) => {
                each(Field { node, ..entry }, |field| Ok(or_empty(field.text()?)))?
            }
        };
        let [id, url] = ["id", "url"].map(|field| fields.remove(field).unwrap_or_default());
        Ok(PoolItem { id, url, fields })
    };
    Ok(PoolSpec {
        items: items.iter().map(item).collect::<Result<_, Fault>>()?,
    })
}

fn setting(field: Field<'_>) -> Result<u64, Fault> {
    let known = settings::ALL
        .iter()
        .find(|setting| setting.name == &**field.key);
    let value = field.parse(
        known
            .ok_or_else(|| unknown::<schema::Settings>(field.key, "`settings`"))?
            .parse,
    )?;
    value.ok_or_else(|| {
        field
            .key
            .span
            .fault(format!("the setting `{}` has no value", field.key))
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const SECTIONS: [&str; 9] = [
        "providers",
        "accounts",
        "budget",
        "owners",
        "pools",
        "secrets",
        "settings",
        "prices",
        "databases",
    ];
    const KEYS: [&str; 17] = [
        "pod", "create", "a", "input", "url", "agent", "kind", "key", "group", "budget", "token",
        "env", "max_used", "day_usd", "ageing", "timezone", "é",
    ];
    const VALUES: [&str; 12] = [
        "",
        "0",
        "-1",
        "1e99",
        "api",
        "[a, a]",
        "{}",
        "{ kind: subscription }",
        "{ env: A }",
        "[{ id: 1 }]",
        "[[]]",
        "'",
    ];

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Config::default() })]

        #[test]
        fn any_text_is_read_or_refused_at_one_of_its_lines(
            section in select(&SECTIONS[..]),
            lines in vec((1usize..3, select(&KEYS[..]), select(&VALUES[..])), 0..4),
        ) {
            let lines: String = lines.iter().map(|(depth, key, value)| format!("{}{key}: {value}\n", "  ".repeat(*depth))).collect();
            let text = format!("{section}:\n{lines}");
            if let Err(error) = parse(&text, "f", Path::new("/"), &Checks::OF_THE_MODEL) {
                prop_assert!((1..=text.lines().count()).contains(&error.downcast::<yaml::FileError>().unwrap().line));
            }
        }
    }
}
