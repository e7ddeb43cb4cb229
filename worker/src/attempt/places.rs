//! Says where an attempt's workspace, checkpoint, result and homes are within its folder.

use std::path::{Path, PathBuf};

use crate::attempt::LaneGrant;
use crate::attempt_dir::AttemptDir;
use crate::checkpoint::{CONVERSATION, WORKSPACE};

#[derive(Clone)]
pub struct Places {
    pub attempt_dir: AttemptDir,
    pub workspace: PathBuf,
    /// The folder that `LANEWAY_CHECKPOINT` names.
    pub checkpoint: PathBuf,
    pub result: PathBuf,
    /// The folder for temporary files. Both the lane's sandbox and an agent's own allow writing
    /// here, so the result goes here too.
    pub tmp: Option<PathBuf>,
    pub agent: Option<AgentPlaces>,
    has_a_dir: bool,
}

#[derive(Clone)]
pub struct AgentPlaces {
    /// The agent's own folder, unless it runs on the user's login and is not isolated.
    pub home: PathBuf,
    /// The folder of the files that the worker writes for the agent to read.
    pub files: PathBuf,
    pub memory: PathBuf,
}

impl Places {
    /// For an agent, the checkpoint also holds the conversation and, unless the lane has a `dir`,
    /// the workspace. A worktree goes there only as a bundle of its changes.
    pub fn new(attempt_dir: &AttemptDir, grant: &LaneGrant) -> Self {
        let lane = &grant.lane;
        // A reviewer leaves no checkpoint, which would replace that of the change's author.
        let saved = match grant.review {
            Some(_) => attempt_dir.extra().join("review"),
            None => attempt_dir.checkpoint(),
        };
        let agent = lane.agent().map(|_| AgentPlaces {
            home: attempt_dir.extra().join("home"),
            files: attempt_dir.extra().join("files"),
            memory: saved.join(CONVERSATION),
        });
        let tmp = (agent.is_some() || lane.is_isolated()).then(|| attempt_dir.extra().join("tmp"));

        let (scratch, checkpoint) = if agent.is_some() {
            (saved.join(WORKSPACE), saved.join("lane"))
        } else {
            (attempt_dir.scratch(), saved)
        };
        let scratch = if lane.has_a_worktree() {
            attempt_dir.scratch()
        } else {
            scratch
        };
        let result = tmp
            .as_ref()
            .map_or_else(|| attempt_dir.result(), |tmp| tmp.join("result.json"));
        Self {
            attempt_dir: attempt_dir.clone(),
            workspace: grant.dir().map_or(scratch, PathBuf::from),
            checkpoint,
            result,
            tmp,
            agent,
            has_a_dir: grant.dir().is_some(),
        }
    }

    /// Returns where a folder is while the lane runs with only its declared inputs. That tree
    /// repeats the machine's, so that `..` leads to the same files.
    pub fn inputs_only_path(&self, folder: &Path) -> PathBuf {
        let mut staged = self.attempt_dir.extra().join("tmp/inputs");
        let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
        staged.extend(
            folder
                .components()
                .filter(|step| matches!(step, std::path::Component::Normal(_))),
        );
        staged
    }

    /// Returns the same places with an empty workspace, for a run with only the declared inputs.
    pub fn inputs_only(&self) -> std::io::Result<Self> {
        let workspace = self.inputs_only_path(&self.workspace);
        std::fs::create_dir_all(&workspace).map(|()| Self {
            workspace,
            ..self.clone()
        })
    }

    /// Returns an isolated lane's `HOME`.
    pub fn home(&self) -> PathBuf {
        self.attempt_dir.extra().join("user")
    }

    /// Returns the `HOME` of a clean checkout, on which nothing that the work has left in its own
    /// home may bear.
    pub fn check_home(&self) -> PathBuf {
        self.attempt_dir.extra().join("check-user")
    }

    /// Returns the folder of the sockets that lead out of a lane's own network.
    pub fn network(&self) -> PathBuf {
        self.attempt_dir.extra().join("network")
    }

    /// Makes the folders. Call it after the checkpoint is restored.
    pub fn make(&self) -> std::io::Result<()> {
        let agents = self
            .agent
            .iter()
            .flat_map(|agent| [&agent.home, &agent.files, &agent.memory, &self.checkpoint]);
        let workspace = (self.agent.is_some() && !self.has_a_dir).then_some(&self.workspace);
        agents
            .chain(workspace)
            .chain(&self.tmp)
            .try_for_each(std::fs::create_dir_all)
    }
}
