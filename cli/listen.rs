//! Opens the sockets that `--listen`, `--probe` and `--http` ask for.

use anyhow::{Context, Result};
use tokio::net::TcpListener;

pub async fn bind(address: &str) -> Result<TcpListener> {
    let whole = if address.starts_with(':') && !address.starts_with("::") {
        format!("0.0.0.0{address}")
    } else {
        address.into()
    };

    let socket = TcpListener::bind(whole)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    // After a failover every worker dials at once, so the backlog is as long as the kernel allows.
    _ = rustix::net::listen(&socket, 65_535);
    Ok(socket)
}

/// Raises the limit on open files. Each worker takes two sockets, and the usual soft limit is
/// 1,024.
pub fn allow_many_sockets() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);

    // macOS refuses more than the last of these, whatever its hard limit says.
    let wanted = [1 << 20, 10_240].map(|files| maximum.unwrap_or(files).min(files));
    for files in wanted {
        let is_more = current.is_some_and(|now| now < files);
        if is_more
            && setrlimit(
                Resource::Nofile,
                Rlimit {
                    current: Some(files),
                    maximum,
                },
            )
            .is_ok()
        {
            break;
        }
    }
}
