//! What the harness asks of a member's [`Server`] directly, bypassing the network and its faults.

use std::time::Duration;

use paddock_server::{Order, Refusal, Server};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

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
    AddObserver(usize),
    Promote(usize),
    /// Asks whether the membership has this size, and all its members vote and answer.
    SeesAllVote(usize),
    /// Asks whether the member is ready, by the very check that answers `/readyz`.
    IsReady,
    StateHash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminReply {
    Yes,
    No,
    /// The member was not added, because it cannot follow the cluster version.
    TooOld,
    StateHash {
        zxid: u64,
        hash: u64,
    },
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
                let remove = Order::Remove(server_id(member));
                // An earlier try may have removed the member without saying so.
                return change_membership(server, remove, ("is not a member", AdminReply::Yes))
                    .await;
            }
            Self::Promote(member) => {
                let promote = Order::Promote(server_id(member));
                return change_membership(server, promote, ("not an observer", AdminReply::Yes))
                    .await;
            }
            Self::Add(member) | Self::AddObserver(member) => {
                let is_observer = matches!(self, Self::AddObserver(_));
                let add = Order::Add { server: server_id(member), address: None, is_observer };
                return change_membership(server, add, ("upgrade it", AdminReply::TooOld)).await;
            }
            Self::SeesAllVote(size) => {
                let members = server.members().await.members;
                members.len() == size
                    && members.iter().all(|member| member.votes && member.status.is_some())
            }
            Self::IsReady => server.status().unready.is_none(),
            Self::StateHash => {
                let (zxid, hash) = server.digest();
                return AdminReply::StateHash { zxid: zxid.0, hash };
            }
        };
        if is_yes { AdminReply::Yes } else { AdminReply::No }
    }
}

/// A refusal that has these `words` gives their `reply`.
async fn change_membership(
    server: &Server,
    change: Order,
    (words, reply): (&str, AdminReply),
) -> AdminReply {
    match timeout(MEMBERSHIP_CHANGE_TIMEOUT, server.manage(change)).await {
        Ok(Ok(())) => AdminReply::Yes,
        Ok(Err(Refusal::Impossible(reason))) if reason.contains(words) => reply,
        _ => AdminReply::No,
    }
}
