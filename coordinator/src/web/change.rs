//! A lane's change: what the guards and the reviewers have found, and its diff.

use axum::extract::Query;
use axum::response::Response;
use laneway_model::plain::{plain, plain_output};
use laneway_model::text::{clip, count};
use laneway_model::words::diff::{self, LineKind};
use laneway_model::{review, words};
use laneway_proto::{DiffRequest, LaneView};
use maud::{Markup, html};
use serde::Deserialize;

use super::act::Subject;
use super::parts::{paragraph, prose, route, table};
use super::visit::{Failure, Visitor};

/// The most lines of a diff on a lane's page, and in the inbox.
const LINES: usize = 5000;
const BRIEF_LINES: usize = 200;
const LINE_BYTES: usize = 1000;

#[derive(Deserialize)]
pub struct Asked {
    batch: String,
    lane: String,
    brief: Option<String>,
}

/// A part of a page that fetches the diff by itself.
pub fn diff_part((batch, lane): Subject<'_>, is_brief: bool) -> Markup {
    let view = route(
        "diff",
        &[
            ("batch", batch),
            ("lane", lane),
            ("brief", if is_brief { "yes" } else { "" }),
        ],
    );
    html! { div data-view=(view) { p.faint { "Reading the diff…" } } }
}

pub async fn diff(
    visitor: Visitor,
    Query(Asked { batch, lane, brief }): Query<Asked>,
) -> Result<Response, Failure> {
    let label = format!("Diff of {lane} in {batch}");
    let found = visitor
        .call(async |mut ops| ops.read_diff(DiffRequest { batch, lane }).await)
        .await?;
    let text = found
        .patch
        .as_ref()
        .map(|patch| plain_output(&String::from_utf8_lossy(&patch.text)));
    let text = text.unwrap_or_default();

    let most = if brief.is_some() { BRIEF_LINES } else { LINES };
    let more = text.lines().count().saturating_sub(most);
    let class = |kind| match kind {
        LineKind::File => "file",
        LineKind::Hunk => "hunk",
        LineKind::Added => "added",
        LineKind::Removed => "removed",
        LineKind::Context => "same",
    };

    visitor.page(html! {
        div data-every=(if brief.is_some() { 30 } else { 3 }) {
            @if found.patch.is_none() { p.faint { "It has changed nothing so far." } }
            @if !text.is_empty() {
                pre.diff.brief[brief.is_some()] tabindex="0" role="region" aria-label=(label) {
                    @for (kind, line) in diff::lines(&text).take(most) { span.(class(kind)) { (clip(line, LINE_BYTES)) "\n" } }
                }
            }
            @if more > 0 { p.faint { "And " (count(more, "more line")) ", which " code { "laneway diff" } " prints." } }
            @if let Some(remark) = diff::remark(&found) { p.faint { (prose(&remark)) } }
        }
    })
}

/// It is empty if nobody has found anything.
pub fn findings(lane: &LaneView) -> Markup {
    let change = lane.change.as_deref();
    let guards = words::guard_findings(lane)
        .map(|(finding, outcome)| ["The guards".into(), outcome.into(), finding.into()]);
    let reviews = change
        .and_then(|it| it.review.as_deref())
        .map(review::rows)
        .unwrap_or_default();
    let proof = change.and_then(|it| it.proof.as_deref());
    let proof = proof.map(|proof| {
        [
            "The proof".into(),
            String::new(),
            review::show_proof(proof).into(),
        ]
    });

    let rows: Vec<[String; 3]> = guards.chain(reviews).chain(proof).collect();
    html! {
        @if !rows.is_empty() {
            section.card #findings {
                h2 { "Findings" }
                (table("Findings", &["By", "Outcome", "Found"], html! {
                    @for [who, outcome, found] in &rows { tr { td.long { (plain(who)) } td.long { (outcome) } td.long { (paragraph(found)) } } }
                }))
            }
        }
    }
}
