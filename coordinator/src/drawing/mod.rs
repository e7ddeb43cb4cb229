//! A batch's graph and timeline, boiled down to a size that a page can show.

mod graph;
mod timeline;

use laneway_proto::Drawing;
use tonic::Status;

use crate::core::sketch::Sketch;
use crate::core::{Answer, Asker, Request};
use crate::desk::Desk;

pub async fn draw(desk: &Desk, asker: Asker, batch: String) -> Result<Drawing, Status> {
    let page = async |batch: String, first: usize| match desk
        .ask(asker.clone(), Request::Sketch { batch, first: first as u32 })
        .await?
    {
        Answer::Sketch(sketch) => Ok::<_, Status>(*sketch),
        other => unreachable!("the core answered with {other:?}"),
    };
    let mut sketch = page(batch, 0).await?;
    // Lanes that join meanwhile are left for the next drawing.
    let lanes = sketch.plan.all().len();
    while sketch.states.len() < lanes {
        let more = page(sketch.batch.to_string(), sketch.states.len()).await?;
        sketch.states.extend(more.states);
        sketch.strokes.extend(more.strokes.into_iter().filter(|stroke| (stroke.lane as usize) < lanes));
        sketch.to = more.to;
    }
    let draw = move || {
        let critical = critical_path(&sketch);
        Drawing { graph: Some(graph::draw(&sketch, &critical)), timeline: Some(timeline::draw(&sketch, &critical)) }
    };
    tokio::task::spawn_blocking(draw).await.map_err(|error| Status::internal(error.to_string()))
}

/// By lane: whether it is on the chain that ends last, each after the dependency that ended last.
fn critical_path(Sketch { plan, strokes, .. }: &Sketch) -> Vec<bool> {
    let (mut ends, mut critical) = (vec![None; plan.all().len()], vec![false; plan.all().len()]);
    // All that run now end alike, and then the longest way still to go decides.
    for stroke in strokes {
        let end = if stroke.ending == laneway_proto::Ending::None { i64::MAX } else { stroke.to };
        ends[stroke.lane as usize] = Some((end, plan.lane(stroke.lane).path, stroke.lane));
    }
    let mut last = ends.iter().flatten().max();
    while let Some(&(_, _, lane)) = last {
        critical[lane as usize] = true;
        last = plan.needs.of(lane).iter().flat_map(|&need| &ends[need as usize]).max();
    }
    critical
}
