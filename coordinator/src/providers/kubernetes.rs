//! A pod for each sandbox, under a Job: a pod's own deadline can only be brought forward, and a
//! Job's can be put off.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use k8s_openapi::DeepMerge;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, PodTemplateSpec};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Config, ResourceExt};
use laneway_model::text::causes;
use laneway_model::time::Wall;
use laneway_proto::ProviderSpec;
use laneway_runtime::clock;
use serde_json::{Map, Value, json};

use super::{Blueprint, FLEET, NAME, Provider, seconds_until};
use laneway_core::provider::{CreatedSandbox, ListedSandbox, ProviderError, SandboxPhase};

/// The container that runs the worker.
const LANE: &str = "lane";

pub struct Kubernetes {
    jobs: Api<Job>,
    pods: Api<Pod>,
    events: Api<Event>,
    image: String,
    template: PodTemplateSpec,
}

/// Makes a client from the service account when in a pod, else from the kubeconfig.
pub async fn client(namespace: &str) -> anyhow::Result<Client> {
    laneway_runtime::http::use_ring();
    let mut config = Config::infer().await?;
    // The caller decides what is safe to send again.
    config.default_retry = false;
    if !namespace.is_empty() {
        config.default_namespace = namespace.into();
    }
    Ok(Client::try_from(config)?)
}

pub fn cause(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        status.message.clone()
    } else {
        causes(error)
    }
}

fn fault(error: kube::Error) -> ProviderError {
    let is_refused =
        matches!(&error, kube::Error::Api(status) if status.code < 500 && status.code != 409);
    ProviderError {
        is_certain: is_refused || cause(&error).contains("(Connect)"),
        ..ProviderError::certain(cause(&error))
    }
}

/// Parses a pod template. An unknown field is refused, since it would be dropped silently.
pub fn template(json: &str) -> Result<PodTemplateSpec, String> {
    fn lost(given: &Value, kept: &Value) -> Option<String> {
        match given {
            Value::Object(fields) => fields
                .iter()
                .filter(|(_, value)| !value.is_null())
                .find_map(|(name, value)| {
                    kept.get(name)
                        .map_or(Some(name.clone()), |kept| lost(value, kept))
                }),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .find_map(|(at, item)| lost(item, &kept[at])),
            _ => None,
        }
    }
    let given: Value = if json.is_empty() {
        json!({})
    } else {
        serde_json::from_str(json).map_err(|error| error.to_string())?
    };
    let template: PodTemplateSpec =
        serde_json::from_value(given.clone()).map_err(|error| error.to_string())?;
    lost(&given, &json!(template)).map_or(Ok(template), |name| {
        Err(format!("it has the unknown field `{name}`"))
    })
}

impl Kubernetes {
    pub async fn new(spec: &ProviderSpec) -> Result<Self, ProviderError> {
        let client = client(&spec.namespace)
            .await
            .map_err(|error| ProviderError::certain(causes(error.as_ref())))?;
        Ok(Self {
            jobs: Api::default_namespaced(client.clone()),
            pods: Api::default_namespaced(client.clone()),
            events: Api::default_namespaced(client),
            image: spec.image.clone(),
            template: template(&spec.pod).map_err(ProviderError::certain)?,
        })
    }

    /// Builds the Job from defaults, then the user's template, then what Laneway needs. Containers
    /// and variables are merged by name.
    fn job(&self, blueprint: &Blueprint) -> serde_json::Result<Job> {
        let mut pod: PodTemplateSpec = serde_json::from_value(json!({ "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 20,
            "containers": [{ "name": LANE, "image": self.image, "terminationMessagePolicy": "FallbackToLogsOnError" }],
        } }))?;
        pod.merge_from(self.template.clone());
        let memory: Map<_, _> = (blueprint.memory > 0)
            .then(|| ("memory".into(), blueprint.memory.to_string().into()))
            .into_iter()
            .collect();
        let requests: Map<_, _> = memory
            .clone()
            .into_iter()
            .chain(
                (blueprint.cpus > 0).then(|| ("cpu".into(), format!("{}m", blueprint.cpus).into())),
            )
            .collect();
        // Kubernetes would fill in `$(NAME)`.
        let literal = |text: &String| text.replace('$', "$$");
        let env: Value = blueprint
            .env
            .iter()
            .map(|(name, value)| json!({ "name": name, "value": literal(value) }))
            .collect();
        let command: Value = blueprint.argv.iter().map(literal).collect();
        pod.merge_from(serde_json::from_value(json!({
            "metadata": { "labels": blueprint.labels },
            "spec": {
                "restartPolicy": "Never",
                "containers": [{ "name": LANE, "command": command, "env": env, "resources": { "requests": requests, "limits": memory } }],
            },
        }))?);
        serde_json::from_value(json!({
            "metadata": { "name": blueprint.name, "labels": blueprint.labels },
            "spec": { "backoffLimit": 0, "activeDeadlineSeconds": seconds_until(blueprint.expires), "ttlSecondsAfterFinished": 600, "template": pod },
        }))
    }

    /// Returns the phase of a Job that has no pod. A quota refuses the pod and not the Job, and
    /// only an event reports that.
    async fn of_job(&self, job: &Job) -> (SandboxPhase, String) {
        let status = json!(job.status);
        let ended = status["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["status"] == "True" && it["type"] != "Suspended");
        if let Some(ended) = ended {
            // Its pod may have been deleted by force from a node that still runs it.
            return (
                SandboxPhase::Running,
                format!(
                    "its pod is gone ({})",
                    ended["reason"].as_str().unwrap_or("deleted")
                ),
            );
        }
        let refusals = ListParams::default().fields(&format!(
            "involvedObject.name={},reason=FailedCreate",
            job.name_any()
        ));
        let last = self
            .events
            .list(&refusals)
            .await
            .ok()
            .and_then(|mut events| events.items.pop()?.message);
        (SandboxPhase::Pending, last.unwrap_or_default())
    }
}

fn of_pod(pod: &Pod) -> (SandboxPhase, String) {
    let status = json!(pod.status);
    let items = |field: &str| status[field].as_array().into_iter().flatten();
    let words = |about: &Value| {
        ["reason", "message"]
            .iter()
            .filter_map(|field| about[field].as_str())
            .collect::<Vec<_>>()
            .join(": ")
    };
    let state = items("containerStatuses")
        .find(|container| container["name"] == LANE)
        .map_or(&Value::Null, |it| &it["state"]);
    if let Some(end) = state
        .get("terminated")
        .filter(|end| end["reason"] != "ContainerStatusUnknown")
    {
        let last = end["message"]
            .as_str()
            .and_then(super::last_words)
            .or(status["message"].as_str());
        return match end["reason"] == "OOMKilled" {
            true => (SandboxPhase::OutOfMemory, "OOMKilled".into()),
            false => (
                SandboxPhase::Ended,
                format!(
                    "exit code {}{}",
                    end["exitCode"],
                    last.map(|line| format!(": {line}")).unwrap_or_default()
                ),
            ),
        };
    }
    if state.get("running").is_some() || status["phase"] == "Failed" {
        return (SandboxPhase::Running, words(&status));
    }
    let waiting = items("initContainerStatuses")
        .chain(items("containerStatuses"))
        .map(|container| &container["state"]["waiting"]);
    let unscheduled = items("conditions")
        .filter(|condition| condition["type"] == "PodScheduled" && condition["status"] == "False");
    let is_usual = |about: &&Value| {
        about.is_null()
            || about["reason"] == "ContainerCreating"
            || about["reason"] == "PodInitializing"
    };
    (
        SandboxPhase::Pending,
        waiting
            .chain(unscheduled)
            .find(|about| !is_usual(about))
            .map(words)
            .unwrap_or_default(),
    )
}

#[tonic::async_trait]
impl Provider for Kubernetes {
    async fn create(&self, blueprint: &Blueprint) -> Result<CreatedSandbox, ProviderError> {
        self.jobs
            .create(
                &PostParams::default(),
                &self.job(blueprint).map_err(ProviderError::certain)?,
            )
            .await
            .map_err(fault)?;
        Ok(CreatedSandbox {
            handle: blueprint.name.clone(),
            expires: blueprint.expires,
        })
    }

    /// Lists both Jobs and pods, since a pod outlasts its Job for a moment.
    async fn list(&self, fleet: &str, _: &[String]) -> Result<Vec<ListedSandbox>, ProviderError> {
        let ours = ListParams::default().labels(&format!("{FLEET}={fleet}"));
        let jobs = self.jobs.list(&ours).await.map_err(fault)?;
        let pods = self.pods.list(&ours).await.map_err(fault)?;
        let mut all: BTreeMap<String, _> = pods
            .iter()
            .filter_map(|pod| Some((pod.labels().get(NAME)?.clone(), of_pod(pod))))
            .collect();
        for job in &jobs {
            if let Entry::Vacant(podless) = all.entry(job.name_any()) {
                podless.insert(self.of_job(job).await);
            }
        }
        Ok(all
            .into_iter()
            .map(|(name, (phase, note))| ListedSandbox {
                handle: name.clone(),
                name,
                phase,
                note,
            })
            .collect())
    }

    /// The deadline counts from the Job's start.
    async fn extend(&self, handle: &str, expires: Wall) -> Result<Wall, ProviderError> {
        let job = json!(self.jobs.get(handle).await.map_err(fault)?);
        let start = job["status"]["startTime"]
            .as_str()
            .or(job["metadata"]["creationTimestamp"].as_str())
            .and_then(Wall::parse);
        let deadline = json!({ "spec": { "activeDeadlineSeconds": (expires - start.unwrap_or_else(clock::wall)).as_secs() + 1 } });
        self.jobs
            .patch(handle, &PatchParams::default(), &Patch::Merge(deadline))
            .await
            .map(|_| expires)
            .map_err(fault)
    }

    /// Deletes the Job with its pod, which the API would leave running by default. If someone has
    /// deleted the Job alone, this deletes the orphaned pod.
    async fn destroy(&self, handle: &str) -> Result<(), ProviderError> {
        match self.jobs.delete(handle, &DeleteParams::background()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                let its_own = ListParams::default().labels(&format!("{NAME}={handle}"));
                self.pods
                    .delete_collection(&DeleteParams::default(), &its_own)
                    .await
                    .map(drop)
                    .map_err(fault)
            }
            deleted => deleted.map(drop).map_err(fault),
        }
    }
}
