//! A running cluster of one system. Members are named by their indexes in [`Cluster::addresses`].

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use paddock_client::Client;
use paddock_proto::admin::Status;
use paddock_testkit::{Ensemble, Process, words};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::launch::prepare_member;
use super::procfs;
use super::system::{Environment, System};
use crate::clients::etcd::Etcd;
use crate::clients::raw::Connection;
use crate::clients::redis::Redis;

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A ZooKeeper that is starting may accept a connection and never answer it.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// The interval is short, because the time that a member takes to start is one of the figures.
const PROBE_INTERVAL: Duration = Duration::from_millis(5);

/// Dropping a cluster kills the members that it started, and then removes their data.
pub struct Cluster {
    pub system: System,
    pub addresses: Vec<SocketAddr>,
    members: Vec<MemberProcess>,
    _ensemble: Option<Ensemble>,
}

struct MemberProcess {
    command: Command,
    /// The leader of a process group, so that signals also reach a server that runs under strace.
    process: Process,
}

impl Cluster {
    /// Servers that were started elsewhere. They can be loaded, but not signalled or observed in
    /// `/proc`.
    pub fn external(system: System, addresses: &[SocketAddr]) -> Self {
        Self { system, addresses: addresses.into(), members: Vec::new(), _ensemble: None }
    }

    /// Starts a new cluster, and waits until every member serves.
    pub async fn start(system: &System, environment: Environment) -> Result<Self> {
        let size = match (system, environment) {
            (System::Redis, _) => 1,
            (_, Environment::FiveMembers) => 5,
            _ => 3,
        };
        let ensemble = Ensemble::new(size)?;
        let mut members = Vec::new();
        for index in 0..size {
            let mut command = prepare_member(system, environment, &ensemble, index)?;
            let process = Process::spawn_group(&mut command)
                .with_context(|| format!("cannot start {system}; is it built?"))?;
            members.push(MemberProcess { command, process });
        }
        let addresses = ensemble.client_addresses();
        let cluster =
            Self { system: system.clone(), addresses, members, _ensemble: Some(ensemble) };
        for index in 0..size {
            cluster.wait_until_serving(index).await?;
        }
        Ok(cluster)
    }

    pub fn signal(&self, index: usize, signal: Signal) -> Result<()> {
        self.members[index].process.signal(signal)
    }

    /// Kills a member and starts it again. Returns the time from that start until it serves.
    pub async fn restart(&mut self, index: usize) -> Result<Duration> {
        let member = &mut self.members[index];
        member.process.kill().await?;
        let began = Instant::now();
        member.process = Process::spawn_group(&mut member.command)?;
        self.wait_until_serving(index).await?;
        Ok(began.elapsed())
    }

    /// The leader of a Paddock or ZooKeeper cluster.
    pub async fn leader(&self) -> Result<usize> {
        for (index, address) in self.addresses.iter().enumerate() {
            let answer = words::ask(&address.to_string(), "srvr").await;
            if answer.is_ok_and(|answer| answer.contains("Mode: leader")) {
                return Ok(index);
            }
        }
        bail!("no leader")
    }

    /// The member after `leader`, which is a follower.
    pub fn follower_of(&self, leader: usize) -> usize {
        (leader + 1) % self.addresses.len()
    }

    /// The status of each member of a Paddock cluster, if it answers.
    pub async fn statuses(&self) -> Result<Vec<Option<Status>>> {
        let admin = Client::builder().admin(&self.addresses[0].to_string())?;
        Ok(admin.members().await?.members.into_iter().map(|member| member.status).collect())
    }

    /// The Raft term of a Paddock cluster.
    pub async fn term(&self) -> Result<u64> {
        let statuses = self.statuses().await?;
        statuses.iter().flatten().map(|status| status.term).max().context("no member answers")
    }

    /// The resident memory of the largest member.
    pub fn resident_mb(&self) -> Result<f64> {
        let mut largest = 0.0;
        for pid in self.pids()? {
            largest = procfs::resident_mb(pid)?.max(largest);
        }
        Ok(largest)
    }

    /// The processor time of all the members together.
    pub fn processor_seconds(&self) -> Result<f64> {
        self.pids()?.into_iter().map(procfs::processor_seconds).sum()
    }

    fn pids(&self) -> Result<Vec<u32>> {
        self.members.iter().map(|member| member.process.id().context("a member is down")).collect()
    }

    async fn wait_until_serving(&self, index: usize) -> Result<()> {
        let serving = async {
            while !matches!(timeout(PROBE_TIMEOUT, self.probe(index)).await, Ok(Ok(()))) {
                sleep(PROBE_INTERVAL).await;
            }
        };
        timeout(START_TIMEOUT, serving)
            .await
            .with_context(|| format!("{} does not serve", self.system))
    }

    /// Succeeds if the member serves. In the replicated systems, the probe has to commit a write.
    async fn probe(&self, index: usize) -> Result<()> {
        let address = self.addresses[index];
        match self.system {
            System::Paddock(_) | System::ZooKeeper => {
                Connection::open(address).await?.close().await
            }
            System::Etcd => Etcd::connect(address).await?.put("ready", b"").await,
            System::Redis => Redis::connect(address).await.map(drop),
        }
    }
}
