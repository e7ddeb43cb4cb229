//! A fleet with one provider of any kind behind a [`tap`], and a view of that provider which does
//! not go through Laneway.

use std::net::{IpAddr, SocketAddr, TcpListener};

use serde_json::{Value, json};

use super::etcd::Etcd;
use super::fleet::Fleet;
use super::hosted::{Hosted, KEY};
use super::process::Process;
use super::site::Site;
use super::{LANEWAY, ROOT, cluster, free_address, tap, until};

pub struct Cloud {
    pub kind: &'static str,
    pub hosted: Option<Hosted>,
    /// Its entry in the fleet file.
    provider: Value,
    /// The name of a sandbox that belongs to another fleet.
    foreign: String,
    _server: Option<Process>,
    pub fleet: Fleet,
}

impl std::ops::Deref for Cloud {
    type Target = Fleet;
    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

/// Each gives the provider's fields, having made the foreign sandbox.
fn scripts(site: &Site, foreign: &str) -> Value {
    let script = format!("{ROOT}/examples/provider.sh");
    site.shell(&format!(
        "echo 'exec env SITE='$SITE' sleep 900' | LANEWAY_FLEET=other LANEWAY_SANDBOX={foreign} {script} create"
    ))
    .exits(0);
    json!({
        "create": ["sh", "-ec", tap::SCRIPT, "sh", script], "list": [script, "list"], "destroy": format!("{script} destroy"),
        "key": { "env": "PROVIDER_KEY" }, "program": LANEWAY, "env": { "SITE": site.root(), "HOLD": format!("{ROOT}/tests/support/hold.sh") },
    })
}

fn api(kind: &str, site: &Site, foreign: &str, hosted: &Hosted) -> Value {
    hosted.account().make(
        json!({ "templateID": "t" }),
        json!({ "laneway-fleet": "other", "laneway-sandbox": foreign }),
        &json!(900),
    );
    let url = tap::to(
        &hosted.url,
        if kind == "e2b" {
            "POST /v2/sandboxes "
        } else {
            "POST /sandboxes "
        },
        site.root(),
    );
    json!({ "image": "image", "url": url, "key": { "env": "PROVIDER_KEY" }, "program": LANEWAY })
}

fn podman(site: &Site, foreign: &str) -> (Value, Process) {
    let socket = site.path("podman.sock").to_string_lossy().into_owned();
    let service = Process::start(site.program("podman").args([
        "system",
        "service",
        "--time",
        "0",
        &format!("unix://{socket}"),
    ]));
    until("Podman listens", || {
        std::os::unix::net::UnixStream::connect(&socket).is_ok()
    });
    let labels = format!("-l laneway-fleet=other -l laneway-sandbox={foreign}");
    site.shell(&format!(
        "podman run -d --name {foreign} {labels} -e SITE --network host --entrypoint sleep $LANEWAY_IMAGE 900"
    ))
    .exits(0);
    (
        json!({ "image": cluster::image(), "network": "host", "url": tap::to(&socket, "POST /containers/create", site.root()) }),
        service,
    )
}

/// The tap needs plain HTTP, which `kubectl proxy` gives.
fn kubernetes(site: &mut Site, foreign: &str) -> (Value, Process) {
    let at = free_address();
    let proxy = Process::start(site.program("kubectl").args([
        "proxy",
        &format!("--address={}", at.ip()),
        &format!("--port={}", at.port()),
    ]));
    proxy.until_it_says("Starting to serve");
    let server = tap::to(&format!("http://{at}"), "POST /apis/batch/", site.root());
    let context =
        json!({ "name": "tap", "context": { "cluster": "tap", "namespace": site.namespace() } });
    let config = json!({ "current-context": "tap", "contexts": [context], "clusters": [{ "name": "tap", "cluster": { "server": server } }] });
    site.write("tap.conf", config.to_string());
    site.kubectl(&format!("run {foreign} -l laneway-fleet=other,laneway-sandbox={foreign} --grace-period=1 --image $LANEWAY_IMAGE --command -- sleep 900"));
    (json!({ "image": cluster::image() }), proxy)
}

impl Cloud {
    /// With two coordinators it is on etcd. `docker` and `kubernetes` need `tests/cluster`.
    pub fn new(kind: &'static str, coordinators: usize) -> Self {
        let mut site = if ["docker", "kubernetes"].contains(&kind) {
            Site::in_the_cluster()
        } else {
            Site::new()
        };
        let foreign = format!("laneway-other-{}", site.namespace());
        let hosted = ["e2b", "daytona"]
            .contains(&kind)
            .then(|| Hosted::start(kind, &site));
        let served = |(provider, server)| (provider, Some(server));
        let (mut provider, _server) = match (kind, &hosted) {
            (_, Some(hosted)) => (api(kind, &site, &foreign, hosted), None),
            ("docker", _) => served(podman(&site, &foreign)),
            ("kubernetes", _) => served(kubernetes(&mut site, &foreign)),
            _ => (scripts(&site, &foreign), None),
        };
        provider["kind"] = kind.into();
        site.set("PROVIDER_KEY", KEY);
        let mut fleet = Fleet::planned(
            site,
            (coordinators > 1).then(|| Etcd::start(1)),
            coordinators,
            "",
        );
        if kind == "kubernetes" {
            let node = fleet.node_address();
            fleet
                .addresses
                .fill_with(|| TcpListener::bind((node, 0)).unwrap().local_addr().unwrap());
            let urls = Vec::from_iter((0..coordinators).map(|coordinator| fleet.url(coordinator)))
                .join(",");
            let config = fleet.path("tap.conf").to_string_lossy().into_owned();
            [
                ("LANEWAY_COORDINATOR", &*urls),
                ("LANEWAY_PLAINTEXT", "true"),
                ("KUBECONFIG", &config),
            ]
            .iter()
            .for_each(|(name, value)| fleet.site.set(name, value));
        }
        for coordinator in 0..coordinators {
            fleet.start_coordinator(coordinator, "");
            fleet.until_coordinators(coordinator + 1);
        }
        let cloud = Self {
            kind,
            hosted,
            provider,
            foreign,
            _server,
            fleet,
        };
        cloud.configure(json!({}), json!({}));
        cloud
    }

    /// Applies a fleet file whose provider `cloud` has these further fields.
    #[track_caller]
    pub fn configure(&self, fields: Value, mut rest: Value) {
        rest["providers"]["cloud"] = self.provider.clone();
        fields
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, value)| rest["providers"]["cloud"][name] = value.clone());
        self.apply(&rest.to_string());
    }

    /// By name, with whether anything of it runs.
    fn listed(&self) -> Vec<(String, bool)> {
        let name = |labels: &Value| labels["laneway-sandbox"].as_str().unwrap_or("").to_owned();
        let lines = |script: &str| {
            let printed = self.shell(script).exits(0).stdout;
            printed
                .lines()
                .filter_map(|line| line.split_once(' '))
                .map(|(name, state)| (name.into(), state.to_lowercase() == "running"))
                .collect()
        };
        match (self.kind, &self.hosted) {
            (_, Some(hosted)) => hosted
                .account()
                .sandboxes
                .values()
                .map(|sandbox| (name(&sandbox.labels), true))
                .collect(),
            ("docker", _) => {
                let all = self
                    .shell("curl -sS --unix-socket podman.sock 'http://engine/containers/json?all=true'")
                    .exits(0)
                    .json();
                all.as_array()
                    .into_iter()
                    .flatten()
                    .map(|it| (name(&it["Labels"]), it["State"] == "running"))
                    .collect()
            }
            ("kubernetes", _) => {
                let all = self.objects("jobs,pods --kubeconfig admin.conf");
                all.iter()
                    .map(|it| {
                        (
                            name(&it["metadata"]["labels"]),
                            it["status"]["phase"] == "Running",
                        )
                    })
                    .collect()
            }
            _ => lines(&format!(
                "for fleet in $(ls .laneway-sandboxes); do LANEWAY_FLEET=$fleet {ROOT}/examples/provider.sh list; done"
            )),
        }
    }

    /// For each that this fleet has asked for and the provider has, whether it runs.
    pub fn ours(&self) -> Vec<bool> {
        let (listed, traffic) = (self.listed(), self.read("traffic"));
        let is_ours = |name: &str| {
            !name.is_empty() && !name.starts_with("laneway-other-") && traffic.contains(name)
        };
        listed
            .into_iter()
            .filter(|(name, _)| is_ours(name))
            .map(|(_, runs)| runs)
            .collect()
    }

    #[track_caller]
    pub fn until_none_is_left(&self) {
        until("no sandbox is left", || {
            self.json("sandboxes") == json!([]) && self.ours().is_empty()
        });
        until("the foreign sandbox runs", || {
            self.listed().contains(&(self.foreign.clone(), true))
        });
    }

    /// That of the latest sandbox.
    pub fn token(&self) -> String {
        let traffic = self.read("traffic");
        let mut words =
            traffic.split(|letter: char| !letter.is_ascii_alphanumeric() && !".-".contains(letter));
        words
            .rfind(|word| word.starts_with("sandbox."))
            .expect("a token was given")
            .into()
    }

    pub fn gate(&self) -> Gate {
        Gate::on(self.addresses[0].ip())
    }
}

impl Drop for Cloud {
    /// Podman's containers outlive their service.
    fn drop(&mut self) {
        if self.kind == "docker" {
            let names = "$(grep -ao 'laneway-[0-9a-f]\\{12\\}-[0-9]*' traffic | sort -u)";
            self.shell(&format!("podman rm -f -i -t 0 {} {names}", self.foreign));
        }
    }
}

/// A port that lanes wait on, since a sandbox may share no file with the test.
pub struct Gate(SocketAddr, Option<TcpListener>);

impl Gate {
    pub fn on(address: IpAddr) -> Self {
        // Below the ports that the kernel hands out, so that nothing else comes to listen there.
        Self((address, fastrand::u16(10_000..30_000)).into(), None)
    }

    /// A line of bash.
    pub fn wait(&self) -> String {
        format!(
            "until (: </dev/tcp/{}/{}) 2>/dev/null; do sleep 0.2; done",
            self.0.ip(),
            self.0.port()
        )
    }

    pub fn open(&mut self) {
        self.1 = Some(TcpListener::bind(self.0).unwrap());
    }
}
