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
//! A claim for an unfair lock may begin `InCohort`. From there it goes to `Held` by a local pass,
//! or to `Waiting` when it is to ask the cluster ([`cohorts`](super::cohorts)).
//!
//! # Why it is safe
//!
//! - **A lost reply.** The create and the release are numbered writes, so [`calls`](super::calls)
//!   sends them again until they are answered, and each takes effect once. The client always learns
//!   which znode it made, and never makes a second.
//! - **A cancelled future.** A claim and its guard exist before its create is queued. If the guard
//!   is dropped before the create is sent, nothing is sent. If it is dropped later, the session
//!   still reads the reply, finds no claim for the znode, and deletes it.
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
//! - **A local pass.** The znode moves from a held claim whose guard has gone to another claim, in
//!   the step that removes the first. The cluster sees one long hold, on one unbroken lease. Its
//!   fence cannot tell the two holders apart, so the client does: the first has no guarded write
//!   under way, and none is sent for it from then on. The token rises within the znode's reserved
//!   run, and every later znode's tokens lie beyond that.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use paddock_platform::{Moment, planted_bug, rare_state};
use paddock_proto::reply::Standing;
use paddock_proto::request::{ANY_VERSION, Multi, Owned, Versioned, Write};
use tokio::sync::watch;

use super::alarm::Alarm;
use super::call::{Origin, Pending};
use super::calls::Calls;
use super::claim::{
    Claim, ClaimId, ClaimOptions, ClaimState, HoldPolicy, LossReason, Release, Znode,
};
use super::cohorts::{Cohort, Cohorts, MAX_LOCAL_WAIT};
use super::effect::Effect;
use super::lease::Lease;
use super::request::Request;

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
    cohorts: Cohorts,
    lease: Lease,
    /// The last reading of the clock.
    now: Moment,
    last_id: u64,
    /// Wakes the driver before each deadline.
    pub alarm: Alarm,
}

/// What a claim's guard does.
impl Claims {
    /// Adds a claim. Whenever it is `Waiting` without a znode, its guard must ask for one.
    pub fn add(&mut self, options: ClaimOptions) -> (ClaimId, watch::Receiver<ClaimState>) {
        let cohort = options.cohort.as_ref().map(|key| self.cohorts.arrive(key, self.now));
        let parked = cohort.and_then(|cohort| cohort.parked.take());
        let id = match parked.filter(|id| self.is_held(*id)) {
            Some(id) => {
                self.claim_mut(id).options = options;
                self.renew(id);
                id
            }
            None => self.insert(options),
        };
        (id, self.all[&id].state.subscribe())
    }

    pub fn is_held(&self, id: ClaimId) -> bool {
        self.held(id).is_some()
    }

    pub fn znode(&self, id: ClaimId) -> Option<&Znode> {
        self.all.get(&id)?.znode.as_ref()
    }

    /// The znodes of all claims that have their turn.
    pub fn held_nodes(&self) -> Vec<Owned<'static>> {
        self.with_turn.iter().map(|id| self.all[id].znode().node.clone()).collect()
    }

    /// The claim's cohort, if it is for an unfair lock.
    pub fn cohort(&mut self, id: ClaimId) -> Option<&mut Cohort> {
        Some(self.cohorts.get(self.all.get(&id)?.options.cohort.as_ref()?))
    }

    /// How long the session is certain to last.
    pub fn lease_left(&self) -> Duration {
        self.lease.valid_until().map_or(Duration::ZERO, |until| until.since(self.now))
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
        let deadline = match claim.options.hold_policy {
            HoldPolicy::Limit(limit) => Some(self.now + limit),
            HoldPolicy::WarnIfLong => Some(self.now + LONG_HOLD),
            HoldPolicy::Parked => Some(claim.slice_end()),
            HoldPolicy::Unlimited | HoldPolicy::NeverHeld => None,
        };
        self.set_deadline(id, deadline);
    }

    /// Stops listening to the claim's znode, because a swap is about to delete it and that is no
    /// loss.
    pub fn begin_swap(&mut self, id: ClaimId) {
        if let Some(Claim { znode: Some(znode), .. }) = self.all.get(&id) {
            self.by_path.remove(&*znode.node.path);
        }
    }

    /// Tells those who watch a claim that it has been released, although it goes on for one last
    /// write. Its guard must watch the result instead.
    pub fn end_views(&mut self, id: ClaimId) -> Option<watch::Receiver<ClaimState>> {
        let claim = self.all.get_mut(&id)?;
        let (state, receiver) = watch::channel(claim.state());
        if !claim.state().is_lost() {
            claim.set_state(ClaimState::Lost(LossReason::Released));
        }
        claim.state = state;
        Some(receiver)
    }

    /// Ends a claim, and returns the call that deletes its znode. There is no such call if the
    /// claim has ended already, if its znode is passed on, or if its znode is still being created:
    /// [`Claims::created`] deletes that one.
    pub fn release(&mut self, id: ClaimId, how: Release, calls: &mut Calls) -> Option<Pending> {
        let was_held = self.all.get(&id)?.state() == ClaimState::Held;
        let successor = if was_held { self.local_successor(id, how, calls) } else { None };
        let claim = self.end(id, LossReason::Released);
        let may_hand_off = was_held && claim.options.hands_off && claim.permits() > 0;
        let znode = claim.znode?;
        if let Some(successor) = successor {
            rare_state!(LocalPass);
            let token = znode.token + 1;
            planted_bug!(LocalPassKeepsToken => let token = znode.token);
            self.created(successor, Znode { token, ..znode }, calls);
            self.with_turn.insert(successor);
            self.grant(successor);
            return None;
        }
        let node = znode.node;
        let write = if may_hand_off { Write::HandOff(node) } else { fenced_delete(node) };
        Some(queue_release(&write, calls))
    }

    /// Picks the claim to which a held one passes its znode, and takes it out of its cohort's line.
    fn local_successor(&mut self, id: ClaimId, how: Release, calls: &Calls) -> Option<ClaimId> {
        let claim = &self.all[&id];
        let key = claim.options.cohort.clone()?;
        let cohort = self.cohorts.get(&key);
        if claim.options.hold_policy != HoldPolicy::Parked {
            cohort.note_release(self.now);
        }

        // Otherwise other clients could be kept waiting for ever.
        let is_in_slice = self.now < claim.slice_end();
        // Otherwise the next holder's token would be one that the cluster gives to someone else.
        let has_token = claim.znode().token < claim.znode().last_token;
        // Otherwise a write of this holder could pass its fence after the next holder's grant.
        let is_finished = !calls.has_unanswered_write_under(id);
        planted_bug!(LocalPassBeforeAnswers => let is_finished = true);
        if !(is_in_slice && has_token && is_finished) {
            return None;
        }

        let successor = match cohort.oldest_waiter() {
            Some(waiter) => waiter,
            None if how == Release::Dropped && cohort.expects_quick_return() => {
                let options = ClaimOptions::new(claim.options.permits, HoldPolicy::Parked);
                let cohort = Some(key.clone());
                let parked = self.insert(ClaimOptions { hands_off: true, cohort, ..options });
                self.cohorts.get(&key).parked = Some(parked);
                parked
            }
            None => return None,
        };
        self.cohorts.get(&key).stop_waiting(successor);
        Some(successor)
    }

    fn held(&self, id: ClaimId) -> Option<&Claim> {
        self.all.get(&id).filter(|claim| claim.state() == ClaimState::Held)
    }
}

/// What the server's replies and events do.
impl Claims {
    /// Records the claim's new znode. If the claim was released meanwhile, the znode is deleted.
    pub fn created(&mut self, id: ClaimId, znode: Znode, calls: &mut Calls) {
        let Some(claim) = self.all.get_mut(&id) else {
            return drop(queue_release(&fenced_delete(znode.node), calls));
        };
        let path = znode.node.path.to_string();
        claim.znode = Some(znode);
        // A path has one znode at a time, so the znode of an earlier claim there has been deleted.
        if let Some(earlier) = self.find(&path).filter(|earlier| *earlier != id) {
            self.end(earlier, LossReason::Deleted);
        }
        self.by_path.insert(path, id);
    }

    /// Listens to the znode that a swap has made, or to the old znode again if the swap failed.
    pub fn end_swap(&mut self, id: ClaimId, new: Option<Znode>, calls: &mut Calls) {
        if let Some(znode) = new.or_else(|| self.znode(id).cloned()) {
            self.created(id, znode, calls);
        }
        if let Some(claim) = self.all.get(&id) {
            let (request, effect) = claim.turn_watch();
            calls.push(request, effect, Origin::Session);
        }
    }

    /// The claim that has this very znode.
    pub fn find_znode(&self, node: &Owned<'_>) -> Option<ClaimId> {
        self.find(&node.path).filter(|id| self.all[id].znode().node.czxid == node.czxid)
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
            Standing::Gone => drop(self.end(id, LossReason::Deleted)),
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
            self.alarm.set_by(self.now + self.lease_left());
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
            let (request, effect) = self.all[id].turn_watch();
            calls.push_front(request, effect);
        }
    }

    /// Loses every claim, because the session is ending and takes their znodes with it.
    pub fn session_ended(&mut self, reason: LossReason) {
        self.lease.end();
        // The newest go first, so that a cohort's waiters are not sent to the cluster one by one.
        while let Some((&id, _)) = self.all.last_key_value() {
            self.end(id, reason);
        }
    }

    /// Makes the lease lapse at once. A later confirmation begins a new one.
    pub fn give_up_lease(&mut self) {
        if self.lease.end() {
            self.lease_lapsed();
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
            // One jump of the clock can pass a hold limit too, which then says more.
            let claim = &self.all[&id];
            let is_past_limit = matches!(claim.options.hold_policy, HoldPolicy::Limit(_))
                && claim.deadline.is_some_and(|deadline| deadline <= self.now);
            let reason =
                if is_past_limit { LossReason::HoldLimit } else { LossReason::LeaseLapsed };
            self.revoke(id, reason);
        }
    }

    fn deadline_passed(&mut self, id: ClaimId, calls: &mut Calls) {
        let claim = &self.all[&id];
        match (claim.state(), claim.options.hold_policy) {
            (ClaimState::Held, HoldPolicy::Limit(_)) => self.revoke(id, LossReason::HoldLimit),
            (ClaimState::Held, HoldPolicy::WarnIfLong) => {
                let path = &claim.znode().node.path;
                tracing::warn!(
                    "{path:?} has been held for {LONG_HOLD:?}; if its work is stuck, nothing will \
                     release it, so consider a hold limit"
                );
            }
            (ClaimState::Held, HoldPolicy::Parked) | (ClaimState::Lost(_), _) => {
                self.release(id, Release::Awaited, calls);
            }
            (ClaimState::InCohort, _) => {
                if self.cohort(id).is_some_and(|cohort| cohort.is_racing) {
                    self.set_deadline(id, Some(self.now + MAX_LOCAL_WAIT));
                } else {
                    self.send_to_cluster(id);
                }
            }
            (state, policy) => unreachable!("{state:?} under {policy:?} has no deadline"),
        }
    }
}

/// The transitions, which keep the indexes in step.
impl Claims {
    fn insert(&mut self, options: ClaimOptions) -> ClaimId {
        self.last_id += 1;
        let id = ClaimId(self.last_id);
        let waits = options.cohort.as_ref().is_some_and(|key| self.cohorts.get(key).join(id));
        let state = if waits { ClaimState::InCohort } else { ClaimState::Waiting };
        let state = watch::Sender::new(state);
        self.all.insert(id, Claim { options, znode: None, state, deadline: None });
        self.set_deadline(id, waits.then_some(self.now + MAX_LOCAL_WAIT));
        id
    }

    /// Lets a claim that waits in its cohort ask the cluster for a znode of its own.
    fn send_to_cluster(&mut self, id: ClaimId) {
        self.cohort(id).expect("the claim waits in a cohort").stop_waiting(id);
        self.all[&id].set_state(ClaimState::Waiting);
        self.set_deadline(id, None);
    }

    fn grant(&mut self, id: ClaimId) {
        assert!(self.lease.is_valid());
        let now = self.now;
        let claim = self.claim_mut(id);
        claim.znode.as_mut().expect("only a znode has a turn").granted_at.get_or_insert(now);
        claim.set_state(ClaimState::Held);
        self.renew(id);
    }

    /// Loses a held claim whose znode may still be there, and gives the holder the margin to stop.
    fn revoke(&mut self, id: ClaimId, reason: LossReason) {
        let claim = &self.all[&id];
        assert_eq!(claim.state(), ClaimState::Held);
        let has_holder = claim.options.hold_policy != HoldPolicy::Parked;
        let margin = if has_holder { self.lease.margin() } else { Duration::ZERO };
        claim.set_state(ClaimState::Lost(reason));
        self.with_turn.remove(&id);
        self.set_deadline(id, Some(self.now + margin));
    }

    /// Removes a claim, and tells those who watch it. This does nothing about its znode.
    fn end(&mut self, id: ClaimId, reason: LossReason) -> Claim {
        self.set_deadline(id, None);
        self.with_turn.remove(&id);
        let claim = self.all.remove(&id).expect("the claim is live");
        if !claim.state().is_lost() {
            claim.set_state(ClaimState::Lost(reason));
        }
        if let Some(znode) = &claim.znode {
            self.by_path.remove(&*znode.node.path);
        }
        let was_granted = claim.znode.as_ref().is_some_and(|znode| znode.granted_at.is_some());
        if let Some(key) = &claim.options.cohort
            && let Some(next) = self.cohorts.get(key).leave(id, was_granted)
        {
            self.send_to_cluster(next);
        }
        claim
    }

    fn set_deadline(&mut self, id: ClaimId, deadline: Option<Moment>) {
        if let Some(old) = mem::replace(&mut self.claim_mut(id).deadline, deadline) {
            self.deadlines.remove(&(old, id));
        }
        if let Some(new) = deadline {
            self.deadlines.insert((new, id));
            self.alarm.set_by(new);
        }
    }

    fn claim_mut(&mut self, id: ClaimId) -> &mut Claim {
        self.all.get_mut(&id).expect("the claim is live")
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
