//! The accept loop that every port uses: for clients, for other members and for HTTP.
//!
//! A port has a limit on its connections, and sockets that connect and say nothing could fill it.
//! So a connection is a [`Newcomer`] until it has shown what it is, and a full port closes its
//! oldest newcomer to take another.

use std::collections::VecDeque;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use paddock_platform::{Listener, Stream, Tasks};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::Instant;

/// The usual cause of an error is a lack of file descriptors, which passes as connections close.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

const WARN_EVERY: Duration = Duration::from_secs(1);

/// The limits on one port's connections.
#[derive(Clone, Copy)]
pub struct PortLimits {
    /// The most that may be open at once.
    pub connections: usize,
    /// The process keeps a reserve of file descriptors. This port refuses connections once less
    /// than this share of the reserve is left, so that more important ports and the WAL can still
    /// have some.
    pub leaves_percent: u64,
}

impl PortLimits {
    /// No limit to speak of, for the ports that stand in for a member in a local cluster.
    pub const ALL: Self = Self { connections: 65_536, leaves_percent: 0 };
}

/// Marks a connection that has not yet shown what it is. Drop this once it has.
pub struct Newcomer(Arc<()>);

/// Serves each connection on a task of its own, for ever.
pub async fn accept_all<F>(
    listener: &dyn Listener,
    limits: PortLimits,
    tasks: &Tasks,
    serve: impl Fn(Stream, Newcomer) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(limits.connections));
    let mut newcomers = Newcomers::default();
    let mut warnings = Warnings { address: listener.address(), quiet_until: Instant::now() };
    loop {
        let stream = match listener.accept().await {
            Ok(stream) => stream,
            Err(error) => {
                warnings.refusing(error);
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        let open_connections = limits.connections - slots.available_permits();
        newcomers.tidy(open_connections);
        if stream.reserve_left_percent < limits.leaves_percent {
            warnings.refusing("few file descriptors are left; raise `ulimit -n`");
            continue;
        }
        if slots.available_permits() == 0 && !newcomers.abort_oldest() {
            warnings.refusing(format_args!("{} are open already", limits.connections));
            continue;
        }

        // This waits only for an aborted newcomer to give up its slot.
        let slot = slots.clone().acquire_owned().await.expect("the semaphore is never closed");
        let newcomer = Newcomer(Arc::new(()));
        let marker = Arc::downgrade(&newcomer.0);
        let serving = serve(stream, newcomer);
        let task = tasks.spawn(async {
            serving.await;
            drop(slot);
        });
        newcomers.0.push_back(Accepted { marker, task: task.abort_handle() });
    }
}

/// The connections that may still be newcomers, oldest first.
#[derive(Default)]
struct Newcomers(VecDeque<Accepted>);

struct Accepted {
    /// This lives for as long as the connection's [`Newcomer`] does.
    marker: Weak<()>,
    task: AbortHandle,
}

impl Accepted {
    fn is_newcomer(&self) -> bool {
        self.marker.strong_count() > 0
    }
}

impl Newcomers {
    /// Forgets the connections that have ceased to be newcomers. It waits until at least half have,
    /// so that the cost for each connection is constant.
    fn tidy(&mut self, open_connections: usize) {
        if self.0.len() > 2 * open_connections {
            self.0.retain(Accepted::is_newcomer);
        }
    }

    /// Returns whether there was a newcomer.
    fn abort_oldest(&mut self) -> bool {
        while let Some(oldest) = self.0.pop_front() {
            if oldest.is_newcomer() {
                oldest.task.abort();
                return true;
            }
        }
        false
    }
}

/// Logs why a port refuses connections, but not so often that a flood of them floods the log.
struct Warnings {
    address: SocketAddr,
    quiet_until: Instant,
}

impl Warnings {
    fn refusing(&mut self, why: impl Display) {
        let now = Instant::now();
        if now >= self.quiet_until {
            self.quiet_until = now + WARN_EVERY;
            tracing::warn!("refusing connections on {}: {why}", self.address);
        }
    }
}
