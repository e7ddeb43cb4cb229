//! Puts each reason in words, with any command that would end the wait.

use std::fmt;

use super::Reason;
use crate::labels::asks_for_simulation;
use crate::text::count;
use crate::units::{show_cpus, show_duration, show_size};

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dependency {
                on,
                state,
                others: 0,
            } => write!(f, "needs `{on}`, which is {state}"),
            Self::Dependency { on, state, others } => {
                write!(f, "needs `{on}`, which is {state}, and {others} more")
            }
            Self::Dependencies => write!(f, "other lanes must end first"),
            Self::Parallel { batch, limit } => {
                write!(
                    f,
                    "{batch} already runs {}, all that its `parallel: {limit}` allows; ",
                    count(*limit, "lane")
                )?;
                write!(
                    f,
                    "`laneway set {batch} parallel={}` raises it",
                    limit.saturating_mul(2)
                )
            }
            Self::NoWorker => write!(f, "no worker is connected; start one with `laneway worker`"),
            Self::NoRun { file } => {
                write!(
                    f,
                    "the worker of this run is not connected; `laneway run {file}` starts it"
                )
            }
            Self::NoLabels { labels } if asks_for_simulation(labels) => {
                write!(
                    f,
                    "no connected worker has {}; `laneway load` starts simulated ones",
                    labels.join(" and ")
                )
            }
            Self::NoLabels { labels } => write!(
                f,
                "no connected worker has {}; start one with `laneway worker --label {}`",
                labels.join(" and "),
                labels.join(" --label ")
            ),
            Self::NoAgent { agent } => write!(
                f,
                "no worker that could run it has `{agent}` on its PATH; install it on one, and check with `laneway doctor`"
            ),
            Self::NoCredential {
                agent,
                account,
                login,
            } => write!(
                f,
                "no worker with `{agent}` has {} for the account `{account}`; `laneway doctor` there says how to get one",
                if *login {
                    "a login that the lane can use"
                } else {
                    "a key in its environment"
                }
            ),
            Self::Unfit { worker, why } => {
                write!(
                    f,
                    "`{worker}` takes no lanes while {}; it comes back by itself once that is mended",
                    crate::words::unfit(*why)
                )
            }
            Self::NoNetworkLimit => write!(
                f,
                "no worker that could run it can hold it to its `network`, which takes a `bwrap` that works; `laneway doctor` there says why"
            ),
            Self::NoBwrap => write!(
                f,
                "no worker that could run it has a `bwrap` that works; `laneway doctor` there says why, and `isolate: auto` takes Landlock too"
            ),
            Self::NoIsolation => write!(
                f,
                "no worker that could run it can isolate it; `laneway doctor` there says why, and `isolate: none` runs it with all that the worker's user may do"
            ),
            Self::NoGit => write!(
                f,
                "no worker that could run it has `git` on its PATH and is up to date; install git on one, or upgrade it"
            ),
            Self::Drift {
                batch,
                package,
                why,
            } => {
                write!(
                    f,
                    "its prompt names `{package}`, where {why}; have a look, then `laneway resume {batch}`"
                )
            }
            Self::Merge(wait) => wait.fmt(f),
            Self::RedBase {
                batch,
                base,
                commit,
            } => write!(
                f,
                "`{base}` itself fails its `verify`, at {commit:.12}, and two lanes have failed on that; mend `{base}`, \
                 then `laneway resume {batch}`"
            ),
            Self::ParentUnmerged {
                batch,
                parent,
                is_held: true,
            } => {
                write!(
                    f,
                    "needs `{parent}`, whose change is held; `laneway approve {batch} {parent}` lets both go on"
                )
            }
            Self::ParentUnmerged {
                batch,
                parent,
                is_held: false,
            } => write!(
                f,
                "it builds on `{parent}`, whose pull request is not merged; merge that, then `laneway resume {batch}`"
            ),
            Self::AgentBudget { batch } => write!(
                f,
                "the agent stopped at a budget of its own, such as one in `agent_args`; `laneway resume {batch}` goes on"
            ),
            Self::Draining { worker } => {
                write!(
                    f,
                    "every worker that could run it is draining; `laneway undrain {worker}`, or start another"
                )
            }
            Self::Slots { busy, workers } => write!(
                f,
                "no slot is free ({busy} busy on {}); raise `--slots`, or add a worker",
                count(*workers, "worker")
            ),
            Self::Cpus {
                wants,
                free,
                of,
                worker,
            } => {
                let [wants, free, of] = [*wants, *free, *of].map(show_cpus);
                write!(
                    f,
                    "needs {wants} CPUs, and `{worker}` has {free} of {of} free; raise `--cpus`, or add a worker"
                )
            }
            Self::Memory {
                wants,
                free,
                of,
                worker,
            } => {
                let [wants, free, of] = [*wants, *free, *of].map(show_size);
                write!(
                    f,
                    "needs {wants}, and `{worker}` has {free} of {of} free; raise `--memory`, or add a worker"
                )
            }
            Self::ShortOfMemory { worker } => write!(
                f,
                "the machine of `{worker}` has less free memory than its `--min-free-memory`; free some, or add a worker"
            ),
            Self::Oversized {
                memory,
                worker,
                running,
            } => write!(
                f,
                "needs more {} than any worker has, so it runs alone; `{worker}` still runs {}",
                if *memory { "memory" } else { "CPUs" },
                count(*running, "lane")
            ),
            Self::KeptClear { worker } => write!(
                f,
                "`{worker}` is kept clear for a larger lane, which goes first"
            ),
            Self::RetryDelay { attempt, until } => {
                write!(f, "attempt {attempt} failed; the next may start at {until}")
            }
            Self::Deferred {
                attempt,
                code,
                until,
            } => {
                write!(
                    f,
                    "attempt {attempt} was deferred ({code}); the next may start at {until}"
                )
            }
            Self::HostBusy { worker, until } => {
                write!(
                    f,
                    "it found `{worker}` busy, and tries again at {until}, or at once on another worker"
                )
            }
            Self::Sick { worker, until } => {
                write!(f, "lanes keep ending in errors on `{worker}`, so it is ")?;
                match until {
                    Some(until) => write!(f, "out of use until {}", until.to_the_second())?,
                    None => write!(f, "being tried with one lane")?,
                }
                write!(f, "; if it is mended, `laneway undrain {worker}`")
            }
            Self::Pool { pool, items: 0 } => {
                write!(
                    f,
                    "the pool `{pool}` has no items; add one to the fleet file, and `laneway apply` it"
                )
            }
            Self::Pool { pool, items } => write!(
                f,
                "the pool `{pool}` has {} and none is free; add one to the fleet file, and `laneway apply` it",
                count(*items, "item")
            ),
            Self::Lock {
                lock,
                holder: Some((batch, lane)),
            } => write!(
                f,
                "`{lane}` of {batch} holds the lock `{lock}` until it ends; `laneway cancel {batch} {lane}` frees it"
            ),
            Self::Lock { lock, holder: None } => {
                write!(
                    f,
                    "another owner's lane holds the lock `{lock}` until it ends"
                )
            }
            Self::Account(account) => account.fmt(f),
            Self::NoAccount { names } => write!(
                f,
                "the fleet no longer has `{}` for this owner; put it in the fleet file, and `laneway apply` it",
                names.join("` or `")
            ),
            Self::Budget(short) => short.fmt(f),
            Self::Sandbox(lack) => lack.fmt(f),
            Self::WarmUp { prefix, until } => write!(
                f,
                "1 lane is warming the prefix `{prefix}`; the rest follow its `laneway lane warm`, its end, or {}",
                until.to_the_second()
            ),
            Self::MaintenanceShare {
                batch,
                share,
                starts,
                maintenance_starts,
                parked,
            } => {
                let share = f64::from(*share) / 1e6;
                write!(
                    f,
                    "maintenance has had {maintenance_starts} of {}, ",
                    count(*starts, "start")
                )?;
                if *parked {
                    write!(
                        f,
                        "all that its share of {share} allows; `laneway resume {batch}` runs the rest"
                    )
                } else {
                    write!(
                        f,
                        "and its share is {share}; `laneway set {batch} maintenance.share=1` lifts it"
                    )
                }
            }
            Self::Paused { batch, file } if file.is_empty() => {
                write!(f, "{batch} is paused; `laneway resume {batch}` goes on")
            }
            Self::Paused { file, .. } => write!(
                f,
                "the run was interrupted or paused; `laneway run {file}` goes on with it"
            ),
            Self::OwnerPaused { owner } => {
                write!(
                    f,
                    "the owner `{owner}` is paused; `laneway resume --owner {owner}` goes on"
                )
            }
            Self::OwnerGone { owner, batch } => write!(
                f,
                "the fleet file no longer gives the owner `{owner}` a token; `laneway apply` one, or `laneway cancel {batch}`"
            ),
            Self::AllPaused => write!(
                f,
                "the whole fleet is paused; `laneway resume --all` goes on"
            ),
            Self::Breaker {
                batch,
                errors,
                within,
            } => write!(
                f,
                "the breaker tripped at {} within {}; mend the cause, then `laneway resume {batch}`",
                count(*errors, "error"),
                show_duration(*within)
            ),
            Self::Deadline { batch, at } => write!(
                f,
                "the deadline passed at {}; `laneway set {batch} deadline=2h` moves it, `laneway resume {batch}` lifts it",
                at.to_the_second()
            ),
            Self::WorkerLost {
                worker,
                batch,
                lane,
            } => write!(
                f,
                "`{worker}` is out of touch and may still be running it (`on_lost: wait`); \
                 if it is gone for good, `laneway retry {batch} {lane}`"
            ),
            Self::SetAside(cause) => write!(f, "{cause}"),
            Self::Hours { hours, until } => {
                write!(
                    f,
                    "its batch's `hours` are {hours}, and begin at {}",
                    until.to_the_second()
                )
            }
            Self::Schedule { until: Some(until) } => {
                write!(
                    f,
                    "its batch's `schedule` starts it at {}",
                    until.to_the_second()
                )
            }
            Self::Schedule { until: None } => {
                write!(f, "its batch's `schedule` has no further time")
            }
            Self::ReviewBacklog { open, most } => write!(
                f,
                "`source.max_open` is {most}, with {} under way or waiting for review; merge or close one",
                count(*open, "pull request")
            ),
            Self::Issue(words) => write!(f, "{words}"),
            Self::Source { cause, .. } if cause.is_empty() => {
                write!(f, "its batch's issues are being read")
            }
            Self::Source {
                cause,
                until: Some(until),
            } => {
                write!(f, "{cause}; the next try is at {}", until.to_the_second())
            }
            Self::Source { cause, until: None } => write!(f, "{cause}"),
            Self::StoreFull => write!(
                f,
                "the coordinator's store is full, so nothing new starts until it has room"
            ),
            Self::Queued => write!(f, "it is next in line"),
        }
    }
}
