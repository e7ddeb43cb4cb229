//! Random kills, pauses, cuts, full disks and outages of the blob store, among 3 etcd members, 3
//! coordinators and 4 workers, under a stream of batches. `tests/soak` runs it for ten minutes.
//! `LANEWAY_SOAK_SECONDS` and `LANEWAY_SOAK_SEED` set its length and its choices.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::etcd::Etcd;
use crate::support::fleet::Fleet;
use crate::support::process::Process;
use crate::support::proxy::Proxy;
use crate::support::site::Site;
use crate::support::{column, until};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillMember(usize),
    PauseMember(usize),
    KillCoordinator(usize),
    PauseCoordinator(usize),
    CutFromEtcd(usize),
    KillWorker(usize),
    PauseWorker(usize),
    CutWorker(usize),
    FillDisk(usize),
    TakeBlobsAway,
}

struct Soak {
    fleet: Fleet,
    /// For each coordinator, a relay to each member. For each worker, a relay to each coordinator.
    to_etcd: Vec<Vec<Proxy>>,
    to_coordinators: Vec<Vec<Proxy>>,
    /// For each worker: a process that keeps its small disk mounted, and the way to that disk.
    disks: Vec<(Process, PathBuf)>,
    blobs_are_away: bool,
}

fn urls(relays: &[Proxy]) -> String {
    relays.iter().map(Proxy::url).collect::<Vec<_>>().join(",")
}

impl Soak {
    fn new() -> Self {
        let etcd = Etcd::start(3);
        let to_etcd = (0..3)
            .map(|_| etcd.addresses.iter().copied().map(Proxy::to).collect())
            .collect();
        // They advertise an address where nothing listens, or the workers would go round their
        // cuts.
        let mut fleet = Fleet::planned(
            Site::new(),
            None,
            3,
            "--lease-ttl 2s --leader-ttl 2s --fold-after 2s --blobs blobs",
        );
        fleet.etcd = Some(etcd);
        let to_coordinators = (0..4)
            .map(|_| fleet.addresses.iter().copied().map(Proxy::to).collect())
            .collect();
        let disk = |worker| fleet.keep_a_small_disk(&format!("disk{worker}"));
        let disks = (0..4).map(disk).collect();
        let mut soak = Self {
            fleet,
            to_etcd,
            to_coordinators,
            disks,
            blobs_are_away: false,
        };
        (0..3).for_each(|coordinator| soak.start_coordinator(coordinator));
        soak.fleet.workers = (0..4).map(|worker| soak.spawn_worker(worker)).collect();
        soak
    }

    fn start_coordinator(&mut self, coordinator: usize) {
        // One that starts with no blob store ends at once, for its supervisor to try again.
        let blobs_were_away = self.blobs_are_away;
        self.take_blobs_away(false);
        let nowhere = format!("http://{}:1", self.fleet.addresses[coordinator].ip());
        self.fleet.start_coordinator(
            coordinator,
            &format!(
                "--etcd {} --advertise {nowhere}",
                urls(&self.to_etcd[coordinator])
            ),
        );
        until("it has started", || {
            self.fleet.coordinators[coordinator]
                .stdout()
                .contains("listening on")
        });
        self.take_blobs_away(blobs_were_away);
    }

    fn take_blobs_away(&mut self, away: bool) {
        if std::mem::replace(&mut self.blobs_are_away, away) != away {
            let [from, to] = if away {
                ["blobs", "away"]
            } else {
                ["away", "blobs"]
            }
            .map(|name| self.fleet.path(name));
            // A write that was under way may have made the folder again. Nobody was told that it is
            // stored.
            _ = std::fs::remove_dir_all(&to);
            std::fs::rename(from, to).unwrap();
        }
    }

    fn spawn_worker(&self, worker: usize) -> Process {
        let (holder, urls) = (
            self.disks[worker].0.pid(),
            urls(&self.to_coordinators[worker]),
        );
        let flags = format!(
            "--name w{worker} --state-dir disk{worker} --min-free-memory 0 --slots 3 --coordinator {urls}"
        );
        let script = format!(
            "exec nsenter -t {holder} -U -m -w --preserve-credentials $LANEWAY worker {flags}"
        );
        Process::start(self.fleet.program("sh").args(["-c", &script]))
    }

    fn set(&mut self, fault: Fault, on: bool) {
        let pause = if on { Signal::STOP } else { Signal::CONT };
        let cut = |relays: &[Proxy]| {
            relays
                .iter()
                .for_each(if on { Proxy::cut } else { Proxy::mend })
        };
        match fault {
            Fault::KillMember(member) if on => self.fleet.etcd().members[member].kill(),
            Fault::KillMember(member) => self.fleet.etcd().restart(member),
            Fault::PauseMember(member) => self.fleet.etcd().members[member].signal(pause),
            Fault::KillCoordinator(coordinator) if on => {
                self.fleet.coordinators[coordinator].kill()
            }
            Fault::KillCoordinator(coordinator) => self.start_coordinator(coordinator),
            Fault::PauseCoordinator(coordinator) => {
                self.fleet.coordinators[coordinator].signal(pause)
            }
            Fault::CutFromEtcd(coordinator) => cut(&self.to_etcd[coordinator]),
            Fault::KillWorker(worker) if on => self.fleet.workers[worker].kill(),
            Fault::KillWorker(worker) => self.fleet.workers[worker] = self.spawn_worker(worker),
            Fault::PauseWorker(worker) => self.fleet.workers[worker].signal(pause),
            Fault::CutWorker(worker) => cut(&self.to_coordinators[worker]),
            Fault::FillDisk(worker) if on => {
                let said = || self.fleet.workers[worker].stderr();
                until("it has started", || {
                    said().contains("dialling again") || said().contains("connected to")
                });
                std::fs::write(self.disks[worker].1.join("filler"), vec![1; 17 << 20]).unwrap_err();
            }
            Fault::FillDisk(worker) => {
                std::fs::remove_file(self.disks[worker].1.join("filler")).unwrap()
            }
            Fault::TakeBlobsAway => self.take_blobs_away(on),
        }
    }
}

/// A fault, and the process that it is done to.
fn draw(rng: &mut fastrand::Rng) -> (Fault, usize) {
    let (n, w) = (rng.usize(..3), rng.usize(..4));
    let on_members = [Fault::KillMember(n), Fault::PauseMember(n)].map(|fault| (fault, n));
    let on_coordinators = [
        Fault::KillCoordinator(n),
        Fault::PauseCoordinator(n),
        Fault::CutFromEtcd(n),
    ]
    .map(|fault| (fault, 10 + n));
    let on_workers = [
        Fault::KillWorker(w),
        Fault::PauseWorker(w),
        Fault::CutWorker(w),
        Fault::FillDisk(w),
    ]
    .map(|fault| (fault, 20 + w));
    rng.choice(
        [
            &on_members[..],
            &on_coordinators,
            &on_workers,
            &[(Fault::TakeBlobsAway, 30)],
        ]
        .concat(),
    )
    .unwrap()
}

fn batch(rng: &mut fastrand::Rng) -> String {
    let lane = |lane| {
        let needs: Vec<String> = (0..lane)
            .filter(|_| rng.u32(..6) == 0)
            .map(|need| format!("l{need}"))
            .collect();
        format!(
            "  l{lane}: {{ env: {{ BEATS: {} }}, needs: [{}] }}\n",
            rng.choice([0, 3, 10, 40]).unwrap(),
            needs.join(", ")
        )
    };
    format!(
        "defaults: {{ run: 'echo $LANEWAY_FENCE; . $HOLD' }}\nlanes:\n{}",
        (0..LANES).map(lane).collect::<String>()
    )
}

const LANES: usize = 6;

#[test]
fn under_random_faults_nothing_acknowledged_is_lost_and_nothing_overlaps() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (length, seed) = (
        Duration::from_secs(setting("LANEWAY_SOAK_SECONDS", 30)),
        setting("LANEWAY_SOAK_SEED", 1),
    );
    let (mut soak, mut rng, started) =
        (Soak::new(), fastrand::Rng::with_seed(seed), Instant::now());
    let (mut active, mut faults, mut submits) = (BTreeMap::new(), 0, Vec::<Process>::new());
    while started.elapsed() < length {
        active
            .extract_if(.., |_, (_, ends)| *ends <= Instant::now())
            .for_each(|(_, (fault, _))| soak.set(fault, false));
        let (fault, victim) = draw(&mut rng);
        if rng.u32(..3) == 0 && !active.contains_key(&victim) {
            active.insert(
                victim,
                (
                    fault,
                    Instant::now() + Duration::from_millis(rng.u64(100..7000)),
                ),
            );
            soak.set(fault, true);
            faults += 1;
        }
        if rng.u32(..3) == 0
            && submits
                .iter_mut()
                .map(Process::is_running)
                .filter(|running| *running)
                .count()
                < 6
        {
            soak.fleet
                .write(&format!("b{}.yaml", submits.len()), batch(&mut rng));
            submits.push(
                soak.fleet
                    .start(&format!("submit b{}.yaml --wait --json", submits.len())),
            );
        }
        std::thread::sleep(Duration::from_millis(400));
    }
    active
        .into_values()
        .for_each(|(fault, _)| soak.set(fault, false));
    let (fleet, mut attempts, mut given_up) = (&mut soak.fleet, 0, 0);
    let reports: Vec<_> = submits
        .iter_mut()
        .map(|submit| submit.finish().json())
        .collect();
    until("no lease is left", || {
        fleet.json("leases").as_array().unwrap().is_empty()
    });
    let record = fleet.record();
    record.assert_no_overlap();
    assert_eq!(
        fleet.json("status")["batches"].as_array().unwrap().len(),
        reports.len(),
        "each submit made one batch"
    );
    for (number, told) in reports.iter().enumerate() {
        let (name, now) = (
            format!("b{number}@1"),
            fleet.json(&format!("report b{number}")),
        );
        for (told, lane) in told["lanes"]
            .as_array()
            .expect("the client got its report")
            .iter()
            .zip(now["lanes"].as_array().unwrap())
        {
            let (fences, endings) = (
                column(&lane["attempts"], "fence"),
                column(&lane["attempts"], "ending"),
            );
            // A worker with a full disk hands a lane back before it has started.
            let has_run = |(fence, _): &(&String, &String)| {
                record
                    .0
                    .iter()
                    .any(|line| line.fence.to_string() == **fence)
            };
            let handed_back = fences
                .iter()
                .zip(&endings)
                .filter(|(_, ending)| *ending == "deferred");
            assert!(
                !handed_back.clone().any(|attempt| has_run(&attempt)),
                "{lane}"
            );
            let endings: Vec<&String> = endings
                .iter()
                .filter(|ending| *ending != "deferred")
                .collect();
            let own = || {
                record
                    .0
                    .iter()
                    .filter(|line| line.batch == name && line.lane == lane["id"])
            };
            let ran: BTreeSet<String> = own().map(|line| line.fence.to_string()).collect();
            assert!(
                ran.iter().all(|fence| fences.contains(fence)),
                "an attempt ran that the store does not know: {lane}"
            );
            attempts += ran.len();
            if told["state"] == "succeeded" {
                assert_eq!(told, lane, "a result that was told has changed");
                assert!(
                    own()
                        .next_back()
                        .is_some_and(|last| last.what == "end"
                            && Some(&last.fence.to_string()) == fences.last()),
                    "{lane}"
                );
                let log = fleet
                    .run(&format!("logs {name} {}", lane["id"].as_str().unwrap()))
                    .stdout;
                assert_eq!(log.trim(), fences[fences.len() - 1], "its log is lost");
            } else {
                // The one way to fail here is to lose four workers in a row.
                assert!(
                    told["state"] == "skipped" || endings == ["lost"; 4],
                    "{told}"
                );
                given_up += 1;
            }
            assert!(
                endings.iter().rev().skip(1).all(|ending| *ending == "lost"),
                "it ran again after it had finished: {lane}"
            );
        }
    }
    assert!(
        fleet
            .coordinators
            .iter_mut()
            .chain(&mut fleet.workers)
            .all(Process::is_running),
        "a process has died of itself"
    );
    let (batches, lanes) = (reports.len(), reports.len() * LANES);
    println!(
        "seed {seed}, {length:?}: {faults} faults, {batches} batches, {lanes} lanes, {attempts} attempts, {given_up} lanes given up"
    );
}
