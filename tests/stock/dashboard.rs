//! The dashboard in Chromium.

use paddock_client::{Client, CreateMode};
use paddock_server::LocalCluster;
use tokio::process::Command;

use crate::support::*;

/// The page as it is once its script has run.
async fn page(url: &str) -> Result<String> {
    let (profile, mut chromium) = (tempfile::tempdir()?, Command::new("chromium"));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args(["--disable-component-update", "--disable-sync", "--virtual-time-budget=2500"]);
    // It refuses to start as root otherwise.
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", profile.path().display())).args(["--dump-dom", url]);
    Ok(String::from_utf8(soon(chromium.kill_on_drop(true).output()).await?.stdout)?)
}

#[tokio::test]
async fn it_shows_members_nodes_and_locks_and_keeps_clients_text_as_text() -> Result<()> {
    const HOSTILE: &str = "<img src=x onerror=alert(1)>";
    let mut cluster = LocalCluster::builder(3)
        .configure(|_, config| config.http_address("127.0.0.1:0"))
        .start()
        .await?;
    let [leader, _, lost] = roles(&cluster).await;
    cluster.kill(lost).await?;
    let client = Client::builder().label(HOSTILE).connect(&cluster.connect_string()).await?;
    client.create("/a+b &c#", HOSTILE, CreateMode::Persistent).await?;
    let path = format!("/a+b &c#/{HOSTILE}");
    let _held = client.fair_lock(&path).lock().await?;
    let waiting = client.fair_lock(&path).label("the next one");
    let _waiter = begin(waiting.lock()).await;
    until(async || count(&client, &path).await == 2).await;

    let address = cluster.server(leader)?.http_address().unwrap();
    let page = page(&format!("http://{address}/#/a%2Bb%20%26c%23")).await?;
    let escaped = "&lt;img src=x onerror=alert(1)&gt;";
    for expected in [
        "2 of 3 members are ready",
        ">leader<",
        ">no answer<",
        "ms now, ",
        &format!("<pre>{escaped}</pre>"),
        &format!("{escaped}</a></li>"),
        &format!("holds</span></td><td>{escaped}</td>"),
        "<td>waits</td><td>the next one</td>",
        &format!("<td>{}</td><td>2</td>", client.session_id()),
    ] {
        assert!(page.contains(expected), "no {expected} in {page}");
    }
    assert!(!page.contains("<img"));
    Ok(())
}
