//! What clients see of the lanes that have left an open batch.

use laneway_model::ids::BatchId;
use laneway_model::time::Now;
use laneway_proto::LaneView;

use crate::codec::stored_batch::StoredBatch;
use crate::state::State;
use crate::views::lane_view;

/// Takes the archive of one retirement.
pub fn lanes(stored: StoredBatch, now: Now) -> Vec<LaneView> {
    let id = BatchId(stored.header.id);
    let state = State::with_only(stored, now);

    let batch = state.batch(id);
    let view = |lane| LaneView {
        is_an_agent: batch.plan().shape_of(lane).agent.is_some(),
        ..lane_view::of(&state, batch, lane, now)
    };
    batch.plan().all().map(view).collect()
}
