//! Debian's ZooKeeper. An [`Ensemble`](crate::Ensemble) writes its files.

use std::path::Path;

use anyhow::{Result, ensure};
use tokio::process::Command;

/// The path at which Debian installs the Java library `name`, such as `zookeeper` or `guava`.
pub fn jar(name: &str) -> String {
    format!("/usr/share/java/{name}.jar")
}

/// The command that runs one ZooKeeper server from the `zoo.cfg` at `config`.
///
/// The server is standalone if the file has no `server.N` lines. Its admin server is off, because
/// every server on the machine would want port 8080 for it. Run the command with
/// [`Process`](crate::Process), and wait until [`words::mode`](crate::words::mode) has an answer.
///
/// # Errors
/// If ZooKeeper is not installed.
pub fn command(jvm_options: &[&str], config: &Path) -> Result<Command> {
    // The jar's manifest names the rest of the class path.
    let jar = jar("zookeeper");
    ensure!(Path::new(&jar).exists(), "there is no {jar}; install Debian's package `zookeeper`");
    let mut java = Command::new("java");
    java.args(jvm_options)
        .args(["-Dzookeeper.admin.enableServer=false", "-cp", &jar])
        .arg("org.apache.zookeeper.server.quorum.QuorumPeerMain")
        .arg(config);
    Ok(java)
}
