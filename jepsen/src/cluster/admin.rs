//! What the harness asks of a member's [`Server`] directly, bypassing the network and its faults.

use std::time::Duration;

use paddock_server::{Order, Server};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

const READY_TIMEOUT: Duration = Duration::from_secs(1);
const MEMBERSHIP_CHANGE_TIMEOUT: Duration = Duration::from_secs(2);

/// A member's id in its configuration, where ids begin at one.
pub fn server_id(member: usize) -> u64 {
    member as u64 + 1
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum AdminRequest {
    Snapshot,
    /// Transfers leadership to another member.
    HandOver,
    Remove(usize),
    Add(usize),
    /// Asks whether the membership has this size, and all its members vote and answer.
    SeesAllVote(usize),
    /// Asks whether the member is ready, or becomes so within [`READY_TIMEOUT`].
    IsReady,
    StateHash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminReply {
    Yes,
    No,
    StateHash { zxid: u64, hash: u64 },
}

impl AdminRequest {
    pub async fn execute(self, server: &Server) -> AdminReply {
        let is_yes = match self {
            Self::Snapshot => {
                server.snapshot().await;
                true
            }
            Self::HandOver => server.hand_over().await,
            Self::Remove(member) => {
                change_membership(server, Order::Remove(server_id(member))).await
            }
            Self::Add(member) => {
                let add =
                    Order::Add { server: server_id(member), address: None, is_observer: false };
                change_membership(server, add).await
            }
            Self::SeesAllVote(size) => {
                let members = server.members().await.members;
                members.len() == size
                    && members.iter().all(|member| member.votes && member.status.is_some())
            }
            Self::IsReady => matches!(timeout(READY_TIMEOUT, server.ready()).await, Ok(Ok(()))),
            Self::StateHash => {
                let (zxid, hash) = server.digest();
                return AdminReply::StateHash { zxid: zxid.0, hash };
            }
        };
        if is_yes { AdminReply::Yes } else { AdminReply::No }
    }
}

async fn change_membership(server: &Server, change: Order) -> bool {
    timeout(MEMBERSHIP_CHANGE_TIMEOUT, server.manage(change)).await == Ok(Ok(()))
}
