//! What clients see of an open batch's source.

use laneway_model::reason::Reason;
use laneway_proto::{LeftOut, SourceView};

use crate::rules::intake;
use crate::state::Batch;

const LEFT_OUT_SHOWN: usize = 20;

pub fn of(batch: &Batch) -> Option<SourceView> {
    let intake = batch.intake();
    let of_posts = || {
        let cause = intake.post_trouble.as_ref()?.cause.as_str().into();
        Some(Reason::Source { cause, until: None })
    };
    let left_out = intake.left_out.iter().take(LEFT_OUT_SHOWN);

    batch.is_open().then(|| SourceView {
        polled_at: intake.whole_poll.map_or(0, |poll| poll.ended.wall.0),
        trouble: intake::trouble(batch)
            .or_else(of_posts)
            .as_ref()
            .map(Reason::to_wire),
        is_idle: intake::is_idle(batch),
        open_pulls: batch.by_facts().open_pulls.len() as u32,
        left_out: left_out
            .map(|(id, (_, cause))| LeftOut {
                issue: id.clone(),
                cause: cause.clone(),
            })
            .collect(),
    })
}
