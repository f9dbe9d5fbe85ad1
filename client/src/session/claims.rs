//! Claims: the ephemeral znodes of the session's locks and recipes, each from the request that
//! creates it to the request that deletes it.
//!
//! **A claim is held only from when the server gives its znode the turn, and only while the lease
//! has been valid ever since. Its holder is told of a loss before the lock can pass on, unless it
//! is taken by force. The session deletes every znode that it has made, whatever happens to the
//! task that asked for it.** A znode whose ACL forbids the delete stays until the session ends.
//!
//! The session owns each claim, and a task has only a guard that releases the claim when it is
//! dropped. The server decides whose turn it is, and says so through a turn watch on the znode.
//!
//! # States
//!
//! ```text
//!                  turn, while the lease is valid
//!   add ---> Waiting ------------------------------> Held
//!             |   ^                                  ^  |
//!  turn, with |   | disconnected                     |  | the lease lapses, or
//!    no lease v   |           the lease is extended  |  | the hold limit passes
//!            HasTurn --------------------------------'  v
//!                                                      Lost
//! ```
//!
//! The states are [`ClaimState`]. Any state also goes to `Lost` if the znode is deleted or the
//! session ends. A release removes the claim in any state.
//!
//! # Why it is safe
//!
//! - **A lost reply.** The create and the release are numbered writes, so [`calls`](super::calls)
//!   sends them again until they are answered, and each takes effect once. The client always learns
//!   which znode it made, and never makes a second.
//! - **A cancelled future.** A claim is added in the same step that queues its create, so there is
//!   a guard from the start. If the guard is dropped before the create is sent, nothing is sent. If
//!   it is dropped later, the session still reads the reply, finds no claim for the znode, and
//!   deletes it.
//! - **A reconnect.** A held claim stays held, because it rests on the lease and not on the
//!   connection. Each new connection sets the turn watches again, and their replies report any turn
//!   or deletion that was missed. A turn that had not been granted is forgotten until it is heard
//!   again. Otherwise the handshake's new lease would grant it, although its znode may have been
//!   deleted meanwhile and a later holder may have come and gone.
//! - **A lapsed lease.** Every held claim is lost for good, before the cluster can expire the
//!   session ([`lease`](super::lease)). If the session survives, waiters keep their places. A lost
//!   claim's znode is deleted when its guard is dropped, or else after the lease's margin. So the
//!   holder has the same time to stop as if the session had expired. A hold limit ends a claim in
//!   the same way.
//! - **A hand-off.** The server may grant the lock to the next contender as soon as it reads a
//!   hand-off, before that commits. So a hand-off must mean that the holder has finished for good.
//!   It is queued only for a held claim whose guard has gone, in the step that removes the claim.
//!   From then on, no guarded write is sent for the first time. Those that were sent have lower
//!   numbers than the hand-off, and the server grants early only if it has answered them all.
//! - **A late release.** A release begins with a fence on the znode's czxid. So it cannot delete a
//!   successor's znode, which has the same path if the lock is unfair.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Moment, planted_bug, rare_state};
use paddock_proto::reply::Standing;
use paddock_proto::request::{ANY_VERSION, Multi, Owned, Read, Versioned, WatchTurn, Write};
use tokio::sync::{Notify, watch};

use super::call::{Origin, Pending};
use super::calls::Calls;
use super::claim::{ClaimId, ClaimOptions, ClaimState, HoldPolicy, LossReason};
use super::effect::Effect;
use super::lease::Lease;
use super::request::{Consistency, Request};

/// Under [`HoldPolicy::WarnIfLong`], a hold that lasts this long without a renewal is logged.
const LONG_HOLD: Duration = Duration::from_secs(60);

/// The session's claims, and the lease that they rest on.
///
/// A claim can end at any moment, so the public methods accept the id of one that has. The private
/// methods and the indexes know only live claims.
#[derive(Default)]
pub struct Claims {
    all: BTreeMap<ClaimId, Claim>,
    /// The claims by the paths of their znodes, for turn events. A claim is missing while its znode
    /// is being created or swapped.
    by_path: BTreeMap<String, ClaimId>,
    /// The claims that have their turn. They are all `Held` if the lease is valid, and all
    /// `HasTurn` if it is not.
    with_turn: BTreeSet<ClaimId>,
    /// Every [`Claim::deadline`], soonest first.
    deadlines: BTreeSet<(Moment, ClaimId)>,
    lease: Lease,
    /// The last reading of the clock.
    now: Moment,
    last_id: u64,
    /// Wakes the driver when [`Claims::next_deadline`] may have moved closer.
    pub deadline_moved: Arc<Notify>,
}

struct Claim {
    options: ClaimOptions,
    /// The znode, once the reply to its create has come.
    node: Option<Owned<'static>>,
    /// The state, which the claim's guard watches.
    state: watch::Sender<ClaimState>,
    /// When the hold policy acts on a held claim, or when the session releases a lost one.
    deadline: Option<Moment>,
}

impl Claim {
    fn state(&self) -> ClaimState {
        *self.state.borrow()
    }

    fn set_state(&self, state: ClaimState) {
        assert!(!self.state().is_lost(), "a loss is final");
        self.state.send_replace(state);
    }

    /// The request that sets the znode's turn watch.
    fn turn_watch(&self) -> Request {
        let node = self.node.clone().expect("only a claim that has a znode is watched");
        let watch = Read::WatchTurn(WatchTurn { node, permits: self.options.permits });
        Request::read(&watch, Consistency::Local).for_this_connection()
    }
}

/// What a claim's guard does.
impl Claims {
    /// Adds a claim. The caller must queue its create before it unlocks the session.
    pub fn add(&mut self, options: ClaimOptions) -> (ClaimId, watch::Receiver<ClaimState>) {
        self.last_id += 1;
        let id = ClaimId(self.last_id);
        let (state, receiver) = watch::channel(ClaimState::Waiting);
        self.all.insert(id, Claim { options, node: None, state, deadline: None });
        (id, receiver)
    }

    pub fn is_held(&self, id: ClaimId) -> bool {
        self.held(id).is_some()
    }

    pub fn node(&self, id: ClaimId) -> Option<&Owned<'static>> {
        self.all.get(&id)?.node.as_ref()
    }

    /// How long the claim stays held if nothing extends the lease or renews the claim.
    pub fn time_left(&self, id: ClaimId) -> Duration {
        let Some(claim) = self.held(id) else { return Duration::ZERO };
        let mut until = self.lease.valid_until().expect("a held claim has a valid lease");
        if let HoldPolicy::Limit(_) = claim.options.hold_policy {
            until = until.min(claim.deadline.expect("a hold limit runs for as long as the hold"));
        }
        until.since(self.now)
    }

    /// Starts a held claim's hold policy again.
    pub fn renew(&mut self, id: ClaimId) {
        let Some(claim) = self.held(id) else { return };
        let period = match claim.options.hold_policy {
            HoldPolicy::Limit(limit) => limit,
            HoldPolicy::WarnIfLong => LONG_HOLD,
            HoldPolicy::Unlimited | HoldPolicy::NeverHeld => return,
        };
        self.set_deadline(id, Some(self.now + period));
    }

    /// Stops listening to the claim's znode, because a swap is about to delete it and that is no
    /// loss.
    pub fn begin_swap(&mut self, id: ClaimId) {
        if let Some(Claim { node: Some(node), .. }) = self.all.get(&id) {
            self.by_path.remove(&*node.path);
        }
    }

    /// Ends a claim, and returns the call that deletes its znode. There is no such call if the
    /// claim has ended already, or if its znode is still being created: [`Claims::created`] deletes
    /// that one.
    pub fn release(&mut self, id: ClaimId, calls: &mut Calls) -> Option<Pending> {
        let claim = self.remove(id)?;
        let may_hand_off = claim.options.hands_off && claim.state() == ClaimState::Held;
        let node = claim.node?;
        let write = if may_hand_off { Write::HandOff(node) } else { fenced_delete(node) };
        Some(queue_release(&write, calls))
    }

    fn held(&self, id: ClaimId) -> Option<&Claim> {
        self.all.get(&id).filter(|claim| claim.state() == ClaimState::Held)
    }
}

/// What the server's replies and events do.
impl Claims {
    /// Records the claim's new znode. If the claim was released meanwhile, the znode is deleted.
    pub fn created(&mut self, id: ClaimId, node: Owned<'static>, calls: &mut Calls) {
        if let Some(claim) = self.all.get_mut(&id) {
            self.by_path.insert(node.path.to_string(), id);
            claim.node = Some(node);
        } else {
            queue_release(&fenced_delete(node), calls);
        }
    }

    /// Listens to the znode that a swap has made, or to the old znode again if the swap failed.
    pub fn end_swap(&mut self, id: ClaimId, new: Option<Owned<'static>>, calls: &mut Calls) {
        if let Some(node) = new.or_else(|| self.node(id).cloned()) {
            self.created(id, node, calls);
        }
        if let Some(claim) = self.all.get(&id) {
            calls.push(claim.turn_watch(), Effect::WatchTurn(id), Origin::Session);
        }
    }

    /// The claim that an event about `path` concerns.
    pub fn find(&self, path: &str) -> Option<ClaimId> {
        self.by_path.get(path).copied()
    }

    /// Takes in what a turn watch says of the claim's znode.
    pub fn set_standing(&mut self, id: ClaimId, standing: Standing) {
        let Some(claim) = self.all.get(&id) else { return };
        let awaits_turn = claim.state() == ClaimState::Waiting
            && claim.options.hold_policy != HoldPolicy::NeverHeld;
        match standing {
            Standing::HasTurn if awaits_turn => {
                self.with_turn.insert(id);
                if self.lease.is_valid() {
                    self.grant(id);
                } else {
                    claim.set_state(ClaimState::HasTurn);
                }
            }
            // A held claim stays held even if the new member says that it waits. The claim may have
            // been granted by a hand-off that has not committed yet.
            Standing::HasTurn | Standing::Waiting => {}
            Standing::Gone => self.lose_with_node(id, LossReason::Deleted),
        }
    }

    /// Extends the lease, and grants the claims that were waiting only for that. The cluster has
    /// answered a ping or a handshake that was sent at `sent_at`.
    pub fn extend_lease(&mut self, sent_at: Moment, timeout: Duration) {
        let was_valid = self.lease.is_valid();
        self.lease.extend(sent_at, timeout, self.now);
        if self.lease.is_valid() && !was_valid {
            for id in self.with_turn.clone() {
                self.grant(id);
            }
            self.deadline_moved.notify_one();
        }
    }
}

/// What the connection and the clock do.
impl Claims {
    /// Forgets the turns that have not been granted.
    pub fn disconnected(&mut self) {
        if !self.lease.is_valid() {
            for id in mem::take(&mut self.with_turn) {
                self.all[&id].set_state(ClaimState::Waiting);
            }
        }
    }

    /// Sets the turn watches on a new connection.
    pub fn restore_watches(&self, calls: &mut Calls) {
        for id in self.by_path.values() {
            calls.push_front(self.all[id].turn_watch(), Effect::WatchTurn(*id));
        }
    }

    /// Loses every claim, because the session is ending and takes their znodes with it.
    pub fn session_ended(&mut self, reason: LossReason) {
        self.lease.end();
        while let Some((&id, _)) = self.all.first_key_value() {
            self.lose_with_node(id, reason);
        }
    }

    /// Makes the lease lapse at once. A later confirmation begins a new one.
    pub fn give_up_lease(&mut self) {
        if self.lease.end() {
            self.lease_lapsed();
            self.deadline_moved.notify_one();
        }
    }

    /// When [`Claims::advance_to`] next has something to do.
    pub fn next_deadline(&self) -> Option<Moment> {
        let soonest = self.deadlines.first().map(|(at, _)| *at);
        [soonest, self.lease.valid_until()].into_iter().flatten().min()
    }

    /// Takes in a reading of the clock, and acts on every deadline that has passed.
    pub fn advance_to(&mut self, now: Moment, calls: &mut Calls) {
        self.now = now;
        if self.lease.lapse_if_due(now) {
            rare_state!(LeaseLapsed);
            self.lease_lapsed();
        }
        while let Some(&(deadline, id)) = self.deadlines.first()
            && deadline <= now
        {
            self.set_deadline(id, None);
            self.deadline_passed(id, calls);
        }
    }

    fn lease_lapsed(&mut self) {
        while let Some(&id) = self.with_turn.first() {
            self.revoke(id, LossReason::LeaseLapsed);
        }
    }

    fn deadline_passed(&mut self, id: ClaimId, calls: &mut Calls) {
        let claim = &self.all[&id];
        match (claim.state(), claim.options.hold_policy) {
            (ClaimState::Held, HoldPolicy::Limit(_)) => self.revoke(id, LossReason::HoldLimit),
            (ClaimState::Held, HoldPolicy::WarnIfLong) => {
                let path = &claim.node.as_ref().expect("a held claim has a znode").path;
                tracing::warn!(
                    "{path:?} has been held for {LONG_HOLD:?}; if its work is stuck, nothing will \
                     release it, so consider a hold limit"
                );
            }
            (ClaimState::Lost(_), _) => drop(self.release(id, calls)),
            (state, policy) => unreachable!("{state:?} under {policy:?} has no deadline"),
        }
    }
}

/// The transitions, which keep the indexes in step.
impl Claims {
    fn grant(&mut self, id: ClaimId) {
        let claim = &self.all[&id];
        assert!(self.lease.is_valid() && claim.node.is_some());
        claim.set_state(ClaimState::Held);
        // The driver reads the clock often enough to log a long hold without being woken.
        if let HoldPolicy::Limit(_) = claim.options.hold_policy {
            self.deadline_moved.notify_one();
        }
        self.renew(id);
    }

    /// Loses a held claim whose znode may still be there, and gives the holder the margin to stop.
    fn revoke(&mut self, id: ClaimId, reason: LossReason) {
        let claim = &self.all[&id];
        assert_eq!(claim.state(), ClaimState::Held);
        claim.set_state(ClaimState::Lost(reason));
        self.with_turn.remove(&id);
        self.set_deadline(id, Some(self.now + self.lease.margin()));
    }

    /// Loses a claim together with its znode, so there is nothing to release.
    fn lose_with_node(&mut self, id: ClaimId, reason: LossReason) {
        let claim = &self.all[&id];
        if !claim.state().is_lost() {
            claim.set_state(ClaimState::Lost(reason));
        }
        self.remove(id);
    }

    fn set_deadline(&mut self, id: ClaimId, deadline: Option<Moment>) {
        let claim = self.all.get_mut(&id).expect("the claim is live");
        if let Some(old) = claim.deadline {
            self.deadlines.remove(&(old, id));
        }
        if let Some(new) = deadline {
            self.deadlines.insert((new, id));
        }
        claim.deadline = deadline;
    }

    fn remove(&mut self, id: ClaimId) -> Option<Claim> {
        let claim = self.all.remove(&id)?;
        self.with_turn.remove(&id);
        if let Some(deadline) = claim.deadline {
            self.deadlines.remove(&(deadline, id));
        }
        if let Some(node) = &claim.node {
            self.by_path.remove(&*node.path);
        }
        Some(claim)
    }
}

/// The write that deletes this znode, and never a later one at the same path.
fn fenced_delete(node: Owned<'static>) -> Write<'static> {
    let delete = Write::Delete(Versioned { path: node.path.clone(), version: ANY_VERSION });
    let steps = vec![Write::Fence(node), delete];
    planted_bug!(ReleaseWithoutFence => let steps = steps[1..].to_vec());
    Write::Multi(Multi(steps))
}

fn queue_release(write: &Write<'_>, calls: &mut Calls) -> Pending {
    calls.push(Request::write(write), Effect::Release, Origin::Session)
}
