//! `isolate: bwrap`: each command of the lane runs under bubblewrap, which shows it the machine read-only, less the
//! worker's state, keys and processes. The network stays open.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use laneway_proto::{Grant, Isolate};
use laneway_shared::state_dir::StateDir;
use laneway_shared::token::secret_variables;

use super::Context;
use super::places::Places;
use crate::machine::find_program;
use crate::{agents, hatch};

/// They hold other programs' sockets, so the lane gets empty ones.
const PRIVATE: [&str; 3] = ["/tmp", "/var/tmp", "/run"];
/// Below `HOME`.
const CREDENTIALS: [&str; 10] = [
    ".ssh",
    ".gnupg",
    ".aws",
    ".kube",
    ".docker",
    ".netrc",
    ".git-credentials",
    ".config/gh",
    ".config/gcloud",
    ".claude.json",
];

struct Words(Vec<String>);

impl Words {
    fn add(&mut self, flag: &str, paths: &[&Path]) {
        self.0.extend([flag.into()].into_iter().chain(paths.iter().map(|path| path.to_string_lossy().into_owned())));
    }

    /// Nothing can be mounted on a link.
    fn show(&mut self, flag: &str, path: &Path) {
        path.canonicalize().into_iter().for_each(|path| self.add(flag, &[&path, &path]));
    }
}

/// The words that go before each of the lane's commands.
pub fn wrapper(context: &Context, grant: &Grant, places: &Places) -> Result<Vec<String>> {
    if grant.spec.as_ref().is_none_or(|spec| spec.isolate() == Isolate::None) {
        return Ok(Vec::new());
    }
    let mut words = Words(Vec::new());
    words.0.push(find_program("bwrap").context("its worker no longer has `bwrap`")?.to_string_lossy().into_owned());
    let basics = "--unshare-user --unshare-pid --unshare-ipc --unshare-cgroup-try --cap-drop ALL --ro-bind / / --dev /dev --proc /proc";
    words.0.extend(basics.split(' ').map(String::from));
    // A worker that is root leaves its lanes the owner of these, with or without capabilities.
    words.show("--ro-bind", "/proc/sys".as_ref());
    let private: Vec<PathBuf> = PRIVATE.iter().filter_map(|folder| Path::new(folder).canonicalize().ok()).collect();
    private.iter().for_each(|folder| words.add("--tmpfs", &[folder]));
    let programs = programs(context);
    let show_programs = |words: &mut Words, covered: &[PathBuf]| {
        let lost =
            programs.iter().filter(|path| covered.iter().any(|folder| path.starts_with(folder) && *path != folder));
        lost.for_each(|path| words.show("--ro-bind", path));
    };
    show_programs(&mut words, &private);
    // The workspace may hold what must be hidden, and a scratch one lies within that.
    words.show("--bind", &places.workspace);
    let (folders, files): (Vec<_>, Vec<_>) = hidden(context, grant).into_iter().partition(|path| path.is_dir());
    folders.iter().for_each(|folder| words.add("--tmpfs", &[folder]));
    files.iter().for_each(|file| words.add("--ro-bind", &["/dev/null".as_ref(), file]));
    show_programs(&mut words, &folders);
    let scratch =
        (grant.checkout.is_some() || places.workspace.starts_with(&context.home)).then_some(&places.workspace);
    let own = [&places.checkpoint]
        .into_iter()
        .chain(scratch)
        .chain(&places.tmp)
        .chain(places.agent.iter().map(|agent| &agent.home));
    own.for_each(|folder| words.show("--bind", folder));
    places
        .agent
        .iter()
        .map(|agent| &agent.files)
        .chain([&hatch::socket(&context.home)])
        .for_each(|path| words.show("--ro-bind", path));
    // Its repository borrows the objects of the clone, which is made after this.
    if let Some(repo) = grant.checkout.as_ref().and_then(|checkout| checkout.repo.as_ref()) {
        let clone = &context.clones.of(&repo.url).path;
        words.add("--ro-bind-try", &[clone, clone]);
    }
    words.add("--chdir", &[&places.workspace]);
    words.add("--", &[]);
    Ok(words.0)
}

/// The same wrapper, which also shows this folder. `flag` says whether it can be written.
pub fn with_folder(wrapper: &[String], flag: &str, folder: &Path) -> Vec<String> {
    let Some((end, start)) = wrapper.split_last() else { return Vec::new() };
    let mut words = Words(start.into());
    words.show(flag, folder);
    words.0.push(end.clone());
    words.0
}

/// What the lane needs to read, wherever it is. An npm package comes with the others beside it.
fn programs(context: &Context) -> BTreeSet<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let agents = agents::ALL.into_iter().filter_map(|agent| find_program(agent.name));
    let all = std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .chain(agents)
        .chain([context.binary.clone(), "/etc/resolv.conf".into()]);
    let whole = |path: PathBuf| {
        path.ancestors().filter(|folder| folder.ends_with("node_modules")).last().unwrap_or(&path).to_owned()
    };
    all.filter_map(|path| path.canonicalize().ok()).map(whole).collect()
}

fn hidden(context: &Context, grant: &Grant) -> BTreeSet<PathBuf> {
    let usual_state = std::env::home_dir().map(|home| home.join(".local/state/laneway"));
    let states = [context.state_dir.clone()]
        .into_iter()
        .chain(StateDir::find(None).map(|state| state.path().to_owned()))
        .chain(usual_state);
    let tokens =
        secret_variables().filter(|name| name.ends_with("_FILE")).filter_map(std::env::var_os).map(PathBuf::from);
    let logins = agents::ALL.into_iter().filter_map(|agent| agent.own_home());
    let credentials = std::env::home_dir().into_iter().flat_map(|home| CREDENTIALS.map(|name| home.join(name)));
    let all =
        states.chain(tokens).chain(logins).chain(credentials).chain(grant.withheld_files.iter().map(PathBuf::from));
    all.filter_map(|path| path.canonicalize().ok()).collect()
}
