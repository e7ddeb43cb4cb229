//! Calls to etcd, through one member at a time. A member that fails or hangs is left for the next.

use std::sync::Mutex;
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, Error};
use laneway_model::text::causes;
use tonic::Code;

use crate::store::StoreError;

pub struct Link {
    endpoints: Vec<String>,
    options: ConnectOptions,
    /// How many times the link has changed members, which picks the current member, and the client
    /// of that member.
    current: Mutex<(usize, Option<Client>)>,
}

impl Link {
    pub fn new(endpoints: Vec<String>, options: ConnectOptions) -> Self {
        Self {
            endpoints,
            options,
            current: Mutex::default(),
        }
    }

    /// Sends a call once, to the current member. Use this for a call that must not be repeated.
    pub async fn call<T, F>(
        &self,
        patience: Duration,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (turn, client) = self.current.lock().expect("no holder panics").clone();
        let endpoint = &self.endpoints[turn % self.endpoints.len()];
        let attempt = async {
            let client = match client {
                Some(client) => client,
                None => {
                    let client = Client::connect([endpoint], Some(self.options.clone())).await?;
                    self.replace(turn, (turn, Some(client.clone())));
                    client
                }
            };
            call(client).await
        };
        let error = match tokio::time::timeout(patience, attempt).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => classify(endpoint, error),
            Err(_) => StoreError::Unknown(format!("etcd at {endpoint} does not answer")),
        };
        if matches!(error, StoreError::Unknown(_)) {
            self.replace(turn, (turn + 1, None));
        }
        Err(error)
    }

    /// Tries each member in turn. Use this only for a call that may be repeated.
    pub async fn call_any<T, F>(
        &self,
        patience: Duration,
        call: impl Fn(Client) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut silent = Vec::new();
        for _ in &self.endpoints {
            match self.call(patience, &call).await {
                Err(StoreError::Unknown(cause)) => silent.push(cause),
                answer => return answer,
            }
        }
        silent.sort();
        Err(StoreError::Unknown(silent.join("; ")))
    }

    /// A client for each member that can be reached, for the calls that concern one member alone.
    pub async fn each_member(&self) -> Vec<Client> {
        let mut clients = Vec::new();
        for endpoint in &self.endpoints {
            clients.extend(Client::connect([endpoint], Some(self.options.clone())).await);
        }
        clients
    }

    /// Replaces `current` unless the link has changed members since `turn`. So if several calls
    /// fail on one member, only the first changes members.
    fn replace(&self, turn: usize, with: (usize, Option<Client>)) {
        let mut current = self.current.lock().expect("no holder panics");
        if current.0 == turn {
            *current = with;
        }
    }
}

fn classify(endpoint: &str, error: Error) -> StoreError {
    let Error::GRpcStatus(status) = error else {
        return match error {
            Error::InvalidArgs(_) | Error::InvalidUri(_) => {
                StoreError::Fatal(format!("etcd at {endpoint}: {error}"))
            }
            error => StoreError::Unknown(format!(
                "cannot reach etcd at {endpoint}: {}",
                causes(&error)
            )),
        };
    };
    let said = status.message();
    if said.contains("database space exceeded") {
        return StoreError::Full(
            "etcd has reached its quota; compact and defragment it, then run `etcdctl alarm disarm`".into(),
        );
    }
    if status.code() == Code::PermissionDenied
        || said.contains("authentication failed")
        || said.contains("user name is empty")
    {
        let remedy = "check --etcd-user, LANEWAY_ETCD_PASSWORD and that user's rights on --prefix";
        return StoreError::Fatal(format!(
            "etcd at {endpoint} refuses this coordinator ({said}); {remedy}"
        ));
    }
    let cause = std::error::Error::source(&status).map_or_else(|| said.to_owned(), causes);
    StoreError::Unknown(format!(
        "cannot reach etcd at {endpoint}: {}",
        cause.replace("transport error: ", "")
    ))
}
