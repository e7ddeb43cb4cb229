//! Money, in whole millionths of a dollar.

use std::fmt;
use std::ops::{Add, Sub};

use laneway_proto::Cost;

/// An amount in millionths of a dollar. Sums and differences saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Usd(pub u64);

const DOLLAR: u64 = 1_000_000;

impl Usd {
    pub const ZERO: Self = Self(0);
    /// No single attempt costs more, so a larger figure from a lane is a mistake.
    pub const ABSURD: Self = Self(100_000 * DOLLAR);
    const MOST: Self = Self(1_000_000_000 * DOLLAR);

    /// The real money in a cost.
    pub fn of(cost: Cost) -> Self {
        Self(cost.metered) + Self(cost.unmetered) + Self(cost.presumed) + Self(cost.sandbox)
    }

    /// Reads `0.25` or `$40`. What is finer than a millionth rounds up, so that no spending is
    /// free.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let dollars = text
            .strip_prefix('$')
            .unwrap_or(text)
            .parse::<f64>()
            .ok()
            .filter(|number| !number.is_nan());
        let micros =
            dollars.ok_or("is not an amount of dollars; write `40` or `0.25`")? * DOLLAR as f64;
        if micros < 0.0 {
            return Err("is negative".into());
        }

        // The slack is for the error of binary fractions, in 0.1 + 0.2 as well.
        let is_whole =
            micros >= 0.5 && (micros - micros.round()).abs() <= (micros * 1e-15).max(1e-6);
        let micros = if is_whole {
            micros.round()
        } else {
            micros.ceil()
        };
        if micros > Self::MOST.0 as f64 {
            return Err("is above a billion dollars".into());
        }
        Ok(Self(micros as u64))
    }

    /// Reads the amount of a single charge, and refuses an absurd amount.
    pub fn parse_charge(text: &str) -> Result<Self, String> {
        let amount = Self::parse(text)?;
        if amount > Self::ABSURD {
            return Err(format!(
                "is absurd: the limit for one attempt is {}",
                Self::ABSURD
            ));
        }
        Ok(amount)
    }

    pub fn whole_dollars(self) -> Option<u64> {
        self.0.is_multiple_of(DOLLAR).then_some(self.0 / DOLLAR)
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / DOLLAR as f64
    }

    /// The amount without a dollar sign, as a command takes it.
    pub fn number(self) -> String {
        let fraction = format!("{:06}", self.0 % DOLLAR);
        format!("{}.{:0<2}", self.0 / DOLLAR, fraction.trim_end_matches('0'))
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${}", self.number())
    }
}

impl Add for Usd {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Usd {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn amounts_are_exact_and_never_round_down() {
        let read = ["0.3", "$1", "0.30000000000000004", "1e-9", "0.0000011", "0"]
            .map(|text| Usd::parse(text).unwrap().0);
        assert_eq!(read, [300_000, 1_000_000, 300_000, 1, 2, 0]);
        for text in ["", "-0.01", "nan", "inf", "1e10", "1,50", "ten"] {
            assert!(Usd::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_is_shown_reads_back(micros in 0..=Usd::MOST.0, shift in 0..50) {
            let amount = Usd(micros >> shift);
            prop_assert_eq!(Usd::parse(&amount.to_string()), Ok(amount));
        }
    }
}
