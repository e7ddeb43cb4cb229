//! Runs a sandbox as a container on a Docker engine, or on Podman's service. An engine has no time
//! limits, so the worker enforces the expiry itself.

use std::collections::HashMap;

use bollard::ClientVersion;
use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, ContainerSummary, HostConfig};
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, CreateImageOptionsBuilder, ListContainersOptionsBuilder,
    LogsOptionsBuilder, RemoveContainerOptionsBuilder,
};
use futures_util::{StreamExt, TryStreamExt};
use laneway_model::text::causes;
use laneway_model::time::Wall;
use laneway_proto::ProviderSpec;

use super::{Blueprint, CREATE_PATIENCE, FLEET, NAME, Provider};
use laneway_core::provider::{CreatedSandbox, ListedSandbox, ProviderError, SandboxPhase};

/// The API version to use, which is the newest that Debian 12's Podman speaks.
const OLDEST: ClientVersion = ClientVersion {
    major_version: 1,
    minor_version: 41,
};

pub struct Docker {
    engine: bollard::Docker,
    spec: ProviderSpec,
}

fn status(error: &Error) -> Option<u16> {
    if let Error::DockerResponseServerError { status_code, .. } = error {
        Some(*status_code)
    } else {
        None
    }
}

fn fault(error: Error) -> ProviderError {
    match &error {
        Error::DockerResponseServerError {
            status_code,
            message,
        } => ProviderError::certain(format!("the engine answered {status_code}: {message}")),
        Error::HyperLegacyError { err } if err.is_connect() => {
            ProviderError::certain(format!("the engine cannot be reached: {}", causes(err)))
        }
        _ => ProviderError::doubtful(causes(&error)),
    }
}

impl Docker {
    pub fn new(spec: &ProviderSpec) -> Result<Self, ProviderError> {
        let named = Some(spec.url.clone())
            .filter(|url| !url.is_empty())
            .or_else(|| std::env::var("DOCKER_HOST").ok());
        let url = named.unwrap_or("unix:///var/run/docker.sock".into());
        let connect = if url.starts_with("unix://") {
            bollard::Docker::connect_with_unix
        } else {
            bollard::Docker::connect_with_http
        };
        let engine =
            connect(&url, CREATE_PATIENCE.as_secs(), &OLDEST).map_err(ProviderError::certain)?;
        Ok(Self {
            engine,
            spec: spec.clone(),
        })
    }

    async fn pull(&self) -> Result<(), ProviderError> {
        // Without a tag, an engine would pull every tag of the image.
        let has_a_tag = self
            .spec
            .image
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains([':', '@']));
        let image = if has_a_tag {
            self.spec.image.clone()
        } else {
            format!("{}:latest", self.spec.image)
        };
        let progress = self.engine.create_image(
            Some(CreateImageOptionsBuilder::new().from_image(&image).build()),
            None,
            None,
        );
        let pulled = progress.try_for_each(async |_| Ok(())).await;
        pulled.map_err(|error| {
            ProviderError::certain(format!(
                "the image {image} cannot be pulled: {}",
                fault(error).cause
            ))
        })
    }

    async fn sighting(&self, container: ContainerSummary) -> ListedSandbox {
        let (handle, name) = (
            container.id.unwrap_or_default(),
            container
                .labels
                .unwrap_or_default()
                .remove(NAME)
                .unwrap_or_default(),
        );
        let (phase, note) = match container.state.map(|state| state.to_string()).as_deref() {
            Some("created") => (SandboxPhase::Pending, String::new()),
            Some("exited" | "dead") => self.how_it_ended(&handle).await,
            _ => (SandboxPhase::Running, String::new()),
        };
        ListedSandbox {
            name,
            handle,
            phase,
            note,
        }
    }

    /// Finds out why a container ended. Podman does not always say when memory was the cause.
    async fn how_it_ended(&self, id: &str) -> (SandboxPhase, String) {
        let state = self
            .engine
            .inspect_container(id, None)
            .await
            .ok()
            .and_then(|container| container.state)
            .unwrap_or_default();
        match (state.oom_killed, state.exit_code.unwrap_or(0)) {
            (Some(true), _) => (SandboxPhase::OutOfMemory, String::new()),
            (_, 137) => (
                SandboxPhase::Ended,
                "it was killed, perhaps for want of memory".into(),
            ),
            (_, code) => {
                let last = self.engine.logs(
                    id,
                    Some(
                        LogsOptionsBuilder::new()
                            .stdout(true)
                            .stderr(true)
                            .tail("1")
                            .build(),
                    ),
                );
                let last: String = last
                    .filter_map(async |line| Some(line.ok()?.to_string()))
                    .collect()
                    .await;
                (
                    SandboxPhase::Ended,
                    format!(
                        "exit code {code}: {}",
                        super::last_words(&last).unwrap_or("")
                    )
                    .trim_end_matches([':', ' '])
                    .into(),
                )
            }
        }
    }
}

#[tonic::async_trait]
impl Provider for Docker {
    async fn create(&self, blueprint: &Blueprint) -> Result<CreatedSandbox, ProviderError> {
        let size = |size: u64| i64::try_from(size).ok().filter(|size| *size > 0);
        let body = ContainerCreateBody {
            image: Some(self.spec.image.clone()),
            entrypoint: Some(blueprint.argv[..1].into()),
            cmd: Some(blueprint.argv[1..].into()),
            env: Some(
                blueprint
                    .env
                    .iter()
                    .map(|(name, value)| format!("{name}={value}"))
                    .collect(),
            ),
            labels: Some(blueprint.labels.clone().into_iter().collect()),
            host_config: Some(HostConfig {
                memory: size(blueprint.memory),
                memory_swap: size(blueprint.memory),
                nano_cpus: size(blueprint.cpus.saturating_mul(1_000_000)),
                network_mode: Some(self.spec.network.clone()).filter(|network| !network.is_empty()),
                ..HostConfig::default()
            }),
            ..ContainerCreateBody::default()
        };
        let create = || {
            self.engine.create_container(
                Some(
                    CreateContainerOptionsBuilder::new()
                        .name(&blueprint.name)
                        .build(),
                ),
                body.clone(),
            )
        };
        let created = match create().await {
            Err(error) if status(&error) == Some(404) => {
                self.pull().await.map(|()| create())?.await
            }
            created => created,
        };
        let handle = created.map_err(fault)?.id;
        self.engine
            .start_container(&handle, None)
            .await
            .map_err(|error| fault(error).midway())?;
        Ok(CreatedSandbox {
            handle,
            expires: Wall::NEVER,
        })
    }

    async fn list(&self, fleet: &str, _: &[String]) -> Result<Vec<ListedSandbox>, ProviderError> {
        let filters = HashMap::from([("label", vec![format!("{FLEET}={fleet}")])]);
        let listed = self
            .engine
            .list_containers(Some(
                ListContainersOptionsBuilder::new()
                    .all(true)
                    .filters(&filters)
                    .build(),
            ))
            .await;
        let mut all = Vec::new();
        for container in listed.map_err(fault)? {
            all.push(self.sighting(container).await);
        }
        Ok(all)
    }

    async fn extend(&self, _: &str, _: Wall) -> Result<Wall, ProviderError> {
        Ok(Wall::NEVER)
    }

    async fn destroy(&self, handle: &str) -> Result<(), ProviderError> {
        match self
            .engine
            .remove_container(
                handle,
                Some(
                    RemoveContainerOptionsBuilder::new()
                        .force(true)
                        .v(true)
                        .build(),
                ),
            )
            .await
        {
            Err(error) if !matches!(status(&error), Some(404 | 409)) => Err(fault(error)),
            Ok(()) | Err(_) => Ok(()),
        }
    }
}
