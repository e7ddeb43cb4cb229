//! Runs the `git` program for the worker itself: it never prompts, runs no hook, and never strays
//! into another repository.

use std::ffi::OsString;
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use laneway_model::credentials::secret_variables;
use laneway_model::text::clip;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// A worker that was started from a git hook has these variables, and they point at the user's own
/// checkout.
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
const NO_HOOKS: &str = "core.hooksPath=/dev/null";
const SETTINGS: [&str; 10] = [
    NO_HOOKS,
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
    "core.useReplaceRefs=false",
    "submodule.recurse=false",
    "log.showSignature=false",
    "i18n.logOutputEncoding=UTF-8",
    "i18n.commitEncoding=UTF-8",
    "color.ui=never",
];

/// What git runs under in a repository whose settings a lane can change, since a setting can name a
/// program.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Confinement {
    /// The words that go before the command.
    pub wrapper: Vec<String>,
    /// The worker's variables that the lane does not inherit.
    pub withheld: Vec<String>,
}

#[derive(Clone)]
pub struct Git {
    folder: PathBuf,
    /// The folder for temporary files, which git must be able to write.
    scratch: PathBuf,
    settings: Vec<String>,
    variables: Vec<(&'static str, OsString)>,
    confinement: Arc<Confinement>,
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

enum Input<'a> {
    Bytes(&'a [u8]),
    File(File),
}

#[derive(Debug)]
pub struct Failure {
    code: Option<i32>,
    /// All that git printed.
    pub words: String,
    verb: String,
}

impl std::error::Error for Failure {}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let lines = self
            .words
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with("hint:"));
        write!(
            f,
            "git {}: {}",
            self.verb,
            clip(&lines.collect::<Vec<_>>().join(" ").replace('\t', " "), 900)
        )
    }
}

/// True if git has printed any of these phrases, which are in lower case.
pub fn said(error: &anyhow::Error, any: &[&str]) -> bool {
    let words = error
        .downcast_ref::<Failure>()
        .map(|failure| failure.words.to_lowercase())
        .unwrap_or_default();
    any.iter().any(|phrase| words.contains(phrase))
}

impl Output {
    pub fn checked(self, verb: &str) -> Result<Self> {
        if self.code == Some(0) {
            return Ok(self);
        }
        let words = format!("{}\n{}", self.stderr, String::from_utf8_lossy(&self.stdout));
        Err(Failure {
            code: self.code,
            words,
            verb: verb.into(),
        }
        .into())
    }
}

/// Splits what git prints with `-z` into its items.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .filter(|record| !record.is_empty())
}

/// Stops a git that is still running when this is dropped. On SIGTERM git removes its lock files.
struct Running(Option<Pid>);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            _ = kill_process_group(group, Signal::TERM);
        }
    }
}

impl Git {
    pub fn bare(repository: &Path) -> Self {
        Self {
            folder: repository.into(),
            scratch: repository.into(),
            settings: SETTINGS.map(String::from).into(),
            variables: vec![("GIT_DIR", repository.into())],
            confinement: Arc::default(),
        }
    }

    /// Runs git in whatever repository holds this folder. Use it only for a command that reads
    /// settings and no more.
    pub fn at(folder: &Path) -> Self {
        Self {
            variables: Vec::new(),
            ..Self::bare(folder)
        }
    }

    /// Runs git in this worktree. The repository is named outright, since a lane may have changed
    /// what its files point at.
    pub fn in_worktree(self, repository: &Path, worktree: &Path) -> Self {
        self.with("GIT_DIR", repository).with_files(worktree)
    }

    /// Keeps the repository, and uses this folder for its files.
    pub fn with_files(self, folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            ..self.with("GIT_WORK_TREE", folder)
        }
    }

    /// Runs git in no repository, for a command that needs none or whose repository is not there
    /// yet.
    pub fn outside(self) -> Self {
        Self {
            folder: "/".into(),
            ..self.with("GIT_DIR", "/dev/null")
        }
    }

    /// Runs git within a lane's isolation. It then reaches no remote either, whatever a setting
    /// says.
    pub fn confined(self, confinement: &Confinement, scratch: &Path) -> Self {
        Self {
            confinement: Arc::new(confinement.clone()),
            scratch: scratch.into(),
            ..self.with("GIT_ALLOW_PROTOCOL", "")
        }
    }

    /// Lets git see the configured hooks, so that it can be asked where they are.
    pub fn with_hooks_path(mut self) -> Self {
        self.settings.retain(|setting| setting != NO_HOOKS);
        self
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    pub fn set(mut self, setting: impl Into<String>) -> Self {
        self.settings.push(setting.into());
        self
    }

    pub fn temp_dir(&self) -> Result<TempDir> {
        tempfile::tempdir_in(&self.scratch).context("cannot make a temporary folder")
    }

    /// Gives git an empty index of its own, which lasts as long as the returned folder.
    pub fn with_temp_index(&self) -> Result<(Self, TempDir)> {
        let folder = self.temp_dir()?;
        Ok((
            self.clone()
                .with("GIT_INDEX_FILE", folder.path().join("index")),
            folder,
        ))
    }

    /// Returns the command's output, without the last newline.
    pub async fn run(&self, args: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.feed(args, &[]).await?)
            .trim_end()
            .into())
    }

    pub async fn lines(&self, args: &[&str]) -> Result<Vec<String>> {
        Ok(self.run(args).await?.lines().map(String::from).collect())
    }

    /// Runs a command whose exit code 1 means no, and returns `None` for that.
    pub async fn ask(&self, args: &[&str]) -> Result<Option<String>> {
        match self.run(args).await {
            Err(error)
                if error
                    .downcast_ref::<Failure>()
                    .is_some_and(|failure| failure.code == Some(1)) =>
            {
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    pub async fn find(&self, name: &str) -> Result<Option<String>> {
        self.ask(&[
            "rev-parse",
            "--verify",
            "--quiet",
            "--end-of-options",
            &format!("{name}^{{commit}}"),
        ])
        .await
    }

    pub async fn tree_of(&self, commit: &str) -> Result<String> {
        self.run(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")])
            .await
    }

    pub async fn contains(&self, tip: &str, commit: &str) -> Result<bool> {
        Ok(tip == commit
            || self
                .ask(&["merge-base", "--is-ancestor", commit, tip])
                .await?
                .is_some())
    }

    pub async fn feed(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        Ok(self.output(args, input).await?.checked(args[0])?.stdout)
    }

    pub async fn feed_file(&self, args: &[&str], input: File) -> Result<Vec<u8>> {
        Ok(self
            .execute(args, Input::File(input), Stdio::piped())
            .await?
            .checked(args[0])?
            .stdout)
    }

    /// Writes the command's output to a file with no name, for output that may not fit in memory.
    pub async fn spool(&self, args: &[&str], input: &[u8]) -> Result<File> {
        let mut file =
            tempfile::tempfile_in(&self.scratch).context("cannot make a temporary file")?;
        self.execute(args, Input::Bytes(input), file.try_clone()?.into())
            .await?
            .checked(args[0])?;
        file.rewind()?;
        Ok(file)
    }

    /// Returns the command's output whatever its exit code is.
    pub async fn output(&self, args: &[&str], input: &[u8]) -> Result<Output> {
        self.execute(args, Input::Bytes(input), Stdio::piped())
            .await
    }

    async fn execute(&self, args: &[&str], input: Input<'_>, stdout: Stdio) -> Result<Output> {
        let (stdin, bytes) = match input {
            Input::Bytes(bytes) => (Stdio::piped(), bytes),
            Input::File(file) => (file.into(), &[][..]),
        };

        let mut child = self
            .command(args)
            .stdin(stdin)
            .stdout(stdout)
            .spawn()
            .context("cannot run git")?;
        let mut running = Running(child.id().and_then(|id| Pid::from_raw(id as i32)));

        let stdin = child.stdin.take();
        let write = async move {
            if let Some(mut stdin) = stdin {
                _ = stdin.write_all(bytes).await;
            }
        };

        let both = tokio::time::timeout(PATIENCE, async {
            tokio::join!(write, child.wait_with_output()).1
        });
        let too_slow = |_| Failure {
            code: None,
            words: "timed out after an hour".into(),
            verb: args[0].into(),
        };
        let output = both.await.map_err(too_slow)??;
        running.0 = None;

        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Ok(Output {
            code: output.status.code(),
            stdout: output.stdout,
            stderr,
        })
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut words = self
            .confinement
            .wrapper
            .iter()
            .map(String::as_str)
            .chain(["git"]);
        let mut command = Command::new(words.next().expect("git is among them"));
        command.args(words).arg("-C").arg(&self.folder);
        for setting in &self.settings {
            command.args(["-c", setting]);
        }

        for name in secret_variables()
            .chain(STEERING.map(String::from))
            .chain(self.confinement.withheld.clone())
        {
            command.env_remove(name);
        }

        let quiet = [
            ("GIT_TERMINAL_PROMPT", "0"),
            ("SSH_ASKPASS", "false"),
            ("SSH_ASKPASS_REQUIRE", "force"),
        ];
        let stalls = [
            ("GIT_HTTP_LOW_SPEED_LIMIT", "1"),
            ("GIT_HTTP_LOW_SPEED_TIME", "300"),
        ];
        let plain = [
            ("LC_ALL", "C"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_DEFAULT_REF_FORMAT", "files"),
        ];
        command
            .envs(quiet)
            .envs(stalls)
            .envs(plain)
            .envs(self.variables.iter().cloned());
        command
            .args(args)
            .current_dir("/")
            .process_group(0)
            .stderr(Stdio::piped());
        command
    }
}
