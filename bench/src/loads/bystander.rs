//! A bystander: one session that makes one small write after another, and notes its longest wait.
//!
//! A wait lasts from the first attempt at a write until that write succeeds. Like a stock client,
//! the bystander resumes its session when it loses its connection, and opens another if the session
//! has expired. Unlike one, it stays with one member and hardly pauses between attempts, so that
//! the figure is the servers' and not a client's back-off.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use paddock_proto::ConnectResponse;
use paddock_testkit::requests::set;
use tokio::time::{sleep, timeout};

use crate::clients::raw::{Connection, SESSION_TIMEOUT};

/// ZooKeeper's Java client gives each of three members this long to answer a handshake, and twice
/// as long to answer a request.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(SESSION_TIMEOUT.as_secs() / 3);

/// The pause before each write also lets a signal reach the member that it was sent to.
const PAUSE: Duration = Duration::from_millis(5);

const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// A cluster that serves one write and then loses its leader again has not recovered.
const WRITES_AFTER_EVENT: usize = 2;

pub struct Bystander {
    address: SocketAddr,
    max_wait: Duration,
    session: Option<ConnectResponse>,
    connection: Option<Connection>,
}

impl Bystander {
    /// The bystander connects at its first write, and gives up on a write after `max_wait`.
    pub fn new(address: SocketAddr, max_wait: Duration) -> Self {
        Self { address, max_wait, session: None, connection: None }
    }

    /// Makes one write, and returns its wait, or `None` if the bystander gave up.
    pub async fn write(&mut self) -> Option<Duration> {
        let began = Instant::now();
        let max_wait = self.max_wait;
        let attempts = async {
            while self.attempt().await.is_err() {
                sleep(RETRY_INTERVAL).await;
            }
        };
        timeout(max_wait, attempts).await.ok()?;
        Some(began.elapsed())
    }

    /// Writes while `event` runs and a little longer. Returns the longest wait, or `None` if the
    /// bystander gave up, in which case the event is dropped.
    pub async fn longest_wait_during(
        &mut self,
        event: impl Future<Output = Result<()>>,
    ) -> Result<Option<Duration>> {
        let is_over = Cell::new(false);
        let event = async {
            event.await?;
            is_over.set(true);
            Ok(())
        };
        let writes = async {
            let mut longest = Duration::ZERO;
            let mut writes_left = WRITES_AFTER_EVENT;
            while writes_left > 0 {
                writes_left -= usize::from(is_over.get());
                sleep(PAUSE).await;
                longest = longest.max(self.write().await?);
            }
            Some(longest)
        };
        tokio::select! {
            biased;
            Err(error) = event => Err(error),
            longest = writes => Ok(longest),
        }
    }

    /// The connection is kept only if the write succeeds.
    async fn attempt(&mut self) -> Result<()> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => timeout(HANDSHAKE_TIMEOUT, self.connect()).await??,
        };
        timeout(2 * HANDSHAKE_TIMEOUT, connection.call(set("/", b""))).await??;
        self.connection = Some(connection);
        Ok(())
    }

    async fn connect(&mut self) -> Result<Connection> {
        if let Some(session) = &self.session
            && let Some(connection) = Connection::resume(self.address, session).await?
        {
            return Ok(connection);
        }
        let connection = Connection::open(self.address).await?;
        self.session = Some(connection.session().clone());
        Ok(connection)
    }
}
