//! A running cluster of one system. Members are named by their indexes in [`Cluster::addresses`].

use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use paddock_client::{Admin, Client};
use paddock_proto::admin::Status;
use paddock_testkit::{Ensemble, Process, words};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::procfs::MemoryTracker;
use super::slow_link::SlowLinks;
use super::system::{Environment, System};
use super::{launch, procfs, strace};
use crate::clients::etcd::Etcd;
use crate::clients::raw::Connection;
use crate::clients::redis::Redis;

const SLOW_DISK_FSYNC_DELAY: Duration = Duration::from_millis(2);
const SLOW_LINKS_ROUND_TRIP: Duration = Duration::from_millis(1);

/// The path is relative to a member's directory.
const ADMIN_TOKEN_FILE: &str = "paddock/admin-token";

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
    links: Option<SlowLinks>,
    ensemble: Option<Ensemble>,
}

struct MemberProcess {
    /// The leader of a process group, so that signals also reach a server that runs under strace.
    process: Process,
    /// The strace that was attached to the running member, if any.
    tracer: Option<Process>,
    fsync_delay: Option<Duration>,
}

impl Cluster {
    /// Servers that were started elsewhere. They can be loaded, but not signalled or observed in
    /// `/proc`.
    pub fn external(system: System, addresses: &[SocketAddr]) -> Self {
        let addresses = addresses.into();
        Self { system, addresses, members: Vec::new(), links: None, ensemble: None }
    }

    /// Starts a new cluster, and waits until every member serves.
    pub async fn start(system: &System, environment: Environment) -> Result<Self> {
        Self::start_with(system, environment, "").await
    }

    /// Like [`Self::start`], but adds the lines in `settings` to each `zoo.cfg`.
    pub async fn start_with(
        system: &System,
        environment: Environment,
        settings: &str,
    ) -> Result<Self> {
        let size = match (system, environment) {
            (System::Redis, _) => 1,
            (_, Environment::FiveMembers) => 5,
            _ => 3,
        };
        let ensemble = Ensemble::new(size)?;
        let mut cluster = Self::external(system.clone(), &ensemble.client_addresses());
        if environment == Environment::SlowLinks {
            cluster.links = Some(SlowLinks::start(&ensemble, SLOW_LINKS_ROUND_TRIP).await?);
        }
        for index in 0..size {
            launch::write_zoo_cfg(&ensemble, index, environment, settings)?;
        }
        cluster.ensemble = Some(ensemble);

        let fsync_delay = (environment == Environment::SlowDisk).then_some(SLOW_DISK_FSYNC_DELAY);
        for index in 0..size {
            cluster.members.push(cluster.spawn(index, fsync_delay)?);
        }
        for index in 0..size {
            cluster.wait_until_serving(index).await?;
        }
        Ok(cluster)
    }

    /// Adds `delay` to each fsync of a running member, also after a restart.
    pub async fn slow_fsyncs(&mut self, index: usize, delay: Duration) -> Result<()> {
        let pid = self.pid(index)?;
        let mut tracer = Process::spawn(&mut strace::attach(pid, delay))?;
        while !procfs::is_traced(pid)? {
            ensure!(tracer.try_wait()?.is_none(), "strace cannot attach to a running process");
            sleep(PROBE_INTERVAL).await;
        }
        self.members[index].tracer = Some(tracer);
        self.members[index].fsync_delay = Some(delay);
        Ok(())
    }

    /// Changes the delay between the members of a cluster that was started with slow links.
    pub fn set_round_trip(&self, round_trip: Duration) -> Result<()> {
        self.links.as_ref().context("the cluster has no proxies")?.set_round_trip(round_trip);
        Ok(())
    }

    pub fn signal(&self, index: usize, signal: Signal) -> Result<()> {
        self.members[index].process.signal(signal)
    }

    /// Kills a member, if it still runs, and waits until it is gone.
    pub async fn kill(&mut self, index: usize) -> Result<()> {
        let member = &mut self.members[index];
        // The tracer could keep a dying thread, and so the member's sockets, until a delay ends.
        // It is killed second, so that no fsync returns early.
        member.process.signal(Signal::SIGKILL).ok();
        member.tracer = None;
        member.process.kill().await
    }

    /// Kills a member and starts it again. Returns the time from that start until it serves.
    pub async fn restart(&mut self, index: usize) -> Result<Duration> {
        self.kill(index).await?;
        let began = Instant::now();
        self.members[index] = self.spawn(index, self.members[index].fsync_delay)?;
        self.wait_until_serving(index).await?;
        Ok(began.elapsed())
    }

    /// Kills all members at once and starts them again, but does not wait until they serve.
    pub async fn restart_all(&mut self) -> Result<()> {
        let indexes = 0..self.members.len();
        for index in indexes.clone() {
            self.signal(index, Signal::SIGKILL)?;
        }
        for index in indexes.clone() {
            self.kill(index).await?;
        }
        for index in indexes {
            self.members[index] = self.spawn(index, self.members[index].fsync_delay)?;
        }
        Ok(())
    }

    /// The leader of a Paddock or ZooKeeper cluster.
    pub async fn leader(&self) -> Result<usize> {
        for index in 0..self.addresses.len() {
            if self.is_leader(index).await {
                return Ok(index);
            }
        }
        bail!("no leader")
    }

    pub async fn is_leader(&self, index: usize) -> bool {
        words::mode(&self.addresses[index].to_string()).await.is_some_and(|mode| mode == "leader")
    }

    /// The member after `leader`, which is a follower.
    pub fn follower_of(&self, leader: usize) -> usize {
        (leader + 1) % self.addresses.len()
    }

    /// The client address of the follower whose fsyncs are delayed least.
    pub fn healthiest_follower_of(&self, leader: usize) -> SocketAddr {
        let followers = (0..self.members.len()).filter(|index| *index != leader);
        let healthiest = followers.min_by_key(|index| self.members[*index].fsync_delay);
        self.addresses[healthiest.expect("a replicated cluster has followers")]
    }

    /// The administrator's handle on one member of a Paddock cluster.
    pub fn admin(&self, index: usize) -> Result<Admin> {
        let token = fs::read_to_string(self.ensemble()?.dir(index).join(ADMIN_TOKEN_FILE))?;
        Ok(Client::builder().admin(&self.addresses[index].to_string())?.token(&token))
    }

    /// The command that saves a backup from one member into its directory, if the system has one.
    pub fn backup_command(&self, index: usize) -> Result<Option<Command>> {
        let System::Paddock(paddock) = &self.system else { return Ok(None) };
        let dir = self.ensemble()?.dir(index);
        let mut command = Command::new(&paddock.binary);
        command.arg("backup").arg(dir.join("backup"));
        command.arg("--admin-token-file").arg(dir.join(ADMIN_TOKEN_FILE));
        command.args(["--server", &self.addresses[index].to_string()]);
        Ok(Some(command))
    }

    /// The status of each member of a Paddock cluster, if it answers.
    pub async fn statuses(&self) -> Result<Vec<Option<Status>>> {
        let admin = Client::builder().admin(&self.addresses[0].to_string())?;
        Ok(admin.members().await?.members.into_iter().map(|member| member.status).collect())
    }

    /// Paddock's Raft term, or ZooKeeper's epoch. An election raises it.
    pub async fn term(&self) -> Result<u64> {
        if self.system == System::ZooKeeper {
            let leader = self.addresses[self.leader().await?];
            let summary = words::ask(&leader.to_string(), "srvr").await?;
            let zxid = summary.lines().find_map(|line| line.strip_prefix("Zxid: 0x"));
            // The epoch is the upper half of a zxid.
            return Ok(u64::from_str_radix(zxid.context("the leader has no zxid")?, 16)? >> 32);
        }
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

    pub fn track_memory(&self, index: usize) -> Result<MemoryTracker> {
        MemoryTracker::start(self.pid(index)?)
    }

    /// The processor time of all the members together.
    pub fn processor_seconds(&self) -> Result<f64> {
        self.pids()?.into_iter().map(procfs::processor_seconds).sum()
    }

    fn pids(&self) -> Result<Vec<u32>> {
        (0..self.members.len()).map(|index| self.pid(index)).collect()
    }

    fn pid(&self, index: usize) -> Result<u32> {
        self.members[index].process.id().context("a member is down")
    }

    fn ensemble(&self) -> Result<&Ensemble> {
        self.ensemble.as_ref().context("the cluster was started elsewhere")
    }

    fn spawn(&self, index: usize, fsync_delay: Option<Duration>) -> Result<MemberProcess> {
        let mut command = launch::command(&self.system, self.ensemble()?, index, fsync_delay)?;
        let process = Process::spawn_group(&mut command)
            .with_context(|| format!("cannot start {}; is it built?", self.system))?;
        Ok(MemberProcess { process, tracer: None, fsync_delay })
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
