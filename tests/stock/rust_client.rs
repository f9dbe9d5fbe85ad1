//! The `zookeeper-client` crate, which shares no code with Paddock's own client.

use futures_util::poll;
use zookeeper_client::{
    Acls, AddWatchMode, Client, CreateMode, Error, EventType, LockPrefix, MultiReadResult,
};

use crate::kills::kill_each_member;
use crate::support::*;

async fn open(hosts: &str) -> Result<Client> {
    let connector = Client::connector().with_session_timeout(std::time::Duration::from_secs(30));
    Ok(soon(connector.connect(hosts)).await?)
}

/// Waits until the client gets an answer. After a kill, that shows it has reached a running member.
async fn reconnect(client: &Client) {
    until(async || client.check_stat("/").await != Err(Error::ConnectionLoss)).await;
}

#[tokio::test]
async fn the_zookeeper_client_crate_keeps_its_session_watches_and_lock() -> Result<()> {
    let mut cluster = start(3).await?;
    let hosts = cluster.connect_string();
    let client = open(&hosts).await?;
    let rival = open(&hosts).await?;
    let persistent = CreateMode::Persistent.with_acls(Acls::anyone_all());
    let sequential = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
    for path in ["/jobs", "/lock", "/signal"] {
        client.create(path, b"", &persistent).await?;
    }
    let (.., signal) = client.get_and_watch_data("/signal").await?;

    let prefix = || LockPrefix::new_curator("/lock", "lock-");
    let held = client.lock(prefix()?, b"", Acls::anyone_all()).await?;
    let mut waiter = begin(rival.lock(prefix()?, b"", Acls::anyone_all())).await;
    until(async || client.count_descendants_number("/lock").await == Ok(2)).await;

    let mut made = Vec::new();
    kill_each_member(&mut cluster, async |_| {
        reconnect(&client).await;
        reconnect(&rival).await;
        assert!(poll!(&mut waiter).is_pending());
        // Version 0.11 of the crate does not restore persistent watches, so each round sets one.
        let mut jobs = client.watch("/jobs", AddWatchMode::PersistentRecursive).await?;
        // The crate sends this as a multi that first checks the lock's znode.
        let (_, number) = held.create("/jobs/job-", b"", &sequential).await?;
        made.push(format!("/jobs/job-{number}"));
        let event = soon(jobs.changed()).await;
        assert_eq!(event.event_type, EventType::NodeCreated);
        assert_eq!(Some(&event.path), made.last());
        Ok(())
    })
    .await?;

    let mut owned = client.list_ephemerals("/jobs").await?;
    owned.sort();
    assert_eq!(owned, made);

    // The one-time watch from before the kills still fires.
    rival.set_data("/signal", b"go on", Some(0)).await?;
    assert_eq!(soon(signal.changed()).await.event_type, EventType::NodeDataChanged);
    let mut reader = client.new_multi_reader();
    reader.add_get_data("/signal")?;
    let read = reader.commit().await?;
    assert!(matches!(&read[..], [MultiReadResult::Data { data, .. }] if data == b"go on"));

    client.delete(held.lock_path(), None).await?;
    soon(waiter).await?;
    Ok(())
}
