//! Four-letter words: a word in place of the handshake, answered with text.

use super::Service;
use crate::Role;
use crate::replication::Replica;

/// Tools read the protocol's version from the front of this.
const VERSION: &str = concat!("3.9.5-paddock-", env!("CARGO_PKG_VERSION"));

/// Tools need a date after the version. The build has none, so that it can be reproduced.
const NO_BUILD_DATE: &str = "01/01/1970 00:00 UTC";

const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

/// The answer, if `word` is one that this server knows.
pub fn answer(word: &[u8], service: &Service, replica: &Replica) -> Option<String> {
    match word {
        b"ruok" => Some("imok".into()),
        b"srvr" => Some(replica.role().map_or(NOT_SERVING.into(), |role| summary(service, role))),
        _ => None,
    }
}

fn summary(service: &Service, role: Role) -> String {
    let connections = service.all_connections();
    let outstanding: usize = connections.iter().map(|c| c.pipeline.lock().unanswered()).sum();
    let traffic = service.traffic.lock().clone();
    let state = service.replicated.state.read();
    format!(
        "Zookeeper version: {VERSION}, built on {NO_BUILD_DATE}\n\
         Latency min/avg/max: {}/{:.2}/{}\n\
         Received: {}\n\
         Sent: {}\n\
         Connections: {}\n\
         Outstanding: {outstanding}\n\
         Zxid: {}\n\
         Mode: {role}\n\
         Node count: {}\n",
        traffic.shortest.unwrap_or_default().as_millis(),
        traffic.total.as_secs_f64() * 1000.0 / traffic.replies.max(1) as f64,
        traffic.longest.as_millis(),
        traffic.replies + outstanding as u64,
        traffic.replies + traffic.events,
        connections.len(),
        state.zxid(),
        // ZooKeeper counts the root twice.
        state.tree().node_count() + 1,
    )
}
