//! Checks `docs/getting-started.md` against this package, which is the project that the page builds.
//!
//! This file is the only one here that the page does not show.

use std::io::Read;
use std::process::Command;

use anyhow::{Context, Result};
use paddock_server::LocalCluster;

const PAGE: &str = include_str!("../../../docs/getting-started.md");

/// Returns the text of each of the page's code blocks in this language, in order.
fn blocks_in(language: &str) -> Vec<&'static str> {
    let blocks = PAGE.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn the_page_shows_exactly_these_source_files() {
    let files = [
        include_str!("../src/lib.rs"),
        include_str!("../src/main.rs"),
        include_str!("failover.rs"),
    ];
    assert_eq!(blocks_in("rust"), files);
}

#[test]
fn the_page_shows_this_manifest_with_paths_to_a_checkout_beside_the_project() {
    let manifest = include_str!("../Cargo.toml").replace("\"../../", "\"../paddock/");
    assert_eq!(blocks_in("toml"), [manifest]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_service_prints_what_the_page_says() -> Result<()> {
    let expected = blocks_in("text")[0];
    let cluster = LocalCluster::start(3).await?;
    // Both streams share one pipe, so a service that prints only errors cannot hang the test.
    let (mut output, pipe) = std::io::pipe()?;
    let mut service = Command::new(env!("CARGO_BIN_EXE_tickets"))
        .env_clear()
        .env("PADDOCK_SERVER", cluster.connect_string())
        .stderr(pipe.try_clone()?)
        .stdout(pipe)
        .spawn()?;

    let mut printed = vec![0; expected.len()];
    let read = output.read_exact(&mut printed);
    service.kill()?;
    service.wait()?;
    read.context("the service ended by itself")?;

    assert_eq!(String::from_utf8(printed)?, expected);
    cluster.shutdown().await;
    Ok(())
}
