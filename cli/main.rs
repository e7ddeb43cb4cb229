//! The entry point of `laneway`: it parses the command line and runs the command.

mod batch_file;
mod checks;
mod client;
mod commands;
mod dashboard;
mod failure;
mod fleet_file;
mod global;
mod help;
mod in_process;
mod listen;
mod out;
mod show;
mod signals;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code)]
mod static_libc;

use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{FromArgMatches, Parser};
use commands::Command;
use global::Global;

/// glibc's allocator took a sixth of a busy coordinator's time.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Works through a backlog of coding-agent runs and commands ("lanes"), on one machine or a fleet.
#[derive(Parser)]
#[command(name = "laneway", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

fn parse() -> Result<Cli, clap::Error> {
    let matches = help::command().try_get_matches()?;
    let mut cli = Cli::from_arg_matches(&matches)?;
    cli.global.has_coordinator_flag =
        matches.value_source("coordinator") == Some(ValueSource::CommandLine);
    Ok(cli)
}

fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    static_libc::use_built_in_lookups();

    // Each command of an isolated lane starts through this binary, and needs none of the rest.
    if std::env::args_os()
        .nth(1)
        .is_some_and(|word| word == laneway_worker::isolation::CONFINE)
    {
        return laneway_worker::isolation::confine(
            &std::env::args_os().skip(2).collect::<Vec<_>>(),
        );
    }

    if let [_, word, order] = &Vec::from_iter(std::env::args_os())[..]
        && word == laneway_worker::agents::ACP_CLIENT
    {
        return laneway_worker::agents::run_acp_client(order.as_ref());
    }

    let Cli { command, global } = match parse() {
        Ok(cli) => cli,
        Err(error) => return failure::print_usage_error(&error).into(),
    };
    let exit = command
        .execute(&global)
        .unwrap_or_else(|error| failure::print_error(&error, global.json));

    match out::failure() {
        Some(error) => {
            failure::print_error(&anyhow::anyhow!("cannot write the output: {error}"), false).into()
        }
        None => exit.into(),
    }
}
