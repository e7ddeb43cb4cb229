//! Small helpers for messages.

use std::borrow::Cow;

/// The word among `known` that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let allowed = (word.len() / 3).clamp(1, 3);
    known
        .into_iter()
        .filter(|other| other.len().abs_diff(word.len()) <= allowed)
        .map(|other| (strsim::osa_distance(&word, &other.to_lowercase()), other))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, other)| other)
}

/// The end of a sentence that offers the nearest word, or nothing.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, known)
        .map(|other| format!("; did you mean `{other}`?"))
        .unwrap_or_default()
}

/// A number with its noun, as in `1 lane`, `2 lanes` or `2 batches`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number if noun.ends_with("ch") || noun.ends_with('x') => format!("{number} {noun}es"),
        number => format!("{number} {noun}s"),
    }
}

/// At most `bytes` of `text`, with a mark where it was cut.
pub fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    format!(
        "{}…",
        &text[..text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()))]
    )
    .into()
}

/// Quotes the text as one word for a POSIX shell.
pub fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// An error and its causes on one line, without the repeats that layered libraries make.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string)
    {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Puts text between tags of this name that it cannot close, since they are longer than any in it.
pub fn enclose(name: &str, text: &str) -> String {
    let lower = text.to_lowercase();
    let length = |(at, name): (usize, &str)| {
        let after = lower[at + name.len()..].bytes();
        after.take_while(|byte| *byte == b'x').count() + 1
    };
    let longest = lower.match_indices(name).map(length).max();

    let tag = format!("{name}{}", "x".repeat(longest.unwrap_or(0)));
    format!("<{tag}>\n{}\n</{tag}>", text.trim_end())
}
