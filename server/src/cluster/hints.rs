//! Carries the hints of early hand-offs to other members, outside the log.
//!
//! A hint may be lost, since the commit of the release grants the lock anyway. So nothing here
//! retries or waits.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::ServerId;
use crate::raft::{HandOffHint, Peers, RaftNode, Request, Scope};
use crate::storage::MemberId;

/// More waiting hints than this for one member are dropped.
const MAX_QUEUED: usize = 1024;

pub struct HintSender {
    node: Arc<RaftNode>,
    peers: Arc<Peers>,
    scope: Scope,
    /// The queue of the task that has a link to each server. A task ends when its link breaks.
    queues: Mutex<BTreeMap<ServerId, mpsc::Sender<Request>>>,
}

impl HintSender {
    pub fn new(node: Arc<RaftNode>, peers: Arc<Peers>, scope: Scope) -> Self {
        Self { node, peers, scope, queues: Mutex::default() }
    }

    pub fn send(&self, server: ServerId, hint: HandOffHint) {
        let mut queues = self.queues.lock();
        if queues.get(&server).is_none_or(mpsc::Sender::is_closed) {
            let Some(member) = self.node.membership().members_of(server).pop_first() else {
                return;
            };
            let (queue, hints) = mpsc::channel(MAX_QUEUED);
            self.scope.spawn(send_until_broken(self.peers.clone(), member, hints));
            queues.insert(server, queue);
        }
        queues[&server].try_send(Request::HandOff(hint)).ok();
    }
}

async fn send_until_broken(
    peers: Arc<Peers>,
    member: MemberId,
    mut hints: mpsc::Receiver<Request>,
) -> io::Result<Infallible> {
    let mut link = peers.connect(member).await?;
    let mut waiting = Vec::new();
    loop {
        tokio::select! {
            biased;
            1.. = hints.recv_many(&mut waiting, MAX_QUEUED) => link.sender.send_all(&waiting).await?,
            broken = link.receiver.until_broken() => return broken,
        }
        waiting.clear();
    }
}
