//! YAML or JSON as a tree that remembers where each value stood, and how it was written.
//!
//! A scalar stays text until a field says what it is, so `1.10`, `007` and `no` mean what they look
//! like. An alias shares its anchor's nodes and is only counted, which is how a bomb is refused
//! before it is built.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Tag};
use laneway_model::limits::{BATCH_BYTES, FILE_VALUES, LIST_VALUES, NESTING};

use super::fault::{Fault, Span};

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Span,
    pub value: Value,
    /// True for a scalar with neither quotes nor a tag.
    pub is_bare: bool,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[(Text, Node)]>),
}

#[derive(Clone, Debug)]
pub struct Text {
    pub span: Span,
    pub text: Rc<str>,
}

impl std::ops::Deref for Text {
    type Target = str;
    fn deref(&self) -> &str {
        &self.text
    }
}

impl std::fmt::Display for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&laneway_model::text::clip(&self.text, 120))
    }
}

/// A finished node, with its size and depth as if every alias were written out.
#[derive(Clone)]
struct Measured {
    node: Node,
    bytes: usize,
    depth: usize,
}

struct Open {
    span: Span,
    anchor: usize,
    is_map: bool,
    items: Vec<Node>,
    /// The positions of the items that are the merge key `<<`, and not a quoted text like it.
    merges: Vec<usize>,
    bytes_before: usize,
    depth: usize,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Measured>,
    bytes: usize,
    values: usize,
    /// Recent scalars. Keys and short values repeat, so the nodes share one copy of each.
    texts: HashSet<Rc<str>>,
    root: Option<Node>,
}

/// Escapes the control characters that JSON allows in a string and YAML takes only escaped.
pub fn escape_json(text: &str) -> Cow<'_, str> {
    let is_unprintable = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    if !text.contains(is_unprintable)
        || serde_json::from_str::<serde::de::IgnoredAny>(text).is_err()
    {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if is_unprintable(c) {
                format!("\\u{:04x}", u32::from(c))
            } else {
                c.into()
            }
        })
        .collect()
}

pub fn parse(text: &str) -> Result<Node, Fault> {
    let mut builder = Builder::default();
    let mut parser = Parser::new_from_str(text);
    while let Some(event) = parser.next_event() {
        let (event, place) = event.map_err(|error| syntax(text, &error))?;
        let start = offset(text, &place.start);
        let span = Span {
            start: start as u32,
            length: offset(text, &place.end).saturating_sub(start) as u32,
        };
        builder.take(event, span)?;
    }

    Ok(builder.root.unwrap_or(Node {
        span: Span::default(),
        value: Value::Null,
        is_bare: true,
    }))
}

fn offset(text: &str, marker: &Marker) -> usize {
    marker.byte_offset().unwrap_or_else(|| {
        text.char_indices()
            .nth(marker.index())
            .map_or(text.len(), |(at, _)| at)
    })
}

fn syntax(text: &str, error: &ScanError) -> Fault {
    let at = text
        .floor_char_boundary(offset(text, error.marker()))
        .min(text.trim_end().len());
    let line_start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let line = &text[line_start..];
    let indent = &line[..line.len() - line.trim_start_matches([' ', '\t']).len()];

    let is_json = text.trim_start().starts_with('{');
    if !is_json && let Some(tab) = indent.find('\t') {
        let span = Span {
            start: (line_start + tab) as u32,
            length: 1,
        };
        return span
            .fault("this line is indented with a tab")
            .hint("YAML takes spaces only");
    }

    let span = Span {
        start: at as u32,
        length: 1,
    };
    let cause = error.info();
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => too_deep(span),
        ErrorKind::MappingValueNotAllowed => span
            .fault(format!("this is not valid YAML: {cause}"))
            .hint("put quotes around a value that has `: ` in it, and check the indentation"),
        _ => span.fault(format!("this is not valid YAML or JSON: {cause}")),
    }
}

fn too_deep(span: Span) -> Fault {
    span.fault(format!("the nesting is deeper than the limit of {NESTING}"))
}

impl Builder {
    fn take(&mut self, event: Event<'_>, span: Span) -> Result<(), Fault> {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                check_tag(tag.as_deref(), span)?;
                let bare = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                if bare
                    && value == "<<"
                    && let Some(map) = self.open.last_mut()
                {
                    map.merges.push(map.items.len());
                }
                let bytes = value.len() + 1;
                let value = match &*value {
                    "" | "~" | "null" | "Null" | "NULL" if bare => Value::Null,
                    text => Value::Text(self.shared(text)),
                };
                self.grow(bytes, span)?;
                self.add(
                    Measured {
                        node: Node {
                            span,
                            value,
                            is_bare: bare,
                        },
                        bytes,
                        depth: 0,
                    },
                    anchor_id,
                )
            }
            Event::Alias { anchor_id, .. } => {
                let found = self.anchors.get(&anchor_id).cloned();
                let found = found.ok_or_else(|| {
                    span.fault("this alias is inside the value that it stands for")
                })?;
                self.grow(found.bytes, span)?;
                self.add(found, 0)
            }
            Event::SequenceStart { anchor_id, tag, .. } => {
                self.begin(false, anchor_id, tag.as_deref(), span)
            }
            Event::MappingStart { anchor_id, tag, .. } => {
                self.begin(true, anchor_id, tag.as_deref(), span)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(),
            _ => Ok(()),
        }
    }

    fn shared(&mut self, text: &str) -> Rc<str> {
        const REMEMBERED: usize = 4096;
        self.texts.get(text).cloned().unwrap_or_else(|| {
            if self.texts.len() == REMEMBERED {
                self.texts.clear();
            }
            let text = Rc::<str>::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    fn begin(
        &mut self,
        is_map: bool,
        anchor: usize,
        tag: Option<&Tag>,
        span: Span,
    ) -> Result<(), Fault> {
        check_tag(tag, span)?;
        self.open.push(Open {
            span,
            anchor,
            is_map,
            items: Vec::new(),
            merges: Vec::new(),
            bytes_before: self.bytes,
            depth: 0,
        });
        if self.open.len() > NESTING {
            Err(too_deep(span))
        } else {
            self.grow(1, span)
        }
    }

    fn end(&mut self) -> Result<(), Fault> {
        let open = self.open.pop().expect("the parser ends only what it began");
        let value = if open.is_map {
            Value::Map(pairs(open.items, &open.merges)?.into())
        } else {
            Value::List(open.items.into())
        };
        let node = Node {
            span: open.span,
            value,
            is_bare: false,
        };
        self.add(
            Measured {
                node,
                bytes: self.bytes - open.bytes_before,
                depth: open.depth + 1,
            },
            open.anchor,
        )
    }

    fn grow(&mut self, bytes: usize, span: Span) -> Result<(), Fault> {
        self.bytes += bytes;
        if self.bytes > BATCH_BYTES {
            return Err(span.fault(
                "with its aliases expanded, the file is above the limit of 256 MiB for a batch",
            ));
        }
        Ok(())
    }

    fn add(&mut self, measured: Measured, anchor: usize) -> Result<(), Fault> {
        let span = measured.node.span;
        if self.open.len() + measured.depth > NESTING {
            return Err(too_deep(span));
        }

        self.values += if anchor == 0 { 1 } else { 4 };
        if self.values > FILE_VALUES {
            return Err(span.fault("the file is above the limit of 12 million values"));
        }
        if self
            .open
            .last()
            .is_some_and(|parent| parent.items.len() >= LIST_VALUES)
        {
            return Err(span.fault(
                "this is above the limit of 2 million items in a list, or 1 million in a mapping",
            ));
        }
        if anchor != 0 {
            self.anchors.insert(anchor, measured.clone());
        }

        match (self.open.last_mut(), &measured.node.value) {
            (Some(parent), _) => {
                parent.depth = parent.depth.max(measured.depth);
                parent.items.push(measured.node);
            }
            // A `---` at the very end starts a document with nothing in it.
            (None, Value::Null) => {}
            (None, _) if self.root.is_some() => {
                return Err(span
                    .fault("a second document starts here")
                    .hint("a file holds one"));
            }
            (None, _) => self.root = Some(measured.node),
        }
        Ok(())
    }
}

/// Refuses a tag, since YAML would silently drop the `!` of `run: ! grep x file`.
fn check_tag(tag: Option<&Tag>, span: Span) -> Result<(), Fault> {
    match tag.filter(|tag| !tag.is_yaml_core_schema()) {
        Some(_) => Err(span
            .fault("a value that starts with `!` is a YAML tag, and Laneway's files have none")
            .hint("put the value in quotes")),
        None => Ok(()),
    }
}

/// Pairs up a mapping's own entries, and then adds the merged entries whose keys it lacks.
fn pairs(items: Vec<Node>, merges: &[usize]) -> Result<Vec<(Text, Node)>, Fault> {
    let mut pairs = Vec::with_capacity(items.len() / 2);
    let mut merged = Vec::new();
    let mut items = items.into_iter().enumerate();
    while let (Some((at, key)), Some((_, value))) = (items.next(), items.next()) {
        match (key.value, value.value) {
            (_, Value::List(sources)) if merges.contains(&at) => {
                merged.extend(sources.iter().cloned())
            }
            (_, other) if merges.contains(&at) => merged.push(Node {
                value: other,
                ..value
            }),
            (Value::Text(text), other) => pairs.push((
                Text {
                    span: key.span,
                    text,
                },
                Node {
                    value: other,
                    ..value
                },
            )),
            (Value::Null | Value::List(_) | Value::Map(_), _) => {
                return Err(key
                    .span
                    .fault("a key must be a word")
                    .hint("put quotes around it, or around a value that has `{{` in it"));
            }
        }
    }
    if merged.is_empty() {
        return Ok(pairs);
    }

    let mut keys: HashSet<Rc<str>> = pairs.iter().map(|(key, _)| key.text.clone()).collect();
    for source in merged {
        let Value::Map(entries) = source.value else {
            return Err(source.span.fault("`<<` merges only mappings"));
        };
        pairs.extend(
            entries
                .iter()
                .filter(|(key, _)| keys.insert(key.text.clone()))
                .cloned(),
        );
    }
    Ok(pairs)
}

impl Node {
    fn wrong(&self, what: &str, wanted: &str) -> Fault {
        let found = match self.value {
            Value::Null => "empty",
            Value::Text(_) => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "a mapping",
        };
        self.span
            .fault(format!("{what} must be {wanted}, but is {found}"))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn text(&self, what: &str) -> Result<Text, Fault> {
        match &self.value {
            Value::Text(text) if text.contains('\0') => {
                Err(self.span.fault(format!("{what} contains a NUL character")))
            }
            Value::Text(text) => Ok(Text {
                span: self.span,
                text: text.clone(),
            }),
            Value::Null | Value::List(_) => Err(self.wrong(what, "a single value")),
            Value::Map(_) => Err(self
                .wrong(what, "a single value")
                .hint("put quotes around a value that has `: ` in it")),
        }
    }

    /// Converts the node to JSON, in which a bare number, `true` or `false` is no longer text.
    pub fn json(&self, what: &str) -> Result<serde_json::Value, Fault> {
        Ok(match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Text(text) if self.is_bare => {
                serde_json::from_str(&text.to_lowercase()).unwrap_or_else(|_| (**text).into())
            }
            Value::Text(text) => (**text).into(),
            Value::List(items) => items
                .iter()
                .map(|item| item.json(what))
                .collect::<Result<_, _>>()?,
            Value::Map(_) => {
                let field =
                    |(key, node): &(Text, Node)| Ok((key.text.to_string(), node.json(what)?));
                self.entries(what, "field")?
                    .iter()
                    .map(field)
                    .collect::<Result<_, Fault>>()?
            }
        })
    }

    /// Reads a list. A single value counts as a list of one item.
    pub fn texts(&self, what: &str) -> Result<Vec<Text>, Fault> {
        match &self.value {
            Value::List(items) => items
                .iter()
                .map(|item| item.text(&format!("each item of {what}")))
                .collect(),
            Value::Null => Ok(Vec::new()),
            Value::Text(_) | Value::Map(_) => Ok(vec![self.text(what)?]),
        }
    }

    /// Reads a mapping, and refuses a key that is there twice. `noun` names a key in that message.
    pub fn entries(&self, what: &str, noun: &str) -> Result<&[(Text, Node)], Fault> {
        let entries = match &self.value {
            Value::Map(entries) => entries,
            Value::Null => return Ok(&[]),
            Value::Text(_) | Value::List(_) => return Err(self.wrong(what, "a mapping")),
        };

        let mut seen = HashSet::new();
        let repeated = |(at, (key, _)): &(usize, &(Text, Node))| match entries.len() {
            ..16 => entries[..*at]
                .iter()
                .any(|(other, _)| other.text == key.text),
            _ => !seen.insert(key.text.clone()),
        };

        match entries.iter().enumerate().find(repeated) {
            Some((_, (key, _))) => Err(key
                .span
                .fault(format!("duplicate {noun} `{key}` in {what}"))
                .hint("this is the second")),
            None => Ok(entries),
        }
    }
}
