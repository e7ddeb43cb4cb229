//! Providers start and stop workers, and know nothing of lanes. This carries out what the core asks
//! of them.

mod command;
mod daytona;
#[cfg(feature = "docker")]
mod docker;
mod e2b;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
mod pass;
mod web;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use laneway_model::credentials::Role;
use laneway_model::fleet_check::{self, Flaw, ensure};
use laneway_model::ids::Fence;
use laneway_model::time::Wall;
use laneway_model::units::show_cpus;
use laneway_proto::ProviderSpec;
use laneway_runtime::client::{AUTHORITY, Address, Trust};
use laneway_runtime::clock;
use laneway_runtime::token::Secret;
pub use pass::Passes;
use tokio::sync::Mutex;

use laneway_core::provider::{
    CreatedSandbox, ListedSandbox, ProviderAnswer, ProviderCall, ProviderError, ProviderReply,
    ProviderRequest, SandboxOrder,
};

/// The time limit for creating a sandbox. It is long, since an image may have to be pulled first.
const CREATE_PATIENCE: Duration = Duration::from_secs(600);
const PATIENCE: Duration = Duration::from_secs(30);
/// The labels of each sandbox: the fleet that it belongs to, and its name there.
const FLEET: &str = "laneway-fleet";
const NAME: &str = "laneway-sandbox";

/// A sandbox that is to be made. It must run `argv` with `env`, and end by itself at `expires`.
struct Blueprint {
    name: String,
    argv: Vec<String>,
    env: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    /// `cpus` is in thousandths of a CPU, and `memory` in bytes. 0 leaves the size to the provider.
    cpus: u64,
    memory: u64,
    expires: Wall,
}

#[tonic::async_trait]
trait Provider: Send + Sync {
    /// Creates a sandbox. This is called at most once for each name.
    async fn create(&self, blueprint: &Blueprint) -> Result<CreatedSandbox, ProviderError>;
    /// Lists the sandboxes that have this fleet's label and are not gone. A sandbox in `known` must
    /// not be left out while it exists.
    async fn list(
        &self,
        fleet: &str,
        known: &[String],
    ) -> Result<Vec<ListedSandbox>, ProviderError>;
    /// Extends a sandbox's life, and returns the expiry that it now has.
    async fn extend(&self, handle: &str, expires: Wall) -> Result<Wall, ProviderError>;
    /// Destroys a sandbox. It is no error if the sandbox is already gone.
    async fn destroy(&self, handle: &str) -> Result<(), ProviderError>;
}

/// Returns the whole seconds until `expires`. Rounding up is safe, since the worker enforces the
/// exact expiry itself.
fn seconds_until(expires: Wall) -> u64 {
    (expires - clock::wall()).as_secs() + 1
}

/// Checks a pod template. The error is a clause for the caller to put into its own message.
pub fn check_pod(json: &str) -> Result<(), String> {
    #[cfg(feature = "kubernetes")]
    kubernetes::template(json)?;
    let is_an_object =
        json.is_empty() || serde_json::from_str::<serde_json::Map<_, _>>(json).is_ok();
    if is_an_object {
        Ok(())
    } else {
        Err("it is not a mapping".into())
    }
}

type Open = (ProviderSpec, Arc<dyn Provider>);

pub struct Providers {
    /// Signs the sandboxes' tokens. This is `None` if no sandbox can reach this coordinator.
    passes: Option<Passes>,
    /// How a sandbox is to trust the coordinators.
    trust: Trust,
    open: Mutex<HashMap<String, Open>>,
}

impl Providers {
    pub fn new(passes: Option<Passes>, trust: Trust) -> Self {
        Self {
            passes,
            trust,
            open: Mutex::default(),
        }
    }

    /// Makes one call to a provider. `withheld` names the variables that hold the fleet's secrets.
    pub async fn carry_out(
        &self,
        request: ProviderRequest,
        coordinators: Vec<String>,
        withheld: Vec<String>,
    ) -> ProviderReply {
        let provider = || self.open(&request, &withheld);
        let mut answer = match &request.call {
            ProviderCall::Create(order) => {
                let create = async {
                    provider()
                        .await?
                        .create(&self.blueprint(&request, order, coordinators)?)
                        .await
                };
                ProviderAnswer::Created(
                    Fence(order.attempt.fence),
                    within(CREATE_PATIENCE, &request.spec, create).await,
                )
            }
            ProviderCall::List { asked, known } => ProviderAnswer::Listed(
                *asked,
                within(PATIENCE, &request.spec, async {
                    provider().await?.list(&request.fleet, known).await
                })
                .await,
            ),
            ProviderCall::Extend {
                fence,
                handle,
                expires,
            } => ProviderAnswer::Extended(
                *fence,
                within(PATIENCE, &request.spec, async {
                    provider().await?.extend(handle, *expires).await
                })
                .await,
            ),
            ProviderCall::Destroy { handle } => ProviderAnswer::Destroyed(
                handle.clone(),
                within(PATIENCE, &request.spec, async {
                    provider().await?.destroy(handle).await
                })
                .await,
            ),
        };
        if let ProviderAnswer::Listed(_, Ok(listed)) = &mut answer {
            listed
                .iter_mut()
                .filter(|it| !it.note.is_empty())
                .for_each(|it| it.note = masked(&request.spec, &it.note));
        }
        ProviderReply {
            provider: request.provider,
            answer,
        }
    }

    async fn open(
        &self,
        ProviderRequest {
            provider: name,
            spec,
            fleet,
            ..
        }: &ProviderRequest,
        withheld: &[String],
    ) -> Result<Arc<dyn Provider>, ProviderError> {
        let mut open = self.open.lock().await;
        if let Some((_, provider)) = open.get(name).filter(|(old, _)| old == spec) {
            return Ok(provider.clone());
        }
        let provider: Arc<dyn Provider> = match &*spec.kind {
            #[cfg(feature = "kubernetes")]
            "kubernetes" => Arc::new(kubernetes::Kubernetes::new(spec).await?),
            #[cfg(feature = "docker")]
            "docker" => Arc::new(docker::Docker::new(spec)?),
            "e2b" => Arc::new(e2b::E2b::new(spec)?),
            "daytona" => Arc::new(daytona::Daytona::new(spec)?),
            "command" => return Ok(Arc::new(command::Scripts::new(spec, fleet, withheld))),
            kind => {
                return Err(ProviderError::certain(format!(
                    "this coordinator was built without `{kind}`"
                )));
            }
        };
        open.insert(name.clone(), (spec.clone(), provider.clone()));
        Ok(provider)
    }

    fn blueprint(
        &self,
        ProviderRequest { spec, fleet, .. }: &ProviderRequest,
        order: &SandboxOrder,
        coordinators: Vec<String>,
    ) -> Result<Blueprint, ProviderError> {
        let passes = self.passes.as_ref().ok_or_else(|| {
            ProviderError::certain("this coordinator has no admin or worker token")
        })?;
        let program = if spec.program.is_empty() {
            "laneway"
        } else {
            &spec.program
        };
        let mut argv = vec![
            program.into(),
            "worker".into(),
            "--slots=1".into(),
            format!("--name={}", order.name),
        ];
        argv.push(format!("--sandbox-until={}", order.expires));
        argv.extend((order.cpus > 0).then(|| format!("--cpus={}", show_cpus(order.cpus))));
        argv.extend(spec.labels.iter().map(|label| format!("--label={label}")));
        let mut env =
            BTreeMap::from([("LANEWAY_STATE_DIR".into(), format!("/tmp/{}", order.name))]);
        env.extend(
            self.trust
                .authority
                .iter()
                .map(|pem| (AUTHORITY.into(), String::from_utf8_lossy(pem).into_owned())),
        );
        env.extend(
            self.trust
                .plaintext
                .then(|| ("LANEWAY_PLAINTEXT".into(), "true".into())),
        );
        env.extend(spec.env.clone());
        env.insert(
            "LANEWAY_COORDINATOR".into(),
            if spec.coordinators.is_empty() {
                &coordinators
            } else {
                &spec.coordinators
            }
            .join(","),
        );
        env.insert(Role::Worker.variable().into(), passes.issue(&order.attempt));
        let labels = [
            (FLEET.into(), fleet.clone()),
            (NAME.into(), order.name.clone()),
        ]
        .into();
        Ok(Blueprint {
            name: order.name.clone(),
            argv,
            env,
            labels,
            cpus: order.cpus,
            memory: order.memory,
            expires: order.expires,
        })
    }
}

async fn within<T>(
    patience: Duration,
    spec: &ProviderSpec,
    call: impl Future<Output = Result<T, ProviderError>>,
) -> Result<T, ProviderError> {
    let answer = tokio::time::timeout(patience, call)
        .await
        .unwrap_or_else(|_| Err(ProviderError::doubtful("it does not answer")));
    answer.map_err(|fault| ProviderError {
        cause: masked(spec, &fault.cause),
        ..fault
    })
}

/// Hides the provider's key in its answer, which may repeat the key.
fn masked(spec: &ProviderSpec, said: &str) -> String {
    key(spec)
        .ok()
        .flatten()
        .map_or(said.into(), |key| said.replace(key.expose().trim(), "***"))
}

/// The last line of a worker's log, unless that is routine.
#[cfg(any(feature = "docker", feature = "kubernetes"))]
fn last_words(log: &str) -> Option<&str> {
    log.trim()
        .lines()
        .last()
        .filter(|line| !line.contains(" INFO "))
}

/// Reads the provider's key. It is read again for each call, so that its file can be rotated.
fn key(spec: &ProviderSpec) -> Result<Option<Secret>, ProviderError> {
    let read = |from| {
        Secret::resolve(from).map_err(|error| {
            ProviderError::certain(format!("the coordinator cannot read its key: {error:#}"))
        })
    };
    spec.key.as_ref().map(read).transpose()
}

/// Makes all the checks on a fleet file: the model's, and those that need a provider's client.
pub fn check_fleet(spec: &laneway_proto::FleetSpec) -> Result<(), Flaw> {
    fleet_check::check(spec)?;

    let trust = Trust {
        plaintext: true,
        authority: None,
    };
    for (name, provider) in &spec.providers {
        let wrong = provider
            .coordinators
            .iter()
            .find_map(|url| Address::parse(url, &trust).err());
        ensure(wrong.is_none(), &["providers", name, "coordinator"], || {
            wrong.unwrap_or_default()
        })?;

        let wrong = check_pod(&provider.pod).err();
        ensure(wrong.is_none(), &["providers", name, "pod"], || {
            format!("`pod` is not a pod template: {}", wrong.unwrap_or_default())
        })?;
    }
    Ok(())
}
