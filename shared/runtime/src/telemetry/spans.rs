//! Makes one trace for each batch. The trace's id is the batch's uid, and an attempt's span id is
//! its fence. So any process can add to the trace, before or after a failover, with nothing handed
//! over.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use laneway_model::trace::PastSpan;
use laneway_proto::{AttemptRef, Grant};
use opentelemetry::trace::{
    Span as _, SpanBuilder, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags,
    TraceId, TraceState,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{
    Config, IdGenerator, RandomIdGenerator, SamplingDecision, SdkTracer,
};
use tracing::field::Empty;
use tracing::{Level, Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;

/// The target of the spans that go to the collector.
pub const TRACED: &str = "traced";

static TRACER: OnceLock<(SdkTracer, Config)> = OnceLock::new();

thread_local! {
    static NEXT: Cell<(Option<TraceId>, Option<SpanId>)> = const { Cell::new((None, None)) };
}

/// Makes random ids, unless [`with_ids`] has chosen them.
#[derive(Debug)]
pub(super) struct Ids;

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        NEXT.get()
            .0
            .unwrap_or_else(|| RandomIdGenerator::default().new_trace_id())
    }

    fn new_span_id(&self) -> SpanId {
        NEXT.get()
            .1
            .unwrap_or_else(|| RandomIdGenerator::default().new_span_id())
    }
}

fn with_ids<T>(trace: TraceId, span: Option<SpanId>, start: impl FnOnce() -> T) -> T {
    NEXT.set((Some(trace), span));
    let started = start();
    NEXT.set((None, None));
    started
}

pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(tracer: SdkTracer) -> impl Layer<S> {
    TRACER.get_or_init(|| (tracer.clone(), Config::default()));
    tracing_opentelemetry::layer()
        .with_tracer(tracer)
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_context_activation(false)
        .with_filter(Targets::new().with_target(TRACED, Level::INFO))
}

pub fn is_tracing() -> bool {
    TRACER.get().is_some()
}

fn trace_of(uid: &str) -> TraceId {
    TraceId::from_hex(uid).unwrap_or(TraceId::INVALID)
}

/// Returns the id of a trace's root span. It has the top bit set, which no fence has.
fn root_of(trace: TraceId) -> SpanId {
    SpanId::from(u128::from_be_bytes(trace.to_bytes()) as u64 | 1 << 63)
}

/// Each process asks its sampler about the whole trace, so all processes agree.
fn flags(trace: TraceId) -> TraceFlags {
    let decide = |(_, config): &(_, Config)| {
        config
            .sampler
            .should_sample(None, trace, "batch", &SpanKind::Internal, &[], &[])
            .decision
    };
    TraceFlags::default().with_sampled(
        TRACER
            .get()
            .map(decide)
            .is_none_or(|decision| decision == SamplingDecision::RecordAndSample),
    )
}

fn under(trace: TraceId, parent: SpanId) -> Context {
    Context::new().with_remote_span_context(SpanContext::new(
        trace,
        parent,
        flags(trace),
        true,
        TraceState::NONE,
    ))
}

pub fn traceparent(attempt: &AttemptRef) -> String {
    format!(
        "00-{}-{:016x}-{:02x}",
        attempt.batch_uid,
        attempt.fence,
        flags(trace_of(&attempt.batch_uid))
    )
}

pub fn attempt_span(grant: &Grant, worker: &str) -> Span {
    if !is_tracing() {
        return Span::none();
    }
    let Some((attempt, spec)) = grant.attempt.as_ref().zip(grant.spec.as_ref()) else {
        return Span::none();
    };

    let span = tracing::info_span!(
        target: TRACED,
        parent: None,
        "attempt",
        laneway.batch = grant.batch_name,
        laneway.lane = spec.id,
        laneway.attempt = i64::from(grant.number),
        laneway.worker = worker,
        laneway.account = Some(&*grant.account).filter(|name| !name.is_empty()),
        laneway.ending = Empty,
        laneway.cached = Empty,
        otel.status_code = Empty,
    );

    let trace = trace_of(&attempt.batch_uid);
    _ = span.set_parent(under(trace, root_of(trace)));
    // A span gets its id when its context is first asked for.
    with_ids(trace, Some(attempt.fence.into()), || span.context());
    span
}

pub fn send_span(past: PastSpan) {
    let Some((tracer, _)) = TRACER.get() else {
        return;
    };
    let trace = trace_of(&past.batch_uid);
    let [from, to] = past
        .times
        .map(|at| SystemTime::UNIX_EPOCH + Duration::from_micros(at.0.max(0) as u64));
    let (id, parent) = if past.is_the_root {
        (Some(root_of(trace)), Context::new())
    } else {
        (
            past.attempt.map(SpanId::from),
            under(trace, past.within.map_or(root_of(trace), SpanId::from)),
        )
    };

    let facts = past
        .facts
        .into_iter()
        .map(|(name, value)| KeyValue::new(name, value));
    let builder = SpanBuilder::from_name(past.name)
        .with_start_time(from)
        .with_attributes(facts);
    let mut span = with_ids(trace, id, || builder.start_with_context(tracer, &parent));
    if past.failed {
        span.set_status(Status::error(""));
    }
    span.end_with_timestamp(to.max(from));
}
