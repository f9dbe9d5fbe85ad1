//! What replay notices about a transaction, for `gaps` to judge.

use std::fmt;

use super::digest;

/// A message shows at most this much of a path.
const SHOWN_PATH_CHARS: usize = 200;

/// What came up while one transaction was replayed.
#[derive(Default)]
pub struct Remarks {
    /// The first of the transaction's changes that did not fit the tree.
    pub conflict: Option<Conflict>,
    /// Whether the transaction closed a session without listing that session's znodes.
    pub closed_without_list: bool,
}

/// A change that ZooKeeper cannot have made to the tree as replay has it.
pub struct Conflict {
    node: String,
    problem: &'static str,
}

impl Remarks {
    /// `problem` completes the sentence "The transaction writes to `path`, ...".
    pub fn add_conflict(&mut self, path: &str, problem: &'static str) {
        // The znodes that the digest leaves out can change without a transaction.
        if digest::covers(path) && self.conflict.is_none() {
            self.conflict = Some(Conflict { node: shortened(path), problem });
        }
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "writes to {:?}, {}", self.node, self.problem)
    }
}

/// A path as a message shows it.
pub fn shortened(path: &str) -> String {
    path.chars().take(SHOWN_PATH_CHARS).collect()
}
