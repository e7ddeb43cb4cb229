//! Counts something into a running sum or out of it, so that one function serves for both.

use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    Plus,
    Minus,
}

impl Sign {
    pub fn apply<T: Copy + std::ops::Add<Output = T> + std::ops::Sub<Output = T>>(
        self,
        sum: &mut T,
        part: T,
    ) {
        *sum = match self {
            Self::Plus => *sum + part,
            Self::Minus => *sum - part,
        };
    }

    pub fn apply_to_set<T: Ord>(self, set: &mut BTreeSet<T>, member: T) {
        match self {
            Self::Plus => set.insert(member),
            Self::Minus => set.remove(&member),
        };
    }
}
