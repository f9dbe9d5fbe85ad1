//! The cluster of real processes, as the runner and the nemesis see it.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use paddock_platform::Platform;
use paddock_testkit::Ensemble;
use tokio::time::{sleep, timeout};

use super::child::Child;
use super::program::Program;
use super::proxy::Proxies;
use super::slow_disk::SlowDisk;
use crate::cluster::{AdminReply, AdminRequest, Cluster, server_id};
use crate::fabric::{Endpoint, Fabric};

/// A session timeout must be at least two ticks, so the tick is short.
const SETTINGS: &str =
    "tickTime=200\ninitLimit=20\nsyncLimit=5\nmaxClientCnxns=0\nmaxSessionTimeout=60000\n";

const FIRST_ELECTION_TIMEOUT: Duration = Duration::from_secs(60);
const LEADER_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Dropping the cluster kills the members, and then removes their data.
pub struct RealCluster {
    children: Vec<Child>,
    fabric: Fabric,
    _proxies: Proxies,
    ensemble: Ensemble,
}

impl RealCluster {
    /// Starts the members, and waits until one leads. Their logs go in `log_dir`.
    pub async fn launch(program: Program, size: usize, log_dir: &Path) -> Result<Self> {
        let ensemble = Ensemble::new(size)?;
        let fabric = Fabric::default();
        let proxies = Proxies::new(fabric.clone());
        let mut children = Vec::new();
        for member in 0..size {
            write_config(&ensemble, &proxies, member).await?;
            let log = log_dir.join(format!("server-{}.log", server_id(member)));
            children.push(Child::launch(member, program, ensemble.config_path(member), log)?);
        }
        let cluster = Self { children, fabric, _proxies: proxies, ensemble };

        let election = async {
            while cluster.leader().await.is_none() {
                sleep(LEADER_POLL_INTERVAL).await;
            }
        };
        timeout(FIRST_ELECTION_TIMEOUT, election)
            .await
            .with_context(|| format!("no leader; see the logs in {log_dir:?}"))?;
        Ok(cluster)
    }
}

/// Gives a member a proxy of its own to each port of each other member, so that the fabric knows
/// both ends of every connection.
async fn write_config(ensemble: &Ensemble, proxies: &Proxies, member: usize) -> Result<()> {
    let mut peers = ensemble.peer_ports();
    for (peer, ports) in peers.iter_mut().enumerate() {
        if peer != member {
            let direction = (Endpoint::Member(member), Endpoint::Member(peer));
            ports.quorum = proxies.add(direction, ports.quorum).await?;
            ports.election = proxies.add(direction, ports.election).await?;
        }
    }
    Ok(ensemble.write_config_with_peers(member, SETTINGS, &peers)?)
}

impl Cluster for RealCluster {
    const IS_SIMULATED: bool = false;

    fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        self.ensemble.client_addresses()
    }

    fn platform(&self, _process: u64) -> Platform {
        Platform::default()
    }

    async fn start(&self, member: usize) {
        self.children[member].start();
    }

    async fn kill(&self, member: usize) -> bool {
        self.children[member].kill().await
    }

    fn erase(&self, member: usize) {
        // A member that was killed as it started has no folder yet.
        fs::remove_dir_all(self.ensemble.dir(member).join("paddock")).ok();
    }

    fn set_fsync_delay(&self, member: usize, delay: Duration) {
        let disk = SlowDisk::of(&self.ensemble.config_path(member));
        disk.set_delay(delay).expect("the harness can write beside a member's configuration");
    }

    fn pause(&self, member: usize) {
        self.children[member].signal(Signal::SIGSTOP);
    }

    fn resume(&self, member: usize) -> bool {
        self.children[member].signal(Signal::SIGCONT)
    }

    async fn admin(&self, member: usize, request: AdminRequest) -> Option<AdminReply> {
        self.children[member].admin(request).await
    }

    fn unexpected_stops(&self) -> Vec<String> {
        self.children.iter().flat_map(Child::unexpected_stops).collect()
    }
}
