//! Anthropic's Messages API.

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderName};
use laneway_proto::Tokens;
use serde_json::{Value, json};

use super::{Changes, Protocol, Terms, count};
use crate::gateway::relay::meter::Seen;
use crate::gateway::relay::model_call::ModelCall;
use crate::gateway::relay::premium::Premium;

const FIELDS: [&str; 19] = [
    "cache_control",
    "context_management",
    "diagnostics",
    "inference_geo",
    "max_tokens",
    "messages",
    "metadata",
    "model",
    "output_config",
    "output_format",
    "stop_sequences",
    "stream",
    "system",
    "temperature",
    "thinking",
    "tool_choice",
    "tools",
    "top_k",
    "top_p",
];

pub struct Anthropic;

impl Protocol for Anthropic {
    fn defaults(&self) -> (&'static str, &'static str) {
        ("https://api.anthropic.com", "claude-sonnet-5-6")
    }

    fn base(&self, url: &str) -> String {
        format!("{}/v1", url.trim_end_matches('/').trim_end_matches("/v1"))
    }

    fn is_billed(&self, path: &str) -> Option<bool> {
        (path == "/messages" || self.counter() == Some(path)).then_some(path == "/messages")
    }

    fn counter(&self) -> Option<&'static str> {
        Some("/messages/count_tokens")
    }

    fn credential(&self, key: &str, subscription: bool) -> (HeaderName, String) {
        if subscription {
            (AUTHORIZATION, format!("Bearer {key}"))
        } else {
            (HeaderName::from_static("x-api-key"), key.into())
        }
    }

    fn refusal(&self) -> StatusCode {
        StatusCode::PAYMENT_REQUIRED
    }

    fn conversation(&self) -> &'static str {
        "messages"
    }

    fn known_fields(&self) -> &'static [&'static str] {
        &FIELDS
    }

    fn asked_output(&self, call: &ModelCall<'_>) -> Option<u64> {
        call.value("max_tokens").as_u64()
    }

    fn changes(&self, call: &ModelCall<'_>, Terms { output, effort, .. }: Terms<'_>) -> Changes {
        let mut changes = Changes::from([
            ("service_tier", "standard_only".into()),
            ("max_tokens", output.into()),
        ]);
        changes.extend(effort.map(|effort| ("output_config", json!({ "effort": effort }))));

        // The vendor refuses a budget for thinking that leaves no room for an answer.
        let mut thinking = call.value("thinking");
        if thinking["budget_tokens"].as_u64() >= Some(output) {
            thinking["budget_tokens"] = output.saturating_sub(1).into();
            changes.insert("thinking", thinking);
        }
        changes
    }

    fn words_of_cost(&self) -> &'static [&'static str] {
        &["\"usage\"", "message_stop"]
    }

    fn read_event(&self, event: &Value, seen: &mut Seen) {
        match event["type"].as_str().unwrap_or("") {
            "message_start" => seen.add(&event["message"]["usage"]),
            "message_delta" => {
                seen.add(&event["usage"]);
                seen.is_whole = event["usage"]["output_tokens"].is_u64()
                    && !event["delta"]["stop_reason"].is_null();
            }
            "message_stop" => seen.is_over = true,
            "error" => seen.has_failed = true,
            kind => seen.has_output |= kind.starts_with("content_block"),
        }
    }

    fn read_reply(&self, reply: &Value, seen: &mut Seen) {
        seen.add(&reply["usage"]);
        seen.is_whole = reply["usage"]["output_tokens"].is_u64();
    }

    fn tokens(&self, usage: &Value) -> Tokens {
        let [input, output, cache_read, cache_write] = [
            "/input_tokens",
            "/output_tokens",
            "/cache_read_input_tokens",
            "/cache_creation_input_tokens",
        ]
        .map(|path| count(usage, &[path]));
        Tokens {
            input,
            output,
            cache_read,
            cache_write,
        }
    }

    fn premium(&self, _url: &str, usage: Option<&Value>) -> Premium {
        match usage.map(|usage| usage["inference_geo"].as_str()) {
            Some(None | Some("" | "global" | "not_available")) => Premium::NONE,
            Some(Some(_)) | None => Premium::REGION,
        }
    }
}
