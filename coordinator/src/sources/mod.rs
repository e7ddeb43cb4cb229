//! Does for an open batch what the core asks: reads its issues, posts on them, and keeps its finished
//! lanes.

pub mod poll;
pub mod retired;
mod words;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use laneway_core::source::{
    Access, OwedPost, SourceAnswer, SourceError, SourceReply, SourceRequest, SourceTask,
};
use laneway_forge::issues::{About, Discussions, IssueSource, Program, Selection, on_forge};
use laneway_forge::{Api, Error, GITHUB_TOKENS};
use laneway_model::limits::DETAIL_BYTES;
use laneway_model::states::Word;
use laneway_model::text::clip;
use laneway_proto::{PostKind, SecretRef, SourceSpec};
use laneway_runtime::clock;
use laneway_runtime::token::Secret;
use tokio::time::timeout;

use crate::blobs::Blobs;

/// The core asks again well after this.
const TIMEOUT: Duration = Duration::from_secs(600);

/// Where a batch's issues are, and where its pull requests are. Mostly that is one forge.
pub struct Trackers {
    pub issues: Arc<dyn IssueSource>,
    pub forge: Option<Arc<dyn Discussions>>,
}

/// A secret of the fleet, or else the leader's own variable of that name.
pub fn forge_token(name: &str, from: Option<&SecretRef>) -> anyhow::Result<Secret> {
    if let Some(from) = from {
        return Secret::resolve(from);
    }

    let names = if name == GITHUB_TOKENS[0] {
        &GITHUB_TOKENS[..]
    } else {
        &[name]
    };
    let found = names
        .iter()
        .find_map(|name| Secret::from_env(name).transpose());
    found.transpose()?.with_context(|| {
        format!("there is no token for the forge; set {name} for `laneway run` or the coordinators, or make it a secret of the fleet")
    })
}

pub fn selection_of(source: &SourceSpec) -> Selection {
    Selection {
        labels: Vec::from_iter(laneway_model::if_set(source.label.clone())),
        milestone: laneway_model::if_set(source.milestone.clone()),
        includes_closed: false,
    }
}

impl Trackers {
    fn connect(access: &Access) -> Result<Self, Error> {
        let connect = |forge: &laneway_proto::Forge| {
            let token = forge_token(&forge.token, access.token.as_ref())?;
            let api = Api::new(&forge.api_url, Some(&token), Duration::ZERO, |_| {})?;
            anyhow::Ok(on_forge(forge.kind(), api, &forge.repo))
        };
        // A program's batch needs its forge only for pull requests.
        let has_pulls = access
            .source
            .template
            .as_ref()
            .is_some_and(|it| it.land() >= laneway_proto::Land::Pr);
        let forge = access
            .forge
            .as_ref()
            .filter(|_| access.tracker().is_some() || has_pulls);
        let forge = forge
            .map(connect)
            .transpose()
            .map_err(|error| Error::Unusable(format!("{error:#}")))?;

        let issues: Arc<dyn IssueSource> = match &forge {
            Some(forge) if access.tracker().is_some() => forge.clone(),
            Some(_) | None => Arc::new(Program::new(&access.source)),
        };
        Ok(Self { issues, forge })
    }
}

/// `doing` follows "cannot".
pub fn trouble(doing: &str, error: &Error) -> SourceError {
    let hint = match error.status() {
        Some(401 | 403 | 404) => "; `laneway doctor` checks the token",
        _ => "",
    };

    SourceError {
        cause: clip(&format!("cannot {doing}: {error}{hint}"), DETAIL_BYTES).into_owned(),
        needs_a_person: matches!(error, Error::Refused { .. } | Error::Unusable(_)),
        wait: if let Error::RateLimited(wait) = error {
            *wait
        } else {
            Duration::ZERO
        },
    }
}

/// What a poll of this batch does, in words that follow "cannot".
pub fn reading(access: &Access) -> String {
    match access.tracker() {
        Some(forge) => format!("read the issues of {}", forge.repo),
        None => "read the source".into(),
    }
}

pub async fn carry_out(request: SourceRequest, blobs: &Blobs) -> SourceReply {
    let SourceRequest {
        batch,
        id,
        access,
        task,
    } = request;
    let too_slow = |_| Err(Error::Unavailable("it is too slow".into()));

    let answer = match task {
        SourceTask::Poll(asked) => {
            let read = async {
                let trackers = Trackers::connect(&access)?;
                let mut found = poll::poll(&trackers, &access, &asked, clock::wall()).await?;
                retired::count_takes(blobs, &access.uid, &asked, &mut found).await?;
                Ok(found)
            };
            let found = timeout(TIMEOUT, read).await.unwrap_or_else(too_slow);
            SourceAnswer::Polled(found.map_err(|error| trouble(&reading(&access), &error)))
        }
        SourceTask::Post(posts) => SourceAnswer::Posted(match Trackers::connect(&access) {
            Ok(trackers) => post(&trackers, &access, posts).await,
            Err(error) => posts
                .into_iter()
                .map(|it| (it, Err(trouble("post", &error))))
                .collect(),
        }),
        SourceTask::Retire(retirement) => {
            let stored = retired::store(blobs, &access.uid, retirement).await;
            let warn = |error: &_| {
                tracing::warn!("cannot fold finished lanes, and will try again: {error}")
            };
            SourceAnswer::Retired(stored.inspect_err(warn).is_ok())
        }
    };
    SourceReply { batch, id, answer }
}

pub async fn post(
    trackers: &Trackers,
    access: &Access,
    posts: Vec<OwedPost>,
) -> Vec<(OwedPost, Result<(), SourceError>)> {
    let mut outcomes = Vec::new();
    for owed in posts {
        let post = &owed.post;
        let about = About {
            batch: access.batch_name.clone(),
            lane: owed.lane_id.clone(),
            state: owed.state.word(),
            change: owed.change.map(Word::word),
            pull_url: owed.pull_url.clone(),
        };
        let told = match (post.kind(), &trackers.forge) {
            (PostKind::Answer | PostKind::Close, Some(forge)) => forge.tell(post, &about).await,
            (PostKind::Answer | PostKind::Close, None) => Ok(()),
            (PostKind::Status | PostKind::Question | PostKind::NotNeeded, _) => {
                trackers.issues.tell(post, &about).await
            }
        };

        let place = laneway_model::issue::show_id(&post.on);
        let outcome = told.map_err(|error| trouble(&format!("post on {place}"), &error));
        let ends_the_round = outcome
            .as_ref()
            .is_err_and(|trouble| !trouble.needs_a_person);
        outcomes.push((owed, outcome));
        if ends_the_round {
            break;
        }
    }
    outcomes
}
