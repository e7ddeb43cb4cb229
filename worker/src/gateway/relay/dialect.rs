//! Where the vendors' two protocols differ.

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderName};
use laneway_proto::Tokens;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// The protocol of Anthropic.
    Messages,
    /// The protocol of OpenAI.
    Responses,
}

impl Dialect {
    /// Returns the URL to which the paths below `/v1` are added. A URL may be given with that part
    /// or without it.
    pub fn base(self, url: &str) -> String {
        let url = url.trim_end_matches('/');
        let has_a_path = url
            .split_once("://")
            .is_some_and(|(_, rest)| rest.contains('/'));
        if url.ends_with("/v1") || (has_a_path && self == Self::Responses) {
            url.into()
        } else {
            format!("{url}/v1")
        }
    }

    /// Says whether a call to this path costs money. Returns `None` for a path that is not relayed,
    /// since its cost is unknown.
    pub(super) fn is_billed(self, path: &str) -> Option<bool> {
        match (self, path) {
            (Self::Messages, "/v1/messages") | (Self::Responses, "/v1/responses") => Some(true),
            _ => (self.counter() == Some(path)).then_some(false),
        }
    }

    /// Returns the path that counts a request's input.
    pub(super) fn counter(self) -> Option<&'static str> {
        (self == Self::Messages).then_some("/v1/messages/count_tokens")
    }

    pub(super) fn credential(self, key: &str, subscription: bool) -> (HeaderName, String) {
        match (self, subscription) {
            (Self::Messages, false) => (HeaderName::from_static("x-api-key"), key.into()),
            (Self::Messages, true) | (Self::Responses, _) => {
                (AUTHORIZATION, format!("Bearer {key}"))
            }
        }
    }

    /// Returns the one status on which the agent neither sends the call again nor takes its key for
    /// bad.
    pub(super) fn refusal(self) -> StatusCode {
        match self {
            Self::Messages => StatusCode::PAYMENT_REQUIRED,
            Self::Responses => StatusCode::BAD_REQUEST,
        }
    }

    /// Returns the `service_tier` to ask for. With none, a setting of the account would choose it.
    pub(super) fn standard_tier(self) -> &'static str {
        match self {
            Self::Messages => "standard_only",
            Self::Responses => "default",
        }
    }

    /// Returns the names of a request's fields for the conversation and for the most output.
    pub(super) fn fields(self) -> [&'static str; 2] {
        match self {
            Self::Messages => ["messages", "max_tokens"],
            Self::Responses => ["input", "max_output_tokens"],
        }
    }

    pub fn tokens(self, usage: &Value) -> Tokens {
        let count = |paths: &[&str]| {
            paths
                .iter()
                .find_map(|path| usage.pointer(path)?.as_u64())
                .unwrap_or(0)
        };
        let cache_read = count(&[
            "/cache_read_input_tokens",
            "/input_tokens_details/cached_tokens",
            "/cached_input_tokens",
        ]);
        let cache_write = count(&[
            "/cache_creation_input_tokens",
            "/input_tokens_details/cache_write_tokens",
            "/cache_write_input_tokens",
        ]);

        let input = match self {
            Self::Messages => count(&["/input_tokens"]),
            Self::Responses => count(&["/input_tokens"])
                .saturating_sub(cache_read)
                .saturating_sub(cache_write),
        };
        Tokens {
            input,
            output: count(&["/output_tokens"]),
            cache_read,
            cache_write,
        }
    }
}
