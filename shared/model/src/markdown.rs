//! Puts other people's text into Markdown that a forge will show.

/// An agent's Markdown as a quote, in which it cannot hide text, load an image or call anyone. A
/// block of code that it leaves open ends with the quote.
pub fn quote(text: &str) -> String {
    let text = text.replace('<', "&lt;").replace("![", "!\\[");
    let mut tamed = String::new();
    for (at, character) in text.char_indices() {
        tamed.push(character);
        if character == '@' && !text[..at].ends_with(char::is_alphanumeric) {
            tamed.push('\u{200b}');
        }
    }

    let tamed = tamed.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "");
    Vec::from_iter(tamed.lines().map(|line| format!("> {line}"))).join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_agents_words_hide_nothing_and_call_nobody() {
        assert_eq!(
            super::quote("Ask @ann or a@b.test <!-- laneway x -->\n![x](u)"),
            "> Ask @\u{200b}ann or a@b.test &lt;!-- laneway x -->\n> !\\[x](u)"
        );
    }
}
