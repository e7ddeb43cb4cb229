//! `laneway worker` runs lanes for a coordinator.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use laneway_model::credentials::Role;
use laneway_model::ids::{check_id, to_id};
use laneway_model::lane::Amount;
use laneway_model::time::Wall;
use laneway_model::units::{WHOLE, parse_cpus, parse_duration, parse_size};
use laneway_proto::Capacity;
use laneway_runtime::clock;
use laneway_runtime::state_dir::StateDir;
use laneway_worker::{Home, Options, PermitCounts, machine};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::global::{Global, Target};
use crate::out;

/// The least time that a sandbox's worker has to join. A sandbox that was slow to start may have
/// been extended meanwhile, which only the leader can tell it.
const TIME_TO_JOIN: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Its name in the fleet [default: the host's name and a suffix]
    #[arg(long, value_parser = |name: &str| check_id(name).map(|()| name.to_owned()))]
    name: Option<String>,
    #[command(flatten)]
    resources: ResourceFlags,
    #[command(flatten)]
    execution: ExecutionFlags,
    /// Kill lanes that have been frozen for this long, with no leader to be reached
    #[arg(long, value_name = "DURATION", default_value = "12h", value_parser = parse_duration)]
    orphan_after: Duration,
    /// Set by `run`: the one batch that this worker serves.
    #[arg(long, hide = true)]
    pub batch: Option<u64>,
    /// Set by a provider: when this worker's sandbox ends, unless the leader says later.
    #[arg(long, hide = true, value_parser = |time: &str| Wall::parse(time).ok_or("is not a time"))]
    sandbox_until: Option<Wall>,
}

/// What a worker offers.
#[derive(clap::Args)]
pub struct ResourceFlags {
    /// The most lanes that run at once [default: a command for each CPU. With agents, four lanes
    /// for each, up to 32 or the number of CPUs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    slots: Option<u32>,
    /// CPUs that lanes may reserve [default: the cgroup's limit, else the machine's]
    #[arg(long, value_name = "N", value_parser = parse_cpus)]
    cpus: Option<u64>,
    /// Memory that lanes may reserve, such as 8GB or 50% [default: the cgroup's limit, else the
    /// machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<Amount>,
    /// A label for lanes' `runs_on` to ask for; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub labels: Vec<String>,
}

/// How a worker runs what it is granted.
#[derive(clap::Args)]
pub struct ExecutionFlags {
    /// The most lanes that do local work at once; one inside `lane yield` does not count [default:
    /// the slots]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    active: Option<u32>,
    /// The most `verify` steps and `lane heavy` commands at once, over all workers here [default:
    /// the CPUs, less one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    heavy: Option<u32>,
    /// With less memory than this really free, start nothing new unless nothing runs
    #[arg(long, value_name = "SIZE", default_value = "5%", value_parser = parse_memory)]
    min_free_memory: Amount,
    /// A shell command that makes room, run before a lane starts while the disk is nearly full
    #[arg(long, value_name = "COMMAND")]
    before_admit: Option<String>,
    /// With less than this free, the disk of the state folder is nearly full
    #[arg(long, value_name = "SIZE", default_value = "5%", value_parser = parse_memory)]
    min_free_disk: Amount,
    /// The size of this machine's cache; the entries that were used longest ago go first
    #[arg(long, value_name = "SIZE", default_value = "10GB", value_parser = parse_size)]
    pub cache_size: u64,
}

impl ExecutionFlags {
    /// These settings as flags, for the worker process that `run` starts.
    pub fn flags(&self) -> Vec<String> {
        let amount = |amount: Amount| match amount {
            Amount::Share(share) => format!("{}%", f64::from(share) / f64::from(WHOLE / 100)),
            Amount::Exactly(bytes) => bytes.to_string(),
        };
        let flags = [
            ("active", self.active.map(|count| count.to_string())),
            ("heavy", self.heavy.map(|count| count.to_string())),
            ("min-free-memory", Some(amount(self.min_free_memory))),
            ("before-admit", self.before_admit.clone()),
            ("min-free-disk", Some(amount(self.min_free_disk))),
            ("cache-size", Some(self.cache_size.to_string())),
        ];
        flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)))
            .collect()
    }
}

fn parse_memory(text: &str) -> Result<Amount, String> {
    Amount::parse(text, parse_size)
}

impl ResourceFlags {
    pub fn is_given(&self) -> bool {
        self.slots.is_some()
            || self.cpus.is_some()
            || self.memory.is_some()
            || !self.labels.is_empty()
    }

    pub fn capacity(&self) -> Capacity {
        let cpus = machine::cpus();
        let memory = machine::memory().total;
        Capacity {
            slots: self.slots.unwrap_or((4 * cpus).min(32).max(cpus)),
            commands: if self.slots.is_some() { 0 } else { cpus },
            cpus: self.cpus.unwrap_or(u64::from(cpus) * 1000),
            memory: self.memory.map_or(memory, |amount| amount.of(memory)),
            heavy: 0,
        }
    }

    /// These settings as flags, for the worker process that `run` starts.
    pub fn flags(&self) -> Vec<String> {
        let Capacity { cpus, memory, .. } = self.capacity();
        let cpus = laneway_model::units::show_cpus(cpus);
        let sizes = [format!("--cpus={cpus}"), format!("--memory={memory}")];
        sizes
            .into_iter()
            .chain(self.slots.map(|slots| format!("--slots={slots}")))
            .chain(self.labels.iter().map(|label| format!("--label={label}")))
            .collect()
    }
}

pub async fn worker(args: Args, global: &Global) -> Result<()> {
    let state = global.state_dir()?;
    let state_dir = state.path().to_owned();
    let (target, (home, name)) = match args.batch {
        Some(batch) => {
            // A session of its own keeps the worker from the terminal's Ctrl-C and hang-up.
            _ = rustix::process::setsid();
            // If another worker has the folder, a second `run` of the same file was quicker.
            let Some(home) = wait_for(&state.run_worker(batch)).await? else {
                return Ok(());
            };
            (Target::embedded(state), (home, format!("local-{batch}")))
        }
        None => (
            global.target(&[Role::Worker])?,
            claim_home(&state, args.name).await?,
        ),
    };

    let capacity = args.resources.capacity();
    allow_files_for(capacity.slots);

    tracing::info!(slots = capacity.slots, "worker {name} is starting");
    if global.json {
        out::json(
            &json!({ "name": name, "slots": capacity.slots, "cpus": capacity.cpus as f64 / 1000.0, "memory": capacity.memory }),
        );
    }

    let execution = args.execution;
    let options = Options {
        name,
        state_dir,
        capacity,
        labels: args.resources.labels,
        min_free_memory: execution.min_free_memory.of(machine::memory().total),
        permits: PermitCounts {
            active: execution.active.unwrap_or(10_000),
            heavy: execution
                .heavy
                .unwrap_or(machine::cpus().saturating_sub(1).max(1)),
        },
        before_admit: (execution.before_admit, execution.min_free_disk.into_wire()),
        cache_size: execution.cache_size,
        read_lanes: crate::batch_file::read_added,
        orphan_after: args.orphan_after,
        batch: args.batch,
        expires: args
            .sandbox_until
            .map(|until| clock::boot() + (until - clock::wall()).max(TIME_TO_JOIN)),
    };
    laneway_worker::serve(home, target.coordinators, options).await
}

/// Raises the limit on open files, since each lane takes a few descriptors.
fn allow_files_for(slots: u32) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = (u64::from(slots) * 8 + 256).min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < wanted) {
        _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(wanted),
                maximum,
            },
        );
    }
}

/// Takes a folder for the worker, and returns it with the worker's name.
async fn claim_home(state: &StateDir, name: Option<String>) -> Result<(Home, String)> {
    if let Some(name) = name {
        let Some(home) = wait_for(&state.worker(&name)).await? else {
            bail!(
                "a worker named `{name}` is already running in {}; give this one another --name",
                state.path().display()
            );
        };
        return Ok((home, name));
    }

    let mut number = 0;
    loop {
        number += 1;
        if let Some(home) = Home::try_take(&state.worker(&format!("@{number}")))? {
            // The suffix tells apart workers on the same host, and hosts of the same name. It stays
            // across restarts.
            let name = format!(
                "{}-{}",
                to_id(&machine::host_name()),
                home.id.get(..4).unwrap_or("")
            );
            return Ok((home, name));
        }
    }
}

/// Takes the folder, and waits a little if it is locked. The watchdog of a worker that has just
/// died holds the lock until it has killed the lanes.
async fn wait_for(folder: &std::path::Path) -> Result<Option<Home>> {
    let deadline = Instant::now() + Duration::from_secs(6);
    loop {
        let home = Home::try_take(folder)?;
        if home.is_some() || Instant::now() > deadline {
            return Ok(home);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
