//! Runs one statement on PostgreSQL, within limits. Each statement has a connection of its own, so
//! none can leave a setting behind.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::TryStreamExt;
use laneway_model::text::{causes, clip};
use laneway_model::units::show_duration;
use laneway_proto::DatabaseSpec;
use laneway_runtime::token::Secret;
use serde_json::{Value, json};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ROWS: u32 = 1000;
const ANSWER_BYTES: usize = 1 << 20;
/// How long to wait beyond the statement's own timeout, which the server enforces.
const SLACK: Duration = Duration::from_secs(15);

pub struct Database {
    name: String,
    config: Config,
    write: bool,
    timeout: Duration,
    max_rows: usize,
    was_tried: AtomicBool,
    was_reached: AtomicBool,
}

impl Database {
    pub fn new(name: &str, spec: &DatabaseSpec, url: &Secret) -> Result<Self> {
        // Here `require` checks the certificate and the name, which is what these two modes ask
        // for.
        let url = ["verify-full", "verify-ca"]
            .iter()
            .fold(url.expose().trim().to_owned(), |url, mode| {
                url.replace(&format!("sslmode={mode}"), "sslmode=require")
            });

        // The parser's own error may quote the URL.
        let mut config: Config = url
            .parse()
            .map_err(|_| anyhow!("the `url` of the database `{name}` is not a PostgreSQL URL"))?;
        let by_variable = crate::agents::variable("PGSSLMODE");
        if !url.contains("sslmode")
            && by_variable.is_some_and(|mode| mode == "require" || mode.starts_with("verify"))
        {
            config.ssl_mode(SslMode::Require);
        }

        config.application_name("laneway");
        let timeout = if spec.timeout_us == 0 {
            TIMEOUT
        } else {
            Duration::from_micros(spec.timeout_us)
        };
        let max_rows = if spec.max_rows == 0 {
            MAX_ROWS
        } else {
            spec.max_rows
        } as usize;
        Ok(Self {
            name: name.into(),
            config,
            write: spec.write,
            timeout,
            max_rows,
            was_tried: false.into(),
            was_reached: false.into(),
        })
    }

    pub fn password(&self) -> Option<&str> {
        std::str::from_utf8(self.config.get_password()?).ok()
    }

    pub fn describe(&self) -> String {
        let name = &self.name;
        let mode = if self.write { "" } else { ", read-only" };
        let rows = self.max_rows;
        format!(
            "Runs one SQL statement on the PostgreSQL database `{name}`{mode}, for at most {} and {rows} rows.",
            show_duration(self.timeout)
        )
    }

    pub async fn run(&self, sql: &str) -> Result<Value, String> {
        let run = async {
            self.was_tried.store(true, Ordering::Relaxed);
            let client = self.connect().await?;
            self.was_reached.store(true, Ordering::Relaxed);
            self.statement(&client, sql).await
        };
        tokio::time::timeout(self.timeout + SLACK, run)
            .await
            .unwrap_or_else(|_| Err("the database did not answer in time".into()))
    }

    /// True if statements were sent, and none got as far as the database.
    pub fn was_never_reached(&self) -> bool {
        self.was_tried.load(Ordering::Relaxed) && !self.was_reached.load(Ordering::Relaxed)
    }

    /// Connects to the database. A URL that requires TLS has it checked against the system's
    /// certificates. Any other URL is treated as `psql` treats it: TLS with whatever certificate
    /// the server has, and a plain connection only if the server turns that down.
    async fn connect(&self) -> Result<Client, String> {
        let unreached =
            |cause: String| format!("the database `{}` cannot be reached: {cause}", self.name);
        laneway_runtime::http::use_ring();
        let mode = self.config.get_ssl_mode();
        let tls = match mode {
            SslMode::Disable | SslMode::Prefer => {
                tls::unchecked().map_err(|error| unreached(error.to_string()))?
            }
            _ => {
                MakeRustlsConnect::with_native_certs()
                    .map_err(|_| {
                        unreached("this machine has no certificates to check it against".into())
                    })?
                    .0
            }
        };

        let refusal = match self.config.connect(tls).await {
            Ok((client, connection)) => return Ok(driven(client, connection)),
            Err(error) => error,
        };

        // This refusal comes from a rule in `pg_hba.conf`. After a failed handshake there is no
        // plain try, since the handshake might have worked for `psql`.
        if mode == SslMode::Prefer
            && refusal.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
            && let Ok((client, connection)) = self.config.connect(NoTls).await
        {
            return Ok(driven(client, connection));
        }
        Err(unreached(causes(&refusal)))
    }

    async fn statement(&self, client: &Client, sql: &str) -> Result<Value, String> {
        let mode = if self.write {
            "READ WRITE"
        } else {
            "READ ONLY"
        };
        let millis = self.timeout.as_millis().clamp(1, i32::MAX as u128);
        // After a first query, a transaction can no longer be made writable.
        client
            .batch_execute(&format!(
                "BEGIN {mode}; SET LOCAL statement_timeout = {millis}; SELECT 1"
            ))
            .await
            .map_err(explain)?;

        // The server prepares only a single statement.
        let prepared = client.prepare(sql).await.map_err(explain)?;
        let columns: Vec<&str> = prepared
            .columns()
            .iter()
            .map(|column| column.name())
            .collect();

        // This rules out COPY, DO and others, which a read-only transaction would allow.
        if sql.trim().is_empty() || (columns.is_empty() && !self.write) {
            let read_only = if self.write {
                ""
            } else {
                "the database is read-only; "
            };
            return Err(format!("{read_only}give one statement that returns rows"));
        }

        let mut messages = std::pin::pin!(client.simple_query_raw(sql).await.map_err(explain)?);
        let mut rows = Vec::new();
        let mut bytes = 0;
        let mut truncated = false;
        let mut count = None;

        while let Some(message) = messages.try_next().await.map_err(explain)? {
            match message {
                SimpleQueryMessage::Row(row)
                    if rows.len() < self.max_rows && bytes < ANSWER_BYTES =>
                {
                    let cells: Vec<_> = (0..row.len())
                        .map(|at| {
                            row.try_get(at)
                                .ok()
                                .flatten()
                                .map(|cell| clip(cell, ANSWER_BYTES / 16))
                        })
                        .collect();
                    truncated |= cells
                        .iter()
                        .any(|cell| matches!(cell, Some(std::borrow::Cow::Owned(_))));
                    bytes += cells
                        .iter()
                        .flatten()
                        .map(|cell| cell.len() + 4)
                        .sum::<usize>();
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

/// Drives the connection in the background. It ends when its client is dropped.
fn driven(client: Client, connection: impl Future<Output: Send> + Send + 'static) -> Client {
    tokio::spawn(connection);
    client
}

fn explain(error: tokio_postgres::Error) -> String {
    match error.as_db_error() {
        Some(error) if error.message().contains("multiple commands") => {
            "give one statement at a time".into()
        }
        Some(error) => error.message().into(),
        None => causes(&error),
    }
}
