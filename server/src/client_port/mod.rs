//! The client port, which three kinds of caller share. A connection's first four bytes say which it
//! is.
//!
//! | first bytes | caller | served by |
//! |---|---|---|
//! | [`GREETING`] | an operator, such as the `paddock` command | [`Operators`] |
//! | a four-letter word | a monitoring tool | [`Words`] |
//! | anything else, as a frame's length | a client that wants a session | [`Handshakes`], and then the [`Driver`] |
//!
//! They cannot be confused, because four letters read as a length are far too long for a handshake.

mod address_limit;

use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Acceptor, Listener, Stream};
use paddock_proto::admin::GREETING;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::Config;
use crate::accept::{Newcomer, PortLimits, accept_all};
use crate::admin::{Operators, Words};
use crate::raft::Scope;
use crate::service::{Attached, Driver, Ending, Handshakes, Socket};
use crate::throttle::{Meter, POLL_WORK, SLICE};
use address_limit::AddressLimit;

/// How long a connection has to get through TLS and show what it is for.
pub const OPEN_WITHIN: Duration = Duration::from_secs(10);

/// A step of TLS's handshake may have to make a signature, or to check a certificate.
const TLS_STEP_WORK: usize = SLICE / 2;

/// Closing a socket takes long, and tens of thousands of clients can leave together. This is enough
/// to keep the closes out of the throttle's queue for small requests.
const CLOSE_WORK: usize = SLICE / 16;

/// A member has one of these, even if it listens both with TLS and without.
pub struct ClientPort {
    max_connections: usize,
    address_limit: AddressLimit,
    handshakes: Handshakes,
    driver: Driver,
    operators: Operators,
    words: Words,
    scope: Scope,
}

/// What a connection turns out to be for.
enum Purpose {
    Session(Attached),
    Operator,
    /// Nothing more, since it has had its whole answer.
    Done,
}

impl ClientPort {
    pub fn new(
        config: &Config,
        handshakes: Handshakes,
        driver: Driver,
        operators: Operators,
        words: Words,
        scope: Scope,
    ) -> Self {
        Self {
            max_connections: config.max_connections,
            address_limit: AddressLimit::new(config.connections_per_address),
            handshakes,
            driver,
            operators,
            words,
            scope,
        }
    }

    /// Serves a listener's connections for as long as the member lives.
    pub async fn serve(self: Arc<Self>, listener: Arc<dyn Listener>, tls: Option<Acceptor>) {
        // Clients may use none of the reserve of file descriptors, which is for the log and the
        // peers.
        let limits = PortLimits { connections: self.max_connections, leaves_percent: 100 };
        let serve = |stream, newcomer| self.clone().serve_connection(stream, newcomer, tls.clone());
        accept_all(&*listener, limits, &self.scope.tasks, serve).await;
    }

    /// Serves the client of an embedded member, which is this one or has proved itself to this one.
    /// The port's limits and its TLS are for strangers, so they do not apply.
    pub async fn serve_embedded(self: Arc<Self>, stream: Stream) {
        let peer = stream.peer;
        let mut opened = Box::pin(self.open(ready(Ok(Socket::embedded(stream))), 0)).await;
        self.serve_opened(peer, &mut opened).await;
    }

    /// This future is most of what an idle connection costs. So the parts that a session needs only
    /// at first, or never, are boxed.
    async fn serve_connection(
        self: Arc<Self>,
        stream: Stream,
        newcomer: Newcomer,
        tls: Option<Acceptor>,
    ) {
        let peer = stream.peer;
        let Some(_counted) = self.address_limit.count(peer.ip()) else {
            return tracing::warn!("refused {peer}: its address has `maxClientCnxns` connections");
        };
        let work = if tls.is_some() { TLS_STEP_WORK } else { 0 };
        let mut opened = Box::pin(self.open(accept_tls(stream, tls), work)).await;
        drop(newcomer);
        self.serve_opened(peer, &mut opened).await;
    }

    /// It borrows the socket, because moving it would give the connection's future space for two.
    async fn serve_opened(&self, peer: SocketAddr, opened: &mut Result<(Purpose, Socket), Ending>) {
        let served = match opened {
            Ok((Purpose::Session(attached), socket)) => {
                let served = self.driver.run(attached, socket).await;
                self.driver.throttle.admit(CLOSE_WORK).await;
                served
            }
            Ok((Purpose::Operator, socket)) => {
                Box::pin(self.scope.enter(self.operators.serve(socket))).await.map_err(Ending::Io)
            }
            Ok((Purpose::Done, _)) => Ok(()),
            Err(ending) => return log_ending(peer, ending),
        };
        if let Err(ending) = served {
            log_ending(peer, &ending);
        }
    }

    /// Each step of `accepting` may take `work`.
    async fn open(
        &self,
        accepting: impl Future<Output = Result<Socket, Ending>>,
        work: usize,
    ) -> Result<(Purpose, Socket), Ending> {
        let opening = async {
            // Thousands of clients come at once when another member fails.
            let mut meter = Meter::new(&self.driver.throttle);
            let mut socket = meter.pace(work, pin!(accepting)).await?;
            let purpose = self.route(&mut socket, &mut meter).await?;
            Ok((purpose, socket))
        };
        timeout(OPEN_WITHIN, opening).await.unwrap_or(Err(Ending::Slow(OPEN_WITHIN)))
    }

    async fn route(&self, socket: &mut Socket, meter: &mut Meter<'_>) -> Result<Purpose, Ending> {
        let first_bytes = meter.pace(POLL_WORK, pin!(socket.peek())).await?;
        if first_bytes == *GREETING {
            socket.skip(GREETING.len());
            socket.stream.writer.write_all(GREETING).await?;
            return Ok(Purpose::Operator);
        }
        if let Some(answer) = self.words.answer(&first_bytes).await {
            let work = POLL_WORK + answer.len().min(SLICE);
            meter.pace(work, pin!(socket.finish(answer.as_bytes()))).await?;
            return Ok(Purpose::Done);
        }
        let attached = meter.pace(POLL_WORK, pin!(self.handshakes.perform(socket))).await?;
        Ok(attached.map_or(Purpose::Done, Purpose::Session))
    }
}

fn log_ending(peer: SocketAddr, ending: &Ending) {
    if ending.deserves_warning() {
        tracing::warn!("closed the connection from {peer}: {ending}");
    } else {
        tracing::debug!("the connection from {peer} has ended: {ending}");
    }
}

/// Goes through TLS's handshake, if the port has TLS.
async fn accept_tls(stream: Stream, tls: Option<Acceptor>) -> Result<Socket, Ending> {
    let Some(tls) = tls else { return Ok(Socket::new(stream, None)) };
    match tls.accept(stream).await {
        Ok((stream, certificate)) => {
            Ok(Socket::new(stream, certificate.and_then(|certificate| certificate.subject())))
        }
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(Ending::Tls(error)),
        // A probe that connects and leaves is no cause for a warning.
        Err(error) => Err(Ending::Io(error)),
    }
}
