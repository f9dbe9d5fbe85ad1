//! The states that a cluster seldom enters, and in which its bugs are likeliest to hide.
//!
//! The test harness counts how many of its runs enter each, and aims faults at them. A mark costs
//! one read of a thread-local variable, and only when its state is entered.

use super::observer;

/// Marks the place at which the code enters a [`RareState`]. A reader can skip these lines.
///
/// ```
/// # use paddock_platform::rare_state;
/// # let room = 0;
/// rare_state!(LogTruncated);
/// rare_state!(LogOutOfRoom if room == 0);
/// ```
#[macro_export]
macro_rules! rare_state {
    ($state:ident) => {
        $crate::RareState::$state.enter()
    };
    ($state:ident if $condition:expr) => {
        if $condition {
            $crate::RareState::$state.enter();
        }
    };
}

/// A moment that a run must reach to test the code that follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "server", derive(strum::Display, strum::VariantArray))]
#[cfg_attr(feature = "server", strum(serialize_all = "kebab-case"))]
pub enum RareState {
    /// The leader has decided that a session expires, and is about to propose that.
    ExpiryProposed,
    /// The leader proposes an expiry again, because it has not been applied.
    ExpiryRepeated,
    /// A round finds that the session of an open connection is expiring.
    ExpiringSessionReported,
    /// A round finds that the session which a handshake resumes is expiring.
    ExpiringSessionResumed,
    /// A resume is proposed before its round.
    EarlyResume,
    /// A resume has been applied although its round did not confirm the session.
    UnconfirmedResume,
    /// A resume has been applied, and the session's timeout is longer than its member knew.
    TimeoutGrown,
    /// A handshake's command is void, or is lost to a snapshot.
    HandshakeOvertaken,
    /// A round is given up, and all in it join the next.
    RoundGivenUp,
    /// A connection is closed because rounds take too long for its session's timeout.
    RoundsTooSlow,
    /// An outage has lasted so long that the member turns all clients away.
    MemberCutOff,
    /// A leader has its quorum again, and gives clients time to come back.
    QuorumRegained,
    /// A leader that transfers its leadership has stopped confirming sessions.
    IdleTimesGivenUp,
    /// A new leader goes on from its predecessor's idle times.
    IdleTimesInherited,
    /// A client's lease lapses.
    LeaseLapsed,

    /// A write is void, because its session has ended or moved to another connection.
    VoidWrite,
    /// A numbered write that was sent again gets the reply that was kept for it.
    WriteRepeated,
    /// Apply skips a batch that it has applied before.
    RepeatedBatchSkipped,
    /// Apply skips a batch whose predecessor was lost.
    BatchBeyondGapSkipped,
    /// Apply skips a leader's decision that was appended under another leadership.
    StaleDecisionSkipped,

    /// A member grants a lock that has been handed off.
    HandOffTaken,
    /// A member refuses to hand off a lock, because that would not be safe.
    HandOffRefused,
    /// A hint reaches a member that has not applied the last holder's writes.
    HintAheadOfState,
    /// An unfair lock's znode is made anew for the next contender in its queue.
    UnfairLockPassedOn,
    /// A client passes an unfair lock to another of its tasks.
    LocalPass,
    /// A declared wait would close a ring.
    DeadlockFound,

    /// A follower whose leader refuses connections begins a fast fail-over.
    FastFailOver,
    /// A follower hears from its leader that it cannot lead.
    LeaderCannotLead,
    /// A member applies a membership that has two sets of voters.
    JointConsensus,
    /// A member applies the command that raises the cluster version.
    VersionRaised,
    /// A member learns that it has been rolled back, or that a leader contradicts it.
    MemberDisqualified,

    /// A member drops the end of its log, which conflicts with the leader's.
    LogTruncated,
    /// A starting member cuts a torn write from its WAL.
    TornWriteCut,
    /// A segment of the WAL is made from a discarded one.
    SegmentRecycled,
    /// Entries wait because the log has no room.
    LogOutOfRoom,
    /// A purge waits for a snapshot that is being sent.
    PurgePostponed,
    /// A stream or a snapshot's transfer is ended because it holds a purge back.
    LaggardCutOff,
    /// A member has received a snapshot, and begins to install it.
    InstallBegun,
    /// A member has saved a received snapshot, and has yet to serve from it and to purge its log.
    InstallSaved,
    /// A starting member finds that its snapshot goes further than its log.
    SnapshotAheadOfLog,

    /// A connection is closed because the member's buffers are full.
    BuffersFull,
    /// A watch is refused because its connection or its member has too many.
    TooManyWatches,
}

impl RareState {
    /// Tells this thread's observer, if it has one.
    #[cold]
    pub fn enter(self) {
        observer::ask(|observer| observer.enter(self));
    }
}
