//! Access control lists.

use std::ops::BitOr;

use crate::wire::{newtypes, records};

newtypes! {
    /// The set of actions that an [`Acl`] entry allows. Combine sets with `|`.
    pub struct Permissions(pub i32);
}

impl Permissions {
    /// Allows reading the node's data and listing its children.
    pub const READ: Self = Self(1);
    /// Allows setting the node's data.
    pub const WRITE: Self = Self(2);
    /// Allows creating children.
    pub const CREATE: Self = Self(4);
    /// Allows deleting children.
    pub const DELETE: Self = Self(8);
    /// Allows setting the node's ACL.
    pub const ADMIN: Self = Self(16);
    /// Allows all five actions.
    pub const ALL: Self = Self(31);

    /// Whether the two sets share a permission.
    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Permissions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

records! {
    /// Who a client is, or whom an [`Acl`] entry names.
    #[derive(Hash)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
    pub struct Identity {
        /// The scheme: `world`, `digest`, `ip` or `x509`. In an ACL that is being set, `auth`
        /// stands for the identities of the client that sets it.
        pub scheme: String,
        /// The name within that scheme.
        pub id: String,
    }

    /// One entry of a node's access control list.
    #[derive(Hash)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
    pub struct Acl {
        /// What the entry allows.
        pub permissions: Permissions,
        /// Whom the entry applies to.
        pub identity: Identity,
    }
}

impl Identity {
    /// The identity `scheme:id`.
    pub fn new(scheme: impl Into<String>, id: impl Into<String>) -> Self {
        Self { scheme: scheme.into(), id: id.into() }
    }
}

impl Acl {
    /// An entry that gives `permissions` to everyone.
    pub fn anyone(permissions: Permissions) -> Self {
        Self { permissions, identity: Identity::new("world", "anyone") }
    }

    /// The list that lets anyone do anything.
    pub fn open() -> Vec<Self> {
        vec![Self::anyone(Permissions::ALL)]
    }
}
