//! The job that only one replica runs at a time. Which one has nothing to do with Raft's leader.

use std::time::Duration;

use anyhow::Result;
use paddock_client::{Client, Error, ErrorCode};
use paddock_server::ServerId;

pub const PATH: &str = "/report";

const REPORT_EVERY: Duration = Duration::from_millis(200);

/// Returns only on an error. If the replica loses its term, it cancels the job and stands again.
pub async fn run_when_elected(id: ServerId, client: &Client) -> Result<()> {
    let candidate = client.election("/reporter").candidate(&format!("replica {id}"));
    // The term's client writes only while the term lasts.
    Ok(candidate.lead(|term| keep_reporting(id, term.client())).await??)
}

async fn keep_reporting(id: ServerId, client: Client) -> Result<(), Error> {
    loop {
        match report(id, &client).await {
            // The term is ending, or the cluster has no quorum for now.
            Err(error) if error.code().is_none_or(|code| code == ErrorCode::Fenced) => {}
            result => result?,
        }
        tokio::time::sleep(REPORT_EVERY).await;
    }
}

async fn report(id: ServerId, client: &Client) -> Result<(), Error> {
    let orders = client.exists("/orders").await?.map_or(0, |stat| stat.num_children);
    client.put(PATH, format!("replica {id} counts {orders} orders")).await?;
    Ok(())
}
