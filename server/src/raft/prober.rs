//! Measures the round trip to each other member, and asks how quick its disk is.
//!
//! Followers have nothing else to say to each other until their leader fails, and by then it is too
//! late to measure. A new link takes three round trips, so the prober also keeps spare links to a
//! far member, for that election and for the leader that it chooses.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, abortable, join};
use tokio::time::{Instant, sleep};

use super::node::RaftNode;
use super::runtime::Scope;
use super::transport::{Peers, Probe};
use crate::storage::MemberId;

const PROBE_EVERY: Duration = Duration::from_millis(500);

/// A new link to a member that is nearer than this costs too little to be worth keeping spares.
const KEEP_SPARE_LINKS_FROM: Duration = Duration::from_millis(10);

const DIAL_ROUND_TRIPS: u32 = 3;

pub struct Prober {
    pub node: Arc<RaftNode>,
    pub peers: Arc<Peers>,
    pub scope: Scope,
}

impl Prober {
    /// Gives each other member a task, so that a silent one delays no other's probes.
    pub async fn run(self) -> io::Result<()> {
        let mut tasks = BTreeMap::<MemberId, AbortHandle>::new();
        loop {
            let membership = self.node.membership();
            self.peers.timing.set_voters(membership.voters());
            for (member, task) in tasks.extract_if(.., |member, _| !membership.contains(*member)) {
                task.abort();
                self.peers.timing.forget(member);
                self.peers.close_idle_links(member);
            }
            for member in membership.ids().filter(|member| *member != self.node.id()) {
                tasks.entry(member).or_insert_with(|| {
                    let (probing, task) = abortable(keep_probing(self.peers.clone(), member));
                    self.scope.spawn(probing);
                    task
                });
            }
            sleep(PROBE_EVERY).await;
        }
    }
}

async fn keep_probing(peers: Arc<Peers>, member: MemberId) {
    loop {
        if probe(&peers, member).await.is_err() {
            peers.timing.forget(member);
        }
        sleep(PROBE_EVERY).await;
    }
}

async fn probe(peers: &Peers, member: MemberId) -> io::Result<()> {
    let began = Instant::now();
    peers.open_idle_link(member).await?;
    // After a start the election cannot wait for a measurement, so the dial's time stands in.
    let round_trip = peers.timing.round_trip(member).unwrap_or(began.elapsed() / DIAL_ROUND_TRIPS);
    let opening_spares = async {
        if round_trip >= KEEP_SPARE_LINKS_FROM {
            peers.open_spare_links(member).await;
        }
    };
    let measuring = async {
        let Probe { round_trip, fsync_time } = peers.probe(member).await?;
        peers.timing.record_probe(member, round_trip, fsync_time);
        Ok(())
    };
    let ((), measured) = join(opening_spares, measuring).await;
    measured
}
