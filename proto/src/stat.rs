//! A node's metadata.

use crate::wire::records;
use crate::{SessionId, Zxid};

records! {
    /// A node's metadata, under ZooKeeper's field names.
    #[derive(Copy, Default)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize))]
    pub struct Stat {
        /// The zxid of the write that created the node.
        pub czxid: Zxid,
        /// The zxid of the write that last set the node's data.
        pub mzxid: Zxid,
        /// When the node was created, in Unix milliseconds by the leader's clock.
        pub ctime: i64,
        /// When the node's data was last set, in Unix milliseconds by the leader's clock.
        pub mtime: i64,
        /// How many times the node's data has been set.
        pub version: i32,
        /// How many times a child has been created or deleted.
        pub cversion: i32,
        /// How many times the node's ACL has been set.
        pub aversion: i32,
        /// The session that owns the node if it is ephemeral, or else zero.
        pub ephemeral_owner: SessionId,
        /// The length of the node's data, in bytes.
        pub data_length: u32,
        /// How many children the node has.
        pub num_children: u32,
        /// The zxid of the write that last created or deleted a child.
        pub pzxid: Zxid,
    }
}

impl Stat {
    /// Whether the node ends with a session.
    pub fn is_ephemeral(&self) -> bool {
        self.ephemeral_owner != SessionId(0)
    }
}
