//! The help: the commands grouped by task, each with its examples.

mod reference;

use std::fmt::Write;

use clap::builder::StyledStr;
use clap::{Command, CommandFactory};
pub use reference::reference;

/// A command's name, and its examples without the leading `laneway`.
type Entry = (&'static str, &'static [&'static str]);

const GROUPS: [(&str, &[Entry]); 8] = [
    (
        "Every day",
        &[
            ("init", &["init", "init --example hello.yaml"]),
            (
                "run",
                &["run", "run nightly.yaml --only docs --http 127.0.0.1:8080"],
            ),
            ("inbox", &["inbox", "inbox nightly"]),
            ("status", &["status", "status nightly"]),
            (
                "report",
                &[
                    "report nightly",
                    "report nightly --since 12h --format markdown",
                ],
            ),
        ],
    ),
    (
        "Look at the work",
        &[
            (
                "batches",
                &["batches", "batches nightly --state failed --since 7d"],
            ),
            ("watch", &["watch nightly"]),
            ("why", &["why nightly", "why nightly api"]),
            ("logs", &["logs nightly api --follow"]),
            ("diff", &["diff nightly api"]),
            ("checkout", &["checkout nightly api ../api-fix"]),
            ("queue", &["queue"]),
            (
                "insights",
                &["insights agents", "insights flaky nightly --days 30"],
            ),
        ],
    ),
    (
        "Steer",
        &[
            (
                "tell",
                &["tell nightly api 'Keep the old endpoint working.'"],
            ),
            ("approve", &["approve nightly api"]),
            ("retry", &["retry nightly api", "retry nightly --failed"]),
            ("dismiss", &["dismiss nightly@3 api", "dismiss --all"]),
            ("cancel", &["cancel nightly api", "cancel nightly"]),
            ("pause", &["pause nightly", "pause --all"]),
            ("resume", &["resume nightly"]),
            ("set", &["set nightly budget.usd=60 parallel=8"]),
            ("mcp", &["mcp", "mcp --read-only"]),
        ],
    ),
    (
        "Prepare a batch",
        &[
            ("check", &["check nightly.yaml"]),
            ("plan", &["plan nightly.yaml --workers 3"]),
            ("doctor", &["doctor"]),
            (
                "import",
                &[
                    "import github --repo acme/shop --label ready",
                    "import gitea --repo acme/shop --api-url https://git.example.com/api/v1",
                    "import wfformat montage.json",
                ],
            ),
            ("demo", &["demo", "demo failover"]),
        ],
    ),
    (
        "Run a fleet",
        &[
            (
                "coordinator",
                &["coordinator --etcd http://127.0.0.1:2379 --http 127.0.0.1:7435"],
            ),
            ("worker", &["worker --slots 8 --label os=linux"]),
            (
                "submit",
                &["submit nightly.yaml --wait", "submit nightly.yaml --update"],
            ),
            ("wait", &["wait nightly"]),
            ("apply", &["apply fleet.yaml --dry-run"]),
            ("budget", &["budget"]),
            ("accounts", &["accounts"]),
            (
                "holds",
                &["holds list", "holds set team --for 2h", "holds clear team"],
            ),
        ],
    ),
    (
        "Look after a fleet",
        &[
            ("workers", &["workers"]),
            ("leases", &["leases"]),
            ("sandboxes", &["sandboxes"]),
            ("coordinators", &["coordinators"]),
            ("drain", &["drain build-1 --timeout 30m"]),
            ("undrain", &["undrain build-1"]),
            ("handover", &["handover"]),
            ("scaler", &["scaler laneway-worker --slots 4"]),
            ("load", &["load --workers 200"]),
        ],
    ),
    (
        "Keep and remove data",
        &[
            ("backup", &["backup fleet.backup"]),
            ("restore", &["restore fleet.backup"]),
            ("delete", &["delete nightly@3"]),
            ("cache", &["cache clear"]),
        ],
    ),
    (
        "For scripts and tools",
        &[
            (
                "lane",
                &[
                    "lane spend 0.50",
                    "lane warm",
                    "lane yield -- sleep 60",
                    "lane heavy -- make test",
                    "lane sql 'select 1'",
                ],
            ),
            ("schema", &["schema", "schema --output inbox"]),
            ("completions", &["completions bash"]),
            ("man", &["man ~/.local/share/man/man1"]),
        ],
    ),
];

const CLOSING: &str = "\
Start with `laneway init` and `laneway run`. `laneway COMMAND --help` has a command's flags and examples.
Exit codes: 0 done; 1 some lane is not satisfied; 2 wrong usage or input; 3 the batch is parked;
4 no coordinator could be reached, or it refused the token.";

/// The whole command line, with its help.
pub fn command() -> Command {
    let root = crate::Cli::command();
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}\n{{options}}\n\n{CLOSING}\n",
        grouped(&root).ansi()
    );

    root.help_template(template).mut_subcommands(|command| {
        let path = command.get_name().to_owned();
        with_examples(command, &path)
    })
}

/// The commands of each group that this build has.
fn groups(root: &Command) -> impl Iterator<Item = (&'static str, Vec<&Command>)> {
    GROUPS.into_iter().map(|(heading, entries)| {
        (
            heading,
            entries
                .iter()
                .filter_map(|(name, _)| root.find_subcommand(name))
                .collect(),
        )
    })
}

fn grouped(root: &Command) -> StyledStr {
    let (header, literal) = (
        root.get_styles().get_header(),
        root.get_styles().get_literal(),
    );
    let mut text = StyledStr::new();
    for (heading, commands) in groups(root) {
        _ = writeln!(text, "{header}{heading}:{header:#}");
        for command in commands {
            let about = command.get_about().unwrap_or_default();
            _ = writeln!(
                text,
                "  {literal}{:<12}{literal:#}  {about}",
                command.get_name()
            );
        }
        _ = writeln!(text);
    }
    _ = write!(text, "{header}Options for every command:{header:#}");
    text
}

/// `path` is a command, or a command and one of its own, as in `cache clear`.
fn examples(path: &str) -> impl Iterator<Item = &'static str> {
    let all = GROUPS
        .into_iter()
        .flat_map(|(_, entries)| entries)
        .flat_map(|(_, examples)| *examples);
    all.copied()
        .filter(move |example| format!("{example} ").starts_with(&format!("{path} ")))
}

fn with_examples(command: Command, path: &str) -> Command {
    let header = command.get_styles().get_header();
    let mut text = StyledStr::new();
    _ = write!(text, "{header}Examples:{header:#}");
    for example in examples(path) {
        _ = write!(text, "\n  laneway {example}");
    }

    command.after_help(text).mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        with_examples(inner, &path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(root: &Command, command: &Command, path: &str) {
        assert!(examples(path).next().is_some(), "`{path}` has no example");
        for example in examples(path) {
            let (plain, quoted) = example
                .split_once(" '")
                .map_or((example, None), |(a, b)| (a, Some(b)));
            let words = ["laneway"]
                .into_iter()
                .chain(plain.split(' '))
                .chain(quoted);
            if let Err(error) = root.clone().try_get_matches_from(words) {
                panic!("`{example}`: {error}");
            }
        }
        for inner in command.get_subcommands() {
            check(root, inner, &format!("{path} {}", inner.get_name()));
        }
    }

    #[test]
    fn every_command_is_in_a_group_and_has_an_example_that_parses() {
        let root = command();
        let grouped = Vec::from_iter(
            groups(&root)
                .flat_map(|(_, commands)| commands)
                .map(Command::get_name),
        );
        for command in root.get_subcommands().filter(|it| !it.is_hide_set()) {
            assert!(
                grouped.contains(&command.get_name()),
                "{}",
                command.get_name()
            );
            check(&root, command, command.get_name());
        }
    }
}
