//! Standard output and error. A reader that goes away is no error, and users' text never steers the terminal.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use serde::Serialize;

static FAILURE: OnceLock<io::Error> = OnceLock::new();

/// A line of the result, on stdout.
macro_rules! say {
    ($($arg:tt)*) => { $crate::out::write(format!("{}\n", format_args!($($arg)*)).as_bytes()) };
}

/// A line of progress or warning, on stderr.
macro_rules! note {
    ($($arg:tt)*) => { $crate::out::write_stderr(format!("{}\n", format_args!($($arg)*)).as_bytes()) };
}

pub(crate) use {note, say};

fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
    if !is_closed() {
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        _ = write(&mut stdout).and_then(|()| stdout.flush()).map_err(|error| FAILURE.set(error));
    }
}

pub fn write(bytes: &[u8]) {
    to_stdout(|stdout| stdout.write_all(bytes));
}

pub fn write_stderr(bytes: &[u8]) {
    _ = io::stderr().write_all(bytes);
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note!("warning: {}", plain(warning)));
}

/// One line, or indented on a terminal.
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

/// Nothing more can be written, so a command that only prints may stop.
pub fn is_closed() -> bool {
    FAILURE.get().is_some()
}

/// Why output was lost, unless it was only that the reader had seen enough.
pub fn failure() -> Option<&'static io::Error> {
    FAILURE.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
}

fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text for one line of a terminal, with control characters spelled out.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A lane's output for a terminal: lines and tabs stay, colours go, and other control characters are spelled out.
pub fn plain_output(text: &str) -> String {
    let (mut shown, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        let after_colour = || {
            rest.strip_prefix('[')?
                .trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
                .strip_prefix(['m', 'K'])
        };
        match c {
            '\x1b' if after_colour().is_some() => rest = after_colour().unwrap_or(rest),
            '\r' if rest.starts_with('\n') => {}
            '\r' => shown.push('\n'),
            '\n' | '\t' => shown.push(c),
            c if is_unsafe(c) => shown.extend(c.escape_default()),
            c => shown.push(c),
        }
    }
    shown
}

/// Turns bytes that come in pieces into text, without breaking a character that two pieces share.
#[derive(Default)]
pub struct Decoder(Vec<u8>);

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.0.extend_from_slice(bytes);
        let unfinished = self.0.utf8_chunks().last().map(|chunk| chunk.invalid());
        let unfinished =
            unfinished.filter(|tail| std::str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()));
        let tail = self.0.split_off(self.0.len() - unfinished.map_or(0, <[u8]>::len));
        String::from_utf8_lossy(&std::mem::replace(&mut self.0, tail)).into_owned()
    }

    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.0)).into_owned()
    }
}
