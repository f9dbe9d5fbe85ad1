//! Word from one member to another that a contender has its turn. It goes outside the log, and may be lost.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use paddock_proto::Zxid;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Replica;
use super::peer::{Peers, Request};
use crate::ServerId;
use crate::storage::MemberId;

/// More hints than this for one member are dropped.
const BACKLOG: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Turn {
    pub path: String,
    pub czxid: Zxid,
    /// It holds for a member that has applied this much.
    pub as_of: Zxid,
}

pub type Couriers = Mutex<BTreeMap<ServerId, mpsc::Sender<Request>>>;

impl Replica {
    pub fn send_turn(&self, server: ServerId, turn: Turn) {
        let mut couriers = self.couriers.lock();
        if couriers.get(&server).is_none_or(mpsc::Sender::is_closed) {
            let roster = self.roster();
            let Some(member) = roster.members_of(server).pop_first() else { return };
            let (courier, hints) = mpsc::channel(BACKLOG);
            self.scope.spawn(carry(self.peers.clone(), member, hints));
            couriers.insert(server, courier);
        }
        couriers.get(&server).and_then(|courier| courier.try_send(Request::Turn(turn)).ok());
    }
}

/// Ends with its link. The next hint starts another.
async fn carry(
    peers: Arc<Peers>,
    member: MemberId,
    mut hints: mpsc::Receiver<Request>,
) -> io::Result<()> {
    let (mut link, mut waiting) = (peers.connect(member).await?, Vec::new());
    loop {
        tokio::select! {
            biased;
            1.. = hints.recv_many(&mut waiting, BACKLOG) => link.sender.send_all(&waiting).await?,
            // Nothing comes back on this link, so a read ends only when it breaks.
            closed = link.receiver.receive::<()>() => closed?,
        }
        waiting.clear();
    }
}
