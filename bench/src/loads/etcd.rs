//! The loads for etcd: puts, and its own lock service.

use anyhow::Result;
use futures_util::future::try_join_all;

use super::exclusion::CriticalSection;
use super::round::Round;
use crate::clients::etcd::Etcd;
use crate::meter::{Measurement, Meter, run_all};

/// A lease outlasts its round by this much, so it needs no keep-alives.
const LEASE_MARGIN_SECONDS: i64 = 60;

/// Each connection keeps `depth` puts to a key of its own in flight.
pub async fn put(round: &Round<'_>) -> Result<Measurement> {
    let clients = connect_all(round).await?;
    let value = round.value();
    let callers = clients
        .iter()
        .enumerate()
        .flat_map(|caller| std::iter::repeat_n(caller, round.shape.depth));

    let meter = Meter::start(round.time);
    run_all(callers.map(async |(index, client)| {
        meter.repeat(async || client.put(&round.own_path(index), &value).await).await
    }))
    .await?;
    meter.finish()
}

/// Each connection is a contender with a lease of its own.
pub async fn lock(round: &Round<'_>) -> Result<Measurement> {
    let clients = connect_all(round).await?;
    let ttl_seconds = round.time.as_secs() as i64 + LEASE_MARGIN_SECONDS;
    let leases = try_join_all(clients.iter().map(|client| client.grant_lease(ttl_seconds))).await?;

    let critical_section = CriticalSection::default();
    let meter = Meter::start(round.time);
    run_all(clients.iter().zip(leases).map(async |(client, lease)| {
        let lock_once = async || {
            let key = client.lock(&round.root, lease).await?;
            critical_section.pass_through().await?;
            client.unlock(key).await
        };
        meter.repeat(lock_once).await
    }))
    .await?;
    meter.finish()
}

async fn connect_all(round: &Round<'_>) -> Result<Vec<Etcd>> {
    try_join_all(round.connection_addresses().map(Etcd::connect)).await
}
