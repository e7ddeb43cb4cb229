//! Reads the fields of the batch itself. Their types and comments are also its JSON Schema.

use std::path::Path;
use std::time::Duration;

use jiff::civil::{DateTime, Time};
use jiff::{ToSpan, ZonedDateTime};
use laneway_model::calendar;
use laneway_model::money::Usd;
use laneway_model::settings::MAINTENANCE;
use laneway_model::time::{Wall, micros};
use laneway_model::units::{WHOLE, parse_duration};
use laneway_proto::{
    BatchSettings, Breaker, Continue, Drift, Guard, Maintenance, MergePolicy, Remote, Repo, Webhook,
};
use laneway_proto::{Hours, SourceSpec};
use schemars::JsonSchema;

use super::fields::LaneFields;
use super::landing::{self, GuardFields, MergeFields};
use super::notify::{self, NotifyFields};
use super::remote::{self, RemoteFields};
use super::repo::{self, DriftFields, OrUrl, RepoFields};
use crate::Checks;
use crate::yaml::{Fault, Field, Node, Text, Value, choose, unknown};

/// A batch of lanes for Laneway.
#[derive(Default, JsonSchema)]
#[schemars(deny_unknown_fields, title = "Laneway batch file")]
pub struct BatchFields {
    /// Letters, digits and `_ . -`. Default: the file's stem.
    pub name: Option<Text>,
    /// The most lanes of this batch that run at once. Default: no limit but the fleet's.
    #[schemars(range(min = 1))]
    pub parallel: Option<u32>,
    /// After a failure: skip its dependents (`deps-ok`), skip all that has not started (`never`), or skip nothing (`always`).
    #[schemars(rename = "continue", with = "Option<String>", extend("enum" = CONTINUE.map(|(word, _)| word)))]
    pub after_failure: Option<Continue>,
    /// The unit of fair share. An owner's token fixes it. Default: the submitting user.
    pub owner: Option<Text>,
    /// The cap on what all its lanes spend.
    pub budget: Option<BudgetFields>,
    /// Nothing starts after it, and the rest is parked: `8h`, `07:00` or `2026-12-26T07:00:00Z`.
    #[schemars(with = "Option<Text>")]
    pub deadline: Option<Deadline>,
    /// How many errors, within what time, park the batch. Default: 3 within 30m.
    #[schemars(with = "Option<OrOff<BreakerFields>>")]
    pub breaker: Option<Breaker>,
    /// How many of its starts go to lanes of `class: maintenance`. Default: `off`, when those are like any other.
    #[schemars(with = "Option<OrOff<MaintenanceFields>>")]
    pub maintenance: Option<Maintenance>,
    /// How its lanes with `place: remote` or `auto` use sandboxes.
    #[schemars(with = "Option<RemoteFields>")]
    pub remote: Option<Remote>,
    /// The repository in which each lane gets a worktree.
    #[schemars(with = "Option<OrUrl<RepoFields>>")]
    pub repo: Option<Repo>,
    /// What keeps a change from landing, or holds an agent's for a person.
    #[schemars(with = "Option<GuardFields>")]
    pub guard: Option<Guard>,
    /// How changes reach the base.
    #[schemars(with = "Option<MergeFields>")]
    pub merge: Option<MergePolicy>,
    /// What each pull request is opened with.
    #[schemars(with = "Option<landing::PullRequestFields>")]
    pub pull_request: Option<laneway_proto::PullRequestPolicy>,
    /// How much a milestone branch may grow before its packages are flagged. Default: `off`.
    #[schemars(with = "Option<OrOff<DriftFields>>")]
    pub drift: Option<Drift>,
    /// A webhook that is called when the batch ends or is parked.
    #[schemars(with = "Option<OrUrl<NotifyFields>>")]
    pub notify: Option<Webhook>,
    /// Where its issues come from. The batch then needs no `lanes`, and stays open until it is cancelled.
    #[schemars(with = "Option<super::source::SourceFields>")]
    pub source: Option<(Text, SourceSpec)>,
    /// Nothing starts outside them, as in `22:00-07:00`, in the budget's time zone.
    #[schemars(with = "Option<String>")]
    pub hours: Option<Hours>,
    /// A cron expression, in the budget's time zone. `submit` then starts a run at each of its times.
    pub schedule: Option<Text>,
    /// Fields for every lane. A lane's own field wins, and `env` is merged name by name.
    pub defaults: Option<LaneFields>,
    /// The lanes, by id: letters, digits and `_ . -`.
    #[schemars(with = "Option<std::collections::BTreeMap<String, Option<LaneFields>>>")]
    pub lanes: Vec<(Text, Node)>,
}

#[derive(Default, JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Budget")]
pub struct BudgetFields {
    /// In dollars. Use of a subscription does not count.
    #[schemars(with = "Option<Text>")]
    usd: Option<Usd>,
    /// The same for each day, over all runs of the batch.
    #[schemars(with = "Option<Text>")]
    day_usd: Option<Usd>,
    /// The part of `usd` that sandboxes may take.
    #[schemars(with = "Option<Text>")]
    sandbox_usd: Option<Usd>,
    /// The time of all its sandboxes together.
    #[schemars(with = "Option<Text>")]
    sandbox_minutes: Option<u64>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Breaker")]
struct BreakerFields {
    #[schemars(range(min = 1, max = 1000))]
    errors: Option<u32>,
    #[schemars(with = "Option<Text>")]
    within: Option<Duration>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Maintenance")]
struct MaintenanceFields {
    /// From 0 to 1. Default 0.25.
    #[schemars(with = "Option<Text>")]
    share: Option<u32>,
    /// Start the rest once no feature is left. Default true.
    when_idle: Option<bool>,
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it only describes the schema")]
enum OrOff<T> {
    On(T),
    Off(#[schemars(extend("enum" = ["off", false]))] Text),
}

#[derive(Clone, Copy)]
pub enum Deadline {
    At(Wall),
    In(Duration),
}

pub const CONTINUE: [(&str, Continue); 3] = [
    ("deps-ok", Continue::DepsOk),
    ("never", Continue::Never),
    ("always", Continue::Always),
];

impl BatchFields {
    pub fn read(root: &Node, folder: &Path, checks: &Checks) -> Result<Self, Fault> {
        if root.is_null() {
            return Err(root
                .span
                .fault("the file is empty")
                .hint("`laneway init` writes a batch to start from"));
        }

        let mut batch = Self::default();
        let mut lanes_at = root.span;
        for (key, node) in root.entries("the batch", "field")? {
            if &**key == "lanes" {
                batch.lanes = node.entries("`lanes`", "id")?.to_vec();
                lanes_at = key.span;
            } else if !batch.read_field(Field { key, node }, folder, checks)? {
                return Err(unknown::<Self>(key, "the batch"));
            }
        }

        if batch.lanes.is_empty() && batch.source.is_none() {
            return Err(lanes_at
                .fault("the batch has no lanes")
                .hint("give `lanes`, such as `hello: { run: echo hello }`, or a `source`"));
        }
        Ok(batch)
    }

    /// Reads any field but `lanes`, or returns false if the batch has no such field.
    pub fn read_field(
        &mut self,
        field: Field<'_>,
        folder: &Path,
        checks: &Checks,
    ) -> Result<bool, Fault> {
        match &**field.key {
            "name" => self.name = field.id()?,
            "owner" => self.owner = field.id()?,
            "parallel" => self.parallel = field.whole_number(1, u32::MAX)?,
            "continue" => self.after_failure = field.parse(|word| choose(word, &CONTINUE))?,
            "budget" => self.budget = Some(budget(field)?),
            "deadline" => self.deadline = field.parse(Deadline::parse)?,
            "breaker" => self.breaker = breaker(field)?,
            "maintenance" => self.maintenance = maintenance(field)?,
            "defaults" => self.defaults = Some(LaneFields::read(field.node, "`defaults`")?),
            "remote" => self.remote = Some(remote::read(field)?),
            "repo" => self.repo = repo::read_repo(field, folder)?,
            "guard" => self.guard = landing::read_guard(field, checks)?,
            "merge" => self.merge = landing::read_merge(field)?,
            "pull_request" => self.pull_request = landing::read_pull_request(field)?,
            "drift" => self.drift = repo::read_drift(field)?,
            "notify" => self.notify = notify::read(field)?,
            "source" => self.source = super::source::read(field, folder)?,
            "hours" => self.hours = field.parse(calendar::parse_hours)?,
            "schedule" => self.schedule = field.checked(calendar::check_schedule)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn settings(&self, stem: String) -> BatchSettings {
        let mut settings = BatchSettings {
            name: self
                .name
                .as_ref()
                .map_or(stem, |name| name.text.to_string()),
            owner: self
                .owner
                .as_ref()
                .map(|owner| owner.text.to_string())
                .unwrap_or_default(),
            parallel: self.parallel.unwrap_or(0),
            after_failure: self.after_failure.unwrap_or_default().into(),
            budget: self
                .budget
                .as_ref()
                .and_then(|budget| budget.usd)
                .map(|usd| usd.0),
            sandbox_budget: self
                .budget
                .as_ref()
                .and_then(|budget| budget.sandbox_usd)
                .map(|usd| usd.0),
            sandbox_budget_us: self
                .budget
                .as_ref()
                .and_then(|budget| budget.sandbox_minutes),
            remote: self.remote.clone().map(Box::new),
            breaker: self.breaker,
            maintenance: self.maintenance,
            repo: self.repo.clone().map(Box::new),
            guard: self.guard.clone().map(Box::new),
            merge: self.merge,
            pull_request: self.pull_request.clone().map(Box::new),
            drift: self.drift,
            notify: self.notify.clone(),
            day_budget: self
                .budget
                .as_ref()
                .and_then(|budget| budget.day_usd)
                .map(|usd| usd.0),
            source: self
                .source
                .as_ref()
                .map(|(_, source)| source.clone().into()),
            hours: self.hours,
            schedule: crate::yaml::or_empty(self.schedule.clone()),
            ..BatchSettings::default()
        };

        if let Some(deadline) = self.deadline {
            deadline.apply_to(&mut settings);
        }
        settings
    }
}

impl Deadline {
    /// Reads a time or a duration. A time with no offset is in this machine's zone, and a time of
    /// day means its next occurrence.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let local = || {
            let now = ZonedDateTime::now();
            let padded = format!("{}{text}", if text.find(':') == Some(1) { "0" } else { "" });
            let at = text.parse::<DateTime>().ok().or_else(|| {
                let today = now.date().to_datetime(padded.parse::<Time>().ok()?);
                today
                    .checked_add(i32::from(today <= now.datetime()).days())
                    .ok()
            })?;
            Some(Wall(
                at.to_zoned_datetime(now.time_zone().clone())
                    .ok()?
                    .timestamp()
                    .as_microsecond(),
            ))
        };

        let at = || {
            Wall::parse(text)
                .or_else(local)
                .filter(|at| at.0 > 0)
                .map(Self::At)
        };
        let deadline = parse_duration(text).ok().map(Self::In).or_else(at);
        deadline.ok_or_else(|| {
            "is not a time or a duration; write `8h`, `07:00` or `2026-12-26T07:00:00Z`".into()
        })
    }

    pub fn apply_to(self, settings: &mut BatchSettings) {
        match self {
            Self::At(at) => settings.deadline = at.0,
            Self::In(length) => settings.deadline_in_us = Some(micros(length)),
        }
    }
}

/// Reads a share such as `0.25` or `25%`, and returns it in millionths.
pub fn parse_share(text: &str) -> Result<u32, String> {
    let (number, whole) = text
        .trim()
        .strip_suffix('%')
        .map_or((text.trim(), 1.0), |percent| (percent, 100.0));
    let share = number
        .parse::<f64>()
        .ok()
        .map(|number| number / whole)
        .filter(|share| (0.0..=1.0).contains(share));
    // The share is rounded up, so that 0.3333333 gives one start in three.
    share
        .map(|share| (share * f64::from(WHOLE) - 1e-6).ceil() as u32)
        .ok_or_else(|| "is not a share from 0 to 1".into())
}

pub fn parse_switch(text: &str) -> Result<bool, String> {
    match &*text.to_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("is neither true nor false".into()),
    }
}

pub fn parse_nonzero_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if duration.as_micros() == 0 {
        return Err("is no time at all".into());
    }
    Ok(duration)
}

fn budget(budget: Field<'_>) -> Result<BudgetFields, Fault> {
    let mut read = BudgetFields::default();
    for field in budget
        .fields()
        .map_err(|fault| fault.hint("write `{ usd: 40 }`"))?
    {
        match &**field.key {
            "usd" => read.usd = field.dollars()?,
            "day_usd" => read.day_usd = field.dollars()?,
            "sandbox_usd" => read.sandbox_usd = field.dollars()?,
            "sandbox_minutes" => read.sandbox_minutes = field.minutes()?,
            _ => return Err(unknown::<BudgetFields>(field.key, "`budget`")),
        }
    }
    Ok(read)
}

fn is_off(field: Field<'_>) -> bool {
    matches!(&field.node.value, Value::Text(text) if parse_switch(text) == Ok(false))
}

fn breaker(breaker: Field<'_>) -> Result<Option<Breaker>, Fault> {
    if is_off(breaker) {
        return Ok(Some(Breaker {
            off: true,
            ..Breaker::default()
        }));
    }

    let mut read = BreakerFields {
        errors: None,
        within: None,
    };
    for field in breaker
        .fields()
        .map_err(|fault| fault.hint("write `{ errors: 3, within: 30m }`, or `off`"))?
    {
        match &**field.key {
            "errors" => read.errors = field.whole_number(1, 1000)?,
            "within" => read.within = field.parse(parse_nonzero_duration)?,
            _ => return Err(unknown::<BreakerFields>(field.key, "`breaker`")),
        }
    }

    Ok(Some(Breaker {
        off: false,
        errors: read.errors.unwrap_or(0),
        within_us: read.within.map_or(0, micros),
    }))
}

fn maintenance(maintenance: Field<'_>) -> Result<Option<Maintenance>, Fault> {
    if is_off(maintenance) || maintenance.node.is_null() {
        return Ok(None);
    }

    let mut read = MaintenanceFields {
        share: None,
        when_idle: None,
    };
    for field in maintenance
        .fields()
        .map_err(|fault| fault.hint("write `{ share: 0.25 }`"))?
    {
        match &**field.key {
            "share" => read.share = field.parse(parse_share)?,
            "when_idle" => read.when_idle = field.parse(parse_switch)?,
            _ => return Err(unknown::<MaintenanceFields>(field.key, "`maintenance`")),
        }
    }

    let share = read.share.unwrap_or(MAINTENANCE.share);
    let when_idle = read.when_idle.unwrap_or(MAINTENANCE.when_idle);
    Ok(Some(Maintenance { share, when_idle }))
}
