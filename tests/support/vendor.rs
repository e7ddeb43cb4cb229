//! A stand-in for the vendors' APIs, in all four protocols, which cannot be reached from a test. It keeps a bill of
//! its own.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::http::read_message;

/// Both cost $2 for a million tokens in, $10 out, $0.10 read from the cache, and $2.50 written to
/// it.
pub fn model(agent: &str) -> &'static str {
    if agent == "claude" {
        "claude-sonnet-5-6"
    } else {
        "gpt-6.1-sol"
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Anthropic,
    Responses,
    Chat,
    Gemini,
}

#[derive(Clone)]
pub struct Call {
    pub is_claude: bool,
    protocol: Protocol,
    pub key: String,
    pub text: String,
}

impl Call {
    pub fn body(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    pub fn tools_used(&self) -> usize {
        let word = match self.protocol {
            Protocol::Anthropic => "\"tool_result\"",
            Protocol::Responses => "\"function_call_output\"",
            Protocol::Chat => "\"tool_call_id\"",
            Protocol::Gemini => "\"functionResponse\"",
        };
        self.text.matches(word).count()
    }

    /// Some agents also call their model for a title or the like.
    pub fn has_tools(&self) -> bool {
        self.protocol == Protocol::Responses || self.body()["tools"][0].is_object()
    }

    /// The agent's name for its shell, and the input that runs this script.
    fn shell(&self, script: &str) -> (&'static str, Value) {
        let names = ["bash", "run_shell_command", "shell", "developer__shell"];
        match names
            .into_iter()
            .find(|name| self.text.contains(&format!("\"name\":\"{name}\"")))
        {
            Some(name @ ("bash" | "run_shell_command")) => {
                (name, json!({ "command": script, "description": "A step" }))
            }
            name => (name.unwrap_or("Bash"), json!({ "command": script })),
        }
    }
}

#[derive(Clone)]
pub enum Say {
    Text(String),
    Shell(String),
    /// The MCP server, if any; the tool; its arguments.
    Tool(&'static str, &'static str, Value),
    UsageLimit,
    /// It asks for an hour's wait.
    RateLimit,
    Status(u16, &'static str),
    /// The stream breaks off after its first event; or hangs there until this file exists.
    Cut,
    /// The stream's second event says that the call failed.
    Overloaded,
    Stall(std::path::PathBuf),
    /// The account's settings have chosen US-only inference at Anthropic, and the priority tier at
    /// OpenAI.
    AtAPremium,
}

pub fn done() -> Say {
    Say::Text("The work is done.".into())
}

pub fn shell(script: &str) -> Say {
    Say::Shell(script.into())
}

#[derive(Default)]
struct Books {
    calls: Mutex<Vec<Call>>,
    bill: AtomicU64,
    output_tokens: AtomicU64,
}

pub struct Vendor {
    pub url: String,
    books: Arc<Books>,
}

impl Vendor {
    pub fn start(answer: impl Fn(&Call) -> Say + Send + Sync + 'static) -> Self {
        Self::start_on("127.0.0.1", answer)
    }

    pub fn start_on(address: &str, answer: impl Fn(&Call) -> Say + Send + Sync + 'static) -> Self {
        let (listener, answer) = (TcpListener::bind((address, 0)).unwrap(), Arc::new(answer));
        let vendor = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            books: Arc::default(),
        };
        vendor.set_output_tokens(200);
        let books = vendor.books.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (books, answer) = (books.clone(), answer.clone());
                std::thread::spawn(move || serve(stream, &books, &*answer));
            }
        });
        vendor
    }

    /// Each call gets the next, and the last repeats.
    pub fn scripted<const N: usize>(script: [Say; N]) -> Self {
        let next = AtomicU64::new(0);
        Self::start(move |_| {
            script[(next.fetch_add(1, Ordering::Relaxed) as usize).min(N - 1)].clone()
        })
    }

    pub fn set_output_tokens(&self, tokens: u64) {
        self.books.output_tokens.store(tokens, Ordering::Relaxed);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.books.calls.lock().unwrap().clone()
    }

    pub fn protocols_used(&self) -> usize {
        std::collections::BTreeSet::from_iter(self.calls().iter().map(|call| call.protocol as u8))
            .len()
    }

    pub fn count(&self) -> usize {
        self.books.calls.lock().unwrap().len()
    }

    /// In millionths of a dollar.
    pub fn bill(&self) -> u64 {
        self.books.bill.load(Ordering::Relaxed)
    }
}

/// When every usage limit ends, in seconds since 1970.
pub fn reset() -> u64 {
    static RESET: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs()
            + 3 * 3600
    });
    *RESET
}

fn serve(mut stream: TcpStream, books: &Books, answer: &dyn Fn(&Call) -> Say) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    loop {
        let (head, body) = read_message(&mut reader)?;
        let (line, text) = (&head[0].0, String::from_utf8(body).ok()?);
        let is_claude = line.starts_with("POST /v1/messages") && !line.contains("count_tokens");
        if line.contains("count_tokens") {
            stream
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 21\r\n\r\n{\"input_tokens\":7000}")
                .ok()?;
            continue;
        }
        let protocol = match line {
            _ if is_claude => Some(Protocol::Anthropic),
            _ if line.starts_with("POST /v1/responses") => Some(Protocol::Responses),
            _ if line.starts_with("POST /v1/chat/completions") => Some(Protocol::Chat),
            _ => (line.starts_with("POST /v1beta/models/") && line.contains("enerateContent"))
                .then_some(Protocol::Gemini),
        };
        let is_streamed = line.contains(":stream");
        let Some(protocol) = protocol else {
            stream
                .write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                .ok()?;
            continue;
        };
        let key = head
            .iter()
            .filter(|(name, _)| ["x-api-key", "x-goog-api-key", "authorization"].contains(&&**name))
            .map(|(_, value)| &**value)
            .collect();
        let call = Call {
            is_claude,
            protocol,
            key,
            text,
        };
        books.calls.lock().unwrap().push(call.clone());
        reply(&mut stream, (&call, is_streamed), answer(&call), books)?;
    }
}

fn reply(
    stream: &mut TcpStream,
    (call, is_streamed): (&Call, bool),
    say: Say,
    books: &Books,
) -> Option<()> {
    let mut whole = |status: u16, headers: &str, body: Value| {
        let body = format!("{body:#}");
        let head = format!(
            "HTTP/1.1 {status} X\r\ncontent-type: application/json\r\n{headers}content-length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all((head + &body).as_bytes()).ok()
    };
    let error = |kind: &str| json!({ "type": "error", "error": { "type": kind, "code": kind, "message": "No.", "resets_at": reset() } });
    match say {
        Say::UsageLimit => {
            return whole(
                429,
                &windows(call, 100),
                error(if call.is_claude {
                    "rate_limit_error"
                } else {
                    "usage_limit_reached"
                }),
            );
        }
        Say::RateLimit => return whole(429, "retry-after: 3600\r\n", error("rate_limit_error")),
        Say::Status(status, kind) => return whole(status, "retry-after: 1\r\n", error(kind)),
        _ => {}
    }
    let request = call.body();
    let most = request["max_tokens"]
        .as_u64()
        .or(request["max_output_tokens"].as_u64())
        .or(request["generationConfig"]["maxOutputTokens"].as_u64());
    let output = books
        .output_tokens
        .load(Ordering::Relaxed)
        .min(most.unwrap_or(u64::MAX));
    let percent = if let Say::AtAPremium = say {
        if call.is_claude { 110 } else { 200 }
    } else {
        100
    };
    let standard = match call.protocol {
        Protocol::Anthropic => 2000 + 400 + 5000 + 10 * output,
        Protocol::Responses | Protocol::Chat => 2000 + 400 + 10 * output,
        // The usual model costs $0.75 in, $0.075 from the cache and $3.75 out.
        Protocol::Gemini => 750 + 300 + (375 * output).div_ceil(100),
    };
    books
        .bill
        .fetch_add(standard * percent / 100, Ordering::Relaxed);
    let say = match &say {
        Say::Shell(script) if call.protocol != Protocol::Responses => {
            let (name, input) = call.shell(script);
            Say::Tool("", name, input)
        }
        _ => say,
    };
    let (body, events) = match call.protocol {
        Protocol::Anthropic => message(&request, &say, output),
        Protocol::Responses => response(&say, output),
        Protocol::Chat => completion(&request, &say, output),
        Protocol::Gemini => generated(&say, output),
    };
    if request["stream"] != true && !is_streamed {
        return whole(200, "", body);
    }
    let chunk = |event: &Value| {
        let name = event["type"]
            .as_str()
            .map(|name| format!("event: {name}\n"));
        let data = event.as_str().map_or(event.to_string(), String::from);
        let event = format!("{}data: {data}\n\n", name.unwrap_or_default());
        format!("{:x}\r\n{event}\r\n", event.len())
    };
    let head = format!(
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n{}transfer-encoding: chunked\r\n\r\n",
        windows(call, 12)
    );
    stream
        .write_all((head + &chunk(&events[0])).as_bytes())
        .ok()?;
    match say {
        Say::Cut => return None,
        Say::Overloaded => {
            return stream
                .write_all((chunk(&error("overloaded_error")) + "0\r\n\r\n").as_bytes())
                .ok();
        }
        Say::Stall(gate) => {
            while !gate.exists() && gate.parent()?.exists() {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        }
        _ => {}
    }
    stream
        .write_all((events[1..].iter().map(chunk).collect::<String>() + "0\r\n\r\n").as_bytes())
        .ok()
}

fn windows(call: &Call, used: u32) -> String {
    let (reset, status, share) = (
        reset(),
        if used == 100 { "rejected" } else { "allowed" },
        f64::from(used) / 100.0,
    );
    let (prefix, fields) = match call.is_claude {
        true => (
            "anthropic-ratelimit-unified",
            format!(
                "status: {status},representative-claim: five_hour,reset: {reset},5h-utilization: {share},5h-reset: {reset}"
            ),
        ),
        false => (
            "x-codex-primary",
            format!("used-percent: {used},window-minutes: 300,reset-at: {reset}"),
        ),
    };
    fields
        .split(',')
        .map(|field| format!("{prefix}-{field}\r\n"))
        .collect()
}

fn id(kind: &str) -> String {
    format!("{kind}_{:016x}", fastrand::u64(..))
}

/// Anthropic's reply, whole and as events.
fn message(request: &Value, say: &Say, output: u64) -> (Value, Vec<Value>) {
    let tool = |name: String, input: &Value| {
        let block = json!({ "type": "tool_use", "id": id("toolu"), "name": name, "input": {} });
        (
            block,
            json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
            "tool_use",
        )
    };
    let text = |text: &str| {
        (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": text }),
            "end_turn",
        )
    };
    let (block, delta, stop) = match say {
        Say::Tool("", name, input) => tool((*name).into(), input),
        Say::Tool(server, name, input) => tool(format!("mcp__{server}__{name}"), input),
        Say::Text(words) => text(words),
        _ => text("Late."),
    };
    let region = if let Say::AtAPremium = say {
        "us"
    } else {
        "global"
    };
    let usage = |output| json!({ "inference_geo": region, "input_tokens": 1000, "cache_creation_input_tokens": 2000, "cache_read_input_tokens": 4000, "output_tokens": output });
    let start = json!({ "id": id("msg"), "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage(1) });
    let mut whole = start.clone();
    (whole["content"], whole["usage"], whole["stop_reason"]) = (
        json!([{ "type": "text", "text": "Whole." }]),
        usage(output),
        "end_turn".into(),
    );
    let events = vec![
        json!({ "type": "message_start", "message": start }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": { "output_tokens": output } }),
        json!({ "type": "message_stop" }),
    ];
    (whole, events)
}

/// OpenAI's.
fn response(say: &Say, output: u64) -> (Value, Vec<Value>) {
    let tool = |space: Option<String>, name: &str, arguments: &Value| json!({ "type": "function_call", "call_id": id("call"), "namespace": space, "name": name, "arguments": arguments.to_string() });
    let text = |text: &str| json!({ "type": "message", "id": id("msg"), "role": "assistant", "content": [{ "type": "output_text", "text": text }] });
    let item = match say {
        Say::Shell(script) => tool(
            None,
            "exec_command",
            &json!({ "cmd": script, "login": false, "yield_time_ms": 30_000 }),
        ),
        Say::Tool(server, name, arguments) => tool(Some(format!("mcp__{server}")), name, arguments),
        Say::Text(words) => text(words),
        _ => text("Late."),
    };
    let usage = json!({ "input_tokens": 5000, "input_tokens_details": { "cached_tokens": 4000 }, "output_tokens": output, "total_tokens": 5000 + output });
    let tier = if let Say::AtAPremium = say {
        "priority"
    } else {
        "default"
    };
    let whole = json!({ "id": id("resp"), "service_tier": tier, "output": [item], "usage": usage });
    let events = vec![
        json!({ "type": "response.created", "response": { "id": whole["id"] } }),
        json!({ "type": "response.output_item.done", "output_index": 0, "item": item }),
        json!({ "type": "response.completed", "response": whole }),
    ];
    (whole, events)
}

fn words_of(say: &Say) -> &str {
    if let Say::Text(words) = say {
        words
    } else {
        "Late."
    }
}

/// In Chat Completions. A stream has its usage only if the request asks for that.
fn completion(request: &Value, say: &Say, output: u64) -> (Value, Vec<Value>) {
    let (message, stop) = match say {
        Say::Tool(_, name, input) => {
            let call = json!({ "index": 0, "id": id("call"), "type": "function", "function": { "name": name, "arguments": input.to_string() } });
            (
                json!({ "role": "assistant", "content": null, "tool_calls": [call] }),
                "tool_calls",
            )
        }
        _ => (
            json!({ "role": "assistant", "content": words_of(say) }),
            "stop",
        ),
    };
    let usage = json!({ "prompt_tokens": 5000, "prompt_tokens_details": { "cached_tokens": 4000 }, "completion_tokens": output, "total_tokens": 5000 + output });
    let reply = id("chatcmpl");
    let part = |object: &str, choices: Value, usage: &Value| json!({ "id": reply, "object": object, "created": 1, "model": request["model"], "choices": choices, "usage": usage });
    let chunk = |delta: &Value, stop: Option<&str>| {
        part(
            "chat.completion.chunk",
            json!([{ "index": 0, "delta": delta, "finish_reason": stop }]),
            &Value::Null,
        )
    };

    let mut events = vec![chunk(&message, None), chunk(&json!({}), Some(stop))];
    if request["stream_options"]["include_usage"] == true {
        events.push(part("chat.completion.chunk", json!([]), &usage));
    }
    events.push("[DONE]".into());
    (
        part(
            "chat.completion",
            json!([{ "index": 0, "message": message, "finish_reason": stop }]),
            &usage,
        ),
        events,
    )
}

/// Google's. A part of the output is thinking.
fn generated(say: &Say, output: u64) -> (Value, Vec<Value>) {
    let part = match say {
        Say::Tool(_, name, input) => json!({ "functionCall": { "name": name, "args": input } }),
        _ => json!({ "text": words_of(say) }),
    };
    let candidate = json!({ "index": 0, "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" });
    let usage = json!({ "promptTokenCount": 5000, "cachedContentTokenCount": 4000, "candidatesTokenCount": output - output / 2, "thoughtsTokenCount": output / 2 });
    let whole = json!({ "candidates": [candidate], "usageMetadata": usage });
    let first = json!({ "candidates": [{ "index": 0, "content": { "role": "model", "parts": [{ "text": "" }] } }], "usageMetadata": { "promptTokenCount": 5000 } });

    (whole.clone(), vec![first, whole])
}
