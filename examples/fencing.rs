//! Protects a resource outside the cluster from a holder that has lost its lock without noticing.
//!
//! Run it with `cargo run --example fencing`. In a database, the same check is one statement:
//! `UPDATE t SET value = $1, token = $2 WHERE id = $3 AND token <= $2`.

use anyhow::{Result, ensure};
use paddock_client::Client;
use paddock_server::LocalCluster;

/// A stand-in for a database or an object store, which remembers the highest token that it has
/// seen.
#[derive(Default)]
struct Storage {
    highest_token: u64,
    value: String,
}

impl Storage {
    /// Stores the value, unless a later holder of the lock has already written.
    fn write(&mut self, token: u64, value: &str) -> Result<()> {
        ensure!(token >= self.highest_token, "token {token} is older than {}", self.highest_token);
        self.highest_token = token;
        self.value = value.into();
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let cluster = LocalCluster::start(3).await?;
    let mut storage = Storage::default();

    // The slow worker connects through a link that can be cut, so that it hears nothing of its
    // loss.
    let link = cluster.link().await?;
    let slow = Client::connect(&link.connect_string()).await?;
    let slow_guard = slow.fair_lock("/locks/storage").lock().await?;
    ensure!(slow_guard.is_held());
    println!("the slow worker checks that it holds the lock, and then stalls");
    link.cut();
    // Expiring the session by force stands for a stall that outlasts the session timeout.
    cluster.expire_session(slow.session_id()).await?;

    let quick = Client::connect(&cluster.connect_string()).await?;
    let lock = quick.fair_lock("/locks/storage");
    lock.run(async |guard| storage.write(guard.fencing_token(), "fresh")).await??;
    println!("the quick worker takes the lock, and writes");

    if let Err(error) = storage.write(slow_guard.fencing_token(), "stale") {
        println!("the slow worker wakes and writes, and the storage refuses: {error}");
    }
    ensure!(storage.value == "fresh", "the stale write got through");
    cluster.shutdown().await;
    Ok(())
}
