//! `laneway completions` prints a shell's completion script.

use clap_complete::Shell;
use serde_json::json;

use crate::global::Global;
use crate::out;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to write it for
    shell: Shell,
}

pub fn completions(args: Args, global: &Global) {
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut crate::help::command(),
        "laneway",
        &mut script,
    );
    if global.json {
        out::json(
            &json!({ "shell": args.shell.to_string(), "script": String::from_utf8_lossy(&script) }),
        )
    } else {
        out::write(&script)
    }
}
