//! How each built-in agent is started, in the same terms as an entry under `agents` in the fleet file.
//! Each gets a folder of its own, so that none reads or writes the user's settings.

use std::collections::BTreeMap;

use laneway_proto::{AcpAgent, Protocol};
use serde_json::{Value, json};

use super::Server;
use super::TEMPLATE;
use crate::agents::Agent;

const URL: &str = "${{ url }}";
const URL_V1: &str = "${{ url }}/v1";
const KEY: &str = "${{ key }}";
const MODEL: &str = "${{ model }}";
const HOME: &str = "${{ home }}";

pub static OPENCODE: Agent = Agent {
    name: "opencode",
    package: "opencode-ai",
    known_version: "1.19.5",
    prefixes: &["OPENCODE_", "OPENAI_", "ANTHROPIC_"],
    recipe: Some(opencode),
    ..TEMPLATE
};

pub static COPILOT: Agent = Agent {
    name: "copilot",
    package: "@github/copilot",
    known_version: "1.0.102",
    prefixes: &["COPILOT_"],
    recipe: Some(copilot),
    ..TEMPLATE
};

pub static GEMINI: Agent = Agent {
    name: "gemini",
    package: "@google/gemini-cli",
    known_version: "0.72.0",
    key_variables: &["GEMINI_API_KEY"],
    prefixes: &[
        "GEMINI_",
        "GOOGLE_GEMINI_",
        "GOOGLE_GENAI_",
        "GOOGLE_API_KEY",
    ],
    protocol: Protocol::Gemini,
    url_variable: "GOOGLE_GEMINI_BASE_URL",
    recipe: Some(gemini),
    ..TEMPLATE
};

pub static QWEN: Agent = Agent {
    name: "qwen",
    package: "@qwen-code/qwen-code",
    known_version: "0.24.4",
    prefixes: &["QWEN_", "OPENAI_", "DASHSCOPE_"],
    recipe: Some(qwen),
    ..TEMPLATE
};

pub static GOOSE: Agent = Agent {
    name: "goose",
    package: "@aaif/goose-acp",
    known_version: "1.50.0",
    prefixes: &["GOOSE_", "OPENAI_", "ANTHROPIC_"],
    recipe: Some(goose),
    ..TEMPLATE
};

fn recipe(command: &[&str], env: &[(&str, &str)], settings: Option<(&str, Value)>) -> AcpAgent {
    AcpAgent {
        argv: command.iter().map(|word| (*word).into()).collect(),
        env: env
            .iter()
            .map(|(name, value)| ((*name).into(), (*value).into()))
            .collect(),
        files: settings
            .into_iter()
            .map(|(path, json)| (path.into(), json.to_string()))
            .collect(),
        ..AcpAgent::default()
    }
}

fn opencode(protocol: Protocol) -> AcpAgent {
    let package = if protocol == Protocol::Anthropic {
        "@ai-sdk/anthropic"
    } else {
        "@ai-sdk/openai-compatible"
    };
    let provider = json!({ "npm": package, "options": { "baseURL": URL_V1, "apiKey": KEY }, "models": { MODEL: { "limit": { "context": 200_000, "output": 32_000 } } } });
    let config = json!({
        "model": format!("relay/{MODEL}"), "share": "disabled", "snapshot": false, "enabled_providers": ["relay"], "provider": { "relay": provider },
        "permission": { "bash": "ask", "edit": "ask", "webfetch": "ask" }, "agent": { "title": { "disable": true } },
    })
    .to_string();
    let env = [
        ("OPENCODE_CONFIG_CONTENT", &*config),
        ("OPENCODE_PURE", "1"),
        ("XDG_DATA_HOME", "${{ home }}/data"),
        ("XDG_STATE_HOME", "${{ home }}/state"),
        ("XDG_CONFIG_HOME", "${{ home }}/config"),
    ];

    let mut recipe = recipe(&["opencode", "acp"], &env, None);
    for feature in [
        "AUTOUPDATE",
        "MODELS_FETCH",
        "DEFAULT_PLUGINS",
        "LSP_DOWNLOAD",
        "CLAUDE_CODE",
        "EXTERNAL_SKILLS",
    ] {
        recipe
            .env
            .insert(format!("OPENCODE_DISABLE_{feature}"), "1".into());
    }
    recipe
}

fn copilot(protocol: Protocol) -> AcpAgent {
    let (kind, url) = if protocol == Protocol::Anthropic {
        ("anthropic", URL)
    } else {
        ("openai", URL_V1)
    };
    let env = [
        ("COPILOT_HOME", HOME),
        ("COPILOT_PROVIDER_TYPE", kind),
        ("COPILOT_PROVIDER_BASE_URL", url),
        ("COPILOT_PROVIDER_API_KEY", KEY),
        ("COPILOT_MODEL", MODEL),
        ("COPILOT_OFFLINE", "true"),
        ("COPILOT_AUTO_UPDATE", "false"),
    ];
    recipe(&["copilot", "--acp"], &env, None)
}

/// Copilot drops the programs among a session's MCP servers without a word, and takes them only from a
/// file. Returns that file's text.
pub fn copilots_servers(programs: &BTreeMap<String, Server>) -> String {
    let describe = |(name, server): (&String, &Server)| {
        let (program, args) = server.argv.split_first().unzip();
        let server = json!({ "type": "local", "command": program, "args": args, "env": server.env, "tools": ["*"] });
        (name.clone(), server)
    };
    json!({ "mcpServers": Value::from_iter(programs.iter().map(describe)) }).to_string()
}

/// Qwen Code is a fork of the Gemini CLI, and has its settings.
fn settings_with(login: &str) -> Value {
    json!({
        "security": { "auth": { "selectedType": login } }, "privacy": { "usageStatisticsEnabled": false }, "telemetry": { "enabled": false },
        "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
    })
}

fn gemini(_: Protocol) -> AcpAgent {
    let env = [
        ("GEMINI_CLI_HOME", HOME),
        ("GOOGLE_GEMINI_BASE_URL", URL),
        ("GEMINI_API_KEY", KEY),
        ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
        ("GEMINI_FORCE_FILE_STORAGE", "true"),
        ("GEMINI_CLI_NO_RELAUNCH", "true"),
    ];
    recipe(
        &["gemini", "--acp", "-m", MODEL],
        &env,
        Some((".gemini/settings.json", settings_with("gemini-api-key"))),
    )
}

fn qwen(_: Protocol) -> AcpAgent {
    let env = [
        ("QWEN_HOME", HOME),
        // Otherwise its first call goes out before its MCP servers are there.
        ("QWEN_CODE_LEGACY_MCP_BLOCKING", "1"),
        ("OPENAI_BASE_URL", URL_V1),
        ("OPENAI_API_KEY", KEY),
        ("OPENAI_MODEL", MODEL),
    ];
    let mut settings = settings_with("openai");
    settings["tools"] = json!({ "approvalMode": "default" });
    settings["ui"] = json!({ "enableFollowupSuggestions": false });
    settings["memory"] = json!({ "enableManagedAutoMemory": false });

    recipe(&["qwen", "--acp"], &env, Some(("settings.json", settings)))
}

fn goose(protocol: Protocol) -> AcpAgent {
    // With its usual path, it would call OpenAI's newer models by the Responses protocol.
    let provider = match protocol {
        Protocol::Anthropic => &[
            ("GOOSE_PROVIDER", "anthropic"),
            ("ANTHROPIC_HOST", URL),
            ("ANTHROPIC_API_KEY", KEY),
        ][..],
        _ => &[
            ("GOOSE_PROVIDER", "openai"),
            ("OPENAI_HOST", URL_V1),
            ("OPENAI_BASE_PATH", "chat/completions"),
            ("OPENAI_API_KEY", KEY),
        ],
    };
    let env = [
        ("GOOSE_PATH_ROOT", HOME),
        ("GOOSE_MODEL", MODEL),
        ("GOOSE_MODE", "approve"),
        ("GOOSE_DISABLE_KEYRING", "1"),
        ("GOOSE_DISABLE_SESSION_NAMING", "true"),
        ("GOOSE_TELEMETRY_OFF", "1"),
        ("GOOSE_TELEMETRY_ENABLED", "false"),
    ];
    recipe(
        &["goose", "acp", "--with-builtin", "developer"],
        &[provider, &env].concat(),
        None,
    )
}
