//! Whose words count.

use std::collections::HashMap;
use std::sync::Mutex;

use laneway_forge::issues::posting::Mark;
use laneway_forge::issues::{
    Act, Comment, CommentKind, Group, Issue, IssueSource, Person, Selection, is_same_name,
};
use laneway_forge::{Error, Result};
use laneway_model::issue::Brief;
use laneway_model::time::Wall;

use super::visible;

/// In a list of names, it stands for all who may push.
pub const WRITERS: &str = "writers";

/// It remembers its answers, so it is for one poll or one import.
pub struct TrustPolicy<'a> {
    source: &'a dyn IssueSource,
    /// Logins, teams as `ORGANISATION/TEAM`, and [`WRITERS`].
    names: &'a [String],
    /// Where the source cannot tell who may push, this says what is made of a person instead.
    fallback: fn(&Person) -> Option<bool>,
    known: Mutex<HashMap<Person, bool>>,
}

impl<'a> TrustPolicy<'a> {
    pub fn new(source: &'a dyn IssueSource, names: &'a [String]) -> Self {
        Self {
            source,
            names,
            fallback: |_| None,
            known: Mutex::default(),
        }
    }

    pub fn falling_back_on(self, fallback: fn(&Person) -> Option<bool>) -> Self {
        Self { fallback, ..self }
    }

    fn is_named(&self, person: &Person) -> bool {
        let is_it = |name: &String| {
            is_same_name(
                name.trim_end_matches("[bot]"),
                person.login.trim_end_matches("[bot]"),
            )
        };
        // An app and a user may have one name, so the user's is never taken for the app's.
        let fits = |name: &String| is_it(name) && (person.is_bot || !name.ends_with("[bot]"));
        self.names.iter().any(|name| name != WRITERS && fits(name))
    }

    pub async fn trusts(&self, person: &Person) -> Result<bool> {
        if let Some(known) = self.known.lock().expect("no holder panics").get(person) {
            return Ok(*known);
        }

        let mut is_trusted = self.is_named(person);
        for name in self.names {
            let group = match name.split_once('/') {
                _ if is_trusted => break,
                Some((organisation, name)) => Group::Team { organisation, name },
                None if name == WRITERS => Group::Writers,
                None => continue,
            };
            is_trusted = match self.source.is_in(person, group).await {
                Err(error @ Error::Unusable(_)) if name == WRITERS => {
                    (self.fallback)(person).ok_or(error)?
                }
                answer => answer?,
            };
        }

        self.known
            .lock()
            .expect("no holder panics")
            .insert(person.clone(), is_trusted);
        Ok(is_trusted)
    }

    /// Laneway never hears itself, whoever's token it has. It hears a bot only by name.
    pub async fn hears(&self, comment: &Comment) -> Result<bool> {
        if Mark::of(comment).is_some() || comment.body.trim().is_empty() {
            Ok(false)
        } else if comment.author.is_bot {
            Ok(self.is_named(&comment.author))
        } else {
            self.trusts(&comment.author).await
        }
    }

    /// It is read again, since the label may be newer than the text that is given.
    async fn is_as_labelled(&self, issue: &Issue, labelled_at: Option<Wall>) -> Result<bool> {
        let now = self.source.get(&issue.id).await?;

        Ok(now.is_some_and(|now| {
            now.body == issue.body && now.updated_at.is_some_and(|at| Some(at) <= labelled_at)
        }))
    }

    /// Why the issue's text, as it now is, must not reach an agent.
    pub async fn objection(&self, issue: &Issue, selection: &Selection) -> Result<Option<String>> {
        let is_by_a_trusted_author = self.trusts(&issue.author).await?;
        // Only its author and those who may push can edit an issue.
        if is_by_a_trusted_author && self.names.iter().any(|name| name == WRITERS) {
            return Ok(None);
        }

        let history = self.source.history(issue, selection).await?;
        let chosen_at = match &history.chosen {
            Some(Act { by, at }) if self.trusts(by).await? => Some(*at),
            Some(_) | None => None,
        };
        let author = &issue.author.login;
        if !is_by_a_trusted_author && chosen_at.is_none() {
            return Ok(Some(format!(
                "its author `{author}` is not trusted, and nothing shows that a trusted person has labelled it"
            )));
        }

        let again = "a trusted person can take the label off and put it on again";
        let edits = match self.source.edits(issue).await? {
            Some(edits) => edits,
            None if is_by_a_trusted_author || self.is_as_labelled(issue, chosen_at).await? => {
                Vec::new()
            }
            None => {
                return Ok(Some(format!(
                    "its author `{author}` is not trusted, and it has changed since it was labelled, perhaps in its text; {again}"
                )));
            }
        };
        for Act { by, at } in edits
            .iter()
            .chain(&history.renamed)
            .chain(&history.reopened)
        {
            if Some(*at) >= chosen_at && !self.trusts(by).await? {
                return Ok(Some(format!(
                    "`{}`, who is not trusted, has edited or reopened it since it was labelled; {again}",
                    by.login
                )));
            }
        }
        Ok(None)
    }
}

/// A comment's text as an agent gets it, with its author and its place.
pub fn words_of(comment: &Comment, text: &str) -> String {
    let who = match visible(&comment.author.login) {
        login if login.is_empty() => "Someone".into(),
        login => login,
    };
    let what = match &comment.kind {
        CommentKind::Plain | CommentKind::Review => "wrote".into(),
        CommentKind::Approval => "approved, and wrote".into(),
        CommentKind::RequestForChanges => "requested changes".into(),
        CommentKind::OnALine(line) if line.line == 0 => format!("wrote on {}", line.path),
        CommentKind::OnALine(line) if line.is_removed => {
            format!("wrote on {}, on the old line {}", line.path, line.line)
        }
        CommentKind::OnALine(line) => format!("wrote on {}:{}", line.path, line.line),
    };

    format!("{who} {what}:\n{}", text.trim())
}

/// `comments` are as [`words_of`] gives them.
pub fn brief_of(issue: &Issue, comments: Vec<String>) -> Brief {
    Brief {
        id: issue.id.clone(),
        title: super::visible::without_invisible_characters(&issue.title),
        body: visible(&issue.body),
        comments,
        labels: issue.labels.clone(),
    }
}
