//! A snapshot: the state at one zxid, which later commands do not change.
//!
//! ZooKeeper's snapshots are fuzzy, and ours are exact. A snapshot shares its sessions and its
//! pages of znodes with the state, which copies one before it changes it. So taking a snapshot is
//! quick, and another thread can write it out or hash it while commands are applied.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use paddock_proto::{Acl, ClusterId, SessionId, Zxid};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use sha1::{Digest, Sha1};

use super::locks::StoredWaiter;
use super::session::Session;
use super::settings::{ClusterSettings, Predecessors};
use super::tree::{Contents, Meta, NodeId, Pages};
use super::version::ClusterVersion;
use crate::encoding;

/// A snapshot in memory.
pub struct StateSnapshot {
    pub(super) zxid: Zxid,
    pub(super) settings: ClusterSettings,
    pub(super) extended_head: ExtendedHead,
    pub(super) pages: Pages,
    pub(super) sessions: Vec<(SessionId, Arc<Session>)>,
    pub(super) waiters: Vec<StoredWaiter>,
}

/// The fields that file format 2 added. A file of format 1 lacks them, and reads as the default.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ExtendedHead {
    pub version: ClusterVersion,
    pub predecessors: Predecessors,
    pub longest_timeout_ms: u32,
}

/// One piece of a stored snapshot. Variants and fields are stored by position, so do not reorder
/// them.
#[derive(Serialize, Deserialize)]
pub enum Record<'a> {
    Head(Zxid, ClusterSettings),
    Session(SessionId, Arc<Session>),
    Node {
        id: NodeId,
        parent: NodeId,
        contents: Contents,
        meta: Meta,
        /// The ACL is left out when it is the same as that of the previous znode.
        acl: Option<Cow<'a, [Acl]>>,
    },
    ExtendedHead(ExtendedHead),
    /// A contender that waits for its turn. There are none before cluster version 2.
    Waiter(StoredWaiter),
}

impl StateSnapshot {
    /// The zxid of the last command that the snapshot shows.
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// The records to store: the two heads, the sessions, the znodes and the waiters.
    pub fn records(&mut self) -> impl Iterator<Item = Record<'_>> {
        let heads = [
            Record::Head(self.zxid, self.settings),
            Record::ExtendedHead(self.extended_head.clone()),
        ];

        self.sessions.sort_unstable_by_key(|(id, _)| *id);
        let sessions =
            self.sessions.iter().map(|(id, session)| Record::Session(*id, session.clone()));

        let mut previous_acl = None;
        let nodes = self.pages.iter().map(move |(id, node)| {
            let has_same_acl = previous_acl.is_some_and(|acl| Arc::ptr_eq(acl, &node.acl));
            previous_acl = Some(&node.acl);
            Record::Node {
                id,
                parent: node.parent,
                contents: node.contents(),
                meta: node.meta,
                acl: (!has_same_acl).then(|| node.acl.entries().into()),
            }
        });

        let waiters = self.waiters.iter().cloned().map(Record::Waiter);
        heads.into_iter().chain(sessions).chain(nodes).chain(waiters)
    }

    /// Turns the snapshot into a backup of `cluster`. A backup leaves the server, so it holds
    /// neither the sessions with their passwords nor the administrator's credential.
    pub fn for_backup(mut self, cluster: Option<ClusterId>) -> Self {
        if let Some(cluster) = cluster {
            self.extended_head.predecessors.add(cluster);
        }
        let settings = ClusterSettings::default();
        Self { sessions: Vec::new(), waiters: Vec::new(), settings, ..self }
    }

    /// The state hash, which covers everything that is replicated. Members at the same zxid must
    /// have the same one. It is a sum of hashes, because members keep sessions and znodes in
    /// different orders.
    pub fn state_hash(&self) -> u64 {
        let heads = hash(&(self.zxid, self.settings, &self.extended_head));
        let sessions = self.sessions.iter().map(hash).fold(0, u64::wrapping_add);
        let waiters = self.waiters.iter().map(|StoredWaiter { id, declaration }| {
            hash(&(self.pages[*id].meta.czxid, Bytes::new(self.pages[*id].name()), declaration))
        });
        [heads, sessions, self.hash_of_nodes()]
            .into_iter()
            .chain(waiters)
            .fold(0, u64::wrapping_add)
    }

    /// The part of the state hash that covers the znodes.
    pub fn hash_of_nodes(&self) -> u64 {
        let mut path_hashes = HashMap::from_iter([(NodeId::ROOT, 0)]);
        let mut sum = 0u64;
        for (_, node) in self.pages.iter() {
            let path = (self.hash_path(node.parent, &mut path_hashes), Bytes::new(node.name()));
            let data = node.data().map(Bytes::new);
            sum = sum.wrapping_add(hash(&(path, data, node.meta, node.acl.entries())));
        }
        sum
    }

    /// Hashes a parent's path. `known` keeps the result, so that the znodes below do not repeat the
    /// work.
    fn hash_path(&self, id: NodeId, known: &mut HashMap<NodeId, u64>) -> u64 {
        if let Some(hash) = known.get(&id) {
            return *hash;
        }
        let node = &self.pages[id];
        let path_hash = hash(&(self.hash_path(node.parent, known), Bytes::new(node.name())));
        known.insert(id, path_hash);
        path_hash
    }
}

fn hash(value: &impl Serialize) -> u64 {
    let sha1 = Sha1::digest(encoding::encode(value));
    u64::from_be_bytes(*sha1.first_chunk().expect("a SHA-1 hash has 20 bytes"))
}
