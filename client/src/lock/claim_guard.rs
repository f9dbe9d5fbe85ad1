//! A task's guard for one of its session's claims. Locks, barriers and groups are all built on it.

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

use super::error::LockError;
use crate::client::{Client, Fence};
use crate::error::Error;
use crate::session::{
    Answer, ClaimId, ClaimOptions, ClaimState, Effect, FOREVER, LossReason, Request,
};

/// Dropping the guard releases the claim, whatever its state.
#[derive(Debug)]
pub struct ClaimGuard {
    client: Client,
    id: ClaimId,
    state: watch::Receiver<ClaimState>,
    /// The claim's znode. This is `None` only inside [`ClaimGuard::create`], where the guard
    /// already exists so that cancelling the create releases the claim.
    node: Option<Owned<'static>>,
}

impl ClaimGuard {
    /// Creates an ephemeral znode with a turn watch on it. `path` includes the chroot. The call has
    /// no deadline, and the inner error is the server's.
    pub async fn create(
        client: &Client,
        path: &str,
        data: &[u8],
        flags: CreateFlags,
        options: ClaimOptions,
    ) -> Result<Result<Self, ErrorCode>, Error> {
        let node = new_node(client, path, data, flags);
        let request = Request::write(&Write::Contend(Contend { node, permits: options.permits }));
        let session = client.session();
        let (pending, mut guard) = session.submit(request, client.pinned_to, |core| {
            let (id, state) = core.claims.add(options);
            (Effect::CreateClaim(id), Self { client: client.clone(), id, state, node: None })
        })?;
        let body = match session.wait(pending, FOREVER).await? {
            Ok(body) => body,
            Err(code) => return Ok(Err(code)),
        };
        let (path, stat) = <(String, Stat)>::from_bytes(&body)?;
        guard.node = Some(Owned { path: path.into(), czxid: stat.czxid });
        Ok(Ok(guard))
    }

    /// Takes the next place in a queue. `prefix` is the znode's path without its sequence number.
    pub async fn join_queue(
        client: &Client,
        prefix: &str,
        data: &[u8],
        options: ClaimOptions,
    ) -> Result<Self, LockError> {
        let queue_path = || {
            let (queue, _) = path::split(prefix).expect("a contender's path has a parent");
            client.user_path(queue)
        };
        let size = options.permits;
        // The server takes zero permits to mean that there is no queue, and would let everyone in.
        if size == 0 {
            return Err(LockError::WrongSize { path: queue_path(), size });
        }
        let flags = CreateFlags::EPHEMERAL_SEQUENTIAL;
        Self::create(client, prefix, data, flags, options).await?.map_err(|code| match code {
            ErrorCode::NoChildrenForEphemerals => LockError::WrongKind { path: queue_path() },
            ErrorCode::OtherPermits => LockError::WrongSize { path: queue_path(), size },
            code => Error::Refused { code, path: queue_path() }.into(),
        })
    }

    /// Makes the claim's later calls use another view of the same client.
    pub fn with_client(mut self, client: &Client) -> Self {
        self.client = client.clone();
        self
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn node(&self) -> &Owned<'static> {
        self.node.as_ref().expect("a guard is returned only once its znode exists")
    }

    /// The condition for a write that must commit only while this claim is held.
    pub fn fence(&self) -> Fence {
        Fence { claim: self.id, node: self.node().clone() }
    }

    /// The claim's state. This reads the clock, so it is right even if the session's task has not
    /// run for a long time.
    pub fn state(&self) -> ClaimState {
        let _core = self.client.session().lock_and_read_clock();
        *self.state.borrow()
    }

    /// Fails if the claim has been lost.
    pub fn check(&self) -> Result<(), LockError> {
        match self.state() {
            ClaimState::Lost(reason) => Err(LockError::Lost(reason)),
            _ => Ok(()),
        }
    }

    pub fn time_left(&self) -> Duration {
        self.client.session().lock_and_read_clock().claims.time_left(self.id)
    }

    pub fn renew(&self) -> Result<(), LockError> {
        self.client.session().lock_and_read_clock().claims.renew(self.id);
        self.check()
    }

    /// Waits until the claim is held.
    pub async fn granted(&mut self) -> Result<(), LockError> {
        // The wait fails only if the session has dropped the claim, which it marks as lost first.
        _ = self.state.wait_for(|state| *state == ClaimState::Held || state.is_lost()).await;
        match self.state() {
            ClaimState::Held => Ok(()),
            ClaimState::Lost(LossReason::Deleted) => Err(LockError::Evicted),
            ClaimState::Lost(LossReason::SessionExpired | LossReason::Closed) => {
                Err(LockError::SessionEnded)
            }
            ClaimState::Lost(reason) => Err(LockError::Lost(reason)),
            ClaimState::Waiting | ClaimState::HasTurn => {
                unreachable!("a claim that was held never waits again")
            }
        }
    }

    /// Waits until the claim is lost.
    ///
    /// Every poll reads the clock. So if a pause ends and something else wakes the task first, the
    /// task sees the loss even though the session's task has not run yet.
    pub async fn lost(&self) -> LossReason {
        let mut state = self.state.clone();
        let mut marked_lost = pin!(state.wait_for(|state| state.is_lost()).map(drop).fuse());
        poll_fn(|cx| {
            // This poll only arranges the wake-up. The answer comes from the fresh state below.
            _ = marked_lost.as_mut().poll(cx);
            match self.state() {
                ClaimState::Lost(reason) => Poll::Ready(reason),
                _ => Poll::Pending,
            }
        })
        .await
    }

    /// Replaces the claim's znode with a new one at `path` in one multi, and goes on holding. After
    /// an error, the guard must be dropped.
    pub async fn swap(&mut self, path: &str, data: &[u8]) -> Result<(), LockError> {
        self.check()?;
        let old = self.node();
        let request = Request::write(&Write::Multi(Multi(vec![
            Write::Fence(old.clone()),
            Write::Create2(new_node(&self.client, path, data, CreateFlags::EPHEMERAL)),
            Write::Delete(Versioned { path: old.path.clone(), version: ANY_VERSION }),
        ])));
        let swapped = self.client.call_with(request, |core| {
            core.claims.begin_swap(self.id);
            (Effect::Swap(self.id), ())
        });
        let result = swapped.await;

        // A loss explains a failure better than the call's own error does.
        self.check()?;
        let (answer, ()) = result?;
        self.check_committed(answer)?;
        let new = self.client.session().lock().claims.node(self.id).cloned();
        if let Some(new) = new {
            self.node = Some(new);
        }
        self.check()
    }

    /// Deletes the znode, and waits for that to commit. The release goes on in the background if
    /// this future is dropped.
    pub async fn release(self) -> Result<(), LockError> {
        let session = self.client.session();
        let pending = {
            let mut core = session.lock_and_read_clock();
            let pending = core.release(self.id);
            if let ClaimState::Lost(reason) = *self.state.borrow() {
                return Err(LockError::Lost(reason));
            }
            pending.expect("a claim that is not lost still has its znode")
        };
        match session.wait(pending, self.client.deadline).await {
            Ok(answer) => self.check_committed(answer),
            Err(Error::SessionEnded(_)) => Err(LockError::Lost(LossReason::SessionExpired)),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads the answer to a multi that began with a fence on this claim's znode.
    fn check_committed(&self, answer: Answer) -> Result<(), LockError> {
        let refused = |code| Error::refused(&self.node().path)(code);
        let body = answer.map_err(refused)?;
        match MultiReply::from_bytes(&body).map_err(Error::from)? {
            MultiReply::Committed(_) => Ok(()),
            MultiReply::Aborted { code: ErrorCode::Fenced, .. } => {
                Err(LockError::Lost(LossReason::Deleted))
            }
            MultiReply::Aborted { code, .. } => Err(refused(code).into()),
        }
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        self.client.session().lock().release(self.id);
    }
}

fn new_node<'a>(client: &Client, path: &'a str, data: &'a [u8], flags: CreateFlags) -> Create<'a> {
    let acl = client.session().settings.default_acl.clone();
    Create { path: path.into(), data: Some(data), acl, flags }
}
