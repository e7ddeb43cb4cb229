//! `laneway init` writes a small batch file to start from.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use laneway_spec::batch_file::shell_word;
use serde_json::json;

use crate::global::Global;
use crate::out::{self, plain, say};

const EXAMPLE: &str = include_str!("../../examples/hello.yaml");

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it
    #[arg(default_value = "laneway.yaml")]
    file: PathBuf,
}

pub fn init(args: Args, global: &Global) -> Result<()> {
    let name = args.file.to_string_lossy();
    match std::fs::File::create_new(&args.file)
        .and_then(|mut file| file.write_all(EXAMPLE.as_bytes()))
    {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{name} already exists; name another file")
        }
        written => written.with_context(|| format!("cannot write {name}"))?,
    }

    if global.json {
        out::json(&json!({ "file": name }));
    } else {
        say!(
            "wrote {}; run it with `laneway run {}`",
            plain(&name),
            plain(&shell_word(&name))
        );
    }
    Ok(())
}
