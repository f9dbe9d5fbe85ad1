//! The HTTP port. `stock/dashboard.rs` has the page itself in a browser.

use paddock_client::{Acl, Client, CreateMode, Identity, Permissions};
use paddock_server::{LocalCluster, ServerId};

use crate::support::raw::word;
use crate::support::*;

async fn start_with_http(size: usize) -> Result<LocalCluster> {
    let builder = LocalCluster::builder(size);
    Ok(builder
        .configure(|_, config| config.http_address("127.0.0.1:0").http_host("paddock.example"))
        .start()
        .await?)
}

async fn get_as(
    cluster: &LocalCluster,
    member: ServerId,
    host: &str,
    path: &str,
) -> Result<(u16, String)> {
    let address = cluster.server(member)?.http_address().unwrap().to_string();
    let response = word(&address, &format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")).await?;
    Ok((response[9..12].parse()?, response.split_once("\r\n\r\n").unwrap().1.into()))
}

#[tokio::test]
async fn probes_and_metrics_follow_the_quorum_under_any_host_name() -> Result<()> {
    let mut cluster = start_with_http(3).await?;
    let [leader, second, third] = roles(&cluster).await;
    let get = async |cluster: &LocalCluster, path| {
        get_as(cluster, leader, "10-0-0-1.pod", path).await.unwrap()
    };
    put(&connect_to(&cluster, leader).await?, "/a", "").await?;
    assert_eq!(get(&cluster, "/readyz").await.0, 200);
    let (_, metrics) = get(&cluster, "/metrics").await;
    for line in ["paddock_role{role=\"leader\"} 1", "paddock_nodes 5", "paddock_voters 3", "# EOF"]
    {
        assert!(metrics.lines().any(|other| other == line), "no {line} in {metrics}");
    }
    cluster.kill(second).await?;
    cluster.kill(third).await?;
    until(async || get(&cluster, "/readyz").await.0 == 503).await;
    assert_eq!(get(&cluster, "/livez").await.0, 200);
    assert!(get(&cluster, "/metrics").await.1.contains("\npaddock_ready 0\n"));
    Ok(())
}

#[tokio::test]
async fn the_dashboard_answers_only_under_known_names_and_is_off_by_default() -> Result<()> {
    let cluster = start_with_http(1).await?;
    for (host, code) in [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("Paddock.Example", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("", 403),
    ] {
        for path in ["/", "/api/members", "/api/node?path=/", "/api/holders"] {
            assert_eq!(get_as(&cluster, 1, host, path).await?.0, code, "{host}{path}");
        }
    }
    assert_eq!(start(1).await?.server(1)?.http_address(), None);
    Ok(())
}

#[tokio::test]
async fn nothing_is_shown_that_an_anonymous_client_could_not_find() -> Result<()> {
    let cluster = start_with_http(1).await?;
    let get = async |path| get_as(&cluster, 1, "localhost", path).await;
    let owner =
        Client::builder().digest("owner", "hush").connect(&cluster.connect_string()).await?;
    let only = |scheme, id| {
        vec![Acl { permissions: Permissions::ALL, identity: Identity::new(scheme, id) }]
    };
    owner.create("/private", "hush", CreateMode::Persistent.with_acl(only("auth", ""))).await?;
    owner
        .create("/local", "hush", CreateMode::Persistent.with_acl(only("ip", "127.0.0.1")))
        .await?;
    let _hidden = owner.fair_lock("/private/hush").lock().await?;
    let client = Client::builder().label("in the open").connect(&cluster.connect_string()).await?;
    let (_fair, _unfair) =
        (client.fair_lock("/fair").lock().await?, client.unfair_lock("/unfair").lock().await?);

    for path in ["/api/node?path=/private", "/api/node?path=/local"] {
        assert_eq!(get(path).await?, (403, "the node's ACL does not allow it".into()));
    }
    let (_, holders) = get("/api/holders").await?;
    assert_eq!(holders.matches("in the open").count(), 2, "{holders}");
    assert!(
        !holders.contains("hush") && !holders.contains(&format!("\"id\":{}", owner.session_id().0))
    );

    let anonymous = Client::builder().admin(&cluster.connect_string())?.sessions().await?;
    assert!(anonymous.iter().map(|one| (one.id, one.ephemerals)).eq([(client.session_id(), 2)]));
    let all = admin(&cluster)?.sessions().await?;
    assert_eq!(
        (all.len(), &all[0].identities[..]),
        (2, &["ip:127.0.0.1".into(), "digest:owner".to_owned()][..])
    );
    Ok(())
}
