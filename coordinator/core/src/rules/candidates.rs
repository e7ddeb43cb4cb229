//! Which candidates a merge queue checks, and which one it lands. It goes by tickets alone.
//!
//! Every candidate is a prefix of the line, so a pass lands all that is in it, and a failure puts
//! the culprit between the longest prefix that passed and the shortest that failed. The free checks
//! cut that stretch into equal parts. With no failure known, they reach further down the line.
//!
//! A change is blamed only at the front of the line, where nothing but the base lies beneath it.
//! While it is checked again, and the base with it, the other checks go on without it.

use laneway_model::ids::Fence;
use laneway_proto::{JobKind, QueueRecord, Trial};

use crate::state::Ticket;

/// After this many pushes from outside, each of which has spoilt a check, the base counts as busy.
pub const BUSY_AFTER: u32 = 2;

/// Until the queue has seen more, one change in this many is taken to be bad.
const PRIOR_CHANGES: u32 = 32;

/// A job that has a lease.
pub struct RunningJob {
    pub fence: Fence,
    pub kind: JobKind,
    /// Its changes, less those that have landed or were passed over.
    pub tickets: Vec<Ticket>,
    pub is_stopping: bool,
}

/// A job that is to start.
#[derive(Debug, PartialEq)]
pub struct NewJob<'a> {
    pub kind: JobKind,
    pub tickets: &'a [Ticket],
    /// The pass that it lands, or the failure that it looks into.
    pub trial: Option<&'a Trial>,
    /// True for a check that adds less than a whole group, and so may wait a little for more.
    pub is_small: bool,
}

pub struct Outlook<'a> {
    record: &'a QueueRecord,
    jobs: &'a [RunningJob],
    /// The failure of the first change alone.
    suspect: Option<&'a Trial>,
    /// The line without the suspect.
    line: &'a [Ticket],
    /// False if the queue has more changes than `line`.
    is_whole: bool,
    /// The longest prefix that has passed, and the shortest longer one that has failed.
    passed: Option<&'a Trial>,
    failed: Option<&'a Trial>,
}

fn is_prefix(tickets: &[Ticket], line: &[Ticket]) -> bool {
    !tickets.is_empty() && line.starts_with(tickets)
}

fn length(trial: Option<&Trial>) -> Option<usize> {
    trial.map(|trial| trial.tickets.len())
}

fn bounds<'a>(record: &'a QueueRecord, line: &[Ticket]) -> [Option<&'a Trial>; 2] {
    let on_the_line = || {
        let trials = record.trials.iter();
        trials.filter(|trial| is_prefix(&trial.tickets, line))
    };

    let passed = on_the_line()
        .filter(|trial| trial.failures == 0)
        .max_by_key(|trial| trial.tickets.len());
    let failed = on_the_line()
        .filter(|trial| trial.failures > 0 && Some(trial.tickets.len()) > length(passed))
        .min_by_key(|trial| trial.tickets.len());
    [passed, failed]
}

impl<'a> Outlook<'a> {
    pub fn new(
        record: &'a QueueRecord,
        jobs: &'a [RunningJob],
        line: &'a [Ticket],
        is_whole: bool,
    ) -> Self {
        let [_, failed] = bounds(record, line);
        let suspect = failed.filter(|trial| trial.tickets.len() == 1);
        let line = &line[usize::from(suspect.is_some())..];
        let [passed, failed] = bounds(record, line);

        Self {
            record,
            jobs,
            suspect,
            line,
            is_whole,
            passed,
            failed,
        }
    }

    /// The failure of a change that has failed twice on a base that is not to blame.
    pub fn culprit(&self) -> Option<&'a Trial> {
        self.suspect
            .filter(|trial| trial.failures >= 2 && trial.is_base_cleared)
    }

    /// The trials that still say something. The others can be forgotten.
    pub fn trials_of_use(&self) -> Vec<Trial> {
        let trials = [self.suspect, self.passed, self.failed];
        trials.into_iter().flatten().cloned().collect()
    }

    /// The jobs whose results would no longer matter.
    pub fn needless_jobs(&self) -> Vec<Fence> {
        let needless = self.jobs.iter().filter(|job| !self.is_of_use(job));
        needless
            .filter(|job| !job.is_stopping)
            .map(|job| job.fence)
            .collect()
    }

    fn is_of_use(&self, job: &RunningJob) -> bool {
        let suspect = self.suspect.filter(|trial| trial.tickets == job.tickets);

        match job.kind {
            // Changes that have come back ahead of it are no cause to stop a forge halfway.
            JobKind::Land => {
                let is_in_line = |ticket| self.line.binary_search(ticket).is_ok();
                !job.tickets.is_empty() && job.tickets.iter().all(is_in_line)
            }
            JobKind::CheckBase => suspect.is_some_and(|trial| !trial.is_base_cleared),
            JobKind::Check => {
                suspect.is_some_and(|trial| trial.failures < 2) || self.is_on_the_line(job)
            }
        }
    }

    fn is_on_the_line(&self, job: &RunningJob) -> bool {
        let size = job.tickets.len();

        is_prefix(&job.tickets, self.line)
            && Some(size) > length(self.passed)
            && length(self.failed).is_none_or(|failed| size < failed)
    }

    /// The jobs to start, the most urgent first. `at_once` checks can run side by side.
    pub fn new_jobs(&self, at_once: usize) -> Vec<NewJob<'a>> {
        let is_landing = self.jobs.iter().any(|job| job.kind == JobKind::Land);
        let checks = || self.jobs.iter().filter(|job| job.kind != JobKind::Land);

        let mut new = Vec::new();

        if let (Some(passed), None, false) = (self.passed, self.suspect, is_landing) {
            new.push(job_for(JobKind::Land, passed));
        }

        // How the line is cut depends on how many checks are free, and those that stop soon are.
        if checks().any(|job| job.is_stopping) {
            return new;
        }

        let mut wanted = Vec::new();

        if let Some(suspect) = self.suspect {
            let runs =
                |kind| checks().any(|job| job.kind == kind && job.tickets == suspect.tickets);

            if suspect.failures < 2 && !runs(JobKind::Check) {
                wanted.push(job_for(JobKind::Check, suspect));
            }

            if suspect.accuser.is_some() && !suspect.is_base_cleared && !runs(JobKind::CheckBase) {
                wanted.push(job_for(JobKind::CheckBase, suspect));
            }
        }

        let free = at_once.saturating_sub(checks().count());
        wanted.truncate(free);

        let on_the_line = checks().filter(|job| self.is_on_the_line(job));
        let longest = on_the_line.map(|job| job.tickets.len()).max();
        let free = free - wanted.len();

        match (self.failed, longest) {
            _ if free == 0 => {}
            // What the running checks find decides where to cut.
            (Some(_), Some(_)) => {}
            (Some(failed), None) => wanted.extend(self.narrow_down(failed, free)),
            (None, _) => wanted.extend(self.reach_further(longest, free, at_once)),
        }

        new.extend(wanted);
        new
    }

    fn narrow_down(&self, failed: &'a Trial, free: usize) -> impl Iterator<Item = NewJob<'a>> {
        let good = length(self.passed).unwrap_or(0);
        let unknown = failed.tickets.len() - good;
        let parts = unknown.min(free + 1);
        let line = self.line;

        (1..parts).map(move |part| NewJob {
            tickets: &line[..good + part * unknown / parts],
            ..job_for(JobKind::Check, failed)
        })
    }

    fn reach_further(
        &self,
        longest: Option<usize>,
        free: usize,
        at_once: usize,
    ) -> Vec<NewJob<'a>> {
        let covered = longest.max(length(self.passed)).unwrap_or(0);
        let left = self.line.len() - covered;
        let check = |size: usize, is_small| NewJob {
            kind: JobKind::Check,
            tickets: &self.line[..size],
            trial: None,
            is_small,
        };

        if left == 0 {
            return Vec::new();
        }

        // On a red base only a candidate with the mending change can pass, and on a busy base only
        // the first to land is of use.
        if !self.record.red_commit.is_empty() || self.record.outruns >= BUSY_AFTER {
            return Vec::from_iter(longest.is_none().then(|| check(self.line.len(), false)));
        }

        let run = self.changes_per_failure();
        let group = group_size(run, at_once);

        if left <= group * free {
            let checks = left.div_ceil(group);
            let is_small = left < group && longest.is_some();
            let sizes = (1..=checks).map(|part| covered + part * left / checks);
            return sizes.map(|size| check(size, is_small)).collect();
        }

        let mut sizes: Vec<usize> = (1..=free).map(|part| covered + part * group).collect();

        // The last check takes the whole queue, if it can be spared or has a fair chance.
        if self.is_whole && (at_once > 2 || left <= 3 * run) {
            sizes[free - 1] = self.line.len();
        }

        sizes.into_iter().map(|size| check(size, false)).collect()
    }

    fn changes_per_failure(&self) -> usize {
        let QueueRecord {
            landed, ejected, ..
        } = self.record;

        ((landed + ejected + PRIOR_CHANGES) / (ejected + 1)) as usize
    }
}

/// How many changes each further check adds, if one in `run` is bad.
///
/// One round of `at_once` checks finds the culprit among `at_once + 1` changes, so a group is no
/// larger, unless failures are so rare that a round would seldom meet one.
fn group_size(run: usize, at_once: usize) -> usize {
    let found_in_one_round = (run * 2 / 5).min(at_once + 1);
    let reaches_a_failure = run * 7 / (10 * at_once);
    found_in_one_round.max(reaches_a_failure).max(1)
}

fn job_for(kind: JobKind, trial: &Trial) -> NewJob<'_> {
    NewJob {
        kind,
        tickets: &trial.tickets,
        trial: Some(trial),
        is_small: false,
    }
}
