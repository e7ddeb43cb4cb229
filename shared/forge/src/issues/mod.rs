//! Where issues come from: a forge, a file that one has exported, or a program.

mod command;
mod gitea;
mod github;
mod issue;
mod on_forge;
pub mod posting;

use std::sync::Arc;

use async_trait::async_trait;
use laneway_model::time::Wall;
use laneway_proto::{CodeLine, ForgeKind, Post};

use crate::{Api, Pull, Result};

pub use command::Program;
pub use issue::{Comment, CommentKind, Issue, Link, Person, State, repo_of};

/// Which of a repository's issues are wanted.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// An issue must have all of these.
    pub labels: Vec<String>,
    /// The title or the number of the milestone that an issue must be in.
    pub milestone: Option<String>,
    pub includes_closed: bool,
}

/// People whose words may count.
#[derive(Clone, Copy, Debug)]
pub enum Group<'a> {
    /// Those who may push.
    Writers,
    Team {
        organisation: &'a str,
        name: &'a str,
    },
}

/// Something that someone did to an issue.
#[derive(Clone, Debug)]
pub struct Act {
    pub by: Person,
    pub at: Wall,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// The latest act that gave it one of the selection's labels, or else its milestone.
    pub chosen: Option<Act>,
    /// When it was last closed, or taken out of the selection.
    pub left_at: Option<Wall>,
    pub renamed: Option<Act>,
    pub reopened: Option<Act>,
}

/// The defaults are those of a source that gives all that it knows with each issue, as a file does.
#[async_trait]
pub trait IssueSource: Send + Sync {
    /// At least the selected issues.
    async fn list(&self, selection: &Selection) -> Result<Vec<Issue>>;

    /// An issue or a pull request, in any state.
    async fn get(&self, id: &str) -> Result<Option<Issue>>;

    /// The issues that block this one, and its sub-issues.
    async fn links(&self, issue: &Issue) -> Result<Vec<Link>> {
        Ok(issue.links.clone())
    }

    /// Oldest first.
    async fn comments(&self, issue: &Issue) -> Result<Vec<Comment>> {
        Ok(issue.comments.clone())
    }

    async fn history(&self, _issue: &Issue, _selection: &Selection) -> Result<History> {
        Ok(History::default())
    }

    /// The edits of its body. They are unknown if the issue no longer has the text that is given.
    async fn edits(&self, _issue: &Issue) -> Result<Option<Vec<Act>>> {
        Ok(None)
    }

    /// Someone of whom nothing is said is taken for the user.
    async fn is_in(&self, person: &Person, group: Group<'_>) -> Result<bool> {
        Ok(matches!(group, Group::Writers) && person.is_said_to_be_trusted != Some(false))
    }

    /// Whose token Laneway has. An app's token does not tell.
    async fn own_login(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Gives an issue news of its lane.
    async fn tell(&self, _post: &Post, _about: &About) -> Result<()> {
        Ok(())
    }
}

/// What a program is told beside a post's text.
#[derive(Clone, Debug, Default)]
pub struct About {
    pub batch: String,
    pub lane: String,
    pub state: &'static str,
    /// The word for its change's state, and the address of its pull request.
    pub change: Option<&'static str>,
    pub pull_url: Option<String>,
}

/// A forge's pull requests and comments, which it has even where the issues are elsewhere.
#[async_trait]
pub trait Discussions: IssueSource {
    async fn open_pulls(&self) -> Result<Vec<Pull>>;

    async fn pull(&self, number: u64) -> Result<Pull>;

    async fn close_pull(&self, number: u64) -> Result<()>;

    /// The comments on an issue or a pull request as a whole, oldest first.
    async fn comments_on(&self, id: &str) -> Result<Vec<Comment>>;

    /// The reviews that have been submitted, and their comments on lines.
    async fn reviews_on(&self, id: &str) -> Result<Vec<Comment>>;

    async fn add_comment(&self, id: &str, body: &str) -> Result<()>;

    async fn add_to_thread(&self, id: &str, line: &CodeLine, body: &str) -> Result<()>;

    async fn edit_comment(&self, comment: &str, body: &str) -> Result<()>;

    async fn delete_comment(&self, comment: &str) -> Result<()>;
}

/// `repo` is `OWNER/NAME`.
pub fn on_forge(kind: ForgeKind, api: Api, repo: &str) -> Arc<dyn Discussions> {
    Arc::new(on_forge::Tracker::new(kind, api, repo))
}

/// Forges do not tell names apart by case.
pub fn is_same_name(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}

impl Selection {
    /// True if the issue has the labels and the milestone, whatever its state.
    pub fn matches(&self, issue: &Issue) -> bool {
        let is_in = |wanted: &String| {
            let milestone = issue.milestone.as_ref();
            milestone.is_some_and(|(title, number)| is_same_name(title, wanted) || number == wanted)
        };
        let has = |wanted: &String| issue.labels.iter().any(|label| is_same_name(label, wanted));

        !issue.is_pull
            && issue.is_selected
            && self.labels.iter().all(has)
            && self.milestone.iter().all(is_in)
    }

    fn has_label(&self, name: &str) -> bool {
        self.labels.iter().any(|label| is_same_name(label, name))
    }
}
