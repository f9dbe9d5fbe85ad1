//! Starts the systems under test. Paddock and ZooKeeper get the same `zoo.cfg` files.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use paddock_client::Client;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::bare::Connection;
use crate::etcd::Etcd;
use crate::java::{JARS, jar};
use crate::redis::Redis;

const START_WITHIN: Duration = Duration::from_secs(60);
const ONE_WAY_DELAY: Duration = Duration::from_micros(500);
const STRACE: &str = "/usr/bin/strace";

#[derive(Clone, PartialEq, Eq, strum::Display)]
pub enum System {
    #[strum(to_string = "Paddock")]
    Paddock(PathBuf),
    ZooKeeper,
    #[strum(to_string = "etcd")]
    Etcd,
    Redis,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    Usual,
    FiveMembers,
    /// Each sync takes 2 ms longer.
    SlowDisk,
    /// A round trip between members takes 1 ms longer.
    SlowLinks,
}

impl System {
    pub fn is_installed(&self) -> bool {
        match self {
            Self::Paddock(_) => true,
            Self::ZooKeeper => JARS.map(jar).iter().all(|jar| is_there(jar)),
            Self::Etcd => is_there("/usr/bin/etcd"),
            Self::Redis => is_there("/usr/bin/redis-server"),
        }
    }
}

impl Setting {
    pub fn is_possible(self) -> bool {
        self != Self::SlowDisk || is_there(STRACE)
    }
}

fn is_there(file: &str) -> bool {
    let exists = Path::new(file).exists();
    if !exists {
        eprintln!("{file} is missing, so its figures are too; run bench/install-peers");
    }
    exists
}

pub struct Cluster {
    pub system: System,
    pub addresses: Vec<SocketAddr>,
    members: Vec<Member>,
    _data: Option<TempDir>,
}

struct Member {
    command: Command,
    process: Option<Child>,
}

impl Member {
    fn signal(&self, signal: Signal) -> Result<()> {
        let leader = self.process.as_ref().and_then(Child::id).context("it is not running")?;
        Ok(killpg(Pid::from_raw(leader as i32), signal)?)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL).ok();
    }
}

impl Cluster {
    pub fn running(system: System, addresses: &[SocketAddr]) -> Self {
        Self { system, addresses: addresses.into(), members: Vec::new(), _data: None }
    }

    pub async fn start(system: &System, setting: Setting) -> Result<Self> {
        let size = match (system, setting) {
            (System::Redis, _) => 1,
            (_, Setting::FiveMembers) => 5,
            _ => 3,
        };
        let (data, ports) = (TempDir::with_prefix("paddock-bench-")?, free_ports(size)?);
        let mut members = Vec::new();
        for index in 0..size {
            let dir = data.path().join(index.to_string());
            fs::create_dir(&dir)?;
            let mut words = command_line(system, index, &dir, &ports, setting)?;
            if setting == Setting::SlowDisk {
                let slow = "-f -o /dev/null --seccomp-bpf -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_exit=2000";
                words.splice(..0, [STRACE].into_iter().chain(slow.split(' ')).map(String::from));
            }
            let (mut command, log) = (Command::new(&words[0]), fs::File::create(dir.join("log"))?);
            command
                .args(&words[1..])
                .current_dir(&dir)
                .stdout(log.try_clone()?)
                .stderr(log)
                .process_group(0);
            let process = command
                .spawn()
                .with_context(|| format!("cannot run {:?}; is it built?", words[0]))?;
            members.push(Member { command, process: Some(process) });
        }
        let addresses = ports.iter().map(|[clients, ..]| *clients).collect();
        let cluster = Self { system: system.clone(), addresses, members, _data: Some(data) };
        for index in 0..size {
            cluster.until_serving(index).await?;
        }
        Ok(cluster)
    }

    pub fn signal(&self, index: usize, signal: Signal) -> Result<()> {
        self.members[index].signal(signal)
    }

    /// Kills a member and starts it again. Returns how long it then took to serve.
    pub async fn restart(&mut self, index: usize) -> Result<Duration> {
        let member = &mut self.members[index];
        member.signal(Signal::SIGKILL).ok();
        member.process.take().context("it never ran")?.wait().await?;
        let began = Instant::now();
        member.process = Some(member.command.spawn()?);
        self.until_serving(index).await.map(|()| began.elapsed())
    }

    pub fn leader(&self) -> Result<usize> {
        let mode = |address| {
            let (mut socket, mut answer) = (TcpStream::connect(address)?, String::new());
            socket
                .write_all(b"srvr")
                .and_then(|()| socket.read_to_string(&mut answer))
                .map(|_| answer)
        };
        self.addresses
            .iter()
            .position(|at| mode(at).is_ok_and(|mode| mode.contains("Mode: leader")))
            .context("no leader")
    }

    /// Only Paddock is asked.
    pub async fn term(&self) -> Result<u64> {
        let members =
            Client::builder().admin(&self.addresses[0].to_string())?.members().await?.members;
        members
            .iter()
            .filter_map(|member| Some(member.status.as_ref()?.term))
            .max()
            .context("no member answers")
    }

    /// The most that any member has resident.
    pub fn resident_mb(&self) -> Result<f64> {
        let kib =
            |status: String| status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok();
        Ok(self.read_proc("status", kib)?.into_iter().fold(0.0, f64::max) * 1024.0 / 1e6)
    }

    /// The processor time of all the members together.
    pub fn busy_seconds(&self) -> Result<f64> {
        const TICKS_PER_SECOND: f64 = 100.0;
        let ticks = |stat: String| {
            stat.rsplit_once(") ")?
                .1
                .split(' ')
                .skip(11)
                .take(2)
                .map(|t| t.parse::<f64>().ok())
                .sum()
        };
        Ok(self.read_proc("stat", ticks)?.iter().sum::<f64>() / TICKS_PER_SECOND)
    }

    fn read_proc(&self, file: &str, figure: impl Fn(String) -> Option<f64>) -> Result<Vec<f64>> {
        let read = |member: &Member| {
            figure(
                fs::read_to_string(format!("/proc/{}/{file}", member.process.as_ref()?.id()?))
                    .ok()?,
            )
        };
        self.members.iter().map(read).collect::<Option<_>>().context("cannot read /proc")
    }

    async fn until_serving(&self, index: usize) -> Result<()> {
        let address = self.addresses[index];
        let probe = async || match self.system {
            System::Etcd => Etcd::connect(address).await?.put("ready", b"").await,
            System::Redis => Redis::connect(address).await.map(drop),
            _ => Connection::close_all(vec![Connection::open(address).await?]).await,
        };
        // A ZooKeeper that is starting may take a connection and never answer it.
        let serving = async {
            while !matches!(tokio::time::timeout(Duration::from_secs(1), probe()).await, Ok(Ok(())))
            {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(START_WITHIN, serving)
            .await
            .with_context(|| format!("{} does not serve", self.system))
    }
}

/// For each member: its clients, its peers, and ZooKeeper's elections. They lie below the ports that
/// the system hands out, so that no connection takes one while its member is down.
fn free_ports(size: usize) -> Result<Vec<[SocketAddr; 3]>> {
    let mut free = (29_000..30_000)
        .map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .filter(|at| TcpListener::bind(at).is_ok());
    (0..size)
        .map(|_| Some([free.next()?, free.next()?, free.next()?]))
        .collect::<Option<_>>()
        .context("no free ports")
}

fn command_line(
    system: &System,
    index: usize,
    dir: &Path,
    ports: &[[SocketAddr; 3]],
    setting: Setting,
) -> Result<Vec<String>> {
    let [clients, peers, _] = ports[index];
    let line = match system {
        System::Paddock(binary) => {
            write_zoo_cfg(index, dir, ports, setting)?;
            let binary = std::path::absolute(binary)?.to_string_lossy().into_owned();
            return Ok(vec![binary, "serve".into(), "--config=zoo.cfg".into()]);
        }
        System::ZooKeeper => {
            write_zoo_cfg(index, dir, ports, setting)?;
            format!(
                "java -Xmx2g -XX:+UseParallelGC -cp {} org.apache.zookeeper.server.quorum.QuorumPeerMain ./zoo.cfg",
                jar("zookeeper")
            )
        }
        System::Etcd => {
            let all = Vec::from_iter(
                ports.iter().enumerate().map(|(name, [_, at, _])| format!("m{name}=http://{at}")),
            );
            format!(
                "/usr/bin/etcd --name m{index} --initial-cluster {} --listen-peer-urls http://{peers} \
                 --initial-advertise-peer-urls http://{peers} --listen-client-urls http://{clients} \
                 --advertise-client-urls http://{clients}",
                all.join(",")
            )
        }
        System::Redis => {
            format!("/usr/bin/redis-server --bind 127.0.0.1 --port {} --save ", clients.port())
        }
    };
    Ok(line.split(' ').map(String::from).collect())
}

/// ZooKeeper's sample settings, with TTL nodes and no limit on connections from one address.
fn write_zoo_cfg(
    index: usize,
    dir: &Path,
    ports: &[[SocketAddr; 3]],
    setting: Setting,
) -> Result<()> {
    let mut text = format!(
        "tickTime=2000\ninitLimit=10\nsyncLimit=5\nmaxClientCnxns=0\nadmin.enableServer=false\n\
         extendedTypesEnabled=true\nclientPortAddress=127.0.0.1\nclientPort={}\ndataDir={}\n",
        ports[index][0].port(),
        dir.display(),
    );
    for (other, [_, peers, election]) in ports.iter().enumerate() {
        let peers =
            if setting == Setting::SlowLinks && other != index { delayed(*peers)? } else { *peers };
        text += &format!("server.{}={peers}:{}\n", other + 1, election.port());
    }
    fs::write(dir.join("myid"), (index + 1).to_string())?;
    Ok(fs::write(dir.join("zoo.cfg"), text)?)
}

/// A proxy on threads of its own, because tokio's timers count whole milliseconds.
fn delayed(target: SocketAddr) -> Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            TcpStream::connect(target)
                .and_then(|far| carry(&near, &far).and_then(|()| carry(&far, &near)))
                .ok();
        }
    });
    Ok(address)
}

fn carry(from: &TcpStream, to: &TcpStream) -> std::io::Result<()> {
    let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
    to.set_nodelay(true)?;
    let (line, arrivals) = std::sync::mpsc::sync_channel(256);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && line.send((Instant::now() + ONE_WAY_DELAY, buffer[..length].to_vec())).is_ok()
        {
        }
    });
    std::thread::spawn(move || {
        let deliver = |(due, bytes): (Instant, Vec<u8>)| {
            std::thread::sleep(due - Instant::now());
            to.write_all(&bytes)
        };
        arrivals.into_iter().try_for_each(deliver).ok();
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
