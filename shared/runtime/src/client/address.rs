//! Where a coordinator is, and how to open a connection to it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use laneway_model::urls::{bare, is_loopback};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri};

use crate::state_dir::connect_socket;
use laneway_model::text::causes;

pub const DEFAULT_PORT: u16 = 7433;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Unix(PathBuf),
    Tcp { tls: bool, host: String, port: u16 },
}

/// Says how far the other end of a connection is trusted.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// PEM certificates to trust in place of the system's.
    pub authority: Option<Vec<u8>>,
    /// True if tokens may cross a network unencrypted.
    pub plaintext: bool,
}

impl Address {
    /// Reads `https://HOST:PORT`, `http://HOST:PORT` or `unix:PATH`. An address with no scheme uses
    /// TLS, unless it is on loopback or `trust` allows plain text.
    pub fn parse(text: &str, trust: &Trust) -> Result<Self, String> {
        let text = text.trim();
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::Unix(path.strip_prefix("//").unwrap_or(path).into()));
        }

        let wrong = || format!("`{text}` is not a coordinator's address; write https://HOST:PORT");
        let uri: Uri = text.parse().map_err(|_| wrong())?;
        if !matches!(uri.path(), "" | "/") {
            return Err(wrong());
        }

        let authority = uri.authority().ok_or_else(wrong)?;
        let host = authority.host();
        let port = if authority.as_str() == host {
            Some(DEFAULT_PORT)
        } else {
            authority.port_u16()
        };
        let may_be_plain = trust.plaintext || is_loopback(host);
        let tls = match uri.scheme_str() {
            Some("https") => true,
            Some("http") if may_be_plain => false,
            Some("http") => {
                return Err(format!(
                    "`{text}` would send the token unencrypted; use https://, or allow it with --plaintext"
                ));
            }
            Some(_) => return Err(wrong()),
            None => !may_be_plain || (trust.authority.is_some() && !trust.plaintext),
        };
        Ok(Self::Tcp {
            tls,
            host: host.to_owned(),
            port: port.ok_or_else(wrong)?,
        })
    }

    pub async fn connect(&self, trust: &Trust) -> Result<Channel, String> {
        let connected = match self {
            Self::Unix(path) => {
                let path = path.clone();
                let open = move |_| {
                    std::future::ready(connect_socket(&path).and_then(|stream| {
                        stream.set_nonblocking(true)?;
                        tokio::net::UnixStream::from_std(stream).map(TokioIo::new)
                    }))
                };
                // The pings end a call to a `run` that is suspended, so that the wait can be
                // explained.
                let endpoint = Endpoint::from_static("http://localhost")
                    .http2_keep_alive_interval(Duration::from_secs(5))
                    .keep_alive_timeout(Duration::from_secs(10));
                endpoint
                    .connect_with_connector(tower::service_fn(open))
                    .await
            }
            Self::Tcp { tls, host, .. } => self.connect_tcp(tls.then_some(bare(host)), trust).await,
        };

        connected.map_err(|error| {
            let cause = causes(&error).replace("transport error: ", "");
            let hints = [
                (
                    "invalid peer certificate",
                    "; --tls-ca FILE names the certificate to trust",
                ),
                (
                    "InvalidContentType",
                    "; it may not serve TLS, in which case write http://",
                ),
            ];
            let hint = hints
                .iter()
                .find(|(sign, _)| cause.contains(sign))
                .map_or("", |(_, hint)| hint);
            cause + hint
        })
    }

    async fn connect_tcp(
        &self,
        tls_name: Option<&str>,
        trust: &Trust,
    ) -> Result<Channel, tonic::transport::Error> {
        // The pings end a call to a leader that is paused or cut off, so that its successor is
        // found.
        let mut endpoint = Endpoint::from_shared(self.to_string())?
            .connect_timeout(Duration::from_secs(3))
            .http2_keep_alive_interval(Duration::from_secs(2))
            .keep_alive_timeout(Duration::from_secs(4))
            .tcp_nodelay(true);
        if let Some(name) = tls_name {
            let config = ClientTlsConfig::new().domain_name(name);
            endpoint = endpoint.tls_config(match &trust.authority {
                Some(pem) => config.ca_certificate(Certificate::from_pem(pem)),
                None => config.with_native_roots(),
            })?;
        }
        endpoint.connect().await
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp { tls, host, port } => {
                write!(f, "{}://{host}:{port}", if *tls { "https" } else { "http" })
            }
        }
    }
}
