//! Pipelined requests from the raw client. Each connection cycles through a fixed list of
//! [`Step`]s, on a znode of its own.

use anyhow::Result;
use paddock_proto::request::{
    ANY_VERSION, Create, CreateFlags, CreateTtl, Multi, MultiRead, Read, SetAcl, Write,
};
use paddock_proto::{Acl, Encode, OpCode};
use paddock_testkit::requests::{create_with_data, delete, lookup, set};

use super::round::Round;
use crate::clients::raw::Connection;
use crate::meter::{Measurement, Meter, run_all};

const MANY_CHILDREN: usize = 100_000;
const DEEP_PATH_SEGMENTS: usize = 100;

/// The time to live outlasts a round, so the server never has to reap these znodes.
const TTL_MS: i64 = 60_000;

/// One request. A "sibling" is a second znode of the connection's own, which the steps create and
/// delete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Set,
    Get,
    Sync,
    Exists,
    GetAcl,
    SetAcl,
    CreateSibling,
    CreateSiblingWithTtl,
    DeleteSibling,
    MultiReadOfTen,
    MultiOfThousandSets,
    GetDeepPath,
    ListManyChildren,
    CountDescendants,
    ListEphemerals,
    WhoAmI,
}

pub async fn run(steps: &[Step], round: &Round<'_>) -> Result<Measurement> {
    let mut connections = Connection::open_many(round.addresses, round.shape.connections).await?;
    let shared_paths: Vec<_> =
        steps.iter().flat_map(|step| step.shared_paths(&round.root)).collect();
    set_up(&mut connections, &shared_paths, round).await?;
    let requests: Vec<_> =
        (0..connections.len()).map(|connection| encode(steps, connection, round)).collect();

    let meter = Meter::start(round.time);
    let pipelines = connections
        .iter_mut()
        .zip(&requests)
        .map(|(connection, requests)| connection.pipeline(requests, round.shape.depth, &meter));
    run_all(pipelines).await?;

    if steps.contains(&Step::CreateSiblingWithTtl) {
        delete_siblings(&mut connections, round).await?;
    }
    connections[0].call_all(shared_paths.iter().rev().map(|path| delete(path).to_bytes())).await?;
    Connection::close_all(connections).await?;

    let mut measurement = meter.finish()?;
    // A sync and the read after it count as one linearizable read.
    if steps.contains(&Step::Sync) {
        measurement.value /= 2.0;
    }
    Ok(measurement)
}

/// Creates the shared znodes, and each connection's own ephemeral one.
async fn set_up(
    connections: &mut [Connection],
    shared_paths: &[String],
    round: &Round<'_>,
) -> Result<()> {
    let create_shared =
        |path: &String| create_with_data(path, b"", CreateFlags::PERSISTENT).to_bytes();
    connections[0].call_all(shared_paths.iter().map(create_shared)).await?;

    let value = round.value();
    run_all(connections.iter_mut().enumerate().map(async |(index, connection)| {
        let path = round.own_path(index);
        connection.call(create_with_data(&path, &value, CreateFlags::EPHEMERAL)).await?;
        Ok(())
    }))
    .await
}

/// TTL znodes do not go with their session. A sibling exists only if the round ended after a
/// create.
async fn delete_siblings(connections: &mut [Connection], round: &Round<'_>) -> Result<()> {
    for (index, connection) in connections.iter_mut().enumerate() {
        let _maybe_no_node = connection.try_call(delete(&sibling(&round.own_path(index)))).await?;
    }
    Ok(())
}

fn encode(steps: &[Step], connection: usize, round: &Round<'_>) -> Vec<Vec<u8>> {
    let own = round.own_path(connection);
    let value = round.value();
    steps.iter().map(|step| step.encode(&round.root, &own, &value)).collect()
}

impl Step {
    /// The znodes that this step needs and that all connections share, with parents before their
    /// children.
    fn shared_paths(self, root: &str) -> Vec<String> {
        match self {
            Self::GetDeepPath => {
                (0..=DEEP_PATH_SEGMENTS).map(|depth| descendant(root, depth)).collect()
            }
            Self::ListManyChildren => {
                let children = (0..MANY_CHILDREN).map(|number| format!("{root}/child-{number}"));
                std::iter::once(root.to_owned()).chain(children).collect()
            }
            _ => Vec::new(),
        }
    }

    fn encode(self, root: &str, own: &str, value: &[u8]) -> Vec<u8> {
        match self {
            Self::Set => set(own, value).to_bytes(),
            Self::Get => Read::GetData(lookup(own)).to_bytes(),
            Self::Sync => (OpCode::SYNC, own.to_owned()).to_bytes(),
            Self::Exists => Read::Exists(lookup(own)).to_bytes(),
            Self::GetAcl => Read::GetAcl(own.into()).to_bytes(),
            Self::SetAcl => {
                let request = SetAcl { path: own.into(), acl: Acl::open(), version: ANY_VERSION };
                Write::SetAcl(request).to_bytes()
            }
            Self::CreateSibling => {
                create_with_data(&sibling(own), value, CreateFlags::EPHEMERAL).to_bytes()
            }
            Self::CreateSiblingWithTtl => {
                let node = Create {
                    path: sibling(own).into(),
                    data: Some(value),
                    acl: Acl::open(),
                    flags: CreateFlags::TTL,
                };
                Write::CreateTtl(CreateTtl { node, ttl_ms: TTL_MS }).to_bytes()
            }
            Self::DeleteSibling => delete(&sibling(own)).to_bytes(),
            Self::MultiReadOfTen => {
                Read::MultiRead(MultiRead(vec![Read::GetData(lookup(own)); 10])).to_bytes()
            }
            Self::MultiOfThousandSets => {
                Write::Multi(Multi(vec![set(own, value); 1000])).to_bytes()
            }
            Self::GetDeepPath => {
                Read::GetData(lookup(&descendant(root, DEEP_PATH_SEGMENTS))).to_bytes()
            }
            Self::ListManyChildren => Read::GetChildren(lookup(root)).to_bytes(),
            Self::CountDescendants => Read::GetAllChildrenNumber("/".into()).to_bytes(),
            Self::ListEphemerals => Read::GetEphemerals(own.into()).to_bytes(),
            Self::WhoAmI => Read::WhoAmI(()).to_bytes(),
        }
    }
}

fn sibling(own: &str) -> String {
    format!("{own}-other")
}

fn descendant(root: &str, depth: usize) -> String {
    root.to_owned() + &"/deeper".repeat(depth)
}
