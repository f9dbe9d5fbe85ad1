//! The simulated cluster, as the runner and the nemesis see it.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use paddock_platform::Platform;
use tokio::time::sleep;

use super::disk::Health;
use super::host::{CLIENT_PORT, Command, Host, HostSettings};
use super::machine::Machine;
use crate::cluster::{AdminReply, AdminRequest, Affliction, Cluster, Tampering};
use crate::fabric::{Endpoint, Fabric};

/// One seed in this many begins at cluster version 1, and so tests a rolling upgrade.
const SEEDS_PER_UPGRADE: u64 = 4;

/// A member that refuses its data does so within this time, once it has heard from the others.
const TIME_TO_REFUSE_DATA: Duration = Duration::from_millis(1500);

/// It also takes up to this many fsyncs, and crossings of a link.
const STEPS_TO_REFUSE_DATA: u32 = 10;

pub struct SimulatedCluster {
    seed: u64,
    hosts: Vec<Rc<Host>>,
    addresses: Vec<SocketAddr>,
    fabric: Fabric,
    /// The machine whose clock all clients share.
    client_machine: Machine,
}

impl SimulatedCluster {
    /// Adds a host for each member to the simulation. No member is started yet.
    pub fn new(sim: &mut turmoil::Sim<'_>, seed: u64, size: usize) -> Self {
        let name = |member: usize| format!("member-{member}");
        let ips: Vec<_> = (0..size).map(|member| sim.lookup(name(member))).collect();
        let fabric = Fabric::default();
        let mut hosts = Vec::new();
        for member in 0..size {
            let host = Rc::new(Host::new(HostSettings {
                member,
                seed: seed ^ ((member as u64 + 1) << 56),
                member_ips: ips.clone(),
                fabric: fabric.clone(),
                begins_with_old_build: seed.is_multiple_of(SEEDS_PER_UPGRADE),
            }));
            hosts.push(host.clone());
            sim.host(name(member), move || host.clone().supervise());
        }
        let addresses = ips.into_iter().map(|ip| SocketAddr::new(ip, CLIENT_PORT)).collect();
        Self { seed, hosts, addresses, fabric, client_machine: Machine::new(seed) }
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
        let random = Machine::new(self.seed ^ (process << 32)).platform().random;
        Platform { random, ..self.client_machine.platform() }
    }

    async fn start(&self, member: usize) {
        self.hosts[member].send(Command::Start).await;
    }

    async fn kill(&self, member: usize) -> bool {
        self.hosts[member].send(Command::Kill).await == Some(AdminReply::Yes)
    }

    fn erase(&self, member: usize) {
        self.hosts[member].disk.erase();
    }

    fn set_fsync_delay(&self, member: usize, delay: Duration) {
        self.hosts[member].disk.set_fsync_delay(delay);
    }

    fn pause(&self, member: usize) {
        self.hosts[member].scheduler.shut();
    }

    fn resume(&self, member: usize) -> bool {
        let scheduler = &self.hosts[member].scheduler;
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
        self.hosts[member].send(Command::Admin(request)).await
    }

    fn unexpected_stops(&self) -> Vec<String> {
        self.hosts.iter().flat_map(|host| host.unexpected_stops()).collect()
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
        let stop = match tampering {
            Tampering::FlipBit { after_clean_stop: true } => Command::ShutDown,
            _ => Command::Kill,
        };
        if host.send(stop).await != Some(AdminReply::Yes) {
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
        // Any command makes the host notice that its server has stopped.
        host.send(Command::Admin(AdminRequest::StateHash)).await;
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
