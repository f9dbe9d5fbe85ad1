//! Backups, and new clusters that are bootstrapped from a backup or from the survivors of an old
//! one. `lease_wait.rs` tests how long such a cluster stays closed.

use std::fs;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use paddock_client::{CreateMode, SessionEvent};
use paddock_server::{NewCluster, StorageError, Survivor, recover, restore};

use crate::support::backups::{back_up, start_in};
use crate::support::machine::Machine;
use crate::support::*;

#[tokio::test]
async fn a_restored_cluster_waits_out_old_leases_and_repeats_no_fencing_token() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let backup = dir.path().join("backup");
    let old = start_in(&dir.path().join("old"), 3).await?;
    let client = connect(&old).await?;
    put(&client, "/kept", "before").await?;
    let _held = client.fair_lock("/lock").lock().await?;
    back_up(&old, &backup).await?;

    // The backup knows nothing of this write or of this token.
    client.set("/kept", "after").await?;
    let mut last_token = client.fair_lock("/other").lock().await?.fencing_token();
    let old_credential = fs::read(old.admin_token_path())?;
    old.shutdown().await;

    for name in ["new", "again"] {
        let new_dir = dir.path().join(name);
        let restored = restore(&backup, &new_dir.join("2"))?;
        assert_eq!(restored.nodes, 6);
        assert_eq!(restored.dropped_ephemerals, 1);

        let began = Instant::now();
        let new = start_in(&new_dir, 3).await?;
        assert!(began.elapsed() >= SHORT_SESSION);
        assert_ne!(fs::read(new.admin_token_path())?, old_credential);

        let client = connect(&new).await?;
        assert_eq!(text(&client, "/kept").await?, "before");
        assert_eq!(status_of(&new, 1).sessions, 1);
        let token = client.fair_lock("/lock").try_lock().await?.unwrap().fencing_token();
        assert!(token > last_token);
        last_token = token;
    }
    Ok(())
}

#[tokio::test]
async fn a_backup_under_load_shows_one_moment() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let backup = dir.path().join("backup");
    let old = start_in(&dir.path().join("old"), 1).await?;
    let client = connect(&old).await?;
    put(&client, "/a", "").await?;
    put(&client, "/z", "").await?;

    let set_both = async || client.transaction().set("/a", "").set("/z", "").commit().await;
    set_both().await?;
    let load = async {
        loop {
            set_both().await?;
        }
    };
    tokio::select! {
        backed_up = back_up(&old, &backup) => backed_up?,
        failed = load => return failed,
    }

    restore(&backup, &dir.path().join("new/1"))?;
    let new = start_in(&dir.path().join("new"), 1).await?;
    let client = connect(&new).await?;
    let (_, a) = client.get("/a").await?;
    let (_, z) = client.get("/z").await?;
    assert!(a.version > 0);
    assert_eq!(a.version, z.version);
    Ok(())
}

#[tokio::test]
async fn a_backup_that_is_cut_short_or_damaged_at_any_byte_is_refused_by_name() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let backup = dir.path().join("backup");
    let old = start_in(&dir.path().join("old"), 1).await?;
    let client = connect(&old).await?;
    put(&client, "/a/b", "data").await?;
    back_up(&old, &backup).await?;
    let whole = fs::read(&backup)?;

    let new_dir = dir.path().join("new");
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 0xff;
        for damaged in [&whole[..at], &flipped] {
            fs::write(&backup, damaged)?;
            assert_contains(restore(&backup, &new_dir.join("1")).unwrap_err(), "/backup\"");
        }
    }
    assert!(!new_dir.exists());
    Ok(())
}

#[tokio::test]
async fn a_running_members_directory_is_neither_restored_into_nor_recovered_from() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let backup = dir.path().join("backup");
    let cluster = start(1).await?;
    back_up(&cluster, &backup).await?;

    let in_use = data_dir_of(&cluster, 1);
    assert!(matches!(restore(&backup, &in_use), Err(StorageError::InUse { .. })));
    let recovered = recover(&in_use, None, &dir.path().join("new")).await;
    assert!(matches!(recovered, Err(StorageError::InUse { .. })));
    Ok(())
}

#[tokio::test]
async fn a_survivor_bootstraps_a_new_cluster_that_turns_old_members_away() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let old_dir = dir.path().join("old");
    let new_dir = dir.path().join("new");

    // Member 3 ends with one write in its snapshot and one in its log, and misses a third.
    let mut old = start_in(&old_dir, 3).await?;
    let client = connect(&old).await?;
    put(&client, "/in-snapshot", "").await?;
    converge(&old).await;
    old.server(3)?.snapshot().await;
    until(async || old_dir.join("3/paddock/snapshot").exists()).await;
    put(&client, "/in-log", "").await?;
    client.create("/mine", "", CreateMode::Ephemeral).await?;
    converge(&old).await;
    old.kill(3).await?;
    put(&client, "/missed", "").await?;
    old.shutdown().await;

    let recovered = recover(&old_dir.join("3"), None, &new_dir.join("3")).await?;
    assert_eq!(recovered.dropped_ephemerals, 1);
    let mut new = start_in(&new_dir, 3).await?;

    // The old cluster's member 1, which has the third write, comes back in the place of the new
    // one.
    new.stop(1).await?;
    fs::remove_dir_all(new_dir.join("1"))?;
    fs::rename(old_dir.join("1"), new_dir.join("1"))?;
    new.restart(1).await?;
    let client = connect_to(&new, 2).await?;
    throughout(Duration::from_secs(1), async || {
        assert_eq!(client.children("/").await.unwrap(), ["in-log", "in-snapshot", "zookeeper"]);
        assert_eq!(status_of(&new, 1).role, None);
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn members_with_different_bootstrap_snapshots_form_no_cluster() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let backup = dir.path().join("backup");
    let new_dir = dir.path().join("new");
    let old = start_in(&dir.path().join("old"), 1).await?;
    for member in ["1", "2"] {
        put(&connect(&old).await?, &format!("/{member}"), "").await?;
        back_up(&old, &backup).await?;
        restore(&backup, &new_dir.join(member))?;
    }

    assert!(tokio::time::timeout(Duration::from_secs(1), start_in(&new_dir, 2)).await.is_err());
    assert!(!new_dir.join("1/paddock/snapshot").exists());
    assert!(new_dir.join("2/paddock/seed").exists());
    Ok(())
}

#[tokio::test]
async fn recovery_prefers_a_later_term_to_a_deposed_leaders_higher_zxid() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let old = start_in(&dir.path().join("old"), 3).await?;
    let [deposed, follower, _] = roles(&old).await;
    let in_minority = connect_to(&old, deposed).await?.with_deadline(Duration::from_millis(100));
    let in_majority = connect_to(&old, follower).await?;
    old.isolate(deposed)?;
    let stranded = join_all((0..50).map(|_| in_minority.set("/", "never acknowledged"))).await;
    assert!(stranded.iter().all(|result| result.is_err()));
    put(&in_majority, "/acknowledged", "").await?;
    old.shutdown().await;

    let survivor = |id| Survivor { data_dir: dir.path().join(format!("old/{id}")), log_dir: None };
    let new_cluster =
        |name: &str| NewCluster::new(dir.path().join(name).join("1")).lease_wait(Duration::ZERO);
    let from_deposed_alone = new_cluster("wrong").recover(&[survivor(deposed)]).await?;
    for (name, order) in [("a", [deposed, follower]), ("b", [follower, deposed])] {
        let recovered = new_cluster(name).recover(&order.map(survivor)).await?;
        assert_eq!(order[recovered.survivor.unwrap()], follower);
        assert!(recovered.zxid < from_deposed_alone.zxid);

        let new = start_in(&dir.path().join(name), 1).await?;
        assert!(connect(&new).await?.exists("/acknowledged").await?.is_some());
        new.shutdown().await;
    }

    // A recovered cluster is another cluster, so its member cannot be mixed with the old ones.
    let newer = Survivor { data_dir: dir.path().join("a/1"), log_dir: None };
    let mixed = new_cluster("mixed").recover(&[survivor(follower), newer]).await;
    assert!(matches!(mixed, Err(StorageError::OtherCluster { .. })), "{mixed:?}");
    Ok(())
}

#[tokio::test]
async fn a_client_follows_its_cluster_through_two_restores() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let backup = dir.path().join("backup");
    let mut cluster = start_in(&dir.path().join("old"), 1).await?;
    let machine = Machine::default();
    machine.point("paddock:2181", &cluster.connect_string());
    let client = machine.client().connect("paddock").await?;
    let mut events = client.events();
    put(&client, "/kept", "").await?;

    // The client never sees the cluster in the middle.
    for name in ["new", "newer"] {
        back_up(&cluster, &backup).await?;
        let new_dir = dir.path().join(name);
        NewCluster::new(new_dir.join("1")).lease_wait(Duration::ZERO).restore(&backup)?;
        let restored = start_in(&new_dir, 1).await?;
        cluster.shutdown().await;
        cluster = restored;
    }
    machine.point("paddock:2181", &cluster.connect_string());
    while !matches!(soon(events.recv()).await.unwrap(), SessionEvent::NewSession(_)) {}
    assert!(client.exists("/kept").await?.is_some());
    Ok(())
}
