//! Makes the report of a command from its exit status.

use std::path::Path;

use laneway_model::limits::DETAIL_BYTES;
use laneway_model::text::clip;
use laneway_proto::{Ending, LaneResult, OnLost, Report, Unfit};

use crate::attempt::LaneGrant;
use crate::watchdog::Exit;

/// The guess that follows a SIGKILL, unless the worker knows the cause.
const MEMORY_GUESS: &str = ", perhaps for want of memory";

pub fn report(ending: Ending, detail: impl AsRef<str>) -> Report {
    Report {
        ending: ending.into(),
        detail: clip(detail.as_ref(), DETAIL_BYTES).into_owned(),
        ..Report::default()
    }
}

pub fn add_detail(report: &mut Report, more: &str) {
    let kept = clip(
        &report.detail,
        DETAIL_BYTES
            .saturating_sub(more.len() + 2)
            .max(DETAIL_BYTES / 2),
    );
    report.detail = if kept.is_empty() {
        more.into()
    } else {
        format!("{kept}; {more}")
    };
}

/// True if the command had no chance to say what it cost.
pub fn was_killed(exit: Exit) -> bool {
    match exit {
        Exit::Signal(_) | Exit::Code(137 | 143) | Exit::Unguarded | Exit::Expired => true,
        Exit::Code(_) | Exit::NoProgram(_) | Exit::NoFolder(_) | Exit::NoProcess(_) => false,
    }
}

pub fn of_exit(exit: Exit, program: &str, dir: &Path) -> Report {
    let cause = |errno| std::io::Error::from_raw_os_error(errno).kind();
    let (ending, detail, exit_code) = match exit {
        Exit::Code(0) => (Ending::Succeeded, String::new(), Some(0)),
        Exit::Code(code) => (Ending::Failed, format!("exit code {code}"), Some(code)),
        Exit::Signal(signal) => {
            let guess = if signal == libc::SIGKILL {
                MEMORY_GUESS
            } else {
                ""
            };
            (
                Ending::Failed,
                format!("killed by signal {signal}{}{guess}", signal_name(signal)),
                None,
            )
        }
        // A command that cannot be run is the lane's own fault, and has the exit code that a shell
        // would give it.
        Exit::NoProgram(libc::ENOENT) => (
            Ending::Failed,
            format!("command not found: {program}"),
            Some(127),
        ),
        Exit::NoProgram(errno) => (
            Ending::Failed,
            format!("cannot run {program}: {}", cause(errno)),
            Some(126),
        ),
        Exit::NoFolder(libc::ENOENT) => (
            Ending::Failed,
            format!("its worker has no folder {}", dir.display()),
            None,
        ),
        Exit::NoFolder(errno) => (
            Ending::Failed,
            format!("cannot enter {}: {}", dir.display(), cause(errno)),
            None,
        ),
        Exit::NoProcess(errno) => {
            return report(
                Ending::Error,
                format!("cannot start a process: {}", cause(errno)),
            );
        }
        Exit::Unguarded | Exit::Expired => {
            return report(Ending::Lost, "its worker's watchdog died");
        }
    };
    Report {
        exit_code,
        ..report(ending, detail)
    }
}

/// Notes that the kernel has killed a process of the attempt's sandbox for want of memory.
pub fn blame_memory(report: &mut Report, limit: u64) {
    report.detail = report.detail.replace(MEMORY_GUESS, "");
    add_detail(
        report,
        &format!(
            "its sandbox ran out of memory, of which it had {}",
            laneway_model::units::show_size(limit)
        ),
    );
}

/// Makes the report of an attempt that this worker cannot start. The attempt counts for nothing,
/// and the lane goes elsewhere.
pub fn unfit(why: Unfit) -> Report {
    let said = LaneResult {
        code: "host_busy".into(),
        retry_in_us: Some(1_000_000),
        ..LaneResult::default()
    };
    let detail = format!(
        "its worker takes no lanes while {}",
        laneway_model::words::unfit(why)
    );
    Report {
        said: Some(said.into()),
        unstarted: true,
        ..report(Ending::Deferred, detail)
    }
}

/// Notes that the attempt failed on a full disk. The lane then gets another worker, unless it is
/// not safe to repeat.
pub fn blame_disk(report: &mut Report, grant: &LaneGrant) {
    if grant.lane.policy.on_lost == OnLost::Retry && report.refused == 0 {
        report.set_ending(Ending::Error);
    }
    add_detail(report, "its worker's disk is full");
}

fn signal_name(signal: i32) -> &'static str {
    match signal {
        libc::SIGHUP => " (SIGHUP)",
        libc::SIGINT => " (SIGINT)",
        libc::SIGABRT => " (SIGABRT)",
        libc::SIGKILL => " (SIGKILL)",
        libc::SIGSEGV => " (SIGSEGV)",
        libc::SIGPIPE => " (SIGPIPE)",
        libc::SIGTERM => " (SIGTERM)",
        _ => "",
    }
}

/// Notes an ending on a span.
pub fn mark(span: &tracing::Span, ending: Ending) {
    span.record("laneway.ending", laneway_model::states::Word::word(ending));
    if matches!(
        ending,
        Ending::Failed | Ending::Error | Ending::TimedOut | Ending::Lost
    ) {
        span.record("otel.status_code", "error");
    }
}
