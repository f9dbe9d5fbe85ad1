//! The probes that show how soon service returns. Each stays with one member, and keeps writing and
//! reading a znode of its own. The nemesis leaves these clients alone.

use std::time::Duration;

use paddock_client::Client;
use tokio::time::sleep;

use super::workload::{Category, NO_FINAL_PHASE, Workload};
use super::znodes::ensure_znode;
use crate::checkers::service::check;
use crate::history::SERVICE;
use crate::process::{Process, retry};

/// Every run of Paddock has this workload beside the chosen ones, with one process for each member.
/// Its main phase goes on until the last fault has been healed, when the runner ends it.
pub const PROBES: Workload = Workload {
    name: SERVICE,
    category: Category::PaddockOnly,
    concurrency: 1,
    main_phase: |process| Box::pin(probe(process)),
    final_phase: NO_FINAL_PHASE,
    checker: check,
};

/// A probe's session timeout and deadline. They outlast any wait that is allowed.
const PATIENCE: Duration = Duration::from_secs(60);

/// The probes are slow, so that the chosen workloads still make most of the log.
const MAX_PAUSE: Duration = Duration::from_millis(400);

async fn probe(process: &Process) {
    let member = process.index;
    let builder = Client::builder()
        .platform(process.platform.clone())
        .session_timeout(PATIENCE)
        .connect_timeout(PATIENCE)
        .deadline(PATIENCE);
    let host = &process.hosts[member as usize];
    let client = retry(async || builder.clone().connect(host).await).await;
    let path = format!("{}-{member}", process.root());
    ensure_znode(&client, &path, "").await;
    loop {
        perform(process, "write", async || client.set(&path, "").await.map(drop)).await;
        perform(process, "read", async || client.get(&path).await.map(drop)).await;
        sleep(process.random_time(MAX_PAUSE)).await;
    }
}

/// Repeats an operation until it succeeds, so each successful read follows a successful write.
async fn perform(
    process: &Process,
    f: &str,
    operation: impl AsyncFn() -> Result<(), paddock_client::Error>,
) {
    retry(async || {
        let invocation = process.invoke(f, process.index, ());
        let result = operation().await;
        let outcome = if result.is_ok() { Ok(()) } else { Err(()) };
        invocation.complete(result);
        outcome
    })
    .await;
}
