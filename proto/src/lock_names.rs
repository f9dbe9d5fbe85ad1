//! What the name and the data of a contender's node say about it, for tools that list locks.

use crate::path::{self, SEQUENCE_DIGITS};

/// The start of the data in an unfair lock's node. The path of such a node could be anything, so
/// only its data shows what it is.
pub const UNFAIR_MARKER: &str = "lock held by ";

/// What comes before the number in the names that Paddock's, Curator's and kazoo's locks use.
const MARKERS: [&str; 7] =
    ["lock-", "latch-", "lease-", "__READ__", "__WRIT__", "__lock__", "__rlock__"];

/// The path of the lock for which `node` contends, if a known lock library named the node.
pub fn queue_of(node: &str) -> Option<&str> {
    path::Contender::parse(node.as_bytes())?;
    let before_number = &node[..node.len() - SEQUENCE_DIGITS];
    let (lock, _) = path::split(node)?;
    MARKERS.iter().any(|marker| before_number.ends_with(marker)).then_some(lock)
}

/// Reads the label that a contender gave itself from its node's data.
pub fn label_in(data: &[u8]) -> String {
    String::from_utf8_lossy(data.strip_prefix(UNFAIR_MARKER.as_bytes()).unwrap_or(data)).into()
}

/// The part of a name that carries a fencing token. A downgrade replaces a writer's node with a
/// reader's, whose name keeps the writer's token in this way.
pub fn token_marker(token: u64) -> String {
    format!("token{token}-")
}

/// Reads the token from the [`token_marker`] in a node's name, if there is one.
pub fn token_in(node: &str) -> Option<u64> {
    let (_, name) = path::split(node)?;
    let (_, after_marker) = name.rsplit_once("token")?;
    let (digits, _) = after_marker.split_once("-__READ__")?;
    digits.parse().ok()
}
