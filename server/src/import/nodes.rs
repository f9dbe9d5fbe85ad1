//! ZooKeeper's tree while its log is replayed.
//!
//! A snapshot is fuzzy: each node shows some moment at or after the zxid in its name. Replay puts
//! that right because every later change is made again, in order, and none asks what it finds: a
//! create replaces, a change to a missing node is skipped, and counters only rise. Until the end a
//! node may lack its parent, so they are kept by path and not as a tree.
//!
//! A change that does not fit the tree is noted all the same, and [`super::history`] judges it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashSet;
use paddock_proto::{Acl, SessionId, Zxid, path};

use super::Imported;
use super::digest::{self, PartialCrc, TreeDigest};
use super::sessions::Sessions;
use crate::state::{CONFIG_NODE, Kind, Meta, State, acl};

/// ZooKeeper's own limit is 1 MiB unless it was raised. One node must fit in a record of a snapshot.
const MAX_DATA_BYTES: usize = 32 << 20;

pub struct Node {
    pub data: Option<Box<[u8]>>,
    /// A snapshot's table of ACLs is written first, and so lacks those that were made meanwhile.
    pub acl: Option<Arc<[Acl]>>,
    pub meta: Meta,
}

/// What came up while a transaction was replayed.
#[derive(Default)]
pub struct Remarks {
    /// The first of its changes that did not fit the tree.
    pub conflict: Option<Conflict>,
    /// It closed a session, and did not list that session's nodes.
    pub closed_without_list: bool,
}

/// A change that ZooKeeper cannot have made to the tree as it stands here.
pub struct Conflict {
    node: String,
    problem: &'static str,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "writes to {:?}, {}", self.node, self.problem)
    }
}

struct Entry {
    node: Node,
    /// Nothing, if the digest does not cover the node.
    crc: Option<PartialCrc>,
}

#[derive(Default)]
pub struct Nodes {
    /// Each parent sorts before its children.
    by_path: BTreeMap<Box<str>, Entry>,
    acls: HashSet<Arc<[Acl]>>,
    sessions: Sessions,
    /// Always that of `by_path`, which only `insert`, `remove` and `update` change during replay.
    digest: TreeDigest,
    remarks: Remarks,
}

impl Nodes {
    pub fn digest(&self) -> TreeDigest {
        self.digest
    }

    pub fn take_remarks(&mut self) -> Remarks {
        std::mem::take(&mut self.remarks)
    }

    /// Returns whether it replaced a node.
    pub fn insert(&mut self, path: &str, node: Node) -> bool {
        if let Kind::Ephemeral(owner) = node.meta.kind {
            self.sessions.add_ephemeral(owner, path);
        }
        let crc = digest::covers(path).then(|| PartialCrc::new(path, node.data.as_deref()));
        let entry = Entry { node, crc };
        entry.add_to(&mut self.digest);
        let replaced = self.by_path.insert(path.into(), entry);
        if let Some(replaced) = &replaced {
            replaced.remove_from(&mut self.digest);
        }
        replaced.is_some()
    }

    pub fn share(&mut self, acl: Vec<Acl>) -> Arc<[Acl]> {
        let shared = self.acls.get(&acl[..]).cloned().unwrap_or_else(|| acl.into());
        self.acls.insert(shared.clone());
        shared
    }

    /// The latest change that any node shows.
    pub fn latest_zxid(&self) -> Zxid {
        let nodes = self.by_path.iter().filter(|(path, _)| ***path != *CONFIG_NODE);
        nodes
            .map(|(_, Entry { node, .. })| node.meta.mzxid.max(node.meta.pzxid))
            .max()
            .unwrap_or_default()
    }

    /// `parents_count` is how many children the parent has had with this one.
    pub fn create(&mut self, path: &str, node: Node, parents_count: i32) {
        let parents_count = parents_count.max(0) as u64;
        let zxid = node.meta.czxid;
        let parent = self.update_parent(path, |parent| {
            parent.pzxid = parent.pzxid.max(zxid);
            parent.children_created = parent.children_created.max(parents_count);
        });
        match parent {
            None => self.note_conflict(path, "which has no parent"),
            Some(before) if parents_count > before.children_created + 1 => self
                .note_conflict(path, "and its parent's cversion shows creates that are in no log"),
            Some(_) => {}
        }
        // Other writes may come from a local session, which is never logged.
        if matches!(node.meta.kind, Kind::Ephemeral(owner) if !self.sessions.is_open(owner)) {
            self.note_conflict(path, "for a session that is not open");
        }
        if self.insert(path, node) {
            self.note_conflict(path, "which exists already");
        }
    }

    pub fn delete(&mut self, path: &str, zxid: Zxid) {
        self.update_parent(path, |parent| parent.pzxid = parent.pzxid.max(zxid));
        if !self.remove(path) {
            self.note_conflict(path, "which does not exist");
        } else if self.has_children(path) {
            self.note_conflict(path, "which has children and so cannot be deleted");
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
        let before = self.update(path, |Entry { node, crc }| {
            node.data = data.map(Box::from);
            node.meta = Meta { version, mzxid: zxid, mtime: time_ms, ..node.meta };
            *crc = digest::covers(path).then(|| PartialCrc::new(path, data));
        });
        self.check_version(path, before.map(|meta| meta.version), version);
    }

    pub fn set_acl(&mut self, path: &str, acl: Vec<Acl>, version: i32) {
        let acl = self.share(acl);
        let before = self.update(path, |Entry { node, .. }| {
            node.acl = Some(acl);
            node.meta.aversion = version;
        });
        self.check_version(path, before.map(|meta| meta.aversion), version);
    }

    pub fn open_session(&mut self, session: SessionId, timeout_ms: i32) {
        self.sessions.open(session, timeout_ms);
    }

    /// `listed` are the session's nodes, if the transaction gives them.
    pub fn close_session(&mut self, session: SessionId, listed: Option<&[Cow<str>]>, zxid: Zxid) {
        self.remarks.closed_without_list = listed.is_none();
        for path in listed.unwrap_or_default() {
            self.delete(path, zxid);
        }
        for path in self.sessions.close(session) {
            let kind = self.by_path.get(&path).map(|entry| entry.node.meta.kind);
            if kind == Some(Kind::Ephemeral(session)) {
                self.delete(&path, zxid);
            }
        }
    }

    /// Fails with a node's path, and what is wrong with it.
    pub fn into_state(mut self, report: &mut Imported) -> Result<State, (String, String)> {
        report.longest_session_ms = self.sessions.longest_timeout_ms();
        // The new cluster publishes its own members.
        self.by_path.remove(CONFIG_NODE);

        let mut state = State::at(report.zxid);
        for (path, Entry { node: Node { data, acl, meta }, .. }) in self.by_path {
            if matches!(meta.kind, Kind::Ephemeral(_)) {
                report.dropped_ephemerals += 1;
                continue;
            }
            let bad = |problem: &str| (shortened(&path), problem.to_owned());
            path::validate(&path).map_err(|error| bad(&error.to_string()))?;
            if data.as_ref().is_some_and(|data| data.len() > MAX_DATA_BYTES) {
                return Err(bad("it holds more than 32 MiB"));
            }
            let acl = acl.ok_or_else(|| bad("its ACL is missing"))?;
            state
                .insert(&path, data.as_deref(), &acl, meta)
                .map_err(|_| bad("its parent is missing"))?;
            report.foreign_acls +=
                usize::from(!acl.iter().all(|entry| acl::is_storable(&entry.identity)));
            report.quotas += usize::from(
                path.starts_with("/zookeeper/quota/") && path.ends_with("/zookeeper_limits"),
            );
        }
        report.nodes = state.tree().node_count();
        Ok(state)
    }

    /// Returns whether the node existed.
    fn remove(&mut self, path: &str) -> bool {
        let Some(removed) = self.by_path.remove(path) else { return false };
        removed.remove_from(&mut self.digest);
        true
    }

    /// Returns the stat from before the change, if the node exists.
    fn update(&mut self, path: &str, change: impl FnOnce(&mut Entry)) -> Option<Meta> {
        let entry = self.by_path.get_mut(path)?;
        let before = entry.node.meta;
        entry.remove_from(&mut self.digest);
        change(entry);
        entry.add_to(&mut self.digest);
        Some(before)
    }

    fn update_parent(&mut self, path: &str, change: impl FnOnce(&mut Meta)) -> Option<Meta> {
        self.update(path::split(path)?.0, |parent| change(&mut parent.node.meta))
    }

    fn has_children(&self, path: &str) -> bool {
        let prefix = [path, "/"].concat();
        let mut later = self.by_path.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        later.next().is_some_and(|(next, _)| next.starts_with(&prefix))
    }

    fn check_version(&mut self, path: &str, old: Option<i32>, new: i32) {
        match old {
            None => self.note_conflict(path, "which does not exist"),
            // Once a version has wrapped round, newer releases skip -1.
            Some(old) if old >= 0 && new > old.saturating_add(1) => {
                self.note_conflict(path, "and skips a version")
            }
            Some(_) => {}
        }
    }

    fn note_conflict(&mut self, path: &str, problem: &'static str) {
        // The nodes that the digest leaves out can change with no transaction.
        if digest::covers(path) && self.remarks.conflict.is_none() {
            self.remarks.conflict = Some(Conflict { node: shortened(path), problem });
        }
    }
}

impl Entry {
    fn add_to(&self, digest: &mut TreeDigest) {
        if let Some(crc) = self.crc {
            digest.add(crc, &self.node.meta);
        }
    }

    fn remove_from(&self, digest: &mut TreeDigest) {
        if let Some(crc) = self.crc {
            digest.remove(crc, &self.node.meta);
        }
    }
}

/// A path as a message shows it.
fn shortened(path: &str) -> String {
    path.chars().take(200).collect()
}
