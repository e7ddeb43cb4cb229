//! HTTP on a socket, with TLS or without.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::server::TlsStream;

const HANDSHAKE: Duration = Duration::from_secs(10);

/// A TLS listener. Handshakes run concurrently, so that a silent caller holds up nobody.
struct Secure {
    socket: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for Secure {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, from) = Listener::accept(&mut self.socket) => {
                    let handshake = tokio::time::timeout(HANDSHAKE, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, from)) });
                }
                Some(done) = self.handshakes.join_next() => if let Ok(Some(caller)) = done { return caller },
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

fn acceptor((chain, key): (Vec<u8>, Vec<u8>)) -> Result<TlsAcceptor> {
    laneway_runtime::http::use_ring();
    let ring = CryptoProvider::get_default()
        .expect("it was just installed")
        .clone();
    let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?;
    let config = ServerConfig::builder_with_provider(ring).with_safe_default_protocol_versions()?;
    Ok(Arc::new(
        config
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&key)?)?,
    )
    .into())
}

pub fn serve(
    socket: TcpListener,
    tls: Option<(Vec<u8>, Vec<u8>)>,
    router: Router,
) -> Result<impl Future<Output = ()>> {
    let acceptor = tls
        .map(acceptor)
        .transpose()
        .context("cannot use the TLS certificate and key")?;
    Ok(async move {
        _ = match acceptor {
            Some(acceptor) => {
                axum::serve(
                    Secure {
                        socket,
                        acceptor,
                        handshakes: JoinSet::new(),
                    },
                    router,
                )
                .await
            }
            None => axum::serve(socket, router).await,
        };
    })
}
