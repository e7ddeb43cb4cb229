//! The client of the Agent Client Protocol. It runs within the lane, and takes the agent through one turn.

use std::collections::{BTreeMap, VecDeque};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use laneway_model::text::clip;
use serde_json::{Value, json};

use super::events::Event;
use super::transcript::Transcript;
use super::{Order, Server};
use crate::agents::reading::{items, text};
use crate::agents::{Lines, parse};
use crate::machine::find_program;

/// The first argument by which the binary knows that it is to be this client.
pub const CLIENT: &str = "acp-client";

/// An agent that prints more in one turn, or more lines that are no messages, is broken.
const TURN_BYTES: usize = 256 << 20;
const STRAY_LINES: u32 = 1000;

/// The most of a text that goes into one event.
const TEXT_BYTES: usize = 64 << 10;
const SIGN_OF_LIFE_EVERY: Duration = Duration::from_secs(1);

/// How long the agent gets to save its session and exit.
const TO_EXIT: Duration = Duration::from_secs(2);

struct Client {
    order: Order,
    transcript: Transcript,
    input: ChildStdin,
    output: ChildStdout,
    lines: Lines,
    inbox: VecDeque<Value>,
    bytes: usize,
    stray_lines: u32,
    requests: u64,
    /// False while the agent sets up, or repeats an old session.
    has_begun: bool,
    /// What the agent has said since the last event.
    message: String,
    last_event: Instant,
    /// By id: the calls of tools that have not ended, as their updates so far describe them.
    tools: BTreeMap<String, Value>,
}

/// The agent's answer to a request, or the words of its error.
type Answer = Result<Value, String>;

fn print(event: &Event) -> String {
    let line = serde_json::to_string(event).expect("it is plain data") + "\n";
    _ = std::io::stdout().write_all(line.as_bytes());
    line
}

pub fn run_client(order: &Path) -> ExitCode {
    let fail = |error: anyhow::Error, has_begun| {
        print(&Event::Error {
            message: clip(&format!("{error:#}"), 4000).into(),
            has_begun,
        });
        ExitCode::FAILURE
    };
    let (mut client, mut agent) = match Client::start(order) {
        Ok(started) => started,
        Err(error) => return fail(error, false),
    };

    let code = match client.turn() {
        Ok(Ok(reason)) => {
            print(&Event::End { reason });
            ExitCode::SUCCESS
        }
        Ok(Err(words)) => fail(anyhow::Error::msg(words), true),
        Err(error) => fail(error, false),
    };

    drop(client);
    let began = Instant::now();
    while agent.try_wait().is_ok_and(|exit| exit.is_none()) && began.elapsed() < TO_EXIT {
        std::thread::sleep(Duration::from_millis(10));
    }
    _ = agent.kill();
    code
}

fn describe((name, server): (&String, &Server)) -> Value {
    let pair = |name: &String, value: String| json!({ "name": name, "value": value });
    let Some((program, args)) = server.argv.split_first() else {
        let headers = server
            .headers
            .iter()
            .map(|(name, variable)| pair(name, std::env::var(variable).unwrap_or_default()));
        return json!({ "type": "http", "name": name, "url": server.url, "headers": Value::from_iter(headers) });
    };

    let env = server
        .env
        .iter()
        .map(|(name, value)| pair(name, value.clone()));
    let program =
        find_program(program).map_or(program.clone(), |path| path.to_string_lossy().into());
    json!({ "name": name, "command": program, "args": args, "env": Value::from_iter(env) })
}

impl Client {
    fn start(order: &Path) -> Result<(Self, Child)> {
        let order: Order = serde_json::from_slice(&std::fs::read(order)?)?;
        let transcript =
            Transcript::open(&order.transcript).context("cannot keep the transcript")?;
        let (program, args) = order.argv.split_first().context("it has no command")?;
        let mut agent = Command::new(program)
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start `{program}`"))?;
        let (input, output) = agent
            .stdin
            .take()
            .zip(agent.stdout.take())
            .expect("both are pipes");

        let client = Self {
            order,
            transcript,
            input,
            output,
            lines: Lines::default(),
            inbox: VecDeque::new(),
            bytes: 0,
            stray_lines: 0,
            requests: 0,
            has_begun: false,
            message: String::new(),
            last_event: Instant::now(),
            tools: BTreeMap::new(),
        };
        Ok((client, agent))
    }

    /// Returns the stop reason.
    fn turn(&mut self) -> Result<Result<String, String>> {
        let mut prompt = std::io::read_to_string(std::io::stdin())?;
        let hello = self.demand(
            "initialize",
            json!({ "protocolVersion": 1, "clientCapabilities": {} }),
        )?;
        ensure!(
            hello["protocolVersion"] == 1,
            "it speaks version {} of the Agent Client Protocol, and Laneway speaks version 1",
            hello["protocolVersion"]
        );

        let (session, is_taken_up) = self.open_session(&hello["agentCapabilities"])?;
        let before = if is_taken_up {
            Some(String::new())
        } else {
            self.transcript.retold()?
        };
        if before.is_none() {
            prompt.insert_str(0, &self.order.preamble);
        }
        let about = &hello["agentInfo"];
        let how = match &before {
            Some(_) if is_taken_up => "goes on with its session",
            Some(_) => "is told the conversation so far",
            None => "begins",
        };
        let name = format!(
            "{} {}",
            about["name"].as_str().unwrap_or("the agent"),
            text(&about["version"])
        );
        let agent = format!("{} {how}", name.trim_end());
        self.transcript.add(
            &(serde_json::to_string(&Event::Prompt {
                text: prompt.clone(),
            })? + "\n"),
        )?;
        self.emit(Event::Session {
            id: self.order.session.clone(),
            agent: clip(&agent, 200).into(),
        })?;

        self.has_begun = true;
        let text = before.unwrap_or_default() + &prompt;
        let answer = self.request(
            "session/prompt",
            json!({ "sessionId": session, "prompt": [{ "type": "text", "text": text }] }),
        );
        self.flush()?;
        match answer?.map(|answer| answer["stopReason"].as_str().map(String::from)) {
            Ok(reason) => reason.context("its answer has no `stopReason`").map(Ok),
            Err(words) => Ok(Err(words)),
        }
    }

    /// Returns the agent's id for the session, and true if that session has the conversation so far.
    fn open_session(&mut self, abilities: &Value) -> Result<(String, bool)> {
        let mut remote = self
            .order
            .servers
            .iter()
            .filter(|(_, server)| server.argv.is_empty());
        if let Some((name, _)) = remote
            .next()
            .filter(|_| abilities["mcpCapabilities"]["http"] != true)
        {
            bail!("it cannot reach the MCP server `{name}`, since it knows none over HTTP");
        }
        let place = json!({ "cwd": self.order.workspace, "mcpServers": Value::from_iter(self.order.servers.iter().map(describe)) });

        let can_resume = abilities["sessionCapabilities"]["resume"].is_object();
        if let Some(id) = self
            .transcript
            .agents_id()
            .filter(|_| can_resume || abilities["loadSession"] == true)
        {
            let mut params = place.clone();
            params["sessionId"] = id.clone().into();
            if self
                .request(
                    if can_resume {
                        "session/resume"
                    } else {
                        "session/load"
                    },
                    params,
                )?
                .is_ok()
            {
                return Ok((id, true));
            }
        }

        let opened = self.demand("session/new", place)?;
        let id = opened["sessionId"]
            .as_str()
            .context("its answer has no `sessionId`")?;
        self.transcript.note_agents_id(id)?;
        Ok((id.into(), false))
    }

    fn send(&mut self, mut message: Value) -> Result<()> {
        message["jsonrpc"] = "2.0".into();
        self.input
            .write_all(format!("{message}\n").as_bytes())
            .context("it has stopped reading")
    }

    fn demand(&mut self, method: &str, params: Value) -> Result<Value> {
        self.request(method, params)?
            .map_err(|words| anyhow::anyhow!("it has refused `{method}`: {words}"))
    }

    fn request(&mut self, method: &str, params: Value) -> Result<Answer> {
        self.requests += 1;
        let id = self.requests;
        self.send(json!({ "id": id, "method": method, "params": params }))?;

        loop {
            let mut message = self
                .receive()
                .with_context(|| format!("it has not answered `{method}`"))?;
            match (message["method"].as_str(), message.get("id")) {
                (Some("session/update"), _) if self.has_begun => {
                    self.take_update(&message["params"]["update"])?
                }
                (Some(_), None) => {}
                (Some("session/request_permission"), Some(id)) => {
                    let outcome = self.decide(&message["params"])?;
                    self.send(json!({ "id": id, "result": { "outcome": outcome } }))?;
                }
                (Some(_), Some(id)) => self.send(
                    json!({ "id": id, "error": { "code": -32601, "message": "Method not found" } }),
                )?,
                (None, Some(answered)) if *answered == id => {
                    let error = &message["error"];
                    let details = error
                        .get("data")
                        .map(|data| format!(" {data}"))
                        .unwrap_or_default();
                    return Ok(if error.is_object() {
                        Err(format!("{}{details}", text(&error["message"])))
                    } else {
                        Ok(message["result"].take())
                    });
                }
                (None, _) => self.stray_lines += 1,
            }
        }
    }

    fn receive(&mut self) -> Result<Value> {
        let mut buffer = [0; 1 << 14];
        loop {
            ensure!(
                self.stray_lines <= STRAY_LINES,
                "what it prints is not the Agent Client Protocol"
            );
            ensure!(
                self.bytes <= TURN_BYTES,
                "it has printed more than the limit of 256 MiB"
            );
            if let Some(message) = self.inbox.pop_front() {
                return Ok(message);
            }

            let size = self.output.read(&mut buffer)?;
            ensure!(size > 0, "it has exited");
            self.bytes += size;
            self.lines.push(&buffer[..size], |line| match parse(line) {
                Some(message) => self.inbox.push_back(message),
                None => self.stray_lines += 1,
            });
        }
    }

    /// Allows the tool once, unless the lane's `tools` lack its kind.
    fn decide(&mut self, params: &Value) -> Result<Value> {
        let call = self.note_tool(&params["toolCall"]);
        let is_denied = self
            .order
            .denied_kinds
            .iter()
            .any(|kind| call["kind"] == **kind);
        self.announce(text(&params["toolCall"]["toolCallId"]))?;
        if is_denied {
            self.emit(Event::Note {
                text: "that is denied, since the lane's `tools` lack it".into(),
            })?;
        }

        let wanted = if is_denied {
            ["reject_once", "reject_always"]
        } else {
            ["allow_once", "allow_always"]
        };
        let option = wanted.iter().find_map(|kind| {
            items(&params["options"])
                .iter()
                .find(|it| it["kind"] == *kind)
        });
        Ok(option.map_or(
            json!({ "outcome": "cancelled" }),
            |it| json!({ "outcome": "selected", "optionId": it["optionId"] }),
        ))
    }

    fn take_update(&mut self, update: &Value) -> Result<()> {
        match text(&update["sessionUpdate"]) {
            "agent_message_chunk" => {
                self.message += text(&update["content"]["text"]);
                if self.message.len() > TEXT_BYTES {
                    self.flush()?;
                }
            }
            "tool_call" | "tool_call_update" => {
                let id = text(&update["toolCallId"]);
                let call = self.note_tool(update);
                let status = text(&call["status"]);
                let is_over = ["completed", "failed"].contains(&status);
                // An agent may name a tool before the model has written its input.
                if is_over
                    || status == "in_progress"
                    || call["rawInput"]
                        .as_object()
                        .is_some_and(|it| it.keys().any(|name| name != "cwd"))
                {
                    self.announce(id)?;
                }
                if is_over {
                    self.tools.remove(id);
                    self.emit(Event::ToolResult {
                        id: clip(id, 200).into(),
                        text: clip(&output_of(&call), TEXT_BYTES).into(),
                        failed: status == "failed",
                    })?;
                }
            }
            _ => {}
        }

        if self.last_event.elapsed() > SIGN_OF_LIFE_EVERY {
            self.last_event = Instant::now();
            print(&Event::Thinking);
        }
        Ok(())
    }

    /// Returns the call with this update laid over it.
    fn note_tool(&mut self, update: &Value) -> Value {
        if self.tools.len() >= 100 {
            self.tools.pop_first();
        }
        let call = self
            .tools
            .entry(text(&update["toolCallId"]).into())
            .or_insert(json!({}));
        for (name, value) in update
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, it)| !it.is_null())
        {
            call[name] = value.clone();
        }
        call.clone()
    }

    /// Tells of the call, unless that is done.
    fn announce(&mut self, id: &str) -> Result<()> {
        let Some(call) = self
            .tools
            .get_mut(id)
            .filter(|call| call["isAnnounced"].is_null())
        else {
            return Ok(());
        };
        call["isAnnounced"] = true.into();

        let input = &call["rawInput"];
        let gist = input["command"]
            .as_str()
            .map(String::from)
            .or(input.as_object().map(|_| input.to_string()));
        let (kind, title) = (
            call["kind"].as_str().filter(|kind| *kind != "other"),
            text(&call["title"]),
        );
        let name = clip(kind.unwrap_or(title), 100).into();
        let input = clip(gist.as_deref().unwrap_or(title), TEXT_BYTES).into();
        self.emit(Event::Tool {
            id: clip(id, 200).into(),
            name,
            input,
        })
    }

    fn flush(&mut self) -> Result<()> {
        match std::mem::take(&mut self.message) {
            text if text.is_empty() => Ok(()),
            text => Ok(self.transcript.add(&print(&Event::Text { text }))?),
        }
    }

    fn emit(&mut self, event: Event) -> Result<()> {
        self.flush()?;
        self.last_event = Instant::now();
        Ok(self.transcript.add(&print(&event))?)
    }
}

fn output_of(call: &Value) -> String {
    let parts = items(&call["content"]).iter();
    let texts = Vec::from_iter(
        parts.filter_map(|part| part["content"]["text"].as_str().or(part["path"].as_str())),
    );

    match &call["rawOutput"] {
        _ if !texts.is_empty() => texts.join("\n"),
        Value::Null => String::new(),
        raw => raw.as_str().map_or_else(|| raw.to_string(), String::from),
    }
}
