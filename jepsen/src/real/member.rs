//! This binary as a member: the shipped server, which also obeys orders on its standard input.

use std::path::Path;

use anyhow::Result;
use paddock_server::{Config, Server};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::world::Order;

/// Small, so that members that were down need snapshots.
const SNAPSHOT_AFTER_BYTES: u64 = 256 << 10;

/// Runs until its input ends, so it never outlives the harness.
pub async fn serve(config: &Path) -> Result<()> {
    let server =
        Server::start(Config::from_file(config)?.snapshot_after_bytes(SNAPSHOT_AFTER_BYTES))
            .await?;
    let obey = async {
        let mut orders = BufReader::new(tokio::io::stdin()).lines();
        while let Some(line) = orders.next_line().await? {
            let done = serde_json::from_str::<Order>(&line)?.obey(&server).await;
            println!("{}", serde_json::to_string(&done)?);
        }
        Ok(())
    };
    tokio::select! {
        result = obey => result,
        error = server.failed() => Err(error.into()),
    }
}
