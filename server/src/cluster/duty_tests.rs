//! Tests of a leader on a real Raft instance. No duty runs unless the test ticks it.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;

use futures_util::poll;
use paddock_testkit::{soon, until};
use tempfile::TempDir;
use tokio::task::unconstrained;

use super::tick::Ticker;
use super::{Duties, Parts};
use crate::Config;
use crate::raft::{
    Leadership, MemberInfo, MembershipChange, NoListener, RaftNode, Scope, Store, Workers,
};
use crate::state::Command;
use crate::storage::MemberId;

/// The only voter of a new cluster. It is never cleared to talk to other members, so a stream to
/// one stays open and sends nothing.
struct Leader {
    store: Store,
    node: Arc<RaftNode>,
    leadership: Leadership,
    ticker: Ticker,
    _dir: TempDir,
}

impl Leader {
    async fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let config = Config::new(dir.path()).snapshot_after_bytes(64 << 10);
        let store = Store::open(&config, &Workers::start(&config).unwrap()).await.unwrap();
        let tasks = config.platform.tasks();
        let scope =
            Scope { tasks, random: config.platform.random.clone(), log: Default::default() };
        let parts = Parts::start(&config, &store, Box::new(NoListener), scope);
        let parts = parts.await.unwrap();
        let node = parts.node.clone();
        node.bootstrap([(node.id(), MemberInfo::default())].into()).await.unwrap();
        let leadership = soon(node.known_leader()).await;
        until(async || store.replicated.succession_of(leadership).is_some()).await;
        until(async || node.leadership_with_quorum().is_some()).await;
        let ticker = Duties::new(&config, &store, &parts).ticker;
        Self { store, node, leadership, ticker, _dir: dir }
    }

    async fn add_learner(&self) -> MemberId {
        let member = 2.into();
        let info = MemberInfo::default();
        let change = MembershipChange::AddLearner { member, info, replaces: BTreeSet::new() };
        self.node.change_membership(&self.node.membership(), change).await.unwrap();
        member
    }

    /// Writes one entry of about this size, and waits until it has been applied.
    async fn write(&self, bytes: usize) {
        let text = "x".repeat(bytes);
        let command = Command::PublishMembers(&text);
        let mut proposed = self.node.propose_as_leader(self.leadership, [command]).await.unwrap();
        until(async || !proposed.is_pending()).await;
    }
}

#[tokio::test]
async fn a_leader_does_not_repeat_a_proposal_that_is_still_on_its_way() {
    let mut last_indexes = BTreeSet::new();
    for ticks in [1, 5] {
        let mut leader = Leader::start().await;
        // Raft runs on this thread, so it commits nothing between these ticks.
        for _ in 0..ticks {
            unconstrained(leader.ticker.leader_duties.tick()).await.unwrap();
        }
        leader.write(0).await;
        assert!(leader.store.replicated.state.read().settings().token.is_some());
        last_indexes.insert(leader.store.log.last().unwrap().index);
    }
    assert_eq!(last_indexes.len(), 1, "{last_indexes:?}");
}

#[tokio::test]
async fn a_deposed_leader_with_a_full_log_takes_up_the_purge_that_a_laggard_postponed() {
    let mut leader = Leader::start().await;
    let node = leader.node.clone();
    let log = leader.store.log.clone();
    leader.add_learner().await;
    for bytes in [1 << 20; 5] {
        leader.write(bytes).await;
    }
    leader.write(0).await;
    node.take_snapshot().await.unwrap();
    until(async || node.last_snapshot() == log.last()).await;

    let first_kept = log.last().unwrap().index + 1;
    node.purge_log_through(first_kept - 1).await.unwrap();
    leader.ticker.compaction.first_kept = first_kept;
    leader.write(0).await;
    soon(node.follow(Leadership { term: 9, node_id: 2.into() })).await;
    assert_eq!(log.first_index(), 0, "the purge has been postponed");

    until(async || {
        leader.ticker.compaction.tick().await.unwrap();
        log.first_index() == first_kept
    })
    .await;
}

#[tokio::test]
async fn a_transfer_that_another_member_wins_is_not_taken_for_the_successors() {
    let leader = Leader::start().await;
    let successor = leader.add_learner().await;
    let winner = Leadership { term: 9, node_id: 3.into() };

    let mut transfer = pin!(leader.node.transfer_leadership_to(successor));
    assert!(poll!(&mut transfer).is_pending());
    soon(leader.node.follow(winner)).await;
    // On a busy machine the transfer may have timed out.
    assert!(transfer.await.is_none_or(|next| next == winner.node_id));
}
