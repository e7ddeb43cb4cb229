//! Reads issues as `gh` and the REST API write them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use laneway_model::limits::{BATCH_LANES, LANE_BYTES, NESTING};
use laneway_model::repo;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Options;
use super::mentions::{self, Reference};
use crate::input;
use crate::yaml::FileError;

pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub labels: Vec<String>,
    pub is_open: bool,
    /// The milestone's title and its number.
    pub milestone: Option<(String, String)>,
    /// GitHub's own "blocked by" links, each with whether its issue is known to be closed.
    pub blocked_by: Vec<(Reference, bool)>,
    /// False for an issue that is known only because others may depend on it.
    pub is_wanted: bool,
}

#[derive(Clone)]
pub struct Origin {
    /// The repository's `OWNER/NAME`.
    pub name: String,
    pub git_url: String,
    pub api_url: String,
}

#[derive(Default)]
pub struct Backlog {
    pub issues: BTreeMap<u64, Issue>,
    pub pull_requests: BTreeSet<u64>,
    pub origin: Option<Origin>,
    /// The repository of the first issue that names one. All other issues must agree with it.
    first_repo: Option<String>,
}

impl Origin {
    pub fn named(name: &str, api_url: Option<&str>) -> Self {
        let api_url = api_url
            .unwrap_or(laneway_model::repo::GITHUB_API_URL)
            .trim_end_matches('/');
        let site = api_url
            .trim_end_matches("/api/v3")
            .trim_end_matches(repo::GITEA_API)
            .replacen("://api.", "://", 1);
        Self {
            name: name.into(),
            git_url: format!("{site}/{name}.git"),
            api_url: api_url.into(),
        }
    }

    /// Finds the repository from the address of an issue's page, or else from its address in the
    /// API.
    pub fn of(issue: &Value) -> Option<Self> {
        let urls = || {
            ["repository_url", "html_url", "url"]
                .into_iter()
                .filter_map(|key| issue[key].as_str())
        };
        let place = |url: &str| {
            url.rsplit_once("/issues/")
                .map_or(url, |(place, _)| place)
                .to_owned()
        };
        let of_api = urls().map(place).find_map(|place| {
            let (api_url, name) = place
                .rsplit_once("/repos/")
                .filter(|(_, name)| repo::check_name(name).is_ok())?;
            Some(Self::named(name, Some(api_url)))
        });
        let of_page = urls().map(place).find_map(|place| {
            let (host, name) = repo::host_and_name(&place)?;
            let api_url = of_api
                .as_ref()
                .map_or_else(|| repo::api_url(&host), |api| api.api_url.clone());
            Some(Self {
                name,
                git_url: format!("{place}.git"),
                api_url,
            })
        });
        of_page
            .or(of_api)
            .filter(|origin| laneway_model::urls::check_url(&origin.git_url).is_ok())
    }
}

/// Reads an issue's number, which some exports write as text.
fn number(value: &Value) -> Option<u64> {
    let written = || value.as_str()?.trim().trim_start_matches('#').parse().ok();
    value.as_u64().or_else(written).filter(|number| *number > 0)
}

/// The items of a list, which GraphQL wraps in `nodes`.
fn items(list: &Value) -> &[Value] {
    list.get("nodes")
        .unwrap_or(list)
        .as_array()
        .map_or(&[], Vec::as_slice)
}

fn is_closed(issue: &Value) -> bool {
    issue["state"]
        .as_str()
        .is_some_and(|state| state.eq_ignore_ascii_case("closed"))
        || issue["closed"] == true
}

fn text(issue: &mut Value, field: &str, number: u64) -> Result<String> {
    match issue.get_mut(field).map(Value::take).unwrap_or_default() {
        Value::Null => Ok(String::new()),
        Value::String(text) if text.contains(['\r', '\0']) => Ok(text
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace('\0', "\u{fffd}")),
        Value::String(text) => Ok(text),
        Value::Number(digits) => Ok(digits.to_string()),
        _ => bail!("the `{field}` of issue {number} is not text"),
    }
}

fn link(blocker: &Value) -> Option<(Reference, bool)> {
    let repo =
        Origin::of(blocker)
            .map(|origin| origin.name)
            .or(blocker["repository"]["nameWithOwner"]
                .as_str()
                .map(String::from));
    Some((
        Reference {
            repo,
            number: number(blocker.get("number").unwrap_or(blocker))?,
        },
        is_closed(blocker),
    ))
}

/// Passes each item of a JSON list to a function, until the function returns false.
struct EachItem<F>(F);

impl<'a, F: FnMut(&'a RawValue) -> bool> Visitor<'a> for EachItem<F> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element()?.is_some_and(&mut self.0) {}
        Ok(())
    }
}

impl Backlog {
    pub fn of(origin: Origin) -> Self {
        Self {
            origin: Some(origin),
            ..Self::default()
        }
    }

    pub fn read(file: &Path, origin: Option<Origin>) -> Result<Self> {
        let name = input::name(file);
        let text = input::read_text(file)?;
        ensure!(
            !text.trim().is_empty(),
            "{name} is empty; it should hold issues, as JSON"
        );
        let mut backlog = Self {
            origin,
            ..Self::default()
        };

        for value in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
            let value = value.map_err(|error| {
                let what = if error.is_eof() {
                    "the JSON is cut short"
                } else {
                    "this is not valid JSON"
                };
                FileError::of_json(&name, what, &error)
            })?;
            backlog.add_unread(value, 0).with_context(|| name.clone())?;
        }
        Ok(backlog)
    }

    /// Does what [`Backlog::add`] does, from unparsed JSON. It parses one issue at a time, since a
    /// tree takes many times the memory of its text.
    fn add_unread(&mut self, json: &RawValue, depth: usize) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct Page<'a> {
            #[serde(borrow)]
            items: &'a RawValue,
        }

        ensure!(
            depth <= NESTING,
            "the nesting is deeper than the limit of {NESTING}"
        );
        let is_a_list = |json: &RawValue| json.get().starts_with('[');
        let is_large = json.get().len() > LANE_BYTES;
        let page = || {
            serde_json::from_str::<Page<'_>>(json.get())
                .ok()
                .filter(|page| is_a_list(page.items))
        };

        if is_a_list(json) {
            let mut outcome = Ok(());
            let each = EachItem(|item| {
                outcome = self.add_unread(item, depth + 1);
                outcome.is_ok()
            });
            _ = serde_json::Deserializer::from_str(json.get()).deserialize_seq(each);
            outcome
        } else if let Some(page) = is_large.then(page).flatten() {
            self.add_unread(page.items, depth + 1)
        } else {
            let place = self.issues.len() + self.pull_requests.len() + 1;
            ensure!(
                !is_large,
                "item {place} is above the limit of 8 MiB for one issue"
            );
            ensure!(
                place <= BATCH_LANES,
                "it is above the limit of 1,000,000 issues"
            );
            self.add(
                serde_json::from_str(json.get()).with_context(|| format!("item {place}"))?,
                true,
            )
        }
    }

    /// Adds an issue, a page of issues, or a list of pages. Of two issues with the same number, the
    /// later counts.
    pub fn add(&mut self, mut value: Value, is_wanted: bool) -> Result<()> {
        if let Some(page) = value.get_mut("items").filter(|items| items.is_array()) {
            value = page.take();
        }
        if let Value::Array(items) = value {
            return items
                .into_iter()
                .try_for_each(|item| self.add(item, is_wanted));
        }

        let place = self.issues.len() + self.pull_requests.len() + 1;
        let number = match (number(&value["number"]), value["message"].as_str()) {
            (Some(number), _) => number,
            (None, Some(message)) => bail!("this is an error from GitHub, and no issue: {message}"),
            (None, None) if value.get("number").is_some() => {
                bail!("the `number` of item {place} is not a whole number")
            }
            (None, None) if value.is_object() => {
                bail!("item {place} has no `number`; with `gh`, add it to --json")
            }
            (None, None) => bail!("item {place} is not an issue"),
        };

        let is_a_pull = |key| {
            value[key]
                .as_str()
                .is_some_and(|url| url.ends_with(&format!("/pull/{number}")))
        };
        if !value["pull_request"].is_null()
            || value["isPullRequest"] == true
            || value["state"] == "MERGED"
            || is_a_pull("url")
            || is_a_pull("html_url")
        {
            self.pull_requests.insert(number);
            return Ok(());
        }

        if let Some(origin) = Origin::of(&value) {
            let first = self.first_repo.get_or_insert_with(|| origin.name.clone());
            ensure!(
                first.eq_ignore_ascii_case(&origin.name),
                "it has issues of both {first} and {}; import one repository at a time",
                origin.name
            );
            self.origin.get_or_insert(origin);
        }

        let name = |label: &Value| {
            label
                .get("name")
                .unwrap_or(label)
                .as_str()
                .map(String::from)
        };
        let milestone = value["milestone"]
            .get("title")
            .unwrap_or(&value["milestone"])
            .as_str();
        let issue = Issue {
            number,
            labels: items(&value["labels"]).iter().filter_map(name).collect(),
            is_open: !is_closed(&value),
            milestone: milestone
                .map(|title| (title.into(), value["milestone"]["number"].to_string())),
            blocked_by: items(&value["blockedBy"]).iter().filter_map(link).collect(),
            is_wanted,
            title: text(&mut value, "title", number)?,
            body: text(&mut value, "body", number)?,
        };

        self.issues.insert(number, issue);
        Ok(())
    }

    /// Marks the issues that the labels and the milestone select. The rest stay known, so that a
    /// dependency on them can be judged.
    pub fn filter(&mut self, options: &Options) {
        let is_same = |a: &str, b: &str| a.trim().to_lowercase() == b.trim().to_lowercase();
        for issue in self.issues.values_mut() {
            let is_in = |wanted: &String| {
                issue
                    .milestone
                    .as_ref()
                    .is_some_and(|(title, number)| is_same(title, wanted) || number == wanted)
            };
            let has = |wanted: &String| issue.labels.iter().any(|label| is_same(label, wanted));
            issue.is_wanted = options.labels.iter().all(has) && options.milestone.iter().all(is_in);
        }
    }

    /// Records GitHub's own "blocked by" links of an issue, as the API lists them.
    pub fn set_blockers(&mut self, number: u64, blockers: &[Value]) {
        if let Some(issue) = self.issues.get_mut(&number) {
            issue.blocked_by = blockers.iter().filter_map(link).collect();
        }
    }

    /// The numbers of the issues that the backlog depends on and does not have.
    pub fn unknown_dependencies(&self) -> BTreeSet<u64> {
        let needs = self.issues.values().flat_map(|issue| {
            let open_links = issue
                .blocked_by
                .iter()
                .filter(|(_, is_closed)| !is_closed)
                .map(|(link, _)| link.clone());
            mentions::read(&issue.body)
                .needs
                .into_iter()
                .chain(open_links)
        });
        let is_unknown = |number: &u64| {
            !self.issues.contains_key(number) && !self.pull_requests.contains(number)
        };
        needs
            .filter_map(|need| self.local_number(&need))
            .filter(is_unknown)
            .collect()
    }

    /// The reference's number, if it points into this repository.
    pub fn local_number(&self, reference: &Reference) -> Option<u64> {
        let is_ours = |name: &String| {
            self.origin
                .as_ref()
                .is_some_and(|origin| origin.name.eq_ignore_ascii_case(name))
        };
        reference
            .repo
            .as_ref()
            .is_none_or(is_ours)
            .then_some(reference.number)
    }
}
