//! An OTLP receiver, over HTTP and over gRPC, made from OpenTelemetry's own protocol definitions.

use std::sync::{Arc, Mutex};

use laneway_model::text::hex;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost::Message;

use super::http::{self, Reply};
use super::{block_on, free_address};

#[derive(Clone, Debug)]
pub struct Span {
    pub name: String,
    pub trace: String,
    pub id: String,
    pub parent: String,
    /// With those of its resource.
    attributes: Vec<KeyValue>,
}

impl Span {
    pub fn get(&self, name: &str) -> String {
        match self
            .attributes
            .iter()
            .find(|pair| pair.key == name)
            .and_then(|pair| pair.value.clone()?.value)
        {
            Some(Value::StringValue(text)) => text,
            Some(Value::IntValue(number)) => number.to_string(),
            _ => String::new(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Collector(Arc<Mutex<Vec<Span>>>);

impl Collector {
    /// Gives its URL.
    pub fn over_http(&self) -> String {
        let this = self.clone();
        http::serve(move |request| {
            assert_eq!(request.line(), "POST /v1/traces");
            this.take(ExportTraceServiceRequest::decode(&request.body[..]).unwrap());
            Reply {
                status: 200,
                headers: "content-type: application/x-protobuf\r\n".into(),
                body: Vec::new(),
            }
        })
    }

    pub fn over_grpc(&self) -> String {
        let (service, address) = (TraceServiceServer::new(self.clone()), free_address());
        std::thread::spawn(move || {
            block_on(async {
                tonic::transport::Server::builder()
                    .add_service(service)
                    .serve(address)
                    .await
            })
        });
        super::until("the collector listens", || {
            std::net::TcpStream::connect(address).is_ok()
        });
        format!("http://{address}")
    }

    fn take(&self, request: ExportTraceServiceRequest) {
        for group in request.resource_spans {
            let resource = group.resource.unwrap_or_default().attributes;
            self.0.lock().unwrap().extend(
                group
                    .scope_spans
                    .into_iter()
                    .flat_map(|scope| scope.spans)
                    .map(|span| Span {
                        name: span.name,
                        trace: hex(&span.trace_id),
                        id: hex(&span.span_id),
                        parent: hex(&span.parent_span_id),
                        attributes: [span.attributes, resource.clone()].concat(),
                    }),
            );
        }
    }

    pub fn spans(&self) -> Vec<Span> {
        self.0.lock().unwrap().clone()
    }

    /// The names from the root down to each span, sorted. One that hangs from nothing starts with
    /// `?`.
    pub fn paths(&self) -> Vec<String> {
        fn path(span: &Span, all: &[Span]) -> String {
            let parent = all
                .iter()
                .find(|other| (&other.id, &other.trace) == (&span.parent, &span.trace));
            let above = parent.map_or("?".into(), |parent| path(parent, all));
            if span.parent.is_empty() {
                span.name.clone()
            } else {
                format!("{above}/{}", span.name)
            }
        }
        let spans = self.spans();
        let mut paths: Vec<_> = spans.iter().map(|span| path(span, &spans)).collect();
        paths.sort();
        paths
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        self.take(request.into_inner());
        Ok(tonic::Response::new(ExportTraceServiceResponse::default()))
    }
}
