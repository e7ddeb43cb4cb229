//! The help of all commands as one page of Markdown, which is `docs/reference.md`.

use clap::{Arg, Command};

pub fn reference() -> String {
    let root = super::command();
    let mut blocks = vec![
        "# Command reference".to_owned(),
        "`laneway man --markdown` prints this page from the program's own help. [Commands](commands.md) has what they share: names, exit codes and JSON.".into(),
    ];

    let link = |command: &&Command| format!("[`{0}`](#laneway-{0})", command.get_name());
    let index = super::groups(&root).map(|(heading, commands)| {
        format!(
            "- **{heading}:** {}",
            Vec::from_iter(commands.iter().map(link)).join(", ")
        )
    });
    blocks.push(Vec::from_iter(index).join("\n"));
    blocks.push("## Options for every command".into());
    blocks.extend(table(&root));

    for (heading, commands) in super::groups(&root) {
        blocks.push(format!("## {heading}"));
        for command in commands {
            describe(command, command.get_name(), &mut blocks);
        }
    }
    blocks.join("\n\n") + "\n"
}

fn describe(command: &Command, path: &str, blocks: &mut Vec<String>) {
    blocks.push(format!("### laneway {path}"));
    blocks.push(format!("{}.", command.get_about().unwrap_or_default()));
    if !command.is_subcommand_required_set() {
        let examples = super::examples(path).map(|example| format!("laneway {example}\n"));
        blocks.push(format!("```sh\n{}```", String::from_iter(examples)));
    }
    blocks.extend(table(command));

    for inner in command.get_subcommands() {
        describe(inner, &format!("{path} {}", inner.get_name()), blocks);
    }
}

fn table(command: &Command) -> Option<String> {
    let rows = Vec::from_iter(
        command
            .get_arguments()
            .filter(|arg| !arg.is_hide_set())
            .map(row),
    );
    (!rows.is_empty())
        .then(|| format!("| Argument | Meaning |\n| --- | --- |\n{}", rows.join("\n")))
}

fn row(arg: &Arg) -> String {
    let takes_a_value = arg.get_action().takes_values();
    let value = match arg.get_value_names() {
        Some([name, ..]) => name.to_string(),
        Some([]) | None => arg.get_id().as_str().to_uppercase(),
    };
    let name = match arg.get_long() {
        Some(flag) if takes_a_value => format!("--{flag} {value}"),
        Some(flag) => format!("--{flag}"),
        None if arg.is_required_set() => value,
        None => format!("[{value}]"),
    };

    let mut meaning = Vec::from_iter(arg.get_help().map(ToString::to_string));
    if takes_a_value {
        let choices = Vec::from_iter(
            arg.get_possible_values()
                .iter()
                .map(|it| format!("`{}`", it.get_name())),
        );
        meaning.extend((!choices.is_empty()).then(|| format!("[one of {}]", choices.join(", "))));
        meaning.extend(
            arg.get_default_values()
                .iter()
                .filter(|_| !arg.is_hide_default_value_set())
                .map(|it| format!("[default: {}]", it.display())),
        );
    }
    meaning.extend(
        arg.get_env()
            .map(|name| format!("[variable: `{}`]", name.display())),
    );
    format!("| `{name}` | {} |", meaning.join(" ").replace('|', "\\|"))
}
