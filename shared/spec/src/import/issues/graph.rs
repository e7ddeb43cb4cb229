//! Decides which issues become lanes, and what each needs. A warning names each issue that is left
//! out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use laneway_model::graph::{self, Edges};
use laneway_model::text::{clip, count};

use laneway_forge::issues::State;

use super::backlog::{Backlog, Entry};
use super::{Need, Options, lane};

#[derive(Default)]
pub struct Graph {
    /// The number of each issue that becomes a lane, with the numbers of the issues that it needs.
    pub lanes: BTreeMap<u64, Vec<u64>>,
    pub warnings: Vec<String>,
    pub left_out: usize,
    pub closed: usize,
    pub unasked: usize,
}

impl Graph {
    pub fn build(backlog: &Backlog, options: &Options) -> Self {
        let mut graph = Self::default();
        let mut needs: BTreeMap<u64, Vec<Need>> = BTreeMap::new();
        for (&number, entry) in backlog.entries.iter().filter(|(_, it)| !it.issue.is_pull) {
            let is_open = entry.issue.state == State::Open;
            graph.closed += usize::from(!entry.is_wanted && !is_open);
            graph.unasked += usize::from(!entry.is_wanted && is_open);
            if entry.is_wanted || is_open {
                graph.collect_needs(backlog, number, &mut needs);
            }
        }

        let mut causes = BTreeMap::new();
        for (&number, entry) in backlog.entries.iter().filter(|(_, it)| it.is_wanted) {
            let needs = needs.remove(&number).unwrap_or_default();
            graph.warn_of_lacking_links(number, entry, backlog);

            let mut kept = BTreeSet::new();
            let mut missing = BTreeSet::new();
            for need in needs {
                let own = need.id.parse().ok().filter(|_| need.repo.is_none());
                match own.and_then(|own| backlog.entries.get_key_value(&own)) {
                    Some((own, other)) if other.is_wanted => _ = kept.insert(*own),
                    found => {
                        let obstacle = need.obstacle(found.map(|(_, other)| &other.issue));
                        missing.extend(obstacle.map(|words| format!("{need}, which {words}")));
                    }
                }
            }
            graph.lanes.insert(number, kept.into_iter().collect());

            let what = Vec::from_iter(missing).join(", and on ");
            if let Some(objection) = &entry.objection {
                causes.insert(number, format!("{objection}; --trust-all keeps it"));
            } else if !what.is_empty() && options.ignore_missing_deps {
                graph
                    .warnings
                    .push(format!("#{number} is kept, though it depends on {what}"));
            } else if !what.is_empty() {
                causes.insert(
                    number,
                    format!("it depends on {what}; --ignore-missing-deps keeps it"),
                );
            }
        }

        graph.leave_out(causes);
        graph.warn_of_bases(backlog, options);
        graph
    }

    fn collect_needs(
        &mut self,
        backlog: &Backlog,
        number: u64,
        needs: &mut BTreeMap<u64, Vec<Need>>,
    ) {
        let entry = &backlog.entries[&number];
        let found = backlog.needs_of(entry);

        // An outsider's issue must not keep another out by saying that it blocks it.
        let is_vouched_for = entry.objection.is_none()
            && (entry.is_wanted || entry.issue.author.is_said_to_be_trusted != Some(false));
        let is_the_parent = |id: &str| entry.issue.parent.as_ref().is_some_and(|it| it.id == id);
        let blocked = found
            .blocks
            .iter()
            .filter(|id| is_vouched_for || is_the_parent(id));
        for blocked in blocked.filter_map(|id| id.parse().ok()) {
            needs
                .entry(blocked)
                .or_default()
                .push(Need::on(&entry.issue.id));
        }
        if !entry.is_wanted {
            return;
        }

        needs.entry(number).or_default().extend(found.needs);
        for line in found.doubtful {
            self.warnings.push(format!(
                "#{number} may state a dependency that is not taken; if so, give it a line `Depends on #N`: {}",
                clip(line.trim(), 160)
            ));
        }
        for line in found.unnumbered {
            self.warnings.push(format!(
                "#{number} states a dependency with no issue's number, which is ignored: {}",
                clip(line.trim(), 160)
            ));
        }
    }

    /// A file may count an issue's links without naming them.
    fn warn_of_lacking_links(&mut self, number: u64, entry: &Entry, backlog: &Backlog) {
        let issue = &entry.issue;
        let linked = |is_a_part| {
            issue
                .links
                .iter()
                .filter(|it| it.is_a_part == is_a_part)
                .count()
        };
        let is_its_part = |other: &&Entry| {
            other.issue.state == State::Open
                && other
                    .issue
                    .parent
                    .as_ref()
                    .is_some_and(|it| it.id == issue.id)
        };
        let open = |counts: Option<(u64, u64)>| counts.map_or(0, |(_, open)| open as usize);

        let mut lacking = vec![(
            open(issue.blockers).saturating_sub(linked(false)),
            "open blocker",
        )];
        if open(issue.sub_issues) > linked(true) {
            let named = backlog.entries.values().filter(is_its_part).count();
            lacking.push((
                open(issue.sub_issues).saturating_sub(named),
                "open sub-issue",
            ));
        }
        for (many, what) in lacking.into_iter().filter(|(many, _)| *many > 0) {
            self.warnings.push(format!(
                "#{number} has {} that the input does not name, so it may run too early; import with --repo and no file to get the links",
                count(many, what)
            ));
        }
    }

    /// Warns of text that the lanes lack.
    pub fn warn_of_text(&mut self, backlog: &Backlog, for_commands: bool) {
        let entries = || self.lanes.keys().map(|number| &backlog.entries[number]);

        let bare = entries().filter(|entry| entry.issue.lacks_a_body).count();
        let cut = entries().filter(|entry| entry.brief().is_cut(for_commands));
        let mut warnings = Vec::from_iter(cut.map(|entry| {
            format!(
                "#{} is too long for its lane, which gets only the start of its text",
                entry.issue.id
            )
        }));
        if bare > 0 {
            warnings.push(format!(
                "the input has no `body` for {}, so their lanes get only a title; with `gh`, add it to --json",
                count(bare, "issue")
            ));
        }
        self.warnings.extend(warnings);
    }

    /// Leaves out the issues in `causes`, the issues on a cycle, and all that depend on either.
    fn leave_out(&mut self, mut causes: BTreeMap<u64, String>) {
        let numbers: Vec<u64> = self.lanes.keys().copied().collect();
        let place = |number: &u64| numbers.binary_search(number).expect("it is a lane") as u32;
        let mut needs = Edges::default();
        for list in self.lanes.values() {
            needs.push(list.iter().map(place));
        }

        let dependents = needs.reversed();
        let names = numbers
            .iter()
            .map(|number| format!("#{number}"))
            .collect::<Vec<_>>();
        for knot in graph::knots(&needs, &dependents) {
            let members: Vec<&str> = knot
                .iter()
                .take(12)
                .map(|&lane| &*names[lane as usize])
                .collect();
            let cause = format!(
                "it is on a cycle of dependencies among {}{}",
                members.join(", "),
                if knot.len() > 12 { " and others" } else { "" }
            );
            causes.extend(
                knot.iter()
                    .map(|&lane| (numbers[lane as usize], cause.clone())),
            );
        }

        let mut open: VecDeque<u64> = causes.keys().copied().collect();
        while let Some(number) = open.pop_front() {
            for dependent in dependents
                .of(place(&number))
                .iter()
                .map(|&lane| numbers[lane as usize])
            {
                causes.entry(dependent).or_insert_with(|| {
                    open.push_back(dependent);
                    format!("it depends on #{number}, which is left out")
                });
            }
        }

        self.left_out = causes.len();
        self.lanes.retain(|number, _| !causes.contains_key(number));
        self.warnings.extend(
            causes
                .into_iter()
                .map(|(number, cause)| format!("#{number} is left out: {cause}")),
        );
    }

    fn warn_of_bases(&mut self, backlog: &Backlog, options: &Options) {
        let base = |number: &u64| {
            lane::base(&backlog.entries[number].issue, options).unwrap_or("the default base".into())
        };
        for (number, need) in self
            .lanes
            .iter()
            .flat_map(|(number, needs)| needs.iter().map(move |need| (number, need)))
        {
            if options.milestone_branches && base(number) != base(need) {
                self.warnings.push(format!(
                    "#{number} on {} depends on #{need}, which has another base, {}",
                    base(number),
                    base(need)
                ));
            }
        }
    }
}
