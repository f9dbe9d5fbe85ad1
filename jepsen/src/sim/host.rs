//! One member's simulated host, with a supervisor that starts and stops its server on command.
//!
//! turmoil gives each host a runtime and an address of its own, and a server must be started inside
//! that runtime. So the harness, which runs on another host, sends its commands through a channel.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use paddock_platform::{Gate, Platform};
use paddock_server::{Config, Server, ServerError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::disk::{FakeDisk, INJECTED_ERROR, mount};
use super::machine::Machine;
use super::network::SimulatedNetwork;
use crate::cluster::{ADMIN_TOKEN, AdminReply, AdminRequest, server_id};
use crate::fabric::{Endpoint, Fabric};

pub const CLIENT_PORT: u16 = 2181;
const PEER_PORT: u16 = 2888;

/// The threshold is tiny, so that even a short run compacts its log and sends snapshots to
/// followers.
const SNAPSHOT_AFTER_BYTES: u64 = 16 << 10;

/// This advice is part of every error with which a member refuses its data.
const ADVICE_TO_WIPE: &str = "`paddock` folders away";

const ADMIN_TIMEOUT: Duration = Duration::from_secs(2);
const COMMAND_QUEUE_LEN: usize = 8;

/// The reply is [`AdminReply::No`] if the server is not in a state for the command.
pub enum Command {
    Start,
    Kill,
    ShutDown,
    Admin(AdminRequest),
}

struct Envelope {
    command: Command,
    reply_to: oneshot::Sender<AdminReply>,
}

pub struct HostSettings {
    pub member: usize,
    /// The seed of this host's own random numbers.
    pub seed: u64,
    pub member_ips: Vec<IpAddr>,
    pub fabric: Fabric,
    /// Whether the first start is of a build that has only cluster version 1. A restart upgrades
    /// it.
    pub begins_with_old_build: bool,
}

pub struct Host {
    settings: HostSettings,
    pub machine: Machine,
    pub disk: FakeDisk,
    /// The member is paused while this gate is shut.
    pub scheduler: Gate,
    starts: Cell<u32>,
    unexpected_stops: RefCell<Vec<String>>,
    commands: mpsc::Sender<Envelope>,
    /// The other end of `commands`, until the supervisor takes it.
    inbox: RefCell<Option<mpsc::Receiver<Envelope>>>,
}

impl Host {
    pub fn new(settings: HostSettings) -> Self {
        let machine = Machine::new(settings.seed);
        let scheduler = Gate::default();
        let (commands, inbox) = mpsc::channel(COMMAND_QUEUE_LEN);
        Self {
            settings,
            disk: FakeDisk::new(machine.clone(), scheduler.clone()),
            machine,
            scheduler,
            starts: Cell::new(0),
            unexpected_stops: RefCell::default(),
            commands,
            inbox: RefCell::new(Some(inbox)),
        }
    }

    /// Returns `None` if the supervisor is gone, which happens only when the simulation is cut
    /// short.
    pub async fn send(&self, command: Command) -> Option<AdminReply> {
        let (reply_to, reply) = oneshot::channel();
        self.commands.send(Envelope { command, reply_to }).await.ok()?;
        reply.await.ok()
    }

    pub fn runs_old_build(&self) -> bool {
        self.settings.begins_with_old_build && self.starts.get() <= 1
    }

    pub fn unexpected_stops(&self) -> Vec<String> {
        self.unexpected_stops.borrow().clone()
    }

    /// Forgets the stops in which the server refused its data, apart from the first
    /// `earlier_stops`. Returns whether there were any.
    pub fn excuse_refusals_of_data(&self, earlier_stops: usize) -> bool {
        let mut stops = self.unexpected_stops.borrow_mut();
        stops.extract_if(earlier_stops.., |stop| stop.contains(ADVICE_TO_WIPE)).count() > 0
    }

    /// The host's software, which carries out the commands one at a time.
    pub async fn supervise(self: Rc<Self>) -> turmoil::Result {
        let mut inbox = self.inbox.take().expect("turmoil starts a host only once");
        let mut server: Option<Server> = None;
        while let Some(Envelope { command, reply_to }) = inbox.recv().await {
            if let Some(error) = server.as_ref().and_then(|server| server.failed().now_or_never()) {
                self.note_stop(&error);
                server = None;
                self.disk.crash();
            }
            let reply = self.execute(command, &mut server).await;
            // The sender may have given up waiting.
            reply_to.send(reply).ok();
        }
        Ok(())
    }

    async fn execute(&self, command: Command, server: &mut Option<Server>) -> AdminReply {
        match (command, server.take()) {
            (Command::Start, None) => {
                self.starts.update(|starts| starts + 1);
                match Server::start(self.config()).await {
                    Ok(started) => *server = Some(started),
                    Err(error) => self.note_stop(&error),
                }
                AdminReply::Yes
            }
            (Command::Kill, Some(running)) => {
                drop(running);
                self.disk.crash();
                AdminReply::Yes
            }
            (Command::ShutDown, Some(running)) => {
                running.shutdown().await;
                // Even a clean stop may be followed by a power cut.
                self.disk.crash();
                AdminReply::Yes
            }
            (Command::Admin(request), Some(running)) => {
                let running = server.insert(running);
                timeout(ADMIN_TIMEOUT, request.execute(running)).await.unwrap_or(AdminReply::No)
            }
            (_, unchanged) => {
                *server = unchanged;
                AdminReply::No
            }
        }
    }

    /// A server is right to stop for a disk error that the nemesis caused, and for no other reason.
    fn note_stop(&self, error: &ServerError) {
        if !error.to_string().contains(INJECTED_ERROR) {
            let member = self.settings.member;
            self.unexpected_stops.borrow_mut().push(format!("member {member}: {error}"));
        }
    }

    fn config(&self) -> Config {
        let HostSettings { member, ref member_ips, ref fabric, .. } = self.settings;
        let mut config = Config::new("/data")
            .id(server_id(member))
            .client_address(format!("0.0.0.0:{CLIENT_PORT}"))
            .allow_unauthenticated_peers()
            .admin_token(ADMIN_TOKEN)
            .four_letter_words(["*"])
            .snapshot_after_bytes(SNAPSHOT_AFTER_BYTES);
        let peers: Vec<_> = member_ips.iter().map(|ip| SocketAddr::new(*ip, PEER_PORT)).collect();
        for (peer, address) in peers.iter().enumerate() {
            config = config.member(server_id(peer), address.to_string());
        }
        if self.runs_old_build() {
            config = config.max_cluster_version(1);
        }
        config.platform(Platform {
            network: fabric.network(Endpoint::Member(member), Arc::new(SimulatedNetwork), peers),
            disk: mount(&self.disk),
            scheduler: Some(self.scheduler.clone()),
            ..self.machine.platform()
        })
    }
}
