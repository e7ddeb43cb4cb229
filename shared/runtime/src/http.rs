//! HTTP clients, all on one TLS stack.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Client, ClientBuilder};

#[allow(
    deprecated,
    reason = "gRPC is built on ring, and one TLS stack is enough"
)]
pub fn use_ring() {
    _ = rustls::crypto::ring::default_provider().install_default();
}

/// Makes a client that follows no redirect, unless `tune` says so.
pub fn client(tune: impl Fn(ClientBuilder) -> ClientBuilder) -> Result<Client> {
    use_ring();
    let builder = || {
        tune(
            Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(Duration::from_secs(30)),
        )
    };
    // A machine with no certificates can still reach a plain URL.
    builder()
        .build()
        .or_else(|_| builder().tls_certs_only([]).build())
        .context("cannot make an HTTP client")
}
