//! Which texts state a dependency, and which only get a warning.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// `3` for a dependency, `>3` for the reverse, `?` for a doubtful line and `!` for one with no
/// number.
fn summary(body: &str) -> String {
    let found = read(body);
    let name = |reference: &Reference| reference.to_string().trim_start_matches('#').to_owned();
    let edges = found
        .needs
        .iter()
        .map(name)
        .chain(found.blocks.iter().map(|other| format!(">{}", name(other))));
    let warnings = found
        .doubtful
        .iter()
        .map(|_| "?".into())
        .chain(found.unnumbered.iter().map(|_| "!".into()));
    edges.chain(warnings).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    let wrong: Vec<_> = cases
        .iter()
        .map(|(body, wanted)| (body, wanted, summary(body)))
        .filter(|(_, wanted, got)| *wanted != got)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_dependency_starts_its_line() {
    check(&[
        ("Depends on #3, #5", "3 5"),
        ("**Depends on**: #4", "4"),
        ("BLOCKED BY #8.", "8"),
        ("- depends on: #9 and #10", "9 10"),
        ("**Blocked by:** #11 — why, as #12 shows", "11 ?"),
        ("Requires the new cache (#6)", "6"),
        (
            "* [x] __Requires__ the cache (#6) and the index (#7)",
            "6 7",
        ),
        ("1. Blocked-by: #7", "7"),
        ("Wait for #7 to land", "7"),
        ("⛔ Needs #7", "7"),
        (
            "Depends on the naming question being settled by #50; do that one",
            "50",
        ),
        ("Depends on #3 (login, unlike #4), #5 (db)", "3 5"),
        ("Depends on #3 because #4 broke it", "3 ?"),
        ("Depends on #3. Related to #4", "3"),
        ("Depends on #3, related to #4", "3"),
        ("Depends on #3; #4/#5", "3 4 5"),
        ("Depends on #3, blocks #9", "3 >9"),
        ("Blocks #9, #10", ">9 >10"),
        ("Depends on #1 as well as #2", "1 2"),
        ("Depends on #1-#3", "1 2 3"),
        ("Depends on PR #9 and #1, #2", "1 2"),
        ("Depends on #1. Also #2.", "1 ?"),
        ("Blocks the checkout (#9)", ">9"),
        ("**Dependencies**: #3, #4", "3 4"),
        (
            "Depends on acme/lib#3, [#4](https://github.com/acme/shop/issues/4)",
            "acme/lib#3 acme/shop#4",
        ),
        (
            "Blocked by https://github.com/acme/shop/issues/4.",
            "acme/shop#4",
        ),
    ]);
}

#[test]
fn bullets_under_a_heading_are_dependencies_unless_they_say_otherwise() {
    check(&[
        (
            "## Dependencies\n- #7 (login form)\n- Login form (#8)\n- Login form (Issue #9)\n- Parsers (Issues #1, #2, #3)",
            "7 8 9 1 2 3",
        ),
        (
            "## Prerequisites\n- [ ] Schema migrated (#7)\n- [x] Keys made (#8)\n## Notes\n- #9",
            "7 8",
        ),
        (
            "### 🔗 Dependencies\n- Blocks #9\n- Required for #10\n- Requires #7\n- a mail server",
            "7 >9 >10",
        ),
        (
            "## Dependencies\n- Related to #7\n- Works with #7\n- Enhances #7\n- Supports #7\n- Integrates with the cart (#7)",
            "",
        ),
        (
            "## Dependencies\n- Login form, related to #7\n- Support for cards (#8)\n- None, but see #9",
            "8",
        ),
        (
            "## Dependencies\n### Blocks\n- #9\n### Related\n- #8\n### Backend\n- #7\n## Steps\n- #6",
            "7 >9",
        ),
        (
            "## Dependencies\n**Related:**\n- #8\n\n**Blocked by:**\n- #7",
            "7",
        ),
        ("### Depends on\n\n#7, #8\n\nThe idea comes from #5.", "7 8"),
        ("**Dependencies:**\n\n- #7\n\nSteps:\n- #8", "7"),
        (
            "## Dependencies\n- Optional fields (#2)\n- Optional: #4\n- Parent lookup (#3)\n\nThis blocks:\n- #1",
            "2 3 >1",
        ),
        ("Dependencies\n------------\n- #7", "7"),
        ("### Dependencies: a mail server\n- #7", "7 !"),
        (
            "## Dependency upgrades\n- serde, as in #7\n## Update dependencies\n- #8",
            "",
        ),
    ]);
}

#[test]
fn other_mentions_are_none() {
    check(&[
        ("Requires: PR #3", ""),
        ("Depends on PRs #3 and #4, and issue #5", "5"),
        ("Depends on [#3](https://github.com/acme/shop/pull/3)", ""),
        ("```\nDepends on #3\n```\nDepends on #4", "4"),
        ("````md\n```\nDepends on #3\n```\n````\n~~~\nBlocks #4", ""),
        (
            "<!--\nDepends on #3\n-->\n`Depends on #4`\n~~Depends on #5~~",
            "",
        ),
        ("Follows the design in #5", ""),
        (
            "Requires Node 20\nNeeds a test, like #4\nRequires the colours #000 and #1e1e1e",
            "",
        ),
        ("**Dependencies**: None (see #4)", ""),
        ("This does not depend on #3.", ""),
    ]);
}

#[test]
fn text_counts_as_github_shows_it() {
    check(&[
        ("Steps:\n\n    Depends on #3", ""),
        (
            "`a\nDepends on #3`\n~Depends on #4~\n<del>Depends on #5</del>",
            "",
        ),
        ("> It broke.\nBlocked by #3", "?"),
        ("<details>\n<b>Depends on</b> #3\n</details>", "3"),
        ("<!-- a hint --> Depends on #3", "3"),
        (
            "Depends on [the cache][1]\n\n[1]: https://github.com/acme/shop/issues/4",
            "acme/shop#4",
        ),
        (
            "Depends on <https://github.com/acme/shop/issues/4>",
            "acme/shop#4",
        ),
        (
            "## Dependencies\n- Backend\n  - #7\n\n- Keys (#8)\n\n• Login (#9)",
            "7 8 9",
        ),
    ]);
}

#[test]
fn what_may_be_meant_as_one_gets_a_warning() {
    check(&[
        ("This depends on #3 being done.", "?"),
        ("> Blocked by #3", "?"),
        ("Blocks the main thread, a regression from #1", "?"),
        ("2. Wait for the spinner added in #1", "?"),
        ("We should wait for #7 to land.", "?"),
        ("Related to #2, and blocked by #3", "?"),
        ("After #3 was merged, it broke", "?"),
        ("**Dependencies**: T3, T4", "!"),
    ]);
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_text_panics_or_makes_up_a_number(body in "(Depends on|Blocks|Dependencies|after|PR|#|#7|#8|é|—|-|\\.|:|_|\\(|\\)|`|~|<!--|-->|https://a/b/c/issues/7|&| | |\n){0,24}") {
        let found = read(&body);
        prop_assert!(found.needs.iter().chain(&found.blocks).all(|it| body.contains(&it.number.to_string())));
    }

    #[test]
    fn nothing_in_a_fence_counts_and_the_line_after_it_does(inside in "(Depends on #7|## Dependencies|- #7|```|~~~|<!--| |\n){0,10}") {
        let body = format!("{0}\n{inside}\n{0}\nDepends on #9", "`".repeat(40));
        prop_assert_eq!(summary(&body), "9");
    }
}

#[test]
fn open_tasks_and_pull_requests_are_told_apart_from_other_dependencies() {
    let body = "- [ ] #1 the index\n- [x] #2\n- [ ] Think of #3\n\n- [ ] #4\n\nDepends on PR #5 and https://github.com/a/b/pull/6\n\n## Related\n- [ ] #7";
    let found = read(body);
    let numbers = |all: &[Reference]| Vec::from_iter(all.iter().map(|it| it.number));

    assert_eq!(numbers(&found.tasks), [1, 4]);
    assert_eq!(numbers(&found.pulls), [5, 6]);
    assert_eq!(found.needs, []);
}
