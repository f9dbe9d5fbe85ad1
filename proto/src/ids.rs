//! The ids of writes, sessions, clusters and requests.

use std::fmt;

use crate::wire::newtypes;

newtypes! {
    /// A position in the cluster's history. Each write gets the next one.
    pub struct Zxid(pub u64);

    /// The id of a session. Zero means no session.
    pub struct SessionId(pub u64);

    /// The id of a cluster. It is drawn at random when the cluster is bootstrapped.
    pub struct ClusterId(pub u64);

    /// The id of a request, which its reply repeats. The negative ids have fixed meanings.
    pub struct Xid(pub i32);
}

impl ClusterId {
    /// Stands for ZooKeeper, which has no id, among a cluster's predecessors.
    pub const ZOOKEEPER: Self = Self(0);
}

impl Xid {
    /// Marks a watch event, which answers no request.
    pub const NOTIFICATION: Self = Self(-1);
    /// Marks a ping and its reply.
    pub const PING: Self = Self(-2);
    /// Marks a credential and its reply.
    pub const AUTH: Self = Self(-4);
    /// Marks the restoring of watches and its reply.
    pub const SET_WATCHES: Self = Self(-8);
}

macro_rules! shown_in_hex {
    ($($name:ident),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }
    )*};
}
shown_in_hex!(Zxid, SessionId, ClusterId);
