//! A subscription's usage windows: readings, the share of a window that one lane takes, and the
//! room that is left.

use std::time::Duration;

use laneway_model::limits::WINDOWS;
use laneway_model::reason::Bar;
use laneway_model::settings::Settings;
use laneway_model::time::Wall;
use laneway_model::units::Percent;
use laneway_proto::{AccountRecord, AccountSpec, Ending, Reading, Window};

use crate::rules::verdict::Verdict;
use crate::state::Fleet;

/// Two readings whose resets are this close are of one window.
const SAME_RESET: Duration = Duration::from_secs(60);
/// What grew while no lane ran for this long was somebody else's use.
const UNWATCHED: Duration = Duration::from_secs(600);
/// A new window starts with a share learned from at most this many lanes.
const REMEMBERED_LANES: u32 = 64;

/// A reading lapses at its reset.
pub fn used(window: &Window, now: Wall) -> Percent {
    Percent(if Wall(window.resets_at) > now {
        window.used
    } else {
        0
    })
}

/// What one lane takes of a window. Each window has its own share, since a lane takes less of a
/// week than of five hours.
pub fn share(fleet: &Fleet, account: &AccountSpec, window: Option<&Window>) -> Percent {
    let learned = window.filter(|window| window.half_lanes > 0);
    let learned = learned.map(|window| {
        let (lanes, mean) = (
            f64::from(window.half_lanes) / 2.0,
            window.growth as f64 * 2.0 / f64::from(window.half_lanes),
        );
        // An empty window is filled in one go, so a mean that is too low cuts many lanes off. Lanes
        // differ by about half their mean, which makes this one standard error.
        (mean * (1.0 + 0.5 / lanes.max(4.0).sqrt())).ceil() as u64
    });
    // At `max_used` one lane still fits an empty window, so learning can go on.
    let learned = learned
        .unwrap_or(fleet.settings().lane_share.0.into())
        .min(fleet.max_used(account).0.into());
    Percent(account.lane_share.unwrap_or((learned as u32).max(1)))
}

/// The window that has no room for one more lane, if there is one. Of several, it is the one that
/// resets last.
pub fn lack_of_room(
    fleet: &Fleet,
    account: &AccountSpec,
    record: &AccountRecord,
    running: u32,
    now: Wall,
) -> Option<Bar> {
    let max_used = fleet.max_used(account);
    let lack = |name: &str, window: Option<&Window>| {
        let (used, share) = (
            window.map_or(Percent(0), |window| used(window, now)),
            share(fleet, account, window),
        );
        let resets_at = window
            .map(|window| Wall(window.resets_at))
            .filter(|at| *at > now);
        let fits = u64::from(used.0) + u64::from(running + 1) * u64::from(share.0)
            <= u64::from(max_used.0);
        (!fits).then(|| Bar::Room {
            window: name.into(),
            used,
            share,
            max_used,
            resets_at,
        })
    };
    match &record.windows {
        _ if !account.subscription => None,
        windows if windows.is_empty() => lack("", None),
        windows => windows
            .iter()
            .filter_map(|(name, window)| lack(name, Some(window)))
            .max_by_key(Bar::until),
    }
}

/// Adds an ended attempt's readings to its account's record, and counts the attempt among the
/// causes of growth.
pub fn read(record: &mut AccountRecord, verdict: &Verdict, settings: &Settings) {
    let started_at = verdict.lease.started_at;
    let now = verdict.ended_at();
    if verdict.attempt.ending() != Ending::Deferred {
        for window in record.windows.values_mut() {
            // Of a lane that was under way when watching began, about half is still to be seen.
            let halves = if started_at < Wall(window.watched_since) {
                1
            } else {
                2
            };
            window.unread_half_lanes = window.unread_half_lanes.saturating_add(halves).min(1 << 20);
        }
    }

    for (name, reading) in verdict
        .result
        .readings
        .iter()
        .filter(|(_, reading)| Wall(reading.resets_at) > started_at)
    {
        let has_room = record.windows.len() < WINDOWS;
        match record.windows.get_mut(name) {
            Some(window) if is_older(reading, started_at, window, now) => {}
            Some(window) => advance(window, reading, started_at, now),
            None if has_room => {
                _ = record
                    .windows
                    .insert(name.clone(), first(reading, now, settings))
            }
            None => {}
        }
    }
}

/// The share that learning starts from counts as one lane.
fn first(reading: &Reading, now: Wall, settings: &Settings) -> Window {
    let (used, resets_at, growth) = (
        reading.used,
        reading.resets_at,
        settings.lane_share.0.into(),
    );
    Window {
        used,
        resets_at,
        read_at: now.0,
        growth,
        half_lanes: 2,
        unread_half_lanes: 0,
        watched_since: now.0,
    }
}

fn is_next_window(reading: &Reading, window: &Window, now: Wall) -> bool {
    let later = Wall(reading.resets_at) - Wall(window.resets_at);
    later > SAME_RESET || (Wall(window.resets_at) <= now && Wall(reading.resets_at) > now)
}

/// Use only grows within a window, so a lower figure is the older one, unless its attempt began
/// after the other was read.
fn is_older(reading: &Reading, started_at: Wall, window: &Window, now: Wall) -> bool {
    let has_lapsed = Wall(reading.resets_at) <= now && Wall(window.resets_at) > now;
    let of_earlier_window =
        has_lapsed || Wall(window.resets_at) - Wall(reading.resets_at) > SAME_RESET;
    let lower = reading.used < window.used && started_at < Wall(window.read_at);
    of_earlier_window || (lower && !is_next_window(reading, window, now))
}

fn advance(window: &mut Window, reading: &Reading, started_at: Wall, now: Wall) {
    let is_next = is_next_window(reading, window, now);
    // Old lanes are forgotten only between windows, since within a window growth runs ahead of the
    // lanes that have ended.
    while is_next && window.half_lanes > 2 * REMEMBERED_LANES {
        window.growth /= 2;
        window.half_lanes /= 2;
    }
    let (before, known_at) = if is_next {
        (0, Wall(window.resets_at).min(now))
    } else {
        (window.used, Wall(window.read_at))
    };
    let lanes = std::mem::take(&mut window.unread_half_lanes);
    if started_at - known_at > UNWATCHED || reading.used < before {
        window.watched_since = now.0;
    } else {
        window.growth += u64::from(reading.used - before);
        window.half_lanes = window.half_lanes.saturating_add(lanes);
    }
    window.used = reading.used;
    window.resets_at = reading.resets_at;
    window.read_at = now.0.max(window.read_at);
}
