//! The shipped server and client on turmoil, with a fake disk and clock. A seed decides everything.

#[cfg(test)]
mod crash_points;
mod disk;
#[cfg(test)]
mod long_hold;
mod machine;
mod network;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::FutureExt;
use paddock_platform::{Gate, Platform};
use paddock_server::{Config, Server};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::checkers::violation;
use crate::fabric::{Fabric, Node};
use crate::panics;
use crate::process::Recorder;
use crate::runner::{self, Plan, Record};
use crate::world::{Affliction, Done, Order, Tampering, World};
use disk::{FakeDisk, Health};
use machine::Machine;
use network::SimulatedNetwork;

const CLIENT_PORT: u16 = 2181;
const PEER_PORT: u16 = 2888;

/// Tiny, so that even a short run takes snapshots, purges its log and sends snapshots around.
const SNAPSHOT_AFTER_BYTES: u64 = 16 << 10;

/// Part of every message with which a member refuses its data.
const ADVICE_TO_WIPE: &str = "`paddock` folders away";

/// Longer than a member takes to hear from the others when it starts.
const REFUSES_WITHIN: Duration = Duration::from_millis(1500);

/// Runs a plan. Returns its record, and how much time was simulated.
pub fn run(plan: &Plan) -> (Record, Duration) {
    let mut sim = turmoil::Builder::new()
        .rng_seed(plan.seed)
        .epoch(UNIX_EPOCH + Duration::from_secs(1_800_000_000))
        .simulation_duration(plan.time + Duration::from_secs(600))
        .tick_duration(Duration::from_millis(2))
        .max_message_latency(Duration::from_millis(10))
        .tcp_capacity(1 << 14)
        .enable_random_order()
        .build();
    let hosts =
        Vec::from_iter((0..plan.members).map(|member| sim.lookup(format!("member-{member}"))));
    let (seats, inboxes): (Vec<_>, Vec<_>) =
        (0..plan.members).map(|member| Seat::new(plan.seed, member)).unzip();
    let world = Rc::new(Simulation {
        seed: plan.seed,
        hosts,
        seats,
        fabric: Fabric::default(),
        clients: Machine::new(plan.seed),
        stops: RefCell::default(),
    });
    for (member, inbox) in inboxes.into_iter().enumerate() {
        let world = world.clone();
        let inbox = RefCell::new(Some(inbox));
        sim.host(format!("member-{member}"), move || {
            world.clone().host(member, inbox.take()).map(Ok)
        });
    }

    let (result, recorder) = (Rc::new(RefCell::new(None)), Rc::new(RefCell::new(None)));
    let (plan, record, recording) = (plan.clone(), result.clone(), recorder.clone());
    sim.client("clients", async move {
        futures_util::future::join_all((0..plan.members).map(|member| world.start(member))).await;
        let recorder = recording.borrow_mut().insert(Recorder::new()).clone();
        record.replace(Some(runner::run(&*world, &plan, recorder).await));
        Ok(())
    });
    panics::watch();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        while panics::first().is_none() && !sim.step()? {}
        turmoil::Result::Ok(())
    }));
    let record = result.take().unwrap_or_else(|| {
        let events = recorder
            .take()
            .map(|recorder: Rc<Recorder>| recorder.events.take())
            .unwrap_or_default();
        let error = outcome.ok().and_then(Result::err).map(|error| error.to_string());
        let cause = panics::first().or(error).unwrap_or_default();
        Record { events, verdicts: vec![("simulation", violation(cause, []))] }
    });
    (record, sim.elapsed())
}

struct Simulation {
    seed: u64,
    hosts: Vec<IpAddr>,
    seats: Vec<Seat>,
    fabric: Fabric,
    /// Its clock is every client's.
    clients: Machine,
    stops: RefCell<Vec<String>>,
}

/// One member's machine, and the way to its host.
struct Seat {
    machine: Machine,
    disk: FakeDisk,
    scheduler: Gate,
    /// Whether its first start is with a build that has only cluster version 1.
    begins_with_old_build: bool,
    starts: Cell<u32>,
    inbox: mpsc::Sender<(Command, oneshot::Sender<Done>)>,
}

type Inbox = mpsc::Receiver<(Command, oneshot::Sender<Done>)>;

enum Command {
    Start,
    Kill,
    ShutDown,
    Obey(Order),
}

impl Seat {
    fn runs_old_build(&self) -> bool {
        self.begins_with_old_build && self.starts.get() <= 1
    }

    fn new(seed: u64, member: usize) -> (Self, Inbox) {
        let (machine, scheduler) =
            (Machine::new(seed ^ (member as u64 + 1) << 56), Gate::default());
        let (inbox, receiver) = mpsc::channel(8);
        (
            Self {
                disk: FakeDisk::new(machine.clone(), scheduler.clone()),
                machine,
                scheduler,
                begins_with_old_build: seed.is_multiple_of(4),
                starts: Cell::new(0),
                inbox,
            },
            receiver,
        )
    }
}

impl Simulation {
    /// Runs one member's servers, one after another, on its own host.
    async fn host(self: Rc<Self>, member: usize, inbox: Option<Inbox>) {
        let (Some(mut inbox), disk) = (inbox, &self.seats[member].disk) else { return };
        let mut running: Option<Server> = None;
        while let Some((command, answer)) = inbox.recv().await {
            if let Some(error) = running.as_ref().and_then(|server| server.failed().now_or_never())
            {
                self.note_stop(member, error);
                running = None;
                disk.crash();
            }
            let done = match (command, &running) {
                (Command::Start, None) => {
                    self.seats[member].starts.update(|starts| starts + 1);
                    let started = Server::start(self.config(member)).await;
                    running = started.map_err(|error| self.note_stop(member, error)).ok();
                    Done::Yes
                }
                (Command::Kill, Some(_)) => {
                    running = None;
                    disk.crash();
                    Done::Yes
                }
                (Command::ShutDown, Some(_)) => {
                    if let Some(server) = running.take() {
                        server.shutdown().await;
                    }
                    disk.crash();
                    Done::Yes
                }
                (Command::Obey(order), Some(server)) => {
                    timeout(Duration::from_secs(2), order.obey(server)).await.unwrap_or(Done::No)
                }
                _ => Done::No,
            };
            answer.send(done).ok();
        }
    }

    fn note_stop(&self, member: usize, error: paddock_server::ServerError) {
        if !error.to_string().contains(disk::INJECTED) {
            self.stops.borrow_mut().push(format!("member {member}: {error}"));
        }
    }

    fn config(&self, member: usize) -> Config {
        let seat @ Seat { machine, disk, scheduler, .. } = &self.seats[member];
        let peers: BTreeMap<_, _> =
            self.hosts.iter().map(|host| SocketAddr::new(*host, PEER_PORT)).zip(0..).collect();
        let network =
            self.fabric.network(Node::Member(member), Arc::new(SimulatedNetwork), peers.clone());
        let platform = Platform {
            network,
            disk: disk.boot(),
            scheduler: Some(scheduler.clone()),
            ..machine.platform()
        };
        let config = Config::new("/data")
            .id(member as u64 + 1)
            .client_address(format!("0.0.0.0:{CLIENT_PORT}"));
        let config = peers.iter().fold(config, |config, (address, peer)| {
            config.member(*peer as u64 + 1, address.to_string())
        });
        let config = if seat.runs_old_build() { config.max_cluster_version(1) } else { config };
        config
            .allow_unauthenticated_peers()
            .snapshot_after_bytes(SNAPSHOT_AFTER_BYTES)
            .platform(platform)
    }

    async fn command(&self, member: usize, command: Command) -> Option<Done> {
        let (answer, done) = oneshot::channel();
        self.seats[member].inbox.send((command, answer)).await.ok()?;
        done.await.ok()
    }
}

impl World for Simulation {
    fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        self.hosts.iter().map(|host| SocketAddr::new(*host, CLIENT_PORT)).collect()
    }

    fn platform(&self, process: u64) -> Platform {
        Platform {
            random: Machine::new(self.seed ^ process << 32).platform().random,
            ..self.clients.platform()
        }
    }

    async fn start(&self, member: usize) {
        self.command(member, Command::Start).await;
    }

    async fn kill(&self, member: usize) -> bool {
        self.command(member, Command::Kill).await == Some(Done::Yes)
    }

    fn erase(&self, member: usize) {
        self.seats[member].disk.erase();
    }

    fn set_paused(&self, member: usize, is_paused: bool) -> bool {
        let gate = &self.seats[member].scheduler;
        let held_back = gate.holds_back();
        if is_paused {
            gate.shut()
        } else {
            gate.open()
        }
        held_back
    }

    async fn order(&self, member: usize, order: Order) -> Option<Done> {
        // The cluster version may have risen since that member was removed.
        if let Order::Add(added) = order
            && self.seats[added].runs_old_build()
        {
            self.kill(added).await;
            self.start(added).await;
        }
        self.command(member, Command::Obey(order)).await
    }

    fn afflict(&self, member: usize, affliction: Affliction, is_on: bool) -> bool {
        let Seat { machine, disk, .. } = &self.seats[member];
        let health = |health| disk.set_health(if is_on { health } else { Health::Good });
        match affliction {
            Affliction::ClockJump(millis) => {
                machine.set_wall_clock_off_by(if is_on { millis } else { 0 })
            }
            Affliction::ClockDrift(share) => {
                machine.set_drift(if is_on { share } else { 0.0 });
                self.clients.set_drift(if is_on { -share } else { 0.0 });
            }
            Affliction::FullDisk => return health(Health::Full),
            Affliction::StalledSyncs => return health(Health::Stalled),
            Affliction::FailedSyncs => return health(Health::FailingSyncs),
        }
        true
    }

    fn copy_disk(&self, member: usize) {
        self.seats[member].disk.take_copy();
    }

    async fn tamper(&self, member: usize, tampering: Tampering) -> bool {
        let disk = &self.seats[member].disk;
        let stop = match tampering {
            Tampering::FlipBit { after_clean_stop: true } => Command::ShutDown,
            _ => Command::Kill,
        };
        if self.command(member, stop).await != Some(Done::Yes) {
            return false;
        }
        match tampering {
            Tampering::Revert => disk.revert_to_copy(),
            Tampering::FlipBit { .. } => {
                disk.take_copy();
                disk.flip_bit();
            }
        }
        let earlier_stops = self.stops.borrow().len();
        self.start(member).await;
        sleep(REFUSES_WITHIN).await;
        // Its host notes a stop when it is next spoken to.
        self.order(member, Order::Digest).await;
        let is_advice = |stop: &mut String| stop.contains(ADVICE_TO_WIPE);
        if self.stops.borrow_mut().extract_if(earlier_stops.., is_advice).count() > 0 {
            // A single node has only its backup.
            if self.seats.len() == 1 {
                disk.revert_to_copy()
            } else {
                disk.erase()
            }
            self.start(member).await;
        }
        true
    }

    fn unexpected_stops(&self) -> Vec<String> {
        self.stops.borrow().clone()
    }
}
