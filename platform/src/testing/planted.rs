//! Bugs that the test harness plants, to show that it can catch them.
//!
//! Each bug is one [`planted_bug!`](crate::planted_bug) line beside the correct code. Without the
//! `planted-bugs` feature, [`Bug::is_planted`] is a constant `false` and nothing can change that,
//! so the compiler removes those lines.

/// Makes the code go wrong in a known way, when the test harness asks for that [`Bug`].
///
/// A reader can skip these lines: the code is correct and complete without them. The first form
/// replaces the value of a variable, and the second runs a statement.
///
/// ```
/// # use paddock_platform::planted_bug;
/// # fn may_hand_off(owner: u64, caller: u64) -> bool {
/// let owns_node = owner == caller;
/// planted_bug!(HandOffByStranger => let owns_node = true);
///
/// planted_bug!(HandOffByWaiter => return true);
/// # owns_node }
/// # assert!(!may_hand_off(1, 2));
/// ```
#[macro_export]
macro_rules! planted_bug {
    ($bug:ident => let $name:ident = $wrong:expr) => {
        let $name = if $crate::Bug::$bug.is_planted() { $wrong } else { $name };
    };
    ($bug:ident => $wrong:expr) => {
        if $crate::Bug::$bug.is_planted() {
            $wrong;
        }
    };
}

/// A known way to be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "server",
    derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray),
    strum(serialize_all = "kebab-case")
)]
pub enum Bug {
    /// A member acknowledges log entries before it has fsynced them to its WAL.
    AckBeforeSync,
    /// A follower that becomes a candidate acknowledges the entries that it has not yet fsynced.
    CandidateAcksBeforeSync,
    /// Timeouts take no account of slow disks or far links.
    ConstantTimeouts,
    /// A member answers a `sync` request without waiting for a ReadIndex round.
    ReadWithoutBarrier,
    /// A member answers pings without the leader's confirmation that the session is alive.
    PingWithoutLeader,
    /// A numbered write that the client sends again is applied again.
    RepeatAppliedTwice,
    /// A leader that has lost its quorum goes on expiring sessions, and its successor accepts that.
    OldLeadersExpiry,
    /// A waiter is granted a lock when any earlier contender leaves, even if the holder remains.
    GrantWhenWaiterLeaves,
    /// A release deletes whichever znode is at the lock's path, without checking that it is its
    /// own.
    ReleaseWithoutFence,
    /// A write's reply goes out before the watch event that the write causes.
    EventAfterReply,
    /// The client does not set its watches again after a reconnect.
    WatchesNotRestored,
    /// A persistent watch reports no gap after a reconnect.
    GapNotReported,
    /// The client sends its credentials only on its first connection.
    CredentialsNotRestored,
    /// A cache does not read its subtree again after a gap.
    CacheIgnoresGap,
    /// A lock set takes its locks in the order in which they were given.
    LockSetUnsorted,
    /// An election's observers take the newest candidate for the leader.
    NewestCandidateShown,
    /// An observer of an election or a group never yields.
    ObserverSilent,
    /// A barrier lets its parties go when one is still missing.
    BarrierOpensEarly,
    /// A group's member does not join again after its session has expired.
    MemberDoesNotRejoin,
    /// A member that leaves while it is joining again does not wait for its new znode to go.
    LeaveIgnoresRejoin,
    /// A counter's first add is dropped if another client creates the znode first.
    FirstAddLost,
    /// Setting a TTL node's data does not restart its time to live.
    SetKeepsOldTtl,
    /// An empty container is removed at once.
    ContainerReapedAtOnce,
    /// A snapshot gives every znode the ACL of the root.
    SnapshotLosesAcls,
    /// A snapshot keeps only the start of a large value.
    SnapshotCutsValues,
    /// A multi that fails keeps the effects of its earlier steps.
    MultiNotRolledBack,
    /// A session's ephemeral znodes stay in the tree after it has expired.
    ExpiryLeavesNodes,
    /// A snapshot loses one field of each znode.
    SnapshotLosesField,
    /// A member that comes back with an empty disk keeps its old Raft id, and so can vote twice.
    WipedMemberVotes,
    /// A member that comes back with an old copy of its disk still votes, although it has forgotten
    /// votes and writes that it acknowledged.
    RevertedMemberVotes,
    /// A member that replaces a voter reports that it is ready while it is still a learner.
    ReadyWithoutVote,
    /// A member takes a backup without first catching up with the leader.
    BackupWithoutBarrier,
    /// A restored cluster serves clients without waiting for the old cluster's leases.
    RestoreWithoutLeaseWait,
    /// A restored cluster goes on from its backup's zxid.
    RestoreReusesZxids,
    /// The leader raises the cluster version as soon as it can follow that version itself.
    VersionRisesEarly,
    /// A member keeps the highest version that another has reported, even after its downgrade.
    DowngradeIgnored,
    /// An old build goes on in a cluster whose version it cannot follow.
    OldBuildGoesOn,
    /// Corruption in the last write before a clean stop is mistaken for a torn write, and
    /// truncated.
    DamageCutAsTornWrite,
    /// The leader renews the lease of a session whose expiry it has just applied.
    ExpiredSessionConfirmed,
    /// A member that is elected again goes on with the deadlines of its earlier leadership.
    OldDeadlinesKept,
    /// A resume shortens a session's timeout, although its client still counts on the longer one.
    ResumeShortensTimeout,
    /// A lock is handed off while its holder's earlier requests are unanswered.
    HandOffBeforeAnswers,
    /// A lock is handed off although an earlier numbered write of its holder has not arrived.
    HandOffOutOfOrder,
    /// A lock is handed off by a session that does not own the lock's znode.
    HandOffByStranger,
    /// A lock is handed off by a contender that is still waiting for its turn.
    HandOffByWaiter,
    /// A member grants a handed-off lock before it has applied the previous holder's writes.
    HandOffAheadOfState,
    /// A new leader goes on from the sessions' idle times of an earlier leader, although another
    /// has led since.
    StaleIdleTimes,
    /// A resumed session gets its lease although the handshake's round did not confirm it.
    UnconfirmedResumeLeased,
    /// A resumed session gets a lease for a longer timeout than the handshake's round confirmed.
    GrownTimeoutLeased,
    /// The next contender in an unfair lock's queue does not get the lock's znode, so a client that
    /// races for that can get in beside it.
    UnfairLockNotPassedOn,
    /// A client is told that it may use a run of tokens, but later writes get the same zxids.
    TokensNotReserved,
    /// An unfair lock passes to another task of its client while guarded writes are unanswered.
    LocalPassBeforeAnswers,
    /// An unfair lock passes to another task of its client with the same token.
    LocalPassKeepsToken,
    /// A declared wait that closes a ring is accepted.
    DeadlockUnreported,
    /// A waiter declares every lock that its client holds, whichever task that belongs to.
    DeadlockBySession,
    /// A worker is given the second free job.
    JobsOutOfOrder,
    /// An idle worker does not wake when a job comes back.
    ReturnedJobUnnoticed,
}

#[cfg(feature = "planted-bugs")]
static PLANTED: std::sync::OnceLock<Bug> = std::sync::OnceLock::new();

#[cfg(feature = "planted-bugs")]
thread_local! {
    static PLANTED_IN_THREAD: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

impl Bug {
    /// Switches this bug on for the whole process. Only the first call has any effect.
    #[cfg(feature = "planted-bugs")]
    pub fn plant(self) {
        PLANTED.get_or_init(|| self);
    }

    /// Switches this bug on for `work` alone, so that tests on other threads are not affected.
    #[cfg(feature = "planted-bugs")]
    pub fn plant_during<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = PLANTED_IN_THREAD.replace(Some(self));
        let result = work();
        PLANTED_IN_THREAD.set(outer);
        result
    }

    /// Whether the code should go wrong in this way.
    #[inline(always)]
    pub fn is_planted(self) -> bool {
        #[cfg(feature = "planted-bugs")]
        return PLANTED.get() == Some(&self) || PLANTED_IN_THREAD.get() == Some(self);
        #[cfg(not(feature = "planted-bugs"))]
        false
    }
}
