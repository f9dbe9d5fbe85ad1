//! The ratios of the rows that have targets against ZooKeeper, as an SVG bar chart.

use maud::html;

use super::row::Row;

// Lengths are in pixels.
const WIDTH: usize = 780;
const LABEL_WIDTH: f64 = 300.0;
const LONGEST_BAR: f64 = 420.0;
const FIRST_BASELINE: usize = 52;
const ROW_HEIGHT: usize = 22;

struct Bar<'a> {
    name: &'a str,
    ratio: f64,
}

pub fn chart(rows: &[Row]) -> String {
    let bars: Vec<_> = rows
        .iter()
        .filter(|row| {
            row.target.is_some() && !matches!(row.peer.as_deref(), Some("Redis" | "loopback"))
        })
        .filter_map(|row| Some(Bar { name: &row.name, ratio: row.ratio()? }))
        .collect();
    let highest_ratio = bars.iter().map(|bar| bar.ratio).fold(1.0, f64::max);
    let length = |ratio: f64| (LONGEST_BAR * ratio / highest_ratio).round();
    let height = FIRST_BASELINE + ROW_HEIGHT * bars.len();
    let baselines = (FIRST_BASELINE..).step_by(ROW_HEIGHT);

    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(height)
            font-family="sans-serif" font-size="13"
        {
            rect width="100%" height="100%" fill="#fff" {}
            text x="12" y="24" font-weight="bold" {
                "How many times better than ZooKeeper, in one run. The line is ZooKeeper."
            }
            @for (Bar { name, ratio }, y) in bars.into_iter().zip(baselines) {
                text x=(LABEL_WIDTH - 8.0) y=(y) text-anchor="end" { (name) }
                rect x=(LABEL_WIDTH) y=(y - 12) width=(length(ratio)) height="15" fill="#2f8f62" {}
                text x=(LABEL_WIDTH + length(ratio.max(1.0)) + 6.0) y=(y) { (format!("{ratio:.1}×")) }
            }
            rect x=(LABEL_WIDTH + length(1.0)) y=(FIRST_BASELINE - 16)
                width="1" height=(height - FIRST_BASELINE) fill="#222" {}
        }
    };
    svg.into_string() + "\n"
}
