//! What the members agree on besides the tree and the sessions.

use paddock_proto::Password;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    /// The generated administrator's credential. A cluster serves nobody until its leader has drawn one.
    pub token: Option<Password>,
    /// In a restored cluster that has not yet served, how long the old one's sessions could last.
    pub old_leases_ms: Option<u32>,
    /// It is the leader's setting, since every member must refuse the same writes.
    pub max_tree_bytes: Option<usize>,
}
