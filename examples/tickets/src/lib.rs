//! Issues ticket numbers that are unique across all copies of the service.

use anyhow::Result;
use paddock_client::{Client, CreateMode, ErrorCode};

const LAST_TICKET: &str = "/last-ticket";

/// Waits for the lock, takes the next number, and releases the lock.
pub async fn next_ticket(client: &Client) -> Result<u64> {
    let lock = client.fair_lock("/locks/tickets");
    // Writes through the guard's client never commit after the lock has passed to someone else.
    lock.run(async |guard| increment(&guard.client()).await).await?
}

/// Reads the last number and writes the next. Without the lock, two callers could read the same one.
async fn increment(client: &Client) -> Result<u64> {
    match client.get(LAST_TICKET).await {
        Ok((data, _stat)) => {
            let ticket = String::from_utf8(data)?.parse::<u64>()? + 1;
            client.set(LAST_TICKET, ticket.to_string()).await?;
            Ok(ticket)
        }
        Err(error) if error.code() == Some(ErrorCode::NoNode) => {
            client.create(LAST_TICKET, "1", CreateMode::Persistent).await?;
            Ok(1)
        }
        Err(error) => Err(error.into()),
    }
}
