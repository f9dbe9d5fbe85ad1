//! Debian's ZooKeeper as an ensemble of one, which begins a new epoch at each start.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};

use crate::support::raw::word;
use crate::support::{Result, until};

pub struct Ensemble {
    pub address: String,
    process: Option<Child>,
    charset: &'static str,
    data: TempDir,
    /// Bound but not listening, they keep the ports from everyone but a server that names them.
    _reservations: [TcpSocket; 3],
}

impl Ensemble {
    /// `settings` are more lines for its `zoo.cfg`, and `charset` is the JVM's default.
    pub fn new(settings: &str, charset: &'static str) -> Result<Self> {
        let reservations = [reserve_port()?, reserve_port()?, reserve_port()?];
        let address = reservations[0].local_addr()?.to_string();
        let quorum_address = reservations[1].local_addr()?;
        let election_port = reservations[2].local_addr()?.port();
        let data = TempDir::new()?;
        let config = format!(
            "dataDir={}\nserver.1={quorum_address}:{election_port};{address}\n\
             standaloneEnabled=false\ninitLimit=10\nsyncLimit=10\nadmin.enableServer=false\n\
             extendedTypesEnabled=true\nmaxClientCnxns=0\nforceSync=no\npreAllocSize=256\n{settings}",
            data.path().display(),
        );
        fs::write(data.path().join("zoo.cfg"), config)?;
        fs::write(data.path().join("myid"), "1")?;
        Ok(Self { address, process: None, charset, data, _reservations: reservations })
    }

    /// Its `dataDir`, which holds the logs too.
    pub fn dir(&self) -> &Path {
        self.data.path()
    }

    pub async fn start(&mut self) -> Result<()> {
        let mut java = Command::new("java");
        java.arg(format!("-Dfile.encoding={}", self.charset))
            .args(["-cp", "/usr/share/java/zookeeper.jar"])
            .arg("org.apache.zookeeper.server.quorum.QuorumPeerMain")
            .arg(self.dir().join("zoo.cfg"));
        self.process =
            Some(java.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?);
        // A ZooKeeper that is still starting may take a connection and never close it.
        let probe = || tokio::time::timeout(Duration::from_secs(1), word(&self.address, "srvr"));
        until(async || matches!(probe().await, Ok(Ok(answer)) if answer.contains("leader"))).await;
        Ok(())
    }

    pub async fn kill(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.kill().await?;
        }
        Ok(())
    }
}

fn reserve_port() -> Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind("127.0.0.1:0".parse()?)?;
    Ok(socket)
}
