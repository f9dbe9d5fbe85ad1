//! The commands that read and change znodes.

use std::time::Duration;

use paddock_client::{Client, CreateMode};
use paddock_server::LocalCluster;
use paddock_testkit::ReservedPort;

use crate::support::*;

// Exit codes.
const REFUSED: i32 = 1;
const BAD_USAGE: i32 = 2;
const UNREACHABLE: i32 = 3;
const PARTLY_DONE: i32 = 4;

#[tokio::test]
async fn znodes_are_created_listed_changed_and_deleted() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let run = async |line| run_at(&cluster.connect_string(), line).await;
    let created = run("create /a/job- one --parents --sequential").await?;
    assert_eq!(created.text(), "/a/job-0000000000\n");
    // A value may look like an option.
    assert_eq!(run("set /a -5 --if-version 0").await?.text(), "");
    assert_eq!(run("get /a").await?.text(), "-5");
    assert_eq!(run("ls /a --json").await?.text(), "[\"job-0000000000\"]\n");
    assert_contains(run("stat /a").await?.text(), "\nversion         1\n");
    let znode = run("get /a --json").await?.json();
    assert_eq!(znode["data"], "-5");
    assert_eq!(znode["stat"]["num_children"], 1);

    assert_eq!(run("delete /a/job-0000000000").await?.text(), "");
    run("stat /a/job-0000000000").await?.assert_failed(REFUSED, "does not exist");
    assert_eq!(cluster.server(1)?.status().sessions, 0);
    Ok(())
}

#[tokio::test]
async fn a_refused_request_and_a_wrong_command_line_have_different_exit_codes() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let run = async |line| run_at(&cluster.connect_string(), line).await;
    run("create /a/b --parents").await?.assert_succeeded();
    run("set /a changed").await?.assert_succeeded();

    run("create /a").await?.assert_failed(REFUSED, "\"/a\": the node already exists");
    run("delete /a").await?.assert_failed(REFUSED, "the node has children");
    run("set /a x --if-version 0").await?.assert_failed(REFUSED, "another version");
    run("set /a").await?.assert_failed(BAD_USAGE, "required");
    run("get a").await?.assert_failed(BAD_USAGE, "must start with a slash");
    run("acl /a world:anyone:all").await?.assert_failed(BAD_USAGE, "letters cdrwa");
    run("ls --server a:b").await?.assert_failed(BAD_USAGE, "not a connect string");
    assert_eq!(cluster.server(1)?.status().sessions, 0);
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_cannot_be_reached_has_its_own_exit_code() -> Result<()> {
    let unused = ReservedPort::new()?;
    let address = unused.address().to_string();
    let finished = run_at(&address, "ls --timeout 300ms").await?;
    finished.assert_failed(UNREACHABLE, &format!("cannot connect: {address}: Connection refused"));
    Ok(())
}

#[tokio::test]
async fn stat_shows_each_kind_of_znode() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let client = Client::connect(&hosts).await?;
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
        let table = run_at(&hosts, &format!("stat {path}")).await?;
        assert!(table.text().starts_with(&format!("kind            {kind}")));
        let json = run_at(&hosts, &format!("stat {path} --json")).await?.json();
        assert_eq!(json["kind"], kind);
        assert_eq!(json["ttl_ms"].as_u64(), (kind == "ttl").then_some(600_000));
    }
    Ok(())
}

#[tokio::test]
async fn binary_values_pass_through_pipes_unharmed_and_json_holds_no_control_character()
-> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let pipe_into = async |line, input: &[u8]| {
        run_with_input(paddock(line).env("PADDOCK_SERVER", &hosts), input).await
    };
    let every_byte = Vec::from_iter(0..=255);
    pipe_into("create /n --file -", &every_byte).await?.assert_succeeded();
    assert_eq!(run_at(&hosts, "get /n").await?.stdout, every_byte);
    assert_contains(run_at(&hosts, "get /n --json").await?.text(), "\"data_base64\":\"AAEC");

    run_at(&hosts, "set /n \u{1b}[2J\u{9b}").await?.assert_succeeded();
    assert_contains(run_at(&hosts, "get /n --json").await?.text(), r#""\u001b[2J\u009b""#);

    pipe_into("set /n --file -", &vec![0; 2 << 20]).await?.assert_failed(REFUSED, "too long");
    Ok(())
}

#[tokio::test]
async fn a_subtree_is_listed_watched_and_deleted() -> Result<()> {
    let cluster = LocalCluster::start(1).await?;
    let hosts = cluster.connect_string();
    let run = async |line: &str| run_at(&hosts, line).await;
    for path in ["/a/b/c", "/a/b-2", "/ab"] {
        run(&format!("create {path} --parents")).await?.assert_succeeded();
    }
    assert_eq!(run("tree /a").await?.text(), "/a\n  b\n    c\n  b-2\n");
    run("delete / --recursive").await?.assert_failed(REFUSED, "reserved");

    let script = r#"exec "$PADDOCK" watch /a --recursive --count 2 2>&1"#;
    let mut watch = spawn(shell(script).env("PADDOCK_SERVER", &hosts))?;
    watch.line_after("watching").await?;

    // While nobody may delete the child of `/a/b`, the delete gets only as far as that.
    run("acl /a/b world:anyone:ra").await?.assert_succeeded();
    let stopped = run("delete /a --recursive").await?;
    stopped.assert_failed(PARTLY_DONE, "only part of the work was done: \"/a/b/c\"");
    run("acl /a/b world:anyone:rd").await?.assert_succeeded();
    assert_eq!(run("delete /a -r --json").await?.text(), "{\"deleted\":\"/a\",\"nodes\":3}\n");

    assert_eq!(watch.remaining_lines().await?, ["deleted /a/b-2", "deleted /a/b/c"]);
    assert_eq!(run("ls /").await?.text(), "ab\nzookeeper\n");
    Ok(())
}

#[tokio::test]
async fn shell_completions_name_the_options() -> Result<()> {
    assert_contains(run(&mut paddock("completions bash")).await?.text(), "--recursive");
    Ok(())
}
