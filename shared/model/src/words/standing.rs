//! What there is to say of a batch that does not simply end: one with a source, or with a schedule.

use laneway_proto::{BatchState, BatchView};

use crate::issue::show_id;
use crate::states::Counts;
use crate::text::count;
use crate::time::Wall;

/// The same lines for as long as nothing changes.
pub fn standing_lines(batch: &BatchView) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(source) = &batch.source {
        lines.extend(what_it_takes(batch));
        lines.extend(source.trouble.iter().map(|trouble| trouble.message.clone()));
        lines.extend(
            source
                .left_out
                .iter()
                .map(|it| format!("{} is left out: {}", show_id(&it.issue), it.cause)),
        );
    }

    let has_started = batch.state() == BatchState::Finished || batch.waiting.is_empty();
    if batch.next_run_at > 0 && has_started {
        lines.push(format!(
            "its `schedule` starts the next run at {}",
            Wall(batch.next_run_at).to_the_second()
        ));
    }
    lines
}

/// Says how many lanes have left the batch for its history, if any have.
pub fn retired_line(batch: &BatchView) -> Option<String> {
    let lanes = Counts::from_wire(&batch.retired.as_ref()?.counts).total();
    (lanes > 0).then(|| {
        format!(
            "{} in its history; `laneway report {} --since 7d` has those of a week",
            count(lanes, "earlier lane"),
            batch.batch
        )
    })
}

fn what_it_takes(batch: &BatchView) -> Option<String> {
    let settings = batch.settings.as_ref()?;
    let source = settings.source.as_ref()?;
    let repo = settings
        .repo
        .as_ref()
        .and_then(|repo| repo.forge.as_ref())
        .map_or("", |forge| &forge.repo);

    Some(match (&*source.label, &*source.milestone) {
        ("", "") => "takes the issues that its `source.command` lists".into(),
        (label, "") => format!("takes the issues of {repo} with the label `{label}`"),
        ("", milestone) => format!("takes the issues of {repo} in the milestone `{milestone}`"),
        (label, milestone) => format!(
            "takes the issues of {repo} with the label `{label}` in the milestone `{milestone}`"
        ),
    })
}
