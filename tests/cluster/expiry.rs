//! When sessions end while the members are in trouble: a dead one in time, and a live one never.

use std::time::Duration;

use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode};
use paddock_proto::admin::Order;
use paddock_proto::request::{CreateFlags, Read, Write};
use paddock_proto::{ConnectRequest, OpCode, Xid};
use paddock_testkit::RawClient;
use paddock_testkit::requests::{create, watching};
use tokio::time::Instant;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_dead_session_ends_on_time_however_often_the_leadership_is_transferred() -> Result<()> {
    let cluster = start_in_memory(3).await?;
    let witness = connect(&cluster).await?;
    let mut dead = raw_with_short_session(&cluster, 1).await?;
    let last_request = Instant::now();
    dead.call(create("/held", CreateFlags::EPHEMERAL)).await?;

    let mut transfers = 0;
    while witness.exists("/held").await?.is_some() {
        assert!(transfers < 6, "the session has outlived three timeouts");
        throughout(SHORT_SESSION / 2, async || {
            let is_held = witness.exists("/held").await.unwrap().is_some();
            assert!(is_held || last_request.elapsed() >= SHORT_SESSION);
        })
        .await;
        cluster.server(cluster.leader().await)?.hand_over().await;
        transfers += 1;
    }
    Ok(())
}

#[tokio::test]
async fn sessions_are_confirmed_again_after_a_transfer_that_failed() -> Result<()> {
    let cluster = start(3).await?;
    let [leader, successor, _] = roles(&cluster).await;
    let client = connect_to(&cluster, leader).await?;
    let session = client.session_id();

    cluster.isolate(successor)?;
    let transfer = Order::TransferLeadership(Some(successor));
    cluster.server(leader)?.manage(transfer).await.ok();
    soon(client.sync()).await?;
    assert_eq!(client.session_id(), session);
    Ok(())
}

#[tokio::test]
async fn a_member_that_is_cut_off_sends_its_client_on_before_the_session_ends() -> Result<()> {
    let cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let cut_off = address_of(&cluster, follower);

    let request = ConnectRequest { timeout_ms: 4500, ..Default::default() };
    let mut raw = RawClient::connect(&cut_off, &request).await?;

    // This client has no timeout of its own, and it tries the same member again first.
    cluster.isolate(follower)?;
    raw.queue_with_xid(Xid::PING, OpCode::PING);
    assert!(soon(raw.is_closed_next()).await);
    assert!(soon(RawClient::resume(&cut_off, &raw.session)).await.is_err());

    let resumed = RawClient::resume(&address_of(&cluster, leader), &raw.session).await?;
    assert_eq!(resumed.session.session, raw.session.session);
    Ok(())
}

#[tokio::test]
async fn costly_closes_on_different_members_leave_time_for_other_writes_between_them() -> Result<()>
{
    let cluster = start(3).await?;
    let witness = connect(&cluster).await?;
    // Each znode below this parent counts as 63, and is still quick to delete.
    let parent = format!("/{}", "p".repeat(16_000));
    put(&witness, &parent, "").await?;
    let mut owners = Vec::new();
    for member in 1..=3 {
        let owner = connect_to(&cluster, member).await?;
        let paths = Vec::from_iter((0..400).map(|number| format!("{parent}/{member}-{number}")));
        try_join_all(paths.iter().map(|path| owner.create(path, "", CreateMode::Ephemeral)))
            .await?;
        owners.push(owner);
    }

    let began = Instant::now();
    soon(try_join_all(owners.iter().map(Client::close))).await?;
    assert!(began.elapsed() >= Duration::from_millis(100), "the third close waits three ticks");
    witness.sync().await?;
    assert_eq!(child_count(&witness, &parent).await, 0);
    Ok(())
}

#[tokio::test]
async fn a_costly_close_takes_effect_although_its_client_leaves_while_it_waits() -> Result<()> {
    // No session can expire within the test's patience.
    let cluster =
        start_with(1, |config| config.session_timeouts(SHORT_SESSION..=10 * LONG_SESSION)).await?;
    let witness = connect(&cluster).await?;
    let parent = format!("/{}", "p".repeat(16_000));
    put(&witness, &parent, "").await?;
    let request = ConnectRequest { timeout_ms: i32::MAX, ..Default::default() };
    let mut owners = Vec::new();
    for owner in 0..3 {
        let mut raw = RawClient::connect(&address_of(&cluster, 1), &request).await?;
        for number in 0..300 {
            raw.call(create(&format!("{parent}/{owner}-{number}"), CreateFlags::EPHEMERAL)).await?;
            // The first close gives the member events to write to the sockets that have gone.
            raw.call(Read::Exists(watching(&format!("{parent}/0-{number}")))).await?;
        }
        owners.push(raw);
    }

    for mut owner in owners {
        owner.queue(Write::CloseSession(()));
        owner.flush().await?;
    }
    until(async || child_count(&witness, &parent).await == 0).await;
    Ok(())
}
