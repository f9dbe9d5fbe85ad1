//! A task's handle on one of its session's claims. Dropping it releases the claim.

use paddock_proto::reply::MultiReply;
use paddock_proto::request::{Contend, Create, CreateFlags, Owned, Write};
use paddock_proto::{Decode, ErrorCode, Stat};
use tokio::sync::watch;

use crate::session::{ClaimId, Effect, FOREVER, Phase, Request, Terms};
use crate::{Client, Error, LockError, LossReason};

#[derive(Debug)]
pub struct Claim {
    pub node: Owned<'static>,
    stake: Stake,
}

#[derive(Debug)]
struct Stake {
    client: Client,
    id: ClaimId,
    phase: watch::Receiver<Phase>,
}

impl Drop for Stake {
    fn drop(&mut self) {
        self.client.session().lock().release(self.id);
    }
}

impl Claim {
    /// Creates an ephemeral node at a path on the server, with a turn watch on it.
    pub async fn make(
        client: &Client,
        path: &str,
        data: &[u8],
        flags: CreateFlags,
        terms: Terms,
    ) -> Result<Result<Self, ErrorCode>, Error> {
        let (session, patient) = (client.session(), client.with_deadline(FOREVER));
        let node = Create {
            path: path.into(),
            data: Some(data),
            acl: session.settings.acl.clone(),
            flags,
        };
        let request = Request::write(&Write::Contend(Contend { node, permits: terms.permits }));
        let made = patient.call_with(request, |core| {
            let (id, phase) = core.claims.add(terms);
            (Effect::Contend(id), Stake { client: client.clone(), id, phase })
        });
        let (body, stake) = match made.await? {
            (Ok(body), stake) => (body, stake),
            (Err(code), _) => return Ok(Err(code)),
        };
        let (path, stat) = <(String, Stat)>::from_bytes(&body)?;
        Ok(Ok(Self { node: Owned { path: path.into(), czxid: stat.czxid }, stake }))
    }

    pub fn client(&self) -> &Client {
        &self.stake.client
    }

    pub fn is_waiting(&self) -> bool {
        self.phase() == Phase::Waiting
    }

    /// It reads the clock, so it is right even if the session's task has not run for a while.
    pub fn phase(&self) -> Phase {
        let _core = self.client().session().lock_now();
        *self.stake.phase.borrow()
    }

    /// Waits until the claim is held.
    pub async fn granted(mut self) -> Result<Self, LockError> {
        self.stake.phase.wait_for(|phase| matches!(phase, Phase::Held | Phase::Lost(_))).await.ok();
        match self.phase() {
            Phase::Lost(LossReason::Deleted) => Err(LockError::Evicted),
            Phase::Lost(LossReason::SessionExpired | LossReason::Closed) => {
                Err(LockError::SessionEnded)
            }
            Phase::Lost(reason) => Err(LockError::Lost(reason)),
            _ => Ok(self),
        }
    }

    pub async fn lost(&self) -> LossReason {
        let mut phase = self.stake.phase.clone();
        loop {
            if let Phase::Lost(reason) = self.phase() {
                return reason;
            }
            if phase.changed().await.is_err() && !matches!(*phase.borrow(), Phase::Lost(_)) {
                // Only a release ends a claim without a reason, and that consumes the handle.
                return std::future::pending().await;
            }
        }
    }

    /// Deletes the node, and waits for that. It goes on in the background if this is dropped.
    pub async fn release(self) -> Result<(), LockError> {
        let (client, session) = (self.client(), self.client().session());
        let pending = {
            let (mut core, _) = session.lock_now();
            let is_lost = matches!(*self.stake.phase.borrow(), Phase::Lost(_));
            core.release(self.stake.id).filter(|_| !is_lost)
        };
        let Some(pending) = pending else { return Err(LockError::Lost(self.lost().await)) };
        let body = match session.wait(pending, client.deadline).await {
            Err(Error::SessionEnded(_)) => return Err(LockError::Lost(LossReason::SessionExpired)),
            answer => answer?,
        };
        let refused = Error::refused(&self.node.path);
        match body.as_deref().map(MultiReply::from_bytes) {
            Ok(Ok(MultiReply::Committed(_))) => Ok(()),
            Ok(Ok(MultiReply::Aborted { code: ErrorCode::Fenced, .. })) => {
                Err(LockError::Lost(LossReason::Deleted))
            }
            Ok(Ok(MultiReply::Aborted { code, .. })) | Err(&code) => Err(refused(code).into()),
            Ok(Err(malformed)) => Err(Error::from(malformed).into()),
        }
    }
}
