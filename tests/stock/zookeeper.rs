//! Debian's ZooKeeper, as one standalone server.

use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};

use crate::support::raw::word;
use crate::support::{Result, until};

pub struct ZooKeeper {
    pub address: String,
    process: Child,
    data: TempDir,
}

impl ZooKeeper {
    pub async fn start() -> Result<Self> {
        Self::start_with("").await
    }

    /// `settings` are more lines for its `zoo.cfg`. It never sweeps containers or TTL nodes.
    pub async fn start_with(settings: &str) -> Result<Self> {
        // Bound but not listening, it keeps the port from everyone but a server that names it.
        let reservation = TcpSocket::new_v4()?;
        reservation.set_reuseaddr(true)?;
        reservation.bind("127.0.0.1:0".parse()?)?;
        let (address, data) = (reservation.local_addr()?, TempDir::new()?);
        let config = format!(
            "dataDir={0}/data\ndataLogDir={0}/logs\nclientPort={1}\nclientPortAddress=127.0.0.1\nadmin.enableServer=false\n\
             extendedTypesEnabled=true\nmaxClientCnxns=0\nforceSync=no\n{settings}",
            data.path().display(),
            address.port(),
        );
        std::fs::write(data.path().join("zoo.cfg"), config)?;
        let mut java = Command::new("java");
        java.args([
            "-Dznode.container.checkIntervalMs=100000000",
            "-cp",
            "/usr/share/java/zookeeper.jar",
        ]);
        java.arg("org.apache.zookeeper.server.ZooKeeperServerMain")
            .arg(data.path().join("zoo.cfg"));
        let process =
            java.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        let address = address.to_string();
        // A ZooKeeper that is still starting may take a connection and never close it.
        let probe = || tokio::time::timeout(Duration::from_secs(1), word(&address, "srvr"));
        until(async || matches!(probe().await, Ok(Ok(answer)) if answer.contains("Mode"))).await;
        Ok(Self { address, process, data })
    }

    /// Kills it, and returns the directory that holds its `data` and `logs`.
    pub async fn kill(mut self) -> Result<TempDir> {
        self.process.kill().await?;
        Ok(self.data)
    }
}
