//! The database broker: an MCP server over HTTP, with one tool that runs one SQL statement.

mod sql;
mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use laneway_model::text::causes;
use laneway_proto::DatabaseSpec;
use laneway_runtime::mcp;
use laneway_runtime::token::Secret;
use serde_json::{Value, json};
use sql::Database;
use tokio::sync::Semaphore;

use super::{Response, failure, read_body, reply};

/// These two variables tell a lane where its broker is, and how to get in.
pub const DATABASE_URL: &str = "LANEWAY_DATABASE_BROKER";
pub const DATABASE_TOKEN: &str = "LANEWAY_DATABASE_TOKEN";
const TOOL: &str = "query";

pub struct Broker {
    database: Database,
    /// An attempt's statements beyond this many wait.
    connections: Semaphore,
    has_answered: AtomicBool,
}

impl Broker {
    pub fn new(name: &str, spec: &DatabaseSpec, url: &Secret) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            database: Database::new(name, spec, url)?,
            connections: Semaphore::new(4),
            has_answered: false.into(),
        }))
    }

    pub fn password(&self) -> Option<&str> {
        self.database.password()
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
    }

    pub fn was_never_reached(&self) -> bool {
        self.database.was_never_reached()
    }

    pub(super) async fn answer(&self, request: Request<Incoming>) -> Response {
        if request.method() != Method::POST {
            return reply(StatusCode::METHOD_NOT_ALLOWED, None);
        }
        let message = read_body(request.into_body(), 1 << 20).await;
        let message: Value = match message
            .and_then(|body| serde_json::from_slice(&body).map_err(|error| error.to_string()))
        {
            Ok(message) => message,
            Err(cause) => return failure(StatusCode::BAD_REQUEST, "invalid_request_error", &cause),
        };

        let tools = json!([{
            "name": TOOL,
            "description": self.database.describe(),
            "inputSchema": { "type": "object", "properties": { "sql": { "type": "string" } }, "required": ["sql"] },
        }]);
        match mcp::answer(&message, tools, |_, arguments| self.query(arguments)).await {
            Some(answer) => reply(StatusCode::OK, Some(answer)),
            None => reply(StatusCode::ACCEPTED, None),
        }
    }

    async fn query(&self, arguments: Value) -> Result<String, String> {
        let _connection = self.connections.acquire().await;
        let rows = self
            .database
            .run(arguments["sql"].as_str().unwrap_or(""))
            .await?;
        self.has_answered.store(true, Ordering::Relaxed);
        Ok(rows.to_string())
    }
}

/// Sends a statement to the broker from inside a lane, for `laneway lane sql`.
pub async fn ask(sql: &str) -> Result<Value> {
    let [url, token] = [DATABASE_URL, DATABASE_TOKEN].map(std::env::var);
    let (url, token) = url
        .ok()
        .zip(token.ok())
        .context("`laneway lane sql` works only inside a lane that has a `database`")?;
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": TOOL, "arguments": { "sql": sql } } });
    let request = laneway_runtime::http::client(|usual| usual.no_proxy().tls_certs_only([]))?
        .post(url)
        .bearer_auth(token)
        .body(call.to_string());

    let reply = request
        .send()
        .await
        .map_err(|error| anyhow::anyhow!("the broker cannot be reached: {}", causes(&error)))?;
    let answer: Value =
        serde_json::from_slice(&reply.bytes().await?).context("the broker's answer is not JSON")?;
    match answer["result"]["content"][0]["text"].as_str() {
        Some(rows) if answer["result"]["isError"] == false => Ok(serde_json::from_str(rows)?),
        cause => bail!(
            "{}",
            cause
                .or(answer["error"]["message"].as_str())
                .unwrap_or("the broker gave no answer")
        ),
    }
}
