//! Finds the leader from any coordinator's address, for clients and workers alike.

mod address;

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

pub use address::{Address, DEFAULT_PORT, Trust};
use futures_util::stream::{FuturesUnordered, StreamExt};
use laneway_proto::fleet_client::FleetClient;
use laneway_proto::ops_client::OpsClient;
use laneway_proto::{LocateReply, LocateRequest};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};

use crate::token::Secret;
use laneway_model::limits::MESSAGE_BYTES;

pub type Ops = OpsClient<InterceptedService<Channel, Bearer>>;
pub type Fleet = FleetClient<InterceptedService<Channel, Bearer>>;

/// The variable that holds the trusted certificates themselves, for a sandbox that has no file of
/// them.
pub const AUTHORITY: &str = "LANEWAY_TLS_CA_PEM";

/// The key of the metadata that says who is calling.
pub const USER: &str = "laneway-user";

/// Adds the token and the user's name to each call.
#[derive(Clone, Default)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    fn new(token: Option<&Secret>) -> Self {
        let header = token.and_then(|token| {
            format!("Bearer {}", token.expose())
                .parse::<AsciiMetadataValue>()
                .ok()
        });
        Self(header.map(|mut value| {
            value.set_sensitive(true);
            value
        }))
    }
}

impl tonic::service::Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        static NAME: LazyLock<AsciiMetadataValue> =
            LazyLock::new(|| crate::system::user_name().parse().expect("an id is ASCII"));
        request.metadata_mut().insert(USER, NAME.clone());
        if let Some(value) = &self.0 {
            request
                .metadata_mut()
                .insert("authorization", value.clone());
        }
        Ok(request)
    }
}

/// A connection to a coordinator that led when it was asked.
#[derive(Clone)]
pub struct Connection {
    pub address: Address,
    channel: Channel,
    bearer: Bearer,
}

impl Connection {
    /// Connects to a coordinator inside this process.
    pub async fn over(pipe: tokio::io::DuplexStream) -> Result<Self, tonic::transport::Error> {
        let mut pipe = Some(hyper_util::rt::TokioIo::new(pipe));
        let open = move |_| {
            std::future::ready(
                pipe.take()
                    .ok_or(std::io::Error::from(std::io::ErrorKind::BrokenPipe)),
            )
        };
        let channel = Endpoint::from_static("http://localhost")
            .connect_with_connector(tower::service_fn(open))
            .await?;
        Ok(Self {
            address: Address::Unix(Default::default()),
            channel,
            bearer: Bearer::default(),
        })
    }

    /// Returns the same connection with another caller's token.
    pub fn with_token(&self, token: &Secret) -> Self {
        Self {
            bearer: Bearer::new(Some(token)),
            ..self.clone()
        }
    }

    pub fn ops(&self) -> Ops {
        OpsClient::with_interceptor(self.channel.clone(), self.bearer.clone())
            .max_decoding_message_size(MESSAGE_BYTES)
    }

    pub fn fleet(&self) -> Fleet {
        FleetClient::with_interceptor(self.channel.clone(), self.bearer.clone())
            .max_decoding_message_size(MESSAGE_BYTES)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NoLeader {
    #[error("{0}")]
    TokenRefused(String),
    /// A coordinator answered, but it does not lead.
    #[error("no coordinator leads: {0}")]
    Standby(String),
    #[error("no coordinator could be reached: {0}")]
    Unreachable(String),
}

/// The coordinators that the user named, and those that they have told of.
#[derive(Clone)]
pub struct Coordinators {
    given: Vec<Address>,
    learned: Arc<Mutex<Vec<Address>>>,
    trust: Trust,
    bearer: Bearer,
    instead: Option<Arc<dyn Fn() -> Option<Self> + Send + Sync>>,
}

impl Coordinators {
    pub fn new(given: Vec<Address>, trust: Trust, token: Option<&Secret>) -> Self {
        Self {
            given,
            learned: Arc::default(),
            trust,
            bearer: Bearer::new(token),
            instead: None,
        }
    }

    /// Marks these addresses as a guess. `instead` returns the right addresses once they are known.
    pub fn unless(self, instead: impl Fn() -> Option<Self> + Send + Sync + 'static) -> Self {
        Self {
            instead: Some(Arc::new(instead)),
            ..self
        }
    }

    /// Replaces guessed addresses by the right ones, and returns true if it did. Call it only
    /// before any leader has answered, or the caller would change fleets.
    pub fn reconsider(&mut self) -> bool {
        self.instead
            .as_ref()
            .and_then(|instead| instead())
            .map(|right| *self = right)
            .is_some()
    }

    /// Asks every known coordinator at once, so that a coordinator which hangs delays nobody. The
    /// first that leads wins.
    pub async fn find_leader(&self, patience: Duration) -> Result<Connection, NoLeader> {
        let mut asked = Vec::new();
        let mut answers = FuturesUnordered::new();
        let mut refused = None;
        let mut standby = None;
        let mut unreachable = Vec::new();
        let ask = |address: Address, again: bool| async move {
            if again {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            (self.locate(&address, patience).await, address, again)
        };

        let mut unanswered = 0;
        loop {
            for address in self.known() {
                if !asked.contains(&address) {
                    asked.push(address.clone());
                    unanswered += 1;
                    answers.push(ask(address, false));
                }
            }
            if unanswered == 0 {
                break;
            }
            let Some((answer, address, again)) = answers.next().await else {
                break;
            };
            unanswered -= usize::from(!again);
            match answer {
                Ok((connection, reply)) => {
                    self.learn(&reply.coordinators);
                    if reply.leading {
                        return Ok(connection);
                    }
                    let trouble = if reply.trouble.is_empty() {
                        "it stands by"
                    } else {
                        &reply.trouble
                    };
                    standby = Some(format!("{address}: {trouble}"));
                    // This standby may take the lead while a silent coordinator is still waited
                    // for.
                    answers.push(ask(address, true));
                }
                Err(status) if is_token_refusal(&status) => {
                    refused = Some(format!("{address}: {}", status.message()))
                }
                Err(status) => unreachable.push(format!("{address}: {}", status.message())),
            }
        }

        Err(match (refused, standby) {
            (Some(refused), _) => NoLeader::TokenRefused(refused),
            (None, Some(standby)) => {
                NoLeader::Standby([vec![standby], unreachable].concat().join("; "))
            }
            (None, None) => NoLeader::Unreachable(unreachable.join("; ")),
        })
    }

    /// Opens a new connection, without asking who leads.
    pub async fn connect(&self, address: &Address) -> Result<Connection, Status> {
        let channel = address
            .connect(&self.trust)
            .await
            .map_err(Status::unavailable)?;
        Ok(Connection {
            address: address.clone(),
            channel,
            bearer: self.bearer.clone(),
        })
    }

    /// Notes the coordinators that have joined since the leader was found.
    pub async fn refresh(&self, leader: &Connection) {
        if let Ok(reply) = leader.ops().locate(LocateRequest::default()).await {
            self.learn(&reply.into_inner().coordinators);
        }
    }

    async fn locate(
        &self,
        address: &Address,
        patience: Duration,
    ) -> Result<(Connection, LocateReply), Status> {
        let ask = async {
            let connection = self.connect(address).await?;
            let known = self.known().iter().map(ToString::to_string).collect();
            let reply = connection
                .ops()
                .locate(LocateRequest { known })
                .await
                .map_err(|status| match address {
                    // A server that expects TLS gives away no more than this.
                    Address::Tcp { tls: false, .. }
                        if matches!(status.code(), Code::Unknown | Code::Internal) =>
                    {
                        Status::unavailable(format!(
                            "{}; if it serves TLS, write https://",
                            status.message()
                        ))
                    }
                    Address::Tcp { .. } | Address::Unix(_) => status,
                })?;
            Ok((connection, reply.into_inner()))
        };
        tokio::time::timeout(patience, ask)
            .await
            .unwrap_or_else(|_| Err(Status::unavailable("it does not answer")))
    }

    fn known(&self) -> Vec<Address> {
        self.given
            .iter()
            .chain(self.learned.lock().expect("no holder panics").iter())
            .cloned()
            .collect()
    }

    fn learn(&self, addresses: &[String]) {
        // Without a token only the Unix socket will answer. A socket's path means nothing on
        // another machine.
        let usable =
            |address: &Address| self.bearer.0.is_some() && matches!(address, Address::Tcp { .. });
        let parsed = addresses
            .iter()
            .filter_map(|text| Address::parse(text, &self.trust).ok());
        let learned: Vec<Address> = parsed.filter(usable).collect();
        if !learned.is_empty() {
            *self.learned.lock().expect("no holder panics") = learned;
        }
    }
}

pub fn is_token_refusal(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unauthenticated | Code::PermissionDenied
    )
}

/// True if a call failed for want of a leader or a connection, so that sending it again may work.
/// The coordinator uses none of these codes for an answer of its own.
pub fn is_transient(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unavailable
            | Code::Unknown
            | Code::Cancelled
            | Code::Internal
            | Code::DeadlineExceeded
    )
}
