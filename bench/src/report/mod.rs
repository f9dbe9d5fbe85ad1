//! The results: [`Row`]s, shown as a Markdown table, as JSON or as an SVG chart.

mod chart;
mod json;
mod row;
mod table;

pub use chart::chart;
pub use json::json;
pub use row::{Row, Unit};
pub use table::table;
