//! One barrier at a time, shared by every sync, ping, handshake and sign of life that is waiting.
//!
//! Whatever arrives joins the next round, so its barrier always begins after it arrived.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::timeout;

use super::Service;
use super::pipeline::Connection;
use crate::replication::Replica;

/// Signs of life that nobody waits for go to the leader this often.
const REPORT_EVERY: Duration = Duration::from_millis(100);

/// After this long without a leader, the member sends its clients away to try the others.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Availability {
    #[default]
    Starting,
    Serving,
    CutOff,
}

#[derive(Default)]
pub struct Rounds {
    next: Mutex<Round>,
    urgent: Notify,
    availability: watch::Sender<Availability>,
}

#[derive(Default)]
struct Round {
    /// How many rounds have begun.
    begun: u64,
    connections: Vec<Arc<Connection>>,
    handshakes: Vec<oneshot::Sender<()>>,
}

impl Rounds {
    /// Reports a connection's session alive in the next round, and notes that round's number.
    pub(super) fn enrol(&self, connection: &Arc<Connection>, enrolled_round: &mut u64) {
        let mut next = self.next.lock();
        if mem::replace(enrolled_round, next.begun + 1) <= next.begun {
            next.connections.push(connection.clone());
        }
    }

    /// Begins the next round as soon as the present one ends.
    pub(super) fn hurry(&self) {
        self.urgent.notify_one();
    }

    /// Waits for the next round. It gives nothing if this member is cut off.
    pub(super) async fn barrier(&self) -> Option<()> {
        if *self.availability.borrow() == Availability::CutOff {
            return None;
        }
        let (pass, passed) = oneshot::channel();
        self.next.lock().handshakes.push(pass);
        self.hurry();
        passed.await.ok()
    }

    pub fn is_serving(&self) -> bool {
        *self.availability.borrow() == Availability::Serving
    }

    /// Waits until the member has caught up with a leader.
    pub async fn serving(&self) {
        self.availability.subscribe().wait_for(|now| *now == Availability::Serving).await.ok();
    }

    fn begin(&self) -> Round {
        let mut next = self.next.lock();
        let begun = next.begun + 1;
        Round { begun, ..mem::replace(&mut *next, Round { begun, ..Round::default() }) }
    }

    async fn until_wanted(&self) {
        while self.is_serving() {
            timeout(REPORT_EVERY, self.urgent.notified()).await.ok();
            let next = self.next.lock();
            if !next.connections.is_empty() || !next.handshakes.is_empty() {
                return;
            }
        }
    }
}

impl Service {
    pub async fn run_rounds(self: Arc<Self>, replica: Arc<Replica>) {
        loop {
            self.rounds.until_wanted().await;
            let passed = timeout(GIVE_UP_AFTER, self.run_round(&replica)).await.is_ok();
            let now = if passed { Availability::Serving } else { Availability::CutOff };
            if *self.rounds.availability.borrow() == now {
                continue;
            }
            match (self.rounds.availability.send_replace(now), now) {
                // The replica has said why.
                (_, Availability::CutOff) if replica.closed().is_some() => {}
                (_, Availability::CutOff) => {
                    tracing::warn!(
                        "no leader for {GIVE_UP_AFTER:?}, so clients are turned away; \
                         a majority of the members must be up and able to reach each other, \
                         and this one must not have been removed"
                    );
                    self.close_all_connections();
                }
                (Availability::CutOff, _) => {
                    tracing::warn!("clients are served again")
                }
                _ => {}
            }
        }
    }

    async fn run_round(&self, replica: &Replica) {
        let Round { begun, connections, handshakes } = self.rounds.begin();
        replica.opened().await;
        let began = self.platform.clock.now();
        let alive = connections.iter().map(|connection| connection.caller.session).collect();
        let unconfirmed = replica.barrier(alive).await;
        for connection in connections {
            let session = connection.caller.session;
            if unconfirmed.expiring.contains(&session) {
                connection.close();
            } else if unconfirmed.ended.contains(&session) {
                // Applying its end closes the connection, after the reply to a close.
            } else if connection.pipeline.lock().confirm(begun, began) {
                connection.wake.notify_one();
            }
        }
        handshakes.into_iter().for_each(|handshake| _ = handshake.send(()));
    }
}
