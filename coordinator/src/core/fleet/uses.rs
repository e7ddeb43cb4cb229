//! Refuses a batch that names what the fleet lacks, or what its owner may not use.

use std::collections::BTreeSet;

use laneway_model::credentials::ACCOUNT_KEY;
use laneway_model::text::did_you_mean;
use laneway_proto::{BatchSettings, FleetSpec};

use super::{Fleet, answers_to};
use crate::core::Plan;
use crate::core::shape::Shape;

struct Use<'a> {
    fleet: &'a Fleet,
    owner: &'a str,
    plan: &'a Plan,
}

impl Fleet {
    pub fn check_use(&self, owner: &str, plan: &Plan) -> Result<(), String> {
        let this = Use { fleet: self, owner, plan };
        for shape in &plan.shapes {
            this.check_accounts(shape)?;
            if let Some(name) = shape.pools.iter().find(|name| !self.pools.contains_key(*name)) {
                return this.refuse(shape.first, "pool", name, self.pools.keys().map(String::as_str).collect());
            }
        }
        this.check_secrets()?;
        let known =
            || self.spec.databases.keys().map(String::as_str).filter(|name| self.database(owner, name).is_some());
        match plan.databases.iter().find(|(name, _)| self.database(owner, name).is_none()) {
            Some((name, &lane)) => this.refuse(lane, "database", name, known().collect()),
            None => Ok(()),
        }
    }

    /// A forge's token that the fleet file does not list is read from the worker's environment.
    pub fn check_settings(&self, owner: &str, settings: &BatchSettings) -> Result<(), String> {
        let token = settings.repo.iter().flat_map(|repo| &repo.forge).map(|forge| ("repo.forge.token", &forge.token));
        let token = token.filter(|(_, name)| self.spec.secrets.contains_key(*name) || self.has_token(owner));
        let hook = settings.notify.iter().map(|hook| ("notify", &hook.secret)).filter(|(_, name)| !name.is_empty());
        if let Some((field, name)) = token.chain(hook).find(|(_, name)| self.secret(owner, "", name).is_none()) {
            return Err(format!("`{field}` names the secret `{name}`, which the fleet does not have for `{owner}`"));
        }
        let url = settings.notify.as_ref().filter(|hook| hook.secret.is_empty()).map(|hook| &hook.url);
        url.map_or(Ok(()), |url| laneway_model::urls::check_url(url).map_err(|cause| format!("`notify` {cause}")))
    }
}

impl Use<'_> {
    fn whose(&self) -> String {
        self.fleet.owner(self.owner).map(|_| format!(" for the owner `{}`", self.owner)).unwrap_or_default()
    }

    fn refuse(&self, lane: u32, kind: &str, name: &str, known: BTreeSet<&str>) -> Result<(), String> {
        let whose = if kind == "pool" { String::new() } else { self.whose() };
        let hint = match did_you_mean(name, known.iter().copied()) {
            hint if !hint.is_empty() => hint,
            _ if *self.fleet.spec == FleetSpec::default() => {
                "; give a fleet file to `apply`, or to `run --fleet`".into()
            }
            _ if known.is_empty() => String::new(),
            _ => format!("; it has {}", Vec::from_iter(known).join(", ")),
        };
        let id = &self.plan.lane(lane).id;
        Err(format!("lane `{id}` names the {kind} `{name}`, which the fleet does not have{whose}{hint}"))
    }

    fn check_accounts(&self, shape: &Shape) -> Result<(), String> {
        let open = self.fleet.accounts_open_to(self.owner, shape);
        let is_unknown = |name: &&String| !open.clone().any(|account| answers_to(account, std::slice::from_ref(name)));
        if let Some(name) = shape.accounts.iter().find(is_unknown) {
            let known = open.flat_map(|account| account.groups.iter().chain([&account.name]));
            let kind = shape.agent.as_ref().map_or("account".into(), |agent| format!("{} account", agent.name));
            return self.refuse(shape.first, &kind, name, known.map(String::as_str).collect());
        }
        match shape.agent.as_ref().filter(|_| open.count() == 0) {
            Some(agent) => Err(format!(
                "lane `{}` runs `{1}`, and the fleet has no account with `agent: {1}`{2}",
                self.plan.lane(shape.first).id,
                agent.name,
                self.whose()
            )),
            None => Ok(()),
        }
    }

    fn check_secrets(&self) -> Result<(), String> {
        let Self { fleet, owner, plan } = self;
        let asks_in_vain = |lane: &u32| {
            !plan.shape(*lane).needs_an_account() && plan.spec(*lane).secrets.iter().any(|name| name == ACCOUNT_KEY)
        };
        if let Some(lane) = plan.secrets.get(ACCOUNT_KEY).and_then(|_| plan.all().find(asks_in_vain)) {
            return Err(format!("lane `{}` asks for {ACCOUNT_KEY}, and names no `account`", plan.lane(lane).id));
        }
        for (name, &lane) in &plan.secrets {
            if !(fleet.may_have(owner, name) && (name == ACCOUNT_KEY || fleet.spec.secrets.contains_key(name))) {
                let known = fleet.spec.secrets.keys().map(String::as_str).filter(|name| fleet.may_have(owner, name));
                return self.refuse(lane, "secret", name, known.collect());
            }
        }
        Ok(())
    }
}
