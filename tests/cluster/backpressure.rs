//! Clients that send faster than they read, or faster than the cluster answers.

use std::task::Poll;

use futures_util::future::try_join_all;
use futures_util::poll;
use paddock_client::{CreateMode, Error};
use paddock_platform::Stream;
use paddock_proto::request::{CreateFlags, Numbered, Read};
use paddock_proto::{Encode, MAX_UNANSWERED, OpCode, REPLY_WINDOW_BYTES, Xid, wire};
use paddock_testkit::requests::{create, lookup, set};
use paddock_testkit::{Encoded, RawClient};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;

use crate::support::*;

#[tokio::test]
async fn clients_that_never_read_are_closed_at_the_members_limit_and_quiet_ones_are_not()
-> Result<()> {
    const BUFFER_MIB: usize = 16;
    let cluster = start_with(1, |config| config.max_buffered_bytes(BUFFER_MIB << 20)).await?;
    let client = connect(&cluster).await?;
    client.create("/large", vec![7; 1_000_000], CreateMode::Persistent).await?;
    let mut quiet = RawClient::open(&cluster.connect_string()).await?;

    let mut stalled = Vec::new();
    for _ in 0..30 {
        let mut raw = RawClient::open(&cluster.connect_string()).await?;
        for _ in 0..100 {
            raw.queue(Read::GetData(lookup("/large")));
        }
        raw.flush().await?;
        stalled.push(raw);
    }
    // Each stalled connection holds a reply of a megabyte at least. The other two hold nothing.
    until(async || status_of(&cluster, 1).connections <= 2 + BUFFER_MIB).await;
    assert_eq!(quiet.code(Read::Exists(lookup("/"))).await?, 0);
    Ok(())
}

#[tokio::test]
async fn prompt_clients_that_would_overfill_the_members_buffers_are_slowed_and_not_closed()
-> Result<()> {
    let cluster = start_with(1, |config| config.max_buffered_bytes(16 << 20)).await?;
    let address = cluster.connect_string();
    let megabyte = vec![7; 1_000_000];
    let mut clients = try_join_all((0..30).map(|_| RawClient::open(&address))).await?;

    try_join_all(clients.iter_mut().map(async |raw| -> Result<()> {
        assert_eq!(raw.code(set("/", &megabyte)).await?, 0);
        for _ in 0..5 {
            raw.queue(Read::GetData(lookup("/")));
        }
        for _ in 0..5 {
            raw.receive().await?.into_result()?;
        }
        Ok(())
    }))
    .await?;
    Ok(())
}

#[tokio::test]
async fn clients_that_stop_within_large_requests_give_way_to_one_that_goes_on() -> Result<()> {
    const STALLED: usize = 20;
    let cluster = start_with(1, |config| config.max_buffered_bytes(16 << 20)).await?;
    let address = cluster.connect_string();
    let megabyte = vec![7; 1_000_000];
    let mut frame = Vec::new();
    wire::put_frame(&mut frame, |out| (Xid(1), set("/", &megabyte)).encode(out));

    let mut stalled = try_join_all((0..STALLED).map(|_| RawClient::open(&address))).await?;
    for raw in &mut stalled {
        raw.send_bytes(&frame[..20_000]).await?;
    }
    let mut prompt = RawClient::open(&address).await?;
    assert_eq!(prompt.code(set("/", &megabyte)).await?, 0);
    until(async || status_of(&cluster, 1).connections < STALLED / 2).await;
    Ok(())
}

/// Sends `request` as fast as the server takes it, and discards the replies. The two tasks that do
/// so end only if the connection does.
async fn flood(address: &str, request: &[u8], tasks: &mut JoinSet<()>) -> Result<()> {
    let Stream { mut reader, mut writer, .. } = RawClient::open(address).await?.into_stream();
    let mut frame = Vec::new();
    wire::put_frame(&mut frame, |out| (Xid(1), Encoded(request)).encode(out));
    let frames = frame.repeat(1000);
    tasks.spawn(async move { while writer.write_all(&frames).await.is_ok() {} });
    tasks.spawn(async move {
        tokio::io::copy(&mut reader, &mut tokio::io::sink()).await.ok();
    });
    Ok(())
}

#[tokio::test]
async fn backpressure_keeps_a_flood_of_requests_and_nonsense_from_starving_anyone() -> Result<()> {
    let cluster = start(1).await?;
    let address = cluster.connect_string();
    let client = connect_with_timeout(&address, SHORT_SESSION).await?;
    let session = client.session_id();

    let mut floods = JoinSet::new();
    let nonsense = (OpCode::SET_DATA, Encoded(b"no path at all"));
    flood(&address, &set("/", b"flood").to_bytes(), &mut floods).await?;
    flood(&address, &Read::GetData(lookup("/")).to_bytes(), &mut floods).await?;
    flood(&address, &nonsense.to_bytes(), &mut floods).await?;

    throughout(SHORT_SESSION * 3 / 2, async || {
        client.fair_lock("/lock").run(async |_| ()).await.unwrap();
        assert!(status_of(&cluster, 1).outstanding <= 4 * MAX_UNANSWERED);
    })
    .await;
    assert_eq!(client.session_id(), session);
    assert!(floods.try_join_next().is_none(), "a flood lost its connection");
    Ok(())
}

/// This client overruns the window by acknowledging nothing. A client that does acknowledge can
/// overrun it too, because the window shrinks when all sessions together keep too many replies.
#[tokio::test]
async fn a_client_that_overruns_its_reply_window_gets_its_replies_and_goes_on() -> Result<()> {
    const SEQUENCE_DIGITS: usize = 10;
    const OVERHEAD_BYTES_PER_REPLY: usize = 40;
    let path = format!("/{}", "p".repeat(16_000));
    let create_numbered = |number, acknowledged| {
        let envelope = (OpCode::NUMBERED, Numbered { number, acknowledged });
        (envelope, create(&path, CreateFlags::SEQUENTIAL))
    };
    let cluster = start(1).await?;
    let mut raw = RawClient::open(&cluster.connect_string()).await?;

    let reply_bytes = path.len() + SEQUENCE_DIGITS + OVERHEAD_BYTES_PER_REPLY;
    let fitting = (REPLY_WINDOW_BYTES / reply_bytes) as u64;
    for number in 1..=fitting {
        raw.call(create_numbered(number, 0)).await?;
    }

    // The write that overruns the window is answered. The next one closes the connection.
    let overrunning = raw.queue(create_numbered(fitting + 1, 0));
    raw.queue(create_numbered(fitting + 2, 0));
    raw.queue(create_numbered(fitting + 3, 0));
    assert_eq!(raw.receive().await?.header.xid, overrunning);
    assert!(raw.is_closed_next().await);

    let mut raw = RawClient::resume(&cluster.connect_string(), &raw.session).await?;
    assert_eq!(raw.code(create_numbered(fitting + 2, fitting + 1)).await?, 0);
    Ok(())
}

#[tokio::test]
async fn the_clients_queue_is_bounded_and_abandoned_calls_leave_it() -> Result<()> {
    let cluster = start(1).await?;
    let (client, link) = connect_by_link(&cluster).await?;
    let megabyte = vec![0; 1_000_000];

    link.cut();
    let mut queued = Vec::new();
    let first_answer = loop {
        let mut call = Box::pin(client.set("/", &megabyte));
        match poll!(&mut call) {
            Poll::Pending => queued.push(call),
            Poll::Ready(answer) => break answer,
        }
        assert!(queued.len() <= 300, "the queue has no bound");
    };
    assert_eq!(first_answer, Err(Error::QueueFull));

    drop(queued);
    link.restore();
    assert_eq!(client.set("/", "").await?.version, 1);
    Ok(())
}
