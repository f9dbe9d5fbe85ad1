//! Black-box tests: real clusters, reached through the public crates and the wire.

mod bad_input;
mod durability;
mod lifecycle;
mod locks;
mod sessions;
mod support;
mod tree;
mod watches;
mod wire;
