//! Bugs that the test harness plants, to show that it can catch them.
//!
//! Each bug is one [`planted_bug!`](crate::planted_bug) line beside the correct code. Without the
//! `planted-bugs` feature, [`Bug::is_planted`] is a constant `false` and nothing can change that, so
//! the compiler removes those lines.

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
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Bug {
    /// A member acknowledges entries before it has synced them.
    AckBeforeSync,
    /// A sync is answered without a barrier.
    ReadWithoutBarrier,
    /// A member answers pings without asking the leader.
    PingWithoutLeader,
    /// A write that is sent again is applied again.
    RepeatAppliedTwice,
    /// A leader that is cut off goes on expiring sessions, and its successor accepts that.
    OldLeadersExpiry,
    /// Any contender's departure lets the next waiter in.
    GrantWhenWaiterLeaves,
    /// A release deletes whatever node is at the lock's path.
    ReleaseWithoutFence,
    /// A write's reply goes out before the watch event that it causes.
    EventAfterReply,
    /// The client does not set its watches again after a reconnect.
    WatchesNotRestored,
    /// A multi that fails keeps its earlier steps.
    MultiNotRolledBack,
    /// An expiry leaves the session's ephemeral nodes.
    ExpiryLeavesNodes,
    /// A snapshot loses one field of each node.
    SnapshotLosesField,
    /// A member that comes back with an empty disk votes as its old self.
    WipedMemberVotes,
    /// A member that comes back with an old copy of its disk votes as if it had forgotten nothing.
    RevertedMemberVotes,
    /// A member that replaces a voter says that it is ready before it has the vote.
    ReadyWithoutVote,
    /// Damage to the last write before a clean stop is cut off as a torn write.
    DamageCutAsTornWrite,
    /// The leader confirms a session whose expiry it has just applied.
    ExpiredSessionConfirmed,
    /// A lock is handed off while its holder's earlier requests are unanswered.
    HandOffBeforeAnswers,
    /// A lock is handed off although a write that its holder numbered earlier has not come.
    HandOffOutOfOrder,
    /// A lock is handed off by a session that does not own its node.
    HandOffByStranger,
    /// A lock is handed off by a contender that is still waiting.
    HandOffByWaiter,
    /// A member grants a lock that was handed off before it has applied the last holder's writes.
    HandOffAheadOfState,
}

#[cfg(feature = "planted-bugs")]
static PLANTED: std::sync::OnceLock<Bug> = std::sync::OnceLock::new();

impl Bug {
    /// Gives this whole process the bug. Only the first call counts.
    #[cfg(feature = "planted-bugs")]
    pub fn plant(self) {
        PLANTED.get_or_init(|| self);
    }

    /// Whether the code should go wrong in this way.
    #[inline(always)]
    pub fn is_planted(self) -> bool {
        #[cfg(feature = "planted-bugs")]
        return PLANTED.get() == Some(&self);
        #[cfg(not(feature = "planted-bugs"))]
        false
    }
}
