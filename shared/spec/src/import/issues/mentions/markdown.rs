//! Splits an issue's Markdown into the lines that GitHub shows as prose.
//!
//! Code, comments and struck-out text are left out, since none of them states a dependency.

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd};

/// The HTML elements whose content is code, or is struck out.
const HIDING_ELEMENTS: [&str; 5] = ["code", "pre", "del", "s", "strike"];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    Heading(usize),
    /// The first line of a list item.
    Bullet,
    /// The same, with a box that is not ticked.
    Task,
    Quote,
    #[default]
    Text,
}

pub struct Line<'a> {
    pub kind: Kind,
    /// The line's words, without markup. A link's address follows its text, in parentheses.
    pub text: String,
    /// The line as it was written, for a warning to quote.
    pub source: &'a str,
}

pub fn lines(body: &str) -> Vec<Line<'_>> {
    let mut collector = LineCollector {
        body,
        ..LineCollector::default()
    };
    let options = Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    for (event, range) in Parser::new_ext(body, options).into_offset_iter() {
        collector.offset = range.start;
        collector.handle(event);
    }
    collector.lines
}

#[derive(Default)]
struct LineCollector<'a> {
    body: &'a str,
    lines: Vec<Line<'a>>,
    /// Where the current event starts in the body.
    offset: usize,
    /// The kind and the text of the line that is being collected, and where its first word is.
    kind: Kind,
    text: String,
    start: Option<usize>,
    /// How many block quotes are open.
    quotes: usize,
    /// How many code blocks, images and struck-out spans are open.
    hiding_spans: usize,
    /// How many of [`HIDING_ELEMENTS`] are open in this block.
    hiding_elements: usize,
    /// The text that will end the HTML tag or comment which is open.
    markup_end: Option<&'static str>,
    /// For each open link, what follows its text.
    link_addresses: Vec<String>,
}

impl LineCollector<'_> {
    fn handle(&mut self, event: Event<'_>) {
        match event {
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            Event::TaskListMarker(false) => self.kind = Kind::Task,
            Event::Text(text) => self.push(&text),
            // Code leaves a word, so that what follows the code does not start the line.
            Event::Code(_) => self.push(" code "),
            Event::InlineHtml(html) => self.push_html(&html),
            Event::Html(line) => {
                self.push_html(&line);
                if line.ends_with('\n') {
                    self.end_line();
                }
            }
            // In an issue, GitHub keeps every line break.
            Event::SoftBreak | Event::HardBreak => self.end_line(),
            _ => {}
        }
    }

    fn open(&mut self, tag: Tag<'_>) {
        match tag {
            Tag::Heading { level, .. } => self.start_block(Kind::Heading(level as usize)),
            Tag::Item => self.start_block(Kind::Bullet),
            Tag::BlockQuote(_) => {
                self.start_block(Kind::Text);
                self.quotes += 1;
            }
            // A tight list has no paragraphs, so an item's text ends only where the next block
            // starts.
            Tag::Paragraph | Tag::HtmlBlock if self.start.is_some() => self.start_block(Kind::Text),
            Tag::CodeBlock(_) | Tag::Strikethrough | Tag::Image { .. } => self.hiding_spans += 1,
            Tag::Link {
                link_type: LinkType::Autolink | LinkType::Email,
                ..
            } => self.link_addresses.push(" ".into()),
            Tag::Link { dest_url, .. } => self.link_addresses.push(format!("({dest_url})")),
            _ => {}
        }
        self.push(" ");
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::Item | TagEnd::HtmlBlock => {
                self.start_block(Kind::Text)
            }
            TagEnd::BlockQuote(_) => self.quotes -= 1,
            TagEnd::CodeBlock => {
                self.hiding_spans -= 1;
                self.start_block(Kind::Text);
            }
            TagEnd::Strikethrough | TagEnd::Image => self.hiding_spans -= 1,
            TagEnd::Link => {
                let address = self.link_addresses.pop().unwrap_or_default();
                self.push(&address);
            }
            _ => self.push(" "),
        }
    }

    fn push(&mut self, text: &str) {
        if self.hiding_spans > 0 || self.hiding_elements > 0 {
            return;
        }
        if !text.trim().is_empty() {
            self.start.get_or_insert(self.offset);
        }
        self.text.push_str(text);
    }

    /// Adds the text between the tags. The parser hands HTML over as it was written.
    fn push_html(&mut self, mut html: &str) {
        loop {
            if let Some(end) = self.markup_end {
                let Some((_, after)) = html.split_once(end) else {
                    return;
                };
                html = after;
                self.markup_end = None;
            }

            let Some((text, markup)) = html.split_once('<') else {
                return self.push(html);
            };
            self.push(text);
            self.push(" ");
            self.open_markup(markup);
            html = markup;
        }
    }

    /// `markup` is what follows a `<`.
    fn open_markup(&mut self, markup: &str) {
        let tag = markup.strip_prefix('/').unwrap_or(markup);
        if markup.starts_with("!--") {
            self.markup_end = Some("-->");
        } else if tag.starts_with(|c: char| c.is_ascii_alphabetic()) {
            self.markup_end = Some(">");
        }

        let name = tag
            .split(|c: char| !c.is_ascii_alphanumeric())
            .next()
            .unwrap_or_default();
        if HIDING_ELEMENTS
            .iter()
            .any(|element| element.eq_ignore_ascii_case(name))
        {
            let step = if markup.starts_with('/') { -1 } else { 1 };
            self.hiding_elements = self.hiding_elements.saturating_add_signed(step);
        }
    }

    fn start_block(&mut self, kind: Kind) {
        self.end_line();
        self.kind = kind;
        self.hiding_elements = 0;
        self.markup_end = None;
    }

    fn end_line(&mut self) {
        let collected = std::mem::take(&mut self.text);
        let kind = std::mem::take(&mut self.kind);
        let Some(start) = self.start.take() else {
            return;
        };
        if !collected.contains(char::is_alphanumeric) {
            return;
        }

        let text = collected.trim();
        let (kind, text) = match after_typed_bullet(text) {
            _ if self.quotes > 0 => (Kind::Quote, text),
            Some(rest) if matches!(kind, Kind::Text | Kind::Bullet) => (Kind::Bullet, rest),
            Some(_) | None => (kind, text),
        };
        self.lines.push(Line {
            kind,
            text: text.into(),
            source: line_at(self.body, start),
        });
    }
}

/// Strips a mark that Markdown leaves as text, and that a reader still sees as a bullet.
fn after_typed_bullet(text: &str) -> Option<&str> {
    let (mark, rest) = text
        .strip_prefix("[ ]")
        .map(|rest| ("[ ]", rest))
        .or_else(|| text.split_once([' ', '\t']))?;
    let is_a_number = mark
        .strip_suffix(['.', ')'])
        .is_some_and(|digits| digits.parse::<u32>().is_ok());
    (is_a_number || ["•", "-", "*", "+", "[ ]", "[x]", "[X]"].contains(&mark))
        .then_some(rest.trim_start())
}

fn line_at(body: &str, offset: usize) -> &str {
    let start = body[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    body[start..].lines().next().unwrap_or_default()
}
