//! Lists the commands, and runs the chosen command in the runtime that it needs.

mod accounts;
mod apply;
mod approve;
mod backup;
mod batches;
mod budget;
mod cache;
mod cancel;
mod check;
mod checkout;
mod completions;
mod coordinator;
mod coordinators;
mod delete;
mod demo;
mod diff;
mod doctor;
mod drain;
mod handover;
mod holds;
mod import;
mod inbox;
mod init;
mod insights;
mod lane;
mod leases;
mod load;
mod logs;
mod man;
mod mcp;
mod pause;
mod plan;
mod queue;
mod report;
mod restore;
mod retry;
mod run;
mod sandboxes;
#[cfg(feature = "kubernetes")]
mod scaler;
mod schema;
mod set;
mod status;
mod store_flags;
mod submit;
mod tell;
mod wait;
mod watch;
mod why;
mod worker;
mod workers;

use std::path::PathBuf;
use std::pin::Pin;

use anyhow::Result;
use tokio::runtime::Builder;

use crate::failure::Exit;
use crate::global::{Global, LogFormat};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a batch on this machine, or go on with its unfinished run
    Run(run::Args),
    /// Write a batch file: in a clone, one that works through the repository's issues
    Init(init::Args),
    /// Check this machine: agents, logins, git, isolation, the store, cgroups and clocks
    Doctor(doctor::Args),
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
    /// List all that needs a person, oldest first, each with what clears it
    Inbox(inbox::Args),
    /// Take failed lanes and questions out of the inbox
    Dismiss(inbox::Dismissal),
    /// List batches, finished ones too
    Batches(batches::Args),
    /// Print what a lane has changed, also while it runs
    Diff(diff::Args),
    /// Answer a lane, or redirect an agent while it runs
    Tell(tell::Args),
    /// Remove a finished batch for good, with its logs
    Delete(delete::Args),
    /// Clear the cache
    #[command(subcommand)]
    Cache(cache::CacheCommand),
    /// Offer the inbox and the steering commands to your own agent, over MCP on standard input
    Mcp(mcp::Args),
    /// Say why lanes wait
    Why(why::Args),
    /// Print what a lane has printed
    Logs(logs::Args),
    /// Put a lane's work in a folder here, from whichever worker has it
    Checkout(checkout::Args),
    /// Cancel a batch, or one lane
    Cancel(cancel::Args),
    /// Run unsatisfied lanes again, and what they made skip
    Retry(retry::Args),
    /// Let a change go on that the guards or its reviewers have held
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
    Lane(lane::LaneCommand),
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
    /// Show the merge queues: their changes, the candidates under test, and what each waits for
    Queue(queue::Args),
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
    /// Print the JSON Schema of a batch file, a fleet file or a command's output
    Schema(schema::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the man pages to a folder, or print the same as Markdown
    Man(man::Args),
    /// Started by a worker, for itself.
    #[command(hide = true)]
    Watchdog {
        cgroup: Option<PathBuf>,
        #[arg(long)]
        sessions: Option<PathBuf>,
    },
}

/// A command that is ready to run on an async runtime.
type CommandFuture<'a> = Pin<Box<dyn Future<Output = Result<Exit>> + 'a>>;

/// How the process is set up for a command.
struct Setup {
    log_level: &'static str,
    /// The name under which traces are exported, if the command has any.
    service: Option<&'static str>,
    is_multi_threaded: bool,
}

impl Command {
    pub fn execute(self, global: &Global) -> Result<Exit> {
        let mut setup = Setup::CLIENT;
        let command = match self {
            // The watchdog forks, so it must have no runtime and no other thread.
            Self::Watchdog { cgroup, sessions } => {
                laneway_worker::watchdog::main(cgroup, sessions)?;
                return Ok(Exit::Done);
            }
            Self::Lane(call) => return lane::lane(call, global),
            Self::Run(args) => {
                setup = Setup::RUN;
                boxed(run::run(args, global))
            }
            Self::Submit(args) => boxed(submit::submit(args, global)),
            Self::Wait(args) => boxed(wait::wait(args, global)),
            Self::Init(args) => boxed(init::init(args, global)),
            Self::Doctor(args) => boxed(doctor::doctor(args, global)),
            Self::Check(args) => boxed(async { check::check(args, global) }),
            Self::Watch(args) => boxed(watch::watch(args, global)),
            Self::Status(args) => boxed(status::status(args, global)),
            Self::Report(args) => boxed(report::report(args, global)),
            Self::Insights(args) => boxed(insights::insights(args, global)),
            Self::Why(args) => boxed(why::why(args, global)),
            Self::Logs(args) => boxed(logs::logs(args, global)),
            Self::Checkout(args) => boxed(checkout::checkout(args, global)),
            Self::Cancel(args) => boxed(cancel::cancel(args, global)),
            Self::Retry(args) => boxed(retry::retry(args, global)),
            Self::Approve(args) => boxed(approve::approve(args, global)),
            Self::Plan(args) => boxed(plan::plan(args, global)),
            Self::Pause(args) => boxed(pause::pause(args, false, global)),
            Self::Resume(args) => boxed(pause::pause(args, true, global)),
            Self::Set(args) => boxed(set::set(args, global)),
            Self::Apply(args) => boxed(apply::apply(args, global)),
            Self::Accounts => boxed(accounts::accounts(global)),
            Self::Holds(args) => boxed(holds::holds(args, global)),
            Self::Budget => boxed(budget::budget(global)),
            Self::Coordinator(args) => {
                setup = Setup::COORDINATOR;
                boxed(coordinator::coordinator(*args, global))
            }
            Self::Worker(args) => {
                setup = if args.batch.is_some() {
                    Setup::WORKER_OF_A_RUN
                } else {
                    Setup::WORKER
                };
                boxed(worker::worker(args, global))
            }
            Self::Load(args) => boxed(load::load(args, global)),
            Self::Workers => boxed(workers::workers(global)),
            Self::Queue(args) => boxed(queue::queue(args, global)),
            Self::Leases => boxed(leases::leases(global)),
            Self::Sandboxes => boxed(sandboxes::sandboxes(global)),
            #[cfg(feature = "kubernetes")]
            Self::Scaler(args) => {
                setup = Setup {
                    log_level: "info",
                    ..Setup::CLIENT
                };
                boxed(scaler::scaler(args, global))
            }
            Self::Drain(args) => boxed(drain::drain(args, global)),
            Self::Undrain(args) => boxed(drain::undrain(args, global)),
            Self::Coordinators => boxed(coordinators::coordinators(global)),
            Self::Handover => boxed(handover::handover(global)),
            Self::Backup(args) => boxed(backup::backup(args, global)),
            Self::Restore(args) => boxed(restore::restore(args, global)),
            Self::Import(format) => boxed(import::import(format, global)),
            Self::Demo(demo) => boxed(demo::demo(demo, global)),
            Self::Schema(args) => boxed(async { schema::schema(args) }),
            Self::Inbox(args) => boxed(inbox::inbox(args, global)),
            Self::Dismiss(args) => boxed(inbox::dismiss(args, global)),
            Self::Batches(args) => boxed(batches::batches(args, global)),
            Self::Diff(args) => boxed(diff::diff(args, global)),
            Self::Tell(args) => boxed(tell::tell(args, global)),
            Self::Delete(args) => boxed(delete::delete(args, global)),
            Self::Cache(cache::CacheCommand::Clear) => boxed(cache::clear(global)),
            Self::Mcp(args) => boxed(mcp::mcp(args, global)),
            Self::Completions(args) => boxed(async {
                completions::completions(args, global);
                Ok(())
            }),
            Self::Man(args) => boxed(async { man::man(args, global) }),
        };

        setup.run(command, global)
    }
}

fn boxed<'a>(command: impl Future<Output = Result<impl Into<Exit>>> + 'a) -> CommandFuture<'a> {
    Box::pin(async { command.await.map(Into::into) })
}

impl Setup {
    const CLIENT: Self = Self {
        log_level: "error",
        service: None,
        is_multi_threaded: false,
    };
    const RUN: Self = Self {
        service: Some("laneway-coordinator"),
        ..Self::CLIENT
    };
    /// A large submit must not hold up the renewal of the leader's lease, so it has several
    /// threads.
    const COORDINATOR: Self = Self {
        log_level: "info",
        is_multi_threaded: true,
        ..Self::RUN
    };
    const WORKER: Self = Self {
        log_level: "info",
        service: Some("laneway-worker"),
        ..Self::CLIENT
    };
    /// This worker's log is read only if the worker fails.
    const WORKER_OF_A_RUN: Self = Self {
        log_level: "warn",
        ..Self::WORKER
    };

    fn run(self, command: CommandFuture<'_>, global: &Global) -> Result<Exit> {
        let mut builder = if self.is_multi_threaded {
            Builder::new_multi_thread()
        } else {
            Builder::new_current_thread()
        };
        // Each pooled thread keeps a few megabytes of freed memory, and steady work wakes them in turn. With
        // the usual 10 s, the pool would stay as large as its largest burst.
        builder.thread_keep_alive(std::time::Duration::from_millis(20));
        let runtime = builder.enable_all().build()?;
        let _exporting = laneway_runtime::telemetry::init(
            self.log_level,
            global.log_format == LogFormat::Json,
            self.service,
        );

        let exit = runtime.block_on(command);
        runtime.shutdown_timeout(std::time::Duration::from_secs(1));
        exit
    }
}
