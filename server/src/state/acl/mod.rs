//! Access control: who may do what to a znode.
//!
//! As in ZooKeeper, nothing is inherited, and only the znode's own list counts. A list in a request
//! is validated by [`requested`], stored once for all the znodes that have it by [`interner`], and
//! checked against a connection's identities by [`list`].

mod cache;
mod interner;
mod list;
mod requested;
mod schemes;

pub use cache::AclCache;
pub(crate) use interner::Interner;
pub use list::AccessList;
#[cfg(test)]
pub(super) use list::COMPARISONS;
pub(super) use requested::{auth_bytes, resolve};
pub use schemes::{EMBEDDED, SUPER, digest_identity, is_storable, without_hash};
