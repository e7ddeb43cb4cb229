//! Sets up `tracing`: the log on stderr, and spans for a collector if the `OTEL_*` variables name
//! one.

mod export;
mod spans;
mod stderr;

use std::io::IsTerminal;

pub use export::Exporting;
pub use spans::{TRACED, attempt_span, is_tracing, send_span, traceparent};
pub use stderr::in_one_write;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

/// Logs what `RUST_LOG` asks for, else Laneway's own events from `level` up. Only a `service` sends
/// spans.
pub fn init(level: &str, json: bool, service: Option<&'static str>) -> Option<Exporting> {
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new(format!("laneway={level}")));
    let colour = std::io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    // A closed stderr must not end the process.
    let log = tracing_subscriber::fmt::layer()
        .with_writer(|| stderr::Stderr)
        .with_target(false)
        .log_internal_errors(false);
    let log = if json {
        log.json().flatten_event(true).with_span_list(false).boxed()
    } else {
        log.with_ansi(colour).boxed()
    };
    let exporting = if export::is_asked_for() {
        service.map(Exporting::start).transpose()
    } else {
        Ok(None)
    };
    let spans = exporting
        .as_ref()
        .ok()
        .and_then(Option::as_ref)
        .map(|exporting| spans::layer(exporting.tracer()));
    tracing_subscriber::registry()
        .with(log.with_filter(filter))
        .with(spans)
        .init();
    exporting
        .inspect_err(|error| tracing::error!("no traces are sent: {error:#}"))
        .ok()
        .flatten()
}
