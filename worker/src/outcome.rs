//! How an attempt ended: from its exit status, and from the file that it may leave at `LANEWAY_RESULT`.

use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use laneway_proto::{Ending, Report};
use laneway_shared::encoding::decode;
use laneway_shared::limits::{DETAIL_BYTES, RESULT_BYTES};
use laneway_shared::text::clip;
use serde::Deserialize;

use crate::watchdog::Exit;

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Said {
    outcome: Option<Outcome>,
    detail: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Succeeded,
    Failed,
    Error,
    NotNeeded,
    NeedsHuman,
}

pub fn report(ending: Ending, detail: impl AsRef<str>) -> Report {
    Report { ending: ending.into(), detail: clip(detail.as_ref(), DETAIL_BYTES).into_owned(), ..Report::default() }
}

pub fn judge(exit: Exit, program: &str, dir: &Path, result: &Path) -> Report {
    let cause = |errno| std::io::Error::from_raw_os_error(errno).kind();
    let (ending, detail, exit_code) = match exit {
        Exit::Code(0) => (Ending::Succeeded, String::new(), Some(0)),
        Exit::Code(code) => (Ending::Failed, format!("exit code {code}"), Some(code)),
        Exit::Signal(signal) => (Ending::Failed, format!("killed by signal {signal}{}", signal_name(signal)), None),
        // A command that cannot be run is the lane's own fault, and has the exit code that a shell would give it.
        Exit::NoProgram(libc::ENOENT) => (Ending::Failed, format!("command not found: {program}"), Some(127)),
        Exit::NoProgram(errno) => (Ending::Failed, format!("cannot run {program}: {}", cause(errno)), Some(126)),
        Exit::NoFolder(libc::ENOENT) => (Ending::Failed, format!("its worker has no folder {}", dir.display()), None),
        Exit::NoFolder(errno) => (Ending::Failed, format!("cannot enter {}: {}", dir.display(), cause(errno)), None),
        Exit::NoProcess(errno) => return report(Ending::Error, format!("cannot start a process: {}", cause(errno))),
        Exit::Unguarded | Exit::Expired => return report(Ending::Lost, "its worker's watchdog died"),
    };
    let said = match read(result) {
        Ok(said) => said,
        Err(cause) => {
            return Report { exit_code, ..report(Ending::Error, format!("the file at LANEWAY_RESULT {cause}")) };
        }
    };
    let ending = match said.outcome {
        None => ending,
        Some(Outcome::Succeeded) => Ending::Succeeded,
        Some(Outcome::Failed) => Ending::Failed,
        Some(Outcome::Error) => Ending::Error,
        Some(Outcome::NotNeeded) => Ending::NotNeeded,
        Some(Outcome::NeedsHuman) => Ending::NeedsHuman,
    };
    Report { exit_code, ..report(ending, said.detail.unwrap_or(detail)) }
}

fn read(path: &Path) -> Result<Said, String> {
    // A named pipe there must not hang the worker.
    let file = match std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Said::default()),
        file => file,
    };
    let mut bytes = Vec::new();
    let size = file.and_then(|file| file.take(RESULT_BYTES as u64 + 1).read_to_end(&mut bytes));
    if size.map_err(|error| format!("cannot be read: {error}"))? > RESULT_BYTES {
        return Err("is above the limit of 1 MiB".into());
    }
    let text = decode(bytes).map_err(|error| format!("cannot be read: {error}"))?;
    match text.trim_start().chars().next() {
        Some('{') => serde_json::from_str(&text).map_err(|error| format!("is not a result: {error}")),
        Some(_) => Err("is not a JSON object".into()),
        None => Err("is empty".into()),
    }
}

fn signal_name(signal: i32) -> &'static str {
    match signal {
        libc::SIGHUP => " (SIGHUP)",
        libc::SIGINT => " (SIGINT)",
        libc::SIGABRT => " (SIGABRT)",
        libc::SIGKILL => " (SIGKILL), perhaps for want of memory",
        libc::SIGSEGV => " (SIGSEGV)",
        libc::SIGPIPE => " (SIGPIPE)",
        libc::SIGTERM => " (SIGTERM)",
        _ => "",
    }
}
