//! The whole cluster as one member sees it, and whether the members hold the same state.
//!
//! Digests can be compared only at one zxid. So an audit goes through the log, and each member keeps
//! an image of its state as of that command until it is asked for the digest.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use futures_util::future::join_all;
use paddock_proto::admin::{ClusterStatus, MemberStatus, Status};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::Replica;
use super::peer::Request;
use super::types::Seat;
use crate::state::{Command, Image};
use crate::storage::MemberId;

const STATUS_WITHIN: Duration = Duration::from_secs(1);

/// A member that has not come to the audit by then gives no digest, and an image that nobody has
/// asked for by then is dropped.
const REACH_WITHIN: Duration = Duration::from_secs(3);

const DIGEST_WITHIN: Duration = Duration::from_secs(60);

/// An image keeps old nodes in memory, so beyond this many the oldest is dropped.
const MOST_IMAGES: usize = 4;

#[derive(Default)]
pub struct Audits {
    images: watch::Sender<VecDeque<(u64, Instant, Image)>>,
    /// The last status without digests and the last with them, and when each was begun.
    latest: [tokio::sync::Mutex<Option<(Instant, ClusterStatus)>>; 2],
}

impl Audits {
    pub fn keep(&self, number: u64, image: Image) {
        self.images.send_modify(|images| {
            images.truncate(MOST_IMAGES - 1);
            images.push_front((number, Instant::now(), image));
        });
    }

    pub fn drop_stale(&self) {
        self.images.send_if_modified(|images| {
            images.retain(|(_, kept, _)| kept.elapsed() < REACH_WITHIN);
            false
        });
    }

    async fn take(&self, number: u64) -> Option<Image> {
        let place =
            |images: &VecDeque<(u64, _, _)>| images.iter().position(|(own, ..)| *own == number);
        let mut images = self.images.subscribe();
        timeout(REACH_WITHIN, images.wait_for(|images| place(images).is_some()))
            .await
            .ok()?
            .ok()?;
        let mut taken = None;
        self.images.send_modify(|images| taken = place(images).and_then(|at| images.remove(at)));
        taken.map(|(.., image)| image)
    }
}

impl Replica {
    /// What this member holds now.
    pub fn status(&self) -> Status {
        let (role, term) = (self.role(), self.roster().term());
        let load = self.host.load();
        let unready = self.readiness().err().map(|reason| reason.to_string());
        let closed_for_ms = self.closed().map(|closed| closed.time_left.as_millis() as u64);
        let state = self.replicated.state.read();
        Status {
            role,
            unready,
            closed_for_ms,
            term,
            cluster_version: state.version().0,
            zxid: state.zxid(),
            nodes: state.tree().node_count(),
            ephemerals: state.tree().all_ephemerals().len(),
            tree_bytes: state.tree().approximate_bytes(),
            max_tree_bytes: state.charter().max_tree_bytes.unwrap_or(self.config.max_tree_bytes),
            sessions: state.sessions().len(),
            ..load
        }
    }

    /// Anyone may ask, so all who ask while one is being gathered share the next.
    pub async fn cluster_status(&self, compares_digests: bool) -> ClusterStatus {
        let asked = Instant::now();
        let mut latest = self.replicated.audits.latest[usize::from(compares_digests)].lock().await;
        match &*latest {
            Some((begun, status)) if *begun > asked => status.clone(),
            _ => latest.insert((Instant::now(), self.gather(compares_digests).await)).1.clone(),
        }
    }

    async fn gather(&self, compares_digests: bool) -> ClusterStatus {
        let (roster, own_seat) = (self.roster(), Seat::default());
        let mut seats: BTreeMap<_, _> = roster.seats().collect();
        if seats.is_empty() {
            seats.insert(self.id, &own_seat);
        }
        let statuses = join_all(seats.keys().map(|member| self.status_of(*member))).await;
        let mut digests = vec![None; seats.len()];
        if compares_digests && self.role().is_some() {
            let number = self.scope.random.u64();
            self.replicated.proposer.submit(&Command::Audit(number));
            let ask = async |(member, status): (&MemberId, &Option<Status>)| {
                status.as_ref()?;
                self.digest_of(*member, number).await
            };
            digests = join_all(seats.keys().zip(&statuses).map(ask)).await;
        }

        let given = || digests.iter().flatten();
        let commonest =
            given().max_by_key(|digest| given().filter(|other| other == digest).count());
        let foremost =
            statuses.iter().flatten().map(|status| status.zxid).max().unwrap_or_default();
        let voters = roster.voters();
        let members = seats.into_iter().zip(statuses).zip(&digests).map(
            |(((member, seat), status), digest)| MemberStatus {
                id: member.server,
                address: self.peers.address_of(member.server),
                votes: voters.contains(&member),
                is_observer: seat.is_observer,
                lag: status.as_ref().map(|status| foremost.0 - status.zxid.0),
                digest_agrees: digest.as_ref().map(|digest| Some(digest) == commonest),
                status,
            },
        );
        let digests_agree = commonest.map(|commonest| given().all(|digest| digest == commonest));
        ClusterStatus { asked: self.id.server, members: members.collect(), digests_agree }
    }

    pub(super) async fn digest_at(&self, audit: u64) -> Option<u64> {
        let image = self.replicated.audits.take(audit).await?;
        self.snapshots.worker.run(move || image.digest()).await.ok()
    }

    async fn status_of(&self, member: MemberId) -> Option<Status> {
        if member == self.id {
            return Some(self.status());
        }
        self.peers.call(member, &Request::Status, STATUS_WITHIN).await.ok()
    }

    async fn digest_of(&self, member: MemberId, audit: u64) -> Option<u64> {
        if member == self.id {
            return self.digest_at(audit).await;
        }
        self.peers.call(member, &Request::Digest(audit), DIGEST_WITHIN).await.ok()?
    }
}
