//! The user's `pre-commit` and `pre-push` hooks. A hook runs the work's code, so it is a step of
//! the attempt, within the lane's isolation, and the worker's own git runs none.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use laneway_proto::Ending;

use super::failure::StepFailure;
use super::{Step, StepRunner, Steps};
use crate::attempt::agent::Remedy;
use crate::attempt::outcome::report;
use crate::attempt_dir::open_within;
use crate::isolation::Access;
use crate::workspace::Draft;

/// The hooks as they were before the work ran, so that the work can neither add a hook nor point
/// git past them.
#[derive(Default)]
pub struct Hooks {
    pre_commit: Option<Hook>,
    pre_push: Option<Hook>,
    /// The user's own folder of hooks, which an isolated lane may not see otherwise.
    users_folder: Option<PathBuf>,
    /// True if the last hook to run refused the work, which is therefore not pushed as saved work
    /// either.
    pub has_refused: bool,
}

#[derive(Clone)]
struct Hook {
    path: PathBuf,
    /// The content of a hook in `.git`, where no guard would see the work replace it.
    content: Option<Vec<u8>>,
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

impl Hook {
    fn find(path: PathBuf, admin: &Path) -> Option<Self> {
        let read = |mut file: File| {
            let mut content = Vec::new();
            file.read_to_end(&mut content).ok().map(|_| content)
        };
        let content = path
            .strip_prefix(admin)
            .ok()
            .and_then(|name| open_within(admin, name).ok())
            .and_then(read);
        is_executable(&path).then_some(Self { path, content })
    }

    /// Puts a hook in `.git` back as it was, and returns its path. Returns `None` for a hook that
    /// the change itself removes.
    fn restored(&self) -> Result<Option<PathBuf>> {
        if let Some((content, folder)) = self.content.as_ref().zip(self.path.parent()) {
            _ = fs::create_dir(folder);
            ensure!(
                folder.canonicalize()? == folder,
                "the folder of its hooks has been replaced by a link"
            );
            _ = fs::remove_file(&self.path);
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o755)
                .open(&self.path)?
                .write_all(content)?;
        }
        Ok(is_executable(&self.path).then(|| self.path.clone()))
    }
}

impl Steps<'_> {
    pub(super) async fn find_hooks(&mut self) -> Result<()> {
        let (_, workspace) = self.parts();
        let folder = workspace.hooks_folder().await?;
        let [pre_commit, pre_push] = [Step::PreCommit, Step::PrePush]
            .map(|step| Hook::find(folder.join(step.name()), &workspace.tree.repo.admin));
        let mut users_folder = None;
        if pre_commit.is_some() || pre_push.is_some() {
            let named = workspace
                .git()
                .with_hooks_path()
                .ask(&["config", "--type=path", "core.hooksPath"])
                .await?;
            users_folder = named.map(PathBuf::from).filter(|named| *named == folder);
        }
        self.hooks = Hooks {
            pre_commit,
            pre_push,
            users_folder,
            has_refused: false,
        };
        Ok(())
    }

    /// Runs `script` as a step, with the hook's path as `$0`.
    async fn run_hook(
        &mut self,
        step: Step,
        hook: &Path,
        script: &str,
        args: &[&str],
    ) -> Result<(), StepFailure> {
        let hook = hook.to_string_lossy();
        let argv: Vec<String> = [&["/bin/sh", "-c", script, &hook], args]
            .concat()
            .into_iter()
            .map(String::from)
            .collect();
        let sandbox = self.processes.environment.sandbox.clone();
        if let Some(folder) = &self.hooks.users_folder {
            self.processes.environment.sandbox =
                sandbox.clone().map(|it| it.with(Access::Read, folder));
        }

        self.processes.is_verifying = true;
        let ran = self.step(step, StepRunner::Command(&argv, None)).await;
        self.processes.is_verifying = false;
        self.processes.environment.sandbox = sandbox;

        self.hooks.has_refused = ran.ending() != Ending::Succeeded;
        if ran.ending() != Ending::Failed {
            return if self.hooks.has_refused {
                Err(StepFailure::of_step(ran))
            } else {
                Ok(())
            };
        }

        let output = String::from_utf8_lossy(&self.processes.tail).into_owned();
        let last_line = output
            .lines()
            .rfind(|line| !line.trim().is_empty())
            .map(|line| format!(": {}", line.trim()));
        let refusal = format!(
            "the local `{}` hook refused it{}",
            step.name(),
            last_line.unwrap_or_default()
        );
        Err(StepFailure {
            output,
            ..StepFailure::of_step(report(Ending::NeedsHuman, refusal)).with(Remedy::Mend)
        })
    }

    /// Runs the `pre-commit` hook as `git commit` would. Returns true if the hook has staged edits,
    /// which join the work.
    pub(super) async fn pre_commit(&mut self, draft: &Draft) -> Result<bool, StepFailure> {
        let Some(hook) = self
            .hooks
            .pre_commit
            .as_ref()
            .map_or(Ok(None), Hook::restored)?
        else {
            return Ok(false);
        };
        let lane = self.processes.lane;
        let (_, workspace) = self.parts();
        let git = workspace.tree.repo.git();

        // An agent may have committed with `--no-verify`, and within isolation git may not have
        // seen the hook.
        let sees_all = lane.is_by_agent() || lane.is_isolated();
        let parent = if sees_all {
            &draft.work.start
        } else {
            &draft.work.head
        };
        if workspace.was_pushed(draft) || git.tree_of(parent).await? == draft.work.tree {
            return Ok(false);
        }

        let mut work = workspace.tree.freeze().await?;
        let head = git.find("HEAD").await?;
        let index = workspace.tree.repo.admin.join("laneway-index");
        let staged = git.clone().with("GIT_INDEX_FILE", &index);
        staged.run(&["read-tree", &draft.work.tree]).await?;
        staged
            .output(&["update-index", "-q", "--refresh"], &[])
            .await?;
        git.run(&["update-ref", "HEAD", parent]).await?;

        let ran = self
            .run_hook(
                Step::PreCommit,
                &hook,
                r#"GIT_INDEX_FILE=$1 "$0""#,
                &[&index.to_string_lossy()],
            )
            .await;
        git.run(&["update-ref", "HEAD", head.as_ref().unwrap_or(parent)])
            .await?;
        // A hook that mends files and then refuses means them to be committed next time.
        if ran.is_err() {
            staged.run(&["add", "--update"]).await?;
        }

        let (_, workspace) = self.parts();
        work.tree = workspace.tree.export_work(&staged).await?;
        let has_edited = work.tree != draft.work.tree;
        workspace.tree.thaw(work).await?;
        ran.map(|()| has_edited)
    }

    /// Runs the `pre-push` hook as `git push` would, for a commit that is to replace `from` on this
    /// branch.
    pub(super) async fn pre_push(
        &mut self,
        branch: &str,
        from: Option<&str>,
        commit: &str,
    ) -> Result<(), StepFailure> {
        let Some(hook) = self
            .hooks
            .pre_push
            .as_ref()
            .map_or(Ok(None), Hook::restored)?
        else {
            return Ok(());
        };
        let (_, workspace) = self.parts();
        let from = from.map_or_else(|| "0".repeat(commit.len()), String::from);
        let line = format!(
            "refs/heads/{} {commit} refs/heads/{branch} {from}",
            workspace.branch()
        );
        let url = workspace
            .checkout()
            .repo
            .as_ref()
            .map(|repo| repo.url.clone())
            .unwrap_or_default();
        workspace.check_out_sealed().await?;

        // The worker uploads for Git LFS itself, since only it has the credentials.
        let script = r#"printf '%s\n' "$2" | GIT_LFS_SKIP_PUSH=1 "$0" origin "$1""#;
        let work = self.freeze().await?;
        let ran = self
            .run_hook(Step::PrePush, &hook, script, &[&url, &line])
            .await;
        self.thaw(work).await?;
        ran
    }
}
