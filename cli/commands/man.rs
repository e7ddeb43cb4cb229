//! `laneway man` writes a man page for each command.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use laneway_model::text::count;
use serde_json::json;

use crate::global::Global;
use crate::out::{self, plain, say};

#[derive(clap::Args)]
pub struct Args {
    /// Where they go, such as /usr/local/share/man/man1. It is made if need be.
    #[arg(required_unless_present = "markdown")]
    folder: Option<PathBuf>,
    /// Print the reference of all commands as one page
    #[arg(long, conflicts_with = "folder")]
    markdown: bool,
}

pub fn man(Args { folder, .. }: Args, global: &Global) -> Result<()> {
    let Some(folder) = folder else {
        out::write(crate::help::reference().as_bytes());
        return Ok(());
    };
    let mut root = crate::help::command().disable_help_subcommand(true);
    root.build();
    let mut pages = Vec::new();
    let written = std::fs::create_dir_all(&folder).and_then(|()| write(&root, &folder, &mut pages));
    written.with_context(|| format!("cannot write the man pages to {}", folder.display()))?;

    if global.json {
        out::json(&json!({ "pages": pages }));
    } else {
        say!(
            "wrote {} to {}",
            count(pages.len(), "page"),
            plain(&folder.to_string_lossy())
        );
    }
    Ok(())
}

fn write(command: &clap::Command, folder: &Path, pages: &mut Vec<String>) -> std::io::Result<()> {
    let page = clap_mangen::Man::new(command.clone())
        .source(concat!("laneway ", env!("CARGO_PKG_VERSION")));
    pages.push(
        page.manual("Laneway")
            .generate_to(folder)?
            .to_string_lossy()
            .into_owned(),
    );
    command
        .get_subcommands()
        .filter(|inner| !inner.is_hide_set())
        .try_for_each(|inner| write(inner, folder, pages))
}
