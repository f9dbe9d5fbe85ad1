//! Writers keep a ledger while an operator takes backups. When every other check of the run is
//! done, the cluster is replaced by one that is restored from one of those backups.
//!
//! A restore rightly loses the later writes of all workloads, which is why it comes last. It needs
//! the cluster, so the runner performs it, through a [`Drill`].

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use futures_util::future::{join, join_all, try_join_all};
use paddock_client::{Client, CreateMode, Error, LockGuard, StepResult};
use paddock_server::{NewCluster, inspect_backup};
use tempfile::{NamedTempFile, tempdir};
use tokio::time::{sleep, timeout};

use super::workload::{Category, NO_FINAL_PHASE, Workload};
use super::znodes::ensure_children;
use crate::checkers::lock::Belief;
use crate::checkers::restore::{Ledger, check};
use crate::cluster::{ADMIN_TOKEN, Cluster};
use crate::fabric::Endpoint;
use crate::history::NO_KEY;
use crate::process::{Process, retry};
use crate::timing::RECOVERY_LIMIT;

pub const RESTORE: Workload = Workload {
    name: "restore",
    category: Category::SimulationOnly,
    concurrency: 2,
    main_phase: |process| Box::pin(keep_ledger(process)),
    final_phase: NO_FINAL_PHASE,
    checker: check,
};

const LEDGER: &str = "ledger";
const LOCK: &str = "lock";

const MAX_TIME_BETWEEN_BACKUPS: Duration = Duration::from_secs(2);

/// A restored cluster waits this long for leases that its backup cannot know of.
const LONGEST_LEASE: Duration = Duration::from_secs(60);

const GUARD_POLL_INTERVAL: Duration = Duration::from_millis(20);
const HAS_TEMPORARY_FILES: &str = "the harness can use the directory for temporary files";

async fn keep_ledger(process: &Process) {
    let client = process.connect().await;
    ensure_children(process, &client, [LEDGER], "").await;
    let ledger = process.path(LEDGER);
    // Backups have this znode for as long as the session lasts, and a restore must drop it.
    let ephemeral = format!("{ledger}/session-{}", process.id);
    client.create(&ephemeral, "", CreateMode::Ephemeral).await.ok();
    let mut count = 0;
    while process.think().await {
        count += 1;
        let name = format!("{}-{count}", process.id);
        let invocation = process.invoke("write", NO_KEY, &name);
        let entry = format!("{ledger}/{name}");
        let write = client.transaction().create(&entry, "", CreateMode::Persistent);
        let results = write.set(&ledger, &name).commit().await;
        invocation.complete(results.map(|results| match results.last() {
            Some(StepResult::Set(stat)) => Some(stat.mzxid.0),
            _ => None,
        }));
    }
}

/// The backups and the restore.
pub struct Drill {
    operator: Process,
    /// This process holds a lock of the old cluster.
    holder: Process,
    /// The backup that will be restored.
    backup: Option<NamedTempFile>,
}

impl Drill {
    pub fn new(mut create_process: impl FnMut() -> Process) -> Self {
        Self { operator: create_process(), holder: create_process(), backup: None }
    }

    /// Takes backups until the run's time is up, and keeps a random one.
    pub async fn take_backups(&mut self) {
        let mut count = 0;
        loop {
            let pause = self.operator.random_time(MAX_TIME_BETWEEN_BACKUPS);
            if !self.operator.recorder.sleep_while_running(pause).await {
                return;
            }
            if let Some(backup) = take_backup(&self.operator).await {
                count += 1;
                if self.operator.one_in(count) {
                    self.backup = Some(backup);
                }
            }
        }
    }

    /// Replaces a healthy cluster as `docs/operations.md` says, and reads the new one.
    pub async fn restore(self, cluster: &impl Cluster) {
        let Self { operator, holder, backup } = self;
        let drill = async {
            let backup = match backup {
                Some(backup) => backup,
                None => retry(async || take_backup(&operator).await.ok_or(())).await,
            };
            let old_client = operator.connect().await;
            let guard = take_lock_and_lose_touch(&holder, cluster).await;
            let new_cluster = async {
                replace_cluster(&operator, cluster, &backup).await;
                use_new_cluster(&operator, &old_client).await;
            };
            join(hold(&holder, &guard), new_cluster).await;
        };
        // The checker sees how far a drill has come that runs out of time.
        timeout(LONGEST_LEASE + 2 * RECOVERY_LIMIT, drill).await.ok();
    }
}

async fn take_backup(process: &Process) -> Option<NamedTempFile> {
    let member = process.random_index(process.hosts.len());
    let admin = Client::builder().platform(process.platform.clone()).admin(&process.hosts[member]);
    let admin = admin.expect("an address is a connect string").token(ADMIN_TOKEN);
    let invocation = process.invoke("backup", member as u64, ());
    let mut bytes = Vec::new();
    let taken = admin.backup(|part, _| {
        bytes.extend_from_slice(part);
        Ok(())
    });
    if let Err(error) = taken.await {
        invocation.fail(error);
        return None;
    }
    // The library reads a backup only from a real file.
    let file = NamedTempFile::new().expect(HAS_TEMPORARY_FILES);
    fs::write(&file, bytes).expect(HAS_TEMPORARY_FILES);
    let reach = inspect_backup(file.path()).ok().map(|backup| backup.zxid.0);
    invocation.ok(reach);
    reach.map(|_| file)
}

/// The session is younger than the backup. Its client is then cut off, because it would give up its
/// lock if it reached the new cluster.
async fn take_lock_and_lose_touch(process: &Process, cluster: &impl Cluster) -> LockGuard {
    let session_timeout = LONGEST_LEASE / (1 + process.random_below(8) as u32);
    let builder = Client::builder().platform(process.platform.clone());
    let builder = builder.session_timeout(session_timeout);
    let client = retry(async || builder.clone().connect(&process.hosts.join(",")).await).await;
    let lock = client.fair_lock(&process.path(LOCK));
    let guard = retry(async || lock.lock().await).await;
    for member in (0..cluster.size()).map(Endpoint::Member) {
        let client = Endpoint::Client(process.id);
        cluster.fabric().link((client, member)).gate.shut();
        cluster.fabric().link((member, client)).gate.shut();
    }
    guard
}

async fn hold(process: &Process, guard: &LockGuard) {
    let invocation = process.invoke("hold", NO_KEY, guard.fencing_token());
    let mut until = process.recorder.now();
    let loss = loop {
        if let Err(loss) = guard.renew() {
            break loss;
        }
        until = process.recorder.now();
        sleep(GUARD_POLL_INTERVAL).await;
    };
    invocation.ok(Belief { until, shared: false, loss: Some(loss.to_string()) });
}

async fn replace_cluster(process: &Process, cluster: &impl Cluster, backup: &NamedTempFile) {
    let members = || 0..cluster.size();
    let invocation = process.invoke("restore", NO_KEY, ());
    join_all(members().map(|member| cluster.kill(member))).await;
    members().for_each(|member| cluster.erase(member));
    let data_dir = tempdir().expect(HAS_TEMPORARY_FILES);
    let restored = NewCluster::new(data_dir.path()).restore(backup.path());
    invocation.ok(restored.expect("a backup that can be inspected can be restored").zxid.0);
    cluster.copy_data_dir(data_dir.path(), process.random_index(cluster.size()));
    join_all(members().map(|member| cluster.start(member))).await;

    // A member crashes in the bootstrap, or soon after it.
    sleep(process.random_time(Duration::from_secs(1))).await;
    let victim = process.random_index(cluster.size());
    cluster.kill(victim).await;
    cluster.start(victim).await;
}

/// The client of the old cluster must move to the new one by itself.
async fn use_new_cluster(process: &Process, old_client: &Client) {
    let invocation = process.invoke("open", NO_KEY, ());
    let client = process.connect().await;
    invocation.ok(());
    // A backup may be older than the ledger.
    ensure_children(process, &client, [LEDGER], "").await;

    let lock = old_client.fair_lock(&process.path(LOCK));
    let invocation = process.invoke("acquire", NO_KEY, ());
    invocation.ok(retry(async || lock.lock().await).await.fencing_token());

    for (member, host) in process.hosts.iter().enumerate() {
        let invocation = process.invoke("final", member as u64, ());
        let builder = Client::builder().platform(process.platform.clone());
        let client = retry(async || builder.clone().connect(host).await).await;
        invocation.ok(retry(async || read_ledger(&client, &process.path(LEDGER)).await).await);
    }
}

async fn read_ledger(client: &Client, path: &str) -> Result<Ledger, Error> {
    let (last, stat) = client.get(path).await?;
    let local = client.local_reads();
    let reads = local.children(path).await?.into_iter().map(async |name| {
        let (_, stat) = local.get(&format!("{path}/{name}")).await?;
        Ok::<_, Error>((name, stat.czxid.0))
    });
    let entries = BTreeMap::from_iter(try_join_all(reads).await?);
    let last = String::from_utf8_lossy(&last).into();
    Ok(Ledger { last, version: stat.version as usize, entries })
}
