//! Reads an issue and its comments, as GitHub, `gh`, Gitea and a source's program write them.

use anyhow::{Result, bail};
use laneway_model::repo;
use laneway_model::time::Wall;
use laneway_proto::CodeLine;
use serde_json::Value;

const TRUSTED_ASSOCIATIONS: [&str; 3] = ["OWNER", "MEMBER", "COLLABORATOR"];

#[derive(Clone, Debug, Default)]
pub struct Issue {
    /// A number, or an id such as `ENG-12`.
    pub id: String,
    pub title: String,
    pub body: String,
    /// True if it has no field for a body, which is not the same as an empty one.
    pub lacks_a_body: bool,
    pub state: State,
    pub is_pull: bool,
    /// False for an issue that a program lists only since others need it.
    pub is_selected: bool,
    pub labels: Vec<String>,
    /// The milestone's title and its number.
    pub milestone: Option<(String, String)>,
    pub author: Person,
    pub assignees: Vec<String>,
    pub updated_at: Option<Wall>,
    /// `OWNER/NAME`.
    pub repo: Option<String>,
    pub parent: Option<Link>,
    /// The links and the comments that came with it.
    pub links: Vec<Link>,
    pub comments: Vec<Comment>,
    /// How many of each it says that it has: in all, and then those that are open.
    pub blockers: Option<(u64, u64)>,
    pub sub_issues: Option<(u64, u64)>,
    pub comment_count: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    #[default]
    Open,
    /// It is closed as completed, or merged.
    Done,
    /// It is closed as not planned or as a duplicate, or without a merge, so its work does not exist.
    Dropped,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    pub repo: Option<String>,
    pub id: String,
    pub state: Option<State>,
    /// It is a sub-issue, which counts only while it is open.
    pub is_a_part: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Person {
    pub login: String,
    pub is_bot: bool,
    /// What came with the text. Where the forge can be asked, its answer goes before this.
    pub is_said_to_be_trusted: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct Comment {
    pub id: String,
    pub author: Person,
    pub body: String,
    pub kind: CommentKind,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum CommentKind {
    #[default]
    Plain,
    Review,
    Approval,
    RequestForChanges,
    OnALine(CodeLine),
}

/// The first of these fields that the value has.
fn field<'a>(value: &'a Value, names: &[&str]) -> &'a Value {
    let mut found = names.iter().map(|name| &value[name]);
    found.find(|it| !it.is_null()).unwrap_or(&Value::Null)
}

/// The items of a list, which GraphQL wraps in `nodes`.
fn items(list: &Value) -> &[Value] {
    let list = list.get("nodes").unwrap_or(list);
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A name that may be the value itself, or one of its fields.
fn name(value: &Value, names: &[&str]) -> Option<String> {
    value
        .as_str()
        .or(field(value, names).as_str())
        .map(String::from)
}

/// Some exports write a number as text, with or without a `#`.
fn id(value: &Value) -> Option<String> {
    let written = || Some(value.as_str()?.trim().trim_start_matches('#').to_owned());
    value
        .as_u64()
        .map(|number| number.to_string())
        .or_else(written)
}

/// On a forge, an issue's `id` is not what people know it by.
fn id_of(issue: &Value) -> Option<String> {
    id(issue).or_else(|| id(field(issue, &["number", "id"])))
}

pub(super) fn time(value: &Value) -> Option<Wall> {
    Wall::parse(value.as_str()?)
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some(String::new()),
        Value::String(text) if text.contains(['\r', '\0']) => Some(
            text.replace("\r\n", "\n")
                .replace('\r', "\n")
                .replace('\0', "\u{fffd}"),
        ),
        Value::String(text) => Some(text.clone()),
        Value::Number(digits) => Some(digits.to_string()),
        Value::Bool(_) | Value::Array(_) | Value::Object(_) => None,
    }
}

/// The `OWNER/NAME` in the address of an issue or of its repository, on the site or in the API.
fn repo_in(url: &str) -> Option<String> {
    let ends = url
        .rsplit_once("/issues/")
        .or_else(|| url.rsplit_once("/pull/"))
        .or_else(|| url.rsplit_once("/pulls/"));
    let place = ends.map_or(url, |(place, _)| place);
    let of_api = place.rsplit_once("/repos/").map(|(_, name)| name);

    match of_api.filter(|name| repo::check_name(name).is_ok()) {
        Some(name) => Some(name.into()),
        None => repo::host_and_name(place).map(|(_, name)| name),
    }
}

/// The `OWNER/NAME` of the issue's repository, if the issue tells.
pub fn repo_of(issue: &Value) -> Option<String> {
    let url = field(issue, &["repository_url", "html_url", "url"]).as_str();
    name(&issue["repository"], &["nameWithOwner", "full_name"]).or_else(|| repo_in(url?))
}

fn is_pull(issue: &Value, id: &str) -> bool {
    let is_its_page = |key| {
        issue[key]
            .as_str()
            .is_some_and(|url| url.ends_with(&format!("/pull/{id}")))
    };

    !issue["pull_request"].is_null()
        || issue["isPullRequest"] == true
        || issue["state"] == "MERGED"
        || is_its_page("url")
        || is_its_page("html_url")
}

/// It is `None` if the issue does not say.
fn state(issue: &Value, id: &str) -> Option<State> {
    let word = |names| field(issue, names).as_str().map(str::to_lowercase);
    let pull = &issue["pull_request"];
    let is_unmerged =
        pull.get("merged_at").is_some_and(Value::is_null) || (pull.is_null() && is_pull(issue, id));
    let is_dropped = |word: &str| ["not_planned", "duplicate"].contains(&word);
    let closed = (issue["closed"] == true).then(|| "closed".into());

    Some(
        match &*word(&["state"])
            .filter(|it| it != "open" || closed.is_none())
            .or(closed)?
        {
            "merged" => State::Done,
            word if is_dropped(word) => State::Dropped,
            "closed" if is_unmerged => State::Dropped,
            "closed"
                if word(&["state_reason", "stateReason"]).is_some_and(|it| is_dropped(&it)) =>
            {
                State::Dropped
            }
            "closed" => State::Done,
            _ => State::Open,
        },
    )
}

impl Link {
    pub(super) fn read(issue: &Value, is_a_part: bool) -> Option<Self> {
        let id = id_of(issue)?;
        Some(Self {
            repo: repo_of(issue),
            state: state(issue, &id),
            id,
            is_a_part,
        })
    }

    fn to(url: &str) -> Option<Self> {
        let (_, id) = url.rsplit_once("/issues/")?;
        Some(Self {
            repo: repo_in(url),
            id: id.into(),
            state: None,
            is_a_part: false,
        })
    }
}

impl Person {
    pub(super) fn read(user: &Value) -> Self {
        let login = name(user, &["login", "name"]).unwrap_or_default();
        // Gitea does not say who is a bot, but for its own users, whose ids are negative.
        let lower = login.to_lowercase();
        let is_named_so = lower == "bot"
            || ["[bot]", "-bot", "_bot", ".bot"]
                .iter()
                .any(|end| lower.ends_with(end));

        Self {
            is_bot: is_named_so
                || field(user, &["type", "__typename"]) == "Bot"
                || user["is_bot"] == true
                || user["id"].as_i64().is_some_and(|id| id < 0),
            login,
            is_said_to_be_trusted: None,
        }
    }

    /// The author of an issue or a comment.
    fn of(text: &Value) -> Self {
        let association = field(text, &["author_association", "authorAssociation"]).as_str();
        let is_associated =
            association.map(|it| TRUSTED_ASSOCIATIONS.contains(&&*it.to_uppercase()));

        Self {
            is_said_to_be_trusted: text["trusted"].as_bool().or(is_associated),
            ..Self::read(field(text, &["user", "author"]))
        }
    }
}

impl Comment {
    pub(super) fn read(comment: &Value, kind: CommentKind) -> Self {
        let body = comment.get("body").unwrap_or(comment);

        Self {
            id: id(&comment["id"]).unwrap_or_default(),
            author: Person::of(comment),
            body: text(body).unwrap_or_default(),
            kind,
        }
    }
}

impl Issue {
    pub fn read(issue: &Value) -> Result<Self> {
        let Some(id) = id_of(issue).filter(|_| issue.is_object()) else {
            bail!("it has no `id`");
        };
        let text_of = |field: &str| match text(&issue[field]) {
            Some(text) => Ok(text),
            None => bail!("the `{field}` of issue {id} is not text"),
        };
        let names = |list, key| {
            items(list)
                .iter()
                .filter_map(|it| name(it, &[key]))
                .collect()
        };
        let links = |names: &[&str], is_a_part| {
            let listed = items(field(issue, names)).iter();
            listed.filter_map(move |it| Link::read(it, is_a_part))
        };

        let milestone = &issue["milestone"];
        let parent_url = issue["parent_issue_url"].as_str();
        let blockers = &issue["issue_dependencies_summary"];
        let all_blockers = field(blockers, &["total_blocked_by", "blocked_by"]).as_u64();
        let parts = field(issue, &["sub_issues_summary", "subIssuesSummary"]);
        let done_parts = parts["completed"].as_u64().unwrap_or(0);
        let comments = items(&issue["comments"])
            .iter()
            .filter(|it| it["isMinimized"] != true);

        Ok(Self {
            title: text_of("title")?,
            body: text_of("body")?,
            lacks_a_body: issue.get("body").is_none(),
            state: state(issue, &id).unwrap_or_default(),
            is_pull: is_pull(issue, &id),
            is_selected: issue["selected"] != false,
            labels: names(&issue["labels"], "name"),
            milestone: name(milestone, &["title"])
                .map(|title| (title, field(milestone, &["number", "id"]).to_string())),
            author: Person::of(issue),
            assignees: names(&issue["assignees"], "login"),
            updated_at: time(field(issue, &["updated_at", "updatedAt"])),
            repo: repo_of(issue),
            parent: Link::read(&issue["parent"], false).or_else(|| Link::to(parent_url?)),
            links: links(&["blockedBy", "needs"], false)
                .chain(links(&["subIssues"], true))
                .collect(),
            comments: comments
                .map(|it| Comment::read(it, CommentKind::Plain))
                .collect(),
            blockers: all_blockers.map(|all| (all, blockers["blocked_by"].as_u64().unwrap_or(all))),
            sub_issues: parts["total"]
                .as_u64()
                .map(|all| (all, all.saturating_sub(done_parts))),
            comment_count: issue["comments"].as_u64(),
            id,
        })
    }
}
