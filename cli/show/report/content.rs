//! What the whole report says, apart from how each format lays it out.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use laneway_model::own_account;
use laneway_model::reason::Code;
use laneway_model::repo::{show_landed, show_size};
use laneway_model::review;
use laneway_model::states::{Word, is_failure};
use laneway_model::text::count;
use laneway_model::units::show_duration;
use laneway_proto::{BatchView, ChangeState, Cost, LaneState, LaneView};

use crate::show;

/// These reasons do not park a lane, and yet no amount of waiting is sure to end them.
const STUCK: [Code; 5] = [
    Code::NoWorker,
    Code::NoAgent,
    Code::AccountOut,
    Code::WorkerLost,
    Code::ParentUnmerged,
];

pub struct Report {
    pub batch: BatchView,
    pub lanes: Vec<LaneView>,
    /// What failed lanes printed last, by id.
    pub outputs: HashMap<String, String>,
    /// Set if it is only about the time since then.
    pub since: Option<laneway_model::time::Wall>,
}

/// What has become of the work that the lane has pushed, as far as Laneway has seen.
fn fate(lane: &LaneView) -> Option<&'static str> {
    let landed = show::landed(lane)?;

    Some(match lane.change.as_ref().map(|change| change.state()) {
        _ if landed.merged => "merged",
        Some(ChangeState::Merged) => "merged",
        Some(ChangeState::Closed) => "closed",
        Some(
            ChangeState::Open | ChangeState::Held | ChangeState::Queued | ChangeState::InReview,
        )
        | None => "open",
    })
}

/// How many changes are open, merged and closed.
pub fn changes(lanes: &[LaneView]) -> [(&'static str, usize); 3] {
    ["open", "merged", "closed"].map(|word| {
        (
            word,
            lanes.iter().filter(|lane| fate(lane) == Some(word)).count(),
        )
    })
}

/// Something that needs a person.
pub struct ActionItem<'a> {
    pub subject: String,
    pub why: &'a str,
    /// The command that goes on. A waiting reason has no command, since its own words give the way
    /// out.
    pub command: Option<String>,
    pub output: Option<Output<'a>>,
    /// Sentences that say where the lane's work is.
    pub work: Vec<String>,
}

pub struct Output<'a> {
    pub last: &'a str,
    /// The command that prints all of it.
    pub whole: String,
}

/// The heading of a column whose cells are URLs, which hold nothing that needs escaping.
pub const LINK: &str = "Link";

/// A titled table. Its cells hold users' text as it came, so each format must escape them.
pub struct Table {
    pub title: &'static str,
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    fn new<const N: usize>(
        title: &'static str,
        header: [&'static str; N],
        rows: Vec<[String; N]>,
    ) -> Self {
        let laneway_model::words::Table { header, rows } =
            laneway_model::words::Table::new(header, rows);
        Self {
            title,
            header,
            rows,
        }
    }
}

impl Report {
    /// Lists what needs a person: questions first, then what holds up the rest, then failures.
    pub fn action_items(&self) -> Vec<ActionItem<'_>> {
        let in_state = |state| self.lanes.iter().filter(move |lane| lane.state() == state);
        let of_lane = |lane| self.action_item(lane);
        let held_up = self.batch.waiting.iter().filter_map(|group| {
            if !group.parked && !show::waits_for_any(group, &STUCK) {
                return None;
            }
            let reason = group.reason.as_ref()?;
            let state = if group.parked {
                LaneState::Parked
            } else {
                LaneState::Waiting
            };
            let subject = format!(
                "{} {} ({})",
                count(group.lanes, "lane"),
                state.word(),
                reason.code
            );
            Some(ActionItem {
                subject,
                why: &reason.message,
                command: None,
                output: None,
                work: Vec::new(),
            })
        });

        let drifted = self
            .batch
            .flags
            .iter()
            .filter(|flag| !flag.waived)
            .map(|flag| {
                let subject = format!("drift in {}", flag.package);
                ActionItem {
                    subject,
                    why: &flag.why,
                    command: None,
                    output: None,
                    work: Vec::new(),
                }
            });
        let trouble = self
            .batch
            .source
            .iter()
            .flat_map(|source| &source.trouble)
            .map(|trouble| ActionItem {
                subject: "the source".into(),
                why: &trouble.message,
                command: None,
                output: None,
                work: Vec::new(),
            });

        in_state(LaneState::NeedsHuman)
            .map(of_lane)
            .chain(trouble)
            .chain(held_up)
            .chain(in_state(LaneState::Failed).map(of_lane))
            .chain(drifted)
            .collect()
    }

    fn action_item<'a>(&'a self, lane: &'a LaneView) -> ActionItem<'a> {
        let title = if lane.title.is_empty() {
            String::new()
        } else {
            format!(" ({})", lane.title)
        };
        let verb = if lane.state() == LaneState::Failed {
            "failed"
        } else if show::is_held(lane) {
            "needs approval"
        } else {
            "asks"
        };

        let size = lane
            .change
            .as_deref()
            .map(|change| format!(" ({})", show_size(change)))
            .unwrap_or_default();
        ActionItem {
            subject: format!("{}{title} {verb}", lane.id),
            why: &lane.detail,
            command: self.command(lane),
            output: self.output(lane),
            work: show::landed(lane)
                .map(|landed| {
                    format!(
                        "Its work{size} is {} {}",
                        show_landed(landed),
                        show::link(landed)
                    )
                    .trim_end()
                    .into()
                })
                .into_iter()
                .chain(show::saved(lane).map(|saved| format!("Its unlanded work is {saved}")))
                .collect(),
        }
    }

    pub fn output(&self, lane: &LaneView) -> Option<Output<'_>> {
        let last = self.outputs.get(&lane.id).filter(|last| !last.is_empty())?;
        Some(Output {
            last,
            whole: format!("laneway logs {}", self.address(lane)),
        })
    }

    /// The command that sets a failed lane going again.
    pub fn command(&self, lane: &LaneView) -> Option<String> {
        let is_agent = lane
            .attempts
            .last()
            .is_some_and(|last| !last.agent.is_empty());
        // A lane whose branch is pushed and whole is held up by the remote, and a plain retry only
        // lands it.
        let only_lands = lane
            .attempts
            .last()
            .is_some_and(|last| last.landed.is_some() && last.saved.is_none());
        let answer = if is_agent && lane.state() == LaneState::NeedsHuman && !only_lands {
            "--message 'YOUR ANSWER' "
        } else {
            ""
        };

        let then = match self.batch.origin.as_str() {
            "" => String::new(),
            origin => format!(" && laneway run {origin}"),
        };
        let verb = if show::is_held(lane) {
            "approve"
        } else {
            "retry"
        };
        let answer = if show::is_held(lane) { "" } else { answer };
        is_failure(lane.state())
            .then(|| format!("laneway {verb} {answer}{}{then}", self.address(lane)))
    }

    fn address(&self, lane: &LaneView) -> String {
        let dashes = if [&self.batch.batch, &lane.id]
            .iter()
            .any(|word| word.starts_with('-'))
        {
            "-- "
        } else {
            ""
        };
        format!("{dashes}{} {}", self.batch.batch, lane.id)
    }

    /// The tables that have any rows.
    pub fn tables(&self) -> impl Iterator<Item = Table> {
        let all = [
            self.landed_table(),
            self.guard_table(),
            self.review_table(),
            self.proof_table(),
            self.refused_table(),
            self.saved_table(false),
            self.lane_table(),
            self.cost_table(),
            self.time_table(),
        ];
        all.into_iter().filter(|table| !table.rows.is_empty())
    }

    /// The lanes that have landed work, in the order in which they landed it.
    pub fn landed_table(&self) -> Table {
        let mut lanes: Vec<_> = self
            .lanes
            .iter()
            .filter(|lane| lane.state() == LaneState::Succeeded || fate(lane) == Some("closed"))
            .collect();
        // Only an open batch follows its pull requests.
        let tells_fates = self.since.is_some()
            || self
                .batch
                .settings
                .as_ref()
                .is_some_and(|it| it.source.is_some());
        lanes.sort_by_key(|lane| lane.attempts.last().map(|last| last.ended_at));
        let row = |lane: &LaneView| {
            let landed = show::landed(lane)?;
            let size = lane.change.as_deref().map(show_size).unwrap_or_default();
            Some([
                lane.id.clone(),
                lane.title.clone(),
                fate(lane)
                    .filter(|_| tells_fates)
                    .unwrap_or_default()
                    .into(),
                show_landed(landed),
                size,
                show::link(landed).into(),
            ])
        };
        Table::new(
            "Landed",
            ["Lane", "Title", "Change", "Work", "Size", LINK],
            lanes.into_iter().filter_map(row).collect(),
        )
    }

    fn guard_table(&self) -> Table {
        let mut rows = Vec::new();
        for (lane, change) in self
            .lanes
            .iter()
            .filter_map(|lane| Some((lane, lane.change.as_deref()?)))
        {
            for finding in &change.findings {
                let outcome = match (change.held_for.contains(finding), lane.state()) {
                    (true, _) if change.approved => "approved",
                    (true, _) if show::is_held(lane) => "held",
                    (true, LaneState::Succeeded) => "merged by a person",
                    (false, LaneState::Succeeded) => "mended",
                    (_, state) => state.word(),
                };
                rows.push([lane.id.clone(), finding.clone(), outcome.into()]);
            }
        }

        Table::new("What the guards found", ["Lane", "Found", "Then"], rows)
    }

    fn review_table(&self) -> Table {
        let rows = self.lanes.iter().flat_map(|lane| {
            let rows = lane
                .change
                .iter()
                .flat_map(|it| &it.review)
                .flat_map(|it| review::rows(it));
            rows.map(|[who, outcome, finding]| [lane.id.clone(), who, outcome, finding])
        });
        Table::new(
            "Reviews",
            ["Lane", "Reviewer", "Outcome", "Found"],
            rows.collect(),
        )
    }

    fn proof_table(&self) -> Table {
        let row = |lane: &LaneView| {
            let proof = lane.change.as_ref()?.proof.as_ref()?;
            Some([lane.id.clone(), review::show_proof(proof).into()])
        };
        Table::new(
            "Proofs",
            ["Lane", "Result"],
            self.lanes.iter().filter_map(row).collect(),
        )
    }

    fn refused_table(&self) -> Table {
        let lanes = self
            .lanes
            .iter()
            .filter(|lane| !lane.refused_hosts.is_empty());
        let rows = lanes.map(|lane| [lane.id.clone(), lane.refused_hosts.join(", ")]);
        Table::new("Hosts that were refused", ["Lane", "Hosts"], rows.collect())
    }

    /// The lanes with saved work. The whole report leaves failed lanes out, since it shows their
    /// work under what needs a person.
    pub fn saved_table(&self, with_failures: bool) -> Table {
        let lanes = self
            .lanes
            .iter()
            .filter(|lane| with_failures || !is_failure(lane.state()));
        let row = |lane: &LaneView| Some([lane.id.clone(), show::saved(lane)?]);
        Table::new(
            "Saved, and not landed",
            ["Lane", "Unlanded work"],
            lanes.filter_map(row).collect(),
        )
    }

    pub fn lane_table(&self) -> Table {
        let row = |lane: &LaneView| {
            let last = lane.attempts.last();
            [
                lane.id.clone(),
                lane.title.clone(),
                lane.state().word().into(),
                last.map(|_| show_duration(show::lane_time(lane, self.batch.now)))
                    .unwrap_or_default(),
                last.filter(|last| last.number > 1)
                    .map(|last| last.number.to_string())
                    .unwrap_or_default(),
                last.map(|last| last.worker.clone()).unwrap_or_default(),
                last.map(|last| own_account::short(&last.account).into())
                    .unwrap_or_default(),
                show::cost(lane.cost).unwrap_or_default(),
                show::sandbox_use(lane.cost).unwrap_or_default(),
                show::pr(lane).map(|pr| pr.to_string()).unwrap_or_default(),
                show::lane_note(lane).into(),
            ]
        };

        let header = [
            "Lane", "Title", "State", "Time", "Attempts", "Worker", "Account", "Cost", "Sandbox",
            "PR", "Note",
        ];
        Table::new("Lanes", header, self.lanes.iter().map(row).collect())
    }

    fn attempts(&self) -> impl Iterator<Item = &laneway_proto::Attempt> {
        let earlier = 1..self.since.unwrap_or_default().0;
        let all = self.lanes.iter().flat_map(|lane| &lane.attempts);
        all.filter(move |attempt| !earlier.contains(&attempt.ended_at))
    }

    fn cost_table(&self) -> Table {
        let mut accounts: BTreeMap<&str, (usize, Cost)> = BTreeMap::new();
        for attempt in self.attempts() {
            let (attempts, cost) = accounts.entry(&attempt.account).or_default();
            *attempts += 1;
            *cost = *cost
                + Cost {
                    sandbox: 0,
                    sandbox_us: 0,
                    ..attempt.cost.unwrap_or_default()
                };
        }

        let row = |(account, (attempts, cost)): (&str, (usize, Cost))| {
            let name = if account.is_empty() {
                "(none)"
            } else {
                account
            };
            Some([name.into(), attempts.to_string(), show::cost(Some(cost))?])
        };
        let sandboxes = show::sandbox_use(self.batch.cost)
            .map(|used| ["(sandboxes)".into(), String::new(), used]);
        Table::new(
            "Cost by account",
            ["Account", "Attempts", "Cost"],
            accounts
                .into_iter()
                .filter_map(row)
                .chain(sandboxes)
                .collect(),
        )
    }

    fn time_table(&self) -> Table {
        let mut times: BTreeMap<(&str, &str), Duration> = BTreeMap::new();
        let mut add = |what, time| {
            let sum = times.entry(what).or_default();
            *sum = sum.saturating_add(time);
        };

        for attempt in self.attempts() {
            // A worker sends no phases for an attempt that did nothing but its work.
            if attempt.phases.is_empty() {
                add(
                    ("running", "work"),
                    show::attempt_time(attempt, self.batch.now),
                );
            }

            for (phase, time) in &attempt.phases {
                let what = match phase.strip_suffix("_wait") {
                    Some(permit @ ("active" | "heavy")) => ("queued for a permit", permit),
                    Some(other) => ("held up while running", other),
                    None => ("running", &**phase),
                };
                add(what, Duration::from_micros(*time));
            }
        }

        for (code, time) in &self.batch.waited_us {
            add(("waiting to start", code), Duration::from_micros(*time));
        }

        let total: f64 = times.values().map(Duration::as_secs_f64).sum();
        let mut times: Vec<_> = times
            .into_iter()
            .filter(|(_, time)| !time.is_zero())
            .collect();
        times.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        let row = |((doing, what), time): ((&str, &str), Duration)| {
            [
                doing.into(),
                what.into(),
                show_duration(time),
                format!("{:.0}%", 100.0 * time.as_secs_f64() / total),
            ]
        };
        Table::new(
            "Time, summed over the lanes",
            ["Lanes were", "On", "Time", "Share"],
            times.into_iter().map(row).collect(),
        )
    }
}
