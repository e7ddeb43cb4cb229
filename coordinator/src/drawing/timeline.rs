//! Attempts as bars, by worker. Where there are too many, those that lie close together share one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use laneway_proto::{Ending, Timeline, TimelineBar, TimelineRow};

use laneway_core::sketch::{AttemptSpan, Sketch};

const ROWS: usize = 24;
const TRACKS: usize = 72;
const TRACKS_IN_A_ROW: usize = 16;
/// Up to this many attempts each get their own bar. More attempts are merged into about this many
/// bars.
const BARS: usize = 2500;

fn urgency(ending: Ending) -> u8 {
    match ending {
        Ending::Failed | Ending::Error | Ending::TimedOut | Ending::NeedsHuman | Ending::Lost => 3,
        Ending::None => 2,
        Ending::Deferred | Ending::Blocked | Ending::Stopped => 1,
        Ending::Succeeded | Ending::NotNeeded | Ending::Split => 0,
    }
}

struct Pen<'a> {
    sketch: &'a Sketch,
    critical: &'a [bool],
    /// Attempts that start within this time may share a bar.
    grain: i64,
}

impl Pen<'_> {
    /// Lays out one row. An attempt takes the first free track. If no track is free, it overlaps
    /// the track that is free soonest.
    fn row(
        &self,
        name: String,
        mut attempts: Vec<&AttemptSpan>,
        most_tracks: usize,
    ) -> TimelineRow {
        attempts.sort_unstable_by_key(|attempt| (attempt.from, attempt.lane));
        let (mut bars, mut lasts) = (Vec::<TimelineBar>::new(), Vec::<usize>::new());
        for attempt in attempts {
            let free = lasts.iter().position(|&last| bars[last].to <= attempt.from);
            let soonest = || {
                (0..lasts.len())
                    .min_by_key(|&track| bars[lasts[track]].to)
                    .filter(|_| lasts.len() == most_tracks)
            };
            let track = free.or_else(soonest).unwrap_or(lasts.len());
            let (is_brief, critical) = (
                attempt.to - attempt.from < self.grain,
                self.critical[attempt.lane.as_usize()],
            );
            let lane = || self.sketch.plan.lane(attempt.lane).id.to_string();
            match lasts.get(track).map(|&last| &mut bars[last]) {
                Some(bar)
                    if attempt.from - bar.from < self.grain && (is_brief || free.is_none()) =>
                {
                    if urgency(attempt.ending) > urgency(bar.ending()) {
                        (bar.lane, bar.ending) = (lane(), attempt.ending.into());
                    }
                    (bar.to, bar.attempts) = (bar.to.max(attempt.to), bar.attempts + 1);
                    (bar.cached, bar.critical) = (
                        bar.cached && attempt.is_a_cache_hit,
                        bar.critical || critical,
                    );
                }
                _ => {
                    lasts.resize(lasts.len().max(track + 1), 0);
                    lasts[track] = bars.len();
                    let AttemptSpan {
                        from,
                        to,
                        ending,
                        is_a_cache_hit: cached,
                        ..
                    } = *attempt;
                    bars.push(TimelineBar {
                        track: track as u32,
                        from,
                        to,
                        attempts: 1,
                        lane: lane(),
                        ending: ending.into(),
                        cached,
                        critical,
                    });
                }
            }
        }
        TimelineRow {
            name,
            tracks: lasts.len() as u32,
            bars,
        }
    }
}

pub fn draw(sketch: &Sketch, critical: &[bool]) -> Timeline {
    let Sketch {
        from,
        attempts,
        spells,
        ..
    } = sketch;
    let mut by_worker = BTreeMap::<_, Vec<_>>::new();
    attempts
        .iter()
        .for_each(|attempt| by_worker.entry(&*attempt.worker).or_default().push(attempt));
    let mut rows: Vec<_> = by_worker
        .into_iter()
        .map(|(name, attempts)| (name.to_owned(), attempts))
        .collect();
    if rows.len() > ROWS {
        rows.sort_by_key(|(_, attempts)| Reverse(attempts.len()));
        let others = rows.split_off(ROWS - 1);
        rows.push((
            format!("{} others", others.len()),
            others
                .into_iter()
                .flat_map(|(_, attempts)| attempts)
                .collect(),
        ));
    }
    let tracks = (TRACKS / rows.len().max(1)).min(TRACKS_IN_A_ROW);
    let to = attempts
        .iter()
        .map(|attempt| attempt.to)
        .fold(sketch.to.max(*from), i64::max);
    let grain = if attempts.len() <= BARS {
        0
    } else {
        (to - from) / (BARS / (tracks * rows.len())) as i64 + 1
    };
    let pen = Pen {
        sketch,
        critical,
        grain,
    };
    let on_the_path = attempts
        .iter()
        .filter(|attempt| critical[attempt.lane.as_usize()])
        .collect();
    Timeline {
        from: *from,
        to,
        workers: rows
            .into_iter()
            .map(|(name, attempts)| pen.row(name, attempts, tracks))
            .collect(),
        critical_path: Some(pen.row("critical path".into(), on_the_path, 1)),
        waits: spells.clone(),
    }
}
