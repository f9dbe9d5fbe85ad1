//! The disk budget: when a snapshot is due, when a purge can wait no longer, and how much more the
//! log may take in.
//!
//! With a tree of T bytes, the interval I is the larger of T and the configured minimum. A member's
//! files then take at most:
//!
//! | what | bytes | why no more |
//! |---|---|---|
//! | the snapshot | T | |
//! | the next one, a received one, or a replaced one that is being sent | T | they take turns |
//! | a backup, or at first a bootstrap snapshot | T | there is one at a time |
//! | the log | 2 I and the headroom | entries wait for [`Budget::room`] |
//! | entries on their way when the room ran out | 36 MiB | a stream's window is no larger |
//! | the unused parts of the WAL's segments | 64 MiB | purged segments are recycled first |
//!
//! Just after a purge the last row can be larger, by what the log has given up.
//!
//! With the default minimum of 64 MiB, that is within the 5 T + 256 MiB of `docs/operations.md`.
//!
//! On a follower, an entry waits only for what the member can do by itself: a snapshot, a purge, an
//! fsync or apply. Room that only a commit can free never holds a follower back, since it may need
//! the next entry to learn of that commit.

use std::ops::RangeInclusive;

use paddock_platform::small_limit;

use crate::raft::{LogUsage, Tail};

/// The headroom is the configured minimum, kept within these bounds. With less, writes would wait
/// for every tick.
const HEADROOM_BYTES: RangeInclusive<u64> = 4 << 20..=24 << 20;

/// However small the interval is, a purge waits for a member that is only this far behind.
const GRACE_BYTES: u64 = 1 << 20;

/// The most that waits for an fsync, and the most that waits to be applied. Both can be in memory.
const MAX_BACKLOG_BYTES: u64 = 64 << 20;

pub struct Budget {
    /// How much the log grows between snapshots, which therefore at most double the bytes written.
    pub interval: u64,
    headroom: u64,
    tree_bytes: u64,
}

impl Budget {
    pub fn new(min_interval: u64, tree_bytes: u64) -> Self {
        let headroom = min_interval.clamp(*HEADROOM_BYTES.start(), *HEADROOM_BYTES.end());
        small_limit!(LogHeadroomBytes => let headroom);
        Self {
            // No disk is as large as this bound, which keeps the sums below from overflowing.
            interval: min_interval.max(tree_bytes).min(u64::MAX / 4),
            headroom,
            tree_bytes,
        }
    }

    pub fn is_snapshot_due(&self, usage: &LogUsage) -> bool {
        usage.after_snapshot.bytes > self.interval && usage.after_snapshot.begins_committed
    }

    /// Whether the log must be cut down to one interval, whoever still needs the rest. This comes
    /// well before the room runs out, so that no write waits because a follower is slow.
    pub fn is_purge_overdue(&self, usage: &LogUsage) -> bool {
        let grace = GRACE_BYTES;
        small_limit!(LogHeadroomBytes => let grace);
        usage.held.bytes > self.interval + self.interval / 2 + grace
    }

    /// How many more bytes the log may take in, when `written_bytes` of the next snapshot are done.
    pub fn room(&self, usage: &LogUsage, written_bytes: u64, leads: bool) -> u64 {
        let LogUsage { held, after_snapshot, unapplied, discarding_bytes, pending_bytes } = *usage;
        // A leader commits without any further proposal, so it can always wait.
        let left = |limit: u64, tail: Tail| {
            if tail.begins_committed || leads { limit.saturating_sub(tail.bytes) } else { limit }
        };

        let log_limit = 2 * self.interval + self.headroom;
        let on_disk = left(log_limit, held).saturating_sub(discarding_bytes);
        // The last part of the room is given out in step with the snapshot. Writes that outrun a
        // long snapshot are thus slowed down, instead of stopped until its end.
        let withheld = self.tree_bytes.saturating_sub(written_bytes) / 2;
        let in_step = left(log_limit - withheld, after_snapshot);
        let for_apply = left(MAX_BACKLOG_BYTES, unapplied);
        let for_fsync = MAX_BACKLOG_BYTES.saturating_sub(pending_bytes);
        on_disk.min(in_step).min(for_apply).min(for_fsync)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn committed(mebibytes: u64) -> Tail {
        Tail { bytes: mebibytes * MIB, begins_committed: true }
    }

    #[test]
    fn writes_that_outrun_a_snapshot_get_room_as_it_advances() {
        let budget = Budget::new(64 * MIB, 1000 * MIB);
        let log = committed(1524);
        let usage = LogUsage { held: log, after_snapshot: log, ..LogUsage::default() };
        assert!(budget.is_snapshot_due(&usage));
        assert_eq!(budget.room(&usage, 0, true), 0);
        assert_eq!(budget.room(&usage, 8 * MIB, true), 4 * MIB);
    }

    #[test]
    fn purged_segments_count_until_they_are_gone() {
        let budget = Budget::new(64 * MIB, MIB);
        let usage = LogUsage { held: committed(64), ..LogUsage::default() };
        assert_eq!(
            budget.room(&LogUsage { discarding_bytes: 80 * MIB, ..usage }, 0, true),
            8 * MIB
        );
    }

    #[test]
    fn uncommitted_entries_stop_a_leader_but_never_a_follower() {
        let budget = Budget::new(64 * MIB, MIB);
        let log = Tail { bytes: 200 * MIB, begins_committed: false };
        let usage =
            LogUsage { held: log, after_snapshot: log, unapplied: log, ..LogUsage::default() };
        assert!(!budget.is_snapshot_due(&usage));
        assert_eq!(budget.room(&usage, 0, true), 0);
        assert!(budget.room(&usage, 0, false) > 0);
    }

    #[test]
    fn a_follower_waits_for_its_own_fsync_and_its_own_apply() {
        let budget = Budget::new(u64::MAX, MIB);
        let idle = LogUsage::default();
        assert_eq!(budget.room(&LogUsage { pending_bytes: 64 * MIB, ..idle }, 0, false), 0);
        assert_eq!(budget.room(&LogUsage { unapplied: committed(64), ..idle }, 0, false), 0);
    }
}
