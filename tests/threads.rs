//! A cluster that has been shut down leaves no thread.

#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};

use paddock_server::LocalCluster;

fn threads() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

#[tokio::test]
async fn a_shutdown_leaves_no_thread() -> anyhow::Result<()> {
    let before = threads();
    let cluster = LocalCluster::start(3).await?;
    assert!(threads() > before);
    cluster.shutdown().await;
    // The kernel can list a thread for a moment after it has been joined.
    let joined = Instant::now();
    while threads() > before {
        assert!(
            joined.elapsed() < Duration::from_secs(5),
            "{} threads are left",
            threads() - before
        );
        std::thread::yield_now();
    }
    Ok(())
}
