//! Splits a line into tokens, and knows the phrases that relate one issue to another.

use std::fmt;

use laneway_model::repo;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    /// `OWNER/NAME`, if it is given.
    pub repo: Option<String>,
    pub number: u64,
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.repo.as_deref().unwrap_or(""), self.number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Needs,
    Blocks,
    Other,
}

#[derive(Debug, PartialEq)]
pub enum Token {
    /// A word, in lower case.
    Word(String),
    Issue(Reference),
    /// A link to a pull request.
    Pull(Option<Reference>),
    Open,
    Close,
    Colon,
    Semicolon,
    Dash,
    /// The end of a sentence.
    Stop,
}

/// After these phrases, a number anywhere in the statement is a dependency.
const PLAIN: [&str; 9] = [
    "depends on",
    "depends upon",
    "depend on",
    "dependent on",
    "depending on",
    "blocked by",
    "blocked on",
    "depends",
    "blocked until",
];
/// These phrases state a dependency, but also open lines such as `Requires Node 20`.
const NEEDS: [&str; 7] = [
    "requires",
    "wait for",
    "waits for",
    "waiting for",
    "waiting on",
    "waits on",
    "wait until",
];
/// These phrases state a dependency only right before a number.
const WEAK: [&str; 5] = [
    "needs",
    "require",
    "after",
    "must come after",
    "comes after",
];
const BLOCKS: [&str; 9] = [
    "blocks",
    "blocking",
    "unblocks",
    "required for",
    "required by",
    "needed for",
    "needed by",
    "prerequisite for",
    "prerequisite of",
];
const OTHER: &str = "related to,related with,relates to,related,works with,work with,enhances,supports,integrates with,complements,\
    extends,enables,improves,affects,touches,see also,see,similar to,part of,parent,follows,follow-up to,follow-up of,overlaps with,\
    conflicts with,coordinates with,compatible with,parallel with,parallel to,independent of,duplicate of,supersedes,replaces,\
    closes,fixes,resolves,refs,references,optional,none,no,not,does not,nothing";
/// These words deny a dependency, but also open a bullet such as `Optional fields (#2)`.
const NOUNS: [&str; 7] = [
    "optional",
    "parent",
    "no",
    "not",
    "references",
    "refs",
    "fixes",
];
/// These words announce dependencies as a heading, or before a colon.
const LABELS: [&str; 6] = [
    "dependencies",
    "dependency",
    "prerequisites",
    "prerequisite",
    "blockers",
    "pre-requisites",
];

impl Token {
    fn word(&self) -> Option<&str> {
        if let Self::Word(word) = self {
            Some(word)
        } else {
            None
        }
    }

    pub fn starts_a_reference(&self) -> bool {
        matches!(self, Self::Issue(_) | Self::Pull(_))
            || self
                .word()
                .is_some_and(|word| ["issue", "issues"].contains(&word) || is_a_pull(word))
    }
}

pub fn is_a_pull(word: &str) -> bool {
    ["pr", "prs", "pull", "mr"].contains(&word)
}

pub fn is_plural(token: &Token) -> bool {
    token
        .word()
        .is_some_and(|word| ["prs", "requests"].contains(&word))
}

pub fn ends_a_list(word: &str) -> bool {
    let words = "because since which that so but not unlike like instead see cf whose where when while if unless though although rather";
    words.split(' ').any(|known| known == word)
}

/// Splits off the line's first `most` tokens. Commas, emoji and other marks are dropped.
pub fn split(line: &str, most: usize) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut rest = line;
    while tokens.len() < most
        && let Some(first) = rest.chars().next()
    {
        let is_in_a_word = |c: char| c.is_alphanumeric() || "-_./#&'’".contains(c);
        let is_a_link = rest.starts_with("http://") || rest.starts_with("https://");
        let length = match first {
            _ if is_a_link => rest.find([' ', '\t', ')', ']', ',', ';', '>', '*']),
            '#' | '&' => rest.find(|c| !is_in_a_word(c)),
            _ if first.is_alphanumeric() => rest.find(|c| !is_in_a_word(c)),
            _ => Some(first.len_utf8()),
        };

        let piece = &rest[..length.unwrap_or(rest.len())];
        let piece = if piece.len() > 1 {
            piece.trim_end_matches(['.', '_', '-', ':'])
        } else {
            piece
        };
        rest = &rest[piece.len()..];
        let is_before_a_space = rest.trim_start_matches(['*', '_']).starts_with(' ');

        match piece {
            // This is the address of a link whose text has already named the issue.
            _ if is_a_link && matches!(&tokens[..], [.., Token::Issue(_), Token::Open]) => {
                let at = tokens.len() - 2;
                tokens[at] =
                    link(piece).unwrap_or_else(|| std::mem::replace(&mut tokens[at], Token::Open));
            }
            _ if is_a_link => tokens.push(link(piece).unwrap_or(Token::Word("link".into()))),
            "(" => tokens.push(Token::Open),
            ")" => tokens.push(Token::Close),
            ":" => tokens.push(Token::Colon),
            ";" => tokens.push(Token::Semicolon),
            "—" | "–" => tokens.push(Token::Dash),
            "-" if is_before_a_space => tokens.push(Token::Dash),
            "." | "!" | "?" if is_before_a_space => tokens.push(Token::Stop),
            _ if piece.contains('#') => references(piece, &mut tokens),
            _ if first.is_alphanumeric() => tokens.push(Token::Word(piece.to_lowercase())),
            _ => {}
        }
    }
    tokens
}

fn number(digits: &str) -> Option<u64> {
    // With a leading zero it is a colour, such as `#000`.
    if digits.starts_with(['0', '+']) {
        None
    } else {
        digits.parse().ok()
    }
}

fn link(url: &str) -> Option<Token> {
    let path = url.split(['#', '?']).next()?.trim_end_matches('/');
    if let Some((place, rest)) = path
        .split_once("/pull/")
        .or_else(|| path.split_once("/pulls/"))
    {
        let pull = repo::host_and_name(place).zip(rest.split('/').next().and_then(number));
        return Some(Token::Pull(pull.map(|((_, repo), number)| Reference {
            repo: Some(repo),
            number,
        })));
    }
    let (place, digits) = path.rsplit_once("/issues/")?;
    Some(Token::Issue(Reference {
        repo: Some(repo::host_and_name(place)?.1),
        number: number(digits)?,
    }))
}

/// Reads references such as `#3`, `#3/#4`, `#3-#5`, `#3's`, `acme/shop#3` or `PR#3`.
fn references(piece: &str, tokens: &mut Vec<Token>) {
    let mut parts = piece.split('#');
    let before = parts.next().unwrap_or_default();
    let repo = repo::check_name(before).is_ok().then(|| before.to_owned());
    let word = before.to_lowercase();
    let is_a_reference = repo.is_some() || ["", "issue"].contains(&&*word) || is_a_pull(&word);
    if repo.is_none() && !word.is_empty() {
        tokens.push(Token::Word(word));
    }
    if !is_a_reference {
        return;
    }

    let mut from = None;
    for part in parts {
        let digits = part
            .split(['/', '-', '\'', '’', '&', '.'])
            .next()
            .unwrap_or_default();
        let Some(last) = number(digits) else { continue };
        let first = from
            .filter(|from| *from < last && last - from <= 50)
            .map_or(last, |from| from + 1);
        tokens.extend((first..=last).map(|number| {
            Token::Issue(Reference {
                repo: repo.clone(),
                number,
            })
        }));
        from = part.ends_with('-').then_some(last);
    }
}

/// The length of the longest of these phrases that the tokens start with.
fn longest<'a>(tokens: &[Token], phrases: impl IntoIterator<Item = &'a str>) -> Option<usize> {
    let first = tokens.first()?.word()?;
    let length = |phrase: &str| {
        let mut words = phrase.split(' ').enumerate();
        let fits = words.all(|(at, word)| tokens.get(at).and_then(Token::word) == Some(word));
        fits.then(|| phrase.split(' ').count())
            .or(
                (first.contains(['-', '_']) && first.replace(['-', '_'], " ") == phrase)
                    .then_some(1),
            )
    };
    phrases
        .into_iter()
        .filter(|phrase| phrase.as_bytes()[0] == first.as_bytes()[0])
        .filter_map(length)
        .max()
}

fn any_phrase(tokens: &[Token]) -> Option<(Relation, usize)> {
    let of = |relation, length: Option<usize>| Some((relation, length?));
    (of(Relation::Blocks, longest(tokens, BLOCKS)))
        .or_else(|| {
            of(
                Relation::Needs,
                longest(tokens, PLAIN.into_iter().chain(NEEDS).chain(WEAK)),
            )
        })
        .or_else(|| of(Relation::Other, longest(tokens, OTHER.split(','))))
}

/// The phrase that the tokens start with, and its length with any colon.
pub fn phrase_at(tokens: &[Token], opens_the_line: bool) -> Option<(Relation, usize)> {
    let (relation, length) = any_phrase(tokens)?;
    let length = length + usize::from(tokens.get(length) == Some(&Token::Colon));
    let is_before_a_reference = tokens.get(length).is_some_and(Token::starts_a_reference);
    let is_weak = longest(tokens, WEAK).is_some() || tokens[0].word() == Some("blocking");

    // `After #3 was merged, it broke` tells a story.
    let tells_a_story = tokens[0].word() == Some("after")
        && tokens[length..]
            .iter()
            .filter_map(Token::word)
            .any(|word| word != "and");
    let is_a_noun =
        longest(tokens, NOUNS).is_some() && tokens.get(1).and_then(Token::word).is_some();
    let is_prose = opens_the_line && (tells_a_story || opens_loosely(tokens));
    (!((is_weak || is_a_noun) && !is_before_a_reference || is_prose)).then_some((relation, length))
}

/// True if the line opens with a relation's verb in its everyday sense, as in
/// `Blocks the main thread since #1` or `Wait for the spinner of #1`.
pub fn opens_loosely(tokens: &[Token]) -> bool {
    let Some(length) = longest(tokens, BLOCKS.into_iter().chain(NEEDS.into_iter().skip(1))) else {
        return false;
    };
    let is_named = |pair: &[Token]| {
        matches!(pair[0], Token::Open | Token::Colon) && pair[1].starts_a_reference()
    };
    !tokens
        .get(length)
        .is_none_or(|next| next.starts_a_reference() || *next == Token::Colon)
        && !tokens.windows(2).any(is_named)
}

/// Reads a heading or a field's name as a relation, and returns it with what follows the colon.
pub fn label(tokens: &[Token]) -> Option<(Relation, &[Token])> {
    let subject = tokens.iter().take_while(|token| {
        token
            .word()
            .is_some_and(|word| ["this", "issue", "is"].contains(&word))
    });
    let tokens = &tokens[subject.count()..];
    let end = tokens
        .iter()
        .position(|token| matches!(token, Token::Colon | Token::Open))
        .unwrap_or(tokens.len());
    let is_filler = |token: &&Token| {
        token.word().is_some_and(|word| {
            ["issue", "issues", "and", "or", "ticket"].contains(&word)
                || word.starts_with(|c: char| c.is_ascii_digit())
        }) || **token == Token::Stop
    };

    let name: Vec<&Token> = tokens[..end]
        .iter()
        .filter(|token| !is_filler(token))
        .collect();
    let is_a_label = |token: &&Token| {
        token
            .word()
            .is_some_and(|word| word.split('/').all(|part| LABELS.contains(&part)))
    };
    let relation = match any_phrase(tokens) {
        _ if !name.is_empty() && name.iter().all(is_a_label) => Relation::Needs,
        Some((relation, length))
            if tokens[length.min(end)..end]
                .iter()
                .all(|token| is_filler(&token))
                && longest(tokens, WEAK).is_none() =>
        {
            relation
        }
        _ => return None,
    };

    let rest = &tokens[end + usize::from(tokens.get(end) == Some(&Token::Colon))..];
    Some((
        if says_none(rest) {
            Relation::Other
        } else {
            relation
        },
        rest,
    ))
}

fn says_none(tokens: &[Token]) -> bool {
    tokens
        .first()
        .and_then(Token::word)
        .is_some_and(|word| ["none", "no", "nothing", "n/a", "na", "nil"].contains(&word))
}

/// Whether a line that names no issue still states a dependency. Its opening phrase is `skip`
/// tokens long.
pub fn states_a_dependency(tokens: &[Token], skip: usize) -> bool {
    let is_plain = longest(tokens, PLAIN.into_iter().chain(LABELS)).is_some();
    is_plain
        && !says_none(&tokens[skip..])
        && tokens[skip..].iter().any(|token| token.word().is_some())
}

/// Whether a phrase for a dependency has an issue after it in the same sentence.
pub fn reads_like_a_dependency(tokens: &[Token]) -> bool {
    let is_an_issue = |token: &Token| matches!(token, Token::Issue(_));
    let starts_a_dependency = |at: usize| {
        let is_denied = tokens[at.saturating_sub(2)..at]
            .iter()
            .filter_map(Token::word)
            .any(|word| ["not", "no"].contains(&word) || word.ends_with("n't"));
        let Some((_, length)) = phrase_at(&tokens[at..], false)
            .filter(|(relation, _)| *relation != Relation::Other && !is_denied)
        else {
            return false;
        };
        let is_in_the_clause = |token: &&Token| {
            !matches!(token, Token::Stop | Token::Semicolon) && !token.word().is_some_and(is_a_pull)
        };
        tokens[at + length..]
            .iter()
            .take_while(is_in_the_clause)
            .take(12)
            .any(is_an_issue)
    };
    tokens.iter().any(is_an_issue) && (0..tokens.len()).any(starts_a_dependency)
}
