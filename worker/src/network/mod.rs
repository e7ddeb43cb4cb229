//! The ways out of a lane's own network: a proxy for the hosts in its `network`, and some ports of the
//! worker's loopback. Each is a Unix socket, which its sandbox joins to a port.

mod proxy;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use laneway_model::network::HostRule;
use proxy::Proxy;
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;

/// It is below the ports that the system hands out, so no service of the worker has it.
const PROXY_PORT: u16 = 28128;
/// Further connections to one port wait their turn.
const CONNECTIONS: usize = 256;

/// All its connections end when it is dropped.
pub struct Network {
    proxy: Arc<Proxy>,
    _listeners: JoinSet<()>,
}

/// The variables that send a lane's programs to its proxy.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    let url = format!("http://127.0.0.1:{PROXY_PORT}");
    let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, url.clone()));
    let all = proxies
        .into_iter()
        .chain([("NO_PROXY", "localhost,127.0.0.1,::1".into())]);

    all.flat_map(|(name, value)| [(name.into(), value.clone()), (name.to_lowercase(), value)])
        .chain([("NODE_USE_ENV_PROXY".into(), "1".into())])
}

impl Network {
    /// Makes the sockets in `folder`. `ports` are those of the attempt's own services.
    pub fn open(
        folder: &Path,
        rules: Vec<HostRule>,
        ports: impl Iterator<Item = u16>,
    ) -> Result<Self> {
        std::fs::create_dir_all(folder)?;
        // A socket's path may have only 108 bytes, which the folder's own may pass.
        let handle = std::fs::File::open(folder)?;
        let listen = |port: u16| {
            UnixListener::bind(format!("/proc/self/fd/{}/{port}", handle.as_raw_fd()))
                .with_context(|| format!("cannot open port {port} to its network"))
        };

        let mut listeners = JoinSet::new();
        for port in BTreeSet::from_iter(ports.chain(rules.iter().filter_map(HostRule::worker_port)))
        {
            listeners.spawn(accept(listen(port)?, move |stream| {
                to_the_worker(stream, port)
            }));
        }
        let proxy = Arc::new(Proxy::new(rules));
        let shared = proxy.clone();
        listeners.spawn(accept(listen(PROXY_PORT)?, move |stream| {
            shared.clone().serve(stream)
        }));

        Ok(Self {
            proxy,
            _listeners: listeners,
        })
    }

    /// The first hosts that were refused, each with its port, in the order in which they were asked for.
    pub fn refused(&self) -> Vec<String> {
        self.proxy.refused()
    }
}

async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: UnixListener,
    serve: impl Fn(UnixStream) -> F,
) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = connections.spawn(serve(stream)),
            // The process is most likely out of file descriptors, so pause.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
        while connections.try_join_next().is_some() {}
        if connections.len() >= CONNECTIONS {
            connections.join_next().await;
        }
    }
}

async fn to_the_worker(mut inner: UnixStream, port: u16) {
    if let Ok(mut outer) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        _ = outer.set_nodelay(true);
        _ = tokio::io::copy_bidirectional(&mut inner, &mut outer).await;
    }
}
