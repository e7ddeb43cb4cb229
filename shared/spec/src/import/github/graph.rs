//! Decides which issues become lanes, and what each needs. A warning names each issue that is left
//! out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use laneway_model::graph::{self, Edges};
use laneway_model::text::clip;

use super::issue::{Backlog, Issue};
use super::mentions::{self, Reference};
use super::{Options, lane};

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
        let is_a_lane =
            |issue: &Issue| issue.is_wanted && (issue.is_open || options.include_closed);
        let mut graph = Self::default();
        let mut needs: BTreeMap<u64, BTreeSet<Reference>> = BTreeMap::new();
        for issue in backlog.issues.values() {
            graph.closed += usize::from(!is_a_lane(issue) && !issue.is_open);
            graph.unasked += usize::from(!is_a_lane(issue) && issue.is_open);
            if is_a_lane(issue) || issue.is_open {
                collect_needs(
                    backlog,
                    issue,
                    is_a_lane(issue),
                    &mut needs,
                    &mut graph.warnings,
                );
            }
        }

        let mut causes = BTreeMap::new();
        for issue in backlog.issues.values().filter(|issue| is_a_lane(issue)) {
            let number = issue.number;
            let mut kept = Vec::new();
            let mut missing = Vec::new();
            for need in needs.remove(&number).unwrap_or_default() {
                match backlog
                    .local_number(&need)
                    .map(|own| (own, backlog.issues.get(&own)))
                {
                    Some((own, _)) if own == number || backlog.pull_requests.contains(&own) => {}
                    Some((own, Some(other))) if is_a_lane(other) => kept.push(own),
                    Some((_, Some(other))) if !other.is_open => {}
                    Some((_, Some(_))) => {
                        missing.push(format!("{need}, which is open and was not asked for"))
                    }
                    Some((_, None)) => missing.push(format!("{need}, which is not in the input")),
                    None => missing.push(format!("{need}, which is in another repository")),
                }
            }
            kept.sort_unstable();
            kept.dedup();
            graph.lanes.insert(number, kept);
            if missing.is_empty() {
                continue;
            }

            let what = missing.join(", and on ");
            if options.ignore_missing_deps {
                graph
                    .warnings
                    .push(format!("#{number} is kept, though it depends on {what}"));
            } else {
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
            lane::base(&backlog.issues[number], options).unwrap_or("the default base".into())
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

fn collect_needs(
    backlog: &Backlog,
    issue: &Issue,
    is_a_lane: bool,
    needs: &mut BTreeMap<u64, BTreeSet<Reference>>,
    warnings: &mut Vec<String>,
) {
    let number = issue.number;
    let found = mentions::read(&issue.body);
    for blocked in found
        .blocks
        .iter()
        .filter_map(|other| backlog.local_number(other))
    {
        needs
            .entry(blocked)
            .or_default()
            .insert(Reference { repo: None, number });
    }

    if !is_a_lane {
        return;
    }

    let is_here = |link: &Reference| {
        backlog
            .local_number(link)
            .is_some_and(|own| backlog.issues.contains_key(&own))
    };
    let (links, met): (Vec<_>, Vec<_>) = issue
        .blocked_by
        .iter()
        .partition(|(link, is_closed)| !is_closed || is_here(link));
    let is_met = |need: &Reference| {
        met.iter().any(|(link, _)| {
            link == need
                || backlog
                    .local_number(link)
                    .is_some_and(|own| backlog.local_number(need) == Some(own))
        })
    };

    let stated = found.needs.into_iter().filter(|need| !is_met(need));
    needs
        .entry(number)
        .or_default()
        .extend(stated.chain(links.into_iter().map(|(link, _)| link.clone())));
    for line in found.doubtful {
        warnings.push(format!(
            "#{number} may state a dependency that is not taken; if so, give it a line `Depends on #N`: {}",
            clip(line.trim(), 160)
        ));
    }

    for line in found.unnumbered {
        warnings.push(format!(
            "#{number} states a dependency with no issue's number, which is ignored: {}",
            clip(line.trim(), 160)
        ));
    }
}
