//! `laneway checkout`.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use laneway_model::repo::show_saved;
use laneway_proto::{LanesRequest, Stored, WorkRequest};
use laneway_worker::kept::{BUNDLE, LFS_FOLDER};
use serde_json::json;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, plain, say};

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
    /// The lane whose work has not landed
    lane: String,
    /// A new folder [default: the lane's id]
    dir: Option<PathBuf>,
}

pub async fn checkout(Args { batch, lane, dir }: Args, global: &Global) -> Result<()> {
    ensure!(!lane.is_empty(), "the lane's id is empty");
    let mut client = Client::new(global, Access::Read)?;
    let (view, lanes) = client.lanes(LanesRequest { batch, lane: lane.clone(), ..Default::default() }).await?;
    let attempts = lanes.iter().flat_map(|lane| lane.attempts.iter().rev());
    let last = attempts.filter_map(|attempt| Some((attempt, attempt.saved.as_deref()?))).next();
    let (attempt, saved) = last.with_context(|| format!("`{lane}` in {} has no saved work", view.batch))?;

    let dir = std::path::absolute(dir.unwrap_or_else(|| lane.clone().into()))?;
    ensure!(dir.symlink_metadata().is_err(), "{} is there already; name a new folder", dir.display());
    let parent = dir.parent().unwrap_or(&dir);
    let draft = tempfile::tempdir_in(parent).with_context(|| format!("cannot write in {}", parent.display()))?;
    let (unpacked, work) = (draft.path().join("unpacked"), draft.path().join("unpacked/work"));
    if saved.stored() != Stored::No {
        let request = WorkRequest { batch: view.batch.clone(), lane: lane.clone(), fence: attempt.fence };
        let file = download(&mut client, request, draft.path()).await?;
        tar::Archive::new(file).unpack(&unpacked).context("cannot unpack the work")?;
    }

    let url = view.settings.and_then(|settings| settings.repo).map(|repo| repo.url).unwrap_or_default();
    let is_here = saved.place.is_empty() || Path::new(&saved.place).exists();
    match saved.stored() {
        Stored::Checkpoint => {}
        Stored::Bundle => {
            clone(&url, &work, &unpacked.join(BUNDLE).to_string_lossy(), &saved.branch, &unpacked.join(LFS_FOLDER))?;
        }
        Stored::No if !saved.branch.is_empty() && is_here => {
            let source = if saved.place.is_empty() { "origin" } else { &saved.place };
            clone(&url, &work, source, &saved.branch, &Path::new(source).join("lfs/objects"))?;
        }
        Stored::No => bail!("the work of `{lane}` is only {}", show_saved(saved, &attempt.worker)),
    }
    std::fs::rename(work, &dir).with_context(|| format!("cannot make {}", dir.display()))?;

    match global.json {
        true => out::json(&json!({ "batch": view.batch, "lane": lane, "dir": dir })),
        false => say!("the work of `{}` is in {}", plain(&lane), plain(&dir.to_string_lossy())),
    }
    Ok(())
}

async fn download(client: &mut Client, request: WorkRequest, folder: &Path) -> Result<File> {
    let mut pieces = client.call(async |mut ops| ops.read_work(request.clone()).await).await?;
    let mut file = tempfile::tempfile_in(folder)?;
    while let Some(piece) = pieces.message().await.context("the download was cut short")? {
        file.write_all(&piece.data).context("cannot write the download")?;
    }
    file.rewind()?;
    Ok(file)
}

/// Clones the repository, and checks out a saved branch from `source`. The attempt's other branches come along.
fn clone(url: &str, folder: &Path, source: &str, branch: &str, lfs: &Path) -> Result<()> {
    git(".".as_ref(), &["clone", "--quiet", "--no-checkout", "--", url, &folder.to_string_lossy()])?;
    let names = if source.ends_with(BUNDLE) { "*".into() } else { format!("{branch}*") };
    git(folder, &["fetch", "--quiet", "--", source, &format!("refs/heads/{names}:refs/heads/{names}")])?;
    if lfs.is_absolute() && lfs.exists() {
        copy_content(lfs, &folder.join(".git/lfs/objects"))?;
    }
    git(folder, &["checkout", "--quiet", branch, "--"])
}

/// Git LFS keeps each file under the first four letters of its name.
fn copy_content(from: &Path, store: &Path) -> Result<()> {
    for entry in std::fs::read_dir(from)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
        if path.is_dir() {
            copy_content(&path, store)?;
        } else if let Some((first, second)) = name.get(..2).zip(name.get(2..4)) {
            std::fs::create_dir_all(store.join(first).join(second))?;
            std::fs::copy(path, store.join(first).join(second).join(&name))?;
        }
    }
    Ok(())
}

fn git(folder: &Path, args: &[&str]) -> Result<()> {
    let mut command = Command::new("git");
    laneway_worker::repo::STEERING.into_iter().for_each(|name| _ = command.env_remove(name));
    let output = command.arg("-C").arg(folder).args(args).output().context("cannot run git")?;
    ensure!(output.status.success(), "git {} failed: {}", args[0], String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
