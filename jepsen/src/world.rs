//! What a run needs of its cluster, whether that is real processes or a simulation.

use std::net::SocketAddr;
use std::time::Duration;

use paddock_platform::Platform;
use paddock_server::{Order as Change, Server};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fabric::Fabric;

/// Members are numbered from zero.
pub trait World {
    fn fabric(&self) -> &Fabric;

    /// Where each member serves clients.
    fn addresses(&self) -> Vec<SocketAddr>;

    /// A machine for a process of the harness. Its network has no faults of its own.
    fn platform(&self, process: u64) -> Platform;

    /// Starts a member, unless it is running.
    async fn start(&self, member: usize);

    /// Ends a member without warning. Returns whether it was running.
    async fn kill(&self, member: usize) -> bool;

    /// Empties the disk of a member that is not running.
    fn erase(&self, member: usize);

    /// Returns whether it was running.
    fn set_paused(&self, member: usize, is_paused: bool) -> bool;

    /// `None` if the member does not answer, as ZooKeeper never does.
    async fn order(&self, member: usize, order: Order) -> Option<Done>;

    /// Begins or ends a fault that needs a simulation. Returns whether it has had any effect.
    fn afflict(&self, _member: usize, _affliction: Affliction, _is_on: bool) -> bool {
        false
    }

    /// Copies a member's disk as it is now, for [`Tampering::Revert`]. It needs a simulation.
    fn copy_disk(&self, _member: usize) {}

    /// Stops a member, changes its disk, and starts it again. If the member then refuses its data,
    /// does what the message says. It needs a simulation. Returns whether the disk was changed.
    async fn tamper(&self, _member: usize, _tampering: Tampering) -> bool {
        false
    }

    /// Why members have stopped when nothing was done to them.
    fn unexpected_stops(&self) -> Vec<String>;

    /// The member that says it leads. A deposed one may still say so.
    async fn leader(&self) -> Option<usize> {
        let network = self.platform(0).network;
        let ask = async |address| {
            let (mut stream, mut answer) = (network.connect(address).await.ok()?, String::new());
            stream.writer.write_all(b"srvr").await.ok()?;
            stream.reader.read_to_string(&mut answer).await.ok();
            answer.contains("Mode: leader").then_some(())
        };
        let answers = self
            .addresses()
            .into_iter()
            .map(|address| tokio::time::timeout(Duration::from_millis(200), ask(address)));
        futures_util::future::join_all(answers)
            .await
            .iter()
            .position(|answer| *answer == Ok(Some(())))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Affliction {
    /// The wall clock is off by this many milliseconds.
    ClockJump(i64),
    /// The member's clock runs fast by this share, and every client's slow by it.
    ClockDrift(f64),
    FullDisk,
    StalledSyncs,
    FailedSyncs,
}

#[derive(Clone, Copy, Debug)]
pub enum Tampering {
    /// The disk goes back to its last copy, as a reverted volume does.
    Revert,
    /// One bit of a file changes.
    FlipBit { after_clean_stop: bool },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Order {
    Snapshot,
    HandOver,
    Remove(usize),
    Add(usize),
    /// Whether the cluster has this many members, all of which vote and answer.
    SeesAllVote(usize),
    /// Whether it says that it is ready, or does within a second.
    IsReady,
    Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Done {
    Yes,
    No,
    Digest { zxid: u64, digest: u64 },
}

impl Order {
    pub async fn obey(self, server: &Server) -> Done {
        match self {
            Self::Snapshot => {
                server.snapshot().await;
                Done::Yes
            }
            Self::HandOver => server.hand_over().await.into(),
            Self::Remove(member) => manage(server, Change::Remove(member as u64 + 1)).await,
            Self::Add(member) => {
                manage(
                    server,
                    Change::Add { server: member as u64 + 1, address: None, is_observer: false },
                )
                .await
            }
            Self::SeesAllVote(size) => {
                let members = server.members().await.members;
                (members.len() == size
                    && members.iter().all(|one| one.votes && one.status.is_some()))
                .into()
            }
            Self::IsReady => {
                let ready = tokio::time::timeout(Duration::from_secs(1), server.ready()).await;
                matches!(ready, Ok(Ok(()))).into()
            }
            Self::Digest => {
                let (zxid, digest) = server.digest();
                Done::Digest { zxid: zxid.0, digest }
            }
        }
    }
}

async fn manage(server: &Server, change: Change) -> Done {
    (tokio::time::timeout(Duration::from_secs(2), server.manage(change)).await == Ok(Ok(()))).into()
}

impl From<bool> for Done {
    fn from(is_done: bool) -> Self {
        if is_done { Self::Yes } else { Self::No }
    }
}
