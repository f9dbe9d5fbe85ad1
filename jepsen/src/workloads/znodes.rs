//! Setting up a workload's znodes, and reading the numbers that they hold.

use std::str::FromStr;

use paddock_client::{Client, CreateMode, ErrorCode};

use crate::process::{Process, retry};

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
    retry(async || match client.create(path, data, CreateMode::Persistent).await {
        Err(error) if error.code() != Some(ErrorCode::NodeExists) => Err(error),
        _ => Ok(()),
    })
    .await;
}

/// A znode's data as a decimal number. An empty znode holds none.
pub fn parse_number<T: FromStr>(data: &[u8]) -> Option<T> {
    str::from_utf8(data).ok()?.parse().ok()
}
