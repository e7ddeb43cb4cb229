//! Reads a file of issues, as `gh` and the REST API write them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use laneway_forge::issues::{Issue, IssueSource, Selection};
use laneway_model::limits::{BATCH_LANES, LANE_BYTES, NESTING};
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Origin;
use crate::input;
use crate::yaml::FileError;

#[derive(Default)]
pub struct Export {
    /// Issues and pull requests, in the file's order.
    issues: Vec<Issue>,
    /// The repositories that they name, by their names in lower case.
    repos: BTreeMap<String, Option<Origin>>,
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

impl Export {
    /// Of a file with several repositories, it keeps the one that is `chosen`.
    pub fn read(file: &Path, chosen: Option<&str>) -> Result<Self> {
        let name = input::name(file);
        let text = input::read_text(file)?;
        ensure!(
            !text.trim().is_empty(),
            "{name} is empty; it should hold issues, as JSON"
        );

        let mut export = Self::default();
        for value in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
            let value = value.map_err(|error| {
                let what = if error.is_eof() {
                    "the JSON is cut short"
                } else {
                    "this is not valid JSON"
                };
                FileError::of_json(&name, what, &error)
            })?;
            export.add_unread(value, 0).with_context(|| name.clone())?;
        }

        export.choose(chosen).context(name)?;
        Ok(export)
    }

    fn choose(&mut self, chosen: Option<&str>) -> Result<()> {
        if self.repos.len() <= 1 {
            return Ok(());
        }
        let Some(chosen) = chosen
            .map(str::to_lowercase)
            .filter(|it| self.repos.contains_key(it))
        else {
            let names = Vec::from_iter(self.repos.keys().take(5).map(String::as_str));
            bail!(
                "it has issues of {}; choose one of them with --repo",
                names.join(" and ")
            );
        };

        self.issues.retain(|issue| {
            issue
                .repo
                .as_ref()
                .is_none_or(|repo| repo.to_lowercase() == chosen)
        });
        self.repos.retain(|name, _| *name == chosen);
        Ok(())
    }

    pub fn origin(&self) -> Option<Origin> {
        self.repos.values().next()?.clone()
    }

    /// Does what [`Export::add`] does, from unparsed JSON. It parses one issue at a time, since a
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
            let place = self.issues.len() + 1;
            ensure!(
                !is_large,
                "item {place} is above the limit of 8 MiB for one issue"
            );
            ensure!(
                place <= BATCH_LANES,
                "it is above the limit of 1,000,000 issues"
            );
            self.add(serde_json::from_str(json.get()).with_context(|| format!("item {place}"))?)
        }
    }

    /// Adds an issue, a page of issues, or a list of pages.
    fn add(&mut self, mut value: Value) -> Result<()> {
        if let Some(page) = value.get_mut("items").filter(|items| items.is_array()) {
            value = page.take();
        }
        if let Value::Array(items) = value {
            return items.into_iter().try_for_each(|item| self.add(item));
        }

        let place = self.issues.len() + 1;
        match (value.get("number"), value["message"].as_str()) {
            (Some(number), _) if !number.is_null() => {}
            (_, Some(message)) => bail!("this is an error from GitHub, and no issue: {message}"),
            (_, None) if value.is_object() => {
                bail!("item {place} has no `number`; with `gh`, add it to --json")
            }
            (_, None) => bail!("item {place} is not an issue"),
        }
        let written = || {
            value["number"]
                .as_str()?
                .trim()
                .trim_start_matches('#')
                .parse()
                .ok()
        };
        let number = value["number"]
            .as_u64()
            .or_else(written)
            .filter(|number| *number > 0);
        value["number"] = number
            .with_context(|| format!("the `number` of item {place} is not a whole number"))?
            .into();

        let issue = Issue::read(&value)?;
        if let Some(repo) = &issue.repo {
            let origin = || {
                Origin::of(&value).or_else(|| {
                    value["repository"]
                        .is_object()
                        .then(|| Origin::named(repo, None))
                })
            };
            self.repos.entry(repo.to_lowercase()).or_insert_with(origin);
        }
        self.issues.push(issue);
        Ok(())
    }
}

#[async_trait]
impl IssueSource for Export {
    async fn list(&self, _selection: &Selection) -> laneway_forge::Result<Vec<Issue>> {
        Ok(self.issues.clone())
    }

    /// The list has all that the file knows.
    async fn get(&self, _id: &str) -> laneway_forge::Result<Option<Issue>> {
        Ok(None)
    }
}
