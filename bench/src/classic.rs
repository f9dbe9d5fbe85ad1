//! Work that waits for watches, from the bare client: the textbook locks, and one change to many watchers.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use paddock_proto::request::{AddWatch, CreateFlags, Read, WatchMode};
use paddock_proto::{Decode, Encode, ErrorCode};

use crate::bare::Connection;
use crate::measure::{Exclusion, Measurement, Meter, together};
use crate::requests::{create, delete, lookup, set};
use crate::work::Job;

pub async fn lock(is_fair: bool, job: &Job<'_>, time: Duration) -> Result<Measurement> {
    let (root, mut connections) =
        (&job.root, Connection::open_many(job.addresses, job.shape.connections).await?);
    connections[0].call(&create(root, b"", CreateFlags::PERSISTENT)).await?;
    let (meter, exclusion) = (Meter::start(time)?, Exclusion::default());
    together(connections.iter_mut().map(|connection| {
        meter.repeat(async || {
            let node = if is_fair {
                queue(connection, root).await?
            } else {
                race(connection, root).await?
            };
            exclusion.hold().await?;
            connection.call(&delete(&node)).await.map(drop)
        })
    }))
    .await?;
    connections[0].call(&delete(root)).await?;
    Connection::close_all(connections).await.and(meter.finish())
}

async fn queue(connection: &mut Connection, root: &str) -> Result<String> {
    let own = create(&format!("{root}/lock-"), b"", CreateFlags::EPHEMERAL_SEQUENTIAL);
    let own = String::from_bytes(&connection.call(&own).await?)?;
    loop {
        let names = Vec::<String>::from_bytes(
            &connection.call(&Read::GetChildren(lookup(root, false)).to_bytes()).await?,
        )?;
        match names.iter().filter(|name| ***name < own[root.len() + 1..]).max() {
            Some(before) => until_gone(connection, &format!("{root}/{before}")).await?,
            None => return Ok(own),
        }
    }
}

async fn race(connection: &mut Connection, root: &str) -> Result<String> {
    let node = format!("{root}/lock");
    loop {
        match connection.ask(&create(&node, b"", CreateFlags::EPHEMERAL)).await? {
            Err(ErrorCode::NodeExists) => until_gone(connection, &node).await?,
            created => return Ok(created.map(|_| node)?),
        }
    }
}

async fn until_gone(connection: &mut Connection, node: &str) -> Result<()> {
    match connection.ask(&Read::GetData(lookup(node, true)).to_bytes()).await? {
        Ok(_) => connection.event().await,
        Err(ErrorCode::NoNode) => Ok(()),
        Err(code) => Err(code.into()),
    }
}

/// The time from sending a change until each watcher has heard of it.
pub async fn fan_out(is_recursive: bool, job: &Job<'_>, time: Duration) -> Result<Measurement> {
    let mut watchers = Connection::open_many(job.addresses, job.shape.connections + 1).await?;
    let (mut writer, root) = (watchers.pop().context("no writer")?, &job.root);
    writer.call(&create(root, b"", CreateFlags::EPHEMERAL)).await?;
    let watch = match is_recursive {
        true => Read::AddWatch(AddWatch { path: root.into(), mode: WatchMode::Recursive }),
        false => Read::Exists(lookup(root, true)),
    };
    let (watch, change, meter) =
        (watch.to_bytes(), set(root, b"x").to_bytes(), Meter::start(time)?);
    loop {
        // A member that does not have the node yet would report its creation instead.
        let sync = (paddock_proto::OpCode::SYNC, root.clone()).to_bytes();
        together(
            watchers.iter_mut().map(|one| one.call_all([sync.clone(), watch.clone()].into_iter())),
        )
        .await?;
        let sent = Instant::now();
        let heard =
            together(watchers.iter_mut().map(async |one| {
                one.event().await.map(|()| _ = meter.record(sent, Instant::now()))
            }));
        tokio::try_join!(biased; writer.call(&change), heard)?;
        if meter.is_over() {
            break;
        }
    }
    watchers.push(writer);
    Connection::close_all(watchers).await?;
    Ok(meter.finish()?.median_ms())
}
