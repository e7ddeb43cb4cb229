//! Decides which fields of a request reach the vendor. Vendors keep adding fields that cost money,
//! so a cap lets only known fields by.

use super::Dialect;

const MESSAGES: [&str; 19] = [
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
const RESPONSES: [&str; 28] = [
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
/// Each of these fields has the vendor do work that the request does not bound.
const UNBOUNDED: [&str; 5] = [
    "background",
    "container",
    "mcp_servers",
    "multi_agent",
    "thread",
];

/// True if this field, whose `value` is JSON, asks for work that a cap cannot bound.
pub fn is_unbounded(name: &str, value: &str) -> bool {
    let is_off = ["null", "false", "[]"].contains(&value);
    // A compaction is a further call within the call.
    (UNBOUNDED.contains(&name) && !is_off)
        || (name == "context_management" && value.contains("\"compact"))
}

pub fn is_passed(dialect: Dialect, name: &str, value: &str, is_capped: bool) -> bool {
    let known: &[&str] = match dialect {
        Dialect::Messages => &MESSAGES,
        Dialect::Responses => &RESPONSES,
    };
    let writes_at_double_price = name == "prompt_cache_options" && value.contains("12h");
    name != "speed" && (!is_capped || (known.contains(&name) && !writes_at_double_price))
}
