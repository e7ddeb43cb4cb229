//! Opens the dashboard that `--http` asks for, and says how a person gets in.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use laneway_coordinator::Tokens;
use laneway_coordinator::web::Dashboard;
use laneway_model::credentials::Role;
use laneway_runtime::client::Trust;
use laneway_runtime::state_dir::StateDir;
use laneway_runtime::token::Secret;
use laneway_worker::agents::Narrator;

use crate::listen::bind;

fn narrate(agent: &str, lines: &[u8]) -> Option<String> {
    Narrator::of(agent).map(|mut narrator| narrator.push(lines) + &narrator.finish())
}

/// Binds the dashboard's socket, and returns it with its URL. `host` is the name by which others
/// know this machine.
pub async fn open(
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

    let host = match address.rsplit_once(':') {
        Some((given, _)) if !bound.ip().is_unspecified() => given,
        Some(_) | None => host,
    };
    let url = format!(
        "{}://{host}:{}",
        if tls.is_some() { "https" } else { "http" },
        bound.port()
    );
    Ok((
        Dashboard {
            socket,
            tls,
            tokens,
            trust,
            leaders_socket: None,
            narrate,
        },
        url,
    ))
}

/// The line that gives the dashboard's link. The token is in the link only on a terminal, so it
/// never reaches a file that someone else may read.
pub fn link_line(url: &str, tokens: &Tokens, state: &StateDir) -> String {
    let file = state.token(Role::Admin);
    let is_read_by_a_person = std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
    let token = if tokens.self_made {
        Secret::from_file(&file).ok()
    } else {
        None
    };
    match token {
        Some(token) if is_read_by_a_person => format!("dashboard: {url}/#token={}", token.expose()),
        Some(_) => format!("dashboard: {url}/ (the token is in {})", file.display()),
        None => format!("dashboard: {url}/"),
    }
}
