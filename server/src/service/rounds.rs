//! ReadIndex rounds: one ReadIndex at a time, shared by all on this member that need the leader.
//!
//! A round tells the leader which sessions this member has heard from or is withholding a reply
//! from, and ends when the member has applied the log up to the leader's [read
//! index](crate::cluster::read_index). Syncs and handshakes wait for a round in order to see all
//! that was committed before they arrived. Pings wait for one to renew their
//! [`lease`](super::lease).
//!
//! **Nothing ever joins a round that has begun.** That round's read index may be older than the
//! arrival, so it would prove nothing. Joining and beginning take the same lock, and whatever joins
//! gets the next round.
//!
//! A member whose rounds do not end is cut off. It then closes the connections that it has and
//! refuses new handshakes, so that clients try others.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Clock, Moment};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::timeout;

use super::connection::Connection;
use super::connections::Connections;
use super::ending::Rejection;
use super::lease::{Lease, RoundNumber};
use crate::cluster::{Initialisation, ReadIndex};

/// A round that only reports sessions alive, and that nobody waits for, begins after this long.
const REPORT_EVERY: Duration = Duration::from_millis(100);

/// A member is cut off if a round takes longer than this. An election takes far less.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

pub struct Rounds {
    /// The round that has not begun yet.
    next: Mutex<Round>,
    /// Notified when something waits for the next round.
    awaited: Notify,
    availability: watch::Sender<Availability>,
    connections: Arc<Connections>,
    clock: Arc<dyn Clock>,
}

struct Round {
    number: RoundNumber,
    /// The connections whose sessions this round reports alive.
    connections: Vec<Arc<Connection>>,
    handshakes: Vec<oneshot::Sender<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Availability {
    /// The first round is under way.
    Starting,
    /// The last round ended in time.
    Serving,
    /// The last round was given up.
    CutOff,
}

impl Round {
    fn new(number: RoundNumber) -> Self {
        Self { number, connections: Vec::new(), handshakes: Vec::new() }
    }

    fn is_empty(&self) -> bool {
        self.connections.is_empty() && self.handshakes.is_empty()
    }
}

impl Rounds {
    pub fn new(connections: Arc<Connections>, clock: Arc<dyn Clock>) -> Self {
        Self {
            next: Mutex::new(Round::new(RoundNumber(1))),
            awaited: Notify::new(),
            availability: watch::Sender::new(Availability::Starting),
            connections,
            clock,
        }
    }

    /// Has the next round report a connection's session alive. `lease` is that connection's.
    pub fn join_next(&self, connection: &Arc<Connection>, lease: &mut Lease) {
        let mut next = self.next.lock();
        if lease.join_round(next.number) {
            next.connections.push(connection.clone());
        }
    }

    /// Begins the next round without delay, or as soon as the present one ends.
    pub fn begin_next_soon(&self) {
        self.awaited.notify_one();
    }

    /// Waits until this member has applied all that was committed before the call.
    pub async fn catch_up(&self) -> Result<(), Rejection> {
        if self.availability() == Availability::CutOff {
            return Err(Rejection::NotServing);
        }
        let (handshake, round_ended) = oneshot::channel();
        self.next.lock().handshakes.push(handshake);
        self.begin_next_soon();
        round_ended.await.map_err(|_| Rejection::NotServing)
    }

    pub fn is_serving(&self) -> bool {
        self.availability() == Availability::Serving
    }

    /// Waits until a round has ended, so that the member has caught up with a leader.
    pub async fn until_serving(&self) {
        let mut availability = self.availability.subscribe();
        let serving = availability.wait_for(|now| *now == Availability::Serving).await;
        serving.expect("the sender is a field of `self`");
    }

    /// Runs rounds for as long as the member lives.
    pub async fn run(
        self: Arc<Self>,
        read_index: Arc<ReadIndex>,
        initialisation: Arc<Initialisation>,
    ) {
        loop {
            self.until_next_is_wanted().await;
            match timeout(GIVE_UP_AFTER, self.run_next(&read_index, &initialisation)).await {
                Ok(()) => self.note_round_ended(),
                Err(_) => self.note_round_given_up(&initialisation),
            }
        }
    }

    /// A member that is not serving wants a round at once, to find out whether it can serve.
    async fn until_next_is_wanted(&self) {
        while self.is_serving() {
            timeout(REPORT_EVERY, self.awaited.notified()).await.ok();
            if !self.next.lock().is_empty() {
                return;
            }
        }
    }

    async fn run_next(&self, read_index: &ReadIndex, initialisation: &Initialisation) {
        let round = self.take_next();
        initialisation.until_done().await;
        // Leases count from here, which is before the leader can have heard of this round.
        let began = self.clock.now();
        let alive: Vec<_> =
            round.connections.iter().map(|connection| connection.caller.session).collect();
        let unconfirmed = read_index.run(&alive).await;

        for connection in round.connections {
            let session = connection.caller.session;
            if unconfirmed.expiring.contains(&session) {
                connection.close();
            } else if unconfirmed.ended.contains(&session) {
                // Applying the session's end closes the connection. Closing it here could lose the
                // reply to the client's own close.
            } else {
                confirm(&connection, round.number, began);
            }
        }
        for handshake in round.handshakes {
            // The client may have left.
            handshake.send(()).ok();
        }
    }

    fn take_next(&self) -> Round {
        let mut next = self.next.lock();
        let following = Round::new(RoundNumber(next.number.0 + 1));
        mem::replace(&mut *next, following)
    }

    fn availability(&self) -> Availability {
        *self.availability.borrow()
    }

    fn note_round_ended(&self) {
        let before = self.availability();
        if before != Availability::Serving {
            self.availability.send_replace(Availability::Serving);
        }
        if before == Availability::CutOff {
            tracing::warn!("clients are served again");
        }
    }

    fn note_round_given_up(&self, initialisation: &Initialisation) {
        if self.availability() == Availability::CutOff {
            return;
        }
        self.availability.send_replace(Availability::CutOff);
        // A cluster that waits for an earlier cluster's leases has no clients yet, and logs why
        // itself.
        if initialisation.lease_wait().is_none() {
            tracing::warn!(
                "no leader for {GIVE_UP_AFTER:?}, so clients are turned away; \
                 a majority of the members must be up and able to reach each other, \
                 and this one must not have been removed"
            );
            self.connections.close_all();
        }
    }
}

/// Renews a connection's lease, and wakes its task if a ping, a sync or a withheld reply waited for
/// that.
fn confirm(connection: &Connection, round: RoundNumber, began: Moment) {
    let mut locked = connection.lock();
    locked.lease.confirm(round, began);
    let has_waited = locked.can_answer() || !locked.outbox.is_empty();
    drop(locked);
    if has_waited {
        connection.wake();
    }
}
