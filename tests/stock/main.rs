//! ZooKeeper's own clients against Paddock. A missing tool is a failure. See `run`.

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
