//! The session as the callers' tasks and the driver share it: the [`Core`] behind a mutex.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use scopeguard::ScopeGuard;
use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::call::{Answer, Origin, Pending};
use super::core::{Core, Generation};
use super::effect::Effect;
use super::request::Request;
use super::settings::Settings;
use crate::error::Error;

/// The deadline of a call that has none.
pub const FOREVER: Duration = Duration::MAX;

pub struct Session {
    pub settings: Settings,
    /// The start of the name of each of this client's contenders. It is unique to the client, and
    /// has the form that Curator uses.
    pub node_prefix: String,
    core: Mutex<Core>,
    /// The result of the close, which is set when the driver has ended.
    closed: SetOnce<Result<(), Error>>,
}

impl Session {
    pub(super) fn new(settings: Settings, core: Core) -> Self {
        let uuid = uuid::Uuid::from_u128(settings.platform.random.u128());
        let node_prefix = format!("_c_{}-", uuid.hyphenated());
        Self { settings, node_prefix, core: Mutex::new(core), closed: SetOnce::new() }
    }

    /// Locks the core without reading the clock. Its claims may be out of date.
    pub fn lock(&self) -> MutexGuard<'_, Core> {
        self.core.lock()
    }

    /// Locks the core and brings it up to the present. Whoever relies on a claim being held must
    /// use this, since the driver may not have run for a long time.
    pub fn lock_and_read_clock(&self) -> MutexGuard<'_, Core> {
        let mut core = self.core.lock();
        // The clock is read under the lock, so that the core never sees time go back.
        core.advance_to(self.settings.platform.clock.now());
        core
    }

    /// Queues a caller's call.
    ///
    /// `prepare` adds any watch or claim that the answer will affect, and returns the effect and a
    /// guard for what it added. It runs under the same lock that queues the call, so an expiry
    /// cannot put the two in different sessions.
    pub fn submit<T>(
        &self,
        request: Request,
        pinned_to: Option<Generation>,
        prepare: impl FnOnce(&mut Core) -> (Effect, T),
    ) -> Result<(Pending, T), Error> {
        request.check_length()?;
        let mut core = self.lock();
        core.check_open(pinned_to)?;
        core.calls.check_capacity()?;
        // Nothing may fail after this, because dropping the guard would lock the core again.
        let (effect, guard) = prepare(&mut core);
        Ok((core.calls.push(request, effect, Origin::Caller), guard))
    }

    /// Waits for a call's answer. The call is withdrawn at the deadline or when the future is
    /// dropped, even if it was never polled.
    pub fn wait(
        &self,
        pending: Pending,
        deadline: Duration,
    ) -> impl Future<Output = Result<Answer, Error>> {
        let mut pending = scopeguard::guard(pending, |mut pending| {
            _ = self.lock().calls.withdraw(&mut pending);
        });
        async move {
            let in_time = timeout(deadline, pending.result()).await;
            let mut pending = ScopeGuard::into_inner(pending);
            match in_time {
                Ok(result) => result,
                Err(_) => self.lock().calls.withdraw(&mut pending),
            }
        }
    }

    pub fn begin_close(&self) {
        self.lock_and_read_clock().begin_close();
    }

    pub async fn close(&self) -> Result<(), Error> {
        self.begin_close();
        self.until_closed().await
    }

    /// Closes the session, but waits for no answer.
    pub fn abandon(&self) {
        let mut core = self.lock_and_read_clock();
        core.begin_close();
        core.close_deadline = Some(core.now());
        core.claims.alarm.moved.notify_one();
    }

    pub async fn until_closed(&self) -> Result<(), Error> {
        self.closed.wait().await.clone()
    }

    /// Fails all that still waits, and gives `result` to those that wait for the close.
    pub(super) fn driver_ended(&self, result: Result<(), Error>) {
        self.lock().closed();
        self.closed.set(result).expect("a session has one driver, which ends once");
    }
}
