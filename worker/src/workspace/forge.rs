//! A lane's dealings with its forge: whether its work could ever land there, and its pull request.

use std::sync::Arc;
use std::time::Duration;

use laneway_forge::pulls::{self, Opened, Own};
use laneway_forge::{Error, Forge, NewPull, Pull};
use laneway_model::text::clip;
use laneway_proto::{Land, Repo};
use laneway_runtime::token::Secret;

use super::Workspace;
use crate::repo::WorkspaceError;

/// The longest rate limit that is waited out while a slot is held.
const MAX_WAIT: Duration = Duration::from_secs(90);

/// A client of the batch's forge, whose errors say what was being done.
#[derive(Clone)]
pub struct RepoForge {
    pub client: Arc<dyn Forge>,
    api_url: String,
}

impl RepoForge {
    /// It is `None` for a repository with no forge.
    pub fn connect(repo: &Repo, token: Option<&Secret>) -> Result<Option<Self>, WorkspaceError> {
        let Some(spec) = &repo.forge else {
            return Ok(None);
        };

        let lacks = || {
            WorkspaceError::Failed(format!(
                "it needs a token for the forge: set {} for its worker, or make it a secret of the fleet",
                spec.token
            ))
        };
        let client = laneway_forge::connect(spec, token.ok_or_else(lacks)?, MAX_WAIT)
            .map_err(|error| WorkspaceError::Failed(format!("cannot use the forge: {error:#}")))?;

        Ok(Some(Self {
            client,
            api_url: spec.api_url.clone(),
        }))
    }

    /// `doing` follows "the forge did not".
    pub fn failed_to(&self, doing: &str) -> impl FnOnce(Error) -> WorkspaceError + use<> {
        let start = format!("the forge at {} did not {doing}", self.api_url);

        move |error| {
            let words = format!("{start}: {error}");

            match error {
                Error::Refused { .. } | Error::Unusable(_) => WorkspaceError::NeedsHuman(words),
                Error::RateLimited(wait) => WorkspaceError::Later(words, Some(wait)),
                Error::Unavailable(_) => WorkspaceError::Later(words, None),
            }
        }
    }

    pub async fn pull(&self, number: u64) -> Result<Pull, WorkspaceError> {
        let pull = self.client.pull(number).await;
        pull.map_err(self.failed_to(&format!("show pull request {number}")))
    }

    pub async fn rules(&self, base: &str) -> Result<laneway_forge::Rules, WorkspaceError> {
        let rules = self.client.rules(base).await;
        rules.map_err(self.failed_to(&format!("show the rules of `{base}`")))
    }
}

impl Workspace<'_> {
    /// Finds out, before any work is done, whether the forge's token can land it.
    pub(super) async fn connect_to_forge(
        &mut self,
        token: Option<&Secret>,
    ) -> Result<(), WorkspaceError> {
        let needs = self.checkout.needs.iter();
        let mut needs = needs.filter_map(|need| need.landed.as_ref());
        let has_an_open_need = needs.any(|need| need.pr > 0 && !need.merged);

        if self.land() >= Land::Pr || (has_an_open_need && token.is_some()) {
            self.forge = RepoForge::connect(self.repo, token)?;
        }

        let Some((forge, spec)) = self.forge.as_ref().zip(self.repo.forge.as_ref()) else {
            return match self.land() {
                Land::Pr => Err(WorkspaceError::Failed(
                    "`land: pr` needs `repo.forge`".into(),
                )),
                Land::None | Land::Branch | Land::Merge => Ok(()),
            };
        };

        let lacking = forge.client.lacking_right().await;

        match lacking.map_err(forge.failed_to("answer"))? {
            Some(what) => Err(WorkspaceError::Failed(format!(
                "the forge's token `{}` {what}; it needs write access to contents and pull requests",
                spec.token
            ))),
            None => Ok(()),
        }
    }

    /// Names, before any work is done, a rule of the base that no change of this lane could meet.
    pub(super) async fn check_rules(&self) -> Result<(), WorkspaceError> {
        let Some(forge) = self.forge.as_ref().filter(|_| self.land() == Land::Merge) else {
            return Ok(());
        };

        let base = &self.base;
        let rules = forge.rules(base).await?;

        let fault = if rules.needs_signatures && !self.committer.signs {
            format!(
                "`{base}` takes only signed commits, and its worker's git does not sign; set `commit.gpgsign` there"
            )
        } else if rules.bars_the_token {
            format!(
                "`{base}` is protected, and the forge's token may not merge into it; use `land: pr`"
            )
        } else if rules.methods.is_empty() && !rules.has_a_queue {
            format!("the rules of `{base}` allow no method of merging")
        } else {
            return Ok(());
        };

        Err(WorkspaceError::Failed(format!(
            "it could never be merged: {fault}"
        )))
    }

    async fn with_own_pull<T>(&self, ask: impl AsyncFnOnce(&Own<'_>) -> T) -> T {
        let mut bases = vec![&*self.base, self.target()];
        bases.dedup();

        let earlier = self.checkout.landed.as_ref();
        let earlier = earlier.filter(|landed| landed.branch == self.branch());

        ask(&Own {
            branch: self.branch(),
            bases: &bases,
            sign: &self.sign(),
            number: earlier.and_then(|landed| laneway_model::if_set(landed.pr)),
        })
        .await
    }

    pub(super) async fn find_pull(&self) -> Result<Option<Pull>, WorkspaceError> {
        let Some(forge) = self.forge.as_ref().filter(|_| self.land() >= Land::Pr) else {
            return Ok(None);
        };

        let found = self.with_own_pull(async |own| pulls::find(&*forge.client, own).await);
        found.await.map_err(forge.failed_to("list pull requests"))
    }

    /// Opens or updates the pull request. It does nothing for a lane that does not land by pull
    /// request.
    pub async fn open_pull(&mut self) -> Result<(), WorkspaceError> {
        let Some(forge) = self.forge.clone().filter(|_| self.land() >= Land::Pr) else {
            return Ok(());
        };

        let policy = self.checkout.pull_request.clone().unwrap_or_default();
        let title = self.pull_title();
        let new = NewPull {
            title: &clip(&title, 250),
            body: &self.pull_body(),
            branch: self.branch(),
            base: self.target(),
            is_draft: policy.draft,
        };

        let opened = self.with_own_pull(async |own| pulls::open(&*forge.client, own, new).await);
        let opened = opened
            .await
            .map_err(forge.failed_to("open or update its pull request"))?;

        // An attempt that was lost may have opened it, and got no further.
        let is_new = matches!(opened, Opened::New(_))
            || self.checkout.landed.as_ref().is_none_or(|it| it.pr == 0);
        let (Opened::New(pull) | Opened::Found(pull)) = opened;
        let (number, is_open, merged_as) = (pull.number, pull.is_open, pull.merged_as.clone());
        self.pull = Some(pull);

        let is_merged = merged_as.is_some();
        self.note_landed(merged_as.unwrap_or(self.sealed().head.clone()), is_merged);

        if !is_open && !is_merged {
            return Err(WorkspaceError::NeedsHuman(format!(
                "someone has closed its pull request, {number}; reopen that, and retry the lane"
            )));
        }

        if is_new && let Err(error) = forge.client.decorate(number, &policy).await {
            self.notes.push(format!(
                "pull request {number} did not get all its labels and reviewers: {error}"
            ));
        }

        Ok(())
    }
}
