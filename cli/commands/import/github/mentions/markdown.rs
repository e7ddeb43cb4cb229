//! The lines of an issue's text that say something: not code, not a comment, and not struck out.

use std::borrow::Cow;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Heading(usize),
    Bullet,
    Quote,
    Text,
}

pub struct Line<'a> {
    pub kind: Kind,
    /// Without its marker.
    pub text: Cow<'a, str>,
    pub whole: &'a str,
}

pub fn lines(body: &str) -> impl Iterator<Item = Line<'_>> {
    let (mut fence, mut in_a_comment) = (None::<&str>, false);
    body.lines().filter_map(move |whole| {
        let (kind, text) = unmarked(whole.trim());
        let run = ["`", "~"].map(|mark| &text[..text.len() - text.trim_start_matches(mark).len()]);
        let run = run.into_iter().find(|run| run.len() >= 3 && !in_a_comment);
        match (fence, run) {
            (Some(open), Some(run)) if run.starts_with(open) && text == run => fence = None,
            (Some(_), _) => {}
            (None, Some(run)) if run.starts_with('~') || !text[run.len()..].contains('`') => fence = Some(run),
            (None, _) => {
                let text = visible(text, &mut in_a_comment);
                return text.contains(char::is_alphanumeric).then_some(Line { kind, text, whole });
            }
        }
        None
    })
}

fn unmarked(line: &str) -> (Kind, &str) {
    if line.starts_with('>') {
        return (Kind::Quote, line.trim_start_matches(['>', ' ']));
    }
    let after = |rest: &'_ str| rest.starts_with([' ', '\t']) || rest.is_empty();
    let title = line.trim_start_matches('#');
    if (1..=6).contains(&(line.len() - title.len())) && after(title) {
        return (Kind::Heading(line.len() - title.len()), title.trim_start());
    }
    let numbered = Some(line.trim_start_matches(|c: char| c.is_ascii_digit())).filter(|rest| rest.len() < line.len());
    let item = numbered.map_or(line.strip_prefix(['-', '*', '+', '•']), |rest| rest.strip_prefix(['.', ')']));
    let (kind, text) =
        item.filter(|rest| after(rest)).map_or((Kind::Text, line), |rest| (Kind::Bullet, rest.trim_start()));
    let unboxed = ["[ ]", "[x]", "[X]"].iter().find_map(|mark| text.strip_prefix(mark));
    unboxed.map_or((kind, text), |rest| (Kind::Bullet, rest.trim_start()))
}

/// Code in a line leaves a word, so that what follows it does not start the line.
fn visible<'a>(mut rest: &'a str, in_a_comment: &mut bool) -> Cow<'a, str> {
    if !*in_a_comment && !rest.contains(['`', '~', '<']) {
        return rest.into();
    }
    let mut shown = String::new();
    loop {
        if *in_a_comment {
            let Some((_, after)) = rest.split_once("-->") else { return shown.into() };
            (rest, *in_a_comment) = (after, false);
        }
        let Some(at) = rest.find(['`', '~', '<']) else { return (shown + rest).into() };
        shown += &rest[..at];
        rest = &rest[at..];
        let span = |mark: &str| Some(rest.strip_prefix(mark)?.split_once(mark)?.1);
        rest = if let Some(after) = rest.strip_prefix("<!--") {
            *in_a_comment = true;
            after
        } else if let Some(after) = span("``").or_else(|| span("`")) {
            shown += " code ";
            after
        } else {
            shown.push(' ');
            span("~~").unwrap_or(&rest[1..])
        };
    }
}
