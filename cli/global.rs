//! The flags that every command takes, and where they say the coordinator is.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use laneway_model::credentials::Role;
use laneway_model::units::parse_duration;
use laneway_runtime::client::{AUTHORITY, Address, Coordinators, Trust};
use laneway_runtime::state_dir::StateDir;
use laneway_runtime::token::{Secret, token_from_env};
use laneway_spec::input::read_pem;

#[derive(clap::Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Global {
    /// Print the result, or the error, as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Any of the fleet's coordinators, or `local` for the embedded store [default: the one in the
    /// state folder]
    #[arg(
        long,
        global = true,
        env = "LANEWAY_COORDINATOR",
        value_name = "URL",
        value_delimiter = ',',
        hide_env_values = true
    )]
    coordinator: Vec<String>,
    /// True if `--coordinator` was typed, and does not come from the environment.
    #[arg(skip)]
    pub has_coordinator_flag: bool,
    /// Where this machine keeps its store, logs and workers [default: $XDG_STATE_HOME/laneway]
    #[arg(
        long,
        global = true,
        env = "LANEWAY_STATE_DIR",
        value_name = "DIR",
        hide_env_values = true
    )]
    state_dir: Option<OsString>,
    /// Trust this certificate or authority (PEM) for the coordinator, in place of the system's
    #[arg(
        long,
        global = true,
        env = "LANEWAY_TLS_CA",
        value_name = "FILE",
        hide_env_values = true
    )]
    tls_ca: Option<PathBuf>,
    /// Allow connections without TLS beyond loopback
    #[arg(long, global = true, env = "LANEWAY_PLAINTEXT", hide_env_values = true, value_parser = clap::builder::FalseyValueParser::new())]
    pub plaintext: bool,
    /// How long a client goes on trying to reach a leader [default: 3s at first, 15m once one has
    /// answered]
    #[arg(long, global = true, env = "LANEWAY_PATIENCE", value_name = "DURATION", hide_env_values = true, value_parser = parse_duration)]
    pub patience: Option<Duration>,
    /// How coordinators and workers write their log
    #[arg(
        long,
        global = true,
        env = "LANEWAY_LOG_FORMAT",
        value_name = "FORMAT",
        hide_env_values = true,
        default_value = "text"
    )]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

const LOCAL: &str = "local";

pub struct Target {
    pub coordinators: Coordinators,
    /// The state folder, if the target is its embedded store, which can be opened with no
    /// coordinator.
    pub embedded: Option<StateDir>,
}

impl Target {
    pub fn embedded(state: StateDir) -> Self {
        Self {
            coordinators: Coordinators::new(
                vec![Address::Unix(state.socket())],
                Trust::default(),
                None,
            ),
            embedded: Some(state),
        }
    }
}

impl Global {
    pub fn state_dir(&self) -> Result<StateDir> {
        StateDir::find(
            self.state_dir
                .as_deref()
                .filter(|path| !path.is_empty())
                .map(AsRef::as_ref),
        )
    }

    /// The flags with which another process of this program finds the same coordinator.
    pub fn flags(&self) -> Vec<OsString> {
        let flag =
            |name: &str, value: &OsStr| OsString::from_iter([format!("--{name}=").as_ref(), value]);
        let urls = self.urls().map(|url| flag("coordinator", url.as_ref()));
        let patience = self
            .patience
            .map(|it| format!("--patience={}ms", it.as_millis()).into());

        urls.chain(self.state_dir.iter().map(|dir| flag("state-dir", dir)))
            .chain(self.tls_ca.iter().map(|file| flag("tls-ca", file.as_ref())))
            .chain(self.plaintext.then(|| "--plaintext".into()))
            .chain(patience)
            .collect()
    }

    pub fn names_a_coordinator(&self) -> bool {
        self.urls().any(|url| url != LOCAL)
    }

    fn urls(&self) -> impl Iterator<Item = &String> {
        self.coordinator.iter().filter(|url| !url.trim().is_empty())
    }

    pub fn trust(&self) -> Result<Trust> {
        let given = || {
            std::env::var(AUTHORITY)
                .ok()
                .filter(|pem| !pem.is_empty())
                .map(String::into_bytes)
        };
        Ok(Trust {
            authority: self
                .tls_ca
                .as_deref()
                .map(read_pem)
                .transpose()?
                .or_else(given),
            plaintext: self.plaintext,
        })
    }

    /// Finds the coordinators to call, with the token of the first of `roles` that has a token.
    pub fn target(&self, roles: &[Role]) -> Result<Target> {
        if self.urls().eq([LOCAL]) {
            return Ok(Target::embedded(self.state_dir()?));
        }

        let trust = self.trust()?;
        let token = roles
            .iter()
            .find_map(|role| token_from_env(*role).transpose())
            .transpose()?;
        let addresses = self
            .urls()
            .map(|url| Address::parse(url, &trust).map_err(|cause| anyhow!(cause)));
        let addresses: Vec<Address> = addresses.collect::<Result<_>>()?;
        if !addresses.is_empty() {
            return Ok(Target {
                coordinators: Coordinators::new(addresses, trust, token.as_ref()),
                embedded: None,
            });
        }

        let state = self.state_dir()?;
        let role = roles[0];
        let embedded = Target::embedded(state.clone());
        let on_etcd = move || {
            state.belongs_to_fleet().then(|| {
                // That socket may be a standby's, and its leader will want a token.
                let token = token
                    .clone()
                    .or_else(|| Secret::from_file(&state.token(role)).ok());
                Coordinators::new(
                    vec![Address::Unix(state.fleet_socket())],
                    trust.clone(),
                    token.as_ref(),
                )
            })
        };

        Ok(match on_etcd() {
            Some(coordinators) => Target {
                coordinators,
                embedded: None,
            },
            // A coordinator on etcd may be starting at this moment.
            None => Target {
                coordinators: embedded.coordinators.unless(on_etcd),
                ..embedded
            },
        })
    }
}
