//! Applies a fault to the cluster, lets it last, and heals it.
//!
//! Most methods return whether their fault had any effect. A fault that would exceed what Paddock
//! promises to survive, such as losing a second disk before the first is made good, is skipped.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use paddock_platform::Gate;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::fault::Fault;
use super::monitor::Monitor;
use super::neighbour::Neighbour;
use super::operator::{MIN_SIZE_TO_LOSE_A_DISK, Operator};
use crate::cluster::{AdminRequest, Affliction, Cluster, Tampering};
use crate::fabric::{Direction, Link};
use crate::process::Process;

/// A member whose disk has failed may run on for this long after the cure, before it is restarted.
const TIME_TO_STOP: Duration = Duration::from_millis(300);

/// Two lanes hold a lock during each fault, which another lane can take to keep them quiet. Whoever
/// needs both takes `members` first.
#[derive(Default)]
pub struct LaneLocks {
    pub members: Mutex<()>,
    pub network: Mutex<()>,
}

/// What the nemesis knows of a workload's process.
pub struct ClientHandle {
    pub id: u64,
    /// The process and its client's tasks are frozen while this gate is shut.
    pub scheduler: Gate,
}

pub struct Injector<'a, 'm, C> {
    pub cluster: &'a C,
    pub process: &'a Process,
    pub clients: &'a [ClientHandle],
    pub monitor: &'a Monitor<'m, C>,
    pub witness: &'a Process,
    pub locks: &'a LaneLocks,
    /// Whether the fault may interrupt service.
    pub has_impact: bool,
    /// How long the fault lasts, unless the run's time is up sooner.
    pub duration: Duration,
}

impl<C: Cluster> Injector<'_, '_, C> {
    pub async fn inject(&self, fault: &Fault) -> bool {
        match *fault {
            Fault::Kill(ref members) => self.kill(members).await,
            Fault::Wipe(member) => self.wipe_one(member).await,
            Fault::Operate(ref steps) => {
                let Self { cluster, process, monitor, .. } = *self;
                Operator { cluster, process, monitor }.take_steps(steps).await
            }
            Fault::Upgrade(member) => {
                self.cluster.upgrade(member).await;
                true
            }
            Fault::Downgrade { member, is_wiped } => self.downgrade(member, is_wiped).await,
            Fault::Tamper(member, tampering) => self.tamper(member, tampering).await,
            Fault::Remove { member, is_wiped, observes } => {
                let disk = if is_wiped { DiskOnReturn::Empty } else { DiskOnReturn::Kept };
                self.remove_and_add(member, disk, observes).await
            }
            Fault::Pause(member) => {
                self.cluster.pause(member);
                self.let_fault_last().await;
                self.cluster.resume(member)
            }
            Fault::Order(member, request) => self.cluster.ask(member, request).await,
            Fault::Afflict(member, affliction) => self.afflict(member, affliction).await,
            Fault::Cut { ref links, resets: false } => self.partition(links, &[]).await,
            Fault::Cut { ref links, resets: true } => {
                // A connection belongs to the link on which it was dialled, which may be either
                // one.
                let both_ways: Vec<_> =
                    links.iter().flat_map(|&(from, to)| [(from, to), (to, from)]).collect();
                self.partition(links, &both_ways).await
            }
            Fault::Refuse(ref links) => self.refuse_connections(links).await,
            Fault::Delay(ref links, delay) => {
                self.set_delay(links, delay);
                self.let_fault_last().await;
                self.set_delay(links, Duration::ZERO);
                !links.is_empty()
            }
            Fault::Congest { ref links, delay, stall } => {
                self.set_delay(links, delay);
                let had_effect = self.stall_connections(links, stall).await;
                self.set_delay(links, Duration::ZERO);
                had_effect
            }
            Fault::PauseClients(ref ids) => {
                let victims = self.clients.iter().filter(|client| ids.contains(&client.id));
                let gates: Vec<_> = victims.map(|client| &client.scheduler).collect();
                self.shut_gates(&gates, &[]).await
            }
            Fault::SlowDisks { ref members, fsync } => {
                let set = |delay| {
                    for &member in members {
                        self.cluster.set_fsync_delay(member, delay);
                    }
                };
                self.outlast_other_faults(set, fsync).await;
                true
            }
            Fault::FarLinks { ref links, round_trip } => {
                let set = |latency| {
                    for link in self.links(links) {
                        link.set_latency(latency);
                    }
                };
                self.outlast_other_faults(set, round_trip / 2).await;
                !links.is_empty()
            }
            Fault::Neighbour(member, load) => {
                let neighbour = Neighbour { cluster: self.cluster, member };
                neighbour.put(load, self.monitor, self.witness).await
            }
        }
    }

    async fn let_fault_last(&self) {
        self.process.recorder.sleep_while_running(self.duration).await;
        if self.has_impact {
            self.monitor.hold_while_overdue().await;
        }
    }

    /// Sets a delay, and keeps it until the cluster has recovered from the faults that struck
    /// meanwhile.
    async fn outlast_other_faults(&self, set: impl Fn(Duration), delay: Duration) {
        set(delay);
        self.let_fault_last().await;
        let _no_member_fault = self.locks.members.lock().await;
        let _no_network_fault = self.locks.network.lock().await;
        self.monitor.wait_for_service().await;
        set(Duration::ZERO);
    }

    async fn kill(&self, members: &[usize]) -> bool {
        let were_running = join_all(members.iter().map(|member| self.cluster.kill(*member))).await;
        self.let_fault_last().await;
        self.start_stopped_members().await;
        were_running.contains(&true)
    }

    async fn afflict(&self, member: usize, affliction: Affliction) -> bool {
        self.cluster.afflict(member, affliction);
        self.let_fault_last().await;
        let had_effect = self.cluster.cure(member, affliction);
        // A member rightly stops when its disk returns an error.
        if matches!(affliction, Affliction::FullDisk | Affliction::FailedSyncs) {
            // An error that nobody waited for stops the member only at some later write.
            if had_effect {
                sleep(TIME_TO_STOP).await;
                self.cluster.kill(member).await;
            }
            self.start_stopped_members().await;
        }
        had_effect
    }

    async fn start_stopped_members(&self) {
        join_all((0..self.cluster.size()).map(|member| self.cluster.start(member))).await;
    }

    async fn wipe_one(&self, member: usize) -> bool {
        if !self.can_lose_a_disk().await {
            return false;
        }
        self.wipe(member, self.duration).await;
        true
    }

    async fn wipe(&self, member: usize, downtime: Duration) {
        self.cluster.kill(member).await;
        self.cluster.erase(member);
        self.process.recorder.sleep_while_running(downtime).await;
        self.cluster.start(member).await;
    }

    async fn remove_and_add(&self, member: usize, disk: DiskOnReturn, observes: bool) -> bool {
        if !self.can_lose_a_disk().await {
            return false;
        }
        let random_member = || self.process.random_index(self.cluster.size());
        let was_removed = self.cluster.ask(random_member(), AdminRequest::Remove(member)).await;
        match disk {
            DiskOnReturn::Kept => self.let_fault_last().await,
            DiskOnReturn::Empty => self.wipe(member, self.duration).await,
        }
        if observes && self.cluster.ask(random_member(), AdminRequest::AddObserver(member)).await {
            self.let_fault_last().await;
            self.cluster.ask_until_yes(random_member, AdminRequest::Promote(member)).await;
        }
        // The member is added even if its removal seemed to fail, because that may only have been
        // late.
        self.cluster.ask_until_yes(random_member, AdminRequest::Add(member)).await;
        was_removed || disk == DiskOnReturn::Empty
    }

    async fn tamper(&self, member: usize, tampering: Tampering) -> bool {
        self.cluster.copy_disk(member);
        self.let_fault_last().await;
        // A member learns that it has lost writes from the other members, so they must be within
        // reach.
        let _no_network_fault = self.locks.network.lock().await;
        // A single member can find a flipped bit by its checksums alone.
        let needs_no_help =
            self.cluster.size() == 1 && matches!(tampering, Tampering::FlipBit { .. });
        let is_survivable = needs_no_help || self.can_lose_a_disk().await;
        is_survivable && self.cluster.tamper(member, tampering).await
    }

    async fn downgrade(&self, member: usize, is_wiped: bool) -> bool {
        let is_possible = if is_wiped {
            self.can_lose_a_disk().await
        } else {
            self.cluster.ask(member, AdminRequest::IsReady).await
        };
        if is_possible {
            let calm = async {
                self.let_fault_last().await;
                self.locks.network.lock().await
            };
            self.cluster.downgrade(member, is_wiped, calm).await;
        }
        is_possible
    }

    /// Whether every member sees all members vote. Losing a disk at any other time may rightly cost
    /// the cluster its quorum for ever.
    async fn can_lose_a_disk(&self) -> bool {
        let size = self.cluster.size();
        let answers =
            (0..size).map(|member| self.cluster.ask(member, AdminRequest::SeesAllVote(size)));
        size >= MIN_SIZE_TO_LOSE_A_DISK && join_all(answers).await.into_iter().all(|is_yes| is_yes)
    }

    fn links(&self, directions: &[Direction]) -> Vec<Arc<Link>> {
        directions.iter().map(|direction| self.cluster.fabric().link(*direction)).collect()
    }

    async fn partition(&self, cut: &[Direction], reset_on_healing: &[Direction]) -> bool {
        let links = self.links(cut);
        let gates: Vec<_> = links.iter().map(|link| &link.gate).collect();
        self.shut_gates(&gates, reset_on_healing).await
    }

    /// Returns whether the gates held anything back.
    async fn shut_gates(&self, gates: &[&Gate], reset_on_healing: &[Direction]) -> bool {
        for gate in gates {
            gate.shut();
        }
        self.let_fault_last().await;
        let held_back = gates.iter().any(|gate| gate.holds_back());
        for link in self.links(reset_on_healing) {
            link.reset_connections();
        }
        for gate in gates {
            gate.open();
        }
        held_back
    }

    async fn refuse_connections(&self, directions: &[Direction]) -> bool {
        let links = self.links(directions);
        for link in &links {
            link.refuse_connections();
        }
        self.let_fault_last().await;
        for link in &links {
            link.accept_connections();
        }
        !links.is_empty()
    }

    fn set_delay(&self, directions: &[Direction], delay: Duration) {
        for link in self.links(directions) {
            link.set_delay(delay);
        }
    }

    /// At each step a connection stalls with a probability of 1/40 and resumes with one of 4/40. So
    /// a stall lasts ten steps on average, and about a fifth of the connections are stalled at any
    /// time.
    async fn stall_connections(&self, directions: &[Direction], mean_stall: Duration) -> bool {
        const STEPS_PER_STALL: u32 = 10;
        let step = mean_stall / STEPS_PER_STALL;
        let links = self.links(directions);
        let gates = || links.iter().flat_map(|link| link.connection_gates());
        let end = Instant::now() + self.duration;
        let mut held_back = false;
        while Instant::now() < end && self.process.recorder.sleep_while_running(step).await {
            for gate in gates() {
                held_back |= gate.holds_back();
                match self.process.random_below(4 * u64::from(STEPS_PER_STALL)) {
                    0 => gate.shut(),
                    1..=4 => gate.open(),
                    _ => {}
                }
            }
        }
        for gate in gates() {
            gate.open();
        }
        held_back
    }
}

/// The disk with which a removed member comes back.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DiskOnReturn {
    Kept,
    Empty,
}
