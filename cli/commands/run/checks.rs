//! Refuses lanes that this machine could never run, since no other worker will come for them.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use laneway_model::isolation::Isolation;
use laneway_model::lane::Workspace;
use laneway_proto::Place;
use laneway_runtime::state_dir::StateDir;
use laneway_spec::batch_file::{BatchFile, shell_word};
use laneway_worker::agents::{self, Agent};
use laneway_worker::isolation::{check_workspace, support};

use crate::commands::worker::ResourceFlags;

pub fn labels(file: &BatchFile, resources: &ResourceFlags) -> Result<()> {
    for lane in file.lanes.iter().chain(&file.template()) {
        if let Some(label) = lane
            .needs
            .labels
            .iter()
            .find(|wanted| !laneway_model::labels::meets(&resources.labels, wanted))
        {
            bail!(
                "lane `{}` runs on `{label}`; if this machine will do, say so with --label {}",
                lane.id,
                shell_word(label)
            );
        }
    }
    Ok(())
}

pub fn programs(file: &BatchFile) -> Result<()> {
    let offers = agents::offers();
    let is_missing = |program: &str| !offers.iter().any(|offer| offer.program == program);
    for lane in file.lanes.iter().chain(&file.template()) {
        let further = lane.policy.escalate.iter().chain(&lane.landing.reviewers);
        let names = lane
            .agent()
            .map(|task| &task.name)
            .into_iter()
            .chain(further.map(|it| &it.agent));
        if let Some(Agent { name, package, .. }) = names
            .filter_map(|name| agents::find(name))
            .find(|agent| is_missing(agent.name))
        {
            bail!(
                "lane `{}` runs `{name}`, which is not on the PATH; `npm install -g {package}` installs it",
                lane.id
            );
        }
        if lane.has_a_worktree() && is_missing("git") {
            bail!(
                "lane `{}` runs in a worktree of `repo`, and `git` is not on the PATH",
                lane.id
            );
        }
    }
    Ok(())
}

pub fn isolation(file: &BatchFile, state: &StateDir) -> Result<()> {
    let mut workspaces = BTreeSet::new();
    for lane in file
        .lanes
        .iter()
        .chain(&file.template())
        .filter(|lane| lane.needs.place != Place::Remote)
    {
        let id = &lane.id;
        match lane.isolation() {
            Isolation::None => continue,
            Isolation::Network => {
                if let Err(cause) = support().own_network() {
                    bail!("lane `{id}` has `network`, which takes bubblewrap, and {cause}");
                }
            }
            Isolation::Bwrap => {
                if let Err(cause) = &support().bwrap {
                    bail!(
                        "lane `{id}` has `isolate: bwrap`, and {cause}; install bubblewrap, or write `isolate: auto`"
                    );
                }
            }
            Isolation::Any => {
                if let (Err(bwrap), Err(landlock)) = (&support().bwrap, &support().landlock) {
                    bail!(
                        "lane `{id}` is isolated, which this machine cannot do: {bwrap}, and {landlock}; \
                         `isolate: none` runs it with all that you may do"
                    );
                }
            }
        }

        let workspace = match &lane.landing.workspace {
            Workspace::Usual => &file.folder,
            Workspace::Dir(dir) => Path::new(dir),
            Workspace::Worktree => continue,
        };
        if workspaces.insert(workspace) {
            check_workspace(workspace, state.path())
                .with_context(|| format!("lane `{id}` cannot run"))?;
        }
    }
    Ok(())
}

/// The token of a source is read in this process, so a missing one would never come.
pub fn source(file: &BatchFile, has_a_fleet_file: bool) -> Result<()> {
    let is_on_a_forge = file
        .settings
        .source
        .as_ref()
        .is_some_and(|source| source.command.is_empty());
    let forge = file
        .settings
        .repo
        .as_ref()
        .and_then(|repo| repo.forge.as_ref());

    match forge.filter(|_| is_on_a_forge && !has_a_fleet_file) {
        Some(forge) => laneway_coordinator::sources::forge_token(&forge.token, None).map(drop),
        None => Ok(()),
    }
}
