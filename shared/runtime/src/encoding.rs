//! Turns a file's bytes into text, however an editor saved it.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct NotText {
    pub line: usize,
    pub cause: &'static str,
}

/// Reads UTF-8, or UTF-16 by its byte-order mark, and makes every line end in `\n`.
pub fn decode(bytes: Vec<u8>) -> Result<String, NotText> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    let fault = |at: usize, cause| {
        Err(NotText {
            line: 1 + text[..at].matches('\n').count(),
            cause,
        })
    };
    if let Some(at) = text.find('\0') {
        return fault(
            at,
            "this is a binary file, or UTF-16 with no byte-order mark; save it as UTF-8",
        );
    }

    if let Some(at) = text.find(char::REPLACEMENT_CHARACTER)
        && is_damaged
    {
        return fault(
            at,
            "this is not UTF-8 or UTF-16 text, or it is cut short; save the file as UTF-8",
        );
    }

    let text = text.trim_start_matches('\u{feff}');
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.into()
    })
}
