//! Google's Gemini API.

use hyper::header::HeaderName;
use laneway_proto::Tokens;
use serde_json::{Value, json};

use super::{Changes, Protocol, Terms, count, with_the_cache_apart};
use crate::gateway::relay::meter::Seen;
use crate::gateway::relay::model_call::ModelCall;

const FIELDS: [&str; 6] = [
    "contents",
    "labels",
    "safetySettings",
    "systemInstruction",
    "toolConfig",
    "tools",
];

pub struct Gemini;

impl Protocol for Gemini {
    fn defaults(&self) -> (&'static str, &'static str) {
        (
            "https://generativelanguage.googleapis.com",
            "gemini-3.8-flash",
        )
    }

    fn base(&self, url: &str) -> String {
        format!(
            "{}/v1beta",
            url.trim_end_matches('/').trim_end_matches("/v1beta")
        )
    }

    fn is_billed(&self, path: &str) -> Option<bool> {
        match path.strip_prefix("/models/")?.split_once(':')? {
            (model, _) if model.contains(['/', '%']) => None,
            (_, "generateContent" | "streamGenerateContent") => Some(true),
            (_, verb) => (verb == "countTokens").then_some(false),
        }
    }

    fn model_in<'p>(&self, path: &'p str) -> Option<&'p str> {
        Some(path.strip_prefix("/models/")?.split_once(':')?.0)
    }

    fn credential(&self, key: &str, _subscription: bool) -> (HeaderName, String) {
        (HeaderName::from_static("x-goog-api-key"), key.into())
    }

    fn conversation(&self) -> &'static str {
        "contents"
    }

    fn known_fields(&self) -> &'static [&'static str] {
        &FIELDS
    }

    fn asked_output(&self, call: &ModelCall<'_>) -> Option<u64> {
        call.value("generationConfig")["maxOutputTokens"].as_u64()
    }

    fn server_tool(&self, call: &ModelCall<'_>) -> Option<String> {
        let mut kinds = call.keys_of_tools().into_iter();
        kinds.find(|kind| !["functionDeclarations", "function_declarations"].contains(&&**kind))
    }

    /// The limit covers the thinking too, but only one candidate, and only text has a known price.
    fn changes(&self, call: &ModelCall<'_>, Terms { output, effort, .. }: Terms<'_>) -> Changes {
        let mut config = call
            .value("generationConfig")
            .as_object()
            .cloned()
            .unwrap_or_default();
        config.retain(|name, _| {
            !["candidatecount", "responsemodalities", "maxoutputtokens"]
                .contains(&&*name.replace('_', "").to_lowercase())
        });
        config.insert("maxOutputTokens".into(), output.into());
        config.extend(
            effort.map(|effort| ("thinkingConfig".into(), json!({ "thinkingLevel": effort }))),
        );

        Changes::from([("generationConfig", config.into())])
    }

    fn words_of_cost(&self) -> &'static [&'static str] {
        &["\"finishReason\"", "\"usageMetadata\"", "\"error\""]
    }

    fn read_event(&self, event: &Value, seen: &mut Seen) {
        seen.has_failed |= event["error"].is_object();
        seen.has_output |= event["candidates"][0].is_object();
        seen.has_finished |= event["candidates"][0]["finishReason"].is_string()
            || event["promptFeedback"]["blockReason"].is_string();
        seen.add(&event["usageMetadata"]);
        seen.is_whole |= seen.has_finished && event["usageMetadata"]["promptTokenCount"].is_u64();
        seen.is_over = seen.is_whole;
    }

    fn read_reply(&self, reply: &Value, seen: &mut Seen) {
        self.read_event(reply, seen)
    }

    fn tokens(&self, usage: &Value) -> Tokens {
        let [prompt, of_tools, answer, thoughts, cached] = [
            "/promptTokenCount",
            "/toolUsePromptTokenCount",
            "/candidatesTokenCount",
            "/thoughtsTokenCount",
            "/cachedContentTokenCount",
        ]
        .map(|path| count(usage, &[path]));
        with_the_cache_apart(
            prompt.saturating_add(of_tools),
            answer.saturating_add(thoughts),
            [cached, 0],
        )
    }
}
