//! Black-box tests: real clusters, reached through the public crates and the wire.

mod backups;
mod bad_input;
mod disks;
mod durability;
mod hand_off;
mod http;
mod implicit_parents;
mod lease_wait;
mod lifecycle;
mod limits;
mod lock_cleanup;
mod lock_kinds;
mod lock_loss;
mod locks;
mod members;
mod names;
mod outages;
mod recipes;
mod replacement;
mod sessions;
mod support;
mod tree;
mod versions;
mod watches;
mod wire;
mod words;
