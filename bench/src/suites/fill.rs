//! A large tree, and a long load on it, which the `lifetime` and `scale` suites share.

use std::time::Duration;

use anyhow::Result;
use paddock_proto::Encode;
use paddock_proto::request::CreateFlags;
use paddock_testkit::requests::create_with_data;

use crate::catalogue;
use crate::clients::raw::Connection;
use crate::meter::{Measurement, run_all};
use crate::systems::Cluster;

pub const MILLION: usize = 1_000_000;

const VALUE: &[u8] = &[b'x'; 100];
const CONNECTIONS: usize = 3;

/// Either system takes several snapshots in this time.
const LONG_LOAD_TIME: Duration = Duration::from_secs(15);

/// The tree of the rows that say "1,000,000 nodes".
pub async fn fill_with_a_million(cluster: &Cluster) -> Result<()> {
    fill(cluster, MILLION, 1000).await
}

/// Creates `znodes` persistent znodes, spread evenly over `parents` parents.
pub async fn fill(cluster: &Cluster, znodes: usize, parents: usize) -> Result<()> {
    let create = |path: String| create_with_data(&path, VALUE, CreateFlags::PERSISTENT).to_bytes();
    let parent_path = |number: usize| format!("/parent-{number}");
    let child_path = |number: usize| format!("/parent-{}/node-{number}", number % parents);

    let mut connections = Connection::open_many(&cluster.addresses, CONNECTIONS).await?;
    connections[0].call_all((0..parents).map(parent_path).map(create)).await?;
    run_all(connections.iter_mut().enumerate().map(|(index, connection)| {
        let own_share = (index..znodes).step_by(CONNECTIONS);
        connection.call_all(own_share.map(child_path).map(create))
    }))
    .await?;
    Connection::close_all(connections).await
}

/// The longest latency in a long run of pipelined writes. Any stall for a snapshot shows in this.
pub async fn slowest_write_under_load(cluster: &Cluster) -> Result<Measurement> {
    let measurement = catalogue::pipelined_writes().measure(cluster, LONG_LOAD_TIME).await?;
    Ok(measurement.by_longest_latency())
}
