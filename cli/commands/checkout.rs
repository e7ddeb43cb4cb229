//! `laneway checkout`: puts a lane's work in a new folder.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use laneway_model::inbox;
use laneway_model::repo::show_saved;
use laneway_model::states::{is_final, is_satisfied};
use laneway_proto::{Attempt, Landed, LaneState, LaneView, Saved, Stored, WorkRequest};
use laneway_worker::kept::{BUNDLE, LFS_FOLDER};
use laneway_worker::saved_branches::{SAVED, STASH_TRAILER, attempt_part, split_number};
use serde_json::json;

use crate::client::{Access, Client};
use crate::global::Global;
use crate::out::{self, plain, say};

/// The folder that has the files, in a checkpoint too.
const WORK: &str = "work";

#[derive(clap::Args)]
pub struct Args {
    /// As in nightly@3, or nightly for its latest run
    batch: String,
    /// A lane that has saved or pushed work
    lane: String,
    /// A new folder [default: the lane's id]
    dir: Option<PathBuf>,
}

/// What has been checked out.
#[derive(Default)]
struct CheckedOut {
    /// It is `None` for work that is in no repository.
    branch: Option<String>,
    others: Vec<String>,
}

pub async fn checkout(Args { batch, lane, dir }: Args, global: &Global) -> Result<()> {
    let mut client = Client::new(global, Access::Read)?;
    let (batch, lane) = client.lane(&batch, &lane).await?;
    let has_work = |attempt: &&Attempt| attempt.saved.is_some() || attempt.landed.is_some();
    let attempt = lane.attempts.iter().rfind(has_work).with_context(|| {
        let hint = if lane.state() == LaneState::Running {
            " yet; `laneway diff` shows its work so far"
        } else {
            ""
        };
        format!(
            "`{}` in {} has no saved work and has pushed none{hint}",
            lane.id, batch.batch
        )
    })?;

    let dir = std::path::absolute(dir.unwrap_or_else(|| lane.id.clone().into()))?;
    ensure!(
        dir.symlink_metadata().is_err(),
        "{} is there already; name a new folder",
        dir.display()
    );
    let parent = dir.parent().unwrap_or(&dir);
    let draft = tempfile::tempdir_in(parent)
        .with_context(|| format!("cannot write in {}", parent.display()))?;
    let unpacked = draft.path().join("unpacked");

    let repo = batch
        .settings
        .as_ref()
        .and_then(|settings| settings.repo.as_ref());
    let url = repo.map_or("", |repo| &repo.url);
    let checked_out = match (&attempt.saved, &attempt.landed) {
        (Some(saved), _) => {
            if saved.stored() != Stored::No {
                let request = WorkRequest {
                    batch: batch.batch.clone(),
                    lane: lane.id.clone(),
                    fence: attempt.fence,
                };
                let file = download(&mut client, request, draft.path()).await?;
                tar::Archive::new(file)
                    .unpack(&unpacked)
                    .context("cannot unpack the work")?;
            }
            saved_work(url, &unpacked, saved, &attempt.worker)?
        }
        (None, landed) => pushed_work(
            url,
            &unpacked.join(WORK),
            &landed.clone().unwrap_or_default(),
        )?,
    };
    std::fs::rename(unpacked.join(WORK), &dir)
        .with_context(|| format!("cannot make {}", dir.display()))?;

    if global.json {
        let CheckedOut { branch, others } = checked_out;
        out::json(
            &json!({ "batch": batch.batch, "lane": lane.id, "dir": dir, "branch": branch, "other_branches": others }),
        );
    } else {
        say!(
            "the work of `{}` is in {}",
            lane.id,
            plain(&dir.to_string_lossy())
        );
        print_the_rest(&checked_out, (&batch.batch, &lane), attempt);
    }
    Ok(())
}

fn print_the_rest(checked_out: &CheckedOut, (batch, lane): (&str, &LaneView), attempt: &Attempt) {
    for branch in &checked_out.others {
        say!("  more is in its branch {}", plain(branch));
    }
    if let Some(saved) = &attempt.saved
        && saved.stored() == Stored::No
        && !saved.rest_place.is_empty()
        && !Path::new(&saved.rest_place).exists()
    {
        say!(
            "  what was not pushed is only in {}, on {}",
            plain(&saved.rest_place),
            plain(&attempt.worker)
        );
    }

    if lane.state() == LaneState::Running {
        say!(
            "  that is as of attempt {}, and a later one runs",
            attempt.number
        );
    } else if checked_out.branch.is_some() && !is_satisfied(lane.state()) && is_final(lane.state())
    {
        if attempt
            .saved
            .as_ref()
            .is_some_and(|saved| !saved.place.is_empty())
        {
            say!(
                "  it is not on the remote, and `laneway why {}` says if the guards kept it off",
                inbox::address(batch, &lane.id)
            );
        }
        say!(
            "  commit there and `git push`, and `laneway retry {}` goes on from that",
            inbox::address(batch, &lane.id)
        );
    }
}

/// Checks out the lane's branch, or the commit by which it was merged.
fn pushed_work(url: &str, folder: &Path, landed: &Landed) -> Result<CheckedOut> {
    clone(url, folder)?;
    if landed.merged {
        git(
            folder,
            &["checkout", "--quiet", "--detach", &landed.commit, "--"],
        )?;
        return Ok(CheckedOut::default());
    }

    let theirs = format!("refs/remotes/origin/{}", landed.branch);
    git(
        folder,
        &[
            "checkout",
            "--quiet",
            "-B",
            &landed.branch,
            "--track",
            &theirs,
            "--",
        ],
    )
    .with_context(|| format!("the remote no longer has the branch {}", landed.branch))?;
    Ok(CheckedOut {
        branch: Some(landed.branch.clone()),
        others: Vec::new(),
    })
}

/// `unpacked` has what the blob store had of the work.
fn saved_work(url: &str, unpacked: &Path, saved: &Saved, worker: &str) -> Result<CheckedOut> {
    let is_here = saved.place.is_empty() || Path::new(&saved.place).exists();
    let source = match saved.stored() {
        Stored::Checkpoint => return Ok(CheckedOut::default()),
        Stored::Bundle => Some(Source {
            repository: unpacked.join(BUNDLE),
            lfs: unpacked.join(LFS_FOLDER),
        }),
        Stored::No if !saved.branch.is_empty() && is_here => {
            let mut places = [&saved.place, &saved.rest_place].into_iter().map(Path::new);
            let place = places.find(|place| place.exists());
            place.map(|place| Source {
                repository: place.into(),
                lfs: place.join("lfs/objects"),
            })
        }
        Stored::No => bail!("that work is only {}", show_saved(saved, worker)),
    };

    let others = clone_saved(url, &unpacked.join(WORK), source, &saved.branch)?;
    Ok(CheckedOut {
        branch: Some(saved.branch.clone()),
        others,
    })
}

fn clone(url: &str, folder: &Path) -> Result<()> {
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
    )
    .map(drop)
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
fn clone_saved(
    url: &str,
    folder: &Path,
    source: Option<Source>,
    branch: &str,
) -> Result<Vec<String>> {
    let attempt = attempt_part(branch).with_context(|| format!("{branch} is no saved branch"))?;
    clone(url, folder)?;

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
    // A plain `git push` must reach the branch at which a retry looks, though the remote may lack it.
    git(
        folder,
        &["config", &format!("branch.{branch}.remote"), "origin"],
    )?;
    git(
        folder,
        &[
            "config",
            &format!("branch.{branch}.merge"),
            &format!("refs/heads/{branch}"),
        ],
    )?;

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
