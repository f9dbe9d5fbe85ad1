//! Client connections: the handshake, the order of requests, session leases, reads, watches and
//! locks.
//!
//! # Where to start
//!
//! Three modules hold the arguments. They are pure, with no lock, clock or I/O, and are tested
//! alone.
//!
//! | module | its promise |
//! |---|---|
//! | [`pipeline`] | A connection's requests take effect, and are answered, in the order in which they were sent. |
//! | [`lease`] | A client is told that its session is alive only when the leader has said so. |
//! | [`locks`] | A contender gets its turn only when those ahead of it are done, even if that is before their releases commit. |
//!
//! # A request's way
//!
//! After the [`handshake`], a connection's task runs the [`driver`]. That cuts bytes into
//! [`frames`], and the [`intake`] puts each request in the pipeline and proposes it if it is a
//! write. When the pipeline lets a request go, [`answers`] puts its reply in the [`outbox`], with
//! the help of [`reads`]. The driver sends the outbox when the lease allows.
//!
//! What a request may cost is decided beside that way. A read waits in [`admissions`] for the
//! throttle and for room in the [`buffers`], and a write waits for costly [`reads_ahead`] of it.
//!
//! Two more tasks serve all connections. The apply loop calls [`dispatch`], which answers writes
//! and fires [`watches`]. The task in [`rounds`] runs the ReadIndex rounds that syncs, pings and
//! handshakes wait for. What the three tasks share about one client is its [`connection`].
//!
//! # The order of mutexes
//!
//! First the replicated state, then one connection, and then any one of the rest: the watches, the
//! next round, the proposer's queue and so on. None of these is held across an `await`. Only
//! tokio's mutexes are, which are the queues for room in the [`buffers`] and for long replies.

mod admissions;
mod answers;
mod attachments;
mod availability;
mod budget;
mod buffers;
mod connection;
mod connections;
mod dispatch;
mod driver;
mod ending;
mod frames;
mod hand_offs;
mod handshake;
mod intake;
pub mod lease;
pub mod locks;
mod monitor;
mod outbox;
mod pipeline;
mod reads;
mod reads_ahead;
mod rounds;
mod socket;
mod traffic;
mod wakes;
mod watches;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Config;
use crate::cluster::{Closes, HintSender, Initialisation};
use crate::raft::Replicated;
use crate::storage::DataDir;
use crate::throttle::Throttle;
use admissions::Admissions;
pub use attachments::Attached;
use attachments::Attachments;
pub use availability::Obstacle;
use budget::Budget;
use buffers::Buffers;
use connections::Connections;
use dispatch::Dispatcher;
pub use driver::Driver;
pub use ending::Ending;
pub use hand_offs::HandOffs;
pub use handshake::Handshakes;
use intake::Intake;
pub use monitor::{ConnectionReport, Monitor};
pub use rounds::Rounds;
pub use socket::Socket;
pub use traffic::LatencyMs;
use traffic::Traffic;
use wakes::WakeQueue;
use watches::Watches;

/// Makes the parts that a member's connections share, and gives each duty those that it uses. It
/// has no logic of its own, and no other module of the service knows it.
pub struct Service {
    config: Arc<Config>,
    replicated: Arc<Replicated>,
    connections: Arc<Connections>,
    watches: Arc<Mutex<Watches>>,
    traffic: Arc<Mutex<Traffic>>,
    attachments: Arc<Attachments>,
    wake_queue: Arc<WakeQueue>,
    pub rounds: Arc<Rounds>,
    pub hand_offs: Arc<HandOffs>,
    pub throttle: Arc<Throttle>,
    pub buffers: Arc<Buffers>,
}

impl Service {
    pub fn new(config: Arc<Config>, replicated: Arc<Replicated>) -> Self {
        let throttle = Arc::new(Throttle::default());
        let connections = Arc::new(Connections::default());
        let watches = Arc::new(Mutex::new(Watches::new(&config)));
        let budget = Arc::new(Budget::new(config.max_buffered_bytes));
        let buffers = Arc::new(Buffers::new(budget.clone(), connections.clone()));
        let attachments = Attachments::new(connections.clone(), watches.clone(), budget);
        let rounds = Rounds::new(connections.clone(), config.platform.clock.clone());
        let hand_offs =
            HandOffs::new(config.id, replicated.clone(), connections.clone(), watches.clone());
        Self {
            config,
            replicated,
            connections,
            watches,
            traffic: Arc::default(),
            buffers,
            attachments: Arc::new(attachments),
            wake_queue: Arc::default(),
            rounds: Arc::new(rounds),
            hand_offs: Arc::new(hand_offs),
            throttle,
        }
    }

    /// What the apply loop calls for each command.
    pub fn dispatcher(&self) -> Dispatcher {
        Dispatcher::new(
            &self.config,
            self.connections.clone(),
            self.watches.clone(),
            self.attachments.clone(),
            self.hand_offs.clone(),
            self.wake_queue.clone(),
            self.buffers.clone(),
        )
    }

    /// The task that does, at the throttle's pace, what a crowd of watches leaves to be done.
    pub fn watch_chores(&self) -> impl Future<Output = ()> + use<> {
        let wake_queue = self.wake_queue.clone();
        let attachments = self.attachments.clone();
        let throttle = self.throttle.clone();
        async move {
            tokio::join!(biased; wake_queue.run(&throttle), attachments.clean_up(&throttle));
        }
    }

    /// What gives a new connection its session.
    pub fn handshakes(&self, initialisation: Arc<Initialisation>, dir: Arc<DataDir>) -> Handshakes {
        Handshakes {
            config: self.config.clone(),
            replicated: self.replicated.clone(),
            initialisation,
            dir,
            rounds: self.rounds.clone(),
            attachments: self.attachments.clone(),
        }
    }

    /// What serves a connection that has its session.
    pub fn driver(&self, hints: Arc<HintSender>, closes: Arc<Closes>) -> Driver {
        Driver {
            intake: Intake::new(
                &self.config,
                self.replicated.clone(),
                self.rounds.clone(),
                self.watches.clone(),
                self.buffers.budget.clone(),
                closes,
            ),
            hand_offs: self.hand_offs.clone(),
            hints,
            replicated: self.replicated.clone(),
            watches: self.watches.clone(),
            rounds: self.rounds.clone(),
            buffers: self.buffers.clone(),
            admissions: Admissions::new(self.throttle.clone(), self.buffers.clone()),
            throttle: self.throttle.clone(),
            traffic: self.traffic.clone(),
            clock: self.config.platform.clock.clone(),
        }
    }

    /// What shows the connections to operators.
    pub fn monitor(&self) -> Monitor {
        Monitor {
            connections: self.connections.clone(),
            watches: self.watches.clone(),
            traffic: self.traffic.clone(),
            throttle: self.throttle.clone(),
        }
    }
}
