//! The rows of the table: what each one does, and with how many connections.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use paddock_client::Client;
use paddock_proto::request::{
    ANY_VERSION, Create, CreateFlags, CreateTtl, Lookup, MultiRead, Read, SetData, Versioned, Write,
};
use paddock_proto::{Acl, Encode};

use crate::bare::Connection;
use crate::library::{self, Call};
use crate::measure::{Measurement, Meter};

pub struct Work {
    pub name: &'static str,
    driver: Driver,
    shape: Shape,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: usize,
    /// How many operations each connection keeps in flight.
    pub depth: usize,
    pub value_bytes: usize,
}

enum Driver {
    /// Each connection goes round these, on a node of its own.
    Bare(&'static [Step]),
    Library(Call),
}

#[derive(Clone, Copy)]
enum Step {
    Set,
    Get,
    CreateOther,
    DeleteOther,
    CreateOtherWithTtl,
    GetTenTimes,
    CountDescendants,
    ListEphemerals,
    WhoAmI,
}

pub fn all() -> Vec<Work> {
    use Driver::{Bare, Library};
    use Step::*;
    let work = |name, driver, connections, depth| Work {
        name,
        driver,
        shape: Shape { connections, depth, value_bytes: 100 },
    };
    let large = Shape { connections: 6, depth: 4, value_bytes: 100_000 };
    vec![
        work("setData, 30 × 100", Bare(&[Set]), 30, 100),
        work("create and delete, 30 × 100", Bare(&[CreateOther, DeleteOther]), 30, 100),
        work("getData, 30 × 100", Bare(&[Get]), 30, 100),
        work(
            "90% reads, 30 × 100",
            Bare(&[Get, Get, Get, Get, Set, Get, Get, Get, Get, Get]),
            30,
            100,
        ),
        work("setData, 60 × 1", Bare(&[Set]), 60, 1),
        work("getData, 60 × 1", Bare(&[Get]), 60, 1),
        work("setData, one writer", Bare(&[Set]), 1, 1),
        Work { name: "setData of 100 kB, 6 × 4", driver: Bare(&[Set]), shape: large },
        work("TTL create and delete, 30 × 100", Bare(&[CreateOtherWithTtl, DeleteOther]), 30, 100),
        work("multiRead of ten, 30 × 100", Bare(&[GetTenTimes]), 30, 100),
        work("getAllChildrenNumber, 30 × 100", Bare(&[CountDescendants]), 30, 100),
        work("getEphemerals, 30 × 100", Bare(&[ListEphemerals]), 30, 100),
        work("whoAmI, 30 × 100", Bare(&[WhoAmI]), 30, 100),
        work("Rust client: set, 30 × 100", Library(Call::Set), 30, 100),
        work("Rust client: get, 30 × 100", Library(Call::Get), 30, 100),
        work("fair lock, 1 contender", Library(Call::Lock(Client::fair_lock)), 1, 1),
        work("fair lock, 16 contenders", Library(Call::Lock(Client::fair_lock)), 16, 1),
        work("fair lock, 256 contenders", Library(Call::Lock(Client::fair_lock)), 256, 1),
        work("unfair lock, 16 contenders", Library(Call::Lock(Client::unfair_lock)), 16, 1),
    ]
}

impl Shape {
    /// Numbers the connections, and gives each a member in turn.
    pub fn spread(self, addresses: &[SocketAddr]) -> impl Iterator<Item = (usize, SocketAddr)> {
        addresses.iter().copied().cycle().take(self.connections).enumerate()
    }
}

impl Work {
    pub fn runs_on_zookeeper(&self) -> bool {
        !matches!(self.driver, Driver::Library(Call::Lock(_)))
    }

    pub async fn run(&self, addresses: &[SocketAddr], time: Duration) -> Result<Measurement> {
        let root = format!("/bench-{:x}", UNIX_EPOCH.elapsed()?.as_micros());
        match self.driver {
            Driver::Bare(steps) => run_bare(steps, self.shape, addresses, &root, time).await,
            Driver::Library(call) => library::run(call, self.shape, addresses, &root, time).await,
        }
    }
}

async fn run_bare(
    steps: &[Step],
    shape: Shape,
    addresses: &[SocketAddr],
    root: &str,
    time: Duration,
) -> Result<Measurement> {
    let value = vec![b'x'; shape.value_bytes];
    let connections = try_join_all(shape.spread(addresses).map(async |(index, address)| {
        let (mut connection, path) = (Connection::open(address).await?, format!("{root}-{index}"));
        connection.call(&create(&path, &value)).await?;
        anyhow::Ok((
            connection,
            Vec::from_iter(steps.iter().map(|step| step.request(&path, &value))),
        ))
    }));
    let mut connections = connections.await?;

    let meter = Meter::start(time)?;
    let loads = connections
        .iter_mut()
        .map(|(connection, requests)| connection.pipeline(requests, shape.depth, &meter));
    loads.collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
    try_join_all(connections.into_iter().map(|(connection, _)| connection.close())).await?;
    meter.finish()
}

impl Step {
    fn request(self, path: &str, value: &[u8]) -> Vec<u8> {
        let (other, path, version) = (format!("{path}-other"), Cow::from(path), ANY_VERSION);
        match self {
            Self::Set => Write::SetData(SetData { path, data: Some(value), version }).to_bytes(),
            Self::Get => Read::GetData(Lookup { path, watch: false }).to_bytes(),
            Self::GetTenTimes => {
                Read::MultiRead(MultiRead(vec![Read::GetData(Lookup { path, watch: false }); 10]))
                    .to_bytes()
            }
            Self::CountDescendants => Read::GetAllChildrenNumber("/".into()).to_bytes(),
            Self::ListEphemerals => Read::GetEphemerals(path).to_bytes(),
            Self::WhoAmI => Read::WhoAmI(()).to_bytes(),
            Self::CreateOtherWithTtl => {
                let node = Create {
                    path: other.into(),
                    data: Some(value),
                    acl: Acl::open(),
                    flags: CreateFlags::TTL,
                };
                Write::CreateTtl(CreateTtl { node, ttl_ms: 60_000 }).to_bytes()
            }
            Self::CreateOther => create(&other, value),
            Self::DeleteOther => {
                Write::Delete(Versioned { path: other.into(), version }).to_bytes()
            }
        }
    }
}

/// The node is ephemeral, so a run leaves nothing behind.
fn create(path: &str, value: &[u8]) -> Vec<u8> {
    let node = Create {
        path: path.into(),
        data: Some(value),
        acl: Acl::open(),
        flags: CreateFlags::EPHEMERAL,
    };
    Write::Create(node).to_bytes()
}
