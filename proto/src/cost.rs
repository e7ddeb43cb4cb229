//! Sums of costs and of tokens, which must be defined beside the types. They stop at their bounds.

use std::ops::{Add, Sub};

use crate::{Cost, Tokens};

impl Cost {
    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            metered: join(self.metered, other.metered),
            unmetered: join(self.unmetered, other.unmetered),
            presumed: join(self.presumed, other.presumed),
            notional: join(self.notional, other.notional),
            sandbox: join(self.sandbox, other.sandbox),
            sandbox_us: join(self.sandbox_us, other.sandbox_us),
        }
    }

    /// `None` for no cost at all, which then takes no room in a record.
    pub fn if_any(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

impl Add for Cost {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Cost {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl Tokens {
    pub fn all_input(self) -> u64 {
        self.input
            .saturating_add(self.cache_read)
            .saturating_add(self.cache_write)
    }
}

impl Add for Tokens {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
        }
    }
}
