//! An operator's membership changes and leadership transfers.
//!
//! Any member takes an [`Order`], and forwards it to the leader together with the version of the
//! membership that it sees. The leader acts only if the membership still has that version, so an
//! order that was held up on the way cannot undo a later one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use paddock_proto::admin::{Order, Refusal};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::catch_up::catch_up;
use crate::ServerId;
use crate::cluster::ReadIndex;
use crate::cluster::membership::decisions;
use crate::raft::{
    Introduction, LogId, MemberInfo, Membership, MembershipChange, Peers, RaftNode, Replicated,
    Request,
};
use crate::storage::DataDir;

const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// A member that has just started introduces itself at once, but answers requests only when it has
/// checked that it was not rolled back.
const STARTED_WITHIN: Duration = Duration::from_secs(3);

/// How often an order is sent, while leaders or members keep changing under it.
const MAX_ATTEMPTS: usize = 50;
const RETRY_AFTER: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub enum LeadersAnswer {
    Final(Result<(), Refusal>),
    /// Nothing was changed, and the order should go to whoever leads in a moment.
    TryAgain,
}

pub struct Orders {
    pub node: Arc<RaftNode>,
    pub replicated: Arc<Replicated>,
    pub read_index: Arc<ReadIndex>,
    pub peers: Arc<Peers>,
    pub dir: Arc<DataDir>,
    pub has_peer_port: bool,
}

impl Orders {
    /// Has the leader carry out an order.
    pub async fn submit(&self, order: Order) -> Result<(), Refusal> {
        for _ in 0..MAX_ATTEMPTS {
            catch_up(&self.read_index).await?;
            let leader = self.node.leader().ok_or(Refusal::NoQuorum)?;
            let seen_version = self.node.membership().version;
            let answer = if leader == self.node.id() {
                self.carry_out(order.clone(), seen_version).await
            } else {
                let request = Request::Manage(order.clone(), seen_version);
                let limit = ANSWER_WITHIN + self.node.timing.slowest_election_time();
                let answer = self.peers.call(leader, &request, limit).await;
                answer.map_err(unconfirmed)?
            };
            match answer {
                LeadersAnswer::Final(result) => return result,
                LeadersAnswer::TryAgain => sleep(RETRY_AFTER).await,
            }
        }
        Err(Refusal::Impossible(
            "the members are changing already, or the leader cannot hand over".into(),
        ))
    }

    /// The leader's part.
    pub async fn carry_out(&self, order: Order, seen_version: Option<LogId>) -> LeadersAnswer {
        let membership = self.node.membership();
        if self.node.leadership_with_quorum().is_none()
            || membership.version != seen_version
            || membership.is_changing()
        {
            return LeadersAnswer::TryAgain;
        }
        let change = match order {
            Order::Add { server, address, is_observer } => {
                let info = MemberInfo { is_observer, address };
                return LeadersAnswer::Final(self.add(&membership, server, info).await);
            }
            Order::Promote(server) => decisions::promote(&membership, server),
            Order::Remove(server) => {
                let removal = decisions::remove(&membership, server);
                // A leader leaves its own removal to its successor, so that no election is needed.
                if removal.is_ok() && server == self.node.id().server {
                    self.node.transfer_leadership().await;
                    return LeadersAnswer::TryAgain;
                }
                removal
            }
            Order::TransferLeadership(to) => {
                return LeadersAnswer::Final(self.transfer_leadership(&membership, to).await);
            }
            _ => Err("this server does not know that order".into()),
        };
        LeadersAnswer::Final(self.commit(&membership, change).await.map(drop))
    }

    async fn commit(
        &self,
        membership: &Membership,
        decision: Result<MembershipChange, String>,
    ) -> Result<LogId, Refusal> {
        let change = decision.map_err(Refusal::Impossible)?;
        self.node.change_membership(membership, change).await.map_err(unconfirmed)
    }

    async fn add(
        &self,
        membership: &Membership,
        server: ServerId,
        mut info: MemberInfo,
    ) -> Result<(), Refusal> {
        let found = self.find_newcomer(server, &info).await.map_err(Refusal::Impossible)?;
        info.address = info.address.or(self.peers.addresses.address_of(server));
        let entry = self.commit(membership, decisions::add(membership, found.member, info)).await?;
        if !found.has_log {
            return Ok(());
        }
        // Its log may still say that it votes. It would then report ready, and the operator might
        // replace a voter that the quorum needs.
        let limit = STARTED_WITHIN + self.node.timing.answer_limit();
        self.peers.call(found.member, &Request::Added(entry), limit).await.map_err(unconfirmed)
    }

    /// Asks the server who it is, since a member's id includes that of its data directory.
    async fn find_newcomer(
        &self,
        server: ServerId,
        info: &MemberInfo,
    ) -> Result<Introduction, String> {
        if !self.has_peer_port {
            return Err(
                "a single node has no port for other members; list them all in its configuration"
                    .into(),
            );
        }
        let addresses = &self.peers.addresses;
        let found = match &info.address {
            Some(address) => self.peers.ask_introduction_at(address, server).await,
            None if addresses.address_of(server).is_some() => {
                self.peers.ask_introduction(server).await
            }
            None => {
                return Err(format!(
                    "server {server} is not in the leader's configuration; give its address"
                ));
            }
        };
        let found = found.map_err(|error| {
            format!("the leader cannot reach server {server} ({error}); start it first")
        })?;
        found
            .check_can_join(self.dir.cluster(), self.replicated.state.read().version())
            .map_err(|obstacle| format!("server {server} {obstacle}"))?;
        Ok(found)
    }

    async fn transfer_leadership(
        &self,
        membership: &Membership,
        to: Option<ServerId>,
    ) -> Result<(), Refusal> {
        if to == Some(self.node.id().server) {
            return Ok(());
        }
        let Some(successor) = membership.best_successor(to) else {
            return Err(Refusal::Impossible(match to {
                Some(server) => format!("server {server} is not a voter that is in touch"),
                None => "no other server is a voter that is in touch".into(),
            }));
        };
        if self.node.transfer_leadership_to(successor).await != Some(successor) {
            let server = successor.server;
            return Err(Refusal::Unconfirmed(format!("server {server} has not taken over")));
        }
        Ok(())
    }
}

fn unconfirmed(error: io::Error) -> Refusal {
    Refusal::Unconfirmed(error.to_string())
}
