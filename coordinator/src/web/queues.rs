//! The merge queues, as a part of the fleet's page and of a batch's.

use laneway_model::plain::plain;
use laneway_model::time::Wall;
use laneway_model::units::show_duration;
use laneway_model::words::queue::{candidate, headline, left_out};
use laneway_proto::{QueueView, QueuesRequest};
use maud::{Markup, html};

use super::parts::{table, to_lane};
use super::visit::Visitor;

const SHOWN: usize = 20;

/// It is empty while no change waits. An empty `batch` stands for all.
pub async fn cards(visitor: &Visitor, batch: &str) -> Result<Markup, tonic::Status> {
    let request = QueuesRequest {
        batch: batch.into(),
    };
    let mut reply = visitor
        .call(async |mut ops| ops.list_queues(request).await)
        .await?;

    for queue in &mut reply.queues {
        queue.changes.truncate(SHOWN);
    }

    Ok(html! { @for queue in &reply.queues { (card(queue, Wall(reply.now))) } })
}

fn card(queue: &QueueView, now: Wall) -> Markup {
    html! {
        section.card {
            h2 { "Merge queue" }
            p { (plain(&headline(queue))) }
            @if !queue.candidates.is_empty() {
                (table("Candidates under test", &["Job", "Candidate", "State", "~Worker", "~Age"], html! {
                    @for job in &queue.candidates {
                        tr {
                            td { (job.fence) }
                            td { (plain(&candidate(job))) }
                            td { (job.state) }
                            td.wide { (plain(&job.worker)) }
                            td.wide { (show_duration(now - Wall(job.started_at))) }
                        }
                    }
                }))
            }
            (table("Changes that wait to be merged", &["Lane", "Why it waits", "~Batch", "~Waited"], html! {
                @for change in &queue.changes {
                    tr {
                        td { a href=(to_lane(&change.batch, &change.lane)) { (change.lane) } }
                        td { @if let Some(reason) = &change.reason { (plain(&reason.message)) } }
                        td.wide { (change.batch) }
                        td.wide { (show_duration(now - Wall(change.since))) }
                    }
                }
            }))
            @if let Some(rest) = left_out(queue) { p.faint { (rest) } }
        }
    }
}
