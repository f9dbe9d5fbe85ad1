//! Loads from ZooKeeper's own Java client and from Curator. `Load.java` generates and measures
//! them.

use anyhow::{Result, ensure};
use paddock_testkit::zookeeper::jar;
use tokio::process::Command;

use super::round::Round;
use crate::meter::Measurement;

const LIBRARIES: [&str; 6] =
    ["zookeeper", "curator-client", "curator-framework", "curator-recipes", "guava", "slf4j-nop"];

/// The loads that `Load.java` knows.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum JavaCall {
    Get,
    Set,
    /// Curator's `InterProcessMutex`.
    Mutex,
}

pub fn class_path() -> Vec<String> {
    LIBRARIES.map(jar).into()
}

pub async fn run(call: JavaCall, round: &Round<'_>) -> Result<Measurement> {
    // Java runs a single source file without a separate compile step.
    let dir = tempfile::tempdir()?;
    std::fs::write(dir.path().join("Load.java"), include_str!("Load.java"))?;
    let hosts: Vec<_> = round.addresses.iter().map(ToString::to_string).collect();
    let output = Command::new("java")
        .args(["-XX:+UseParallelGC", "-cp", &class_path().join(":"), "Load.java"])
        .arg(call.to_string())
        .arg(hosts.join(","))
        .arg(&round.root)
        .arg(round.shape.connections.to_string())
        .arg(round.shape.depth.to_string())
        .arg(round.time.as_millis().to_string())
        .current_dir(&dir)
        .kill_on_drop(true)
        .output()
        .await?;
    ensure!(output.status.success(), "Java failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}
