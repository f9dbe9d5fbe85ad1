//! A cluster that has been shut down leaves no thread.

#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};

use paddock_server::LocalCluster;

fn thread_count() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

#[tokio::test]
async fn a_shutdown_leaves_no_thread() -> anyhow::Result<()> {
    let before = thread_count();
    let cluster = LocalCluster::start(3).await?;
    assert!(thread_count() > before);
    cluster.shutdown().await;
    // The kernel can list a thread for a moment after it has been joined.
    let joined = Instant::now();
    while thread_count() > before {
        assert!(joined.elapsed() < Duration::from_secs(5), "some threads are left");
        std::thread::yield_now();
    }
    Ok(())
}
