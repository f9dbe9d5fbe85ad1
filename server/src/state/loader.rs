//! Rebuilds a state from the records of a stored snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use paddock_platform::planted_bug;
use paddock_proto::{SessionId, Zxid};

use super::acl::AccessList;
use super::locks::{Locks, StoredWaiter};
use super::machine::State;
use super::session::Session;
use super::settings::ClusterSettings;
use super::snapshot::{ExtendedHead, Record};
use super::tree::{Node, NotATree, Rebuilder};

/// Clients read a zxid as a signed number, and no cluster comes near this one.
const ZXID_LIMIT: Zxid = Zxid(1 << 63);

/// Takes a snapshot's records in the order in which they were stored.
#[derive(Default)]
pub struct Loader {
    zxid: Zxid,
    settings: ClusterSettings,
    extended_head: ExtendedHead,
    tree: Rebuilder,
    sessions: BTreeMap<SessionId, Arc<Session>>,
    waiters: Vec<StoredWaiter>,
    /// The ACL of the last znode, which a record without an ACL repeats.
    previous_acl: Option<Arc<AccessList>>,
}

impl Loader {
    pub fn add(&mut self, record: Record<'_>) -> Result<(), NotATree> {
        match record {
            Record::Head(zxid, settings) => {
                self.zxid = zxid;
                self.settings = settings;
            }
            Record::ExtendedHead(head) => self.extended_head = head,
            Record::Waiter(waiter) => self.waiters.push(waiter),
            Record::Session(id, session) => {
                self.sessions.insert(id, session);
            }
            Record::Node { id, parent, contents, meta, acl } => {
                planted_bug!(SnapshotLosesField =>
                    let meta = super::tree::Meta { pzxid: meta.czxid, ..meta });
                planted_bug!(SnapshotLosesAcls =>
                    let acl = acl.filter(|_| self.previous_acl.is_none()));
                if let Some(entries) = acl {
                    self.previous_acl = Some(self.tree.intern(&entries));
                }
                let acl = self.previous_acl.clone().ok_or(NotATree)?;
                let node = Node::new(parent, contents, acl, meta);
                planted_bug!(SnapshotCutsValues => let node = {
                    let start = node.data().map(|data| &data[..data.len().min(1 << 15)]);
                    let contents = super::tree::Contents::new(node.name(), start);
                    Node::new(parent, contents, node.acl.clone(), meta)
                });
                self.tree.add(id, node)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<State, NotATree> {
        if self.zxid >= ZXID_LIMIT {
            return Err(NotATree);
        }
        // The sizes come from a file, so their sum can overflow.
        let reply_bytes = self.sessions.values().map(|session| session.reply_bytes());
        let all_reply_bytes = reply_bytes.fold(0, usize::saturating_add);
        let ExtendedHead { version, predecessors, longest_timeout_ms } = self.extended_head;
        let tree = self.tree.finish()?;
        Ok(State {
            zxid: self.zxid,
            version,
            settings: self.settings,
            predecessors,
            longest_timeout_ms,
            locks: Locks::load(self.waiters, &tree)?,
            tree,
            sessions: self.sessions,
            all_reply_bytes,
        })
    }
}
