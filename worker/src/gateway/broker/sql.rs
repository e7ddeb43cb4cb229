//! Runs one statement on PostgreSQL, within limits. Each has a connection of its own, so none can leave a setting behind.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::TryStreamExt;
use laneway_proto::DatabaseSpec;
use laneway_shared::text::{causes, clip};
use laneway_shared::token::Secret;
use laneway_shared::units::show_duration;
use serde_json::{Value, json};
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ROWS: u32 = 1000;
const ANSWER_BYTES: usize = 1 << 20;
/// Beyond the statement's own time, which the server keeps.
const SLACK: Duration = Duration::from_secs(15);

pub struct Database {
    name: String,
    config: Config,
    write: bool,
    timeout: Duration,
    max_rows: usize,
}

impl Database {
    pub fn new(name: &str, spec: &DatabaseSpec, url: &Secret) -> Result<Self> {
        // The parser's own error may quote the URL.
        let mut config: Config = url
            .expose()
            .trim()
            .parse()
            .map_err(|_| anyhow!("the `url` of the database `{name}` is not a PostgreSQL URL"))?;
        config.application_name("laneway");
        let timeout = if spec.timeout_us == 0 { TIMEOUT } else { Duration::from_micros(spec.timeout_us) };
        let max_rows = if spec.max_rows == 0 { MAX_ROWS } else { spec.max_rows } as usize;
        Ok(Self { name: name.into(), config, write: spec.write, timeout, max_rows })
    }

    pub fn password(&self) -> Option<&str> {
        std::str::from_utf8(self.config.get_password()?).ok()
    }

    pub fn describe(&self) -> String {
        let (name, mode, rows) = (&self.name, if self.write { "" } else { ", read-only" }, self.max_rows);
        format!(
            "Runs one SQL statement on the PostgreSQL database `{name}`{mode}, for at most {} and {rows} rows.",
            show_duration(self.timeout)
        )
    }

    pub async fn run(&self, sql: &str) -> Result<Value, String> {
        let run = async { self.statement(&self.connect().await?, sql).await };
        tokio::time::timeout(self.timeout + SLACK, run)
            .await
            .unwrap_or_else(|_| Err("the database did not answer in time".into()))
    }

    /// TLS is checked against the system's certificates. Unless the URL requires it, a plain connection is the fallback.
    async fn connect(&self) -> Result<Client, String> {
        let mode = self.config.get_ssl_mode();
        let mut failure = "this machine has no certificates to check it against".into();
        laneway_shared::http::use_ring();
        if let Some(Ok((tls, _))) = (mode != SslMode::Disable).then(MakeRustlsConnect::with_native_certs) {
            match self.config.connect(tls).await {
                Ok((client, connection)) => return Ok(driven(client, connection)),
                Err(error) => failure = causes(&error),
            }
        }
        if matches!(mode, SslMode::Disable | SslMode::Prefer) {
            match self.config.connect(NoTls).await {
                Ok((client, connection)) => return Ok(driven(client, connection)),
                Err(error) => failure = causes(&error),
            }
        }
        Err(format!("the database `{}` cannot be reached: {failure}", self.name))
    }

    async fn statement(&self, client: &Client, sql: &str) -> Result<Value, String> {
        let (mode, millis) =
            (if self.write { "READ WRITE" } else { "READ ONLY" }, self.timeout.as_millis().clamp(1, i32::MAX as u128));
        // After a first query, a transaction can no longer be made writable.
        client
            .batch_execute(&format!("BEGIN {mode}; SET LOCAL statement_timeout = {millis}; SELECT 1"))
            .await
            .map_err(explain)?;
        // The server prepares only a single statement.
        let prepared = client.prepare(sql).await.map_err(explain)?;
        let columns: Vec<&str> = prepared.columns().iter().map(|column| column.name()).collect();
        // This rules out COPY, DO and others, which a read-only transaction would allow.
        if sql.trim().is_empty() || (columns.is_empty() && !self.write) {
            let read_only = if self.write { "" } else { "the database is read-only; " };
            return Err(format!("{read_only}give one statement that returns rows"));
        }
        let mut messages = std::pin::pin!(client.simple_query_raw(sql).await.map_err(explain)?);
        let (mut rows, mut bytes, mut truncated, mut count) = (Vec::new(), 0, false, None);
        while let Some(message) = messages.try_next().await.map_err(explain)? {
            match message {
                SimpleQueryMessage::Row(row) if rows.len() < self.max_rows && bytes < ANSWER_BYTES => {
                    let cells: Vec<_> = (0..row.len())
                        .map(|at| row.try_get(at).ok().flatten().map(|cell| clip(cell, ANSWER_BYTES / 16)))
                        .collect();
                    truncated |= cells.iter().any(|cell| matches!(cell, Some(std::borrow::Cow::Owned(_))));
                    bytes += cells.iter().flatten().map(|cell| cell.len() + 4).sum::<usize>();
                    rows.push(json!(cells));
                }
                SimpleQueryMessage::Row(_) if self.write => truncated = true,
                SimpleQueryMessage::Row(_) => {
                    truncated = true;
                    break;
                }
                SimpleQueryMessage::CommandComplete(touched) => count = Some(touched),
                _ => {}
            }
        }
        if self.write {
            client.batch_execute("COMMIT").await.map_err(explain)?;
        }
        Ok(json!({ "columns": columns, "rows": rows, "row_count": count, "truncated": truncated }))
    }
}

/// The connection ends when its client is dropped.
fn driven(client: Client, connection: impl Future<Output: Send> + Send + 'static) -> Client {
    tokio::spawn(connection);
    client
}

fn explain(error: tokio_postgres::Error) -> String {
    match error.as_db_error() {
        Some(error) if error.message().contains("multiple commands") => "give one statement at a time".into(),
        Some(error) => error.message().into(),
        None => causes(&error),
    }
}
