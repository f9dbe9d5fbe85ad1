//! What a task can learn about one of its session's claims, without owning it.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use paddock_proto::request::Owned;
use tokio::sync::watch;

use super::error::LockError;
use crate::client::{Client, Fence};
use crate::session::{ClaimId, ClaimState, LossReason};

#[derive(Clone, Debug)]
pub struct ClaimView {
    pub client: Client,
    pub id: ClaimId,
    pub state: watch::Receiver<ClaimState>,
    /// The claim's znode, once it has one. The guard exists before that, so that cancelling the
    /// wait for a znode releases the claim.
    pub node: Option<Owned<'static>>,
    /// The fencing token, which comes with the claim's first znode. A downgrade keeps it.
    pub token: u64,
}

impl ClaimView {
    pub fn node(&self) -> &Owned<'static> {
        self.node.as_ref().expect("the claim has its znode by this point")
    }

    /// The condition for a write that must commit only while this claim is held.
    pub fn fence(&self) -> Fence {
        Fence { claim: self.id, node: self.node().clone() }
    }

    /// A view of the client whose writes commit only while this claim is held.
    pub fn fenced_client(&self) -> Client {
        Client { fences: [self.fence()].into(), ..self.client.clone() }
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
        let core = self.client.session().lock_and_read_clock();
        if self.state.borrow().is_lost() { Duration::ZERO } else { core.claims.time_left(self.id) }
    }

    pub fn renew(&self) -> Result<(), LockError> {
        self.check()?;
        self.client.session().lock_and_read_clock().claims.renew(self.id);
        self.check()
    }

    /// Waits until the claim is held.
    pub async fn granted(&self) -> Result<(), LockError> {
        // The wait fails only if the session has dropped the claim, which it marks as lost first.
        let mut state = self.state.clone();
        _ = state.wait_for(|state| *state == ClaimState::Held || state.is_lost()).await;
        match self.state() {
            ClaimState::Held => Ok(()),
            ClaimState::Lost(LossReason::Deleted) => Err(LockError::Evicted),
            ClaimState::Lost(LossReason::SessionExpired | LossReason::Closed) => {
                Err(LockError::SessionEnded)
            }
            ClaimState::Lost(reason) => Err(LockError::Lost(reason)),
            ClaimState::InCohort | ClaimState::Waiting | ClaimState::HasTurn => {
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
}
