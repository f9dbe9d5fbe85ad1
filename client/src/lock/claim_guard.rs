//! A task's guard for one of its session's claims. Locks, barriers, groups and jobs are all built
//! on it.

use std::ops::Deref;
use std::time::Duration;

use paddock_proto::reply::MultiReply;
use paddock_proto::request::{ANY_VERSION, Contend, Create, CreateFlags, Multi, Versioned, Write};
use paddock_proto::{Decode, ErrorCode, Stat, path};

use super::claim_view::ClaimView;
use super::error::LockError;
use crate::client::Client;
use crate::error::Error;
use crate::session::{
    Answer, ClaimOptions, ClaimState, Effect, FOREVER, Generation, LossReason, Release, Request,
    Znode,
};

/// Dropping the guard releases the claim, whatever its state.
#[derive(Debug)]
pub struct ClaimGuard {
    view: ClaimView,
    /// The session that has the claim.
    generation: Generation,
}

/// Getting a znode. These calls have no deadline, and their paths include the chroot.
impl ClaimGuard {
    /// Adds a claim that has not asked for a znode yet.
    pub fn add(client: &Client, options: ClaimOptions) -> Result<Self, Error> {
        let mut core = client.session().lock_and_read_clock();
        core.check_open(client.pinned_to)?;
        let (id, state) = core.claims.add(options);
        let view = ClaimView { client: client.clone(), id, state, node: None, token: 0 };
        Ok(Self { view, generation: core.generation })
    }

    /// Makes a write that creates the claim's znode and sets a turn watch on it. The inner error is
    /// the server's, and after that the claim may ask again.
    pub async fn ask(&mut self, request: Request) -> Result<Result<(), ErrorCode>, Error> {
        let session = self.view.client.session();
        let effect = Effect::CreateClaim(self.id);
        let (pending, ()) = session.submit(request, Some(self.generation), |_| (effect, ()))?;
        let body = match session.wait(pending, FOREVER).await? {
            Ok(body) => body,
            Err(code) => return Ok(Err(code)),
        };
        let (path, stat) = <(String, Stat)>::from_bytes(&body)?;
        self.set_znode(Znode::new(path, &stat));
        Ok(Ok(()))
    }

    /// Adds a claim with a new ephemeral znode. The inner error is the server's.
    pub async fn create(
        client: &Client,
        path: &str,
        data: &[u8],
        flags: CreateFlags,
        options: ClaimOptions,
    ) -> Result<Result<Self, ErrorCode>, Error> {
        let node = new_node(client, path, data, flags);
        let request = Request::write(&Write::Contend(Contend { node, permits: options.permits }));
        let mut guard = Self::add(client, options)?;
        Ok(guard.ask(request).await?.map(|()| guard))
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

    /// Waits until the claim has left its cohort's line, and returns its state. If that is
    /// `Waiting`, the claim must ask for a znode. If it is `Held`, another claim has passed it one.
    pub async fn wait_in_cohort(&mut self) -> ClaimState {
        _ = self.view.state.wait_for(|state| *state != ClaimState::InCohort).await;
        let core = self.view.client.session().lock();
        let state = *self.view.state.borrow();
        let passed = core.claims.znode(self.id).cloned();
        drop(core);
        if let Some(znode) = passed {
            self.set_znode(znode);
        }
        state
    }

    /// A view of the client that stays with the claim's session.
    pub fn pinned_client(&self) -> Client {
        Client { pinned_to: Some(self.generation), ..self.client.clone() }
    }

    fn set_znode(&mut self, znode: Znode) {
        self.view.node = Some(znode.node);
        self.view.token = znode.token;
    }
}

/// Giving the znode up.
impl ClaimGuard {
    /// Makes the claim's views report a release, before a write of its own deletes its znode.
    pub fn end_views(&mut self) {
        if let Some(state) = self.view.client.session().lock().claims.end_views(self.view.id) {
            self.view.state = state;
        }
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
        self.end_views();
        let swapped = self.client.call_with(request, |core| {
            core.claims.begin_swap(self.id);
            (Effect::Swap(self.id), ())
        });
        let result = swapped.await;

        // A loss explains a failure better than the call's own error does.
        self.check()?;
        let (answer, ()) = result?;
        self.check_committed(answer)?;
        let new = self.client.session().lock().claims.znode(self.id).cloned();
        if let Some(new) = new {
            self.view.node = Some(new.node);
        }
        self.check()
    }

    /// Releases the claim at once. The future waits for at most `limit` until that has committed,
    /// and the release goes on in the background if it is dropped.
    pub fn release(self, limit: Duration) -> impl Future<Output = Result<(), LockError>> {
        let pending =
            self.client.session().lock_and_read_clock().release(self.id, Release::Awaited);
        async move {
            match self.check() {
                Err(LockError::Lost(LossReason::Released)) => {}
                lost_before => return lost_before,
            }
            // A znode that has passed to another of the client's tasks needs no write.
            let Some(pending) = pending else { return Ok(()) };
            match self.client.session().wait(pending, limit).await {
                Ok(answer) => self.check_committed(answer),
                Err(Error::SessionEnded(_)) => Err(LockError::Lost(LossReason::SessionExpired)),
                Err(error) => Err(error.into()),
            }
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

impl Deref for ClaimGuard {
    type Target = ClaimView;

    fn deref(&self) -> &ClaimView {
        &self.view
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        // The clock comes first, so that no znode is passed on under a lease that has lapsed.
        self.client.session().lock_and_read_clock().release(self.id, Release::Dropped);
    }
}

/// A znode with the client's default ACL.
pub fn new_node<'a>(
    client: &Client,
    path: &'a str,
    data: &'a [u8],
    flags: CreateFlags,
) -> Create<'a> {
    let acl = client.session().settings.default_acl.clone();
    Create { path: path.into(), data: Some(data), acl, flags }
}
