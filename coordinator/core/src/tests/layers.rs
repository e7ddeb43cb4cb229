//! The crate's own structure: which folder may import which, and what the crate may depend on.

use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each part of the crate, with the parts that it must not name.
const FORBIDDEN: [(&str, &[&str]); 4] = [
    (
        "state",
        &[
            "rules",
            "transitions",
            "views",
            "requests",
            "input",
            "rehearse",
        ],
    ),
    (
        "codec",
        &[
            "rules",
            "transitions",
            "views",
            "requests",
            "input",
            "rehearse",
        ],
    ),
    (
        "rules",
        &["transitions", "views", "requests", "input", "rehearse"],
    ),
    ("views", &["transitions", "requests", "input", "rehearse"]),
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                sources(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// The modules of the crate's root that a source names. A name that the root exports would hide
/// where it comes from, so it counts as a module of its own.
fn named_from_the_root(source: &str, depth: usize) -> Vec<&str> {
    let code = source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let prefixes = ["crate::".to_owned(), "super::".repeat(depth)];
    let paths = code.flat_map(|line| {
        prefixes
            .iter()
            .flat_map(move |prefix| line.split(prefix.as_str()).skip(1))
    });
    paths
        .map(|path| {
            path.split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
                .unwrap()
        })
        .collect()
}

#[test]
fn imports_point_from_transitions_and_views_to_rules_and_from_there_to_state() {
    let src = Path::new(ROOT).join("src");
    let is_a_module =
        |name: &str| src.join(name).is_dir() || src.join(format!("{name}.rs")).exists();
    for (part, forbidden) in FORBIDDEN {
        for path in sources(&src.join(part)) {
            let source = std::fs::read_to_string(&path).unwrap();
            let depth = path.strip_prefix(&src).unwrap().iter().count()
                - usize::from(path.ends_with("mod.rs"));
            for name in named_from_the_root(&source, depth) {
                assert!(
                    is_a_module(name),
                    "{} must name `{name}` by its module",
                    path.display()
                );
                assert!(
                    !forbidden.contains(&name),
                    "{} imports `{name}`",
                    path.display()
                );
            }
        }
    }
}

#[test]
fn the_core_depends_on_no_runtime() {
    let arguments = [
        "tree",
        "--offline",
        "--package",
        "laneway-core",
        "--edges",
        "normal",
        "--prefix",
        "none",
    ];
    let output = Command::new(env!("CARGO"))
        .args(arguments)
        .current_dir(ROOT)
        .output()
        .unwrap();
    let tree = String::from_utf8(output.stdout).unwrap();
    let crates: Vec<&str> = tree
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();

    assert!(
        crates.contains(&"laneway-model"),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    for runtime in ["tokio", "tonic", "reqwest", "laneway-runtime"] {
        assert!(!crates.contains(&runtime), "the core depends on {runtime}");
    }
}
