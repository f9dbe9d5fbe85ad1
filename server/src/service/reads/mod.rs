//! Reads, answered from this member's tree. A new kind of read gets its arm in
//! [`Reader::put_body`].
//!
//! The caller holds the state's lock, so reading a znode and setting a watch on it are one step.

mod gather;
mod restore;
mod view;

use paddock_platform::Moment;
use paddock_proto::reply::NodeKind;
use paddock_proto::request::{Lookup, MultiRead, Read, WatchMode};
use paddock_proto::{Decode, Encode, ErrorCode, Permissions, Stat, Xid, Zxid, wire};
use parking_lot::Mutex;

use super::outbox::Outbox;
use super::watches::{TooManyWatches, WatchKind, Watches};
use crate::state::{Caller, Kind, NodeId, State, acl};
use view::View;

/// The error code of a reply that is no error.
const OK: i32 = 0;

/// Answers one connection's reads from one state.
pub struct Reader<'a> {
    view: View<'a>,
    zxid: Zxid,
}

impl<'a> Reader<'a> {
    pub fn new(caller: Caller, state: &'a State, watches: &'a Mutex<Watches>) -> Self {
        Self { view: View::new(caller, state, watches), zxid: state.zxid() }
    }

    /// Queues the reply to a read, whose opcode and body are in `request`.
    ///
    /// It fails, and queues no reply, if a request that restores watches or sets a turn watch
    /// passes a limit. Clients ignore an error in those replies and would wait for their events for
    /// ever, so the connection must end instead.
    pub fn answer(
        &mut self,
        xid: Xid,
        arrived: Moment,
        request: &[u8],
        outbox: &mut Outbox,
    ) -> Result<(), TooManyWatches> {
        match &Read::from_bytes(request) {
            Err(malformed) => {
                outbox.put_result(xid, self.zxid, arrived, Err::<(), _>((*malformed).into()));
            }
            Ok(Read::WatchTurn(watch)) => {
                let standing = self.view.watch_turn(watch)?;
                outbox.put_result(xid, self.zxid, arrived, Ok(standing));
            }
            Ok(Read::SetWatches(watches)) => {
                restore::one_shot_watches(&mut self.view, watches, outbox)?;
                outbox.put_result(xid, self.zxid, arrived, Ok(()));
            }
            Ok(Read::SetWatches2(watches)) => {
                restore::all_watches(&mut self.view, watches, outbox)?;
                outbox.put_result(xid, self.zxid, arrived, Ok(()));
            }
            Ok(read) => {
                let mut hidden_work = 0;
                // The body is written straight into the outbox, and taken back if the read fails.
                outbox.put_reply(xid, self.zxid, arrived, |out| {
                    let start = out.len();
                    OK.encode(out);
                    if let Err(code) = self.put_body(read, &mut hidden_work, out) {
                        out.truncate(start);
                        code.encode(out);
                    }
                });
                outbox.charge(hidden_work);
            }
        }
        Ok(())
    }

    fn put_body(
        &mut self,
        read: &Read<'_>,
        hidden_work: &mut usize,
        out: &mut Vec<u8>,
    ) -> Result<(), ErrorCode> {
        let view = &mut self.view;
        let tree = view.tree;
        match read {
            Read::Exists(lookup) => exists(view, lookup)?.encode(out),
            Read::GetData(lookup) => {
                let id = view.look_up(lookup, WatchKind::Data)?;
                (tree[id].data(), tree.stat(id)).encode(out);
            }
            Read::GetChildren(lookup) | Read::GetChildren2(lookup) => {
                let id = view.look_up(lookup, WatchKind::Children)?;
                let names = tree.children(id).map(|child| tree[child].name());
                wire::put_list(out, tree.child_count(id), names);
                if let Read::GetChildren2(_) = read {
                    tree.stat(id).encode(out);
                }
            }
            Read::GetAcl(path) => {
                let id = view.find(path, Permissions::READ | Permissions::ADMIN)?;
                put_acl(view, id, out);
            }
            Read::GetKind(path) => {
                let id = view.find(path, Permissions::READ)?;
                (kind_on_the_wire(tree[id].meta.kind), tree.stat(id)).encode(out);
            }
            Read::GetAllChildrenNumber(path) => {
                let id = view.find(path, Permissions::READ)?;
                tree.descendant_count(id).encode(out);
            }
            Read::MultiRead(MultiRead(steps)) => {
                gather::multi_read(view, steps, hidden_work)?.encode(out);
            }
            Read::GetEphemerals(prefix) => gather::put_ephemerals(view, prefix, hidden_work, out)?,
            Read::WhoAmI(()) => {
                Vec::from_iter(view.identities.iter().map(acl::without_hash)).encode(out);
            }
            Read::Reconfig(()) => return Err(ErrorCode::ReconfigDisabled),
            Read::Sasl(()) => None::<&[u8]>.encode(out),
            Read::AddWatch(watch) => {
                let kind = match watch.mode {
                    WatchMode::Persistent => WatchKind::Persistent,
                    WatchMode::Recursive => WatchKind::Recursive,
                };
                view.watch(&watch.path, kind)?;
                // ZooKeeper repeats the error code as this reply's body.
                OK.encode(out);
            }
            Read::CheckWatches(selection) => view.check_watches(selection)?,
            Read::RemoveWatches(selection) => view.remove_watches(selection)?,
            Read::SetWatches(_) | Read::SetWatches2(_) | Read::WatchTurn(_) => {
                unreachable!("`answer` deals with the reads that can end the connection")
            }
        }
        Ok(())
    }
}

/// Unlike the other reads, this one sets its watch even if the znode is missing.
fn exists(view: &mut View<'_>, lookup: &Lookup<'_>) -> Result<Stat, ErrorCode> {
    if lookup.path.contains('\0') {
        return Err(ErrorCode::BadArguments);
    }
    let found = view.look_up(lookup, WatchKind::Data);
    if lookup.watch && found == Err(ErrorCode::NoNode) {
        view.watch(&lookup.path, WatchKind::Data)?;
    }
    found.map(|id| view.tree.stat(id))
}

/// Only a client that may change an ACL sees the password hashes in it.
fn put_acl(view: &View<'_>, id: NodeId, out: &mut Vec<u8>) {
    let acl = &view.tree[id].acl;
    let is_admin = acl.check(view.identities, Permissions::ADMIN).is_ok();
    let entries = if is_admin { acl.entries().to_vec() } else { acl.redacted() };
    (entries, view.tree.stat(id)).encode(out);
}

fn kind_on_the_wire(kind: Kind) -> NodeKind {
    match kind {
        Kind::Persistent => NodeKind::Persistent,
        Kind::Ephemeral(_) => NodeKind::Ephemeral,
        Kind::Container => NodeKind::Container,
        Kind::Ttl { millis } => NodeKind::Ttl { millis },
        Kind::ImplicitParent => NodeKind::ImplicitParent,
    }
}
