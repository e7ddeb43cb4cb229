//! The commands, one to a file.

mod accounts;
mod apply;
mod approve;
mod backup;
mod budget;
mod cancel;
mod check;
mod checkout;
mod completions;
mod coordinator;
mod coordinators;
mod demo;
mod doctor;
mod drain;
mod handover;
mod holds;
mod import;
mod init;
mod insights;
mod lane;
mod leases;
mod load;
mod logs;
mod man;
mod pause;
mod plan;
mod report;
mod restore;
mod retry;
mod run;
mod sandboxes;
#[cfg(feature = "kubernetes")]
mod scaler;
mod set;
mod status;
mod store_flags;
mod submit;
mod wait;
mod watch;
mod why;
mod worker;
mod workers;

use std::path::PathBuf;

use anyhow::Result;
use laneway_spec::{batch_file, fleet_file};
use tokio::runtime::Builder;

use crate::failure::Exit;
use crate::global::{Global, LogFormat};
use crate::out;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a batch on this machine, or go on with its unfinished run
    Run(run::Args),
    /// Write a small batch file to start from
    Init(init::Args),
    /// Check this machine: agents, logins, git, isolation, the store, cgroups and clocks
    Doctor,
    /// Check a batch file, and run nothing
    Check(check::Args),
    /// Rehearse a batch in virtual time: when it would end, what it would cost, and what would help
    Plan(plan::Args),
    /// Send a batch to a coordinator
    Submit(submit::Args),
    /// Wait for a batch to end, then report on it
    Wait(wait::Args),
    /// Show live progress of one batch, or of all that run
    Watch(watch::Args),
    /// Show the fleet at a glance, or one batch
    Status(status::Args),
    /// Report on a batch: what needs a person, every lane, the cost, and where the time went
    Report(report::Args),
    /// Find regressions, trends, flaky lanes and bottlenecks in history
    Insights(insights::Args),
    /// Say why lanes wait
    Why(why::Args),
    /// Print what a lane has printed
    Logs(logs::Args),
    /// Put the work that a lane has not landed in a folder here
    Checkout(checkout::Args),
    /// Cancel a batch, or one lane
    Cancel(cancel::Args),
    /// Run unsatisfied lanes again, and what they made skip
    Retry(retry::Args),
    /// Let a change that the guards have held go on to its merge
    Approve(approve::Args),
    /// Start nothing new in a batch, for an owner, or anywhere
    Pause(pause::Args),
    /// Go on after a pause, a tripped breaker or a deadline
    Resume(pause::Args),
    /// Change a batch's limits while it runs
    Set(set::Args),
    /// Give the fleet its accounts, owners, pools, secrets, providers and budgets
    Apply(apply::Args),
    /// List the accounts, with their usage windows and holds
    Accounts,
    /// List, set or clear holds on accounts
    Holds(holds::Args),
    /// Show what has been spent and reserved under each cap
    Budget,
    /// From inside a lane: ask before spending, take or give up permits, query its database
    #[command(subcommand)]
    Lane(lane::Call),
    /// Lead a fleet, or stand by to
    Coordinator(Box<coordinator::Args>),
    /// Run lanes for a coordinator
    Worker(worker::Args),
    /// Simulate many workers, which run nothing, to see what a coordinator can take
    Load(load::Args),
    /// List the workers
    Workers,
    /// List the running attempts
    Leases,
    /// List the sandboxes of remote lanes
    Sandboxes,
    /// Scale a Kubernetes Deployment of workers to the lanes that could run
    #[cfg(feature = "kubernetes")]
    Scaler(scaler::Args),
    /// Give a worker no new lanes
    Drain(drain::Args),
    /// Give a drained worker lanes again
    Undrain(drain::Undo),
    /// List the leader and the standbys
    Coordinators,
    /// Make the leader step down for a standby
    Handover,
    /// Save all batches, logs, checkpoints and outputs to one file, while lanes run
    Backup(backup::Args),
    /// Load a backup into an empty store
    Restore(restore::Args),
    /// Turn another format into a batch file
    #[command(subcommand)]
    Import(import::Format),
    /// Show a night in a minute, with made-up agents and the dashboard
    Demo(demo::Args),
    /// Print the JSON Schema of a batch file
    Schema {
        /// That of a fleet file instead
        #[arg(long)]
        fleet: bool,
    },
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the man pages to a folder
    Man(man::Args),
    /// Started by a worker, for itself.
    #[command(hide = true)]
    Watchdog {
        cgroup: Option<PathBuf>,
        #[arg(long)]
        sessions: Option<PathBuf>,
    },
}

impl Command {
    pub fn execute(self, global: &Global) -> Result<Exit> {
        let mut runtime = match self {
            // It forks, so it must have no other thread.
            Self::Watchdog { cgroup, sessions } => {
                return Ok(laneway_worker::watchdog::main(cgroup, sessions).map(|()| Exit::Done)?);
            }
            Self::Lane(call) => return lane::lane(call, global),
            // A large submit must not hold up the renewal of the leader's lease.
            Self::Coordinator(_) => Builder::new_multi_thread(),
            _ => Builder::new_current_thread(),
        };
        let runtime = runtime.enable_all().build()?;
        let (level, service) = match self {
            Self::Coordinator(_) => ("info", Some("laneway-coordinator")),
            // Its log is read only if it fails.
            Self::Worker(ref args) if args.batch.is_some() => ("warn", Some("laneway-worker")),
            Self::Worker(_) => ("info", Some("laneway-worker")),
            Self::Run(_) => ("error", Some("laneway-coordinator")),
            #[cfg(feature = "kubernetes")]
            Self::Scaler(_) => ("info", None),
            _ => ("error", None),
        };
        let _exporting = laneway_runtime::telemetry::init(level, global.log_format == LogFormat::Json, service);
        let exit = runtime.block_on(self.dispatch(global));
        runtime.shutdown_timeout(std::time::Duration::from_secs(1));
        exit
    }

    async fn dispatch(self, global: &Global) -> Result<Exit> {
        match self {
            Self::Run(args) => return run::run(args, global).await,
            Self::Submit(args) => return submit::submit(args, global).await,
            Self::Wait(args) => return wait::wait(args, global).await,
            Self::Init(args) => init::init(args, global)?,
            Self::Doctor => return doctor::doctor(global).await,
            Self::Check(args) => check::check(args, global)?,
            Self::Watch(args) => watch::watch(args, global).await?,
            Self::Status(args) => status::status(args, global).await?,
            Self::Report(args) => report::report(args, global).await?,
            Self::Insights(args) => insights::insights(args, global).await?,
            Self::Why(args) => why::why(args, global).await?,
            Self::Logs(args) => logs::logs(args, global).await?,
            Self::Checkout(args) => checkout::checkout(args, global).await?,
            Self::Cancel(args) => cancel::cancel(args, global).await?,
            Self::Retry(args) => retry::retry(args, global).await?,
            Self::Approve(args) => approve::approve(args, global).await?,
            Self::Plan(args) => plan::plan(args, global).await?,
            Self::Pause(args) => pause::pause(args, false, global).await?,
            Self::Resume(args) => pause::pause(args, true, global).await?,
            Self::Set(args) => set::set(args, global).await?,
            Self::Apply(args) => apply::apply(args, global).await?,
            Self::Accounts => accounts::accounts(global).await?,
            Self::Holds(args) => holds::holds(args, global).await?,
            Self::Budget => budget::budget(global).await?,
            Self::Coordinator(args) => coordinator::coordinator(*args, global).await?,
            Self::Worker(args) => worker::worker(args, global).await?,
            Self::Load(args) => load::load(args, global).await?,
            Self::Workers => workers::workers(global).await?,
            Self::Leases => leases::leases(global).await?,
            Self::Sandboxes => sandboxes::sandboxes(global).await?,
            #[cfg(feature = "kubernetes")]
            Self::Scaler(args) => scaler::scaler(args, global).await?,
            Self::Drain(args) => drain::drain(args, global).await?,
            Self::Undrain(args) => drain::undrain(args, global).await?,
            Self::Coordinators => coordinators::coordinators(global).await?,
            Self::Handover => handover::handover(global).await?,
            Self::Backup(args) => backup::backup(args, global).await?,
            Self::Restore(args) => restore::restore(args, global).await?,
            Self::Import(format) => import::import(format, global).await?,
            Self::Demo(demo) => demo::demo(demo, global).await?,
            Self::Schema { fleet: false } => out::say!("{:#}", batch_file::schema().as_value()),
            Self::Schema { fleet: true } => out::say!("{:#}", fleet_file::schema().as_value()),
            Self::Completions(args) => completions::completions(args, global),
            Self::Man(args) => man::man(args, global)?,
            Self::Watchdog { .. } | Self::Lane(_) => unreachable!("it has no runtime"),
        }
        Ok(Exit::Done)
    }
}
