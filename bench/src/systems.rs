//! Starts the systems under test: three processes each, from the same `zoo.cfg` files.

use std::fmt::Write;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::bare::Connection;

const MEMBERS: usize = 3;
const START_WITHIN: Duration = Duration::from_secs(60);

/// Where Debian's `zookeeper` package puts it. The jar names the rest of its class path.
const ZOOKEEPER_JAR: &str = "/usr/share/java/zookeeper.jar";

pub struct Cluster {
    pub addresses: Vec<SocketAddr>,
    _processes: Vec<Child>,
    _data: TempDir,
}

impl Cluster {
    pub async fn paddock(binary: &Path) -> Result<Self> {
        let started = Self::start(|| {
            let mut command = Command::new(binary);
            command.args(["serve", "--config"]);
            command
        });
        started.await.with_context(|| {
            format!("cannot start {binary:?}; build it with `cargo build --release`")
        })
    }

    /// Gives nothing if it is not installed.
    pub async fn zookeeper() -> Result<Option<Self>> {
        if !Path::new(ZOOKEEPER_JAR).exists() {
            eprintln!(
                "ZooKeeper is missing, so it is left out; install Debian's package `zookeeper`"
            );
            return Ok(None);
        }
        let started = Self::start(|| {
            let mut command = Command::new("java");
            command.args(["-Xmx2g", "-XX:+UseParallelGC", "-cp", ZOOKEEPER_JAR]);
            command.arg("org.apache.zookeeper.server.quorum.QuorumPeerMain");
            command
        });
        started.await.map(Some).context("cannot start ZooKeeper")
    }

    /// `command` is given the path of a `zoo.cfg` as its last argument.
    async fn start(command: impl Fn() -> Command) -> Result<Self> {
        let data = TempDir::with_prefix("paddock-bench-")?;
        let sockets = (0..3 * MEMBERS).map(|_| TcpListener::bind("127.0.0.1:0"));
        let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
        let free =
            sockets.into_iter().map(|socket| socket.local_addr()).collect::<Result<Vec<_>, _>>()?;
        let (addresses, between_members) = free.split_at(MEMBERS);

        // ZooKeeper's sample settings, with TTL nodes and no limit on connections from one address.
        let mut shared = "tickTime=2000\ninitLimit=10\nsyncLimit=5\nmaxClientCnxns=0\n\
                          admin.enableServer=false\nextendedTypesEnabled=true\nclientPortAddress=127.0.0.1\n"
            .to_owned();
        for (id, ports) in (1..).zip(between_members.chunks(2)) {
            writeln!(shared, "server.{id}={}:{}", ports[0], ports[1].port())?;
        }
        let mut processes = Vec::new();
        for (id, address) in (1..).zip(addresses) {
            let dir = data.path().join(id.to_string());
            fs::create_dir(&dir)?;
            fs::write(dir.join("myid"), id.to_string())?;
            let own = format!("dataDir={}\nclientPort={}\n", dir.display(), address.port());
            fs::write(dir.join("zoo.cfg"), [&*shared, &own].concat())?;
            let log = fs::File::create(dir.join("log"))?;
            let mut command = command();
            command.arg(dir.join("zoo.cfg")).stdout(log.try_clone()?).stderr(log);
            processes.push(command.kill_on_drop(true).spawn()?);
        }
        let serving = async {
            for address in addresses {
                while Connection::open(*address).await.is_err() {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        };
        tokio::time::timeout(START_WITHIN, serving).await.context("its members do not serve")?;
        Ok(Self { addresses: addresses.into(), _processes: processes, _data: data })
    }
}
