//! Measures the round trip to each other member, and asks how quick its disk is.
//!
//! Followers have nothing else to say to each other until their leader fails, and by then it is too
//! late to measure. A new link takes three round trips, so the prober also keeps spare links to a
//! member that has been slow to answer, for that election and for the leader that it chooses.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, abortable, join};
use tokio::time::{sleep, timeout};

use super::node::RaftNode;
use super::runtime::Scope;
use super::transport::{Peers, Probe};
use crate::storage::MemberId;

const PROBE_EVERY: Duration = Duration::from_millis(500);

/// A new link to a member that answers sooner than this costs too little to keep spares for.
const KEEP_SPARE_LINKS_FROM: Duration = Duration::from_millis(10);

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
        let mut measuring = pin!(measure(&peers, member));
        // After a start the election cannot wait for the measurement, so its slowness decides.
        if timeout(KEEP_SPARE_LINKS_FROM, &mut measuring).await.is_err() {
            join(measuring, peers.open_spare_links(member)).await;
        }
        sleep(PROBE_EVERY).await;
    }
}

async fn measure(peers: &Peers, member: MemberId) {
    match peers.probe(member).await {
        Ok(Probe { round_trip, disk }) => peers.timing.record_probe(member, round_trip, disk),
        Err(_) => peers.timing.forget(member),
    }
}
