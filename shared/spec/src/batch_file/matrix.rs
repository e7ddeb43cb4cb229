//! Lists the combinations of a matrix, and names the lane of each.

use std::collections::HashMap;
use std::ops::Range;

use laneway_model::ids::{check_id, to_id};
use laneway_model::text::clip;

use super::template::{Values, fill};
use crate::yaml::{Fault, Span, Text};

/// Each name of a matrix, with the values that it takes. A lane with no matrix has no axes.
pub type Axes = [(Text, Vec<Text>)];

pub fn count(axes: &Axes) -> usize {
    axes.iter()
        .fold(1, |count, (_, values)| count.saturating_mul(values.len()))
}

/// Yields the combinations in order, with the last axis changing fastest.
pub fn combinations(axes: &Axes) -> impl Iterator<Item = Vec<(&Text, &Text)>> {
    (0..count(axes)).map(move |mut number| {
        let mut values = Vec::with_capacity(axes.len());
        for (name, choices) in axes.iter().rev() {
            values.push((name, &choices[number % choices.len()]));
            number /= choices.len();
        }
        values.reverse();
        values
    })
}

/// Fills in an item of `needs`. A name that uses a matrix value is spelled as that lane's id is.
pub fn need_name(need: &Text, values: &Values<'_>) -> Result<String, Fault> {
    fill(need, values).map(|name| if *name == **need { name } else { to_id(&name) })
}

#[derive(Default)]
pub struct LaneNames {
    /// The id of each lane, in the order of the batch.
    pub ids: Vec<String>,
    /// Each lane's id and each matrix's name, with the positions that it stands for.
    pub positions: HashMap<String, Range<u32>>,
}

impl LaneNames {
    pub fn with_capacity(lanes: usize) -> Self {
        Self {
            ids: Vec::with_capacity(lanes),
            positions: HashMap::with_capacity(lanes),
        }
    }

    /// Names the lanes of the next entry.
    pub fn add(&mut self, entry: &Text, axes: &Axes) -> Result<(), Fault> {
        self.claim(entry, count(axes), entry.span)?;

        for values in combinations(axes) {
            let id = values
                .iter()
                .fold(entry.text.to_string(), |id, (_, value)| {
                    id + "-" + &to_id(value)
                });
            if let Some((_, last)) = values.last() {
                self.claim(&id, 1, last.span)?;
            }
            self.ids.push(id);
        }
        Ok(())
    }

    /// Makes `name` stand for the next `lanes` positions.
    fn claim(&mut self, name: &str, lanes: usize, span: Span) -> Result<(), Fault> {
        check_id(name)
            .map_err(|cause| span.fault(format!("the id `{}` {cause}", clip(name, 120))))?;

        let first = self.ids.len() as u32;
        if self
            .positions
            .insert(name.into(), first..first + lanes as u32)
            .is_some()
        {
            let fault = span.fault(format!("duplicate id `{name}`"));
            return Err(
                fault.hint("a matrix names its lanes ID-VALUE, with `_` for other characters")
            );
        }
        Ok(())
    }
}
