//! The report for a CI system: a test case for each lane.

use std::io;

use laneway_model::if_set;
use laneway_model::states::Word;
use laneway_model::time::Wall;
use laneway_proto::{LaneState, LaneView};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::content::Report;
use crate::out::{plain, plain_output};
use crate::show;

pub fn render(report: &Report) -> io::Result<Vec<u8>> {
    let those = |wanted| {
        report
            .lanes
            .iter()
            .filter(|lane| element(lane) == Some(wanted))
            .count()
            .to_string()
    };
    let totals = [
        ("name", report.batch.batch.clone()),
        ("tests", report.lanes.len().to_string()),
        ("failures", those("failure")),
        ("errors", those("error")),
        (
            "time",
            format!("{:.3}", show::batch_time(&report.batch).as_secs_f64()),
        ),
    ];

    let totals = || totals.iter().map(|(name, value)| (*name, &**value));
    let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites")
        .with_attributes(totals())
        .write_inner_content(|xml| {
            let began = Wall(report.batch.submitted_at).to_the_second().to_string();
            let suite = xml.create_element("testsuite").with_attributes(totals());
            let suite =
                suite.with_attributes([("skipped", &*those("skipped")), ("timestamp", &*began)]);
            suite
                .write_inner_content(|xml| {
                    report
                        .lanes
                        .iter()
                        .try_for_each(|lane| case(xml, report, lane))
                })
                .map(drop)
        })?;
    Ok([xml.into_inner(), b"\n".into()].concat())
}

/// The element that gives the lane's outcome. A lane that has yet to end is an error, since a batch
/// that is not done must not look green.
fn element(lane: &LaneView) -> Option<&'static str> {
    match lane.state() {
        LaneState::Succeeded | LaneState::NotNeeded | LaneState::Split => None,
        LaneState::Failed | LaneState::NeedsHuman => Some("failure"),
        LaneState::Skipped | LaneState::Cancelled => Some("skipped"),
        LaneState::Waiting | LaneState::Running | LaneState::Parked => Some("error"),
    }
}

fn case(xml: &mut Writer<Vec<u8>>, report: &Report, lane: &LaneView) -> io::Result<()> {
    // The class has no run number, so that a lane is the same test from night to night.
    let class = report
        .batch
        .settings
        .as_ref()
        .map_or("", |settings| &settings.name);
    let time = format!(
        "{:.3}",
        show::lane_time(lane, report.batch.now).as_secs_f64()
    );
    let case = xml.create_element("testcase").with_attributes([
        ("classname", class),
        ("name", &lane.id),
        ("time", &time),
    ]);
    let Some(element) = element(lane) else {
        return case.write_empty().map(drop);
    };
    let note = if_set(show::lane_note(lane)).unwrap_or(lane.state().word());
    let command = report
        .command(lane)
        .map(|command| format!("To go on: {command}"))
        .unwrap_or_default();
    let saved = show::saved(lane)
        .map(|saved| format!("Its unlanded work is {saved}"))
        .unwrap_or_default();
    let parts = [
        &*lane.title,
        report
            .output(lane)
            .map_or("", |output| output.last.trim_end()),
        &saved,
        &command,
    ];
    let body = parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("\n\n");
    case.write_inner_content(|xml| {
        let kind = (element != "skipped").then(|| ("type", lane.state().word()));
        let outcome = xml
            .create_element(element)
            .with_attributes(kind)
            .with_attribute(("message", &*legal(&plain(note))));
        outcome
            .write_text_content(BytesText::new(&legal(&plain_output(&body))))
            .map(drop)
    })
    .map(drop)
}

/// Replaces the two characters that XML cannot hold, besides control characters.
fn legal(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
