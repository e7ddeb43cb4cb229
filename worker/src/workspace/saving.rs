//! Work that has not landed. It becomes a branch before its worktree is removed, and an agent's goes to its next attempt.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use laneway_proto::Saved;

use super::clones::lock;
use super::tree::{Progress, Worktree};
use crate::berth::{Berth, remove_tree};

pub const SAVED: &str = "laneway/saved/";
const SUBJECT: &str = "Unfinished work [skip ci]";

/// What an earlier attempt left.
pub struct Carried {
    pub snapshot: String,
    pub parents: Vec<String>,
    pub progress: Progress,
}

impl Worktree {
    /// Points the saved branch at a commit of the worktree as it is. `None`, and no branch, if the remote has all of it.
    /// The lane may be running meanwhile.
    pub async fn snapshot(&self) -> Result<Option<String>> {
        if let Some(sealed) = &self.sealed {
            return Ok(sealed.clone());
        }
        let (git, name) = (self.shared(), format!("refs/heads/{}", self.saved_as));
        let (heads, tree, last) = (self.heads().await?, self.look().await?, git.find(&name).await?);
        if let [head] = &heads[..]
            && tree == self.tree_of(head).await?
            && (*head == self.progress.start
                || Some(head) == self.progress.pushed.as_ref()
                || self.is_on_the_remote(head).await?)
        {
            if last.is_some() {
                self.drop_saved_branch().await?;
            }
            self.bundle.iter().for_each(|bundle| _ = fs::remove_file(bundle));
            return Ok(None);
        }
        let message = format!("{SUBJECT}\n\n{}", serde_json::to_string(&self.progress)?);
        if let Some(last) = last
            && git.run(&["log", "-1", "--format=%T %P %B", &last]).await?
                == format!("{tree} {} {message}", heads.join(" "))
        {
            return Ok(Some(last));
        }
        let snapshot = git.commit(&tree, &heads.iter().map(String::as_str).collect::<Vec<_>>(), &message).await?;
        git.run(&["update-ref", &name, &snapshot]).await?;
        if let Err(error) = self.write_bundle(&name).await {
            tracing::warn!("cannot put the work in the checkpoint: {error:#}");
        }
        Ok(Some(snapshot))
    }

    async fn write_bundle(&self, name: &str) -> Result<()> {
        let Some(bundle) = &self.bundle else { return Ok(()) };
        let folder = tempfile::tempdir_in(self.note.parent().context("the note is in a berth")?)?;
        let draft = folder.path().join("bundle");
        self.shared()
            .run(&["bundle", "create", "--quiet", &draft.to_string_lossy(), name, "--not", &self.floor])
            .await?;
        Ok(fs::rename(draft, bundle)?)
    }

    async fn drop_saved_branch(&self) -> Result<()> {
        let _lock = lock(&self.clone).await?;
        self.shared().run(&["update-ref", "-d", &format!("refs/heads/{}", self.saved_as)]).await.map(drop)
    }

    /// Before a step whose files are no part of the work. Gives what [`Worktree::unseal`] needs.
    pub async fn seal(&mut self) -> Result<super::tree::Paths> {
        self.sealed = Some(self.snapshot().await?);
        self.remember()?;
        self.changed(&self.git()).await
    }

    pub async fn carried(&self) -> Result<Option<Carried>> {
        let Some(bundle) = self.bundle.as_ref().filter(|bundle| bundle.exists()) else { return Ok(None) };
        let listed = self.git().run(&["bundle", "unbundle", &bundle.to_string_lossy()]).await?;
        let snapshot = listed.split(' ').next().unwrap_or_default();
        let told = self.git().run(&["log", "-1", "--format=%P%n%b", snapshot]).await?;
        let (parents, progress) = told.split_once('\n').unwrap_or_default();
        ensure!(!parents.is_empty(), "it holds no snapshot");
        let parents = parents.split(' ').map(String::from).collect();
        Ok(Some(Carried { snapshot: snapshot.into(), parents, progress: serde_json::from_str(progress)? }))
    }

    /// Keeps all that the remote lacks, in branches of the clone, and gives the first. The lane has no process left.
    pub async fn save(&self) -> Option<Saved> {
        let all = async {
            anyhow::Ok(self.snapshot().await?.map(|_| self.saved_as.clone()).or(self.save_side_work().await?))
        };
        let place = self.clone.to_string_lossy().into();
        all.await.map_or_else(|error| self.set_aside(&error), |branch| Some(Saved { branch: branch?, place }))
    }

    /// The lane's own stash and branches.
    async fn save_side_work(&self) -> Result<Option<String>> {
        let listed = ["for-each-ref", "--format=%(objectname)", "--no-merged=HEAD", "refs/heads", "refs/stash"];
        let mut first = None;
        for (number, commit) in (1..).zip(self.git().run(&listed).await?.lines()) {
            if !self.is_on_the_remote(commit).await? {
                let branch = format!("{}-side-{number}", self.saved_as);
                self.shared().run(&["update-ref", &format!("refs/heads/{branch}"), commit]).await?;
                first.get_or_insert(branch);
            }
        }
        Ok(first)
    }

    /// For work that git cannot take, as on a full disk.
    fn set_aside(&self, cause: &anyhow::Error) -> Option<Saved> {
        let folder = self.clone.with_file_name("rescued");
        let place = folder.join(self.saved_as.trim_start_matches(SAVED).replace('/', "-"));
        tracing::warn!("cannot commit the worktree, so it is kept as {}: {cause:#}", place.display());
        let moved = fs::create_dir_all(folder).and_then(|()| fs::rename(&self.path, &place));
        moved.ok().map(|()| Saved { branch: String::new(), place: place.to_string_lossy().into() })
    }

    /// Its work is safe, so its berth may be cleared.
    pub fn release(&self) {
        _ = fs::remove_file(&self.note);
        _ = remove_tree(&self.admin);
    }
}

/// For a berth whose attempt did not get to the end, and has no process left.
pub async fn rescue(berth: &Berth) -> Option<Saved> {
    let tree = Worktree::of(berth)?;
    let saved = tree.save().await;
    tree.release();
    saved.inspect(|Saved { branch, place }| tracing::info!("saved unpushed work: {branch} in {place}"))
}

/// For a berth whose attempt may be running.
pub async fn keep_safe(berth: &Berth) -> Result<()> {
    match Worktree::of(berth) {
        Some(tree) => tree.snapshot().await.map(drop),
        None => Ok(()),
    }
}

pub async fn keep_all_safe(home: &Path) {
    for berth in Berth::all(home) {
        if let Err(error) = keep_safe(&berth).await {
            tracing::warn!("cannot save a worktree's work: {error:#}");
        }
    }
}
