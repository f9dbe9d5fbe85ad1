//! What a lock's nodes say about it, for those who look from outside.

use crate::path::{self, SEQUENCE_DIGITS};

/// Opens the data of an unfair lock's node, whose path could be anything.
pub const UNFAIR_MARKER: &str = "lock held by ";

/// What comes before the number in the names that Paddock's, Curator's and kazoo's locks use.
const MARKERS: [&str; 7] =
    ["lock-", "latch-", "lease-", "__READ__", "__WRIT__", "__lock__", "__rlock__"];

/// The path of the lock in whose queue a node stands, if a known lock library named it.
pub fn queue_of(node: &str) -> Option<&str> {
    let prefix =
        path::Contender::parse(node.as_bytes()).map(|_| &node[..node.len() - SEQUENCE_DIGITS])?;
    path::split(node)
        .filter(|_| MARKERS.iter().any(|marker| prefix.ends_with(marker)))
        .map(|(lock, _)| lock)
}

/// The name that a contender gave, which is in its node's data.
pub fn label_in(data: &[u8]) -> String {
    String::from_utf8_lossy(data.strip_prefix(UNFAIR_MARKER.as_bytes()).unwrap_or(data)).into()
}

/// A downgrade makes a new node, whose name keeps the token of the old one.
pub fn token_marker(token: u64) -> String {
    format!("token{token}-")
}

/// The token in the [`token_marker`] of a node's name.
pub fn token_in(node: &str) -> Option<u64> {
    path::split(node)?.1.rsplit_once("token")?.1.split_once("-__READ__")?.0.parse().ok()
}
