//! How openraft is set up.

use std::time::Duration;

use openraft::SnapshotPolicy;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

/// openraft's election timeout starts no election here, since [`elections`](super::elections) does
/// that. But a leader takes proposals only for this long after it sent a message that a quorum has
/// answered. One heartbeat is in flight at a time, so this allows for round trips of 700 ms.
const QUORUM_ANSWER_COUNTS_FOR: Duration = Duration::from_millis(1500);

/// A proposal that is made this soon after that message reaches Raft in time.
pub const PROPOSALS_TAKEN_FOR: Duration =
    QUORUM_ANSWER_COUNTS_FOR.saturating_sub(HEARTBEAT_INTERVAL);

pub fn openraft_config() -> openraft::Config {
    let millis = |duration: Duration| duration.as_millis() as u64;
    openraft::Config {
        heartbeat_interval: millis(HEARTBEAT_INTERVAL),
        enable_elect: false,
        election_timeout_min: millis(QUORUM_ANSWER_COUNTS_FOR - HEARTBEAT_INTERVAL),
        election_timeout_max: millis(QUORUM_ANSWER_COUNTS_FOR),
        // Without pre-vote, a leader whose transfer has failed could depose its successor.
        enable_pre_vote: Some(true),
        // A leader that restarts waits for an election timeout, as any other member does.
        enable_leader_restore: Some(false),
        // Replication hears of new entries at once, which shortens a write.
        broadcast_submitted_on_append: Some(true),
        backoff: Some("10ms 20ms ...100ms".into()),
        // `cluster::compaction` decides on snapshots and purges, by bytes instead of entries.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        ..openraft::Config::default()
    }
}
