//! ZooKeeper's two textbook locks, on the raw client. They use none of Paddock's extensions.

use anyhow::Result;
use paddock_proto::request::{CreateFlags, Read};
use paddock_proto::{Decode, ErrorCode};
use paddock_testkit::requests::{create_with_data, delete, lookup, watching};

use super::exclusion::CriticalSection;
use super::round::Round;
use crate::clients::raw::Connection;
use crate::meter::{Measurement, Meter, run_all};

#[derive(Clone, Copy)]
pub enum Fairness {
    /// Each contender creates a sequential znode, and watches the one before its own.
    Fair,
    /// All contenders race to create one znode, and all wake when it goes.
    Unfair,
}

pub async fn run(fairness: Fairness, round: &Round<'_>) -> Result<Measurement> {
    let root = &round.root;
    let mut connections = Connection::open_many(round.addresses, round.shape.connections).await?;
    connections[0].call(create_with_data(root, b"", CreateFlags::PERSISTENT)).await?;

    let critical_section = CriticalSection::default();
    let meter = Meter::start(round.time);
    run_all(connections.iter_mut().map(|connection| {
        meter.repeat(async || {
            let lock_path = match fairness {
                Fairness::Fair => lock_fairly(connection, root).await?,
                Fairness::Unfair => lock_unfairly(connection, root).await?,
            };
            critical_section.pass_through().await?;
            connection.call(delete(&lock_path)).await?;
            Ok(())
        })
    }))
    .await?;

    connections[0].call(delete(root)).await?;
    Connection::close_all(connections).await?;
    meter.finish()
}

/// Returns the path to delete in order to unlock.
async fn lock_fairly(connection: &mut Connection, root: &str) -> Result<String> {
    let prefix = format!("{root}/lock-");
    let create = create_with_data(&prefix, b"", CreateFlags::EPHEMERAL_SEQUENTIAL);
    let own_path = String::from_bytes(&connection.call(create).await?)?;
    let own_name = &own_path[root.len() + 1..];
    loop {
        let reply = connection.call(Read::GetChildren(lookup(root))).await?;
        let names = Vec::<String>::from_bytes(&reply)?;
        let Some(predecessor) = names.iter().filter(|name| name.as_str() < own_name).max() else {
            return Ok(own_path);
        };
        wait_until_deleted(connection, &format!("{root}/{predecessor}")).await?;
    }
}

/// Returns the path to delete in order to unlock.
async fn lock_unfairly(connection: &mut Connection, root: &str) -> Result<String> {
    let path = format!("{root}/lock");
    loop {
        match connection.try_call(create_with_data(&path, b"", CreateFlags::EPHEMERAL)).await? {
            Ok(_) => return Ok(path),
            Err(ErrorCode::NodeExists) => wait_until_deleted(connection, &path).await?,
            Err(code) => return Err(code.into()),
        }
    }
}

async fn wait_until_deleted(connection: &mut Connection, path: &str) -> Result<()> {
    // Unlike `exists`, `getData` leaves no watch behind if the znode is gone already.
    match connection.try_call(Read::GetData(watching(path))).await? {
        Ok(_) => connection.wait_for_event().await,
        Err(ErrorCode::NoNode) => Ok(()),
        Err(code) => Err(code.into()),
    }
}
