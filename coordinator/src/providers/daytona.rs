//! Daytona's API v2: a sandbox from an image, and the worker started in it through its toolbox.

use std::collections::BTreeMap;
use std::time::Duration;

use laneway_model::time::Wall;
use laneway_proto::ProviderSpec;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::web::{self, text, with_json};
use super::{Blueprint, FLEET, NAME, Provider, seconds_until};
use laneway_core::provider::{CreatedSandbox, ListedSandbox, ProviderError, SandboxPhase};

const API: &str = "https://api.daytona.com";
const PENDING: [&str; 4] = ["queued", "pending", "assigned", "booting"];

pub struct Daytona {
    client: Client,
    spec: ProviderSpec,
}

fn status(sandbox: &Value) -> &str {
    sandbox["status"].as_str().unwrap_or("unknown")
}

impl Daytona {
    pub fn new(spec: &ProviderSpec) -> Result<Self, ProviderError> {
        Ok(Self {
            client: web::client()?,
            spec: spec.clone(),
        })
    }

    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, ProviderError> {
        let key = super::key(&self.spec)?.ok_or_else(|| ProviderError::certain("it has no key"))?;
        let api = if self.spec.url.is_empty() {
            API
        } else {
            self.spec.url.trim_end_matches('/')
        };
        Ok(self
            .client
            .request(method, format!("{api}{path}"))
            .bearer_auth(key.expose().trim()))
    }

    async fn start_worker(
        &self,
        mut sandbox: Value,
        blueprint: &Blueprint,
    ) -> Result<(), ProviderError> {
        let (id, token) = (
            text(&sandbox, "id")?.to_owned(),
            sandbox["access_token"].take(),
        );
        while PENDING.contains(&status(&sandbox)) {
            tokio::time::sleep(Duration::from_millis(250)).await;
            sandbox = web::call(self.request(Method::GET, &format!("/sandboxes/{id}"))?).await?;
        }
        if status(&sandbox) != "running" {
            return Err(ProviderError::doubtful(format!(
                "the sandbox is {}",
                status(&sandbox)
            )));
        }
        let token = match token {
            Value::String(token) => token,
            _ => text(
                &web::call(self.request(Method::POST, &format!("/sandboxes/{id}/access-token"))?)
                    .await?,
                "access_token",
            )?
            .into(),
        };
        let toolbox = format!(
            "{}/{id}/processes",
            text(&sandbox, "toolbox_proxy_url")?.trim_end_matches('/')
        );
        let process = json!({ "kind": "exec", "name": "laneway", "argv": blueprint.argv, "env": blueprint.env, "stdin": "closed", "keepLogs": "on_exit_ttl" });
        web::call(with_json(
            self.client.post(toolbox).bearer_auth(token),
            &process,
        ))
        .await
        .map(drop)
    }

    /// Returns the fleet's sandboxes by id. Not every installation supports searching.
    async fn search(&self, fleet: &str) -> Result<BTreeMap<String, Value>, ProviderError> {
        let (mut found, mut cursor, mut labels) = (
            BTreeMap::new(),
            String::new(),
            json!({ FLEET: fleet }).to_string(),
        );
        loop {
            let (path, query) = (
                if labels.is_empty() { "" } else { "/search" },
                web::query(&[("labels", &labels), ("limit", "200"), ("cursor", &cursor)]),
            );
            let response =
                web::send(self.request(Method::GET, &format!("/sandboxes{path}?{query}"))?).await?;
            if response.status() == StatusCode::NOT_IMPLEMENTED && !labels.is_empty() {
                (cursor, labels) = Default::default();
                continue;
            }
            let page = web::read(response).await?;
            let sandboxes = page
                .get("sandboxes")
                .unwrap_or(&page)
                .as_array()
                .ok_or_else(|| ProviderError::doubtful("its answer is no list"))?;
            for sandbox in sandboxes
                .iter()
                .filter(|sandbox| sandbox["labels"][FLEET] == fleet)
            {
                found.insert(text(sandbox, "id")?.into(), sandbox.clone());
            }
            match page["next_cursor"].as_str().filter(|next| !next.is_empty()) {
                Some(next) => cursor = next.into(),
                None => return Ok(found),
            }
        }
    }
}

#[tonic::async_trait]
impl Provider for Daytona {
    async fn create(&self, blueprint: &Blueprint) -> Result<CreatedSandbox, ProviderError> {
        let policy = json!({ "timeout_seconds": seconds_until(blueprint.expires), "on_timeout": "delete", "idle_expiry_seconds": -1 });
        let mut wanted = json!({ "image": self.spec.image, "name": blueprint.name, "labels": blueprint.labels, "lifecycle_policy": policy });
        // Daytona counts cores, which have two vCPUs each.
        let sizes = [
            ("cpu", blueprint.cpus.div_ceil(2000)),
            ("memory_mib", blueprint.memory.div_ceil(1 << 20)),
        ];
        sizes
            .into_iter()
            .filter(|(_, size)| *size > 0)
            .for_each(|(field, size)| wanted[field] = size.into());
        let request = self
            .request(Method::POST, "/sandboxes")?
            .header("idempotency-key", &blueprint.name);
        let sandbox = web::call(with_json(request, &wanted)).await?;
        let handle = text(&sandbox, "id")?.into();
        self.start_worker(sandbox, blueprint)
            .await
            .map_err(ProviderError::midway)?;
        Ok(CreatedSandbox {
            handle,
            expires: blueprint.expires,
        })
    }

    /// The search lags, so it is believed only where it shows a known sandbox as running. Every
    /// other sandbox is looked up by its id.
    async fn list(
        &self,
        fleet: &str,
        known: &[String],
    ) -> Result<Vec<ListedSandbox>, ProviderError> {
        let mut found = self.search(fleet).await?;
        known
            .iter()
            .for_each(|id| _ = found.entry(id.clone()).or_default());
        let mut all = Vec::new();
        for (handle, mut sandbox) in found {
            if status(&sandbox) != "deleted"
                && (status(&sandbox) != "running" || !known.contains(&handle))
            {
                let looked_up =
                    web::find(self.request(Method::GET, &format!("/sandboxes/{handle}"))?).await?;
                sandbox = looked_up.unwrap_or(json!({ "status": "deleted" }));
            }
            let (phase, note) = match status(&sandbox) {
                "deleted" => continue,
                "running" | "deleting" => (SandboxPhase::Running, String::new()),
                word if PENDING.contains(&word) => (SandboxPhase::Pending, String::new()),
                word @ ("stopped" | "failed") => (SandboxPhase::Ended, format!("it is {word}")),
                word => (SandboxPhase::Running, format!("it is {word}")),
            };
            all.push(ListedSandbox {
                name: sandbox["labels"][NAME].as_str().unwrap_or("").into(),
                handle,
                phase,
                note,
            });
        }
        Ok(all)
    }

    async fn extend(&self, handle: &str, expires: Wall) -> Result<Wall, ProviderError> {
        let request = self.request(
            Method::PATCH,
            &format!("/sandboxes/{handle}/lifecycle-policy"),
        )?;
        let answer = web::call(with_json(
            request,
            &json!({ "timeout_seconds": seconds_until(expires) }),
        ))
        .await?;
        Ok(answer["lifecycle_policy"]["timeout_at"]
            .as_str()
            .and_then(Wall::parse)
            .map_or(expires, |end| end.min(expires)))
    }

    async fn destroy(&self, handle: &str) -> Result<(), ProviderError> {
        web::find(self.request(Method::DELETE, &format!("/sandboxes/{handle}"))?)
            .await
            .map(drop)
    }
}
