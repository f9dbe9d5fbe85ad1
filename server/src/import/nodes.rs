//! What each of ZooKeeper's changes does to its znodes and sessions during replay.
//!
//! ZooKeeper's snapshots are fuzzy: each znode shows some moment at or after the zxid in the file's
//! name. Replay still ends at the right tree, because every later change is made again, in order,
//! and none depends on what it finds. A create replaces any znode at its path, a change to a
//! missing znode is skipped, and counters only rise.
//!
//! A change that does not fit the tree is normal in the fuzzy range, and otherwise shows that an
//! earlier transaction is missing. So it is noted in the [`Remarks`], and `gaps` decides which it
//! is.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashSet;
use paddock_proto::{Acl, SessionId, Zxid, path};

use super::digest::TreeDigest;
use super::node_table::{Node, NodeTable};
use super::remarks::Remarks;
use super::sessions::Sessions;
use crate::state::{CONFIG_NODE, Kind, Meta};

#[derive(Default)]
pub struct Nodes {
    table: NodeTable,
    /// One copy of each ACL that the logs have set.
    acls: HashSet<Arc<[Acl]>>,
    sessions: Sessions,
    remarks: Remarks,
}

impl Nodes {
    pub fn digest(&self) -> TreeDigest {
        self.table.digest()
    }

    /// Takes what has come up since the last call.
    pub fn take_remarks(&mut self) -> Remarks {
        std::mem::take(&mut self.remarks)
    }

    /// The latest change that any znode shows. The config znode is left out, because it can change
    /// without a transaction.
    pub fn latest_zxid(&self) -> Zxid {
        let nodes = self.table.iter().filter(|(path, _)| *path != CONFIG_NODE);
        nodes.map(|(_, node)| node.meta.mzxid.max(node.meta.pzxid)).max().unwrap_or_default()
    }

    pub fn longest_session_timeout_ms(&self) -> u32 {
        self.sessions.longest_timeout_ms()
    }

    /// The znodes by path, so that each parent comes before its children.
    pub fn into_sorted(self) -> impl Iterator<Item = (Box<str>, Node)> {
        self.table.into_sorted()
    }

    /// The shared copy of this ACL.
    pub fn intern(&mut self, acl: Vec<Acl>) -> Arc<[Acl]> {
        if let Some(shared) = self.acls.get(&acl[..]) {
            return shared.clone();
        }
        let shared = Arc::<[Acl]>::from(acl);
        self.acls.insert(shared.clone());
        shared
    }

    /// Adds a znode and leaves its parent alone. Returns the znode that it replaces.
    pub fn insert(&mut self, path: &str, node: Node) -> Option<Node> {
        if let Kind::Ephemeral(owner) = node.meta.kind {
            self.sessions.add_ephemeral(owner, path);
        }
        self.table.insert(path, node)
    }

    /// `parent_cversion` is how many children the parent has ever had, counting this one.
    pub fn create(&mut self, path: &str, node: Node, parent_cversion: i32) {
        let children_created = parent_cversion.max(0) as u64;
        let old_parent = self.update_parent(path, |parent| {
            parent.pzxid = parent.pzxid.max(node.meta.czxid);
            parent.children_created = parent.children_created.max(children_created);
        });
        match old_parent {
            None => self.remarks.add_conflict(path, "which has no parent"),
            Some(old) if children_created > old.children_created + 1 => {
                let problem = "and its parent's cversion shows creates that are in no log";
                self.remarks.add_conflict(path, problem);
            }
            Some(_) => {}
        }
        // Only an ephemeral znode shows that its session was logged. Any other write may come from
        // one of ZooKeeper's local sessions, which never are.
        if let Kind::Ephemeral(owner) = node.meta.kind
            && !self.sessions.is_open(owner)
        {
            self.remarks.add_conflict(path, "for a session that is not open");
        }
        if self.insert(path, node).is_some() {
            self.remarks.add_conflict(path, "which exists already");
        }
    }

    pub fn delete(&mut self, path: &str, zxid: Zxid) {
        self.update_parent(path, |parent| parent.pzxid = parent.pzxid.max(zxid));
        if self.table.remove(path).is_none() {
            self.remarks.add_conflict(path, "which does not exist");
        } else if self.table.has_children(path) {
            self.remarks.add_conflict(path, "which has children and so cannot be deleted");
        }
    }

    pub fn set_data(
        &mut self,
        path: &str,
        data: Option<&[u8]>,
        version: i32,
        zxid: Zxid,
        time_ms: i64,
    ) {
        let old = self.table.set_data(path, data, |meta| {
            meta.version = version;
            meta.mzxid = zxid;
            meta.mtime = time_ms;
        });
        self.check_version(path, old.map(|meta| meta.version), version);
    }

    pub fn set_acl(&mut self, path: &str, acl: Vec<Acl>, version: i32) {
        let acl = self.intern(acl);
        let old = self.table.update(path, |node| {
            node.acl = Some(acl);
            node.meta.aversion = version;
        });
        self.check_version(path, old.map(|meta| meta.aversion), version);
    }

    pub fn open_session(&mut self, session: SessionId, timeout_ms: i32) {
        self.sessions.open(session, timeout_ms);
    }

    /// `listed` has the paths of the session's znodes, if the transaction gives them.
    pub fn close_session(&mut self, session: SessionId, listed: Option<&[Cow<str>]>, zxid: Zxid) {
        self.remarks.closed_without_list = listed.is_none();
        for path in listed.unwrap_or_default() {
            self.delete(path, zxid);
        }
        for path in self.sessions.close(session) {
            let kind = self.table.get(&path).map(|node| node.meta.kind);
            if kind == Some(Kind::Ephemeral(session)) {
                self.delete(&path, zxid);
            }
        }
    }

    /// Returns the parent's old stat, if the parent exists.
    fn update_parent(&mut self, path: &str, change: impl FnOnce(&mut Meta)) -> Option<Meta> {
        let (parent_path, _) = path::split(path)?;
        self.table.update(parent_path, |parent| change(&mut parent.meta))
    }

    /// Notes a conflict if the znode is missing, or if its version has risen by more than one.
    fn check_version(&mut self, path: &str, old: Option<i32>, new: i32) {
        match old {
            None => self.remarks.add_conflict(path, "which does not exist"),
            // A negative version has wrapped around. Newer releases then skip -1, which is no
            // conflict.
            Some(old) if old >= 0 && new > old.saturating_add(1) => {
                self.remarks.add_conflict(path, "and skips a version");
            }
            Some(_) => {}
        }
    }
}
