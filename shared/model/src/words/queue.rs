//! Words for the merge queues, which the terminal and the dashboard share.

use laneway_proto::{CandidateView, JobKind, QueueView};

use crate::text::count;

pub fn headline(queue: &QueueView) -> String {
    let outside = match queue.outside {
        0 => String::new(),
        outside => format!(", and {outside} yet to join"),
    };

    let queued = count(queue.queued, "change");
    format!(
        "`{}` of {}: {queued} queued{outside}",
        queue.base, queue.repo
    )
}

pub fn candidate(job: &CandidateView) -> String {
    let changes = count(job.changes, "change");
    let last = format!("`{}` of {}", job.lane, job.batch);

    match job.kind() {
        JobKind::Check => format!("checks {changes}, up to {last}"),
        JobKind::CheckBase => format!("checks the base alone, for {last}"),
        JobKind::Land => format!("lands {changes}, up to {last}"),
    }
}

/// Counts the changes that the view does not list.
pub fn left_out(queue: &QueueView) -> Option<String> {
    let rest = ((queue.queued + queue.outside) as usize).saturating_sub(queue.changes.len());
    (rest > 0).then(|| format!("and {rest} more"))
}
