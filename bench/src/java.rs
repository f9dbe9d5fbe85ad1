//! Work that goes through ZooKeeper's own Java client, or Curator.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::measure::Measurement;
use crate::work::Job;

pub const JARS: [&str; 6] =
    ["zookeeper", "curator-client", "curator-framework", "curator-recipes", "guava", "slf4j-nop"];

pub fn jar(name: &str) -> String {
    format!("/usr/share/java/{name}.jar")
}

/// `kind` is one that `Load.java` knows.
pub async fn run(
    kind: &str,
    Job { addresses, root, shape }: &Job<'_>,
    time: Duration,
) -> Result<Measurement> {
    let dir = tempfile::tempdir()?;
    std::fs::write(dir.path().join("Load.java"), include_str!("Load.java"))?;
    let hosts = Vec::from_iter(addresses.iter().map(ToString::to_string)).join(",");
    let mut java = Command::new("java");
    java.args([
        "-XX:+UseParallelGC",
        "-cp",
        &JARS.map(jar).join(":"),
        "Load.java",
        kind,
        &hosts,
        root,
    ]);
    java.args(
        [shape.connections, shape.depth, time.as_millis() as usize]
            .map(|number| number.to_string()),
    );
    let output = java.current_dir(&dir).kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "Java failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}
