//! Answers other members.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryFutureExt, stream};
use openraft::Snapshot;
use paddock_platform::{Listener, Stream};
use serde::Serialize;
use tokio::time::timeout;

use super::link::{Link, Sender, within};
use super::message::{Appended, Request};
use super::outgoing::{PROGRESS_WITHIN, WINDOW};
use crate::accept::{Newcomer, Room, accept_all};
use crate::replication::Replica;

/// Each member needs about six links. They may use most of the reserved descriptors.
const ROOM: Room = Room { connections: 1024, leaves_percent: 25 };

/// A link whose member vanished would otherwise stay for ever. A live member dials again.
const IDLE_LIMIT: Duration = Duration::from_secs(600);

/// Mere news of a commit gets the same answer as the entries before it. The leader learns nothing
/// from that, so a few such answers each wait this long to share a write with the next.
const REPEAT_WAITS: Duration = Duration::from_millis(100);

impl Replica {
    pub(in crate::replication) async fn serve_peers(self: Arc<Self>, listener: Arc<dyn Listener>) {
        accept_all(&*listener, ROOM, &self.scope.tasks, |stream, newcomer| {
            let replica = self.clone();
            self.scope.enter(async move {
                let peer = stream.peer;
                if let Err(error) = replica.serve_peer(stream, newcomer).await {
                    tracing::debug!("the link from {peer} has ended: {error}");
                }
            })
        })
        .await;
    }

    async fn serve_peer(self: &Arc<Self>, stream: Stream, newcomer: Newcomer) -> io::Result<()> {
        let accepted = within(PROGRESS_WITHIN, self.accept_link(stream)).await?;
        let Some((mut link, caller)) = accepted else { return Ok(()) };
        drop(newcomer);
        self.peers.is_cleared.wait().await;
        let raft = &self.raft;
        let mut is_forwarding = false;
        loop {
            let sender = &mut link.sender;
            match within(IDLE_LIMIT, link.receiver.receive()).await? {
                Request::Append(batch) => {
                    if !std::mem::replace(&mut is_forwarding, true) {
                        // One that was removed never sees its batches applied, and would send them for ever.
                        if !self.roster().members_of(caller.server).contains(&caller) {
                            return Ok(());
                        }
                        self.until_established().await;
                    }
                    if let Err(problem) = batch.check_forwarded_by(caller) {
                        tracing::warn!("refused writes from server {}: {problem}", caller.server);
                        return Ok(());
                    }
                    self.append(batch).await?;
                }
                Request::Confirm(alive) => sender.send(&self.confirm(&alive).await).await?,
                Request::Turn(turn) => self.host.hear(turn),
                Request::Status => sender.send(&self.status()).await?,
                Request::Digest(audit) => sender.send(&self.digest_at(audit).await).await?,
                Request::Manage(order, seen) => {
                    sender.send(&self.decide(order, seen).await).await?
                }
                Request::Vote(request) => answer(sender, raft.vote(request)).await?,
                Request::PreVote(request) => answer(sender, self.pre_vote(request)).await?,
                Request::Heartbeat(request) => {
                    answer(sender, raft.append_entries(request).map_ok(Appended::from)).await?
                }
                Request::TransferLeader(request) => {
                    answer(sender, raft.handle_transfer_leader(request)).await?
                }
                Request::Snapshot(vote, meta) => {
                    let snapshot =
                        Snapshot { meta, snapshot: self.peers.receive_file(&mut link).await? };
                    let installed = raft.install_full_snapshot(vote, snapshot).await;
                    link.sender.send(&installed.map_err(io::Error::other)?).await?;
                }
                Request::Seed => {
                    let (_, file) = self.snapshots.seed().ok_or(io::ErrorKind::NotFound)?;
                    self.peers.send_file(&mut link, file).await?;
                }
                Request::Replicate => return self.follow(link).await,
            }
        }
    }

    async fn follow(self: &Arc<Self>, Link { mut sender, receiver }: Link) -> io::Result<()> {
        let requests = stream::unfold(receiver, |mut receiver| async {
            Some((within(IDLE_LIMIT, receiver.receive()).await.ok()?, receiver))
        });
        let replica = self.clone();
        let requests =
            requests.take_while(move |request| std::future::ready(replica.may_follow(request)));
        let mut results = pin!(self.raft.stream_append(requests).ready_chunks(WINDOW).peekable());
        let (mut answers, mut last_sent) = (Vec::new(), None);
        while let Some(ready) = results.next().await {
            for result in ready {
                answers.push(Appended::from(result.map_err(io::Error::other)?));
            }
            let can_wait = answers.last() == last_sent.as_ref() && answers.len() < WINDOW / 4;
            if can_wait && let Ok(Some(_)) = timeout(REPEAT_WAITS, results.as_mut().peek()).await {
                continue;
            }
            sender.send_all(&answers).await?;
            last_sent = answers.drain(..).next_back();
        }
        // Closing with unread entries would reset the connection, and could lose the last answer.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(())
    }
}

/// The caller soon gives up and dials again, so while Raft is held up, waiting would pile up links.
async fn answer<T: Serialize, E>(
    sender: &mut Sender,
    result: impl Future<Output = Result<T, E>>,
) -> io::Result<()>
where
    E: std::error::Error + Send + Sync + 'static,
{
    sender.send(&within(PROGRESS_WITHIN, result.map_err(io::Error::other)).await?).await
}
