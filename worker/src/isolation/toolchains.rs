//! The toolchains on the worker's `PATH`: what their programs need to run, and nothing that is kept
//! beside it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// What counts as a part of an installation, beside its `bin` or `shims`. `etc` and dot files do
/// not: tokens are kept there.
const PARTS: [&str; 29] = [
    "VERSION",
    "bin",
    "conda-meta",
    "conf",
    "envs",
    "go.env",
    "include",
    "install",
    "installs",
    "jmods",
    "jre",
    "lib",
    "lib64",
    "libexec",
    "pkg",
    "plugins",
    "pyenv.d",
    "pyvenv.cfg",
    "rbenv.d",
    "release",
    "sbin",
    "share",
    "shims",
    "ssl",
    "sysroot",
    "tools",
    "version",
    "versions",
    "x86_64-conda-linux-gnu",
];
/// Version managers whose programs look in a folder that is not beside them: the program, the
/// variable that names the folder, where that is in the home otherwise, and what is needed of it.
const MANAGERS: [(&str, &str, &str, &[&str]); 5] = [
    (
        "rustup",
        "RUSTUP_HOME",
        ".rustup",
        &["toolchains", "settings.toml"],
    ),
    (
        "pyenv",
        "PYENV_ROOT",
        ".pyenv",
        &["versions", "version", "plugins", "shims"],
    ),
    (
        "uv",
        "UV_PYTHON_INSTALL_DIR",
        ".local/share/uv/python",
        &[""],
    ),
    (
        "asdf",
        "ASDF_DEFAULT_TOOL_VERSIONS_FILENAME",
        ".tool-versions",
        &[""],
    ),
    (
        "mise",
        "MISE_DATA_DIR",
        ".local/share/mise",
        &["installs", "plugins", "shims"],
    ),
];
/// These variables name the certificates that a company's network needs.
const CERTIFICATES: [&str; 8] = [
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];
/// How long a search counts, so that a tool which is installed later is found.
const FRESH: Duration = Duration::from_secs(10);

/// Returns the paths to show within the `hidden` folders. Those folders are real paths, and the
/// same in each call.
pub fn toolchains(hidden: &[PathBuf]) -> Arc<BTreeSet<PathBuf>> {
    static LAST: Mutex<Option<(Instant, Arc<BTreeSet<PathBuf>>)>> = Mutex::new(None);
    let mut last = LAST
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner);
    last.take_if(|(at, _)| at.elapsed() > FRESH);
    last.get_or_insert_with(|| (Instant::now(), Arc::new(search(hidden))))
        .1
        .clone()
}

fn search(hidden: &[PathBuf]) -> BTreeSet<PathBuf> {
    let mut search = Search {
        hidden,
        shown: BTreeSet::new(),
        visited: BTreeSet::new(),
    };
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .for_each(|folder| search.programs_in(&folder));

    for (program, variable, usual, parts) in MANAGERS {
        let named = std::env::var_os(variable)
            .map(PathBuf::from)
            .filter(|folder| folder.is_absolute());
        let folder = named.or_else(|| Some(std::env::home_dir()?.join(usual)));
        if let Some(folder) = folder
            && crate::machine::find_program(program).is_some()
        {
            parts
                .iter()
                .for_each(|part| search.show(&folder.join(part).components().collect::<PathBuf>()));
        }
    }

    let certificates = CERTIFICATES
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    certificates
        .chain(["/etc/resolv.conf".into()])
        .for_each(|file| search.show(&file));
    search.shown
}

struct Search<'a> {
    hidden: &'a [PathBuf],
    shown: BTreeSet<PathBuf>,
    visited: BTreeSet<PathBuf>,
}

impl Search<'_> {
    fn is_hidden(&self, path: &Path) -> bool {
        self.hidden.iter().any(|folder| path.starts_with(folder))
    }

    /// True if showing this path would show a whole home.
    fn is_too_much(&self, real: &Path) -> bool {
        self.hidden.iter().any(|folder| folder.starts_with(real))
            || real.parent() == Some("/home".as_ref())
    }

    fn show(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else {
            return;
        };
        if path.is_absolute()
            && (self.is_hidden(&real) || self.is_hidden(path))
            && !self.is_too_much(&real)
        {
            self.shown.insert(path.into());
        }
    }

    fn programs_in(&mut self, folder: &Path) {
        let Ok(real) = folder.canonicalize() else {
            return;
        };
        self.show(folder);
        if self.is_too_much(&real) || !self.visited.insert(real.clone()) {
            return;
        }

        if self.is_hidden(&real) {
            self.installation_of(&real);
        }

        let entries = std::fs::read_dir(&real).into_iter().flatten().flatten();
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let Ok(program) = link.path().canonicalize() else {
                continue;
            };
            if program.is_file() && self.is_hidden(&program) && !program.starts_with(&real) {
                self.show(&link.path());
                self.package_of(&program);
            }
        }
    }

    fn package_of(&mut self, program: &Path) {
        // An npm package needs the others beside it.
        if let Some(packages) = program
            .ancestors()
            .filter(|folder| folder.ends_with("node_modules"))
            .last()
        {
            self.show(packages);
        } else if let Some(folder) = program.parent().filter(|folder| is_for_programs(folder)) {
            self.programs_in(folder);
        }
    }

    fn installation_of(&mut self, programs: &Path) {
        let Some(root) = programs.parent() else {
            return;
        };
        if root.ends_with("node_modules") {
            return self.show(root);
        }

        if !is_for_programs(programs) || self.is_too_much(root) {
            return;
        }

        // `.local/share` is the user's data, keyrings among it.
        if root.ends_with(".local") {
            return ["lib", "libexec"]
                .iter()
                .for_each(|part| self.show(&root.join(part)));
        }

        // Go compiles its own library.
        let sources = root.join("pkg/tool").exists().then_some("src");
        PARTS
            .into_iter()
            .chain(sources)
            .for_each(|part| self.show(&root.join(part)));
    }
}

fn is_for_programs(folder: &Path) -> bool {
    ["bin", "sbin", "shims", "condabin", "libexec"]
        .iter()
        .any(|name| folder.ends_with(name))
}
