//! One request to a model: the most input that it can count as, and its body with a bound on the output.
//!
//! A token has at least one byte, so bytes bound the input. That is about four times too much, so for the parts that an
//! earlier call had too, the vendor's count of that call stands in.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use memchr::memmem;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Dialect;

/// No model takes more.
const CONTEXT: u64 = 1_050_000;
/// What the vendor adds to a request, and the most that one image counts as.
const FRAMING: u64 = 4000;
const IMAGE: u64 = 16_000;
/// Tools that run at the vendor, and bring in input that the request does not bound.
const SERVER_TOOLS: [&str; 8] = [
    "web_search",
    "web_fetch",
    "code_execution",
    "code_interpreter",
    "image_generation",
    "file_search",
    "advisor",
    "mcp",
];
/// These bring in input that the vendor has stored.
const STORED_INPUT: [&str; 3] = ["previous_response_id", "conversation", "prompt"];
/// These would multiply the price.
const PREMIUMS: [&str; 3] = ["service_tier", "speed", "inference_geo"];
/// Enough for an agent and its sub-agents.
const REMEMBERED: usize = 8;

pub struct Call<'a> {
    dialect: Dialect,
    fields: BTreeMap<String, &'a RawValue>,
    /// The messages and the other fields, each with a hash, in the order of those.
    parts: Vec<(u64, &'a str)>,
    pub model: String,
}

/// Calls that were answered: their parts' hashes, and their true input.
#[derive(Default)]
pub struct History(VecDeque<(Vec<u64>, u64)>);

impl History {
    pub fn add(&mut self, parts: Vec<u64>, input: u64) {
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front((parts, input));
    }
}

impl<'a> Call<'a> {
    pub fn parse(dialect: Dialect, body: &'a [u8]) -> Result<Self, String> {
        let fields: BTreeMap<String, &RawValue> =
            serde_json::from_slice(body).map_err(|error| format!("the request is not a JSON object: {error}"))?;
        let model = fields.get("model").and_then(|model| serde_json::from_str::<String>(model.get()).ok());
        let model = model.ok_or("the request names no model")?;
        let split = |(name, value): (&String, &&'a RawValue)| {
            let list = (name == dialect.fields()[0]).then(|| serde_json::from_str(value.get()).ok()).flatten();
            list.unwrap_or_else(|| vec![*value])
        };
        let hashed = |part: &'a RawValue| {
            let mut hasher = DefaultHasher::new();
            (&model, part.get()).hash(&mut hasher);
            (hasher.finish(), part.get())
        };
        let mut parts: Vec<_> = fields.iter().flat_map(split).map(hashed).collect();
        parts.sort_unstable_by_key(|(hash, _)| *hash);
        Ok(Self { dialect, fields, parts, model })
    }

    fn value(&self, field: &str) -> Value {
        self.fields.get(field).and_then(|value| serde_json::from_str(value.get()).ok()).unwrap_or_default()
    }

    pub fn hashes(&self) -> Vec<u64> {
        self.parts.iter().map(|(hash, _)| *hash).collect()
    }

    pub fn asked_output(&self) -> Option<u64> {
        self.value(self.dialect.fields()[1]).as_u64()
    }

    pub fn server_tool(&self) -> Option<String> {
        #[derive(serde::Deserialize)]
        struct Tool {
            r#type: Option<String>,
            #[serde(default)]
            tools: Vec<Tool>,
        }
        let listed = self.fields.get("tools").and_then(|tools| serde_json::from_str::<Vec<Tool>>(tools.get()).ok());
        let added = self.parts.iter().filter(|(_, part)| has(part, "\"additional_tools\""));
        let added = added.filter_map(|(_, part)| serde_json::from_str::<Tool>(part).ok()).flat_map(|item| item.tools);
        let mut kinds = listed.into_iter().flatten().chain(added).filter_map(|tool| tool.r#type);
        kinds.find(|kind| SERVER_TOOLS.iter().any(|start| kind.starts_with(start)))
    }

    pub fn most_input(&self, history: &History) -> u64 {
        let alone = || self.parts.iter().map(|(_, part)| weight(part)).sum();
        let after = |(hashes, input): &(Vec<u64>, u64)| {
            let mut earlier = hashes.iter().peekable();
            let mut is_new = |hash: &u64| {
                while earlier.next_if(|earlier| *earlier < hash).is_some() {}
                earlier.next_if_eq(&hash).is_none()
            };
            let new: Vec<&str> = self.parts.iter().filter(|(hash, _)| is_new(hash)).map(|(_, part)| *part).collect();
            (new.iter().map(|part| part.len() as u64).sum::<u64>().saturating_add(*input), *input, new)
        };
        let most = match history.0.iter().map(after).min_by_key(|(size, ..)| *size) {
            _ if STORED_INPUT.iter().any(|field| !self.value(field).is_null()) => CONTEXT,
            // A reference loads a tool that the earlier call had, and was not charged for.
            Some((_, input, new)) if !new.iter().any(|part| has(part, "\"tool_reference\"")) => {
                input.saturating_add(new.into_iter().map(weight).sum())
            }
            Some(_) | None => alone(),
        };
        most.saturating_add(FRAMING).min(CONTEXT)
    }

    /// At the standard price, and with at most this much output.
    pub fn body(&self, output: u64) -> Vec<u8> {
        let raw = |value: Value| serde_json::value::to_raw_value(&value).expect("a value is JSON");
        let (limit, mut thinking) = (raw(output.into()), self.value("thinking"));
        let mut fields: BTreeMap<&str, &RawValue> = self.fields.iter().map(|(name, value)| (&**name, *value)).collect();
        fields.retain(|name, _| !PREMIUMS.contains(name));
        fields.insert(self.dialect.fields()[1], &limit);
        // The vendor refuses a budget for thinking that leaves no room for an answer.
        let lowered = thinking["budget_tokens"].as_u64().is_some_and(|budget| budget >= output).then(|| {
            thinking["budget_tokens"] = output.saturating_sub(1).into();
            raw(thinking)
        });
        fields.extend(lowered.as_deref().map(|thinking| ("thinking", thinking)));
        let mut body = Vec::with_capacity(
            fields.iter().map(|(name, value)| name.len() + value.get().len() + 4).sum::<usize>() + 2,
        );
        serde_json::to_writer(&mut body, &fields).expect("a map of JSON is JSON");
        body
    }
}

fn has(json: &str, word: &str) -> bool {
    memmem::find(json.as_bytes(), word.as_bytes()).is_some()
}

/// The most tokens in a part. Images and documents are not bounded by their bytes.
fn weight(part: &str) -> u64 {
    fn walk(value: &Value) -> u64 {
        match (value, value["type"].as_str()) {
            (_, Some("image" | "input_image")) => IMAGE,
            (_, Some("document" | "input_file")) => CONTEXT,
            (Value::Object(fields), _) => fields.iter().map(|(name, value)| name.len() as u64 + 4 + walk(value)).sum(),
            (Value::Array(items), _) => items.iter().map(|item| walk(item) + 1).sum(),
            (other, _) => other.to_string().len() as u64,
        }
    }
    let is_text = !["image\"", "\"document\"", "\"input_file\""].iter().any(|word| has(part, word));
    if is_text { part.len() as u64 } else { serde_json::from_str(part).map_or(CONTEXT, |part| walk(&part)) }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    fn most(body: Value, history: &History) -> u64 {
        Call::parse(Dialect::Messages, body.to_string().as_bytes()).unwrap().most_input(history) - FRAMING
    }

    #[test]
    fn what_bytes_do_not_bound_counts_at_its_most() {
        let with =
            |block: Value| most(json!({ "model": "m", "messages": [{ "content": [block] }] }), &History::default());
        assert!(
            (IMAGE..IMAGE + 100).contains(&with(json!({ "type": "image", "source": { "data": "A".repeat(500_000) } })))
        );
        assert_eq!(with(json!({ "type": "document" })), CONTEXT - FRAMING);
        assert_eq!(most(json!({ "model": "m", "previous_response_id": "r" }), &History::default()), CONTEXT - FRAMING);
    }

    #[test]
    fn the_body_is_bounded_and_at_the_standard_price() {
        let body = json!({ "model": "m", "max_tokens": 9000, "speed": "fast", "thinking": { "budget_tokens": 8999 }, "x": [1] });
        let sent = Call::parse(Dialect::Messages, body.to_string().as_bytes()).unwrap().body(4000);
        let bounded = json!({ "model": "m", "max_tokens": 4000, "thinking": { "budget_tokens": 3999 }, "x": [1] });
        assert_eq!(serde_json::from_slice::<Value>(&sent).unwrap(), bounded);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        /// Here each `a` is a token, and any other letter is free.
        #[test]
        fn no_call_has_more_input_than_its_bound(calls in vec(vec("a{0,9}|b{40}", 0..8), 1..12)) {
            let mut history = History::default();
            for messages in calls {
                let (body, input) = (json!({ "model": "m", "messages": messages }), messages.concat().matches('a').count() as u64);
                prop_assert!(most(body.clone(), &history) >= input);
                history.add(Call::parse(Dialect::Messages, body.to_string().as_bytes()).unwrap().hashes(), input);
                prop_assert!(most(body, &history) <= input + 200);
            }
        }
    }
}
