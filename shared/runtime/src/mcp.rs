//! The part of the Model Context Protocol that a server of tools needs, whatever carries its messages.

use serde_json::{Value, json};

/// The latest comes first.
const PROTOCOLS: [&str; 3] = ["2025-06-18", "2025-11-25", "2025-03-26"];

/// Returns the answer to a message, unless it is a notification. `tools` is the list of their
/// descriptions, and `call` takes the name of one of them and its arguments.
pub async fn answer<F>(
    message: &Value,
    tools: Value,
    call: impl FnOnce(String, Value) -> F,
) -> Option<Value>
where
    F: Future<Output = Result<String, String>>,
{
    let (id, method) = (message.get("id")?, message.get("method")?);
    let params = &message["params"];
    let is_a_tool = |name: &&str| {
        tools
            .as_array()
            .into_iter()
            .flatten()
            .any(|tool| tool["name"] == *name)
    };

    let result = match (method.as_str(), params["name"].as_str().filter(is_a_tool)) {
        (Some("initialize"), _) => json!({
            "protocolVersion": PROTOCOLS.into_iter().find(|known| params["protocolVersion"] == *known).unwrap_or(PROTOCOLS[0]),
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "laneway", "version": env!("CARGO_PKG_VERSION") },
        }),
        (Some("ping"), _) => json!({}),
        (Some("tools/list"), _) => json!({ "tools": tools }),
        (Some("tools/call"), Some(name)) => {
            let outcome = call(name.into(), params["arguments"].clone()).await;
            let (Ok(text) | Err(text)) = &outcome;
            json!({ "content": [{ "type": "text", "text": text }], "isError": outcome.is_err() })
        }
        _ => return Some(error(id, -32601, "there is no such method or tool")),
    };
    Some(json!({ "jsonrpc": "2.0", "id": id, "result": result }))
}

/// The answer to a message that is not JSON.
pub fn parse_error(cause: &serde_json::Error) -> Value {
    error(&Value::Null, -32700, &cause.to_string())
}

fn error(id: &Value, code: i32, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
}
