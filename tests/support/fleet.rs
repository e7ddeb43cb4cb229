//! Coordinators and workers as real processes.

use std::net::SocketAddr;

use super::etcd::Etcd;
use super::process::Process;
use super::proxy::Proxy;
use super::site::Site;
use super::{column, free_address, until};

#[derive(Clone, Copy, Debug)]
pub enum Store {
    Embedded,
    /// With this many members.
    Etcd(usize),
}

pub const BOTH_STORES: [Store; 2] = [Store::Embedded, Store::Etcd(1)];

pub struct Fleet {
    pub coordinators: Vec<Process>,
    pub workers: Vec<Process>,
    /// Where each coordinator listens.
    pub addresses: Vec<SocketAddr>,
    /// For every coordinator.
    pub flags: String,
    pub etcd: Option<Etcd>,
    pub site: Site,
}

impl std::ops::Deref for Fleet {
    type Target = Site;
    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Fleet {
    pub fn new(store: Store, coordinators: usize, flags: &str) -> Self {
        let etcd = if let Store::Etcd(members) = store {
            Some(Etcd::start(members))
        } else {
            None
        };
        Self::on(Site::new(), etcd, coordinators, flags)
    }

    pub fn on(site: Site, etcd: Option<Etcd>, coordinators: usize, flags: &str) -> Self {
        let mut fleet = Self::planned(site, etcd, coordinators, flags);
        for coordinator in 0..coordinators {
            fleet.start_coordinator(coordinator, "");
            fleet.until_coordinators(coordinator + 1);
        }
        fleet
    }

    /// With addresses and tokens, and no coordinator started.
    pub fn planned(mut site: Site, etcd: Option<Etcd>, coordinators: usize, flags: &str) -> Self {
        let addresses: Vec<SocketAddr> = (0..coordinators).map(|_| free_address()).collect();
        site.set(
            "LANEWAY_COORDINATOR",
            &addresses
                .iter()
                .map(|address| format!("http://{address}"))
                .collect::<Vec<_>>()
                .join(","),
        );
        [
            ("LANEWAY_TOKEN", "admin-secret"),
            ("LANEWAY_WORKER_TOKEN", "worker-secret"),
            ("LANEWAY_VIEWER_TOKEN", "viewer-secret"),
        ]
        .into_iter()
        .for_each(|(name, token)| site.set(name, token));
        site.set("LANEWAY_PATIENCE", "100s");
        let flags = etcd.as_ref().map_or(flags.into(), |etcd| {
            format!("--etcd {} {flags}", etcd.urls())
        });
        Self {
            coordinators: Vec::new(),
            workers: Vec::new(),
            addresses,
            flags,
            etcd,
            site,
        }
    }

    /// One coordinator, and a relay to it for a worker that is to be cut off. It advertises the
    /// relay, because a worker that learned the real address would go round the cut.
    pub fn behind_a_relay(store: Store, flags: &str) -> (Self, Proxy) {
        let etcd = if let Store::Etcd(members) = store {
            Some(Etcd::start(members))
        } else {
            None
        };
        let mut fleet = Self::planned(Site::new(), etcd, 1, flags);
        let relay = Proxy::to(fleet.addresses[0]);
        fleet.flags += &format!(" --advertise {}", relay.url());
        fleet.start_coordinator(0, "");
        fleet.until_coordinators(1);
        (fleet, relay)
    }

    pub fn url(&self, coordinator: usize) -> String {
        format!("http://{}", self.addresses[coordinator])
    }

    pub fn etcd(&mut self) -> &mut Etcd {
        self.etcd.as_mut().expect("the fleet is on etcd")
    }

    /// Starts it, or starts it again.
    pub fn start_coordinator(&mut self, coordinator: usize, flags: &str) {
        self.coordinators
            .get_mut(coordinator)
            .into_iter()
            .for_each(Process::kill);
        let process = self.start(&format!(
            "coordinator --listen {} {} {flags}",
            self.addresses[coordinator], self.flags
        ));
        match self.coordinators.get_mut(coordinator) {
            Some(old) => *old = process,
            None => self.coordinators.push(process),
        }
    }

    #[track_caller]
    pub fn until_coordinators(&self, count: usize) {
        until(&format!("{count} coordinators are up"), || {
            self.json("coordinators").as_array().unwrap().len() == count
        });
    }

    pub fn leader(&self) -> usize {
        let address = column(&self.json("coordinators"), "address").remove(0);
        (0..self.addresses.len())
            .find(|&coordinator| self.url(coordinator) == address)
            .unwrap()
    }

    pub fn spawn_worker(&self, name: &str, flags: &str) -> Process {
        // How much memory this machine has free must not decide a test.
        let memory = if flags.contains("--min-free-memory") {
            ""
        } else {
            "--min-free-memory 0"
        };
        self.start(&format!("worker --name {name} {memory} {flags}"))
    }

    /// Returns once the leader has welcomed it.
    pub fn add_worker(&mut self, name: &str, flags: &str) {
        let worker = self.spawn_worker(name, flags);
        worker.until_it_says("connected to");
        self.workers.push(worker);
    }

    pub fn worker_state(&self, name: &str) -> String {
        let workers = self.json("workers");
        column(&workers, "name")
            .iter()
            .position(|other| other == name)
            .map_or("unknown".into(), |at| column(&workers, "state").remove(at))
    }

    #[track_caller]
    pub fn submit(&self, name: &str, batch: &str) {
        self.write(&format!("{name}.yaml"), batch);
        self.run(&format!("submit {name}.yaml")).exits(0);
    }
}

/// Coordinators that each serve a dashboard, and the URLs of those.
pub fn with_dashboards(site: Site, store: Store, coordinators: usize) -> (Fleet, Vec<String>) {
    let etcd = if let Store::Etcd(members) = store {
        Some(Etcd::start(members))
    } else {
        None
    };
    let mut fleet = Fleet::planned(site, etcd, coordinators, "");
    let start = |coordinator| {
        let address = free_address();
        fleet.start_coordinator(coordinator, &format!("--http {address}"));
        fleet.until_coordinators(coordinator + 1);
        format!("http://{address}")
    };
    let urls = (0..coordinators).map(start).collect();
    (fleet, urls)
}
