//! A batch's graph and timeline, boiled down to a size that a page can show.

mod graph;
mod timeline;

use laneway_core::requests::GetSketch;
use laneway_model::ids::LaneIndex;
use laneway_proto::{DrawRequest, Drawing};
use tonic::Status;

use crate::context::SharedContext;
use laneway_core::Asker;
use laneway_core::sketch::Sketch;

pub async fn draw(
    context: &SharedContext,
    asker: Asker,
    request: DrawRequest,
) -> Result<Drawing, Status> {
    let page = |batch, first: usize| {
        context.ask(
            asker.clone(),
            GetSketch {
                batch,
                first: LaneIndex(first as u32),
            },
        )
    };
    let mut sketch = page(request.batch, 0).await?;
    // Lanes that join meanwhile are left for the next drawing.
    let lanes = sketch.plan.lane_count();
    while sketch.states.len() < lanes {
        let more = page(sketch.batch.to_string(), sketch.states.len()).await?;
        sketch.states.extend(more.states);
        sketch.attempts.extend(
            more.attempts
                .into_iter()
                .filter(|attempt| attempt.lane.as_usize() < lanes),
        );
        sketch.to = more.to;
    }
    let draw = move || {
        if !request.group_of.is_empty() {
            let group = graph::group_of(&sketch, &request.group_of);
            let members = group
                .iter()
                .skip(request.skip as usize)
                .take(request.limit.min(1000) as usize);
            return Drawing {
                members: members.map(|lane| lane.0).collect(),
                group_size: group.len() as u32,
                ..Drawing::default()
            };
        }

        let critical = critical_path(&sketch);
        Drawing {
            graph: Some(graph::draw(&sketch, &critical)),
            timeline: Some(timeline::draw(&sketch, &critical)),
            ..Drawing::default()
        }
    };
    tokio::task::spawn_blocking(draw)
        .await
        .map_err(|error| Status::internal(error.to_string()))
}

/// Returns, for each lane, whether it is on the critical path. That path leads back from the lane
/// that ends last, each time through the dependency that ended last.
fn critical_path(Sketch { plan, attempts, .. }: &Sketch) -> Vec<bool> {
    let (mut ends, mut critical) = (
        vec![None; plan.lane_count()],
        vec![false; plan.lane_count()],
    );
    // Running attempts all count as ending last, and the longest remaining path breaks the tie.
    for attempt in attempts {
        let end = if attempt.ending == laneway_proto::Ending::None {
            i64::MAX
        } else {
            attempt.to
        };
        ends[attempt.lane.as_usize()] = Some((end, plan.lane(attempt.lane).path, attempt.lane));
    }
    let mut last = ends.iter().flatten().max();
    while let Some(&(_, _, lane)) = last {
        critical[lane.as_usize()] = true;
        last = plan
            .dependencies(lane)
            .flat_map(|need| &ends[need.as_usize()])
            .max();
    }
    critical
}
