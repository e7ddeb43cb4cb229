//! OpenAI's Responses API.

use laneway_proto::Tokens;
use serde_json::{Value, json};

use super::{Changes, Protocol, Terms, count, with_the_cache_apart};
use crate::gateway::relay::meter::Seen;
use crate::gateway::relay::model_call::ModelCall;
use crate::gateway::relay::premium::Premium;

const FIELDS: [&str; 28] = [
    "client_metadata",
    "context_management",
    "conversation",
    "include",
    "input",
    "instructions",
    "max_output_tokens",
    "max_tool_calls",
    "metadata",
    "model",
    "parallel_tool_calls",
    "previous_response_id",
    "prompt",
    "prompt_cache_key",
    "prompt_cache_options",
    "reasoning",
    "safety_identifier",
    "store",
    "stream",
    "stream_options",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_logprobs",
    "top_p",
    "truncation",
    "user",
];

pub struct Responses;

impl Protocol for Responses {
    fn defaults(&self) -> (&'static str, &'static str) {
        ("https://api.openai.com/v1", "gpt-6.1-sol")
    }

    fn is_billed(&self, path: &str) -> Option<bool> {
        (path == "/responses").then_some(true)
    }

    fn conversation(&self) -> &'static str {
        "input"
    }

    fn known_fields(&self) -> &'static [&'static str] {
        &FIELDS
    }

    fn asked_output(&self, call: &ModelCall<'_>) -> Option<u64> {
        call.value("max_output_tokens").as_u64()
    }

    fn server_tool(&self, call: &ModelCall<'_>) -> Option<String> {
        call.typed_server_tool()
            .or_else(|| call.added_server_tool())
    }

    fn changes(&self, _call: &ModelCall<'_>, Terms { output, effort, .. }: Terms<'_>) -> Changes {
        let mut changes = Changes::from([
            ("service_tier", "default".into()),
            ("max_output_tokens", output.into()),
        ]);
        changes.extend(effort.map(|effort| ("reasoning", json!({ "effort": effort }))));
        changes
    }

    fn words_of_cost(&self) -> &'static [&'static str] {
        &["\"usage\""]
    }

    fn read_event(&self, event: &Value, seen: &mut Seen) {
        let kind = event["type"].as_str().unwrap_or("");
        seen.has_output |=
            kind.starts_with("response.output") || kind.starts_with("response.reasoning");
        seen.has_failed |= ["error", "response.failed"].contains(&kind);

        if [
            "response.completed",
            "response.incomplete",
            "response.failed",
        ]
        .contains(&kind)
        {
            self.read_reply(&event["response"], seen);
            seen.is_over = true;
        }
    }

    fn read_reply(&self, reply: &Value, seen: &mut Seen) {
        seen.add(&reply["usage"]);
        seen.tier = reply["service_tier"].clone();
        seen.is_whole = reply["usage"]["output_tokens"].is_u64();
    }

    fn tokens(&self, usage: &Value) -> Tokens {
        let cached = [
            count(
                usage,
                &[
                    "/input_tokens_details/cached_tokens",
                    "/cached_input_tokens",
                ],
            ),
            count(
                usage,
                &[
                    "/input_tokens_details/cache_write_tokens",
                    "/cache_write_input_tokens",
                ],
            ),
        ];
        with_the_cache_apart(
            count(usage, &["/input_tokens"]),
            count(usage, &["/output_tokens"]),
            cached,
        )
    }

    fn premium(&self, url: &str, usage: Option<&Value>) -> Premium {
        Premium::at_openai(url, usage)
    }
}
