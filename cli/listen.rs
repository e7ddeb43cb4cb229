//! The sockets that `--listen`, `--probe` and `--http` ask for.

use std::io::IsTerminal;

use anyhow::{Context, Result, ensure};
use laneway_coordinator::Tokens;
use laneway_coordinator::web::Dashboard;
use laneway_shared::client::Trust;
use laneway_shared::state_dir::StateDir;
use laneway_shared::token::{Role, Secret};
use laneway_worker::agents::Narrator;
use tokio::net::TcpListener;

pub async fn bind(address: &str) -> Result<TcpListener> {
    let whole = if address.starts_with(':') && !address.starts_with("::") {
        format!("0.0.0.0{address}")
    } else {
        address.into()
    };
    let socket = TcpListener::bind(whole).await.with_context(|| format!("cannot listen on {address}"))?;
    // After a failover, every worker dials at once. The kernel lowers this to its own limit.
    _ = rustix::net::listen(&socket, 65_535);
    Ok(socket)
}

/// Each worker takes two, and the usual soft limit is 1,024 files.
pub fn allow_many_sockets() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS refuses more than the last of these, whatever its hard limit says.
    let wanted = [1 << 20, 10_240].map(|files| maximum.unwrap_or(files).min(files)).into_iter();
    wanted
        .filter(|files| current.is_some_and(|now| now < *files))
        .any(|files| setrlimit(Resource::Nofile, Rlimit { current: Some(files), maximum }).is_ok());
}

fn narrate(agent: &str, lines: &[u8]) -> Option<String> {
    Narrator::of(agent).map(|mut narrator| narrator.push(lines) + &narrator.finish())
}

/// With its URL. `host` is the name by which others know this machine.
pub async fn dashboard(
    address: &str,
    host: &str,
    tls: Option<(Vec<u8>, Vec<u8>)>,
    tokens: Tokens,
    trust: Trust,
) -> Result<(Dashboard, String)> {
    let socket = bind(address).await?;
    let bound = socket.local_addr()?;
    ensure!(
        tls.is_some() || trust.plaintext || bound.ip().is_loopback(),
        "tokens would reach --http {address} unencrypted; listen on 127.0.0.1, give a coordinator TLS, or on a network that you trust, --plaintext"
    );
    let is_anywhere = bound.ip().is_unspecified();
    let host = address.rsplit_once(':').filter(|_| !is_anywhere).map_or(host, |(given, _)| given);
    let url = format!("{}://{host}:{}", if tls.is_some() { "https" } else { "http" }, bound.port());
    Ok((Dashboard { socket, tls, tokens, trust, leaders_socket: None, narrate }, url))
}

/// A token goes in the link only for a terminal, and never into a file that someone else may read.
pub fn how_to_visit(url: &str, tokens: &Tokens, state: &StateDir) -> String {
    let (file, is_read_by_a_person) =
        (state.token(Role::Admin), std::io::stdout().is_terminal() && std::io::stderr().is_terminal());
    match Secret::from_file(&file).ok().filter(|_| tokens.self_made) {
        Some(token) if is_read_by_a_person => format!("dashboard: {url}/#token={}", token.expose()),
        Some(_) => format!("dashboard: {url}/ (the token is in {})", file.display()),
        None => format!("dashboard: {url}/"),
    }
}
