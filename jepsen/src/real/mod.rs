//! Real processes on loopback. Each member reaches the others through proxies in this one.

pub mod member;

use std::cell::RefCell;
use std::fmt::Write as _;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use paddock_platform::{Network, Platform, SystemNetwork, Tasks};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::{sleep, timeout};

use crate::fabric::{Fabric, Node};
use crate::world::{Done, Order, World};

/// Where Debian's `zookeeper` package puts it. The jar names the rest of its class path.
const ZOOKEEPER_JAR: &str = "/usr/share/java/zookeeper.jar";

/// A member's ports: for clients, for its peers, and for ZooKeeper's elections.
type Ports = [u16; 3];

/// The program that a member is. It is given the path of a `zoo.cfg`.
pub struct Program(Vec<std::ffi::OsString>);

impl Program {
    /// This very binary, with whatever arguments it needs to be a member.
    pub fn paddock(arguments: Vec<String>) -> Result<Self> {
        Ok(Self(
            [std::env::current_exe()?.into()]
                .into_iter()
                .chain(arguments.into_iter().map(Into::into))
                .collect(),
        ))
    }

    pub fn zookeeper() -> Result<Self> {
        ensure!(
            Path::new(ZOOKEEPER_JAR).exists(),
            "there is no {ZOOKEEPER_JAR}; install Debian's package `zookeeper`"
        );
        let words = [
            "java",
            "-Xmx512m",
            "-cp",
            ZOOKEEPER_JAR,
            "org.apache.zookeeper.server.quorum.QuorumPeerMain",
        ];
        Ok(Self(words.map(Into::into).into()))
    }
}

pub struct Processes {
    program: Program,
    ports: Vec<Ports>,
    running: Vec<RefCell<Option<Running>>>,
    fabric: Fabric,
    proxies: Tasks,
    stops: RefCell<Vec<String>>,
    logs: PathBuf,
    data: TempDir,
    _reservation: TcpListener,
}

struct Running {
    child: Child,
    /// Away while an order is out, and for good if its answer never came.
    pipes: Option<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
    _stays_alive: Option<std::os::fd::OwnedFd>,
}

impl Processes {
    /// Starts the members, and waits for a leader. Their logs go in `logs`.
    pub async fn start_all(program: Program, members: usize, logs: &Path) -> Result<Self> {
        let (_reservation, ports) = reserve_ports(members)?;
        let (fabric, proxies, stops) = Default::default();
        let (running, data) = (
            ports.iter().map(|_| RefCell::default()).collect(),
            TempDir::with_prefix("paddock-jepsen-")?,
        );
        let world = Self {
            program,
            ports,
            running,
            fabric,
            proxies,
            stops,
            logs: logs.into(),
            data,
            _reservation,
        };
        for member in 0..members {
            world.configure(member).await?;
            fs::File::create(world.log(member))?;
            world.spawn(member)?;
        }
        let elected = async {
            while world.leader().await.is_none() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(Duration::from_secs(60), elected)
            .await
            .with_context(|| format!("no leader; see the logs in {logs:?}"))?;
        Ok(world)
    }

    async fn configure(&self, member: usize) -> Result<()> {
        let dir = self.data.path().join(member.to_string());
        fs::create_dir(&dir)?;
        fs::write(dir.join("myid"), (member + 1).to_string())?;
        let mut config = format!(
            "dataDir={}\nclientPort={}\nclientPortAddress=127.0.0.1\ntickTime=200\ninitLimit=20\n\
             syncLimit=5\nmaxClientCnxns=0\nadmin.enableServer=false\n",
            dir.display(),
            self.ports[member][0],
        );
        for (other, &[_, mut peers, mut election]) in self.ports.iter().enumerate() {
            if other != member {
                (peers, election) = (
                    self.proxy(member, other, peers).await?,
                    self.proxy(member, other, election).await?,
                );
            }
            writeln!(config, "server.{}=127.0.0.1:{peers}:{election}", other + 1)?;
        }
        Ok(fs::write(dir.join("zoo.cfg"), config)?)
    }

    /// Returns the port through which `from` reaches this port of `to`.
    async fn proxy(&self, from: usize, to: usize, port: u16) -> Result<u16> {
        let listener = SystemNetwork.listen(loopback(0)).await?;
        let (own_port, fabric, tasks) =
            (listener.address().port(), self.fabric.clone(), self.proxies.clone());
        self.proxies.spawn(async move {
            loop {
                if let Ok(near) = listener.accept().await
                    && let Ok(far) = SystemNetwork.connect(loopback(port)).await
                {
                    tasks.spawn(
                        fabric.clone().relay((Node::Member(from), near), (Node::Member(to), far)),
                    );
                }
            }
        });
        Ok(own_port)
    }

    fn log(&self, member: usize) -> PathBuf {
        self.logs.join(format!("member-{member}.log"))
    }

    fn spawn(&self, member: usize) -> Result<()> {
        let mut command = Command::new(&self.program.0[0]);
        command.args(&self.program.0[1..]).arg(self.data.path().join(format!("{member}/zoo.cfg")));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::options().append(true).open(self.log(member))?);
        let mut child = command
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {:?}", self.program.0[0]))?;
        let pipes =
            child.stdin.take().zip(child.stdout.take().map(|out| BufReader::new(out).lines()));
        // A member ends with its input, which must outlast an order that is given up.
        let _stays_alive = pipes
            .as_ref()
            .and_then(|(input, _)| std::os::fd::AsFd::as_fd(input).try_clone_to_owned().ok());
        self.running[member].replace(Some(Running { child, pipes, _stays_alive }));
        Ok(())
    }

    /// Notes it if a member has ended by itself.
    fn is_running(&self, member: usize) -> bool {
        let mut running = self.running[member].borrow_mut();
        if let Some(status) = running.as_mut().and_then(|running| running.child.try_wait().ok()?) {
            self.stops
                .borrow_mut()
                .push(format!("member {member} ended with {status}; see {:?}", self.log(member)));
            *running = None;
        }
        running.is_some()
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.proxies.abort();
    }
}

impl World for Processes {
    fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        self.ports.iter().map(|ports| loopback(ports[0])).collect()
    }

    fn platform(&self, _: u64) -> Platform {
        Platform::default()
    }

    async fn start(&self, member: usize) {
        if !self.is_running(member)
            && let Err(error) = self.spawn(member)
        {
            self.stops.borrow_mut().push(format!("{error:#}"));
        }
    }

    async fn kill(&self, member: usize) -> bool {
        self.is_running(member);
        let Some(mut running) = self.running[member].take() else { return false };
        running.child.kill().await.is_ok()
    }

    fn erase(&self, member: usize) {
        // A member that never started has no folder yet.
        fs::remove_dir_all(self.data.path().join(format!("{member}/paddock"))).ok();
    }

    fn set_paused(&self, member: usize, is_paused: bool) -> bool {
        let pid = self.running[member].borrow().as_ref().and_then(|running| running.child.id());
        let signal = if is_paused { Signal::SIGSTOP } else { Signal::SIGCONT };
        pid.is_some_and(|pid| kill(Pid::from_raw(pid as i32), signal).is_ok())
    }

    async fn order(&self, member: usize, order: Order) -> Option<Done> {
        let (mut input, mut output) = self.running[member].borrow_mut().as_mut()?.pipes.take()?;
        input
            .write_all(format!("{}\n", serde_json::to_string(&order).ok()?).as_bytes())
            .await
            .ok()?;
        let answer = timeout(Duration::from_secs(30), output.next_line()).await.ok()?.ok()??;
        self.running[member].borrow_mut().as_mut()?.pipes = Some((input, output));
        serde_json::from_str(&answer).ok()
    }

    fn unexpected_stops(&self) -> Vec<String> {
        (0..self.ports.len()).for_each(|member| _ = self.is_running(member));
        self.stops.borrow().clone()
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Ports below those that the system hands out, so that nothing takes one while its member is down.
/// The listener keeps other runs out of the block.
fn reserve_ports(members: usize) -> Result<(TcpListener, Vec<Ports>)> {
    let bind = |port| TcpListener::bind(loopback(port)).ok();
    let claim = |first: u16| {
        let marker = bind(first)?;
        let ports = Vec::from_iter(
            (0..members as u16).map(|member| [1, 2, 3].map(|offset| first + 3 * member + offset)),
        );
        ports.iter().flatten().all(|port| bind(*port).is_some()).then_some((marker, ports))
    };
    (24_000..28_000)
        .step_by(32)
        .find_map(claim)
        .context("there are no free ports from 24000 to 28000")
}
