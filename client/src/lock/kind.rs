//! The kinds of lock.
//!
//! An unfair lock is a race to create one znode. Every other kind is the same queue of sequential
//! znodes, and differs only in the contenders' names and in how many of them have their turn at
//! once.

use paddock_proto::path;

use crate::session::HoldPolicy;

/// The kinds are ordered from the most exclusive to the least. A lock set that names one path twice
/// relies on that to keep the stronger lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Unfair,
    Mutex,
    Leader,
    Write,
    Semaphore(u32),
    Read,
}

impl Kind {
    /// What comes before the sequence number in a contender's name. These are Curator's markers,
    /// which lets its locks share a queue with ours.
    pub fn marker(self) -> String {
        match self {
            Self::Unfair | Self::Mutex => "lock-".into(),
            Self::Leader => "latch-".into(),
            Self::Write => "__WRIT__".into(),
            Self::Read => "__READ__".into(),
            Self::Semaphore(permits) => path::permits_marker(permits) + "lease-",
        }
    }

    /// A contender's turn comes when fewer than this many earlier contenders block it. Readers do
    /// not block each other. An unfair lock has no queue, which zero stands for.
    pub fn permits(self) -> u32 {
        match self {
            Self::Unfair => 0,
            Self::Mutex | Self::Leader | Self::Write | Self::Read => 1,
            Self::Semaphore(permits) => permits,
        }
    }

    /// Whether a release is a hand-off. Only a queue's sole holder can hand off. An election's
    /// leader does not, because other clients read who leads from the tree, which would still show
    /// the old one.
    pub fn hands_off(self) -> bool {
        matches!(self, Self::Mutex | Self::Write)
    }

    pub fn default_hold_policy(self) -> HoldPolicy {
        if self == Self::Leader { HoldPolicy::Unlimited } else { HoldPolicy::WarnIfLong }
    }
}
