//! Chat Completions, as OpenAI, OpenRouter, LiteLLM and local servers have it.

use laneway_proto::Tokens;
use serde_json::{Value, json};

use super::{Changes, Protocol, Terms, count, with_the_cache_apart};
use crate::gateway::relay::meter::Seen;
use crate::gateway::relay::model_call::ModelCall;
use crate::gateway::relay::premium::Premium;

const FIELDS: [&str; 27] = [
    "cache_control",
    "chat_template_kwargs",
    "enable_thinking",
    "frequency_penalty",
    "logit_bias",
    "messages",
    "metadata",
    "min_p",
    "model",
    "parallel_tool_calls",
    "presence_penalty",
    "prompt_cache_key",
    "reasoning",
    "reasoning_effort",
    "repetition_penalty",
    "response_format",
    "seed",
    "stop",
    "store",
    "stream",
    "temperature",
    "tool_choice",
    "tools",
    "top_k",
    "top_p",
    "user",
    "verbosity",
];

const LIMITS: [&str; 2] = ["max_tokens", "max_completion_tokens"];

pub struct Chat;

fn is_openai(url: &str) -> bool {
    let host = url::Url::parse(url)
        .ok()
        .and_then(|url| url.host_str().map(String::from));
    host.is_some_and(|host| host.ends_with("api.openai.com") || host.ends_with(".azure.com"))
}

impl Protocol for Chat {
    fn defaults(&self) -> (&'static str, &'static str) {
        super::Responses.defaults()
    }

    fn is_billed(&self, path: &str) -> Option<bool> {
        (path == "/chat/completions").then_some(true)
    }

    fn conversation(&self) -> &'static str {
        "messages"
    }

    fn known_fields(&self) -> &'static [&'static str] {
        &FIELDS
    }

    fn asked_output(&self, call: &ModelCall<'_>) -> Option<u64> {
        LIMITS
            .iter()
            .filter_map(|name| call.value(name).as_u64())
            .min()
    }

    /// OpenAI refuses the older name of the limit, and other servers may ignore the newer one.
    fn changes(
        &self,
        call: &ModelCall<'_>,
        Terms {
            url,
            output,
            effort,
        }: Terms<'_>,
    ) -> Changes {
        let mut changes = Changes::from(LIMITS.map(|name| (name, Value::Null)));
        changes.insert(LIMITS[usize::from(is_openai(url))], output.into());
        changes.insert("service_tier", is_openai(url).then_some("default").into());
        changes.extend(effort.map(|effort| ("reasoning_effort", effort.into())));
        if call.value("stream") == true {
            changes.insert("stream_options", json!({ "include_usage": true }));
        }
        changes
    }

    fn words_of_cost(&self) -> &'static [&'static str] {
        &[
            "\"prompt_tokens\"",
            "\"finish_reason\":\"",
            "\"finish_reason\": \"",
            "\"error\"",
        ]
    }

    /// Some servers give the usage so far with each event, so it is whole only once the reply has finished.
    fn read_event(&self, event: &Value, seen: &mut Seen) {
        let choice = &event["choices"][0];
        seen.has_failed |= event["error"].is_object();
        seen.has_output |= choice["delta"].is_object() && !seen.has_failed;
        seen.has_finished |= choice["finish_reason"].is_string();
        if seen.has_finished && event["usage"].is_object() {
            self.read_reply(event, seen);
        }
    }

    fn read_reply(&self, reply: &Value, seen: &mut Seen) {
        seen.add(&reply["usage"]);
        seen.tier = reply["service_tier"].clone();
        seen.is_whole = reply["usage"]["completion_tokens"].is_u64();
    }

    /// Some servers count the reasoning only in the total.
    fn tokens(&self, usage: &Value) -> Tokens {
        let input = count(usage, &["/prompt_tokens"]);
        let output = count(usage, &["/completion_tokens"])
            .max(count(usage, &["/total_tokens"]).saturating_sub(input));
        let cached = [
            count(usage, &["/prompt_tokens_details/cached_tokens"]),
            count(
                usage,
                &[
                    "/prompt_tokens_details/cache_write_tokens",
                    "/cache_creation_input_tokens",
                ],
            ),
        ];
        with_the_cache_apart(input, output, cached)
    }

    fn premium(&self, url: &str, usage: Option<&Value>) -> Premium {
        Premium::at_openai(url, usage)
    }
}
