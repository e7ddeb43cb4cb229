//! Reads the JSON that a lane may leave at `LANEWAY_RESULT`. Each error is worded to follow the
//! file's name in a sentence.

use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use laneway_model::ids::check_id;
use laneway_model::lane::Lane;
use laneway_model::limits::{RESULT_BYTES, WINDOWS};
use laneway_model::money::Usd;
use laneway_model::states::Word;
use laneway_model::text::{clip, did_you_mean};
use laneway_model::time::{Wall, micros};
use laneway_model::units::{LONGEST, Percent, parse_duration};
use laneway_proto::{AddedLane, Ending, LaneResult, LaneSpec, Reading};
use laneway_runtime::clock;
use laneway_runtime::encoding::decode;
use serde_json::{Map, Value};

use crate::mask::Mask;

/// Reads a result's `lanes`, given as JSON, which inherit from this lane. They are written as in a
/// batch file.
pub type ReadLanes = fn(&str, &LaneSpec) -> Result<Vec<AddedLane>, String>;

const FIELDS: [&str; 10] = [
    "outcome", "detail", "code", "retry_at", "retry_in", "needs", "lanes", "pr", "cost_usd",
    "windows",
];
const OUTCOMES: [Ending; 8] = [
    Ending::Succeeded,
    Ending::Failed,
    Ending::Error,
    Ending::NotNeeded,
    Ending::NeedsHuman,
    Ending::Deferred,
    Ending::Blocked,
    Ending::Split,
];

#[derive(Debug, Default)]
pub struct ParsedResult {
    pub ending: Option<Ending>,
    pub detail: Option<String>,
    pub said: LaneResult,
}

pub struct ResultReader<'a> {
    pub lane: &'a Lane,
    pub mask: &'a Mask,
    pub read_lanes: ReadLanes,
}

/// Why a result file is wrong, and the cost that it gives all the same.
pub struct InvalidResult {
    pub cause: String,
    pub cost: Option<u64>,
}

/// Reads the file and removes it, so that the next step starts with none.
pub fn take(path: &Path, reader: &ResultReader<'_>) -> Result<Option<ParsedResult>, InvalidResult> {
    let text = take_text(path, reader.lane.is_isolated())
        .map_err(|cause| InvalidResult { cause, cost: None })?;
    text.map(|text| reader.read(&text)).transpose()
}

fn take_text(path: &Path, is_isolated: bool) -> Result<Option<String>, String> {
    // A named pipe there must not hang the worker, nor a link lead it to what an isolated lane
    // cannot read.
    let flags = libc::O_NONBLOCK | if is_isolated { libc::O_NOFOLLOW } else { 0 };
    let file = match std::fs::File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
    {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file,
    };

    _ = std::fs::remove_file(path);
    let mut bytes = Vec::new();
    let size = file.and_then(|file| file.take(RESULT_BYTES as u64 + 1).read_to_end(&mut bytes));
    if size.map_err(|error| format!("cannot be read: {error}"))? > RESULT_BYTES {
        return Err("is above the limit of 1 MiB".into());
    }
    decode(bytes)
        .map(Some)
        .map_err(|error| format!("cannot be read: {error}"))
}

impl ResultReader<'_> {
    pub fn read(&self, text: &str) -> Result<ParsedResult, InvalidResult> {
        let cost = || {
            Usd::parse_charge(&word(&serde_json::from_str::<Value>(text).ok()?["cost_usd"]).ok()?)
                .ok()
        };
        // A secret of digits is no string, and may still be quoted in an error.
        let wrong = |cause: String| InvalidResult {
            cause: self.mask.text(&cause),
            cost: cost().map(|cost| cost.0),
        };
        self.parse(text, clock::wall()).map_err(wrong)
    }

    fn parse(&self, text: &str, now: Wall) -> Result<ParsedResult, String> {
        let mut value: Value = match text.trim_start().chars().next() {
            Some('{') => {
                serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))?
            }
            Some(_) => return Err("is not a JSON object".into()),
            None => return Err("is empty".into()),
        };

        let lanes = value["lanes"].clone();
        self.mask.json(&mut value);
        if value["lanes"] != lanes {
            return Err(
                "has a secret's value in `lanes`, which would store it; use the secret's variable"
                    .into(),
            );
        }

        let mut parsed = ParsedResult::default();
        for (field, value) in value
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
        {
            if !FIELDS.contains(&&**field) {
                return Err(format!(
                    "has the unknown field `{}`{}",
                    clip(field, 60),
                    did_you_mean(field, FIELDS)
                ));
            }
            self.read_field(&mut parsed, field, value, now)
                .map_err(|cause| match value {
                    Value::Object(_) | Value::Array(_) => format!("has `{field}` that {cause}"),
                    _ => format!(
                        "has `{field}: {}`, which {cause}",
                        clip(&value.to_string(), 60)
                    ),
                })?;
        }
        check_fit(&parsed).map(|()| parsed)
    }

    fn read_field(
        &self,
        parsed: &mut ParsedResult,
        field: &str,
        value: &Value,
        now: Wall,
    ) -> Result<(), String> {
        let said = &mut parsed.said;
        match field {
            "outcome" => parsed.ending = Some(outcome(&word(value)?)?),
            "detail" => parsed.detail = Some(word(value)?),
            "code" => said.code = word(value).and_then(|code| check_id(&code).map(|()| code))?,
            "retry_at" => said.retry_at = time(value, now)?.0,
            "retry_in" => said.retry_in_us = Some(micros(delay(value)?)),
            "cost_usd" => said.cost = Some(Usd::parse_charge(&word(value)?)?.0),
            "pr" => {
                said.pr = word(value)?
                    .parse()
                    .ok()
                    .filter(|pr| *pr < 1 << 53)
                    .ok_or("is not a pull request's number")?
            }
            "needs" => {
                let ids = value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice);
                said.needs = ids
                    .iter()
                    .map(word)
                    .collect::<Result<_, _>>()
                    .map_err(|_| "is not a list of ids")?;
            }
            "lanes" => {
                let parent = LaneSpec::from(self.lane.clone());
                said.lanes = (self.read_lanes)(&value.to_string(), &parent)
                    .map_err(|cause| format!("is wrong: {cause}"))?
            }
            _ => said.windows = windows(value.as_object().ok_or("is not an object")?, now)?,
        }
        Ok(())
    }
}

fn word(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        Value::Null | Value::Bool(_) | Value::Array(_) | Value::Object(_) => {
            Err("is not a string or a number".into())
        }
    }
}

fn not_negative(text: &str) -> Result<&str, String> {
    if text.trim_start().starts_with('-') {
        Err("is negative".into())
    } else {
        Ok(text)
    }
}

fn outcome(word: &str) -> Result<Ending, String> {
    let words = OUTCOMES.map(Word::word);
    let unknown = || {
        format!(
            "is not one of {}{}",
            words.join(", "),
            did_you_mean(word, words)
        )
    };
    OUTCOMES
        .into_iter()
        .find(|ending| ending.word() == word)
        .ok_or_else(unknown)
}

fn delay(value: &Value) -> Result<Duration, String> {
    const DECADE: Duration = Duration::from_secs(3653 * 86_400);
    let delay =
        Some(parse_duration(not_negative(&word(value)?)?)?).filter(|delay| *delay <= DECADE);
    delay.ok_or_else(|| {
        "is absurd: it is more than 10 years; a point in time goes in `retry_at`".into()
    })
}

/// Reads a time in RFC 3339, or in seconds since 1970.
fn time(value: &Value, now: Wall) -> Result<Wall, String> {
    let text = word(value)?;
    let at = match not_negative(&text)?.parse::<f64>() {
        Ok(seconds) if seconds.is_finite() => Wall((seconds * 1e6) as i64),
        _ => Wall::parse(&text)
            .ok_or("is not a time; write 2026-12-25T07:30:00Z, or seconds since 1970")?,
    };
    match at {
        Wall(..0) => Err("is before 1970".into()),
        at if at - now > LONGEST => Err("is absurd: it is more than 100 years away".into()),
        at => Ok(at),
    }
}

fn windows(
    all: &Map<String, Value>,
    now: Wall,
) -> Result<std::collections::BTreeMap<String, Reading>, String> {
    let reading = |(name, value): (&String, &Value)| {
        check_id(name).map_err(|cause| format!("has a name that {cause}"))?;
        let part = |field: &str| {
            value
                .get(field)
                .ok_or_else(|| format!("has no `{name}.{field}`"))
        };
        let wrong = |field: &str, cause: &str| format!("has a `{name}.{field}` that {cause}");
        // Paid overage can take a window past its whole.
        let used = word(part("used")?)
            .ok()
            .and_then(|used| used.trim_end_matches('%').parse().ok());
        let used = used
            .filter(|used| (0.0..=200.0).contains(used))
            .ok_or_else(|| wrong("used", "is not a percentage"))?;
        let resets_at =
            time(part("resets_at")?, now).map_err(|cause| wrong("resets_at", &cause))?;
        Ok((
            name.clone(),
            Reading {
                used: Percent::of(used).0,
                resets_at: resets_at.0,
            },
        ))
    };

    if all.len() > WINDOWS {
        Err(format!("has more than {WINDOWS} windows"))
    } else {
        all.iter().map(reading).collect()
    }
}

/// Refuses a field that the outcome has no use for, since that is a mistake which must not be
/// ignored.
fn check_fit(ParsedResult { ending, said, .. }: &ParsedResult) -> Result<(), String> {
    let has_lanes = !said.lanes.is_empty();
    let has_needs = !said.needs.is_empty();
    let has_time = said.retry_at > 0 || said.retry_in_us.is_some();
    let fault = match ending {
        Some(Ending::Split) if !has_lanes => "says `split`, and has no `lanes`",
        Some(Ending::Blocked) if !has_lanes && !has_needs => {
            "says `blocked`, and has neither `needs` nor `lanes`"
        }
        _ if has_needs && *ending != Some(Ending::Blocked) => {
            "has `needs`, which only `blocked` takes"
        }
        None if !said.code.is_empty() => "has a `code`, and no `outcome`",
        _ if has_time && *ending != Some(Ending::Deferred) => {
            "has a time to retry, which only `deferred` takes"
        }
        Some(Ending::Split | Ending::Blocked | Ending::Succeeded) | None => return Ok(()),
        Some(_) if has_lanes => "has `lanes`, which only `split`, `blocked` and `succeeded` take",
        Some(_) => return Ok(()),
    };
    Err(fault.into())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const VALUES: [&str; 14] = [
        "null",
        "0",
        "-1",
        "0.25",
        "1e300",
        "1800000000",
        "true",
        "[1]",
        r#""deferred""#,
        r#""20m""#,
        r#""NaN""#,
        r#""2027-01-01T00:00:00Z""#,
        r#"{"w":{"used":81,"resets_at":1800000000}}"#,
        r#"{"w":{"used":-1}}"#,
    ];

    proptest! {
            #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Config::default() })]

            #[test]
            fn a_result_is_within_bounds_or_refused_by_the_name_of_a_field(fields in vec((select(&FIELDS[..]), select(&VALUES[..])), 0..3)) {
                let text = format!("{{{}}}", fields.iter().map(|(field, value)| format!("\"{field}\":{value}")).collect::<Vec<_>>().join(","));
    let mask = Mask::new([]).unwrap();
    let now = Wall(1_790_000_000_000_000);
                match (ResultReader { lane: &Lane::default(), mask: &mask, read_lanes: |_, _| Ok(Vec::new()) }).parse(&text, now) {
                    Ok(ParsedResult { said, .. }) => {
                        prop_assert!(said.cost <= Some(Usd::ABSURD.0) && said.retry_in_us <= Some(micros(LONGEST)));
                        prop_assert!((0..=(now + LONGEST).0).contains(&said.retry_at));
                    }
                    Err(cause) => prop_assert!(cause.contains("retry") || fields.iter().any(|(field, _)| cause.contains(field)), "{cause}"),
                }
            }
        }
}
