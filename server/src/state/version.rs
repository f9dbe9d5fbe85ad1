//! The cluster version, which says under which rules commands are applied.
//!
//! Requests are decoded and judged when they are applied. A build with a new operation, limit or
//! rule would therefore diverge from an older build, and would replay an old log to a different
//! tree. To prevent that, the version is part of the replicated state. Each command is applied
//! under the version in force at its place in the log, and every change to a result is made only
//! under a new version.
//!
//! The leader raises the version through the log, once every member has said that it can follow.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterVersion(pub u32);

impl ClusterVersion {
    /// The rules of release 0.1.0. Every log begins under them.
    pub const V1: Self = Self(1);
    /// The rules of version 1, with these changes:
    ///
    /// - The state records the longest session timeout that was granted.
    /// - The missing parents of a contender or a container are created as implicit parents instead
    ///   of containers. They stay once a client sets or creates them.
    /// - A contender is refused if many znodes tie for the head of its queue.
    /// - A write is refused if its `auth` entries stand for far more than its request holds.
    /// - The ephemeral znodes of one session are limited, and so is what one command reaps.
    /// - A contender's `mtime` becomes the time at which it gets its turn.
    /// - There are writes to queue for an unfair lock, to declare a wait, to take a job, and to
    ///   create a TTL znode with its parents.
    pub const V2: Self = Self(2);
    /// The highest version that this build can follow.
    pub const LATEST: Self = Self::V2;
}

impl Default for ClusterVersion {
    fn default() -> Self {
        Self::V1
    }
}

impl fmt::Display for ClusterVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
