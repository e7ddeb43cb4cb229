//! What a lane's processes find in their environment, and what they must not.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context as _, Result, ensure};
use laneway_forge::{GITEA_TOKEN, GITHUB_TOKENS};
use laneway_model::credentials::secret_variables;
use laneway_model::limits::ARGUMENT_BYTES;
use laneway_model::own_account;
use laneway_proto::GrantedSecret;
use laneway_runtime::token::Secret;

use super::Context;
use super::isolate::Isolation;
use super::places::Places;
use super::services::{self, Services};
use crate::attempt::LaneGrant;
use crate::gateway::{DATABASE_TOKEN, DATABASE_URL};
use crate::isolation::{self, Access, Sandbox};
use crate::mask::Mask;
use crate::repo::guards::Secrets;
use crate::repo::{self, Confinement};
use crate::watchdog::MARKER;
use crate::{credentials, lane_socket, network};

/// A cached lane inherits these besides its `pass_env`. They are no part of its key.
const ALWAYS_PASSED: [&str; 3] = ["PATH", "HOME", "TMPDIR"];
/// A cached lane inherits these too, and they are in its key.
pub const LOCALE: [&str; 16] = [
    "TZ",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_ADDRESS",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_IDENTIFICATION",
    "LC_MEASUREMENT",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NAME",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TELEPHONE",
    "LC_TIME",
];

/// A guess that is shorter would be masked all over a log.
const SHORTEST_MASKED_GUESS: usize = 8;

/// What looks like a credential in the worker's environment.
static INHERITED_CREDENTIALS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let all = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.flat_map(|(name, value)| credentials::in_variable(&name, &value))
        .collect()
});

/// Changes to the worker's environment. `None` removes a variable.
pub type Variables = BTreeMap<String, Option<Vec<u8>>>;

pub struct Environment {
    pub dir: PathBuf,
    pub variables: Variables,
    /// The only variables that a cached lane inherits. The others are listed only when a command
    /// starts, which a hit never comes to.
    inherits_only: Option<Vec<String>>,
    pub isolation: Option<Arc<Isolation>>,
    /// The sandbox that the next command runs in.
    pub sandbox: Option<Sandbox>,
    pub mask: Mask,
    /// The secrets that the guards look for. It is empty for a lane outside a repository.
    known_secrets: Vec<Secret>,
    /// For a lane by an agent: what looks like a credential in the agents' settings.
    guessed_in_settings: Vec<String>,
}

impl Environment {
    pub fn new(
        context: &Context,
        grant: &LaneGrant,
        places: &Places,
        services: &Services,
    ) -> Result<Self> {
        let attempt = grant.attempt.as_ref().context("the grant is not whole")?;
        let lane = &grant.lane;
        let secrets = grant
            .secrets
            .iter()
            .map(|secret| Ok((&*secret.name, value(secret, context)?)));
        let secrets: Vec<(&str, Secret)> = secrets.collect::<Result<_>>()?;
        let texts = [
            ("LANEWAY_BATCH", grant.batch_name.clone()),
            ("LANEWAY_LANE", lane.id.clone()),
            ("LANEWAY_ATTEMPT", grant.number.to_string()),
            (lane_socket::FENCE, attempt.fence.to_string()),
            ("LANEWAY_WORKER", context.name.clone()),
            ("LANEWAY_ACCOUNT", own_account::short(&grant.account).into()),
            (MARKER, context.home_id.clone()),
            (
                "TRACEPARENT",
                laneway_runtime::telemetry::traceparent(attempt),
            ),
        ];

        let broker = services.broker.iter().flat_map(|(_, access)| {
            [
                (DATABASE_URL, format!("{}/mcp", access.url)),
                (DATABASE_TOKEN, access.token.clone()),
            ]
        });
        let issue = lane
            .landing
            .issue
            .map(|issue| ("LANEWAY_ISSUE", issue.to_string()));
        let socket = services
            .socket
            .clone()
            .map_or_else(|| lane_socket::socket(&context.home), PathBuf::from);
        let paths = [
            ("PWD", &places.workspace),
            ("LANEWAY_BIN", &context.binary),
            ("LANEWAY_CHECKPOINT", &places.checkpoint),
            ("LANEWAY_RESULT", &places.result),
            (lane_socket::SOCKET, &socket),
        ];

        // Each kind of variable below overrules the kinds before it.
        let steering = if lane.has_a_worktree() {
            &repo::STEERING[..]
        } else {
            &[]
        };
        let asked = &lane.work.pass_env;
        let forge_tokens = GITHUB_TOKENS.into_iter().chain([
            "GH_ENTERPRISE_TOKEN",
            "GITHUB_ENTERPRISE_TOKEN",
            GITEA_TOKEN,
        ]);
        let unasked =
            forge_tokens.filter(|name| !context.is_local && !asked.iter().any(|it| it == name));
        let kept_back = grant
            .withheld
            .iter()
            .map(String::as_str)
            .chain(services::forge_variables(
                grant.forge_token(),
                &grant.withheld,
            ));
        let kept_back = kept_back.chain(steering.iter().copied()).chain(unasked);

        let mut variables: Variables = kept_back.map(|name| (name.into(), None)).collect();
        if lane.is_isolated() {
            let inherited = std::env::vars_os()
                .filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
            let withheld = inherited
                .filter(|(name, value)| isolation::is_withheld(name, &value.to_string_lossy()));
            variables.extend(
                withheld
                    .filter(|(name, _)| !asked.contains(name))
                    .map(|(name, _)| (name, None)),
            );
        }

        let inherits_only = lane.policy.cache.then(|| {
            let mut names = [&ALWAYS_PASSED[..], &LOCALE].concat();
            // An agent finds its login by its own variable.
            if lane.agent().is_some() {
                names.extend(crate::agents::ALL.map(|agent| agent.home.0));
            }
            names
                .into_iter()
                .map(String::from)
                .chain(asked.iter().cloned())
                .collect()
        });

        let mut set =
            |name: &str, value: &[u8]| _ = variables.insert(name.into(), Some(value.into()));
        lane.work
            .env
            .iter()
            .chain(&grant.variables)
            .for_each(|(name, value)| set(name, value.as_bytes()));
        if lane.needs.network.is_some() {
            network::variables().for_each(|(name, value)| set(&name, value.as_bytes()));
        }
        secrets
            .iter()
            .for_each(|(name, value)| set(name, value.expose().as_bytes()));
        texts
            .into_iter()
            .chain(broker)
            .chain(issue)
            .for_each(|(name, text)| set(name, text.as_bytes()));
        let paths = paths
            .into_iter()
            .chain(places.tmp.iter().map(|tmp| ("TMPDIR", tmp)));
        paths.for_each(|(name, path)| set(name, path.as_os_str().as_bytes()));

        // A lane can read its worker's environment, so what is withheld is masked too.
        let withheld: Vec<String> = grant
            .withheld
            .iter()
            .filter_map(|name| std::env::var(name).ok())
            .collect();
        let given = secrets
            .iter()
            .map(|(_, value)| value)
            .chain(&services.secrets)
            .map(Secret::expose);
        let agents = if lane.is_by_agent() {
            &crate::agents::ALL[..]
        } else {
            &[]
        };
        let guessed_in_settings: Vec<String> = agents
            .iter()
            .flat_map(|agent| agent.credentials_in_settings())
            .collect();
        let logins: Vec<String> = agents
            .iter()
            .flat_map(|agent| agent.login_tokens())
            .collect();
        let known = given.chain(
            withheld
                .iter()
                .chain(&context.own_keys)
                .chain(&logins)
                .map(String::as_str),
        );

        let known_secrets = if lane.has_a_worktree() {
            known.clone().map(Secret::new).collect()
        } else {
            Vec::new()
        };
        let guessed = INHERITED_CREDENTIALS
            .iter()
            .chain(&guessed_in_settings)
            .map(String::as_str);
        let mask = Mask::new(
            known.chain(guessed.filter(|guess| guess.trim().len() >= SHORTEST_MASKED_GUESS)),
        )?;
        Ok(Self {
            dir: places.workspace.clone(),
            variables,
            inherits_only,
            isolation: None,
            sandbox: None,
            mask,
            known_secrets,
            guessed_in_settings,
        })
    }

    pub fn name_branches(&mut self, base: &str, branch: &str) {
        for (name, value) in [("LANEWAY_BASE", base), ("LANEWAY_BRANCH", branch)] {
            self.variables.insert(name.into(), Some(value.into()));
        }
    }

    /// Returns the secrets that the worker knows, with the values that it guesses to be
    /// credentials.
    pub fn secrets_for_guards(&self) -> Result<Secrets> {
        let mut guessed = [&INHERITED_CREDENTIALS[..], &self.guessed_in_settings].concat();
        for (name, value) in &self.variables {
            if let Some(Ok(value)) = value.as_deref().map(str::from_utf8) {
                guessed.extend(credentials::in_variable(name, value));
            }
        }
        Secrets::new(
            self.known_secrets.iter().map(Secret::expose),
            guessed.iter().map(String::as_str),
        )
    }

    /// Returns the isolation for the worker's own git, in a repository whose settings the lane's
    /// code may have written. That git may also write `scratch`.
    pub fn confinement(&self, scratch: &Path) -> Confinement {
        let removed = self
            .variables
            .iter()
            .filter(|(_, value)| value.is_none())
            .map(|(name, _)| name.clone());
        Confinement {
            wrapper: self
                .sandbox
                .clone()
                .map(|it| it.with(Access::Write, scratch).wrapper())
                .unwrap_or_default(),
            withheld: removed
                .chain(crate::agents::key_variables().map(String::from))
                .collect(),
        }
    }

    /// Makes the next commands run in `dir`. `home` counts only under isolation.
    pub fn move_to(&mut self, dir: &Path, home: &Path) {
        self.variables
            .insert("PWD".into(), Some(dir.as_os_str().as_bytes().into()));
        self.sandbox = self
            .isolation
            .as_ref()
            .map(|isolation| isolation.sandbox(dir, home));
        self.dir = dir.into();
    }

    /// Returns the words that go before the next command.
    pub fn wrapper(&self) -> Vec<String> {
        self.sandbox
            .as_ref()
            .map(Sandbox::wrapper)
            .unwrap_or_default()
    }

    /// Returns the variables as the watchdog takes them. Those in `own`, which are for one command,
    /// overrule the rest.
    pub fn entries(&self, own: &Variables) -> Vec<Vec<u8>> {
        let all = self
            .variables
            .iter()
            .filter(|(name, _)| !own.contains_key(*name))
            .chain(own);
        let changes = all.map(|(name, value)| {
            value.as_ref().map_or_else(
                || name.as_bytes().into(),
                |value| [name.as_bytes(), b"=", value].concat(),
            )
        });
        let workers = self.inherits_only.iter().flat_map(|_| std::env::vars_os());
        let dropped = workers
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| {
                !self.inherits(name)
                    && !self.variables.contains_key(name)
                    && !own.contains_key(name)
            });
        dropped.map(String::into_bytes).chain(changes).collect()
    }

    fn inherits(&self, name: &str) -> bool {
        self.inherits_only
            .as_ref()
            .is_none_or(|kept| kept.iter().any(|kept| kept == name))
    }

    /// Returns a variable as the lane would find it.
    pub fn get(&self, name: &str) -> Option<String> {
        match self.variables.get(name) {
            Some(value) => value
                .as_ref()
                .map(|value| String::from_utf8_lossy(value).into_owned()),
            None if !self.inherits(name) => None,
            None if secret_variables().any(|ours| ours == name) => None,
            None if crate::agents::key_variables().any(|key| key == name) => None,
            None => std::env::var(name).ok(),
        }
    }
}

fn value(secret: &GrantedSecret, context: &Context) -> Result<Secret> {
    let name = &secret.name;
    let value = services::resolve(secret, "secret", context)?;
    ensure!(
        name.len() + value.expose().len() < ARGUMENT_BYTES,
        "the secret `{name}` is above the limit of 128 KiB"
    );
    Ok(value)
}
