//! Each process creates a container, an implicit parent or a TTL node, uses it for a while, and
//! then waits for the server to remove it. Some uses come just when the znode is due.

use std::mem;
use std::time::Duration;

use paddock_client::{Client, CreateMode, Error, ErrorCode, NodeKind};
use tokio::time::sleep;

use super::catch_up::catch_up;
use super::workload::{Category, NO_FINAL_PHASE, Workload};
use super::znodes::{ensure_root, ensure_znode_with, unique_ids};
use crate::checkers::catch_up::Comparison;
use crate::checkers::reaping::{CONTAINER_GRACE, Found, Kind, MAX_CLOCK_SKEW, Znode, check};
use crate::history::Event;
use crate::process::{Process, retry};

/// ZooKeeper has no TTL nodes by default, and no fixed time for which it keeps an empty container.
pub const REAPING: Workload = Workload {
    name: "reaping",
    category: Category::PaddockOnly,
    concurrency: 6,
    main_phase: |process| Box::pin(run(process)),
    final_phase: NO_FINAL_PHASE,
    checker: check,
};

const MAX_TTL_MS: u64 = 3000;
const MAX_USES: u64 = 5;
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
enum Op {
    AddChild,
    RemoveChild,
    Set,
    /// A create at the path of an implicit parent.
    TakeOver,
    Look,
}

/// One znode, from its create to its removal. Its name is the key of its operations.
struct Life<'a> {
    process: &'a Process,
    client: &'a Client,
    key: u64,
    znode: Znode,
    has_had_child: bool,
    has_been_set: bool,
}

async fn run(process: &Process) {
    let client = process.connect().await;
    ensure_root(process, &client).await;
    let mut keys = unique_ids(process);
    while process.think().await {
        Life::begin(process, &client, keys()).await.lead().await;
    }
}

impl<'a> Life<'a> {
    async fn begin(process: &'a Process, client: &'a Client, key: u64) -> Self {
        let kind = match process.random_below(4) {
            0 => Kind::Container,
            1 => Kind::ImplicitParent,
            _ => Kind::Ttl { millis: 1 + process.random_below(MAX_TTL_MS) },
        };
        let invocation = process.invoke("create", key, kind);
        let znode = create(client, &process.path(key), kind).await;
        invocation.ok(znode);
        Self { process, client, key, znode, has_had_child: znode.has_child, has_been_set: false }
    }

    /// Returns `None` as soon as the znode is found gone.
    async fn lead(mut self) -> Option<()> {
        let Self { process, client, .. } = self;
        let path = process.path(self.key);
        let recorder = &process.recorder;
        for _ in 0..process.random_below(MAX_USES + 1) {
            recorder.sleep_while_running(self.generate_pause()).await;
            self.perform(self.generate()).await?;
        }
        if self.znode.has_child {
            self.perform(Op::RemoveChild).await?;
        }

        if self.may_stay().await {
            recorder.sleep_while_running(self.time_until_due() * 5 / 4).await;
            self.perform(Op::Look).await?;
            return client.delete(&path).await.ok();
        }
        // Each new leader may start a container's time again, so no wait is too long until the
        // faults have stopped. On a cluster that the user runs, they may never stop.
        while recorder.is_running() || process.is_on_users_cluster() {
            sleep(LOOK_INTERVAL).await;
            self.perform(Op::Look).await?;
        }
        catch_up(process, "a due znode to be removed", async || {
            let seen = client.exists(&path).await?.map(|_| path.clone());
            Ok(Comparison { expected: None, seen })
        })
        .await;
        self.perform(Op::Look).await
    }

    fn generate(&self) -> Op {
        match self.process.random_below(6) {
            0 | 1 => Op::Set,
            2 if self.znode.kind == Kind::ImplicitParent => Op::TakeOver,
            _ if self.znode.has_child => Op::RemoveChild,
            _ => Op::AddChild,
        }
    }

    fn generate_pause(&self) -> Duration {
        let due = self.time_until_due();
        match self.process.random_below(6) {
            0 => due + self.process.random_time(LOOK_INTERVAL),
            1 => self.process.random_time(due),
            _ => self.process.random_time(2 * self.process.pace),
        }
    }

    fn time_until_due(&self) -> Duration {
        match self.znode.kind {
            Kind::Ttl { millis } => Duration::from_millis(millis),
            Kind::Container | Kind::ImplicitParent => CONTAINER_GRACE,
        }
    }

    /// Whether the znode, which has no child, may outlast the run.
    async fn may_stay(&self) -> bool {
        match self.znode.kind {
            Kind::Container => !self.has_had_child,
            Kind::ImplicitParent => self.has_been_set,
            // A leader whose clock was ahead has dated the znode in the future.
            Kind::Ttl { .. } => {
                let path = self.process.path(self.key);
                let stat = retry(async || self.client.exists(&path).await).await;
                let now = self.process.platform.clock.unix_millis();
                stat.is_some_and(|stat| stat.mtime > now + MAX_CLOCK_SKEW.as_millis() as i64)
            }
        }
    }

    /// Repeats an operation until its outcome is known. Returns `None` if the znode is gone.
    async fn perform(&mut self, op: Op) -> Option<()> {
        let invocation = self.process.invoke(op.into(), self.key, ());
        let mut is_repeat = false;
        if retry(async || self.attempt(op, mem::replace(&mut is_repeat, true)).await).await {
            invocation.ok(if clocks_agree(self.process) {
                Found::Gone
            } else {
                Found::GoneByUnknownClock
            });
            return None;
        }
        invocation.ok(Found::NotGone);
        match op {
            Op::AddChild => (self.znode.has_child, self.has_had_child) = (true, true),
            Op::RemoveChild => self.znode.has_child = false,
            Op::Set | Op::TakeOver => self.has_been_set = true,
            Op::Look => {}
        }
        Some(())
    }

    /// Returns whether the znode is gone.
    async fn attempt(&self, op: Op, is_repeat: bool) -> Result<bool, Error> {
        let client = self.client;
        let path = self.process.path(self.key);
        let result = match op {
            Op::AddChild => client.create(&child(&path), "", CreateMode::Container).await.map(drop),
            Op::RemoveChild => client.delete(&child(&path)).await,
            Op::Set => client.set(&path, "data").await.map(drop),
            Op::TakeOver => client.create(&path, "", CreateMode::Persistent).await.map(drop),
            Op::Look => client.get(&path).await.map(drop),
        };
        match (op, result.as_ref().err().and_then(Error::code)) {
            // An earlier attempt has taken effect.
            (Op::RemoveChild, Some(ErrorCode::NoNode)) if is_repeat => Ok(false),
            (_, Some(ErrorCode::NodeExists)) => Ok(false),
            (_, Some(ErrorCode::NoNode)) => Ok(true),
            _ => result.map(|()| false),
        }
    }
}

/// Whether the members' wall clocks are known to have agreed so far.
fn clocks_agree(process: &Process) -> bool {
    let is_jump = |event: &Event| event.is_fault() && event.f == "clock-jump";
    !process.is_on_users_cluster() && !process.recorder.events().iter().any(is_jump)
}

/// The child is a container, since a persistent one would keep an implicit parent. It never has a
/// child itself, so it stays until it is deleted.
fn child(path: &str) -> String {
    format!("{path}/child")
}

async fn create(client: &Client, path: &str, kind: Kind) -> Znode {
    let mode = match kind {
        Kind::Container => CreateMode::Container,
        Kind::Ttl { millis } => CreateMode::Ttl(Duration::from_millis(millis)),
        Kind::ImplicitParent => return create_parent(client, path).await,
    };
    ensure_znode_with(client, path, "", mode.into()).await;
    Znode { kind, has_child: false }
}

/// Has the server make the znode as a missing parent. Cluster version 1 makes a plain container.
async fn create_parent(client: &Client, path: &str) -> Znode {
    ensure_znode_with(client, &child(path), "", CreateMode::Container.with_parents()).await;
    let kind = retry(async || match client.kind(path).await {
        Ok((NodeKind::Container, _)) | Err(Error::NeedsPaddock) => Ok(Kind::Container),
        Err(error) if error.code().is_none() => Err(error),
        // The checker finds any other answer wrong, by what becomes of the znode.
        _ => Ok(Kind::ImplicitParent),
    });
    Znode { kind: kind.await, has_child: true }
}
