//! The session's one task. It keeps the session connected, and reads the clock whenever a claim has
//! a deadline. The two jobs run side by side, so a lease lapses on time even while a reconnect
//! hangs.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::Moment;
use paddock_proto::ClusterId;
use tokio::time::timeout;

use super::connection::Connection;
use super::core::Core;
use super::dialer::Dialer;
use super::events::SessionEvent;
use super::handle::Session;
use super::settings::{NO_SESSION, Negotiated, Settings};
use crate::error::{Error, Outcome};

/// Timers stop while the machine is suspended, so the driver reads the clock at least this often.
const READ_CLOCK_EVERY: Duration = Duration::from_millis(250);

/// The client tries every host this many times before it takes its own cluster to be gone.
const PASSES_BEFORE_MOVING: usize = 2;

/// Opens a session, trying for at most `limit`, and starts its task.
pub async fn open(settings: Settings, limit: Duration) -> Result<Arc<Session>, Error> {
    let mut dialer = Dialer::new(settings.clone());
    let Ok(connection) = timeout(limit, dialer.open_session()).await else {
        return Err(Error::Unreachable(dialer.describe_failures()));
    };
    let now = settings.platform.clock.now();
    let core =
        Core::new(connection.negotiated, connection.server(), connection.handshake_sent_at, now);
    let session = Arc::new(Session::new(settings, core));

    let driver = Driver { session: session.clone(), is_close_confirmed: false };
    session.settings.platform.tasks().spawn(driver.run(dialer, connection));
    Ok(session)
}

/// Dropping the driver ends the session for all its handles. That also happens if the runtime shuts
/// down, so no caller waits for ever and no holder goes on believing in its lock.
struct Driver {
    session: Arc<Session>,
    is_close_confirmed: bool,
}

impl Driver {
    async fn run(mut self, dialer: Dialer, connection: Connection) {
        self.is_close_confirmed = tokio::select! {
            biased;
            () = self.watch_clock() => false,
            () = self.stay_connected(dialer, connection) => true,
        };
    }

    /// Lets the claims' deadlines pass on time. Returns only when a close has taken too long.
    async fn watch_clock(&self) {
        let alarm_moved = self.session.lock().claims.alarm.moved.clone();
        loop {
            let wait = {
                let mut core = self.session.lock_and_read_clock();
                let now = core.now();
                if core.close_deadline.is_some_and(|deadline| deadline <= now) {
                    return;
                }
                let deadlines = [core.claims.next_deadline(), core.close_deadline];
                let next =
                    deadlines.into_iter().flatten().fold(now + READ_CLOCK_EVERY, Moment::min);
                core.claims.alarm.reset(now, next).since(now)
            };
            _ = timeout(wait, alarm_moved.notified()).await;
        }
    }

    /// Runs one connection after another. Returns when the session has been closed.
    async fn stay_connected(&self, mut dialer: Dialer, mut connection: Connection) {
        loop {
            let server = connection.server();
            match connection.run(&self.session, || dialer.reset_backoff()).await {
                Ok(()) => return,
                Err(error) => tracing::info!("lost the connection to {server}: {error}"),
            }
            self.session.lock().disconnected();

            let Some(next) = self.reconnect(&mut dialer, server).await else { return };
            connection = next;
            let mut core = self.session.lock_and_read_clock();
            core.reconnected(
                connection.negotiated,
                connection.server(),
                connection.handshake_sent_at,
            );
        }
    }

    /// Resumes the session, or opens a new one if it has expired. Returns `None` if it has expired
    /// while the client was closing, since that is all that the close was for.
    async fn reconnect(&self, dialer: &mut Dialer, last_server: SocketAddr) -> Option<Connection> {
        let mut wanted = self.session.lock().negotiated;
        let last_zxid = self.session.lock().last_zxid;
        let disconnected_at = self.now();
        let mut reported_cluster = None;
        loop {
            let connection = dialer.connect(wanted, last_zxid).await;
            let Negotiated { session, cluster, .. } = connection.negotiated;
            let server = connection.server();

            if cluster != wanted.cluster {
                if reported_cluster != Some(cluster) {
                    reported_cluster = Some(cluster);
                    tracing::warn!(
                        "{server} belongs to another cluster than this client's session"
                    );
                    self.session.lock().report(SessionEvent::OtherCluster { server, cluster });
                }
                if server == last_server {
                    // The member has been replaced, by a cluster that may know nothing of this
                    // lease.
                    self.session.lock_and_read_clock().claims.give_up_lease();
                }
                // A copy that was restored elsewhere must not lure the client from a working
                // cluster.
                let is_own_cluster_gone = dialer.passes() >= PASSES_BEFORE_MOVING
                    && self.now().since(disconnected_at) >= wanted.timeout;
                if !(is_own_cluster_gone && self.may_follow(&connection, wanted.cluster)) {
                    continue;
                }
            }

            let is_resuming = wanted.session != NO_SESSION;
            if session != NO_SESSION && (!is_resuming || session == wanted.session) {
                return Some(connection);
            }
            let mut core = self.session.lock();
            if core.close_deadline.is_some() {
                return None;
            }
            if is_resuming {
                tracing::warn!("session {} has expired; opening a new one", wanted.session);
                core.expired();
                wanted = Negotiated { session: NO_SESSION, cluster, ..wanted };
            }
        }
    }

    /// Whether the client may leave its `own` cluster for that of `connection`. By default that one
    /// must descend from its own, because clients on two unrelated clusters could hold the same
    /// lock.
    fn may_follow(&self, connection: &Connection, own: Option<ClusterId>) -> bool {
        let own = own.unwrap_or(ClusterId::ZOOKEEPER);
        connection.predecessors.contains(&own) || self.session.settings.follows_any_cluster
    }

    fn now(&self) -> Moment {
        self.session.settings.platform.clock.now()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let unanswered = Error::Deadline(Outcome::Unknown);
        self.session.driver_ended(if self.is_close_confirmed { Ok(()) } else { Err(unanswered) });
    }
}
