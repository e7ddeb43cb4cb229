//! Takes out of Markdown what a forge does not show, since nobody who read the page has seen it.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag};

/// Characters that have no shape: controls, marks of direction, fillers, selectors and tags.
fn is_invisible(character: char) -> bool {
    (character.is_control() && !matches!(character, '\n' | '\t'))
        || matches!(
            character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}'
            | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
            | '\u{e0000}'..='\u{e0fff}'
        )
}

/// One joiner or selector stays after a character whose shape it may change, as in an emoji or in
/// Persian.
pub fn without_invisible_characters(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let shapes = || match (shown.chars().next_back(), character) {
            (Some('\u{fe0f}'), '\u{200d}') => true,
            (Some(before), '\u{200c}' | '\u{200d}' | '\u{fe0f}') => {
                !before.is_ascii() && !is_invisible(before)
            }
            _ => false,
        };
        if !is_invisible(character) || shapes() {
            shown.push(character);
        }
    }
    shown
}

/// The text between the tags, and the addresses of links and images.
fn text_of_html(mut html: &str) -> String {
    let mut shown = String::new();
    while let Some((text, markup)) = html.split_once('<') {
        shown += text;
        let end = match markup.chars().next() {
            _ if markup.starts_with("!--") => markup.find("-->").map(|at| at + 3),
            Some('a'..='z' | 'A'..='Z' | '/' | '!' | '?') => end_of_tag(markup),
            Some(_) | None => {
                shown.push('<');
                Some(0)
            }
        };

        let (tag, rest) = markup.split_at(end.unwrap_or(markup.len()));
        shown.extend(address_in(tag).map(|address| format!("({address})")));
        if tag.starts_with("br") {
            shown.push(' ');
        }
        html = rest;
    }
    shown + html
}

/// A `>` in a quoted value does not end its tag.
fn end_of_tag(markup: &str) -> Option<usize> {
    let mut quote = None;
    let is_the_end = |character| match (quote, character) {
        (None, '>') => true,
        (None, '"' | '\'') => quote.replace(character).is_some(),
        (Some(open), _) if open == character => quote.take().is_none(),
        _ => false,
    };
    markup.find(is_the_end).map(|at| at + 1)
}

fn address_in(tag: &str) -> Option<&str> {
    let name = [("img ", " src=\""), ("a ", " href=\"")]
        .into_iter()
        .find(|(start, _)| tag.starts_with(start))?
        .1;
    let (address, _) = tag.split_once(name)?.1.split_once('"')?;
    Some(address).filter(|it| is_an_address(it))
}

fn is_an_address(text: &str) -> bool {
    !text.is_empty() && !text.contains(char::is_whitespace)
}

pub fn visible(markdown: &str) -> String {
    let mut edits: Vec<(Range<usize>, String)> = Vec::new();
    let mut parser = Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter();
    // For each open link, where its text ends so far, and how it is to be closed.
    let mut links: Vec<(usize, Option<String>)> = Vec::new();

    for (event, range) in &mut parser {
        let source = &markdown[range.clone()];
        if let Event::End(pulldown_cmark::TagEnd::Link) = event {
            let (text_end, closing) = links.pop().unwrap_or_default();
            edits.extend(closing.map(|closing| (text_end..range.end, closing)));
        }
        if let Some((text_end, _)) = links.last_mut() {
            *text_end = range.end.max(*text_end);
        }

        match event {
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => {
                edits.push((range, text_of_html(source)))
            }
            Event::Start(Tag::Image { dest_url, .. }) => {
                let address = if is_an_address(&dest_url) {
                    &dest_url
                } else {
                    ""
                };
                edits.push((range, format!("![]({address})")));
            }
            Event::Start(Tag::Link {
                link_type,
                dest_url,
                title,
                ..
            }) => {
                let address = if is_an_address(&dest_url) {
                    &dest_url
                } else {
                    ""
                };
                let stays = match link_type {
                    LinkType::Inline => title.is_empty() && !address.is_empty(),
                    LinkType::Autolink | LinkType::Email => true,
                    _ => false,
                };
                links.push((range.start + 1, (!stays).then(|| format!("]({address})"))));
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) if info.contains(' ') => {
                let line = source.lines().next().unwrap_or_default();
                let fence = line.len() - line.trim_start_matches(['`', '~', ' ']).len();
                let language = info.split(' ').next().unwrap_or_default();
                edits.push((
                    range.start + fence..range.start + line.len(),
                    language.into(),
                ));
            }
            Event::Text(text) if source.starts_with('&') && text.chars().all(is_invisible) => {
                edits.push((range, String::new()));
            }
            _ => {}
        }
    }

    edits.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
    let mut shown = String::with_capacity(markdown.len());
    let mut done = 0;
    for (range, replacement) in edits {
        if range.start >= done {
            shown += &markdown[done..range.start];
            shown += &replacement;
            done = range.end;
        }
    }
    shown += &markdown[done..];

    // A link's definition is not shown, and each link that used one now has its own address.
    if parser.reference_definitions().iter().next().is_some() {
        shown = without_definitions(&shown);
    }
    without_invisible_characters(&shown)
}

/// Drops each line that the parser takes for no part of any block.
fn without_definitions(markdown: &str) -> String {
    let events = Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter();
    let is_a_leaf = |event: &Event<'_>| {
        !matches!(
            event,
            Event::Start(Tag::List(_) | Tag::Item | Tag::BlockQuote(_)) | Event::End(_)
        )
    };
    let mut leaves = events
        .filter(|(event, _)| is_a_leaf(event))
        .map(|(_, range)| range)
        .peekable();

    let mut start = 0;
    let is_shown = |line: &&str| {
        let range = start..start + line.len();
        start = range.end;
        while leaves.next_if(|leaf| leaf.end <= range.start).is_some() {}
        !line.contains(char::is_alphanumeric)
            || leaves.peek().is_some_and(|leaf| leaf.start < range.end)
    };
    markdown.split_inclusive('\n').filter(is_shown).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn what_the_page_does_not_show_is_taken_out() {
        for hidden in [
            "Before <!-- SECRET --> after",
            "Before\n\n<!--\nSECRET\n\nSECRET\n-->\nafter",
            "Before after\n\n<!-- SECRET",
            "> Before <!-- SECRET\n> SECRET --> after",
            "Before <span title=\"a > SECRET\">after</span>",
            "Before <?SECRET?> after <SECRET>",
            "Before ![SECRET](https://a.test/b.png \"SECRET\") after",
            "Before <img alt=\"SECRET\" src=\"https://a.test/b.png\"> after",
            "Before [**after**](https://a.test \"SECRET\")",
            "Before [after](<SECRET SECRET>)",
            "Before [after][SECRET]\n\n[SECRET]: https://a.test \"SECRET\"",
            "Before [after]\n\n[after]: https://a.test \"SECRET\"\n[after]: # (SECRET)",
            "Before\n\n[//]: # (SECRET)\n[//]: # (SECRET)\n\n- [//]: # (SECRET)\n\nafter",
            "Before\n```sh SECRET\nafter\n```",
        ] {
            let shown = visible(hidden);
            assert!(
                !shown.contains("SECRET") && shown.contains("Before") && shown.contains("after"),
                "{shown:?}"
            );
        }
        assert_eq!(
            visible("a\u{200b}\u{e0041}\u{202e}b&#xE0041;c\u{1b}"),
            "abc"
        );
    }

    #[test]
    fn what_the_page_shows_stays_as_it_was_written() {
        for shown in [
            "Use `<!-- this -->`, and `Vec<String>`, if a < b & c > d.",
            "```html\n<!-- a comment -->\n<b>bold</b>\n```\n\n    <!-- indented -->\n",
            "- [ ] a [link](https://a.test), <https://b.test>\n1.\n",
            "| a | b |\n| - | - |\n| 1 | 2 |\n\n# Title\n\n---\n",
            "👩\u{200d}💻 ❤\u{fe0f}\u{200d}🔥 می\u{200c}خواهم\ttab",
        ] {
            assert_eq!(visible(shown), shown);
        }
        assert_eq!(
            visible("<details><summary>Log</summary>a<br>b</details>"),
            "Loga b"
        );
        assert_eq!(
            visible("[a][a] [a]\n\n[a]: https://a.test"),
            "[a](https://a.test) [a](https://a.test)\n\n"
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_markup_is_read_and_leaves_nothing_invisible(text in "(<!--|-->|<a href=\"|\"|>|<|\\[|\\]|\\(|\\)|!|: |```|`|\n|\n\n| |é|x|\u{200b}|&#8203;|- ){0,30}") {
            let has_one = visible(&text).contains('\u{200b}');
            prop_assert!(!has_one);
        }
    }
}
