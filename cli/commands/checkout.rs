//! `laneway checkout`: puts the work that a lane has not landed in a new folder.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use laneway_model::repo::show_saved;
use laneway_proto::{LanesRequest, Stored, WorkRequest};
use laneway_worker::kept::{BUNDLE, LFS_FOLDER};
use laneway_worker::saved_branches::{SAVED, STASH_TRAILER, attempt_part, split_number};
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
    let (view, lanes) = client
        .lanes(LanesRequest {
            batch,
            lane: lane.clone(),
            ..Default::default()
        })
        .await?;
    let attempts = lanes.iter().flat_map(|lane| lane.attempts.iter().rev());
    let last = attempts
        .filter_map(|attempt| Some((attempt, attempt.saved.as_deref()?)))
        .next();
    let (attempt, saved) =
        last.with_context(|| format!("`{lane}` in {} has no saved work", view.batch))?;

    let dir = std::path::absolute(dir.unwrap_or_else(|| lane.clone().into()))?;
    ensure!(
        dir.symlink_metadata().is_err(),
        "{} is there already; name a new folder",
        dir.display()
    );
    let parent = dir.parent().unwrap_or(&dir);
    let draft = tempfile::tempdir_in(parent)
        .with_context(|| format!("cannot write in {}", parent.display()))?;
    let unpacked = draft.path().join("unpacked");
    let work = unpacked.join("work");
    if saved.stored() != Stored::No {
        let request = WorkRequest {
            batch: view.batch.clone(),
            lane: lane.clone(),
            fence: attempt.fence,
        };
        let file = download(&mut client, request, draft.path()).await?;
        tar::Archive::new(file)
            .unpack(&unpacked)
            .context("cannot unpack the work")?;
    }

    let url = view
        .settings
        .and_then(|settings| settings.repo)
        .map(|repo| repo.url)
        .unwrap_or_default();
    let is_here = saved.place.is_empty() || Path::new(&saved.place).exists();
    let others = match saved.stored() {
        Stored::Checkpoint => Vec::new(),
        Stored::Bundle => {
            let source = Source {
                repository: unpacked.join(BUNDLE),
                lfs: unpacked.join(LFS_FOLDER),
            };
            clone(&url, &work, Some(source), &saved.branch)?
        }
        Stored::No if !saved.branch.is_empty() && is_here => {
            let place = [&saved.place, &saved.rest_place]
                .into_iter()
                .map(Path::new)
                .find(|place| place.exists());
            let source = place.map(|place| Source {
                repository: place.into(),
                lfs: place.join("lfs/objects"),
            });
            clone(&url, &work, source, &saved.branch)?
        }
        Stored::No => bail!(
            "the work of `{lane}` is only {}",
            show_saved(saved, &attempt.worker)
        ),
    };
    std::fs::rename(work, &dir).with_context(|| format!("cannot make {}", dir.display()))?;

    if global.json {
        out::json(
            &json!({ "batch": view.batch, "lane": lane, "dir": dir, "other_branches": others }),
        );
        return Ok(());
    }
    say!(
        "the work of `{}` is in {}",
        plain(&lane),
        plain(&dir.to_string_lossy())
    );
    for branch in &others {
        say!("  more is in its branch {}", plain(branch));
    }
    if saved.stored() == Stored::No
        && !saved.rest_place.is_empty()
        && !Path::new(&saved.rest_place).exists()
    {
        say!(
            "  what was not pushed is only in {}, on {}",
            plain(&saved.rest_place),
            plain(&attempt.worker)
        );
    }
    Ok(())
}

async fn download(client: &mut Client, request: WorkRequest, folder: &Path) -> Result<File> {
    let mut pieces = client
        .call(async |mut ops| ops.read_work(request.clone()).await)
        .await?;
    let mut file = tempfile::tempfile_in(folder)?;
    while let Some(piece) = pieces
        .message()
        .await
        .context("the download was cut short")?
    {
        file.write_all(&piece.data)
            .context("cannot write the download")?;
    }
    file.rewind()?;
    Ok(file)
}

/// A bundle or a worker's clone, which has the saved branches that the remote may lack.
struct Source {
    repository: PathBuf,
    /// The folder that has their content in Git LFS.
    lfs: PathBuf,
}

/// Clones the repository and checks out a saved branch. Returns the attempt's other branches, which
/// come along.
fn clone(url: &str, folder: &Path, source: Option<Source>, branch: &str) -> Result<Vec<String>> {
    let attempt = attempt_part(branch).with_context(|| format!("{branch} is no saved branch"))?;
    git(
        ".".as_ref(),
        &[
            "clone",
            "--quiet",
            "--no-checkout",
            "--",
            url,
            &folder.to_string_lossy(),
        ],
    )?;

    if let Some(Source { repository, lfs }) = source {
        let names = format!("refs/heads/{SAVED}{attempt}*");
        git(
            folder,
            &[
                "fetch",
                "--quiet",
                "--",
                &repository.to_string_lossy(),
                &format!("{names}:{names}"),
            ],
        )?;
        if lfs.exists() {
            copy_content(&lfs, &folder.join(".git/lfs/objects"))?;
        }
    }

    // The remote's version of a branch goes first, since a person may have pushed to it.
    for name in saved_branches(folder, "refs/remotes/origin/", attempt)? {
        let (_, rest) = name.split_once("/saved/").expect("it is a saved branch");
        git(
            folder,
            &["update-ref", "-d", &format!("refs/heads/{SAVED}{rest}")],
        )?;
        git(
            folder,
            &[
                "branch",
                "--quiet",
                &name,
                &format!("refs/remotes/origin/{name}"),
            ],
        )?;
    }

    git(folder, &["checkout", "--quiet", branch, "--"])?;

    let mut names = saved_branches(folder, "refs/heads/", attempt)?;
    for name in &names {
        let message = git(
            folder,
            &[
                "log",
                "-1",
                "--no-show-signature",
                "--format=%B",
                name,
                "--",
            ],
        )?;
        if message.trim_end().ends_with(STASH_TRAILER) {
            let subject = message.lines().next().unwrap_or_default();
            git(
                folder,
                &[
                    "stash",
                    "store",
                    "--quiet",
                    &format!("--message={subject}"),
                    name,
                ],
            )?;
        }
    }

    names.retain(|name| name != branch);
    Ok(names)
}

/// Lists one attempt's branches below `prefix`, in the order in which they were saved.
fn saved_branches(folder: &Path, prefix: &str, attempt: &str) -> Result<Vec<String>> {
    let listed = git(
        folder,
        &[
            "for-each-ref",
            "--format=%(refname)",
            &format!("{prefix}laneway*/saved/**"),
        ],
    )?;
    let names = listed.lines().filter_map(|name| name.strip_prefix(prefix));

    let mut names: Vec<String> = names
        .filter(|name| attempt_part(name) == Some(attempt))
        .map(String::from)
        .collect();
    names.sort_by_key(|name| split_number(name).map(|(_, number)| number));
    Ok(names)
}

/// Copies content into a store of Git LFS, which files it under the first four letters of its name.
fn copy_content(from: &Path, store: &Path) -> Result<()> {
    for entry in std::fs::read_dir(from)? {
        let (path, name) = entry.map(|entry| {
            (
                entry.path(),
                entry.file_name().to_string_lossy().into_owned(),
            )
        })?;
        if path.is_dir() {
            copy_content(&path, store)?;
        } else if let Some((first, second)) = name.get(..2).zip(name.get(2..4)) {
            std::fs::create_dir_all(store.join(first).join(second))?;
            std::fs::copy(path, store.join(first).join(second).join(&name))?;
        }
    }
    Ok(())
}

fn git(folder: &Path, args: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    laneway_worker::repo::STEERING
        .into_iter()
        .for_each(|name| _ = command.env_remove(name));
    let output = command
        .arg("-C")
        .arg(folder)
        .args(args)
        .output()
        .context("cannot run git")?;
    ensure!(
        output.status.success(),
        "git {} failed: {}",
        args[0],
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
