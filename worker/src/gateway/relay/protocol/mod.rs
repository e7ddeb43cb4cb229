//! Where the vendors' protocols differ. To add one, write its file and list it in [`of`].

mod anthropic;
mod chat;
mod gemini;
mod responses;

use std::collections::BTreeMap;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderName};
use laneway_proto::Tokens;
use serde_json::Value;

use super::meter::Seen;
use super::model_call::ModelCall;
use super::premium::Premium;

pub use anthropic::Anthropic;
pub use chat::Chat;
pub use gemini::Gemini;
pub use responses::Responses;

pub fn of(protocol: laneway_proto::Protocol) -> &'static dyn Protocol {
    match protocol {
        laneway_proto::Protocol::Usual | laneway_proto::Protocol::Anthropic => &Anthropic,
        laneway_proto::Protocol::Responses => &Responses,
        laneway_proto::Protocol::Chat => &Chat,
        laneway_proto::Protocol::Gemini => &Gemini,
    }
}

/// What the relay asks of a call.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    /// The account's URL.
    pub url: &'a str,
    /// The most output.
    pub output: u64,
    /// It is set for an agent that has no setting of its own for that.
    pub effort: Option<&'a str>,
}

/// The fields that replace those of a request. `Null` takes one out.
pub type Changes = BTreeMap<&'static str, Value>;

pub trait Protocol: Send + Sync {
    /// The vendor's own URL, and the model for an agent whose lane names none.
    fn defaults(&self) -> (&'static str, &'static str);

    /// Returns the URL to which the paths below the version are added. A URL may be given with that
    /// part or without it.
    fn base(&self, url: &str) -> String {
        let url = url.trim_end_matches('/');
        let has_a_path = url
            .split_once("://")
            .is_some_and(|(_, rest)| rest.contains('/'));
        if has_a_path {
            url.into()
        } else {
            format!("{url}/v1")
        }
    }

    /// Says whether a call to this path, below the version, costs money. Returns `None` for a path that
    /// is not relayed, since its cost is unknown.
    fn is_billed(&self, path: &str) -> Option<bool>;

    fn model_in<'p>(&self, _path: &'p str) -> Option<&'p str> {
        None
    }

    /// Returns the path that counts a request's input.
    fn counter(&self) -> Option<&'static str> {
        None
    }

    fn credential(&self, key: &str, _subscription: bool) -> (HeaderName, String) {
        (AUTHORIZATION, format!("Bearer {key}"))
    }

    /// Returns the one status on which an agent neither sends the call again nor takes its key for bad.
    fn refusal(&self) -> StatusCode {
        StatusCode::BAD_REQUEST
    }

    /// The name of a request's list of messages.
    fn conversation(&self) -> &'static str;

    /// Vendors keep adding fields that cost money, so a cap lets only these by.
    fn known_fields(&self) -> &'static [&'static str];

    fn asked_output(&self, call: &ModelCall<'_>) -> Option<u64>;

    /// A tool that runs at the vendor, and brings in input that the request does not bound.
    fn server_tool(&self, call: &ModelCall<'_>) -> Option<String> {
        call.typed_server_tool()
    }

    /// Bounds the output, and asks for the standard tier, which a setting of the account would choose
    /// otherwise.
    fn changes(&self, call: &ModelCall<'_>, terms: Terms<'_>) -> Changes;

    /// Once the output has begun, only the events with one of these words are read.
    fn words_of_cost(&self) -> &'static [&'static str];

    fn read_event(&self, event: &Value, seen: &mut Seen);

    /// Reads a reply that is not streamed.
    fn read_reply(&self, reply: &Value, seen: &mut Seen);

    fn tokens(&self, usage: &Value) -> Tokens;

    /// Reads the premium from a reply's usage. With none, it is the most that a first call may come to.
    fn premium(&self, _url: &str, _usage: Option<&Value>) -> Premium {
        Premium::NONE
    }
}

/// The first of these counts that the usage has.
fn count(usage: &Value, paths: &[&str]) -> u64 {
    paths
        .iter()
        .find_map(|path| usage.pointer(path)?.as_u64())
        .unwrap_or(0)
}

/// For a protocol whose count of input has the cached part in it.
fn with_the_cache_apart(
    all_input: u64,
    output: u64,
    [cache_read, cache_write]: [u64; 2],
) -> Tokens {
    Tokens {
        input: all_input
            .saturating_sub(cache_read)
            .saturating_sub(cache_write),
        output,
        cache_read,
        cache_write,
    }
}
