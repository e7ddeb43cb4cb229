//! What models cost. A price that is neither here nor in the fleet file is never guessed.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use laneway_proto::{Price, Tokens};

use crate::money::Usd;

/// The most output that a metered call may ask for, unless its price says otherwise.
pub const MAX_OUTPUT: u32 = 32_000;

/// Words that Claude Code turns into a model's id before it calls.
const ALIASES: [&str; 6] = ["default", "fable", "opus", "opusplan", "sonnet", "haiku"];

static BUILT_IN: LazyLock<BTreeMap<&str, Price>> = LazyLock::new(|| {
    let rows = include_str!("prices.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    rows.flat_map(read_row).collect()
});

fn read_row(row: &str) -> impl Iterator<Item = (&str, Price)> {
    let mut words = row.split_whitespace();
    let mut next = |unit: f64| {
        let number: f64 = words
            .next()
            .and_then(|word| word.parse().ok())
            .expect("a row starts with eight numbers");
        (number * unit).round() as u64
    };
    let price = Price {
        input: next(1e6),
        output: next(1e6),
        cache_read: next(1e6),
        cache_write: next(1e6),
        cache_write_1h: next(1e6),
        long_above: next(1.0),
        long_input: next(1e3) as u32,
        long_output: next(1e3) as u32,
        max_output: 0,
    };

    words.map(move |model| (model, price))
}

/// The model's name without a snapshot's date, as in `-20251001` or `-2026-04-23`, and without a
/// context size, as in `[1m]`.
fn family(model: &str) -> &str {
    let model = model.split('[').next().unwrap_or(model);
    let is_a_date = |end: &str| {
        end.bytes().filter(u8::is_ascii_digit).count() == 8
            && end.bytes().all(|b| b == b'-' || b.is_ascii_digit())
    };
    model
        .match_indices("-20")
        .map(|(at, _)| model.split_at(at))
        .find(|(_, end)| is_a_date(end))
        .map_or(model, |(name, _)| name)
}

pub fn find(own: &BTreeMap<String, Price>, model: &str) -> Option<Price> {
    own.get(model)
        .or_else(|| own.get(family(model)))
        .copied()
        .or_else(|| BUILT_IN.get(family(model)).copied())
}

/// Whether a lane's `model` will have a price, as far as can be told before it calls.
pub fn may_be_known(own: &BTreeMap<String, Price>, model: &str) -> bool {
    model.is_empty() || ALIASES.contains(&family(model)) || find(own, model).is_some()
}

pub fn unknown(model: &str) -> String {
    format!(
        "the model `{model}` has no known price; give it one under `prices` in the fleet file, or choose another `model`"
    )
}

/// The cost of one call, rounded up so that no call is free. `written_for_an_hour` is a part of the
/// cache writes.
pub fn cost(price: &Price, tokens: Tokens, written_for_an_hour: u64) -> Usd {
    let is_long = price.long_above > 0 && tokens.all_input() > price.long_above;
    let [input_factor, output_factor] = [price.long_input, price.long_output]
        .map(|factor| u128::from(if is_long { factor.max(1000) } else { 1000 }));
    let hourly = written_for_an_hour.min(tokens.cache_write);
    let part =
        |count: u64, rate: u64| u128::from(count.min(1 << 40)) * u128::from(rate.min(1 << 50));
    let input = part(tokens.input, price.input)
        + part(tokens.cache_read, price.cache_read)
        + part(tokens.cache_write - hourly, price.cache_write)
        + part(hourly, price.cache_write_1h);
    let total = (input * input_factor + part(tokens.output, price.output) * output_factor)
        .div_ceil(1_000_000_000);
    Usd(total.try_into().unwrap_or(u64::MAX))
}

/// The most that a call can cost with at most this much input and output.
pub fn worst(price: &Price, input: u64, output: u64, may_write_for_an_hour: bool) -> Usd {
    let dearest = price
        .input
        .max(price.cache_read)
        .max(price.cache_write)
        .max(if may_write_for_an_hour {
            price.cache_write_1h
        } else {
            0
        });
    cost(
        &Price {
            input: dearest,
            ..*price
        },
        Tokens {
            input,
            output,
            ..Tokens::default()
        },
        0,
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_snapshot_has_its_familys_price_and_a_newer_model_has_none() {
        let own = BTreeMap::from([(
            "gpt-5.5".to_owned(),
            Price {
                input: 7,
                ..Price::default()
            },
        )]);
        let input = |model| find(&own, model).map(|price| price.input);
        assert_eq!(
            [
                "claude-haiku-4-5-20251001",
                "claude-opus-5-6[1m]",
                "gpt-5.5-2026-04-23"
            ]
            .map(input),
            [Some(1_000_000), Some(4_000_000), Some(7)]
        );
        assert_eq!(
            ["claude-opus-5-7", "gpt-5.5-pro", "claude-opus-5-20"].map(input),
            [None; 3]
        );
    }

    #[test]
    fn a_long_input_costs_more_except_on_the_small_models() {
        let dollars = |model| {
            let tokens = Tokens {
                input: 1_000_000,
                output: 1_000_000,
                ..Tokens::default()
            };
            cost(&BUILT_IN[model], tokens, 0).dollars()
        };
        assert_eq!(
            ["gpt-5.6-sol", "gpt-5.4-mini", "claude-mythos-5-2"].map(dollars),
            [55.0, 5.25, 48.0]
        );
    }

    proptest! {
            #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

            #[test]
            fn no_call_costs_more_than_its_worst_case(
                model in select(&["claude-haiku-5-5", "claude-opus-5-6", "gpt-6-astra"][..]),
                [input, output, cache_read, cache_write, hourly, spare] in [0..200_000u64, 0..200_000, 0..200_000, 0..200_000, 0..2, 0..1000],
            ) {
    let price = BUILT_IN[model];
    let tokens = Tokens { input, output, cache_read, cache_write };
                prop_assert!(cost(&price, tokens, hourly * cache_write) <= worst(&price, tokens.all_input() + spare, output, hourly > 0));
            }
        }
}
