//! `kill -9` under load loses no acknowledged write, and repeats none.

use std::collections::BTreeSet;

use paddock_client::{Client, CreateMode};
use rustix::process::Signal;
use tokio::sync::{mpsc, watch};

use crate::support::*;

async fn kill(member: &mut Running) -> Result<()> {
    member.signal(Signal::KILL)?;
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
