//! A forge's issues, pull requests and comments, and the product's own polls and posts on them. Each
//! request takes time, and may fail before or after it has taken effect.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use laneway_core::Input;
use laneway_core::source::{SourceAnswer, SourceReply, SourceRequest, SourceTask};
use laneway_forge::issues::{
    About, Act, Comment, CommentKind, Discussions, Group, History, Issue, IssueSource, Person,
    Selection, posting,
};
use laneway_forge::{Error, Pull, Result};
use laneway_model::time::Wall;
use laneway_proto::{CodeLine, Post};
use tonic::async_trait;

use super::coordinator::Event;
use super::world::{MIDNIGHT, MS, SECOND, World};
use crate::sources::{self, Trackers};

/// Laneway shares this person's token.
pub const OWNER: &str = "ann";
pub const WRITER: &str = "bob";

pub type PendingCall = Pin<Box<dyn Future<Output = SourceReply>>>;

pub struct StoredIssue {
    pub issue: Issue,
    pub history: History,
    pub edits: Vec<Act>,
}

#[derive(Default)]
pub struct Records {
    pub time: u64,
    pub rng: Rng,
    /// The chance that a request fails, in thousandths.
    pub mishap: u32,
    pub is_down: bool,
    /// False for a forge that keeps no record of who has edited an issue.
    pub tells_of_edits: bool,
    pub issues: BTreeMap<u64, StoredIssue>,
    pub pulls: BTreeMap<u64, Pull>,
    /// Each with the number of its issue or its pull request.
    pub comments: Vec<(u64, Comment)>,
    /// Where Laneway has written since the bot last looked.
    pub written_on: Vec<u64>,
    numbers: u64,
}

#[derive(Clone, Default)]
pub struct Forge(Arc<Mutex<Records>>);

pub fn person(login: &str) -> Person {
    Person {
        login: login.into(),
        is_bot: login.ends_with("[bot]"),
        is_said_to_be_trusted: None,
    }
}

impl Records {
    /// A forge tells the time to the second.
    pub fn now(&self) -> Wall {
        Wall(MIDNIGHT + (self.time / SECOND * SECOND) as i64)
    }

    pub fn next_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub fn touch(&mut self, number: u64) {
        let now = Some(self.now());
        self.issues
            .entry(number)
            .and_modify(|it| it.issue.updated_at = now);
        self.pulls
            .entry(number)
            .and_modify(|it| it.updated_at = now);
    }

    pub fn comment(&mut self, on: u64, login: &str, kind: CommentKind, body: &str) {
        let id = self.next_number().to_string();
        self.comments.push((
            on,
            Comment {
                id,
                author: person(login),
                body: body.into(),
                kind,
            },
        ));
        self.touch(on);
    }

    pub fn comments_on(&self, number: u64) -> impl Iterator<Item = &Comment> {
        self.comments
            .iter()
            .filter(move |(on, _)| *on == number)
            .map(|(_, comment)| comment)
    }

    /// With the count of its comments, so that it is read again when it gains one.
    fn issue(&self, number: u64) -> Option<Issue> {
        let comment_count = Some(self.comments_on(number).count() as u64);
        Some(Issue {
            comment_count,
            ..self.issues.get(&number)?.issue.clone()
        })
    }

    fn write(&mut self, on: &str, kind: CommentKind, body: &str) {
        self.comment(number(on), OWNER, kind, body);
        self.written_on.push(number(on));
    }

    fn outcome(&mut self) -> Result<()> {
        match self.rng.u32(..1000) {
            _ if self.is_down => Err(Error::Unavailable("it is down".into())),
            draw if draw < self.mishap / 4 => Err(Error::RateLimited(Duration::from_secs(2))),
            draw if draw < self.mishap => Err(Error::Unavailable("no answer".into())),
            _ => Ok(()),
        }
    }
}

fn number(id: &str) -> u64 {
    id.parse().expect("it is a number")
}

/// Gives the world a turn.
async fn travel() {
    let mut has_waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

impl Forge {
    pub fn records(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap()
    }

    async fn request<T>(&self, serve: impl FnOnce(&mut Records) -> T) -> Result<T> {
        travel().await;
        self.records().outcome()?;
        let answer = serve(&mut self.records());
        travel().await;
        self.records().outcome().map(|()| answer)
    }

    async fn comments_that(&self, id: &str, are_plain: bool) -> Result<Vec<Comment>> {
        let fits = |it: &&Comment| (it.kind == CommentKind::Plain) == are_plain;
        self.request(|it| it.comments_on(number(id)).filter(fits).cloned().collect())
            .await
    }
}

#[async_trait]
impl IssueSource for Forge {
    /// As a list of several pages does, it sometimes misses one.
    async fn list(&self, _: &Selection) -> Result<Vec<Issue>> {
        self.request(|it| {
            let mut all = Vec::from_iter(it.issues.keys().filter_map(|&number| it.issue(number)));
            all.retain(|_| it.outcome().is_ok());
            all
        })
        .await
    }

    async fn get(&self, id: &str) -> Result<Option<Issue>> {
        self.request(|it| it.issue(number(id))).await
    }

    async fn comments(&self, issue: &Issue) -> Result<Vec<Comment>> {
        self.comments_on(&issue.id).await
    }

    async fn history(&self, issue: &Issue, _: &Selection) -> Result<History> {
        self.request(|it| it.issues[&number(&issue.id)].history.clone())
            .await
    }

    async fn edits(&self, issue: &Issue) -> Result<Option<Vec<Act>>> {
        self.request(|it| match &it.issues[&number(&issue.id)] {
            stored if it.tells_of_edits && stored.issue.body == issue.body => {
                Some(stored.edits.clone())
            }
            _ => None,
        })
        .await
    }

    async fn is_in(&self, person: &Person, _: Group<'_>) -> Result<bool> {
        self.request(|_| [OWNER, WRITER].contains(&&*person.login))
            .await
    }

    async fn own_login(&self) -> Result<Option<String>> {
        Ok(Some(OWNER.into()))
    }

    async fn tell(&self, post: &Post, _: &About) -> Result<()> {
        posting::publish(self, post).await
    }
}

#[async_trait]
impl Discussions for Forge {
    async fn open_pulls(&self) -> Result<Vec<Pull>> {
        self.request(|it| {
            it.pulls
                .values()
                .filter(|pull| pull.is_open)
                .cloned()
                .collect()
        })
        .await
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        self.request(|it| it.pulls[&number].clone()).await
    }

    async fn close_pull(&self, number: u64) -> Result<()> {
        self.request(|it| {
            it.pulls
                .entry(number)
                .and_modify(|pull| pull.is_open = false);
            it.touch(number);
        })
        .await
    }

    async fn comments_on(&self, id: &str) -> Result<Vec<Comment>> {
        self.comments_that(id, true).await
    }

    async fn reviews_on(&self, id: &str) -> Result<Vec<Comment>> {
        self.comments_that(id, false).await
    }

    async fn add_comment(&self, id: &str, body: &str) -> Result<()> {
        self.request(|it| it.write(id, CommentKind::Plain, body))
            .await
    }

    async fn add_to_thread(&self, id: &str, line: &CodeLine, body: &str) -> Result<()> {
        self.request(|it| it.write(id, CommentKind::OnALine(line.clone()), body))
            .await
    }

    async fn edit_comment(&self, id: &str, body: &str) -> Result<()> {
        self.request(|it| {
            if let Some((on, comment)) = it.comments.iter_mut().find(|(_, it)| it.id == id) {
                comment.body = body.into();
                let on = *on;
                it.touch(on);
            }
        })
        .await
    }

    async fn delete_comment(&self, id: &str) -> Result<()> {
        self.request(|it| it.comments.retain(|(_, comment)| comment.id != id))
            .await
    }
}

impl World {
    pub fn call_the_source(&mut self, node: usize, request: SourceRequest) {
        let SourceRequest {
            batch,
            id,
            access,
            task,
        } = request;
        let forge = Arc::new(self.forge.clone());
        let trackers = Trackers {
            issues: forge.clone(),
            forge: Some(forge),
        };
        let now = self.coordinators[node].clock.read(self.time).wall;
        let call = async move {
            let answer = match task {
                SourceTask::Poll(asked) => {
                    let found = sources::poll::poll(&trackers, &access, &asked, now).await;
                    SourceAnswer::Polled(found.map_err(|error| sources::trouble("read", &error)))
                }
                SourceTask::Post(posts) => {
                    SourceAnswer::Posted(sources::post(&trackers, &access, posts).await)
                }
                SourceTask::Retire(_) => unreachable!("no run has so many issues"),
            };
            SourceReply { batch, id, answer }
        };

        let key = self.rng.u64(..);
        self.coordinators[node].calls.insert(key, Box::pin(call));
        self.post(node, 0, Event::PendingCall(key));
    }

    /// Takes the call one request further. The shell drops its calls when it stops leading.
    pub fn go_on_with_call(&mut self, node: usize, key: u64) -> Option<Input> {
        let calls = &mut self.coordinators[node].calls;
        let mut context = Context::from_waker(Waker::noop());
        if let Poll::Ready(reply) = calls.get_mut(&key)?.as_mut().poll(&mut context) {
            calls.remove(&key);
            return Some(Input::Sourced(reply.into()));
        }

        let delay = self.rng.u64(MS..20 * MS);
        self.post(node, delay, Event::PendingCall(key));
        None
    }
}

#[test]
fn a_deposed_leader_that_posts_beside_its_successor_leaves_one_comment() {
    let forge = Forge::default();
    let post = Post {
        on: "1".into(),
        text: "At work.".into(),
        ..Post::default()
    };
    let mut leaders = Vec::from([(); 2].map(|()| Box::pin(posting::publish(&forge, &post))));

    while !leaders.is_empty() {
        leaders.retain_mut(|it| {
            it.as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        });
    }
    let records = forge.records();
    assert_eq!((records.written_on.len(), records.comments.len()), (2, 1));
}
