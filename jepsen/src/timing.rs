//! The time limits on which the workloads, the nemesis and the checkers must agree.

use std::time::Duration;

/// The session timeout of real runs, and of histories that name none. A simulation draws its own,
/// so a workload asks its process or its stock client, and records what its checker must know.
pub const USUAL_SESSION_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a client waits for one operation. It is short, so that some outcomes are unknown.
pub const OPERATION_DEADLINE: Duration = Duration::from_millis(1500);

/// No session or operation can last on the slowest disks with the two limits above. So in a run
/// that has slow disks or far links, every second Rust client multiplies both by this.
pub const PATIENCE: u32 = 6;

/// The share by which the nemesis makes a clock run fast or slow. Two clocks that drift this far in
/// opposite directions are still within the margin of a session's lease.
pub const MAX_CLOCK_DRIFT: f64 = 0.08;

/// Once the faults have stopped, all work must finish within this time.
pub const RECOVERY_LIMIT: Duration = Duration::from_secs(60);

/// A run in which little succeeds goes on for up to this many times its planned time. The
/// second half of that has no new faults.
pub const MAX_STRETCH: u32 = 10;

/// Roughly how long a request takes in simulation. A wait of up to this long races with a reply.
pub const ROUND_TRIP: Duration = Duration::from_millis(10);
