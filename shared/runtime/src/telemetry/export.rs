//! Sends spans to a collector, on a thread of its own. When its queue is full, spans are dropped.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::resource::{
    EnvResourceDetector, SdkProvidedResourceDetector, TelemetryResourceDetector,
};
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracer, SdkTracerProvider, SpanData, SpanExporter,
};

/// How long a process that is ending waits for the collector.
const LAST_CALL: Duration = Duration::from_millis(500);
/// The standard queue of 2,048 spans holds less than a second of quick lanes.
const QUEUE: usize = 16_384;

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_lowercase())
        .filter(|value| !value.is_empty())
}

fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

pub fn is_asked_for() -> bool {
    let names_otlp = variable("OTEL_TRACES_EXPORTER")
        .map(|names| names.split(',').any(|name| name.trim() == "otlp"));
    variable("OTEL_SDK_DISABLED").as_deref() != Some("true")
        && names_otlp.unwrap_or_else(|| setting("ENDPOINT").is_some())
}

/// Dropping this sends the spans that are left.
pub struct Exporting(SdkTracerProvider);

impl Exporting {
    pub(super) fn start(service: &'static str) -> Result<Self> {
        crate::http::use_ring();
        let protocol = setting("PROTOCOL").unwrap_or("http/protobuf".into());
        ensure!(
            ["http/protobuf", "grpc"].contains(&&*protocol),
            "the OTLP protocol `{protocol}` is neither `http/protobuf` nor `grpc`"
        );

        // The exporter gets a runtime of its own, which outlasts that of the process and takes no
        // time from it.
        let runtime = || {
            tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()
        };
        let runtime = (protocol == "grpc")
            .then(runtime)
            .transpose()?
            .map(|runtime| &*Box::leak(runtime.into()));
        let _within = runtime.map(tokio::runtime::Runtime::enter);
        let exporter = WarningExporter {
            inner: opentelemetry_otlp::SpanExporter::builder().build()?,
            fails: false.into(),
        };
        let mut batches = BatchConfigBuilder::default();
        if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
            batches = batches.with_max_queue_size(QUEUE);
        }

        let mut resource = Resource::builder_empty()
            .with_attributes([
                KeyValue::new("service.name", service),
                KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            ])
            .with_detectors(&[
                Box::new(TelemetryResourceDetector),
                Box::new(EnvResourceDetector::new()),
            ]);
        if variable("OTEL_SERVICE_NAME").is_some() {
            resource = resource.with_detector(Box::new(SdkProvidedResourceDetector));
        }

        let provider = SdkTracerProvider::builder()
            .with_span_processor(
                BatchSpanProcessor::builder(exporter)
                    .with_batch_config(batches.build())
                    .build(),
            )
            .with_id_generator(super::spans::Ids)
            .with_resource(resource.build());
        Ok(Self(provider.build()))
    }

    pub(super) fn tracer(&self) -> SdkTracer {
        self.0.tracer("laneway")
    }
}

impl Drop for Exporting {
    fn drop(&mut self) {
        _ = self.0.shutdown_with_timeout(LAST_CALL);
    }
}

/// Warns once each time that the collector begins to fail.
#[derive(Debug)]
struct WarningExporter {
    inner: opentelemetry_otlp::SpanExporter,
    fails: AtomicBool,
}

impl SpanExporter for WarningExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.inner.export(batch).await;
        let failed_before = self.fails.swap(sent.is_err(), Ordering::Relaxed);
        if !failed_before && let Err(error) = &sent {
            tracing::warn!("spans are dropped until the collector takes them: {error}");
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}
