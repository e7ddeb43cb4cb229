//! Shows a batch's progress: drawn live on a terminal, and as plain lines anywhere else.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use console::{Term, style};
use laneway_model::lane::Role;
use laneway_model::reason::Code;
use laneway_model::states::{Counts, Word, is_final};
use laneway_model::units::show_duration;
use laneway_proto::{BatchView, Ending, LaneState, LaneView};

use super::follow::{Event, Milestone, Update};
use crate::out::{self, plain};

const RUNNING_SHOWN: usize = 8;

pub struct Progress {
    to_stdout: bool,
    /// The lines that are redrawn in place. Only a terminal has them.
    screen: Option<Screen>,
    /// The batches and reason codes that plain lines have named, so that each is named once.
    shown_reasons: BTreeSet<(String, String)>,
    /// By batch: what plain lines have last said of its source and its schedule.
    shown_standing: BTreeMap<String, Vec<String>>,
    /// By batch and fence, what each agent was last shown doing, so that plain lines show only
    /// changes.
    shown_activities: BTreeMap<(String, u64), String>,
    /// True if several batches share these lines, so each line must name its batch.
    pub name_batches: bool,
}

impl Progress {
    pub fn new(to_stdout: bool) -> Self {
        let term = if to_stdout {
            Term::buffered_stdout()
        } else {
            Term::buffered_stderr()
        };
        let live = term.is_term() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let screen = live.then(|| Screen {
            term,
            shown: RefCell::default(),
        });
        Self {
            to_stdout,
            screen,
            shown_reasons: BTreeSet::new(),
            shown_standing: BTreeMap::new(),
            shown_activities: BTreeMap::new(),
            name_batches: false,
        }
    }

    /// Lets `print` write above the lines that are redrawn.
    pub fn print_above(&self, print: impl FnOnce()) {
        let Some(screen) = &self.screen else {
            return print();
        };
        let lines = screen.show(Vec::new());
        print();
        screen.show(lines);
    }

    /// Prints a line for each thing that has happened. A terminal gets only the lines that are
    /// worth keeping on the screen.
    pub fn print_events(&mut self, update: &Update) {
        let live = self.screen.is_some();
        let is_routine = |event: &Event| {
            let is_well = matches!(
                event.attempt.ending(),
                Ending::None | Ending::Succeeded | Ending::NotNeeded
            );
            is_well && !is_ejection(event)
        };
        let mut lines = Vec::new();
        for event in &update.events {
            if event.attempt.ending() == Ending::None {
                lines.extend(super::oversized_warning(&event.lane));
            }
            if !live || !is_routine(event) {
                lines.push(event_line(event));
            }
        }
        if !live {
            lines.extend(self.new_reasons(&update.batch));
            lines.extend(self.new_activities(update));
        }

        let prefix = if self.name_batches {
            format!("{}: ", update.batch.batch)
        } else {
            String::new()
        };
        let text: String = lines
            .iter()
            .map(|line| format!("{prefix}{line}\n"))
            .collect();
        if !text.is_empty() {
            self.print_above(|| {
                if self.to_stdout {
                    out::write(text.as_bytes())
                } else {
                    out::write_stderr(text.as_bytes())
                }
            });
        }
    }

    /// A line for each reason that is worth telling, the first time that the batch has it.
    fn new_reasons(&mut self, batch: &BatchView) -> Vec<String> {
        // The time of the next try is no news.
        let without_its_time = |line: &String| {
            line.split("; the next try")
                .next()
                .unwrap_or_default()
                .to_owned()
        };
        let standing = laneway_model::words::standing_lines(batch);
        let shown = self.shown_standing.insert(
            batch.batch.clone(),
            standing.iter().map(without_its_time).collect(),
        );
        let is_new = |line: &&String| {
            shown
                .as_ref()
                .is_none_or(|shown| !shown.contains(&without_its_time(line)))
        };
        let mut lines = Vec::from_iter(
            standing
                .iter()
                .filter(is_new)
                .map(|line| format!("{}: {}", batch.batch, plain(line))),
        );

        for group in &batch.waiting {
            let Some(reason) = &group.reason else {
                continue;
            };
            let is_routine = super::waits_for_any(
                group,
                &[
                    Code::Dependency,
                    Code::Queued,
                    Code::RetryDelay,
                    Code::Source,
                ],
            );
            // A `run` has no worker for the moment that it takes to start one.
            let is_starting =
                !batch.origin.is_empty() && super::waits_for_any(group, &[Code::NoWorker]);

            if !is_routine
                && !is_starting
                && self
                    .shown_reasons
                    .insert((batch.batch.clone(), reason.code.clone()))
            {
                lines.extend(super::waiting_line(group));
            }
        }
        lines
    }

    fn new_activities(&mut self, Update { batch, running, .. }: &Update) -> Vec<String> {
        let agents = running.iter().filter_map(|lane| {
            Some((
                lane,
                lane.attempts
                    .last()
                    .filter(|last| !last.agent.is_empty())?
                    .fence,
            ))
        });
        self.shown_activities.retain(|(of, fence), _| {
            *of != batch.batch || agents.clone().any(|(_, other)| other == *fence)
        });
        let mut is_news = |lane: &LaneView, fence| {
            self.shown_activities
                .insert((batch.batch.clone(), fence), lane.doing.clone())
                .as_ref()
                != Some(&lane.doing)
        };
        let cost = |lane: &LaneView| {
            super::cost(lane.cost)
                .map(|cost| format!(" ({cost} so far)"))
                .unwrap_or_default()
        };
        let news = agents.filter(|(lane, fence)| !lane.doing.is_empty() && is_news(lane, *fence));
        news.map(|(lane, _)| {
            format!(
                "{:<10} {} {}{}",
                "running",
                lane.id,
                plain(&lane.doing),
                cost(lane)
            )
        })
        .collect()
    }

    pub fn draw<'a>(&self, updates: impl IntoIterator<Item = &'a Update>) {
        let Some(screen) = &self.screen else { return };
        let (height, width) = screen.term.size();
        let lines = updates
            .into_iter()
            .flat_map(|update| self.panel(update))
            .take(usize::from(height).saturating_sub(2).max(1));
        let fit = |line: String| {
            console::truncate_str(&line, usize::from(width).saturating_sub(1), "…").into_owned()
        };
        screen.show(lines.map(fit).collect());
    }

    fn panel(&self, update: &Update) -> Vec<String> {
        let batch = &update.batch;
        let mut lines = vec![self.gauge(batch), format!("  {}", super::counts(batch))];
        lines[1].extend(super::batch_cost(batch).map(|cost| format!("; {cost}")));
        for lane in update.running.iter().take(RUNNING_SHOWN) {
            let Some(attempt) = lane.attempts.last() else {
                continue;
            };
            let seconds =
                std::time::Duration::from_secs(super::attempt_time(attempt, batch.now).as_secs());
            let time = if seconds.is_zero() {
                "0s".into()
            } else {
                show_duration(seconds)
            };
            let cost = super::cost(lane.cost)
                .map(|cost| format!(", {cost}"))
                .unwrap_or_default();
            let about = [&lane.title, super::lane_note(lane)]
                .into_iter()
                .filter(|text| !text.is_empty())
                .map(plain);
            lines.push(format!(
                "  ▸ {} ({time} on {}{cost}) {}",
                lane.id,
                attempt.worker,
                about.collect::<Vec<_>>().join(": ")
            ));
        }

        let running = Counts::from_wire(&batch.counts)[LaneState::Running] as usize;
        if running > RUNNING_SHOWN {
            lines.push(format!("  ▸ and {} more", running - RUNNING_SHOWN));
        }

        lines.extend(super::waiting_lines(batch).map(|line| format!("  · {line}")));
        lines
    }

    fn gauge(&self, batch: &BatchView) -> String {
        const WIDTH: usize = 24;
        let counts = Counts::from_wire(&batch.counts);
        let done = counts.those(is_final);
        let total = counts.total().max(1);
        let filled = done as usize * WIDTH / total as usize;
        let bar = style("█".repeat(filled) + &"░".repeat(WIDTH - filled)).cyan();
        let bar = if self.to_stdout {
            bar
        } else {
            bar.for_stderr()
        };
        format!(
            "{} {bar} {done}/{total} done  {}",
            batch.batch,
            super::time_left(batch).unwrap_or_default()
        )
    }
}

/// Lines that are drawn over. The cursor rests on an empty line below them, where an echoed `^C`
/// moves nothing.
struct Screen {
    term: Term,
    shown: RefCell<Vec<String>>,
}

impl Screen {
    /// Replaces the lines on the screen, and returns those that were there.
    fn show(&self, lines: Vec<String>) -> Vec<String> {
        let before = self.shown.replace(lines);
        if *self.shown.borrow() != before {
            _ = self
                .term
                .clear_line()
                .and(self.term.clear_last_lines(before.len()));
            _ = self
                .shown
                .borrow()
                .iter()
                .try_for_each(|line| self.term.write_line(line))
                .and(self.term.flush());
        }
        before
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.show(Vec::new());
    }
}

fn is_ejection(event: &Event) -> bool {
    let landed = event.attempt.landed.as_ref();

    event.milestone == Milestone::LeftTheQueue
        && event.attempt.ending() == Ending::Succeeded
        && landed.is_some_and(|landed| !landed.merged)
}

/// False for an attempt after which its lane goes on, as for a review.
fn is_its_last(Event { lane, attempt, .. }: &Event) -> bool {
    let is_the_latest = lane
        .attempts
        .last()
        .is_some_and(|last| last.fence == attempt.fence);
    attempt.landed.is_none() || (is_the_latest && is_final(lane.state()))
}

fn event_line(event: &Event) -> String {
    let Event { lane, attempt, .. } = event;
    let nth = if attempt.number > 1 {
        format!(" (attempt {})", attempt.number)
    } else {
        String::new()
    };
    let detail = super::attempt_note(attempt);
    let time = show_duration(super::attempt_time(attempt, 0));

    let (word, rest) = match event.milestone {
        Milestone::Started => {
            let account = super::with_account(attempt);
            (
                "started",
                format!(
                    " on {}{account}{}",
                    attempt.worker,
                    super::role_note(attempt)
                ),
            )
        }
        Milestone::Ended
            if attempt.ending() == Ending::Succeeded && Role::of(attempt).is_a_reviewer() =>
        {
            ("reviewed", format!(" in {time}{detail}"))
        }
        Milestone::Ended if attempt.ending() == Ending::Succeeded && !is_its_last(event) => {
            ("pushed", format!(" in {time}{detail}"))
        }
        Milestone::Pushed => ("pushed", format!(" in {time}{detail}")),
        Milestone::Ended => (attempt.ending().word(), format!(" in {time}{detail}")),
        Milestone::LeftTheQueue if is_ejection(event) => ("ejected", detail),
        Milestone::LeftTheQueue if attempt.ending() == Ending::Succeeded => ("merged", detail),
        Milestone::LeftTheQueue => (attempt.ending().word(), detail),
    };

    format!("{word:<10} {}{nth}{rest}", lane.id)
}
