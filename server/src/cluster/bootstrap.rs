//! Bootstrap: how empty members become a cluster.
//!
//! A cluster forms only when every configured server answers and none has a log, and only the voter
//! with the lowest server id forms it. So a member that has lost its disk cannot start a second
//! cluster, as long as some other server in its configuration keeps its log.
//!
//! If any member has a bootstrap snapshot, from an import or a restore, the lowest voter makes that
//! its first snapshot. Its log then begins after that snapshot, so Raft sends the snapshot to every
//! other member as it would any other.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use paddock_platform::Random;
use paddock_proto::ClusterId;
use tokio::time::{Instant, sleep};

use crate::ServerId;
use crate::raft::{Handshake, Introduction, LogStore, MemberInfo, Peers, RaftNode, Snapshots};
use crate::storage::{MemberId, OpenFile};

const ASK_EVERY: Duration = Duration::from_millis(50);

/// Members that are started together should not warn about each other.
const FIRST_WARNING_AFTER: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(10);

pub struct Bootstrap {
    pub node: Arc<RaftNode>,
    pub log: LogStore,
    pub snapshots: Arc<Snapshots>,
    pub handshake: Arc<Handshake>,
    pub peers: Arc<Peers>,
    pub random: Arc<dyn Random>,
}

/// The cluster that some empty members can form.
struct Plan {
    members: BTreeMap<MemberId, MemberInfo>,
    voters: BTreeSet<MemberId>,
    /// The member whose bootstrap snapshot the cluster starts from.
    snapshot_holder: Option<MemberId>,
}

impl Bootstrap {
    /// Returns once this member has a log, whether it formed the cluster or was added to one.
    pub async fn run(self) -> io::Result<()> {
        let mut warn_at = Instant::now() + FIRST_WARNING_AFTER;
        while self.log.is_empty() {
            let obstacle = match self.plan().await {
                Ok(plan) if plan.voters.first() == Some(&self.node.id()) => {
                    self.snapshots.join_cluster(ClusterId(self.random.u64())).await?;
                    match self.fetch_snapshot(plan.snapshot_holder).await {
                        Ok(snapshot) => return self.form_cluster(plan, snapshot).await,
                        Err(error) => {
                            Some(format!("it cannot fetch the bootstrap snapshot ({error})"))
                        }
                    }
                }
                // Another member is about to form the cluster.
                Ok(_) => None,
                Err(obstacle) => Some(obstacle),
            };
            match obstacle {
                None => warn_at = Instant::now() + FIRST_WARNING_AFTER,
                Some(obstacle) if Instant::now() >= warn_at => {
                    warn_at = Instant::now() + WARN_EVERY;
                    let server = self.node.id().server;
                    tracing::warn!("server {server} has no cluster yet: {obstacle}");
                }
                Some(_) => {}
            }
            sleep(ASK_EVERY).await;
        }
        Ok(())
    }

    /// Asks every configured server. The error says what keeps them from forming a cluster.
    async fn plan(&self) -> Result<Plan, String> {
        let own = self.handshake.own_introduction();
        let answers = join_all(own.servers.iter().map(|server| self.ask(*server, &own))).await;
        let mut introductions = Vec::new();
        let mut obstacles = Vec::new();
        for answer in answers {
            match answer {
                Ok(introduction) => introductions.push(introduction),
                Err(obstacle) => obstacles.push(obstacle),
            }
        }
        if !obstacles.is_empty() {
            return Err(obstacles.join("; "));
        }

        let snapshot_holder = choose_snapshot_holder(&introductions)?;
        let mut plan = Plan { members: BTreeMap::new(), voters: BTreeSet::new(), snapshot_holder };
        for Introduction { member, .. } in introductions {
            let is_observer = own.observers.contains(&member.server);
            plan.members.insert(member, MemberInfo { is_observer, address: None });
            if !is_observer {
                plan.voters.insert(member);
            }
        }
        Ok(plan)
    }

    /// The introduction of a server that is empty and is configured as this one is.
    async fn ask(&self, server: ServerId, own: &Introduction) -> Result<Introduction, String> {
        if server == own.member.server {
            return Ok(own.clone());
        }
        let other = self.peers.ask_introduction(server).await;
        let other = other.map_err(|error| format!("it waits for server {server} ({error})"))?;
        if other.has_log {
            return Err(self.why_not_in_cluster_of(server));
        }
        let Introduction { servers, observers, .. } = &other;
        if *servers != own.servers || *observers != own.observers {
            return Err(format!(
                "server {server} lists other servers, {servers:?}, or observers, {observers:?}"
            ));
        }
        Ok(other)
    }

    fn why_not_in_cluster_of(&self, server: ServerId) -> String {
        // An empty member hears from a leader only once that leader has added it as a learner.
        if self.node.leader().is_some() {
            format!("it waits for a snapshot from server {server}'s cluster")
        } else if self.snapshots.bootstrap_snapshot().is_some() {
            format!(
                "it has a bootstrap snapshot, but server {server} is in a cluster already; remove the \
                 file `paddock/seed` to join that cluster, or empty its members to start from that file"
            )
        } else {
            format!("server {server} is in a cluster whose leader has not added this member yet")
        }
    }

    async fn fetch_snapshot(&self, holder: Option<MemberId>) -> io::Result<Option<OpenFile>> {
        match holder {
            Some(holder) if holder != self.node.id() => {
                Ok(Some(self.peers.fetch_bootstrap_snapshot(holder).await?))
            }
            _ => Ok(self.snapshots.bootstrap_snapshot().map(|own| own.file)),
        }
    }

    async fn form_cluster(&self, plan: Plan, snapshot: Option<OpenFile>) -> io::Result<()> {
        let Plan { mut members, voters, .. } = plan;
        match snapshot {
            Some(snapshot) => self.node.bootstrap_from(snapshot, voters, members).await,
            None => {
                // The leader adds the observers later, as it does any configured server.
                members.retain(|member, _| voters.contains(member));
                self.node.bootstrap(members).await
            }
        }
    }
}

/// Several members may have bootstrap snapshots, as when each imported its own ZooKeeper's files.
/// They must then hold the same tree, and the one with the highest zxid is used.
fn choose_snapshot_holder(members: &[Introduction]) -> Result<Option<MemberId>, String> {
    let held: Vec<_> =
        members.iter().filter_map(|one| Some((one.member, one.bootstrap_snapshot?))).collect();
    let tree_hashes: BTreeSet<_> = held.iter().map(|(_, snapshot)| snapshot.tree_hash).collect();
    if tree_hashes.len() > 1 {
        let ends = held.iter().map(|(member, snapshot)| {
            format!("server {}'s ends at {}", member.server, snapshot.zxid)
        });
        return Err(format!(
            "the members' bootstrap snapshots differ ({}); stop the members, and remove every file \
             `paddock/seed` but one. If they came from survivors of one cluster, remove them all \
             and name every survivor to one `paddock recover`, which finds the right one",
            Vec::from_iter(ends).join(", ")
        ));
    }
    Ok(held.into_iter().max_by_key(|(_, snapshot)| snapshot.zxid).map(|(member, _)| member))
}
