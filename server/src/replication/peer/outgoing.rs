//! Raft's messages to another member.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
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
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use super::link::{Link, within};
use super::message::Appended;
use super::{Peers, Request};
use crate::replication::types::{Seat, Types, Vote};
use crate::storage::{MemberId, OpenFile};

/// For votes and heartbeats. Their answers can wait for a sync.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

/// For entries and pieces of a snapshot, which can wait behind many others.
pub const PROGRESS_WITHIN: Duration = Duration::from_secs(5);

/// The receiver loads and saves the whole snapshot before it answers.
const INSTALL_WITHIN: Duration = Duration::from_secs(120);

/// How many messages of entries, about a megabyte each at most, may await their answers.
pub const WINDOW: usize = 16;

type Rpc<T> = Result<T, RPCError<Types>>;

pub struct Peer {
    peers: Arc<Peers>,
    member: MemberId,
    pipelined: bool,
}

impl RaftNetworkFactory<Types> for Arc<Peers> {
    type Network = Peer;

    async fn new_client(&mut self, member: MemberId, seat: &Seat) -> Peer {
        self.seated.lock().extend(seat.address.clone().map(|address| (member, address)));
        Peer { peers: self.clone(), member, pipelined: true }
    }

    async fn new_heartbeat_client(&mut self, member: MemberId, _: &Seat) -> Peer {
        Peer { peers: self.clone(), member, pipelined: false }
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = OpenFile;

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.call(Request::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Rpc<VoteResponse<Types>> {
        self.call(Request::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        self.call(Request::TransferLeader(request)).await
    }

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Rpc<AppendResult<Types>> {
        self.call::<Appended>(Request::Heartbeat(request)).await.map(Into::into)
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
        Box::pin(async {
            let link = self.peers.connect(self.member).await.map_err(unreachable)?;
            Ok(replicate(link, requests)
                .map(|result| Ok(result.map_err(unreachable)?.into()))
                .boxed())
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
    async fn call<T: DeserializeOwned>(&self, request: Request) -> Rpc<T> {
        Ok(self.peers.call(self.member, &request, ANSWER_WITHIN).await.map_err(unreachable)?)
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        snapshot: SnapshotOf<Types, OpenFile>,
    ) -> io::Result<SnapshotResponse<Types>> {
        let mut link = self.peers.connect(self.member).await?;
        let _transfer = self.peers.transfers.token();
        link.sender.send(&Request::Snapshot(vote, snapshot.meta)).await?;
        self.peers.send_file(&mut link, snapshot.snapshot).await?;
        within(INSTALL_WITHIN, link.receiver.receive()).await
    }
}

/// Sends requests without waiting for their answers, and yields the answers in order.
fn replicate(
    Link { mut sender, receiver }: Link,
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin,
) -> impl Stream<Item = io::Result<Appended>> + Send {
    // One token for each request that awaits its answer.
    let (window, awaited) = mpsc::channel::<()>(WINDOW);
    let send = async move {
        sender.send(&Request::Replicate).await?;
        let mut chunks = requests.ready_chunks(WINDOW / 4);
        while let Some(mut requests) = chunks.next().await {
            if requests.iter().all(|request| request.entries.is_empty()) {
                // Mere news of a commit lets replies to clients go first, and may share a write.
                tokio::task::yield_now().await;
                requests.extend(chunks.next().now_or_never().flatten().unwrap_or_default());
            }
            for _ in &requests {
                window.send(()).await.map_err(io::Error::other)?;
            }
            sender.send_all(&requests).await?;
        }
        drop(window);
        // The sending half stays open, because some proxies take its end for the connection's.
        std::future::pending::<io::Result<Infallible>>().await
    };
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
