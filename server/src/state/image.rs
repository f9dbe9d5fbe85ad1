//! The state at one zxid, as a run of records for a snapshot.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use paddock_platform::Bug;
use paddock_proto::{Acl, ClusterId, SessionId, Zxid};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use sha1::{Digest, Sha1};

use super::acl::AccessList;
use super::node::{Contents, Meta, Node, NodeId};
use super::pages::Pages;
use super::tree::{NotATree, Rebuilder};
use super::{Charter, ClusterVersion, Predecessors, Session, State};
use crate::encoding;

/// A view that later commands do not change. Taking one copies pointers, not nodes.
pub struct Image {
    zxid: Zxid,
    charter: Charter,
    history: History,
    pages: Pages,
    sessions: Vec<(SessionId, Arc<Session>)>,
}

/// The part of the state that format 2 added. A file of format 1 reads as the default.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    version: ClusterVersion,
    predecessors: Predecessors,
    longest_timeout_ms: u32,
}

#[derive(Serialize, Deserialize)]
pub enum Record<'a> {
    Head(Zxid, Charter),
    Session(SessionId, Arc<Session>),
    Node {
        id: NodeId,
        parent: NodeId,
        contents: Contents,
        meta: Meta,
        /// Left out when it is the same as the previous node's.
        acl: Option<Cow<'a, [Acl]>>,
    },
    History(History),
}

impl State {
    pub fn image(&self) -> Image {
        let sessions = self.sessions.iter().map(|(id, session)| (*id, session.clone())).collect();
        let history = History {
            version: self.version,
            predecessors: self.predecessors.clone(),
            longest_timeout_ms: self.longest_timeout_ms,
        };
        let pages = self.tree.pages().clone();
        Image { zxid: self.zxid, charter: self.charter, history, pages, sessions }
    }
}

impl Image {
    pub fn records(&mut self) -> impl Iterator<Item = Record<'_>> {
        self.sessions.sort_unstable_by_key(|(id, _)| *id);
        let sessions =
            self.sessions.iter().map(|(id, session)| Record::Session(*id, session.clone()));
        let mut previous_acl = None;
        let nodes = self.pages.iter().map(move |(id, node)| {
            let same =
                previous_acl.replace(&node.acl).is_some_and(|acl| Arc::ptr_eq(acl, &node.acl));
            Record::Node {
                id,
                parent: node.parent,
                contents: node.contents(),
                meta: node.meta,
                acl: (!same).then(|| node.acl.entries().into()),
            }
        });
        let head = [Record::Head(self.zxid, self.charter), Record::History(self.history.clone())];
        head.into_iter().chain(sessions).chain(nodes)
    }

    /// For a backup of `cluster`: without the sessions' passwords or the administrator's credential.
    pub fn for_backup(mut self, cluster: Option<ClusterId>) -> Self {
        if let Some(cluster) = cluster {
            self.history.predecessors.add(cluster);
        }
        Self { sessions: Vec::new(), charter: Charter::default(), ..self }
    }

    /// The last command that it shows.
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// A hash of everything replicated. Members at the same zxid must have the same one.
    pub fn digest(&self) -> u64 {
        let head = hash(&(self.zxid, self.charter, &self.history));
        let rest = self.sessions.iter().map(hash).chain([head]);
        rest.fold(self.digest_of_nodes(), u64::wrapping_add)
    }

    pub fn digest_of_nodes(&self) -> u64 {
        let mut path_hashes = HashMap::from_iter([(NodeId::ROOT, 0)]);
        let nodes = self.pages.iter().map(|(_, node)| {
            let path = (self.hash_path(node.parent, &mut path_hashes), Bytes::new(node.name()));
            hash(&(path, node.data().map(Bytes::new), node.meta, node.acl.entries()))
        });
        // A sum, because the order of nodes differs between members.
        nodes.fold(0, u64::wrapping_add)
    }

    /// Hashes a parent's path once, and not again for each node below it.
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
    let digest = Sha1::digest(encoding::encode(value));
    digest[..8].iter().fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

/// Rebuilds a state from an image's records.
#[derive(Default)]
pub struct Loader {
    zxid: Zxid,
    charter: Charter,
    history: History,
    tree: Rebuilder,
    sessions: HashMap<SessionId, Arc<Session>>,
    previous_acl: Option<Arc<AccessList>>,
}

impl Loader {
    pub fn add(&mut self, record: Record<'_>) -> Result<(), NotATree> {
        match record {
            Record::Head(zxid, charter) => (self.zxid, self.charter) = (zxid, charter),
            Record::History(history) => self.history = history,
            Record::Session(id, session) => _ = self.sessions.insert(id, session),
            Record::Node { id, parent, contents, mut meta, acl } => {
                if Bug::SnapshotLosesField.is_planted() {
                    meta.pzxid = meta.czxid;
                }
                if let Some(entries) = acl {
                    self.previous_acl = Some(self.tree.intern(&entries));
                }
                let acl = self.previous_acl.clone().ok_or(NotATree)?;
                self.tree.add(id, Node::new(parent, contents, acl, meta))?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<State, NotATree> {
        let Self { zxid, charter, history, tree, sessions, .. } = self;
        let History { version, predecessors, longest_timeout_ms } = history;
        if zxid.0 >= 1 << 63 {
            return Err(NotATree);
        }
        let reply_bytes =
            sessions.values().map(|session| session.reply_bytes()).fold(0, usize::saturating_add);
        let tree = tree.finish()?;
        Ok(State {
            zxid,
            version,
            charter,
            predecessors,
            longest_timeout_ms,
            tree,
            sessions,
            reply_bytes,
        })
    }
}
