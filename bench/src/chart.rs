//! The rows that have targets, as bars.

use maud::html;

use crate::report::Row;

const LABEL_WIDTH: f64 = 300.0;
const BAR_WIDTH: f64 = 420.0;
const TOP: usize = 52;
const ROW_HEIGHT: usize = 22;

pub fn draw(rows: &[Row]) -> String {
    let bars = Vec::from_iter(
        rows.iter()
            .filter(|row| row.target.is_some())
            .filter_map(|row| Some((&row.name, row.ratio()?))),
    );
    let highest = bars.iter().map(|(_, ratio)| *ratio).fold(1.0, f64::max);
    let (length, height) =
        (|ratio: f64| (BAR_WIDTH * ratio / highest).round(), TOP + ROW_HEIGHT * bars.len());
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" width="780" height=(height) font-family="sans-serif" font-size="13" {
            rect width="100%" height="100%" fill="#fff" {}
            text x="12" y="24" font-weight="bold" { "How many times better than ZooKeeper, in one run. The line is ZooKeeper." }
            @for ((name, ratio), y) in bars.iter().zip((TOP..).step_by(ROW_HEIGHT)) {
                text x=(LABEL_WIDTH - 8.0) y=(y) text-anchor="end" { (name) }
                rect x=(LABEL_WIDTH) y=(y - 12) width=(length(*ratio)) height="15" fill="#2f8f62" {}
                text x=(LABEL_WIDTH + length(ratio.max(1.0)) + 6.0) y=(y) { (format!("{ratio:.1}×")) }
            }
            rect x=(LABEL_WIDTH + length(1.0)) y=(TOP - 16) width="1" height=(height - TOP) fill="#222" {}
        }
    };
    svg.into_string() + "\n"
}
