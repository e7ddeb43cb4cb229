//! What Laneway adds to the start of a pod. It runs under `tests/cluster`.

use std::io::Read;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::cloud::Cloud;
use crate::support::{cluster, until};
use crate::{ROUNDS, seconds, spread};

/// Both print to a socket, so that neither way of reading logs is measured.
pub fn remote() {
    let cloud = Cloud::new("kubernetes", 2);
    let listener = TcpListener::bind((cloud.addresses[0].ip(), 0)).unwrap();
    let print = format!(
        "echo first >/dev/tcp/{}",
        listener.local_addr().unwrap().to_string().replace(':', "/")
    );
    cloud.write(
        "b.json",
        json!({ "lanes": { "x": { "place": "remote", "run": ["bash", "-c", print] } } })
            .to_string(),
    );
    let time = |script: &str| {
        std::thread::sleep(Duration::from_secs(3));
        let started = Instant::now();
        cloud.shell(script).exits(0);
        listener.accept().unwrap().0.read_exact(&mut [0]).unwrap();
        started.elapsed()
    };
    let round = |round| {
        let container =
            json!({ "name": "bare", "image": cluster::image(), "command": ["bash", "-c", print] });
        let spec = json!({ "restartPolicy": "Never", "automountServiceAccountToken": false, "containers": [container] });
        cloud.write(
            "pod.json",
            json!({ "metadata": { "name": format!("bare-{round}") }, "spec": spec }).to_string(),
        );
        let server = cloud.kubectl("config view -o jsonpath='{.clusters[0].cluster.server}'");
        let bare = time(&format!(
            "curl -fsS --json @pod.json {server}/api/v1/namespaces/{}/pods",
            cloud.namespace()
        ));
        let ours = time("$LANEWAY submit b.json");
        until("its pod is gone", || cloud.ours().is_empty());
        (ours, bare)
    };
    let (ours, bare): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    let more = ours
        .iter()
        .zip(&bare)
        .map(|(ours, bare)| ours.as_secs_f64() - bare.as_secs_f64());
    println!(
        "  remote lane: {} s\n  bare pod: {} s\n  difference: {} s",
        seconds(&ours),
        seconds(&bare),
        spread(more.collect())
    );
}
