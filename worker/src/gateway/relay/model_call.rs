//! One request to a model: the most input that it can count as, and its body with a bound on the
//! output.
//!
//! A token has at least one byte, so bytes bound the input. That is about four times too much, so
//! for the parts that an earlier call had too, the vendor's count of that call stands in.

use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::{self, Finder};
use serde::de::{self, MapAccess};
use serde_json::Value;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::fields;
use super::protocol::{Protocol, Terms};

/// No model takes more tokens of input.
const CONTEXT: u64 = 1_050_000;
/// The most tokens that the vendor adds to a request. `IMAGE` is the most that one image counts as.
pub const FRAMING: u64 = 4000;
const IMAGE: u64 = 16_000;
/// Tools that run at the vendor, and bring in input that the request does not bound.
const SERVER_TOOLS: [&str; 9] = [
    "web_search",
    "web_fetch",
    "code_execution",
    "code_interpreter",
    "image_generation",
    "file_search",
    "advisor",
    "mcp",
    "openrouter:",
];
/// These fields bring in input that the vendor has stored.
const STORED_INPUT: [&str; 3] = ["previous_response_id", "conversation", "prompt"];
/// How many calls are remembered, which is enough for an agent and its sub-agents.
const REMEMBERED: usize = 8;

pub struct ModelCall<'a> {
    protocol: &'static dyn Protocol,
    body: &'a Bytes,
    /// Every field but the list of messages. `messages` has what lies between the brackets of that
    /// list.
    fields: BTreeMap<String, &'a RawValue>,
    messages: Option<&'a [u8]>,
    /// The messages and the other fields, each with a hash, sorted by those hashes.
    parts: Vec<(u64, &'a str)>,
    pub model: String,
}

/// The calls that were answered, each with the hashes of its parts and its true count of input.
#[derive(Default)]
pub struct History(VecDeque<(Vec<u64>, u64)>);

impl History {
    pub fn add(&mut self, parts: Vec<u64>, input: u64) {
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front((parts, input));
    }
}

/// Reads a request in one pass, with the list under this name taken apart.
struct Split(&'static str);

type Fields<'a> = (BTreeMap<String, &'a RawValue>, Option<Vec<&'a RawValue>>);

impl<'a> de::Visitor<'a> for Split {
    type Value = Fields<'a>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Fields<'a>, A::Error> {
        let mut fields = BTreeMap::new();
        let mut list = None;
        while let Some(name) = map.next_key::<String>()? {
            if name == self.0 {
                list = Some(map.next_value()?);
            } else {
                _ = fields.insert(name, map.next_value()?);
            }
        }
        Ok((fields, list))
    }
}

impl<'a> ModelCall<'a> {
    pub fn parse(
        protocol: &'static dyn Protocol,
        path: &str,
        body: &'a Bytes,
    ) -> Result<Self, String> {
        let text = std::str::from_utf8(body).map_err(|_| "the request is not UTF-8")?;
        let split = de::Deserializer::deserialize_map(
            &mut serde_json::Deserializer::from_str(text),
            Split(protocol.conversation()),
        );

        // The input may be a text in place of a list.
        let split = split.or_else(|_| serde_json::from_str(text).map(|fields| (fields, None)));
        let (fields, list): Fields<'a> =
            split.map_err(|error| format!("the request is not a JSON object: {error}"))?;
        let model = fields
            .get("model")
            .and_then(|model| serde_json::from_str::<String>(model.get()).ok());
        let model = protocol.model_in(path).map(String::from).or(model);
        let model = model.ok_or("the request names no model")?;
        let seed = xxh3_64(model.as_bytes());
        let start = |part: &RawValue| part.get().as_ptr().addr() - body.as_ptr().addr();
        let messages = list.as_ref().map(|list| {
            list.first()
                .zip(list.last())
                .map_or(&[][..], |(first, last)| {
                    &body[start(first)..start(last) + last.get().len()]
                })
        });

        let all = fields
            .values()
            .chain(list.iter().flatten())
            .map(|part| part.get());
        let mut parts: Vec<_> = all
            .map(|part| (xxh3_64_with_seed(part.as_bytes(), seed), part))
            .collect();
        parts.sort_unstable_by_key(|(hash, _)| *hash);
        Ok(Self {
            protocol,
            body,
            fields,
            messages,
            parts,
            model,
        })
    }

    /// Writes a request with these fields and the messages. It is in pieces, so that the messages
    /// need not be copied.
    fn with_messages(&self, fields: &BTreeMap<&str, &RawValue>) -> Vec<Bytes> {
        let mut start = serde_json::to_vec(fields).expect("a map of JSON is JSON");
        let Some(messages) = self.messages else {
            return vec![start.into()];
        };
        start.pop();
        start.extend(format!(",\"{}\":[", self.protocol.conversation()).bytes());
        vec![
            start.into(),
            self.body.slice_ref(messages),
            Bytes::from_static(b"]}"),
        ]
    }

    pub fn value(&self, field: &str) -> Value {
        self.fields
            .get(field)
            .and_then(|value| serde_json::from_str(value.get()).ok())
            .unwrap_or_default()
    }

    pub fn hashes(&self) -> Vec<u64> {
        self.parts.iter().map(|(hash, _)| *hash).collect()
    }

    /// The type of a tool in the request's list that runs at the vendor.
    pub fn typed_server_tool(&self) -> Option<String> {
        let tools = self.fields.get("tools")?;
        first_server_tool(serde_json::from_str(tools.get()).ok()?)
    }

    /// The same for the tools that a message adds.
    pub fn added_server_tool(&self) -> Option<String> {
        static ADDED: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("\"additional_tools\""));
        let mut adding = self
            .parts
            .iter()
            .filter(|(_, part)| ADDED.find(part.as_bytes()).is_some());
        adding
            .find_map(|(_, part)| first_server_tool(serde_json::from_str::<Tool>(part).ok()?.tools))
    }

    /// For a protocol in which a tool's kind is its key.
    pub fn keys_of_tools(&self) -> Vec<String> {
        let tools = self.fields.get("tools").and_then(|tools| {
            serde_json::from_str::<Vec<BTreeMap<String, &RawValue>>>(tools.get()).ok()
        });
        tools
            .into_iter()
            .flatten()
            .flat_map(BTreeMap::into_keys)
            .collect()
    }

    /// Bounds the input in two parts: what an earlier call has shown, and a guess at the rest.
    pub fn most_input(&self, history: &History) -> (u64, u64) {
        let alone = || self.parts.iter().map(|(_, part)| weight(part)).sum();
        let after = |(hashes, input): &(Vec<u64>, u64)| {
            let mut earlier = hashes.iter().peekable();
            let mut is_new = |hash: &u64| {
                while earlier.next_if(|earlier| *earlier < hash).is_some() {}
                earlier.next_if_eq(&hash).is_none()
            };
            let new: Vec<&str> = self
                .parts
                .iter()
                .filter(|(hash, _)| is_new(hash))
                .map(|(_, part)| *part)
                .collect();
            (
                new.iter()
                    .map(|part| part.len() as u64)
                    .sum::<u64>()
                    .saturating_add(*input),
                *input,
                new,
            )
        };

        let (known, guessed) = match history.0.iter().map(after).min_by_key(|(size, ..)| *size) {
            _ if STORED_INPUT
                .iter()
                .any(|field| !self.value(field).is_null()) =>
            {
                (0, CONTEXT)
            }
            // A reference loads a tool that the earlier call had, and was not charged for.
            Some((_, input, new)) if !new.iter().any(|part| has(part, "\"tool_reference\"")) => {
                (input, new.into_iter().map(weight).sum())
            }
            Some(_) | None => (0, alone()),
        };
        (
            known,
            (guessed + FRAMING).min(CONTEXT.saturating_sub(known).max(FRAMING)),
        )
    }

    /// Writes a request to count this call's input.
    pub fn to_count(&self) -> Vec<Bytes> {
        let counted = [
            "model",
            "system",
            "tools",
            "tool_choice",
            "thinking",
            "output_config",
        ];
        let fields = self
            .fields
            .iter()
            .map(|(name, value)| (&**name, *value))
            .filter(|(name, _)| counted.contains(name));
        self.with_messages(&fields.collect())
    }

    /// Returns a field that a cap cannot bound, and without which the request would mean something
    /// else.
    pub fn unbounded_field(&self) -> Option<&str> {
        self.fields
            .iter()
            .find(|(name, value)| fields::is_unbounded(name, value.get()))
            .map(|(name, _)| &**name)
    }

    /// Writes the request on these terms. Under a cap, it has only the fields whose cost is known.
    pub fn body(&self, terms: Terms<'_>, is_capped: bool) -> Vec<Bytes> {
        let raw = |value: Value| {
            (!value.is_null())
                .then(|| serde_json::value::to_raw_value(&value).expect("a value is JSON"))
        };
        let changes = self.protocol.changes(self, terms).into_iter();
        let changes = BTreeMap::from_iter(changes.map(|(name, value)| (name, raw(value))));

        let known = self.protocol.known_fields();
        let given = self.fields.iter().map(|(name, value)| (&**name, *value));
        let kept = given.filter(|(name, value)| {
            !changes.contains_key(name) && fields::is_passed(known, name, value.get(), is_capped)
        });
        let changed = changes
            .iter()
            .filter_map(|(name, value)| Some((*name, value.as_deref()?)));
        self.with_messages(&kept.chain(changed).collect())
    }
}

#[derive(serde::Deserialize)]
struct Tool {
    r#type: Option<String>,
    #[serde(default)]
    tools: Vec<Tool>,
}

fn first_server_tool(tools: Vec<Tool>) -> Option<String> {
    let mut kinds = tools.into_iter().filter_map(|tool| tool.r#type);
    kinds.find(|kind| SERVER_TOOLS.iter().any(|start| kind.starts_with(start)))
}

fn has(json: &str, word: &str) -> bool {
    memmem::find(json.as_bytes(), word.as_bytes()).is_some()
}

/// Returns the most tokens that a part can have. Images and documents are not bounded by their
/// bytes.
fn weight(part: &str) -> u64 {
    fn walk(value: &Value) -> u64 {
        match (value, value["type"].as_str()) {
            (_, Some("image" | "input_image" | "image_url")) => IMAGE,
            _ if value["mimeType"]
                .as_str()
                .is_some_and(|it| it.starts_with("image/")) =>
            {
                IMAGE
            }
            _ if value["mimeType"].is_string() || value["fileUri"].is_string() => CONTEXT,
            (_, Some("document" | "input_file" | "file" | "input_audio")) => CONTEXT,
            (Value::Object(fields), _) => fields
                .iter()
                .map(|(name, value)| name.len() as u64 + 4 + walk(value))
                .sum(),
            (Value::Array(items), _) => items.iter().map(|item| walk(item) + 1).sum(),
            (other, _) => other.to_string().len() as u64,
        }
    }
    let is_text = ![
        "image\"",
        "\"document\"",
        "\"input_file\"",
        "\"image_url\"",
        "\"file_data\"",
        "\"file_id\"",
        "\"input_audio\"",
        "\"mimeType\"",
        "\"fileUri\"",
    ]
    .iter()
    .any(|word| has(part, word));
    if is_text {
        part.len() as u64
    } else {
        serde_json::from_str(part).map_or(CONTEXT, |part| walk(&part))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::super::protocol::{Anthropic, Responses};
    use super::*;

    fn terms(output: u64) -> Terms<'static> {
        Terms {
            url: "",
            output,
            effort: None,
        }
    }

    fn most(body: Value, history: &History) -> u64 {
        let (known, guessed) = ModelCall::parse(&Anthropic, "", &body.to_string().into())
            .unwrap()
            .most_input(history);
        known + guessed - FRAMING
    }

    #[test]
    fn what_bytes_do_not_bound_counts_at_its_most() {
        let with = |block: Value| {
            most(
                json!({ "model": "m", "messages": [{ "content": [block] }] }),
                &History::default(),
            )
        };
        assert!((IMAGE..IMAGE + 100).contains(&with(
            json!({ "type": "image", "source": { "data": "A".repeat(500_000) } })
        )));
        assert_eq!(with(json!({ "type": "document" })), CONTEXT - FRAMING);
        assert_eq!(
            most(
                json!({ "model": "m", "previous_response_id": "r" }),
                &History::default()
            ),
            CONTEXT - FRAMING
        );
    }

    #[test]
    fn the_body_is_bounded_and_at_the_standard_price() {
        let body = json!({ "model": "m", "max_tokens": 9000, "speed": "fast", "thinking": { "budget_tokens": 8999 }, "messages": [1, [2]] });
        let sent = ModelCall::parse(&Anthropic, "", &body.to_string().into())
            .unwrap()
            .body(terms(4000), false)
            .concat();
        let bounded = json!({ "model": "m", "max_tokens": 4000, "service_tier": "standard_only", "thinking": { "budget_tokens": 3999 }, "messages": [1, [2]] });
        assert_eq!(serde_json::from_slice::<Value>(&sent).unwrap(), bounded);
    }

    #[test]
    fn under_a_cap_only_fields_whose_cost_is_known_go_through() {
        let sent = |dialect: &'static dyn Protocol, mut body: Value| {
            body["model"] = "m".into();
            let bytes = body.to_string().into();
            let call = ModelCall::parse(dialect, "", &bytes).unwrap();
            let names = serde_json::from_slice::<BTreeMap<String, Value>>(
                &call.body(terms(1), true).concat(),
            )
            .unwrap();
            call.unbounded_field().map_or_else(
                || Vec::from_iter(names.into_keys()).join(" "),
                |it| format!("no {it}"),
            )
        };

        let anthropic = |body| sent(&Anthropic, body);
        let edit = |kind| json!({ "context_management": { "edits": [{ "type": kind }] } });

        assert_eq!(
            anthropic(json!({ "fallbacks": [], "new": 1, "system": "" })),
            "max_tokens model service_tier system"
        );
        assert_eq!(
            anthropic(edit("clear_thinking_20251015")),
            "context_management max_tokens model service_tier"
        );
        assert_eq!(anthropic(edit("compact_20260112")), "no context_management");
        assert_eq!(
            anthropic(json!({ "mcp_servers": [{}], "thread": null })),
            "no mcp_servers"
        );
        let long_cache = json!({ "prompt_cache_options": { "ttl": "12h" }, "background": false });
        assert_eq!(
            sent(&Responses, long_cache),
            "max_output_tokens model service_tier"
        );
        assert_eq!(
            sent(&Responses, json!({ "background": true })),
            "no background"
        );
    }

    proptest! {
            #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

            /// Here each `a` is a token, and any other letter is free.
            #[test]
            fn no_call_has_more_input_than_its_bound(calls in vec(vec("a{0,9}|b{40}", 0..8), 1..12)) {
                let mut history = History::default();
                for messages in calls {
    let body = json!({ "model": "m", "messages": messages });
    let input = messages.concat().matches('a').count() as u64;
                    prop_assert!(most(body.clone(), &history) >= input);
                    history.add(ModelCall::parse(&Anthropic, "", &body.to_string().into()).unwrap().hashes(), input);
                    prop_assert!(most(body, &history) <= input + 200);
                }
            }
        }
}
