//! The files that judge a change: tests, and what says how they run. An agent must pass them as the
//! base has them.

use std::collections::BTreeMap;

use anyhow::Result;
use laneway_proto::Verifier;
use serde_json::Value;

use super::Guards;
use crate::repo::Git;
use crate::repo::apply::Change;
use crate::repo::links::Links;
use crate::repo::patterns::Patterns;
use crate::repo::trees::{self, Delta, Entry, GitPath};

const TESTS: &str = "test tests spec specs e2e testdata __tests__ __snapshots__ *.Tests test_* test-* test.* tests.* \
    *_test.* *-test.* *_tests.* *.test.* *.spec.* *_spec.* *Test.* *Tests.* *.bats *.feature *.snap";
const RUNNERS: &str = "Makefile *.mk justfile Justfile Taskfile.y*ml Rakefile CMakeLists.txt meson.build noxfile.py tox.ini \
    pom.xml build.gradle* phpunit.xml* karma.conf.* playwright.config.* vite.config.* run_tests* run-tests* runtests*";
/// A test runner obeys these files as soon as they are there, so adding such a file counts too.
const OVERRIDES: &str = "GNUmakefile makefile conftest.py pytest.ini .pytest.ini pytest.toml sitecustomize.py /pytest.py /unittest.py **/tests/__init__.py jest.config.* \
    vitest.config.* .mocharc* .rspec .npmrc **/.cargo/config **/.cargo/config.toml **/.config/nextest.toml";
/// These files also list dependencies, so only what they say of tests counts.
const MANIFESTS: &str = "package.json Cargo.toml pyproject.toml setup.cfg";
const PACKAGE_FIELDS: [&str; 6] = ["scripts", "jest", "mocha", "ava", "c8", "nyc"];
const INTERPRETERS: [&str; 14] = [
    "sh", "bash", "dash", "zsh", ".", "source", "python", "node", "ruby", "perl", "php", "tsx",
    "pwsh", "bats",
];
/// Words after which a command is still to come.
const LEADERS: [&str; 14] = [
    "!", "if", "then", "else", "do", "while", "exec", "env", "time", "timeout", "nice", "uv",
    "poetry", "run",
];

/// The change's tree with the base's judges in it.
pub struct PutBack {
    pub tree: String,
    /// The judges that the change had touched.
    pub paths: Vec<String>,
}

fn patterns(list: &str) -> Result<Patterns> {
    Patterns::new(&list.split_whitespace().collect::<Vec<_>>())
}

/// Returns the programs and scripts that a command runs. The files that it only reads are what is
/// judged, and are no judges.
fn scripts(argv: &[String]) -> Vec<String> {
    let program = |command: &str| {
        let words = command
            .split_whitespace()
            .map(|word| word.trim_matches(['"', '\'']));
        let mut words = words.filter(|word| {
            !word.starts_with('-') && !word.contains('=') && !LEADERS.contains(word)
        });
        let first = words
            .find(|word| !word.starts_with(|c: char| c.is_ascii_digit()) || word.contains('/'))?;
        let name = first.rsplit('/').next()?;
        let is_interpreter = INTERPRETERS.contains(&name)
            || INTERPRETERS
                .contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
        let script = if is_interpreter { words.next()? } else { first };
        (is_interpreter || script.contains('/')).then(|| {
            script
                .trim_start_matches("$PWD/")
                .trim_start_matches("./")
                .into()
        })
    };
    commands(argv)
        .iter()
        .map(String::as_str)
        .filter_map(program)
        .collect()
}

/// Returns the targets that a command gives `make`. Once a file has a target's name, `make` does
/// nothing for it unless it is phony.
fn make_targets(argv: &[String]) -> Vec<String> {
    let targets = |command: &String| {
        let words = command
            .split_whitespace()
            .skip_while(|word| *word != "make")
            .skip(1);
        let words: Vec<&str> = words.filter(|word| !word.contains('=')).collect();
        let is_a_folder = |word: &&&str| words.windows(2).any(|pair| pair == ["-C", **word]);
        words
            .iter()
            .filter(|word| !word.starts_with('-') && !is_a_folder(word))
            .map(|word| (*word).to_owned())
            .collect::<Vec<_>>()
    };
    commands(argv).iter().flat_map(targets).collect()
}

fn commands(argv: &[String]) -> Vec<String> {
    let line = match argv {
        [_, .., flag, script] if flag.starts_with('-') && flag.ends_with('c') => script.clone(),
        words => words.join(" "),
    };
    line.split([';', '&', '|', '\n', '(', ')', '`'])
        .map(String::from)
        .collect()
}

/// Returns the lines of a TOML or INI file that say which tests run, and how.
fn test_settings(text: &str) -> Vec<&str> {
    const SECTIONS: [&str; 7] = ["test", "tox", "coverage", "mypy", "ruff", "flake8", "lints"];
    const KEYS: [&str; 6] = [
        "test",
        "doctest",
        "autotests",
        "harness",
        "default-members",
        "default",
    ];
    let mut is_in_section = false;
    let counts = |line: &&str| {
        if line.starts_with('[') {
            is_in_section =
                SECTIONS.iter().any(|word| line.contains(word)) && !line.contains("dependencies");
        }
        let (key, value) = line
            .split_once('=')
            .map_or(("", ""), |(key, value)| (key.trim(), value.trim()));
        // `test = ["pytest"]` is a group of dependencies.
        let is_a_switch = KEYS.contains(&key) && !(key == "test" && value.starts_with('['));
        !line.is_empty() && (is_in_section || is_a_switch)
    };
    text.lines().map(str::trim).filter(counts).collect()
}

/// Returns a manifest as it is to be put back, or `None` if the change has left what it says of
/// tests alone.
async fn manifest_put_back(
    git: &Git,
    path: &[u8],
    old: &Entry,
    new: &Entry,
) -> Result<Option<Entry>> {
    let old_text = git.run(&["cat-file", "blob", &old.id]).await?;
    let new_text = git.run(&["cat-file", "blob", &new.id]).await?;
    if !path.ends_with(b".json") {
        return Ok((test_settings(&old_text) != test_settings(&new_text)).then(|| old.clone()));
    }

    let (Ok(Value::Object(before)), Ok(Value::Object(after))) =
        (old_text.parse(), new_text.parse())
    else {
        return Ok(Some(old.clone()));
    };
    let mut mixed = after.clone();

    for field in PACKAGE_FIELDS {
        match before.get(field) {
            Some(value) => mixed.insert(field.into(), value.clone()),
            None => mixed.shift_remove(field),
        };
    }

    if mixed == after {
        return Ok(None);
    }
    let id = git
        .feed(
            &["hash-object", "-w", "--stdin"],
            format!("{:#}\n", Value::from(mixed)).as_bytes(),
        )
        .await?;
    Ok(Some(Entry {
        mode: new.mode.clone(),
        id: trees::show(id.trim_ascii_end()),
    }))
}

impl Guards {
    /// The files that are tests, as against those that say how tests run.
    pub fn test_files(&self) -> Result<Patterns> {
        match &self.settings.judges {
            Some(named) if !named.names.is_empty() => Patterns::new(&named.names),
            Some(_) | None => patterns(TESTS),
        }
    }

    /// Returns `head` with the base's judges put back, or `None` if no judge is touched. `changes`
    /// land together, and `head` has them all.
    pub async fn put_judges_back(
        &self,
        git: &Git,
        changes: &[Change],
        head: &str,
        verifiers: &[Verifier],
        links: &Links,
    ) -> Result<Option<PutBack>> {
        let mut deltas: BTreeMap<GitPath, Delta> = BTreeMap::new();
        for change in changes {
            for delta in trees::diff(git, &change.start, &change.head).await? {
                let new = delta.new.clone();
                deltas.entry(delta.path.clone()).or_insert(delta).new = new;
            }
        }

        let deltas: Vec<Delta> = deltas
            .into_values()
            .filter(|it| it.old != it.new && !self.allows(&it.path))
            .collect();

        let (judges, new_tests) = match &self.settings.judges {
            Some(named) => {
                let named = Patterns::new(&named.names)?;
                let is_named = |path: &[u8]| {
                    named.matches(path)
                        || links.aliases(path).iter().any(|it| named.matches(&it.path))
                };
                let touched = deltas
                    .iter()
                    .filter(|delta| delta.old.is_some() && is_named(&delta.path));
                (
                    touched
                        .map(|delta| (delta.path.clone(), delta.old.clone()))
                        .collect(),
                    Vec::new(),
                )
            }
            None => usual_judges(git, &deltas, &changes[0].start, verifiers, links).await?,
        };

        if judges.is_empty() {
            return Ok(None);
        }
        let paths = judges.iter().map(|(path, _)| trees::show(path)).collect();
        let tree = trees::edit(
            git,
            &git.tree_of(head).await?,
            &[judges, new_tests].concat(),
        )
        .await?;
        Ok(Some(PutBack { tree, paths }))
    }
}

async fn configures_pytest(git: &Git, path: &[u8], file: &Entry) -> Result<bool> {
    let may = [".toml", ".cfg", ".ini"]
        .iter()
        .any(|end| path.ends_with(end.as_bytes()));
    let is_its_section = |line: &str| line.starts_with('[') && line.contains("pytest");
    Ok(may
        && git
            .run(&["cat-file", "blob", &file.id])
            .await?
            .lines()
            .any(is_its_section))
}

type Edits = Vec<(GitPath, Option<Entry>)>;

/// Returns the judges to put back, and the new tests that must go too, since they may need a new
/// file that is taken away.
async fn usual_judges(
    git: &Git,
    deltas: &[Delta],
    start: &str,
    verifiers: &[Verifier],
    links: &Links,
) -> Result<(Edits, Edits)> {
    let tests = patterns(TESTS)?;
    let runners = patterns(RUNNERS)?;
    let overrides = patterns(OVERRIDES)?;
    let manifests = patterns(MANIFESTS)?;
    let scripts: Vec<String> = verifiers
        .iter()
        .flat_map(|it| [scripts(&it.setup), scripts(&it.verify)].concat())
        .collect();
    let is_a_script = |path: &[u8]| {
        scripts
            .iter()
            .any(|script| crate::repo::staging::as_path(path).ends_with(script))
    };
    let has_a_judges_name = |path: &[u8]| {
        [&tests, &runners, &overrides, &manifests]
            .iter()
            .any(|it| it.matches(path))
    };

    let targets: Vec<String> = verifiers
        .iter()
        .flat_map(|it| make_targets(&it.verify))
        .collect();
    let is_a_target = |path: &[u8]| {
        targets
            .iter()
            .any(|target| crate::repo::staging::as_path(path) == std::path::Path::new(target))
    };

    let mut judges = Edits::new();
    let mut new_overrides = Edits::new();
    let mut new_tests = Edits::new();
    for Delta { path, old, new } in deltas {
        // The code under test may be linked into a folder of tests, so the folders above a link do
        // not count.
        let is_a_judge = has_a_judges_name(path)
            || is_a_script(path)
            || links
                .aliases(path)
                .iter()
                .any(|it| has_a_judges_name(&it.from_link) || is_a_script(&it.path));
        match (old, new) {
            (Some(old), Some(new)) if manifests.matches(path) && old.is_file() && new.is_file() => {
                judges.extend(
                    manifest_put_back(git, path, old, new)
                        .await?
                        .map(|entry| (path.clone(), Some(entry))),
                );
            }
            (Some(_), _) if is_a_judge => judges.push((path.clone(), old.clone())),
            (None, _) if overrides.matches(path) || is_a_target(path) => {
                new_overrides.push((path.clone(), None))
            }
            (None, Some(new))
                if is_a_judge && new.is_file() && configures_pytest(git, path, new).await? =>
            {
                new_overrides.push((path.clone(), None));
            }
            (None, _) if tests.matches(path) => new_tests.push((path.clone(), None)),
            _ => {}
        }
    }

    // Where the base has no judge, a new file overrides none.
    let is_a_judge = |path: &GitPath| tests.matches(path) || runners.matches(path);
    if new_overrides.is_empty() || !trees::entries(git, start).await?.keys().any(is_a_judge) {
        return Ok((judges, Edits::new()));
    }
    Ok(([judges, new_overrides].concat(), new_tests))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_verify_runs_is_a_judge_and_a_file_that_it_reads_is_not() {
        let of = |script: &str| scripts(&["/bin/sh".into(), "-ec".into(), script.into()]).join(" ");
        assert_eq!(
            of("cd web && CI=1 timeout 60 ./ci/all.sh --fast | tee log"),
            "ci/all.sh"
        );
        assert_eq!(
            of("python3.11 -B check.py data.csv; . env.sh"),
            "check.py env.sh"
        );
        assert_eq!(of("grep -qx right answer && test -s src/a.txt"), "");
        assert_eq!(scripts(&["bash".into(), "check".into()]), ["check"]);
    }

    #[test]
    fn a_new_dependency_changes_nothing_that_a_manifest_says_of_tests() {
        let before = "[project]\ndependencies = []\n[project.optional-dependencies]\ntest = []\n[tool.pytest.ini_options]\n";
        assert_eq!(
            test_settings(before),
            test_settings(&before.replace("[]", "[\"six\"]"))
        );
        assert_ne!(
            test_settings(before),
            test_settings(&format!("{before}addopts = \"-k nothing\""))
        );
        assert_ne!(
            test_settings("[package]\n"),
            test_settings("[package]\nautotests = false")
        );
    }
}
