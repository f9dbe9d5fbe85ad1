//! A restored or imported cluster stays closed until every lease of the old cluster has lapsed.
//!
//! The new cluster does not know the old one's sessions. If it opened at once, it could grant a
//! lock that a client of the old cluster still believes that it holds.

use std::path::Path;
use std::time::{Duration, Instant};

use paddock_client::Client;
use paddock_proto::{ClusterId, ConnectRequest, Extensions};
use paddock_server::{Config, Role, Server, import, inspect_backup, restore};
use paddock_testkit::{RawClient, words};

use crate::support::backups::{back_up, start_in, with_short_sessions};
use crate::support::machine::{Machine, peer_name};
use crate::support::*;

/// A session timeout that is longer than usual.
const GRANTED: Duration = Duration::from_secs(90);

/// Waits until a server says that it is closed. It says something else during an election, and
/// while a jump of the clock makes an fsync seem to hang.
async fn closed_for_ms(server: &Server) -> u64 {
    let mut closed_for_ms = None;
    until(async || {
        closed_for_ms = server.status().closed_for_ms;
        closed_for_ms.is_some()
    })
    .await;
    closed_for_ms.unwrap()
}

fn with_no_practical_limit_on_sessions(config: Config) -> Config {
    config.session_timeouts(SHORT_SESSION..=Duration::from_secs(60_000))
}

#[tokio::test]
async fn the_wait_counts_from_when_the_bootstrap_snapshot_came_even_if_an_observer_brought_it()
-> Result<()> {
    let dir = tempfile::tempdir()?;
    let backup = dir.path().join("backup");
    let old = start_in(&dir.path().join("old"), 1).await?;
    back_up(&old, &backup).await?;

    let machine = Machine::default();
    let start = async |id: u64| {
        let config = with_short_sessions(config_in(dir.path().join(id.to_string())));
        machine.start_named(id, config.member(1, peer_name(1)).observer(2, peer_name(2))).await
    };
    let _voter = start(1).await?;
    machine.skip(10 * SHORT_SESSION);

    restore(&backup, &dir.path().join("2"))?;
    let began = Instant::now();
    let observer = start(2).await?;
    soon(observer.ready()).await?;
    assert!(began.elapsed() >= SHORT_SESSION);
    Ok(())
}

#[tokio::test]
async fn the_wait_follows_the_timeouts_that_were_granted_and_not_the_configured_limit() -> Result<()>
{
    let dir = tempfile::tempdir()?;
    let backup = dir.path().join("backup");
    let old = start_with(1, with_no_practical_limit_on_sessions).await?;

    // Sessions may be opened after a backup, so the usual timeouts are waited out in any case.
    back_up(&old, &backup).await?;
    assert_eq!(inspect_backup(&backup)?.lease_wait_ms, 60_000);

    connect_with_timeout(&old.connect_string(), GRANTED).await?.close().await?;
    back_up(&old, &backup).await?;
    assert_eq!(restore(&backup, dir.path())?.lease_wait_ms, GRANTED.as_millis() as u64);
    Ok(())
}

#[tokio::test]
async fn a_closed_cluster_tells_everyone_why_and_counts_down() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let backup = dir.path().join("backup");
    let old = start_with(1, with_no_practical_limit_on_sessions).await?;
    connect_with_timeout(&old.connect_string(), GRANTED).await?.close().await?;
    back_up(&old, &backup).await?;
    restore(&backup, dir.path())?;

    let machine = Machine::default();
    let config = machine.config_in(dir.path()).http_address("127.0.0.1:0");
    let new = Server::start(with_no_practical_limit_on_sessions(config)).await?;
    // A member says that it is closed only while it has a leader, so its election must be over.
    until(async || new.status().role == Some(Role::Standalone)).await;
    closed_for_ms(&new).await;

    let hosts = new.connect_string();
    let http = new.http_address().unwrap().to_string();
    let impatient = Client::builder().connect_timeout(Duration::from_millis(500));
    for message in [
        new.status().unready.unwrap(),
        words::ask(&http, "GET /readyz HTTP/1.1\r\n\r\n").await?,
        impatient.clone().connect(&hosts).await.unwrap_err().to_string(),
        impatient.admin(&hosts)?.backup(|_, _| Ok(())).await.unwrap_err().to_string(),
    ] {
        assert_contains(&message, "the cluster is closed for ");
        assert_contains(&message, "lapsed");
    }

    machine.skip(GRANTED / 2);
    assert!(matches!(closed_for_ms(&new).await, 1..=45_000));
    machine.skip(GRANTED / 2);
    Ok(soon(new.ready()).await?)
}

#[tokio::test]
async fn an_imported_cluster_waits_out_zookeepers_sessions() -> Result<()> {
    // In these files, a session of 30 s holds `/lock`.
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("../server/src/import/samples/digests");
    let dir = tempfile::tempdir()?;
    import(&from, None, dir.path(), |_| {})?;

    let machine = Machine::default();
    let server = Server::start(with_short_sessions(machine.config_in(dir.path()))).await?;
    assert!(matches!(closed_for_ms(&server).await, 20_000..=30_000));

    machine.skip(Duration::from_secs(30));
    let request =
        ConnectRequest { read_only: Some(false), extensions: Extensions::V2, ..Default::default() };
    let response = RawClient::connect(&server.connect_string(), &request).await?.session;
    assert_eq!(response.closed_for_ms, 0);
    assert_eq!(response.predecessors, [ClusterId::ZOOKEEPER]);
    Ok(())
}
