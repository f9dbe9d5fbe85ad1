//! Makes doctests of the Rust snippets in the README and the docs, so that none can go stale.
//!
//! Readers see these pages as plain Markdown, so a snippet must be complete without hidden lines.
//! The project in `docs/getting-started.md` has several files, and is tested in `examples/tickets`.

#![cfg(doctest)]

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../docs/client.md")]
mod client {}

#[doc = include_str!("../../docs/embedding.md")]
mod embedding {}

#[doc = include_str!("../../docs/locks.md")]
mod locks {}
