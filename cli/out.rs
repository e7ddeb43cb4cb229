//! Writes to standard output and standard error. A reader that goes away is no error.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

pub use laneway_model::plain::{Decoder, plain, plain_output};
use serde::Serialize;

static FAILURE: OnceLock<io::Error> = OnceLock::new();

/// Prints a line of the result, on stdout.
macro_rules! say {
    ($($arg:tt)*) => { $crate::out::write(format!("{}\n", format_args!($($arg)*)).as_bytes()) };
}

/// Prints a line of progress or a warning, on stderr.
macro_rules! note {
    ($($arg:tt)*) => { $crate::out::write_stderr(format!("{}\n", format_args!($($arg)*)).as_bytes()) };
}

pub(crate) use {note, say};

fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
    if !is_closed() {
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        _ = write(&mut stdout)
            .and_then(|()| stdout.flush())
            .map_err(|error| FAILURE.set(error));
    }
}

pub fn write(bytes: &[u8]) {
    to_stdout(|stdout| stdout.write_all(bytes));
}

pub fn write_stderr(bytes: &[u8]) {
    _ = io::stderr().write_all(bytes);
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        note!("warning: {}", plain(warning));
    }
}

/// Prints JSON on one line, or indented on a terminal.
pub fn json(value: &impl Serialize) {
    let indent = io::stdout().is_terminal();
    to_stdout(|stdout| {
        if indent {
            serde_json::to_writer_pretty(&mut *stdout, value)
        } else {
            serde_json::to_writer(&mut *stdout, value)
        }?;
        stdout.write_all(b"\n")
    });
}

/// True once nothing more can be written, so a command that only prints may stop.
pub fn is_closed() -> bool {
    FAILURE.get().is_some()
}

/// Why output was lost, unless it was only that the reader had seen enough.
pub fn failure() -> Option<&'static io::Error> {
    FAILURE
        .get()
        .filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
}
