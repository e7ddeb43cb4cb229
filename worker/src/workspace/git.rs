//! Runs the `git` program for the worker itself: it never prompts, and never strays into another repository.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use laneway_shared::text::clip;
use laneway_shared::token::secret_variables;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// A worker that was started from a git hook has these, and they point at the user's own checkout.
pub const STEERING: [&str; 8] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
];
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Git {
    folder: PathBuf,
    settings: Vec<String>,
    variables: Vec<(&'static str, OsString)>,
}

#[derive(Debug)]
pub struct Failure {
    code: Option<i32>,
    /// All that it printed.
    pub words: String,
    verb: String,
}

impl std::error::Error for Failure {}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let lines = self.words.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("hint:"));
        write!(f, "git {}: {}", self.verb, clip(&lines.collect::<Vec<_>>().join(" ").replace('\t', " "), 900))
    }
}

/// Whether git has said any of this, in lower case.
pub fn said(error: &anyhow::Error, any: &[&str]) -> bool {
    let words = error.downcast_ref::<Failure>().map(|failure| failure.words.to_lowercase()).unwrap_or_default();
    any.iter().any(|phrase| words.contains(phrase))
}

/// On SIGTERM git removes its lock files.
struct Running(Option<Pid>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.into_iter().for_each(|group| _ = kill_process_group(group, Signal::TERM));
    }
}

impl Git {
    /// The repository is named outright, since a lane may have changed what its `.git` points at.
    pub fn new(repository: &Path, worktree: Option<&Path>) -> Self {
        let places = [("GIT_DIR", repository)].into_iter().chain(worktree.map(|path| ("GIT_WORK_TREE", path)));
        let variables = places.map(|(name, path)| (name, path.into())).collect();
        Self { folder: worktree.unwrap_or(repository).into(), settings: Vec::new(), variables }
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    pub fn set(mut self, setting: String) -> Self {
        self.settings.push(setting);
        self
    }

    /// Its output, without the last newline.
    pub async fn run(&self, args: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.feed(args, &[]).await?).trim_end().into())
    }

    /// For a command whose exit code 1 means no.
    pub async fn ask(&self, args: &[&str]) -> Result<Option<String>> {
        match self.run(args).await {
            Err(error) if error.downcast_ref::<Failure>().is_some_and(|failure| failure.code == Some(1)) => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub async fn find(&self, name: &str) -> Result<Option<String>> {
        self.ask(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]).await
    }

    pub async fn contains(&self, tip: &str, commit: &str) -> Result<bool> {
        Ok(tip == commit || self.ask(&["merge-base", "--is-ancestor", commit, tip]).await?.is_some())
    }

    pub async fn commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        let args = ["commit-tree", tree].into_iter().chain(parents.iter().flat_map(|parent| ["-p", parent]));
        let made = self.feed(&args.collect::<Vec<_>>(), message.replace('\0', " ").as_bytes()).await?;
        Ok(String::from_utf8_lossy(&made).trim_end().into())
    }

    pub async fn feed(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut child = self.command(args).spawn().context("cannot run git")?;
        let mut running = Running(child.id().and_then(|id| Pid::from_raw(id as i32)));
        let mut stdin = child.stdin.take().expect("it is piped");
        let write = async move { _ = stdin.write_all(input).await };
        let both = tokio::time::timeout(PATIENCE, async { tokio::join!(write, child.wait_with_output()).1 });
        let output = both.await.with_context(|| format!("git {} took more than an hour", args[0]))??;
        running.0 = None;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let words = String::from_utf8_lossy(&[output.stderr, output.stdout].join(&b'\n')).into_owned();
        Err(Failure { code: output.status.code(), words, verb: args[0].into() }.into())
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("git");
        // A push runs the user's `pre-push` hook, which is how Git LFS uploads.
        let no_hooks = (args[0] != "push").then_some("core.hooksPath=/dev/null");
        let settings = ["core.fsmonitor=false", "submodule.recurse=false", "log.showSignature=false", "color.ui=never"];
        for setting in settings.into_iter().chain(no_hooks).chain(self.settings.iter().map(String::as_str)) {
            command.args(["-c", setting]);
        }
        secret_variables().chain(STEERING.map(String::from)).for_each(|name| _ = command.env_remove(name));
        let quiet = [("GIT_TERMINAL_PROMPT", "0"), ("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")];
        let stalls = [("GIT_HTTP_LOW_SPEED_LIMIT", "1"), ("GIT_HTTP_LOW_SPEED_TIME", "300")];
        command.envs(quiet).envs(stalls).env("LC_ALL", "C").envs(self.variables.iter().cloned());
        command.args(args).current_dir(&self.folder).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}
