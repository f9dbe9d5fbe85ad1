//! Claims: the session's lock nodes, from the request that makes one until it is released.
//!
//! The session owns each node, not the task that asked for it. So a task may go away at any moment,
//! even while its node is being made, and the node is still removed.
//!
//! A claim is granted only while the lease is valid, and is lost for good when the lease lapses. If
//! the session turns out to have survived, waiters keep their places. A lost holder's node stays
//! until it lets go or the margin has passed, so it has the same time to stop either way.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Bug, Moment};
use paddock_proto::reply::Standing;
use paddock_proto::request::{ANY_VERSION, Multi, Owned, Read, Versioned, WatchTurn, Write};
use tokio::sync::{Notify, watch};

use super::calls::{Calls, Effect, Pending, Request};
use crate::turnstile::Passage;

/// A hold without a limit that lasts this long is logged.
const LONG_HOLD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimId(u64);

/// Why a lock is no longer held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LossReason {
    #[error("the cluster has not confirmed the session in time, so it may expire")]
    LeaseLapsed,
    #[error("the session has expired")]
    SessionExpired,
    #[error("its node was deleted by someone else")]
    Deleted,
    #[error("the hold limit passed without a renewal")]
    HoldLimit,
    #[error("the client was closed")]
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    /// The cluster has given it its turn, but the lease is not valid just now.
    HasTurn,
    Held,
    Lost(LossReason),
}

/// What a claim is for.
pub struct Terms {
    /// As in [`WatchTurn::permits`].
    pub permits: u32,
    /// Whether its successor may begin before its release has committed.
    pub hands_off: bool,
    pub tenure: Tenure,
    /// Given up with the claim, so that a lost lock keeps no task of this client waiting either.
    #[expect(dead_code, reason = "it is only held")]
    pub passage: Option<Arc<Passage>>,
}

/// How long a claim may be held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenure {
    /// This long after the grant or the last renewal.
    Limited(Duration),
    /// As long as the lease, but a long hold is suspicious.
    Brief,
    /// As long as the lease.
    Lasting,
    /// It excludes nobody, so it needs no lease, and stays until its node goes.
    Unleased,
}

struct Claim {
    terms: Terms,
    node: Option<Owned<'static>>,
    phase: watch::Sender<Phase>,
    /// When its tenure ends if it is held, or when it is released if it is lost.
    alarm: Option<Moment>,
}

#[derive(Default)]
pub struct Claims {
    all: BTreeMap<ClaimId, Claim>,
    /// Those whose turn watches count.
    watched: BTreeMap<String, ClaimId>,
    /// Those that have their turn. While the lease is valid they are all held.
    with_turn: BTreeSet<ClaimId>,
    alarms: BTreeSet<(Moment, ClaimId)>,
    /// `None` once it has lapsed.
    lease_until: Option<Moment>,
    /// The last time seen.
    now: Moment,
    last_id: u64,
    /// Tells the driver that an alarm has moved closer.
    pub alarm_moved: Arc<Notify>,
}

impl Claims {
    pub fn add(&mut self, terms: Terms) -> (ClaimId, watch::Receiver<Phase>) {
        self.last_id += 1;
        let (phase, observer) = watch::channel(Phase::Waiting);
        self.all.insert(ClaimId(self.last_id), Claim { terms, node: None, phase, alarm: None });
        (ClaimId(self.last_id), observer)
    }

    /// The claim's node has been made. If nobody wants it any more, it is released at once.
    pub fn created(&mut self, id: ClaimId, node: Owned<'static>, calls: &mut Calls) {
        match self.all.get_mut(&id) {
            Some(claim) => {
                self.watched.insert(node.path.to_string(), id);
                claim.node = Some(node);
            }
            None => drop(release(node, calls)),
        }
    }

    pub fn set_standing(&mut self, id: ClaimId, standing: Standing) {
        let needs_lease =
            self.all.get(&id).is_some_and(|claim| claim.terms.tenure != Tenure::Unleased);
        match standing {
            Standing::HasTurn if needs_lease && self.phase(id) == Some(Phase::Waiting) => {
                self.with_turn.insert(id);
                self.set_phase(id, Phase::HasTurn);
                if self.lease_until.is_some() {
                    self.grant(id);
                }
            }
            Standing::Waiting | Standing::HasTurn => {}
            Standing::Gone => self.end(id, LossReason::Deleted),
        }
    }

    /// Starts a held claim's tenure again.
    pub fn renew(&mut self, id: ClaimId) {
        let tenure = self.all.get(&id).filter(|_| self.phase(id) == Some(Phase::Held));
        match tenure.map(|claim| claim.terms.tenure) {
            Some(Tenure::Limited(limit)) => self.set_alarm(id, Some(self.now + limit)),
            Some(Tenure::Brief) => self.set_alarm(id, Some(self.now + LONG_HOLD)),
            _ => {}
        }
    }

    /// The claim's node is about to be swapped for another, so its deletion will be no loss.
    pub fn begin_swap(&mut self, id: ClaimId) {
        self.node(id).map(|node| self.watched.remove(&*node.path));
    }

    /// Watches the new node, or the old one again if the swap failed.
    pub fn end_swap(&mut self, id: ClaimId, new: Option<Owned<'static>>, calls: &mut Calls) {
        if let Some(node) = new.or_else(|| self.node(id)) {
            self.created(id, node, calls);
            self.turn_watch(id).map(|watch| calls.insist(watch, Effect::WatchTurn(id)));
        }
    }

    /// `None` once the claim has ended.
    pub fn phase(&self, id: ClaimId) -> Option<Phase> {
        self.all.get(&id).map(|claim| *claim.phase.borrow())
    }

    pub fn time_left(&self, id: ClaimId) -> Duration {
        let Some(claim) = self.all.get(&id).filter(|_| self.phase(id) == Some(Phase::Held)) else {
            return Duration::ZERO;
        };
        let limit = claim.alarm.filter(|_| matches!(claim.terms.tenure, Tenure::Limited(_)));
        limit.into_iter().chain(self.lease_until).min().unwrap_or_default().since(self.now)
    }

    pub fn at(&self, path: &str) -> Option<ClaimId> {
        self.watched.get(path).copied()
    }

    /// Ends a claim and deletes its node, if it has one yet.
    pub fn release(&mut self, id: ClaimId, calls: &mut Calls) -> Option<Pending> {
        let is_held = self.phase(id) == Some(Phase::Held);
        let Claim { node, terms, .. } = self.remove(id)?;
        if is_held && terms.hands_off {
            return Some(calls.insist(Request::write(&Write::HandOff(node?)), Effect::Release));
        }
        Some(release(node?, calls))
    }

    /// When [`Claims::see_time`] next has something to do.
    pub fn next_alarm(&self) -> Option<Moment> {
        self.alarms.first().map(|(at, _)| *at).into_iter().chain(self.lease_until).min()
    }

    pub fn see_time(&mut self, now: Moment, margin: Duration, calls: &mut Calls) {
        self.now = now;
        if self.lease_until.take_if(|until| *until <= now).is_some() {
            for id in mem::take(&mut self.with_turn) {
                self.depose(id, LossReason::LeaseLapsed, margin);
            }
        }
        while let Some(&(_, id)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.set_alarm(id, None);
            match (self.phase(id), self.all.get(&id)) {
                (
                    Some(Phase::Held),
                    Some(Claim {
                        terms: Terms { tenure: Tenure::Brief, .. },
                        node: Some(node),
                        ..
                    }),
                ) => {
                    tracing::warn!(
                        "{:?} has been held for {LONG_HOLD:?}; if its work is stuck, nothing will \
                         release it, so consider a hold limit",
                        node.path
                    );
                }
                (Some(Phase::Held), _) => self.depose(id, LossReason::HoldLimit, margin),
                _ => drop(self.release(id, calls)),
            }
        }
    }

    /// Call [`Claims::see_time`] first, so that a lease that has lapsed is not simply extended.
    pub fn extend_lease(&mut self, until: Moment) {
        if until > self.now.max(self.lease_until.unwrap_or_default())
            && self.lease_until.replace(until).is_none()
        {
            self.with_turn.clone().into_iter().for_each(|id| self.grant(id));
            self.alarm_moved.notify_one();
        }
    }

    pub fn shorten_lease(&mut self, until: Moment) {
        self.lease_until = self.lease_until.min(Some(until));
        self.alarm_moved.notify_one();
    }

    /// The session is over or about to be, and takes the nodes with it.
    pub fn lose_all(&mut self, reason: LossReason) {
        self.lease_until = None;
        while let Some((&id, _)) = self.all.first_key_value() {
            self.end(id, reason);
        }
    }

    /// A turn that has not been granted must be heard again on the next connection. Its node may be
    /// deleted meanwhile, and a later holder come and go.
    pub fn forget_ungranted_turns(&mut self) {
        for id in self.with_turn.clone() {
            if self.phase(id) == Some(Phase::HasTurn) {
                self.with_turn.remove(&id);
                self.set_phase(id, Phase::Waiting);
            }
        }
    }

    /// Sets the turn watches on a new connection.
    pub fn restore(&self, calls: &mut Calls) {
        for id in self.watched.values() {
            if let Some(watch) = self.turn_watch(*id) {
                calls.put_first(watch, Effect::WatchTurn(*id));
            }
        }
    }

    pub fn node(&self, id: ClaimId) -> Option<Owned<'static>> {
        self.all.get(&id)?.node.clone()
    }

    fn turn_watch(&self, id: ClaimId) -> Option<Request> {
        let watch = WatchTurn { node: self.node(id)?, permits: self.all.get(&id)?.terms.permits };
        Some(Request::transient(&Read::WatchTurn(watch)))
    }

    fn grant(&mut self, id: ClaimId) {
        self.set_phase(id, Phase::Held);
        self.renew(id);
        if self.all.get(&id).is_some_and(|claim| matches!(claim.terms.tenure, Tenure::Limited(_))) {
            self.alarm_moved.notify_one();
        }
    }

    /// Tells the holder of a claim whose node is still there, and gives it `margin` to stop.
    fn depose(&mut self, id: ClaimId, reason: LossReason, margin: Duration) {
        self.with_turn.remove(&id);
        self.set_phase(id, Phase::Lost(reason));
        self.set_alarm(id, Some(self.now + margin));
    }

    /// A loss is final, and so is its reason.
    fn set_phase(&self, id: ClaimId, phase: Phase) {
        if let Some(claim) =
            self.all.get(&id).filter(|_| !matches!(self.phase(id), Some(Phase::Lost(_))))
        {
            claim.phase.send_replace(phase);
        }
    }

    fn set_alarm(&mut self, id: ClaimId, alarm: Option<Moment>) {
        let Some(claim) = self.all.get_mut(&id) else { return };
        mem::replace(&mut claim.alarm, alarm).map(|old| self.alarms.remove(&(old, id)));
        self.alarms.extend(alarm.map(|at| (at, id)));
    }

    /// Tells the holder of a claim whose node is gone, or goes with the session.
    fn end(&mut self, id: ClaimId, reason: LossReason) {
        self.set_phase(id, Phase::Lost(reason));
        self.remove(id);
    }

    fn remove(&mut self, id: ClaimId) -> Option<Claim> {
        self.set_alarm(id, None);
        let claim = self.all.remove(&id)?;
        self.with_turn.remove(&id);
        claim.node.as_ref().map(|node| self.watched.remove(&*node.path));
        Some(claim)
    }
}

/// The fence keeps a deposed holder from deleting a successor's node at the same path.
fn release(node: Owned<'static>, calls: &mut Calls) -> Pending {
    let delete = Write::Delete(Versioned { path: node.path.clone(), version: ANY_VERSION });
    let fence = if Bug::ReleaseWithoutFence.is_planted() { None } else { Some(Write::Fence(node)) };
    calls.insist(
        Request::write(&Write::Multi(Multi(fence.into_iter().chain([delete]).collect()))),
        Effect::Release,
    )
}
