//! A cluster that the user runs, Paddock's or ZooKeeper's, of which the harness is only a client.
//!
//! A run keeps all its znodes under one [`root`] with a random name, so it disturbs neither the
//! user's data nor another run. A [`survey`] finds the servers that answer and the session timeout
//! that they grant. The [`cluster`] then offers those servers to the runner, and the nemesis can
//! break only the links from the harness's own clients to them.

mod cluster;
mod root;
mod survey;

pub use cluster::ExternalCluster;
pub use root::Root;
pub use survey::Survey;
