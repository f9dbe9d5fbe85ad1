//! The simulated cluster, as the runner and the nemesis see it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::Platform;
use tokio::time::sleep;

use super::disk::Health;
use super::host::{CLIENT_PORT, Host, HostSettings};
use super::machine::Machine;
use super::simulation::Simulation;
use crate::cluster::{AdminReply, AdminRequest, Affliction, Cluster, OPERATOR, Tampering};
use crate::fabric::{Endpoint, Fabric};

/// One seed in this many begins at cluster version 1, and so tests a rolling upgrade.
const SEEDS_PER_UPGRADE: u64 = 4;

/// A member that refuses its data does so within this time, once it has heard from the others.
const TIME_TO_REFUSE_DATA: Duration = Duration::from_millis(1500);

/// It also takes up to this many fsyncs, and crossings of a link.
const STEPS_TO_REFUSE_DATA: u32 = 10;

const CLIENT_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 168, 1, 1));

pub struct SimulatedCluster {
    simulation: Simulation,
    seed: u64,
    hosts: Vec<Host>,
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
        let ips: Vec<_> = (1..=size).map(|id| IpAddr::from([192, 168, 0, id as u8])).collect();
        let hosts = ips.iter().enumerate().map(|(member, ip)| {
            let own_seed = seed ^ ((member as u64 + 1) << 56);
            let machine = simulation.machine(Some(Endpoint::Member(member)), *ip, own_seed);
            let settings = HostSettings {
                member,
                member_ips: ips.clone(),
                fabric: fabric.clone(),
                world: simulation.world.clone(),
                begins_with_old_build: seed.is_multiple_of(SEEDS_PER_UPGRADE),
            };
            Host::new(machine, settings)
        });
        let hosts = hosts.collect();
        let addresses = ips.into_iter().map(|ip| SocketAddr::new(ip, CLIENT_PORT)).collect();
        Self { simulation: simulation.clone(), seed, hosts, addresses, fabric, client_machine }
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
        self.hosts[member].start().await;
    }

    async fn kill(&self, member: usize) -> bool {
        self.hosts[member].kill().await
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
        // The cluster version may have risen while a member was removed, so it is upgraded first.
        if let AdminRequest::Add(added) = request
            && self.hosts[added].runs_old_build()
        {
            self.kill(added).await;
            self.start(added).await;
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
