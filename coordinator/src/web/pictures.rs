//! The graph and the timeline as SVG, for the dashboard and the HTML report. They need no script.
//!
//! There can be thousands of links, so the Tab key stops at one in each picture or row, and the dashboard's
//! arrow keys reach the others.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_model::states::{Counts, LANE_STATES, Word};
use laneway_model::text::count;
use laneway_model::time::Wall;
use laneway_model::units::show_duration;
use laneway_proto::{Graph, GraphEdge, GraphNode, Timeline, TimelineBar, TimelineRow};
use maud::{Markup, html};

use super::parts::{percent, spaced};

pub const STYLE: &str = include_str!("assets/pictures.css");

/// The page of a lane, or with `true` of the lanes that share its node. A report has no such pages.
type Link<'a> = &'a dyn Fn(&str, bool) -> Option<String>;

const NODE_HEIGHT: u32 = 28;
const ROW: u32 = 36;
/// The columns are spread toward this width, as far as looks right.
const WIDTH: u32 = 1150;
const LETTER: u32 = 7;
const LETTERS: usize = 24;
/// How wide a row of the timeline is at the least, and on a wide screen.
const NARROW_ROW: f64 = 600.0;
const WIDE_ROW: f64 = 1000.0;

fn tab_index(href: Option<&String>, is_first: bool) -> Option<i8> {
    href.map(|_| if is_first { 0 } else { -1 })
}

fn legend(entries: BTreeSet<String>, critical: bool) -> Markup {
    html! {
        ul.legend {
            @for word in entries { li class={ "is-" (word) } { (spaced(&word)) } }
            @if critical { li.critical { "critical path" } }
        }
    }
}

fn label(node: &GraphNode) -> String {
    let (name, lanes) = (&node.label, Counts::from_wire(&node.counts).total());
    // Ids are ASCII, and those that are alike tend to differ at the end.
    let name = name
        .get(..LETTERS - 9)
        .zip(name.get(name.len().saturating_sub(8)..))
        .filter(|_| name.len() > LETTERS)
        .map_or(name.clone(), |(start, end)| format!("{start}…{end}"));
    if lanes > 1 {
        format!("{name} ×{lanes}")
    } else {
        name
    }
}

pub fn graph(Graph { nodes, edges }: &Graph, link: Link<'_>) -> Markup {
    let columns: Vec<_> = nodes.chunk_by(|a, b| a.column == b.column).collect();
    let height = ROW * columns.iter().map(|column| column.len()).max().unwrap_or(0) as u32;
    // Each node's left, top and width.
    let (mut places, mut left) = (Vec::new(), 2);
    let width = |column: &&[GraphNode]| {
        16 + LETTER
            * column
                .iter()
                .map(|node| label(node).chars().count())
                .max()
                .unwrap_or(0) as u32
    };
    let gap = (WIDTH.saturating_sub(columns.iter().map(width).sum())
        / (columns.len().max(2) as u32 - 1))
        .clamp(24, 150);
    for column in columns {
        let width = width(&column);
        let top = 6 + (height - ROW * column.len() as u32) / 2;
        places.extend((0..column.len() as u32).map(|row| (left, top + row * ROW, width)));
        left += width + gap;
    }
    // An edge crosses each column in the gap between two nodes, and never behind a node.
    let curve = |edge: &GraphEdge| {
        let (from, to) = (edge.from as usize, edge.to as usize);
        let (&(left, y0, width), &(x1, y1, _)) = places.get(from).zip(places.get(to))?;
        let (mut x, mut y, y1) = (left + width, y0 + NODE_HEIGHT / 2, y1 + NODE_HEIGHT / 2);
        let mut path = format!("M{x} {y}");
        for column in places
            .chunk_by(|a, b| a.0 == b.0)
            .filter(|column| left < column[0].0 && column[0].0 <= x1)
        {
            let (start, top, width) = column[0];
            let (above, below) = (
                top - (ROW - NODE_HEIGHT) / 2,
                top + ROW * column.len() as u32 - (ROW - NODE_HEIGHT) / 2,
            );
            let level = if start == x1 || !(above..=below).contains(&y1) {
                y1
            } else {
                above + (y1 - above + ROW / 2) / ROW * ROW
            };
            path += &format!(
                "C{middle} {y} {middle} {level} {start} {level}",
                middle = (x + start) / 2
            );
            (x, y) = (start + width, level);
            path += &if start == x1 {
                String::new()
            } else {
                format!("H{x}")
            };
        }
        Some(path)
    };
    let (width, height) = ((left + 2).saturating_sub(gap), height + 4);
    let states = |node: &GraphNode| {
        let counts = Counts::from_wire(&node.counts);
        LANE_STATES
            .into_iter()
            .map(move |state| (state.word(), counts[state]))
            .filter(|(_, lanes)| *lanes > 0)
    };
    html! {
        div.scrolls data-arrows role="group" aria-label="The lanes, each to the right of those that it needs" {
            svg.graph.fits[width < 1800] width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } {
                @for edge in edges.iter().rev() { path.critical[edge.critical] d=[curve(edge)] {} }
                @for (at, (node, &(x, y, width))) in nodes.iter().zip(&places).enumerate() {
                    @let (total, mut start) = (f64::from(Counts::from_wire(&node.counts).total()), 0.0);
                    @let href = link(&node.lane, total > 1.0);
                    a href=[&href] tabindex=[tab_index(href.as_ref(), at == 0)] {
                        title { (node.label) ": " (Vec::from_iter(states(node).map(|(word, lanes)| format!("{lanes} {}", spaced(word)))).join(", ")) }
                        svg x=(x) y=(y) width=(width) height=(NODE_HEIGHT) {
                            rect.ground width="100%" height="100%" {}
                            @for (word, lanes) in states(node) {
                                @let (x, width) = (percent(start), percent(f64::from(lanes) / total));
                                rect class={ "tint is-" (word) } x=(x) width=(width) height="100%" {}
                                rect class={ "is-" (word) } x=(x) width=(width) y=(NODE_HEIGHT - 4) height="4" {}
                                ({ start += f64::from(lanes) / total; "" })
                            }
                            text x="8" y="16" { (label(node)) }
                        }
                        rect.frame.critical[node.critical] x=(x) y=(y) width=(width) height=(NODE_HEIGHT) rx="2" {}
                    }
                }
            }
        }
        (legend(nodes.iter().flat_map(states).map(|(word, _)| word.into()).collect(), nodes.iter().any(|node| node.critical)))
    }
}

fn word(bar: &TimelineBar) -> &'static str {
    if bar.cached {
        "cached"
    } else {
        bar.ending().word()
    }
}

struct Scale {
    from: i64,
    length: f64,
}

impl Scale {
    /// Returns the left edge and the width of a span of time. The width is never too small to see.
    fn place(&self, from: i64, to: i64) -> (String, String) {
        (
            percent(((from - self.from) as f64 / self.length).min(0.998)),
            percent(((to - from.max(self.from)) as f64 / self.length).max(0.002)),
        )
    }

    /// Returns the ticks of the time axis: at most six, at round times.
    fn ticks(&self) -> impl Iterator<Item = (String, String)> {
        let steps = [1, 5, 20, 50, 100, 200, 500].into_iter().chain(
            [
                1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200,
            ]
            .map(|s| s * 1000),
        );
        let step = steps
            .chain((0..16).map(|power| 86_400_000 << power))
            .find(|ms: &u64| *ms as f64 * 6000.0 >= self.length)
            .unwrap_or(u64::MAX / 8);
        let all = (0..6)
            .map(move |tick| (tick * step, (tick * step) as f64 * 1000.0 / self.length))
            .filter(|(_, at)| *at < 0.92);
        all.map(|(ms, at)| {
            (
                percent(at),
                if ms == 0 {
                    "0".into()
                } else {
                    show_duration(Duration::from_millis(ms))
                },
            )
        })
    }

    /// True if all of the lane's id fits in its bar, or enough to tell it by.
    fn has_room_for_a_label(&self, bar: &TimelineBar, row_width: f64) -> bool {
        let letters = bar.lane.len().min(16) as u32;
        (bar.to - bar.from) as f64 / self.length * row_width >= f64::from(6 + LETTER * letters)
    }

    fn strip(&self, name: &str, height: u32, content: Markup) -> Markup {
        html! {
            span title=(name) { (name) }
            svg height=(height) { @for (x, _) in self.ticks() { line x1=(x) x2=(x) y2="100%" {} } (content) }
        }
    }

    fn row(&self, row: &TimelineRow, track: u32, is_a_tab_stop: bool, link: Link<'_>) -> Markup {
        let bars = html! {
            @for (at, bar) in row.bars.iter().enumerate() {
                @let ((x, width), y) = (self.place(bar.from, bar.to), 2 + bar.track * track);
                @let href = link(&bar.lane, false);
                a href=[&href] tabindex=[tab_index(href.as_ref(), is_a_tab_stop && at == 0)] {
                    title {
                        (bar.lane) ": " (spaced(word(bar)))
                        @if bar.attempts > 1 { ", and " (count(bar.attempts - 1, "other attempt")) }
                        ", " (show_duration(Wall(bar.to) - Wall(bar.from)))
                    }
                    rect class={ "is-" (word(bar)) @if bar.critical { " critical" } } x=(x) y=(y) width=(width) height=(track - 2) rx="2" {}
                    @if track >= 18 && bar.attempts == 1 && self.has_room_for_a_label(bar, WIDE_ROW) {
                        svg.roomy[!self.has_room_for_a_label(bar, NARROW_ROW)] x=(x) y=(y) width=(width) height=(track - 2) { text x="4" y="12" { (bar.lane) } }
                    }
                }
            }
        };
        self.strip(&row.name, (2 + track * row.tracks).max(20), bars)
    }
}

pub fn timeline(
    Timeline {
        from,
        to,
        workers,
        critical_path,
        waits,
    }: &Timeline,
    link: Link<'_>,
) -> Markup {
    let scale = Scale {
        from: *from,
        length: (to - from).max(1) as f64,
    };
    let track = (400 / workers.iter().map(|row| row.tracks).sum::<u32>().max(1)).clamp(7, 18);
    let reasons: BTreeSet<_> = waits.iter().map(|spell| &spell.code).collect();
    html! {
        @if workers.is_empty() && waits.is_empty() { p { "No lane has started." } } @else {
            div.scrolls data-arrows role="group" aria-label="Attempts by worker, and waits by reason, over time" { div.timeline {
                span {}
                svg.axis height="16" { @for (x, words) in scale.ticks() { text x=(x) y="11" { (words) } } }
                @for row in critical_path.iter().filter(|row| !row.bars.is_empty()) { (scale.row(row, 18, true, link)) }
                @for (at, row) in workers.iter().enumerate() { (scale.row(row, track, at == 0, link)) }
                @for code in reasons {
                    (scale.strip(&format!("wait: {}", spaced(code)), 20, html! {
                        @for spell in waits.iter().filter(|spell| spell.code == *code) {
                            @let (x, width) = scale.place(spell.from, spell.to);
                            rect class={ "why-" (code) } x=(x) y="6" width=(width) height="8" rx="4" {
                                title { "Up to " (count(spell.lanes, "lane")) " waited (" (code) ") for " (show_duration(Wall(spell.to) - Wall(spell.from))) }
                            }
                        }
                    }))
                }
            } }
            (legend(workers.iter().flat_map(|row| &row.bars).map(|bar| word(bar).into()).collect(), !workers.is_empty()))
        }
    }
}
