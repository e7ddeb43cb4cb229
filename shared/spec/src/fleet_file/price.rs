//! Reads one model's entry in `prices`.

use laneway_model::prices;
use laneway_proto::Price;

use super::schema;
use crate::yaml::{Fault, Field, unknown};

/// Reads a price. If it gives `input`, the cache's prices default to that. Whatever else it leaves
/// out stays as in the built-in table.
pub fn price(entry: Field<'_>) -> Result<Price, Fault> {
    let mut rates = [None; 5];
    let mut max_output = 0;
    for field in entry.fields()? {
        match [
            "input",
            "output",
            "cache_read",
            "cache_write",
            "cache_write_1h",
        ]
        .iter()
        .position(|name| **name == **field.key)
        {
            Some(at) => rates[at] = field.dollars()?.map(|usd| usd.0),
            None if &**field.key == "max_output" => {
                max_output = field.whole_number(16, 10_000_000)?.unwrap_or(0)
            }
            None => {
                return Err(unknown::<schema::Price>(
                    field.key,
                    &format!("the price of `{}`", entry.key),
                ));
            }
        }
    }

    let lacking = || {
        entry
            .key
            .span
            .fault(format!(
                "the price of `{}` needs `input` and `output`",
                entry.key
            ))
            .hint("in dollars for a million tokens")
    };

    let base = match (prices::find(&Default::default(), entry.key), rates) {
        (Some(known), [None, ..]) => known,
        (known, [Some(input), output, _, write, _]) => {
            let output = output
                .or(known.map(|known| known.output))
                .ok_or_else(lacking)?;
            let cache_write = write.unwrap_or(input);
            Price {
                input,
                output,
                cache_read: input,
                cache_write,
                cache_write_1h: cache_write.max(2 * input),
                ..known.unwrap_or_default()
            }
        }
        (None, _) => return Err(lacking()),
    };

    let mut price = Price { max_output, ..base };
    let fields = [
        &mut price.input,
        &mut price.output,
        &mut price.cache_read,
        &mut price.cache_write,
        &mut price.cache_write_1h,
    ];
    for (field, rate) in fields.into_iter().zip(rates) {
        *field = rate.unwrap_or(*field);
    }
    Ok(price)
}
