//! A run's results, as text for the terminal and as one self-contained HTML page.

mod charts;
mod page;
mod reach;
mod text;

pub use page::page;
pub use reach::Reach;
pub use text::{describe, tally};
