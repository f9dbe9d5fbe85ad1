//! One claim: its options, its znode and its state. [`claims`](super::claims) has the transitions,
//! and says why they are safe.

use std::time::Duration;

use paddock_platform::Moment;
use paddock_proto::Stat;
use paddock_proto::lock_names::permits_to_watch;
use paddock_proto::request::{Owned, Read, WatchTurn};
use tokio::sync::watch;
use tracing::Span;

use super::cohorts::{CohortKey, SLICE};
use super::effect::Effect;
use super::request::{Consistency, Request};

/// Names a claim. A client never uses an id twice, even in a later session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimId(pub(super) u64);

pub struct Claim {
    pub options: ClaimOptions,
    /// The znode, once the reply to its create has come or another claim has passed it on.
    pub znode: Option<Znode>,
    /// The state, which the claim's guard watches.
    pub state: watch::Sender<ClaimState>,
    /// When the claim stops waiting in its cohort, when the hold policy acts on it if it is held,
    /// or when the session releases it if it is lost.
    pub deadline: Option<Moment>,
}

impl Claim {
    pub fn state(&self) -> ClaimState {
        *self.state.borrow()
    }

    pub fn set_state(&self, state: ClaimState) {
        assert!(!self.state().is_lost(), "a loss is final");
        if let ClaimState::Lost(reason) = state
            && reason != LossReason::Released
            && self.state() == ClaimState::Held
            && let Some(span) = &self.options.span
        {
            tracing::info!(parent: span, node = ?self.znode().node.path, "lost a lock: {reason}");
        }
        self.state.send_replace(state);
    }

    pub fn znode(&self) -> &Znode {
        self.znode.as_ref().expect("the claim has its znode by this point")
    }

    /// The permits of the queue that the znode stands in. An unfair lock's may stand in none.
    pub fn permits(&self) -> u32 {
        permits_to_watch(&self.znode().node.path, self.options.permits)
    }

    /// The call that sets the znode's turn watch.
    pub fn turn_watch(&self) -> (Request, Effect) {
        let node = self.znode().node.clone();
        let watch = Read::WatchTurn(WatchTurn { node: node.clone(), permits: self.permits() });
        (Request::read(&watch, Consistency::Local).for_this_connection(), Effect::WatchTurn(node))
    }

    pub fn slice_end(&self) -> Moment {
        self.znode().granted_at.expect("a held znode has been granted") + SLICE
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimState {
    /// The claim waits inside the client, behind another claim for the same unfair lock.
    InCohort,
    /// The znode is being created, or other contenders are ahead of it.
    Waiting,
    /// The znode's turn has come, but the lease is not valid, so the session may have expired
    /// since.
    HasTurn,
    /// The znode has its turn, and the lease has been valid ever since the claim entered this
    /// state.
    Held,
    /// The claim is over. This state is final, and so is its reason.
    Lost(LossReason),
}

impl ClaimState {
    pub fn is_lost(self) -> bool {
        matches!(self, Self::Lost(_))
    }
}

/// Why a lock is no longer held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LossReason {
    /// The cluster has not confirmed the session for four fifths of the session timeout, or another
    /// cluster has taken the connected member's place. The session may or may not survive.
    #[error("the cluster has not confirmed the session in time, so it may expire")]
    LeaseLapsed,
    /// The cluster has expired the session.
    #[error("the session has expired")]
    SessionExpired,
    /// Someone else has deleted the lock's znode, so the next holder may have begun already.
    #[error("its node was deleted by someone else")]
    Deleted,
    /// The [hold limit](crate::Lock::hold_limit) passed without a renewal.
    #[error("the hold limit passed without a renewal")]
    HoldLimit,
    /// The client was closed.
    #[error("the client was closed")]
    Closed,
    /// The guard has released the lock, or has been downgraded. Only a
    /// [`GuardView`](crate::GuardView) lasts long enough to see this.
    #[error("its guard has released it")]
    Released,
}

/// A claim's znode.
#[derive(Clone)]
pub struct Znode {
    pub node: Owned<'static>,
    /// The fencing token of the claim that has the znode.
    pub token: u64,
    /// The last of the tokens that the cluster has reserved for the znode's holders.
    pub last_token: u64,
    /// When the znode was first granted to one of this client's claims.
    pub granted_at: Option<Moment>,
}

impl Znode {
    /// `stat` is from the reply to the znode's create.
    pub fn new(path: String, stat: &Stat) -> Self {
        let node = Owned { path: path.into(), czxid: stat.czxid };
        Self { node, token: stat.czxid.0, last_token: stat.mzxid.0, granted_at: None }
    }
}

/// How a guard ends its claim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// Nobody waits for the release, so the znode may be parked.
    Dropped,
    /// The caller is promised that the lock is free afterwards, unless another task wants it.
    Awaited,
}

pub struct ClaimOptions {
    /// The claim's turn comes when fewer than this many earlier contenders block it. With zero, it
    /// stands in no queue and has its turn at once.
    pub permits: u32,
    /// Whether the next contender may be granted the lock before this claim's release has
    /// committed.
    pub hands_off: bool,
    pub hold_policy: HoldPolicy,
    /// The cohort, if the claim is for an unfair lock.
    pub cohort: Option<CohortKey>,
    /// The span in which to log a loss, if the claim is for a lock.
    pub span: Option<Span>,
}

impl ClaimOptions {
    pub fn new(permits: u32, hold_policy: HoldPolicy) -> Self {
        Self { permits, hands_off: false, hold_policy, cohort: None, span: None }
    }

    /// The options for a znode that only shows that its owner is there.
    pub fn presence(permits: u32) -> Self {
        Self::new(permits, HoldPolicy::NeverHeld)
    }
}

/// How long a claim may be held. No policy lets it be held beyond the lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldPolicy {
    /// The claim is lost this long after its grant or its last renewal.
    Limit(Duration),
    /// There is no limit, but a long hold is logged because the work may be stuck. Locks start so.
    WarnIfLong,
    /// There is no limit, and a long hold is normal, as it is for an elected leader.
    Unlimited,
    /// The claim excludes nobody, as with a group's member or a barrier's party, so it needs no
    /// lease. It stays [`ClaimState::Waiting`] until its znode goes.
    NeverHeld,
    /// The claim has no guard. It keeps an unfair lock's znode for its cohort until the slice ends.
    Parked,
}
