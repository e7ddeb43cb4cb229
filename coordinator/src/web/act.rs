//! The buttons, and what they do.

use axum::Form;
use laneway_model::inbox::Action;
use laneway_model::money::Usd;
use laneway_model::text::count;
use laneway_proto::{BatchSettings, BatchView, ChangeRequest, LanesRequest, Verb};
use maud::{Markup, html};
use serde::Deserialize;
use tonic::Status;

use super::parts::route;
use super::visit::{Failure, Visitor};

/// A batch, and a lane or nothing.
pub type Subject<'a> = (&'a str, &'a str);

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Act {
    verb: String,
    batch: String,
    lane: String,
    message: String,
    /// For `raise`: which cap, and to how many dollars.
    setting: String,
    usd: String,
    /// The idempotency key, which stays the same when the page sends the request again.
    key: String,
}

fn target(verb: &str, (batch, lane): Subject<'_>) -> String {
    route("", &[("verb", verb), ("batch", batch), ("lane", lane)])
}

/// With a question, the button asks before it acts.
pub fn button(verb: &str, label: &str, subject: Subject<'_>, question: Option<&str>) -> Markup {
    html! {
        form.(verb) data-act=(target(verb, subject)) data-confirm=[question] {
            button.danger[question.is_some()] { (label) }
        }
    }
}

pub fn message_box(subject: Subject<'_>, label: &str, hint: &str) -> Markup {
    html! {
        form.tell data-act=(target("tell", subject)) {
            textarea name="message" rows="2" required aria-label={ (label) " " (subject.1) } placeholder=(hint) {}
            button.primary { (label) }
        }
    }
}

/// The form for an action of the inbox.
pub fn form(action: Action, subject: Subject<'_>) -> Markup {
    match action {
        Action::Answer => message_box(subject, "Answer", "It goes on from where it stopped."),
        Action::Approve => button("approve", "Approve", subject, None),
        Action::Retry => button("retry", "Retry", subject, None),
        Action::Resume => button("resume", "Resume", (subject.0, ""), None),
        Action::Dismiss => button("dismiss", "Dismiss", subject, None),
        Action::Cancel => button(
            "cancel",
            "Turn down",
            subject,
            Some("Cancel this lane? What needs it is skipped."),
        ),
        Action::Raise { setting, to } => html! {
            form.raise.buttons data-act={ (target("raise", (subject.0, ""))) "&setting=" (setting) } {
                label { code { (setting) } " $ " input.short name="usd" type="number" min="0" step="any" required value=(to.number()); }
                button { "Raise the cap" }
            }
        },
    }
}

fn request(act: Act) -> Result<ChangeRequest, Status> {
    let verb = match &*act.verb {
        "retry" if act.lane.is_empty() => Verb::RetryOnlyFailed,
        "retry" => Verb::Retry,
        "tell" => Verb::Tell,
        "approve" => Verb::Approve,
        "dismiss" => Verb::Dismiss,
        "cancel" => Verb::Cancel,
        "pause" => Verb::Pause,
        "resume" => Verb::Resume,
        "raise" => Verb::Set,
        other => {
            return Err(Status::invalid_argument(format!(
                "`{other}` is nothing that the dashboard does"
            )));
        }
    };
    let mut request = ChangeRequest {
        batch: act.batch,
        lane: act.lane,
        verb: verb.into(),
        key: act.key,
        message: act.message.replace("\r\n", "\n"),
        ..ChangeRequest::default()
    };

    if verb == Verb::Set {
        let cap = Usd::parse(&act.usd)
            .map_err(|cause| Status::invalid_argument(format!("The amount {cause}.")))?;
        if act.setting == "cost.max" {
            request.cost_max = Some(cap.0);
        } else {
            request.fields = vec![act.setting];
            request.settings = Some(BatchSettings {
                budget: Some(cap.0),
                day_budget: Some(cap.0),
                ..BatchSettings::default()
            });
        }
    }
    Ok(request)
}

/// Says what a change has done, or why it has done nothing.
fn outcome(verb: Verb, lanes: u32, batch: &BatchView) -> Result<String, String> {
    let some = count(lanes, "lane");
    let parked = batch
        .waiting
        .iter()
        .find(|group| group.parked)
        .and_then(|group| group.reason.as_ref());

    match (verb, lanes, parked) {
        (Verb::Resume | Verb::Set, 0, Some(reason)) => {
            Err(format!("it is still parked: {}", reason.message))
        }
        (Verb::Pause, ..) if !batch.is_paused => Err("it has finished".into()),
        (Verb::RetryOnlyFailed | Verb::Dismiss, 0, _) => Err("no lane is left for that".into()),
        (Verb::Pause | Verb::Interrupt, ..) => Ok("paused; lanes that run may finish".into()),
        (Verb::Resume, ..) => Ok("resumed".into()),
        (Verb::Set, ..) => Ok(format!("the cap is raised, and {some} can go on")),
        (Verb::Retry | Verb::RetryFailed | Verb::RetryOnlyFailed, ..) => {
            Ok(format!("{some} will run again"))
        }
        (Verb::Tell, ..) => Ok("the lane gets your message".into()),
        (Verb::Approve, ..) => Ok("the change is approved".into()),
        (Verb::Dismiss, ..) => Ok("dismissed".into()),
        (Verb::Cancel | Verb::None, ..) => Ok(format!("{some} cancelled")),
    }
}

pub async fn act(visitor: Visitor, Form(act): Form<Act>) -> Result<String, Failure> {
    if !visitor.may_change() {
        return Err(Status::permission_denied("The viewer token may not change anything.").into());
    }
    let request = request(act)?;
    let verb = request.verb();
    let changed = visitor
        .call(async |mut ops| ops.change(request).await)
        .await?;

    let name = changed.batch;
    let summary = LanesRequest {
        batch: name.clone(),
        limit: 1,
        ..LanesRequest::default()
    };
    let after = visitor
        .call(async |mut ops| ops.list_lanes(summary).await)
        .await?;
    match outcome(verb, changed.lanes, &after.batch.unwrap_or_default()) {
        Ok(done) => Ok(format!("{name}: {done}.")),
        Err(cause) => Err(Status::failed_precondition(format!("{name}: {cause}.")).into()),
    }
}
