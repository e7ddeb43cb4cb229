//! What one attempt may see and write, if it is isolated.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail};
use laneway_model::credentials::secret_variables;
use laneway_model::isolation::Isolation as Asked;
use laneway_model::lane::Lane;
use laneway_runtime::state_dir::StateDir;

use super::Context;
use super::places::Places;
use crate::agents;
use crate::attempt::LaneGrant;
use crate::attempt_dir::remove_tree;
use crate::isolation::{self, Access, GitFolder, HIDDEN, Mechanism, Sandbox, support};
use crate::repo::user_config;

pub struct Isolation {
    /// The rules that all steps share. They name no workspace and no home yet.
    base: Sandbox,
    /// These paths are hidden whatever else is shown.
    secrets: Vec<PathBuf>,
    /// The toolchains, and the paths that the lane asks for.
    shown: Vec<PathBuf>,
    git_config: String,
    git_folder: Option<Arc<GitFolder>>,
}

impl Isolation {
    /// Returns `None` for a lane that needs no isolation, or has a provider's sandbox to itself.
    pub async fn prepare(
        context: &Context,
        grant: &LaneGrant,
        places: &Places,
    ) -> Result<Option<Arc<Self>>> {
        let lane = &grant.lane;
        let Some(mechanism) = mechanism(context, lane)? else {
            return Ok(None);
        };
        let mut git_folder = None;
        if grant.dir().is_some() {
            isolation::check_workspace(&places.workspace, &context.state_dir)?;
            git_folder = context.git_folders.guard(&places.workspace, mechanism)?;
        }

        let hidden = hidden();
        let exposed = exposed(lane);
        let toolchains = isolation::toolchains(&hidden);
        let mut base = Sandbox {
            mechanism,
            rules: Vec::new(),
            home: PathBuf::new(),
            keeps_home_variable: lane.work.env.contains_key("HOME"),
            bwrap: support().bwrap.clone().ok(),
            binary: context.binary.clone(),
            network: lane.needs.network.as_ref().map(|_| places.network()),
        };

        base.add(Access::Read, toolchains.iter().chain([&context.binary]));
        base.add(Access::Hidden, hidden);
        base.add(Access::Exposed, &exposed);
        base.add(Access::Write, places.tmp.iter().chain([&places.checkpoint]));

        // The lane's repository borrows the objects of the clone.
        let repo = grant
            .checkout
            .as_ref()
            .and_then(|checkout| checkout.repo.as_ref());
        base.add(
            Access::Read,
            repo.map(|repo| context.clones.of(&repo.url).path.clone()),
        );

        let this = Self {
            base,
            secrets: secrets(context, grant),
            shown: toolchains.iter().cloned().chain(exposed).collect(),
            git_config: user_config::for_own_home(&places.workspace).await,
            git_folder,
        };

        this.sandbox(&places.workspace, &places.home()).check()?;
        this.make_home(&places.home())?;
        Ok(Some(Arc::new(this)))
    }

    pub fn sandbox(&self, workspace: &Path, home: &Path) -> Sandbox {
        let mut sandbox = Sandbox {
            home: home.into(),
            ..self.base.clone()
        }
        .with(Access::Write, workspace);
        if let Some(git) = &self.git_folder {
            git.protect(workspace, &mut sandbox);
        }
        sandbox.add(Access::Hidden, &self.secrets);
        sandbox
    }

    /// Makes a new home, in place of whatever is there.
    pub fn make_home(&self, home: &Path) -> Result<()> {
        let made = remove_tree(home)
            .and_then(|()| isolation::make_home(home, self.shown.iter(), &self.git_config));
        made.context("cannot make its home folder")
    }

    /// Undoes what the lane has changed of a person's git settings and hooks. Returns words for the
    /// report if there was anything.
    pub fn restore_git_folder(&self) -> Option<String> {
        match self.git_folder.as_ref()?.put_back() {
            Ok(changed) => {
                let paths: Vec<String> = changed
                    .iter()
                    .map(|path| path.display().to_string())
                    .collect();
                (!paths.is_empty()).then(|| {
                    format!(
                        "{} changed while it ran, and was put back",
                        paths.join(" and ")
                    )
                })
            }
            Err(error) => Some(format!(
                "look at the settings and hooks in `.git` before you run git there: {error}"
            )),
        }
    }
}

fn mechanism(context: &Context, lane: &Lane) -> Result<Option<Mechanism>> {
    match lane.isolation() {
        Asked::None => Ok(None),
        Asked::Any if context.is_a_sandbox => Ok(None),
        Asked::Any => match support().best() {
            None => bail!(
                "its worker cannot isolate it; `laneway doctor` there says why, and `isolate: none` runs it"
            ),
            found => Ok(found),
        },
        Asked::Network => {
            let cannot =
                |cause| anyhow!("it has `network`, which its worker cannot enforce: {cause}");
            support().own_network().map_err(cannot)?;
            Ok(Some(Mechanism::Bwrap))
        }
        Asked::Bwrap => {
            support()
                .bwrap
                .as_ref()
                .map_err(|cause| anyhow!("it has `isolate: bwrap`, and {cause}"))?;
            Ok(Some(Mechanism::Bwrap))
        }
    }
}

/// Returns the real paths of the folders that are hidden. What lies within them can still be shown.
fn hidden() -> Vec<PathBuf> {
    let logins = agents::ALL.into_iter().filter_map(|agent| agent.own_home());
    let named = isolation::private_paths().into_iter().map(|(_, path)| path);
    let usual = HIDDEN
        .into_iter()
        .map(PathBuf::from)
        .chain([std::env::temp_dir()]);
    usual
        .chain(isolation::homes())
        .chain(logins)
        .chain(named)
        .filter_map(|path| path.canonicalize().ok())
        .collect()
}

/// Returns what `expose` lists, and the files and sockets that the variables in `pass_env` name.
fn exposed(lane: &Lane) -> Vec<PathBuf> {
    let at_home = |path: &String| match Path::new(path).strip_prefix("~") {
        Ok(rest) => Some(std::env::home_dir()?.join(rest).components().collect()),
        Err(_) => Some(PathBuf::from(path)),
    };
    let is_asked = |name: &String| lane.work.pass_env.contains(name);
    let named = isolation::private_paths()
        .into_iter()
        .filter(|(name, _)| is_asked(name))
        .map(|(_, path)| path);
    lane.policy
        .expose
        .iter()
        .filter_map(at_home)
        .chain(named)
        .collect()
}

fn secrets(context: &Context, grant: &LaneGrant) -> Vec<PathBuf> {
    let usual_state = std::env::home_dir().map(|home| home.join(".local/state/laneway"));
    let named_state = StateDir::find(None).map(|state| state.path().to_owned());
    let states = [context.state_dir.clone()]
        .into_iter()
        .chain(named_state)
        .chain(usual_state);
    let tokens = secret_variables()
        .filter(|name| name.ends_with("_FILE"))
        .filter_map(std::env::var_os);
    states
        .chain(tokens.map(PathBuf::from))
        .chain(grant.withheld_files.iter().map(PathBuf::from))
        .collect()
}
