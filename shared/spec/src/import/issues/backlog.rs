//! Gathers from a source the issues that an import is about, and what those depend on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use laneway_forge::issues::{Issue, IssueSource, Person, State};
use laneway_model::issue::Brief;

use super::{Needs, Options, Origin, TrustPolicy, brief_of, visible, words_of};

pub struct Entry {
    /// Its `links` are complete if it is wanted.
    pub issue: Issue,
    /// False for an issue that is known only because others may depend on it.
    pub is_wanted: bool,
    /// Why its text must not reach an agent.
    pub objection: Option<String>,
    comments: Vec<String>,
}

pub struct Backlog {
    /// Issues and pull requests, by number.
    pub entries: BTreeMap<u64, Entry>,
    pub origin: Option<Origin>,
}

impl Entry {
    fn unwanted(issue: Issue) -> Self {
        Self {
            issue,
            is_wanted: false,
            objection: None,
            comments: Vec::new(),
        }
    }

    pub fn brief(&self) -> Brief {
        brief_of(&self.issue, self.comments.clone())
    }
}

impl Backlog {
    pub async fn gather(
        source: &dyn IssueSource,
        origin: Option<Origin>,
        options: &Options,
    ) -> Result<Self> {
        let selection = &options.selection;
        // Anyone may import from a public repository, and is then told only how its people are associated with it.
        let trust =
            TrustPolicy::new(source, &options.trust).falling_back_on(if options.trusts_all {
                |person: &Person| person.is_said_to_be_trusted.or(Some(false))
            } else {
                |person: &Person| person.is_said_to_be_trusted
            });

        // Of two issues with the same number, the later counts.
        let listed = source.list(selection).await?.into_iter();
        let numbered =
            listed.filter_map(|issue| Some((issue.id.parse().ok()?, Entry::unwanted(issue))));
        let mut backlog = Self {
            entries: numbered.collect(),
            origin,
        };

        for entry in backlog.entries.values_mut() {
            let issue = &mut entry.issue;
            entry.is_wanted = selection.matches(issue)
                && (issue.state == State::Open || selection.includes_closed);
            if !entry.is_wanted {
                continue;
            }

            if !options.trusts_all {
                entry.objection = trust.objection(issue, selection).await?;
            }
            issue.links = source.links(issue).await?;
            for comment in source.comments(issue).await? {
                if trust.hears(&comment).await? {
                    entry
                        .comments
                        .push(words_of(&comment, &visible(&comment.body)));
                }
            }
        }

        for number in backlog.unknown_dependencies() {
            let found = source.get(&number.to_string()).await?;
            backlog
                .entries
                .extend(found.map(|issue| (number, Entry::unwanted(issue))));
        }
        Ok(backlog)
    }

    pub fn needs_of<'a>(&self, entry: &'a Entry) -> Needs<'a> {
        let own_repo = self.origin.as_ref().map(|origin| &*origin.name);
        Needs::of(&entry.issue, &entry.issue.links, own_repo)
    }

    /// The numbers of the issues that the wanted ones depend on, and of which nothing is known.
    fn unknown_dependencies(&self) -> BTreeSet<u64> {
        let wanted = self.entries.values().filter(|entry| entry.is_wanted);
        let needs = wanted.flat_map(|entry| self.needs_of(entry).needs);

        needs
            .filter(|need| {
                need.repo.is_none() && need.state.is_none_or(|state| state == State::Open)
            })
            .filter_map(|need| need.id.parse().ok())
            .filter(|number| !self.entries.contains_key(number))
            .collect()
    }
}
