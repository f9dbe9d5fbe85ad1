//! Branches and delays that are always legal, and that a simulation asks for now and then.
//!
//! Each does what a broken link, a slow thread or a full log could cause at any time, but at the
//! place where it is most awkward. So unlike a planted bug, none may ever cause a violation.
//! Without debug assertions the compiler removes them all.

use std::time::Duration;

use tokio::time::sleep;

use super::observer;

/// Takes a [`RareBranch`] when a simulation asks for it.
///
/// A reader can skip these lines: the code is correct and complete without them. The first form
/// replaces the value of a variable, and the second runs a statement. The third waits for a while,
/// and the fourth for the given time if there is one.
///
/// ```
/// # use paddock_platform::rare_branch;
/// # async fn tick(is_due: bool, old_timeout: Option<std::time::Duration>) -> bool {
/// rare_branch!(SnapshotNow => let is_due = true);
/// rare_branch!(DropProposal => return false);
/// rare_branch!(DelayExpiry.await);
/// rare_branch!(DelayLongerResume.await, old_timeout);
/// # is_due }
/// ```
#[macro_export]
macro_rules! rare_branch {
    ($branch:ident => let $name:ident = $rare:expr) => {
        let $name = if $crate::RareBranch::$branch.is_taken() { $rare } else { $name };
    };
    ($branch:ident => $rare:expr) => {
        if $crate::RareBranch::$branch.is_taken() {
            $rare;
        }
    };
    ($branch:ident.await) => {
        // An await would enlarge its future even if it were never reached.
        #[cfg(debug_assertions)]
        $crate::RareBranch::$branch.delay().await;
    };
    ($branch:ident.await, $time:expr) => {
        #[cfg(debug_assertions)]
        $crate::RareBranch::$branch.delay_by($time).await;
    };
}

/// Something that the code may always do, and otherwise seldom does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "server", derive(strum::Display, strum::VariantArray))]
#[cfg_attr(feature = "server", strum(serialize_all = "kebab-case"))]
pub enum RareBranch {
    /// The leader drops a proposal.
    DropProposal,
    /// A member sends all its unapplied batches again.
    RepeatProposals,
    /// A batch takes no more commands, however short it is.
    TinyBatch,
    /// The proposal of an expiry is held up until its member has been elected again.
    HoldExpiry,
    /// The leader waits between deciding on an expiry and proposing it.
    DelayExpiry,
    /// A member proposes a resume before its round, although it is in no outage.
    ResumeEarly,
    /// A handshake waits after its round.
    DelayHandshake,
    /// A resume that asks for a longer timeout waits after its round until the old one has passed.
    DelayLongerResume,
    /// A member gives up a round that the leader has answered.
    GiveUpRound,
    /// The leader waits between hearing its quorum and confirming sessions.
    DelayConfirmation,
    /// A member waits between the end of a round and renewing its leases.
    DelayRenewal,
    /// A leader waits before it sends the idle times that it has given up.
    DelayIdleTimes,
    /// A member closes a client's connection.
    CloseConnection,
    /// A client closes its connection.
    Reconnect,
    /// A link between members breaks as a message is sent.
    BreakLink,
    /// A member does not hand a lock off.
    RefuseHandOff,
    /// A member takes a snapshot that is not due.
    SnapshotNow,
    /// A member purges its log without waiting for members that need it.
    PurgeNow,
    /// The log has no room until the next tick.
    WithholdRoom,
    /// A member waits between saving a received snapshot and serving from it.
    DelayInstall,
    /// The apply loop yields after a command, even in the middle of a batch.
    EndSlice,
    /// The apply loop takes a command for a costly one, and gives it a slice of its own.
    CostlyCommand,
    /// A session's close needs the leader's permit, however few znodes it has.
    CostlyClose,
    /// The apply loop waits before a slice.
    DelayApply,
    /// The leader waits between deciding on a membership change and making it.
    DelayMembershipChange,
}

impl RareBranch {
    /// Whether the code should take this branch this time.
    #[inline(always)]
    pub fn is_taken(self) -> bool {
        cfg!(debug_assertions) && observer::ask(|observer| observer.takes(self))
    }

    /// Waits for a while if this branch is taken.
    pub async fn delay(self) {
        if self.is_taken() {
            sleep(observer::ask(|observer| observer.draw_delay())).await;
        }
    }

    /// Waits for `time` if there is one, and this branch is taken.
    pub async fn delay_by(self, time: Option<Duration>) {
        if let Some(time) = time.filter(|_| self.is_taken()) {
            sleep(time).await;
        }
    }
}
