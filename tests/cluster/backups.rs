//! Backups, and new clusters that are made from them or from one survivor.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use paddock_client::{Acl, Client, CreateMode, ErrorCode, Identity, Permissions, SessionEvent};
use paddock_proto::{ClusterId, ConnectRequest, Extensions};
use paddock_server::{
    Config, LocalCluster, NewCluster, Server, StorageError, Survivor, recover, restore,
};

use crate::support::faults::Machine;
use crate::support::raw::{Raw, word};
use crate::support::*;

const LONGEST_SESSION: Duration = Duration::from_secs(2);

async fn start_in(data_dir: &Path, size: usize) -> Result<LocalCluster> {
    let builder = LocalCluster::builder(size).data_dir(data_dir);
    Ok(soon(
        builder
            .configure(|_, config| config.session_timeouts(LONGEST_SESSION..=LONGEST_SESSION))
            .start(),
    )
    .await?)
}

async fn back_up(cluster: &LocalCluster, file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    admin(cluster)?.backup(|part, _| std::io::Write::write_all(&mut bytes, part)).await?;
    Ok(fs::write(file, &bytes).map(|()| bytes)?)
}

#[tokio::test]
async fn a_restored_cluster_waits_out_old_leases_and_repeats_no_token() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (old, file) = (start_in(&dir.path().join("old"), 3).await?, dir.path().join("backup"));
    let client = connect(&old).await?;
    put(&client, "/kept", "before").await?;
    let _held = client.fair_lock("/lock").lock().await?;
    back_up(&old, &file).await?;
    client.set("/kept", "after").await?;
    let mut last_token = client.fair_lock("/other").lock().await?.fencing_token();
    let old_credential = fs::read(old.admin_token_path())?;
    old.shutdown().await;

    for name in ["new", "again"] {
        let restored = restore(&file, &dir.path().join(name).join("2"))?;
        assert_eq!((restored.nodes, restored.dropped_ephemerals), (6, 1));
        let began = Instant::now();
        let new = start_in(&dir.path().join(name), 3).await?;
        assert!(began.elapsed() >= LONGEST_SESSION);
        assert_ne!(fs::read(new.admin_token_path())?, old_credential);
        let client = connect(&new).await?;
        assert_eq!(
            (text(&client, "/kept").await?, new.server(1)?.status().sessions),
            ("before".into(), 1)
        );
        let token = client.fair_lock("/lock").try_lock().await?.unwrap().fencing_token();
        assert!(std::mem::replace(&mut last_token, token) < token);
    }
    Ok(())
}

#[tokio::test]
async fn a_backup_under_load_shows_one_moment_and_any_damage_to_it_is_refused() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (old, file) = (start_in(&dir.path().join("old"), 1).await?, dir.path().join("backup"));
    let client = connect(&old).await?;
    put(&client, "/a", "").await?;
    put(&client, "/z", "").await?;
    let both = async || client.transaction().set("/a", "").set("/z", "").commit().await.unwrap();
    both().await;
    let whole = tokio::select! {
        whole = back_up(&old, &file) => whole?,
        () = until(async || both().await.is_empty()) => unreachable!(),
    };
    let (damaged, new) = (dir.path().join("damaged"), dir.path().join("new"));
    for at in 0..whole.len() {
        for bytes in
            [whole[..at].to_vec(), [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat()]
        {
            fs::write(&damaged, bytes)?;
            assert!(
                restore(&damaged, &new.join("1")).unwrap_err().to_string().contains("/damaged\"")
            );
        }
    }
    assert!(!new.exists());
    assert!(matches!(restore(&file, &dir.path().join("old/1")), Err(StorageError::InUse { .. })));

    restore(&file, &new.join("1"))?;
    let new = start_in(&new, 1).await?;
    let client = connect(&new).await?;
    let (a, z) = (client.get("/a").await?.1, client.get("/z").await?.1);
    assert!(a.version > 0 && a.version == z.version);
    Ok(())
}

#[tokio::test]
async fn a_survivor_seeds_a_new_cluster_that_turns_old_members_away() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (old_dir, new_dir) = (dir.path().join("old"), dir.path().join("new"));
    let mut old = start_in(&old_dir, 3).await?;
    let client = connect(&old).await?;
    put(&client, "/in-snapshot", "").await?;
    converge(&old).await;
    old.server(3)?.snapshot().await;
    until(async || old_dir.join("3/paddock/snapshot").exists()).await;
    put(&client, "/in-log", "").await?;
    client.create("/mine", "", CreateMode::Ephemeral).await?;
    converge(&old).await;
    let recover_third = async || recover(&old_dir.join("3"), None, &new_dir.join("3")).await;
    assert!(matches!(recover_third().await, Err(StorageError::InUse { .. })));
    old.kill(3).await?;
    put(&client, "/missed", "").await?;
    old.shutdown().await;

    assert_eq!(recover_third().await?.dropped_ephemerals, 1);
    let mut new = start_in(&new_dir, 3).await?;
    new.stop(1).await?;
    fs::remove_dir_all(new_dir.join("1"))?;
    fs::rename(old_dir.join("1"), new_dir.join("1"))?;
    new.restart(1).await?;
    let client = connect_to(&new, 2).await?;
    throughout(Duration::from_secs(1), async || {
        assert_eq!(client.children("/").await.unwrap(), ["in-log", "in-snapshot", "zookeeper"]);
        assert_eq!(new.server(1).unwrap().status().role, None);
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn members_with_different_seeds_form_no_cluster() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (old, file) = (start_in(&dir.path().join("old"), 1).await?, dir.path().join("backup"));
    for member in ["1", "2"] {
        put(&connect(&old).await?, &format!("/{member}"), "").await?;
        back_up(&old, &file).await?;
        restore(&file, &dir.path().join("new").join(member))?;
    }
    let new = dir.path().join("new");
    assert!(tokio::time::timeout(Duration::from_secs(1), start_in(&new, 2)).await.is_err());
    assert!(!new.join("1/paddock/snapshot").exists() && new.join("2/paddock/seed").exists());
    Ok(())
}

/// Every later version must open these. See the README beside them.
#[tokio::test]
async fn the_files_of_every_released_format_open_whole() -> Result<()> {
    let (dir, fixtures) =
        (tempfile::tempdir()?, Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1"));
    copy_dir(&fixtures.join("data"), &dir.path().join("data"))?;
    restore(&fixtures.join("backup"), &dir.path().join("restored/1"))?;
    let (data, restored) = (dir.path().join("data"), dir.path().join("restored"));
    for cluster in <[_; 2]>::from(tokio::try_join!(start_in(&data, 1), start_in(&restored, 1))?) {
        let client = Client::builder().digest("u", "p").connect(&cluster.connect_string()).await?;
        let (value, stat) = client.get("/app/mode").await?;
        assert_eq!((&value[..], stat.version), (&b"set after the snapshot"[..], 1));
        assert_eq!(client.get("/app/bytes").await?.0, Vec::from_iter(0..=255));
        assert_eq!(client.counter("/count").get().await?, 100);
        let own = Identity::new("digest", "u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=");
        assert_eq!(
            client.acl("/app/secret").await?.0,
            [Acl { permissions: Permissions::ALL, identity: own }]
        );
        assert_eq!(
            connect(&cluster).await?.get("/app/secret").await.unwrap_err().code(),
            Some(ErrorCode::NoAuth)
        );
        assert_eq!(
            client.create("/jobs/job-", "", CreateMode::Sequential).await?.path,
            "/jobs/job-0000000002"
        );
        assert_eq!(
            client
                .children("/")
                .await?
                .iter()
                .filter(|name| ["box", "ttl"].contains(&&***name))
                .count(),
            2
        );
        until(async || client.exists("/mine").await.unwrap().is_none()).await;
    }
    Ok(())
}

#[tokio::test]
async fn the_wait_counts_from_when_the_seed_came_even_if_an_observer_brought_it() -> Result<()> {
    let (dir, machine) = (tempfile::tempdir()?, Machine::default());
    let (old, file) = (start_in(&dir.path().join("old"), 1).await?, dir.path().join("backup"));
    back_up(&old, &file).await?;
    let start = async |id: u64| {
        let config =
            Config::new(dir.path().join(id.to_string())).id(id).client_address("127.0.0.1:0");
        let config = config
            .member(1, "m1:1")
            .observer(2, "m2:1")
            .session_timeouts(LONGEST_SESSION..=LONGEST_SESSION);
        machine.point(&format!("m{id}:1"), "127.0.0.1:0");
        let server = Server::start(config.platform(machine.platform())).await;
        machine.point(&format!("m{id}:1"), &machine.last_listened());
        server
    };
    let _early = start(1).await?;
    machine.skip(10 * LONGEST_SESSION);
    restore(&file, &dir.path().join("2"))?;
    let (began, observer) = (Instant::now(), start(2).await?);
    soon(observer.ready()).await?;
    assert!(began.elapsed() >= LONGEST_SESSION);
    Ok(())
}

#[tokio::test]
async fn recovery_prefers_a_later_term_to_a_deposed_leaders_higher_zxid() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let old = start_in(&dir.path().join("old"), 3).await?;
    let [deposed, follower, _] = roles(&old).await;
    let (near, far) = (connect_to(&old, deposed).await?, connect_to(&old, follower).await?);
    old.isolate(deposed)?;
    let impatient = near.with_deadline(Duration::from_millis(100));
    let stranded = join_all((0..50).map(|_| impatient.set("/", "never acknowledged"))).await;
    assert!(stranded.iter().all(|result| result.is_err()));
    put(&far, "/acknowledged", "").await?;
    old.shutdown().await;

    let survivor = |id| Survivor { data_dir: dir.path().join(format!("old/{id}")), log_dir: None };
    let into =
        |name: &str| NewCluster::new(dir.path().join(name).join("1")).lease_wait(Duration::ZERO);
    let by_zxid = into("wrong").recover(&[survivor(deposed)]).await?;
    for (name, order) in [("a", [deposed, follower]), ("b", [follower, deposed])] {
        let restored = into(name).recover(&order.map(survivor)).await?;
        assert!(order[restored.survivor.unwrap()] == follower && restored.zxid < by_zxid.zxid);
        let new = start_in(&dir.path().join(name), 1).await?;
        assert!(connect(&new).await?.exists("/acknowledged").await?.is_some());
        new.shutdown().await;
    }

    let unrelated = Survivor { data_dir: dir.path().join("a/1"), log_dir: None };
    let mixed = into("mixed").recover(&[survivor(follower), unrelated]).await;
    assert!(matches!(mixed, Err(StorageError::OtherCluster { .. })), "{mixed:?}");
    Ok(())
}

#[tokio::test]
async fn the_wait_follows_the_timeouts_that_were_granted_and_everything_says_so() -> Result<()> {
    const GRANTED: Duration = Duration::from_secs(90);
    let (dir, machine) = (tempfile::tempdir()?, Machine::default());
    let configure = |config: Config| {
        config
            .session_timeouts(LONGEST_SESSION..=Duration::from_secs(60_000))
            .http_address("127.0.0.1:0")
    };
    let old =
        LocalCluster::builder(1).configure(move |_, config| configure(config)).start().await?;
    let file = dir.path().join("backup");
    back_up(&old, &file).await?;
    // Sessions may be opened after the backup, so the usual ones are waited for in any case.
    assert_eq!(paddock_server::inspect_backup(&file)?.lease_wait_ms, 60_000);
    Client::builder()
        .session_timeout(GRANTED)
        .connect(&old.connect_string())
        .await?
        .close()
        .await?;
    back_up(&old, &file).await?;
    assert_eq!(restore(&file, dir.path())?.lease_wait_ms, GRANTED.as_millis() as u64);

    let config = Config::new(dir.path()).client_address("127.0.0.1:0").platform(machine.platform());
    let new = Server::start(configure(config)).await?;
    until(async || new.status().closed_for_ms.is_some()).await;
    let impatient = Client::builder().connect_timeout(Duration::from_millis(500));
    let hosts = new.connect_string();
    let messages = [
        new.status().unready.unwrap(),
        word(&new.http_address().unwrap().to_string(), "GET /readyz HTTP/1.1\r\n\r\n").await?,
        impatient.clone().connect(&hosts).await.unwrap_err().to_string(),
        impatient.admin(&hosts)?.backup(|_, _| Ok(())).await.unwrap_err().to_string(),
    ];
    for message in messages {
        assert!(
            message.contains("the cluster is closed for ") && message.contains("lapsed"),
            "{message}"
        );
    }
    machine.skip(GRANTED / 2);
    assert!((1..=45_000).contains(&new.status().closed_for_ms.unwrap()));
    machine.skip(GRANTED / 2);
    Ok(soon(new.ready()).await?)
}

#[tokio::test]
async fn a_client_follows_its_cluster_through_two_restores() -> Result<()> {
    let (dir, machine) = (tempfile::tempdir()?, Machine::default());
    let (mut cluster, file) =
        (start_in(&dir.path().join("old"), 1).await?, dir.path().join("backup"));
    machine.point("paddock:2181", &cluster.connect_string());
    let client = Client::builder().platform(machine.platform()).connect("paddock").await?;
    let mut events = client.events();
    put(&client, "/kept", "").await?;
    for name in ["new", "newer"] {
        back_up(&cluster, &file).await?;
        NewCluster::new(dir.path().join(name).join("1"))
            .lease_wait(Duration::ZERO)
            .restore(&file)?;
        let new = start_in(&dir.path().join(name), 1).await?;
        std::mem::replace(&mut cluster, new).shutdown().await;
    }
    machine.point("paddock:2181", &cluster.connect_string());
    while !matches!(soon(events.recv()).await.unwrap(), SessionEvent::NewSession(_)) {}
    assert!(client.exists("/kept").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn an_imported_cluster_waits_out_zookeepers_sessions() -> Result<()> {
    let (dir, machine) = (tempfile::tempdir()?, Machine::default());
    // A session of 30 s holds `/lock` there.
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("../server/src/import/samples/digests");
    paddock_server::import(&from, None, dir.path(), |_| {})?;
    let config = Config::new(dir.path()).client_address("127.0.0.1:0").platform(machine.platform());
    let server = Server::start(config.session_timeouts(LONGEST_SESSION..=LONGEST_SESSION)).await?;
    until(async || server.status().closed_for_ms.is_some() || server.status().unready.is_none())
        .await;
    assert!(matches!(server.status().closed_for_ms, Some(20_000..=30_000)));

    machine.skip(Duration::from_secs(30));
    let request =
        ConnectRequest { read_only: Some(false), extensions: Extensions::V2, ..Default::default() };
    let response = Raw::handshake(&server.connect_string(), &request).await?.session;
    assert_eq!((response.closed_for_ms, response.predecessors), (0, vec![ClusterId::ZOOKEEPER]));
    Ok(())
}
