//! The user's cluster, as the runner and the nemesis see it.

use std::net::SocketAddr;
use std::time::Duration;

use paddock_platform::Platform;

use crate::cluster::{AdminReply, AdminRequest, Cluster};
use crate::fabric::Fabric;

const ONLY_CLIENT_FAULTS: &str = "a plan for the user's cluster has only faults on clients";

pub struct ExternalCluster {
    addresses: Vec<SocketAddr>,
    fabric: Fabric,
}

impl ExternalCluster {
    pub fn new(addresses: Vec<SocketAddr>) -> Self {
        Self { addresses, fabric: Fabric::default() }
    }
}

impl Cluster for ExternalCluster {
    const IS_SIMULATED: bool = false;

    fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        self.addresses.clone()
    }

    fn platform(&self, _process: u64) -> Platform {
        Platform::default()
    }

    /// No fault on clients needs the leader, so the servers are not asked.
    async fn leader(&self) -> Option<usize> {
        None
    }

    async fn admin(&self, _member: usize, _request: AdminRequest) -> Option<AdminReply> {
        None
    }

    /// The user may stop members at will.
    fn unexpected_stops(&self) -> Vec<String> {
        Vec::new()
    }

    async fn start(&self, _member: usize) {
        unreachable!("{ONLY_CLIENT_FAULTS}")
    }

    async fn kill(&self, _member: usize) -> bool {
        unreachable!("{ONLY_CLIENT_FAULTS}")
    }

    fn erase(&self, _member: usize) {
        unreachable!("{ONLY_CLIENT_FAULTS}")
    }

    fn set_fsync_delay(&self, _member: usize, _delay: Duration) {
        unreachable!("{ONLY_CLIENT_FAULTS}")
    }

    fn pause(&self, _member: usize) {
        unreachable!("{ONLY_CLIENT_FAULTS}")
    }

    fn resume(&self, _member: usize) -> bool {
        unreachable!("{ONLY_CLIENT_FAULTS}")
    }
}
