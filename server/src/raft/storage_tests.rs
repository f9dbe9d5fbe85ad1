//! Tests of the log store and the state machine adapter, which include openraft's own suites.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{ApplicationStoreBuilder, ApplicationSuite, StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, RaftSnapshotBuilder, StorageError};
use paddock_proto::{ClusterId, Password, SessionId, Zxid};
use paddock_testkit::{DiskOperation, HookedDisk};
use tempfile::TempDir;

use super::batch::{Batch, BatchId, Leadership, Origin, Proposal};
use super::listener::NoListener;
use super::log_store::LogStore;
use super::progress::Progress;
use super::state_machine::StateMachine;
use super::store::{Store, Workers};
use super::types::{Entry, LogId, Types, Vote};
use crate::Config;
use crate::state::{Command, State};
use crate::storage::MemberId;

#[tokio::test]
async fn the_store_passes_the_storage_suite() -> Result<(), StorageError<Types>> {
    Suite::test_all(Stores).await
}

#[tokio::test]
async fn batches_are_applied_once_in_order_and_only_under_their_leader() -> io::Result<()> {
    ApplicationSuite::test_all(&Stores).await
}

impl From<u64> for MemberId {
    fn from(server: u64) -> Self {
        Self { server, disk: 0 }
    }
}

struct Stores;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for Stores {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let config = Config::new(dir.path());
        let store = Store::open(&config, &Workers::start(&config).unwrap()).await.unwrap();
        Ok((
            dir,
            store.log,
            StateMachine::new(store.replicated, store.snapshots, Box::new(NoListener)),
        ))
    }
}

/// Each batch opens a session whose timeout tells it apart, and says whether it must be applied.
fn batches() -> Vec<(Origin, bool)> {
    let batch = |epoch, number| Origin::Member(7.into(), BatchId { epoch, number });
    vec![
        (batch(1, 1), false), // It is not the first of its epoch.
        (batch(1, 0), true),
        (batch(1, 0), false), // A repeat.
        (batch(1, 2), false), // A gap.
        (batch(1, 1), true),
        (batch(2, 0), true),
        (batch(1, 2), false), // An older epoch.
        (Origin::Leader(leadership(2)), true),
        (Origin::Leader(leadership(1)), false), // An earlier leader's decision.
    ]
}

fn leadership(term: u64) -> Leadership {
    Leadership { term, node_id: 1.into() }
}

impl ApplicationStoreBuilder<Types, LogStore, StateMachine, TempDir> for Stores {
    type State = Vec<(SessionId, u128)>;

    fn entries(&self) -> Vec<Entry> {
        let entry = |((origin, _), index): (_, u64)| {
            let open = Command::OpenSession {
                ticket: 0,
                timeout_ms: index as u32,
                arrival: Default::default(),
                password: Password::default(),
            };
            let proposal = Proposal { time_ms: 0, batch: Batch::new(origin, [open]) };
            Entry {
                log_id: LogId::new(leadership(2), index),
                payload: EntryPayload::Normal(proposal),
            }
        };
        batches().into_iter().zip(0..).map(entry).collect()
    }

    fn expected_responses(&self) -> Vec<()> {
        vec![(); batches().len()]
    }

    fn expected_state(&self) -> Self::State {
        let counted = (0..).zip(batches()).filter(|(_, (_, counts))| *counts);
        (1..).map(SessionId).zip(counted.map(|(index, _)| index)).collect()
    }

    async fn read_state(&self, machine: &mut StateMachine) -> io::Result<Self::State> {
        let state = machine.replicated.state.read();
        let mut sessions: Vec<_> =
            state.sessions().map(|(id, s)| (id, s.timeout().as_millis())).collect();
        sessions.sort();
        assert_eq!(state.zxid(), Zxid(sessions.len() as u64));
        Ok(sessions)
    }
}

#[tokio::test]
async fn a_crash_between_an_install_and_its_purge_leaves_a_log_that_goes_on() -> io::Result<()> {
    let dir = TempDir::new()?;
    let config = Config::new(dir.path());
    let blank = |term, index| Entry {
        log_id: LogId::new(leadership(term), index),
        payload: EntryPayload::Blank,
    };
    for restarted in [false, true] {
        let workers = Workers::start(&config)?;
        let mut store = Store::open(&config, &workers).await?;
        if restarted {
            store.log.blocking_append([blank(4, 501)]).await.map_err(io::Error::other)?;
        } else {
            // The uncommitted entry has a later term than the snapshot.
            store.log.blocking_append([blank(3, 0)]).await.map_err(io::Error::other)?;
            let progress =
                Progress { last_entry: Some(blank(2, 500).log_id), ..Progress::default() };
            store.snapshots.builder(progress, State::default().snapshot()).build_snapshot().await?;
        }
        drop(store);
        workers.stop().await;
    }
    Ok(())
}

#[tokio::test]
async fn a_log_that_release_0_1_0_could_not_apply_opens() -> io::Result<()> {
    let (_dir, _log, mut machine) = Stores.build().await.map_err(io::Error::other)?;
    let origin = Origin::Leader(leadership(1));
    let garbage = Batch { origin, commands: vec![255; 4].into() };
    for (batch, index) in
        [garbage, Batch::new(origin, [Command::HashState(0)])].into_iter().zip(0..)
    {
        let payload = EntryPayload::Normal(Proposal { time_ms: 0, batch });
        let entry = Entry { log_id: LogId::new(leadership(1), index), payload };
        machine.apply_entries([entry].into()).await?;
    }
    assert_eq!(machine.replicated.state.read().zxid(), Zxid(1));
    Ok(())
}

#[tokio::test]
async fn other_tasks_can_read_the_state_in_the_middle_of_a_long_batch() -> io::Result<()> {
    const COMMANDS: u64 = 20_000;
    let (_dir, _log, mut machine) = Stores.build().await.map_err(io::Error::other)?;
    let replicated = machine.replicated.clone();
    let expiries = (0..COMMANDS).map(|id| Command::ExpireSession(SessionId(id)));
    let batch = Batch::new(Origin::Leader(leadership(1)), expiries);
    let log_id = LogId::new(leadership(1), 0);
    let entry = Entry { log_id, payload: EntryPayload::Normal(Proposal { time_ms: 0, batch }) };

    let mut applying = std::pin::pin!(machine.apply_entries([entry].into()));
    assert!(futures_util::poll!(&mut applying).is_pending());
    assert!((1..COMMANDS / 2).contains(&replicated.state.read().zxid().0));
    assert_eq!(replicated.last_applied(), None);

    applying.await?;
    assert_eq!(replicated.state.read().zxid(), Zxid(COMMANDS));
    assert_eq!(replicated.last_applied(), Some(log_id));
    Ok(())
}

#[tokio::test]
async fn an_entry_whose_file_has_been_replaced_is_an_error_and_not_a_gap() -> io::Result<()> {
    let root = TempDir::new()?;
    let open = async |name| {
        let config = Config::new(root.path().join(name));
        Store::open(&config, &Workers::start(&config)?).await
    };
    let mut live = open("live").await?;
    let mut copying = std::process::Command::new("cp");
    assert!(copying.current_dir(&root).args(["-a", "live", "copy"]).status()?.success());

    // The copy has a vote where the live log has its first entry.
    let mut copy = open("copy").await?;
    copy.log.save_vote(&Vote { leader_id: leadership(1), committed: false }).await?;
    // The later entries push the first one out of the cache.
    for (index, bytes) in (0..).zip([500, 1 << 20, 4 << 20, 1]) {
        let batch =
            Batch { origin: Origin::Leader(leadership(1)), commands: vec![0; bytes].into() };
        let payload = EntryPayload::Normal(Proposal { time_ms: 0, batch });
        let entry = Entry { log_id: LogId::new(leadership(1), index), payload };
        live.log.blocking_append([entry]).await.map_err(io::Error::other)?;
    }
    let first_segment = "log-0000000000000000";
    let [from, to] = [&copy, &live].map(|store| store.files.dir.wal_path().join(first_segment));
    std::fs::copy(from, to)?;

    let error = live.log.try_get_log_entries(0..1).await.unwrap_err();
    assert!(error.to_string().contains("replaced"), "{error}");
    Ok(())
}

/// A new store, all of whose fsyncs fail once [`Breakable::break_disk`] has been called. So a call
/// fails if it waits for an fsync.
struct Breakable {
    store: Store,
    is_broken: Arc<AtomicBool>,
    _dir: TempDir,
}

impl Breakable {
    async fn open() -> io::Result<Self> {
        let is_broken = Arc::new(AtomicBool::new(false));
        let disk = HookedDisk::new({
            let is_broken = is_broken.clone();
            move |operation: DiskOperation<'_>, _: &Path| match operation {
                DiskOperation::Sync if is_broken.load(Relaxed) => Err(io::Error::other("broken")),
                _ => Ok(()),
            }
        });
        let dir = TempDir::new()?;
        let config = Config::new(dir.path()).platform(disk.into_platform());
        let store = Store::open(&config, &Workers::start(&config)?).await?;
        Ok(Self { store, is_broken, _dir: dir })
    }

    fn break_disk(&self) {
        self.is_broken.store(true, Relaxed);
    }
}

#[tokio::test]
async fn a_candidate_waits_for_its_own_vote_only_before_it_leads_or_campaigns_again()
-> io::Result<()> {
    for (term, committed) in [(1, true), (2, false)] {
        let mut member = Breakable::open().await?;
        member.break_disk();
        let node_id = member.store.files.dir.member();
        let vote = |term, committed| Vote { leader_id: Leadership { term, node_id }, committed };

        member.store.log.save_vote(&vote(1, false)).await?;
        let saved = member.store.log.save_vote(&vote(term, committed)).await;
        assert!(saved.is_err(), "the vote in term {term} has not waited");
    }
    Ok(())
}

#[tokio::test]
async fn a_joining_member_writes_its_cluster_once_however_many_handshakes_ask() -> io::Result<()> {
    let member = Breakable::open().await?;
    member.store.snapshots.join_cluster(ClusterId(7)).await?;
    member.break_disk();
    member.store.snapshots.join_cluster(ClusterId(7)).await?;
    assert_eq!(member.store.files.dir.cluster(), Some(ClusterId(7)));
    Ok(())
}

/// Only the predecessor's idle times may be used, so a member that won a transfer in between must
/// show as that.
#[tokio::test]
async fn a_leaderships_predecessor_is_the_last_one_with_an_entry() -> io::Result<()> {
    let (_dir, _log, mut machine) = Stores.build().await.map_err(io::Error::other)?;
    let blank = |(term, index)| Entry {
        log_id: LogId::new(leadership(term), index),
        payload: EntryPayload::Blank,
    };
    machine.apply_entries([(1, 0)].map(blank).into()).await?;
    // The second leadership's only entry is applied together with those of the next.
    machine.apply_entries([(2, 1), (4, 2), (4, 3)].map(blank).into()).await?;

    let succession = machine.replicated.succession_of(leadership(4)).unwrap();
    assert_eq!(succession.predecessor, Some(leadership(2)));
    Ok(())
}
