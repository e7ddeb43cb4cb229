//! `laneway coordinator` leads a fleet, or stands by to lead it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use laneway_coordinator::web::Dashboard;
use laneway_coordinator::{Coordinator, Listener, Options, PeerCheck, Socket, Tokens, self_sign};
use laneway_core::{Config, GivenFleet, Mode};
use laneway_model::credentials::Role;
use laneway_model::time::Wall;
use laneway_model::units::{parse_duration, parse_size};
use laneway_model::urls::{bare, is_loopback};
use laneway_proto::Candidate;
use laneway_runtime::client::{Address, DEFAULT_PORT, Trust};
use laneway_runtime::clock;
use laneway_runtime::state_dir::StateDir;
use laneway_runtime::system::random_uid;
use laneway_spec::batch_file::shell_word;
use laneway_spec::input::read_pem;
use serde_json::json;
use tokio::net::TcpListener;

use super::store_flags::StoreFlags;
use crate::dashboard;
use crate::global::Global;
use crate::listen::{self, bind};
use crate::out::{self, say};
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen. Beyond loopback it needs TLS, or --plaintext
    #[arg(long, value_name = "ADDR", default_value_t = format!("127.0.0.1:{DEFAULT_PORT}"))]
    listen: String,
    /// The address by which workers and clients reach this coordinator [default: from --listen]
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
    /// The certificate chain (PEM) to serve TLS with
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve TLS with a certificate of its own making, which others trust with --tls-ca
    #[arg(long, conflicts_with = "tls_cert")]
    tls_self_signed: bool,
    /// Serve the dashboard, /metrics, /healthz and /readyz here, with the same tokens and TLS
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Also serve health checks and KEDA's scaler here, with no token and nothing else
    #[arg(long, value_name = "ADDR")]
    probe: Option<String>,
    /// How long a lane runs on with its worker out of touch, before it is frozen and may be given
    /// away
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_lease_ttl)]
    lease_ttl: Duration,
    /// How long finished batches, with their logs, are kept
    #[arg(long, env = "LANEWAY_RETENTION", value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
    retention: Duration,
    /// How long a finished batch stays in the store before it moves to the blob store
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    fold_after: Duration,
    /// The size of the fleet's cache in the blob store; the oldest entries go first
    #[arg(long, value_name = "SIZE", default_value = "10GB", value_parser = parse_size)]
    cache_size: u64,
    /// A fleet file, applied if it differs from the last one given so; a restart undoes no later
    /// `laneway apply`
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
    /// Stand for election though the last leader had another blob store or other tokens, which are
    /// gone for good
    #[arg(long, requires = "etcd")]
    take_over: bool,
    #[command(flatten)]
    store: StoreFlags,
}

fn parse_lease_ttl(text: &str) -> Result<Duration, String> {
    let ttl = parse_duration(text)?;
    if ttl.as_secs() < 1 {
        return Err("is shorter than the least, 1s".into());
    }
    Ok(ttl)
}

pub async fn coordinator(args: Args, global: &Global) -> Result<()> {
    let state = global.state_dir()?;
    let mut signals = Signals::catch()?;
    listen::allow_many_sockets();

    let seed = args.fleet.as_deref().map(read_fleet).transpose()?;

    let secure = args.tls_self_signed || args.tls_cert.is_some();
    let socket = bind(&args.listen).await?;
    let bound = socket.local_addr()?;
    if !secure && !global.plaintext && !bound.ip().is_loopback() {
        bail!(
            "whoever can submit can run code on every worker, so listening on {} needs TLS: give --tls-cert and --tls-key, \
             or --tls-self-signed; on a network that you trust, --plaintext",
            args.listen
        );
    }

    let (address, host) = advertised(&args, bound, secure)?;
    let tls = match (&args.tls_cert, &args.tls_key) {
        (Some(certificate), Some(key)) => Some((read_pem(certificate)?, read_pem(key)?)),
        _ => args
            .tls_self_signed
            .then(|| self_sign(&state, bare(&host)))
            .transpose()?,
    };

    let mut trust = global.trust()?;
    if args.tls_self_signed
        && let Some((certificate, _)) = &tls
    {
        trust.authority.get_or_insert_with(|| certificate.clone());
    }

    let tokens = Tokens::find(&state)?;
    let blobs = args.store.blobs(&state)?;
    if let Some(GivenFleet { fleet: seed, .. }) = &seed {
        let unreadable = tokens
            .check_owners(seed.spec())
            .map_err(anyhow::Error::msg)?;
        for warning in seed.warnings().iter().chain(&unreadable) {
            tracing::warn!("{warning}");
        }
    }

    let on_etcd = !args.store.etcd.is_empty();
    let (dashboard, url) = match &args.http {
        Some(address) => {
            Some(dashboard::open(address, &host, tls.clone(), tokens.clone(), trust.clone()).await?)
                .unzip()
        }
        None => (None, None),
    };

    let me = Candidate {
        address: address.clone(),
        dashboard: url.clone().unwrap_or_default(),
    };

    let trial = format!("coordinators/{}", random_uid());
    blobs
        .put(&trial, Default::default())
        .await
        .context("cannot write to the blob store")?;
    _ = blobs.delete(vec![trial]).await;

    let probe = match &args.probe {
        Some(address) => Some(bind(address).await?),
        None => None,
    };
    let probe_address = probe.as_ref().map(TcpListener::local_addr).transpose()?;

    let coordinator = Coordinator::start(Options {
        store: args.store.store(&state, &me)?,
        blobs,
        peer_check: on_etcd.then(|| PeerCheck::new(tokens.clone(), args.take_over)),
        cache_size: args.cache_size,
        config: Config {
            lease_ttl: args.lease_ttl,
            retention: args.retention,
            archive_after: args.fold_after,
            mode: Mode::Fleet,
            given_fleet: seed,
            ..Config::default()
        },
        me,
        socket: if on_etcd {
            Socket::WhileFree(state.fleet_socket())
        } else {
            Socket::WhileLeading(state.socket())
        },
        listener: Some(Listener {
            socket,
            tls,
            tokens: tokens.clone(),
            trust,
        }),
        probe,
        dashboard: dashboard.map(|it| Dashboard {
            leaders_socket: (!on_etcd).then(|| state.socket()),
            ..it
        }),
    })?;

    if on_etcd {
        std::fs::write(state.fleet_mark(), "").context("cannot write to the state folder")?;
    } else if !state.claim_for_embedded() {
        tracing::warn!(
            "a coordinator on etcd is live in this state folder; clients need `--coordinator local`"
        );
    }

    if global.json {
        out::json(
            &json!({ "address": address, "listen": bound, "probe": probe_address, "dashboard": url }),
        );
    } else {
        print_join_commands(
            &args,
            &state,
            &address,
            &tokens,
            !secure && !is_loopback(&host),
        );
        if let Some(url) = &url {
            say!("{}", dashboard::link_line(url, &tokens, &state));
        }
    }

    for role in [Role::Admin, Role::Worker]
        .into_iter()
        .filter(|role| !tokens.has(*role))
    {
        tracing::warn!(
            "{} is not set, so only this machine's socket lets in that role",
            role.variable()
        );
    }

    let stop = async {
        signals.next().await;
        coordinator.stop();
        std::future::pending().await
    };

    tokio::select! {
        outcome = coordinator.run() => outcome,
        never = stop => never,
    }
}

fn read_fleet(file: &Path) -> Result<GivenFleet> {
    let modified = std::fs::metadata(file)
        .and_then(|found| found.modified())
        .ok();
    let age = modified.and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
    let fleet = Arc::new(crate::fleet_file::read(file)?);
    Ok(GivenFleet {
        fleet,
        read_at: clock::wall(),
        modified_at: Wall(0) + age.unwrap_or_default(),
    })
}

/// The address that this coordinator advertises, and the host in that address.
fn advertised(args: &Args, bound: SocketAddr, tls: bool) -> Result<(String, String)> {
    let scheme = if tls { "https" } else { "http" };
    let url = match &args.advertise {
        Some(url) if url.contains("://") => url.clone(),
        Some(place) => format!("{scheme}://{place}"),
        None if bound.ip().is_unspecified() => {
            format!(
                "{scheme}://{}:{}",
                laneway_worker::machine::host_name(),
                bound.port()
            )
        }
        // The host stays as `--listen` gave it, since a certificate is more likely for a name than
        // for an IP address.
        None => format!(
            "{scheme}://{}:{}",
            args.listen.rsplit_once(':').map_or("", |(host, _)| host),
            bound.port()
        ),
    };

    match Address::parse(
        &url,
        &Trust {
            plaintext: true,
            ..Trust::default()
        },
    )
    .map_err(|cause| anyhow!("--advertise: {cause}"))?
    {
        Address::Unix(_) => bail!("--advertise takes https://HOST:PORT"),
        ref address @ Address::Tcp { ref host, .. } => Ok((address.to_string(), host.clone())),
    }
}

fn print_join_commands(
    args: &Args,
    state: &StateDir,
    address: &str,
    tokens: &Tokens,
    plaintext: bool,
) {
    say!("listening on {address}");
    if !tokens.self_made {
        return;
    }

    let word = |path: PathBuf| shell_word(&path.to_string_lossy());
    let trust = if args.tls_self_signed {
        format!(" --tls-ca {}", word(state.self_signed().0))
    } else if plaintext {
        " --plaintext".into()
    } else {
        String::new()
    };

    let command = |role: Role, verb| {
        format!(
            "{}_FILE={} laneway {verb} --coordinator {address}{trust}",
            role.variable(),
            word(state.token(role))
        )
    };
    say!("No token was set, so it uses its own. From another host, copy the files named here.");
    say!("  add a worker:    {}", command(Role::Worker, "worker"));
    say!("  submit a batch:  {}", command(Role::Admin, "submit FILE"));
    say!("  only look:       {}", command(Role::Viewer, "status"));
    if !args.store.etcd.is_empty() {
        say!("Further coordinators need the same three tokens.");
    }
}
