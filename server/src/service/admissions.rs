//! Decides when a connection's own task may answer a read.
//!
//! A read needs its work admitted by the [`throttle`](crate::throttle), and room for its reply in
//! the member's [`buffers`](super::buffers). Nearly always it gets both at once. Otherwise the task
//! lets go of the state, and goes on serving its socket and its pings while it waits for an
//! [`Admission`].

use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard};

use super::buffers::{Buffers, Purpose, Room};
use super::reads::Cost;
use crate::throttle::{Meter, SLICE, Throttle};

/// A connection that must wait asks for enough to answer many small reads, up to this much.
const MAX_RUN_WORK: usize = SLICE / 8;

pub struct Admissions {
    throttle: Arc<Throttle>,
    buffers: Arc<Buffers>,
    /// Long replies are made one at a time. So each is soon done with the pages that it keeps
    /// alive, and its connection is not deaf to pings for long.
    long_replies: Mutex<()>,
}

/// The right to answer reads of a certain cost. It must be used without awaiting anything.
#[derive(Default)]
pub struct Admission<'a> {
    cost: Cost,
    pub room: Option<Room<'a>>,
    /// Keep this until the long reply is complete.
    _long_reply: Option<MutexGuard<'a, ()>>,
}

impl Admissions {
    pub fn new(throttle: Arc<Throttle>, buffers: Arc<Buffers>) -> Self {
        Self { throttle, buffers, long_replies: Mutex::default() }
    }

    /// Waits until a connection may answer a read of this cost, which is the first of so many
    /// `requests`. Cancel safe.
    pub async fn wait(&self, cost: Cost, requests: usize) -> Admission<'_> {
        // Without a margin, a read of a znode that keeps growing would never be answered.
        let work = (cost.work + cost.work / 8).max(MAX_RUN_WORK.min(cost.work * requests));
        let cost = Cost { work, bytes: cost.bytes + cost.bytes / 8, ..cost };

        let long_reply = if cost.is_long { Some(self.long_replies.lock().await) } else { None };
        // The throttle comes first, because it lets small reads overtake a crowd of large ones.
        self.throttle.admit(work).await;
        let mut room = None;
        if !self.buffers.has_room(Purpose::Reply, cost.bytes) {
            room = Some(self.buffers.until_room(Purpose::Reply, cost.bytes).await);
            self.throttle.admit(work).await;
        }
        Admission { cost, room, _long_reply: long_reply }
    }

    /// Makes the function that says whether each cost may be incurred, during one hold of the
    /// state's lock.
    pub fn payer(
        &self,
        admission: &Admission<'_>,
        meter: &mut Meter<'_>,
    ) -> impl FnMut(Cost) -> bool {
        let admitted = admission.cost;
        meter.add_credit(admitted.work);
        // The apply loop may be waiting for the lock.
        let mut work_left = admitted.work.max(SLICE);
        move |cost| {
            let is_paid = work_left > 0
                && (admitted.is_long || !cost.is_long)
                && (cost.bytes <= admitted.bytes
                    || self.buffers.has_room(Purpose::Reply, cost.bytes))
                && meter.try_spend(cost.work);
            if is_paid {
                work_left = work_left.saturating_sub(cost.work);
            }
            is_paid
        }
    }
}
