//! The report for a spreadsheet: a row for each lane. Columns are only ever added, at the end.

use anyhow::Result;
use laneway_model::money::Usd;
use laneway_model::own_account;
use laneway_model::states::Word;

use super::content::Report;
use crate::out::plain;
use crate::show;

const HEADER: [&str; 27] = [
    "batch",
    "lane",
    "title",
    "state",
    "seconds",
    "attempts",
    "worker",
    "account",
    "cost_usd",
    "notional_usd",
    "pr",
    "reason",
    "note",
    "command",
    "branch",
    "merged",
    "commit",
    "link",
    "saved",
    "where",
    "sandbox_minutes",
    "sandbox_usd",
    "change",
    "files",
    "additions",
    "deletions",
    "findings",
];

pub fn render(report: &Report) -> Result<Vec<u8>> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    sheet.write_record(HEADER)?;
    for lane in &report.lanes {
        let last = lane.attempts.last();
        let cost = lane.cost.unwrap_or_default();
        let landed = show::landed(lane);
        let change = lane.change.as_deref();
        let row: [&str; HEADER.len()] = [
            &report.batch.batch,
            &lane.id,
            &lane.title,
            lane.state().word(),
            &format!(
                "{:.3}",
                show::lane_time(lane, report.batch.now).as_secs_f64()
            ),
            &last.map_or(0, |last| last.number).to_string(),
            last.map_or("", |last| &last.worker),
            last.map_or("", |last| own_account::short(&last.account)),
            &Usd::of(cost).number(),
            &Usd(cost.notional).number(),
            &show::pr(lane).map(|pr| pr.to_string()).unwrap_or_default(),
            lane.reason.as_ref().map_or("", |reason| &reason.code),
            show::lane_note(lane),
            &report.command(lane).unwrap_or_default(),
            landed.map_or("", |landed| &landed.branch),
            landed.map_or("", |landed| if landed.merged { "true" } else { "false" }),
            landed.map_or("", |landed| &landed.commit),
            landed.map_or("", show::link),
            &show::saved(lane).unwrap_or_default(),
            last.map_or("", |last| laneway_model::placed::place(last.placed())),
            &laneway_model::units::minutes(cost.sandbox_us).to_string(),
            &Usd(cost.sandbox).number(),
            change.map_or("", |change| change.state().word()),
            &change
                .map(|change| change.files.to_string())
                .unwrap_or_default(),
            &change
                .map(|change| change.additions.to_string())
                .unwrap_or_default(),
            &change
                .map(|change| change.deletions.to_string())
                .unwrap_or_default(),
            &change
                .map(|change| change.findings.join("; "))
                .unwrap_or_default(),
        ];
        sheet.write_record(row.map(cell))?;
    }
    Ok(sheet.into_inner()?)
}

/// Makes a cell's text inert. An apostrophe keeps a spreadsheet from taking it for a formula, and
/// each part needs one, since some spreadsheets split cells at `;`.
fn cell(text: &str) -> String {
    let inert = |part: &str| {
        let is_formula = part
            .trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    plain(text)
        .split(';')
        .map(inert)
        .collect::<Vec<_>>()
        .join(";")
}
