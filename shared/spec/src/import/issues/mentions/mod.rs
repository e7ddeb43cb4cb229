//! Finds the dependencies that an issue states at the start of a line, or under a heading for them.

mod markdown;
#[cfg(test)]
mod tests;
mod words;

use markdown::{Kind, Line};
pub use words::Reference;
use words::{Relation, Token, phrase_at};

#[derive(Debug, Default, PartialEq)]
pub struct Mentions<'a> {
    pub needs: Vec<Reference>,
    pub blocks: Vec<Reference>,
    /// What it needs and calls a pull request.
    pub pulls: Vec<Reference>,
    /// The issues with which the unticked items of its task lists begin.
    pub tasks: Vec<Reference>,
    /// Lines with a number that may be meant as a dependency, and is not taken.
    pub doubtful: Vec<&'a str>,
    /// Lines that state a dependency and give no issue's number.
    pub unnumbered: Vec<&'a str>,
}

/// What the bullets that follow are a list of.
#[derive(Default)]
struct Section {
    /// The relation that a heading has set, with that heading's level.
    under: Option<(usize, Relation)>,
    /// The relation that a line such as `Depends on:` has set. It lasts while bullets follow.
    after: Option<Relation>,
}

impl Section {
    fn relation(&self) -> Option<Relation> {
        self.after.or(self.under.map(|(_, relation)| relation))
    }
}

pub fn read(body: &str) -> Mentions<'_> {
    let mut found = Mentions::default();
    let mut section = Section::default();
    for Line { kind, text, source } in markdown::lines(body) {
        // Most lines are prose with no number in it, and only their first words matter.
        let has_a_number = text.contains('#') || text.contains("/issues/");
        let tokens = words::split(&text, if has_a_number { usize::MAX } else { 12 });
        let label = words::label(&tokens);
        let usual = match kind {
            Kind::Heading(level) => {
                let is_within = section.under.filter(|(above, _)| level > *above);
                section = Section {
                    under: is_within.or(label.map(|(relation, _)| (level, relation))),
                    after: None,
                };
                section.after = label.map(|(relation, _)| relation);
                None
            }
            Kind::Bullet | Kind::Task => section.relation(),
            Kind::Text => {
                let starts_with_an_issue = matches!(tokens.first(), Some(Token::Issue(_)));
                let usual = if starts_with_an_issue {
                    section.relation()
                } else {
                    None
                };
                section.after = label
                    .filter(|(_, rest)| rest.is_empty())
                    .map(|(relation, _)| relation)
                    .or(usual);
                usual
            }
            Kind::Quote => None,
        };

        if let (Kind::Task, None, Some(Token::Issue(task))) = (kind, usual, tokens.first()) {
            found.tasks.push(task.clone());
        }

        let opening = label
            .map(|(relation, rest)| (relation, tokens.len() - rest.len()))
            .or_else(|| phrase_at(&tokens, true));

        // `Requires` under a heading for related work is still a dependency, and `Related to` under
        // any heading is none.
        let usual = if words::opens_loosely(&tokens) {
            None
        } else {
            usual
        };
        let statement = if kind == Kind::Quote {
            None
        } else {
            opening.or(usual.map(|relation| (relation, 0)))
        };

        match statement {
            Some((relation, skip)) => {
                let (counted, skipped_a_reference) = found.take(&tokens[skip..], relation);
                if !counted
                    && relation == Relation::Needs
                    && skip > 0
                    && words::states_a_dependency(&tokens, skip)
                {
                    found.unnumbered.push(source);
                } else if skipped_a_reference
                    || !counted && words::reads_like_a_dependency(&tokens[skip..])
                {
                    found.doubtful.push(source);
                }
            }
            None if words::reads_like_a_dependency(&tokens) => found.doubtful.push(source),
            None => {}
        }
    }
    found
}

impl Mentions<'_> {
    /// Takes the references of a statement, up to where it turns to something else.
    ///
    /// Returns whether it had any, and whether a reference came after its end with no word to
    /// explain it.
    fn take(&mut self, tokens: &[Token], first: Relation) -> (bool, bool) {
        let mut relation = first;
        let mut outside = Vec::new();
        let mut had_a_reference = false;
        let mut is_of_pulls = false;
        let mut at = 0;
        let mut has_ended = false;
        let mut skipped_a_reference = false;

        while let Some(token) = tokens.get(at) {
            let before = at.checked_sub(1).map(|before| &tokens[before]);
            let next = tokens.get(at + 1);
            let goes_on = |next: Option<&Token>| next.is_some_and(Token::starts_a_reference);

            // A further verb takes over if its number follows at once. It can add a dependency only
            // on a line that already states a dependency.
            let turn = phrase_at(&tokens[at..], false)
                .filter(|(_, length)| goes_on(tokens.get(at + length)));
            if let Some((turn, length)) = turn {
                relation = if first == Relation::Other {
                    first
                } else {
                    turn
                };
                at += length;
                is_of_pulls = false;
                has_ended = false;
                continue;
            }

            match token {
                Token::Issue(reference) if !is_of_pulls => match relation {
                    Relation::Needs => self.needs.push(reference.clone()),
                    Relation::Blocks => self.blocks.push(reference.clone()),
                    Relation::Other => skipped_a_reference |= has_ended && outside.is_empty(),
                },
                // `PRs` covers a list, and `PR` one number.
                Token::Issue(reference) | Token::Pull(Some(reference)) => {
                    self.pulls
                        .extend((relation == Relation::Needs).then(|| reference.clone()));
                    is_of_pulls &= tokens[..at].iter().any(words::is_plural);
                }
                Token::Pull(None) | Token::Colon => {}
                Token::Word(word) if words::is_a_pull(word) => is_of_pulls = true,
                Token::Word(word) if had_a_reference && words::ends_a_list(word) => {
                    relation = Relation::Other;
                    has_ended = true;
                }
                Token::Word(word) => {
                    is_of_pulls &= ["and", "request", "requests"].contains(&&**word)
                }
                Token::Open => {
                    outside.push(relation);
                    // A parenthesis after an issue describes that issue, so its numbers do not
                    // count.
                    if matches!(before, Some(Token::Issue(_))) && !goes_on(next) {
                        relation = Relation::Other;
                    }
                }
                Token::Close => {
                    relation = outside.pop().unwrap_or(relation);
                    is_of_pulls = false;
                }
                Token::Semicolon if goes_on(next) => {}
                Token::Dash | Token::Semicolon if !had_a_reference => {}
                Token::Dash | Token::Semicolon | Token::Stop => {
                    relation = Relation::Other;
                    has_ended = first != Relation::Other;
                }
            }

            had_a_reference |=
                relation != Relation::Other && matches!(token, Token::Issue(_) | Token::Pull(_));
            at += 1;
        }

        (had_a_reference, skipped_a_reference)
    }
}
