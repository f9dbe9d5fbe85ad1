//! The HTTP port. `stock/dashboard.rs` tests the page itself in a browser.

use paddock_client::{Client, CreateMode, LockGuard};
use paddock_server::{LocalCluster, ServerId};
use paddock_testkit::words;

use crate::support::machine::{Fsyncs, Machines};
use crate::support::*;

async fn start_with_http(size: usize) -> Result<LocalCluster> {
    start_with(size, |config| config.http_address("127.0.0.1:0").http_host("paddock.example")).await
}

struct Response {
    status: u16,
    body: String,
}

/// Asks a member for `path`, with `host` in the `Host` header.
async fn get(cluster: &LocalCluster, member: ServerId, host: &str, path: &str) -> Response {
    let address = cluster.server(member).unwrap().http_address().unwrap().to_string();
    let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let response = words::ask(&address, &request).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    let status = head.split(' ').nth(1).unwrap().parse().unwrap();
    Response { status, body: body.into() }
}

#[tokio::test]
async fn probes_and_metrics_follow_the_quorum_under_any_host_name() -> Result<()> {
    const HOST: &str = "10-0-0-1.pod";
    let mut cluster = start_with_http(3).await?;
    let [leader, followers @ ..] = roles(&cluster).await;
    put(&connect_to(&cluster, leader).await?, "/a", "").await?;
    assert_eq!(get(&cluster, leader, HOST, "/readyz").await.status, 200);
    let metrics = get(&cluster, leader, HOST, "/metrics").await.body;
    for expected in
        ["paddock_role{role=\"leader\"} 1", "paddock_nodes 5", "paddock_voters 3", "# EOF"]
    {
        assert!(metrics.lines().any(|line| line == expected), "no {expected} in {metrics}");
    }

    for follower in followers {
        cluster.kill(follower).await?;
    }
    until(async || get(&cluster, leader, HOST, "/readyz").await.status == 503).await;
    assert_eq!(get(&cluster, leader, HOST, "/livez").await.status, 200);
    assert_contains(get(&cluster, leader, HOST, "/metrics").await.body, "\npaddock_ready 0\n");
    Ok(())
}

#[tokio::test]
async fn a_member_whose_disk_hangs_says_so_and_is_not_ready() -> Result<()> {
    let machines = Machines { all: Default::default() };
    let platform = machines.of(1).platform();
    let cluster =
        start_with(1, move |config| config.platform(platform.clone()).http_address("127.0.0.1:0"))
            .await?;
    let client = connect(&cluster).await?;
    let ask = async |path| get(&cluster, 1, "localhost", path).await;

    machines.set_fsyncs(Fsyncs::Stall);
    let write = begin(client.set("/", "")).await;
    until(async || ask("/readyz").await.body.contains("its disk hangs")).await;
    let slow_disk = "paddock_problems{kind=\"slow_disk\"} 1";
    until(async || ask("/metrics").await.body.contains(slow_disk)).await;
    assert_contains(&status_of(&cluster, 1).problems[0].message, "disk is slow");

    machines.set_fsyncs(Fsyncs::Work);
    soon(write).await?;
    until_ready(&cluster, 1).await
}

#[tokio::test]
async fn the_dashboard_answers_only_under_known_host_names() -> Result<()> {
    let cluster = start_with_http(1).await?;
    for (host, status) in [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("Paddock.Example", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("", 403),
    ] {
        for path in ["/", "/api/members", "/api/node?path=/", "/api/holders"] {
            assert_eq!(get(&cluster, 1, host, path).await.status, status, "{host}{path}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_http_port_is_off_by_default() -> Result<()> {
    assert_eq!(start(1).await?.server(1)?.http_address(), None);
    Ok(())
}

/// Two sessions that hold locks. Everything about the first is private, and holds the word "hush".
struct Holders {
    private: Client,
    public: Client,
    _guards: [LockGuard; 3],
}

async fn hold_private_and_public_locks(cluster: &LocalCluster) -> Result<Holders> {
    let hosts = cluster.connect_string();
    let private = Client::builder().digest("owner", "hush").connect(&hosts).await?;
    for (path, acl) in [("/private", only_for("auth", "")), ("/local", only_for("ip", "127.0.0.1"))]
    {
        private.create(path, "hush", CreateMode::Persistent.with_acl(acl)).await?;
    }
    let public = Client::builder().label("in the open").connect(&hosts).await?;
    let _guards = [
        private.fair_lock("/private/hush").lock().await?,
        public.fair_lock("/fair").lock().await?,
        public.unfair_lock("/unfair").lock().await?,
    ];
    Ok(Holders { private, public, _guards })
}

#[tokio::test]
async fn the_dashboard_shows_nothing_that_an_anonymous_client_could_not_find() -> Result<()> {
    let cluster = start_with_http(1).await?;
    let holders = hold_private_and_public_locks(&cluster).await?;
    for path in ["/api/node?path=/private", "/api/node?path=/local"] {
        let response = get(&cluster, 1, "localhost", path).await;
        assert_eq!(response.status, 403);
        assert_eq!(response.body, "the node's ACL does not allow it");
    }

    let listing = get(&cluster, 1, "localhost", "/api/holders").await.body;
    assert_eq!(listing.matches("in the open").count(), 2, "{listing}");
    assert!(!listing.contains("hush"));
    assert!(!listing.contains(&format!("\"id\":{}", holders.private.session_id().0)));
    Ok(())
}

#[tokio::test]
async fn the_dashboard_lists_fewer_children_if_their_names_are_long() -> Result<()> {
    let cluster = start_with_http(1).await?;
    let client = connect_to(&cluster, 1).await?;
    put(&client, "/long", "").await?;
    for number in 0..20 {
        put(&client, &format!("/long/child{number:016000}"), "").await?;
    }
    let listing = get(&cluster, 1, "localhost", "/api/node?path=/long").await.body;
    assert_eq!(listing.matches("\"child0").count(), 8);
    assert!(listing.contains("\"num_children\":20"));
    Ok(())
}

#[tokio::test]
async fn only_an_administrator_is_shown_sessions_whose_locks_are_private() -> Result<()> {
    let cluster = start(1).await?;
    let holders = hold_private_and_public_locks(&cluster).await?;

    let anonymous = Client::builder().admin(&cluster.connect_string())?.sessions().await?;
    let [shown] = &anonymous[..] else { panic!("{anonymous:?}") };
    assert_eq!(shown.id, holders.public.session_id());
    assert_eq!(shown.ephemerals, 2);

    let all = admin(&cluster)?.sessions().await?;
    assert_eq!(all.len(), 2);
    assert_eq!(all[0].identities, ["ip:127.0.0.1", "digest:owner"]);
    Ok(())
}

#[tokio::test]
async fn locks_are_counted_and_a_ring_of_sessions_is_shown() -> Result<()> {
    let cluster = start_with_http(1).await?;
    let one = Client::builder().label("one").connect(&cluster.connect_string()).await?;
    let two = Client::builder().label("two").connect(&cluster.connect_string()).await?;
    let _held = (one.fair_lock("/a").lock().await?, two.unfair_lock("/b").lock().await?);
    let wanted = [one.unfair_lock("/b"), two.fair_lock("/a")];
    let _waiters = (begin(wanted[0].lock()).await, begin(wanted[1].lock()).await);

    let ask = async |path| get(&cluster, 1, "localhost", path).await.body;
    let wait = r#"{"holder":"two","lock":"/b","waiter":"one"}"#;
    until(async || ask("/api/holders").await.contains(wait)).await;
    assert_eq!(ask("/api/holders").await.matches(r#""kind":"unfair""#).count(), 2);
    assert_contains(ask("/metrics").await, "\npaddock_lock_waiters 2\n");

    one.force_release(&one.contenders("/b").await?[0]).await?;
    cluster.expire_session(one.session_id()).await?;
    let metrics = ask("/metrics").await;
    for count in [
        "waiters 0",
        "grants_total 4",
        "forced_releases_total 1",
        "expiries_total 2",
        "deadlocks_total 0",
    ] {
        assert_contains(&metrics, &format!("\npaddock_lock_{count}\n"));
    }
    Ok(())
}
