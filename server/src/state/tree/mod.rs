//! The tree of znodes and its indexes.
//!
//! The tree keeps its indexes consistent through every change, and can roll changes back. It does
//! not decide which changes are allowed; `state::writes` does.
//!
//! The znodes themselves live in [`pages`], and are all that a snapshot stores. The indexes, which
//! are [`children`] and [`lifetimes`], are derived from the znodes, and [`rebuild`] makes them
//! again on load.

// Imports point one way, down this list.
mod reserved;

mod rebuild;

mod weight;

mod indexed;

mod children;
mod lifetimes;

mod pages;

mod node;

pub use indexed::Tree;
pub use node::{Contents, Kind, Meta, NODE_BYTES, Node, NodeId};
pub use pages::Pages;
pub use rebuild::{NotATree, Rebuilder};
pub use reserved::{CONFIG_NODE, RESERVED_PATHS};
