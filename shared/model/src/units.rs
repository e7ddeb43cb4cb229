//! Durations, sizes, percentages and CPU counts, as people write and read them.

use std::time::Duration;

/// The whole of a worker's budget, as a share.
pub const WHOLE: u32 = 1_000_000;
pub const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);
const SIZE_UNITS: [&str; 5] = ["B", "KB", "MB", "GB", "TB"];

fn number(text: &str) -> Option<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|n: &f64| n.is_finite() && *n >= 0.0)
}

/// Reads `90s`, `1h30m`, or a number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match number(text) {
        Some(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To humantime `5M` is five months, which nobody means by a timeout.
        None => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
    };

    match duration {
        Some(duration) if duration <= LONGEST => Ok(duration),
        Some(_) => Err("is longer than 100 years".into()),
        None => Err("is not a duration; write `90s`, `1h30m`, or a number of seconds".into()),
    }
}

/// Reads a number of minutes, and returns it in microseconds.
pub fn parse_minutes(text: &str) -> Result<u64, String> {
    let minutes = text
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|minutes| (0.0..=1e9).contains(minutes));
    minutes
        .map(|minutes| (minutes * 60e6) as u64)
        .ok_or_else(|| "is not a number of minutes".into())
}

/// Converts microseconds to minutes, to three decimals.
pub fn minutes(micros: u64) -> f64 {
    (micros / 60_000) as f64 / 1000.0
}

/// Reads `512MB`, `1.5GiB` or a number of bytes. Units are powers of 1024, however they are
/// spelled.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_uppercase();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &text[digits.len()..];
    let power = match unit.strip_suffix('B').unwrap_or(unit) {
        "" => Some(0),
        prefix => SIZE_UNITS[1..]
            .iter()
            .position(|u| u[..1] == *prefix.trim_end_matches('I'))
            .map(|at| at + 1),
    };
    number(digits)
        .zip(power)
        .map(|(n, power)| n * 1024f64.powi(power as i32))
        .filter(|bytes| *bytes < (1u64 << 60) as f64)
        .map(|bytes| bytes.round() as u64)
        .ok_or_else(|| "is not a size; write `512MB` or `2GB`".into())
}

/// Reads `2` or `0.5`, and returns it in thousandths of a CPU.
pub fn parse_cpus(text: &str) -> Result<u64, String> {
    number(text)
        .filter(|cpus| *cpus <= 1e6)
        .map(|cpus| (cpus * 1000.0 - 1e-6).ceil() as u64)
        .ok_or_else(|| "is not a number of CPUs; write `2` or `0.5`".into())
}

/// Reads the number before a `%`, as a share of [`WHOLE`].
pub(crate) fn parse_percent_as_share(text: &str) -> Result<u32, String> {
    match number(text) {
        Some(percent) if percent <= 100.0 => Ok((percent * f64::from(WHOLE / 100)) as u32),
        Some(_) | None => Err("is not a percentage from 0% to 100%".into()),
    }
}

/// A part of a usage window, in thousandths of a percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Percent(pub u32);

impl Percent {
    pub const WHOLE: Self = Self(100_000);

    /// Reads `85` or `85%`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let percent = number(text.trim().trim_end_matches('%')).filter(|percent| *percent <= 100.0);
        percent
            .map(Self::of)
            .ok_or_else(|| "is not a percentage from 0 to 100".into())
    }

    pub fn of(percent: f64) -> Self {
        Self((percent * 1000.0).round() as u32)
    }

    pub fn number(self) -> f64 {
        f64::from(self.0) / 1000.0
    }
}

impl std::fmt::Display for Percent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}%", (self.number() * 100.0).round() / 100.0)
    }
}

pub fn show_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let pair = |large, big, small, little| match small {
        0 => format!("{large}{big}"),
        _ => format!("{large}{big}{small}{little}"),
    };

    match seconds {
        0 => format!("{}ms", duration.as_millis()),
        1..10 => format!("{}s", (duration.as_millis() / 100) as f64 / 10.0),
        10..60 => format!("{seconds}s"),
        60..3600 => pair(seconds / 60, 'm', seconds % 60, 's'),
        3600..86_400 => pair(seconds / 3600, 'h', seconds % 3600 / 60, 'm'),
        _ => pair(seconds / 86_400, 'd', seconds % 86_400 / 3600, 'h'),
    }
}

pub fn show_size(bytes: u64) -> String {
    let mut power = (bytes.max(1).ilog2() as usize / 10).min(SIZE_UNITS.len() - 1);
    // Someone who wrote 1050MB should read 1050MB, not 1GB.
    let whole = |power: usize| bytes.is_multiple_of(1 << (10 * power));
    if power > 0 && !whole(power) && whole(power - 1) && bytes >> (10 * (power - 1)) < 10_000 {
        power -= 1;
    }
    format!(
        "{}{}",
        (bytes as f64 / 1024f64.powi(power as i32) * 10.0).round() / 10.0,
        SIZE_UNITS[power]
    )
}

pub fn show_cpus(thousandths: u64) -> String {
    (thousandths as f64 / 1000.0).to_string()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn sizes_are_powers_of_1024_in_every_spelling() {
        for text in [
            "512MB",
            "512 mb",
            "512MiB",
            "512M",
            "512Mi",
            "0.5GB",
            "536870912",
        ] {
            assert_eq!(parse_size(text), Ok(512 << 20), "{text}");
        }
        for text in ["", "MB", "-1MB", "1XB", "1iB", "nan", "1e30GB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert_eq!(
            [1050 << 20, 2 << 30, 25_000_000_000].map(show_size),
            ["1050MB", "2GB", "23.3GB"]
        );
    }

    #[test]
    fn durations_take_units_or_seconds() {
        for text in ["90s", "1m30s", "1m 30s", "90", "1.5m", "1M30S"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "-1", "soon", "inf", "1e300", "1000y"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_percentage_is_of_the_workers_budget() {
        assert_eq!(
            crate::lane::Amount::parse("25%", parse_size)
                .unwrap()
                .of(2000),
            500
        );
        assert_eq!(
            crate::lane::Amount::parse("0.5", parse_cpus)
                .unwrap()
                .of(2000),
            500
        );
        assert!(crate::lane::Amount::parse("101%", parse_size).is_err());
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_is_shown_reads_back(megabytes in 0u64..10_000, seconds in 0u64..3600, cpus in 0u64..100_000) {
            prop_assert_eq!(parse_size(&show_size(megabytes << 20)), Ok(megabytes << 20));
            let duration = Duration::from_secs(seconds);
            prop_assert_eq!(parse_duration(&show_duration(duration)), Ok(duration));
            prop_assert_eq!(parse_cpus(&show_cpus(cpus)), Ok(cpus));
        }

        #[test]
        fn any_text_is_read_or_refused_with_a_cause(text in "[0-9eE.+% a-zµé-]{0,12}") {
            for cause in [parse_duration(&text).err(), crate::lane::Amount::parse(&text, parse_size).err(), parse_cpus(&text).err()] {
                prop_assert!(cause.is_none_or(|cause| cause.starts_with("is ")));
            }
        }
    }
}
