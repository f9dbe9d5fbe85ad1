//! Sends Raft's RPCs to the other members, as openraft's network.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{OptionalSend, RaftNetworkFactory, RaftNetworkV2};
use paddock_platform::planted_bug;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use super::link::{Link, PROGRESS_WITHIN, within};
use super::message::{AppendAnswer, Request};
use super::peers::Peers;
use crate::raft::types::{MemberInfo, Types, Vote};
use crate::storage::{MemberId, OpenFile};

/// The limit for a vote or a transfer, whose answer waits for fsyncs. A late vote is still of use,
/// and the election timer starts another election meanwhile if need be.
pub const VOTE_WITHIN: Duration = Duration::from_secs(30);

/// The receiver loads and saves the whole snapshot before it answers.
const INSTALL_WITHIN: Duration = Duration::from_secs(120);

/// How many AppendEntries may await their answers on one link. Each holds about a megabyte at most.
pub const APPEND_WINDOW: usize = 16;

type Rpc<T> = Result<T, RPCError<Types>>;

pub struct Network {
    pub peers: Arc<Peers>,
    /// What this member's heartbeats say of it.
    pub can_lead: Arc<AtomicBool>,
}

/// openraft's client for one other member.
pub struct Peer {
    peers: Arc<Peers>,
    can_lead: Arc<AtomicBool>,
    member: MemberId,
    /// Entries are pipelined on a link of their own. Heartbeats are single calls on idle links.
    pipelined: bool,
    /// Until the member has accepted a request, a stream usually probes for where the two logs
    /// match.
    has_matched: bool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, member: MemberId, info: &MemberInfo) -> Peer {
        self.peers.addresses.learn_member(member, info);
        Peer {
            peers: self.peers.clone(),
            can_lead: self.can_lead.clone(),
            member,
            pipelined: true,
            has_matched: false,
        }
    }

    async fn new_heartbeat_client(&mut self, member: MemberId, _: &MemberInfo) -> Peer {
        Peer {
            peers: self.peers.clone(),
            can_lead: self.can_lead.clone(),
            member,
            pipelined: false,
            has_matched: false,
        }
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = OpenFile;

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.call(Request::Vote(request), VOTE_WITHIN).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.call(Request::PreVote(request), self.peers.timing.answer_limit()).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        self.call(Request::TransferLeader(request), VOTE_WITHIN).await
    }

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Rpc<AppendResult<Types>> {
        let heartbeat = Request::Heartbeat { request, can_lead: self.can_lead.load(Relaxed) };
        self.call::<AppendAnswer>(heartbeat, self.peers.timing.answer_limit()).await.map(Into::into)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Rpc<BoxStream<'s, Rpc<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + OptionalSend + Unpin + 'static,
    {
        if !self.pipelined {
            return stream_append_sequential(self, requests, option);
        }
        // Nothing more is sent until a probe has been answered, and with entries in it that takes
        // an fsync. Raft takes the answer to an empty one as a partial success.
        let is_emptied =
            !self.has_matched && self.peers.timing.is_disk_slower_than_link(self.member);
        // After a snapshot the stream is no probe. Only its end makes Raft send the entries again.
        let requests = requests.take(if is_emptied { 1 } else { usize::MAX });
        let requests = requests.map(move |mut request| {
            if is_emptied {
                request.entries.clear();
            }
            request
        });
        Box::pin(async {
            let laggards = &self.peers.laggards;
            let link = laggards.unless_cut_off(self.member, self.peers.connect(self.member)).await;
            let answers = replicate(link.map_err(unreachable)?, requests);
            let answers = laggards.cut_short(self.member, answers);
            let has_matched = &mut self.has_matched;
            let answers = answers.map(move |answer| {
                let answer = answer.map_err(unreachable)?;
                *has_matched |= matches!(answer, AppendAnswer::MatchesUpTo(_));
                Ok(answer.into())
            });
            Ok(answers.boxed())
        })
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, OpenFile>,
        cancel: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot) => Ok(sent.map_err(unreachable)?),
        }
    }
}

impl Peer {
    async fn call<T: DeserializeOwned>(&self, request: Request, limit: Duration) -> Rpc<T> {
        planted_bug!(ConstantTimeouts => let limit = Duration::from_secs(1));
        Ok(self.peers.call(self.member, &request, limit).await.map_err(unreachable)?)
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        snapshot: SnapshotOf<Types, OpenFile>,
    ) -> io::Result<SnapshotResponse<Types>> {
        let mut link = self.peers.connect(self.member).await?;
        let _in_transit = self.peers.laggards.begin_snapshot();
        let last = snapshot.meta.last_log_id;
        link.sender.send(&Request::InstallSnapshot(vote, snapshot.meta)).await?;
        let sending = self.peers.files.send(&mut link, snapshot.snapshot);
        self.peers.laggards.unless_purged(last, sending).await?;
        within(INSTALL_WITHIN, link.receiver.receive()).await
    }
}

/// Sends requests without waiting for their answers, and yields the answers in order.
fn replicate(
    Link { mut sender, receiver, .. }: Link,
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin,
) -> impl Stream<Item = io::Result<AppendAnswer>> + Send {
    // One token for each request that awaits its answer.
    let (window, awaited) = mpsc::channel::<()>(APPEND_WINDOW);

    let send = async move {
        sender.send(&Request::Replicate).await?;
        let mut chunks = requests.ready_chunks(APPEND_WINDOW / 4);
        while let Some(mut requests) = chunks.next().await {
            if requests.iter().all(|request| request.entries.is_empty()) {
                // These only bring a new commit index. Replies to clients go first, and by then
                // there may be entries to share the write.
                tokio::task::yield_now().await;
                requests.extend(chunks.next().now_or_never().flatten().unwrap_or_default());
            }
            for _ in &requests {
                window.send(()).await.map_err(io::Error::other)?;
            }
            sender.send_all(&requests).await?;
        }
        drop(window);
        // The sending half stays open, because some proxies would close the whole connection with
        // it.
        std::future::pending::<io::Result<Infallible>>().await
    };

    // Waiting for an answer also drives the sending, so the link needs no task of its own.
    stream::try_unfold(
        (Box::pin(send), awaited, receiver),
        |(mut send, mut awaited, mut receiver)| async move {
            let answer = async {
                let Some(()) = awaited.recv().await else { return Ok(None) };
                within(PROGRESS_WITHIN, receiver.receive()).await.map(Some)
            };
            let answer = tokio::select! {
                biased;
                Err(error) = &mut send => return Err(error),
                answer = answer => answer?,
            };
            Ok(answer.map(|answer| (answer, (send, awaited, receiver))))
        },
    )
}

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}
