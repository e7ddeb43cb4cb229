//! Prints a rehearsal, for people and as JSON.

use std::time::Duration;

use laneway_model::states::{Counts, Word, is_satisfied};
use laneway_model::text::count;
use laneway_model::time::Wall;
use laneway_model::words::insights::time;
use laneway_proto::{BatchState, Rehearsal, Remedy};
use serde_json::{Map, Value, json};

use super::json::{self, seconds};
use crate::out::{plain, say};

const PATH_SHOWN: usize = 8;

fn ends_at(rehearsal: &Rehearsal) -> Wall {
    Wall(rehearsal.started_at) + Duration::from_micros(rehearsal.took_us)
}

/// The time lost to each reason, with the longest first.
fn losses(rehearsal: &Rehearsal) -> Vec<(&String, u64)> {
    let mut losses: Vec<_> = rehearsal
        .lost_us
        .iter()
        .map(|(code, time)| (code, *time))
        .collect();
    losses.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
    losses
}

pub fn json(name: &str, rehearsal: &Rehearsal) -> Value {
    let batch = json::batch(&rehearsal.batch.clone().unwrap_or_default());
    let remedy = |remedy: &Remedy| {
        json!({
            "kind": remedy.kind,
            "change": remedy.change,
            "seconds": seconds(remedy.took_us),
            "satisfied": remedy.satisfied,
        })
    };

    json!({
        "name": name,
        "state": batch["state"],
        "ok": batch["ok"],
        "counts": batch["counts"],
        "seconds": seconds(rehearsal.took_us),
        "ends_at": ends_at(rehearsal).to_string(),
        "cost_usd": batch["cost_usd"],
        "notional_usd": batch["notional_usd"],
        "critical_path": rehearsal.critical_path,
        "critical_path_seconds": seconds(rehearsal.critical_path_us),
        "lost_seconds": losses(rehearsal).into_iter().map(|(code, time)| (code.clone(), seconds(time).into())).collect::<Map<_, _>>(),
        "waiting": batch["waiting"],
        "best_change": rehearsal.remedies.first().map(remedy),
        "changes": rehearsal.remedies.iter().map(remedy).collect::<Value>(),
        "assumptions": rehearsal.assumptions,
        "lanes_without_estimate": rehearsal.unestimated,
    })
}

pub fn print(name: &str, rehearsal: &Rehearsal) {
    let batch = rehearsal.batch.clone().unwrap_or_default();
    let verb = match batch.state() {
        BatchState::Finished => "finish",
        BatchState::Parked => "be parked",
        BatchState::Running => "be stuck",
    };

    let counts = Counts::from_wire(&batch.counts);
    let done = counts.those(is_satisfied);
    let total = counts.total();
    let is_timed = rehearsal.unestimated < total;
    let unknown = count(rehearsal.unestimated, "lane");
    let (took, end) = (time(rehearsal.took_us), ends_at(rehearsal).to_the_second());
    match rehearsal.unestimated {
        0 => say!("{name} would {verb} after {took}, at {end}"),
        _ if is_timed => say!(
            "{name} would {verb} after {took} or later: there is nothing to go by for {unknown}"
        ),
        _ => say!(
            "{name} would {verb}, but there is nothing to tell when: no lane has an `estimate`, or has run before"
        ),
    }
    say!(
        "  lanes          {done} of {total} {}",
        laneway_proto::LaneState::Succeeded.word()
    );
    say!(
        "  cost           {}",
        super::cost(batch.cost).unwrap_or("nothing".into())
    );

    let mut path = rehearsal.critical_path.clone();
    if path.len() > PATH_SHOWN {
        path.splice(
            PATH_SHOWN - 3..path.len() - 2,
            [format!("({} more)", path.len() + 1 - PATH_SHOWN)],
        );
    }

    if is_timed {
        say!(
            "  critical path  {}: {}",
            time(rehearsal.critical_path_us),
            path.join(" → ")
        );
    } else {
        say!("  longest chain  {}", path.join(" → "));
    }
    for waiting in batch
        .waiting
        .iter()
        .filter_map(|waiting| Some((waiting.lanes, waiting.reason.as_ref()?)))
    {
        say!(
            "  left over      {} ({}): {}",
            count(waiting.0, "lane"),
            waiting.1.code,
            plain(&waiting.1.message)
        );
    }

    if is_timed {
        print_what_would_help(rehearsal, done);
    }
    say!("\nAssumed: {}.", plain(&rehearsal.assumptions.join("; ")));
}

/// `done` is how many lanes are satisfied with no change.
fn print_what_would_help(rehearsal: &Rehearsal, done: u32) {
    if !rehearsal.lost_us.is_empty() {
        say!("\nTime lost, summed over the lanes that waited:");
        for (code, lost) in losses(rehearsal) {
            say!("  {code:<20} {}", time(lost));
        }
    }

    say!(
        "{}",
        if rehearsal.remedies.is_empty() {
            "\nNo one change to the fleet would help."
        } else {
            ""
        }
    );
    for (at, remedy) in rehearsal.remedies.iter().enumerate() {
        let gain = match remedy.satisfied - done {
            0 => format!("{} sooner", time(rehearsal.took_us - remedy.took_us)),
            more => format!("with {} done", count(more, "more lane")),
        };
        let rank = if at == 0 {
            "Would help most"
        } else {
            "Would also help"
        };
        say!(
            "{rank}: {}. It would end after {}, {gain}.",
            plain(&remedy.change),
            time(remedy.took_us)
        );
    }
}
