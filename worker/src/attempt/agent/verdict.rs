//! Decides how an agent's run ends its attempt.

use laneway_model::prices;
use laneway_model::time::micros;
use laneway_proto::{Ending, LaneResult, Report};

use crate::agents::Class;
use crate::attempt::outcome::report;
use crate::gateway::{Refusal, RelayTotals};
use crate::watchdog::Exit;

/// Makes the report on which the leader parks the lane, unless there is money for more.
pub fn at_the_cap() -> Report {
    Report {
        refused: 10_000,
        ..report(Ending::Failed, "the agent stopped at the cap")
    }
}

/// The Agent Client Protocol has no word for a cap or a limit. Some agents end normally on a refusal, and some
/// sleep through it. So what the relay has seen overrules the agent.
pub fn by_the_relay(
    class: Class,
    totals: &RelayTotals,
    calls_before: u32,
) -> Option<(Class, String)> {
    match &totals.rejection {
        _ if totals.refusal.is_some() => Some((Class::BudgetStop, String::new())),
        Some(rejection) => Some((
            rejection.class().unwrap_or(Class::TaskFailure),
            rejection.words(),
        )),
        None if class == Class::Success && totals.calls == calls_before => Some((
            Class::FalseSuccess,
            "it made no call through the relay".into(),
        )),
        None if class == Class::Success && totals.reached_output.is_some() => {
            Some((Class::TaskFailure, "its last answer is cut short".into()))
        }
        None => None,
    }
}

/// Makes the report for a finished run. The relay's own record goes before what the agent makes of
/// a refusal.
pub fn judge(class: Class, words: &str, exit: Exit, totals: Option<RelayTotals>) -> Report {
    let totals = totals.unwrap_or_default();
    let words = words.trim();
    let deferred = |code: &str, said: LaneResult| Report {
        said: Some(
            LaneResult {
                code: code.into(),
                ..said
            }
            .into(),
        ),
        ..report(Ending::Deferred, words)
    };

    let (exit_code, how) = match exit {
        Exit::Code(code) => (Some(code), format!("exit code {code}")),
        other => (
            None,
            crate::attempt::outcome::of_exit(other, "", "".as_ref()).detail,
        ),
    };

    let class = match (
        class,
        totals.rejection.and_then(|rejection| rejection.class()),
    ) {
        // Only the agent's words tell which window is full, and until when.
        (Class::UsageLimit(_), Some(Class::Transient { rate_limited: true })) | (_, None) => class,
        (Class::TaskFailure | Class::Transient { .. } | Class::UsageLimit(_), Some(by_status)) => {
            by_status
        }
        (_, Some(_)) => class,
    };

    let verdict = match (totals.refusal, totals.lacked, class) {
        (Some(Refusal::Unpriced(model)), ..) => report(
            Ending::Failed,
            format!("it is under a cap, and {}", prices::unknown(&model)),
        ),
        (Some(Refusal::Money(wanted)), ..)
        | (None, Some(wanted), Class::TaskFailure | Class::Transient { .. }) => Report {
            refused: wanted.0.max(1),
            ..at_the_cap()
        },
        (.., Class::Success) => report(Ending::Succeeded, ""),
        (.., Class::FalseSuccess) => report(
            Ending::Error,
            format!("the agent reported success, but {words}"),
        ),
        (.., Class::TaskFailure) => report(
            Ending::Failed,
            match totals.reached_output {
                Some(most) => format!(
                    "a reply reached the relay's limit of {most} tokens, which `max_output` under `prices` raises: {words}"
                ),
                None => words.into(),
            },
        ),
        (.., Class::UsageLimit(limit)) => deferred(
            "usage_limit",
            LaneResult {
                retry_at: limit.resets_at.map_or(0, |at| at.0),
                ..LaneResult::default()
            },
        ),
        (.., Class::Transient { rate_limited: true }) => deferred(
            "rate_limit",
            LaneResult {
                retry_in_us: totals.retry_after.map(micros),
                ..LaneResult::default()
            },
        ),
        (
            ..,
            Class::Transient {
                rate_limited: false,
            },
        ) => deferred("transient", LaneResult::default()),
        (.., Class::OutOfCredits) => deferred("out_of_credit", LaneResult::default()),
        (.., Class::BadCredential) => deferred("bad_credential", LaneResult::default()),
        (.., Class::BudgetStop) => Report {
            own_budget: true,
            ..deferred("budget", LaneResult::default())
        },
        (.., Class::Killed) => report(
            Ending::Failed,
            format!("the agent was stopped from outside ({how})"),
        ),
        (.., Class::LaunchError | Class::ResumeFailed) => {
            let cause = words
                .lines()
                .rfind(|line| line.to_lowercase().contains("error"))
                .or(words.lines().last());
            report(
                Ending::Error,
                format!(
                    "the agent gave no result ({how}): {}",
                    cause.unwrap_or("it said nothing")
                ),
            )
        }
    };
    Report {
        exit_code,
        ..verdict
    }
}
