//! Setting up a workload's znodes, and the numbers that name them or that they hold.

use std::str::FromStr;
use std::time::Duration;

use paddock_client::{Client, CreateMode, CreateOptions, ErrorCode};

use crate::process::{Process, retry};

/// All processes move on to a new key after this many think times, which keeps each search small.
const THINK_TIMES_PER_KEY: u128 = 40;

const IDS_PER_PROCESS: u64 = 1_000_000_000;

/// Creates the workload's root, unless another process has done so.
pub async fn ensure_root(process: &Process, client: &Client) {
    ensure_znode(client, &process.root(), "").await;
}

/// Creates the workload's root and these children of it, unless another process has done so.
pub async fn ensure_children(
    process: &Process,
    client: &Client,
    names: impl IntoIterator<Item: std::fmt::Display>,
    data: &str,
) {
    ensure_root(process, client).await;
    for name in names {
        ensure_znode(client, &process.path(name), data).await;
    }
}

pub async fn ensure_znode(client: &Client, path: &str, data: &str) {
    ensure_znode_with(client, path, data, CreateMode::Persistent.into()).await;
}

pub async fn ensure_znode_with(client: &Client, path: &str, data: &str, options: CreateOptions) {
    retry(async || match client.create(path, data, options.clone()).await {
        Err(error) if error.code() != Some(ErrorCode::NodeExists) => Err(error),
        _ => Ok(()),
    })
    .await;
}

/// The key that all processes use at present.
pub fn current_key(process: &Process) -> u64 {
    let think_time = process.pace.max(Duration::from_millis(1));
    let elapsed = process.recorder.now().time();
    (elapsed.as_micros() / (think_time.as_micros() * THINK_TIMES_PER_KEY)) as u64
}

/// Counts up through a range of this process's own, which makes the numbers unique in the run.
pub fn unique_ids(process: &Process) -> impl FnMut() -> u64 {
    let mut last = process.id * IDS_PER_PROCESS;
    move || {
        last += 1;
        last
    }
}

/// A znode's data as a decimal number. An empty znode holds none.
pub fn parse_number<T: FromStr>(data: &[u8]) -> Option<T> {
    str::from_utf8(data).ok()?.parse().ok()
}
