//! This binary as a member: the shipped server, which also answers admin requests. Requests arrive
//! on standard input and replies go to standard output, as one line of JSON each.

use std::path::Path;

use anyhow::Result;
use paddock_server::{Config, Server};
use paddock_testkit::HookedDisk;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::slow_disk::SlowDisk;
use crate::cluster::{ADMIN_TOKEN, AdminRequest};

/// The threshold is small, so that a member that was down needs a snapshot to catch up.
const SNAPSHOT_AFTER_BYTES: u64 = 256 << 10;

/// Serves until standard input ends, so that a member never outlives the harness.
pub async fn serve_as_member(config: &Path) -> Result<()> {
    let platform = HookedDisk::new(SlowDisk::of(config)).into_platform();
    let config = Config::from_file(config)?
        .snapshot_after_bytes(SNAPSHOT_AFTER_BYTES)
        .admin_token(ADMIN_TOKEN)
        .four_letter_words(["*"])
        .on_callers_runtime()
        .log_openraft()
        .platform(platform);
    let server = Server::start(config).await?;
    tokio::select! {
        result = answer_admin_requests(&server) => result,
        error = server.failed() => Err(error.into()),
    }
}

async fn answer_admin_requests(server: &Server) -> Result<()> {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let request: AdminRequest = serde_json::from_str(&line)?;
        let reply = request.execute(server).await;
        println!("{}", serde_json::to_string(&reply)?);
    }
    Ok(())
}
