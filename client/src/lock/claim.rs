//! A task's handle on one of its session's claims. Dropping it releases the claim.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use paddock_proto::reply::MultiReply;
use paddock_proto::request::{
    ANY_VERSION, Contend, Create, CreateFlags, Multi, Owned, Versioned, Write,
};
use paddock_proto::{Decode, ErrorCode, Stat, path};
use tokio::sync::watch;

use crate::session::{Answer, ClaimId, Effect, FOREVER, Phase, Request, Terms};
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
        let (node, patient) = (node(client, path, data, flags), client.with_deadline(FOREVER));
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

    /// Takes a numbered place in the queue whose path and name's beginning are `prefix`.
    pub async fn enqueue(
        client: &Client,
        prefix: &str,
        data: &[u8],
        terms: Terms,
    ) -> Result<Self, LockError> {
        let path = || client.user_path(path::split(prefix).unwrap_or_default().0);
        let size = terms.permits;
        let made = match size {
            0 => Err(ErrorCode::OtherPermits),
            _ => Self::make(client, prefix, data, CreateFlags::EPHEMERAL_SEQUENTIAL, terms).await?,
        };
        made.map_err(|code| match code {
            ErrorCode::NoChildrenForEphemerals => LockError::WrongKind { path: path() },
            ErrorCode::OtherPermits => LockError::WrongSize { path: path(), size },
            code => Error::Refused { code, path: path() }.into(),
        })
    }

    /// Changes the view whose settings the claim's later calls, and its guard's client, have.
    pub fn held_by(mut self, client: &Client) -> Self {
        self.stake.client = client.clone();
        self
    }

    pub fn client(&self) -> &Client {
        &self.stake.client
    }

    pub fn fence(&self) -> (ClaimId, Owned<'static>) {
        (self.stake.id, self.node.clone())
    }

    pub fn renew(&self) -> Result<(), LockError> {
        self.client().session().lock_now().0.claims.renew(self.stake.id);
        self.check()
    }

    pub fn check(&self) -> Result<(), LockError> {
        if let Phase::Lost(reason) = self.phase() { Err(LockError::Lost(reason)) } else { Ok(()) }
    }

    /// Replaces the node with one at `path`, in one step, and goes on holding.
    pub async fn swap(&mut self, path: &str, data: &[u8]) -> Result<(), LockError> {
        self.check()?;
        let (client, id, old) = (self.client(), self.stake.id, self.node.clone());
        let create = Write::Create2(node(client, path, data, CreateFlags::EPHEMERAL));
        let delete = Write::Delete(Versioned { path: old.path.clone(), version: ANY_VERSION });
        let request = Request::write(&Write::Multi(Multi(vec![Write::Fence(old), create, delete])));
        let swapped =
            client.call_with(request, |core| (Effect::Swap(id), core.claims.begin_swap(id))).await;
        self.check()?;
        self.judge(swapped?.0)?;
        let node = client.session().lock().claims.node(id);
        self.node = node.unwrap_or_else(|| self.node.clone());
        self.check()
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

    /// It reads the clock at every poll. So if something else wakes the task after a pause, the
    /// loss is seen before the session's own task has run.
    pub async fn lost(&self) -> LossReason {
        let mut phase = self.stake.phase.clone();
        let mut is_lost =
            pin!(phase.wait_for(|phase| matches!(phase, Phase::Lost(_))).map(drop).fuse());
        poll_fn(|cx| {
            _ = is_lost.as_mut().poll(cx);
            if let Phase::Lost(reason) = self.phase() { Poll::Ready(reason) } else { Poll::Pending }
        })
        .await
    }

    pub fn time_left(&self) -> Duration {
        self.client().session().lock_now().0.claims.time_left(self.stake.id)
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
        match session.wait(pending, client.deadline).await {
            Err(Error::SessionEnded(_)) => Err(LockError::Lost(LossReason::SessionExpired)),
            answer => self.judge(answer?),
        }
    }

    /// Reads the answer to a multi that began with this claim's fence.
    fn judge(&self, answer: Answer) -> Result<(), LockError> {
        match answer.as_deref().map(MultiReply::from_bytes) {
            Ok(Ok(MultiReply::Committed(_))) => Ok(()),
            Ok(Ok(MultiReply::Aborted { code: ErrorCode::Fenced, .. })) => {
                Err(LockError::Lost(LossReason::Deleted))
            }
            Ok(Ok(MultiReply::Aborted { code, .. })) | Err(&code) => {
                Err(Error::refused(&self.node.path)(code).into())
            }
            Ok(Err(malformed)) => Err(Error::from(malformed).into()),
        }
    }
}

fn node<'a>(client: &Client, path: &'a str, data: &'a [u8], flags: CreateFlags) -> Create<'a> {
    Create {
        path: path.into(),
        data: Some(data),
        acl: client.session().settings.acl.clone(),
        flags,
    }
}
