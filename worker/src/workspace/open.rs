//! Makes an attempt's worktree: checks that its work could land, and finds what it starts from.

use anyhow::{Context, Result};
use laneway_proto::{Grant, Land, Landed, Repo};
use laneway_shared::repo::lane_path;
use laneway_shared::token::Secret;

use super::forge::Forge;
use super::git::Git;
use super::mark::Mark;
use super::saving::SAVED;
use super::tree::{Progress, Worktree};
use super::{Clones, Trouble, Workspace, is_passing, listed};
use crate::berth::Berth;

const TOKEN: &str = "LANEWAY_FORGE_TOKEN";

pub struct Opening<'a> {
    pub clones: &'a Clones,
    pub grant: &'a Grant,
    pub berth: &'a Berth,
    pub token: Option<&'a Secret>,
}

/// How far earlier attempts got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Earlier {
    /// There is work to do, from the start or from where they stopped.
    Unfinished,
    /// It was done and pushed. A person may have changed the branch since, or `verify`.
    Pushed,
    Merged,
}

/// Also gives lines for the log.
pub async fn open(opening: Opening<'_>) -> Result<(Workspace<'_>, Earlier, Vec<String>), Trouble> {
    let mut workspace = Workspace::new(&opening)?;
    let was_reached = workspace.clone.has_been_fetched();
    workspace.fetch().await?;
    if workspace.base.is_empty() {
        let lacks = || Trouble::Failed(format!("{} has no default branch; give `repo.base`", workspace.repo.url));
        workspace.base = workspace.clone.default_branch().await?.ok_or_else(lacks)?;
    }
    (workspace.base_tip, workspace.target) = (workspace.base_tip().await?, workspace.base.clone());
    workspace.check_rights(opening.token, was_reached).await?;
    let mut remarks = Vec::new();
    let earlier = workspace.prepare(opening.grant, &mut remarks).await?;
    Ok((workspace, earlier, remarks))
}

/// Over HTTP, the forge's token is the password. It is on no command line and in no file.
fn with_credentials(git: Git, repo: &Repo, token: Option<&Secret>) -> Git {
    let site = url::Url::parse(&repo.url).ok().filter(|url| url.scheme().starts_with("http"));
    let Some((site, token)) = site.map(|url| url.origin().ascii_serialization()).zip(token) else { return git };
    let helper = format!("!f() {{ echo username=x-access-token; echo \"password=${TOKEN}\"; }}; f");
    git.set("credential.helper=".into())
        .set(format!("credential.{site}.helper={helper}"))
        .with(TOKEN, token.expose().trim())
}

impl<'a> Workspace<'a> {
    fn new(&Opening { clones, grant, berth, token }: &Opening<'a>) -> Result<Self> {
        let parts = || {
            Some((
                grant.attempt.as_ref()?,
                grant.spec.as_ref()?,
                grant.checkout.as_deref()?,
                grant.checkout.as_ref()?.repo.as_ref()?,
            ))
        };
        let (attempt, spec, checkout, repo) = parts().context("the grant is not whole")?;
        let (clone, uid) = (clones.of(&repo.url), &attempt.batch_uid);
        let task = spec
            .agent
            .as_ref()
            .map_or_else(|| serde_json::json!([spec.argv, spec.env]).to_string(), |agent| agent.prompt.clone());
        let task = crc32fast::hash(task.as_bytes()).max(1);
        let tree = Worktree {
            clone: clone.path.clone(),
            path: berth.scratch(),
            note: berth.worktree_note(),
            // Another fleet may have a batch of the same name and number.
            saved_as: format!("{SAVED}{}-{}-{uid:.6}", lane_path(&grant.batch_name, &spec.id), grant.number),
            bundle: spec.agent.as_ref().map(|_| berth.checkpoint().join("work.bundle")),
            ..Worktree::default()
        };
        Ok(Self {
            spec,
            batch: &grant.batch_name,
            checkout,
            repo,
            remote: with_credentials(clone.git(), repo, token),
            clone,
            forge: None,
            tree,
            mark: Mark { lane: format!("{uid}/{}", spec.id), fence: attempt.fence, number: grant.number, task },
            task,
            base: if spec.base.is_empty() { repo.base.clone() } else { spec.base.clone() },
            target: String::new(),
            base_tip: String::new(),
            pull: None,
            landed: None,
        })
    }

    async fn check_rights(&mut self, token: Option<&Secret>, was_reached: bool) -> Result<(), Trouble> {
        let asks_the_forge =
            self.land() >= Land::Pr || self.checkout.needs.iter().any(|need| need.pr > 0 && !need.merged);
        match (&self.repo.forge, token) {
            (Some(spec), Some(token)) if asks_the_forge => {
                let mut forge = Forge::new(spec, token)
                    .map_err(|error| Trouble::Failed(format!("cannot use the forge: {error:#}")))?;
                let answered = self.clone.path.join(format!("forge-{:08x}", crc32fast::hash(spec.api_url.as_bytes())));
                forge.check_rights(was_reached && answered.exists()).await?;
                _ = std::fs::write(answered, "");
                self.forge = Some(forge);
            }
            (Some(spec), None) if self.land() >= Land::Pr => {
                let name = &spec.token;
                return Err(Trouble::Failed(format!(
                    "it needs a token for the forge: set {name} for its worker, or make it a secret of the fleet"
                )));
            }
            (None, _) if self.land() == Land::Pr => {
                return Err(Trouble::Failed("`land: pr` needs `repo.forge`".into()));
            }
            _ => {}
        }
        if self.land() == Land::None {
            return Ok(());
        }
        let probe = format!("{}:refs/heads/{}", self.base_tip, self.tree.saved_as);
        self.remote.run(&["push", "--dry-run", "--no-verify", "origin", &probe]).await.map(drop).map_err(|error| {
            let words = format!("cannot push to {}: {error:#}", self.repo.url);
            if is_passing(&error) { Trouble::Later(words, None) } else { Trouble::Failed(words) }
        })
    }

    async fn prepare(&mut self, grant: &Grant, remarks: &mut Vec<String>) -> Result<Earlier, Trouble> {
        let pushed = if self.land() == Land::None { None } else { self.clone.tip(&self.checkout.branch).await? };
        let floor = self.floor().await?;
        self.tree.admin =
            self.clone.add_worktree(&self.tree.path, &self.checkout.branch, (&self.base, &self.base_tip)).await?;
        self.tree.path = self.tree.path.canonicalize().context("the worktree is gone")?;
        self.tree.switch_to(&floor).await?;
        let is_merged = self.land() != Land::None && grant.number > 1 && self.find_merge().await?;
        let start = if is_merged { floor.clone() } else { self.stack(&floor, remarks).await? };
        (self.tree.floor, self.tree.progress) = (floor, Progress { start, pushed, conflict: None });
        let earlier = if is_merged { Earlier::Merged } else { self.go_on(grant, remarks).await? };
        self.tree.remember()?;
        Ok(earlier)
    }

    async fn floor(&self) -> Result<String, Trouble> {
        let Repo { pinned, r#ref, url, .. } = self.repo;
        let name = if pinned.is_empty() { r#ref } else { pinned };
        if name.is_empty() {
            return Ok(self.base_tip.clone());
        }
        // A commit that is on no branch, such as a pull request's, has to be asked for.
        if self.clone.git().find(name).await?.is_none() {
            _ = self.remote.run(&["fetch", "--quiet", "--no-write-fetch-head", "origin", name]).await;
        }
        let lacks = || Trouble::Failed(format!("its `ref` {ref} is not a commit of {url}"));
        self.clone.git().find(name).await?.ok_or_else(lacks)
    }

    /// What a dependency adds to `floor`: a commit, and its branch if that is still unmerged.
    async fn work_of(&self, need: &'a Landed, floor: &str) -> Result<Option<(String, Option<&'a str>)>, Trouble> {
        let git = self.clone.git();
        let pull = match &self.forge {
            Some(forge) if need.pr > 0 && !need.merged => Some(forge.get(need.pr).await?),
            _ => None,
        };
        let merged_as = need.merged.then(|| need.commit.clone()).or(pull.and_then(|pull| pull.merged_as));
        let tip = if merged_as.is_some() { None } else { self.clone.tip(&need.branch).await? };
        let commit = git.find(tip.as_ref().or(merged_as.as_ref()).unwrap_or(&need.commit)).await?;
        let is_in_base = match &commit {
            Some(commit) if git.contains(floor, commit).await? => return Ok(None),
            Some(commit) => git.contains(&self.base_tip, commit).await?,
            None => false,
        };
        match commit {
            Some(commit) if is_in_base => Ok(Some((commit, None))),
            Some(commit) if tip.is_some() => Ok(Some((commit, Some(&need.branch)))),
            // It went into another dependency's branch, which is not this lane's base.
            Some(commit) if merged_as.is_some() && !need.merged && need.base.starts_with("laneway/") => {
                Ok(Some((commit, None)))
            }
            _ if merged_as.is_some() => Ok(None),
            _ => Err(Trouble::NeedsHuman(format!(
                "it builds on the branch {}, which is gone and not merged; put that back, or give the lane `stack: false`",
                need.branch
            ))),
        }
    }

    /// Checks out `floor` with the work of the lane's dependencies, and gives that commit.
    async fn stack(&mut self, floor: &str, remarks: &mut Vec<String>) -> Result<String, Trouble> {
        let (git, mut parts) = (self.tree.git(), Vec::new());
        for need in &self.checkout.needs {
            parts.extend(self.work_of(need, floor).await?);
        }
        if parts.len() > 1 {
            let all = ["merge-base", "--independent"].into_iter().chain(parts.iter().map(|(commit, _)| &**commit));
            let independent = git.run(&all.collect::<Vec<_>>()).await?;
            parts.retain(|(commit, _)| independent.contains(commit));
        }
        let branches: Vec<String> = parts.iter().filter_map(|(_, branch)| branch.map(String::from)).collect();
        if let ([sole], false) = (&branches[..], self.land() == Land::Merge) {
            self.target.clone_from(sole);
        }
        let mut start = floor.to_owned();
        for (commit, branch) in parts {
            if git.contains(&commit, &start).await? {
                start = commit;
            } else if self.tree.merge(&commit).await? {
                let message = format!("Merge {}", branch.unwrap_or(&commit));
                start = git.commit(&self.tree.stage(&git).await?, &[&start, &commit], &message).await?;
            } else {
                let files = self.tree.progress.conflict.take().unwrap_or_default().files;
                self.tree.release();
                return Err(Trouble::NeedsHuman(format!(
                    "what it builds on is in conflict, in {}: `{}` and {}; merge one into the other",
                    listed(&files),
                    self.base,
                    listed(&branches)
                )));
            }
            self.tree.switch_to(&start).await?;
        }
        let with = if branches.is_empty() { String::new() } else { format!(", with {}", listed(&branches)) };
        remarks.push(format!(
            "the worktree starts from {} at {floor:.12}{with}",
            if self.repo.r#ref.is_empty() { &self.base } else { &self.repo.r#ref }
        ));
        Ok(start)
    }

    /// Takes up what is on the lane's branch, or in its checkpoint, whichever is newer.
    async fn go_on(&mut self, grant: &Grant, remarks: &mut Vec<String>) -> Result<Earlier, Trouble> {
        let Progress { start, pushed, .. } = self.tree.progress.clone();
        let carried = self.tree.carried().await.unwrap_or_else(|error| {
            remarks.push(format!("the last attempt's work cannot be restored: {error:#}"));
            None
        });
        if let Some(carried) = carried.filter(|carried| carried.progress.pushed == pushed) {
            self.tree
                .restore(&carried.snapshot, &carried.parents.iter().map(String::as_str).collect::<Vec<_>>())
                .await?;
            self.tree.progress = carried.progress;
            remarks.push("the last attempt's work is restored".into());
            return self.take_in(&start, false).await;
        }
        let Some(tip) = pushed else { return Ok(Earlier::Unfinished) };
        let own = self.own_commit(&[&tip, "--not", &self.base_tip]).await?;
        let reply = grant.briefing.as_ref().and_then(|briefing| briefing.reply.as_ref());
        let is_done = |mark: &Mark| mark.task == self.task && reply.is_none_or(|reply| reply.attempt <= mark.number);
        let earlier = match &own {
            Some((_, mark)) if mark.fence > self.mark.fence => return Err(Trouble::Superseded),
            Some((_, mark)) if is_done(mark) => Earlier::Pushed,
            // A command is not made to find its own changes there.
            Some((commit, _)) if *commit == tip && self.spec.agent.is_none() => return Ok(Earlier::Unfinished),
            None if self.tree.git().contains(&self.base_tip, &tip).await? => return Ok(Earlier::Unfinished),
            Some(_) | None => Earlier::Unfinished,
        };
        self.tree.switch_to(&tip).await?;
        remarks.push(format!("it goes on from {}, which the remote already has", self.checkout.branch));
        if own.is_some() {
            self.note_landed(tip, false);
        }
        if earlier == Earlier::Unfinished { self.take_in(&start, own.is_none()).await } else { Ok(earlier) }
    }

    /// Older work gets what the lane has come to depend on since. A base that has only moved is left for landing.
    async fn take_in(&mut self, start: &str, always: bool) -> Result<Earlier, Trouble> {
        let (git, heads) = (self.tree.git(), self.tree.heads().await?);
        let mut is_behind = always;
        for need in &self.checkout.needs {
            is_behind |= git.find(&need.commit).await?.is_some() && !git.contains(&heads[0], &need.commit).await?;
        }
        if is_behind && heads.len() == 1 && !git.contains(&heads[0], start).await? {
            self.commit(false).await?;
            self.tree.progress.start = start.into();
            if self.tree.merge(start).await? {
                self.commit(false).await?;
            }
        }
        Ok(Earlier::Unfinished)
    }
}
