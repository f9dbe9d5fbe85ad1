//! How a lock is taken: by re-entering, by standing in a queue, or by racing.

use std::sync::Arc;

use paddock_proto::lock_names::UNFAIR_MARKER;
use paddock_proto::request::CreateFlags;
use paddock_proto::{ErrorCode, path};

use super::claim::Claim;
use super::guard::{Hold, LockGuard};
use super::kind::Kind;
use crate::session::{FOREVER, Terms};
use crate::turnstile::{Passage, Turnstiles};
use crate::{Error, Lock, LockError};

/// Whether to wait for other contenders. Without patience, meeting one is [`LockError::TimedOut`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    Wait,
    None,
}

impl Patience {
    async fn pass(self, turnstiles: &Turnstiles, name: &str) -> Result<Passage, LockError> {
        match self {
            Self::Wait => Ok(turnstiles.pass(name).await),
            Self::None => turnstiles.try_pass(name).ok_or(LockError::TimedOut),
        }
    }
}

impl Lock {
    pub(super) async fn acquire(&self, patience: Patience) -> Result<LockGuard, LockError> {
        let path = self.client.server_path(&self.path)?;
        let Some(owner) = &self.owner else {
            return Ok(LockGuard::new(self.take(&path, patience).await?));
        };
        // An owner's tasks take turns, so that the second re-enters what the first has taken.
        let key = [&self.client.session().node_prefix, &*path].concat();
        let _turn = patience.pass(owner.turnstiles(), &key).await?;
        match owner.hold(&key) {
            Some(hold) => self.reenter(hold),
            None => Ok(owner.register(key, self.take(&path, patience).await?)),
        }
    }

    fn reenter(&self, hold: Arc<Hold>) -> Result<LockGuard, LockError> {
        hold.claim.check()?;
        match (hold.kind, self.kind) {
            (held, wanted) if held == wanted => Ok(LockGuard(hold)),
            (Kind::Mutex | Kind::Write, Kind::Mutex | Kind::Write | Kind::Read) => {
                Ok(LockGuard(hold))
            }
            (Kind::Read, Kind::Mutex | Kind::Write) => Err(LockError::Upgrade),
            _ => Err(self.wrong_kind()),
        }
    }

    async fn take(&self, path: &str, patience: Patience) -> Result<Hold, LockError> {
        let label =
            self.label.clone().unwrap_or_else(|| self.client.session().settings.label.clone());
        let claim = match self.kind {
            Kind::Unfair => self.race(path, &label, patience).await?,
            _ => self.queue(path, &label, patience).await?,
        };
        let claim = claim.granted().await?;
        Ok(Hold { token: claim.node.czxid.0, claim, kind: self.kind, label, entry: None })
    }

    async fn queue(&self, path: &str, label: &str, patience: Patience) -> Result<Claim, LockError> {
        let name = self.client.session().node_prefix.clone() + &self.kind.marker();
        let terms = self.terms(None);
        let claim =
            Claim::enqueue(&self.client, &path::join(path, &name), label.as_bytes(), terms).await?;
        if patience == Patience::None && claim.is_waiting() {
            // Waiting for this keeps the node from standing in the way of the next attempt.
            claim.release().await.ok();
            return Err(LockError::TimedOut);
        }
        Ok(claim)
    }

    async fn race(&self, path: &str, label: &str, patience: Patience) -> Result<Claim, LockError> {
        // One session throughout, so that a waiter hears of an expiry instead of carrying on.
        let client = self.client.this_session().local_reads().with_deadline(FOREVER);
        let passage = Arc::new(patience.pass(&client.shared.turnstiles, path).await?);
        let data = [UNFAIR_MARKER, label].concat();
        loop {
            let terms = self.terms(Some(passage.clone()));
            match Claim::make(&client, path, data.as_bytes(), CreateFlags::EPHEMERAL, terms).await?
            {
                Ok(claim) => return Ok(claim.held_by(&self.client)),
                Err(ErrorCode::NodeExists) => {}
                Err(code) => return Err(Error::refused(&self.path)(code).into()),
            }
            match client.watch_exists(&self.path).await? {
                (Some(node), _) if !node.is_ephemeral() => return Err(self.wrong_kind()),
                _ if patience == Patience::None => return Err(LockError::TimedOut),
                (Some(_), released) => drop(released.await?),
                (None, _) => {}
            }
        }
    }

    fn terms(&self, passage: Option<Arc<Passage>>) -> Terms {
        let Self { kind, tenure, .. } = *self;
        Terms { permits: kind.permits(), hands_off: kind.hands_off(), tenure, passage }
    }

    fn wrong_kind(&self) -> LockError {
        LockError::WrongKind { path: self.path.clone() }
    }
}
