//! Work that is a fixed round of requests from the bare client.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::Result;
use paddock_proto::request::*;
use paddock_proto::{Acl, Encode, OpCode};

use crate::bare::Connection;
use crate::measure::{Measurement, Meter, together};
use crate::work::Job;

const MANY_CHILDREN: usize = 100_000;
const DEEP_SEGMENTS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Set,
    Get,
    Sync,
    Exists,
    GetAcl,
    SetAcl,
    CreateOther,
    DeleteOther,
    CreateOtherWithTtl,
    GetTenTimes,
    SetThousandTimes,
    GetDeep,
    ListMany,
    CountDescendants,
    ListEphemerals,
    WhoAmI,
}

/// Each connection goes round the steps, on a node of its own.
pub async fn run(steps: &[Step], job: &Job<'_>, time: Duration) -> Result<Measurement> {
    let (value, root) = (vec![b'x'; job.shape.value_bytes], &job.root);
    let mut connections = Connection::open_many(job.addresses, job.shape.connections).await?;
    let shared = Vec::from_iter(steps.iter().flat_map(|step| step.shared_nodes(root)));
    connections[0]
        .call_all(shared.iter().map(|path| create(path, b"", CreateFlags::PERSISTENT)))
        .await?;
    let own = |index| format!("{root}-{index}");
    together(connections.iter_mut().enumerate().map(async |(index, connection)| {
        connection.call(&create(&own(index), &value, CreateFlags::EPHEMERAL)).await.map(drop)
    }))
    .await?;

    let rounds = Vec::from_iter((0..connections.len()).map(|index| {
        Vec::from_iter(steps.iter().map(|step| step.request(root, &own(index), &value)))
    }));
    let meter = Meter::start(time)?;
    together(
        connections
            .iter_mut()
            .zip(&rounds)
            .map(|(one, round)| one.pipeline(round, job.shape.depth, &meter)),
    )
    .await?;
    if steps.contains(&Step::CreateOtherWithTtl) {
        for (index, connection) in connections.iter_mut().enumerate() {
            connection.ask(&delete(&other(&own(index)))).await?.ok();
        }
    }
    connections[0].call_all(shared.iter().rev().map(|path| delete(path))).await?;
    Connection::close_all(connections).await?;
    // A sync is only the first half of a read.
    let share = if steps.contains(&Step::Sync) { 0.5 } else { 1.0 };
    meter.finish().map(|measured| Measurement { value: measured.value * share, ..measured })
}

impl Step {
    /// Each after its parent.
    fn shared_nodes(self, root: &str) -> Vec<String> {
        match self {
            Self::GetDeep => Vec::from_iter((0..=DEEP_SEGMENTS).map(|depth| below(root, depth))),
            Self::ListMany => [root.into()]
                .into_iter()
                .chain((0..MANY_CHILDREN).map(|n| format!("{root}/child-{n}")))
                .collect(),
            _ => Vec::new(),
        }
    }

    fn request(self, root: &str, own: &str, value: &[u8]) -> Vec<u8> {
        let (path, version) = (Cow::from(own), ANY_VERSION);
        match self {
            Self::Set => set(own, value).to_bytes(),
            Self::Get => Read::GetData(lookup(own, false)).to_bytes(),
            Self::Sync => (OpCode::SYNC, path).to_bytes(),
            Self::Exists => Read::Exists(lookup(own, false)).to_bytes(),
            Self::GetAcl => Read::GetAcl(path).to_bytes(),
            Self::SetAcl => Write::SetAcl(SetAcl { path, acl: Acl::open(), version }).to_bytes(),
            Self::GetTenTimes => {
                Read::MultiRead(MultiRead(vec![Read::GetData(lookup(own, false)); 10])).to_bytes()
            }
            Self::SetThousandTimes => Write::Multi(Multi(vec![set(own, value); 1000])).to_bytes(),
            Self::GetDeep => Read::GetData(lookup(&below(root, DEEP_SEGMENTS), false)).to_bytes(),
            Self::ListMany => Read::GetChildren(lookup(root, false)).to_bytes(),
            Self::CountDescendants => Read::GetAllChildrenNumber("/".into()).to_bytes(),
            Self::ListEphemerals => Read::GetEphemerals(path).to_bytes(),
            Self::WhoAmI => Read::WhoAmI(()).to_bytes(),
            Self::CreateOtherWithTtl => {
                let node = Create {
                    path: other(own).into(),
                    data: Some(value),
                    acl: Acl::open(),
                    flags: CreateFlags::TTL,
                };
                Write::CreateTtl(CreateTtl { node, ttl_ms: 60_000 }).to_bytes()
            }
            Self::CreateOther => create(&other(own), value, CreateFlags::EPHEMERAL),
            Self::DeleteOther => delete(&other(own)),
        }
    }
}

fn other(own: &str) -> String {
    format!("{own}-other")
}

fn below(root: &str, depth: usize) -> String {
    root.to_owned() + &"/deeper".repeat(depth)
}

pub fn lookup(path: &str, watch: bool) -> Lookup<'_> {
    Lookup { path: path.into(), watch }
}

pub fn set<'a>(path: &'a str, value: &'a [u8]) -> Write<'a> {
    Write::SetData(SetData { path: path.into(), data: Some(value), version: ANY_VERSION })
}

pub fn create(path: &str, value: &[u8], flags: CreateFlags) -> Vec<u8> {
    Write::Create(Create { path: path.into(), data: Some(value), acl: Acl::open(), flags })
        .to_bytes()
}

pub fn delete(path: &str) -> Vec<u8> {
    Write::Delete(Versioned { path: path.into(), version: ANY_VERSION }).to_bytes()
}
