//! What the buttons do.

use axum::Form;
use laneway_model::text::count;
use laneway_proto::{ChangeRequest, Verb};
use serde::Deserialize;
use tonic::Status;

use super::visit::{Failure, Visitor};

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Act {
    verb: String,
    batch: String,
    lane: String,
    message: String,
    /// The idempotency key, which stays the same when the page sends the request again.
    key: String,
}

pub async fn act(
    visitor: Visitor,
    Form(Act {
        verb,
        batch,
        lane,
        message,
        key,
    }): Form<Act>,
) -> Result<String, Failure> {
    if !visitor.may_change() {
        return Err(Status::permission_denied("The viewer token may not change anything.").into());
    }
    let (verb, done) = match &*verb {
        "retry" if lane.is_empty() => (Verb::RetryFailed, "will run again"),
        "retry" => (Verb::Retry, "will run again"),
        "cancel" => (Verb::Cancel, "cancelled"),
        "pause" => (Verb::Pause, "paused"),
        "resume" => (Verb::Resume, "resumed"),
        _ => {
            return Err(Status::invalid_argument(
                "`verb` is none of retry, cancel, pause and resume",
            )
            .into());
        }
    };
    let request = ChangeRequest {
        batch,
        lane,
        verb: verb.into(),
        key,
        message: message.replace("\r\n", "\n"),
        ..ChangeRequest::default()
    };
    let changed = visitor
        .call(async |mut ops| ops.change(request).await)
        .await?;
    Ok(format!(
        "{}: {} {done}.",
        changed.batch,
        count(changed.lanes, "lane")
    ))
}
