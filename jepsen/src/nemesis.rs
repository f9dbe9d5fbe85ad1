//! Faults. Choosing one gives plain data, which is recorded and then applied.
//!
//! Faults come in three lanes: to members, between members, and to clients. Each lane has one fault at
//! a time, and the lanes overlap freely.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use paddock_platform::Gate;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::fabric::{Link, Node};
use crate::process::{Process, SESSION_TIMEOUT};
use crate::runner::RECOVER_WITHIN;
use crate::world::{Affliction, Done, Order, Tampering, World};

/// Two clocks that drift this far in opposite directions are still inside the lease's margin.
pub const MOST_DRIFT: f64 = 0.08;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    KillOne,
    KillMajority,
    KillAll,
    PauseMember,
    Snapshot,
    LeaderTransfer,
    WipeMember,
    ReplaceDisks,
    RemoveMember,
    RevertDisk,
    FlipBit,
    FullDisk,
    StalledSyncs,
    FailedSyncs,
    IsolateLeader,
    Halves,
    Bridge,
    OneWay,
    RefuseDials,
    Delay,
    StallConnections,
    ClockJump,
    ClockDrift,
    PauseClients,
    CutClients,
    LoseReplies,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::VariantArray)]
pub enum Lane {
    Members,
    Network,
    Clients,
}

impl Kind {
    pub fn lane(self) -> Lane {
        use Kind::*;
        match self {
            KillOne | KillMajority | KillAll | PauseMember | Snapshot | LeaderTransfer => {
                Lane::Members
            }
            WipeMember | ReplaceDisks | RemoveMember | RevertDisk | FlipBit => Lane::Members,
            FullDisk | StalledSyncs | FailedSyncs => Lane::Members,
            IsolateLeader | Halves | Bridge | OneWay | RefuseDials => Lane::Network,
            Delay | StallConnections | ClockJump | ClockDrift => Lane::Network,
            PauseClients | CutClients | LoseReplies => Lane::Clients,
        }
    }

    pub fn needs_paddock(self) -> bool {
        use Kind::*;
        matches!(self, Snapshot | LeaderTransfer | WipeMember | ReplaceDisks | RemoveMember)
    }

    pub fn needs_simulation(self) -> bool {
        use Kind::*;
        matches!(
            self,
            RevertDisk | FlipBit | FullDisk | StalledSyncs | FailedSyncs | ClockJump | ClockDrift
        )
    }
}

#[derive(Debug)]
enum Fault {
    Kill(Vec<usize>),
    /// It is killed, and comes back with an empty disk.
    Wipe(usize),
    /// Each is wiped as soon as the one before says that it is ready.
    WipeInTurn(Vec<usize>),
    Tamper(usize, Tampering),
    /// It is removed and later added again, with its old disk or an empty one.
    Remove {
        member: usize,
        is_wiped: bool,
    },
    Pause(usize),
    Order(usize, Order),
    Afflict(usize, Affliction),
    /// These directions go silent. If `resets`, what they held back is lost.
    Cut {
        links: Vec<(Node, Node)>,
        resets: bool,
    },
    /// Connections that are dialled in these directions are closed, old and new.
    Refuse(Vec<(Node, Node)>),
    Delay(Vec<(Node, Node)>, Duration),
    /// These directions are slow, and each connection on them stalls on its own now and then, as
    /// when TCP has to resend. A stall lasts about `stall`.
    Congest {
        links: Vec<(Node, Node)>,
        delay: Duration,
        stall: Duration,
    },
    PauseClients(Vec<u64>),
}

pub struct Nemesis<'a, W> {
    pub world: &'a W,
    pub process: Process,
    /// Each client, and the gate that pauses it.
    pub clients: &'a [(u64, Gate)],
    /// Held during each fault between members.
    pub network: &'a Mutex<()>,
}

impl<W: World> Nemesis<'_, W> {
    /// Inflicts faults of these kinds, one after another, until the run ends. Each is undone.
    pub async fn run(&self, kinds: Vec<Kind>) {
        let process = &self.process;
        // Some faults pass unnoticed, and some outlast an election or a session.
        let spell = || {
            process.up_to(
                [SESSION_TIMEOUT / 10, SESSION_TIMEOUT, 3 * SESSION_TIMEOUT]
                    [process.below(3) as usize],
            )
        };
        let mut quiet = process.up_to(SESSION_TIMEOUT);
        while !kinds.is_empty() && self.wait(quiet).await {
            let kind = kinds[process.below(kinds.len() as u64) as usize];
            let network =
                if kind.lane() == Lane::Network { Some(self.network.lock().await) } else { None };
            let (name, fault, time) = (kind.to_string(), self.choose(kind).await, spell());
            let call = process.invoke(&name, 0, describe(&fault));
            if self.inflict(&fault, time).await {
                call.ok(())
            } else {
                call.fail("no effect")
            }
            drop(network);
            quiet = process.up_to(SESSION_TIMEOUT + 2 * time);
        }
    }

    /// Returns whether the run goes on. It returns early if not.
    async fn wait(&self, time: Duration) -> bool {
        let (end, is_running) = (Instant::now() + time, || self.process.recorder.is_running.get());
        while is_running() && Instant::now() < end {
            sleep((end - Instant::now()).min(Duration::from_millis(100))).await;
        }
        is_running()
    }

    async fn choose(&self, kind: Kind) -> Fault {
        let (process, size) = (&self.process, self.world.addresses().len());
        // Half of the faults that strike one member strike the leader.
        let aims_at_leader =
            matches!(kind, Kind::IsolateLeader | Kind::RefuseDials | Kind::LeaderTransfer)
                || process.below(2) == 0;
        let leader = if aims_at_leader { self.world.leader().await } else { None };
        let first = leader.unwrap_or(process.below(size as u64) as usize);
        let members = Vec::from_iter((0..size).map(|offset| (first + offset) % size));
        let nodes = Vec::from_iter(members.iter().copied().map(Node::Member));
        let clients = Vec::from_iter(
            self.clients.iter().map(|(id, _)| *id).filter(|_| process.below(2) == 0),
        );
        let client_nodes = Vec::from_iter(clients.iter().copied().map(Node::Client));
        let cut = |links| Fault::Cut { links, resets: process.below(2) == 0 };
        match kind {
            Kind::KillOne => Fault::Kill(vec![first]),
            Kind::KillMajority => Fault::Kill(members[..size / 2 + 1].into()),
            Kind::KillAll => Fault::Kill(members),
            Kind::WipeMember => Fault::Wipe(first),
            Kind::ReplaceDisks => Fault::WipeInTurn(members),
            Kind::RevertDisk => Fault::Tamper(first, Tampering::Revert),
            // After a crash, only another member can tell a damaged last write from a torn one.
            Kind::FlipBit => {
                let after_clean_stop = size == 1 || process.below(2) == 0;
                Fault::Tamper(first, Tampering::FlipBit { after_clean_stop })
            }
            Kind::RemoveMember => Fault::Remove { member: first, is_wiped: process.below(2) == 0 },
            Kind::PauseMember => Fault::Pause(first),
            Kind::Snapshot => Fault::Order(first, Order::Snapshot),
            Kind::LeaderTransfer => Fault::Order(first, Order::HandOver),
            Kind::FullDisk => Fault::Afflict(first, Affliction::FullDisk),
            Kind::StalledSyncs => Fault::Afflict(first, Affliction::StalledSyncs),
            Kind::FailedSyncs => Fault::Afflict(first, Affliction::FailedSyncs),
            Kind::IsolateLeader => cut(both_ways(&nodes[..1], &nodes[1..])),
            Kind::Halves => cut(both_ways(&nodes[..size / 2], &nodes[size / 2..])),
            // The member in the middle can still reach both sides.
            Kind::Bridge => cut(both_ways(&nodes[..size / 2], &nodes[size / 2 + 1..])),
            Kind::OneWay if process.below(2) == 0 => cut(one_way(&nodes[..1], &nodes[1..])),
            Kind::OneWay => cut(one_way(&nodes[1..], &nodes[..1])),
            // The leader lives on, and can still reach those that take it for dead.
            Kind::RefuseDials => {
                let misled = 1 + process.below(size.max(2) as u64 - 1) as usize;
                Fault::Refuse(one_way(&nodes[1..size.min(1 + misled)], &nodes[..1]))
            }
            Kind::Delay => Fault::Delay(
                both_ways(&nodes[..1], &nodes[1..]),
                process.up_to(Duration::from_millis(150)),
            ),
            Kind::StallConnections => Fault::Congest {
                links: one_way(&nodes, &nodes).into_iter().filter(|(a, b)| a != b).collect(),
                delay: process.up_to(Duration::from_millis(40)),
                stall: Duration::from_millis(50) + process.up_to(Duration::from_millis(400)),
            },
            Kind::ClockJump => Fault::Afflict(
                first,
                Affliction::ClockJump(process.below(7_200_000) as i64 - 3_600_000),
            ),
            Kind::ClockDrift => Fault::Afflict(first, Affliction::ClockDrift(MOST_DRIFT)),
            Kind::PauseClients => Fault::PauseClients(clients),
            Kind::CutClients => cut(both_ways(&client_nodes, &nodes)),
            Kind::LoseReplies => Fault::Cut { links: one_way(&nodes, &client_nodes), resets: true },
        }
    }

    /// Returns whether the fault had any effect.
    async fn inflict(&self, fault: &Fault, time: Duration) -> bool {
        let world = self.world;
        let links = |pairs: &[(Node, Node)]| {
            Vec::from_iter(pairs.iter().map(|(from, to)| world.fabric().link(*from, *to)))
        };
        let had_effect = match fault {
            Fault::Kill(members) => {
                let killed = join_all(members.iter().map(|member| world.kill(*member))).await;
                self.wait(time).await;
                killed.contains(&true)
            }
            // Losing two disks before the first is made good may rightly lose the quorum for ever.
            Fault::Wipe(_) | Fault::WipeInTurn(_) | Fault::Remove { .. }
                if !self.is_whole().await =>
            {
                false
            }
            Fault::WipeInTurn(members) => {
                for member in members {
                    self.wipe(*member, Duration::ZERO).await;
                    if !self.insist(|| *member, Order::IsReady).await {
                        break;
                    }
                }
                true
            }
            Fault::Tamper(member, tampering) => {
                world.copy_disk(*member);
                self.wait(time).await;
                // Only a member that is within reach can tell another what it has forgotten.
                let _no_partition = self.network.lock().await;
                let is_alone = world.addresses().len() == 1;
                let is_fair = match tampering {
                    Tampering::FlipBit { .. } if is_alone => true,
                    _ => self.is_whole().await,
                };
                is_fair && world.tamper(*member, *tampering).await
            }
            Fault::Wipe(member) => {
                self.wipe(*member, time).await;
                true
            }
            Fault::Remove { member, is_wiped } => {
                let removed = world.order(self.any_member(), Order::Remove(*member)).await;
                if *is_wiped {
                    self.wipe(*member, time).await;
                } else {
                    self.wait(time).await;
                }
                // Even if the removal seemed to fail, since it may only be late.
                self.insist(|| self.any_member(), Order::Add(*member)).await;
                removed == Some(Done::Yes) || *is_wiped
            }
            Fault::Pause(member) => {
                world.set_paused(*member, true);
                self.wait(time).await;
                world.set_paused(*member, false)
            }
            Fault::Order(member, order) => world.order(*member, *order).await == Some(Done::Yes),
            Fault::Afflict(member, affliction) => {
                world.afflict(*member, *affliction, true);
                self.wait(time).await;
                world.afflict(*member, *affliction, false)
            }
            Fault::Cut { links: pairs, resets } => {
                let gates = Vec::from_iter(links(pairs).iter().map(|link| link.gate.clone()));
                let both_ways =
                    pairs.iter().flat_map(|(a, b)| [(*a, *b), (*b, *a)]).filter(|_| *resets);
                self.shut(&gates, time, &links(&Vec::from_iter(both_ways))).await
            }
            Fault::Refuse(pairs) => {
                for link in links(pairs) {
                    *link.refuses.lock() = true;
                    link.reset.notify_waiters();
                }
                self.wait(time).await;
                links(pairs).iter().for_each(|link| *link.refuses.lock() = false);
                !pairs.is_empty()
            }
            Fault::Delay(pairs, delay) => {
                delayed(&links(pairs), *delay, self.wait(time)).await;
                !pairs.is_empty()
            }
            Fault::Congest { links: pairs, delay, stall } => {
                let links = links(pairs);
                delayed(&links, *delay, self.stall_at_random(&links, *stall, time)).await
            }
            Fault::PauseClients(ids) => {
                let paused = self.clients.iter().filter(|(id, _)| ids.contains(id));
                self.shut(&Vec::from_iter(paused.map(|(_, gate)| gate.clone())), time, &[]).await
            }
        };
        if let Fault::Kill(_) | Fault::Afflict(_, Affliction::FullDisk | Affliction::FailedSyncs) =
            fault
        {
            for member in 0..world.addresses().len() {
                world.start(member).await;
            }
        }
        had_effect
    }

    /// Gives an order until it is obeyed, or for as long as a recovery may take.
    async fn insist(&self, member: impl Fn() -> usize, order: Order) -> bool {
        let give_up_at = Instant::now() + RECOVER_WITHIN;
        while Instant::now() < give_up_at {
            if self.world.order(member(), order).await == Some(Done::Yes) {
                return true;
            }
            sleep(Duration::from_millis(100)).await;
        }
        false
    }

    /// Keeps about a fifth of the connections stalled. Returns whether that held anything back.
    async fn stall_at_random(&self, links: &[Arc<Link>], stall: Duration, time: Duration) -> bool {
        const STEPS_PER_STALL: u64 = 10;
        let connections = || links.iter().flat_map(|link| link.connections());
        let end = Instant::now() + time;
        let mut held_back = false;
        while Instant::now() < end && self.wait(stall / STEPS_PER_STALL as u32).await {
            for gate in connections() {
                held_back |= gate.holds_back();
                match self.process.below(4 * STEPS_PER_STALL) {
                    0 => gate.shut(),
                    1..=4 => gate.open(),
                    _ => {}
                }
            }
        }
        connections().for_each(|gate| gate.open());
        held_back
    }

    fn any_member(&self) -> usize {
        self.process.below(self.world.addresses().len() as u64) as usize
    }

    async fn is_whole(&self) -> bool {
        let size = self.world.addresses().len();
        let answers = (0..size).map(|member| self.world.order(member, Order::SeesAllVote(size)));
        size >= 3 && join_all(answers).await.iter().all(|answer| *answer == Some(Done::Yes))
    }

    async fn wipe(&self, member: usize, down_for: Duration) {
        self.world.kill(member).await;
        self.world.erase(member);
        self.wait(down_for).await;
        self.world.start(member).await;
    }

    /// Returns whether the gates held anything back.
    async fn shut(&self, gates: &[Gate], time: Duration, then_reset: &[Arc<Link>]) -> bool {
        gates.iter().for_each(Gate::shut);
        self.wait(time).await;
        let held_back = gates.iter().any(Gate::holds_back);
        then_reset.iter().for_each(|link| link.reset.notify_waiters());
        gates.iter().for_each(Gate::open);
        held_back
    }
}

async fn delayed<T>(links: &[Arc<Link>], delay: Duration, during: impl Future<Output = T>) -> T {
    links.iter().for_each(|link| *link.delay.lock() = delay);
    let result = during.await;
    links.iter().for_each(|link| *link.delay.lock() = Duration::ZERO);
    result
}

fn one_way(from: &[Node], to: &[Node]) -> Vec<(Node, Node)> {
    from.iter().flat_map(|from| to.iter().map(|to| (*from, *to))).collect()
}

fn both_ways(one: &[Node], other: &[Node]) -> Vec<(Node, Node)> {
    [one_way(one, other), one_way(other, one)].concat()
}

fn describe(fault: &Fault) -> String {
    format!("{fault:?}").replace("Member", "m").replace("Client(", "c(")
}
