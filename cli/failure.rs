//! Prints an error, and chooses the exit code for it.

use std::process::ExitCode;

use laneway_coordinator::store::StoreError;
use laneway_runtime::client::NoLeader;
use laneway_spec::yaml::FileError;
use serde_json::json;
use tonic::{Code, Status};

use crate::out::{self, note, plain};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done,
    Unsatisfied,
    Invalid,
    Parked,
    NoCoordinator,
    /// The exit code of a program that was run for the caller.
    Passed(u8),
}

/// A command that returns no exit code of its own has succeeded.
impl From<()> for Exit {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Done => 0,
            Exit::Unsatisfied => 1,
            Exit::Invalid => 2,
            Exit::Parked => 3,
            Exit::NoCoordinator => 4,
            Exit::Passed(code) => code,
        })
    }
}

fn classify(error: &anyhow::Error) -> (Exit, &'static str) {
    if let Some(no_leader) = error.downcast_ref::<NoLeader>() {
        return match no_leader {
            NoLeader::TokenRefused(_) => (Exit::NoCoordinator, "token_refused"),
            NoLeader::Standby(_) | NoLeader::Unreachable(_) => (Exit::NoCoordinator, "unreachable"),
        };
    }

    if let Some(store) = error.downcast_ref::<StoreError>() {
        return match store {
            StoreError::Full(_) => (Exit::NoCoordinator, "store_full"),
            StoreError::Fatal(_) => (Exit::Invalid, "store_unusable"),
            StoreError::Deposed | StoreError::Rejected | StoreError::Unknown(_) => {
                (Exit::NoCoordinator, "unreachable")
            }
        };
    }

    match error.downcast_ref::<Status>().map(Status::code) {
        None if error.is::<FileError>() => (Exit::Invalid, "invalid_file"),
        None | Some(Code::InvalidArgument) => (Exit::Invalid, "invalid"),
        Some(Code::NotFound) => (Exit::Invalid, "not_found"),
        Some(Code::FailedPrecondition) => (Exit::Invalid, "conflict"),
        Some(Code::Unauthenticated | Code::PermissionDenied) => {
            (Exit::NoCoordinator, "token_refused")
        }
        Some(Code::ResourceExhausted) => (Exit::NoCoordinator, "store_full"),
        Some(Code::DataLoss) => (Exit::NoCoordinator, "blob_store"),
        Some(_) => (Exit::NoCoordinator, "unreachable"),
    }
}

pub fn message(error: &anyhow::Error) -> String {
    error.downcast_ref::<Status>().map_or_else(
        || laneway_model::text::causes(error.as_ref()),
        |status| status.message().into(),
    )
}

pub fn print_error(error: &anyhow::Error, as_json: bool) -> Exit {
    let (exit, code) = classify(error);
    let in_file = error.downcast_ref::<FileError>();

    if as_json {
        let mut object = json!({ "code": code, "message": message(error) });
        if let Some(at) = in_file {
            object["file"] = at.file.as_str().into();
            object["line"] = at.line.into();
            object["column"] = at.column.into();
        }
        out::json(&json!({ "error": object }));
    } else if let Some(at) = in_file {
        note!("{}", at.draw(console::colors_enabled_stderr()));
    } else {
        note!(
            "{} {}",
            console::style("×").for_stderr().red(),
            plain(&message(error))
        );
    }
    exit
}

/// Prints clap's error. `--help` and `--version` come here too, since clap treats them as errors.
pub fn print_usage_error(error: &clap::Error) -> Exit {
    if error.use_stderr() && std::env::args_os().any(|word| word == "--json") {
        let text = error.render().to_string();
        let message = text
            .split("\n\n")
            .next()
            .unwrap_or("")
            .trim_start_matches("error: ")
            .split_whitespace();
        out::json(
            &json!({ "error": { "code": "usage", "message": message.collect::<Vec<_>>().join(" ") } }),
        );
    } else {
        _ = error.print();
    }
    if error.use_stderr() {
        Exit::Invalid
    } else {
        Exit::Done
    }
}
