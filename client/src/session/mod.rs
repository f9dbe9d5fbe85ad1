//! The session: everything that must survive a lost connection, so that no caller has to.
//!
//! [`Core`] decides and has no I/O. It holds the calls that await answers, the watches, and the
//! claims on lock nodes. Callers add to it under a lock, and one task (`driver`) carries its bytes
//! over one connection after another.

mod calls;
mod claims;
mod core;
mod dialer;
mod driver;
mod events;
mod watches;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use paddock_platform::{Moment, Platform, Stream, Tls};
use paddock_proto::{Acl, ErrorCode};
use parking_lot::{Mutex, MutexGuard};
use scopeguard::ScopeGuard;
use tokio::sync::SetOnce;
use tokio::time::timeout;

pub use self::core::{Core, Generation};
use crate::Error;
pub use calls::{Effect, Pending, Request};
pub use claims::{ClaimId, LossReason, Phase, Tenure, Terms};
use dialer::Dialer;
pub use events::{ConnectionState, SessionEvent, SessionEvents};
pub use watches::{Sink, WatchKey};

/// Stands for "no deadline".
pub const FOREVER: Duration = Duration::MAX;

/// A reply's body, or the server's refusal.
pub type Answer = Result<Bytes, ErrorCode>;

#[derive(Clone)]
pub struct Settings {
    pub hosts: Vec<String>,
    pub session_timeout: Duration,
    /// Each is `user:password`.
    pub credentials: Vec<String>,
    pub acl: Vec<Acl>,
    pub label: String,
    pub tls: Option<Tls>,
    pub follows_any_cluster: bool,
    pub platform: Platform,
}

impl Settings {
    /// Makes the TLS handshake with `host`, if there is to be one.
    pub async fn secure(&self, stream: Stream, host: &str) -> io::Result<Stream> {
        match &self.tls {
            Some(tls) => tls.connect(stream, host).await,
            None => Ok(stream),
        }
    }
}

pub struct Session {
    pub settings: Settings,
    /// Opens the name of each contender, as in Curator.
    pub node_prefix: String,
    core: Mutex<Core>,
    /// Set when the session's task has ended.
    closed: SetOnce<Result<(), Error>>,
}

impl Session {
    pub async fn open(settings: Settings, limit: Duration) -> Result<Arc<Self>, Error> {
        let mut dialer = Dialer::new(settings.clone());
        let Ok(link) = timeout(limit, dialer.first_session()).await else {
            return Err(Error::Unreachable(dialer.failures()));
        };
        let uuid = uuid::Uuid::from_u128(settings.platform.random.u128());
        let session = Arc::new(Self {
            node_prefix: format!("_c_{}-", uuid.hyphenated()),
            core: Core::new(&link, settings.platform.clock.now()).into(),
            closed: SetOnce::new(),
            settings,
        });
        session
            .settings
            .platform
            .tasks()
            .spawn(driver::Driver::new(session.clone()).run(dialer, link));
        Ok(session)
    }

    pub fn lock(&self) -> MutexGuard<'_, Core> {
        self.core.lock()
    }

    /// Locks the core, after letting it see what the clock has done to its claims.
    pub fn lock_now(&self) -> (MutexGuard<'_, Core>, Moment) {
        let mut core = self.core.lock();
        let now = self.settings.platform.clock.now();
        core.see_time(now);
        (core, now)
    }

    /// Queues a call whose answer has an effect on the core. `prepare` runs in the same step, so both
    /// belong to the same session.
    pub fn ask<T>(
        &self,
        request: Request,
        pinned_to: Option<Generation>,
        prepare: impl FnOnce(&mut Core) -> (Effect, T),
    ) -> Result<(Pending, T), Error> {
        request.check_length()?;
        let mut core = self.lock();
        core.check_open(pinned_to)?;
        core.calls.check_room()?;
        let (effect, prepared) = prepare(&mut core);
        Ok((core.calls.ask(request, effect), prepared))
    }

    /// Waits for an answer. The call is withdrawn at the deadline, or if this future is dropped.
    pub fn wait(
        &self,
        pending: Pending,
        deadline: Duration,
    ) -> impl Future<Output = Result<Answer, Error>> {
        let mut pending = scopeguard::guard(pending, |mut pending| {
            drop(self.lock().calls.withdraw(&mut pending))
        });
        async move {
            let answer = timeout(deadline, pending.answer()).await;
            let mut pending = ScopeGuard::into_inner(pending);
            answer.unwrap_or_else(|_| self.lock().calls.withdraw(&mut pending))
        }
    }

    pub fn begin_close(&self) {
        let (mut core, now) = self.lock_now();
        core.begin_close(now);
    }

    pub async fn close(&self) -> Result<(), Error> {
        self.begin_close();
        self.closed.wait().await.clone()
    }
}
