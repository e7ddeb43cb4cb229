//! The flags that name a store and a blob store, for `coordinator` and `restore`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use laneway_coordinator::blobs::Blobs;
use laneway_coordinator::store::Store;
use laneway_coordinator::store::embedded::Embedded;
use laneway_coordinator::store::etcd::{Etcd, Settings};
use laneway_model::credentials::ETCD_PASSWORD;
use laneway_model::units::{parse_duration, parse_size};
use laneway_proto::Candidate;
use laneway_runtime::state_dir::StateDir;
use laneway_runtime::token::Secret;
use laneway_spec::input::read_pem;

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub struct StoreFlags {
    /// The members of an etcd cluster [default: the embedded store in the state folder]
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub etcd: Vec<String>,
    /// This fleet's keys in etcd
    #[arg(long, default_value = "/laneway", requires = "etcd")]
    prefix: String,
    /// Trust this authority (PEM) for etcd, in place of the system's
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate (PEM) for etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// That certificate's key (PEM)
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// The etcd user, whose password is in LANEWAY_ETCD_PASSWORD or LANEWAY_ETCD_PASSWORD_FILE
    #[arg(long, value_name = "NAME", requires = "etcd")]
    etcd_user: Option<String>,
    /// Nothing else uses this etcd, so the leader may compact it, and defragment it when it is full
    #[arg(long, requires = "etcd")]
    etcd_owned: bool,
    /// etcd's quota, for the warning at 80%; etcd 3.6 and later report it themselves
    #[arg(long, value_name = "SIZE", default_value = "2GB", value_parser = parse_size, requires = "etcd")]
    etcd_quota: u64,
    /// How long after a leader's death a standby takes over
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_leader_ttl)]
    leader_ttl: Duration,
    /// Where logs, checkpoints, outputs, the cache and history go: a folder, or s3://BUCKET/PREFIX
    /// [default: in the state folder]
    #[arg(long, value_name = "URL")]
    blobs: Option<String>,
}

fn parse_leader_ttl(text: &str) -> Result<Duration, String> {
    let ttl = parse_duration(text)?;
    if ttl.as_secs() == 0 || ttl.subsec_nanos() > 0 {
        return Err("is not a whole number of seconds, which etcd counts in".into());
    }
    Ok(ttl)
}

impl StoreFlags {
    pub fn blobs(&self, state: &StateDir) -> Result<Blobs> {
        if self.etcd.is_empty() {
            return Blobs::beside(state, self.blobs.as_deref());
        }
        match &self.blobs {
            Some(url) => Blobs::open(url),
            None => Blobs::open(&state.blobs().to_string_lossy()),
        }
    }

    pub fn store(&self, state: &StateDir, me: &Candidate) -> Result<Arc<dyn Store>> {
        if self.etcd.is_empty() {
            return Ok(Arc::new(Embedded::open(&state.store(), me)?));
        }

        let pem = |file: &Option<PathBuf>| file.as_deref().map(read_pem).transpose();
        let password = || {
            Secret::from_env(ETCD_PASSWORD)?
                .with_context(|| format!("--etcd-user needs {ETCD_PASSWORD}"))
        };
        let settings = Settings {
            endpoints: self.etcd.iter().map(|url| url.trim().to_owned()).collect(),
            prefix: self.prefix.clone(),
            leader_ttl: self.leader_ttl,
            authority: pem(&self.etcd_ca)?,
            identity: pem(&self.etcd_cert)?.zip(pem(&self.etcd_key)?),
            user: self
                .etcd_user
                .clone()
                .map(|name| password().map(|password| (name, password)))
                .transpose()?,
            quota: self.etcd_quota,
            owned: self.etcd_owned,
        };
        Ok(Arc::new(Etcd::new(settings, me.clone())))
    }
}
