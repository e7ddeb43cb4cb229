//! Decides which fields of a request reach the vendor. Vendors keep adding fields that cost money,
//! so a cap lets only known fields by.

/// Each of these fields has the vendor do work that the request does not bound.
const UNBOUNDED: [&str; 6] = [
    "background",
    "cachedContent",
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

pub fn is_passed(known: &[&str], name: &str, value: &str, is_capped: bool) -> bool {
    let writes_at_double_price = name == "prompt_cache_options" && value.contains("12h");
    name != "speed" && (!is_capped || (known.contains(&name) && !writes_at_double_price))
}
