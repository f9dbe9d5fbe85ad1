//! The load for Redis: its usual lock, for which waiters poll.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::exclusion::CriticalSection;
use super::round::Round;
use crate::clients::redis::Redis;
use crate::meter::{Measurement, Meter, run_all};

/// Waiters that polled without a pause would only slow the holder down.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub async fn lock(round: &Round<'_>) -> Result<Measurement> {
    let mut clients = try_join_all(round.connection_addresses().map(Redis::connect)).await?;

    let critical_section = CriticalSection::default();
    let meter = Meter::start(round.time);
    run_all(clients.iter_mut().enumerate().map(async |(holder, client)| {
        let lock_once = async || {
            while !client.try_lock(&round.root, holder).await? {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            critical_section.pass_through().await?;
            client.unlock(&round.root, holder).await
        };
        meter.repeat(lock_once).await
    }))
    .await?;
    meter.finish()
}
