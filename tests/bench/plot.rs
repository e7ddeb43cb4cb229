//! The plot in `docs/performance.md`.

use maud::html;

use crate::measure::median;

const LEFT: f64 = 230.0;
const WIDTH: f64 = 440.0;

/// A bar to each median, and a line over its range.
pub fn ratios(rows: &[(String, Vec<f64>)]) -> String {
    let most = rows
        .iter()
        .flat_map(|(_, ratios)| ratios)
        .fold(1.0, |most, ratio| ratio.max(most));
    let (x, bottom) = (
        |ratio: f64| (LEFT + WIDTH * ratio / most).round(),
        44 + 28 * rows.len(),
    );
    let plot = html! {
        svg xmlns="http://www.w3.org/2000/svg" width="730" height=(bottom + 26) font-family="sans-serif" font-size="13" {
            rect width="100%" height="100%" fill="#fff" {}
            text x="12" y="24" font-weight="bold" { "Laneway's time over the peer's: median and range. Shorter is better." }
            line x1=(x(1.0)) x2=(x(1.0)) y1="36" y2=(bottom) stroke="#777" stroke-dasharray="3" {}
            text x=(x(1.0)) y=(bottom + 16) text-anchor="middle" fill="#555" { "the peer's time" }
            @for (at, (title, ratios)) in rows.iter().enumerate() {
                @let (y, middle) = (54 + 28 * at, median(ratios.clone()));
                @let [least, greatest] = [f64::min, f64::max].map(|pick| x(ratios.iter().copied().fold(middle, pick)));
                text x="12" y=(y + 4) { (title) }
                rect x=(LEFT) y=(y - 9) width=(x(middle) - LEFT) height="18" fill=(if middle <= 1.0 { "#6aa5f5" } else { "#b4bccb" }) {}
                line x1=(least) x2=(greatest) y1=(y) y2=(y) stroke="#000" stroke-width="2" {}
                text x=(greatest + 6.0) y=(y + 4) { (format!("{middle:.2}")) }
            }
        }
    };
    plot.into_string() + "\n"
}
