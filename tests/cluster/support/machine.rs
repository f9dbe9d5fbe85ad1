//! A machine whose clock, network and disk a test can make misbehave.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use paddock_client::{Client, ClientBuilder};
use paddock_platform::{
    Clock, Gate, Listener, Moment, Network, Platform, Reader, Stream, SystemClock, SystemNetwork,
};
use paddock_server::{Config, LocalCluster, Server, ServerError, ServerId};
use paddock_testkit::{DiskHook, DiskOperation, HookedDisk};
use parking_lot::{Condvar, Mutex};
use tokio::time::sleep;
use tokio_util::io::{InspectReader, InspectWriter, ReaderStream, StreamReader};

use super::{Result, config_in};

/// One machine's clock, network and disk. Clones share their faults.
///
/// Until told otherwise these are the real ones, with two differences. Only the names given to
/// [`Machine::point`] resolve. And a connection goes silent once its sending half is closed, as it
/// does behind some proxies.
#[derive(Clone, Default)]
pub struct Machine {
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    skipped: Mutex<Duration>,
    wall_offset_ms: Mutex<i64>,
    names: Mutex<BTreeMap<String, SocketAddr>>,
    last_listened: Mutex<String>,
    closed_port: Mutex<Option<ClosedPort>>,
    bytes_received: AtomicUsize,
    capacity: Mutex<Option<Capacity>>,
    fsyncs: Mutex<Fsyncs>,
    fsyncs_changed: Condvar,
    round_trip: Duration,
}

/// An address that refuses this machine's connections.
struct ClosedPort {
    address: String,
    refused_count: usize,
}

/// The most bytes that the files of the member in `data_dir` may take.
#[derive(Clone)]
struct Capacity {
    data_dir: PathBuf,
    bytes: u64,
}

/// What the disk does when a file is fsynced.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Fsyncs {
    #[default]
    Work,
    Take(Duration),
    Stall,
    Fail,
}

impl Machine {
    /// A machine on whose own connections everything arrives this much later.
    pub fn with_round_trip(round_trip: Duration) -> Self {
        Self { state: Arc::new(State { round_trip, ..State::default() }) }
    }

    pub fn platform(&self) -> Platform {
        let this = Arc::new(self.clone());
        let disk = Arc::new(HookedDisk::new(self.clone()));
        Platform { network: this.clone(), disk, clock: this, ..Platform::default() }
    }

    /// Sets up a client that runs on this machine.
    pub fn client(&self) -> ClientBuilder {
        Client::builder().platform(self.platform())
    }

    /// The configuration of a server that runs on this machine.
    pub fn config_in(&self, data_dir: impl Into<PathBuf>) -> Config {
        config_in(data_dir).platform(self.platform())
    }

    /// Starts member `id` on new ports, and points the names `m{id}:2888` and `m{id}:2181` at its
    /// peer port and its client port. The member listens for peers on a loopback address of its
    /// own.
    pub async fn start_named(&self, id: ServerId, config: Config) -> Result<Server, ServerError> {
        self.point(&peer_name(id), &format!("127.0.0.{}:0", 1 + id));
        let server = Server::start(config.id(id).platform(self.platform())).await?;
        self.point(&peer_name(id), &self.last_listened());
        self.point(&format!("m{id}:2181"), &server.connect_string());
        Ok(server)
    }

    /// Moves the monotonic clock on without firing any timer, as a process sees it after a pause.
    pub fn skip(&self, time: Duration) {
        *self.state.skipped.lock() += time;
    }

    pub fn set_wall_clock_off_by(&self, millis: i64) {
        *self.state.wall_offset_ms.lock() = millis;
    }

    /// Makes the `host:port` in `name` resolve to `address`.
    pub fn point(&self, name: &str, address: &str) {
        self.state.names.lock().insert(name.into(), address.parse().unwrap());
    }

    /// Makes this machine's connections to `address` fail as if nothing listened there.
    pub fn be_refused_by(&self, address: &str) {
        let port = ClosedPort { address: address.into(), refused_count: 0 };
        *self.state.closed_port.lock() = Some(port);
    }

    /// Undoes [`Self::be_refused_by`] if `count` connections have been refused. Returns whether it
    /// did.
    pub fn stop_being_refused_after(&self, count: usize) -> bool {
        self.state.closed_port.lock().take_if(|port| port.refused_count >= count).is_some()
    }

    /// The address of the latest listener. A member binds its peer port after its client port.
    pub fn last_listened(&self) -> String {
        self.state.last_listened.lock().clone()
    }

    /// The bytes that have arrived on connections which this machine opened.
    pub fn bytes_received(&self) -> usize {
        self.state.bytes_received.load(Ordering::Relaxed)
    }

    /// Lets no file grow once the files of the member in `data_dir` take `bytes`.
    pub fn set_capacity(&self, data_dir: &Path, bytes: u64) {
        *self.state.capacity.lock() = Some(Capacity { data_dir: data_dir.into(), bytes });
    }

    pub fn set_fsyncs(&self, fsyncs: Fsyncs) {
        *self.state.fsyncs.lock() = fsyncs;
        self.state.fsyncs_changed.notify_all();
    }
}

/// The name under which the others reach a member from [`Machine::start_named`].
pub fn peer_name(id: ServerId) -> String {
    format!("m{id}:2888")
}

/// Lists members 1 to 3 under their [`peer_name`]s.
pub fn with_three_named_members(config: Config) -> Config {
    config.member(1, peer_name(1)).member(2, peer_name(2)).member(3, peer_name(3))
}

impl Clock for Machine {
    fn now(&self) -> Moment {
        SystemClock.now() + *self.state.skipped.lock()
    }

    fn unix_millis(&self) -> i64 {
        SystemClock.unix_millis() + *self.state.wall_offset_ms.lock()
    }
}

impl Network for Machine {
    fn resolve<'a>(&'a self, name: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        let address = name.parse().ok().or_else(|| self.state.names.lock().get(name).copied());
        Box::pin(async move { Ok(vec![address.ok_or_else(|| io::Error::other("no such name"))?]) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move {
            if let Some(port) = &mut *self.state.closed_port.lock()
                && port.address == address.to_string()
            {
                port.refused_count += 1;
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let mut stream = SystemNetwork.connect(address).await?;
            if !self.state.round_trip.is_zero() {
                stream.reader = delayed(stream.reader, self.state.round_trip);
            }

            let state = self.state.clone();
            let counting_reader = InspectReader::new(stream.reader, move |bytes: &[u8]| {
                state.bytes_received.fetch_add(bytes.len(), Ordering::Relaxed);
            });
            // The writer owns the guard, so dropping the writer silences the reader.
            let gate = Gate::default();
            let reader = gate.guard_reader(Box::new(counting_reader));
            let shut_on_drop = scopeguard::guard(gate, |gate| gate.shut());
            let writer = Box::new(InspectWriter::new(stream.writer, move |_| _ = &shut_on_drop));
            Ok(Stream { reader, writer, ..stream })
        })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        Box::pin(async move {
            let listener = SystemNetwork.listen(address).await?;
            *self.state.last_listened.lock() = listener.address().to_string();
            Ok(listener)
        })
    }
}

/// Delays each read. That is a round trip for a request and its answer, but not for a stream.
fn delayed(reader: Reader, delay: Duration) -> Reader {
    let chunks = ReaderStream::new(reader).then(move |chunk| sleep(delay).map(|()| chunk));
    Box::new(StreamReader::new(Box::pin(chunks)))
}

impl DiskHook for Machine {
    fn before(&self, operation: DiskOperation<'_>, _: &Path) -> io::Result<()> {
        match operation {
            DiskOperation::Sync => self.state.before_fsync(),
            DiskOperation::Write { growth: growth @ 1.., .. } => self.state.check_room(growth),
            _ => Ok(()),
        }
    }
}

impl State {
    fn before_fsync(&self) -> io::Result<()> {
        let mut fsyncs = self.fsyncs.lock();
        self.fsyncs_changed.wait_while(&mut fsyncs, |fsyncs| *fsyncs == Fsyncs::Stall);
        if let Fsyncs::Take(time) = *fsyncs {
            self.fsyncs_changed.wait_for(&mut fsyncs, time);
        }
        if *fsyncs == Fsyncs::Fail {
            return Err(io::Error::other("the disk is broken"));
        }
        Ok(())
    }

    fn check_room(&self, growth: u64) -> io::Result<()> {
        let capacity = self.capacity.lock().clone();
        if capacity
            .is_some_and(|Capacity { data_dir, bytes }| bytes_used(&data_dir) + growth > bytes)
        {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }
}

/// The size of a member's files. A file that vanishes meanwhile counts for nothing.
fn bytes_used(data_dir: &Path) -> u64 {
    let folders = ["paddock", "paddock/log"].map(|name| data_dir.join(name));
    let files = folders.iter().flat_map(std::fs::read_dir).flatten();
    files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum()
}

/// The machines of a cluster of three.
pub struct Machines {
    pub all: [Machine; 3],
}

impl Machines {
    pub fn of(&self, member: ServerId) -> &Machine {
        &self.all[member as usize - 1]
    }

    pub fn set_fsyncs(&self, fsyncs: Fsyncs) {
        for machine in &self.all {
            machine.set_fsyncs(fsyncs);
        }
    }
}

/// A test that fails while the disks stall must not leave their threads blocked.
impl Drop for Machines {
    fn drop(&mut self) {
        self.set_fsyncs(Fsyncs::Work);
    }
}

/// Starts a cluster of three in which each member has a machine of its own.
pub async fn start_on_machines() -> Result<(LocalCluster, Machines)> {
    start_on(Default::default()).await
}

pub async fn start_on(all: [Machine; 3]) -> Result<(LocalCluster, Machines)> {
    let machines = Machines { all };
    let platforms = machines.all.each_ref().map(Machine::platform);
    let cluster = LocalCluster::builder(3)
        .configure(move |id, config| config.platform(platforms[id as usize - 1].clone()))
        .start()
        .await?;
    Ok((cluster, machines))
}
