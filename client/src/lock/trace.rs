//! Tells the log and the user's observer how long each wait and each hold has lasted.

use std::sync::Arc;
use std::time::Duration;

use paddock_platform::Moment;
use paddock_proto::lock_names::LockKind;
use tokio::sync::watch;
use tracing::Span;

use super::claim_view::ClaimView;
use crate::client::Client;
use crate::session::{ClaimState, LossReason};

pub type LockObserver = Arc<dyn Fn(&LockEvent<'_>) + Send + Sync>;

/// The end of a wait for a lock, or of a hold.
/// [`ClientBuilder::on_lock_event`](crate::ClientBuilder::on_lock_event) subscribes to these.
///
/// A re-entry is no event. A downgrade releases the write lock, and is granted the read lock.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LockEvent<'a> {
    /// The lock's path.
    pub path: &'a str,
    /// The kind of lock.
    pub kind: LockKind,
    /// How the wait or the hold has ended.
    pub outcome: LockOutcome,
    /// How long the wait or the hold has lasted.
    pub elapsed: Duration,
}

/// How a wait or a hold has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockOutcome {
    /// A wait has ended with the lock.
    Granted,
    /// A wait has failed, timed out or been cancelled.
    NotGranted,
    /// A hold has ended with its release.
    Released,
    /// A guard has gone, whose lock had been lost. The time runs until the guard went.
    Lost(LossReason),
}

/// Follows one contender from its wait to the end of its hold. Dropping it reports the end.
#[derive(Debug)]
pub struct LockTrace {
    client: Client,
    path: Arc<str>,
    kind: LockKind,
    pub span: Span,
    /// When the wait began, or the hold.
    since: Moment,
    /// The claim's state, once it has been granted.
    granted: Option<watch::Receiver<ClaimState>>,
}

impl LockTrace {
    pub fn begin(client: &Client, path: Arc<str>, kind: LockKind, label: &str) -> Self {
        let span = tracing::debug_span!("lock", ?path, kind = kind.name(), ?label);
        tracing::debug!(parent: &span, "waiting");
        let since = client.session().settings.platform.clock.now();
        Self { client: client.clone(), path, kind, span, since, granted: None }
    }

    /// Begins to follow the same contender as another kind.
    pub fn again_as(&self, kind: LockKind, label: &str) -> Self {
        Self::begin(&self.client, self.path.clone(), kind, label)
    }

    pub fn granted(&mut self, claim: &ClaimView) {
        let waited = self.report(LockOutcome::Granted);
        tracing::debug!(parent: &self.span, token = claim.token, ?waited, "granted");
        self.granted = Some(claim.state.clone());
    }

    /// Tells the observer, and starts the time again. Returns the time that has passed.
    fn report(&mut self, outcome: LockOutcome) -> Duration {
        let settings = &self.client.session().settings;
        let now = settings.platform.clock.now();
        let elapsed = now.since(self.since);
        self.since = now;
        if let Some(observer) = &settings.lock_observer {
            observer(&LockEvent { path: &self.path, kind: self.kind, outcome, elapsed });
        }
        elapsed
    }
}

impl Drop for LockTrace {
    fn drop(&mut self) {
        match self.granted.as_ref().map(|state| *state.borrow()) {
            None => {
                let waited = self.report(LockOutcome::NotGranted);
                tracing::debug!(parent: &self.span, ?waited, "not granted");
            }
            Some(ClaimState::Lost(reason)) if reason != LossReason::Released => {
                let held = self.report(LockOutcome::Lost(reason));
                tracing::debug!(parent: &self.span, ?held, "the lost lock's guard has gone");
            }
            Some(_) => {
                let held = self.report(LockOutcome::Released);
                tracing::debug!(parent: &self.span, ?held, "released");
            }
        }
    }
}
