//! What several pages are made of.

use std::collections::BTreeMap;

use laneway_model::plain::{plain, plain_output};
use laneway_model::states::{Counts, LANE_STATES, Word};
use laneway_model::time::Wall;
use laneway_model::words;
use laneway_proto::{BatchView, Reason};
use maud::{Markup, html};

/// Builds a link within the dashboard. Parameters with empty values are left out.
pub fn route(page: &str, pairs: &[(&str, &str)]) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    format!(
        "{page}?{}",
        query
            .extend_pairs(pairs.iter().filter(|(_, value)| !value.is_empty()))
            .finish()
    )
}

pub fn to_batch(batch: &str) -> String {
    route("#/batch", &[("batch", batch)])
}

pub fn to_lane(batch: &str, lane: &str) -> String {
    route("#/lane", &[("batch", batch), ("lane", lane)])
}

pub fn spaced(word: &str) -> String {
    word.replace('_', " ")
}

pub fn badge(word: &str) -> Markup {
    html! { span class={ "badge is-" (word) } { (spaced(word)) } }
}

/// Renders text, and shows what lies between backticks as code.
pub fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! {
        @for (at, part) in plain(text).split(|c| c == '`' && is_paired).enumerate() {
            @if at % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// Renders a time, which the page shows in the reader's own time zone.
pub fn moment(at: i64) -> Markup {
    html! { time datetime=(Wall(at)) { (Wall(at).to_the_second()) } }
}

/// The same for a day.
pub fn date(at: i64) -> Markup {
    html! { time.date datetime=(Wall(at)) { (Wall(at).timestamp().strftime("%F")) } }
}

/// Renders text of several lines.
pub fn paragraph(text: &str) -> Markup {
    html! { @for (at, line) in plain_output(text).lines().enumerate() { @if at > 0 { br; } (prose(line)) } }
}

pub fn percent(part: f64) -> String {
    format!(
        "{:.2}%",
        if part.is_nan() {
            0.0
        } else {
            part.clamp(0.0, 1.0) * 100.0
        }
    )
}

/// Draws a bar with the parts of a whole side by side, and a mark for the limit.
pub fn gauge<C: AsRef<str>>(
    parts: impl IntoIterator<Item = (C, f64)>,
    limit: Option<f64>,
    label: &str,
) -> Markup {
    let mut start = 0.0;
    html! {
        svg.gauge role="img" aria-label=(label) {
            @for (class, part) in parts.into_iter().filter(|(_, part)| *part > 0.0) {
                rect class=(class.as_ref()) x=(percent(start)) width=(percent(part)) height="100%" {}
                ({ start += part; "" })
            }
            @if let Some(limit) = limit { rect.limit x=(percent(limit)) width="2" height="100%" {} }
        }
    }
}

pub fn progress(batch: &BatchView) -> Markup {
    let counts = Counts::from_wire(&batch.counts);
    let parts = LANE_STATES.map(|state| {
        (
            format!("is-{}", state.word()),
            f64::from(counts[state]) / f64::from(counts.total()),
        )
    });
    gauge(parts, None, &words::counts(batch))
}

/// Renders a table. A column whose name starts with `~` is hidden on a narrow screen by the class
/// `wide`, which the caller must also put on its cells.
pub fn table(label: &str, header: &[&str], rows: Markup) -> Markup {
    html! {
        div.scrolls tabindex="0" role="region" aria-label=(label) {
            table {
                thead { tr { @for name in header { th.wide[name.starts_with('~')] scope="col" { (name.trim_start_matches('~')) } } } }
                tbody { (rows) }
            }
        }
    }
}

/// Lists why lanes wait, the commonest reason first. Each reason has the message of its largest
/// group of lanes.
pub fn reasons<'a>(batches: impl IntoIterator<Item = &'a BatchView>) -> Option<Markup> {
    let mut by_code = BTreeMap::<(&str, bool), (u32, (u32, &Reason))>::new();
    for group in batches.into_iter().flat_map(|batch| &batch.waiting) {
        let Some(reason) = &group.reason else {
            continue;
        };
        let (lanes, largest) = by_code
            .entry((&reason.code, group.parked))
            .or_insert((0, (0, reason)));
        *lanes += group.lanes;
        *largest = if group.lanes > largest.0 {
            (group.lanes, reason)
        } else {
            *largest
        };
    }
    let most = by_code.values().map(|(lanes, _)| *lanes).max()?;
    let mut all = Vec::from_iter(by_code);
    all.sort_by_key(|(_, (lanes, _))| std::cmp::Reverse(*lanes));
    Some(html! {
        ul.rows {
            @for ((code, parked), (lanes, (_, reason))) in all {
                li {
                    div.split { span { b { (spaced(code)) } @if parked { " " (badge("parked")) } } span { (lanes) } }
                    (gauge([(format!("why-{code}"), f64::from(lanes) / f64::from(most))], None, &format!("{lanes} of at most {most}")))
                    p.faint { (prose(&reason.message)) }
                }
            }
        }
    })
}
