//! A run's results, as text for the terminal and as one self-contained HTML page.
//!
//! The [`page`](mod@page) draws each violation as a [`timeline`], and the whole run as
//! [`charts`]. Both the page and the [`text`] put operations into [`words`].

mod charts;
mod page;
mod reach;
mod text;
mod timeline;
mod words;

pub use page::page;
pub use reach::Reach;
pub use text::{Replay, describe, tally};
