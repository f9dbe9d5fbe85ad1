//! The simulated cluster, as the runner and the nemesis see it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::Platform;
use tokio::time::sleep;

use super::builds::Builds;
use super::disk::Health;
use super::host::{CLIENT_PORT, Host, HostSettings};
use super::machine::Machine;
use super::simulation::Simulation;
use super::versions::Versions;
use crate::cluster::{AdminReply, AdminRequest, Affliction, Cluster, OPERATOR, Tampering};
use crate::fabric::{Endpoint, Fabric};
use crate::verdict::NamedVerdict;

/// A member that refuses its data does so within this time, once it has heard from the others.
const TIME_TO_REFUSE_DATA: Duration = Duration::from_millis(1500);

/// It also takes up to this many fsyncs, and crossings of a link.
const STEPS_TO_REFUSE_DATA: u32 = 10;

const CLIENT_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 168, 1, 1));

pub struct SimulatedCluster {
    simulation: Simulation,
    seed: u64,
    hosts: Vec<Host>,
    builds: Rc<Builds>,
    addresses: Vec<SocketAddr>,
    fabric: Fabric,
    /// The machine whose clock all clients share.
    client_machine: Machine,
}

impl SimulatedCluster {
    /// Makes a host for each member. No member is started yet.
    pub fn new(simulation: &Simulation, seed: u64, size: usize) -> Self {
        let client_machine = simulation.machine(None, CLIENT_IP, seed);
        let fabric = Fabric::with_jitter(client_machine.jitter(simulation.world.latency));
        let builds = Rc::new(Builds::new(seed, size, &client_machine));
        let ips: Vec<_> = (1..=size).map(|id| IpAddr::from([192, 168, 0, id as u8])).collect();
        let hosts = ips.iter().enumerate().map(|(member, ip)| {
            let own_seed = seed ^ ((member as u64 + 1) << 56);
            let machine = simulation.machine(Some(Endpoint::Member(member)), *ip, own_seed);
            let settings = HostSettings {
                member,
                member_ips: ips.clone(),
                fabric: fabric.clone(),
                world: simulation.world.clone(),
                builds: builds.clone(),
            };
            Host::new(machine, settings)
        });
        let hosts = hosts.collect();
        let addresses = ips.into_iter().map(|ip| SocketAddr::new(ip, CLIENT_PORT)).collect();
        Self {
            simulation: simulation.clone(),
            seed,
            hosts,
            builds,
            addresses,
            fabric,
            client_machine,
        }
    }

    fn versions(&self) -> Versions<'_> {
        Versions { hosts: &self.hosts, builds: &self.builds }
    }

    fn set_clock_drift(&self, member: usize, share: f64) {
        self.hosts[member].machine.set_drift(share);
        self.client_machine.set_drift(-share);
    }
}

impl Cluster for SimulatedCluster {
    const IS_SIMULATED: bool = true;

    fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        self.addresses.clone()
    }

    fn platform(&self, process: u64) -> Platform {
        let owner = (process != OPERATOR).then_some(Endpoint::Client(process));
        let machine = self.simulation.machine(owner, CLIENT_IP, self.seed ^ (process << 32));
        Platform { clock: Arc::new(self.client_machine.clone()), ..machine.platform() }
    }

    async fn start(&self, member: usize) {
        self.versions().start(member).await;
    }

    async fn kill(&self, member: usize) -> bool {
        self.hosts[member].kill().await
    }

    async fn shut_down(&self, member: usize) {
        self.hosts[member].shut_down().await;
    }

    fn erase(&self, member: usize) {
        self.hosts[member].disk.erase();
    }

    fn set_fsync_delay(&self, member: usize, delay: Duration) {
        self.hosts[member].disk.set_fsync_delay(delay);
    }

    fn pause(&self, member: usize) {
        self.hosts[member].machine.scheduler.shut();
    }

    fn resume(&self, member: usize) -> bool {
        let scheduler = &self.hosts[member].machine.scheduler;
        let held_back = scheduler.holds_back();
        scheduler.open();
        held_back
    }

    async fn admin(&self, member: usize, request: AdminRequest) -> Option<AdminReply> {
        match request {
            AdminRequest::Remove(removed) => self.versions().disregard(removed).await,
            // The cluster version may have risen while the member was removed.
            AdminRequest::Add(added) => self.upgrade(added).await,
            _ => {}
        }
        Some(self.hosts[member].admin(request).await)
    }

    fn unexpected_stops(&self) -> Vec<String> {
        self.hosts.iter().flat_map(Host::unexpected_stops).collect()
    }

    fn afflict(&self, member: usize, affliction: Affliction) {
        let host = &self.hosts[member];
        match affliction {
            Affliction::ClockJump(millis) => host.machine.set_wall_clock_offset(millis),
            Affliction::ClockDrift(share) => self.set_clock_drift(member, share),
            Affliction::FullDisk => host.disk.set_health(Health::Full),
            Affliction::StalledSyncs => host.disk.set_health(Health::Stalled),
            Affliction::FailedSyncs => host.disk.set_health(Health::FailingFsyncs),
        }
    }

    fn cure(&self, member: usize, affliction: Affliction) -> bool {
        let host = &self.hosts[member];
        match affliction {
            Affliction::ClockJump(_) => {
                host.machine.set_wall_clock_offset(0);
                true
            }
            Affliction::ClockDrift(_) => {
                self.set_clock_drift(member, 0.0);
                true
            }
            Affliction::FullDisk | Affliction::StalledSyncs | Affliction::FailedSyncs => {
                let had_effect = host.disk.has_disturbed_its_user();
                host.disk.set_health(Health::Good);
                had_effect
            }
        }
    }

    fn copy_data_dir(&self, from: &Path, member: usize) {
        self.hosts[member].copy_data_dir(from).expect("the harness can read its own files");
    }

    fn runs_old_build(&self, member: usize) -> bool {
        self.builds.is_old(member)
    }

    async fn upgrade(&self, member: usize) {
        self.versions().upgrade(member).await;
    }

    async fn downgrade(&self, member: usize, is_wiped: bool, calm: impl Future) {
        self.versions().downgrade(member, is_wiped, calm).await;
    }

    async fn check_versions(&self) -> Option<NamedVerdict> {
        Some(NamedVerdict { name: "versions", verdict: self.versions().check().await })
    }

    fn copy_disk(&self, member: usize) {
        self.hosts[member].disk.take_copy();
    }

    async fn tamper(&self, member: usize, tampering: Tampering) -> bool {
        let host = &self.hosts[member];
        let was_running = match tampering {
            Tampering::FlipBit { after_clean_stop: true } => host.shut_down().await,
            _ => host.kill().await,
        };
        if !was_running {
            return false;
        }
        match tampering {
            Tampering::Revert => host.disk.revert_to_copy(),
            Tampering::FlipBit { .. } => {
                host.disk.take_copy();
                host.disk.flip_bit();
            }
        }

        let earlier_stops = host.unexpected_stops().len();
        self.start(member).await;
        sleep(TIME_TO_REFUSE_DATA).await;
        let links = (0..self.size()).map(|peer| (Endpoint::Member(member), Endpoint::Member(peer)));
        let latency = links.map(|link| self.fabric.link(link).latency()).max().unwrap_or_default();
        sleep(STEPS_TO_REFUSE_DATA * (host.disk.fsync_delay() + latency)).await;
        host.check_server().await;
        if host.excuse_refusals_of_data(earlier_stops) {
            // An operator would let the other members refill the disk, or else restore a backup.
            if self.size() > 1 {
                host.disk.erase();
            } else {
                host.disk.revert_to_copy();
            }
            self.start(member).await;
        }
        true
    }
}
