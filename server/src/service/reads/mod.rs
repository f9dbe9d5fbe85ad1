//! Reads, answered from this member's tree. A new kind of read gets its arms in [`cost`] and in
//! [`Reader::put_body`].
//!
//! A read is paid for before it has any effect, and one that its caller cannot afford is left as it
//! is. The caller holds the state's lock, so reading a znode and setting a watch on it are one
//! step.

mod cost;
mod gather;
mod restore;
mod view;

use paddock_platform::Moment;
use paddock_proto::reply::NodeKind;
use paddock_proto::request::{Lookup, MultiRead, Read, WatchMode};
use paddock_proto::{Decode, Encode, ErrorCode, Permissions, Stat, Xid, Zxid};
use parking_lot::Mutex;

use super::outbox::Outbox;
use super::watches::{TooManyWatches, WatchKind, Watches};
use crate::state::{Caller, Kind, NodeId, State, acl};
pub use cost::{Cost, Growth};
use cost::{Found, Size};
pub use gather::LongReply;
use gather::Parts;
pub use restore::Restore;
use view::View;

/// The error code of a reply that is no error.
const OK: i32 = 0;

/// Answers one connection's reads from one state.
pub struct Reader<'a> {
    view: View<'a>,
    zxid: Zxid,
}

/// Why a read has no reply in the outbox.
pub enum NoReply {
    /// The caller could not afford this cost, so the read must be tried again.
    Unpaid(Cost),
    /// The read has taken effect, and the caller must complete its reply.
    Long(Box<LongReply>),
    /// A request that restores watches or sets a turn watch has passed a limit. Clients ignore an
    /// error in those replies and would wait for their events for ever, so the connection must end.
    TooManyWatches,
}

impl From<TooManyWatches> for NoReply {
    fn from(_: TooManyWatches) -> Self {
        Self::TooManyWatches
    }
}

impl<'a> Reader<'a> {
    pub fn new(caller: Caller, state: &'a State, watches: &'a Mutex<Watches>) -> Self {
        Self { view: View::new(caller, state, watches), zxid: state.zxid() }
    }

    /// Queues the reply to a read, whose opcode and body are in `request`.
    pub fn answer(
        &mut self,
        xid: Xid,
        arrived: Moment,
        request: &[u8],
        outbox: &mut Outbox,
        mut pay: impl FnMut(Cost) -> bool,
    ) -> Result<(), NoReply> {
        let finding = Cost::of_finding(request, self.view.identities);
        if !pay(finding) {
            return Err(NoReply::Unpaid(finding));
        }
        let read = match Read::from_bytes(request) {
            Ok(read) => read,
            Err(malformed) => {
                outbox.put_result(xid, self.zxid, arrived, Err::<(), _>(malformed.into()));
                return Ok(());
            }
        };
        // If the rest cannot be paid, the next try will have to find the znodes again.
        let pay_rest = |cost: Cost| {
            let cost = Cost { work: cost.work + Cost::work_of_watch(&read), ..cost };
            let whole = Cost { work: finding.work + cost.work, ..cost };
            if pay(cost) { Ok(()) } else { Err(NoReply::Unpaid(whole)) }
        };
        if cost::gathers(&read) {
            self.answer_from_many(xid, arrived, &read, outbox, pay_rest)
        } else {
            self.answer_from_one(xid, arrived, &read, outbox, pay_rest)
        }
    }

    #[inline]
    fn answer_from_one(
        &mut self,
        xid: Xid,
        arrived: Moment,
        read: &Read<'_>,
        outbox: &mut Outbox,
        pay: impl FnOnce(Cost) -> Result<(), NoReply>,
    ) -> Result<(), NoReply> {
        let found = cost::find(read, |path, any_of| self.view.find(path, any_of));
        let size = self.view.sizer().size(read, found);
        pay(Cost { bytes: outbox.capacity_needed(size.bytes), ..Cost::of_work(size.work) })?;

        outbox.reserve(size.bytes);
        if let Read::WatchTurn(watch) = read {
            let standing = self.view.watch_turn(watch)?;
            outbox.put_result(xid, self.zxid, arrived, Ok(standing));
        } else {
            let put_body = |out: &mut _| self.put_body(read, found, out);
            outbox.put_reply(xid, self.zxid, arrived, |out| put_or_take_back(out, put_body));
        }
        Ok(())
    }

    fn answer_from_many(
        &mut self,
        xid: Xid,
        arrived: Moment,
        read: &Read<'_>,
        outbox: &mut Outbox,
        pay: impl FnOnce(Cost) -> Result<(), NoReply>,
    ) -> Result<(), NoReply> {
        let sizer = self.view.sizer();
        let mut found = Vec::new();
        let find_node = |path: &str, any_of| self.view.find(path, any_of);
        let sized = sizer.gathered_size(read, find_node, |step| found.push(step));
        let size = sized.unwrap_or(Size::least());
        let bytes = outbox.capacity_needed(size.bytes);
        pay(Cost { work: size.work_at_once(), bytes, is_long: size.is_long() })?;

        let pages = self.view.tree.pages();
        match sized.and_then(|_| self.gather(read, &found)) {
            Err(code) => outbox.put_result(xid, self.zxid, arrived, Err::<(), _>(code)),
            Ok(parts) if size.is_long() => {
                let reply = outbox.open_reply(xid, self.zxid, arrived, size.bytes);
                let pages = pages.clone();
                return Err(NoReply::Long(Box::new(LongReply { parts, pages, reply })));
            }
            Ok(mut parts) => {
                outbox.reserve(size.bytes);
                let put_body = |out: &mut _| parts.put_some(pages, out, usize::MAX).map(drop);
                outbox.put_reply(xid, self.zxid, arrived, |out| put_or_take_back(out, put_body));
            }
        }
        Ok(())
    }

    fn gather(&self, read: &Read<'_>, found: &[Found]) -> Result<Parts, ErrorCode> {
        let tree = self.view.tree;
        Ok(match read {
            Read::GetChildren(lookup) | Read::GetChildren2(lookup) => {
                self.view.watch_if_asked(lookup, WatchKind::Children)?;
                Parts::children(tree, found[0]?, matches!(read, Read::GetChildren2(_)))
            }
            Read::MultiRead(MultiRead(steps)) => Parts::multi_read(tree, steps, found),
            Read::GetEphemerals(prefix) => {
                Parts::ephemerals(tree, self.view.caller.session, prefix)
            }
            _ => unreachable!("no other read gathers"),
        })
    }

    /// Restores one slice of a request's watches, and queues the reply if that was the last.
    /// Returns whether it was.
    pub fn restore_slice(
        &mut self,
        xid: Xid,
        arrived: Moment,
        restore: &mut Restore,
        outbox: &mut Outbox,
        mut pay: impl FnMut(Cost) -> bool,
    ) -> Result<bool, NoReply> {
        // The events of a slice take far fewer bytes than it takes work.
        let work = restore.next_slice_work();
        let cost = Cost { bytes: outbox.capacity_needed(work / 32), ..Cost::of_work(work) };
        if !pay(cost) {
            return Err(NoReply::Unpaid(cost));
        }
        let Some(result) = restore.restore_slice(&mut self.view, outbox)? else { return Ok(false) };
        outbox.put_result(xid, self.zxid, arrived, result);
        Ok(true)
    }

    fn put_body(&self, read: &Read<'_>, found: Found, out: &mut Vec<u8>) -> Result<(), ErrorCode> {
        let view = &self.view;
        let tree = view.tree;
        if let Read::Exists(lookup) = read {
            exists(view, lookup, found)?.encode(out);
            return Ok(());
        }
        let id = found?;
        match read {
            Read::GetData(lookup) => {
                view.watch_if_asked(lookup, WatchKind::Data)?;
                (tree[id].data(), tree.stat(id)).encode(out);
            }
            Read::GetAcl(_) => put_acl(view, id, out),
            Read::GetKind(_) => (kind_on_the_wire(tree[id].meta.kind), tree.stat(id)).encode(out),
            Read::GetAllChildrenNumber(_) => tree.descendant_count(id).encode(out),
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
            Read::Exists(_)
            | Read::GetChildren(_)
            | Read::GetChildren2(_)
            | Read::MultiRead(_)
            | Read::GetEphemerals(_)
            | Read::SetWatches(_)
            | Read::SetWatches2(_)
            | Read::WatchTurn(_) => unreachable!("these reads have ways of their own"),
        }
        Ok(())
    }

    /// The work that a read will take once the connection's earlier writes have been applied. It
    /// ignores ACLs, since one of those writes may be a credential. Any result above `max_work`
    /// only means that the work is more than that.
    pub fn foresee(&self, request: &[u8], growth: Growth, max_work: usize) -> usize {
        let finding = Cost::of_finding(request, self.view.identities).work;
        if finding > max_work {
            return finding;
        }
        let Ok(read) = &Read::from_bytes(request) else { return finding };
        let sizer = self.view.sizer();
        let find_node = |path: &str, _| sizer.tree.find(path).ok_or(ErrorCode::NoNode);
        let size = if cost::gathers(read) {
            sizer.gathered_size(read, find_node, drop).unwrap_or(Size::least())
        } else {
            sizer.size(read, cost::find(read, find_node))
        };
        finding + size.work + Cost::work_of_watch(read) + growth.of(read)
    }
}

/// Writes a body straight into the outbox, and takes it back if the read fails.
#[inline]
fn put_or_take_back(
    out: &mut Vec<u8>,
    put_body: impl FnOnce(&mut Vec<u8>) -> Result<(), ErrorCode>,
) {
    let start = out.len();
    OK.encode(out);
    if let Err(code) = put_body(out) {
        out.truncate(start);
        code.encode(out);
    }
}

/// Unlike the other reads, this one sets its watch even if the znode is missing.
fn exists(view: &View<'_>, lookup: &Lookup<'_>, found: Found) -> Result<Stat, ErrorCode> {
    if lookup.path.contains('\0') {
        return Err(ErrorCode::BadArguments);
    }
    if matches!(found, Ok(_) | Err(ErrorCode::NoNode)) {
        view.watch_if_asked(lookup, WatchKind::Data)?;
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
        Kind::ImplicitParent | Kind::UnfairQueue => NodeKind::ImplicitParent,
    }
}
