//! Lock cohorting: a client's contenders for one unfair lock share the znode that one of them gets.
//!
//! One claim of a cohort asks the cluster, and the rest wait inside the client. Once the znode has
//! been granted, each holder passes it to the oldest of those without any message, and the next
//! token of the znode's reserved run goes with it. That goes on for one [`SLICE`]. Then the znode
//! is released, and the next claim joins the end of the cluster's queue. So a client that releases
//! does not win again while others wait.
//!
//! A task that asks for the lock again at once would find that it had just given the znode up. So
//! if a cohort has been doing that, a release with nobody waiting *parks* the znode for the rest of
//! the slice.
//!
//! This module only decides who is next. [`claims`](super::claims) makes the pass, and says why
//! that is safe.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::Moment;

use super::claim::ClaimId;

/// How long after the cluster's grant a znode may be passed on inside the client.
pub const SLICE: Duration = Duration::from_millis(1);

/// A claim that has waited this long inside the client asks the cluster by itself. There it is
/// listed, and a deadlock that it is part of can be found.
pub const MAX_LOCAL_WAIT: Duration = Duration::from_millis(100);

/// A claim that arrives this soon after a release has come back at once.
const QUICK_RETURN: Duration = Duration::from_micros(100);

/// A cohort parks its znode while its count of quick returns is this high. The count can go one
/// higher, so that a single hiccup does not cost a task its next turns.
const QUICK_RETURNS_TO_PARK: u32 = 2;

/// How often the cohorts that have no claim are forgotten.
const SWEEP_EVERY: Duration = Duration::from_millis(250);

/// Names a cohort. It includes the label, so that a listing shows the label of the true holder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CohortKey {
    pub path: Arc<str>,
    pub label: Arc<str>,
}

#[derive(Default)]
pub struct Cohorts {
    all: BTreeMap<CohortKey, Cohort>,
    next_sweep: Moment,
}

/// While any claim waits inside the client, some other claim is at the cluster.
#[derive(Default)]
pub struct Cohort {
    /// The claims that wait inside the client. Ids rise in the order of arrival.
    waiting: BTreeSet<ClaimId>,
    /// How many claims have a znode, or are asking for one.
    at_cluster: usize,
    /// The claim that keeps the znode for the next arrival.
    pub parked: Option<ClaimId>,
    /// The cluster has no queue for the lock. More claims at the cluster would only make a herd.
    pub is_racing: bool,
    /// Some task has had to wait behind another.
    has_had_waiter: bool,
    last_release: Option<Moment>,
    /// This rises with each quick return, and falls with each other arrival.
    quick_returns: u32,
}

impl Cohorts {
    /// Notes that a task asks for a lock, and returns its cohort.
    pub fn arrive(&mut self, key: &CohortKey, now: Moment) -> &mut Cohort {
        if now >= self.next_sweep {
            self.all.retain(|other, cohort| cohort.at_cluster > 0 || other == key);
            self.next_sweep = now + SWEEP_EVERY;
        }
        let cohort = self.all.entry(key.clone()).or_default();
        cohort.has_had_waiter |= cohort.at_cluster > 0 && cohort.parked.is_none();
        let is_quick = cohort.last_release.take().is_some_and(|at| now.since(at) < QUICK_RETURN);
        cohort.quick_returns = if is_quick {
            (cohort.quick_returns + 1).min(QUICK_RETURNS_TO_PARK + 1)
        } else {
            cohort.quick_returns.saturating_sub(1)
        };
        cohort
    }

    /// The cohort of a live claim.
    pub fn get(&mut self, key: &CohortKey) -> &mut Cohort {
        self.all.get_mut(key).expect("a cohort stays for as long as it has a claim")
    }
}

impl Cohort {
    /// Adds a claim. Returns whether it is to wait inside the client.
    pub fn join(&mut self, id: ClaimId) -> bool {
        let waits = self.at_cluster > 0;
        if waits {
            self.waiting.insert(id);
        } else {
            self.at_cluster = 1;
        }
        waits
    }

    pub fn oldest_waiter(&self) -> Option<ClaimId> {
        self.waiting.first().copied()
    }

    /// Notes that a claim no longer waits inside the client.
    pub fn stop_waiting(&mut self, id: ClaimId) {
        assert!(self.waiting.remove(&id), "the claim was waiting");
        self.at_cluster += 1;
    }

    /// Removes a claim. Returns the waiter that must go to the cluster in its place, if any.
    pub fn leave(&mut self, id: ClaimId, was_granted: bool) -> Option<ClaimId> {
        if !self.waiting.remove(&id) {
            self.at_cluster -= 1;
        }
        self.parked.take_if(|parked| *parked == id);
        self.is_racing &= self.at_cluster > 0;
        // If a claim has run out of time, the next oldest is about to. Each would join the end of
        // the cluster's queue only to leave it, and the client would never get a turn.
        let next = if was_granted { self.waiting.first() } else { self.waiting.last() };
        next.copied().filter(|_| self.at_cluster == 0)
    }

    pub fn note_release(&mut self, now: Moment) {
        self.last_release = Some(now);
    }

    /// Whether the task that releases the lock is likely to ask for it again at once.
    pub fn expects_quick_return(&self) -> bool {
        self.quick_returns >= QUICK_RETURNS_TO_PARK
    }

    /// Whether a znode that is asked for at present is likely to serve more than one holder.
    pub fn is_busy(&self) -> bool {
        self.has_had_waiter || self.expects_quick_return()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(path: &str) -> CohortKey {
        CohortKey { path: path.into(), label: "".into() }
    }

    #[test]
    fn a_sweep_forgets_only_the_other_cohorts_that_have_no_claim() {
        let mut cohorts = Cohorts::default();
        let start = Moment::default();
        cohorts.arrive(&key("/held"), start).join(ClaimId(1));
        cohorts.arrive(&key("/idle"), start);
        cohorts.arrive(&key("/returning"), start).has_had_waiter = true;
        assert_eq!(cohorts.all.len(), 3);

        assert!(cohorts.arrive(&key("/returning"), start + SWEEP_EVERY).is_busy());
        assert!(cohorts.all.keys().eq(&[key("/held"), key("/returning")]));
    }

    #[test]
    fn a_race_lasts_until_no_claim_is_at_the_cluster() {
        let mut cohort = Cohort::default();
        let [racer, impatient, patient] = [1, 2, 3].map(ClaimId);
        assert_eq!([racer, impatient, patient].map(|id| cohort.join(id)), [false, true, true]);
        cohort.is_racing = true;

        assert_eq!((cohort.leave(impatient, false), cohort.is_racing), (None, true));
        assert_eq!((cohort.leave(racer, true), cohort.is_racing), (Some(patient), false));
    }
}
