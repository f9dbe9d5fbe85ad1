//! What a command did: its verdict, the reply for its client, and the changes that watches report.

use std::sync::Arc;

use paddock_proto::path::Contender;
use paddock_proto::{Encode, ErrorCode, EventKind, SessionId, path};

use super::acl::AccessList;
use super::branches::Leaf;
use super::command::Caller;
use super::tree::{Kind, Node, NodeId, Tree};

/// Each buffer gives back any capacity beyond this, which a large expiry may have needed once.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    /// The command had no effect, usually because its session has ended or moved to another
    /// connection.
    #[default]
    Void,
    /// A numbered write was not applied. It skipped a number, repeated one that was acknowledged,
    /// or found its session's window full of replies. The connection's earlier replies still hold.
    OutsideWindow,
    /// The session belongs to this connection from here on, and any older connection must close.
    Attached(Caller),
    /// The request has a reply, which may be an error code.
    Answered,
    /// The session has ended. If its client closed it, there is a reply too.
    Ended(SessionId),
    /// A command that belongs to no session, such as the reaper's, was carried out.
    Done,
}

/// The caller reuses one outcome for every command, so that describing a write allocates nothing.
#[derive(Default)]
pub struct Outcome {
    pub verdict: Verdict,
    /// The length of all the identities of the connection that sent the command.
    pub(super) identity_bytes: usize,
    /// How many zxids after its own the command has used up.
    pub(super) reserved_zxids: u32,
    /// How many contenders were counted to find out whose turn has come.
    pub(super) contenders_counted: usize,
    pub(super) lock_changes: Vec<LockChange>,
    answer: Vec<u8>,
    /// The added part of each change's path, back to back.
    paths: String,
    changes: Vec<Entry>,
}

/// A change to the tree that bears on a lock. The ids may since have been freed.
#[derive(Clone, Copy)]
pub enum LockChange {
    UnfairLockTaken,
    /// A sequential znode with a lock's name was created.
    Joined {
        queue: NodeId,
        number: u64,
        id: NodeId,
    },
    /// A znode was deleted that had a `number` in its parent's queue, or was an unfair lock's.
    Left {
        queue: NodeId,
        number: Option<u64>,
        id: NodeId,
        /// The znode's session, if the znode held a lock unless it was still waiting.
        holder: Option<SessionId>,
    },
}

/// A change whose path is front-coded: the path is the first `shared_bytes` of the previous
/// change's path, and then the next `added_bytes` of [`Outcome::paths`]. So the name of an ancestor
/// of many deleted znodes is stored once.
struct Entry {
    kind: EventKind,
    shared_bytes: usize,
    added_bytes: usize,
    readers: Option<Arc<AccessList>>,
}

/// One thing that a watch could report.
pub struct Change<'a> {
    pub kind: EventKind,
    pub path: &'a str,
    /// The znode's ACL, unless anyone may read the znode. A watch event must not reveal a znode to
    /// a client that may not read it.
    pub readers: Option<&'a Arc<AccessList>>,
}

impl Outcome {
    /// The reply in wire form, from its error code on.
    pub fn answer_bytes(&self) -> &[u8] {
        &self.answer
    }

    /// Visits the changes in ZooKeeper's order: step by step, and a znode before its parent. `path`
    /// is a buffer in which each path is built.
    pub fn for_each_change(&self, path: &mut String, mut visit: impl FnMut(&Change<'_>)) {
        let mut rest = self.paths.as_str();
        for Entry { kind, shared_bytes, added_bytes, readers } in &self.changes {
            let (added, later) = rest.split_at(*added_bytes);
            rest = later;
            path.truncate(*shared_bytes);
            path.push_str(added);
            visit(&Change { kind: *kind, path, readers: readers.as_ref() });
        }
    }

    pub(super) fn change_count(&self) -> usize {
        self.changes.len()
    }

    #[cfg(test)]
    pub(super) fn heap_bytes(&self) -> usize {
        self.answer.capacity() + self.paths.capacity() + size_of_val(&self.changes[..])
    }

    pub(super) fn clear(&mut self) {
        self.identity_bytes = 0;
        self.reserved_zxids = 0;
        self.contenders_counted = 0;
        self.answer.clear();
        self.answer.shrink_to(KEPT_BYTES);
        self.forget_changes();
    }

    pub(super) fn forget_changes(&mut self) {
        self.paths.clear();
        self.paths.shrink_to(KEPT_BYTES);
        self.changes.clear();
        self.changes.shrink_to(KEPT_BYTES / size_of::<Entry>());
        self.lock_changes.clear();
        self.lock_changes.shrink_to(KEPT_BYTES / size_of::<LockChange>());
    }

    pub(super) fn answer<T: Encode>(&mut self, result: Result<T, ErrorCode>) {
        ErrorCode::answer(result, &mut self.answer);
    }

    /// Answers with the reply that a numbered write got the first time.
    pub(super) fn repeat(&mut self, answer: &[u8]) {
        self.answer.extend_from_slice(answer);
    }

    pub(super) fn created(&mut self, path: &str, id: NodeId, tree: &Tree) {
        self.push_with_parent(EventKind::Created, Leaf { id, path, shared_bytes: 0 }, tree);
        if tree[id].is_unfair_lock() {
            self.lock_changes.push(LockChange::UnfairLockTaken);
        }
    }

    /// Call this for a znode that has been created with a sequence number.
    pub(super) fn joined_queue(&mut self, id: NodeId, tree: &Tree) {
        let node = &tree[id];
        if node.contender_kind().is_some()
            && let Some(Contender { number, .. }) = Contender::parse(node.name())
        {
            self.lock_changes.push(LockChange::Joined { queue: node.parent, number, id });
        }
    }

    /// Call this before the znode is removed, because the change needs its ACL.
    pub(super) fn deleted(&mut self, leaf: Leaf<'_>, tree: &Tree) {
        let id = leaf.id;
        self.push_with_parent(EventKind::Deleted, leaf, tree);

        let node = &tree[id];
        let queue = node.parent;
        let number = Contender::parse(node.name()).map(|contender| contender.number);
        // An unfair lock's holder is counted by the lock's own znode, and not in its queue.
        let is_lock = node.is_unfair_lock()
            || (node.contender_kind().is_some() && tree[queue].meta.kind != Kind::UnfairQueue);
        let holder = match node.meta.kind {
            Kind::Ephemeral(session) if is_lock => Some(session),
            _ => None,
        };
        if number.is_some() || holder.is_some() {
            self.lock_changes.push(LockChange::Left { queue, number, id, holder });
        }
    }

    pub(super) fn data_changed(&mut self, path: &str, node: &Node) {
        self.push(EventKind::DataChanged, 0, path, &node.acl);
    }

    /// Records a change to a znode, and then the change to its parent's list of children.
    fn push_with_parent(&mut self, kind: EventKind, leaf: Leaf<'_>, tree: &Tree) {
        let Leaf { id, path, shared_bytes } = leaf;
        let node = &tree[id];
        self.push(kind, shared_bytes, &path[shared_bytes..], &node.acl);
        let (parent_path, _) = path::split(path).expect("a znode's path has a slash");
        self.push(EventKind::ChildrenChanged, parent_path.len(), "", &tree[node.parent].acl);
    }

    #[inline]
    fn push(&mut self, kind: EventKind, shared_bytes: usize, added: &str, acl: &Arc<AccessList>) {
        let readers = (!acl.is_public()).then(|| acl.clone());
        self.paths.push_str(added);
        self.changes.push(Entry { kind, shared_bytes, added_bytes: added.len(), readers });
    }
}
