//! Scales a Deployment of standing workers, for clusters without KEDA.
//!
//! Kubernetes is only advised which pods to remove. What protects a lane is that its worker drains
//! on SIGTERM.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::Selector;
use kube::{Api, ResourceExt};
use laneway_model::time::Boot;
use laneway_proto::{Demand, WorkerView};
use serde_json::json;

use crate::providers::kubernetes::{cause, client};

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

pub struct Policy {
    pub slots: u32,
    pub min: u32,
    pub max: u32,
    pub down_after: Duration,
}

pub struct Scaling {
    policy: Policy,
    /// How many replicas were wanted at each check within the last `down_after`.
    recent: VecDeque<(Boot, u32)>,
}

impl Scaling {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            recent: VecDeque::new(),
        }
    }

    /// Returns the number of replicas to run. It scales up at once. It scales down only to the most
    /// that were wanted lately, and never below the number of `busy` workers.
    pub fn decide(&mut self, now: Boot, demand: Demand, replicas: u32, busy: u32) -> u32 {
        let Policy {
            slots,
            min,
            max,
            down_after,
        } = self.policy;
        let wanted = (demand.running + demand.startable)
            .div_ceil(slots)
            .clamp(min, max);
        // What was wanted before this process began is not known.
        self.recent.push_back((
            now,
            if self.recent.is_empty() {
                wanted.max(replicas)
            } else {
                wanted
            },
        ));
        self.recent.retain(|(at, _)| now - *at <= down_after);
        let lately = self
            .recent
            .iter()
            .map(|(_, wanted)| *wanted)
            .max()
            .unwrap_or(wanted);
        wanted.max(lately.max(busy).min(replicas))
    }
}

pub struct Deployment {
    name: String,
    deployments: Api<apps::Deployment>,
    pods: Api<Pod>,
}

fn explain(error: kube::Error) -> anyhow::Error {
    anyhow!("Kubernetes: {}", cause(&error))
}

impl Deployment {
    pub async fn open(namespace: &str, name: &str) -> Result<Self> {
        let client = client(namespace).await?;
        let this = Self {
            name: name.into(),
            deployments: Api::default_namespaced(client.clone()),
            pods: Api::default_namespaced(client),
        };
        this.deployments.get(name).await.map_err(explain)?;
        Ok(this)
    }

    /// Sets each pod's deletion cost to its number of lanes. Returns the number of replicas, and
    /// how many of them have lanes.
    pub async fn mark_idle(&self, workers: &[WorkerView]) -> Result<(u32, u32)> {
        let spec = self
            .deployments
            .get(&self.name)
            .await
            .map_err(explain)?
            .spec
            .unwrap_or_default();
        let its_own = ListParams::default().labels_from(&Selector::try_from(spec.selector)?);
        let mut busy = 0;
        for pod in self
            .pods
            .list(&its_own)
            .await
            .map_err(explain)?
            .iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none())
        {
            let lanes = workers
                .iter()
                .find(|worker| worker.name == pod.name_any())
                .and_then(|worker| worker.used)
                .map_or(0, |used| used.slots);
            busy += u32::from(lanes > 0);
            if pod
                .annotations()
                .get(DELETION_COST)
                .map_or("0", String::as_str)
                != lanes.to_string()
            {
                let mark = Patch::Merge(
                    json!({ "metadata": { "annotations": { DELETION_COST: lanes.to_string() } } }),
                );
                self.pods
                    .patch(&pod.name_any(), &PatchParams::default(), &mark)
                    .await
                    .map_err(explain)?;
            }
        }
        Ok((spec.replicas.unwrap_or(1).max(0) as u32, busy))
    }

    pub async fn scale(&self, replicas: u32) -> Result<()> {
        let scale = Patch::Merge(json!({ "spec": { "replicas": replicas } }));
        self.deployments
            .patch_scale(&self.name, &PatchParams::default(), &scale)
            .await
            .map(drop)
            .map_err(explain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_at_once_and_shrinks_late_and_never_past_a_busy_worker() {
        let mut scaling = Scaling::new(Policy {
            slots: 4,
            min: 0,
            max: 5,
            down_after: Duration::from_secs(60),
        });
        let mut replicas = 2;
        let mut at = |seconds: u64, running, startable, busy| {
            replicas = scaling.decide(
                Boot(seconds * 1_000_000),
                Demand { running, startable },
                replicas,
                busy,
            );
            replicas
        };
        assert_eq!(
            [
                at(0, 0, 0, 0),
                at(1, 0, 9, 0),
                at(2, 12, 99, 3),
                at(30, 3, 0, 3),
                at(63, 3, 0, 3),
                at(64, 1, 0, 1),
                at(125, 0, 0, 0)
            ],
            [2, 3, 5, 5, 3, 1, 0]
        );
    }
}
