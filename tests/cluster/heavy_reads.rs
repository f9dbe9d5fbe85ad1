//! Reads that cost much: they keep their order, and hold up neither other clients nor the log.

use std::borrow::Cow;

use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode};
use paddock_proto::request::{MultiRead, Read, SetWatches};
use paddock_proto::{Decode, Encode, ErrorCode, OpCode, Stat, Xid};
use paddock_server::LocalCluster;
use paddock_testkit::requests::{delete, lookup, set, watching};
use paddock_testkit::{Encoded, RawClient};
use tokio::task::yield_now;

use crate::support::*;

async fn open_many(cluster: &LocalCluster, count: usize) -> Result<Vec<RawClient>> {
    let address = cluster.connect_string();
    Ok(try_join_all((0..count).map(|_| RawClient::open(&address))).await?)
}

/// Gives `/wide` children whose names take 10 kB each, and returns the path of one.
async fn create_wide(client: &Client, children: usize) -> Result<String> {
    let prefix = format!("/wide/{}", "n".repeat(10_000));
    put(client, "/wide", "").await?;
    let creates = (0..children).map(|_| client.create(&prefix, "", CreateMode::Sequential));
    try_join_all(creates).await?;
    Ok(format!("{prefix}0000000000"))
}

#[tokio::test]
async fn a_write_waits_for_the_large_reads_ahead_of_it() -> Result<()> {
    const READS: usize = 1000;
    let cluster = start(1).await?;
    put(&connect(&cluster).await?, "/large", "").await?;
    let mut raw = RawClient::open(&cluster.connect_string()).await?;
    let large = vec![7; 100_000];

    // The first of these makes the znode large only after the reads have arrived.
    let sync = (OpCode::SYNC, Cow::from("/"));
    for first in [set("/large", &large).to_bytes(), sync.to_bytes()] {
        raw.queue(Encoded(&first));
        for _ in 0..READS {
            raw.queue(Read::GetData(lookup("/large")));
        }
        let last = raw.queue(set("/large", &large));

        raw.receive().await?.into_result()?;
        let mut versions = Vec::new();
        for _ in 0..READS {
            let (data, stat) = <(Option<&[u8]>, Stat)>::from_bytes(&raw.receive().await?.body)
                .map(|(data, stat)| (data.map(<[u8]>::len), stat))?;
            assert_eq!(data, Some(large.len()));
            versions.push(stat.version);
        }
        let written = raw.receive().await?;
        assert_eq!(written.header.xid, last);
        assert_eq!(versions, [Stat::from_bytes(&written.body)?.version - 1; READS]);
    }
    Ok(())
}

#[tokio::test]
async fn a_write_waits_for_reads_that_cost_much_and_send_little() -> Result<()> {
    const READS: usize = 30;
    let cluster = start(1).await?;
    create_wide(&connect(&cluster).await?, 10).await?;

    let mut raw = RawClient::open(&cluster.connect_string()).await?;
    let too_large = MultiRead(vec![Read::GetChildren(lookup("/wide")); 1000]);
    for _ in 0..READS {
        raw.queue(Read::MultiRead(too_large.clone()));
    }
    raw.queue(set("/", b""));
    for _ in 0..READS {
        assert_eq!(raw.receive().await?.into_result(), Err(ErrorCode::BadArguments));
    }
    raw.receive().await?.into_result()?;
    Ok(())
}

#[tokio::test]
async fn a_small_read_overtakes_a_crowd_of_listings() -> Result<()> {
    const CROWD: usize = 100;
    let cluster = start(1).await?;
    create_wide(&connect(&cluster).await?, 90).await?;
    let mut bystander = RawClient::open(&cluster.connect_string()).await?;
    let mut crowd = open_many(&cluster, CROWD).await?;
    let replies_before = status_of(&cluster, 1).replies;

    for raw in &mut crowd {
        raw.queue(Read::GetChildren(lookup("/wide")));
        raw.flush().await?;
    }
    bystander.call(Read::Exists(lookup("/"))).await?;
    assert!(status_of(&cluster, 1).replies - replies_before < CROWD as u64 / 2);

    for raw in &mut crowd {
        raw.receive().await?.into_result()?;
    }
    Ok(())
}

#[tokio::test]
async fn a_long_listing_shows_one_state_and_comes_before_its_watch_event() -> Result<()> {
    const CHILDREN: usize = 900;
    let cluster = start(1).await?;
    let child = create_wide(&connect(&cluster).await?, CHILDREN).await?;
    let mut lister = RawClient::open(&cluster.connect_string()).await?;
    let mut deleter = RawClient::open(&cluster.connect_string()).await?;

    lister.queue(Read::GetChildren2(watching("/wide")));
    lister.flush().await?;
    while status_of(&cluster, 1).watches == 0 {
        yield_now().await;
    }
    assert_eq!(deleter.code(delete(&child)).await?, 0);

    let listing = lister.receive().await?.into_result()?;
    let (names, stat) = <(Vec<Cow<str>>, Stat)>::from_bytes(&listing)?;
    assert_eq!(names.len(), CHILDREN);
    assert_eq!(stat.num_children as usize, CHILDREN);
    assert!(lister.receive().await?.is_event());
    Ok(())
}

#[tokio::test]
async fn other_tasks_run_while_many_watches_are_restored() -> Result<()> {
    const WATCHES: usize = 20_000;
    let cluster = start(1).await?;
    let mut raw = RawClient::open(&cluster.connect_string()).await?;
    let missing = (0..WATCHES).map(|number| format!("/missing/{number}").into()).collect();
    let children = vec!["/gone".into()];
    let restore = SetWatches { missing, children, ..SetWatches::default() };
    raw.queue_with_xid(Xid::SET_WATCHES, Read::SetWatches(restore));

    let first_count = async {
        while status_of(&cluster, 1).watches == 0 {
            yield_now().await;
        }
        status_of(&cluster, 1).watches
    };
    let (missed, first_count) = tokio::join!(raw.receive(), first_count);
    assert!(first_count < WATCHES / 2);
    assert!(missed?.is_event());
    assert_eq!(raw.receive().await?.header.xid, Xid::SET_WATCHES);
    assert_eq!(status_of(&cluster, 1).watches, WATCHES);
    Ok(())
}
