//! Names and numbers that identify things.

use std::fmt;

use crate::limits;

/// Names one attempt. Fences only grow, so the larger of two fences belongs to the later grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fence(pub u64);

impl fmt::Display for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one run of a batch inside the store. People say `nightly@3` instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BatchId(pub u64);

/// A lane's position in its batch. Lanes are only ever added at the end, so a position never
/// changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneIndex(pub u32);

impl LaneIndex {
    pub fn as_usize(self) -> usize {
        self.0 as usize
    }
}

fn is_id_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-')
}

/// Checks a lane id, a batch name or a worker name. The error goes after the name in a sentence.
pub fn check_id(id: &str) -> Result<(), String> {
    if id.is_empty() {
        return Err("is empty".into());
    }
    if let Some(bad) = id.chars().find(|c| !is_id_char(*c)) {
        return Err(format!("contains {bad:?}; use letters, digits and `_ . -`"));
    }
    if id.len() > limits::ID_BYTES {
        return Err(format!(
            "is longer than the limit of {} characters",
            limits::ID_BYTES
        ));
    }
    Ok(())
}

/// Makes an id of any text, with `_` for each character that an id cannot have.
pub fn to_id(text: &str) -> String {
    text.chars()
        .map(|c| if is_id_char(c) { c } else { '_' })
        .collect()
}

pub fn is_uid(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|b| b.is_ascii_hexdigit())
}
