//! What a command did: its verdict, the answer for its client, and the changes for watchers.

use std::ops::Range;
use std::sync::Arc;

use paddock_proto::{Encode, ErrorCode, EventKind, Identity, Permissions, SessionId, path};

use super::acl::AccessList;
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
    paths: String,
    changes: Vec<(EventKind, Range<usize>, Option<Arc<AccessList>>)>,
}

/// One thing that a watch could report.
pub struct Change<'a> {
    pub kind: EventKind,
    pub path: &'a str,
    /// The node's ACL, unless anyone may read it.
    readers: Option<&'a AccessList>,
}

impl Change<'_> {
    /// An event must not tell of a node that its receiver may not read.
    pub fn is_visible_to(&self, identities: &[Identity]) -> bool {
        self.readers.is_none_or(|acl| acl.check(identities, Permissions::READ).is_ok())
    }
}

impl Outcome {
    /// The reply in wire form, from its error code on.
    pub fn answer_bytes(&self) -> &[u8] {
        &self.answer
    }

    /// The changes in ZooKeeper's order: step by step, and a node before its parent.
    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        self.changes.iter().map(|(kind, path, readers)| Change {
            kind: *kind,
            path: &self.paths[path.clone()],
            readers: readers.as_deref(),
        })
    }

    pub(super) fn clear(&mut self) {
        self.answer.clear();
        self.forget_changes();
    }

    pub(super) fn forget_changes(&mut self) {
        self.paths.clear();
        self.paths.shrink_to(KEPT_BYTES);
        self.changes.clear();
        self.changes.shrink_to(KEPT_BYTES / 32);
    }

    pub(super) fn answer<T: Encode>(&mut self, result: Result<T, ErrorCode>) {
        ErrorCode::answer(result, &mut self.answer);
    }

    pub(super) fn repeat(&mut self, answer: &[u8]) {
        self.answer.extend_from_slice(answer);
    }

    pub(super) fn created(&mut self, path: &str, tree: &Tree, id: NodeId) {
        self.note_with_parent(EventKind::Created, path, tree, id);
    }

    /// Call it while the node is still there.
    pub(super) fn deleted(&mut self, path: &str, tree: &Tree, id: NodeId) {
        self.note_with_parent(EventKind::Deleted, path, tree, id);
    }

    pub(super) fn note(&mut self, kind: EventKind, path: &str, tree: &Tree, id: NodeId) {
        let acl = &tree[id].acl;
        let start = self.paths.len();
        self.paths.push_str(path);
        self.changes.push((kind, start..self.paths.len(), (!acl.is_public()).then(|| acl.clone())));
    }

    fn note_with_parent(&mut self, kind: EventKind, path: &str, tree: &Tree, id: NodeId) {
        self.note(kind, path, tree, id);
        if let Some((parent, _)) = path::split(path) {
            self.note(EventKind::ChildrenChanged, parent, tree, tree[id].parent);
        }
    }
}
