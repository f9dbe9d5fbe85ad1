//! Early hand-off: the next in line gets a lock before its holder's release has committed.
//!
//! A holder that has handed a lock off never uses it again, whatever becomes of that request. Nobody
//! ahead of it will either, or it would not have had its turn. So its member can tell the next
//! contender's member at once. That one grants the lock when it has applied as much of the log as
//! the holder's member had, which includes all that the holder's session wrote. Waiters are always
//! committed nodes, and a hint that is lost only leaves the grant to the commit.

use paddock_platform::Bug;
use paddock_proto::path::Contender;
use paddock_proto::request::{Numbered, Owned, RequestHeader, Write};
use paddock_proto::{Decode, EventKind, OpCode, Permissions};

use super::Service;
use super::pipeline::Connection;
use crate::replication::{Haste, Replica, Turn};
use crate::state::{Kind, NodeId, State};

/// With this many contenders left to serve, a release can wait to share its commit with theirs.
const LONG_QUEUE: usize = 8;

/// More hints than this that are ahead of the state are dropped.
const MOST_EARLY_TURNS: usize = 4096;

impl Service {
    /// Looks at the request that `input` begins with, before the pipeline takes it. Returns how soon
    /// that must be proposed.
    pub(super) fn offer_hand_off(
        &self,
        replica: &Replica,
        connection: &Connection,
        input: &[u8],
    ) -> Haste {
        let Some((number, node)) = hand_off_in(input) else { return Haste::Now };
        let state = self.replicated.state.read();
        let holder = self.finished_holder(&state, connection, number, &node);
        let Some((next, queue_length)) = holder.and_then(|holder| next_in_line(&state, holder))
        else {
            return Haste::Now;
        };
        let (tree, meta) = (state.tree(), state.tree()[next].meta);
        let Kind::Ephemeral(owner) = meta.kind else { return Haste::Now };
        let turn = Turn { path: tree.path(next), czxid: meta.czxid, as_of: state.zxid() };
        let Some(successor) = state.session(owner) else { return Haste::Now };
        if successor.server() == self.config.id {
            self.grant(&state, &turn);
        } else {
            replica.send_turn(successor.server(), turn);
        }
        // A stock client, which numbers no writes, and all readers but the first wait for the commit.
        let is_exclusive = Contender::parse(tree[next].name()).is_some_and(|place| !place.shared);
        let hint_suffices = is_exclusive && successor.next_number() > 1;
        if hint_suffices && queue_length >= LONG_QUEUE { Haste::Soon } else { Haste::Now }
    }

    /// Takes a hint from another member.
    pub(super) fn hear_turn(&self, turn: Turn) {
        let state = self.replicated.state.read();
        if turn.as_of <= state.zxid() || Bug::HandOffAheadOfState.is_planted() {
            return self.grant(&state, &turn);
        }
        let mut early = self.early_turns.lock();
        if early.len() < MOST_EARLY_TURNS {
            early.push(turn);
        }
    }

    /// Acts on the hints that the state has caught up with.
    pub(super) fn grant_due_turns(&self) {
        if !self.early_turns.lock().is_empty() {
            let state = self.replicated.state.read();
            let due = Vec::from_iter(
                self.early_turns.lock().extract_if(.., |turn| turn.as_of <= state.zxid()),
            );
            due.iter().for_each(|turn| self.grant(&state, turn));
        }
    }

    /// The node, if the caller holds the lock with it and all that it did as the holder has been answered.
    fn finished_holder(
        &self,
        state: &State,
        connection: &Connection,
        number: u64,
        node: &Owned<'_>,
    ) -> Option<NodeId> {
        let caller = connection.caller;
        let session = state
            .session(caller.session)
            .filter(|session| session.connection() == caller.connection)?;
        let (tree, id) = (state.tree(), state.tree().find(&node.path)?);
        let expected = connection.pipeline.lock().number_after_queueing(session.next_number());
        let expected = expected.or(Bug::HandOffBeforeAnswers.is_planted().then_some(number))?;
        let is_in_order = number == expected || Bug::HandOffOutOfOrder.is_planted();
        let is_own =
            tree[id].is_owned(caller.session, node.czxid) || Bug::HandOffByStranger.is_planted();
        let has_turn =
            self.watches.lock().was_given_turn(caller, &node.path) || tree.has_turn(id, 1);
        let may_delete =
            tree[tree[id].parent].acl.check(session.identities(), Permissions::DELETE).is_ok();
        (is_in_order && is_own && (has_turn || Bug::HandOffByWaiter.is_planted()) && may_delete)
            .then_some(id)
    }

    fn grant(&self, state: &State, Turn { path, czxid, .. }: &Turn) {
        let node = state
            .tree()
            .find(path)
            .map(|id| state.tree()[id].meta)
            .filter(|node| node.czxid == *czxid);
        let Some(Kind::Ephemeral(owner)) = node.map(|node| node.kind) else { return };
        let Some(connection) = self.connections.lock().get(&owner).cloned() else { return };
        let mut pipeline = connection.pipeline.lock();
        if self.watches.lock().give_turn(connection.caller, path) {
            pipeline.notify(EventKind::Turn, path, state.zxid(), false);
            connection.wake.notify_one();
        }
    }
}

fn hand_off_in(mut input: &[u8]) -> Option<(u64, Owned<'_>)> {
    let mut frame = Option::<&[u8]>::decode(&mut input).ok()??;
    RequestHeader::decode(&mut frame).ok().filter(|header| header.opcode == OpCode::NUMBERED)?;
    let (Numbered { number, .. }, opcode) = Decode::decode(&mut frame).ok()?;
    match (opcode == OpCode::HAND_OFF).then(|| Write::decode_body(opcode, &mut frame))? {
        Ok(Write::HandOff(node)) => Some((number, node)),
        _ => None,
    }
}

/// The contender right behind an exclusive holder, and how many are there, up to [`LONG_QUEUE`].
fn next_in_line(state: &State, holder: NodeId) -> Option<(NodeId, usize)> {
    let tree = state.tree();
    let place = Contender::parse(tree[holder].name()).filter(|place| !place.shared)?;
    let queue =
        Vec::from_iter(tree.queue_from(tree[holder].parent, place.number).take(1 + LONG_QUEUE));
    // Hand-made nodes can share a number, and then each waits for the other.
    let has_no_tie = queue.is_sorted_by(|a, b| a.0 < b.0);
    queue.get(1).filter(|_| has_no_tie).map(|(_, next)| (*next, queue.len() - 1))
}
