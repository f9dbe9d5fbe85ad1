//! What a member keeps for one client's connection, shared among the tasks that serve it.
//!
//! Three tasks change a connection: its own (`driver`), the apply loop (`dispatch`), and the one
//! that runs ReadIndex rounds (`rounds`). Only its own task uses the socket. The others change the
//! [`ConnectionState`] under its lock, and then call [`Connection::wake`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use bytes::BytesMut;
use paddock_platform::{Moment, rare_state};
use paddock_proto::{ErrorCode, EventKind, Xid, Zxid};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::budget::{Budget, Buffer, Pool, Share, UNIT_BYTES};
use super::ending::Limit;
use super::lease::Lease;
use super::locks::LockWrite;
use super::outbox::{OpenReply, Outbox};
use super::pipeline::Pipeline;
use super::reads::Restore;
use super::reads_ahead::ReadsAhead;
use super::traffic::{Traffic, Usage};
use super::watches::SharedEvents;
use crate::state::Caller;
use crate::state::work::SessionWork;

pub struct Connection {
    pub caller: Caller,
    pub progress: Progress,
    state: Mutex<ConnectionState>,
    changed: Notify,
}

/// What shows whether a client has stalled. Only the connection's own task changes it.
#[derive(Default)]
pub struct Progress {
    moved_bytes: AtomicUsize,
    /// Whether the task waits for the client to take more of a reply, or to send more of a request.
    awaits_client: AtomicBool,
}

pub struct ConnectionState {
    /// The requests that have no reply yet.
    pub pipeline: Pipeline<Pending<WriteKind>, Pending<LocalKind>>,
    /// Decides when a write may enter the pipeline behind reads.
    pub reads_ahead: ReadsAhead,
    /// Decides when pings are answered, and when the outbox may be sent.
    pub lease: Lease,
    /// The replies and events that have not been sent yet.
    pub outbox: Outbox,
    pub share: Share,
    pub usage: Usage,
    /// What has been sent and is not yet in the member's total. Adding to that at once would make
    /// all connections take one lock.
    pub unreported: Traffic,
    pub work: SessionWork,
    /// Whether the connection is in the [`WakeQueue`](super::wakes::WakeQueue).
    pub is_in_wake_queue: bool,
    phase: Phase,
    /// The first limit for which the connection was ended.
    passed_limit: Option<Limit>,
}

/// A connection moves down this list, and never up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// Nothing more is answered, but the outbox is still sent.
    Finishing,
    /// Nothing more is sent.
    Closed,
}

/// What it takes to answer a request that waits in the pipeline.
pub struct Pending<Kind> {
    pub xid: Xid,
    pub arrived: Moment,
    pub kind: Kind,
}

/// A request that has been proposed for the log.
pub enum WriteKind {
    /// A change to the tree, or the close of the session.
    Write(LockWrite),
    /// A credential that adds an identity to the session.
    Credential,
}

/// A request that this member answers alone.
pub enum LocalKind {
    /// The opcode and body of a read.
    Read(BytesMut),
    Restore(Box<Restore>),
    /// The body of a sync, which is a path for the reply to repeat.
    Sync(BytesMut),
    /// The answer to a credential that adds no identity.
    Credential(Result<(), ErrorCode>),
    /// An error that ends the connection, though not the session.
    Fatal(ErrorCode),
}

impl Connection {
    pub fn new(caller: Caller, session_timeout: Duration, budget: Arc<Budget>) -> Self {
        let state = ConnectionState {
            pipeline: Pipeline::default(),
            reads_ahead: ReadsAhead::default(),
            lease: Lease::new(session_timeout),
            outbox: Outbox::default(),
            share: Share::new(budget),
            usage: Usage::default(),
            unreported: Traffic::default(),
            work: SessionWork::default(),
            is_in_wake_queue: false,
            phase: Phase::Open,
            passed_limit: None,
        };
        Self {
            caller,
            progress: Progress::default(),
            state: Mutex::new(state),
            changed: Notify::new(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, ConnectionState> {
        self.state.lock()
    }

    /// Tells the connection's own task that its state has changed.
    pub fn wake(&self) {
        self.changed.notify_one();
    }

    /// Waits for a call of [`Connection::wake`], which may have come already. Cancel safe.
    pub fn woken(&self) -> impl Future<Output = ()> {
        self.changed.notified()
    }

    /// Ends the connection at once, and drops whatever it has not sent.
    pub fn close(&self) {
        self.lock().close();
        self.wake();
    }

    /// Waits until the connection is closed. Only its own task may call this. Cancel safe.
    pub async fn closed(&self) {
        while self.lock().phase != Phase::Closed {
            self.woken().await;
        }
    }
}

impl Progress {
    pub fn add(&self, bytes: usize) {
        self.moved_bytes.store(self.moved_bytes.load(Relaxed).wrapping_add(bytes), Relaxed);
    }

    pub fn await_client(&self, awaits_client: bool) {
        self.awaits_client.store(awaits_client, Relaxed);
    }

    /// The bytes that the socket has moved so far, if the task is waiting for the client.
    pub fn while_awaiting_client(&self) -> Option<usize> {
        self.awaits_client.load(Relaxed).then(|| self.moved_bytes.load(Relaxed))
    }
}

impl ConnectionState {
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn passed_limit(&self) -> Option<Limit> {
        self.passed_limit
    }

    /// How many requests have no reply yet, pings included.
    pub fn unanswered(&self) -> usize {
        self.pipeline.len() + self.reads_ahead.held_requests() + self.lease.unanswered_pings()
    }

    /// The counted memory that the connection keeps in use, alone or with others.
    pub fn kept_bytes(&self) -> usize {
        self.share.bytes() + self.outbox.burst_memory() / UNIT_BYTES * UNIT_BYTES
    }

    /// Whether a request or a ping could be answered now.
    pub fn can_answer(&self) -> bool {
        let is_any_ready = self.pipeline.is_head_ready(self.lease.confirmed_round())
            || self.lease.has_confirmed_ping();
        is_any_ready && !self.outbox.is_full()
    }

    /// Queues a watch event. An event cannot wait or be left out, so a client that is too far
    /// behind in reading loses its connection, and learns what it missed when it restores its
    /// watches.
    pub fn put_event(&mut self, kind: EventKind, path: &str, zxid: Zxid) {
        if self.takes_events() {
            self.outbox.put_event(kind, path, zxid);
            self.record_outbox();
        }
    }

    /// Does what [`ConnectionState::put_event`] does, for many events.
    pub fn put_events(&mut self, events: SharedEvents) {
        if self.takes_events() {
            self.outbox.put_events(events, self.share.budget());
            self.record_outbox();
        }
    }

    fn takes_events(&mut self) -> bool {
        if self.outbox.overflows() {
            self.close_for(Limit::UnreadBytes);
        }
        self.phase == Phase::Open
    }

    /// Puts a long reply in its place, unless the connection has been closed meanwhile.
    pub fn put_ahead(&mut self, reply: OpenReply) {
        if self.phase != Phase::Closed {
            self.outbox.put_ahead(reply);
        }
    }

    /// Counts an outbox that has grown without waiting for room. This is the last resort if it
    /// grows faster than the largest connections can be closed.
    pub fn record_outbox(&mut self) {
        if self.share.record(Buffer::Outbox, self.outbox.capacity()) {
            self.close_for(Limit::MemberBuffers);
        }
    }

    /// Brings the share up to date with the pipeline and the outbox. An idle connection first lets
    /// go of its queues, unless `requests` can spare them.
    pub fn record_queues(&mut self, requests: &Pool) {
        let queue_bytes =
            |this: &Self| this.pipeline.capacity_bytes() + this.reads_ahead.capacity_bytes();
        if self.unanswered() == 0 && queue_bytes(self) >= UNIT_BYTES && !requests.can_spare(0) {
            self.pipeline.shrink();
            self.reads_ahead.shrink();
        }
        let request_bytes = self.pipeline.bytes() + self.reads_ahead.held_bytes();
        self.share.record(Buffer::Pipeline, queue_bytes(self) + request_bytes);
        self.share.record(Buffer::Outbox, self.outbox.capacity());
        self.share.keep_only_promised(self.reads_ahead.promised_work());
    }

    /// Ends the connection once the replies that are in its outbox have been sent.
    pub fn finish(&mut self) {
        if self.phase == Phase::Open {
            self.phase = Phase::Finishing;
        }
        self.pipeline.abandon();
        self.reads_ahead = ReadsAhead::default();
        self.lease.abandon_pings();
    }

    pub fn finish_for(&mut self, limit: Limit) {
        self.passed_limit.get_or_insert(limit);
        self.finish();
    }

    /// Ends the connection at once, and drops whatever it has not sent.
    pub fn close(&mut self) {
        self.finish();
        self.phase = Phase::Closed;
        self.outbox = Outbox::default();
        self.share.record(Buffer::Outbox, 0);
    }

    pub fn close_for(&mut self, limit: Limit) {
        rare_state!(RoundsTooSlow if matches!(limit, Limit::RoundsTooSlow));
        rare_state!(BuffersFull if matches!(limit, Limit::MemberBuffers | Limit::Stalled));
        self.passed_limit.get_or_insert(limit);
        self.close();
    }
}
