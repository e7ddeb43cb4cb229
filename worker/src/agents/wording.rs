//! Reads the usage limits that an agent tells only in words.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::ToSpan;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use laneway_model::time::Wall;
use regex::{Captures, Regex};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    /// `five_hour`, `seven_day`, `model` or `unknown`.
    pub window: &'static str,
    pub resets_at: Option<Wall>,
}

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?ix){text}")).expect("it is valid")
}

static LIMIT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"hit\ your\ (?<which>[\w.\ -]{0,30})limit | usage\ limit\ reached | out\ of\ extra\ usage | regain\ access\ on",
    )
});
static EPOCH: LazyLock<Regex> = LazyLock::new(|| pattern(r"limit\ reached\|([0-9]{10})\b"));
static SPAN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:resets?|try\ again)\ in((?:[\s,]*(?:and\ )?[0-9]{1,4}\s*[dhms][a-z]*)+)")
});
static PART: LazyLock<Regex> = LazyLock::new(|| pattern(r"([0-9]+)\s*([dhms])"));
static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:resets?|try\ again|regain\ access) \s+ (?:(?:at|on)\s+)?
        (?: (?<iso>20[0-9]{2}-[0-9]{2}-[0-9]{2})
          | (?<month>[a-z]{3})[a-z]*\.?\s+(?<day>[0-9]{1,2})(?:st|nd|rd|th)?\b (?:,?\s+(?<year>20[0-9]{2}))? )?
        (?: ,?\s*(?:at\s+)? (?<hour>[0-9]{1,2}) (?: :(?<minute>[0-9]{2}) \s*(?<half>[ap]m)? | \s*(?<bare>[ap]m) ) )?
        (?: \s*\((?<zone>[^)]{1,60})\) )?",
    )
});

/// Returns `None` if the text tells of no limit.
pub fn limit(text: &str, now: Wall) -> Option<Limit> {
    let named = LIMIT.captures(text);
    let resets_at = reset(text, now);
    let lower = text.to_lowercase();
    let which = named
        .as_ref()
        .and_then(|found| found.name("which"))
        .map_or("", |which| which.as_str().trim());
    let window = if lower.contains("5-hour limit") || lower.contains("session limit") {
        "five_hour"
    } else if which.starts_with(char::is_uppercase) && !which.eq_ignore_ascii_case("weekly") {
        "model"
    } else if lower.contains("weekly limit") {
        "seven_day"
    } else {
        "unknown"
    };

    // An overloaded server also says to try again in a while.
    (named.is_some() || (resets_at.is_some() && lower.contains("reset")))
        .then_some(Limit { window, resets_at })
}

pub fn reset(text: &str, now: Wall) -> Option<Wall> {
    let epoch = EPOCH
        .captures(text)
        .and_then(|found| found[1].parse::<i64>().ok())
        .map(|seconds| Wall(seconds * 1_000_000));
    let span = || {
        SPAN.captures(text)
            .map(|found| now + PART.captures_iter(&found[1]).map(length).sum::<Duration>())
    };
    epoch.or_else(span).or_else(|| {
        MOMENT
            .captures_iter(text)
            .find_map(|found| moment(&found, now))
    })
}

fn length(part: Captures<'_>) -> Duration {
    let units = [("d", 86_400), ("h", 3600), ("m", 60)];
    let unit = units
        .iter()
        .find(|(letter, _)| part[2].eq_ignore_ascii_case(letter))
        .map_or(1, |(_, seconds)| *seconds);
    Duration::from_secs(part[1].parse::<u64>().unwrap_or(0) * unit)
}

/// Reads a point in time. A time with no date is its next occurrence, and a date with no year takes
/// the nearest year. Agents run in UTC.
fn moment(found: &Captures<'_>, now: Wall) -> Option<Wall> {
    let word = |name| found.name(name).map(|part| part.as_str());
    let number = |name| word(name).and_then(|digits| digits.parse::<i16>().ok());
    let zone = word("zone")
        .and_then(|zone| TimeZone::get(zone).ok())
        .unwrap_or(TimeZone::UTC);
    let hour = match (number("hour").unwrap_or(0), word("half").or(word("bare"))) {
        (hour, Some(half)) => {
            hour % 12
                + if half.eq_ignore_ascii_case("pm") {
                    12
                } else {
                    0
                }
        }
        (hour, None) => hour,
    };

    let time = Time::new(hour as i8, number("minute").unwrap_or(0) as i8, 0, 0).ok()?;
    let on = |date: Date| {
        Some(Wall(
            date.to_datetime(time)
                .to_zoned_datetime(zone.clone())
                .ok()?
                .timestamp()
                .as_microsecond(),
        ))
    };

    let today = zone.to_datetime(now.timestamp()).date();
    if let Some(date) = word("iso") {
        return on(date.parse().ok()?);
    }

    let Some(month) = word("month") else {
        word("hour")?;
        // The text has no seconds, so the current minute has not passed.
        return on(today)
            .filter(|at| *at + Duration::from_secs(60) > now)
            .or_else(|| on(today.checked_add(1.days()).ok()?));
    };

    let month = MONTHS
        .iter()
        .position(|name| month.eq_ignore_ascii_case(name))? as i8
        + 1;
    let day = number("day")? as i8;
    let years = number("year").map_or(today.year() - 1..=today.year() + 1, |year| year..=year);
    years
        .filter_map(|year| on(Date::new(year, month, day).ok()?))
        .min_by_key(|at| at.0.abs_diff(now.0))
}
