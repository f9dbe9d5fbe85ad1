//! A node's metadata.

use crate::wire::records;
use crate::{SessionId, Zxid};

records! {
    /// A node's metadata, under ZooKeeper's field names.
    #[derive(Copy, Default, serde::Serialize)]
    pub struct Stat {
        /// The write that created the node.
        pub czxid: Zxid,
        /// The write that last set its data.
        pub mzxid: Zxid,
        /// When it was created, in Unix milliseconds by the leader's clock.
        pub ctime: i64,
        /// When its data was last set, likewise.
        pub mtime: i64,
        /// How often its data has been set.
        pub version: i32,
        /// How often a child has been created or deleted.
        pub cversion: i32,
        /// How often its ACL has been set.
        pub aversion: i32,
        /// The session that owns it if it is ephemeral, or else zero.
        pub ephemeral_owner: SessionId,
        /// The length of its data.
        pub data_length: u32,
        /// How many children it has.
        pub num_children: u32,
        /// The write that last created or deleted a child.
        pub pzxid: Zxid,
    }
}

impl Stat {
    /// Whether the node ends with a session.
    pub fn is_ephemeral(&self) -> bool {
        self.ephemeral_owner != SessionId(0)
    }
}
