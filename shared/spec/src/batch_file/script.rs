//! Turns `run` and `shell` into a program and its arguments.
//!
//! A matrix value that is more than a plain word never enters a script. The script gets a reference
//! to a variable that holds it, quoted to suit the place, so no value can become code even where
//! the guess about the place is wrong.

use std::collections::BTreeMap;

use laneway_model::text::shell_quoted;

use super::template::{Piece, Values, fill, split};
use crate::yaml::{Fault, Text, Words};

const POSIX_SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "mksh", "ash"];

fn program_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Reads `shell` into the program and the arguments that go before a script.
pub fn shell(shell: &Words, values: &Values<'_>) -> Result<Vec<String>, Fault> {
    match shell {
        Words::One(line) if line.trim().is_empty() => Err(line.span.fault("the `shell` is empty")),
        Words::One(line) => Ok(interpreter(&fill(line, values)?)),
        Words::List(words) => words.iter().map(|word| fill(word, values)).collect(),
    }
}

/// Builds the command for a script or a list of words. An empty `shell` stands for `sh`.
pub fn argv(
    run: &Words,
    shell: &[String],
    values: &Values<'_>,
    env: &mut BTreeMap<String, String>,
) -> Result<Vec<String>, Fault> {
    let script = match run {
        Words::List(words) => return words.iter().map(|word| fill(word, values)).collect(),
        Words::One(script) if script.trim().is_empty() => return Ok(Vec::new()),
        Words::One(script) => script,
    };

    let mut argv = if shell.is_empty() {
        interpreter("/bin/sh")
    } else {
        shell.into()
    };
    let posix = argv
        .iter()
        .any(|word| POSIX_SHELLS.contains(&program_name(word)));
    argv.push(fill_script(script, values, posix, env)?);
    Ok(argv)
}

/// Splits a `shell` into words, and adds the flag that takes a script if it is missing.
fn interpreter(line: &str) -> Vec<String> {
    // `{0}` is where GitHub Actions puts the script.
    let mut words: Vec<String> = line
        .split_whitespace()
        .filter(|word| *word != "{0}")
        .map(String::from)
        .collect();
    let Some(program) = words.first().map(|program| program_name(program)) else {
        return words;
    };
    let flag = if ["node", "perl", "ruby", "lua"].contains(&program) {
        'e'
    } else {
        'c'
    };

    match &words[..] {
        [.., last] if last.starts_with('-') && !last.starts_with("--") && last.ends_with(flag) => {}
        all if POSIX_SHELLS.contains(&program) && !all.iter().any(|word| word == "+e") => {
            words.push("-ec".into())
        }
        _ => words.push(format!("-{flag}")),
    }
    words
}

fn is_plain(value: &str) -> bool {
    !value.is_empty()
        && value
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-./:@%+,".contains(c))
}

/// Quotes the text only if a shell needs that, for a command that a person may copy.
pub fn shell_word(text: &str) -> String {
    if is_plain(text) {
        text.into()
    } else {
        shell_quoted(text)
    }
}

fn fill_script(
    script: &Text,
    values: &Values<'_>,
    posix: bool,
    env: &mut BTreeMap<String, String>,
) -> Result<String, Fault> {
    let mut filled = String::new();
    for piece in split(script, values)? {
        let (position, (name, value)) = match piece {
            Piece::Literal(text) => {
                filled.push_str(text);
                continue;
            }
            Piece::Value(position) => (position, values[position]),
        };

        let variable = format!("LANEWAY_MATRIX_{}", position + 1);
        let reference = match posix.then(|| quoting_after(&filled)) {
            _ if is_plain(value) => None,
            Some(Quoting::Bare) => Some(format!("\"${{{variable}}}\"")),
            Some(Quoting::Double | Quoting::Document { literal: false }) => {
                Some(format!("${{{variable}}}"))
            }
            Some(Quoting::Single) => Some(format!("'\"${{{variable}}}\"'")),
            Some(Quoting::Document { literal: true }) | None => {
                let fault = script.span.fault(format!(
                    "the matrix value `{value}` cannot be quoted safely in this script"
                ));
                return Err(fault.hint(format!(
                    "pass it through `env`, as in `VALUE: \"${{{{ {name} }}}}\"`"
                )));
            }
        };

        filled.push_str(reference.as_deref().unwrap_or(value));
        if reference.is_some() {
            env.insert(variable, value.text.to_string());
        }
        if filled.len() > laneway_model::limits::ARGUMENT_BYTES {
            break;
        }
    }
    Ok(filled)
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Bare,
    Single,
    Double,
    /// Inside a here-document. A literal here-document expands no variable.
    Document {
        literal: bool,
    },
}

/// The quoting that is in force once a POSIX shell has read `script`.
fn quoting_after(script: &str) -> Quoting {
    // `outer` has the quoting that each open `(` returns to. `documents` has the here-documents
    // that start at the next line.
    let mut quoting = Quoting::Bare;
    let mut outer = Vec::new();
    let mut documents = Vec::new();
    let mut rest = script;
    let mut previous = '\n';

    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match (quoting, c) {
            (Quoting::Single, '\'') | (Quoting::Double, '"') => quoting = Quoting::Bare,
            (Quoting::Single, _) => {}
            (_, '\\') => rest = &rest[rest.chars().next().map_or(0, char::len_utf8)..],
            (Quoting::Bare, '\'') => quoting = Quoting::Single,
            (Quoting::Bare, '"') => quoting = Quoting::Double,
            (Quoting::Bare, '#') if previous.is_whitespace() => {
                rest = &rest[rest.find('\n').unwrap_or(rest.len())..]
            }
            (_, '(') if quoting == Quoting::Bare || previous == '$' => {
                outer.push(std::mem::replace(&mut quoting, Quoting::Bare))
            }
            (Quoting::Bare, ')') => quoting = outer.pop().unwrap_or(Quoting::Bare),
            (Quoting::Bare, '<') if previous != '<' && rest.starts_with('<') => {
                let word = rest[1..]
                    .trim_start_matches(['-', ' '])
                    .split([' ', '\n', ';', '|', '<', '>', ')'])
                    .next()
                    .unwrap_or("");
                let name = word.trim_matches(['\'', '"', '\\']);
                if name.starts_with(|c: char| c.is_alphabetic() || c == '_') {
                    documents.push((name, name != word));
                }
            }
            (Quoting::Bare, '\n') => {
                for (name, literal) in documents.drain(..) {
                    loop {
                        let Some((line, after)) = rest.split_once('\n') else {
                            return Quoting::Document { literal };
                        };
                        rest = after;
                        if line.trim_start_matches('\t') == name {
                            break;
                        }
                    }
                }
            }
            _ => {}
        }
        previous = c;
    }
    quoting
}
