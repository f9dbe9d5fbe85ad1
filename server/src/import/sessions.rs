//! ZooKeeper's sessions while its log is replayed.

use foldhash::HashMap;
use paddock_proto::SessionId;

#[derive(Default)]
pub struct Sessions {
    /// The timeout of each open session.
    timeouts_ms: HashMap<SessionId, i32>,
    /// The paths at which each session has had an ephemeral znode. That znode may since have been
    /// deleted, and the path reused.
    ephemerals: HashMap<SessionId, Vec<Box<str>>>,
}

impl Sessions {
    pub fn open(&mut self, session: SessionId, timeout_ms: i32) {
        self.timeouts_ms.insert(session, timeout_ms);
    }

    pub fn is_open(&self, session: SessionId) -> bool {
        self.timeouts_ms.contains_key(&session)
    }

    pub fn add_ephemeral(&mut self, session: SessionId, path: &str) {
        self.ephemerals.entry(session).or_default().push(path.into());
    }

    /// Forgets a session, and returns the paths at which it may still own a znode.
    pub fn close(&mut self, session: SessionId) -> Vec<Box<str>> {
        self.timeouts_ms.remove(&session);
        self.ephemerals.remove(&session).unwrap_or_default()
    }

    /// The longest timeout among the open sessions, or 0 if there are none. Negative timeouts are
    /// ignored.
    pub fn longest_timeout_ms(&self) -> u32 {
        self.timeouts_ms.values().filter_map(|&ms| u32::try_from(ms).ok()).max().unwrap_or(0)
    }
}
