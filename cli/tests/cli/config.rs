//! `zoo.cfg` files, good and bad.

use std::time::Duration;

use paddock_client::Client;

use crate::support::*;

#[tokio::test]
async fn a_file_without_servers_is_a_single_node_however_it_was_saved() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let text = format!(
        "\u{feff}tickTime = 1000 \r\n# Größe: a comment\r\n\r\n  dataDir={}\r\nclientPort:0\r\n\
         clientPortAddress=localhost\r\nmaxSessionTimeout=7000\r\nautopurge.purgeInterval=1",
        dir.path().join("my données").display()
    );
    std::fs::write(dir.path().join("zoo.cfg"), text)?;
    let mut server = Running::start(&mut serve(&dir.path().join("zoo.cfg")))?;
    let address = server.line_after("Serving clients on").await?;
    assert!(dir.path().join("my données/paddock").is_dir());
    for (asked, granted) in [(1, 2), (5, 5), (60, 7)] {
        let client =
            Client::builder().session_timeout(Duration::from_secs(asked)).connect(&address).await?;
        assert_eq!(client.session_timeout(), Duration::from_secs(granted));
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_file_is_refused_with_its_cause() -> Result<()> {
    const TWO_SERVERS: &str = "server.1=127.0.0.1:1:2\nserver.2=127.0.0.1:3:4";
    for (lines, myid, cause) in [
        ("clientPort=http", None, "gives clientPort as \"http\", but it must be a port number"),
        ("clientPort=", None, "gives clientPort as \"\""),
        ("tickTime=0", None, "session timeouts"),
        ("minSessionTimeout=9000\nmaxSessionTimeout=8000", None, "session timeouts of 9s..=8s"),
        ("server.1=127.0.0.1:2888", None, "it must be host:peerPort:electionPort"),
        ("server.one=127.0.0.1:1:2", None, "`server.` and a number"),
        (TWO_SERVERS, None, "myid\": No such file"),
        (TWO_SERVERS, Some("two"), "gives the server's id as \"two\""),
        (TWO_SERVERS, Some("3"), "this is server 3, but the cluster's servers are [1, 2]"),
        ("sslQuorum=true", None, "will not run less safely"),
    ] {
        let dir = tempfile::tempdir()?;
        let base = format!(
            "dataDir={}\nclientPort=0\nclientPortAddress=127.0.0.1\n",
            dir.path().display()
        );
        std::fs::write(dir.path().join("zoo.cfg"), base + lines)?;
        myid.map(|id| std::fs::write(dir.path().join("myid"), id)).transpose()?;
        finish(&mut serve(&dir.path().join("zoo.cfg")), b"").await?.assert_failed(1, cause);
        assert!(!dir.path().join("paddock").exists());
    }
    finish(&mut serve("/dev/null".as_ref()), b"").await?.assert_failed(1, "has no `dataDir`");
    Ok(())
}
