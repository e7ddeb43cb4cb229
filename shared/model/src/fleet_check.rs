//! What makes a fleet file wrong, beyond the form of its values.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;
use laneway_proto::secret_ref::Place;
use laneway_proto::{
    AccountSpec, AcpAgent, FleetSpec, OwnerSpec, PoolSpec, Protocol, ProviderSpec, SecretRef,
};
use prost::Message;

use crate::agents;
use crate::credentials::{ACCOUNT_KEY, secret_variables};
use crate::ids::check_id;
use crate::limits::FLEET_BYTES;
use crate::settings::{self, Settings};
use crate::text::did_you_mean;
use crate::units::Percent;

pub const PROVIDER_KINDS: [&str; 5] = ["kubernetes", "docker", "e2b", "daytona", "command"];

#[derive(Debug)]
pub struct Flaw {
    /// The keys that lead to the place in the file.
    pub path: Vec<String>,
    pub message: String,
}

/// Returns a flaw at `path`, unless the condition holds.
pub fn ensure(holds: bool, path: &[&str], message: impl FnOnce() -> String) -> Result<(), Flaw> {
    if holds {
        return Ok(());
    }
    Err(Flaw {
        path: path.iter().map(|key| (*key).into()).collect(),
        message: message(),
    })
}

fn check_name(kind: &str, name: &str, path: &[&str]) -> Result<(), Flaw> {
    let cause = check_id(name).err();
    ensure(cause.is_none(), path, || {
        format!(
            "the name of the {kind} `{name}` {}",
            cause.unwrap_or_default()
        )
    })
}

fn check_agent((name, agent): (&String, &AcpAgent)) -> Result<(), Flaw> {
    let at = |field| ["agents", name, field];
    let is_its_own = agents::check_name(name).is_ok()
        && !agents::is_built_in(name)
        && name != agents::ANY_ACP_AGENT;
    check_name("agent", name, &at(""))?;
    ensure(is_its_own, &at(""), || {
        format!("the name `{name}` is too like that of a built-in agent")
    })?;
    ensure(!agent.argv.is_empty(), &at("command"), || {
        format!("the agent `{name}` has no `command`")
    })?;
    ensure(agent.protocol() != Protocol::Usual, &at("protocol"), || {
        format!("the agent `{name}` has no `protocol`")
    })?;

    for variable in agent.env.keys() {
        ensure(is_variable(variable), &at("env"), || {
            format!("`{variable}` cannot be the name of a variable")
        })?;
    }
    for path in agent.files.keys() {
        let is_inside = path.split('/').all(|part| !["", ".", ".."].contains(&part));
        ensure(is_inside, &at("files"), || {
            format!("`{path}` is not a path below the agent's own folder")
        })?;
    }

    let texts = Vec::from_iter(
        agent
            .argv
            .iter()
            .chain(agent.env.values())
            .chain(agent.files.values()),
    );
    let used = texts
        .iter()
        .flat_map(|text| text.split("${{").skip(1))
        .map(|rest| rest.split("}}").next().unwrap_or(rest));
    let used = Vec::from_iter(used.map(|word| {
        word.strip_prefix(' ')
            .and_then(|it| it.strip_suffix(' '))
            .unwrap_or(word)
    }));
    for word in &used {
        ensure(agents::PLACEHOLDERS.contains(word), &at(""), || {
            format!(
                "`${{{{{word}}}}}` is none of {}",
                agents::PLACEHOLDERS.join(", ")
            )
        })?;
    }
    ensure(
        used.contains(&"url") && used.contains(&"key"),
        &at(""),
        || {
            format!(
                "the agent `{name}` must be given `${{{{ url }}}}` and `${{{{ key }}}}`, so that its calls go through the relay"
            )
        },
    )
}

fn check_agents_of(spec: &FleetSpec, account: &AccountSpec) -> Result<(), Flaw> {
    let name = &*account.name;
    for agent in &account.agents {
        let known = agents::protocols_of(spec, agent);
        let protocol = agents::protocol_on(spec, Some(account), agent);
        ensure(!known.is_empty(), &["accounts", name, "agent"], || {
            format!("`{agent}` is not a built-in agent, and `agents` does not have it")
        })?;
        ensure(
            known.contains(&protocol),
            &["accounts", name, "protocol"],
            || {
                let known =
                    Vec::from_iter(known.iter().copied().map(agents::show_protocol)).join(" or ");
                format!(
                    "`{agent}` calls its model by {known}, and not by {}",
                    agents::show_protocol(protocol)
                )
            },
        )?;

        // A worker's own key is one vendor's, and must not be sent to another.
        let is_usual = agents::is_built_in(agent) && protocol == known[0];
        ensure(
            is_usual || account.key.is_some(),
            &["accounts", name],
            || format!("`{name}` needs a `key` for `{agent}`"),
        )?;
    }
    Ok(())
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Looks up a time zone. The zones are built into the program, so every coordinator counts the same
/// days.
pub fn zone(name: &str) -> Option<TimeZone> {
    if name.is_empty() {
        Some(TimeZone::UTC)
    } else {
        TimeZone::get(name).ok()
    }
}

/// Checks a fleet. What only a provider's client can judge, such as a pod template, is left to the
/// coordinator.
pub fn check(spec: &FleetSpec) -> Result<(), Flaw> {
    ensure(spec.encoded_len() <= FLEET_BYTES, &[], || {
        "the fleet is above the limit of 512 KiB".into()
    })?;
    spec.agents.iter().try_for_each(check_agent)?;
    ensure(
        zone(&spec.timezone).is_some(),
        &["budget", "timezone"],
        || {
            format!(
                "`{}` is not a time zone; write one such as UTC or Europe/Berlin",
                spec.timezone
            )
        },
    )?;

    for (name, value) in &spec.settings {
        let setting = settings::ALL.iter().find(|setting| setting.name == name);
        let path = ["settings", name];
        ensure(setting.is_some(), &path, || {
            format!("there is no setting `{name}`")
        })?;
        ensure(
            *value > 0 || setting.is_some_and(|it| it.may_be_zero),
            &path,
            || format!("`{name}` cannot be 0"),
        )?;
    }

    spec.accounts
        .iter()
        .try_for_each(|account| check_account(spec, account))?;
    spec.owners
        .iter()
        .try_for_each(|(name, owner)| check_owner(spec, name, owner))?;
    spec.pools
        .iter()
        .try_for_each(|(name, pool)| check_pool(name, pool))?;
    spec.providers
        .iter()
        .try_for_each(|(name, provider)| check_provider(name, provider))?;

    for (name, database) in &spec.databases {
        check_name("database", name, &["databases", name])?;
        ensure(database.url.is_some(), &["databases", name], || {
            format!("the database `{name}` has no `url`")
        })?;
        check_reference(database.url.as_ref(), &["databases", name, "url"])?;
    }

    for (name, from) in &spec.secrets {
        ensure(
            is_variable(name) && !name.starts_with("LANEWAY_"),
            &["secrets", name],
            || {
                format!(
                    "the secret `{name}` needs a variable's name, which does not start with LANEWAY_"
                )
            },
        )?;
        check_reference(Some(from), &["secrets", name])?;
    }
    Ok(())
}

fn check_reference(from: Option<&SecretRef>, path: &[&str]) -> Result<(), Flaw> {
    match from.map(|from| &from.place) {
        None => Ok(()),
        Some(None) => ensure(false, path, || {
            "a reference names an `env` or a `file`".into()
        }),
        // The text is not repeated, in case it is the secret itself.
        Some(Some(Place::Env(name))) => {
            ensure(is_variable(name), path, || {
                "`env` takes the name of a variable, not its value".into()
            })?;
            ensure(secret_variables().all(|ours| ours != *name), path, || {
                format!("{name} is Laneway's own")
            })
        }
        Some(Some(Place::File(file))) => ensure(file.starts_with('/'), path, || {
            "`file` takes an absolute path".into()
        }),
    }
}

fn check_account(spec: &FleetSpec, account: &AccountSpec) -> Result<(), Flaw> {
    let name = &*account.name;
    let path = ["accounts", name];
    let at = |field| ["accounts", name, field];
    let named = |name: &str| {
        spec.accounts
            .iter()
            .filter(|other| other.name == name)
            .count()
    };
    check_name("account", name, &path)?;
    ensure(named(name) == 1, &path, || {
        format!("two accounts are named `{name}`")
    })?;

    for group in &account.groups {
        check_name("group", group, &at("group"))?;
        ensure(named(group) == 0, &at("group"), || {
            format!("`{group}` is the name of a group and of an account")
        })?;
    }

    check_reference(account.key.as_ref(), &at("key"))?;
    check_agents_of(spec, account)?;
    if !account.base_url.is_empty() {
        ensure(!account.agents.is_empty(), &at("base_url"), || {
            format!("`{name}` has a `base_url`, and no `agent`")
        })?;
        let is_plain = |url: url::Url| {
            ["http", "https"].contains(&url.scheme())
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
        };
        ensure(
            account.base_url.parse().is_ok_and(is_plain),
            &at("base_url"),
            || "`base_url` takes an http or https URL with no login or query in it".into(),
        )?;
    }

    ensure(account.concurrency != Some(0), &at("concurrency"), || {
        "`concurrency` cannot be 0".into()
    })?;
    for (field, value) in [
        ("max_used", account.max_used),
        ("lane_share", account.lane_share),
    ] {
        ensure(account.subscription || value.is_none(), &at(field), || {
            format!("`{field}` is for a subscription, and `{name}` is an API account")
        })?;
        let in_range = value.is_none_or(|value| (1..=Percent::WHOLE.0).contains(&value));
        ensure(in_range, &at(field), || {
            format!("`{field}` must be above 0, and at most 100")
        })?;
    }

    ensure(
        !account.subscription || account.day_usd.is_none(),
        &at("budget"),
        || {
            format!(
                "`{name}` is a subscription, whose use costs no dollars; limit it with `max_used`"
            )
        },
    )?;
    let max_used = account
        .max_used
        .map_or(Settings::new(&spec.settings).max_used, Percent);
    ensure(
        account.lane_share <= Some(max_used.0),
        &at("lane_share"),
        || {
            format!(
                "the `lane_share` of `{name}` is above its `max_used` of {max_used}, so no lane could ever start"
            )
        },
    )
}

fn check_owner(spec: &FleetSpec, name: &str, owner: &OwnerSpec) -> Result<(), Flaw> {
    let at = |field| ["owners", name, field];
    check_name("owner", name, &["owners", name])?;
    check_reference(owner.token.as_ref(), &at("token"))?;
    ensure(owner.weight != Some(0), &at("weight"), || {
        "`weight` must be above 0".into()
    })?;
    ensure(owner.top_priority <= 4, &at("top_priority"), || {
        "`top_priority` is from 0 to 4".into()
    })?;
    let accounts = spec
        .accounts
        .iter()
        .flat_map(|account| account.groups.iter().chain([&account.name]));
    let accounts: BTreeSet<&str> = accounts.map(String::as_str).collect();
    let secrets: BTreeSet<&str> = spec
        .secrets
        .keys()
        .map(String::as_str)
        .chain([ACCOUNT_KEY])
        .collect();
    let databases = spec.databases.keys().map(String::as_str).collect();
    let lists = [
        ("accounts", &owner.accounts, accounts),
        ("secrets", &owner.secrets, secrets),
        ("databases", &owner.databases, databases),
    ];

    for (field, list, known) in lists {
        for wanted in list.iter().flat_map(|list| &list.names) {
            ensure(known.contains(&**wanted), &at(field), || {
                let hint = did_you_mean(wanted, known.iter().copied());
                format!("the owner `{name}` names `{wanted}`, which is not among the {field}{hint}")
            })?;
        }
    }
    Ok(())
}

fn check_pool(name: &str, pool: &PoolSpec) -> Result<(), Flaw> {
    let path = ["pools", name];
    check_name("pool", name, &path)?;
    for item in &pool.items {
        let is_named = !(item.id.is_empty() && item.url.is_empty());
        ensure(is_named, &path, || {
            format!("an item of the pool `{name}` has neither `id` nor `url`")
        })?;
        let has_nul = [&item.id, &item.url]
            .into_iter()
            .chain(item.fields.values())
            .any(|text| text.contains('\0'));
        ensure(!has_nul && item.encoded_len() <= 4096, &path, || {
            format!("an item of the pool `{name}` is above the limit of 4 KiB, or is not text")
        })?;
        item.fields
            .keys()
            .try_for_each(|field| check_name("field", field, &path))?;
    }
    Ok(())
}

fn check_provider(name: &str, provider: &ProviderSpec) -> Result<(), Flaw> {
    let path = ["providers", name];
    let at = |field| ["providers", name, field];
    let kind = &*provider.kind;
    check_name("provider", name, &path)?;
    ensure(PROVIDER_KINDS.contains(&kind), &path, || {
        format!(
            "the provider `{name}` needs a `kind`, one of {}",
            PROVIDER_KINDS.join(", ")
        )
    })?;
    check_reference(provider.key.as_ref(), &at("key"))?;

    let has = |command: &str| {
        provider
            .commands
            .get(command)
            .is_some_and(|argv| !argv.names.is_empty())
    };
    let hosted: &[&str] = &["e2b", "daytona"];
    let scripted: &[&str] = &["command"];

    // Each row has a field, whether it is given, the kinds that need it, and the further kinds that
    // take it.
    let fields: [(&str, bool, &[&str], &[&str]); 10] = [
        (
            "image",
            !provider.image.is_empty(),
            &PROVIDER_KINDS[..4],
            scripted,
        ),
        ("key", provider.key.is_some(), hosted, scripted),
        (
            "url",
            !provider.url.is_empty(),
            &[],
            &["docker", "e2b", "daytona"],
        ),
        (
            "namespace",
            !provider.namespace.is_empty(),
            &[],
            &["kubernetes"],
        ),
        ("pod", !provider.pod.is_empty(), &[], &["kubernetes"]),
        ("network", !provider.network.is_empty(), &[], &["docker"]),
        ("create", has("create"), scripted, &[]),
        ("list", has("list"), scripted, &[]),
        ("extend", has("extend"), &[], scripted),
        ("destroy", has("destroy"), scripted, &[]),
    ];

    for (field, is_given, needed_by, taken_by) in fields {
        ensure(is_given || !needed_by.contains(&kind), &path, || {
            format!("the provider `{name}` has no `{field}`")
        })?;
        let is_taken = needed_by.contains(&kind) || taken_by.contains(&kind);
        ensure(!is_given || is_taken, &at(field), || {
            format!("`{field}` is not for a provider of the kind `{kind}`")
        })?;
    }

    let is_a_socket = kind == "docker"
        && ["unix://", "tcp://"]
            .iter()
            .any(|scheme| provider.url.starts_with(scheme));
    ensure(
        provider.url.is_empty() || is_a_socket || crate::urls::check_url(&provider.url).is_ok(),
        &at("url"),
        || "`url` takes an http or https URL, or for `docker` unix://PATH".into(),
    )?;

    ensure(
        provider.env.keys().all(|name| is_variable(name)),
        &at("env"),
        || "`env` has a name that no variable can have".into(),
    )
}
