//! ZooKeeper's tree while its log is replayed.
//!
//! A snapshot is fuzzy: each node shows some moment at or after the zxid in its name. Replay puts
//! that right because every later change is made again, in order, and none asks what it finds: a
//! create replaces, a change to a missing node is skipped, and counters only rise. Until the end a
//! node may lack its parent, so they are kept by path and not as a tree.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use paddock_proto::{Acl, SessionId, Zxid, path};

use super::Imported;
use crate::state::{CONFIG_NODE, Kind, Meta, State, acl};

/// ZooKeeper's own limit is 1 MiB unless it was raised. One node must fit in a record of a snapshot.
const MAX_DATA_BYTES: usize = 32 << 20;

pub struct Node {
    pub data: Option<Box<[u8]>>,
    /// A snapshot's table of ACLs is written first, and so lacks those that were made meanwhile.
    pub acl: Option<Arc<[Acl]>>,
    pub meta: Meta,
}

#[derive(Default)]
pub struct Nodes {
    /// Each parent sorts before its children.
    by_path: BTreeMap<Box<str>, Node>,
    acls: HashSet<Arc<[Acl]>>,
    closed_at: HashMap<SessionId, Zxid>,
}

impl Nodes {
    pub fn insert(&mut self, path: &str, node: Node) {
        self.by_path.insert(path.into(), node);
    }

    pub fn get_mut(&mut self, path: &str) -> Option<&mut Node> {
        self.by_path.get_mut(path)
    }

    pub fn share(&mut self, acl: Vec<Acl>) -> Arc<[Acl]> {
        let shared = self.acls.get(&acl[..]).cloned().unwrap_or_else(|| acl.into());
        self.acls.insert(shared.clone());
        shared
    }

    /// The latest change that any node shows.
    pub fn latest_zxid(&self) -> Zxid {
        let nodes = self.by_path.iter().filter(|(path, _)| ***path != *CONFIG_NODE);
        nodes.map(|(_, node)| node.meta.mzxid.max(node.meta.pzxid)).max().unwrap_or_default()
    }

    /// `parents_count` is how many children the parent has had with this one.
    pub fn create(&mut self, path: &str, node: Node, parents_count: i32) {
        if let Some(parent) = self.touch_parent(path, node.meta.czxid) {
            parent.children_created = parent.children_created.max(parents_count.max(0) as u64);
        }
        self.insert(path, node);
    }

    pub fn delete(&mut self, path: &str, zxid: Zxid) {
        self.touch_parent(path, zxid);
        self.by_path.remove(path);
    }

    pub fn close(&mut self, session: SessionId, ephemerals: &[Cow<str>], zxid: Zxid) {
        self.closed_at.insert(session, zxid);
        ephemerals.iter().for_each(|path| self.delete(path, zxid));
    }

    /// Fails with a node's path, and what is wrong with it.
    pub fn into_state(mut self, report: &mut Imported) -> Result<State, (String, String)> {
        let ephemerals =
            self.by_path.extract_if(.., |_, node| matches!(node.meta.kind, Kind::Ephemeral(_)));
        for (path, node) in Vec::from_iter(ephemerals) {
            match node.meta.kind {
                Kind::Ephemeral(owner) if let Some(&zxid) = self.closed_at.get(&owner) => {
                    self.delete(&path, zxid)
                }
                _ => report.dropped_ephemerals += 1,
            }
        }
        // The new cluster publishes its own members.
        self.by_path.remove(CONFIG_NODE);

        let mut state = State::at(report.zxid);
        for (path, Node { data, acl, meta }) in self.by_path {
            let bad = |problem: &str| (path.chars().take(200).collect(), problem.to_owned());
            path::validate(&path).map_err(|error| bad(&error.to_string()))?;
            if data.as_ref().is_some_and(|data| data.len() > MAX_DATA_BYTES) {
                return Err(bad("it holds more than 32 MiB"));
            }
            let acl = acl.ok_or_else(|| bad("its ACL is missing"))?;
            state
                .graft(&path, data.as_deref(), &acl, meta)
                .ok_or_else(|| bad("its parent is missing"))?;
            report.foreign_acls +=
                usize::from(!acl.iter().all(|entry| acl::is_storable(&entry.identity)));
            report.quotas += usize::from(
                path.starts_with("/zookeeper/quota/") && path.ends_with("/zookeeper_limits"),
            );
        }
        report.nodes = state.tree().node_count();
        Ok(state)
    }

    fn touch_parent(&mut self, path: &str, zxid: Zxid) -> Option<&mut Meta> {
        let parent = &mut self.get_mut(path::split(path)?.0)?.meta;
        parent.pzxid = parent.pzxid.max(zxid);
        Some(parent)
    }
}
