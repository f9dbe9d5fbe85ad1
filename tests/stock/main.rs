//! ZooKeeper's own clients against Paddock, and Paddock against ZooKeeper itself.
//!
//! A "stock" client is one that knows nothing of Paddock. A missing tool fails its test, so start
//! these with the script `run` beside this file, which installs the tools first.

mod clients;
mod copy;
mod dashboard;
mod differential;
mod dump;
mod generator;
mod import;
mod interop;
mod kills;
mod programs;
mod rust_client;
mod shell;
#[path = "../cluster/support/mod.rs"]
#[expect(dead_code, reason = "the cluster tests use the rest")]
mod support;
mod tls;
mod zookeeper;
