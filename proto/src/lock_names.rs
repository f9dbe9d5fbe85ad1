//! What the name and the data of a contender's node say about it.

use std::fmt;

use crate::path::{self, SEQUENCE_DIGITS};

/// The start of the data in an unfair lock's node. The path of such a node could be anything, so
/// only its data shows what it is.
pub const UNFAIR_MARKER: &str = "lock held by ";

/// The queue of a contended unfair lock is at the lock's path with this appended. It cannot be
/// below that path, since an ephemeral node has no children.
pub const UNFAIR_QUEUE_SUFFIX: &str = "#waiters";

/// What comes before the number in the name of a contender in an unfair lock's queue.
pub const UNFAIR_CONTENDER_PREFIX: &str = "unfair-lock-";

/// What a contender has asked for. The kinds are ordered from the most exclusive to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum LockKind {
    /// An unfair lock.
    Unfair,
    /// A fair lock.
    Fair,
    /// The leadership in an election.
    Election,
    /// The exclusive side of a read-write lock.
    Write,
    /// One of a semaphore's permits.
    Semaphore {
        /// The number of permits. Curator does not store that, so its semaphores have zero.
        permits: u32,
    },
    /// The shared side of a read-write lock.
    Read,
}

impl LockKind {
    /// The kind of a contender in a queue, if Paddock, Curator or kazoo named its node. This takes
    /// the node's name or its path.
    pub fn of_contender(node: &str) -> Option<Self> {
        path::Contender::parse(node.as_bytes())?;
        let name = path::split(node).map_or(node, |(_, name)| name);
        let prefix = &name[..name.len() - SEQUENCE_DIGITS];
        let has_marker = |marker| prefix.ends_with(marker);
        Some(match prefix {
            UNFAIR_CONTENDER_PREFIX => Self::Unfair,
            _ if has_marker("lock-") || has_marker("__lock__") => Self::Fair,
            _ if has_marker("latch-") => Self::Election,
            _ if has_marker("__WRIT__") => Self::Write,
            _ if has_marker("__READ__") || has_marker("__rlock__") => Self::Read,
            _ if has_marker("lease-") => {
                Self::Semaphore { permits: path::stated_permits(name).unwrap_or(0) }
            }
            _ => return None,
        })
    }

    /// What comes before the sequence number in the name of a contender of this kind. The fair
    /// kinds have Curator's markers, which lets its locks share a queue with ours.
    pub fn marker(self) -> String {
        match self {
            Self::Unfair => UNFAIR_CONTENDER_PREFIX.into(),
            Self::Fair => "lock-".into(),
            Self::Election => "latch-".into(),
            Self::Write => "__WRIT__".into(),
            Self::Read => "__READ__".into(),
            Self::Semaphore { permits } => path::permits_marker(permits) + "lease-",
        }
    }

    /// A contender in a queue has its turn when fewer than this many others block it.
    pub fn permits(self) -> u32 {
        if let Self::Semaphore { permits } = self { permits } else { 1 }
    }

    /// Whether a ring of sessions that wait for locks of this kind suggests a deadlock.
    pub fn raises_suspicion(self) -> bool {
        !matches!(self, Self::Election | Self::Semaphore { .. })
    }

    /// The kind as one word, which suits a metric's label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unfair => "unfair",
            Self::Fair => "fair",
            Self::Election => "election",
            Self::Write => "write",
            Self::Semaphore { .. } => "semaphore",
            Self::Read => "read",
        }
    }
}

impl fmt::Display for LockKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Semaphore { permits: permits @ 1.. } => write!(f, "semaphore of {permits}"),
            _ => f.write_str(self.name()),
        }
    }
}

/// The path of the lock in whose queue `node` stands, if a known lock library named the node.
pub fn lock_of(node: &str) -> Option<&str> {
    let (queue, _) = path::split(node)?;
    match LockKind::of_contender(node)? {
        LockKind::Unfair => queue.strip_suffix(UNFAIR_QUEUE_SUFFIX),
        _ => Some(queue),
    }
}

/// The permits for the turn watch on a contender's node. A contender that `asked` to stand in no
/// queue may have been put in an unfair lock's, and then it has to wait for its turn.
pub fn permits_to_watch(node: &str, asked: u32) -> u32 {
    let is_in_unfair_queue =
        || LockKind::of_contender(node) == Some(LockKind::Unfair) && lock_of(node).is_some();
    if asked == 0 && is_in_unfair_queue() { 1 } else { asked }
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
