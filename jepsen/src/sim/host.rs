//! One member's simulated host, which starts and stops its server.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;
use std::{fs, io};

use futures_util::FutureExt;
use paddock_platform::Platform;
use paddock_server::{Config, Server, ServerError, Status};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout};

use super::builds::{ADVICE_TO_UPGRADE, Builds, OLD_VERSION};
use super::disk::{FakeDisk, INJECTED_ERROR, mount};
use super::machine::Machine;
use crate::cluster::{ADMIN_TOKEN, AdminReply, AdminRequest, server_id};
use crate::fabric::{Endpoint, Fabric};
use crate::world::World;

pub const CLIENT_PORT: u16 = 2181;
const PEER_PORT: u16 = 2888;
const DATA_DIR: &str = "/data";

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
    pub builds: Rc<Builds>,
}

pub struct Host {
    settings: HostSettings,
    pub machine: Machine,
    pub disk: FakeDisk,
    /// Whatever is done to the server holds this lock throughout.
    server: Mutex<Option<Server>>,
    has_started: Cell<bool>,
    unexpected_stops: RefCell<Vec<String>>,
}

impl Host {
    pub fn new(machine: Machine, settings: HostSettings) -> Self {
        Self {
            disk: FakeDisk::new(machine.clone(), settings.world.disk_job_time_of(settings.member)),
            settings,
            machine,
            server: Mutex::default(),
            has_started: Cell::new(false),
            unexpected_stops: RefCell::default(),
        }
    }

    /// Starts the server, unless it is running.
    pub async fn start(&self) {
        let mut server = self.server().await;
        if server.is_none() {
            self.has_started.set(true);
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

    /// Returns `None` unless the server is running.
    pub async fn status(&self) -> Option<Status> {
        self.server().await.as_ref().map(Server::status)
    }

    pub async fn has_stopped(&self) -> bool {
        self.has_started.get() && self.server().await.is_none()
    }

    /// Durably copies the files of a real data directory, whose folders have no others in them.
    pub fn copy_data_dir(&self, from: &Path) -> io::Result<()> {
        let disk = mount(&self.disk);
        for folder in fs::read_dir(from)? {
            let folder = folder?;
            let target = Path::new(DATA_DIR).join(folder.file_name());
            for file in fs::read_dir(folder.path())? {
                let file = file?;
                let copy = disk.create(&target.join(file.file_name()))?;
                copy.write(0, &fs::read(file.path())?)?;
                copy.sync()?;
            }
            disk.sync_dir(&target)?;
        }
        Ok(())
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

    /// A server is right to stop for a disk error that the nemesis caused, or for a cluster version
    /// that has rightly risen beyond its build, and for no other reason.
    fn note_stop(&self, error: &ServerError) {
        let reason = error.to_string();
        let is_too_old =
            reason.contains(ADVICE_TO_UPGRADE) && self.settings.builds.may_have_risen();
        if !reason.contains(INJECTED_ERROR) && !is_too_old {
            let member = self.settings.member;
            self.unexpected_stops
                .borrow_mut()
                .push(format!("server {}: {error}", server_id(member)));
        }
    }

    fn config(&self) -> Config {
        let HostSettings { member, ref member_ips, ref fabric, .. } = self.settings;
        let mut config = Config::new(DATA_DIR)
            .id(server_id(member))
            .client_address(format!("0.0.0.0:{CLIENT_PORT}"))
            .allow_unauthenticated_peers()
            .admin_token(ADMIN_TOKEN)
            .log_openraft()
            .four_letter_words(["*"]);
        config = self.settings.world.configure(config);
        let peers: Vec<_> = member_ips.iter().map(|ip| SocketAddr::new(*ip, PEER_PORT)).collect();
        for (peer, address) in peers.iter().enumerate() {
            config = config.member(server_id(peer), address.to_string());
        }
        if self.settings.builds.is_old(member) {
            config = config.max_cluster_version(OLD_VERSION);
        }
        let machine = self.machine.platform();
        let network = fabric.network(Endpoint::Member(member), machine.network.clone(), peers);
        config.platform(Platform { network, disk: mount(&self.disk), ..machine })
    }
}
