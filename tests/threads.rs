//! What a cluster takes from its process. One test has the process to itself, so that it can count.

#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};

use paddock_server::LocalCluster;

fn thread_count() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

fn open_file_count() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

#[tokio::test]
async fn a_cluster_in_memory_takes_no_thread_or_file_and_a_shutdown_leaves_no_thread()
-> anyhow::Result<()> {
    let before = thread_count();
    let files_before = open_file_count();
    let in_memory = LocalCluster::in_memory(3).await?;
    let client = in_memory.client().await?;
    client.put("/n", "").await?;
    assert_eq!((thread_count(), open_file_count()), (before, files_before));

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
