//! What one issue needs, by its links and by its text.

use std::fmt;

use laneway_forge::issues::{Issue, Link, State};
use laneway_model::issue::show_id;

use super::mentions::{self, Reference};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Need {
    /// `OWNER/NAME`, only if that is another repository.
    pub repo: Option<String>,
    pub id: String,
    /// What a link says of it.
    pub state: Option<State>,
    /// It is a sub-issue or a task, which is needed only while it is known to be open.
    pub is_a_part: bool,
    /// The text calls it a pull request, which an export of issues would not have.
    pub is_a_pull: bool,
}

#[derive(Default)]
pub struct Needs<'a> {
    pub needs: Vec<Need>,
    /// The issues of the same repository that need this one.
    pub blocks: Vec<String>,
    /// Lines with a number that may be meant as a dependency, and is not taken.
    pub doubtful: Vec<&'a str>,
    /// Lines that state a dependency and give no issue's number.
    pub unnumbered: Vec<&'a str>,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            self.repo.as_deref().unwrap_or(""),
            show_id(&self.id)
        )
    }
}

impl Need {
    /// An issue of the same repository, of which nothing more is known.
    pub fn on(id: &str) -> Self {
        Self {
            repo: None,
            id: id.into(),
            state: None,
            is_a_part: false,
            is_a_pull: false,
        }
    }

    /// Why it holds up its dependent, given that it has no lane, in words that follow "which". It is
    /// `None` if it is met. `found` is that issue or pull request, if it is known.
    pub fn obstacle(&self, found: Option<&Issue>) -> Option<&'static str> {
        let is_a_pull = found.map_or(self.is_a_pull, |it| it.is_pull);

        match found.map(|it| it.state).or(self.state) {
            Some(State::Done) => None,
            Some(State::Dropped) | None if self.is_a_part => None,
            Some(State::Dropped) if is_a_pull => Some("is a pull request that was closed unmerged"),
            Some(State::Dropped) => Some("was closed as not planned or as a duplicate"),
            Some(State::Open) if is_a_pull => Some("is an open pull request"),
            None if is_a_pull => None,
            Some(State::Open) | None if self.repo.is_some() => Some("is in another repository"),
            Some(State::Open) if found.is_some() => Some("is open and was not asked for"),
            Some(State::Open) | None => Some("is not in the input"),
        }
    }
}

impl<'a> Needs<'a> {
    /// `own_repo` is the `OWNER/NAME` of the issue's repository, if that is known.
    pub fn of(issue: &'a Issue, links: &[Link], own_repo: Option<&str>) -> Self {
        let elsewhere = |repo: &Option<String>| {
            let is_own = |name: &String| {
                [own_repo, issue.repo.as_deref()]
                    .into_iter()
                    .flatten()
                    .any(|own| own.eq_ignore_ascii_case(name))
            };
            repo.clone().filter(|name| !is_own(name))
        };
        let linked = links.iter().map(|link| Need {
            repo: elsewhere(&link.repo),
            id: link.id.clone(),
            state: link.state,
            is_a_part: link.is_a_part,
            is_a_pull: false,
        });

        let found = mentions::read(&issue.body);
        let stated = |references: Vec<Reference>, is_a_part, is_a_pull| {
            references
                .into_iter()
                .map(move |Reference { repo, number }| Need {
                    repo: elsewhere(&repo),
                    id: number.to_string(),
                    state: None,
                    is_a_part,
                    is_a_pull,
                })
        };
        let blocked = stated(found.blocks, false, false).map(|it| (it.repo, it.id));
        let parent = issue
            .parent
            .iter()
            .map(|it| (elsewhere(&it.repo), it.id.clone()));

        // A link knows more of an issue than a mention does, so it comes first.
        let mut needs: Vec<Need> = linked
            .chain(stated(found.needs, false, false))
            .chain(stated(found.pulls, false, true))
            .chain(stated(found.tasks, true, false))
            .filter(|need| need.repo.is_some() || need.id != issue.id)
            .collect();
        let mut seen = std::collections::BTreeSet::new();
        needs.retain(|need| {
            seen.insert((need.repo.as_deref().map(str::to_lowercase), need.id.clone()))
        });

        Self {
            needs,
            blocks: blocked
                .chain(parent)
                .filter_map(|(repo, id)| (repo.is_none() && id != issue.id).then_some(id))
                .collect(),
            doubtful: found.doubtful,
            unnumbered: found.unnumbered,
        }
    }
}
