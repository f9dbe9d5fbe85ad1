//! The dashboard in Chromium.

use std::time::SystemTime;

use paddock_client::{Client, CreateMode, suspected_deadlocks};
use tokio::process::Command;

use crate::support::*;

/// The page as it is once its script has run.
async fn page(url: &str) -> Result<String> {
    let profile = tempfile::tempdir()?;
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args(["--disable-component-update", "--disable-sync", "--virtual-time-budget=2500"]);
    if rustix::process::geteuid().is_root() {
        // Chromium refuses to start as root without this.
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("--user-data-dir={}", profile.path().display())).args(["--dump-dom", url]);
    Ok(String::from_utf8(soon(chromium.kill_on_drop(true).output()).await?.stdout)?)
}

#[tokio::test]
async fn the_dashboard_shows_members_znodes_and_locks_and_escapes_what_clients_wrote() -> Result<()>
{
    const MARKUP: &str = "<img src=x onerror=alert(1)>";
    let mut cluster = start_with(3, |config| config.http_address("127.0.0.1:0")).await?;
    let [leader, _, lost] = roles(&cluster).await;
    cluster.kill(lost).await?;

    // The markup is a label, a znode's data and a znode's name. The parent's name needs URL
    // encoding.
    let client = Client::builder().label(MARKUP).connect(&cluster.connect_string()).await?;
    client.create("/a+b &c#", MARKUP, CreateMode::Persistent).await?;
    let path = format!("/a+b &c#/{MARKUP}");
    let _held = client.fair_lock(&path).lock().await?;
    let waiting = client.fair_lock(&path).label("the next one");
    let _waiter = begin(waiting.lock()).await;
    until_children(&client, &path, 2).await;

    // Two more sessions wait for each other.
    let one = Client::builder().label("one").connect(&cluster.connect_string()).await?;
    let two = Client::builder().label("two").connect(&cluster.connect_string()).await?;
    let _ring = (one.unfair_lock("/1").lock().await?, two.unfair_lock("/2").lock().await?);
    let wanted = [one.unfair_lock("/2"), two.unfair_lock("/1")];
    let _waits = (begin(wanted[0].lock()).await, begin(wanted[1].lock()).await);
    until(async || {
        !suspected_deadlocks(&client.locks("/").await.unwrap(), SystemTime::now()).is_empty()
    })
    .await;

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
        "<td>waits</td><td>the next one</td><td>fair</td>",
        "Suspected deadlock",
        r##"<td>one</td><td><a href="#/2">/2</a></td><td>two</td>"##,
        &format!("<td>{}</td><td>2</td>", client.session_id()),
    ] {
        assert_contains(&page, expected);
    }
    assert!(!page.contains("<img"));
    Ok(())
}
