//! One member's simulated host, which starts and stops its server.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::FutureExt;
use paddock_platform::Platform;
use paddock_server::{Config, Server, ServerError};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout};

use super::disk::{FakeDisk, INJECTED_ERROR, mount};
use super::machine::Machine;
use crate::cluster::{ADMIN_TOKEN, AdminReply, AdminRequest, server_id};
use crate::fabric::{Endpoint, Fabric};
use crate::world::World;

pub const CLIENT_PORT: u16 = 2181;
const PEER_PORT: u16 = 2888;

/// This advice is part of every error with which a member refuses its data.
const ADVICE_TO_WIPE: &str = "`paddock` folders away";

const ADMIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A killed server's tasks end, and so free its ports, when they are next scheduled.
const EXIT_TIME: Duration = Duration::from_millis(1);

pub struct HostSettings {
    pub member: usize,
    pub member_ips: Vec<IpAddr>,
    pub fabric: Fabric,
    pub world: World,
    /// Whether the first start is of a build that has only cluster version 1. A restart upgrades
    /// it.
    pub begins_with_old_build: bool,
}

pub struct Host {
    settings: HostSettings,
    pub machine: Machine,
    pub disk: FakeDisk,
    /// Whatever is done to the server holds this lock throughout.
    server: Mutex<Option<Server>>,
    starts: Cell<u32>,
    unexpected_stops: RefCell<Vec<String>>,
}

impl Host {
    pub fn new(machine: Machine, settings: HostSettings) -> Self {
        Self {
            disk: FakeDisk::new(machine.clone(), settings.world.disk_job_time_of(settings.member)),
            settings,
            machine,
            server: Mutex::default(),
            starts: Cell::new(0),
            unexpected_stops: RefCell::default(),
        }
    }

    /// Starts the server, unless it is running.
    pub async fn start(&self) {
        let mut server = self.server().await;
        if server.is_none() {
            self.starts.update(|starts| starts + 1);
            match Server::start(self.config()).await {
                Ok(started) => *server = Some(started),
                Err(error) => self.note_stop(&error),
            }
        }
    }

    /// Returns whether the server was running.
    pub async fn kill(&self) -> bool {
        let mut server = self.server().await;
        let Some(running) = server.take() else { return false };
        drop(running);
        self.crash().await;
        true
    }

    /// Returns whether the server was running.
    pub async fn shut_down(&self) -> bool {
        let mut server = self.server().await;
        let Some(running) = server.take() else { return false };
        running.shutdown().await;
        // Even a clean stop may be followed by a power cut.
        self.crash().await;
        true
    }

    pub async fn admin(&self, request: AdminRequest) -> AdminReply {
        let Some(server) = &*self.server().await else { return AdminReply::No };
        timeout(ADMIN_TIMEOUT, request.execute(server)).await.unwrap_or(AdminReply::No)
    }

    /// Notes the cause if the server has stopped by itself.
    pub async fn check_server(&self) {
        drop(self.server().await);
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

    async fn server(&self) -> MutexGuard<'_, Option<Server>> {
        let mut server = self.server.lock().await;
        if let Some(error) = server.as_ref().and_then(|server| server.failed().now_or_never()) {
            self.note_stop(&error);
            *server = None;
            self.crash().await;
        }
        server
    }

    async fn crash(&self) {
        self.disk.crash();
        sleep(EXIT_TIME).await;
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
            .four_letter_words(["*"]);
        config = self.settings.world.configure(config);
        let peers: Vec<_> = member_ips.iter().map(|ip| SocketAddr::new(*ip, PEER_PORT)).collect();
        for (peer, address) in peers.iter().enumerate() {
            config = config.member(server_id(peer), address.to_string());
        }
        if self.runs_old_build() {
            config = config.max_cluster_version(1);
        }
        let machine = self.machine.platform();
        let network = fabric.network(Endpoint::Member(member), machine.network.clone(), peers);
        config.platform(Platform { network, disk: mount(&self.disk), ..machine })
    }
}
