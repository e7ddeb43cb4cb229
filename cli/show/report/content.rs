//! What the whole report says, apart from how each format lays it out.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use laneway_model::repo::{show_landed, show_size};
use laneway_model::states::{Word, is_failure};
use laneway_model::units::show_duration;
use laneway_model::{inbox, own_account, review, words};
use laneway_proto::{BatchView, ChangeState, Cost, InboxItem, ItemKind, LaneState, LaneView};

use crate::show;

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
    pub why: String,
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

fn where_its_work_is(lane: &LaneView) -> Vec<String> {
    let size = lane
        .change
        .as_deref()
        .map(|change| format!(" ({})", show_size(change)));
    let landed = show::landed(lane).map(|landed| {
        let words = format!(
            "Its work{} is {} {}",
            size.unwrap_or_default(),
            show_landed(landed),
            show::link(landed)
        );
        words.trim_end().into()
    });
    let saved = show::saved(lane).map(|saved| format!("Its unlanded work is {saved}"));
    landed.into_iter().chain(saved).collect()
}

impl Report {
    /// The batch's part of the inbox: questions first, then what holds up the rest, then failures.
    pub fn action_items(&self) -> Vec<ActionItem<'_>> {
        let lanes = self.lanes.iter();
        let of_lanes =
            lanes.filter_map(|lane| Some((inbox::of_lane(&self.batch, lane)?, Some(lane))));
        let of_batch = inbox::of_batch(&self.batch)
            .into_iter()
            .map(|item| (item, None));

        let mut items = Vec::from_iter(of_lanes.chain(of_batch));
        items.sort_by_key(|(item, _)| match item.kind() {
            ItemKind::Question | ItemKind::Held | ItemKind::Obstacle => 0,
            ItemKind::Source | ItemKind::Parked | ItemKind::Waiting => 1,
            ItemKind::Failed | ItemKind::Drift => 2,
        });
        let action_item = |(item, lane): (InboxItem, Option<&LaneView>)| ActionItem {
            subject: inbox::subject(&item),
            command: lane.and_then(|lane| self.command(lane)),
            output: lane.and_then(|lane| self.output(lane)),
            work: lane.map(where_its_work_is).unwrap_or_default(),
            why: item.cause,
        };
        items.into_iter().map(action_item).collect()
    }

    pub fn output(&self, lane: &LaneView) -> Option<Output<'_>> {
        let last = self.outputs.get(&lane.id).filter(|last| !last.is_empty())?;
        Some(Output {
            last,
            whole: format!(
                "laneway logs {}",
                inbox::address(&self.batch.batch, &lane.id)
            ),
        })
    }

    /// The command that sets a failed lane going again.
    pub fn command(&self, lane: &LaneView) -> Option<String> {
        let item = inbox::of_lane(&self.batch, lane)?;
        Some(inbox::actions(&item).first()?.command(&item))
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
        let rows = self.lanes.iter().flat_map(|lane| {
            let findings = words::guard_findings(lane);
            findings.map(|(finding, outcome)| [lane.id.clone(), finding.into(), outcome.into()])
        });
        Table::new(
            "What the guards found",
            ["Lane", "Found", "Then"],
            rows.collect(),
        )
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
