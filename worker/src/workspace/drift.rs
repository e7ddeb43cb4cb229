//! Measures how far a milestone branch has grown since it left the trunk.

use std::collections::{BTreeMap, BTreeSet};

use laneway_model::repo::MILESTONES;
use laneway_proto::{Drift, Flag};

use super::Workspace;
use crate::repo::WorkspaceError;

const MANIFESTS: [&str; 8] = [
    "Cargo.toml",
    "package.json",
    "go.mod",
    "pyproject.toml",
    "setup.py",
    "pom.xml",
    "build.gradle",
    "build.gradle.kts",
];
/// Folders that by custom hold packages, and are none themselves.
const PACKAGE_PARENTS: [&str; 11] = [
    "packages", "crates", "apps", "libs", "lib", "modules", "services", "src", "pkg", "internal",
    "cmd",
];
/// The package of the files at the top.
const TOP: &str = ".";

impl Workspace<'_> {
    /// Returns the packages that have passed a limit. Call it after a merge.
    pub async fn drift(&self) -> Result<Vec<Flag>, WorkspaceError> {
        if !self.base.starts_with(MILESTONES) {
            return Ok(Vec::new());
        }
        let Some(limits) = self.checkout.drift else {
            return Ok(Vec::new());
        };

        self.remote.fetch().await?;
        let named =
            Some(self.repo.base.clone()).filter(|base| !base.is_empty() && *base != self.base);
        let trunk = named.or(self.remote.default_branch.clone());
        let git = self.git();
        let tip = format!("refs/remotes/origin/{}", self.base);
        let since_the_fork = format!("refs/remotes/origin/{}...{tip}", trunk.unwrap_or_default());
        let flags = [
            "--no-ext-diff",
            "--no-textconv",
            "--find-renames",
            "--unified=0",
            "--no-prefix",
        ];
        let diff = git
            .clone()
            .set("core.quotePath=false")
            .run(&[&["diff"], &flags[..], &[&since_the_fork, "--"]].concat())
            .await?;

        let files = git
            .run(&["ls-tree", "-r", "-z", "--name-only", &tip])
            .await?;
        let passed = measure(&diff, &Packages::new(files.split('\0')), limits).into_iter();
        Ok(passed
            .map(|(package, why)| Flag {
                package,
                why: format!("{why} on {}", self.base),
                base: self.base.clone(),
                waived: false,
            })
            .collect())
    }
}

struct Packages<'a> {
    with_manifest: BTreeSet<&'a str>,
    /// The packages by the last part of their path, as code would write it.
    by_name: BTreeMap<String, &'a str>,
}

impl<'a> Packages<'a> {
    fn new(files: impl Iterator<Item = &'a str> + Clone) -> Self {
        let manifests = files
            .clone()
            .filter_map(|file| file.rsplit_once('/'))
            .filter(|(_, name)| MANIFESTS.contains(name));
        let mut this = Self {
            with_manifest: manifests.map(|(folder, _)| folder).collect(),
            by_name: BTreeMap::new(),
        };
        let all: BTreeSet<&str> = files
            .map(|file| this.of(file))
            .filter(|package| !PACKAGE_PARENTS.contains(package))
            .collect();
        this.by_name = all
            .into_iter()
            .map(|package| {
                (
                    as_in_code(package.rsplit('/').next().unwrap_or("")),
                    package,
                )
            })
            .collect();
        this
    }

    /// Returns a file's package: the nearest folder with a manifest, or else the topmost folder
    /// that is not among `PACKAGE_PARENTS`.
    fn of<'b>(&self, file: &'b str) -> &'b str {
        let folders = || file.match_indices('/').map(|(at, _)| &file[..at]);
        let declared = folders().rfind(|folder| self.with_manifest.contains(folder));
        declared
            .or_else(|| folders().find(|folder| !PACKAGE_PARENTS.contains(folder)))
            .or(folders().next())
            .unwrap_or(TOP)
    }

    /// Returns the package that a line imports, in the ways of the common languages.
    fn imported_by(&self, line: &str, own: &str) -> Option<&'a str> {
        let line = line.trim().trim_start_matches("pub ");
        let starts = [
            "import ",
            "from ",
            "use ",
            "using ",
            "#include",
            "extern crate ",
            "require ",
            "require_relative ",
        ];
        let is_a_go_path = line.starts_with('"')
            && line.ends_with('"')
            && line.contains('/')
            && !line.contains(' ');
        let what = match [" from '", " from \"", "require(", "import("]
            .iter()
            .find_map(|mark| line.split_once(mark))
        {
            Some((_, source)) => source,
            None if is_a_go_path || starts.iter().any(|start| line.starts_with(start)) => {
                line.split(" import ").next()?
            }
            None => return None,
        };

        let words = what
            .split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-')
            .filter(|word| !word.is_empty());
        words
            .filter_map(|word| self.by_name.get(&as_in_code(word)).copied())
            .next()
            .filter(|package| *package != own)
    }
}

fn as_in_code(name: &str) -> String {
    name.replace('-', "_")
}

/// Returns each package that has passed a limit, with the first limit that it passed.
fn measure(diff: &str, packages: &Packages<'_>, limits: Drift) -> BTreeMap<String, String> {
    let mut files = BTreeMap::<&str, i64>::new();
    let mut pairs = BTreeMap::<(&str, &str), i64>::new();
    let mut file = "";
    let mut is_in_a_hunk = false;

    for line in diff.lines() {
        match line.split_at_checked(1) {
            Some(("d", _)) => is_in_a_hunk = false,
            Some(("@", _)) => is_in_a_hunk = true,
            Some((sign @ ("+" | "-"), text)) if is_in_a_hunk => {
                let step = if sign == "+" { 1 } else { -1 };
                let own = packages.of(file);
                *files.entry(file).or_default() += step;
                if let Some(other) = packages.imported_by(text, own) {
                    *pairs.entry((own, other)).or_default() += step;
                }
            }
            Some(("+" | "-", name)) if !name.ends_with(" /dev/null") => {
                file = name.get(3..).unwrap_or("").trim_end_matches('\t')
            }
            _ => {}
        }
    }

    let mut totals = BTreeMap::<&str, i64>::new();
    files
        .iter()
        .for_each(|(file, lines)| *totals.entry(packages.of(file)).or_default() += lines);
    let mut passed = BTreeMap::new();
    let mut check =
        |package: &str, growth: i64, (name, limit): (&str, Option<u32>), what: String| {
            if let Some(limit) = limit.filter(|limit| growth > i64::from(*limit)) {
                passed
                    .entry(package.into())
                    .or_insert(format!("{what} (`{name}` is {limit})"));
            }
        };

    for (file, lines) in files {
        check(
            packages.of(file),
            lines,
            ("file_lines", limits.file_lines),
            format!("{file} has grown by {lines} lines"),
        );
    }

    for (package, lines) in totals {
        check(
            package,
            lines,
            ("package_lines", limits.package_lines),
            format!("{lines} lines were added"),
        );
    }
    for ((package, other), imports) in pairs {
        check(
            package,
            imports,
            ("pair_growth", limits.pair_growth),
            format!("{imports} imports of `{other}` were added"),
        );
    }
    passed
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const FILES: [&str; 6] = [
        "README.md",
        "docs/a/b.md",
        "packages/cart/src/a.ts",
        "src/main.rs",
        "tools/pay-api/Cargo.toml",
        "tools/pay-api/src/lib.rs",
    ];

    #[test]
    fn a_package_is_the_nearest_folder_with_a_manifest_or_else_the_top_one() {
        let packages = Packages::new(FILES.into_iter());
        assert_eq!(
            FILES.map(|file| packages.of(file)),
            [
                ".",
                "docs",
                "packages/cart",
                "src",
                "tools/pay-api",
                "tools/pay-api"
            ]
        );
    }

    #[test]
    fn imports_are_read_in_the_common_languages() {
        let packages = Packages::new(FILES.into_iter());
        let imports = [
            "import { docs } from '@acme/pay-api';",
            "pub use pay_api::Card;",
            "from pay_api.card import docs",
            "\t\"acme.dev/pay-api\"",
            "const a = require('../pay-api')",
            "#include <pay_api/card.h>",
        ];
        imports.iter().for_each(|line| {
            assert_eq!(
                packages.imported_by(line, "packages/cart"),
                Some("tools/pay-api"),
                "{line}"
            )
        });
        for line in [
            "// pay_api is slow",
            "import { pay_api } from 'lodash'",
            "use cart::pay_api;",
        ] {
            assert_eq!(packages.imported_by(line, "packages/cart"), None, "{line}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn growth_is_what_was_added_less_what_was_removed(lines in prop::collection::vec(("[+-]", "(\\+\\+ |-- |@@|diff |é|a){0,3}"), 0..12)) {
            let hunk: String = lines.iter().map(|(sign, text)| format!("{sign}{text}\n")).collect();
            let diff = format!("diff --git docs/x docs/x\n--- docs/x\n+++ docs/x\n@@ -1 +1 @@\n{hunk}");
            let growth: i64 = lines.iter().map(|(sign, _)| if sign == "+" { 1 } else { -1 }).sum();
            let passed = measure(&diff, &Packages::new(FILES.into_iter()), Drift { file_lines: Some(1), ..Drift::default() });
            prop_assert_eq!(passed.get("docs").cloned(), (growth > 1).then(|| format!("docs/x has grown by {growth} lines (`file_lines` is 1)")));
        }
    }
}
