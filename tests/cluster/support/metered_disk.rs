//! A disk that counts the bytes that its files take, and notes every use from a runtime thread.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use paddock_client::Client;
use paddock_platform::Platform;
use paddock_server::{Config, LocalCluster, ServerId};
use paddock_testkit::{DiskHook, DiskOperation, HookedDisk};
use parking_lot::{Condvar, Mutex};

use super::{FIRST_SEGMENT, Result, data_dir_of, soon, until};

/// The real disk, but with fsyncs that do nothing. Clones are the same disk. It knows only the
/// files that were created through it.
#[derive(Clone, Default)]
pub struct MeteredDisk {
    meter: Arc<Meter>,
    names: Arc<Mutex<BTreeMap<PathBuf, Arc<Inode>>>>,
}

#[derive(Default)]
struct Meter {
    bytes: AtomicU64,
    peak_bytes: AtomicU64,
    uses_on_runtime: Mutex<BTreeSet<String>>,
    hold: Mutex<Option<Hold>>,
    hold_changed: Condvar,
}

/// Which writes wait.
struct Hold {
    /// The start of the names of the files.
    prefix: &'static str,
    /// How many writes may still pass.
    passes: usize,
    has_held_one: bool,
}

/// A file's contents, which take room for as long as the file has a name or is open.
struct Inode {
    meter: Arc<Meter>,
    length: AtomicU64,
}

impl Drop for Inode {
    fn drop(&mut self) {
        self.meter.bytes.fetch_sub(*self.length.get_mut(), Ordering::Relaxed);
    }
}

impl Meter {
    fn note(&self, operation: DiskOperation<'_>, path: &Path) {
        if tokio::runtime::Handle::try_current().is_ok() {
            let name = path.file_name().unwrap_or_default().display();
            self.uses_on_runtime.lock().insert(format!("{operation:?} {name}"));
        }
    }

    fn wait_if_held(&self, path: &Path) {
        let name = path.file_name().unwrap().to_str().unwrap();
        let mut guard = self.hold.lock();
        while let Some(hold) = guard.as_mut().filter(|hold| name.starts_with(hold.prefix)) {
            if hold.passes > 0 {
                hold.passes -= 1;
                return;
            }
            hold.has_held_one = true;
            self.hold_changed.wait(&mut guard);
        }
    }
}

impl MeteredDisk {
    pub fn platform(&self) -> Platform {
        HookedDisk::new(self.clone()).without_fsyncs().into_platform()
    }

    /// The most that the files have ever taken together, deleted ones that were open included.
    pub fn peak_bytes(&self) -> u64 {
        self.meter.peak_bytes.load(Ordering::Relaxed)
    }

    /// Each operation that a runtime thread has made, with its file's name.
    pub fn uses_on_runtime(&self) -> BTreeSet<String> {
        self.meter.uses_on_runtime.lock().clone()
    }

    /// Makes writes wait if their file's name begins with `prefix`, until the guard is dropped.
    pub fn hold_writes(&self, prefix: &'static str) -> impl Drop + use<> {
        *self.meter.hold.lock() = Some(Hold { prefix, passes: 0, has_held_one: false });
        scopeguard::guard(self.meter.clone(), |meter| {
            *meter.hold.lock() = None;
            meter.hold_changed.notify_all();
        })
    }

    pub fn has_held_a_write(&self) -> bool {
        self.meter.hold.lock().as_ref().is_some_and(|hold| hold.has_held_one)
    }

    /// Lets a few held writes through, so that the disk is slow and not hung.
    pub fn pass_writes(&self, count: usize) {
        self.meter.hold.lock().as_mut().unwrap().passes = count;
        self.meter.hold_changed.notify_all();
    }
}

impl DiskHook for MeteredDisk {
    fn before(&self, operation: DiskOperation<'_>, path: &Path) -> io::Result<()> {
        self.meter.note(operation, path);
        let mut names = self.names.lock();
        if operation == DiskOperation::Remove {
            names.remove(path);
        } else if let DiskOperation::Rename { to } = operation
            && let Some(inode) = names.remove(path)
        {
            names.insert(to.into(), inode);
        }
        Ok(())
    }

    fn for_file(&self, path: &Path) -> Option<Arc<dyn DiskHook>> {
        let new_inode = || Arc::new(Inode { meter: self.meter.clone(), length: 0.into() });
        Some(self.names.lock().entry(path.into()).or_insert_with(new_inode).clone())
    }
}

impl DiskHook for Inode {
    fn before(&self, operation: DiskOperation<'_>, path: &Path) -> io::Result<()> {
        let Self { meter, length } = self;
        meter.note(operation, path);
        if let DiskOperation::Write { end, .. } = operation {
            meter.wait_if_held(path);
            let growth = end.saturating_sub(length.fetch_max(end, Ordering::Relaxed));
            let total = meter.bytes.fetch_add(growth, Ordering::Relaxed) + growth;
            meter.peak_bytes.fetch_max(total, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// The disks of a cluster of three.
#[derive(Clone, Default)]
pub struct MeteredDisks {
    pub all: [MeteredDisk; 3],
}

impl MeteredDisks {
    pub fn of(&self, member: ServerId) -> &MeteredDisk {
        &self.all[member as usize - 1]
    }

    /// Starts a cluster on these disks, whose member `n` keeps its data in `data_dir/n`.
    pub async fn start_cluster(
        &self,
        data_dir: &Path,
        configure: fn(Config) -> Config,
    ) -> Result<LocalCluster> {
        let disks = self.clone();
        let builder = LocalCluster::builder(3)
            .data_dir(data_dir)
            .configure(move |id, config| configure(config).platform(disks.of(id).platform()));
        Ok(soon(builder.start()).await?)
    }
}

/// Writes values of this length until no running member has the start of the log any more.
pub async fn write_until_purged(cluster: &LocalCluster, client: &Client, value_bytes: usize) {
    until(async || {
        client.set("/", vec![0; value_bytes]).await.unwrap();
        let mut running = cluster.ids().filter(|id| cluster.server(*id).is_ok());
        !running.any(|id| data_dir_of(cluster, id).join("paddock/log").join(FIRST_SEGMENT).exists())
    })
    .await;
}
