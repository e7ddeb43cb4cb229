//! `laneway lane` lets a running lane ask its worker for money, permits and database rows.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use anyhow::{Context, Result};
use laneway_model::money::Usd;
use laneway_worker::lane_socket::{self, Caller};
use serde_json::json;

use crate::failure::Exit;
use crate::global::Global;
use crate::out::{self, note, plain};
use crate::show;

#[derive(clap::Subcommand)]
pub enum LaneCommand {
    /// Ask before spending. Exit 0: it is booked. Exit 3: it must not be spent
    Spend {
        /// Dollars, such as 0.25
        #[arg(value_parser = Usd::parse_charge, allow_negative_numbers = true)]
        usd: Usd,
    },
    /// Say that this lane's prefix is warm, so that the others which have it may start
    Warm,
    /// Run a command under one of the machine's --heavy permits
    Heavy(Wrapped),
    /// Run a command that only waits, and give up the --active permit meanwhile
    Yield(Wrapped),
    /// Run one statement on the lane's `database`, and print its rows
    Sql {
        #[arg(allow_hyphen_values = true)]
        statement: String,
    },
}

#[derive(clap::Args)]
pub struct Wrapped {
    /// The program and its arguments. Its exit code is passed on
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

pub fn lane(call: LaneCommand, global: &Global) -> Result<Exit> {
    let caller = Caller::from_env()
        .context("`laneway lane` works only inside a lane, where LANEWAY_SOCKET is set")?;
    match call {
        LaneCommand::Spend { usd } => {
            let refusal = caller.call(lane_socket::LaneRequest::Spend(usd)).err();
            if global.json {
                out::json(
                    &json!({ "allowed": refusal.is_none(), "usd": show::json::dollars(usd), "message": refusal }),
                );
            }
            if let Some(cause) = &refusal {
                note!("laneway: {usd} must not be spent: {}", plain(cause));
            }
            Ok(if refusal.is_none() {
                Exit::Done
            } else {
                Exit::Parked
            })
        }
        LaneCommand::Warm => {
            caller
                .call(lane_socket::LaneRequest::Warm)
                .map_err(anyhow::Error::msg)?;
            if global.json {
                out::json(&json!({ "warm": true }));
            }
            Ok(Exit::Done)
        }
        LaneCommand::Sql { statement } => sql(&statement, global.json),
        LaneCommand::Heavy(Wrapped { words }) if std::env::var_os(lane_socket::HEAVY).is_some() => {
            Ok(run(&words, None))
        }
        LaneCommand::Heavy(Wrapped { words }) => {
            run_with_permit(&caller, lane_socket::LaneRequest::Heavy, || {
                run(&words, Some(lane_socket::HEAVY))
            })
        }
        LaneCommand::Yield(Wrapped { words }) => {
            run_with_permit(&caller, lane_socket::LaneRequest::Yield, || {
                run(&words, None)
            })
        }
    }
}

fn sql(statement: &str, json: bool) -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let answer = runtime.block_on(laneway_worker::ask_database(statement))?;
    if json {
        out::json(&answer);
        return Ok(Exit::Done);
    }

    for row in answer["rows"].as_array().into_iter().flatten() {
        let cells = row
            .as_array()
            .into_iter()
            .flatten()
            .map(|cell| plain(cell.as_str().unwrap_or("")));
        out::say!("{}", cells.collect::<Vec<_>>().join("\t"));
    }

    if answer["truncated"] == true {
        note!("laneway: there is more than an answer may hold");
    }
    Ok(Exit::Done)
}

fn run_with_permit(
    caller: &Caller,
    call: lane_socket::LaneRequest,
    run: impl FnOnce() -> Exit,
) -> Result<Exit> {
    let granted = caller.call(call).map_err(anyhow::Error::msg)?;
    let exit = run();
    granted.finish().map(|()| exit).map_err(anyhow::Error::msg)
}

/// Runs the program, with the variable `mark` set if given, and returns the exit code that a shell
/// would.
fn run(words: &[OsString], mark: Option<&str>) -> Exit {
    let code = match Command::new(&words[0])
        .args(&words[1..])
        .envs(mark.map(|name| (name, "1")))
        .status()
    {
        Ok(status) => status
            .code()
            .unwrap_or_else(|| 128 + status.signal().unwrap_or(0)),
        Err(error) => {
            note!(
                "laneway: cannot run {}: {error}",
                plain(&words[0].to_string_lossy())
            );
            if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            }
        }
    };
    Exit::Passed(code as u8)
}
