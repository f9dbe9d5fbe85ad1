//! The holder's side of an early hand-off: whether a release may be acted on before it commits, and
//! who is next. The [parent module](super) has the argument that these conditions serve.
//!
//! Declining is always safe. The lock then passes on when the release commits, or the session ends.

use paddock_platform::{planted_bug, rare_state, small_limit};
use paddock_proto::path::Contender;
use paddock_proto::request::{Envelope, Owned, Write};
use paddock_proto::{Decode, OpCode, Permissions, Xid};

use super::queueing::Unanswered;
use crate::ServerId;
use crate::raft::{HandOffHint, Linger};
use crate::state::{Caller, Kind, NodeId, State, Tree, acl_for_deletes};

/// With this many contenders waiting, more releases will follow soon, so each may linger to share a
/// commit.
const LONG_QUEUE: usize = 8;

/// A numbered [`Write::HandOff`] that has arrived, and has not been proposed yet.
pub struct Release<'a> {
    pub number: u64,
    /// The znode with which the sender claims to hold the lock.
    pub node: Owned<'a>,
}

/// What a member knows, beyond the replicated state, about the connection that sent a release.
pub struct Releaser {
    pub caller: Caller,
    /// The requests that the connection sent before the release, and that have no reply yet.
    pub unanswered: Unanswered,
    /// Whether this member handed it the lock, with the znode that the release names.
    pub was_handed_lock: bool,
}

/// The decision to hand a lock off.
pub struct HandOff {
    /// The server that has the successor's connection.
    pub server: ServerId,
    pub hint: HandOffHint,
    /// How soon the release must be proposed.
    pub linger: Linger,
}

/// Why a lock is left to pass on by the release's commit.
#[derive(Debug, PartialEq, Eq)]
pub enum Declined {
    OldConnection,
    UnansweredRequests,
    OutOfOrder,
    NoSuchNode,
    NotOwner,
    StillWaiting,
    MayNotDelete,
    NotExclusive,
    TiedNumbers,
    NoSuccessor,
}

impl<'a> Release<'a> {
    /// The release in a request's frame, if that is what the frame holds.
    pub fn in_frame(frame: &'a [u8]) -> Option<Self> {
        let envelope = Envelope::open(frame.get(size_of::<Xid>()..)?).ok()?;
        let number = envelope.numbered?.number;
        // Looking at the opcode first spares every other write from being decoded.
        if envelope.opcode()? != OpCode::HAND_OFF {
            return None;
        }
        let Ok(Write::HandOff(node)) = Write::from_bytes(envelope.write) else { return None };
        Some(Self { number, node })
    }
}

/// Decides whether a release hands its lock off, and to whom.
pub fn hand_off(
    state: &State,
    releaser: &Releaser,
    release: &Release<'_>,
) -> Result<HandOff, Declined> {
    let tree = state.tree();
    let holder = finished_holder(state, releaser, release)?;
    let Successor { id, is_exclusive, is_queue_long } = successor_of(tree, holder)?;

    // A hand-made contender need not be ephemeral, and then it has no session to tell.
    let Kind::Ephemeral(owner) = tree[id].meta.kind else { return Err(Declined::NoSuccessor) };
    let session = state.session(owner).ok_or(Declined::NoSuccessor)?;
    let hint = HandOffHint { path: tree.path(id), czxid: tree[id].meta.czxid, as_of: state.zxid() };

    // The release may linger only if nobody waits for its commit. A stock client, which numbers no
    // writes, takes no hint. And a hint to a reader does nothing for the readers behind it.
    let takes_hints = session.next_number() > 1;
    let may_linger = is_queue_long && takes_hints && is_exclusive;
    let linger = if may_linger { Linger::Briefly } else { Linger::Never };
    Ok(HandOff { server: session.server(), hint, linger })
}

/// The release's znode, if the sender holds the lock with it, and all that it did as the holder is
/// over.
fn finished_holder(
    state: &State,
    releaser: &Releaser,
    release: &Release<'_>,
) -> Result<NodeId, Declined> {
    let tree = state.tree();
    let caller = releaser.caller;

    // Otherwise the session could have requests under way on a newer connection, unseen from this
    // one.
    let session = state.session(caller.session).ok_or(Declined::OldConnection)?;
    require(session.connection() == caller.connection, Declined::OldConnection)?;

    // Otherwise a write of the holder could be applied after the successor has read, or a read of
    // the holder could see what the successor writes.
    let next_number = releaser.unanswered.next_number(session.next_number());
    planted_bug!(HandOffBeforeAnswers => let next_number = next_number.or(Some(release.number)));
    let next_number = next_number.ok_or(Declined::UnansweredRequests)?;

    // Otherwise a write that the holder numbered earlier could still come, and would pass its
    // fence.
    let is_in_order = release.number == next_number;
    planted_bug!(HandOffOutOfOrder => let is_in_order = true);
    require(is_in_order, Declined::OutOfOrder)?;

    // Otherwise any client could give away a lock that another still holds.
    let node = tree.find(&release.node.path).ok_or(Declined::NoSuchNode)?;
    let is_owner = tree[node].is_owned(caller.session, release.node.czxid);
    planted_bug!(HandOffByStranger => let is_owner = true);
    require(is_owner, Declined::NotOwner)?;

    // Otherwise a waiter that gives up would let the one behind it in beside the real holder.
    let holds_lock = releaser.was_handed_lock || tree.has_turn(node, 1);
    planted_bug!(HandOffByWaiter => let holds_lock = true);
    require(holds_lock, Declined::StillWaiting)?;

    // Otherwise the lock would pass on by a release that the lock's ACL is going to refuse.
    let lock = acl_for_deletes(tree, tree[node].parent);
    let may_delete = tree[lock].acl.check(session.identities(), Permissions::DELETE).is_ok();
    require(may_delete, Declined::MayNotDelete)?;

    Ok(node)
}

struct Successor {
    id: NodeId,
    is_exclusive: bool,
    is_queue_long: bool,
}

/// The contender right behind the holder.
fn successor_of(tree: &Tree, holder: NodeId) -> Result<Successor, Declined> {
    // Otherwise other readers could still hold the lock beside this one.
    let place = exclusive_contender(tree, holder).ok_or(Declined::NotExclusive)?;

    let from_holder_on = tree.queue_from(tree[holder].parent, place.number);
    let queue: Vec<_> = from_holder_on.take(1 + LONG_QUEUE).collect();

    // Otherwise members could pick different successors. Hand-made znodes can share a number, and
    // each of those waits for the other.
    let numbers_rise = queue.is_sorted_by(|(earlier, _), (later, _)| earlier < later);
    require(numbers_rise, Declined::TiedNumbers)?;

    let waiting = &queue[1..];
    let &(_, id) = waiting.first().ok_or(Declined::NoSuccessor)?;
    let long_queue = LONG_QUEUE;
    small_limit!(LongQueue => let long_queue);
    Ok(Successor {
        id,
        is_exclusive: exclusive_contender(tree, id).is_some(),
        is_queue_long: waiting.len() >= long_queue,
    })
}

fn exclusive_contender(tree: &Tree, id: NodeId) -> Option<Contender> {
    Contender::parse(tree[id].name()).filter(|contender| !contender.shared)
}

fn require(condition: bool, otherwise: Declined) -> Result<(), Declined> {
    rare_state!(HandOffRefused if !condition);
    if condition { Ok(()) } else { Err(otherwise) }
}
