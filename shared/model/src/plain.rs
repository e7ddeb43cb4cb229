//! Makes users' text fit to show, so that it steers no terminal and reorders no line.

use std::borrow::Cow;

fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text for one line of a terminal, with control characters spelled out.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if is_unsafe(c) {
                c.escape_default().to_string()
            } else {
                c.into()
            }
        })
        .collect()
}

/// A lane's output for a terminal: lines and tabs stay, colours go, and other control characters
/// are spelled out.
pub fn plain_output(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut rest = text;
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
        let unfinished = unfinished.filter(|tail| {
            std::str::from_utf8(tail).is_err_and(|error| error.error_len().is_none())
        });
        let tail = self
            .0
            .split_off(self.0.len() - unfinished.map_or(0, <[u8]>::len));
        String::from_utf8_lossy(&std::mem::replace(&mut self.0, tail)).into_owned()
    }

    /// How many bytes wait for the rest of their character.
    pub fn pending(&self) -> usize {
        self.0.len()
    }

    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.0)).into_owned()
    }
}
