//! The port for other members. It gives each of their requests to the duty that it is for.

#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use paddock_platform::{Listener, Stream};
use tokio::sync::Semaphore;

use crate::accept::{Newcomer, PortLimits, accept_all};
use crate::admin::{Orders, OwnStatus, StateHashes};
use crate::client_port::ClientPort;
use crate::cluster::ReadIndex;
use crate::raft::{Accepted, Handshake, Inbound, Link, Request, Scope};
use crate::service::HandOffs;
use crate::storage::MemberId;

/// Each member needs about six links. Links may use most of the file descriptors that are kept in
/// reserve.
const LIMITS: PortLimits = PortLimits { connections: 1024, leaves_percent: 25 };

/// The clients that have moved here from other members must leave room for Raft's links.
pub const MAX_TUNNELS: usize = LIMITS.connections / 2;

pub struct PeerPort {
    pub handshake: Arc<Handshake>,
    pub raft: Inbound,
    pub read_index: Arc<ReadIndex>,
    pub hand_offs: Arc<HandOffs>,
    pub own_status: Arc<OwnStatus>,
    pub state_hashes: Arc<StateHashes>,
    pub orders: Arc<Orders>,
    pub client_port: Arc<ClientPort>,
    /// It has [`MAX_TUNNELS`] permits.
    pub tunnel_slots: Semaphore,
    pub scope: Scope,
}

impl PeerPort {
    pub async fn serve(self: Arc<Self>, listener: Arc<dyn Listener>) {
        accept_all(&*listener, LIMITS, &self.scope.tasks, |stream, newcomer| {
            let port = self.clone();
            self.scope.enter(async move {
                let peer = stream.peer;
                if let Err(error) = port.serve_link(stream, newcomer).await {
                    tracing::debug!("the link from {peer} has ended: {error}");
                }
            })
        })
        .await;
    }

    async fn serve_link(&self, stream: Stream, newcomer: Newcomer) -> io::Result<()> {
        let is_short_of_descriptors = stream.reserve_left_percent < 100;
        let accepted = self.handshake.accept(stream).await?;
        drop(newcomer);
        match accepted {
            Accepted::Member(link, caller) => {
                self.handshake.rollback_guard.until_cleared().await;
                self.answer_requests(link, caller).await?;
            }
            Accepted::Client(_) if is_short_of_descriptors => {}
            Accepted::Client(stream) => {
                let _slot = self.tunnel_slots.try_acquire().map_err(io::Error::other)?;
                Box::pin(self.client_port.clone().serve_embedded(stream)).await;
            }
            Accepted::Done => {}
        }
        Ok(())
    }

    async fn answer_requests(&self, mut link: Link, caller: MemberId) -> io::Result<()> {
        let mut has_proposed = false;
        loop {
            match link.receiver.next_request().await? {
                Request::Vote(request) => self.raft.vote(&mut link, request).await?,
                Request::PreVote(request) => self.raft.pre_vote(&mut link, request).await?,
                Request::Heartbeat { request, can_lead } => {
                    self.raft.heartbeat(&mut link, request, can_lead).await?;
                }
                Request::TransferLeader(request) => {
                    self.raft.transfer_leader(&mut link, request).await?;
                }
                Request::Replicate => return self.raft.follow(link).await,
                Request::InstallSnapshot(vote, meta) => {
                    self.raft.install_snapshot(&mut link, vote, meta).await?;
                }
                Request::FetchBootstrapSnapshot => {
                    self.raft.send_bootstrap_snapshot(&mut link).await?;
                }
                Request::Propose(batch) => {
                    if !has_proposed {
                        self.raft.begin_proposals(caller)?;
                        has_proposed = true;
                    }
                    self.raft.propose(caller, batch).await?;
                }
                Request::ReadIndex(alive) => {
                    link.sender.send(&self.read_index.confirm(&alive).await).await?;
                }
                Request::Probe => self.raft.probe(&mut link).await?,
                Request::HandOff(hint) => self.hand_offs.receive_hint(hint),
                Request::Status => link.sender.send(&self.own_status.read()).await?,
                Request::StateHash(request_id) => {
                    link.sender.send(&self.state_hashes.own_hash(request_id).await).await?;
                }
                Request::Manage(order, seen_version) => {
                    link.sender.send(&self.orders.carry_out(order, seen_version).await).await?;
                }
                Request::PermitClose(work) => {
                    let is_permitted = self.read_index.session_tracker.lock().permit_close(work);
                    link.sender.send(&is_permitted).await?;
                }
                Request::Added(entry) => {
                    self.orders.node.note_addition(entry);
                    link.sender.send(&()).await?;
                }
                Request::IdleTimes(idle_times) => {
                    self.read_index.session_tracker.lock().offer(idle_times);
                    link.sender.send(&()).await?;
                }
            }
        }
    }
}
