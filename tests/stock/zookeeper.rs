//! One server of Debian's ZooKeeper, which a test can kill and start again on the same files.

use std::path::PathBuf;
use std::process::Stdio;

use paddock_testkit::{Ensemble, Process, words, zookeeper};
use tokio::process::Command;

use crate::support::{Result, until};

const COMMON_SETTINGS: &str = "extendedTypesEnabled=true\nmaxClientCnxns=0\nforceSync=no\n";

pub struct ZooKeeper {
    pub address: String,
    /// The `dataDir`, which holds the snapshots.
    pub data_dir: PathBuf,
    /// The `dataLogDir`, which holds the transaction logs.
    pub log_dir: PathBuf,
    command: Command,
    /// This field comes before the files, so that the server is killed before they are deleted.
    process: Option<Process>,
    _files: Ensemble,
}

impl ZooKeeper {
    /// Starts a standalone server that keeps its logs apart from its snapshots, and never deletes
    /// containers or TTL znodes. `settings` are more lines for its `zoo.cfg`.
    pub async fn standalone(settings: &str) -> Result<Self> {
        let files = Ensemble::new(1)?;
        let data_dir = files.dir(0).join("data");
        let log_dir = files.dir(0).join("logs");
        let settings = format!(
            "dataDir={}\ndataLogDir={}\n{COMMON_SETTINGS}{settings}",
            data_dir.display(),
            log_dir.display(),
        );
        files.write_config_with_peers(0, &settings, &[])?;
        let mut server = Self::stopped(files, "-Dznode.container.checkIntervalMs=100000000")?;
        server.data_dir = data_dir;
        server.log_dir = log_dir;
        server.start().await?;
        Ok(server)
    }

    /// Sets up an ensemble of one, without starting it. Unlike a standalone server, it begins a new
    /// epoch at each start. `charset` is the JVM's default.
    pub fn ensemble_of_one(settings: &str, charset: &str) -> Result<Self> {
        let files = Ensemble::new(1)?;
        let settings = format!(
            "standaloneEnabled=false\ninitLimit=10\nsyncLimit=10\npreAllocSize=256\n\
             {COMMON_SETTINGS}{settings}"
        );
        files.write_config(0, &settings)?;
        Self::stopped(files, &format!("-Dfile.encoding={charset}"))
    }

    fn stopped(files: Ensemble, jvm_option: &str) -> Result<Self> {
        let mut command = zookeeper::command(&[jvm_option], &files.config_path(0))?;
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self {
            address: files.connect_string(),
            data_dir: files.dir(0),
            log_dir: files.dir(0),
            command,
            process: None,
            _files: files,
        })
    }

    /// Starts the server, and waits until it serves clients.
    pub async fn start(&mut self) -> Result<()> {
        self.process = Some(Process::spawn(&mut self.command)?);
        until(async || words::mode(&self.address).await.is_some()).await;
        Ok(())
    }

    pub async fn kill(&mut self) -> Result<()> {
        self.process.take().expect("the server was started").kill().await
    }
}
