//! The rows of the table: what each one does, with how many connections, and against whom.

use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use paddock_client::Client;

use crate::library::Call;
use crate::measure::Measurement;
use crate::report::Unit;
use crate::requests::Step;
use crate::systems::{Cluster, Setting, System};
use crate::{classic, etcd, java, library, redis, requests};

pub struct Work {
    pub name: &'static str,
    /// How many times better than the peer Paddock is meant to be.
    pub target: Option<f64>,
    pub peer: System,
    pub setting: Setting,
    driver: Driver,
    shape: Shape,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: usize,
    /// How many operations each connection keeps in flight.
    pub depth: usize,
    pub value_bytes: usize,
}

/// One run of a work.
pub struct Job<'a> {
    pub addresses: &'a [SocketAddr],
    /// What the paths of its nodes begin with.
    pub root: String,
    pub shape: Shape,
}

#[derive(Clone, Copy)]
enum Driver {
    Bare(&'static [Step]),
    /// The same, judged by its median latency.
    Latency(&'static [Step]),
    Classic {
        is_fair: bool,
    },
    FanOut {
        is_recursive: bool,
    },
    Library(Call),
    /// A recipe, which ZooKeeper is given Curator's mutex for.
    AgainstCurator(Call),
    /// A recipe that has no peer here.
    Recipe(Call),
    Java(&'static str),
    Command(&'static str),
}

fn work(name: &'static str, driver: Driver, connections: usize, depth: usize) -> Work {
    let shape = Shape { connections, depth, value_bytes: 100 };
    Work { name, target: None, peer: System::ZooKeeper, setting: Setting::Usual, driver, shape }
}

#[rustfmt::skip]
pub fn all() -> Vec<Work> {
    use Driver::*;
    use Setting::*;
    use Step::*;
    const MOSTLY_READS: &[Step] = &[Get, Get, Get, Get, Set, Get, Get, Get, Get, Get];
    let (fair, unfair) = (Call::Lock(Client::fair_lock), Call::Lock(Client::unfair_lock));
    vec![
        work("setData, 30 × 100", Bare(&[Set]), 30, 100).aiming_at(10.0),
        work("create and delete, 30 × 100", Bare(&[CreateOther, DeleteOther]), 30, 100).aiming_at(10.0),
        work("getData, 30 × 100", Bare(&[Get]), 30, 100).aiming_at(10.0),
        work("90% reads, 30 × 100", Bare(MOSTLY_READS), 30, 100).aiming_at(10.0),
        work("setData, 60 × 1", Bare(&[Set]), 60, 1).aiming_at(2.5),
        work("getData, 60 × 1", Bare(&[Get]), 60, 1).aiming_at(2.0),
        work("sync then getData, 60 × 1", Bare(&[Sync, Get]), 60, 1).aiming_at(2.0),
        work("one writer, median latency", Latency(&[Set]), 1, 1).aiming_at(1.5),
        work("setData of 100 kB, 6 × 4", Bare(&[Set]), 6, 4).of_bytes(100_000).aiming_at(2.0),
        work("one change to 500 watchers", FanOut { is_recursive: false }, 500, 1).aiming_at(2.0),
        work("fair lock, 1 contender", AgainstCurator(fair), 1, 1).aiming_at(3.0),
        work("fair lock, 16 contenders", AgainstCurator(fair), 16, 1).aiming_at(8.0),
        work("fair lock, 256 contenders", AgainstCurator(fair), 256, 1).aiming_at(20.0),
        work("classic fair recipe, 16 contenders", Classic { is_fair: true }, 16, 1).aiming_at(1.5),
        work("classic unfair recipe, 16 contenders", Classic { is_fair: false }, 16, 1).aiming_at(1.5),

        work("fair lock with `run`, 1 contender", AgainstCurator(Call::LockAndUnlock), 1, 1),
        work("fair lock with `run`, 16 contenders", AgainstCurator(Call::LockAndUnlock), 16, 1),
        work("fair lock, 10,000 waiters", Recipe(fair), 100, 100),
        work("10,000 different locks", Recipe(Call::LockOwn), 100, 100),
        work("unfair lock, 16 contenders", Recipe(unfair), 16, 1),
        work("unfair lock, 1,000 tasks on one client", Recipe(unfair), 1, 1000),
        work("read lock, 16 contenders", Recipe(Call::Share(|client, path| client.rw_lock(path).read())), 16, 1),
        work("semaphore of 4, 16 contenders", Recipe(Call::Share(|client, path| client.semaphore(path, 4))), 16, 1),
        work("election, 16 candidates", Recipe(Call::Lock(|client, path| client.election(path).candidate("me"))), 16, 1),
        work("counter, 16 clients", Recipe(Call::Count), 16, 1),
        work("counter, 256 clients", Recipe(Call::Count), 256, 1),
        work("barrier of 2, 16 clients", Recipe(Call::MeetInPairs), 16, 1),
        work("joining a group, 16 clients", Recipe(Call::JoinGroup), 16, 1),

        work("exists, 30 × 100", Bare(&[Exists]), 30, 100),
        work("getACL, 30 × 100", Bare(&[GetAcl]), 30, 100),
        work("setACL, 30 × 100", Bare(&[SetAcl]), 30, 100),
        work("TTL create and delete, 30 × 100", Bare(&[CreateOtherWithTtl, DeleteOther]), 30, 100),
        work("multiRead of ten, 30 × 100", Bare(&[GetTenTimes]), 30, 100),
        work("getAllChildrenNumber, 30 × 100", Bare(&[CountDescendants]), 30, 100),
        work("getEphemerals, 30 × 100", Bare(&[ListEphemerals]), 30, 100),
        work("whoAmI, 30 × 100", Bare(&[WhoAmI]), 30, 100),
        work("setData of nothing, 30 × 100", Bare(&[Set]), 30, 100).of_bytes(0),
        work("setData of 1 MB, 3 × 2", Bare(&[Set]), 3, 2).of_bytes(1_000_000),
        work("getData of 1 MB, 3 × 2", Bare(&[Get]), 3, 2).of_bytes(1_000_000),
        work("getData 100 deep, 30 × 100", Bare(&[GetDeep]), 30, 100),
        work("listing 100,000 children", Bare(&[ListMany]), 1, 1),
        work("multi of 1,000 steps, 6 × 2", Bare(&[SetThousandTimes]), 6, 2),
        work("one change to 500 recursive watchers", FanOut { is_recursive: true }, 500, 1),
        work("90% reads, 5,000 connections", Bare(MOSTLY_READS), 5000, 1),

        work("Rust client: set, 30 × 100", Library(Call::Set), 30, 100),
        work("Rust client: linearizable get, 30 × 100", Library(Call::Get), 30, 100),
        work("Rust client: local get, 30 × 100", Library(Call::GetLocally), 30, 100),
        work("Java client: set, 6 × 500", Java("set"), 6, 500),
        work("Java client: get, 6 × 500", Java("get"), 6, 500),
        work("Java client: Curator's mutex, 16 contenders", Java("mutex"), 16, 1),
        work("command: get", Command("get NODE"), 1, 1),
        work("command: set", Command("set NODE value"), 1, 1),
        work("command: lock", Command("lock NODE -- true"), 1, 1),

        work("five members: setData, 30 × 100", Bare(&[Set]), 30, 100).within(FiveMembers),
        work("five members: one writer", Latency(&[Set]), 1, 1).within(FiveMembers),
        work("five members: fair lock, 16 contenders", AgainstCurator(fair), 16, 1).within(FiveMembers),
        work("2 ms syncs: setData, 30 × 100", Bare(&[Set]), 30, 100).within(SlowDisk),
        work("2 ms syncs: one writer", Latency(&[Set]), 1, 1).within(SlowDisk),
        work("2 ms syncs: fair lock, 16 contenders", AgainstCurator(fair), 16, 1).within(SlowDisk),
        work("1 ms between members: setData, 30 × 100", Bare(&[Set]), 30, 100).within(SlowLinks),
        work("1 ms between members: one writer", Latency(&[Set]), 1, 1).within(SlowLinks),
        work("1 ms between members: fair lock, 16 contenders", AgainstCurator(fair), 16, 1).within(SlowLinks),

        work("etcd: writes, 30 × 100", Bare(&[Set]), 30, 100).against(System::Etcd),
        work("etcd: lock, 1 contender", Recipe(fair), 1, 1).against(System::Etcd),
        work("etcd: lock, 16 contenders", Recipe(fair), 16, 1).against(System::Etcd),
        work("Redis: lock, 1 contender", Recipe(fair), 1, 1).against(System::Redis),
        work("Redis: lock, 16 contenders", Recipe(fair), 16, 1).against(System::Redis),
        work("Redis: lock, 256 contenders", Recipe(fair), 256, 1).against(System::Redis),
    ]
}

/// Pipelined writes, as in the first row.
pub fn writes() -> Work {
    work("", Driver::Bare(&[Step::Set]), 30, 100)
}

pub async fn warm_up(cluster: &Cluster, time: Duration) -> Result<()> {
    eprintln!("warming {} up for {time:?}", cluster.system);
    let mut works = all();
    works.retain(|work| work.target.is_some() && !matches!(work.driver, Driver::AgainstCurator(_)));
    for work in &works {
        work.run(cluster, (time / works.len() as u32).max(Duration::from_millis(500))).await?;
    }
    Ok(())
}

impl Work {
    pub fn unit(&self) -> Unit {
        match self.driver {
            Driver::Latency(_) | Driver::FanOut { .. } => Unit::Millis,
            _ => Unit::PerSecond,
        }
    }

    pub fn peer_name(&self) -> Option<String> {
        match (&self.peer, self.driver) {
            (System::ZooKeeper, Driver::Recipe(_) | Driver::Command(_)) => None,
            (_, Driver::AgainstCurator(_)) => Some("Curator".into()),
            (peer, _) => Some(peer.to_string()),
        }
    }

    pub async fn run(&self, cluster: &Cluster, time: Duration) -> Result<Measurement> {
        let root = format!("/bench-{:x}", UNIX_EPOCH.elapsed()?.as_micros());
        let job = &Job { addresses: &cluster.addresses, root, shape: self.shape };
        match (&cluster.system, self.driver) {
            (System::Redis, _) => redis::lock(job, time).await,
            (System::Etcd, Driver::Bare(_)) => etcd::put(job, time).await,
            (System::Etcd, _) => etcd::lock(job, time).await,
            (System::ZooKeeper, Driver::AgainstCurator(_)) => java::run("mutex", job, time).await,
            (System::Paddock(binary), Driver::Command(words)) => {
                library::command(binary, words, job, time).await
            }
            (_, Driver::Command(_)) => anyhow::bail!("only Paddock has the command"),
            (_, Driver::Bare(steps)) => requests::run(steps, job, time).await,
            (_, Driver::Latency(steps)) => Ok(requests::run(steps, job, time).await?.median_ms()),
            (_, Driver::Classic { is_fair }) => classic::lock(is_fair, job, time).await,
            (_, Driver::FanOut { is_recursive }) => classic::fan_out(is_recursive, job, time).await,
            (_, Driver::Library(call) | Driver::AgainstCurator(call) | Driver::Recipe(call)) => {
                library::run(call, job, time).await
            }
            (_, Driver::Java(kind)) => java::run(kind, job, time).await,
        }
    }

    fn aiming_at(self, target: f64) -> Self {
        Self { target: Some(target), ..self }
    }

    fn of_bytes(self, value_bytes: usize) -> Self {
        Self { shape: Shape { value_bytes, ..self.shape }, ..self }
    }

    fn within(self, setting: Setting) -> Self {
        Self { setting, ..self }
    }

    fn against(self, peer: System) -> Self {
        Self { peer, ..self }
    }
}
