//! `laneway init` writes a batch file to start from. In a clone, that is an open batch on its issues.

mod project;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use laneway_model::ids::to_id;
use laneway_model::plain::plain;
use laneway_spec::batch_file::shell_word;
use laneway_worker::agents;
use serde_json::{Value, json};

use self::project::{Remote, Tests};
use crate::batch_file::USUAL;
use crate::global::Global;
use crate::out::{self, note, say};

const EXAMPLE: &str = include_str!("../../../examples/hello.yaml");
const LABEL: &str = "laneway";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it
    #[arg(default_value = USUAL)]
    file: PathBuf,
    /// Write a few commands to try, even in a clone
    #[arg(long)]
    example: bool,
}

pub async fn init(args: Args, global: &Global) -> Result<()> {
    let name = args.file.to_string_lossy();
    let root = project::root().filter(|_| !args.example);
    let remote = match &root {
        Some(_) => project::remote()
            .await
            .inspect_err(|cause| note!("note: {}, so this is an example", plain(cause)))
            .ok(),
        None => None,
    };
    let tests = root.as_deref().and_then(project::tests);
    let text = remote
        .as_ref()
        .map_or(EXAMPLE.into(), |remote| open_batch(remote, tests.as_ref()));

    match std::fs::File::create_new(&args.file).and_then(|mut file| file.write_all(text.as_bytes()))
    {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{name} already exists; name another file")
        }
        written => written.with_context(|| format!("cannot write {name}"))?,
    }

    let argument = if args.file == Path::new(USUAL) {
        String::new()
    } else {
        format!(" {}", plain(&shell_word(&name)))
    };
    match remote {
        _ if global.json => out::json(&json!({ "file": name })),
        Some(remote) => print_next_steps(&name, &argument, &remote, tests.as_ref()),
        None => say!(
            "wrote {}; run it with `laneway run{argument}`",
            plain(&name)
        ),
    }
    Ok(())
}

/// The first agent that is ready to work, or else that is installed.
fn agent() -> &'static str {
    let offers = agents::offers();
    let readiness = |name: &&str| {
        offers
            .iter()
            .find(|it| it.program == *name)
            .map(|it| it.login || it.key)
    };
    let names = agents::ALL.map(|agent| agent.name);
    names
        .into_iter()
        .rev()
        .max_by_key(readiness)
        .unwrap_or(names[0])
}

fn open_batch(remote: &Remote, tests: Option<&Tests>) -> String {
    // JSON's quoting is always valid YAML.
    let quoted = |text: &str| Value::from(text).to_string();
    let name = to_id(remote.name.rsplit('/').next().unwrap_or_default());
    let repo = match &remote.forge {
        Some((kind, api_url)) => format!(
            "\n  url: {}\n  forge: {{ kind: {kind}, api_url: {} }}",
            quoted(&remote.url),
            quoted(api_url)
        ),
        None => format!(" {}", quoted(&remote.url)),
    };
    let checks = match tests {
        Some(Tests {
            setup: Some(setup),
            verify,
        }) => format!("  setup: {setup}\n  verify: {verify}"),
        Some(Tests {
            setup: None,
            verify,
        }) => format!("  verify: {verify}"),
        None => "  # verify: make test".into(),
    };

    format!(
        "# `laneway run` takes each issue with this label, opens a pull request for it, and answers its reviews.
name: {}
repo:{repo}
source: {{ label: {LABEL} }}

# In dollars: the cap for each day, and below it that for each issue.
budget: {{ day_usd: 20 }}

defaults:
  agent: {}
  cost: {{ max: 5 }}
  # With `merge`, Laneway also merges each pull request once it is ready.
  land: pr
  # A change must pass `verify` in a clean checkout before it is pushed.
{checks}
",
        quoted(&name),
        agent()
    )
}

fn print_next_steps(name: &str, argument: &str, remote: &Remote, tests: Option<&Tests>) {
    say!(
        "wrote {}: `{}` works on the issues of {}, for up to $20 a day",
        plain(name),
        agent(),
        plain(&remote.name)
    );
    match tests {
        Some(tests) => say!("each change must pass `{}`", tests.verify),
        None => note!(
            "warning: no test command was found, so changes are not verified until you write `verify` there"
        ),
    }

    let is_gitea = remote
        .forge
        .as_ref()
        .is_some_and(|(kind, _)| *kind == "gitea");
    let variable = if is_gitea {
        laneway_forge::GITEA_TOKEN
    } else {
        laneway_forge::GITHUB_TOKENS[0]
    };
    say!("\nnext:");
    if laneway_coordinator::sources::forge_token(variable, None).is_err() {
        say!(
            "  export {variable}={}",
            if is_gitea { "…" } else { "$(gh auth token)" }
        );
    }
    say!("  laneway run{argument}\n  and give an issue the label `{LABEL}`");
}
