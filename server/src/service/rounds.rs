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
//! gets the next round. A round whose leader is replaced is given up, and all in it join the next
//! one, so that a single round after an election serves everything that has waited.
//!
//! The same task watches for an outage, and sends clients on to other members when
//! [`availability`](super::availability) says so. Slow disks and far members make no outage.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use paddock_platform::{Clock, Moment, rare_branch, rare_state};
use paddock_proto::SessionId;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::availability::{Availability, Obstacle};
use super::connection::Connection;
use super::connections::Connections;
use super::ending::{Limit, Rejection};
use super::lease::{Lease, RoundNumber};
use crate::cluster::{Initialisation, ReadIndex};
use crate::raft::RaftNode;

/// A round that only reports sessions alive, and that nobody waits for, begins after this long.
const REPORT_EVERY: Duration = Duration::from_millis(100);

const CHECK_FOR_OUTAGE_EVERY: Duration = Duration::from_millis(100);

/// A round is overdue once it has taken this much longer than the disks and links explain. A member
/// can hear a leader and still not serve: it may be far behind, or unable to connect to the leader.
const OVERDUE_AFTER: Duration = Duration::from_secs(2);

pub struct Rounds {
    /// The round that has not begun yet.
    next: Mutex<Round>,
    /// Its number, which changes under its lock and can be read without.
    next_number: AtomicU64,
    /// Notified when something waits for the next round.
    awaited: Notify,
    /// What the rounds' task waits for, unless no round is wanted.
    present: Mutex<Option<Waiting>>,
    availability: watch::Sender<Availability>,
    connections: Arc<Connections>,
    clock: Arc<dyn Clock>,
}

struct Round {
    number: RoundNumber,
    /// The connections whose sessions this round reports alive.
    connections: Vec<Arc<Connection>>,
    handshakes: Vec<Handshake>,
}

struct Handshake {
    /// The session that the handshake resumes, which is reported alive too.
    resuming: Option<SessionId>,
    /// It gets the time at which the round began, if the leader has confirmed that session.
    round_ended: oneshot::Sender<Option<Moment>>,
}

/// What a round waits for, and since when.
#[derive(Clone, Copy)]
struct Waiting {
    obstacle: Obstacle,
    since: Moment,
}

impl Round {
    fn new(number: RoundNumber) -> Self {
        Self { number, connections: Vec::new(), handshakes: Vec::new() }
    }

    fn is_empty(&self) -> bool {
        self.connections.is_empty() && self.handshakes.is_empty()
    }

    fn alive(&self) -> Vec<SessionId> {
        let resuming = self.handshakes.iter().filter_map(|handshake| handshake.resuming);
        let connected = self.connections.iter().map(|connection| connection.caller.session);
        resuming.chain(connected).collect()
    }
}

impl Rounds {
    pub fn new(connections: Arc<Connections>, clock: Arc<dyn Clock>) -> Self {
        Self {
            next: Mutex::new(Round::new(RoundNumber(1))),
            next_number: AtomicU64::new(1),
            awaited: Notify::new(),
            present: Mutex::default(),
            availability: watch::Sender::default(),
            connections,
            clock,
        }
    }

    /// Has the next round report a connection's session alive. `lease` is that connection's.
    pub fn join_next(&self, connection: &Arc<Connection>, lease: &mut Lease) {
        // A busy connection has nearly always joined already, and then needs no shared lock.
        if lease.joined_round().0 == self.next_number.load(SeqCst) {
            return;
        }
        let mut next = self.next.lock();
        if lease.join_round(next.number) {
            next.connections.push(connection.clone());
        }
    }

    /// Begins the next round without delay, or as soon as the present one ends.
    pub fn begin_next_soon(&self) {
        self.awaited.notify_one();
    }

    /// Waits until this member has applied all that was committed before the call. If the leader
    /// has confirmed the session that is `resuming`, this returns when its lease began.
    pub async fn catch_up(&self, resuming: Option<SessionId>) -> Result<Option<Moment>, Rejection> {
        let (round_ended, renewed_at) = oneshot::channel();
        self.next.lock().handshakes.push(Handshake { resuming, round_ended });
        self.begin_next_soon();
        renewed_at.await.map_err(|_| Rejection::NotServing(self.obstacle()))
    }

    /// Waits until a client with this session timeout should try another member. Cancel safe.
    pub async fn until_sent_on(&self, session_timeout: Duration) -> Rejection {
        self.until(|availability| availability.sends_on(session_timeout)).await;
        Rejection::NotServing(self.obstacle())
    }

    pub fn is_serving(&self) -> bool {
        self.availability.borrow().is_serving()
    }

    /// Whether this member serves, and no outage has begun.
    pub fn is_untroubled(&self) -> bool {
        self.availability.borrow().is_untroubled()
    }

    /// Why this member is not serving, given that it is not.
    pub fn obstacle(&self) -> Obstacle {
        self.availability.borrow().obstacle().unwrap_or(Obstacle::CatchingUp)
    }

    /// Waits until a round has ended, so that the member has caught up with a leader.
    pub async fn until_serving(&self) {
        self.until(Availability::is_serving).await;
    }

    async fn until(&self, holds: impl FnMut(&Availability) -> bool) {
        let mut availability = self.availability.subscribe();
        availability.wait_for(holds).await.expect("the sender is a field of `self`");
    }

    /// Runs rounds for as long as the member lives.
    pub async fn run(
        self: Arc<Self>,
        read_index: Arc<ReadIndex>,
        initialisation: Arc<Initialisation>,
    ) {
        loop {
            tokio::select! {
                biased;
                () = self.run_next(&read_index, &initialisation) => self.note_round_ended(),
                // Every client has been sent on, so no round may go on reporting it alive.
                () = self.until_cut_off(&read_index.node, &initialisation) => drop(self.take_next()),
            }
            *self.present.lock() = None;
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
        self.until_next_is_wanted().await;
        if !initialisation.is_done() {
            self.begin_waiting(Obstacle::CatchingUp);
            initialisation.until_done().await;
        }
        // This wait spans all the leaders that are asked, so that it ends in a cut-off if none
        // answers.
        self.begin_waiting(Obstacle::NoAnswer);
        let (round, began, confirmation) = loop {
            let leader = read_index.leader_to_ask().await;
            let round = self.take_next();
            // Leases count from here, which is before the leader can have heard of this round.
            let began = self.clock.now();
            let answer = read_index.ask(leader, &round.alive()).await;
            rare_branch!(GiveUpRound => let answer = None);
            match answer {
                Some(confirmation) => break (round, began, confirmation),
                None => self.move_to_next(round),
            }
        };
        self.begin_waiting(Obstacle::CatchingUp);
        let unconfirmed = read_index.apply(confirmation).await;
        rare_branch!(DelayRenewal.await);
        let ended = self.clock.now();

        for connection in round.connections {
            let session = connection.caller.session;
            if unconfirmed.expiring.contains(&session) {
                rare_state!(ExpiringSessionReported);
                connection.close();
            } else if unconfirmed.ended.contains(&session) {
                // Applying the session's end closes the connection. Closing it here could lose the
                // reply to the client's own close.
            } else {
                confirm(&connection, round.number, began, ended);
            }
        }
        for Handshake { resuming, round_ended } in round.handshakes {
            let is_confirmed = resuming.is_some_and(|session| !unconfirmed.contains(session));
            rare_state!(ExpiringSessionResumed if resuming.is_some_and(|id| unconfirmed.expiring.contains(&id)));
            // The client may have left.
            round_ended.send(is_confirmed.then_some(began)).ok();
        }
    }

    fn move_to_next(&self, round: Round) {
        rare_state!(RoundGivenUp);
        for connection in round.connections {
            self.join_next(&connection, &mut connection.lock().lease);
        }
        self.next.lock().handshakes.extend(round.handshakes);
    }

    fn take_next(&self) -> Round {
        let mut next = self.next.lock();
        let following = Round::new(RoundNumber(next.number.0 + 1));
        self.next_number.store(following.number.0, SeqCst);
        mem::replace(&mut *next, following)
    }

    fn begin_waiting(&self, obstacle: Obstacle) {
        *self.present.lock() = Some(Waiting { obstacle, since: self.clock.now() });
    }

    fn note_round_ended(&self) {
        let mut reported = None;
        self.availability.send_if_modified(|availability| {
            let was_troubled = !availability.is_untroubled();
            reported = availability.note_round_ended();
            was_troubled
        });
        if reported.is_some_and(|obstacle| obstacle != Obstacle::ClusterClosed) {
            tracing::warn!("clients are served again");
        }
    }

    /// Closes connections as an outage goes on, and returns when it has newly cut this member off.
    async fn until_cut_off(&self, node: &RaftNode, initialisation: &Initialisation) {
        loop {
            sleep(CHECK_FOR_OUTAGE_EVERY).await;
            let was_cut_off = self.availability.borrow().is_cut_off();
            let obstacle = self.find_obstacle(node, initialisation);
            let mut news = None;
            self.availability.send_modify(|availability| {
                availability.set_election_time(2 * node.timing.commit_time());
                news = availability.observe(obstacle, self.clock.now());
            });
            if let Some(obstacle) = news {
                warn_of(obstacle);
            }

            let availability = *self.availability.borrow();
            if obstacle.is_some() {
                for connection in self.connections.all() {
                    let session_timeout = connection.lock().lease.timeout();
                    if availability.sends_on(session_timeout) {
                        connection.close();
                    }
                }
            }
            if availability.is_cut_off() && !was_cut_off {
                rare_state!(MemberCutOff);
                return;
            }
        }
    }

    fn find_obstacle(&self, node: &RaftNode, initialisation: &Initialisation) -> Option<Obstacle> {
        if node.role().is_none() {
            return Some(Obstacle::NoLeader);
        }
        if !initialisation.is_done() && initialisation.lease_wait().is_some() {
            return Some(Obstacle::ClusterClosed);
        }
        let Waiting { obstacle, since } = (*self.present.lock())?;
        let is_overdue = self.clock.now().since(since) > OVERDUE_AFTER + explained_wait(node);
        (is_overdue || !self.is_serving()).then_some(obstacle)
    }
}

/// How long a round may wait in a sound cluster: for a transfer of the leadership, which takes as
/// long as two commits, and for this member's own disk.
fn explained_wait(node: &RaftNode) -> Duration {
    let timing = &node.timing;
    let own_disk = if timing.is_disk_hung() { Duration::ZERO } else { 2 * timing.fsync_time() };
    2 * timing.commit_time() + own_disk
}

fn warn_of(obstacle: Obstacle) {
    let advice = match obstacle {
        Obstacle::NoLeader => {
            "a majority of the voters must be up and able to reach each other, and this member must \
             not have been removed"
        }
        Obstacle::NoAnswer => {
            "the leader must be able to commit with a majority of the voters, and this member must \
             be able to connect to it"
        }
        Obstacle::CatchingUp => "it serves them as soon as it has caught up",
        // The initialisation logs that wait itself.
        Obstacle::ClusterClosed => return,
    };
    tracing::warn!("this member turns clients away, because {obstacle}; {advice}");
}

/// Renews a connection's lease, and wakes its task if a ping, a sync or a withheld reply waited for
/// that. A client that this member's rounds are too slow for is sent on.
fn confirm(connection: &Connection, round: RoundNumber, began: Moment, ended: Moment) {
    let mut locked = connection.lock();
    locked.lease.confirm(round, began, ended);
    if locked.lease.are_rounds_too_slow() {
        locked.close_for(Limit::RoundsTooSlow);
        drop(locked);
        return connection.wake();
    }
    let has_waited = locked.can_answer() || !locked.outbox.is_empty();
    drop(locked);
    if has_waited {
        connection.wake();
    }
}
