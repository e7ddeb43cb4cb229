//! `laneway run` runs one batch with a coordinator in this process and a detached worker.

mod awake;
mod checks;
mod earlier;
mod worker;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use laneway_coordinator::Tokens;
use laneway_core::{Config, Fleet, Mode};
use laneway_model::states::Counts;
use laneway_model::text::count;
use laneway_model::units::parse_duration;
use laneway_proto::{Rerun, SubmitHeader, Verb};
use laneway_runtime::state_dir::StateDir;
use laneway_runtime::system::random_uid;
use laneway_spec::batch_file::{BatchFile, shell_word};
use laneway_worker::agents;
use worker::LocalWorker;

use super::worker::{ExecutionFlags, ResourceFlags};
use super::{apply, submit};
use crate::batch_file::{self, CacheFlags, OverrideFlags};
use crate::client::{Access, Client};
use crate::dashboard;
use crate::failure::Exit;
use crate::global::{Global, Target};
use crate::in_process::InProcess;
use crate::out::{self, Decoder, note};
use crate::show::follow::{Event, Follower, Milestone};
use crate::show::progress::Progress;
use crate::show::{log, report};
use crate::signals::{Signals, StopSignal};

#[derive(clap::Args)]
pub struct Args {
    /// The batch file, or - for standard input
    #[arg(default_value = batch_file::USUAL)]
    file: PathBuf,
    #[command(flatten)]
    resources: ResourceFlags,
    #[command(flatten)]
    execution: ExecutionFlags,
    /// Apply this fleet file first. It stays in force for later runs in this state folder
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
    /// Go on with this file's last run even if it finished, keeping what is satisfied
    #[arg(long, conflicts_with = "new")]
    resume: bool,
    /// Start a new run, and cancel this file's unfinished one unless another `run` is at it
    #[arg(long)]
    new: bool,
    /// With a `source`: end once nothing can go on without a person, as for cron and CI
    #[arg(long)]
    until_idle: bool,
    #[command(flatten)]
    overrides: OverrideFlags,
    #[command(flatten)]
    cache: CacheFlags,
    /// Serve the dashboard and /metrics here while the batch runs, as in 127.0.0.1:8080
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Whose output is shown: all lanes' as each ends, the last lines of those that fail, or none
    #[arg(long, value_enum, value_name = "WHOSE", default_value = "errors")]
    output_logs: OutputLogs,
    /// How long finished batches in the state folder are kept
    #[arg(long, env = "LANEWAY_RETENTION", value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
    retention: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum OutputLogs {
    All,
    Errors,
    None,
}

pub async fn run(args: Args, global: &Global) -> Result<Exit> {
    let mut file = batch_file::read(&args.file, &args.overrides)?;
    checks::labels(&file, &args.resources)?;
    checks::programs(&file)?;
    checks::isolation(&file, &global.state_dir()?)?;
    if !std::mem::take(&mut file.settings.schedule).is_empty() {
        note!("note: `run` runs the batch once, now; `laneway submit` keeps its `schedule`");
    }
    let fleet = args
        .fleet
        .as_deref()
        .map(crate::fleet_file::read)
        .transpose()?;
    if let Some(fleet) = &fleet {
        batch_file::check_against(&file, fleet, true)?;
    }
    if args.resume && file.path.is_none() {
        bail!(
            "--resume finds the last run by its file's path, and standard input has none; save the batch to a file"
        );
    }

    file.settings.cache = args.cache.policy(&file.lanes, true)?;
    batch_file::prepare_to_send(&mut file).await?;
    checks::source(&file, fleet.is_some())?;
    if global.names_a_coordinator() {
        let fact = "`run` uses this machine alone; `laneway submit --wait` runs a batch on the coordinator that is named";
        if global.has_coordinator_flag {
            bail!("{fact}");
        }
        note!("note: {fact}");
    }

    let state = global.state_dir()?;
    if !state.claim_for_embedded() {
        note!(
            "note: commands in this state folder talk to its fleet on etcd; for this run, add `--coordinator local`"
        );
    }

    // The batch that has just finished must still be there for its report.
    let retention = args.retention.max(Duration::from_secs(60));
    let mut dashboard = None;
    if let Some(address) = &args.http {
        let host = laneway_worker::machine::host_name();
        let tokens = Tokens::find(&state)?;
        let (_, url) = dashboard
            .insert(dashboard::open(address, &host, None, tokens.clone(), global.trust()?).await?);
        note!("{}", dashboard::link_line(url, &tokens, &state));
    }

    // Finished batches leave the store at once, since each `run` loads all of the store and may
    // follow hard on another.
    let config = Config {
        mode: Mode::OneMachine,
        retention,
        archive_after: Duration::from_secs(1),
        ..Config::default()
    };
    let mut coordinator =
        InProcess::lead_or_stand_by(&state, config, args.execution.cache_size, dashboard)?;

    // Yielding lets the coordinator open its socket, so that the first call need not be made twice.
    tokio::task::yield_now().await;
    let exit = tokio::select! {
        biased;
        failure = coordinator.failure() => return Err(failure),
        exit = drive(&args, file, fleet, &state, global.json) => exit,
    };

    coordinator.stop().await;
    exit
}

fn header(args: &Args, file: &BatchFile) -> SubmitHeader {
    let mut only = args.overrides.only.clone();
    only.sort();
    only.dedup();
    let path = file
        .path
        .as_ref()
        .map_or("-".into(), |path| shell_word(&path.to_string_lossy()));
    let rerun = if args.resume {
        Rerun::Resume
    } else if args.new || file.path.is_none() {
        Rerun::New
    } else {
        Rerun::IfUnfinished
    };

    SubmitHeader {
        settings: Some(laneway_proto::BatchSettings {
            dir: file.folder.to_string_lossy().into(),
            ..file.settings.clone()
        }),
        key: random_uid(),
        origin: only
            .iter()
            .fold(path, |origin, lane| format!("{origin} --only {lane}")),
        rerun: rerun.into(),
        offers: agents::offers(),
        ..SubmitHeader::default()
    }
}

async fn drive(
    args: &Args,
    file: BatchFile,
    fleet: Option<Fleet>,
    state: &StateDir,
    json: bool,
) -> Result<Exit> {
    let mut client = Client::to(
        Target::embedded(state.clone()),
        Access::Live,
        Some(Duration::from_secs(15 * 60)),
    );
    let mut signals = Signals::catch()?;
    let submit = async {
        let header = header(args, &file);
        earlier::refuse_renamed(&mut client, state, &file, args.new).await?;
        if let Some(fleet) = fleet {
            apply::for_run(&mut client, fleet.spec(), &header.origin).await?;
        }
        if args.new {
            earlier::cancel_unfinished(&mut client, state, &header.origin).await?;
        }
        submit::send(&mut client, header, file.lanes).await
    };

    let submitted = tokio::select! {
        submitted = submit => submitted?,
        _ = signals.next() => bail!("interrupted before the batch started; the same command goes on with it"),
    };
    let batch = &submitted.batch;

    for line in &submitted.payers {
        note!("{line}");
    }

    let mut worker = LocalWorker::new(
        state,
        &submitted,
        [args.resources.flags(), args.execution.flags()].concat(),
    );
    let adopted = !worker.start_if_absent()?;
    if submitted.existing {
        let counts = crate::show::counts(&client.summary(batch).await?);
        note!(
            "continuing {batch}: {counts}{}",
            if adopted {
                "; its worker is still there"
            } else {
                ""
            }
        );
    }

    out::warn(&submitted.warnings);
    if adopted && !worker.has_the_flags_asked_for() {
        note!(
            "warning: that worker keeps the --slots, --memory and other such flags that it was started with"
        );
    }

    let mut watcher = Watcher {
        client,
        batch,
        progress: Progress::new(false),
        output: args.output_logs,
        json,
        interrupts: 0,
        until_idle: args.until_idle,
    };
    tokio::select! {
        over = watcher.until_over(Follower::new(batch, !submitted.existing), &mut signals) => over?,
        failure = worker.keep_alive() => return Err(failure),
        never = awake::keep() => match never {},
    }

    let Watcher {
        mut client,
        progress,
        ..
    } = watcher;
    drop(progress);
    let style = report::Style {
        json,
        output: args.output_logs != OutputLogs::None,
        advice: true,
    };
    let reported = report::print(&mut client, batch, style).await;
    // An open batch rests between two `run`s as it does after Ctrl-C, and its worker leaves.
    if client.summary(batch).await?.source.is_some() {
        client.change(Verb::Interrupt, batch, None).await?;
    }
    worker.wait_for_exit().await;
    earlier::warn_of_unattended(&mut client, state).await?;
    Ok(report::exit_for(&reported?))
}

struct Watcher<'a> {
    client: Client,
    batch: &'a str,
    progress: Progress,
    output: OutputLogs,
    json: bool,
    interrupts: u32,
    until_idle: bool,
}

impl Watcher<'_> {
    async fn until_over(&mut self, mut follower: Follower, signals: &mut Signals) -> Result<()> {
        let mut running = 0;
        loop {
            let update = tokio::select! {
                update = follower.next(&mut self.client) => update?,
                signal = signals.next() => {
                    self.interrupt(signal, running).await?;
                    continue;
                }
            };

            running = Counts::from_wire(&update.batch.counts)[laneway_proto::LaneState::Running];
            self.progress.print_events(&update);
            for event in update
                .events
                .iter()
                .filter(|event| matches!(event.milestone, Milestone::Pushed | Milestone::Ended))
            {
                if self.output == OutputLogs::All {
                    self.print_output(event).await?;
                }
            }

            let is_idle = update
                .batch
                .source
                .as_ref()
                .is_some_and(|source| source.is_idle);
            if update.over || (self.until_idle && is_idle && update.is_complete) {
                return Ok(());
            }

            self.progress.draw([&update]);
        }
    }

    async fn interrupt(&mut self, signal: StopSignal, running: u32) -> Result<()> {
        self.interrupts += 1;
        let (verb, words) = if signal == StopSignal::Interrupt && self.interrupts == 1 {
            let lanes = count(running, "lane");
            (
                Verb::Pause,
                format!("starting nothing new, and waiting for {lanes}; Ctrl-C again stops them"),
            )
        } else {
            (Verb::Interrupt, "stopping the lanes".into())
        };

        self.client.change(verb, self.batch, None).await?;
        self.progress.print_above(|| note!("{words}"));
        Ok(())
    }

    async fn print_output(&mut self, Event { lane, attempt, .. }: &Event) -> Result<()> {
        let mut reader = log::LogReader::new(self.batch, &lane.id, attempt.number);
        let mut decoder = Decoder::default();
        let mut pending = String::new();
        let mut ended = attempt.log_bytes == Some(0) && attempt.origin().is_none();

        while !ended {
            let piece = reader.next(&mut self.client).await?;
            ended = piece.data.is_empty();
            pending += &if ended {
                decoder.finish()
            } else {
                decoder.push(&piece.data)
            };
            // A line is held back until it ends, unless it grows past 1 MiB.
            let whole = pending.rfind('\n').map_or(0, |newline| newline + 1);
            let whole = if ended || pending.len() - whole > 1 << 20 {
                pending.len()
            } else {
                whole
            };
            let text = log::marked(&format!("{} | ", lane.id), pending.drain(..whole).as_str());
            self.progress.print_above(|| {
                if self.json {
                    out::write_stderr(text.as_bytes())
                } else {
                    out::write(text.as_bytes())
                }
            });
        }
        Ok(())
    }
}
