//! Reads, answered from this member's tree. The caller holds the state's lock, so reading a node and
//! setting a watch on it are one step.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};

use paddock_platform::Moment;
use paddock_proto::reply::{Found, MultiReadReply, NodeKind};
use paddock_proto::request::{
    Lookup, MultiRead, Read, SelectWatches, SetWatches, SetWatches2, WatchMode, WatchTurn,
};
use paddock_proto::{
    Decode, Encode, ErrorCode, EventKind, Identity, MAX_MULTI_STEPS, Permissions, Stat, Xid, Zxid,
    path, wire,
};
use parking_lot::Mutex;

use super::outbox::{NO_ZXID, Outbox};
use super::watches::{Interest, Watches};
use crate::state::{AclCache, Branches, Caller, Kind, NodeId, State, Tree, acl};

/// A multiRead can name one large node many times, and a list of ephemeral nodes can repeat one long
/// parent. Past this, they are refused.
const MAX_GATHERED_BYTES: usize = 64 << 20;

pub struct Reader<'a> {
    caller: Caller,
    identities: &'a [Identity],
    tree: &'a Tree,
    zxid: Zxid,
    watches: &'a Mutex<Watches>,
    acl_cache: RefCell<AclCache>,
    /// What the last read gathered and did not send, in bytes.
    unseen_work: Cell<usize>,
}

impl<'a> Reader<'a> {
    pub fn new(caller: Caller, state: &'a State, watches: &'a Mutex<Watches>) -> Self {
        let identities =
            state.session(caller.session).map_or(&[][..], |session| session.identities());
        Self {
            caller,
            identities,
            tree: state.tree(),
            zxid: state.zxid(),
            watches,
            acl_cache: RefCell::default(),
            unseen_work: Cell::new(0),
        }
    }

    /// It fails, and does not answer, if the request was to restore more watches than there is room for.
    /// A turn watch is one of those.
    pub fn answer(
        &self,
        xid: Xid,
        asked: Moment,
        request: &[u8],
        outbox: &mut Outbox,
    ) -> Result<(), ErrorCode> {
        let read = Read::from_bytes(request);
        let mut standing = None;
        match &read {
            Ok(Read::WatchTurn(WatchTurn { node, permits })) => {
                let mut watches = self.watches.lock();
                standing = Some(watches.watch_turn(
                    self.tree,
                    self.caller,
                    &node.path,
                    node.czxid,
                    *permits,
                )?);
            }
            Ok(Read::SetWatches(watches)) => self.restore_one_shot(watches, outbox)?,
            Ok(Read::SetWatches2(watches)) => self.restore_all(watches, outbox)?,
            _ => {}
        }
        outbox.put_reply(xid, self.zxid, asked, |out| {
            let start = out.len();
            0.encode(out);
            if let Some(standing) = standing {
                standing.encode(out);
            }
            if let Err(code) =
                read.map_err(ErrorCode::from).and_then(|read| self.put_body(&read, out))
            {
                out.truncate(start);
                code.encode(out);
            }
        });
        outbox.charge(self.unseen_work.take());
        Ok(())
    }

    fn put_body(&self, read: &Read<'_>, out: &mut Vec<u8>) -> Result<(), ErrorCode> {
        let tree = self.tree;
        match read {
            Read::Exists(lookup) => self.exists(lookup)?.encode(out),
            Read::GetData(lookup) => {
                let id = self.look_up(lookup, Interest::Data)?;
                (tree[id].data(), tree.stat(id)).encode(out);
            }
            Read::GetChildren(lookup) | Read::GetChildren2(lookup) => {
                let id = self.look_up(lookup, Interest::Children)?;
                wire::put_list(
                    out,
                    tree.child_count(id),
                    tree.children(id).map(|id| tree[id].name()),
                );
                if let Read::GetChildren2(_) = read {
                    tree.stat(id).encode(out);
                }
            }
            Read::GetAcl(path) => {
                let id = self.find(path, Permissions::READ | Permissions::ADMIN)?;
                let acl = &tree[id].acl;
                let is_admin = acl.check(self.identities, Permissions::ADMIN).is_ok();
                (if is_admin { acl.entries().to_vec() } else { acl.redacted() }, tree.stat(id))
                    .encode(out);
            }
            Read::MultiRead(MultiRead(steps)) => self.read_all(steps)?.encode(out),
            Read::GetEphemerals(prefix) => self.put_ephemerals(prefix, out)?,
            Read::GetKind(path) => {
                let id = self.find(path, Permissions::READ)?;
                let kind = match tree[id].meta.kind {
                    Kind::Persistent => NodeKind::Persistent,
                    Kind::Ephemeral(_) => NodeKind::Ephemeral,
                    Kind::Container => NodeKind::Container,
                    Kind::Ttl { millis } => NodeKind::Ttl { millis },
                    Kind::ImplicitParent => NodeKind::ImplicitParent,
                };
                (kind, tree.stat(id)).encode(out);
            }
            Read::GetAllChildrenNumber(path) => {
                tree.descendant_count(self.find(path, Permissions::READ)?).encode(out)
            }
            Read::WhoAmI(()) => {
                Vec::from_iter(self.identities.iter().map(acl::without_hash)).encode(out)
            }
            Read::Reconfig(()) => return Err(ErrorCode::ReconfigDisabled),
            Read::Sasl(()) => None::<&[u8]>.encode(out),
            Read::SetWatches(_) | Read::SetWatches2(_) | Read::WatchTurn(_) => {}
            Read::AddWatch(watch) => {
                let is_recursive = watch.mode == WatchMode::Recursive;
                self.watch(
                    &watch.path,
                    if is_recursive { Interest::Recursive } else { Interest::Persistent },
                )?;
                0.encode(out);
            }
            Read::CheckWatches(selection) => self.select(selection, |w, c, p, i| w.has(c, p, i))?,
            Read::RemoveWatches(selection) => self.select(selection, Watches::remove)?,
        }
        Ok(())
    }

    /// Measures the list before it builds any of it.
    fn put_ephemerals(&self, prefix: &str, out: &mut Vec<u8>) -> Result<(), ErrorCode> {
        let prefix = if prefix.trim().is_empty() { "" } else { prefix };
        let branches = Branches::to(self.tree.ephemerals(self.caller.session), self.tree);
        let mut count = 0u32;
        let mut bytes = 0;
        branches.for_each_leaf(self.tree, |leaf| {
            self.unseen_work.update(|work| work + size_of_val(&leaf));
            if leaf.path.starts_with(prefix) {
                count += 1;
                bytes += size_of::<u32>() + leaf.path.len();
            }
        });
        if bytes > MAX_GATHERED_BYTES {
            return Err(ErrorCode::BadArguments);
        }
        count.encode(out);
        branches.for_each_leaf(self.tree, |leaf| {
            if leaf.path.starts_with(prefix) {
                leaf.path.as_bytes().encode(out);
            }
        });
        Ok(())
    }

    fn read_all(&self, steps: &[Read<'_>]) -> Result<MultiReadReply<'a>, ErrorCode> {
        if steps.len() > MAX_MULTI_STEPS {
            return Err(ErrorCode::BadArguments);
        }
        let (tree, mut results, mut bytes) = (self.tree, Vec::new(), 0);
        for step in steps {
            let (Read::GetData(lookup) | Read::GetChildren(lookup)) = step else {
                return Err(ErrorCode::Marshalling);
            };
            results.push(match (self.find(&lookup.path, Permissions::READ), step) {
                (Err(code), _) => Found::Nothing(code),
                (Ok(id), Read::GetData(_)) => {
                    bytes += tree[id].data().map_or(0, <[u8]>::len);
                    Found::Data(tree[id].data(), tree.stat(id))
                }
                (Ok(id), _) => {
                    let names =
                        tree.children(id).map(|child| String::from_utf8_lossy(tree[child].name()));
                    Found::Children(
                        names.inspect(|name| bytes += size_of_val(name) + name.len()).collect(),
                    )
                }
            });
            if bytes > MAX_GATHERED_BYTES {
                self.unseen_work.set(bytes);
                return Err(ErrorCode::BadArguments);
            }
        }
        Ok(MultiReadReply(results))
    }

    fn exists(&self, lookup: &Lookup<'_>) -> Result<Stat, ErrorCode> {
        if lookup.path.contains('\0') {
            return Err(ErrorCode::BadArguments);
        }
        let found = self.look_up(lookup, Interest::Data);
        if lookup.watch && found == Err(ErrorCode::NoNode) {
            self.watch(&lookup.path, Interest::Data)?;
        }
        found.map(|id| self.tree.stat(id))
    }

    fn look_up(&self, lookup: &Lookup<'_>, interest: Interest) -> Result<NodeId, ErrorCode> {
        let id = self.find(&lookup.path, Permissions::READ)?;
        if lookup.watch {
            self.watch(&lookup.path, interest)?;
        }
        Ok(id)
    }

    fn find(&self, path: &str, permission: Permissions) -> Result<NodeId, ErrorCode> {
        let id = self.tree.find(path).ok_or(ErrorCode::NoNode)?;
        let mut cache = self.acl_cache.borrow_mut();
        cache.check(&self.tree[id].acl, self.caller.session, self.identities, permission)?;
        Ok(id)
    }

    fn watch(&self, path: &str, interest: Interest) -> Result<(), ErrorCode> {
        // No node can have a longer path, so the watch would only take up memory.
        if path.len() > path::MAX_BYTES {
            return Ok(());
        }
        self.watches.lock().add(self.caller, path, interest)
    }

    fn select(
        &self,
        SelectWatches { path, watch_type }: &SelectWatches<'_>,
        act: impl Fn(&mut Watches, Caller, &str, Interest) -> bool,
    ) -> Result<(), ErrorCode> {
        let watches = &mut *self.watches.lock();
        let selected = Interest::selected_by(*watch_type).iter();
        let found = selected.filter(|interest| act(watches, self.caller, path, **interest)).count();
        if found > 0 { Ok(()) } else { Err(ErrorCode::NoWatcher) }
    }

    fn restore_all(&self, watches: &SetWatches2<'_>, outbox: &mut Outbox) -> Result<(), ErrorCode> {
        self.restore_one_shot(&watches.one_shot, outbox)?;
        watches.persistent.iter().try_for_each(|path| self.watch(path, Interest::Persistent))?;
        watches.recursive.iter().try_for_each(|path| self.watch(path, Interest::Recursive))
    }

    /// Fires each watch whose change the client has missed, and sets the others again.
    fn restore_one_shot(
        &self,
        watches: &SetWatches<'_>,
        outbox: &mut Outbox,
    ) -> Result<(), ErrorCode> {
        let mut restore =
            |paths: &[Cow<str>], interest, missed: &dyn Fn(Option<Stat>) -> Option<EventKind>| {
                for path in paths {
                    let stat = match self.find(path, Permissions::READ) {
                        Ok(id) => Some(self.tree.stat(id)),
                        Err(ErrorCode::NoNode) => None,
                        // An event now would tell of a node that the client may not read.
                        Err(_) => {
                            self.watch(path, interest)?;
                            continue;
                        }
                    };
                    match missed(stat) {
                        Some(kind) => outbox.put_event(kind, path, NO_ZXID),
                        None => self.watch(path, interest)?,
                    }
                }
                Ok(())
            };
        restore(&watches.data, Interest::Data, &|stat| match stat {
            Some(stat) => (stat.mzxid > watches.seen).then_some(EventKind::DataChanged),
            None => Some(EventKind::Deleted),
        })?;
        restore(&watches.missing, Interest::Data, &|stat| stat.map(|_| EventKind::Created))?;
        restore(&watches.children, Interest::Children, &|stat| match stat {
            Some(stat) => (stat.pzxid > watches.seen).then_some(EventKind::ChildrenChanged),
            None => Some(EventKind::Deleted),
        })
    }
}
