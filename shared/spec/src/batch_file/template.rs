//! Fills in `${{ name }}`, which stands for a value of the lane's matrix.

use crate::yaml::{Fault, Text};

/// The matrix's names, each with this lane's value.
pub type Values<'a> = [(&'a Text, &'a Text)];

pub enum Piece<'a> {
    Literal(&'a str),
    /// A position in the [`Values`].
    Value(usize),
}

pub fn split<'a>(template: &'a Text, values: &Values<'_>) -> Result<Vec<Piece<'a>>, Fault> {
    let mut pieces = Vec::new();
    let mut rest = &**template;
    while let Some((before, after)) = rest.split_once("${{") {
        if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Literal(before), Piece::Literal("${{")]);
            rest = after;
            continue;
        }

        let unclosed = || {
            template
                .span
                .fault("a `${{` is never closed")
                .hint("write `$${{` for the text itself")
        };
        let (name, after) = after.split_once("}}").ok_or_else(unclosed)?;
        let name = name.trim();
        let short = name.strip_prefix("matrix.").unwrap_or(name);
        let position = values
            .iter()
            .position(|(known, _)| [name, short].contains(&&***known))
            .ok_or_else(|| {
                let fault = template.span.fault(format!(
                    "`${{{{ {name} }}}}` is not a value of this lane's matrix"
                ));
                fault
                    .hint("it takes matrix values only; write `$${{` for the text itself")
                    .suggest(short, values.iter().map(|(known, _)| &***known))
            })?;

        pieces.extend([Piece::Literal(before), Piece::Value(position)]);
        rest = after;
    }

    pieces.push(Piece::Literal(rest));
    Ok(pieces)
}

/// Puts each value into the template as it is, with no quoting.
pub fn fill(template: &Text, values: &Values<'_>) -> Result<String, Fault> {
    let mut filled = String::new();
    for piece in split(template, values)? {
        filled.push_str(match piece {
            Piece::Literal(text) => text,
            Piece::Value(position) => values[position].1,
        });
        if filled.len() > laneway_model::limits::LANE_BYTES {
            return Err(template
                .span
                .fault("this is above the limit of 8 MiB for one lane"));
        }
    }
    Ok(filled)
}
