//! The commands that read and change nodes.

use std::time::Duration;

use paddock_client::{Client, CreateMode};
use paddock_server::LocalCluster;
use serde_json::Value;

use crate::support::*;

async fn run(cluster: &LocalCluster, arguments: &[&str], input: &[u8]) -> Result<Finished> {
    finish(paddock(arguments).env("PADDOCK_SERVER", cluster.connect_string()), input).await
}

#[tokio::test]
async fn nodes_are_created_listed_changed_and_deleted() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let run = async |line: &str| run(&cluster, &Vec::from_iter(line.split(' ')), b"").await;
    assert_eq!(
        run("create /a/job- one --parents --sequential").await?.text(),
        "/a/job-0000000000\n"
    );
    assert_eq!(run("set /a -5 --if-version 0").await?.text(), "");
    assert_eq!(run("get /a").await?.text(), "-5");
    assert_eq!(run("ls /a --json").await?.text(), "[\"job-0000000000\"]\n");
    assert!(run("stat /a").await?.text().contains("\nversion         1\n"));
    let node: Value = serde_json::from_str(run("get /a --json").await?.text())?;
    assert_eq!((&node["data"], &node["stat"]["num_children"]), (&"-5".into(), &1.into()));

    run("create /a").await?.assert_failed(1, "\"/a\": the node already exists");
    run("delete /a").await?.assert_failed(1, "the node has children");
    run("set /a x --if-version 0").await?.assert_failed(1, "another version");
    run("set /a").await?.assert_failed(2, "required");
    run("get a").await?.assert_failed(2, "must start with a slash");
    assert_eq!(run("delete /a/job-0000000000").await?.text(), "");
    run("stat /a/job-0000000000").await?.assert_failed(1, "does not exist");
    assert_eq!(cluster.server(1)?.status().sessions, 0);
    Ok(())
}

#[tokio::test]
async fn stat_shows_each_kind_of_node() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let client = Client::connect(&cluster.connect_string()).await?;
    client.create("/ephemeral", "", CreateMode::Ephemeral).await?;
    client.create("/ttl", "", CreateMode::Ttl(Duration::from_secs(600))).await?;
    client.create("/parent/box", "", CreateMode::Container.with_parents()).await?;
    for (path, kind) in [
        ("/", "persistent"),
        ("/ephemeral", "ephemeral"),
        ("/ttl", "ttl"),
        ("/parent", "implicit-parent"),
        ("/parent/box", "container"),
    ] {
        let text = run(&cluster, &["stat", path], b"").await?;
        assert!(text.text().starts_with(&format!("kind            {kind}")));
        let json = run(&cluster, &["stat", path, "--json"], b"").await?;
        let json: Value = serde_json::from_str(json.text())?;
        assert_eq!(json["kind"], kind);
        assert_eq!(json["ttl_ms"].as_u64(), (kind == "ttl").then_some(600_000));
    }
    Ok(())
}

#[tokio::test]
async fn binary_values_pass_through_pipes_unharmed_and_json_holds_no_control_character()
-> Result<()> {
    let (cluster, bytes) = (LocalCluster::start(1).await?, Vec::from_iter(0..=255));
    run(&cluster, &["create", "/n", "--file", "-"], &bytes).await?.text();
    assert_eq!(run(&cluster, &["get", "/n"], b"").await?.stdout, bytes);
    assert!(
        run(&cluster, &["get", "/n", "--json"], b"")
            .await?
            .text()
            .contains("\"data_base64\":\"AAEC")
    );

    run(&cluster, &["set", "/n", "\u{1b}[2J\u{9b}"], b"").await?.text();
    assert!(
        run(&cluster, &["get", "/n", "--json"], b"").await?.text().contains(r#""\u001b[2J\u009b""#)
    );
    run(&cluster, &["set", "/n", "--file", "-"], &[0; 2 << 20]).await?.assert_failed(1, "too long");
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_cannot_be_reached_has_its_own_exit_code() -> Result<()> {
    let ports = Ports::reserve()?;
    let nobody = format!("127.0.0.1:{}", ports.get(0));
    let finished =
        finish(&mut paddock(&["ls", "--server", &nobody, "--timeout", "300ms"]), b"").await?;
    finished.assert_failed(3, &format!("cannot connect: {nobody}: Connection refused"));
    finish(&mut paddock(&["ls", "--server", "a:b"]), b"")
        .await?
        .assert_failed(2, "not a connect string");
    Ok(())
}

#[tokio::test]
async fn a_subtree_is_listed_watched_and_deleted() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let run = async |line: &str| run(&cluster, &Vec::from_iter(line.split(' ')), b"").await;
    for path in ["/a/b/c", "/a/b-2", "/ab"] {
        run(&format!("create {path} --parents")).await?.text();
    }
    assert_eq!(run("tree /a").await?.text(), "/a\n  b\n    c\n  b-2\n");
    run("delete / --recursive").await?.assert_failed(1, "reserved");

    let script = format!("exec '{BINARY}' watch /a --recursive --count 2 2>&1");
    let mut shell = tokio::process::Command::new("sh");
    let mut watch = Running::start(
        shell.args(["-c", &script]).env("PADDOCK_SERVER", cluster.connect_string()),
    )?;
    watch.line_after("watching").await?;
    run("acl /a/b world:anyone:ra").await?.text();
    run("delete /a --recursive")
        .await?
        .assert_failed(4, "only part of the work was done: \"/a/b/c\"");
    run("acl /a/b world:anyone:all").await?.assert_failed(2, "letters cdrwa");
    run("acl /a/b world:anyone:rd").await?.text();
    assert_eq!(run("delete /a -r --json").await?.text(), "{\"deleted\":\"/a\",\"nodes\":3}\n");
    assert_eq!(watch.rest().await?, ["deleted /a/b-2", "deleted /a/b/c"]);
    assert_eq!(run("ls /").await?.text(), "ab\nzookeeper\n");
    assert!(run("completions bash").await?.text().contains("--recursive"));
    Ok(())
}
