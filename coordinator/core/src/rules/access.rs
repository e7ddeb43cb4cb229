//! Refuses a batch that names what the fleet lacks, or what its owner may not use.

use std::collections::BTreeSet;

use laneway_model::credentials::ACCOUNT_KEY;
use laneway_model::ids::LaneIndex;
use laneway_model::text::did_you_mean;
use laneway_model::{repo, urls};
use laneway_proto::{BatchSettings, FleetSpec, Place};

use crate::rules::remote;
use crate::state::{Fleet, Plan, Shape};

/// `is_a_run` is true for the batch of a `laneway run`.
pub fn check_batch(
    fleet: &Fleet,
    owner: &str,
    settings: &BatchSettings,
    plan: &Plan,
    is_a_run: bool,
) -> Result<(), String> {
    laneway_model::issue::check_standing_batch(settings)?;
    if let Some(template) = template_of(settings)? {
        check_lanes(fleet, owner, &template)?;
        check_repo(settings, &template)?;
        check_remote(fleet, settings, &template, is_a_run)?;
    } else if plan.lane_count() == 0 {
        return Err("the batch has no lanes, and no `source`".into());
    }

    check_lanes(fleet, owner, plan)?;
    check_repo(settings, plan)?;
    check_secrets_of_settings(fleet, owner, settings)?;
    check_remote(fleet, settings, plan, is_a_run)
}

/// The lane that each issue of the batch's source starts from, as a plan of its own.
pub fn template_of(settings: &BatchSettings) -> Result<Option<Plan>, String> {
    let Some(source) = &settings.source else {
        return Ok(None);
    };
    let template = source
        .template
        .as_ref()
        .ok_or("the batch's `source` has no lane to start from")?;
    Plan::from_specs(std::slice::from_ref(template)).map(Some)
}

pub fn check_lanes(fleet: &Fleet, owner: &str, plan: &Plan) -> Result<(), String> {
    let user = FleetUser { fleet, owner, plan };
    for shape in plan.shapes() {
        user.check_accounts(shape)?;
        user.check_pools(shape)?;
    }
    user.check_secrets()?;
    user.check_databases()
}

fn check_repo(settings: &BatchSettings, plan: &Plan) -> Result<(), String> {
    match (
        &settings.repo,
        plan.shapes().find(|shape| shape.is_in_a_repo),
    ) {
        (Some(repo), _) => repo::check(repo),
        (None, Some(shape)) => Err(format!(
            "lane `{}` needs a `repo`, and the batch has none",
            plan.lane(shape.first).id
        )),
        (None, None) => Ok(()),
    }
}

fn check_secrets_of_settings(
    fleet: &Fleet,
    owner: &str,
    settings: &BatchSettings,
) -> Result<(), String> {
    let check = |field: &str, name: &str| match fleet.secret(owner, None, name) {
        Some(_) => Ok(()),
        None => Err(format!(
            "`{field}` names the secret `{name}`, which the fleet does not have for `{owner}`"
        )),
    };

    // A forge's token that the fleet file does not list is read from the worker's environment,
    // unless the owner has a token.
    if let Some(forge) = settings.repo.as_ref().and_then(|repo| repo.forge.as_ref())
        && (fleet.spec().secrets.contains_key(&forge.token) || fleet.has_token(owner))
    {
        check("repo.forge.token", &forge.token)?;
    }
    match &settings.notify {
        Some(hook) if hook.secret.is_empty() => {
            urls::check_url(&hook.url).map_err(|cause| format!("`notify` {cause}"))
        }
        Some(hook) => check("notify", &hook.secret),
        None => Ok(()),
    }
}

/// Refuses a batch whose remote lanes could never start.
fn check_remote(
    fleet: &Fleet,
    settings: &BatchSettings,
    plan: &Plan,
    is_a_run: bool,
) -> Result<(), String> {
    let remote = remote::settings_for(settings);
    let known = || fleet.spec().providers.keys().map(String::as_str);
    let needs_a_sandbox =
        |shape: &&Shape| shape.needs.place == Place::Remote && !remote.fallback_local;
    let stranded = plan
        .shapes()
        .find(needs_a_sandbox)
        .map(|shape| &plan.lane(shape.first).id);

    match (remote::provider_for(fleet, settings), stranded) {
        (_, Some(lane)) if is_a_run => Err(format!(
            "lane `{lane}` has `place: remote`, and `run` uses this machine alone; `laneway submit` it, or set `remote.fallback_local`"
        )),
        _ if is_a_run => Ok(()),
        (None, _) if !remote.provider.is_empty() => {
            let name = &remote.provider;
            Err(format!(
                "`remote.provider` names `{name}`, which the fleet does not have{}",
                did_you_mean(name, known())
            ))
        }
        (None, _) if known().count() > 1 && plan.may_go_remote() => Err(format!(
            "the fleet has several providers; give `remote.provider` one of {}",
            Vec::from_iter(known()).join(", ")
        )),
        (None, Some(lane)) => Err(format!(
            "lane `{lane}` has `place: remote`, and the fleet has no provider"
        )),
        (None, None) | (Some(_), _) => Ok(()),
    }
}

struct FleetUser<'a> {
    fleet: &'a Fleet,
    owner: &'a str,
    plan: &'a Plan,
}

impl FleetUser<'_> {
    /// Words for an owner that the fleet file lists, and may therefore limit.
    fn for_whom(&self) -> String {
        self.fleet
            .owner(self.owner)
            .map(|_| format!(" for the owner `{}`", self.owner))
            .unwrap_or_default()
    }

    fn refusal(
        &self,
        lane: LaneIndex,
        kind: &str,
        name: &str,
        for_whom: &str,
        known: BTreeSet<&str>,
    ) -> String {
        let hint = match did_you_mean(name, known.iter().copied()) {
            hint if !hint.is_empty() => hint,
            _ if **self.fleet.spec() == FleetSpec::default() => {
                "; give a fleet file to `apply`, or to `run --fleet`".into()
            }
            _ if known.is_empty() => String::new(),
            _ => format!("; it has {}", Vec::from_iter(known).join(", ")),
        };
        format!(
            "lane `{}` names the {kind} `{name}`, which the fleet does not have{for_whom}{hint}",
            self.plan.lane(lane).id
        )
    }

    fn check_accounts(&self, shape: &Shape) -> Result<(), String> {
        let open = self.fleet.accounts_open_to(self.owner, shape);
        let known: BTreeSet<&str> = open
            .flat_map(|account| account.groups.iter().chain([&account.name]))
            .map(String::as_str)
            .collect();
        if let Some(name) = shape
            .needs
            .accounts
            .iter()
            .find(|name| !known.contains(name.as_str()))
        {
            let kind = shape
                .agent
                .as_ref()
                .map_or("account".into(), |agent| format!("{} account", agent.name));
            return Err(self.refusal(shape.first, &kind, name, &self.for_whom(), known));
        }
        match &shape.agent {
            Some(agent) if known.is_empty() => Err(format!(
                "lane `{}` runs `{1}`, and the fleet has no account with `agent: {1}`{2}",
                self.plan.lane(shape.first).id,
                agent.name,
                self.for_whom()
            )),
            Some(_) | None => Ok(()),
        }
    }

    fn check_pools(&self, shape: &Shape) -> Result<(), String> {
        let pools = &self.fleet.spec().pools;
        match shape
            .needs
            .pools
            .iter()
            .find(|name| !pools.contains_key(*name))
        {
            Some(name) => Err(self.refusal(
                shape.first,
                "pool",
                name,
                "",
                pools.keys().map(String::as_str).collect(),
            )),
            None => Ok(()),
        }
    }

    fn check_secrets(&self) -> Result<(), String> {
        let Self { fleet, owner, plan } = self;
        let asks_in_vain = |lane: &LaneIndex| {
            !plan.shape_of(*lane).needs_an_account()
                && plan
                    .spec(*lane)
                    .work
                    .secrets
                    .iter()
                    .any(|name| name == ACCOUNT_KEY)
        };
        if plan.secrets().contains_key(ACCOUNT_KEY)
            && let Some(lane) = plan.all().find(asks_in_vain)
        {
            return Err(format!(
                "lane `{}` asks for {ACCOUNT_KEY}, and names no `account`",
                plan.lane(lane).id
            ));
        }

        let secrets = &fleet.spec().secrets;
        for (name, users) in plan.secrets() {
            let exists = name == ACCOUNT_KEY || secrets.contains_key(name);
            if !exists || !fleet.may_have(owner, name) {
                let known = secrets
                    .keys()
                    .map(String::as_str)
                    .filter(|name| fleet.may_have(owner, name));
                return Err(self.refusal(
                    users.first,
                    "secret",
                    name,
                    &self.for_whom(),
                    known.collect(),
                ));
            }
        }
        Ok(())
    }

    fn check_databases(&self) -> Result<(), String> {
        let may_use = |name: &&str| self.fleet.database(self.owner, name).is_some();
        let Some((name, users)) = self
            .plan
            .databases()
            .iter()
            .find(|(name, _)| !may_use(&name.as_str()))
        else {
            return Ok(());
        };
        let known = self
            .fleet
            .spec()
            .databases
            .keys()
            .map(String::as_str)
            .filter(may_use);
        Err(self.refusal(
            users.first,
            "database",
            name,
            &self.for_whom(),
            known.collect(),
        ))
    }
}
