//! `network`, by real bubblewrap. The hosts are further addresses of loopback.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::fleet::Fleet;
use crate::support::remote::ended;
use crate::support::site::Site;

/// A server that answers any request, and the first line of each that it has had.
#[derive(Clone)]
struct Host {
    address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Host {
    fn start(ip: &str) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let host = Self {
            address: listener.local_addr().unwrap().to_string(),
            requests: Arc::default(),
        };
        let requests = host.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut request = [0; 4096];
                let size = stream.read(&mut request).unwrap_or(0);
                let text = String::from_utf8_lossy(&request[..size]);
                requests
                    .lock()
                    .unwrap()
                    .extend(text.lines().next().map(String::from));
                _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nhello\n");
            }
        });
        host
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

#[test]
fn a_lane_reaches_only_its_hosts_and_what_it_was_refused_is_in_its_log_and_the_report() {
    let [listed, other, local, private] =
        ["127.0.0.2", "127.0.0.3", "127.0.0.1", "127.0.0.1"].map(Host::start);
    let [listed_at, other_at, local_at, private_at] =
        [&listed, &other, &local, &private].map(|host| &host.address);
    let script = format!(
        "curl -fsS {listed_at}/plain; curl -fsS --proxytunnel {listed_at}/tunnel; curl -fsS {local_at}/local
        $LANEWAY_BIN lane spend 0.01
        for way in '{other_at}' '--proxytunnel {other_at}' '--noproxy * {other_at}' '--noproxy * {listed_at}' {private_at}; do
            set -f; if curl -fsS $way; then exit 1; fi
        done
        if curl -fsS --noproxy '' {private_at}; then exit 1; fi
        curl -sS {listed_at}/first {other_at}/second"
    );
    let site = Site::with(
        "work/b.yaml",
        &json!({ "lanes": { "l": { "run": script, "network": ["127.0.0.2", local_at] } } })
            .to_string(),
    );
    let lanes = site.lanes_after("run work/b.yaml");

    ended(&lanes["l"], "succeeded", "");
    assert_eq!(
        listed.requests(),
        ["plain", "tunnel", "first"].map(|path| format!("GET /{path} HTTP/1.1"))
    );
    assert_eq!(
        (
            local.requests().len(),
            other.requests().len(),
            private.requests().len()
        ),
        (1, 0, 0)
    );
    assert_eq!(lanes["l"]["refused_hosts"], json!([other_at, private_at]));
    site.run("logs b l").says(&format!(
        "{other_at} was refused, since it is not in `network`"
    ));
    site.run("report b")
        .says("Hosts that were refused")
        .says(other_at);
}

#[test]
fn a_listed_host_is_reached_through_the_workers_own_proxy() {
    let proxy = Host::start("127.0.0.4");
    let script = "curl -fsS http://listed.test/plain; curl -sS https://listed.test || true; curl -sS https://other.test || true";
    let mut site = Site::with(
        "work/b.yaml",
        &json!({ "lanes": { "l": { "run": script, "network": "listed.test" } } }).to_string(),
    );
    ["HTTP_PROXY", "HTTPS_PROXY"]
        .iter()
        .for_each(|name| site.set(name, &format!("http://{}", proxy.address)));

    site.run("run work/b.yaml").exits(0);
    assert_eq!(
        proxy.requests(),
        [
            "GET http://listed.test/plain HTTP/1.1",
            "CONNECT listed.test:443 HTTP/1.1"
        ]
    );
}

#[test]
fn setup_verify_the_merge_queue_and_an_added_lane_have_the_same_network() {
    let other = Host::start("127.0.0.3");
    let site = Site::with_remote();
    let probe = format!(
        "curl -s {0} || true; curl -s --noproxy '*' {0} || true",
        other.address
    );
    let child = json!({ "lanes": { "child": { "run": format!("{probe}; touch child") } } });
    let defaults = json!({ "network": [], "land": "merge", "setup": probe, "verify": probe, "env": { "CHILD": child.to_string() } });
    let lanes = site.land(&format!("defaults: {defaults}\nlanes: {{ a: {{ run: 'touch a; echo \"$CHILD\" > $LANEWAY_RESULT' }}, b: {{ run: touch b }} }}"));

    assert_eq!(site.files_of("main"), "a b child", "{lanes:#}");
    assert!(
        lanes
            .as_object()
            .unwrap()
            .values()
            .any(|lane| lane["checks"] != json!([]))
    );
    assert_eq!(other.requests(), [""; 0]);
}

#[test]
fn a_worker_that_cannot_enforce_it_does_not_get_the_lane() {
    let mut site = Site::with("work/b.yaml", "lanes: { l: { run: 'true', network: [] } }");
    site.script(
        "bin/bwrap",
        "echo 'bwrap: No permissions to create new namespace' >&2; exit 1",
    );
    site.put_first_on_the_path("bin");
    site.run("run work/b.yaml")
        .exits(2)
        .says("has `network`, which takes bubblewrap");

    let mut fleet = Fleet::on(site, None, 1, "");
    fleet.add_worker("w", "");
    fleet.submit("b", &fleet.read("work/b.yaml"));
    fleet.until_reason_says("b l", "no_worker", &["hold it to its `network`"]);
}
