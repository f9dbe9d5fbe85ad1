//! What the user asks of a session, and what the server agrees to.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Platform, Stream, Tls};
use paddock_proto::{Acl, ClusterId, Extensions, Password, SessionId};

use crate::lock::LockObserver;

/// The session id that a handshake sends to ask for a new session, and that the server sends back
/// to say that the session has expired.
pub const NO_SESSION: SessionId = SessionId(0);

/// The settings from a [`ClientBuilder`](crate::ClientBuilder), whose methods describe them.
#[derive(Clone)]
pub struct Settings {
    /// The servers, each as `host:port`. The list is never empty.
    pub hosts: Vec<String>,
    /// The timeout to ask for. [`Negotiated::timeout`] is the one that holds.
    pub session_timeout: Duration,
    /// The `digest` credentials, each as `user:password`.
    pub credentials: Vec<String>,
    pub default_acl: Vec<Acl>,
    pub label: Arc<str>,
    pub lock_observer: Option<LockObserver>,
    pub tls: Option<Tls>,
    pub follows_any_cluster: bool,
    pub platform: Platform,
}

impl Settings {
    /// Makes the TLS handshake with `host`, if TLS is in use.
    pub async fn secure(&self, stream: Stream, host: &str) -> io::Result<Stream> {
        match &self.tls {
            Some(tls) => tls.connect(stream, host).await,
            None => Ok(stream),
        }
    }
}

/// The outcome of a handshake.
#[derive(Clone, Copy, Default)]
pub struct Negotiated {
    /// The session, or [`NO_SESSION`] if the one that the client asked for has expired.
    pub session: SessionId,
    pub password: Password,
    pub timeout: Duration,
    /// The server's cluster, or `None` if the server is ZooKeeper.
    pub cluster: Option<ClusterId>,
    /// The highest version of the extensions that both this client and the server have.
    pub extensions: Extensions,
}
