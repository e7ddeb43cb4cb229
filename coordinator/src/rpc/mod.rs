//! The gRPC servers: on TCP with tokens, on the Unix socket without, and health and counts on the
//! probe port.

mod auth;
mod credentials;
mod door;
mod fleet;
mod inbox;
mod keda;
mod lane_files;
mod lanes;
mod ops;
mod pieces;
mod submission;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use auth::{Caller, Gate};
pub use credentials::{Tokens, self_sign};
pub use door::LocalDoor;
use laneway_model::limits::MESSAGE_BYTES;
use laneway_proto::fleet_server::FleetServer;
use laneway_proto::keda::external_scaler_server::ExternalScalerServer;
use laneway_proto::ops_server::OpsServer;
use laneway_runtime::client::Trust;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tonic::service::{InterceptorLayer, Routes};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};

use crate::context::{Role, SharedContext};
use crate::web::{self, Dashboard};

pub struct Listener {
    pub socket: TcpListener,
    /// A certificate chain and its key, as PEM.
    pub tls: Option<(Vec<u8>, Vec<u8>)>,
    pub tokens: Tokens,
    /// The trust settings with which sandboxes and standbys connect to the coordinators.
    pub trust: Trust,
}

pub fn serve(
    context: &Arc<SharedContext>,
    (listener, probe, dashboard): (Option<Listener>, Option<TcpListener>, Option<Dashboard>),
    tasks: &mut JoinSet<()>,
) -> Result<LocalDoor> {
    let (reporter, health) = health_reporter();
    tasks.spawn(report_health(context.clone(), reporter));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(laneway_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let ops = ops::Service::new(
        context.clone(),
        listener.as_ref().map(|listener| listener.tokens.clone()),
    );
    let routes = Routes::new(OpsServer::new(ops).max_decoding_message_size(MESSAGE_BYTES))
        .add_service(
            FleetServer::new(fleet::Service::new(context.clone()))
                .max_decoding_message_size(MESSAGE_BYTES),
        )
        .add_service(health.clone())
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let (trust, token) = listener
        .as_ref()
        .map(|it| (it.trust.clone(), it.tokens.to_look()))
        .unwrap_or_default();
    if let Some(Listener {
        socket,
        tls,
        tokens,
        ..
    }) = listener
    {
        let mut server = Server::builder();
        if let Some((certificate, key)) = tls {
            let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
            server = server
                .tls_config(tls)
                .context("cannot use the TLS certificate and key")?;
        }
        let router = server
            .layer(InterceptorLayer::new(auth::Gate(
                tokens,
                context.owners.clone(),
            )))
            .add_routes(routes.clone());
        tasks.spawn(watch_over(router.serve_with_incoming(
            TcpIncoming::from(socket).with_nodelay(Some(true)),
        )));
    }
    if let Some(socket) = probe {
        let scaler = ExternalScalerServer::new(keda::Scaler {
            context: context.clone(),
            trust,
            token,
        });
        let routes = Routes::from(
            Routes::new(health)
                .add_service(scaler)
                .into_axum_router()
                .merge(web::health(context.clone())),
        );
        let router = Server::builder().accept_http1(true).add_routes(routes);
        tasks.spawn(watch_over(
            router.serve_with_incoming(TcpIncoming::from(socket)),
        ));
    }
    if let Some(dashboard) = dashboard {
        let ((door, callers), gate) = (
            LocalDoor::new(),
            auth::Gate(dashboard.tokens.clone(), context.owners.clone()),
        );
        let router = Server::builder()
            .layer(InterceptorLayer::new(gate.clone()))
            .add_routes(routes.clone());
        tasks.spawn(watch_over(router.serve_with_incoming(callers)));
        tasks.spawn(web::serve(dashboard, context.clone(), (door, gate))?);
    }
    let (door, callers) = LocalDoor::new();
    let router = Server::builder()
        .layer(InterceptorLayer::new(auth::local))
        .add_routes(routes);
    tasks.spawn(watch_over(router.serve_with_incoming(callers)));
    Ok(door)
}

async fn watch_over(server: impl Future<Output = Result<(), tonic::transport::Error>>) {
    if let Err(error) = server.await {
        tracing::error!(
            "a listener has failed: {}",
            laneway_model::text::causes(&error)
        );
    }
}

/// Reports gRPC health. The server as a whole is healthy while it runs. Its two services are
/// healthy only while this coordinator leads.
async fn report_health(context: Arc<SharedContext>, reporter: HealthReporter) {
    let mut role = context.role.subscribe();
    loop {
        let leading = matches!(*role.borrow_and_update(), Role::Leading(_));
        for service in [
            laneway_proto::ops_server::SERVICE_NAME,
            laneway_proto::fleet_server::SERVICE_NAME,
        ] {
            let status = if leading {
                ServingStatus::Serving
            } else {
                ServingStatus::NotServing
            };
            reporter.set_service_status(service, status).await;
        }
        if role.changed().await.is_err() {
            return;
        }
    }
}
