//! Reads and prints a [`Config`](super::Config) in the format of ZooKeeper's `zoo.cfg`.
//!
//! Every key is spelt once, in the table in `key.rs`. Both `read.rs` and `print.rs` match on that
//! table exhaustively, so a new key does not compile until it is both read and printed, or
//! deliberately left out. `tests.rs` then fails until its sample file has a line for the key, and
//! checks that the line comes back as it went in.
//!
//! A key that Paddock does not know is logged and ignored, unless it asks for protection that
//! Paddock does not give (`unsupported.rs`).

mod key;
mod print;
mod properties;
mod read;
mod security;
mod server_line;
#[cfg(test)]
mod tests;
mod unsupported;

#[cfg(any(test, fuzzing))]
pub use server_line::ServerLine;
pub use server_line::server_line;
