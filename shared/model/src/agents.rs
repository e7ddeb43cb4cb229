//! The agents that need no entry in the fleet file, and the protocols in which each can call a model.

use laneway_proto::{AccountSpec, FleetSpec, Protocol};

/// A worker offers this if it can drive an agent of the fleet file.
pub const ANY_ACP_AGENT: &str = "acp";

/// What the texts of such an agent may name.
pub const PLACEHOLDERS: [&str; 4] = ["url", "key", "model", "home"];

pub const PROTOCOLS: [(&str, Protocol); 4] = [
    ("anthropic", Protocol::Anthropic),
    ("responses", Protocol::Responses),
    ("chat", Protocol::Chat),
    ("gemini", Protocol::Gemini),
];

/// An agent's first protocol is its usual one.
pub const BUILT_IN: [(&str, &[Protocol]); 7] = [
    ("claude", &[Protocol::Anthropic]),
    ("codex", &[Protocol::Responses]),
    ("opencode", &[Protocol::Chat, Protocol::Anthropic]),
    ("copilot", &[Protocol::Chat, Protocol::Anthropic]),
    ("gemini", &[Protocol::Gemini]),
    ("qwen", &[Protocol::Chat]),
    ("goose", &[Protocol::Chat, Protocol::Anthropic]),
];

pub fn is_built_in(agent: &str) -> bool {
    BUILT_IN.iter().any(|(name, _)| *name == agent)
}

/// It is empty for an agent that the fleet does not know.
pub fn protocols_of(fleet: &FleetSpec, agent: &str) -> Vec<Protocol> {
    match BUILT_IN.iter().find(|(name, _)| *name == agent) {
        Some((_, protocols)) => protocols.to_vec(),
        None => Vec::from_iter(fleet.agents.get(agent).map(|it| it.protocol())),
    }
}

pub fn protocol_on(fleet: &FleetSpec, account: Option<&AccountSpec>, agent: &str) -> Protocol {
    let chosen = account
        .map(AccountSpec::protocol)
        .filter(|it| *it != Protocol::Usual);
    chosen
        .or(protocols_of(fleet, agent).first().copied())
        .unwrap_or_default()
}

pub fn show_protocol(protocol: Protocol) -> &'static str {
    PROTOCOLS
        .iter()
        .find(|(_, it)| *it == protocol)
        .map_or("", |(word, _)| word)
}

/// Any other name may be one of the fleet file, unless it looks like a slip of the pen.
pub fn check_name(name: &str) -> Result<(), String> {
    let hint = crate::text::did_you_mean(name, BUILT_IN.map(|(name, _)| name));
    if is_built_in(name) || hint.is_empty() {
        crate::ids::check_id(name)
    } else {
        Err(format!("is not an agent{hint}"))
    }
}
