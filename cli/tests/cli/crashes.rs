//! `kill -9` under load loses no acknowledged write, and repeats none.

use std::collections::BTreeSet;
use std::time::Instant;

use paddock_client::{Client, CreateMode};
use tokio::sync::{mpsc, watch};

use crate::support::*;

async fn kill(member: &mut Running) -> Result<()> {
    member.signal(Signal::SIGKILL)?;
    member.wait().await.map(drop)
}

#[tokio::test]
async fn every_acknowledged_write_survives_killing_each_member_and_then_all() -> Result<()> {
    let ensemble = Ensemble::new()?;
    let mut members = ensemble.start_all().await?;
    let client = Client::connect(&ensemble.connect_string()).await?;
    client.create("/log", "", CreateMode::Persistent).await?;

    let (keep_writing, (acknowledge, mut acknowledged)) =
        (watch::Sender::new(true), mpsc::channel(1));
    let mut writers = tokio::task::JoinSet::new();
    for _ in 0..16 {
        let (client, acknowledge, go_on) =
            (client.clone(), acknowledge.clone(), keep_writing.subscribe());
        writers.spawn(async move {
            while *go_on.borrow() {
                acknowledge
                    .send(client.create("/log/", [7; 2000], CreateMode::Sequential).await)
                    .await
                    .ok();
            }
        });
    }
    drop(acknowledge);
    let mut paths = BTreeSet::new();
    let mut collect = async |count: usize| {
        for _ in 0..count {
            let Some(created) = soon(acknowledged.recv()).await? else { break };
            assert!(paths.insert(created?.path));
        }
        anyhow::Ok(())
    };

    for victims in [0..1, 1..2, 2..3, 0..3] {
        collect(100).await?;
        for member in &mut members[victims.clone()] {
            kill(member).await?;
        }
        if victims.len() == 1 {
            collect(100).await?;
        }
        for index in victims.clone() {
            members[index] = Running::start(&mut serve(&ensemble.config(index)))?;
        }
        for member in &mut members[victims] {
            member.line_after("Serving clients on").await?;
        }
    }
    keep_writing.send_replace(false);
    collect(usize::MAX).await?;

    for index in 0..3 {
        let names = Client::connect(&ensemble.address(index)).await?.children("/log").await?;
        assert!(names.iter().map(|name| format!("/log/{name}")).eq(paths.iter().cloned()));
    }
    Ok(())
}

#[tokio::test]
async fn a_killed_holders_lock_passes_on_after_its_session_timeout_and_not_before() -> Result<()> {
    let ensemble = Ensemble::new()?;
    let _members = ensemble.start_all().await?;
    let lock = Client::connect(&ensemble.connect_string()).await?.fair_lock("/lock");
    let command =
        ["lock", "/lock", "--session-timeout", "2s", "--", "sh", "-c", "echo held; exec sleep 60"];

    let before_last_sign_of_life = Instant::now();
    let mut holder =
        Running::start(paddock(&command).env("PADDOCK_SERVER", ensemble.connect_string()))?;
    holder.line_after("held").await?;
    kill(&mut holder).await?;
    assert!(lock.try_lock().await?.is_none());
    let _guard = soon(lock.lock()).await??;
    assert!(before_last_sign_of_life.elapsed().as_secs() >= 2);
    Ok(())
}
