//! How empty members become a cluster.
//!
//! A cluster forms only when every listed member answers and none has a log, and only the lowest
//! server id forms it. So a member that lost its disk can never start a second cluster.
//!
//! If any member has a seed, the founder makes it its first snapshot. Its log then begins after that,
//! so Raft sends the snapshot to every other member, now or later, as it would any other.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::{Membership, Snapshot, StoredMembership};
use paddock_proto::ClusterId;
use tokio::time::{Instant, sleep};

use super::Replica;
use super::peer::Introduction;
use super::types::{Leadership, LogId, Seat, SnapshotMeta, Vote};
use crate::ServerId;
use crate::storage::{MemberId, OpenFile};

const ASK_EVERY: Duration = Duration::from_millis(50);

/// Members that are started together should not complain about each other.
const QUIET_AT_FIRST: Duration = Duration::from_secs(1);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

struct Founders {
    voters: BTreeSet<MemberId>,
    seats: BTreeMap<MemberId, Seat>,
    has_seed: Option<MemberId>,
}

impl Replica {
    /// Returns once this member has a log.
    pub(super) async fn form(&self) -> io::Result<()> {
        let mut complain_at = Instant::now() + QUIET_AT_FIRST;
        while self.log.is_empty() {
            let obstacles = match self.founders().await {
                Ok(founders) if founders.voters.first() == Some(&self.id) => {
                    self.snapshots.join_cluster(ClusterId(self.scope.random.u64())).await?;
                    match self.fetch_seed(founders.has_seed).await {
                        Ok(seed) => return self.found(founders, seed).await,
                        Err(error) => Some(format!("it cannot fetch the seed ({error})")),
                    }
                }
                others => others.err(),
            };
            match obstacles {
                None => complain_at = Instant::now() + QUIET_AT_FIRST,
                Some(obstacles) if Instant::now() >= complain_at => {
                    complain_at = Instant::now() + COMPLAIN_EVERY;
                    tracing::warn!("server {} has no cluster yet: {obstacles}", self.id.server);
                }
                Some(_) => {}
            }
            sleep(ASK_EVERY).await;
        }
        Ok(())
    }

    /// The listed members, or what keeps them from forming a cluster.
    async fn founders(&self) -> Result<Founders, String> {
        let answers = join_all(self.config.servers().into_iter().map(|id| self.founder(id))).await;
        let obstacles: Vec<_> = answers.iter().filter_map(|answer| answer.clone().err()).collect();
        if !obstacles.is_empty() {
            return Err(obstacles.join("; "));
        }
        let members = || answers.iter().flatten();
        let seeds: Vec<_> = members().filter_map(|one| Some((one.seed?, one.member))).collect();
        if !seeds.is_sorted_by(|(a, _), (b, _)| a.digest == b.digest) {
            let held = seeds
                .iter()
                .map(|(seed, at)| format!("server {}'s ends at {}", at.server, seed.zxid));
            return Err(format!(
                "the members' seeds differ ({}); stop the members, and remove every file \
                 `paddock/seed` but one. If they came from survivors of one cluster, remove them all \
                 and name every survivor to one `paddock recover`, which finds the right one",
                held.collect::<Vec<_>>().join(", ")
            ));
        }
        let seat = |member: MemberId| Seat {
            is_observer: self.config.observers.contains(&member.server),
            address: None,
        };
        let seats: BTreeMap<_, _> = members().map(|one| (one.member, seat(one.member))).collect();
        Ok(Founders {
            voters: seats
                .iter()
                .filter(|(_, seat)| !seat.is_observer)
                .map(|(member, _)| *member)
                .collect(),
            seats,
            has_seed: seeds.iter().max_by_key(|(seed, _)| seed.zxid).map(|(_, member)| *member),
        })
    }

    async fn founder(&self, server: ServerId) -> Result<Introduction, String> {
        if server == self.id.server {
            return Ok(self.introduction());
        }
        let own = (self.config.servers(), &self.config.observers);
        // Only a leader that has admitted this member can have given it such a vote.
        let is_admitted = || self.raft.metrics().borrow_watched().vote.committed;
        match self.peers.introduce(server).await {
            Err(error) => Err(format!("it waits for server {server} ({error})")),
            Ok(Introduction { has_log: true, .. }) if is_admitted() => {
                Err(format!("it waits for a snapshot from server {server}'s cluster"))
            }
            Ok(Introduction { has_log: true, .. }) if self.snapshots.seed().is_some() => {
                Err(format!(
                    "it has a seed, but server {server} is in a cluster already; remove the file \
                 `paddock/seed` to join that cluster, or empty its members to start from the seed"
                ))
            }
            Ok(Introduction { has_log: true, .. }) => {
                Err(format!("server {server} is in a cluster whose leader has not admitted it yet"))
            }
            Ok(Introduction { servers, observers, .. })
                if (&servers, &observers) != (&own.0, own.1) =>
            {
                Err(format!(
                    "server {server} lists other servers, {servers:?}, or observers, {observers:?}"
                ))
            }
            Ok(introduction) => Ok(introduction),
        }
    }

    async fn fetch_seed(&self, holder: Option<MemberId>) -> io::Result<Option<OpenFile>> {
        match holder {
            Some(holder) if holder != self.id => self.peers.fetch_seed(holder).await.map(Some),
            _ => Ok(self.snapshots.seed().map(|(_, file)| file)),
        }
    }

    async fn found(
        &self,
        Founders { voters, mut seats, .. }: Founders,
        seed: Option<OpenFile>,
    ) -> io::Result<()> {
        let Some(snapshot) = seed else {
            // The leader admits the observers later.
            seats.retain(|member, _| voters.contains(member));
            return self.raft.initialize(seats).await.map_err(|error| {
                io::Error::other(format!(
                    "it cannot form a cluster ({error}); empty its data directory"
                ))
            });
        };
        // Raft takes a snapshot only from a leader, so the seed comes from one that never existed.
        let nobody = Leadership { term: 1, node_id: MemberId::default() };
        let last_log_id = Some(LogId::new(nobody, 0));
        let membership = Membership::new(vec![voters], seats).map_err(io::Error::other)?;
        let meta = SnapshotMeta {
            last_log_id,
            last_membership: StoredMembership::new(last_log_id, membership),
        };
        let vote = Vote { leader_id: nobody, committed: true };
        self.raft
            .install_full_snapshot(vote, Snapshot { meta, snapshot })
            .await
            .map_err(io::Error::other)?;
        self.raft.trigger().elect(false).await.map_err(io::Error::other)
    }
}
