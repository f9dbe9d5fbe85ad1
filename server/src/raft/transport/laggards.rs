//! Ends the replication that holds a purge back, once the log has no more room to wait for it.
//!
//! openraft postpones a purge while any stream still has to send an entry that would go. A stream
//! that fails lets the purge run, and its member is then sent a snapshot. A snapshot is of no use
//! once the entries after it are gone, so its transfer ends too, and closes the replaced file.
//! Raft takes each of these for a broken link, so none of this bears on safety.

use std::collections::BTreeSet;
use std::io;
use std::task::ready;

use futures_util::{Stream, StreamExt, stream};
use paddock_platform::rare_state;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::raft::types::LogId;
use crate::storage::MemberId;

#[derive(Default)]
pub struct Laggards {
    /// The members whose streams fail for the moment.
    cut_off: watch::Sender<BTreeSet<MemberId>>,
    /// The transfer of a snapshot fails unless the snapshot reaches up to this index.
    first_kept: watch::Sender<u64>,
    /// Holds a token for each snapshot that is being sent or installed.
    snapshots_in_transit: TaskTracker,
}

impl Laggards {
    pub fn is_sending_snapshot(&self) -> bool {
        !self.snapshots_in_transit.is_empty()
    }

    /// Clears the way for a purge of the entries before `first_kept`, which `members` lack.
    pub fn cut_off(&self, members: BTreeSet<MemberId>, first_kept: u64) {
        self.cut_off.send_replace(members);
        self.first_kept.send_replace(first_kept);
    }

    /// Lets every member have a stream again.
    pub fn readmit(&self) {
        self.cut_off.send_if_modified(|members| !std::mem::take(members).is_empty());
    }

    /// Counts a snapshot as being sent until the token is dropped.
    pub(super) fn begin_snapshot(&self) -> TaskTrackerToken {
        self.snapshots_in_transit.token()
    }

    /// Runs the sending of the snapshot that ends at `last`, unless a purge passes that entry.
    pub(super) async fn unless_purged(
        &self,
        last: Option<LogId>,
        sending: impl Future<Output = io::Result<()>>,
    ) -> io::Result<()> {
        let next_index = last.map_or(0, |last| last.index + 1);
        let mut first_kept = self.first_kept.subscribe();
        tokio::select! {
            biased;
            _ = first_kept.wait_for(|first_kept| *first_kept > next_index) => Err(too_far_behind()),
            sent = sending => sent,
        }
    }

    /// Runs the opening of a member's stream, unless the member is cut off.
    pub(super) async fn unless_cut_off<T>(
        &self,
        member: MemberId,
        opening: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        tokio::select! {
            biased;
            error = self.until_cut_off(member) => Err(error),
            opened = opening => opened,
        }
    }

    /// Passes a member's answers on, and ends them with an error if the member is cut off.
    pub(super) fn cut_short<T>(
        &self,
        member: MemberId,
        answers: impl Stream<Item = io::Result<T>>,
    ) -> impl Stream<Item = io::Result<T>> {
        let mut answers = Box::pin(answers).take_until(Box::pin(self.until_cut_off(member)));
        stream::poll_fn(move |context| {
            let answer = ready!(answers.poll_next_unpin(context));
            answer.or_else(|| answers.take_result().map(Err)).into()
        })
    }

    async fn until_cut_off(&self, member: MemberId) -> io::Error {
        let mut cut_off = self.cut_off.subscribe();
        cut_off.wait_for(|members| members.contains(&member)).await.ok();
        too_far_behind()
    }
}

fn too_far_behind() -> io::Error {
    rare_state!(LaggardCutOff);
    io::Error::other("the member needs entries that the log has no room to keep")
}
