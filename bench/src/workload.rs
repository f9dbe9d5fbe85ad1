//! A workload is one compared row: a load of some shape, in some environment, against Paddock and a
//! peer.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;

use crate::loads::classic_lock::Fairness;
use crate::loads::fan_out::WatchKind;
use crate::loads::java::JavaCall;
use crate::loads::requests::Step;
use crate::loads::rust_client::Call;
use crate::loads::{self, Round, Shape};
use crate::meter::Measurement;
use crate::report::Unit;
use crate::systems::{Cluster, Environment, System};

const DEFAULT_VALUE_BYTES: usize = 100;

pub struct Workload {
    pub name: &'static str,
    pub load: Load,
    shape: Shape,
    pub environment: Environment,
    pub peer: System,
    /// How many times better than the peer Paddock is meant to be.
    pub target: Option<f64>,
}

/// What Paddock is given to do. ZooKeeper gets the same, except where a variant says otherwise.
/// etcd and Redis get their own forms of a write and of a lock.
#[derive(Clone, Copy)]
pub enum Load {
    /// Requests from the raw client, judged by their rate.
    Throughput(&'static [Step]),
    /// Requests from the raw client, judged by their median latency.
    Latency(&'static [Step]),
    ClassicLock(Fairness),
    FanOut(WatchKind),
    RustClient(Call),
    /// A lock of the Rust client. ZooKeeper gets Curator's mutex instead.
    AgainstCurator(Call),
    /// A lock of the Rust client. The peer's lock gets one contender, with which it is fastest.
    AgainstLoneContender(Call),
    /// A recipe of the Rust client. It needs Paddock's extensions, so ZooKeeper gets nothing.
    Recipe(Call),
    JavaClient(JavaCall),
    /// The `paddock` command with these arguments. ZooKeeper gets nothing.
    Command(&'static str),
}

impl Workload {
    /// A workload in the standard environment, with ZooKeeper as its peer and no target.
    pub fn new(name: &'static str, load: Load, connections: usize, depth: usize) -> Self {
        Self {
            name,
            load,
            shape: Shape { connections, depth, value_bytes: DEFAULT_VALUE_BYTES },
            environment: Environment::Standard,
            peer: System::ZooKeeper,
            target: None,
        }
    }

    pub fn with_target(self, target: f64) -> Self {
        Self { target: Some(target), ..self }
    }

    pub fn with_value_bytes(self, value_bytes: usize) -> Self {
        Self { shape: Shape { value_bytes, ..self.shape }, ..self }
    }

    pub fn within(self, environment: Environment) -> Self {
        Self { environment, ..self }
    }

    pub fn against(self, peer: System) -> Self {
        Self { peer, ..self }
    }

    pub fn unit(&self) -> Unit {
        match self.load {
            Load::Latency(_) | Load::FanOut(_) => Unit::Millis,
            _ => Unit::PerSecond,
        }
    }

    /// The name of what Paddock is compared with, if the peer can run this workload.
    pub fn peer_name(&self) -> Option<String> {
        match (&self.peer, self.load) {
            (System::ZooKeeper, Load::Recipe(_) | Load::Command(_)) => None,
            (_, Load::AgainstCurator(_)) => Some("Curator".into()),
            (peer, _) => Some(peer.to_string()),
        }
    }

    /// Measures one round against Paddock, or against the peer if there is a
    /// [`Workload::peer_name`].
    pub async fn measure(&self, cluster: &Cluster, time: Duration) -> Result<Measurement> {
        let shape = match self.load {
            Load::AgainstLoneContender(_) if cluster.system == self.peer => {
                Shape { connections: 1, depth: 1, ..self.shape }
            }
            _ => self.shape,
        };
        let round = &Round {
            addresses: &cluster.addresses,
            root: format!("/bench-{:x}", UNIX_EPOCH.elapsed()?.as_micros()),
            shape,
            time,
        };
        match (&cluster.system, self.load) {
            (System::Redis, _) => loads::redis::lock(round).await,
            (System::Etcd, Load::Throughput(_)) => loads::etcd::put(round).await,
            (System::Etcd, _) => loads::etcd::lock(round).await,
            (System::ZooKeeper, Load::AgainstCurator(_)) => {
                loads::java::run(JavaCall::Mutex, round).await
            }
            (
                System::ZooKeeper,
                Load::AgainstLoneContender(_) | Load::Recipe(_) | Load::Command(_),
            ) => {
                unreachable!("ZooKeeper is no peer for {:?}", self.name)
            }
            (
                System::Paddock(_),
                Load::AgainstCurator(call) | Load::AgainstLoneContender(call) | Load::Recipe(call),
            )
            | (_, Load::RustClient(call)) => loads::rust_client::run(call, round).await,
            (System::Paddock(paddock), Load::Command(arguments)) => {
                loads::command::run(&paddock.binary, arguments, round).await
            }
            (_, Load::Throughput(steps)) => loads::requests::run(steps, round).await,
            (_, Load::Latency(steps)) => {
                Ok(loads::requests::run(steps, round).await?.by_median_latency())
            }
            (_, Load::ClassicLock(fairness)) => loads::classic_lock::run(fairness, round).await,
            (_, Load::FanOut(kind)) => loads::fan_out::run(kind, round).await,
            (_, Load::JavaClient(call)) => loads::java::run(call, round).await,
        }
    }
}
