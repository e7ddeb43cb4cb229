//! The report as one page, which has no script and fetches nothing.

use laneway_coordinator::web::pictures;
use laneway_proto::Timeline;
use maud::{DOCTYPE, PreEscaped, html};

use super::content::{LINK, Report};
use super::plain_headline;
use crate::out::{plain, plain_output};

pub fn render(report: &Report, timeline: Option<Timeline>) -> String {
    let action_items = report.action_items();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (report.batch.batch) }
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(pictures::STYLE)) }
            }
            body {
                h1 { (report.batch.batch) }
                p { (plain_headline(&report.batch)) }
                @if !action_items.is_empty() { h2 { "Needs a person" } }
                @for item in &action_items {
                    article {
                        h3 { (plain(&item.subject)) }
                        @if !item.why.is_empty() { p { (plain_output(&item.why)) } }
                        @if let Some(output) = &item.output {
                            details {
                                summary { "What it printed last" }
                                pre { (plain_output(output.last)) }
                                p { "All of it: " code { (output.whole) } }
                            }
                        }
                        @for words in &item.work { p { (plain(words)) } }
                        @if let Some(command) = &item.command { p { "To go on: " code { (plain(command)) } } }
                    }
                }
                @if let Some(timeline) = &timeline { h2 { "Timeline" } (pictures::timeline(timeline, &|_, _| None)) }
                @for table in report.tables() {
                    h2 { (table.title) }
                    div.scrolls tabindex="0" {
                        table {
                            thead { tr { @for name in &table.header { th scope="col" { (name) } } } }
                            tbody {
                                @for row in &table.rows {
                                    tr {
                                        @for (cell, name) in row.iter().zip(&table.header) {
                                            @if *name == LINK && !cell.is_empty() {
                                                td { a href=(cell) { (cell) } }
                                            } @else {
                                                td.long[cell.len() > 30] { (plain(cell)) }
                                            }
                                        }
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
    };
    page.into_string() + "\n"
}
