use anyhow::Result;
use paddock_client::Client;
use paddock_server::LocalCluster;
use tokio::sync::mpsc;

#[tokio::test]
async fn no_ticket_is_repeated_or_skipped_when_the_leader_is_killed() -> Result<()> {
    let mut cluster = LocalCluster::start(3).await?;

    // Three workers, each with a session of its own, take 20 tickets each.
    let (sender, mut receiver) = mpsc::channel(1);
    for _ in 0..3 {
        let client = Client::connect(&cluster.connect_string()).await?;
        let sender = sender.clone();
        tokio::spawn(async move {
            for _ in 0..20 {
                let ticket = tickets::next_ticket(&client).await;
                if sender.send(ticket).await.is_err() {
                    break;
                }
            }
        });
    }
    drop(sender);

    // The leader is killed half way, while the workers are busy.
    let mut issued = Vec::new();
    while let Some(ticket) = receiver.recv().await {
        issued.push(ticket?);
        if issued.len() == 30 {
            let leader = cluster.leader().await;
            cluster.kill(leader).await?;
        }
    }

    issued.sort();
    assert_eq!(issued, Vec::from_iter(1..=60));
    cluster.shutdown().await;
    Ok(())
}
