//! E2B: a sandbox from a template, and the worker started in it through the sandbox's own daemon.

use laneway_model::time::Wall;
use laneway_proto::ProviderSpec;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

use super::web::{self, text, with_json};
use super::{Blueprint, FLEET, NAME, Provider, seconds_until};
use laneway_core::provider::{CreatedSandbox, ListedSandbox, ProviderError, SandboxPhase};

const API: &str = "https://api.e2b.app";
const DAEMON_PORT: &str = "49983";

pub struct E2b {
    client: Client,
    spec: ProviderSpec,
}

impl E2b {
    pub fn new(spec: &ProviderSpec) -> Result<Self, ProviderError> {
        Ok(Self {
            client: web::client()?,
            spec: spec.clone(),
        })
    }

    fn api(&self) -> &str {
        if self.spec.url.is_empty() {
            API
        } else {
            self.spec.url.trim_end_matches('/')
        }
    }

    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, ProviderError> {
        let key = super::key(&self.spec)?.ok_or_else(|| ProviderError::certain("it has no key"))?;
        Ok(self
            .client
            .request(method, format!("{}{path}", self.api()))
            .header("x-api-key", key.expose().trim()))
    }

    /// Returns the URL of a sandbox's daemon. An API that is not at `api.DOMAIN` is assumed to
    /// forward calls to its sandboxes itself.
    fn daemon(&self, sandbox: &Value, id: &str) -> String {
        match self
            .api()
            .strip_prefix("https://api.")
            .map(|own| sandbox["domain"].as_str().unwrap_or(own))
        {
            Some(domain @ "e2b.app") => format!("https://sandbox.{domain}"),
            Some(domain) => format!("https://{DAEMON_PORT}-{id}.{domain}"),
            None => self.api().into(),
        }
    }

    /// Starts the worker, which lives on after the stream is closed. No `Connect-Timeout-Ms` is
    /// sent, since it would become the process's deadline.
    async fn start_worker(
        &self,
        sandbox: &Value,
        id: &str,
        blueprint: &Blueprint,
    ) -> Result<(), ProviderError> {
        let args = [
            &[
                "-l".into(),
                "-c".into(),
                "exec \"$@\"".into(),
                "bash".into(),
            ],
            &blueprint.argv[..],
        ]
        .concat();
        let start = json!({ "process": { "cmd": "/bin/bash", "args": args, "envs": blueprint.env }, "stdin": false })
            .to_string();
        let mut request = self.client.post(format!(
            "{}/process.Process/Start",
            self.daemon(sandbox, id)
        ));
        let protocol = [
            ("content-type", "application/connect+json"),
            ("connect-protocol-version", "1"),
        ];
        let token = sandbox["envdAccessToken"]
            .as_str()
            .map(|token| ("x-access-token", token));
        for (name, value) in protocol
            .into_iter()
            .chain([("e2b-sandbox-id", id), ("e2b-sandbox-port", DAEMON_PORT)])
            .chain(token)
        {
            request = request.header(name, value);
        }
        let mut response = web::send(
            request.body(
                [
                    &[0][..],
                    &(start.len() as u32).to_be_bytes(),
                    start.as_bytes(),
                ]
                .concat(),
            ),
        )
        .await?;
        if !response.status().is_success() {
            return web::read(response).await.map(drop);
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(ProviderError::doubtful)? {
            bytes.extend(chunk);
            while let Some(frame) = take_frame(&mut bytes) {
                match frame.get("error") {
                    Some(error) => {
                        return Err(ProviderError::doubtful(format!(
                            "the worker did not start: {}",
                            error["message"]
                        )));
                    }
                    None if frame["event"]["start"].is_object() => return Ok(()),
                    None => {}
                }
            }
        }
        Err(ProviderError::doubtful("the worker did not start"))
    }
}

/// Takes one whole frame from the buffer: a flag byte, a length, and that many bytes of JSON.
fn take_frame(bytes: &mut Vec<u8>) -> Option<Value> {
    let end = 5 + u32::from_be_bytes(bytes.get(1..5)?.try_into().ok()?) as usize;
    let frame = serde_json::from_slice(bytes.get(5..end)?).unwrap_or_default();
    bytes.drain(..end);
    Some(frame)
}

#[tonic::async_trait]
impl Provider for E2b {
    async fn create(&self, blueprint: &Blueprint) -> Result<CreatedSandbox, ProviderError> {
        let mut wanted = json!({ "templateID": self.spec.image, "timeout": seconds_until(blueprint.expires), "metadata": blueprint.labels });
        // A template with a fixed size refuses any other, so sizes are sent only if asked for.
        let sizes = [
            ("cpuCount", blueprint.cpus.div_ceil(1000)),
            ("memoryMB", blueprint.memory.div_ceil(128 << 20) * 128),
        ];
        sizes
            .into_iter()
            .filter(|(_, size)| *size > 0)
            .for_each(|(field, size)| wanted[field] = size.into());
        let request = self
            .request(Method::POST, "/v2/sandboxes")?
            .header("idempotency-key", &blueprint.name);
        let sandbox = web::call(with_json(request, &wanted)).await?;
        let id = text(&sandbox, "sandboxID")?;
        self.start_worker(&sandbox, id, blueprint)
            .await
            .map_err(ProviderError::midway)?;
        Ok(CreatedSandbox {
            handle: id.into(),
            expires: blueprint.expires,
        })
    }

    async fn list(&self, fleet: &str, _: &[String]) -> Result<Vec<ListedSandbox>, ProviderError> {
        let (mut all, mut next, label) = (Vec::new(), String::new(), format!("{FLEET}={fleet}"));
        loop {
            let query = web::query(&[
                ("metadata", &label),
                ("state", "running,paused"),
                ("limit", "100"),
                ("nextToken", &next),
            ]);
            let response =
                web::send(self.request(Method::GET, &format!("/v2/sandboxes?{query}"))?).await?;
            next = response
                .headers()
                .get("x-next-token")
                .and_then(|token| token.to_str().ok())
                .unwrap_or("")
                .into();
            let Value::Array(page) = web::read(response).await? else {
                return Err(ProviderError::doubtful("its answer is no list"));
            };
            for sandbox in page
                .iter()
                .filter(|sandbox| sandbox["metadata"][FLEET] == fleet)
            {
                let (name, handle) = (
                    sandbox["metadata"][NAME].as_str().unwrap_or("").into(),
                    text(sandbox, "sandboxID")?.into(),
                );
                let note = if sandbox["state"] == "paused" {
                    "it is paused"
                } else {
                    ""
                };
                all.push(ListedSandbox {
                    name,
                    handle,
                    phase: SandboxPhase::Running,
                    note: note.into(),
                });
            }
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    /// An extension past the plan's longest life is cut short and still succeeds, so the expiry is
    /// read back.
    async fn extend(&self, handle: &str, expires: Wall) -> Result<Wall, ProviderError> {
        let request = self.request(Method::POST, &format!("/sandboxes/{handle}/timeout"))?;
        web::call(with_json(
            request,
            &json!({ "timeout": seconds_until(expires) }),
        ))
        .await?;
        let sandbox =
            web::call(self.request(Method::GET, &format!("/sandboxes/{handle}"))?).await?;
        Ok(Wall::parse(text(&sandbox, "endAt")?).map_or(expires, |end| end.min(expires)))
    }

    async fn destroy(&self, handle: &str) -> Result<(), ProviderError> {
        web::find(self.request(Method::DELETE, &format!("/sandboxes/{handle}"))?)
            .await
            .map(drop)
    }
}
