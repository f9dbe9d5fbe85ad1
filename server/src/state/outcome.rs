//! What a command did: its verdict, the answer for its client, and the changes for watchers.

use std::sync::Arc;

use paddock_proto::{Encode, ErrorCode, EventKind, SessionId, path};

use super::acl::AccessList;
use super::branches::Leaf;
use super::{Caller, NodeId, Tree};

/// Room beyond this, which a large expiry needs once, is given back.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing happened: the session is gone or has moved.
    #[default]
    Void,
    /// Nothing happened: a numbered write skips a number, repeats one that was acknowledged, or finds
    /// its session's window full of replies. The connection's earlier replies still hold.
    OutsideWindow,
    /// The session now belongs to this connection, and any older one must close.
    Attached(Caller),
    /// The request has an answer, which may be a refusal.
    Answered,
    /// The session is over. If its client closed it, there is an answer too.
    Ended(SessionId),
    /// The leader's upkeep was done.
    Tended,
}

/// Reused from one command to the next, so that describing a write allocates nothing.
#[derive(Default)]
pub struct Outcome {
    pub verdict: Verdict,
    answer: Vec<u8>,
    /// The [`Entry::added_bytes`] of each change in turn.
    paths: String,
    changes: Vec<Entry>,
}

/// A change whose path is front-coded: it is the start of the previous change's, and then some more.
/// So the name of an ancestor of many deleted nodes is stored once.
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
    /// The node's ACL, unless anyone may read it. An event must not tell others of the node.
    pub readers: Option<&'a Arc<AccessList>>,
}

impl Outcome {
    /// The reply in wire form, from its error code on.
    pub fn answer_bytes(&self) -> &[u8] {
        &self.answer
    }

    /// Visits the changes in ZooKeeper's order: step by step, and a node before its parent. Each path
    /// in turn is built in `path`.
    pub fn for_each_change(&self, path: &mut String, mut visit: impl FnMut(&Change<'_>)) {
        let mut rest = self.paths.as_str();
        for Entry { kind, shared_bytes, added_bytes, readers } in &self.changes {
            let added;
            (added, rest) = rest.split_at(*added_bytes);
            path.truncate(*shared_bytes);
            path.push_str(added);
            visit(&Change { kind: *kind, path, readers: readers.as_ref() });
        }
    }

    #[cfg(test)]
    pub(super) fn heap_bytes(&self) -> usize {
        self.answer.capacity() + self.paths.capacity() + size_of_val(&self.changes[..])
    }

    pub(super) fn clear(&mut self) {
        self.answer.clear();
        self.answer.shrink_to(KEPT_BYTES);
        self.forget_changes();
    }

    pub(super) fn forget_changes(&mut self) {
        self.paths.clear();
        self.paths.shrink_to(KEPT_BYTES);
        self.changes.clear();
        self.changes.shrink_to(KEPT_BYTES / size_of::<Entry>());
    }

    pub(super) fn answer<T: Encode>(&mut self, result: Result<T, ErrorCode>) {
        ErrorCode::answer(result, &mut self.answer);
    }

    pub(super) fn repeat(&mut self, answer: &[u8]) {
        self.answer.extend_from_slice(answer);
    }

    pub(super) fn created(&mut self, path: &str, tree: &Tree, id: NodeId) {
        self.note_with_parent(EventKind::Created, Leaf { id, path, shared_bytes: 0 }, tree);
    }

    /// Call it while the node is still there.
    pub(super) fn deleted(&mut self, leaf: Leaf<'_>, tree: &Tree) {
        self.note_with_parent(EventKind::Deleted, leaf, tree);
    }

    pub(super) fn note(&mut self, kind: EventKind, path: &str, tree: &Tree, id: NodeId) {
        self.push(kind, 0, path, &tree[id].acl);
    }

    fn note_with_parent(&mut self, kind: EventKind, leaf: Leaf<'_>, tree: &Tree) {
        let Leaf { id, path, shared_bytes } = leaf;
        self.push(kind, shared_bytes, &path[shared_bytes..], &tree[id].acl);
        if let Some((parent, _)) = path::split(path) {
            self.push(EventKind::ChildrenChanged, parent.len(), "", &tree[tree[id].parent].acl);
        }
    }

    #[inline]
    fn push(&mut self, kind: EventKind, shared_bytes: usize, added: &str, acl: &Arc<AccessList>) {
        let readers = (!acl.is_public()).then(|| acl.clone());
        self.paths.push_str(added);
        self.changes.push(Entry { kind, shared_bytes, added_bytes: added.len(), readers });
    }
}
