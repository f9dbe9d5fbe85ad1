//! Parts of the platform that a test can make misbehave.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use paddock_platform::{
    Clock, Disk, DiskLock, File, Gate, Listener, Moment, Network, Platform, Stream, SystemClock,
    SystemDisk, SystemNetwork, Worker,
};
use parking_lot::{Condvar, Mutex};
use tokio_util::io::{InspectReader, InspectWriter};

/// One machine's clock, resolver and disk. Until told otherwise, they are the real ones.
/// Its connections go silent once their sending half is closed, as they do behind some proxies.
#[derive(Clone, Default)]
pub struct Machine(Arc<Settings>);

#[derive(Default)]
struct Settings {
    skipped: Mutex<Duration>,
    wall_offset_ms: Mutex<i64>,
    names: Mutex<BTreeMap<String, SocketAddr>>,
    last_listened: Mutex<String>,
    /// An address that refuses this machine's connections, and how many it has refused.
    refuser: Mutex<Option<(String, usize)>>,
    bytes_received: AtomicUsize,
    /// The directory of a disk with a size, and that size.
    capacity: Mutex<Option<(PathBuf, u64)>>,
    syncs: Mutex<Syncs>,
    syncs_changed: Condvar,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Syncs {
    #[default]
    Work,
    Slow,
    Stall,
    Fail,
}

impl Machine {
    pub fn platform(&self) -> Platform {
        let this = Arc::new(self.clone());
        Platform { network: this.clone(), disk: this.clone(), clock: this, ..Platform::default() }
    }

    /// What a process sees when it wakes from a pause: time has passed, and no timer has fired.
    pub fn skip(&self, time: Duration) {
        *self.0.skipped.lock() += time;
    }

    pub fn set_wall_clock_off_by(&self, millis: i64) {
        *self.0.wall_offset_ms.lock() = millis;
    }

    /// Points a `host:port` at an address. Names that have none fail to resolve.
    pub fn point(&self, name: &str, address: &str) {
        self.0.names.lock().insert(name.into(), address.parse().unwrap());
    }

    pub fn be_refused_by(&self, address: &str) {
        *self.0.refuser.lock() = Some((address.into(), 0));
    }

    /// Ends the refusals, if there have been this many.
    pub fn stop_refusals_after(&self, least: usize) -> bool {
        self.0.refuser.lock().take_if(|(_, refusals)| *refusals >= least).is_some()
    }

    pub fn last_listened(&self) -> String {
        self.0.last_listened.lock().clone()
    }

    /// Files fail to grow once those of the member in `data_dir` take this much.
    pub fn set_capacity(&self, data_dir: &Path, bytes: u64) {
        *self.0.capacity.lock() = Some((data_dir.into(), bytes));
    }

    pub fn bytes_received(&self) -> usize {
        self.0.bytes_received.load(Ordering::Relaxed)
    }

    pub fn set_syncs(&self, syncs: Syncs) {
        *self.0.syncs.lock() = syncs;
        self.0.syncs_changed.notify_all();
    }

    fn wrap(&self, file: io::Result<Arc<dyn File>>) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(FaultyFile(file?, self.clone())))
    }
}

impl Clock for Machine {
    fn now(&self) -> Moment {
        SystemClock.now() + *self.0.skipped.lock()
    }

    fn unix_millis(&self) -> i64 {
        SystemClock.unix_millis() + *self.0.wall_offset_ms.lock()
    }
}

impl Network for Machine {
    fn resolve<'a>(&'a self, name: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        let address = name.parse().ok().or_else(|| self.0.names.lock().get(name).copied());
        Box::pin(async move { Ok(vec![address.ok_or_else(|| io::Error::other("no such name"))?]) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        let settings = self.0.clone();
        let count = move |bytes: &[u8]| {
            _ = settings.bytes_received.fetch_add(bytes.len(), Ordering::Relaxed)
        };
        Box::pin(async move {
            if let Some((refuser, refusals)) = &mut *self.0.refuser.lock()
                && *refuser == address.to_string()
            {
                *refusals += 1;
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let stream = SystemNetwork.connect(address).await?;
            let gate = Gate::default();
            let reader = gate.guard_reader(Box::new(InspectReader::new(stream.reader, count)));
            let silencer = scopeguard::guard(gate, |gate| gate.shut());
            let writer = Box::new(InspectWriter::new(stream.writer, move |_| _ = &silencer));
            Ok(Stream { reader, writer, ..stream })
        })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        let note = |listener: &Arc<dyn Listener>| {
            *self.0.last_listened.lock() = listener.address().to_string()
        };
        Box::pin(async move { SystemNetwork.listen(address).await.inspect(note) })
    }
}

impl Disk for Machine {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.wrap(SystemDisk.create(path))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.wrap(SystemDisk.open(path))
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        SystemDisk.create_dir(dir)
    }

    fn lock(&self, dir: &Path) -> io::Result<DiskLock> {
        SystemDisk.lock(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        SystemDisk.list(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        SystemDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        SystemDisk.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        SystemDisk.sync_dir(dir)
    }

    fn worker(&self, name: &str) -> io::Result<Arc<dyn Worker>> {
        SystemDisk.worker(name)
    }
}

struct FaultyFile(Arc<dyn File>, Machine);

impl File for FaultyFile {
    fn sync(&self) -> io::Result<()> {
        let Settings { syncs, syncs_changed, .. } = &*self.1.0;
        let mut syncs = syncs.lock();
        syncs_changed.wait_while(&mut syncs, |syncs| *syncs == Syncs::Stall);
        if *syncs == Syncs::Slow {
            syncs_changed.wait_for(&mut syncs, Duration::from_millis(20));
        }
        if *syncs == Syncs::Fail {
            Err(io::Error::other("the disk is broken"))
        } else {
            self.0.sync()
        }
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.0.read(offset, len)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let growth = (offset + bytes.len() as u64).saturating_sub(self.size()?);
        let capacity = self.1.0.capacity.lock().clone();
        if capacity.is_some_and(|(data_dir, capacity)| {
            growth > 0 && disk_use(&data_dir) + growth > capacity
        }) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.write(offset, bytes)
    }
}

fn disk_use(data_dir: &Path) -> u64 {
    let files = ["paddock", "paddock/log"]
        .into_iter()
        .flat_map(|name| std::fs::read_dir(data_dir.join(name)));
    files.flatten().filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum()
}

/// A cluster of three, and the machine of each member by its number less one.
pub async fn start_on_machines() -> super::Result<(paddock_server::LocalCluster, [Machine; 3])> {
    let machines = <[Machine; 3]>::default();
    let platforms = machines.clone().map(|machine| machine.platform());
    let builder = paddock_server::LocalCluster::builder(3);
    Ok((
        builder
            .configure(move |id, config| config.platform(platforms[id as usize - 1].clone()))
            .start()
            .await?,
        machines,
    ))
}
