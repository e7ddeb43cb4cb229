//! A namespace in the Kubernetes that `tests/cluster` has started.

use std::net::IpAddr;

use serde_json::Value;

use super::site::Site;

fn variable(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; this test runs under tests/cluster"))
}

pub fn image() -> String {
    variable("LANEWAY_IMAGE")
}

impl Site {
    /// With a namespace of its own, which `kubectl` and `helm` use, and with the tests' store for
    /// `podman`.
    pub fn in_the_cluster() -> Self {
        let mut site = Self::new();
        [
            "CONTAINERS_STORAGE_CONF",
            "CONTAINERS_CONF",
            "LANEWAY_IMAGE",
        ]
        .into_iter()
        .for_each(|name| site.set(name, &variable(name)));
        std::fs::copy(variable("KUBECONFIG"), site.path("admin.conf")).unwrap();
        site.set("KUBECONFIG", &site.path("admin.conf").to_string_lossy());
        site.kubectl(&format!(
            "create namespace {0} && kubectl config set-context --current --namespace {0}",
            site.namespace()
        ));
        site
    }

    pub fn namespace(&self) -> String {
        self.root()
            .file_name()
            .unwrap()
            .to_string_lossy()
            .to_lowercase()
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.shell(&format!("kubectl {words}")).exits(0).stdout
    }

    #[track_caller]
    pub fn objects(&self, kind_and_filter: &str) -> Vec<Value> {
        let mut list: Value =
            serde_json::from_str(&self.kubectl(&format!("get {kind_and_filter} -o json"))).unwrap();
        std::mem::take(list["items"].as_array_mut().unwrap())
    }

    /// By which a pod reaches this process.
    pub fn node_address(&self) -> IpAddr {
        self.objects("nodes")[0]["status"]["addresses"][0]["address"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }
}
